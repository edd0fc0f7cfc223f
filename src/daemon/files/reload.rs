//! Reading the configuration and the key file again.
//!
//! A file can be large and its disk can hang, so a job does all the reading and parsing.

use super::new_list::NewList;
use crate::config::{Config, Entry, Error, NODE_ADDRESS, Settings};
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::helper::this_host::with_server_port;
use crate::sys::process::missing_programs;
use crate::sys::{self, Job, logging::DECISION};
use crate::time::{Time, ms};
use crate::wire::KEY_LENGTH;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const TIMEOUT: Duration = ms(10_000);
/// The least time between two reloads, however many signals come.
const GAP: Duration = ms(100);

#[derive(Default)]
pub struct Reloader {
    /// From the command line.
    overrides: Vec<Entry>,
    /// A signal has come since the last job started.
    pub is_wanted: bool,
    next_start: Time,
    /// Its result is JSON, since settings can be read only from a format that names its types.
    job: Job<String>,
    /// Until it has been reaped. One that waits for a disk may outlast SIGKILL.
    process: Option<Pid>,
    /// `None` once the job has answered, or has been killed for missing it.
    deadline: Option<Time>,
    /// What the start or the last reload found wrong.
    pub warnings: Vec<String>,
}

/// What the job hands over.
#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub settings: Settings,
    pub secrets: Vec<[u8; KEY_LENGTH]>,
    /// Such as misspelt keys. These are only logged.
    pub file_warnings: Vec<String>,
    /// Missing programs, and changes that need a restart. These also appear in the status.
    pub warnings: Vec<String>,
    pub list: Option<NewList>,
}

impl Reloaded {
    fn read(old: &Config, overrides: &[Entry]) -> Result<Reloaded, Error> {
        let new = with_server_port(Config::load(old.path.as_deref(), overrides)?);
        let (config, fixed) = old.updated_from(&new);
        let secrets = config.secrets()?;
        let mut warnings = missing_programs(config.programs());
        warnings.extend(fixed.iter().map(|key| format!("{key} has changed, but keeps its old value until a restart")));
        Ok(Reloaded {
            settings: config.settings,
            secrets,
            file_warnings: config.warnings,
            warnings,
            list: NewList::of(&new, old),
        })
    }

    /// For a list that is taken, and so needs no restart.
    pub fn accept(&mut self, list: &NewList) {
        self.settings.uraft_node_address = list.settings.uraft_node_address.clone();
        self.settings.uraft_id = list.settings.uraft_id;
        self.warnings.retain(|warning| !matches!(warning.split(' ').next(), Some(NODE_ADDRESS | "URAFT_ID")));
    }
}

impl Reloader {
    pub fn new(overrides: Vec<Entry>) -> Reloader {
        Reloader { overrides, ..Reloader::default() }
    }

    /// Starts a job if one is wanted, or kills one that is overdue.
    pub fn advance(&mut self, reactor: &mut Reactor, config: &Config) {
        let now = sys::now();
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.job.kill();
            self.fail(format!("the files were not read within {} s", TIMEOUT.as_secs()));
        } else if !self.is_wanted || self.process.is_some() || self.job.is_running() {
            // The next call may find something to do.
        } else if now < self.next_start {
            reactor.timers.set_no_later_than(Timer::Housekeeping, self.next_start);
        } else {
            log::info!(target: DECISION, "reloading on SIGHUP");
            self.is_wanted = false;
            self.next_start = now + GAP;
            let read = || serde_json::to_string(&Reloaded::read(config, &self.overrides)).unwrap_or_default();
            let started = self.job.start(c"uraft-reload", read);
            self.process = self.job.pid();
            match started.and_then(|()| reactor.watch_job(&mut self.job, Source::Reload)) {
                Ok(()) => self.deadline = Some(now + TIMEOUT),
                Err(error) => self.fail(format!("cannot start a process to read the files: {error}")),
            }
        }
    }

    /// The new settings, once they have been read in time and are valid.
    pub fn take(&mut self) -> Option<Reloaded> {
        let text = self.job.take()?;
        self.deadline.take()?;
        let read = text.and_then(|text| Ok(serde_json::from_str::<Result<Reloaded, Error>>(&text)?));
        let read = read.unwrap_or_else(|error| Err(Error(format!("the files were not read: {error}"))));
        read.map_err(|error| self.fail(error.0)).ok()
    }

    pub fn child_ended(&mut self, pid: Pid) {
        self.process.take_if(|process| *process == pid);
    }

    fn fail(&mut self, cause: String) {
        self.set_warnings(vec![format!("keeping the old settings: {cause}")]);
    }

    pub fn set_warnings(&mut self, warnings: Vec<String>) {
        for warning in &warnings {
            log::warn!(target: DECISION, "{warning}");
        }
        self.warnings = warnings;
    }
}
