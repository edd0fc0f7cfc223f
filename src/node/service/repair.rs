//! The server without a lease: making it a working shadow again.

use super::backoff::Backoff;
use super::promotion::Promotions;
use super::{Outcome, ServerRole, Service};
use crate::node::event::{Event, Motive};
use crate::node::history::Timeline;
use crate::node::output::{Context, Output, Verb};
use crate::node::params::Kind;
use crate::node::status::{DesiredRole, Replacement, ServerState, Source};
use crate::node::timers::{Timer, Timers};
use crate::time::{Time, ms};
use std::time::Duration;

/// Leaves time for a restart that someone else has begun.
const DEAD_BEFORE_RESTART: Duration = ms(2000);

/// Verbs that wait for their turn.
#[derive(Default)]
pub struct Repairs {
    owes_cleanup: bool,
    owes_dead: bool,
    /// The last timeline for whose start `save-changes` has run.
    saved_for: Timeline,
    /// The last restore for which `keep-copy` has run.
    kept_for: Option<u64>,
    /// The last death of a master after which the shadow's connection has been reset.
    reconnected_for: Option<Time>,
    begun: Option<Replacement>,
    replaced: Option<(Replacement, Outcome)>,
    restarts: Backoff,
}

impl Repairs {
    pub fn owe_cleanup(&mut self) {
        self.owes_cleanup = true;
    }

    pub fn owe_dead(&mut self) {
        self.owes_dead = true;
    }

    pub fn replaced(&self) -> Option<(Replacement, Outcome)> {
        self.replaced
    }

    pub fn may_restart(&self, now: Time) -> bool {
        !self.restarts.is_waiting(now)
    }

    pub fn set_timers(&self, dead_since: Option<Time>, timers: &mut Timers) {
        timers.set(Timer::Restart, self.restarts.until());
        timers.set(Timer::Restart, dead_since.unwrap_or(Time::NEVER) + DEAD_BEFORE_RESTART);
    }
}

impl Service {
    /// Called only while fenced, with no verb running.
    pub(super) fn repair(&mut self, cx: &mut Context) {
        if self.kind != Kind::Metadata {
            return;
        }
        let is_useless = self.health.state().is_not_master() || self.health.is_hung(self.timing.hang_timeout);
        if self.role == ServerRole::Serving && is_useless {
            self.role = ServerRole::NeedsDemotion;
        }
        // The wait usually begins after the demotion. Where none is due, it would never end.
        if self.role != ServerRole::NeedsDemotion {
            self.begin_backoff(cx);
        }
        let has_failed = |wanted| self.repairs.replaced == Some((wanted, Outcome::Failure));
        let is_due = |&wanted: &Replacement| {
            Some(wanted) != self.repairs.begun && (!has_failed(wanted) || self.repairs.may_restart(cx.now))
        };
        let replace = self.desired.replace.filter(is_due);
        if self.desired.keep_copy.is_some() && self.desired.keep_copy != self.repairs.kept_for {
            self.repairs.kept_for = self.desired.keep_copy;
            self.run(cx, Verb::KeepCopy, Motive::RestoredElsewhere);
        } else if let Some(replacement) = replace.filter(|_| !self.desired.paused && !self.stopping) {
            self.begin_replacement(cx, replacement);
        } else if let Some((timeline, common_version)) = self.desired.fork.filter(|_| self.desired.keep_copy.is_none())
            && timeline != self.repairs.saved_for
            && self.health.is_watched()
        {
            self.repairs.saved_for = timeline;
            self.run_quietly(cx, Verb::SaveChanges(common_version));
        } else if self.desired.paused {
            self.repairs.owes_dead = false;
        } else if std::mem::take(&mut self.repairs.owes_cleanup) {
            self.run(cx, Verb::Cleanup, Motive::PromotionFailed);
        } else if self.desired.role == DesiredRole::FencedMaster {
            // Nothing costly while this node may lead again, or its successor is being promoted.
        } else if std::mem::take(&mut self.repairs.owes_dead) {
            self.run(cx, Verb::Dead, Motive::ServerDied);
        } else {
            self.demote_if_needed(cx);
        }
    }

    /// A shadow that has missed the end of its connection would never come for the dead master's last changes.
    /// A reset discards what it has yet to read, so it first gets the time for that.
    pub(super) fn reset_dead_connection(&mut self, cx: &mut Context) {
        let Some(since) = self.desired.reconnect_after else { return };
        let has_read_all = self.health.is_steady() && self.health.has_looked_since(since + self.timing.fence_time());
        if has_read_all && self.health.state() == ServerState::Shadow && self.repairs.reconnected_for != Some(since) {
            self.repairs.reconnected_for = Some(since);
            cx.output(Output::CloseStaleConnections);
        }
    }

    fn begin_replacement(&mut self, cx: &mut Context, replacement: Replacement) {
        self.repairs.begun = Some(replacement);
        self.quick_stopped_at = None;
        self.prepare_to_stop(cx);
        match replacement.source {
            Source::Backup(version) => self.run(cx, Verb::Restore(version), Motive::OperatorAsked),
            Source::Master if self.desired.keep_copy.is_some() => self.run(cx, Verb::Reinit, Motive::RestoredElsewhere),
            Source::Master => self.run(cx, Verb::Reinit, Motive::OperatorAsked),
        }
    }

    /// A helper that lacks the verb may well exit with 0, but prints no version.
    pub(super) fn replacement_ended(&mut self, cx: &mut Context, outcome: Outcome) {
        self.repairs.replaced = self.repairs.begun.map(|begun| (begun, outcome));
        if outcome == Outcome::Failure {
            self.repairs.begun = None;
            self.repairs.restarts.lengthen(cx.now);
        } else if outcome != (Outcome::Success { version: None }) {
            // What the old files did to this node says nothing of the new ones.
            self.promotions = Promotions::default();
            self.repairs.restarts.reset();
            self.demoted(cx);
        }
    }

    fn prepare_to_stop(&mut self, cx: &mut Context) {
        if self.may_be_master() {
            self.role = ServerRole::NeedsDemotion;
            cx.output(Output::CloseServedConnections);
        }
    }

    fn demote_if_needed(&mut self, cx: &mut Context) {
        if self.health.state() == ServerState::Master && self.role == ServerRole::Shadow {
            self.role = ServerRole::NeedsDemotion;
        }
        let Some(motive) = self.reason_to_demote(cx.now) else { return };
        self.prepare_to_stop(cx);
        self.run(cx, Verb::Demote, motive);
    }

    fn reason_to_demote(&self, now: Time) -> Option<Motive> {
        let server = self.health.server();
        // A master must not wait behind the back-off of earlier crashes, nor a shutdown at all.
        let urgent = self.role == ServerRole::Serving || (self.stopping && self.may_be_master());
        if !urgent && (self.stopping || !self.repairs.may_restart(now)) {
            None
        } else if self.may_be_master() {
            Some(Motive::MayBeMaster)
        } else if let Some(since) = self.health.dead_since() {
            (now >= since + DEAD_BEFORE_RESTART).then_some(Motive::StaysDead)
        } else {
            let is_loaded = server.state.answers() && !server.on_disk;
            let is_due =
                |after: Option<Time>| is_loaded && after.is_some_and(|after| !self.health.was_empty_after(after));
            if is_due(self.desired.reload_after) {
                Some(Motive::Forked)
            } else if self.health.is_stuck() {
                Some(if is_loaded { Motive::StoppedFollowing } else { Motive::DownloadStalled })
            } else {
                // Without a master it could not load again.
                let follows = server.state == ServerState::Shadow;
                (follows && is_due(self.desired.refresh_after)).then_some(Motive::UnknownSessions)
            }
        }
    }

    pub(super) fn demote_ended(&mut self, cx: &mut Context, succeeded: bool) {
        let was_master = self.may_be_master();
        self.stopped_on_purpose = false;
        let restarts = &mut self.repairs.restarts;
        if restarts.is_stale(cx.now) {
            restarts.reset();
        }
        if !succeeded && !self.stopping {
            let retry = restarts.lengthen(cx.now);
            return cx.event(Event::DemoteFailed { retry });
        }
        // Only restarts of a shadow are spaced out: this is how one that keeps dying is slowed.
        if was_master {
            restarts.reset();
        } else {
            restarts.lengthen(cx.now);
        }
        self.demoted(cx);
    }

    pub(super) fn demoted(&mut self, cx: &mut Context) {
        self.role = ServerRole::Shadow;
        self.stopped_on_purpose = false;
        self.repairs.owes_dead = false;
        self.health.note_restart(cx.now);
        self.begin_backoff(cx);
    }

    fn begin_backoff(&mut self, cx: &mut Context) {
        if let Some(length) = self.promotions.begin_backoff(cx.now) {
            cx.event(Event::BackingOff(length));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, at};

    /// As when another verb has run for all the time that the promotion had.
    #[test]
    fn the_wait_after_a_promotion_that_never_ran_ends() {
        let params = Fixture::new().params;
        let mut cx = Context::new(at(0), fastrand::Rng::with_seed(1));
        let mut service = Service::new(&mut cx, &params, false);
        service.promotions.begin(at(0));
        cx.now = at(40_000);
        service.promotions.give_up(cx.now, &params.timing);
        service.repair(&mut cx);
        assert_eq!([40_999, 41_000].map(|now| service.promotions.is_backing_off(at(now))), [true, false]);
    }
}
