//! When a leader holds its clients, and its part in the recovery after a failover.

use super::state::Election;
use crate::node::output::Context;
use crate::node::params::Kind;
use crate::node::recovery::{Recovery, RecoveryOrder};
use crate::node::status::Admission;
use crate::time::Time;
use std::time::Duration;

impl Election {
    /// What a master acknowledges while it may be cut off would be lost, and ids must not be given out twice.
    pub fn holds_clients(&self, now: Time) -> bool {
        self.role.as_leader().and_then(|leader| leader.recovery?.step()) == Some(Recovery::SkippingIds)
            || (self.params.kind == Kind::Metadata && !self.hears_majority_within(now, self.params.timing.hold_after()))
    }

    pub fn recovery_order(&self) -> Option<RecoveryOrder> {
        let state = self.role.as_leader()?.recovery.filter(|state| state.step().is_some())?;
        let history = self.freshness.history();
        let (lost, storage) = (history.unrecovered.filter(|_| state.ids_skipped_at.is_none()), self.storage.get());
        Some(RecoveryOrder {
            term: history.timeline.term,
            promoted_at: state.promoted_at,
            lost,
            storage,
            awaited: history.awaited.max(lost.map(|_| storage.map_or(0, |usual| usual.chunkservers))),
        })
    }

    pub fn advance_recovery(&mut self, cx: &mut Context, step: Option<Recovery>) {
        if let Some(state) = self.role.as_leader_mut().and_then(|leader| leader.recovery.as_mut()) {
            state.advance(cx, step);
        }
    }

    /// Clears `unrecovered` once the skip of ids is `age` old. The skip is itself a run of changes, so by then a
    /// successor must either have those, or count them as lost.
    pub(super) fn settle_skip(&mut self, age: Duration) {
        let skipped_at = self.role.as_leader().and_then(|leader| leader.recovery?.ids_skipped_at);
        if skipped_at.is_some_and(|at| self.now >= at + age) {
            self.freshness.revise(|history| history.unrecovered = None);
        }
    }

    pub(super) fn track_recovery(&mut self, now: Time) {
        if self.role.as_leader().is_some_and(|leader| leader.recovery.is_some()) {
            // A chunkserver may come back at any time, so a recovery that has not ended leaves the wait to the next.
            let awaited = self.recovery_order().and_then(|order| order.awaited);
            self.freshness.revise(|history| history.awaited = awaited);
            self.settle_skip(self.params.timing.max_lag * 2);
        }
        let report = self.leaders_state().and_then(|master| match (master.recovery, master.server.admission?) {
            (None | Some(Recovery::AwaitingChunkservers), report) => Some(report),
            // This can last for good. The chunks that are missing never become usual, but the chunkservers do.
            (Some(Recovery::Mending), report) => {
                Some(Admission { missing_chunks: self.storage.get()?.missing_chunks, ..report })
            }
            _ => None,
        });
        self.storage.observe(now, report);
    }
}
