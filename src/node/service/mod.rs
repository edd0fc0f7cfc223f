//! What to ask of the helper and the guard, and when.
//!
//! `hold`, `health`, `upkeep` and `promotion` are parts that own their state. [`Service`] drives them
//! toward the election's [`DesiredState`]: in `leading` and `flush` under a lease, and in `repair` without.

mod backoff;
mod flush;
mod health;
mod hold;
mod leading;
mod promotion;
mod repair;
mod state;
mod upkeep;

pub use health::Reading;
pub use hold::AddressState;
pub use state::Service;

use super::copy::history::Cause;
use super::event::Event;
use super::fitness::obstacle::Obstacle;
use super::output::{Context, Output};
use super::params::{Kind, Params, Timing};
use super::status::{DesiredRole, DesiredState, FlushMethod, Server, ServerState, ServiceStatus};
use super::timers::Timers;
use super::verb::{Motive, Outcome, Verb};
use crate::time::Time;
use health::Health;
use hold::{Hold, Phase};
use promotion::Promotions;
use repair::DEAD_BEFORE_RESTART;
use state::{Repairs, ServerRole, Stage};
use upkeep::Upkeep;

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

impl Service {
    pub fn new(cx: &mut Context, params: &Params, was_promoted: bool) -> Service {
        let was_promoted = was_promoted && params.kind == Kind::Metadata;
        let has_floating_ip = !params.floating_ips.is_empty();
        let mut service = Service {
            kind: params.kind,
            timing: params.timing,
            has_floating_ip,
            desired: DesiredState::default(),
            stopping: false,
            role: if was_promoted { ServerRole::NeedsDemotion } else { ServerRole::Shadow },
            running: None,
            fault: None,
            stopped_on_purpose: false,
            quick_stopped_at: None,
            has_guard: true,
            no_carrier_since: has_floating_ip.then_some(cx.now),
            hold: Hold::new(cx.now, was_promoted),
            health: Health::default(),
            upkeep: Upkeep::default(),
            promotions: Promotions::default(),
            flush: Stage::Idle,
            repairs: Repairs::default(),
        };
        if params.kind != Kind::Elector {
            service.fence(cx);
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
        self.stopping && self.hold.phase() == Phase::Clear && (!self.may_be_master() || self.desired.paused)
    }

    pub fn status(&self, now: Time) -> ServiceStatus {
        // A plain node has no server, and so counts as one that is always at rest at version 0.
        let plain = self.kind == Kind::Plain;
        let promotion_went_wrong = self.fault.is_some() || self.promotions.is_slow(now, &self.timing);
        ServiceStatus {
            server: if plain { Server { version: Some(0), ..Server::default() } } else { self.health.server },
            read_at: if plain { Some(now) } else { self.health.read_at },
            steady: plain || self.health.steady,
            watched: self.health.watched,
            unloaded_since: self.health.unloaded_since,
            reloaded: self.health.reloaded,
            replacing: self.is_replacing(),
            replaced: self.repairs.replaced,
            final_version: self.final_version(),
            master_ended_at: self.master_ended_at(),
            crash_version: self.health.crash_version,
            obstacle: self.obstacle(now),
            address_gone: self.address_gone(),
            fencing: self.hold.phase() == Phase::Fencing && self.hold.was_ever_held() && self.has_floating_ip,
            address_in_place: self.address_in_place(),
            promoted: self.role == ServerRole::Serving,
            exposed: self.hold.address() == AddressState::Present && promotion_went_wrong,
            promotion: self.promotions.progress(now, &self.timing),
            fault: self.fault,
            flush: self.flush.outcome(),
        }
    }

    /// What is wrong with this host or its server, if that makes it unfit to lead.
    fn obstacle(&self, now: Time) -> Option<Obstacle> {
        let repairing = matches!(self.running, Some(Verb::Demote | Verb::Dead | Verb::Cleanup));
        let is_restarting = self.running == Some(Verb::Demote) || self.is_replacing();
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
        } else if self.health.state() == ServerState::Dead && !is_restarting && !self.stopped_on_purpose {
            Some(Obstacle::ServerDead)
        } else if self.promotions.is_backing_off(now) && !self.is_replacing() {
            Some(Obstacle::BackingOff)
        } else if repairing
            || is_restarting
            || self.health.state() == ServerState::Dead
            || self.role == ServerRole::NeedsDemotion
        {
            Some(Obstacle::Demoting)
        } else {
            self.health.obstacle()
        }
    }

    fn address_gone(&self) -> bool {
        self.hold.phase() == Phase::Clear
            && self.hold.address() != AddressState::Present
            && !self.running.is_some_and(Verb::needs_lease)
    }

    fn address_in_place(&self) -> bool {
        let there = match self.hold.address() {
            AddressState::Present => true,
            AddressState::Vanished => false,
            AddressState::Unseen => self.kind == Kind::Metadata && !self.upkeep.route_is_lost(),
        };
        !self.has_floating_ip || (there && self.is_serving() && self.running != Some(Verb::AssignIp))
    }

    pub fn receive(&mut self, cx: &mut Context, input: Input) {
        match input {
            Input::VerbEnded(outcome) => self.verb_ended(cx, outcome),
            Input::Probed(reading) => self.probed(cx, reading),
            Input::ServerChanged => self.health.look_again(),
            Input::Fenced { generation } => self.fenced(cx, generation),
            Input::Address(state) => self.hold.see_address(state),
            Input::Guard(runs) => self.has_guard = runs,
            Input::Carrier(true) => self.no_carrier_since = None,
            Input::Carrier(false) => self.no_carrier_since = self.no_carrier_since.or(Some(cx.now)),
        }
    }

    fn probed(&mut self, cx: &mut Context, mut reading: Option<Reading>) {
        if let Some(Reading { server, .. }) = &mut reading
            && server.state == ServerState::Silent
        {
            // A shadow's change log may be ahead of what it has loaded.
            server.version = server.version.filter(|_| self.role == ServerRole::Serving);
            // The address comes after the loading. From then on, silence needs an excuse, as any master's does.
            if server.busy || self.hold.address() != AddressState::Present {
                self.promotions.note_loading(cx.now);
            }
        }
        if let Some(Reading { server, .. }) = &mut reading
            && let Some(final_version) = self.quick_stopped_at
        {
            // A server may log a few more changes as it exits. No client was told of them.
            server.version =
                server.version.map(|version| if server.on_disk { version.min(final_version) } else { version });
            self.quick_stopped_at.take_if(|_| server.is_loaded_shadow());
        }
        let was_alive = !matches!(self.health.state(), ServerState::Unknown | ServerState::Dead);
        let news = self.health.record(cx, reading, self.desired.leader_version);
        match news {
            Some(Event::ServerState(ServerState::Dead)) if self.stopped_on_purpose => cx.event(Event::ServerStopped),
            Some(news) => cx.event(news),
            None => {}
        }
        // A promotion from disk restarts the server.
        let is_expected = self.promotions.is_under_way() || self.stopped_on_purpose;
        if was_alive && self.health.state() == ServerState::Dead && !is_expected {
            self.repairs.owes_dead = true;
        }
    }

    pub fn update(&mut self, cx: &mut Context, desired: DesiredState) {
        self.desired = desired;
        if desired.paused && !self.server_is_in_flux() && self.flush == Stage::Idle {
            self.follow_operators_changes();
        }
        if desired.role == DesiredRole::Master {
            self.lead(cx);
        } else {
            self.stand_by(cx);
        }
        if let Some(wanted) = self.probe_wanted(cx.now) {
            self.health.probe_when_due(cx, &self.timing, wanted);
        }
    }

    fn stand_by(&mut self, cx: &mut Context) {
        if self.is_holding() {
            self.fence(cx);
        }
        self.fault = None;
        self.reset_dead_connection(cx);
        self.promotions.give_up(cx.now, &self.timing);
        if matches!(self.flush, Stage::QuickStopping { .. }) {
            self.flush(cx, FlushMethod::QuickStop);
        }
        if self.hold.phase() == Phase::Clear && self.running.is_none() {
            self.flush = Stage::Idle;
            self.repair(cx);
        }
    }

    /// `None` while there is nothing to look at, or the answer would mean nothing.
    fn probe_wanted(&self, now: Time) -> Option<health::Wanted> {
        let is_worth_asking = !self.server_is_in_flux() || self.promotions.is_slow(now, &self.timing);
        // Clients could write until the fence.
        let fenced_at = self.hold.clear_since().filter(|_| self.hold.was_ever_held()).unwrap_or_default();
        let refresh = self.desired.reload.filter(|reload| reload.reason == Motive::UnknownSessions);
        let unseen_refresh = refresh.map(|reload| reload.after).filter(|&after| !self.health.has_looked_since(after));
        let read_after = self.desired.read_after.map(|after| after.max(fenced_at)).max(unseen_refresh);
        (self.kind == Kind::Metadata && is_worth_asking)
            .then_some(health::Wanted { read_after, keep_reading: self.desired.keep_reading })
    }

    pub fn set_timers(&self, now: Time, timers: &mut Timers) {
        if let Some(due) = self.probe_wanted(now).and_then(|wanted| self.health.probe_due(&self.timing, wanted)) {
            timers.set(due);
        }
        if let Some(since) = self.no_carrier_since {
            timers.set(since + self.timing.promise);
        }
        if let Stage::QuickStopping { deadline } = self.flush {
            timers.set(deadline);
        }
        if self.is_serving() && self.hold.address() != AddressState::Present {
            timers.set(self.upkeep.next_check());
        }
        self.promotions.set_timers(&self.timing, timers);
        timers.set(self.repairs.backoff.until());
        timers.set(self.health.dead_since.map(|since| since + DEAD_BEFORE_RESTART));
    }

    /// During a pause the operator may stop and start a master, or the daemon beside it.
    fn follow_operators_changes(&mut self) {
        let state = self.health.state();
        match self.role {
            ServerRole::Serving if state.is_not_master() => self.role = ServerRole::NeedsDemotion,
            ServerRole::NeedsDemotion if state == ServerState::Master && self.fault.is_none() => {
                self.role = ServerRole::Serving
            }
            _ => {}
        }
    }

    fn fenced(&mut self, cx: &mut Context, generation: u64) {
        if !self.hold.confirm_fence(cx.now, generation) {
            return;
        }
        if self.fence_demotes() {
            self.demoted(cx);
            if self.flush != Stage::AwaitingFinalVersion {
                self.fault = self.fault.or(Some(Cause::QuorumLost));
            }
        } else if self.kind == Kind::Plain {
            self.role = ServerRole::Shadow;
        }
    }

    fn verb_ended(&mut self, cx: &mut Context, outcome: Outcome) {
        let Some(verb) = self.running.take() else { return };
        let succeeded = outcome != Outcome::Failure;
        if verb.adds_address() && succeeded {
            self.upkeep.note_placed();
            if self.has_floating_ip && self.hold.address() == AddressState::Unseen && self.is_holding() {
                cx.output(Output::OffInterface);
            }
        }
        match verb {
            Verb::Promote => self.promote_ended(cx, succeeded),
            Verb::AssignIp => self.upkeep.assignment_ended(succeeded, self.timing.address_check_period),
            Verb::IsFloatingIpAlive => self.upkeep.check_ended(succeeded),
            Verb::QuickStop => self.quick_stop_ended(cx.now, outcome),
            Verb::Demote => self.demote_ended(cx, succeeded),
            Verb::Reinit | Verb::Restore(_) => self.replacement_ended(cx, outcome),
            Verb::Dead | Verb::Cleanup | Verb::SaveChanges(_) | Verb::SendChanges | Verb::KeepCopy => {}
        }
    }
}
