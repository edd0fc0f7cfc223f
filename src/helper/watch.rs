//! The `watch` verb: one connection to the server, whose closing shows a crash at once.

use super::admin::{Admin, Status};
use super::admission::AdmissionWatch;
use super::disk::NEW_FILESYSTEM;
use super::disk_watch::DiskWatch;
use super::on_disk::{self, OnDisk};
use super::output::{print, say};
use super::probe::ask_status;
use super::progress::{self, Silence};
use super::recovery::Recovery;
use super::server::MetadataServer;
use super::sessions::SessionWatch;
use super::snapshots::SnapshotWatch;
use super::software::SoftwareWatch;
use super::worker::Worker;
use super::{changelog, final_version, procfs};
use crate::config::Config;
use crate::helper_output::{ALERT_GREETING, watch_line};
use crate::node::{Disk, Server, ServerState};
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
/// A disk that takes longer to answer is left alone until it has.
const DISK_ANSWER_TIME: Duration = ms(1000);
/// Between probes that the daemon did not ask for. They also keep the server from closing an idle connection.
const IDLE_PERIOD: Duration = ms(1200);
/// A server that has closed its port is about to let go of its lock, or is writing a dump.
const EXIT_WAIT: Duration = ms(5);
/// A killed process closes its connections only after it has freed its memory. From this many pages on that takes
/// longer than the period at which a master is then looked at.
const LARGE_PAGES: u64 = 32_768;
const DEATH_CHECK_PERIOD: Duration = ms(50);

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
    memory: Option<procfs::Memory>,
    snapshots: SnapshotWatch,
    on_disk: OnDisk,
    sessions: SessionWatch,
    admission: AdmissionWatch,
    disk: DiskWatch,
    recovery: Recovery,
    software: SoftwareWatch,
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
        memory: None,
        snapshots: SnapshotWatch::default(),
        on_disk: OnDisk::default(),
        sessions: SessionWatch::default(),
        admission: AdmissionWatch::default(),
        disk: DiskWatch::default(),
        recovery: Recovery::default(),
        software: SoftwareWatch::default(),
        last_error: String::new(),
    };
    let mut stdin = std::io::stdin().lock();
    let mut last_printed: Option<Server> = None;
    let mut next_probe = sys::now();
    print(ALERT_GREETING)?;
    loop {
        let connection = watcher.admin.as_ref().map(AsFd::as_fd);
        let sources = [Some(stdin.as_fd()), connection, watcher.sessions.source(), watcher.disk.source()];
        let sources: Vec<_> = sources.into_iter().flatten().collect();
        let ready = watcher.wait(&sources, next_probe);
        let is_only_the_disk =
            watcher.disk.source().is_some() && ready.iter().position(|&is| is) == Some(ready.len() - 1);
        watcher.disk.take_answer(Time::ZERO);
        if is_only_the_disk && last_printed.is_some_and(|last| last.disk == watcher.disk.verdict()) {
            continue;
        }
        let was_connected = watcher.admin.is_some();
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
        if let Some(server) = &watcher.server {
            watcher.disk.look_when_due(server);
        }
        let server = watcher.probe(was_connected).unwrap_or_else(|error| {
            watcher.report_once(format!("{error:#}"));
            Server { state: ServerState::Silent, ..Server::default() }
        });
        watcher.disk.take_answer(Time::ZERO);
        let server = Server {
            disk: watcher.disk.verdict(),
            software: watcher.process.filter(|_| server.state.answers()).and_then(|pid| watcher.software.update(pid)),
            unknown_sessions: watcher.sessions.update(server, watcher.process),
            admission: watcher.admission.update(server.state),
            ..server
        };
        next_probe = sys::now() + if watcher.on_disk.is_pending() { on_disk::WAIT } else { IDLE_PERIOD };
        if ask.is_some() || last_printed != Some(server) {
            print(watch_line(&server, ask))?;
            last_printed = Some(server);
        }
        if let Some(local) = watcher.server.as_ref().filter(|_| server.disk != Some(Disk::Gone)) {
            watcher.snapshots.update(&local.data_path, server.state, watcher.answer);
        }
        if let Some((process, local)) = watcher.process.zip(watcher.server.as_ref()) {
            watcher.recovery.update(server, process, local);
        }
        next_probe = next_probe.min(watcher.look_further(server.state));
    }
}

impl Watcher<'_> {
    /// Also ends when a large master begins to die.
    fn wait(&self, sources: &[BorrowedFd], deadline: Time) -> Vec<bool> {
        let is_large = |memory: &&procfs::Memory| memory.resident() >= LARGE_PAGES;
        let Some(master) = self.master_answer().and(self.memory.as_ref()).filter(is_large) else {
            return sys::wait_readable(sources, deadline);
        };
        loop {
            let ready = sys::wait_readable(sources, deadline.min(sys::now() + DEATH_CHECK_PERIOD));
            if ready.contains(&true) || sys::now() >= deadline || master.resident() == 0 {
                return ready;
            }
        }
    }

    /// The server, unless its disk would hold this process up.
    fn with_disk(&mut self) -> Option<&MetadataServer> {
        self.server.as_ref().filter(|server| self.disk.answers_within(DISK_ANSWER_TIME, server))
    }

    fn probe(&mut self, was_connected: bool) -> Result<Server> {
        let status = match self.admin.as_ref().map(|admin| ask_status(admin, self.process)) {
            Some(Ok(status)) => status,
            Some(Err(error)) if error.kind() == ErrorKind::TimedOut => {
                self.admin = None;
                return Ok(self.unanswered(ServerState::Silent));
            }
            _ => match self.reconnect(was_connected)? {
                Ok(status) => status,
                Err(state) => return Ok(self.unanswered(state)),
            },
        };
        self.answer = Some(status);
        self.silence = Silence::default();
        let Status { state, version } = status;
        let on_disk = version == 0;
        let version = if on_disk { self.version_on_disk()? } else { Some(version) };
        if !on_disk {
            self.on_disk.cancel();
        }
        self.last_error.clear();
        Ok(Server {
            state,
            version,
            on_disk,
            new: version == Some(NEW_FILESYSTEM),
            loading: on_disk.then(|| progress::download(&self.with_disk()?.data_path, status)).flatten(),
            busy: self.on_disk.is_reading(),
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
        if let Some(pid) = self.process
            && let Some(folder) = self.with_disk().map(|server| server.data_path.clone())
        {
            self.silence.look(pid, &folder, self.answer);
        }
        Server { state, version, loading: self.silence.loading(), busy: self.silence.is_busy(), ..Server::default() }
    }

    fn master_answer(&self) -> Option<Status> {
        self.answer.filter(|answer| answer.state == ServerState::Master)
    }

    fn logged_version(&mut self, answer: Status) -> Option<u64> {
        let server = self.server.as_ref()?;
        let folder = &server.data_path;
        // What a hanging disk has held up is out of date. While it still hangs, there is no point in waiting again.
        self.log_reader.result_by(Time::ZERO);
        if self.log_reader.source().is_some() {
            return None;
        }
        let read = || {
            // A few dumps with no change between them leave no log.
            let logged = changelog::version(folder).ok().filter(|_| server.keeps_its_log())?.unwrap_or(answer.version);
            Some(logged.min(final_version::recorded(folder).unwrap_or(u64::MAX)))
        };
        self.log_reader.start(read).ok()?;
        self.log_reader.result_by(sys::now() + LOG_WAIT)?
    }

    /// Starts what must not hold up the answer about the server's health. Returns when more of that is due.
    fn look_further(&mut self, state: ServerState) -> Time {
        match (state, &self.server, &self.admin) {
            (ServerState::Master, _, Some(admin)) => {
                self.admission.look_when_due(admin, self.process).unwrap_or_else(|_| {
                    self.admin = None;
                    Time::ZERO
                })
            }
            (ServerState::Shadow, Some(server), _) => self.sessions.look_when_due(server),
            _ => Time::NEVER,
        }
    }

    /// The inner error tells a dead server from a silent one.
    fn reconnect(&mut self, was_connected: bool) -> Result<Result<Status, ServerState>> {
        self.admin = None;
        // A failover waits for this, so it needs no file. A shadow may have been replaced by a master already.
        if was_connected && self.master_answer().is_some() && self.process.is_some_and(procfs::is_dying) {
            return Ok(Err(self.note_death()));
        }
        // A new server may have a new configuration.
        let address = self.server.insert(MetadataServer::new(self.config)?).address();
        let Some(process) = self.living_process()? else { return Ok(Err(self.note_death())) };
        self.crash = None;
        if self.process.replace(process) != Some(process) {
            self.answer = None;
            self.silence = Silence::default();
            self.on_disk.forget();
            self.memory = procfs::Memory::open(process);
        }
        if let Ok(admin) = Admin::connect(address?, CONNECT_TIME)
            && let Ok(status) = ask_status(&admin, self.process)
        {
            self.admin = Some(admin);
            return Ok(Ok(status));
        }
        let deadline: Time = sys::now() + EXIT_WAIT;
        while self.living_process()?.is_some() {
            if sys::now() >= deadline {
                return Ok(Err(ServerState::Silent));
            }
            std::thread::sleep(EXIT_WAIT / 20);
        }
        Ok(Err(self.note_death()))
    }

    fn living_process(&mut self) -> Result<Option<Pid>> {
        // The id 0 is that of any server in another PID namespace.
        let known = self.process.filter(|&pid| !procfs::is_dying(pid));
        if known.is_some_and(|pid| pid.as_raw() != 0) {
            return Ok(known);
        }
        match self.with_disk() {
            Some(server) => server.living_process(),
            None => Ok(known.or_else(|| self.server.as_ref()?.process_by_name().filter(|&pid| !procfs::is_dying(pid)))),
        }
    }

    fn note_death(&mut self) -> ServerState {
        self.crash = self.master_answer().map(|answer| (answer, None)).or(self.crash);
        self.process = None;
        self.answer = None;
        self.silence = Silence::default();
        ServerState::Dead
    }

    fn version_on_disk(&mut self) -> Result<Option<u64>> {
        if let Some(server) = self.server.as_ref().filter(|server| self.disk.answers_within(DISK_ANSWER_TIME, server)) {
            self.on_disk.look(server)?;
        }
        Ok(self.on_disk.version())
    }

    fn report_once(&mut self, error: String) {
        if error != self.last_error {
            say(&error);
            self.last_error = error;
        }
    }
}
