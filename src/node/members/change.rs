//! The leader's steps through a change of members. `Reconfig` keeps it safe, and `election/reconfiguring.rs` carries it out.

use super::list::Change;
use super::membership::Move;
use super::peers::Peer;
use crate::node::params::NodeId;
use crate::node::request::{AdminError, Progress};
use crate::time::{Time, ms};
use std::time::Duration;

/// For the disks of a majority, and for a new node to answer.
const PREPARATION_LIMIT: Duration = ms(10_000);

#[derive(Clone, Copy)]
pub struct MemberChange {
    change: Change,
    motive: Motive,
    since: Time,
    /// The node to be added follows this leader, and has stored its list.
    learner_is_ready: bool,
    applied: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motive {
    Operator {
        request: u64,
    },
    Files,
    /// The old host is removed once the new one is ready and before it is added, so the two never both count.
    Moved(Move),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// Start sending heartbeats to the node to be added.
    Invite(NodeId),
    Apply,
    End(Progress),
}

impl MemberChange {
    pub fn new(now: Time, change: Change, motive: Motive, members: &[NodeId]) -> MemberChange {
        MemberChange { change, motive, since: now, learner_is_ready: false, applied: change.is_in_force(members) }
    }

    pub fn change(&self) -> Change {
        self.change
    }

    pub fn motive(&self) -> Motive {
        self.motive
    }

    /// The operator's.
    pub fn request(&self) -> Option<u64> {
        if let Motive::Operator { request } = self.motive { Some(request) } else { None }
    }

    /// What gives a new host the old one's id. It leaves the majorities as they are, so it needs no commit of its own.
    pub fn swap_into_place(&self, members: &[NodeId]) -> Option<Change> {
        let Motive::Moved(Move { to, place, .. }) = self.motive else { return None };
        members.get(place).filter(|&&other| other != to).map(|&other| Change::Swap(to, other))
    }

    pub fn set_learner_ready(&mut self, ready: bool) {
        self.learner_is_ready = ready;
    }

    pub fn set_applied(&mut self) {
        self.applied = true;
    }

    /// The change that the list is to get next.
    pub fn next_change(&self, members: &[NodeId]) -> Change {
        match self.motive {
            Motive::Moved(moved) if members.contains(&moved.from) => Change::Remove(moved.from),
            _ => self.change,
        }
    }

    /// `committed` says that the list in force is on a majority's disks. `verdict` is on the next change: whether it
    /// may be made at all, and if so whether it can be just now.
    pub fn next_step(
        &self,
        now: Time,
        committed: bool,
        verdict: Result<bool, AdminError>,
        learner: Option<&Peer>,
    ) -> Step {
        let adds = if let Change::Add(node) = self.change { Some(node) } else { None };
        match verdict {
            _ if self.applied && committed => Step::End(Progress::Done),
            _ if self.applied => Step::Wait,
            Err(error) => Step::End(Progress::Refused(error)),
            Ok(_) if let Some(node) = adds.filter(|_| committed && learner.is_none()) => Step::Invite(node),
            Ok(true) if committed && (adds.is_none() || self.learner_is_ready) => Step::Apply,
            Ok(_) if now < self.since + PREPARATION_LIMIT => Step::Wait,
            Ok(_) => Step::End(Progress::Refused(match learner.filter(|_| committed) {
                Some(learner) if learner.heard_at().is_none() => AdminError::LearnerSilent(learner.id()),
                Some(learner) => AdminError::LearnerNotStored(learner.id()),
                None => AdminError::NotStoredOnMajority,
            })),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, node};

    #[test]
    fn a_new_node_is_invited_only_once_the_list_is_committed() {
        let change = MemberChange::new(at(0), Change::Add(node(3)), Motive::Files, &[node(0)]);
        let steps = [false, true].map(|committed| change.next_step(at(0), committed, Ok(true), None));
        assert_eq!(steps, [Step::Wait, Step::Invite(node(3))]);
    }
}
