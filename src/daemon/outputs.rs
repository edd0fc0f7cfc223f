//! Doing what the node asks for.

use super::children::guard_supervisor::GuardSupervisor;
use super::children::notifier::Notifier;
use super::children::probes::Helper;
use super::children::verbs::{self, Call};
use super::event_loop::Daemon;
use super::reactor::Source;
use super::timers::Timer;
use crate::config::TIMELINE_VARIABLE;
use crate::control::Response;
use crate::guard::Order;
use crate::helper_output::timeline_text;
use crate::node::{Event, Finding, Input, Outcome, Output, Verb};
use crate::report::{self, EventKind, EventLine};
use crate::sys::child::ExecGate;
use crate::sys::{self, logging::DECISION};
use log::Level;

impl Daemon {
    /// Goes on until the node has seen every input and has nothing more to ask.
    pub(super) fn carry_out(&mut self) {
        loop {
            let now = sys::now();
            let lease = self.node.lease();
            if let Some(guard_supervisor) = &mut self.guard_supervisor {
                guard_supervisor.set_lease(lease);
            }
            self.hold_clients(self.node.holds_clients());
            self.set_hello_note(now);
            self.follow_history();
            let mut events = Vec::new();
            while let Some(output) = self.node.poll_output() {
                match output {
                    Output::WriteRuntime(runtime) => self.files.write_runtime(runtime),
                    Output::Contacts(nodes) => {
                        self.peers.wire.set_peers(&nodes);
                        self.state.tickles.lists.retain_members(|member| nodes.contains(&member));
                    }
                    Output::Store(persistent) => self.files.store(&mut self.reactor, persistent),
                    Output::Send { to, packet } => self.peers.send(now, to, &packet),
                    Output::Run(verb) => self.run_verb(verb),
                    Output::KillVerb => {
                        if let Some((_, call)) = &self.state.verb {
                            call.kill();
                        }
                    }
                    Output::OffInterface => self.order_guard(Order::OffInterface),
                    Output::Probe { with_version } => self.probe(with_version),
                    Output::Hold { generation } => self.order_guard(Order::Hold { generation }),
                    Output::Fence { generation } => self.order_guard(Order::Fence { generation }),
                    Output::CloseStaleConnections => self.order_guard(Order::CloseStaleConnections),
                    Output::CloseServedConnections => self.order_guard(Order::CloseServedConnections),
                    // Published last, so that logging delays no packet or fence.
                    Output::Event(event) => events.push(event),
                }
            }
            for event in &events {
                self.publish(event);
            }
            let may_run = self.node.is_serving() && self.state.fenced.is_none();
            self.state.runners.tell(now, &mut self.control, lease.filter(|_| may_run), self.node.is_winding_down());
            if self.state.runners.jobs() != self.node.election().checks.jobs {
                self.node.handle_finding(sys::now(), Finding::Jobs(self.state.runners.jobs()));
                continue;
            }
            if self.state.holder.has_failed != self.node.election().checks.cannot_hold {
                self.node.handle_finding(sys::now(), Finding::CannotHold(self.state.holder.has_failed));
                continue;
            }
            if let Some(helper) = self.helper.as_ref().filter(|_| self.state.recoverer.steps.is_empty()) {
                self.state.recoverer.follow(&mut self.reactor, helper, self.node.recovery_order());
            }
            if !self.state.recoverer.steps.is_empty() {
                self.node.handle_recovery(sys::now(), self.state.recoverer.steps.remove(0));
                continue;
            }
            if let Some(generation) = self.state.fenced.take_if(|_| self.state.runners.all_gone_by() <= now) {
                self.state.inputs.push(Input::Fenced { generation });
            } else if self.state.fenced.is_some() {
                self.reactor.timers.set(Timer::Runners, self.state.runners.all_gone_by());
            }
            if self.state.inputs.is_empty() {
                self.reactor.timers.set(Timer::Node, self.node.poll_deadline());
                self.follow_hold(now);
                return;
            }
            self.node.handle_input(sys::now(), self.state.inputs.remove(0));
        }
    }

    /// A hold outlasts the lease until the address is gone, or clients would get in meanwhile.
    fn hold_clients(&mut self, is_wanted: bool) {
        let holder = &mut self.state.holder;
        let is_fencing = self.node.lease().is_none() && !self.node.election().service.address_gone;
        let addresses = self.guard_supervisor.as_ref().map_or(&[][..], GuardSupervisor::addresses);
        if is_wanted != holder.is_wanted() && !is_fencing && !addresses.is_empty() {
            let ips: Vec<_> = addresses.iter().map(|address| address.ip).collect();
            holder.set(is_wanted, &ips, self.resolved.config.settings.local_master_matocl_port.get());
        }
    }

    fn order_guard(&mut self, order: Order) {
        if let Some(guard_supervisor) = &mut self.guard_supervisor {
            guard_supervisor.order(&mut self.reactor, order);
        }
    }

    fn run_verb(&mut self, verb: Verb) {
        if let Verb::SaveChanges(shared) = verb {
            self.begin_saving_changes(shared);
        }
        let guard = self.guard_supervisor.as_ref().and_then(|guard_supervisor| guard_supervisor.guard());
        let gate = guard.filter(|_| verb.needs_lease()).map(|guard| guard as &dyn ExecGate);
        let helper = self.helper.as_ref().filter(|_| gate.is_some() || !verb.needs_lease());
        let timeout = verbs::timeout(&self.resolved.config.settings, verb);
        let call = helper.and_then(|helper| {
            let mut command = helper.command(&[verb.name()]);
            command.args(verb.argument().map(|version| version.to_string()));
            let timeline = self.node.timeline().filter(|_| verb == Verb::Promote);
            command.envs(timeline.map(|timeline| (TIMELINE_VARIABLE, timeline_text(timeline))));
            Call::start(&mut self.reactor, (Source::Verb, Timer::Verb), verb.name(), command, timeout, gate)
        });
        match call {
            Some(call) => {
                let group = verb.needs_lease().then(|| call.pid());
                if let Some(guard_supervisor) = &mut self.guard_supervisor {
                    guard_supervisor.set_group(group);
                }
                self.state.verb = Some((verb, call));
            }
            None => self.state.inputs.push(Input::VerbEnded(Outcome::Failure)),
        }
    }

    fn probe(&mut self, with_version: bool) {
        if let Some(program) = &self.helper {
            let helper = Helper { program, settings: &self.resolved.config.settings };
            self.state.probes.probe(&mut self.reactor, &helper, with_version, &mut self.state.inputs);
        }
    }

    fn publish(&mut self, event: &Event) {
        let kind = EventKind::of(event);
        let level = match kind {
            EventKind::Version => Level::Debug,
            EventKind::Warning | EventKind::QuorumLost | EventKind::Blocked => Level::Warn,
            _ => Level::Info,
        };
        let text = match event {
            Event::Blocked(reason) => report::explain(*reason, self.resolved.me.port(), self.link_trouble().as_ref()),
            event => event.to_string(),
        };
        log::log!(target: DECISION, level, "{text}");
        self.state.counters.count(kind);
        if matches!(kind, EventKind::Leader | EventKind::NewLeader | EventKind::LeaderLost) {
            // The service manager's status line, and the pace of the guard's checks, depend on the role.
            self.reactor.timers.set_no_later_than(Timer::Housekeeping, sys::now() + crate::time::ms(100));
        }
        let program = self.resolved.config.notify_program().filter(|_| Notifier::wants(kind));
        if program.is_some() || self.control.has_subscribers() {
            let line = EventLine::new(sys::unix_time(), kind, text, &report::snapshot(self.node.election()));
            if let Some(program) = program {
                self.state.notifier.push(&mut self.reactor, program, self.resolved.config.path.as_deref(), &line);
            }
            self.control.publish(&Response::Event(line));
        }
    }
}
