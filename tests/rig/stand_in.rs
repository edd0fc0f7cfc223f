//! A stand-in for the metadata server and `sfsmetarestore`, which behaves as the real ones were
//! measured to. Its whole metadata is a version number, and each change in its logs names the host
//! that made it. Files in its folder switch faults on.

pub mod service;
pub mod slow;

use super::naming::{self, named};
use leil_uraft::helper::MasterConfig;
use md5::{Digest, Md5};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use service::{MOUNT, SESSIONS_FILE, Service};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A frame that the real protocol lacks: make one change.
pub const WRITE: u32 = 0x7001;
/// Another: all that a shadow would download, as JSON.
const DOWNLOAD: u32 = 0x7002;
pub const LOADING: &str = "fault-loading";
pub const CRASHES: &str = "fault-crashes";
pub const IGNORES_SIGTERM: &str = "fault-ignores-sigterm";
pub const SLOW_DISK: &str = "fault-slow-disk";
pub const SLOW_PROMOTE: &str = "fault-slow-promote";
/// Holds up a stop of either kind.
pub const SLOW_STOP: &str = "fault-slow-stop";
/// A quick stop leaves no version in the lock file.
pub const NO_FINAL_VERSION: &str = "fault-no-final-version";
/// A quick stop makes one more change, which it logs and sends to no shadow.
pub const LATE_CHANGE: &str = "fault-late-change";
/// It logs one more just before it exits.
pub const LAST_CHANGE: &str = "fault-last-change";
pub const STALLED: &str = "fault-stalled";
/// Not a fault: the server makes this file when it is asked to become master.
pub const ASKED_TO_PROMOTE: &str = "asked-to-promote";
// The admin protocol's requests. Each reply is numbered one higher.
const STATUS: u32 = 0x609;
const ASK_CHALLENGE: u32 = 0x611;
const LOG_IN: u32 = 0x613;
const PROMOTE: u32 = 0x615;
const QUICK_STOP: u32 = 0x617;
pub const DUMP: u32 = 0x61b;
// The replication protocol.
const REGISTER_SHADOW: u32 = 0x429;
const CHANGE: u32 = 0x33;
const END_SESSION: u32 = 0x41c;
const REGISTER_METALOGGER: u32 = 50;
const OPEN_FILE: u32 = 60;
const READ_FILE: u32 = 62;
const SOFTWARE: [u8; 4] = [0, 4, 7, 0];
const CHALLENGE: [u8; 32] = *b"0123456789abcdefghijklmnopqrstuv";
/// Newest first.
const LOGS: [&str; 3] = ["changelog.sfs", "changelog.sfs.1", "changelog.sfs.2"];

/// The master's version, and its two newest logs.
type Download = (u64, [String; 2]);

#[derive(Default)]
struct State {
    master: bool,
    connected: bool,
    version: u64,
    shadows: Vec<TcpStream>,
    metaloggers: Vec<TcpStream>,
    log: Option<File>,
    /// The changes since the last load, which a shadow can have without a download.
    recent: Vec<String>,
    service: Service,
}

impl State {
    fn broadcast(&mut self, frame: &[u8]) {
        for peers in [&mut self.metaloggers, &mut self.shadows] {
            peers.retain_mut(|peer| peer.write_all(frame).is_ok());
        }
    }

    /// Waits for each peer to hang up, or to time out.
    fn end_sessions(&mut self, late_change: &[u8]) {
        self.broadcast(&frame(END_SESSION, &[&[0; 4]]));
        self.metaloggers.retain_mut(|peer| peer.write_all(late_change).is_ok());
        for mut peer in self.metaloggers.drain(..).chain(self.shadows.drain(..)) {
            let _ = peer.set_nonblocking(false).and(peer.set_read_timeout(Some(Duration::from_secs(10))));
            let _ = peer.read(&mut [0]);
        }
    }

    fn changes_from(&self, version: u64) -> Option<Vec<u8>> {
        let count = self.version.checked_sub(version)? as usize;
        Some(self.recent[self.recent.len().checked_sub(count)?..].iter().flat_map(|line| change_frame(line)).collect())
    }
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

/// What a shadow at `version` sends first.
pub fn registration(version: u64) -> Vec<u8> {
    frame(REGISTER_SHADOW, &[&[0; 4], &SOFTWARE, &60_000u32.to_be_bytes(), &version.to_be_bytes()])
}

fn change_frame(line: &str) -> Vec<u8> {
    let (number, text) = line.trim_end().split_once(": ").unwrap();
    frame(CHANGE, &[&[0xff], &number.parse::<u64>().unwrap().to_be_bytes(), text.as_bytes(), &[0]])
}

/// The line of the change log that a frame's body carries.
pub fn change_line(body: &[u8]) -> String {
    let [0xff, rest @ .., 0] = body else { panic!("{body:?} is not a change") };
    let (number, text) = rest.split_first_chunk().unwrap();
    format!("{}: {}\n", u64::from_be_bytes(*number), String::from_utf8_lossy(text))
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
    for naming in [naming::LIZARDFS, naming::LEILFS] {
        if ["sfsmaster", "sfsmetarestore"].iter().any(|name| arguments[0].ends_with(&naming::translate(naming, name))) {
            naming::choose(naming);
        }
    }
    let after = |flag: &str| &arguments[arguments.iter().position(|word| word == flag).unwrap() + 1];
    if arguments[0].ends_with(&named("sfsmetarestore")) {
        let folder = Path::new(after("-d"));
        super::pause(if folder.join(SLOW_DISK).exists() { 2000 } else { 0 });
        slow::read_logs(folder);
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
    let (mut started, mut report) = io::pipe().unwrap();
    // SAFETY: there is only one thread.
    if unsafe { nix::unistd::fork() }.unwrap().is_parent() {
        drop(report);
        std::process::exit(if started.read_exact(&mut [0]).is_ok() { 0 } else { 2 });
    }
    nix::unistd::setsid().unwrap();
    // From here on the folder is found as the real server finds it, also after it has been renamed.
    let host = folder.parent().and_then(Path::file_name).unwrap_or_default().display().to_string();
    std::env::set_current_dir(&folder).unwrap();
    let folder = PathBuf::from(".");
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGTERM, libc::SIGHUP]).unwrap();
    let lock = File::create(folder.join(named(".sfsmaster.lock"))).unwrap();
    let whole = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    if fcntl(&lock, FcntlArg::F_SETLK(&whole)).is_err()
        || folder.join(CRASHES).exists()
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
    if master {
        slow::load(&folder);
    }
    let server = Arc::new(Server {
        password: config.password().unwrap().to_owned(),
        master_host: config.get("MASTER_HOST").unwrap().parse().unwrap(),
        state: Mutex::new(State {
            master,
            version: if master { loaded } else { 0 },
            service: Service::load(&folder),
            ..State::default()
        }),
        folder,
        host,
    });
    if recovers {
        server.dump(&mut server.state.lock().unwrap()).unwrap();
    }
    server.clone().listen(9421, |server, client| {
        let mut session = None;
        let _ = server.serve_admin(client, &mut session);
        server.state.lock().unwrap().service.mounted.retain(|&id| Some(id) != session);
    });
    server.clone().listen(9419, |server, shadow| _ = server.adopt_shadow(shadow));
    server.clone().listen(9420, |_, _| {});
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
                std::thread::spawn(move || serve(&server, client));
            }
        });
    }

    /// Sends the `Download`, if one is needed, and then each change.
    /// That is decided by the shadow's version alone, so a copy that has forked goes unnoticed.
    fn adopt_shadow(&self, mut shadow: TcpStream) -> io::Result<()> {
        let body = match read_frame(&shadow)? {
            (REGISTER_SHADOW, body) => body,
            (REGISTER_METALOGGER, _) => {
                self.state.lock().unwrap().metaloggers.push(shadow);
                return Ok(());
            }
            _ => return self.send_sessions(shadow),
        };
        let theirs = u64::from_be_bytes(*body.last_chunk().unwrap());
        let state = self.state.lock().unwrap();
        if !state.master {
            return Ok(());
        }
        let read = |log| fs::read_to_string(self.folder.join(named(log))).unwrap_or_default();
        let (from, first) = match state.changes_from(theirs).filter(|_| theirs > 0) {
            Some(missed) => (theirs, missed),
            None => {
                let download: Download = (state.version, [LOGS[0], LOGS[1]].map(read));
                (state.version, frame(DOWNLOAD, &[&serde_json::to_vec(&download)?]))
            }
        };
        let sent = state.version;
        drop(state);
        let reply = frame(REGISTER_SHADOW + 1, &[&1u32.to_be_bytes(), &SOFTWARE, &from.to_be_bytes()]);
        shadow.write_all(&[reply, first].concat())?;
        let mut state = self.state.lock().unwrap();
        // A shadow that has vanished must not stall the master.
        shadow.set_nonblocking(true)?;
        shadow.write_all(&state.changes_from(sent).unwrap())?;
        state.shadows.push(shadow);
        Ok(())
    }

    fn send_sessions(&self, mut peer: TcpStream) -> io::Result<()> {
        let file = fs::read(self.folder.join(named(SESSIONS_FILE)))?;
        peer.write_all(&frame(OPEN_FILE + 1, &[&(file.len() as u64).to_be_bytes()]))?;
        let (READ_FILE, range) = read_frame(&peer)? else { return Ok(()) };
        peer.write_all(&frame(READ_FILE + 1, &[&range, &[0; 4], &file]))?;
        read_frame(&peer).map(drop)
    }

    fn make_change(&self, state: &mut State, operation: &str) {
        let host = &self.host;
        let change = format!("{}: {}|{operation}({host})\n", state.version, leil_uraft::sys::unix_time().as_secs());
        self.apply(state, change.clone());
        state.broadcast(&change_frame(&change));
    }

    fn mount(&self, state: &mut State, mut session: u32) -> io::Result<u32> {
        if !state.service.known.contains(&session) {
            session = state.version as u32;
            self.make_change(state, "SESSION");
            state.service.known.push(session);
            self.replace(SESSIONS_FILE, state.service.sessions_file())?;
        }
        state.service.mounted.push(session);
        Ok(session)
    }

    fn follow(&self) -> io::Result<()> {
        let mut master =
            TcpStream::connect_timeout(&SocketAddr::new(self.master_host, 9419), Duration::from_millis(200))?;
        master.write_all(&registration(self.state.lock().unwrap().version))?;
        let mut master = BufReader::new(master);
        let mut pending = Vec::new();
        loop {
            let (kind, body) = read_frame(&mut master)?;
            if kind == DOWNLOAD && self.has(slow::DOWNLOAD) {
                self.state.lock().unwrap().connected = true;
                slow::download(&self.folder);
            }
            pending.push((kind, body));
            let mut state = self.state.lock().unwrap();
            if state.master || kind == END_SESSION {
                return Ok(());
            }
            if self.has(STALLED) || self.has(LOADING) {
                continue;
            }
            for (kind, body) in pending.drain(..) {
                match kind {
                    CHANGE => {
                        let line = change_line(&body);
                        assert!(line.starts_with(&format!("{}: ", state.version)), "{line} is out of turn");
                        self.apply(&mut state, line);
                    }
                    DOWNLOAD => self.load(&mut state, serde_json::from_slice(&body)?)?,
                    // The reply to the registration. With any other version than its own, a download must follow.
                    _ => state.connected = state.version > 0 && body.ends_with(&state.version.to_be_bytes()),
                }
            }
        }
    }

    /// The master's logs take the place of this server's own. With the metadata that it had, it drops its sessions.
    fn load(&self, state: &mut State, (version, logs): Download) -> io::Result<()> {
        if state.version > 0 {
            state.service.known.clear();
        }
        self.replace("metadata.sfs", version.to_string())?;
        slow::load(&self.folder);
        // The real server dumps after each load, and so retires a log that it has just downloaded.
        self.replace(LOGS[2], "")?;
        self.retire_oldest_log();
        self.replace(LOGS[1], &logs[0])?;
        self.replace(LOGS[2], &logs[1])?;
        let _ = fs::remove_file(self.folder.join(named(LOGS[0])));
        state.log = None;
        state.recent.clear();
        state.version = version;
        state.connected = true;
        Ok(())
    }

    fn serve_admin(&self, mut client: TcpStream, session: &mut Option<u32>) -> io::Result<()> {
        let mut logged_in = false;
        loop {
            let (kind, body) = read_frame(&client)?;
            self.wait_out(LOADING);
            if kind == PROMOTE {
                fs::write(self.folder.join(ASKED_TO_PROMOTE), "")?;
                self.wait_out(SLOW_PROMOTE);
            }
            let mut state = self.state.lock().unwrap();
            slow::stall(&self.folder);
            let reply = match kind {
                STATUS => {
                    let role = if state.master { 1 } else { 3 - u8::from(state.connected) };
                    [&body[4..], &[role], &state.version.to_be_bytes()].concat()
                }
                ASK_CHALLENGE => CHALLENGE.to_vec(),
                LOG_IN => {
                    logged_in = body[4..]
                        == Md5::digest([&CHALLENGE[..16], self.password.as_bytes(), &CHALLENGE[16..]].concat())[..];
                    vec![if logged_in { 0 } else { 25 }]
                }
                PROMOTE if logged_in && state.version == 0 => std::process::exit(1),
                PROMOTE if logged_in && !state.master => {
                    state.master = true;
                    vec![0]
                }
                QUICK_STOP if logged_in && state.shadows.is_empty() => vec![1],
                QUICK_STOP if logged_in => {
                    self.wait_out(SLOW_STOP);
                    let mut late = Vec::new();
                    if self.has(LATE_CHANGE) {
                        let change = format!("{}: 17|LATE()\n", state.version);
                        late = change_frame(&change);
                        self.apply(&mut state, change);
                    }
                    state.end_sessions(&late);
                    vec![0]
                }
                DUMP if logged_in => vec![u8::from(self.dump(&mut state).is_err())],
                WRITE if state.master => {
                    self.make_change(&mut state, "WRITE");
                    state.version.to_be_bytes().to_vec()
                }
                MOUNT if state.master => {
                    let given = self.mount(&mut state, u32::from_be_bytes(*body.last_chunk().unwrap()))?;
                    session.insert(given).to_be_bytes().to_vec()
                }
                _ if state.master => {
                    let Some(reply) = state.service.answer(&self.folder, kind, logged_in) else { return Ok(()) };
                    client.write_all(&reply)?;
                    continue;
                }
                _ => return Ok(()),
            };
            let header = [kind + 1, 4 + reply.len() as u32, 0].map(u32::to_be_bytes);
            let sent = client.write_all(&[header.as_flattened(), &reply].concat());
            if kind == QUICK_STOP && reply == [0] {
                self.wait_out(slow::EXIT);
                if self.has(LAST_CHANGE) {
                    let change = format!("{}: 17|LAST()\n", state.version);
                    self.apply(&mut state, change);
                }
                if !self.has(NO_FINAL_VERSION) {
                    let _ = fs::write(
                        self.folder.join(named("metadata.sfs.lock")),
                        format!("quick_stop: {}\n", state.version),
                    );
                }
                std::process::exit(0);
            }
            sent?;
        }
    }
}
