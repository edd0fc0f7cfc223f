//! A stand-in for the metadata server and `sfsmetarestore`, for tests of the daemon that need no root.
//! Its whole metadata is a version number, and each change in its logs names the host that made it.
//! Files in its folder switch on the few faults that the real server can't be given at will.

mod admin;
mod recovery;
pub mod replication;
mod reports;
pub mod slow;

pub use admin::{DUMP, WRITE};

use super::naming::{self, named};
use leil_uraft::helper::MasterConfig;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub const SLOW_PROMOTE: &str = "fault-slow-promote";
/// Holds up a stop of either kind.
pub const SLOW_STOP: &str = "fault-slow-stop";
/// A quick stop makes one more change, which it logs and sends to no shadow.
pub const LATE_CHANGE: &str = "fault-late-change";
/// It logs one more just before it exits.
pub const LAST_CHANGE: &str = "fault-last-change";
/// Not a fault: the server makes this file when it is asked to become master.
pub const ASKED_TO_PROMOTE: &str = "asked-to-promote";
/// Newest first.
const LOGS: [&str; 3] = ["changelog.sfs", "changelog.sfs.1", "changelog.sfs.2"];

#[derive(Default)]
struct State {
    master: bool,
    connected: bool,
    /// The address and port of one that has told of its chunks.
    chunkserver: Option<Vec<u8>>,
    version: u64,
    shadows: Vec<TcpStream>,
    metaloggers: Vec<TcpStream>,
    log: Option<File>,
    /// The changes since the last load, which a shadow can have without a download.
    recent: Vec<String>,
}

pub fn frame(kind: u32, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [[kind, body.len() as u32].map(u32::to_be_bytes).as_flattened(), &body].concat()
}

pub fn read_frame(mut stream: impl Read) -> io::Result<(u32, Vec<u8>)> {
    let mut header = [[0; 4]; 2];
    stream.read_exact(header.as_flattened_mut())?;
    let [kind, length] = header.map(u32::from_be_bytes);
    let mut body = Vec::new();
    stream.take(length.into()).read_to_end(&mut body)?;
    if body.len() == length as usize { Ok((kind, body)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

struct Server {
    folder: PathBuf,
    host: String,
    password: String,
    master_host: IpAddr,
    state: Mutex<State>,
}

/// If this program was started as the server or its restore tool, plays that part and never returns.
pub fn run_if_named() {
    let arguments: Vec<_> = std::env::args().collect();
    let is_renamed = Path::new(&arguments[0]).with_file_name("host0/data/metadata.leil").exists();
    for naming in [naming::LIZARDFS, if is_renamed { naming::LEILFS_RENAMED } else { naming::LEILFS }] {
        if ["sfsmaster", "sfsmetarestore"].iter().any(|name| arguments[0].ends_with(&naming::translate(naming, name))) {
            naming::choose(naming);
        }
    }
    let after = |flag: &str| &arguments[arguments.iter().position(|word| word == flag).unwrap() + 1];
    if arguments[0].ends_with(&named("sfsmetarestore")) {
        let folder = Path::new(after("-d"));
        println!("{}", recoverable_version(folder).expect("a change log is cut short"));
        std::process::exit(0);
    } else if arguments[0].ends_with(&named("sfsmaster")) && arguments[1] == "-v" {
        println!("Version: 4.7.0-dev");
        std::process::exit(0);
    } else if arguments[0].ends_with(&named("sfsmaster")) {
        let config = MasterConfig::new(PathBuf::new(), fs::read_to_string(after("-c")).unwrap());
        let has = |option: &str| arguments.iter().any(|word| word == option);
        start(&config, has("initial-personality=master"), has("auto-recovery"));
    }
}

/// It writes only the number, but also loads a backup in the real format.
pub fn read_version(file: PathBuf) -> Option<u64> {
    let bytes = fs::read(file).ok()?;
    match bytes.strip_prefix(naming::signature()) {
        Some(header) => Some(u64::from_be_bytes(*header.get(4..)?.first_chunk()?)),
        None => std::str::from_utf8(&bytes).ok()?.trim().parse().ok(),
    }
}

pub fn version_on_disk(folder: &Path) -> u64 {
    recoverable_version(folder).unwrap_or(0)
}

/// `None` if a log doesn't end with a whole line. A change is numbered with the version before it.
fn recoverable_version(folder: &Path) -> Option<u64> {
    let Some(mut version) = read_version(folder.join(named("metadata.sfs"))) else { return Some(0) };
    for log in LOGS {
        let text = fs::read_to_string(folder.join(named(log))).unwrap_or_default();
        if !text.is_empty() {
            let (number, _) = text.strip_suffix('\n')?.lines().last()?.split_once(": ")?;
            version = version.max(number.parse::<u64>().ok()? + 1);
        }
    }
    Some(version)
}

fn start(config: &MasterConfig, master: bool, recovers: bool) -> ! {
    let folder = config.data_folders().remove(0);
    // From here on the folder is found as the real server finds it, also after it has been renamed.
    let host = folder.parent().and_then(Path::file_name).unwrap_or_default().display().to_string();
    std::env::set_current_dir(&folder).unwrap();
    let folder = PathBuf::from(".");
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGTERM, libc::SIGHUP]).unwrap();
    let lock = File::create(folder.join(named(".sfsmaster.lock"))).unwrap();
    let whole = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    if fcntl(&lock, FcntlArg::F_SETLK(&whole)).is_err()
        || (master && folder.join(named("metadata.sfs.tmp")).exists())
        || (master && !folder.join(named("metadata.sfs")).exists())
        || (recovers && recoverable_version(&folder).is_none())
    {
        eprintln!("cannot start");
        std::process::exit(2);
    }
    let loaded =
        if recovers { version_on_disk(&folder) } else { read_version(folder.join(named("metadata.sfs"))).unwrap_or(0) };
    fs::write(folder.join(named("metadata.sfs.lock")), "").unwrap();
    let server = Arc::new(Server {
        password: config.password().unwrap().to_owned(),
        master_host: config.get("MASTER_HOST").unwrap().parse().unwrap(),
        state: Mutex::new(State { master, version: if master { loaded } else { 0 }, ..State::default() }),
        folder,
        host,
    });
    if recovers {
        server.dump(&mut server.state.lock().unwrap()).unwrap();
    }
    server.clone().listen(replication::PORT, |server, shadow| _ = server.adopt_shadow(shadow));
    server.clone().listen(9420, Server::serve_chunkserver);
    server.clone().listen(9421, |server, client| _ = server.serve_admin(client));
    let follower = server.clone();
    std::thread::spawn(move || {
        while !follower.state.lock().unwrap().master {
            let _ = follower.follow();
            follower.state.lock().unwrap().connected = false;
            super::pause(50);
        }
    });
    signals.forever().find(|&signal| signal == libc::SIGTERM);
    let mut state = server.state.lock().unwrap();
    server.wait_out(SLOW_STOP);
    while state.version > 0 && server.dump(&mut state).is_err() {
        super::pause(100);
    }
    fs::remove_file(server.folder.join(named("metadata.sfs.lock"))).unwrap();
    std::process::exit(0)
}

impl Server {
    fn has(&self, fault: &str) -> bool {
        self.folder.join(fault).exists()
    }

    fn wait_out(&self, fault: &str) {
        while self.has(fault) {
            super::pause(20);
        }
    }

    fn replace(&self, file: &str, text: impl AsRef<[u8]>) -> io::Result<()> {
        fs::write(self.folder.join("draft"), text)?;
        fs::rename(self.folder.join("draft"), self.folder.join(named(file)))
    }

    /// Beyond the logs that it loads, it keeps two.
    fn retire_oldest_log(&self) {
        let _ = fs::rename(self.folder.join(named("changelog.sfs.3")), self.folder.join(named("changelog.sfs.4")));
        let _ = fs::rename(self.folder.join(named(LOGS[2])), self.folder.join(named("changelog.sfs.3")));
    }

    fn dump(&self, state: &mut State) -> io::Result<()> {
        self.replace("metadata.sfs", state.version.to_string())?;
        self.retire_oldest_log();
        state.log = None;
        for pair in LOGS.windows(2).rev() {
            let _ = fs::rename(self.folder.join(named(pair[0])), self.folder.join(named(pair[1])));
        }
        Ok(())
    }

    /// A log that can't be written doesn't stop the server.
    fn apply(&self, state: &mut State, change: String) {
        if state.log.is_none() {
            state.log = File::options().create(true).append(true).open(self.folder.join(named(LOGS[0]))).ok();
        }
        if let Some(log) = &mut state.log {
            let _ = log.write_all(change.as_bytes());
        }
        state.version += 1;
        state.recent.push(change);
    }

    fn listen(self: Arc<Server>, port: u16, serve: fn(&Server, TcpStream)) {
        let any: IpAddr = if self.master_host.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
        let listener = TcpListener::bind((any, port)).unwrap();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = self.clone();
                let _ = client.set_nodelay(true);
                let is_own =
                    client.peer_addr().ok().map(|peer| peer.ip()) == client.local_addr().ok().map(|own| own.ip());
                if port == replication::PORT && is_own {
                    serve(&server, client);
                } else {
                    std::thread::spawn(move || serve(&server, client));
                }
            }
        });
    }
}
