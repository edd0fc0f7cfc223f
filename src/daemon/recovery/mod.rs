//! Running the helper's `recover` beside its other verbs, for as long as the node asks for it.

mod holder;
mod tally;

pub use holder::Holder;
pub use tally::Tally;

use super::reactor::{Reactor, Source};
use super::timers::Timer;
use crate::helper_output::{RecoveryLine, is_usage, recover_arguments};
use crate::node::{Recovery, RecoveryOrder};
use crate::sys::child::{Child, Program};
use crate::sys::{self, logging, process::Exit};
use crate::time::{Time, ms};
use nix::unistd::Pid;
use std::time::Duration;

const VERB: &str = "recover";
/// Clients wait for the verb, so it must show that it is at work.
const SILENCE_LIMIT: Duration = ms(10_000);
const RETRY_GAP: Duration = ms(10_000);

#[derive(Default)]
pub struct Recoverer {
    running: Option<(RecoveryOrder, Child)>,
    next_try: Time,
    /// For the node. `None` is the end.
    pub steps: Vec<Option<Recovery>>,
    pub tally: Tally,
}

impl Recoverer {
    pub fn follow(&mut self, reactor: &mut Reactor, helper: &Program, order: Option<RecoveryOrder>) {
        let is_outdated = |running: &RecoveryOrder| order.is_none_or(|order| order.term != running.term);
        if let Some((_, child)) = self.running.take_if(|(running, _)| is_outdated(running)) {
            child.kill_group();
        }
        let Some(order) = order else { return self.next_try = Time::ZERO };
        self.tally.is_late = self.next_try != Time::ZERO;
        if self.running.is_some() || sys::now() < self.next_try {
            return;
        }
        let mut command = helper.command(&[VERB]);
        command.args(recover_arguments(&order));
        match Child::spawn_without_input(command, None) {
            Ok(child) => {
                reactor.watch_output(&child, Source::Recovery);
                reactor.timers.set(Timer::Recovery, sys::now() + SILENCE_LIMIT);
                self.running = Some((order, child));
                self.tally.files = 0;
            }
            Err(error) => self.fail(reactor, &format!("it cannot be started: {error}")),
        }
    }

    pub fn read(&mut self, reactor: &mut Reactor, ended: bool) {
        let Some((_, child)) = &mut self.running else { return };
        let (lines, errors) = (child.output.read(ended), child.errors.read(ended));
        if lines.iter().chain(&errors).any(|line| is_usage(line)) {
            child.kill_group();
            self.running = None;
            return self.steps.push(None);
        }
        logging::relay(VERB, &errors);
        for line in lines.iter().filter_map(|line| RecoveryLine::parse(line)) {
            if let RecoveryLine::Step(step) = line {
                let limit = if step == Recovery::SkippingIds { sys::now() + SILENCE_LIMIT } else { Time::NEVER };
                reactor.timers.set(Timer::Recovery, limit);
                self.steps.push(Some(step));
            }
            self.tally.add(line);
        }
    }

    /// The timer also wakes the loop for the next try.
    pub fn timer_expired(&mut self, reactor: &mut Reactor) {
        if let Some((_, child)) = self.running.take() {
            child.kill_group();
            self.fail(reactor, &format!("it has said nothing for {} s", SILENCE_LIMIT.as_secs()));
        }
    }

    pub fn child_ended(&mut self, reactor: &mut Reactor, pid: Pid, exit: Exit) {
        if self.running.as_ref().is_some_and(|(_, child)| child.pid == pid) {
            self.read(reactor, true);
        }
        match (self.running.take_if(|(_, child)| child.pid == pid), exit) {
            (None, _) => {}
            // The verb is optional, and 2 is the status for an unknown one.
            (_, Exit::Status(0 | 2)) => self.steps.push(None),
            (_, exit) => self.fail(reactor, &exit.to_string()),
        }
    }

    fn fail(&mut self, reactor: &mut Reactor, why: &str) {
        log::error!("{VERB} failed: {why}");
        self.next_try = sys::now() + RETRY_GAP;
        reactor.timers.set(Timer::Recovery, self.next_try);
        self.steps.push(Some(Recovery::Failed));
    }
}
