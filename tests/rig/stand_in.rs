//! A stand-in for the metadata server and `sfsmetarestore`, which behaves as the real ones were
//! measured to. Its whole metadata is a version number. Files in its folder switch faults on.

use leil_uraft::helper::MasterConfig;
use md5::{Digest, Md5};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A frame that the real protocol lacks: make one change.
pub const WRITE: u32 = 0x7001;
pub const LOADING: &str = "fault-loading";
pub const CRASHES: &str = "fault-crashes";
pub const IGNORES_SIGTERM: &str = "fault-ignores-sigterm";
pub const SLOW_DISK: &str = "fault-slow-disk";
pub const SLOW_PROMOTE: &str = "fault-slow-promote";
pub const STALLED: &str = "fault-stalled";
pub const ASKED_TO_PROMOTE: &str = "asked-to-promote";
const CHALLENGE: [u8; 32] = *b"0123456789abcdefghijklmnopqrstuv";

#[derive(Default)]
struct State {
    master: bool,
    connected: bool,
    version: u64,
    shadows: Vec<TcpStream>,
}

struct Server {
    folder: PathBuf,
    password: String,
    master_host: IpAddr,
    state: Mutex<State>,
}

/// Never returns if this program was started under one of the two names.
pub fn run_if_named() {
    let arguments: Vec<_> = std::env::args().collect();
    let after = |flag: &str| &arguments[arguments.iter().position(|word| word == flag).unwrap() + 1];
    if arguments[0].ends_with("sfsmetarestore") {
        let folder = Path::new(after("-d"));
        super::pause(if folder.join(SLOW_DISK).exists() { 2000 } else { 0 });
        println!("{}", version_on_disk(folder));
        std::process::exit(0);
    } else if arguments[0].ends_with("sfsmaster") {
        let config = MasterConfig::new(PathBuf::new(), fs::read_to_string(after("-c")).unwrap());
        let has = |option: &str| arguments.iter().any(|word| word == option);
        start(&config, has("initial-personality=master"), has("auto-recovery"));
    }
}

fn read_version(file: PathBuf) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

pub fn version_on_disk(folder: &Path) -> u64 {
    read_version(folder.join("changelog.sfs")).max(read_version(folder.join("metadata.sfs"))).unwrap_or(0)
}

fn start(config: &MasterConfig, master: bool, recovers: bool) -> ! {
    let (folder, (mut started, mut report)) = (config.data_path(), io::pipe().unwrap());
    // SAFETY: there is only one thread.
    if unsafe { nix::unistd::fork() }.unwrap().is_parent() {
        drop(report);
        std::process::exit(if started.read_exact(&mut [0]).is_ok() { 0 } else { 2 });
    }
    nix::unistd::setsid().unwrap();
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGTERM, libc::SIGHUP]).unwrap();
    let lock = File::create(folder.join(".sfsmaster.lock")).unwrap();
    let whole = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    if fcntl(&lock, FcntlArg::F_SETLK(&whole)).is_err()
        || folder.join(CRASHES).exists()
        || (master && folder.join("metadata.sfs.tmp").exists())
    {
        eprintln!("cannot start");
        std::process::exit(2);
    }
    let loaded =
        if recovers { version_on_disk(&folder) } else { read_version(folder.join("metadata.sfs")).unwrap_or(0) };
    fs::write(folder.join("metadata.sfs.lock"), "").unwrap();
    let server = Arc::new(Server {
        password: config.password().unwrap().to_owned(),
        master_host: config.get("MASTER_HOST").unwrap().parse().unwrap(),
        state: Mutex::new(State { master, version: if master { loaded } else { 0 }, ..State::default() }),
        folder,
    });
    server.clone().listen(9421, |server, client| _ = server.serve_admin(client));
    server.clone().listen(9419, Server::adopt_shadow);
    let follower = server.clone();
    std::thread::spawn(move || {
        while !follower.state.lock().unwrap().master {
            let _ = follower.follow();
            follower.state.lock().unwrap().connected = false;
            super::pause(50);
        }
    });
    report.write_all(&[0]).unwrap();
    signals.forever().find(|&signal| signal == libc::SIGTERM && !server.has(IGNORES_SIGTERM));
    let state = server.state.lock().unwrap();
    if state.version > 0 {
        server.replace("metadata.sfs", state.version);
    }
    fs::remove_file(server.folder.join("metadata.sfs.lock")).unwrap();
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

    fn replace(&self, file: &str, version: u64) {
        fs::write(self.folder.join("draft"), version.to_string()).unwrap();
        fs::rename(self.folder.join("draft"), self.folder.join(file)).unwrap();
    }

    fn listen(self: Arc<Server>, port: u16, serve: fn(&Server, TcpStream)) {
        let any: IpAddr = if self.master_host.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
        let listener = TcpListener::bind((any, port)).unwrap();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, _) = (self.clone(), client.set_nodelay(true));
                std::thread::spawn(move || serve(&server, client));
            }
        });
    }

    fn adopt_shadow(&self, mut shadow: TcpStream) {
        let mut state = self.state.lock().unwrap();
        // A shadow that has vanished must not stall the master.
        shadow.set_nonblocking(true).unwrap();
        if state.master && shadow.write_all(&state.version.to_be_bytes()).is_ok() {
            state.shadows.push(shadow);
        }
    }

    fn follow(&self) -> io::Result<()> {
        let mut master =
            TcpStream::connect_timeout(&SocketAddr::new(self.master_host, 9419), Duration::from_millis(200))?;
        loop {
            let mut bytes = [0; 8];
            master.read_exact(&mut bytes)?;
            let mut state = self.state.lock().unwrap();
            if state.master {
                return Ok(());
            } else if !self.has(STALLED) && !self.has(LOADING) {
                let downloads = !std::mem::replace(&mut state.connected, true);
                state.version = u64::from_be_bytes(bytes);
                if downloads {
                    self.replace("metadata.sfs", state.version);
                }
                self.replace("changelog.sfs", state.version);
            }
        }
    }

    fn serve_admin(&self, mut client: TcpStream) -> io::Result<()> {
        let mut logged_in = false;
        loop {
            let (kind, body) = leil_uraft::helper::admin::Admin(&client).read_frame()?;
            self.wait_out(LOADING);
            if kind == 0x615 {
                fs::write(self.folder.join(ASKED_TO_PROMOTE), "")?;
                self.wait_out(SLOW_PROMOTE);
            }
            let mut state = self.state.lock().unwrap();
            let reply = match kind {
                0x609 => {
                    let role = if state.master { 1 } else { 3 - u8::from(state.connected) };
                    [&body[4..], &[role], &state.version.to_be_bytes()].concat()
                }
                0x611 => CHALLENGE.to_vec(),
                0x613 => {
                    logged_in = body[4..]
                        == Md5::digest([&CHALLENGE[..16], self.password.as_bytes(), &CHALLENGE[16..]].concat())[..];
                    vec![if logged_in { 0 } else { 25 }]
                }
                0x615 if logged_in && state.version == 0 => std::process::exit(1),
                0x615 if logged_in && !state.master => {
                    state.master = true;
                    vec![0]
                }
                0x617 if logged_in => vec![u8::from(state.shadows.is_empty())],
                WRITE if state.master => {
                    state.version += 1;
                    let version = state.version;
                    self.replace("changelog.sfs", version);
                    state.shadows.retain_mut(|shadow| shadow.write_all(&version.to_be_bytes()).is_ok());
                    version.to_be_bytes().to_vec()
                }
                _ => return Ok(()),
            };
            let header = [kind + 1, 4 + reply.len() as u32, 0].map(u32::to_be_bytes);
            client.write_all(&[header.as_flattened(), &reply].concat())?;
            if kind == 0x617 && reply == [0] {
                fs::write(self.folder.join("metadata.sfs.lock"), format!("quick_stop: {}\n", state.version))?;
                std::process::exit(0);
            }
        }
    }
}
