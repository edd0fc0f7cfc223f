//! The helper's `watch` process, which answers probes without a process for each.

use super::reactor::{Reactor, Source};
use super::timers::Timer;
use crate::helper_output::{ALERT_GREETING, WATCH_GREETING, parse_watch_line};
use crate::node::{Input, Reading};
use crate::sys::child::{CANNOT_RUN, Child, Program};
use crate::sys::{self, process::Exit};
use crate::time::ms;
use nix::unistd::Pid;
use std::io::Write;
use std::time::Duration;

/// For the greeting and for each answer. A helper says `silent` long before this.
const ANSWER_TIMEOUT: Duration = ms(10_000);
const RESTART_DELAY: Duration = ms(1000);

#[derive(Default)]
pub struct Watch {
    child: Option<Child>,
    greeted: bool,
    alert: bool,
    /// The helper has shown that it knows the verb.
    supported: bool,
    /// It printed something else than the greeting.
    declined: bool,
    /// Only the first start is waited for, so that a helper that hangs on the verb is still polled.
    restarted: bool,
    asks: u64,
    awaiting: bool,
}

impl Watch {
    pub fn start(&mut self, reactor: &mut Reactor, helper: &Program) {
        self.child = Child::spawn(helper.command(&["watch"]), None)
            .inspect_err(|error| log::error!("cannot start watch: {error}"))
            .ok();
        self.greeted = false;
        self.child.iter().for_each(|child| reactor.watch_output(child, Source::Probe));
        reactor
            .timers
            .set(Timer::Watch, sys::now() + if self.child.is_some() { ANSWER_TIMEOUT } else { RESTART_DELAY });
    }

    /// False if the probe must be made some other way.
    pub fn ask(&mut self, reactor: &mut Reactor) -> bool {
        let child = self.child.as_mut().filter(|_| self.greeted || !self.restarted);
        let Some(input) = child.and_then(|child| child.input.as_mut()) else { return false };
        self.asks += 1;
        self.awaiting = input.write_all(format!("{}\n", self.asks).as_bytes()).is_ok();
        reactor.timers.set(Timer::Watch, sys::now() + ANSWER_TIMEOUT);
        self.awaiting
    }

    pub fn read(&mut self, reactor: &mut Reactor, inputs: &mut Vec<Input>) {
        let Some(child) = &mut self.child else { return };
        let mut changed = false;
        for line in child.output.read(false) {
            if !self.greeted {
                self.alert = line == ALERT_GREETING;
                if line != WATCH_GREETING && !self.alert {
                    self.declined = true;
                    return child.kill_group();
                }
                (self.greeted, self.supported, changed) = (true, true, true);
                if !self.awaiting {
                    reactor.timers.cancel(Timer::Watch);
                }
                continue;
            }
            match parse_watch_line(&line) {
                Some((server, ask)) if self.awaiting && ask == Some(self.asks) => {
                    self.awaiting = false;
                    reactor.timers.cancel(Timer::Watch);
                    inputs.push(Input::Probed(Some(Reading { server, watched: true, alert: self.alert })));
                }
                Some(_) => changed = true,
                None => log::warn!("watch printed {line:?}, which is not a status line"),
            }
        }
        inputs.extend(changed.then_some(Input::ServerChanged));
        if self.greeted {
            child.log_errors("watch", false);
        }
    }

    pub fn timer_expired(&mut self, reactor: &mut Reactor, helper: &Program) {
        match &self.child {
            Some(child) => {
                log::warn!("watch timeout: no answer in {} s; killing its process group", ANSWER_TIMEOUT.as_secs());
                child.kill_group();
            }
            None => self.start(reactor, helper),
        }
    }

    pub fn child_ended(&mut self, reactor: &mut Reactor, pid: Pid, exit: Exit, inputs: &mut Vec<Input>) {
        if self.child.as_ref().is_none_or(|child| child.pid != pid) {
            return;
        }
        self.read(reactor, inputs);
        (self.child, self.restarted) = (None, true);
        if std::mem::take(&mut self.awaiting) {
            inputs.extend([Input::Probed(None), Input::ServerChanged]);
        }
        // A timeout or a signal says nothing of whether the helper has the verb.
        let lacks_verb = self.declined || matches!(exit, Exit::Status(status) if status != CANNOT_RUN);
        if self.supported || !lacks_verb {
            log::warn!("watch has ended ({exit}); polling until it runs again");
            reactor.timers.set(Timer::Watch, sys::now() + RESTART_DELAY);
        } else {
            log::info!("the helper has no watch verb; polling isalive and metadata-version instead");
            reactor.timers.cancel(Timer::Watch);
        }
    }

    pub fn stop(&self) {
        self.child.iter().for_each(Child::kill_group);
    }
}
