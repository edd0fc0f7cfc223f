//! The `watch` verb: one connection to the server, whose closing shows a crash at once.

use super::admin::{Admin, Status};
use super::disk::{self, Fingerprint, NEW_FILESYSTEM, VersionQuery};
use super::print;
use super::server::MetadataServer;
use crate::config::Config;
use crate::helper_output::{ALERT_GREETING, watch_line};
use crate::node::{Server, ServerState};
use crate::sys;
use crate::time::{Time, ms};
use std::io::{BufRead, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// How long a look waits for the server before it says `silent`.
const ANSWER_TIME: Duration = ms(1000);
/// How long it waits for the version on disk before it answers without.
const DISK_WAIT: Duration = ms(50);
/// Unasked looks, which also keep the server from closing a silent connection.
const IDLE_PERIOD: Duration = ms(1200);
/// A server that has closed its port is about to let go of its lock, or is writing a dump.
const EXIT_WAIT: Duration = ms(5);

struct Watcher<'a> {
    config: &'a Config,
    server: Option<MetadataServer>,
    admin: Option<Admin>,
    on_disk: Option<(Fingerprint, u64)>,
    query: Option<(Fingerprint, VersionQuery)>,
    complaint: String,
}

pub fn run(config: &Config) -> Result<(), String> {
    let mut watcher =
        Watcher { config, server: None, admin: None, on_disk: None, query: None, complaint: String::new() };
    let (mut stdin, mut told) = (std::io::stdin().lock(), None);
    let (mut next_look, mut shed_at) = (sys::now(), Time::NEVER);
    print(ALERT_GREETING)?;
    loop {
        let sources: Vec<_> =
            [Some(stdin.as_fd()), watcher.admin.as_ref().map(AsFd::as_fd)].into_iter().flatten().collect();
        let ready = sys::wait_readable(&sources, next_look);
        let mut ask = None;
        if ready[0] {
            let input = stdin.fill_buf().unwrap_or_default();
            let Some(line) = String::from_utf8_lossy(input).lines().last().map(str::to_owned) else { return Ok(()) };
            ask = Some(line.trim().parse().unwrap_or(0));
            let length = input.len();
            stdin.consume(length);
        } else if ready.get(1) == Some(&true) {
            if watcher.admin.as_mut().is_some_and(|admin| admin.read_frame().is_ok()) {
                continue;
            }
            watcher.admin = None;
        }
        let server = watcher.look().unwrap_or_else(|error| {
            watcher.complain(error);
            Server { state: ServerState::Silent, ..Server::default() }
        });
        next_look = sys::now() + if watcher.query.is_some() { DISK_WAIT } else { IDLE_PERIOD };
        let changed_role = told.is_none_or(|told: Server| told.state != server.state);
        if changed_role {
            shed_at = sys::now() + IDLE_PERIOD / 2;
        } else if sys::now() >= shed_at {
            shed_at = Time::NEVER;
            sys::memory::shed_code();
        }
        if ask.is_some() || told != Some(server) {
            print(watch_line(&server, ask))?;
            told = Some(server);
        }
    }
}

impl Watcher<'_> {
    fn look(&mut self) -> Result<Server, String> {
        let without_data = |state| Server { state, ..Server::default() };
        let Status { state, version } = match self.admin.as_mut().map(Admin::status) {
            Some(Ok(status)) => status,
            Some(Err(error)) if error.kind() == std::io::ErrorKind::TimedOut => {
                self.admin = None;
                return Ok(without_data(ServerState::Silent));
            }
            _ => match self.reconnect()? {
                Ok(status) => status,
                Err(state) => return Ok(without_data(state)),
            },
        };
        let on_disk = version == 0;
        let version = if on_disk { self.version_on_disk()? } else { Some(version) };
        self.query = self.query.take().filter(|_| on_disk);
        self.complaint.clear();
        Ok(Server { state, version, on_disk, new: version == Some(NEW_FILESYSTEM) })
    }

    /// The inner error tells a dead server from a silent one.
    fn reconnect(&mut self) -> Result<Result<Status, ServerState>, String> {
        self.admin = None;
        // A new server may have a new configuration.
        let server = self.server.insert(MetadataServer::new(self.config)?);
        if server.process()?.is_none() {
            return Ok(Err(ServerState::Dead));
        }
        if let Ok(mut admin) = Admin::connect(server.address()?, ANSWER_TIME)
            && let Ok(status) = admin.status()
        {
            self.admin = Some(admin);
            return Ok(Ok(status));
        }
        let patient_until: Time = sys::now() + EXIT_WAIT;
        while server.process()?.is_some() {
            if sys::now() >= patient_until {
                return Ok(Err(ServerState::Silent));
            }
            std::thread::sleep(EXIT_WAIT / 20);
        }
        Ok(Err(ServerState::Dead))
    }

    /// `None` while it is being worked out.
    fn version_on_disk(&mut self) -> Result<Option<u64>, String> {
        let Some(server) = &self.server else { return Ok(None) };
        let files = disk::fingerprint(server);
        if self.query.is_none() && self.on_disk.is_none_or(|(known, _)| known != files) {
            self.query = Some((files, VersionQuery::start(server)?));
        }
        if let Some((files, query)) = self.query.take_if(|(_, query)| query.is_ready_by(sys::now() + DISK_WAIT)) {
            self.on_disk = Some((files, query.finish()?));
        }
        Ok(self.on_disk.filter(|(known, _)| *known == files).map(|(_, version)| version))
    }

    fn complain(&mut self, error: String) {
        if error != self.complaint {
            let _ = writeln!(std::io::stderr(), "{error}");
            self.complaint = error;
        }
    }
}
