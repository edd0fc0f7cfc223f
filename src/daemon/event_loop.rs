//! The loop: each source and timer is handed to its part, and what comes of it goes to the node.

use super::children::verbs::Call;
use super::files::reload::Reloaded;
use super::parts::Daemon;
use super::reactor::Source;
use super::timers::Timer;
use crate::guard::Report;
use crate::node::{Finding, HealthCheck, Input};
use crate::report::summary;
use crate::sys::notify::ServiceManager;
use crate::sys::process::{Exit, missing_programs, reap};
use crate::sys::{self, log_writer, logging};
use crate::time::ms;
use crate::wire::{Key, fingerprints};
use anyhow::{Context, Result};
use logging::DECISION;
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP};
use std::time::Duration;

const MAX_DATAGRAMS_PER_TURN: usize = 128;
const HOUSEKEEPING_PERIOD: Duration = ms(2000);
/// Finds a frozen guard before the address's lifetime runs out.
const LEADING_HOUSEKEEPING_PERIOD: Duration = ms(500);
/// How long an exit waits for the state file and for `URAFT_NOTIFY`.
const EXIT_WAIT: Duration = ms(1000);

pub fn run(mut daemon: Daemon) -> Result<()> {
    let mut life = Life { service_manager: ServiceManager::from_environment(), ..Life::default() };
    daemon.begin();
    while !life.is_over(&mut daemon) {
        let sources = daemon.reactor.wait().context("cannot wait for events")?;
        daemon.node.set_wall_clock(sys::unix_time().as_secs());
        for source in sources {
            daemon.handle_source(source, &mut life);
            daemon.carry_out();
        }
        let now = sys::now();
        while let Some(timer) = daemon.reactor.timers.pop_expired(now) {
            daemon.handle_timer(timer, &mut life);
            daemon.carry_out();
        }
    }
    daemon.helper.probes.stop();
    daemon.health_checker.stop();
    log::info!("exiting");
    Ok(())
}

/// How far the process is from its exit.
#[derive(Default)]
struct Life {
    service_manager: ServiceManager,
    is_stopping: bool,
    has_waited: bool,
}

impl Life {
    fn is_over(&self, Daemon { node, files, reactor, notifier, .. }: &mut Daemon) -> bool {
        if node.has_stopped() {
            files.start_storing(reactor);
            reactor.timers.set_no_later_than(Timer::Exit, sys::now() + EXIT_WAIT);
        }
        self.has_waited || (node.has_stopped() && files.is_stored() && notifier.is_idle())
    }
}

impl Daemon {
    fn begin(&mut self) {
        self.reloader.warnings = missing_programs(self.resolved.config.programs());
        for warning in &self.reloader.warnings {
            log::error!("{warning}");
        }
        if let Some(program) = &self.helper.program {
            self.helper.probes.watch.start(&mut self.reactor, program);
            if !self.resolved.config.floating.is_empty() {
                self.holder.rehearse();
            }
        }
        // Until the guard's first report, the node would tell everyone that its link is down.
        self.node.handle_input(sys::now(), Input::Carrier(self.resolved.link_trouble().is_none()));
        self.report_health(Some(HealthCheck::Pending));
        self.health_checker.restart(&mut self.reactor, &self.resolved.config);
        self.carry_out();
        // Start-up ignored readiness events, and `mio` does not repeat them.
        for source in [Source::Names, Source::Status, Source::Signals] {
            self.reactor.revisit(source);
        }
        self.reactor.timers.set(Timer::Housekeeping, sys::now());
        self.reactor.timers.set(Timer::ClientNetwork, sys::now());
    }

    fn handle_source(&mut self, source: Source, life: &mut Life) {
        let reactor = &mut self.reactor;
        match source {
            Source::Guard => self.take_guard_reports(),
            Source::Peers => self.receive_datagrams(),
            Source::Signals => self.handle_signals(life),
            Source::Store => {
                if let Some(stored) = self.files.take_stored(reactor) {
                    self.node.handle_stored(sys::now(), &stored);
                }
            }
            Source::Verb => self.helper.call().into_iter().for_each(|call| call.read(false)),
            Source::Probe => self.helper.probes.read(reactor, &mut self.inputs),
            Source::Recovery => self.recoverer.read(reactor, false),
            Source::Notify => self.notifier.read(),
            Source::HealthCheck => self.health_checker.read(),
            Source::Reload => {
                if let Some(reloaded) = self.reloader.take() {
                    self.adopt(reloaded);
                }
                self.reloader.advance(&mut self.reactor, &self.resolved.config);
            }
            Source::Names if self.resolved.names.advance(reactor) => self.apply_config(),
            Source::Names => {}
            Source::Control => self.serve_control(),
            Source::Status => self.serve_status(),
            Source::Http => self.serve_http(),
            Source::ClientNetwork => self.check_client_network(),
            Source::Tickles => self.tickles.take_changes(reactor),
        }
    }

    fn handle_timer(&mut self, timer: Timer, life: &mut Life) {
        let reactor = &mut self.reactor;
        match timer {
            Timer::Node => self.node.handle_timeout(sys::now()),
            Timer::Housekeeping => self.housekeeping(life),
            Timer::GuardAnswer => {
                self.take_guard_reports();
                self.guard.answer_is_due(&mut self.reactor);
            }
            Timer::Verb => self.helper.call().into_iter().for_each(Call::time_out),
            Timer::Probe => self.helper.probes.time_out(),
            Timer::Watch => {
                if let Some(program) = &self.helper.program {
                    self.helper.probes.watch.timer_expired(reactor, program);
                }
            }
            Timer::Recovery => self.recoverer.timer_expired(reactor),
            Timer::Notify => self.notifier.timer_expired(reactor),
            Timer::HealthCheck => {
                let result = self.health_checker.timer_expired(reactor, &self.resolved.config);
                self.report_health(result);
            }
            Timer::Names => reactor.revisit(Source::Names),
            Timer::Connections => {
                reactor.revisit(Source::Status);
                reactor.revisit(Source::Http);
            }
            // Only there to cause the call of `carry_out` that follows every timer.
            Timer::Runners => {}
            Timer::Store => self.files.start_storing(reactor),
            Timer::Lists => self.tickles.send_changes(reactor, &mut self.peers),
            Timer::ClientNetwork => self.check_client_network(),
            Timer::Exit => life.has_waited = true,
        }
    }

    fn receive_datagrams(&mut self) {
        for _ in 0..MAX_DATAGRAMS_PER_TURN {
            let Some((now, from, received)) = self.peers.receive() else { return };
            if received.new_session {
                self.node.handle_new_session(now, from);
                // A new daemon has none of what its predecessor was sent.
                self.tickles.lists.retain_members(|member| member != from);
            }
            let has_note = received.note.is_some() || received.history_note.is_some();
            if let Some(note) = received.note {
                let is_leader = self.node.election().leader() == Some(from);
                self.tickles.take_note(&mut self.reactor, &mut self.peers, from, is_leader, note);
            }
            if let Some(note) = received.history_note {
                for answer in self.history.take_note(&self.node, now, from, note) {
                    self.peers.send_history_note(now, from, &answer);
                }
            }
            match received.packet {
                Some(packet) => self.node.handle_packet(now, from, packet),
                None if received.new_session || received.greet || has_note => {}
                None => {
                    self.counters.datagrams_dropped += 1;
                    continue;
                }
            }
            self.carry_out();
        }
        self.reactor.revisit(Source::Peers);
    }

    fn take_guard_reports(&mut self) {
        while let Some(report) = self.guard.next_report(&mut self.reactor) {
            match report {
                Report::Fenced { generation } => self.listeners.runners.note_fence(generation),
                Report::Address(state) => self.inputs.push(Input::Address(state)),
                Report::Carrier(up) => self.inputs.push(Input::Carrier(up)),
                Report::Running(runs) => self.inputs.push(Input::Guard(runs)),
                Report::Pong => {}
            }
        }
    }

    fn handle_signals(&mut self, life: &mut Life) {
        for signal in self.reactor.signals.pending() {
            match signal {
                SIGCHLD => {}
                SIGHUP => self.reloader.is_wanted = true,
                _ if life.is_stopping => {
                    log::info!("already stopping; SIGKILL ends the wait, and the floating IP is still removed")
                }
                _ => {
                    log::info!("stopping on signal {signal}");
                    life.service_manager.tell("STOPPING=1");
                    life.is_stopping = true;
                    self.node.handle_shutdown(sys::now());
                    self.carry_out();
                }
            }
        }
        while let Some((pid, exit)) = reap() {
            self.child_ended(pid, exit);
        }
        self.reloader.advance(&mut self.reactor, &self.resolved.config);
    }

    fn child_ended(&mut self, pid: Pid, exit: Exit) {
        let (reactor, settings) = (&mut self.reactor, &self.resolved.config.settings);
        if let Some((saved, aftermath)) =
            self.helper.child_ended(reactor, &mut self.guard, settings, (pid, exit), &mut self.inputs)
        {
            self.history.note_saved_changes(&self.node, saved, aftermath);
        }
        self.guard.child_ended(reactor, pid, exit);
        self.recoverer.child_ended(reactor, pid, exit);
        self.notifier.child_ended(reactor, pid, exit);
        self.reloader.child_ended(pid);
        let health = self.health_checker.child_ended(reactor, pid, exit);
        self.report_health(health);
    }

    fn report_health(&mut self, result: Option<HealthCheck>) {
        if let Some(result) = result {
            self.node.handle_finding(sys::now(), Finding::HealthCheck(result));
        }
    }

    fn check_client_network(&mut self) {
        let (election, floating) =
            (self.node.election(), (self.guard.addresses(), self.guard.held_addresses().is_some()));
        let found =
            self.client_network.check(&mut self.reactor, election, &self.resolved, floating, &self.tickles.lists);
        if found != election.checks.client_side {
            self.node.handle_finding(sys::now(), Finding::ClientSide(found));
        }
    }

    fn housekeeping(&mut self, life: &Life) {
        let now = sys::now();
        let usual = if self.node.lease().is_some() { LEADING_HOUSEKEEPING_PERIOD } else { HOUSEKEEPING_PERIOD };
        let period = ServiceManager::watchdog_period().map_or(usual, |limit| usual.min(limit / 3));
        self.reactor.timers.set(Timer::Housekeeping, now + period.max(ms(10)));
        self.guard.ping(&mut self.reactor);
        self.files.retry_runtime();
        self.listeners.open(&self.reactor, &self.resolved, self.files.has_run_folder());
        self.history.observe_takeover(&self.node);
        self.look_up_silent_members();
        self.reloader.advance(&mut self.reactor, &self.resolved.config);
        log_writer::restart_if_ended();
        logging::flush_repeats(now);
        if life.service_manager.is_present() {
            let state = if life.is_stopping { "STOPPING" } else { "READY" };
            life.service_manager.tell(&format!("{state}=1\nWATCHDOG=1\nSTATUS={}", summary(&self.survey())));
        }
    }

    /// The name of a member that is silent may have moved to another host. So may any, if a member has another list.
    fn look_up_silent_members(&mut self) {
        let (view, resolved) = (self.node.election(), &mut self.resolved);
        let lists_differ = view.peers.iter().any(|peer| view.has_other_list(peer));
        for node in &resolved.config.nodes {
            let Some(id) = resolved.names.node_id(node) else { continue };
            let answers = view.peers.get(id).is_some_and(|peer| view.is_reachable(peer));
            if (!answers || lists_differ) && id.ip() != resolved.me.ip() {
                resolved.names.look_up_again(&mut self.reactor, &node.host);
            }
        }
    }

    fn adopt(&mut self, mut reloaded: Reloaded) {
        let (members, resolved) = (self.node.election().membership.ids(), &mut self.resolved);
        if let Some(list) = reloaded.list.take()
            && let Some(place) = list.place_if_in_force(members, resolved.me, resolved.config.kind())
        {
            reloaded.accept(&list);
            resolved.adopt_list(list, place);
        }
        let Reloaded { settings, secrets, file_warnings, warnings, .. } = reloaded;
        let old = self.resolved.config.settings.table();
        let changed = settings.table().into_iter().filter(|(key, value)| old.get(key) != Some(value));
        let changed: String = changed.map(|(key, value)| format!("; {key} is now {value}")).collect();
        for warning in &file_warnings {
            log::warn!("{warning}");
        }
        self.resolved.config.settings = settings;
        self.resolved.config.warnings = file_warnings;
        let keys: Vec<_> = secrets.into_iter().map(Key::new).collect();
        if !self.resolved.key_fingerprints.is_empty() || !keys.is_empty() {
            log::info!(target: DECISION, "using {}", fingerprints(&keys));
        }
        self.resolved.key_fingerprints = keys.iter().map(Key::fingerprint).collect();
        self.peers.wire.set_keys(sys::now(), keys);
        self.apply_config();
        self.health_checker.restart(&mut self.reactor, &self.resolved.config);
        log::info!(target: DECISION, "reloaded the configuration{changed}");
        self.reloader.set_warnings(warnings);
    }

    /// After a reload, or once a name has a new address.
    fn apply_config(&mut self) {
        self.resolved.check_floating(&self.node);
        let guard_config = self.resolved.guard_config();
        self.helper.program = guard_config.helper.clone();
        self.guard.set_config(&mut self.reactor, guard_config);
        self.node.handle_params(sys::now(), self.resolved.params());
    }
}
