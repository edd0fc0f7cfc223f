//! The cluster's flags, and the operators' requests that this node carries out or passes on.

use crate::node::copy::history::Cause;
use crate::node::leader::plan::Plan;
use crate::node::params::{MAX_MEMBERS, NodeId};
use crate::node::request::{AdminRequest, ClusterFlags, FlagChange, Progress};
use crate::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// Remembering a request's result keeps a repetition from running it again.
const REMEMBERED: usize = 16;

pub struct AdminRequests {
    flags: ClusterFlags,
    /// By id, the latest first.
    results: VecDeque<(u64, Progress)>,
    /// Any but a change of members, which is the leader's own state.
    current: Option<Current>,
}

#[derive(Clone, Copy)]
struct Current {
    id: u64,
    request: AdminRequest,
    since: Time,
    at_work_at: Time,
}

impl AdminRequests {
    pub fn new(flags: ClusterFlags) -> AdminRequests {
        AdminRequests { flags, results: VecDeque::new(), current: None }
    }

    pub fn flags(&self) -> &ClusterFlags {
        &self.flags
    }

    pub fn is_paused(&self) -> bool {
        self.flags.paused
    }

    pub fn is_drained(&self, node: NodeId) -> bool {
        self.flags.drained.contains(&node)
    }

    /// The next flags. Nodes that are no longer `members` drop out of them on the way.
    pub fn flags_after(&self, change: FlagChange, members: &[NodeId]) -> ClusterFlags {
        let mut flags = ClusterFlags { serial: self.flags.serial.saturating_add(1), ..self.flags.clone() };
        match change {
            FlagChange::Pause | FlagChange::Resume => flags.paused = change == FlagChange::Pause,
            FlagChange::Drain(node) | FlagChange::Undrain(node) => {
                flags.drained.retain(|drained| *drained != node && members.contains(drained));
                flags.drained.extend((change == FlagChange::Drain(node)).then_some(node));
            }
        }
        flags
    }

    /// Returns the old ones.
    pub fn replace_flags(&mut self, mut flags: ClusterFlags) -> ClusterFlags {
        flags.drained.truncate(MAX_MEMBERS);
        std::mem::replace(&mut self.flags, flags)
    }

    pub fn progress(&self, id: u64) -> Option<&Progress> {
        self.results.iter().find(|(known, _)| *known == id).map(|(_, progress)| progress)
    }

    pub fn record(&mut self, id: u64, progress: Progress) {
        self.results.retain(|(known, _)| *known != id);
        self.results.truncate(REMEMBERED - 1);
        self.results.push_front((id, progress));
    }

    /// For an operation that may or may not have been asked for.
    pub fn record_for(&mut self, id: Option<u64>, progress: Progress) {
        if let Some(id) = id {
            self.record(id, progress);
        }
    }

    pub fn begin(&mut self, now: Time, id: u64, request: AdminRequest) {
        self.current = Some(Current { id, request, since: now, at_work_at: now });
    }

    /// For the current request, if there is one. Anything but `Working` ends it.
    pub fn report(&mut self, progress: Progress) {
        if let Some(Current { id, .. }) = self.current {
            self.current = self.current.filter(|_| matches!(progress, Progress::Working(_)));
            self.record(id, progress);
        }
    }

    /// The current request, and when it began.
    pub fn current(&self) -> Option<(AdminRequest, Time)> {
        self.current.map(|current| (current.request, current.since))
    }

    /// For how long nothing has been at work on it.
    pub fn idle_time(&mut self, now: Time, is_at_work: bool) -> Duration {
        let Some(current) = &mut self.current else { return Duration::ZERO };
        if is_at_work {
            current.at_work_at = now;
        }
        now.since(current.at_work_at)
    }

    pub fn is_restoring(&self) -> bool {
        self.current.is_some_and(|current| matches!(current.request, AdminRequest::Restore { .. }))
    }

    pub fn is_busy(&self) -> bool {
        self.current.is_some()
    }

    /// The switchover that an operator is waiting for.
    pub fn switchover(&self) -> Option<Plan> {
        let (target, refreshes) = match self.current?.request {
            AdminRequest::Switchover { to } => (to, true),
            AdminRequest::SwitchoverAtOnce { to } => (to, false),
            _ => return None,
        };
        Some(Plan { cause: Cause::Switchover, target, refreshes })
    }

    /// When an operator asked this node to stand, if that is still open.
    pub fn promote_command_at(&self) -> Option<Time> {
        let current = self.current?;
        matches!(current.request, AdminRequest::Promote { .. }).then_some(current.since)
    }

    pub fn accepts_loss(&self) -> bool {
        self.current.is_some_and(|current| current.request == AdminRequest::Promote { accept_loss: true })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, node};
    use crate::node::request::AdminStep;

    #[test]
    fn the_permission_to_lose_data_ends_with_its_request() {
        let mut admin = AdminRequests::new(ClusterFlags::default());
        admin.begin(at(0), 7, AdminRequest::Promote { accept_loss: true });
        admin.report(Progress::Working(AdminStep::Standing));
        assert!(admin.accepts_loss());
        admin.report(Progress::Done);
        assert_eq!((admin.accepts_loss(), admin.progress(7)), (false, Some(&Progress::Done)));
    }

    #[test]
    fn a_drain_forgets_former_members() {
        let admin = AdminRequests::new(ClusterFlags { serial: 4, paused: true, drained: vec![node(1), node(9)] });
        let flags = admin.flags_after(FlagChange::Drain(node(2)), &[0, 1, 2].map(node));
        assert_eq!(flags, ClusterFlags { serial: 5, paused: true, drained: vec![node(1), node(2)] });
    }
}
