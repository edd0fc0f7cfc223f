//! One run of a helper's verb or another program, with its timeout, and what its result means.

use crate::config::Settings;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::recovery::Tally;
use crate::daemon::timers::Timer;
use crate::helper_output::{RecoveryLine, VerbOutput};
use crate::node::{Outcome, Verb};
use crate::sys::child::{Child, ExecGate};
use crate::sys::{self, logging, process::Exit};
use crate::time::{millis, ms};
use crate::wire::failovers::Aftermath;
use nix::unistd::Pid;
use std::process::Command;
use std::time::Duration;

/// Upstream has no timeout for the verbs that only touch the address, and they are never slow.
const ADDRESS_VERB_TIMEOUT: Duration = ms(30_000);
/// A demotion and a promotion both wait behind `save-changes`.
const SAVE_TIMEOUT: Duration = ms(60_000);

/// One run of a program that may answer with a word.
pub struct Call {
    pub name: &'static str,
    child: Child,
    output: VerbOutput,
    tally: Tally,
    timer: Timer,
    timeout: Duration,
    timed_out: bool,
}

pub struct Ended {
    /// `None` after a timeout.
    pub exit: Option<Exit>,
    pub output: VerbOutput,
    pub aftermath: Option<Aftermath>,
}

impl Call {
    pub fn start(
        reactor: &mut Reactor,
        (source, timer): (Source, Timer),
        name: &'static str,
        command: Command,
        timeout: Duration,
        gate: Option<&dyn ExecGate>,
    ) -> Option<Call> {
        let child = Child::spawn_without_input(command, gate)
            .inspect_err(|error| log::error!("cannot start {name}: {error}"))
            .ok()?;
        reactor.watch_output(&child, source);
        reactor.timers.set(timer, sys::now() + timeout);
        Some(Call {
            name,
            child,
            output: VerbOutput::default(),
            tally: Tally::default(),
            timer,
            timeout,
            timed_out: false,
        })
    }

    pub fn pid(&self) -> Pid {
        self.child.pid
    }

    pub fn kill(&self) {
        self.child.kill_group();
    }

    pub fn read(&mut self, ended: bool) {
        self.child.log_errors(self.name, ended);
        for line in self.child.output.read(ended) {
            match RecoveryLine::parse(&line).filter(|_| self.name == Verb::SaveChanges(0).name()) {
                Some(line) => self.tally.add(line),
                None => self.output.add(&line),
            }
        }
    }

    pub fn time_out(&mut self) {
        // Operators search their logs for "Isalive timeout".
        let name = if self.name == "isalive" { "Isalive" } else { self.name };
        log::warn!("{name} timeout: no result in {} ms; killing its process group", millis(self.timeout));
        self.timed_out = true;
        self.kill();
    }

    pub fn end(mut self, reactor: &mut Reactor, exit: Exit) -> Ended {
        reactor.timers.cancel(self.timer);
        self.read(true);
        Ended { exit: (!self.timed_out).then_some(exit), output: self.output, aftermath: self.tally.news }
    }
}

pub fn timeout(settings: &Settings, verb: Verb) -> Duration {
    match verb {
        Verb::Promote => settings.uraft_promote_timeout.span(),
        Verb::Demote | Verb::QuickStop | Verb::SendChanges | Verb::Reinit | Verb::Restore(_) => {
            settings.uraft_demote_timeout.span()
        }
        Verb::SaveChanges(_) | Verb::KeepCopy => SAVE_TIMEOUT,
        Verb::Dead | Verb::Cleanup => settings.uraft_dead_handler_timeout.span(),
        Verb::AssignIp | Verb::IsFloatingIpAlive => settings.uraft_promote_timeout.span().min(ADDRESS_VERB_TIMEOUT),
    }
}

/// Returns `answer`. If there is one, logs any other line that was printed with it.
pub fn log_extra_line<T>(name: &str, output: &VerbOutput, answer: Option<T>) -> Option<T> {
    if let (Some(_), Some(extra_line)) = (&answer, output.extra_line()) {
        logging::extra_line(name, extra_line);
    }
    answer
}

pub fn outcome(verb: Verb, Ended { exit, output, .. }: Ended) -> Outcome {
    match (verb, exit) {
        // Only a clear "dead" counts: a helper that lacks the verb prints its usage.
        (Verb::IsFloatingIpAlive, _) => match log_extra_line(verb.name(), &output, output.alive()) {
            Some(false) => Outcome::Failure,
            _ => Outcome::Success { version: None },
        },
        (Verb::QuickStop | Verb::Reinit | Verb::Restore(_), Some(Exit::Status(0))) => {
            Outcome::Success { version: log_extra_line(verb.name(), &output, output.version()) }
        }
        // The fence ends it.
        (Verb::SendChanges, Some(Exit::Signal(_))) => Outcome::Success { version: None },
        // These verbs are optional, and this is the status for an unknown one.
        (Verb::SaveChanges(_) | Verb::SendChanges | Verb::KeepCopy | Verb::Reinit, Some(Exit::Status(2))) => {
            Outcome::Success { version: None }
        }
        (_, Some(Exit::Status(0))) => Outcome::Success { version: None },
        (_, Some(exit)) => {
            let output = output.first_lines();
            let printed = if output.is_empty() { output } else { format!("; it printed {output:?}") };
            log::error!("{} failed: {exit}{printed}", verb.name());
            Outcome::Failure
        }
        (_, None) => Outcome::Failure,
    }
}
