//! The server without a lease: making it a working shadow again.

use super::promotion::Promotions;
use super::state::{ServerRole, Service};
use crate::node::event::Event;
use crate::node::output::{Context, Output};
use crate::node::params::Kind;
use crate::node::status::{DesiredRole, Reload, ServerState};
use crate::node::verb::{Motive, Outcome, Verb};
use crate::time::{Time, ms};
use std::time::Duration;

/// Leaves time for a restart that someone else has begun.
pub const DEAD_BEFORE_RESTART: Duration = ms(2000);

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
        let replaces_files = |&reload: &Reload| {
            let must_wait = has_failed(reload) && self.repairs.backoff.is_waiting(cx.now);
            reload.verb != Verb::Demote && Some(reload) != self.repairs.begun && !must_wait
        };
        let rescue = self.desired.rescue.filter(|_| self.desired.rescue != self.repairs.rescued);
        if let Some(rescue) = rescue.filter(|rescue| rescue.verb == Verb::KeepCopy) {
            self.repairs.rescued = Some(rescue);
            self.run(cx, rescue.verb, Motive::RestoredElsewhere);
        } else if let Some(rescue) = rescue.filter(|_| self.health.watched) {
            self.repairs.rescued = Some(rescue);
            self.run_quietly(cx, rescue.verb);
        } else if let Some(reload) =
            self.desired.reload.filter(replaces_files).filter(|_| !self.desired.paused && !self.stopping)
        {
            (self.repairs.begun, self.quick_stopped_at) = (Some(reload), None);
            self.restart(cx, reload.verb, reload.reason);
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
        let has_read_all = self.health.steady && self.health.has_looked_since(since + self.timing.fence_time());
        if has_read_all && self.health.state() == ServerState::Shadow && self.repairs.reconnected_for != Some(since) {
            self.repairs.reconnected_for = Some(since);
            cx.output(Output::CloseStaleConnections);
        }
    }

    /// A helper that lacks the verb may well exit with 0, but prints no version.
    pub(super) fn replacement_ended(&mut self, cx: &mut Context, outcome: Outcome) {
        self.repairs.replaced = self.repairs.begun.map(|begun| (begun, outcome));
        if outcome == Outcome::Failure {
            self.repairs.begun = None;
            self.repairs.backoff.lengthen(cx.now);
        } else if outcome != (Outcome::Success { version: None }) {
            // What the old files did to this node says nothing of the new ones.
            self.promotions = Promotions::default();
            self.repairs.backoff.reset();
            self.demoted(cx);
        }
    }

    fn restart(&mut self, cx: &mut Context, verb: Verb, motive: Motive) {
        if self.may_be_master() {
            self.role = ServerRole::NeedsDemotion;
            cx.output(Output::CloseServedConnections);
        }
        self.run(cx, verb, motive);
    }

    fn demote_if_needed(&mut self, cx: &mut Context) {
        if self.health.state() == ServerState::Master && self.role == ServerRole::Shadow {
            self.role = ServerRole::NeedsDemotion;
        }
        if let Some(motive) = self.reason_to_demote(cx.now) {
            self.restart(cx, Verb::Demote, motive);
        }
    }

    fn reason_to_demote(&self, now: Time) -> Option<Motive> {
        let server = self.health.server;
        // A master must not wait behind the back-off of earlier crashes, nor a shutdown at all.
        let urgent = self.role == ServerRole::Serving || (self.stopping && self.may_be_master());
        if !urgent && (self.stopping || self.repairs.backoff.is_waiting(now)) {
            None
        } else if self.may_be_master() {
            Some(Motive::MayBeMaster)
        } else if let Some(since) = self.health.dead_since {
            (now >= since + DEAD_BEFORE_RESTART).then_some(Motive::StaysDead)
        } else {
            let is_loaded = server.state.answers() && !server.on_disk;
            // This also stands in for a `reinit` that the helper lacks.
            match self.desired.reload.filter(|reload| is_loaded && !self.health.was_empty_after(reload.after)) {
                Some(Reload { reason: Motive::Forked | Motive::RestoredElsewhere, .. }) => Some(Motive::Forked),
                _ if self.health.is_stuck(self.timing.hang_timeout) => Some(match server.state {
                    ServerState::Silent => Motive::Frozen,
                    _ if is_loaded => Motive::StoppedFollowing,
                    _ => Motive::DownloadStalled,
                }),
                // Without a master it could not load again, and one that has just frozen would not stop.
                Some(Reload { reason: Motive::UnknownSessions, after, .. }) => {
                    let follows = server.state == ServerState::Shadow && self.health.has_looked_since(after);
                    follows.then_some(Motive::UnknownSessions)
                }
                _ => None,
            }
        }
    }

    pub(super) fn demote_ended(&mut self, cx: &mut Context, succeeded: bool) {
        let was_master = self.may_be_master();
        self.stopped_on_purpose = false;
        let restarts = &mut self.repairs.backoff;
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
    use crate::node::fixture::{Fixture, at};

    /// As when another verb has run for all the time that the promotion had.
    #[test]
    fn the_wait_after_a_promotion_that_never_ran_ends() {
        let params = Fixture::new().0.params;
        let mut cx = Context::new(at(0), fastrand::Rng::with_seed(1));
        let mut service = Service::new(&mut cx, &params, false);
        service.promotions.begin(at(0));
        cx.now = at(40_000);
        service.promotions.give_up(cx.now, &params.timing);
        service.repair(&mut cx);
        assert_eq!([40_999, 41_000].map(|now| service.promotions.is_backing_off(at(now))), [true, false]);
    }
}
