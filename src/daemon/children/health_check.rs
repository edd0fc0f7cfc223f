//! `URAFT_HEALTH_CHECK`: a site's own program, run again and again, whose failure makes this node degraded.

use crate::config::{CONFIG_VARIABLE, Config};
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::node::HealthCheck;
use crate::sys::child::Child;
use crate::sys::{self, process::Exit};
use crate::time::ms;
use nix::unistd::Pid;
use std::process::Command;
use std::time::Duration;

/// From the end of one run to the start of the next.
const PERIOD: Duration = ms(1000);
const TIMEOUT: Duration = ms(5000);

/// One run at a time, since one that waits for a disk may outlast SIGKILL.
#[derive(Default)]
pub struct HealthChecker(Option<Run>);

struct Run {
    child: Child,
    first_line: Option<String>,
    first_error: Option<String>,
    /// It has been killed, and its result counts for nothing.
    killed: bool,
}

impl Run {
    fn read(&mut self, ended: bool) {
        for (lines, first) in
            [(&mut self.child.output, &mut self.first_line), (&mut self.child.errors, &mut self.first_error)]
        {
            let found = lines.read(ended).into_iter().find(|line| !line.trim().is_empty());
            *first = first.take().or(found.map(|line| line.trim().to_owned()));
        }
    }
}

impl HealthChecker {
    /// Starts the program, or kills it if it is still running. Returns a result if there is one already.
    pub fn timer_expired(&mut self, reactor: &mut Reactor, config: &Config) -> Option<HealthCheck> {
        if let Some(run) = &mut self.0 {
            run.killed = true;
            run.child.kill_group();
        }
        let Some(program) = config.health_check() else { return Some(HealthCheck::Passed) };
        if self.0.is_some() {
            return Some(HealthCheck::Failed(format!("it did not end within {} s", TIMEOUT.as_secs())));
        }
        let mut command = Command::new(program);
        command.envs(config.path.iter().map(|path| (CONFIG_VARIABLE, path)));
        sys::privileges::withhold_capabilities(&mut command);
        let child = Child::spawn_without_input(command, None);
        reactor.timers.set(Timer::HealthCheck, sys::now() + if child.is_ok() { TIMEOUT } else { PERIOD });
        match child {
            Ok(child) => {
                reactor.watch_output(&child, Source::HealthCheck);
                self.0 = Some(Run { child, first_line: None, first_error: None, killed: false });
                None
            }
            Err(error) => Some(HealthCheck::Failed(format!("it cannot be started: {error}"))),
        }
    }

    /// After a reload, which may have named a program or taken it away. A run that hangs must not delay the latter.
    pub fn restart(&self, reactor: &mut Reactor, config: &Config) {
        if self.0.is_none() || config.health_check().is_none() {
            reactor.timers.set(Timer::HealthCheck, sys::now());
        }
    }

    pub fn read(&mut self) {
        if let Some(run) = &mut self.0 {
            run.read(false);
        }
    }

    pub fn child_ended(&mut self, reactor: &mut Reactor, pid: Pid, exit: Exit) -> Option<HealthCheck> {
        let mut run = self.0.take_if(|run| run.child.pid == pid)?;
        reactor.timers.set(Timer::HealthCheck, sys::now() + PERIOD);
        run.read(true);
        if run.killed {
            None
        } else if exit.succeeded() {
            Some(HealthCheck::Passed)
        } else {
            Some(HealthCheck::Failed(run.first_line.or(run.first_error).unwrap_or_else(|| exit.to_string())))
        }
    }

    pub fn stop(&self) {
        if let Some(run) = &self.0 {
            run.child.kill_group();
        }
    }
}
