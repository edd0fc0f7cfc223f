//! The helper's `watch` process, which answers probes without a process for each.

use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::helper_output::{ALERT_GREETING, WATCH_GREETING, is_usage, parse_settings_line, parse_watch_line};
use crate::node::{Input, Reading, Settings};
use crate::sys::child::{CANNOT_RUN, Child, Program};
use crate::sys::{self, logging, process::Exit};
use crate::time::ms;
use nix::unistd::Pid;
use std::io::Write;
use std::time::Duration;

/// For the greeting and for each answer. A helper says `silent` long before this.
const ANSWER_TIMEOUT: Duration = ms(10_000);
const RESTART_DELAY: Duration = ms(1000);
const VERB: &str = "watch";
const MAX_EARLY_ERRORS: usize = 10;

/// Whether the helper has the `watch` verb. Except in `Expected` and `Greeted`, the server is probed with `isalive`
/// instead.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// It has been started for the first time. Only then do probes wait for its greeting, so a helper that hangs on
    /// the verb is still polled later.
    #[default]
    Expected,
    /// It has ended or printed something else, and has never greeted.
    Unconfirmed,
    /// It printed its usage.
    Unsupported,
    Greeted {
        alert: bool,
    },
    /// It has greeted in an earlier run, so it knows the verb.
    Restarting,
}

#[derive(Default)]
pub struct Watch {
    child: Option<Child>,
    stage: Stage,
    /// The first line before the greeting, and stderr until then. They may turn out to be usage text.
    early_line: Option<String>,
    early_errors: Vec<String>,
    asks: u64,
    awaiting: bool,
    /// The server's, as last told.
    pub settings: Option<Settings>,
}

impl Watch {
    pub fn start(&mut self, reactor: &mut Reactor, helper: &Program) {
        self.child = Child::spawn(helper.command(&[VERB]), None)
            .inspect_err(|error| log::error!("cannot start watch: {error}"))
            .ok();
        if let Some(child) = &self.child {
            reactor.watch_output(child, Source::Probe);
        }
        reactor
            .timers
            .set(Timer::Watch, sys::now() + if self.child.is_some() { ANSWER_TIMEOUT } else { RESTART_DELAY });
    }

    /// False if the probe must be made some other way.
    pub fn ask(&mut self, reactor: &mut Reactor) -> bool {
        let child = self.child.as_mut().filter(|_| matches!(self.stage, Stage::Expected | Stage::Greeted { .. }));
        let Some(input) = child.and_then(|child| child.input.as_mut()) else { return false };
        self.asks += 1;
        self.awaiting = input.write_all(format!("{}\n", self.asks).as_bytes()).is_ok();
        reactor.timers.set(Timer::Watch, sys::now() + ANSWER_TIMEOUT);
        self.awaiting
    }

    pub fn read(&mut self, reactor: &mut Reactor, inputs: &mut Vec<Input>) {
        let Some(child) = &mut self.child else { return };
        let lines = child.output.read(false);
        let errors = child.errors.read(false);
        let mut changed = false;
        let mut junk = None;
        for line in lines.into_iter().filter(|line| !line.is_empty()) {
            let Stage::Greeted { alert } = self.stage else {
                changed |= self.await_greeting(reactor, inputs, line);
                continue;
            };
            match parse_watch_line(&line) {
                Some((server, ask)) if self.awaiting && ask == Some(self.asks) => {
                    self.awaiting = false;
                    reactor.timers.cancel(Timer::Watch);
                    inputs.push(Input::Probed(Some(Reading { server, watched: true, alert })));
                }
                Some(_) => changed = true,
                None if let Some(settings) = parse_settings_line(&line) => self.settings = Some(settings),
                None => junk = junk.or(Some(line)),
            }
        }
        if changed {
            inputs.push(Input::ServerChanged);
        }
        if let Some(line) = junk {
            logging::warn_about(VERB, &format!("watch printed {line:?}, which is not a status line"));
        }
        if matches!(self.stage, Stage::Greeted { .. }) {
            logging::relay(VERB, &errors);
        } else {
            self.early_errors.extend(errors);
            self.early_errors.truncate(MAX_EARLY_ERRORS);
        }
    }

    /// Returns whether `line` is the greeting.
    fn await_greeting(&mut self, reactor: &mut Reactor, inputs: &mut Vec<Input>, line: String) -> bool {
        if line == WATCH_GREETING || line == ALERT_GREETING {
            self.stage = Stage::Greeted { alert: line == ALERT_GREETING };
            self.log_early_output();
            if !self.awaiting {
                reactor.timers.cancel(Timer::Watch);
            }
            return true;
        }
        match self.stage {
            Stage::Expected | Stage::Unconfirmed if is_usage(&line) => {
                self.stage = Stage::Unsupported;
                self.stop();
            }
            Stage::Expected => self.stage = Stage::Unconfirmed,
            _ => {}
        }
        self.early_line.get_or_insert(line);
        self.give_up_asking(inputs);
        false
    }

    fn log_early_output(&mut self) {
        if let Some(line) = self.early_line.take() {
            logging::extra_line(VERB, &line);
        }
        logging::relay(VERB, &std::mem::take(&mut self.early_errors));
    }

    fn give_up_asking(&mut self, inputs: &mut Vec<Input>) {
        if std::mem::take(&mut self.awaiting) {
            inputs.extend([Input::Probed(None), Input::ServerChanged]);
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
        self.child = None;
        self.give_up_asking(inputs);
        // A timeout or a signal says nothing of whether the helper has the verb.
        let refused = matches!(exit, Exit::Status(status) if status != CANNOT_RUN);
        self.stage = match self.stage {
            Stage::Greeted { .. } | Stage::Restarting => Stage::Restarting,
            Stage::Expected | Stage::Unconfirmed if !refused => Stage::Unconfirmed,
            _ => Stage::Unsupported,
        };
        if self.stage != Stage::Unsupported {
            self.log_early_output();
            log::warn!("watch has ended ({exit}); polling until it runs again");
            reactor.timers.set(Timer::Watch, sys::now() + RESTART_DELAY);
        } else {
            log::info!("the helper has no watch verb; polling isalive and metadata-version instead");
            reactor.timers.cancel(Timer::Watch);
        }
    }

    pub fn stop(&self) {
        if let Some(child) = &self.child {
            child.kill_group();
        }
    }
}
