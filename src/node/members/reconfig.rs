//! Changing the member list so that all lists that can still elect have overlapping majorities.
//!
//! This is MongoDB's logless reconfiguration. Terms here aren't durable, so ballots
//! take their place. Within one unbroken lease, a leader gets onto a majority's disks first a new
//! ballot, then its list stamped with that ballot, and only then each change in turn. Nobody backs
//! a node whose list is older than their own. The exhaustive check drives this type.

use super::list::{Change, ListProgress, ListVersion, MemberList};
use crate::node::params::NodeId;
use crate::node::rule::{Rule, UnlessOff};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reconfig {
    /// The highest that this node has heard of.
    ballot: u64,
    list: MemberList,
    stored: ListProgress,
    round: Option<Round>,
}

/// A leader's own ballot, and what its backers have reported as stored since it chose it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Round {
    ballot: u64,
    /// Sorted by node.
    reports: Vec<(NodeId, ListProgress)>,
}

impl Reconfig {
    /// From the state file.
    pub fn new(ballot: u64, list: MemberList) -> Reconfig {
        Reconfig { ballot, stored: ListProgress { ballot, version: list.version }, list, round: None }
    }

    /// Has no effect once a list is stored.
    pub fn use_file_list(&mut self, members: Vec<NodeId>) {
        if !self.list.is_stored() {
            self.list.members = members;
        }
    }

    pub fn list(&self) -> &MemberList {
        &self.list
    }

    /// In memory.
    pub fn held(&self) -> ListProgress {
        ListProgress { ballot: self.ballot, version: self.list.version }
    }

    pub fn stored(&self) -> ListProgress {
        self.stored.unless_off(Rule::ListOnDisk, self.held())
    }

    pub fn note_stored(&mut self, progress: ListProgress) {
        self.stored = progress;
    }

    /// Call for every message, before acting on it.
    pub fn hear(&mut self, theirs: ListProgress) {
        self.ballot = self.ballot.max(theirs.ballot);
    }

    pub fn may_back(&self, theirs: ListVersion) -> bool {
        (theirs >= self.list.version).unless_off(Rule::NewestList, true)
    }

    /// Returns whether `list` was newer, and is now in force.
    pub fn adopt(&mut self, list: &MemberList) -> bool {
        let newer = list.version > self.list.version;
        if newer {
            self.list = list.clone();
            self.round = None;
        }
        newer
    }

    /// Notes what a node has on disk. Call only for a message that also promised to back this
    /// leader: the node then had it on disk before it could vote for any other.
    pub fn count(&mut self, from: NodeId, stored: ListProgress) {
        let Some(Round { reports, .. }) = &mut self.round else { return };
        match reports.binary_search_by_key(&from, |(node, _)| *node) {
            Ok(known) => reports[known].1 = stored,
            Err(place) => reports.insert(place, (from, stored)),
        }
    }

    pub fn lease_ended(&mut self) {
        self.round = None;
    }

    /// Takes the next step toward having the list on a majority's disks, under this leader's ballot.
    /// Returns whether it is there, and so may be changed. Call only under a lease.
    pub fn commit(&mut self, me: NodeId) -> bool {
        if self.round.as_ref().is_none_or(|round| round.ballot < self.ballot) {
            self.ballot = self.ballot.saturating_add(1);
            self.round = Some(Round { ballot: self.ballot, reports: Vec::new() });
        }
        self.count(me, self.stored());
        if self.on_majority(|stored| stored.ballot >= self.ballot).unless_off(Rule::BallotFirst, true) {
            self.list.version.ballot = self.ballot;
        }
        let version = self.list.version;
        version.ballot == self.ballot
            && self.on_majority(|stored| stored.version == version).unless_off(Rule::OneChange, true)
    }

    fn on_majority(&self, holds: impl Fn(ListProgress) -> bool) -> bool {
        let reports = self.round.iter().flat_map(|round| &round.reports);
        let count = reports.filter(|(node, stored)| self.list.members.contains(node) && holds(*stored)).count();
        count > self.list.members.len() / 2
    }

    /// Call only right after [`Reconfig::commit`] has returned true. It does so again once the change is final.
    /// `outdated` are digests of lists in files, which must not undo the change later.
    pub fn change(&mut self, change: Change, outdated: &[u64]) {
        self.list.outdate(outdated);
        self.list.apply(change);
        if let Some(round) = &mut self.round {
            round.reports.retain(|(node, _)| self.list.members.contains(node));
        }
    }

    /// Drops members with no majority's consent. Safe only if they never run again.
    pub fn force(&mut self, gone: &[NodeId], outdated: &[u64]) {
        self.list.outdate(outdated);
        for &node in gone {
            self.list.apply(Change::Remove(node));
        }
        self.list.version.era = self.list.version.era.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::node;

    #[test]
    fn the_ballot_and_then_the_list_must_reach_a_majority_of_disks() {
        let mut leader = Reconfig::new(0, MemberList::default());
        leader.use_file_list([0, 1, 2].map(node).into());
        for expected_stamp in [0, 1] {
            assert!(!leader.commit(node(0)));
            leader.note_stored(leader.held());
            assert!(!leader.commit(node(0)));
            assert_eq!(leader.list().version.ballot, expected_stamp);
            leader.count(node(1), leader.held());
        }
        assert!(leader.commit(node(0)));
        leader.lease_ended();
        assert!(!leader.commit(node(0)));
        assert!(!leader.may_back(ListVersion::default()));
    }
}
