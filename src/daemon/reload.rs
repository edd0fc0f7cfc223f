//! Taking in new settings, and names that have resolved.
//!
//! A file can be large and its disk can hang, so a worker does all the reading and parsing.

use super::event_loop::Daemon;
use super::setup::Plan;
use super::timers::Timer;
use crate::config::{Config, Error, Settings};
use crate::sys::process::{Exit, fork_worker, missing_programs};
use crate::sys::{self, logging::DECISION};
use crate::time::{Time, ms};
use crate::wire::{KEY_LENGTH, Key};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

const TIMEOUT: Duration = ms(10_000);
/// Between two starts, however many signals come.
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
    /// `None` once it has been killed for passing this.
    deadline: Option<Time>,
}

/// What the worker hands over.
#[derive(Serialize, Deserialize)]
struct Reloaded {
    settings: Settings,
    secrets: Vec<[u8; KEY_LENGTH]>,
    /// For the log alone.
    remarks: Vec<String>,
    /// What is still amiss, for the status too.
    warnings: Vec<String>,
}

impl Reloaded {
    fn read(plan: &Plan) -> Result<Reloaded, Error> {
        let (config, fixed) = plan.config.updated_from(&Config::load(plan.config.path.as_deref(), &plan.overrides)?);
        let secrets = config.secrets()?;
        let mut warnings = missing_programs(config.programs());
        warnings.extend(fixed.iter().map(|key| format!("{key} has changed, but keeps its old value until a restart")));
        Ok(Reloaded { settings: config.settings, secrets, remarks: config.warnings, warnings })
    }
}

impl Worker {
    fn start(plan: &Plan) -> io::Result<Worker> {
        let result = File::from(memfd_create(c"uraft-reload", MFdFlags::MFD_CLOEXEC)?);
        let pid = fork_worker(c"uraft-reload", &[result.as_raw_fd()], || {
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            let bytes = serde_json::to_vec(&Reloaded::read(plan)).unwrap_or_default();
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

impl Daemon {
    pub(super) fn request_reload(&mut self) {
        self.work.reloader.wanted = true;
        self.advance_reload();
    }

    /// Runs one worker at a time, since one that waits for a disk may outlast SIGKILL.
    /// Housekeeping calls this too.
    pub(super) fn advance_reload(&mut self) {
        let now = sys::now();
        let reloader = &mut self.work.reloader;
        if let Some(worker) = &mut reloader.worker {
            if worker.deadline.take_if(|deadline| *deadline <= now).is_some() {
                let _ = kill(worker.pid, Signal::SIGKILL);
                self.keep_old_settings(format!("the files were not read within {} s", TIMEOUT.as_secs()));
            }
        } else if reloader.wanted && now < reloader.next_start {
            self.reactor.timers.set_no_later_than(Timer::Housekeeping, reloader.next_start);
        } else if reloader.wanted {
            log::info!(target: DECISION, "reloading on SIGHUP");
            reloader.wanted = false;
            reloader.next_start = now + GAP;
            match Worker::start(&self.plan) {
                Ok(worker) => reloader.worker = Some(worker),
                Err(error) => self.keep_old_settings(format!("cannot start a process to read the files: {error}")),
            }
        }
    }

    pub(super) fn reload_worker_ended(&mut self, pid: Pid, exit: Exit) {
        let Some(worker) = self.work.reloader.worker.take_if(|worker| worker.pid == pid) else { return };
        if worker.deadline.is_some() {
            match worker.into_result(exit) {
                Ok(reloaded) => self.adopt(reloaded),
                Err(error) => self.keep_old_settings(error),
            }
        }
        self.advance_reload();
    }

    fn keep_old_settings(&mut self, cause: impl std::fmt::Display) {
        self.set_config_warnings(vec![format!("keeping the old settings: {cause}")]);
    }

    fn set_config_warnings(&mut self, warnings: Vec<String>) {
        for warning in &warnings {
            log::warn!(target: DECISION, "{warning}");
        }
        self.work.config_warnings = warnings;
    }

    fn adopt(&mut self, Reloaded { settings, secrets, remarks, warnings }: Reloaded) {
        let old = self.plan.config.settings.table();
        let changed = settings.table().into_iter().filter(|(key, value)| old.get(key) != Some(value));
        let changed: String = changed.map(|(key, value)| format!("; {key} is now {value}")).collect();
        for remark in &remarks {
            log::warn!("{remark}");
        }
        self.plan.config.settings = settings;
        self.plan.config.warnings = remarks;
        self.plan.has_keys = !secrets.is_empty();
        self.peers.wire.set_keys(sys::now(), secrets.into_iter().map(Key::new).collect());
        self.apply_plan();
        log::info!(target: DECISION, "reloaded the configuration{changed}");
        self.set_config_warnings(warnings);
    }

    pub(super) fn apply_plan(&mut self) {
        self.plan.check_floating(&self.node);
        let charge = self.plan.charge();
        self.helper = charge.helper.clone();
        if let Some(guarding) = &mut self.guarding {
            guarding.set_charge(&mut self.reactor, charge);
        }
        self.node.handle_params(sys::now(), self.plan.params());
    }
}
