//! A client that works through the floating IP, and remembers what was acknowledged.

use super::cluster::{Cluster, Server};
use super::mount::{Call, Mount};
use super::work::Work;
use super::{pause, stand_in, wait_until};
use leil_uraft::helper::protocol::admin::Admin;
use std::io::{self, Write};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// A client's pause between writes that leaves the machine time for other tests.
pub const GENTLY: Duration = Duration::from_millis(5);
/// A client that fails at once, again and again, must not fill the memory.
const MAX_ERRORS: usize = 100_000;
/// So that the check of a long run is not taken for a call that hangs.
const CHECKS_PER_CALL: usize = 2000;

#[derive(Default)]
struct Tally {
    /// Each write and its time. A write is the number of a step of work, or the version that the stand-in replied.
    acknowledged: Vec<(u64, Instant)>,
    errors: Vec<String>,
    longest_stall: Duration,
    stopping: bool,
}

/// A run of acknowledged writes that are gone.
pub struct Loss {
    pub writes: usize,
    pub first: Instant,
    pub last: Instant,
}

/// For each acknowledged write, the latest first: whether it is gone, and its time.
pub struct Fates(Vec<(bool, Instant)>);

pub struct Client {
    tally: Arc<Mutex<Tally>>,
    thread: Call<()>,
    /// With the real server.
    mount: Option<(Mount, Work)>,
}

impl Client {
    /// With the real server it makes folders, on a mount of its own.
    pub fn start(cluster: &Cluster, gap: Duration) -> Client {
        if cluster.server == Server::Real {
            return Client::on(&Mount::new(cluster), Work::MakeFolders, gap);
        }
        let tally = Arc::default();
        let shared = Arc::downgrade(&tally);
        let floating = cluster.floating;
        let thread = Call::spawn(move || repeat(&shared, gap, |_| write_to_stand_in(floating)));
        let client = Client { tally, thread, mount: None };
        client.await_progress();
        client
    }

    /// On the real server it writes as fast as it can.
    pub fn busy(cluster: &Cluster) -> Client {
        Client::start(cluster, if cluster.server == Server::Real { Duration::ZERO } else { GENTLY })
    }

    pub fn on(mount: &Mount, work: Work, gap: Duration) -> Client {
        let tally = Arc::default();
        let shared = Arc::downgrade(&tally);
        let thread = mount.spawn(move |root| repeat(&shared, gap, |number| work.step(root, number).map(|()| number)));
        let client = Client { tally, thread, mount: Some((mount.clone(), work)) };
        client.await_progress();
        client
    }

    pub fn errors(&self) -> Vec<String> {
        self.tally.lock().unwrap().errors.clone()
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

    pub fn stop_and_list_losses(self) -> Vec<Loss> {
        self.stop_and_check().losses()
    }

    pub fn stop_and_check(self) -> Fates {
        self.tally.lock().unwrap().stopping = true;
        self.thread.finish();
        let mut acknowledged = std::mem::take(&mut self.tally.lock().unwrap().acknowledged);
        acknowledged.reverse();
        let mut judged = Vec::new();
        if let Some((mount, work)) = self.mount {
            // Outlasts the kernel's cache of attributes. A folder is found by its name, which no mount here caches.
            if work != Work::MakeFolders {
                pause(1500);
            }
            for batch in acknowledged.chunks(CHECKS_PER_CALL).map(<[_]>::to_vec) {
                judged.extend(mount.run(move |root| {
                    batch.into_iter().map(|(number, at)| (!work.is_intact(root, number), at)).collect::<Vec<_>>()
                }));
            }
        } else {
            let mut lowest_later = u64::MAX;
            for (version, at) in acknowledged {
                // A version that is given out again was lost the first time.
                judged.push((version >= lowest_later, at));
                lowest_later = lowest_later.min(version);
            }
        }
        Fates(judged)
    }
}

impl Fates {
    pub fn losses(&self) -> Vec<Loss> {
        let runs = self.0.chunk_by(|later, earlier| later.0 == earlier.0).filter(|run| run[0].0);
        runs.map(|run| Loss { writes: run.len(), first: run[run.len() - 1].1, last: run[0].1 }).collect()
    }

    /// The time before a promotion in which any client's changes may have been lost. A failover loses only the end
    /// of the log, so all is safe that was acknowledged before this client began its last write that survived.
    pub fn lost_window(&self, promoted: Instant) -> Option<Range<Instant>> {
        let mut earlier = self.0.iter().skip_while(|&&(is_lost, at)| is_lost || at > promoted);
        earlier.nth(1).map(|&(_, began)| began..promoted)
    }
}

/// Until the client is stopped or dropped.
fn repeat(tally: &Weak<Mutex<Tally>>, gap: Duration, step: impl Fn(u64) -> io::Result<u64>) {
    let mut last = Instant::now();
    for number in 0.. {
        let result = step(number);
        let Some(shared) = tally.upgrade() else { return };
        let mut tally = shared.lock().unwrap();
        match result {
            Ok(written) => {
                tally.acknowledged.push((written, Instant::now()));
                tally.longest_stall = tally.longest_stall.max(last.elapsed());
                last = Instant::now();
            }
            Err(error) if tally.errors.len() < MAX_ERRORS => tally.errors.push(format!("step {number}: {error}")),
            Err(_) => {}
        }
        if tally.stopping {
            return;
        }
        drop(tally);
        std::thread::sleep(gap);
    }
}

fn write_to_stand_in(floating: IpAddr) -> io::Result<u64> {
    let mut admin = Admin::connect((floating, 9421).into(), Duration::from_millis(200))?;
    admin.0.write_all([stand_in::WRITE, 4, 0].map(u32::to_be_bytes).as_flattened())?;
    Ok(u64::from_be_bytes(admin.read_frame()?.1[4..].try_into().unwrap()))
}
