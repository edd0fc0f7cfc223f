//! The server's state and version, over one connection whose closing shows a crash at once.

use super::disk_watch::DiskWatch;
use super::on_disk::OnDisk;
use crate::config::Config;
use crate::helper::datadir::disk::NEW_FILESYSTEM;
use crate::helper::master_config::WITHOUT_FILES;
use crate::helper::output::say;
use crate::helper::process::probe::ask_status;
use crate::helper::process::procfs;
use crate::helper::process::progress::{self, DownloadWatch, Silence};
use crate::helper::protocol::admin::{Admin, Status};
use crate::helper::server::MetadataServer;
use crate::node::{Server, ServerState};
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// The kernel accepts a connection at once, unless the queue of a hung server is full.
const CONNECT_TIME: Duration = ms(100);
/// How long it waits for the end of the change log, which is in the page cache unless the disk is in trouble.
const LOG_WAIT: Duration = ms(200);
/// A disk that takes longer to answer is left alone until it has.
const DISK_ANSWER_TIME: Duration = ms(1000);
/// A server that has closed its port is about to let go of its lock, or is writing a dump.
const EXIT_WAIT: Duration = ms(5);
/// A killed process closes its connections only after it has freed its memory. From this many pages on that takes
/// longer than the period at which a master is then looked at.
const LARGE_PAGES: u64 = 65_536;
const DEATH_CHECK_PERIOD: Duration = ms(50);

pub struct Watcher<'a> {
    config: &'a Config,
    pub server: Option<MetadataServer>,
    pub admin: Option<Admin>,
    /// The server's process, and its last answer.
    pub process: Option<Pid>,
    pub answer: Option<Status>,
    /// The process could be seen to listen for clients when it answered.
    was_listening: bool,
    /// A master that will serve no more, and counts as dead though it is still writing its last dumps.
    leaving: Option<Pid>,
    /// Its log may have a gap, which only a dump closes.
    pub needs_dump: bool,
    silence: Silence,
    download: DownloadWatch,
    log_reader: Job<Option<u64>>,
    /// The last answer of a master that has since died, and then how far its log goes.
    crash: Option<(Status, Option<u64>)>,
    memory: Option<procfs::Memory>,
    pub on_disk: OnDisk,
    pub disk: DiskWatch,
    last_error: String,
    has_told_backend: bool,
    /// The last version on disk of a shadow that had no master.
    version_at_rest: Option<u64>,
}

impl Watcher<'_> {
    pub fn new(config: &Config) -> Watcher<'_> {
        Watcher {
            config,
            server: None,
            admin: None,
            process: None,
            answer: None,
            was_listening: false,
            leaving: None,
            needs_dump: false,
            silence: Silence::default(),
            download: DownloadWatch::default(),
            log_reader: Job::default(),
            crash: None,
            memory: None,
            on_disk: OnDisk::default(),
            disk: DiskWatch::default(),
            last_error: String::new(),
            has_told_backend: false,
            version_at_rest: None,
        }
    }

    /// Also ends when a large master begins to die.
    pub fn wait(&self, sources: &[BorrowedFd], deadline: Time) -> Vec<bool> {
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
    pub fn with_disk(&mut self) -> Option<&MetadataServer> {
        self.server.as_ref().filter(|server| self.disk.answers_within(DISK_ANSWER_TIME, server))
    }

    pub fn probe(&mut self, was_connected: bool) -> Result<Server> {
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
        let unreadable = version == Some(0) && self.with_disk().is_none_or(|it| it.data_path.may_hold_a_copy());
        // During a download the files don't fit together, and need not.
        if let Some(version) = version.filter(|_| on_disk && state == ServerState::Disconnected)
            && self.version_at_rest.replace(version) != Some(version)
            && let Some(server) = self.with_disk()
        {
            server.explain_if_unreadable(version);
        }
        self.last_error.clear();
        let loading = on_disk.then(|| progress::download(&self.with_disk()?.data_path, status)).flatten();
        // A download is seen only if the disk has just answered, so looking again won't hang.
        let stalled = loading
            .and(self.server.as_ref())
            .is_some_and(|server| server.config.has_known_files() && self.download.is_stalled(&server.data_path));
        Ok(Server {
            state,
            version,
            on_disk,
            new: version == Some(NEW_FILESYSTEM),
            unreadable,
            loading,
            stalled,
            busy: self.on_disk.is_reading(),
            ..Server::default()
        })
    }

    /// A master logs each change before it acknowledges it, so its log shows how far it has come.
    /// A shadow's may hold changes that it has yet to apply.
    fn unanswered(&mut self, mut state: ServerState) -> Server {
        if state == ServerState::Silent && self.is_leaving() {
            self.leaving = self.process;
            state = self.note_death();
        }
        let version = match (self.crash, self.master_answer()) {
            (Some((_, Some(version))), _) => Some(version),
            (Some((answer, None)), _) => {
                let logged = self.logged_version(answer);
                self.crash = Some((answer, logged));
                logged
            }
            // A master whose disk hangs has no log to read, and must not count as unread: nobody could follow it.
            (None, Some(answer)) => self.logged_version(answer).max(Some(answer.version)),
            (None, None) => None,
        };
        if let Some(pid) = self.process
            && let Some(folder) = self.with_disk().map(|server| server.data_path.clone())
        {
            self.silence.look(pid, &folder, self.answer);
        }
        let (loading, busy) = (self.silence.loading(), self.silence.is_busy());
        let has_no_log = self.server.as_ref().is_some_and(|server| !server.config.has_known_files());
        Server {
            state,
            version,
            loading,
            busy,
            stalled: self.silence.is_frozen() && self.master_answer().is_none(),
            volatile: state == ServerState::Dead && has_no_log,
            ..Server::default()
        }
    }

    /// A server that is told to stop closes its ports first. One whose log lacks changes still needs its last dump.
    fn is_leaving(&mut self) -> bool {
        let Some(answer) = self.master_answer().filter(|_| !self.needs_dump) else { return false };
        self.was_listening && self.listens() == Some(false) && self.logged_version(answer).is_some()
    }

    fn listens(&self) -> Option<bool> {
        procfs::listens_on(self.process?, self.server.as_ref()?.port)
    }

    pub fn master_answer(&self) -> Option<Status> {
        self.answer.filter(|answer| answer.state == ServerState::Master)
    }

    fn logged_version(&mut self, answer: Status) -> Option<u64> {
        let server = self.server.as_ref()?;
        // What a hanging disk has held up is out of date. While it still hangs, there is no point in waiting again.
        self.log_reader.result_by(Time::ZERO);
        if self.log_reader.is_running() {
            return None;
        }
        self.log_reader.start(c"uraft-look", || server.logged_version(answer.version)).ok()?;
        self.log_reader.result_by(sys::now() + LOG_WAIT)?
    }

    /// The inner error tells a dead server from a silent one.
    fn reconnect(&mut self, was_connected: bool) -> Result<Result<Status, ServerState>> {
        self.admin = None;
        // A failover waits for this, so it needs no file. A shadow may have been replaced by a master already.
        if was_connected && self.master_answer().is_some() && self.process.is_some_and(procfs::is_dying) {
            return Ok(Err(self.note_death()));
        }
        // A new server may have a new configuration.
        match MetadataServer::new(self.config) {
            Ok(server) => self.server = Some(server),
            // A master that runs has read its file, and serves on whatever has become of that.
            Err(error) if self.master_answer().is_some() => self.report_once(format!("{error:#}")),
            Err(error) => return Err(error),
        }
        let server = self.server.as_ref().context("the server's settings are not known")?;
        if let Err(error) = server.config.check_backend()
            && !std::mem::replace(&mut self.has_told_backend, true)
        {
            say(format_args!("{error}; {WITHOUT_FILES}"));
        }
        let address = server.address();
        let Some(process) = self.living_process()?.filter(|&process| Some(process) != self.leaving) else {
            return Ok(Err(self.note_death()));
        };
        (self.crash, self.leaving) = (None, None);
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
            self.was_listening = self.listens() == Some(true);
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

    pub fn report_once(&mut self, error: String) {
        if error != self.last_error {
            say(&error);
            self.last_error = error;
        }
    }
}
