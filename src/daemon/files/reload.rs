//! Reading the configuration and the key file again.
//!
//! A file can be large and its disk can hang, so a worker does all the reading and parsing.

use crate::config::{Config, Error, Settings};
use crate::daemon::reactor::Reactor;
use crate::daemon::resolved::ResolvedConfig;
use crate::daemon::timers::Timer;
use crate::sys::process::{Exit, fork_worker, missing_programs};
use crate::sys::{self, logging::DECISION};
use crate::time::{Time, ms};
use crate::wire::KEY_LENGTH;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

const TIMEOUT: Duration = ms(10_000);
/// The least time between two reloads, however many signals come.
const GAP: Duration = ms(100);
/// Above what the limits on values and on warnings allow.
const MAX_RESULT_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Reloader {
    /// A signal has come since the last worker started.
    wanted: bool,
    next_start: Time,
    worker: Option<Worker>,
}

struct Worker {
    pid: Pid,
    /// A file in memory, which unlike a pipe holds a whole result with nobody reading.
    result: File,
    /// `None` once the worker has been killed for missing it.
    deadline: Option<Time>,
}

/// What the worker hands over.
#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub settings: Settings,
    pub secrets: Vec<[u8; KEY_LENGTH]>,
    /// Such as misspelt keys. These are only logged.
    pub file_warnings: Vec<String>,
    /// Missing programs, and changes that need a restart. These also appear in the status.
    pub warnings: Vec<String>,
}

impl Reloaded {
    fn read(resolved: &ResolvedConfig) -> Result<Reloaded, Error> {
        let (config, fixed) =
            resolved.config.updated_from(&Config::load(resolved.config.path.as_deref(), &resolved.overrides)?);
        let secrets = config.secrets()?;
        let mut warnings = missing_programs(config.programs());
        warnings.extend(fixed.iter().map(|key| format!("{key} has changed, but keeps its old value until a restart")));
        Ok(Reloaded { settings: config.settings, secrets, file_warnings: config.warnings, warnings })
    }
}

impl Worker {
    fn start(resolved: &ResolvedConfig) -> io::Result<Worker> {
        let result = File::from(memfd_create(c"uraft-reload", MFdFlags::MFD_CLOEXEC)?);
        let pid = fork_worker(c"uraft-reload", &[result.as_raw_fd()], || {
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            let bytes = serde_json::to_vec(&Reloaded::read(resolved)).unwrap_or_default();
            i32::from((&result).write_all(&bytes).is_err())
        })?;
        Ok(Worker { pid, result, deadline: Some(sys::now() + TIMEOUT) })
    }

    fn into_result(mut self, exit: Exit) -> Result<Reloaded, Error> {
        if !exit.succeeded() || self.result.rewind().is_err() {
            return Err(Error(format!("the process that reads the files failed: {exit}")));
        }
        serde_json::from_reader(BufReader::new(self.result.take(MAX_RESULT_BYTES)))
            .map_err(|error| Error(format!("the process that reads the files gave no result: {error}")))?
    }
}

impl Reloader {
    pub fn request(&mut self) {
        self.wanted = true;
    }

    /// Starts a worker if one is wanted, or kills one that is overdue. Runs one at a time, since a worker
    /// that waits for a disk may outlast SIGKILL.
    pub fn advance(&mut self, reactor: &mut Reactor, resolved: &ResolvedConfig) -> Result<(), Error> {
        let now = sys::now();
        if let Some(worker) = &mut self.worker {
            if worker.deadline.take_if(|deadline| *deadline <= now).is_some() {
                let _ = kill(worker.pid, Signal::SIGKILL);
                return Err(Error(format!("the files were not read within {} s", TIMEOUT.as_secs())));
            }
        } else if self.wanted && now < self.next_start {
            reactor.timers.set_no_later_than(Timer::Housekeeping, self.next_start);
        } else if self.wanted {
            log::info!(target: DECISION, "reloading on SIGHUP");
            self.wanted = false;
            self.next_start = now + GAP;
            let worker = Worker::start(resolved)
                .map_err(|error| Error(format!("cannot start a process to read the files: {error}")))?;
            self.worker = Some(worker);
        }
        Ok(())
    }

    /// `None` for any other process, and for a worker whose timeout has been reported already.
    pub fn child_ended(&mut self, pid: Pid, exit: Exit) -> Option<Result<Reloaded, Error>> {
        let worker = self.worker.take_if(|worker| worker.pid == pid)?;
        worker.deadline.is_some().then(|| worker.into_result(exit))
    }
}
