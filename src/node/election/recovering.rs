//! When a leader holds its clients, and its part in the recovery after a failover.

use super::Election;
use crate::node::event::Event;
use crate::node::output::Context;
use crate::node::params::Kind;
use crate::node::recovery::{Recovery, RecoveryOrder};
use crate::time::Time;
use std::time::Duration;

impl Election {
    /// What a master acknowledges while it may be cut off would be lost, and ids must not be given out twice.
    pub fn holds_clients(&self, now: Time) -> bool {
        self.recovery() == Some(Recovery::SkippingIds)
            || (self.params.kind == Kind::Metadata && !self.hears_majority_within(now, self.params.timing.hold_after()))
    }

    pub(super) fn hears_majority_within(&self, now: Time, span: Duration) -> bool {
        1 + self.peers.iter().filter(|peer| peer.heard_within(now, span)).count() >= self.membership.quorum()
    }

    pub(super) fn recovery(&self) -> Option<Recovery> {
        self.role.as_leader()?.recovery
    }

    pub fn recovery_order(&self) -> Option<RecoveryOrder> {
        let history = self.freshness.history();
        self.recovery().map(|_| RecoveryOrder {
            timeline: history.timeline,
            promoted_at: self.promoted_at,
            lost: history.unrecovered,
            storage: self.storage.get(),
        })
    }

    pub(super) fn begin_recovery(&mut self, cx: &mut Context) {
        if self.params.kind == Kind::Metadata {
            let has_lost = self.freshness.history().unrecovered.is_some();
            self.set_recovery(cx, Some(if has_lost { Recovery::SkippingIds } else { Recovery::EndingWrites }));
        }
    }

    pub fn advance_recovery(&mut self, cx: &mut Context, step: Option<Recovery>) {
        match step {
            _ if self.recovery().is_none() => {}
            // Clients that a failure has let in are not held again.
            Some(Recovery::SkippingIds) => {}
            Some(Recovery::Failed) => self.set_recovery(cx, step),
            Some(Recovery::EndingWrites | Recovery::Mending) | None => {
                self.freshness.mark_recovered();
                self.set_recovery(cx, step);
            }
        }
    }

    fn set_recovery(&mut self, cx: &mut Context, step: Option<Recovery>) {
        let Some(leader) = self.role.as_leader_mut() else { return };
        let before = std::mem::replace(&mut leader.recovery, step);
        // Every promotion looks for unfinished writes, which is no news.
        let news = |step: Option<Recovery>| step.filter(|&step| step != Recovery::EndingWrites);
        if news(before) != news(step) {
            cx.event(Event::Recovery(news(step)));
        }
    }

    pub(super) fn track_storage(&mut self, now: Time) {
        let master = self.view(now).leaders_state().filter(|state| state.recovery.is_none());
        self.storage.observe(now, master.and_then(|state| state.server.admission));
    }
}
