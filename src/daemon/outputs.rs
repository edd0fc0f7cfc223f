//! Doing what the node asks for.

use super::children::notifier::Notifier;
use super::parts::Daemon;
use super::timers::Timer;
use crate::control::Response;
use crate::guard::Order;
use crate::node::{Event, Finding, Input, Outcome, Output, Verb};
use crate::report::{self, EventKind, EventLine};
use crate::sys::{self, logging::DECISION};
use log::Level;

impl Daemon {
    /// Goes on until the node has seen every input and has nothing more to ask.
    pub(super) fn carry_out(&mut self) {
        loop {
            let now = sys::now();
            let lease = self.node.lease();
            self.guard.set_lease(lease);
            self.hold_clients(self.node.holds_clients());
            // A node that can't hold a floating IP asks for no list.
            self.peers.wire.hello_note = (!self.guard.addresses().is_empty()).then(|| self.tickles.lists.note(now));
            self.history.follow(&self.node, self.recoverer.tally.news.take());
            if let Some(file) = self.history.publish(&mut self.peers.wire.history_note) {
                self.files.store_history(&mut self.reactor, file);
            }
            let mut events = Vec::new();
            while let Some(output) = self.node.poll_output() {
                match output {
                    Output::WriteRuntime(runtime) => self.files.write_runtime(runtime),
                    Output::Contacts(nodes) => {
                        self.peers.wire.set_peers(&nodes);
                        self.tickles.lists.retain_members(|member| nodes.contains(&member));
                    }
                    Output::Store(persistent) => self.files.store(&mut self.reactor, persistent),
                    Output::Send { to, packet } => self.peers.send(now, to, &packet),
                    Output::Run(verb) => self.run_verb(verb),
                    Output::KillVerb => self.helper.call().iter().for_each(|call| call.kill()),
                    Output::OffInterface => self.guard.order(&mut self.reactor, Order::OffInterface),
                    Output::Probe { with_version } => self.helper.probe(
                        &mut self.reactor,
                        &self.resolved.config.settings,
                        with_version,
                        &mut self.inputs,
                    ),
                    Output::Hold { generation } => self.guard.order(&mut self.reactor, Order::Hold { generation }),
                    Output::Fence { generation } => self.guard.order(&mut self.reactor, Order::Fence { generation }),
                    Output::CloseStaleConnections => self.guard.order(&mut self.reactor, Order::CloseStaleConnections),
                    Output::CloseServedConnections => {
                        self.guard.order(&mut self.reactor, Order::CloseServedConnections)
                    }
                    // Published last, so that logging delays no packet or fence.
                    Output::Event(event) => events.push(event),
                }
            }
            for event in &events {
                self.publish(event);
            }
            let lease = lease.filter(|_| self.node.is_serving());
            self.listeners.runners.tell(now, &mut self.listeners.control, lease, self.node.is_winding_down());
            if self.listeners.runners.jobs() != self.node.election().checks.jobs {
                self.node.handle_finding(sys::now(), Finding::Jobs(self.listeners.runners.jobs()));
                continue;
            }
            if self.holder.has_failed != self.node.election().checks.cannot_hold {
                self.node.handle_finding(sys::now(), Finding::CannotHold(self.holder.has_failed));
                continue;
            }
            if self.helper.probes.watch.settings != self.node.election().checks.settings {
                self.node.handle_finding(sys::now(), Finding::Settings(self.helper.probes.watch.settings));
                continue;
            }
            if let Some(helper) = self.helper.program.as_ref().filter(|_| self.recoverer.steps.is_empty()) {
                self.recoverer.follow(&mut self.reactor, helper, self.node.recovery_order());
            }
            if !self.recoverer.steps.is_empty() {
                self.node.handle_recovery(sys::now(), self.recoverer.steps.remove(0));
                continue;
            }
            if let Some(generation) = self.listeners.runners.take_fence(now, &mut self.reactor.timers) {
                self.inputs.push(Input::Fenced { generation });
            }
            if self.inputs.is_empty() {
                self.reactor.timers.set(Timer::Node, self.node.poll_deadline());
                self.client_network.follow_master(&mut self.reactor, self.node.election().open_master());
                self.tickles.follow_hold(&self.reactor, now, self.guard.held_addresses());
                return;
            }
            self.node.handle_input(sys::now(), self.inputs.remove(0));
        }
    }

    /// A hold outlasts the lease until the address is gone, or clients would get in meanwhile.
    fn hold_clients(&mut self, is_wanted: bool) {
        let holder = &mut self.holder;
        let is_fencing = self.node.lease().is_none() && !self.node.election().service.address_gone;
        let addresses = self.guard.addresses();
        if is_wanted != holder.is_wanted() && !is_fencing && !addresses.is_empty() {
            let ips: Vec<_> = addresses.iter().map(|address| address.ip).collect();
            holder.set(is_wanted, &ips, self.resolved.config.settings.local_master_matocl_port.get());
        }
    }

    fn run_verb(&mut self, verb: Verb) {
        if let Verb::SaveChanges(shared) = verb {
            self.history.begin_saving_changes(&self.node, shared);
        }
        let settings = &self.resolved.config.settings;
        if !self.helper.run(&mut self.reactor, &mut self.guard, settings, verb, self.node.timeline()) {
            self.inputs.push(Input::VerbEnded(Outcome::Failure));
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
        self.counters.count(kind);
        if matches!(kind, EventKind::Leader | EventKind::NewLeader | EventKind::LeaderLost) {
            // The service manager's status line, and the pace of the guard's checks, depend on the role.
            self.reactor.timers.set_no_later_than(Timer::Housekeeping, sys::now() + crate::time::ms(100));
        }
        let program = self.resolved.config.notify_program().filter(|_| Notifier::wants(kind));
        if program.is_some() || self.listeners.control.has_subscribers() {
            let line = EventLine::new(sys::unix_time(), kind, text, &report::snapshot(self.node.election()));
            if let Some(program) = program {
                self.notifier.push(&mut self.reactor, program, self.resolved.config.path.as_deref(), &line);
            }
            self.listeners.control.publish(&Response::Event(line));
        }
    }
}
