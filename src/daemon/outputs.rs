//! Doing what the node asks for.

use super::event_loop::Daemon;
use super::notifier::Notifier;
use super::probes::Helper;
use super::reactor::Source;
use super::timers::Timer;
use super::verbs::{self, Call};
use crate::control::Response;
use crate::guard::Order;
use crate::node::{Event, EventKind, Input, Outcome, Output, Verb};
use crate::report::EventLine;
use crate::sys::child::Gate;
use crate::sys::{self, logging::DECISION};
use log::Level;

impl Daemon {
    /// Goes on until the node has seen every input and has nothing more to ask.
    pub(super) fn carry_out(&mut self) {
        loop {
            let (now, lease) = (sys::now(), self.node.lease());
            self.guarding.iter_mut().for_each(|guarding| guarding.set_lease(lease));
            let mut events = Vec::new();
            while let Some(output) = self.node.poll_output() {
                match output {
                    Output::Note(note) => self.files.write_note(note),
                    Output::Contacts(nodes) => self.peers.wire.set_peers(&nodes),
                    Output::Store(lasting) => self.files.store(&mut self.reactor, lasting),
                    Output::Send { to, packet } => self.peers.send(now, to, &packet),
                    Output::Run(verb) => self.run_verb(verb),
                    Output::KillVerb => self.work.verb.iter().for_each(|(_, call)| call.kill()),
                    Output::OffInterface => self.order_guard(Order::OffInterface),
                    Output::Probe { with_version } => self.probe(with_version),
                    Output::Hold { generation } => self.order_guard(Order::Hold { generation }),
                    Output::Fence { generation } => self.order_guard(Order::Fence { generation }),
                    Output::CloseStaleConnections => self.order_guard(Order::CloseStaleConnections),
                    Output::CloseServedConnections => self.order_guard(Order::CloseServedConnections),
                    // Last, because nothing is waiting for them.
                    Output::Event(event) => events.push(event),
                }
            }
            events.iter().for_each(|event| self.publish(event));
            let may_run = self.node.is_serving() && self.work.fenced.is_none();
            self.work.runners.tell(now, &mut self.control, lease.filter(|_| may_run));
            if let Some(generation) = self.work.fenced.take_if(|_| self.work.runners.all_gone_by() <= now) {
                self.work.inputs.push(Input::Fenced { generation });
            } else if self.work.fenced.is_some() {
                self.reactor.timers.set(Timer::Runners, self.work.runners.all_gone_by());
            }
            if self.work.inputs.is_empty() {
                return self.reactor.timers.set(Timer::Node, self.node.poll_deadline());
            }
            self.node.handle_input(sys::now(), self.work.inputs.remove(0));
        }
    }

    fn order_guard(&mut self, order: Order) {
        self.guarding.iter_mut().for_each(|guarding| guarding.order(&mut self.reactor, order));
    }

    fn run_verb(&mut self, verb: Verb) {
        let guard = self.guarding.as_ref().and_then(|guarding| guarding.guard());
        let gate = guard.filter(|_| verb.adds_address()).map(|guard| guard as &dyn Gate);
        let helper = self.helper.as_ref().filter(|_| gate.is_some() || !verb.adds_address());
        let timeout = verbs::timeout(&self.plan.config.settings, verb);
        let call = helper.and_then(|helper| {
            let mut command = helper.command(&[verb.name()]);
            command.args(verb.argument().map(|version| version.to_string()));
            Call::start(&mut self.reactor, (Source::Verb, Timer::Verb), verb.name(), command, timeout, gate)
        });
        match call {
            Some(call) => {
                let group = verb.adds_address().then(|| call.pid());
                self.guarding.iter_mut().for_each(|guarding| guarding.set_group(group));
                self.work.verb = Some((verb, call));
            }
            None => self.work.inputs.push(Input::VerbEnded(Outcome::Failure)),
        }
    }

    fn probe(&mut self, with_version: bool) {
        if let Some(program) = &self.helper {
            let helper = Helper { program, settings: &self.plan.config.settings };
            self.work.probes.probe(&mut self.reactor, &helper, with_version, &mut self.work.inputs);
        }
    }

    fn publish(&mut self, event: &Event) {
        let level = match event.kind {
            EventKind::Version => Level::Debug,
            EventKind::Warning | EventKind::QuorumLost | EventKind::Blocked => Level::Warn,
            _ => Level::Info,
        };
        log::log!(target: DECISION, level, "{}", event.text);
        self.work.counters.count(event.kind);
        if matches!(event.kind, EventKind::Leader | EventKind::NewLeader | EventKind::LeaderLost) {
            // The service manager's status line, and the pace of the guard's checks, depend on the role.
            self.reactor.timers.set_no_later_than(Timer::Housekeeping, sys::now() + crate::time::ms(100));
        }
        let program = self.plan.config.notify_program().filter(|_| Notifier::wants(event.kind));
        if program.is_some() || self.control.has_subscribers() {
            let line = EventLine::new(sys::unix_time(), event, &self.node.snapshot());
            program.into_iter().for_each(|program| {
                self.work.notifier.push(&mut self.reactor, program, self.plan.config.path.as_deref(), &line)
            });
            self.control.publish(&Response::Event(line));
        }
    }
}
