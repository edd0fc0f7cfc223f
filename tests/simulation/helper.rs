//! The helper's verbs, which may be slow or fail.

use crate::copy::Data;
use crate::world::{DATA_TICK, Happening, MS, Micros, World};
use leil_uraft::guard::Order;
use leil_uraft::node::{Input, Outcome, Reading, Server, ServerState, Timeline, Verb};

#[derive(Default)]
pub struct Helper {
    /// The verb, the number of this run, and the daemon start that asked for it.
    pub running: Option<(Verb, u64, u64)>,
    runs: u64,
    /// What `promote` has been given to write.
    timeline: Option<Timeline>,
    /// The most that is added, at random, to the time of a verb or probe.
    pub slowness: Micros,
    pub promote_fails: bool,
    pub promote_hangs: bool,
    pub quick_stop_fault: Option<QuickStopFault>,
    pub demote_fails: bool,
    pub prints_junk: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QuickStopFault {
    Hangs,
    StopsAndHangs,
    StopsAndFails,
    PrintsNoVersion,
    /// The helper lacks the verb, and exits with 0.
    DoesNothing,
}

impl World {
    fn helper_delay(&mut self, host: usize) -> Micros {
        500 + self.rng.u64(..=self.hosts[host].helper.slowness)
    }

    pub fn start_verb(&mut self, host: usize, verb: Verb) {
        let machine = &mut self.hosts[host];
        let overlaps = machine.helper.running.is_some_and(|(.., start)| start == machine.starts);
        machine.helper.runs += 1;
        machine.helper.running = Some((verb, machine.helper.runs, machine.starts));
        machine.helper.timeline = machine.daemon.as_ref().and_then(|daemon| daemon.node.timeline());
        let run = machine.helper.runs;
        let admitted = machine.guards.admits(self.now);
        self.require(!overlaps, || format!("{verb:?} started while another verb ran"));
        if verb.needs_lease() && !admitted {
            return self.kill_promotion(host);
        } else if verb.needs_lease() {
            self.order_guard(host, Order::Admit(run as i32));
        }
        let delay = self.helper_delay(host);
        self.schedule(delay, host, Happening::VerbStep { run, last: false });
    }

    pub fn kill_promotion(&mut self, host: usize) {
        if self.hosts[host].helper.running.is_some_and(|(verb, ..)| verb.needs_lease()) {
            self.end_verb(host, Outcome::Failure);
        }
    }

    pub fn kill_verb(&mut self, host: usize) {
        if self.hosts[host].helper.running.is_some() {
            self.end_verb(host, Outcome::Failure);
        }
    }

    fn end_verb(&mut self, host: usize, outcome: Outcome) {
        let (_, run, start) = self.hosts[host].helper.running.take().unwrap();
        self.order_guard(host, Order::Forget(run as i32));
        self.schedule(100, host, Happening::Input { start, input: Input::VerbEnded(outcome) });
    }

    /// `promote` and `demote` have two steps, so that a fault can fall between them.
    pub fn verb_step(&mut self, host: usize, run: u64, last: bool) {
        let machine = &self.hosts[host];
        let Some((verb, ..)) = machine.helper.running.filter(|(_, current, _)| *current == run) else { return };
        let mut outcome = Outcome::Success { version: None };
        match verb {
            Verb::Promote if machine.helper.promote_hangs || self.now < machine.server.loading_until => {
                return self.schedule(50 * MS, host, Happening::VerbStep { run, last });
            }
            Verb::Promote if machine.helper.promote_fails || machine.server.is_unresponsive(self.now) => {
                outcome = Outcome::Failure
            }
            Verb::Demote if machine.helper.demote_fails => outcome = Outcome::Failure,
            Verb::Promote | Verb::Demote | Verb::Reinit | Verb::Restore(_) if !last => {
                if verb == Verb::Promote {
                    self.promote_server(host)
                } else {
                    self.stop_server(host)
                }
                let delay = self.helper_delay(host);
                return self.schedule(delay, host, Happening::VerbStep { run, last: true });
            }
            Verb::Promote if !machine.server.is_working_master() => outcome = Outcome::Failure,
            Verb::Promote => {
                if let Some(timeline) = machine.helper.timeline.filter(|_| machine.setup.has_watch) {
                    let server = &mut self.hosts[host].server;
                    server.data.write_marker(server.master_of.unwrap(), timeline);
                }
                self.add_address(host)
            }
            Verb::AssignIp => self.add_address(host),
            Verb::Demote => self.restart_server(host),
            Verb::Reinit | Verb::Restore(_) => {
                let server = &mut self.hosts[host].server;
                server.data = if verb != Verb::Reinit { server.staged.clone().unwrap() } else { Data::at(0) };
                outcome = Outcome::Success { version: Some(server.data.version()) };
                self.restart_server(host);
            }
            Verb::IsFloatingIpAlive if !machine.has_address => outcome = Outcome::Failure,
            Verb::QuickStop => match machine.helper.quick_stop_fault {
                None => outcome = self.quick_stop(host),
                Some(QuickStopFault::Hangs) => return,
                Some(QuickStopFault::StopsAndHangs) => {
                    self.quick_stop(host);
                    return;
                }
                Some(QuickStopFault::StopsAndFails) => {
                    self.quick_stop(host);
                    outcome = Outcome::Failure;
                }
                Some(QuickStopFault::PrintsNoVersion) => _ = self.quick_stop(host),
                Some(QuickStopFault::DoesNothing) => {}
            },
            Verb::SendChanges => {
                if machine.server.running {
                    self.stop_server(host);
                }
                self.send_changes(host);
                return self.schedule(DATA_TICK, host, Happening::VerbStep { run, last });
            }
            Verb::IsFloatingIpAlive | Verb::Dead | Verb::Cleanup | Verb::SaveChanges(_) | Verb::KeepCopy => {}
        }
        self.end_verb(host, outcome);
    }

    pub fn start_probe(&mut self, host: usize, with_version: bool) {
        let machine = &self.hosts[host];
        let waiting = if machine.server.is_unresponsive(self.now) { 200 * MS } else { 0 };
        let start = machine.starts;
        let spawning = if machine.setup.has_watch { 0 } else { 10 * MS };
        let delay = waiting + spawning + self.helper_delay(host) / 4;
        self.schedule(delay, host, Happening::Probe { start, with_version });
    }

    pub fn answer_probe(&mut self, host: usize, with_version: bool) {
        let machine = &self.hosts[host];
        let server = &machine.server;
        let watched = machine.setup.has_watch;
        let version = Some(server.data.version());
        let bare = |state| Server { state, ..Server::default() };
        let seen = match () {
            () if !server.running => {
                Server { version: version.filter(|_| watched && server.ended_as_master), ..bare(ServerState::Dead) }
            }
            () if !watched && !with_version => bare(ServerState::Alive),
            () if server.dumping && watched => Server { version, busy: true, ..bare(ServerState::Silent) },
            () if server.is_unresponsive(self.now) => {
                Server { stalled: watched && server.frozen && server.master_of.is_none(), ..bare(ServerState::Silent) }
            }
            () if !watched => Server { version, ..bare(ServerState::Alive) },
            () => Server {
                state: server.role(),
                version,
                on_disk: !server.loaded,
                stalled: server.download_is_cut,
                new: version == Some(1),
                admission: server.master_of.map(|_| self.admission(host)),
                unknown_sessions: (server.master_of.is_none() && server.loaded).then(|| self.mounts - server.mounts),
                ..Server::default()
            },
        };
        let mark = (watched && seen.version.is_some()).then(|| server.data.mark());
        let seen = Server { disk: self.disk(host).filter(|_| watched), mark, ..seen };
        let reading = (!machine.helper.prints_junk).then_some(Reading { server: seen, watched, alert: watched });
        self.tell(host, 50, Input::Probed(reading));
    }
}
