//! When a leader holds its clients, and its part in the recovery after a failover.

use super::Election;
use crate::node::event::Event;
use crate::node::history::History;
use crate::node::message::NodeState;
use crate::node::output::Context;
use crate::node::params::Kind;
use crate::node::recovery::{Recovery, RecoveryOrder};
use crate::node::status::Admission;
use crate::time::Time;
use std::time::Duration;

/// A leader's own recovery.
#[derive(Clone, Copy, Debug)]
pub struct RecoveryState {
    /// `None` once it is over.
    step: Option<Recovery>,
    promoted_at: u64,
    ids_skipped_at: Option<Time>,
}

impl RecoveryState {
    pub fn begin(cx: &mut Context, own: &NodeState, history: &History) -> RecoveryState {
        let mut state =
            RecoveryState { step: Some(Recovery::EndingWrites), promoted_at: own.version(), ids_skipped_at: None };
        if history.unrecovered.is_some() {
            state.enter(cx, Some(Recovery::SkippingIds));
        }
        state
    }

    fn enter(&mut self, cx: &mut Context, step: Option<Recovery>) {
        // Every promotion looks for unfinished writes, which is no news.
        let news = |step: Option<Recovery>| step.filter(|&step| step != Recovery::EndingWrites);
        if news(std::mem::replace(&mut self.step, step)) != news(step) {
            cx.event(Event::Recovery(news(step)));
        }
    }
}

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
        self.role.as_leader()?.recovery?.step
    }

    pub fn recovery_order(&self) -> Option<RecoveryOrder> {
        let state = self.role.as_leader()?.recovery.filter(|state| state.step.is_some())?;
        let history = self.freshness.history();
        Some(RecoveryOrder {
            timeline: history.timeline,
            promoted_at: state.promoted_at,
            lost: history.unrecovered.filter(|_| state.ids_skipped_at.is_none()),
            storage: self.storage.get(),
        })
    }

    pub fn advance_recovery(&mut self, cx: &mut Context, step: Option<Recovery>) {
        let Some(state) = self.role.as_leader_mut().and_then(|leader| leader.recovery.as_mut()) else { return };
        match step {
            _ if state.step.is_none() => {}
            // Clients that a failure has let in are not held again.
            Some(Recovery::SkippingIds) => {}
            Some(Recovery::SkippingMoreIds | Recovery::Failed) => state.enter(cx, step),
            Some(Recovery::EndingWrites | Recovery::Mending | Recovery::AwaitingChunkservers) | None => {
                state.ids_skipped_at.get_or_insert(cx.now);
                state.enter(cx, step);
            }
        }
    }

    pub(super) fn track_recovery(&mut self, now: Time) {
        // The skip is itself a run of changes. Until no successor can lack those, one would skip to the same ids.
        let skipped_at = self.role.as_leader().and_then(|leader| leader.recovery?.ids_skipped_at);
        if skipped_at.is_some_and(|at| now >= at + self.params.timing.max_lag * 2) {
            self.freshness.mark_recovered();
        }
        let report =
            self.view(now).leaders_state().and_then(|master| match (master.recovery, master.server.admission?) {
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
