//! The `watch` verb: one connection to the server, whose closing shows a crash at once.

use super::admin::{Admin, Status};
use super::admission::AdmissionWatch;
use super::disk::{self, Fingerprint, NEW_FILESYSTEM, VersionQuery};
use super::output::{print, say};
use super::probe::ask_status;
use super::progress::{self, Silence};
use super::server::MetadataServer;
use super::sessions::SessionWatch;
use super::snapshots::LogSnapshots;
use super::worker::Worker;
use super::{changelog, procfs};
use crate::config::Config;
use crate::helper_output::{ALERT_GREETING, watch_line};
use crate::node::{Server, ServerState};
use crate::sys;
use crate::time::{Time, ms};
use anyhow::Result;
use nix::unistd::Pid;
use std::io::{BufRead, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// The kernel accepts a connection at once, unless the queue of a hung server is full.
const CONNECT_TIME: Duration = ms(100);
/// How long it waits for the end of the change log, which is in the page cache unless the disk is in trouble.
const LOG_WAIT: Duration = ms(200);
/// How long it waits for the version on disk before it answers without.
const DISK_WAIT: Duration = ms(50);
/// Between probes that the daemon did not ask for. They also keep the server from closing an idle connection.
const IDLE_PERIOD: Duration = ms(1200);
/// A server that has closed its port is about to let go of its lock, or is writing a dump.
const EXIT_WAIT: Duration = ms(5);
/// A killed process closes its connections only after it has freed its memory. From this size on that takes longer
/// than the period at which a master is then looked at.
const LARGE_BYTES: u64 = 128 << 20;
const DEATH_CHECK_PERIOD: Duration = ms(20);

struct Watcher<'a> {
    config: &'a Config,
    server: Option<MetadataServer>,
    admin: Option<Admin>,
    /// The server's process, and its last answer.
    process: Option<Pid>,
    answer: Option<Status>,
    silence: Silence,
    log_reader: Worker<Option<u64>>,
    /// The last answer of a master that has since died, and then how far its log goes.
    crash: Option<(Status, Option<u64>)>,
    /// How the server looked at the last snapshot of its logs.
    snapshot_of: Option<(ServerState, Option<Status>)>,
    on_disk: Option<(Fingerprint, u64)>,
    query: Option<(Fingerprint, VersionQuery)>,
    sessions: SessionWatch,
    admission: AdmissionWatch,
    last_error: String,
}

pub fn run(config: &Config) -> Result<()> {
    let mut watcher = Watcher {
        config,
        server: None,
        admin: None,
        process: None,
        answer: None,
        silence: Silence::default(),
        log_reader: Worker::default(),
        crash: None,
        snapshot_of: None,
        on_disk: None,
        query: None,
        sessions: SessionWatch::default(),
        admission: AdmissionWatch::default(),
        last_error: String::new(),
    };
    let mut stdin = std::io::stdin().lock();
    let mut last_printed = None;
    let mut next_probe = sys::now();
    print(ALERT_GREETING)?;
    loop {
        let connection = watcher.admin.as_ref().map(AsFd::as_fd);
        let sources = [Some(stdin.as_fd()), connection, watcher.sessions.source(), watcher.admission.source()];
        let sources: Vec<_> = sources.into_iter().flatten().collect();
        let ready = watcher.wait(&sources, next_probe);
        let mut ask = None;
        if ready[0] {
            let input = stdin.fill_buf().unwrap_or_default();
            let Some(line) = String::from_utf8_lossy(input).lines().last().map(str::to_owned) else { return Ok(()) };
            ask = Some(line.trim().parse().unwrap_or(0));
            let length = input.len();
            stdin.consume(length);
        } else if watcher.admin.is_some() && ready[1] {
            if watcher.admin.as_mut().is_some_and(|admin| admin.read_frame().is_ok()) {
                continue;
            }
            watcher.admin = None;
        } else if watcher.process.is_some_and(procfs::is_exiting) {
            watcher.admin = None;
        }
        let server = watcher.probe().unwrap_or_else(|error| {
            watcher.report_once(format!("{error:#}"));
            Server { state: ServerState::Silent, ..Server::default() }
        });
        let server = Server {
            unknown_sessions: watcher.sessions.update(server, watcher.process),
            admission: watcher.admission.update(server.state),
            ..server
        };
        next_probe = sys::now() + if watcher.query.is_some() { DISK_WAIT } else { IDLE_PERIOD };
        if ask.is_some() || last_printed != Some(server) {
            print(watch_line(&server, ask))?;
            last_printed = Some(server);
        }
        watcher.snapshot_logs(server.state);
        next_probe = next_probe.min(watcher.look_further(server.state));
    }
}

impl Watcher<'_> {
    /// Also ends when a large master begins to die.
    fn wait(&self, sources: &[BorrowedFd], deadline: Time) -> Vec<bool> {
        let is_large = |&pid: &Pid| procfs::anonymous_bytes(pid) >= Some(LARGE_BYTES);
        let Some(master) = self.master_answer().and(self.process).filter(is_large) else {
            return sys::wait_readable(sources, deadline);
        };
        loop {
            let ready = sys::wait_readable(sources, deadline.min(sys::now() + DEATH_CHECK_PERIOD));
            if ready.contains(&true) || sys::now() >= deadline || procfs::is_exiting(master) {
                return ready;
            }
        }
    }

    fn probe(&mut self) -> Result<Server> {
        let status = match self.admin.as_ref().map(|admin| ask_status(admin, self.process)) {
            Some(Ok(status)) => status,
            Some(Err(error)) if error.kind() == ErrorKind::TimedOut => {
                self.admin = None;
                return Ok(self.unanswered(ServerState::Silent));
            }
            _ => match self.reconnect()? {
                Ok(status) => status,
                Err(state) => return Ok(self.unanswered(state)),
            },
        };
        self.answer = Some(status);
        self.silence = Silence::default();
        let Status { state, version } = status;
        let on_disk = version == 0;
        let version = if on_disk { self.version_on_disk()? } else { Some(version) };
        self.query = self.query.take().filter(|_| on_disk);
        self.last_error.clear();
        Ok(Server {
            state,
            version,
            on_disk,
            new: version == Some(NEW_FILESYSTEM),
            loading: self.server.as_ref().and_then(|server| progress::download(&server.data_path, status)),
            busy: self.query.as_mut().is_some_and(|(_, query)| query.is_reading()),
            ..Server::default()
        })
    }

    /// A master logs each change before it acknowledges it, so its log shows how far it has come.
    /// A shadow's may hold changes that it has yet to apply.
    fn unanswered(&mut self, state: ServerState) -> Server {
        let version = match (self.crash, self.master_answer()) {
            (Some((_, Some(version))), _) => Some(version),
            (Some((answer, None)), _) => {
                // A log that ends before the last answer has lost changes.
                let logged = self.logged_version(answer).filter(|&logged| logged >= answer.version);
                self.crash = Some((answer, logged));
                logged
            }
            (None, Some(answer)) => self.logged_version(answer).max(Some(answer.version)),
            (None, None) => None,
        };
        if let Some((pid, server)) = self.process.zip(self.server.as_ref()) {
            self.silence.look(pid, &server.data_path, self.answer);
        }
        Server { state, version, loading: self.silence.loading(), busy: self.silence.is_busy(), ..Server::default() }
    }

    fn master_answer(&self) -> Option<Status> {
        self.answer.filter(|answer| answer.state == ServerState::Master)
    }

    fn logged_version(&mut self, answer: Status) -> Option<u64> {
        let folder = &self.server.as_ref()?.data_path;
        // What a hanging disk has held up is out of date. While it still hangs, there is no point in waiting again.
        self.log_reader.result_by(Time::ZERO);
        if self.log_reader.source().is_some() {
            return None;
        }
        // A full disk may lack the last changes. A few dumps with no change between them leave no log.
        let read = || changelog::version(folder).ok().filter(|_| !disk::is_full(folder));
        self.log_reader.start(|| Some(read()?.unwrap_or(answer.version))).ok()?;
        self.log_reader.result_by(sys::now() + LOG_WAIT)?
    }

    /// Starts what must not hold up the answer about the server's health. Returns when more of that is due.
    fn look_further(&mut self, state: ServerState) -> Time {
        match (state, &self.server) {
            (ServerState::Master, Some(server)) => self.admission.look_when_due(server),
            (ServerState::Shadow, Some(server)) => self.sessions.look_when_due(server),
            _ => Time::NEVER,
        }
    }

    /// A server that follows no master may have its logs replaced by the next one that it reaches.
    fn snapshot_logs(&mut self, state: ServerState) {
        let Some(server) = &self.server else { return };
        let seen = Some((state, self.answer));
        let loaded = self.answer.map_or(0, |answer| answer.version);
        let version = match state {
            ServerState::Dead | ServerState::Disconnected => loaded,
            // With nothing in memory, it is loading what it has downloaded.
            ServerState::Silent if loaded > 0 => 0,
            _ => {
                self.snapshot_of = None;
                return;
            }
        };
        if self.snapshot_of == seen {
            return;
        }
        match LogSnapshots::try_lock(&server.data_path).and_then(|snapshots| snapshots.take(version)) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(error) => {
                say(format_args!("cannot keep hold of the change logs in {}: {error}", server.data_path.display()))
            }
        }
        self.snapshot_of = seen;
    }

    /// The inner error tells a dead server from a silent one.
    fn reconnect(&mut self) -> Result<Result<Status, ServerState>> {
        self.admin = None;
        // A new server may have a new configuration.
        let server = self.server.insert(MetadataServer::new(self.config)?);
        let Some(process) = server.living_process()? else { return Ok(Err(self.note_death())) };
        self.crash = None;
        if self.process.replace(process) != Some(process) {
            self.answer = None;
            self.silence = Silence::default();
        }
        if let Ok(admin) = Admin::connect(server.address()?, CONNECT_TIME)
            && let Ok(status) = ask_status(&admin, self.process)
        {
            self.admin = Some(admin);
            return Ok(Ok(status));
        }
        let deadline: Time = sys::now() + EXIT_WAIT;
        while server.living_process()?.is_some() {
            if sys::now() >= deadline {
                return Ok(Err(ServerState::Silent));
            }
            std::thread::sleep(EXIT_WAIT / 20);
        }
        Ok(Err(self.note_death()))
    }

    fn note_death(&mut self) -> ServerState {
        self.crash = self.master_answer().map(|answer| (answer, None)).or(self.crash);
        self.process = None;
        self.answer = None;
        self.silence = Silence::default();
        ServerState::Dead
    }

    /// `None` while it is being worked out.
    fn version_on_disk(&mut self) -> Result<Option<u64>> {
        let Some(server) = &self.server else { return Ok(None) };
        let files = disk::fingerprint(&server.data_path);
        if self.query.is_none() && self.on_disk.is_none_or(|(known, _)| known != files) {
            self.query = Some((files, server.query_disk()?));
        }
        if let Some((files, query)) = self.query.take_if(|(_, query)| query.is_ready_by(sys::now() + DISK_WAIT)) {
            self.on_disk = Some((files, query.finish()?));
        }
        Ok(self.on_disk.filter(|(known, _)| *known == files).map(|(_, version)| version))
    }

    fn report_once(&mut self, error: String) {
        if error != self.last_error {
            say(&error);
            self.last_error = error;
        }
    }
}
