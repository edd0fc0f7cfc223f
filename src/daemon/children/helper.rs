//! The helper as the node uses it: one verb at a time, and probes of the server beside that.

use super::guard_supervisor::GuardSupervisor;
use super::probes::Probes;
use super::verbs::{self, Call};
use crate::config::{Settings, TIMELINE_VARIABLE};
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::helper_output::{SavedChanges, timeline_text};
use crate::node::{Input, Outcome, Timeline, Verb};
use crate::sys::child::{ExecGate, Program};
use crate::sys::process::Exit;
use crate::wire::failovers::Aftermath;
use nix::unistd::Pid;

#[derive(Default)]
pub struct Helper {
    /// `None` on a node that has no server.
    pub program: Option<Program>,
    pub probes: Probes,
    verb: Option<(Verb, Call)>,
    failed_verbs: u64,
}

impl Helper {
    /// False if it cannot be started. `timeline` is for `promote`.
    pub fn run(
        &mut self,
        reactor: &mut Reactor,
        guard: &mut GuardSupervisor,
        settings: &Settings,
        verb: Verb,
        timeline: Option<Timeline>,
    ) -> bool {
        let gate = guard.guard().filter(|_| verb.needs_lease()).map(|guard| guard as &dyn ExecGate);
        let Some(program) = self.program.as_ref().filter(|_| gate.is_some() || !verb.needs_lease()) else {
            return false;
        };
        let mut command = program.command(&[verb.name()]);
        command.args(verb.argument().map(|version| version.to_string()));
        let timeline = timeline.filter(|_| verb == Verb::Promote);
        command.envs(timeline.map(|timeline| (TIMELINE_VARIABLE, timeline_text(timeline))));
        let timeout = verbs::timeout(settings, verb);
        let Some(call) = Call::start(reactor, (Source::Verb, Timer::Verb), verb.name(), command, timeout, gate) else {
            return false;
        };
        guard.set_group(verb.needs_lease().then(|| call.pid()));
        self.verb = Some((verb, call));
        true
    }

    /// The verb that runs.
    pub fn call(&mut self) -> Option<&mut Call> {
        self.verb.as_mut().map(|(_, call)| call)
    }

    pub fn probe(&mut self, reactor: &mut Reactor, settings: &Settings, with_version: bool, inputs: &mut Vec<Input>) {
        if let Some(program) = &self.program {
            self.probes.probe(reactor, program, settings, with_version, inputs);
        }
    }

    /// Returns what a `save-changes` has said.
    pub fn child_ended(
        &mut self,
        reactor: &mut Reactor,
        guard: &mut GuardSupervisor,
        settings: &Settings,
        (pid, exit): (Pid, Exit),
        inputs: &mut Vec<Input>,
    ) -> Option<(SavedChanges, Option<Aftermath>)> {
        if let Some(program) = &self.program {
            self.probes.child_ended(reactor, program, settings, (pid, exit), inputs);
        }
        let (verb, call) = self.verb.take_if(|(_, call)| call.pid() == pid)?;
        let mut ended = call.end(reactor, exit);
        let saved = ended.output.saved().filter(|_| matches!(verb, Verb::SaveChanges(_)));
        let aftermath = ended.aftermath.take();
        let outcome = verbs::outcome(verb, ended);
        self.failed_verbs += u64::from(outcome == Outcome::Failure);
        guard.set_group(None);
        inputs.push(Input::VerbEnded(outcome));
        Some((saved?, aftermath))
    }

    pub fn failures(&self) -> u64 {
        self.failed_verbs + self.probes.failures
    }
}
