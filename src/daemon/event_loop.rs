//! The loop: each source and timer is handed to its part, and what comes of it goes to the node.

use super::children::guard_supervisor::GuardSupervisor;
use super::children::health_check::HealthChecker;
use super::children::notifier::Notifier;
use super::children::probes::{Helper, Probes};
use super::children::tickles::Tickles;
use super::children::verbs::{self, Call};
use super::client_network::ClientNetwork;
use super::files::Files;
use super::files::failovers::HistoryKeeper;
use super::files::reload::Reloader;
use super::listeners::control::Control;
use super::listeners::listener::Listener;
use super::listeners::peers::Peers;
use super::listeners::runners::Runners;
use super::reactor::{Reactor, Source};
use super::recovery::{Holder, Recoverer};
use super::resolved::ResolvedConfig;
use super::timers::Timer;
use crate::guard::Report;
use crate::node::{Finding, HealthCheck, Input, Node, Outcome, Verb};
use crate::report::{Counters, summary};
use crate::sys::child::Program;
use crate::sys::notify::ServiceManager;
use crate::sys::process::{Exit, missing_programs, reap};
use crate::sys::{self, log_writer, logging};
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP};
use std::time::Duration;

const MAX_DATAGRAMS_PER_TURN: usize = 128;
const HOUSEKEEPING_PERIOD: Duration = ms(2000);
/// Finds a frozen guard before the address's lifetime runs out.
const LEADING_HOUSEKEEPING_PERIOD: Duration = ms(500);
/// How long an exit waits for the state file and for `URAFT_NOTIFY`.
const EXIT_WAIT: Duration = ms(1000);
/// Datagrams from non-members are logged this often at most, whatever addresses they claim.
const UNKNOWN_SENDER_WARNING_GAP: Duration = ms(10_000);

pub struct Daemon {
    pub resolved: ResolvedConfig,
    pub reactor: Reactor,
    pub node: Node,
    pub peers: Peers,
    pub status: Listener,
    pub http: Listener,
    pub control: Control,
    pub files: Files,
    /// `None` on an elector, which never holds the address.
    pub guard_supervisor: Option<GuardSupervisor>,
    pub helper: Option<Program>,
    pub service_manager: ServiceManager,
    pub state: LoopState,
}

/// The parts of the daemon that start out empty.
#[derive(Default)]
pub struct LoopState {
    pub inputs: Vec<Input>,
    pub verb: Option<(Verb, Call)>,
    pub probes: Probes,
    pub holder: Holder,
    pub recoverer: Recoverer,
    pub notifier: Notifier,
    pub health_checker: HealthChecker,
    pub runners: Runners,
    pub tickles: Tickles,
    pub history: HistoryKeeper,
    pub client_network: ClientNetwork,
    /// The guard has ended the hold with this number. The node is told once the commands of all `leil-uraftctl run`
    /// clients have stopped too.
    pub fenced: Option<u64>,
    pub counters: Counters,
    pub reloader: Reloader,
    /// What the start or the last reload found wrong.
    pub config_warnings: Vec<String>,
    next_unknown_sender_warning: Time,
    stopping: bool,
    exit_wait_expired: bool,
}

impl LoopState {
    pub fn new(history: HistoryKeeper) -> LoopState {
        LoopState { history, ..LoopState::default() }
    }
}

impl Daemon {
    pub fn run(mut self) -> Result<()> {
        self.state.config_warnings = missing_programs(self.resolved.config.programs());
        for warning in &self.state.config_warnings {
            log::error!("{warning}");
        }
        if let Some(helper) = &self.helper {
            self.state.probes.watch.start(&mut self.reactor, helper);
            if !self.resolved.config.floating.is_empty() {
                self.state.holder.rehearse();
            }
        }
        // Until the guard's first report, the node would tell everyone that its link is down.
        self.node.handle_input(sys::now(), Input::Carrier(self.resolved.link_trouble().is_none()));
        self.report_health(Some(HealthCheck::Pending));
        self.state.health_checker.restart(&mut self.reactor, &self.resolved.config);
        self.carry_out();
        // Start-up ignored readiness events, and `mio` does not repeat them.
        for source in [Source::Names, Source::Status, Source::Signals] {
            self.reactor.revisit(source);
        }
        self.reactor.timers.set(Timer::Housekeeping, sys::now());
        self.reactor.timers.set(Timer::ClientNetwork, sys::now());
        while !self.may_exit() {
            let sources = self.reactor.wait().context("cannot wait for events")?;
            self.node.set_wall_clock(sys::unix_time().as_secs());
            for source in sources {
                self.handle_source(source);
                self.carry_out();
            }
            let now = sys::now();
            while let Some(timer) = self.reactor.timers.pop_expired(now) {
                self.handle_timer(timer);
                self.carry_out();
            }
        }
        self.state.probes.stop();
        self.state.health_checker.stop();
        log::info!("exiting");
        Ok(())
    }

    fn may_exit(&mut self) -> bool {
        if self.node.has_stopped() {
            self.files.start_storing(&mut self.reactor);
            self.reactor.timers.set_no_later_than(Timer::Exit, sys::now() + EXIT_WAIT);
        }
        self.state.exit_wait_expired
            || (self.node.has_stopped() && self.files.is_stored() && self.state.notifier.is_idle())
    }

    fn handle_source(&mut self, source: Source) {
        match source {
            Source::Guard => self.take_guard_reports(),
            Source::Peers => self.receive_datagrams(),
            Source::Signals => self.handle_signals(),
            Source::Verb => {
                if let Some((_, call)) = &mut self.state.verb {
                    call.read(false);
                }
            }
            Source::Probe => self.state.probes.read(&mut self.reactor, &mut self.state.inputs),
            Source::Recovery => self.state.recoverer.read(&mut self.reactor, false),
            Source::Notify => self.state.notifier.read(),
            Source::HealthCheck => self.state.health_checker.read(),
            Source::Names if self.resolved.names.advance(&mut self.reactor) => self.apply_config(),
            Source::Names => {}
            Source::Control => self.serve_control(),
            Source::Status => self.serve_status(),
            Source::Http => self.serve_http(),
            Source::Tickles => self.take_changed_connections(),
        }
    }

    fn handle_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Node => self.node.handle_timeout(sys::now()),
            Timer::Housekeeping => self.housekeeping(),
            Timer::GuardAnswer => {
                self.take_guard_reports();
                if let Some(guard_supervisor) = &mut self.guard_supervisor {
                    guard_supervisor.answer_is_due(&mut self.reactor);
                }
            }
            Timer::Verb => {
                if let Some((_, call)) = &mut self.state.verb {
                    call.time_out();
                }
            }
            Timer::Probe => self.state.probes.time_out(),
            Timer::Watch => {
                if let Some(helper) = &self.helper {
                    self.state.probes.watch.timer_expired(&mut self.reactor, helper);
                }
            }
            Timer::Recovery => self.state.recoverer.timer_expired(&mut self.reactor),
            Timer::Notify => self.state.notifier.timer_expired(&mut self.reactor),
            Timer::HealthCheck => {
                let result = self.state.health_checker.timer_expired(&mut self.reactor, &self.resolved.config);
                self.report_health(result);
            }
            Timer::Names => self.reactor.revisit(Source::Names),
            Timer::Connections => {
                self.reactor.revisit(Source::Status);
                self.reactor.revisit(Source::Http);
            }
            // Only there to cause the call of `carry_out` that follows every timer.
            Timer::Runners => {}
            Timer::Store => self.files.start_storing(&mut self.reactor),
            Timer::Lists => self.send_changed_connections(),
            Timer::ClientNetwork => self.check_client_network(),
            Timer::Exit => self.state.exit_wait_expired = true,
        }
    }

    fn receive_datagrams(&mut self) {
        for _ in 0..MAX_DATAGRAMS_PER_TURN {
            let Some((now, from, received)) = self.peers.receive() else { return };
            if let Some(trouble) = received.new_trouble {
                log::warn!("the node at {from} {trouble}");
            }
            if received.stranger && now >= self.state.next_unknown_sender_warning {
                self.state.next_unknown_sender_warning = now + UNKNOWN_SENDER_WARNING_GAP;
                log::warn!("ignoring {from}, which is not in this node's member list");
            }
            if received.new_session {
                self.node.handle_new_session(now, from);
                // It may have restarted as an older release.
                self.state.tickles.lists.retain_members(|member| member != from);
            }
            let has_note = received.note.is_some() || received.history_note.is_some();
            if let Some(note) = received.note {
                self.take_list_note(now, from, note);
            }
            if let Some(note) = received.history_note {
                self.take_history_note(now, from, note);
            }
            match received.packet {
                Some(packet) => self.node.handle_packet(now, from, packet),
                None if received.new_session || received.greet || has_note => {}
                None => {
                    self.state.counters.datagrams_dropped += 1;
                    continue;
                }
            }
            self.carry_out();
        }
        self.reactor.revisit(Source::Peers);
    }

    fn take_guard_reports(&mut self) {
        while let Some(report) =
            self.guard_supervisor.as_mut().and_then(|guard_supervisor| guard_supervisor.next_report(&mut self.reactor))
        {
            match report {
                Report::Fenced { generation } => self.state.fenced = self.state.fenced.max(Some(generation)),
                Report::Address(state) => self.state.inputs.push(Input::Address(state)),
                Report::Carrier(up) => self.state.inputs.push(Input::Carrier(up)),
                Report::Running(runs) => self.state.inputs.push(Input::Guard(runs)),
                Report::Pong => {}
            }
        }
    }

    fn handle_signals(&mut self) {
        for signal in self.reactor.signals.pending() {
            match signal {
                SIGCHLD => {}
                SIGHUP => self.request_reload(),
                _ if self.state.stopping => {
                    log::info!("already stopping; SIGKILL ends the wait, and the floating IP is still removed")
                }
                _ => {
                    log::info!("stopping on signal {signal}");
                    self.service_manager.tell("STOPPING=1");
                    self.state.stopping = true;
                    self.node.handle_shutdown(sys::now());
                    self.carry_out();
                }
            }
        }
        while let Some((pid, exit)) = reap() {
            self.child_ended(pid, exit);
        }
    }

    fn child_ended(&mut self, pid: Pid, exit: Exit) {
        let reactor = &mut self.reactor;
        let state = &mut self.state;
        let (mut saved, mut aftermath) = (None, None);
        if let Some((verb, call)) = state.verb.take_if(|(_, call)| call.pid() == pid) {
            let mut ended = call.end(reactor, exit);
            saved = ended.output.saved().filter(|_| matches!(verb, Verb::SaveChanges(_)));
            aftermath = ended.aftermath.take();
            let outcome = verbs::outcome(verb, ended);
            state.counters.helper_failures += u64::from(outcome == Outcome::Failure);
            if let Some(guard_supervisor) = &mut self.guard_supervisor {
                guard_supervisor.set_group(None);
            }
            state.inputs.push(Input::VerbEnded(outcome));
        }
        if let Some(program) = &self.helper {
            let helper = Helper { program, settings: &self.resolved.config.settings };
            state.probes.child_ended(reactor, &helper, pid, exit, &mut state.inputs);
        }
        if let Some(guard_supervisor) = &mut self.guard_supervisor {
            guard_supervisor.child_ended(reactor, pid, exit);
        }
        if let Some(stored) = self.files.child_ended(reactor, pid, exit) {
            self.node.handle_stored(sys::now(), &stored);
        }
        state.recoverer.child_ended(reactor, pid, exit);
        state.notifier.child_ended(reactor, pid, exit);
        state.tickles.child_ended(pid, exit);
        let health = state.health_checker.child_ended(reactor, pid, exit);
        if let Some(result) = state.reloader.child_ended(pid, exit) {
            self.finish_reload(result);
        }
        if let Some(saved) = saved {
            self.note_saved_changes(saved, aftermath);
        }
        self.report_health(health);
        self.advance_reload();
    }

    fn report_health(&mut self, result: Option<HealthCheck>) {
        if let Some(result) = result {
            self.node.handle_finding(sys::now(), Finding::HealthCheck(result));
        }
    }

    fn housekeeping(&mut self) {
        let now = sys::now();
        let usual = if self.node.lease().is_some() { LEADING_HOUSEKEEPING_PERIOD } else { HOUSEKEEPING_PERIOD };
        let period = ServiceManager::watchdog_period().map_or(usual, |limit| usual.min(limit / 3));
        self.reactor.timers.set(Timer::Housekeeping, now + period.max(ms(10)));
        if let Some(guard_supervisor) = &mut self.guard_supervisor {
            guard_supervisor.ping(&mut self.reactor);
        }
        self.files.retry_runtime();
        self.open_sockets();
        self.observe_takeover();
        self.look_up_silent_members();
        self.advance_reload();
        log_writer::restart_if_ended();
        logging::flush_repeats(now);
        if self.service_manager.is_present() {
            let state = if self.state.stopping { "STOPPING" } else { "READY" };
            self.service_manager.tell(&format!("{state}=1\nWATCHDOG=1\nSTATUS={}", summary(&self.survey())));
        }
    }
}
