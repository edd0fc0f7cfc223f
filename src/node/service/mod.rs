//! What to ask of the helper and the guard, and when.

mod backoff;
mod flush;
mod health;
mod leading;
mod repair;

pub use health::Reading;

use super::exchange::{Cause, FlushMethod, Mandate, Obstacle, Office, Promotion, Server, ServerState, Standing};
use super::history::Branch;
use super::params::{Kind, Params, Timing};
use super::turn::{EventKind, Output, Turn, Verb};
use crate::time::Time;
use backoff::Backoff;
use flush::Stage;
use health::Health;

/// News from the helper or the guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    VerbEnded(Outcome),
    /// `None` is a timeout or junk.
    Probed(Option<Reading>),
    /// `watch` spoke unasked. The line may predate a verb, so it only prompts a probe.
    ServerChanged,
    /// The hold of this generation is over and its address is gone, asked for or not.
    Fenced {
        generation: u64,
    },
    Address(AddressState),
    Carrier(bool),
    /// Whether there is a guard. Without one, the driver has fenced as best it can.
    Guard(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `quick-stop` may print the server's final version.
    Success {
        version: Option<u64>,
    },
    Failure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum AddressState {
    /// Not on this host's interfaces, where a site's helper may never put it.
    #[default]
    Unseen,
    Present,
    /// Seen under this hold, and now missing in whole or in part.
    Vanished,
}

/// What this daemon has made of the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tenure {
    Shadow,
    Promoting,
    Serving,
    /// It may be in master mode, and is of no use until it is demoted.
    Spent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    Clear,
    Held,
    Fencing,
}

pub struct Service {
    kind: Kind,
    timing: Timing,
    has_floating_ip: bool,
    mandate: Mandate,
    health: Health,
    tenure: Tenure,
    hold: Hold,
    generation: u64,
    running: Option<Verb>,
    wants_out: Option<Cause>,
    flush: Stage,
    fenced_at: Time,
    has_guard: bool,
    /// Since when this node has led with no master, and when its server was last seen loading.
    promoting: Option<(Time, Time)>,
    /// In hang timeouts. It doubles whenever one gives way, or nodes that are all slow would take turns for ever.
    promotion_allowance: u32,
    /// The branch for whose start the copy's own changes were last saved.
    saved_for: Branch,
    stopping: bool,
    address: AddressState,
    /// The helper says that an address that is on no interface has gone.
    route_is_lost: bool,
    address_check_at: Time,
    address_failures: u32,
    no_carrier_since: Option<Time>,
    owed: Owed,
    promotions: Backoff,
    restarts: Backoff,
}

/// Work that waits for its turn.
#[derive(Default)]
struct Owed {
    assign_ip: bool,
    cleanup: bool,
    dead: bool,
    back_off: bool,
}

impl Service {
    pub fn new(turn: &mut Turn, params: &Params, was_promoted: bool) -> Service {
        let was_promoted = was_promoted && params.kind == Kind::Metadata;
        let has_floating_ip = !params.floating_ips.is_empty();
        let mut service = Service {
            kind: params.kind,
            timing: params.timing,
            has_floating_ip,
            mandate: Mandate::default(),
            health: Health::default(),
            tenure: if was_promoted { Tenure::Spent } else { Tenure::Shadow },
            hold: Hold::Clear,
            // Generation 0 asks the guard only to confirm that no address was left behind.
            generation: was_promoted.into(),
            running: None,
            wants_out: None,
            flush: Stage::Idle,
            fenced_at: turn.now,
            has_guard: true,
            promoting: None,
            promotion_allowance: 1,
            saved_for: Branch::default(),
            route_is_lost: false,
            stopping: false,
            address: AddressState::Unseen,
            address_check_at: turn.now,
            address_failures: 0,
            no_carrier_since: has_floating_ip.then_some(turn.now),
            owed: Owed::default(),
            promotions: Backoff::default(),
            restarts: Backoff::default(),
        };
        if params.kind != Kind::Elector {
            service.fence(turn);
        }
        service
    }

    pub fn set_timing(&mut self, timing: Timing) {
        self.timing = timing;
    }

    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub fn has_stopped(&self) -> bool {
        let settled = !self.may_be_master() || self.mandate.paused;
        self.stopping && self.hold == Hold::Clear && settled
    }

    pub fn may_be_master(&self) -> bool {
        self.tenure != Tenure::Shadow
    }

    pub fn holds_address(&self) -> bool {
        self.hold == Hold::Held && self.tenure == Tenure::Serving
    }

    pub fn standing(&self, turn: &Turn) -> Standing {
        let plain = self.kind == Kind::Plain;
        let no_data = Server { version: Some(0), ..Server::default() };
        Standing {
            server: if plain { no_data } else { self.health.server },
            read_at: if plain { Some(turn.now) } else { self.health.read_at },
            steady: plain || self.health.steady,
            reload: self.health.reload,
            obstacle: self.obstacle(turn),
            address_gone: self.address_gone(),
            serving: self.tenure == Tenure::Serving,
            exposed: self.address == AddressState::Present
                && (self.wants_out.is_some() || self.promotion_is_slow(turn)),
            wants_out: self.wants_out,
            watched: self.health.watched,
            flush: self.flush.outcome(),
            final_version: self.final_version(),
            promotion: self.promotion(turn),
            fencing: self.hold == Hold::Fencing && self.generation > 0 && self.has_floating_ip,
            address_in_place: self.address_in_place(),
        }
    }

    fn promotion_is_slow(&self, turn: &Turn) -> bool {
        self.promoting.is_some_and(|(since, _)| turn.reached(since + self.timing.check_period))
    }

    fn promotion(&self, turn: &Turn) -> Promotion {
        match self.promoting.zip(self.timing.hang_timeout.map(|timeout| timeout * self.promotion_allowance)) {
            Some(((_, loading), timeout)) if turn.reached(loading + timeout) => Promotion::Stuck,
            Some(((since, _), timeout)) if turn.reached(since + timeout) => Promotion::Loading,
            _ => Promotion::Normal,
        }
    }

    fn address_in_place(&self) -> bool {
        let there = match self.address {
            AddressState::Present => true,
            AddressState::Vanished => false,
            AddressState::Unseen => self.kind == Kind::Metadata && !self.route_is_lost,
        };
        !self.has_floating_ip || (there && self.holds_address() && self.running != Some(Verb::AssignIp))
    }

    fn address_gone(&self) -> bool {
        self.hold == Hold::Clear
            && self.address != AddressState::Present
            && !self.running.is_some_and(Verb::adds_address)
    }

    fn obstacle(&self, turn: &Turn) -> Option<Obstacle> {
        let repairing = matches!(self.running, Some(Verb::Demote | Verb::Dead | Verb::Cleanup));
        if self.kind == Kind::Elector {
            Some(Obstacle::Elector)
        } else if self.stopping {
            Some(Obstacle::Stopping)
        } else if !self.has_guard {
            Some(Obstacle::NoGuard)
        } else if self.no_carrier_since.is_some() {
            Some(Obstacle::NoCarrier)
        } else if self.kind == Kind::Plain {
            None
        } else if self.health.server.state == ServerState::Dead && self.running != Some(Verb::Demote) {
            Some(Obstacle::ServerDead)
        } else if self.owed.back_off || self.promotions.is_waiting(turn) {
            Some(Obstacle::BackingOff)
        } else if repairing || self.tenure == Tenure::Spent {
            Some(Obstacle::Demoting)
        } else {
            self.health.obstacle()
        }
    }

    pub fn receive(&mut self, turn: &mut Turn, input: Input) {
        match input {
            Input::VerbEnded(outcome) => self.verb_ended(turn, outcome),
            Input::Probed(reading) => self.probed(turn, reading),
            Input::ServerChanged => self.health.look_again(),
            Input::Fenced { generation } if generation == self.generation => self.fenced(turn),
            Input::Fenced { .. } => {}
            Input::Address(state) => self.address = state,
            Input::Guard(runs) => self.has_guard = runs,
            Input::Carrier(true) => self.no_carrier_since = None,
            Input::Carrier(false) => self.no_carrier_since = self.no_carrier_since.or(Some(turn.now)),
        }
    }

    fn probed(&mut self, turn: &mut Turn, mut reading: Option<Reading>) {
        if let Some(Reading { server, .. }) = &mut reading
            && server.state == ServerState::Silent
        {
            // A shadow's change log may be ahead of what it has loaded.
            server.version = server.version.filter(|_| self.tenure == Tenure::Serving);
            if let Some((_, loading)) = &mut self.promoting {
                *loading = turn.now;
            }
        }
        let was_alive = !matches!(self.health.server.state, ServerState::Unknown | ServerState::Dead);
        self.health.record(turn, reading, self.mandate.leader_version);
        // A promotion from disk restarts the server.
        self.owed.dead |= was_alive && self.health.server.state == ServerState::Dead && self.promoting.is_none();
    }

    pub fn update(&mut self, turn: &mut Turn, mandate: Mandate) {
        self.mandate = mandate;
        if mandate.paused && !self.server_is_in_flux() && self.flush == Stage::Idle {
            self.follow_operators_changes();
        }
        if mandate.office == Office::Lead {
            self.lead(turn);
        } else {
            if self.hold == Hold::Held {
                self.fence(turn);
            }
            self.wants_out = None;
            // The others get their chance before a node whose promotion hung tries again.
            if self.promotion(turn) != Promotion::Normal {
                self.owed.back_off = true;
                self.promotion_allowance = self.promotion_allowance.saturating_mul(2);
            }
            self.promoting = None;
            if matches!(self.flush, Stage::QuickStopping { .. }) {
                self.flush(turn, FlushMethod::QuickStop);
            }
            if self.hold == Hold::Clear && self.running.is_none() {
                self.flush = Stage::Idle;
                self.repair(turn);
            }
        }
        // Most promotions are over at once. A long one is watched, to tell loading from hanging.
        if self.kind == Kind::Metadata && (!self.server_is_in_flux() || self.promotion_is_slow(turn)) {
            let after_fence = (self.hold == Hold::Clear && self.generation > 0).then_some(self.fenced_at);
            let read_after = mandate.read_after.map(|after| after.max(after_fence.unwrap_or_default()));
            self.health.probe_when_due(turn, &self.timing, &Mandate { read_after, ..mandate });
        }
    }

    /// During a pause the operator may stop and start a master, or the daemon beside it.
    fn follow_operators_changes(&mut self) {
        match (self.tenure, self.health.server.state) {
            (Tenure::Serving, ServerState::Dead | ServerState::Shadow | ServerState::Disconnected) => {
                self.tenure = Tenure::Spent
            }
            (Tenure::Spent, ServerState::Master) if self.wants_out.is_none() => self.tenure = Tenure::Serving,
            _ => {}
        }
    }

    fn server_is_in_flux(&self) -> bool {
        let guard_is_demoting = self.hold == Hold::Fencing && self.fence_demotes();
        guard_is_demoting || matches!(self.running, Some(Verb::Promote | Verb::Demote | Verb::QuickStop))
    }

    fn fence_demotes(&self) -> bool {
        self.kind == Kind::Metadata && !self.has_floating_ip && self.generation > 0
    }

    fn fence(&mut self, turn: &mut Turn) {
        self.hold = Hold::Fencing;
        self.health.distrust_pending_answer();
        turn.output(Output::Fence { generation: self.generation });
    }

    fn fenced(&mut self, turn: &mut Turn) {
        if self.hold == Hold::Clear {
            return;
        }
        self.hold = Hold::Clear;
        self.fenced_at = turn.now;
        if self.fence_demotes() {
            self.demoted(turn);
            if self.flush != Stage::Reading {
                self.wants_out = self.wants_out.or(Some(Cause::QuorumLost));
            }
        } else if self.kind == Kind::Plain {
            self.tenure = Tenure::Shadow;
        }
    }

    fn run(&mut self, turn: &mut Turn, verb: Verb, why: &str) {
        turn.event(EventKind::Notice, format!("running {}: {why}", verb.name()));
        self.run_quietly(turn, verb);
    }

    fn run_quietly(&mut self, turn: &mut Turn, verb: Verb) {
        self.running = Some(verb);
        if self.server_is_in_flux() {
            self.health.distrust_pending_answer();
        }
        turn.output(Output::Run(verb));
    }

    fn verb_ended(&mut self, turn: &mut Turn, outcome: Outcome) {
        let succeeded = outcome != Outcome::Failure;
        let verb = self.running.take();
        if verb.is_some_and(Verb::adds_address) && succeeded {
            self.route_is_lost = false;
            if self.has_floating_ip && self.address == AddressState::Unseen && self.hold == Hold::Held {
                turn.output(Output::OffInterface);
            }
        }
        match verb {
            Some(Verb::Promote) => self.promote_ended(turn, succeeded),
            Some(Verb::AssignIp) => self.assign_ip_ended(succeeded),
            Some(Verb::IsFloatingIpAlive) => {
                self.route_is_lost = !succeeded;
                self.owed.assign_ip |= !succeeded;
            }
            Some(Verb::QuickStop) => self.quick_stop_ended(turn.now, outcome),
            Some(Verb::Demote) => self.demote_ended(turn, succeeded),
            Some(Verb::Dead | Verb::Cleanup | Verb::SaveChanges(_)) | None => {}
        }
    }
}
