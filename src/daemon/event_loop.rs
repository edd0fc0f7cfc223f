//! The loop: each source and timer is handed to its part, and what comes of it goes to the node.

use super::control::Control;
use super::files::Files;
use super::guarding::Guarding;
use super::listener::Listener;
use super::notifier::Notifier;
use super::peers::Peers;
use super::probes::{Helper, Probes};
use super::reactor::{Reactor, Source};
use super::reload::Reloader;
use super::runners::Runners;
use super::setup::Plan;
use super::timers::Timer;
use super::verbs::{self, Call};
use crate::guard::Report;
use crate::node::{Input, Node, Outcome, Verb};
use crate::report::{Counters, summary};
use crate::sys::child::Program;
use crate::sys::notify::Supervisor;
use crate::sys::process::{Exit, missing_programs, reap};
use crate::sys::{self, Context, logging};
use crate::time::{Time, ms};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP};
use std::time::Duration;

const MAX_DATAGRAMS_PER_TURN: usize = 128;
const HOUSEKEEPING_PERIOD: Duration = ms(2000);
/// Finds a frozen guard before the address's lifetime runs out.
const LEADING_HOUSEKEEPING_PERIOD: Duration = ms(500);
/// How long an exit waits for the state file and for `URAFT_NOTIFY`.
const EXIT_WAIT: Duration = ms(1000);
/// Strangers are named in the log this often at most, whatever addresses they claim.
const STRANGER_GAP: Duration = ms(10_000);

pub struct Daemon {
    pub plan: Plan,
    pub reactor: Reactor,
    pub node: Node,
    pub peers: Peers,
    pub status: Listener,
    pub http: Option<Listener>,
    pub control: Control,
    pub files: Files,
    /// An elector has none.
    pub guarding: Option<Guarding>,
    pub helper: Option<Program>,
    pub supervisor: Supervisor,
    pub work: Work,
}

/// What is under way.
#[derive(Default)]
pub struct Work {
    pub inputs: Vec<Input>,
    pub verb: Option<(Verb, Call)>,
    pub probes: Probes,
    pub notifier: Notifier,
    pub runners: Runners,
    /// The guard has fenced this generation, and the node learns so once the runners have too.
    pub fenced: Option<u64>,
    pub counters: Counters,
    pub reloader: Reloader,
    /// What the start or the last reload found wrong.
    pub config_warnings: Vec<String>,
    next_stranger: Time,
    stopping: bool,
    out_of_patience: bool,
}

impl Daemon {
    pub fn run(mut self) -> Result<(), String> {
        self.work.config_warnings = missing_programs(self.plan.config.programs());
        self.work.config_warnings.iter().for_each(|warning| log::error!("{warning}"));
        if let Some(helper) = &self.helper {
            self.work.probes.watch.start(&mut self.reactor, helper);
        }
        self.carry_out();
        // Whatever became ready during start-up has had its one notification.
        [Source::Names, Source::Http, Source::Signals].into_iter().for_each(|source| self.reactor.revisit(source));
        self.reactor.timers.set(Timer::Housekeeping, sys::now());
        while !self.may_exit() {
            self.peers.set_wakes(&mut self.reactor, !self.node.is_at_ease());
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
        self.work.probes.stop();
        log::info!("exiting");
        Ok(())
    }

    fn may_exit(&mut self) -> bool {
        if self.node.has_stopped() {
            self.files.start_storing(&mut self.reactor);
            self.reactor.timers.set_no_later_than(Timer::Exit, sys::now() + EXIT_WAIT);
        }
        self.work.out_of_patience || (self.node.has_stopped() && self.files.is_stored() && self.work.notifier.is_idle())
    }

    fn handle_source(&mut self, source: Source) {
        match source {
            Source::Guard => self.take_guard_reports(),
            Source::Peers => self.receive_datagrams(),
            Source::Signals => self.handle_signals(),
            Source::Verb => self.work.verb.iter_mut().for_each(|(_, call)| call.read(false)),
            Source::Probe => self.work.probes.read(&mut self.reactor, &mut self.work.inputs),
            Source::Notify => self.work.notifier.read(),
            Source::Names if self.plan.names.advance(&mut self.reactor) => self.apply_plan(),
            Source::Names => {}
            Source::Control => self.serve_control(),
            Source::Status => self.serve_status(),
            Source::Http => self.serve_http(),
        }
    }

    fn handle_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Node => self.node.handle_timeout(sys::now()),
            Timer::Housekeeping => self.keep_house(),
            Timer::GuardAnswer => {
                self.take_guard_reports();
                self.guarding.iter_mut().for_each(|guarding| guarding.answer_is_due(&mut self.reactor));
            }
            Timer::Verb => self.work.verb.iter_mut().for_each(|(_, call)| call.time_out()),
            Timer::Probe => self.work.probes.time_out(),
            Timer::Watch => {
                self.helper.iter().for_each(|helper| self.work.probes.watch.timer_expired(&mut self.reactor, helper))
            }
            Timer::Notify => self.work.notifier.timer_expired(&mut self.reactor),
            Timer::Names => self.reactor.revisit(Source::Names),
            Timer::Connections => {
                [Source::Status, Source::Http].into_iter().for_each(|source| self.reactor.revisit(source))
            }
            // Carrying out, which follows every timer, is all that it needs.
            Timer::Runners => {}
            Timer::Store => self.files.start_storing(&mut self.reactor),
            Timer::Exit => self.work.out_of_patience = true,
        }
    }

    fn receive_datagrams(&mut self) {
        for _ in 0..MAX_DATAGRAMS_PER_TURN {
            let Some((now, from, received)) = self.peers.receive() else { return };
            if let Some(trouble) = received.new_trouble {
                log::warn!("the node at {from} {trouble}");
            }
            if received.stranger && now >= self.work.next_stranger {
                self.work.next_stranger = now + STRANGER_GAP;
                log::warn!("ignoring {from}, which is not in this node's member list");
            }
            if received.new_session {
                self.node.handle_new_session(now, from);
            }
            match received.packet {
                Some(packet) => self.node.handle_packet(now, from, packet),
                None if received.new_session || received.greet => {}
                None => {
                    self.work.counters.datagrams_dropped += 1;
                    continue;
                }
            }
            self.carry_out();
        }
        self.reactor.revisit(Source::Peers);
    }

    fn take_guard_reports(&mut self) {
        while let Some(report) = self.guarding.as_mut().and_then(|guarding| guarding.next_report(&mut self.reactor)) {
            match report {
                Report::Fenced { generation } => self.work.fenced = self.work.fenced.max(Some(generation)),
                Report::Address(state) => self.work.inputs.push(Input::Address(state)),
                Report::Carrier(up) => self.work.inputs.push(Input::Carrier(up)),
                Report::Running(runs) => self.work.inputs.push(Input::Guard(runs)),
                Report::Pong => {}
            }
        }
    }

    fn handle_signals(&mut self) {
        for signal in self.reactor.signals.pending() {
            match signal {
                SIGCHLD => {}
                SIGHUP => self.request_reload(),
                _ if self.work.stopping => {
                    log::info!("already stopping; SIGKILL ends the wait, and the guard still fences")
                }
                _ => {
                    log::info!("stopping on signal {signal}");
                    self.supervisor.tell("STOPPING=1");
                    self.work.stopping = true;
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
        let (reactor, work) = (&mut self.reactor, &mut self.work);
        if let Some((verb, call)) = work.verb.take_if(|(_, call)| call.pid() == pid) {
            let outcome = verbs::outcome(verb, call.end(reactor, exit));
            work.counters.helper_failures += u64::from(outcome == Outcome::Failure);
            self.guarding.iter_mut().for_each(|guarding| guarding.set_group(None));
            work.inputs.push(Input::VerbEnded(outcome));
        }
        if let Some(program) = &self.helper {
            let helper = Helper { program, settings: &self.plan.config.settings };
            work.probes.child_ended(reactor, &helper, pid, exit, &mut work.inputs);
        }
        self.guarding.iter_mut().for_each(|guarding| guarding.child_ended(reactor, pid, exit));
        if let Some(stored) = self.files.child_ended(reactor, pid, exit) {
            self.node.handle_stored(sys::now(), &stored);
        }
        work.notifier.child_ended(reactor, pid, exit);
        self.reload_worker_ended(pid, exit);
    }

    fn keep_house(&mut self) {
        let now = sys::now();
        let usual = if self.node.lease().is_some() { LEADING_HOUSEKEEPING_PERIOD } else { HOUSEKEEPING_PERIOD };
        let period = Supervisor::watchdog_period().map_or(usual, |limit| usual.min(limit / 3));
        self.reactor.timers.set(Timer::Housekeeping, now + period.max(ms(10)));
        self.guarding.iter_mut().for_each(|guarding| guarding.ping(&mut self.reactor));
        self.files.retry_note();
        self.advance_reload();
        logging::flush_repeats(now);
        if self.supervisor.is_present() {
            self.supervisor.tell(&format!("READY=1\nWATCHDOG=1\nSTATUS={}", summary(&self.node.snapshot())));
        }
    }
}
