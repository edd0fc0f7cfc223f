//! A client that writes through the floating IP, and remembers what was acknowledged.

use super::cluster::{Cluster, Server};
use super::{pause, run, sandbox, stand_in, upstream, wait_until};
use leil_uraft::helper::admin::Admin;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const FOLDER_SIZE: u64 = 1000;

#[derive(Default)]
struct Tally {
    /// Each write and its time. A write is the number of a directory made, or the version that the stand-in replied.
    acknowledged: Vec<(u64, Instant)>,
    longest_stall: Duration,
    stopping: bool,
}

/// A run of acknowledged writes that are gone.
pub struct Loss {
    pub writes: usize,
    pub first: Instant,
    pub last: Instant,
}

pub struct Client {
    tally: Arc<Mutex<Tally>>,
    thread: JoinHandle<()>,
    /// With the real server, a FUSE mount in which the client makes directories.
    mount: Option<PathBuf>,
}

impl Client {
    pub fn start(cluster: &Cluster, gap: Duration) -> Client {
        let mount = (cluster.server == Server::Real).then(|| mount(cluster.floating));
        let tally = Arc::new(Mutex::new(Tally::default()));
        let shared = tally.clone();
        let folder = mount.clone();
        let floating = cluster.floating;
        let thread = std::thread::spawn(move || {
            let mut last = Instant::now();
            for number in (0..).take_while(|_| !shared.lock().unwrap().stopping) {
                let written = match &folder {
                    Some(folder) => std::fs::create_dir_all(folder.join(directory(number))).map(|()| number),
                    None => write_to_stand_in(floating),
                };
                if let Ok(written) = written {
                    let mut tally = shared.lock().unwrap();
                    tally.acknowledged.push((written, Instant::now()));
                    tally.longest_stall = tally.longest_stall.max(last.elapsed());
                    last = Instant::now();
                }
                std::thread::sleep(gap);
            }
        });
        let client = Client { tally, thread, mount };
        client.await_progress();
        client
    }

    pub fn writes(&self) -> usize {
        self.tally.lock().unwrap().acknowledged.len()
    }

    #[track_caller]
    pub fn await_progress(&self) {
        let before = self.writes();
        wait_until("the client to write", || self.writes() > before + 10);
    }

    /// The longest wait for a write since the last call.
    pub fn take_longest_stall(&self) -> Duration {
        std::mem::take(&mut self.tally.lock().unwrap().longest_stall)
    }

    /// Returns how many acknowledged writes are gone.
    pub fn stop(self) -> usize {
        self.stop_and_list_losses().iter().map(|loss| loss.writes).sum()
    }

    pub fn stop_after(self, millis: u64) -> usize {
        pause(millis);
        self.stop()
    }

    pub fn stop_and_list_losses(self) -> Vec<Loss> {
        self.tally.lock().unwrap().stopping = true;
        self.thread.join().unwrap();
        let acknowledged = &self.tally.lock().unwrap().acknowledged;
        if self.mount.is_some() {
            // Outlasts the kernel's and the client's caches of names.
            pause(1500);
        }
        let mut judged = Vec::new();
        let mut lowest_later = u64::MAX;
        for &(written, at) in acknowledged.iter().rev() {
            let is_lost = match &self.mount {
                Some(mount) => !mount.join(directory(written)).exists(),
                // A version that is given out again was lost the first time.
                None => written >= lowest_later,
            };
            lowest_later = lowest_later.min(written);
            judged.push((is_lost, at));
        }
        let runs = judged.chunk_by(|later, earlier| later.0 == earlier.0).filter(|run| run[0].0);
        runs.map(|run| Loss { writes: run.len(), first: run[run.len() - 1].1, last: run[0].1 }).collect()
    }
}

fn directory(number: u64) -> String {
    format!("{}/{number}", number / FOLDER_SIZE)
}

fn mount(floating: IpAddr) -> PathBuf {
    let folder = sandbox::folder().join("mount");
    std::fs::create_dir(&folder).unwrap();
    run(Command::new(upstream::program(["leil-mount", "sfsmount"])).arg(&folder).args(["-H", &floating.to_string()]));
    folder
}

fn write_to_stand_in(floating: IpAddr) -> io::Result<u64> {
    let mut admin = Admin::connect((floating, 9421).into(), Duration::from_millis(200))?;
    admin.0.write_all([stand_in::WRITE, 4, 0].map(u32::to_be_bytes).as_flattened())?;
    Ok(u64::from_be_bytes(admin.read_frame()?.1[4..].try_into().unwrap()))
}
