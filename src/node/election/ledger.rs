//! Changing the member list so that all lists that can still elect have overlapping majorities.
//!
//! This is MongoDB's logless reconfiguration. Terms here aren't durable, so ballots
//! take their place. Within one unbroken lease, a leader gets onto a majority's disks first a new
//! ballot, then its list stamped with that ballot, and only then each change in turn. Nobody backs
//! a node whose stamp is below their own. The exhaustive check drives this type.

use crate::node::params::NodeId;
use crate::node::roster::{Change, Mark, Roster, Stamp};
use crate::node::rule::Rule;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ledger {
    ballot: u64,
    roster: Roster,
    stored: Mark,
    seal: Option<Seal>,
}

/// A leader's ballot, and what its backers have reported as stored since it chose it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Seal {
    ballot: u64,
    /// Sorted by node.
    reports: Vec<(NodeId, Mark)>,
}

impl Ledger {
    /// From the state file.
    pub fn new(ballot: u64, roster: Roster) -> Ledger {
        Ledger { ballot, stored: Mark { ballot, stamp: roster.stamp }, roster, seal: None }
    }

    /// Has no effect once a list is stored.
    pub fn use_file_list(&mut self, members: Vec<NodeId>) {
        if !self.roster.is_stored() {
            self.roster.members = members;
        }
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn held(&self) -> Mark {
        Mark { ballot: self.ballot, stamp: self.roster.stamp }
    }

    pub fn stored(&self) -> Mark {
        if Rule::ListOnDisk.applies() { self.stored } else { self.held() }
    }

    pub fn note_stored(&mut self, mark: Mark) {
        self.stored = mark;
    }

    /// Call for every message, before acting on it.
    pub fn hear(&mut self, theirs: Mark) {
        self.ballot = self.ballot.max(theirs.ballot);
    }

    pub fn may_back(&self, theirs: Stamp) -> bool {
        theirs >= self.roster.stamp || !Rule::NewestList.applies()
    }

    /// Returns whether `roster` was newer, and is now in force.
    pub fn adopt(&mut self, roster: &Roster) -> bool {
        let newer = roster.stamp > self.roster.stamp;
        if newer {
            (self.roster, self.seal) = (roster.clone(), None);
        }
        newer
    }

    /// Only for what came with a promise: that orders it before the sender's promise to another.
    pub fn count(&mut self, from: NodeId, stored: Mark) {
        let Some(Seal { reports, .. }) = &mut self.seal else { return };
        match reports.binary_search_by_key(&from, |(node, _)| *node) {
            Ok(known) => reports[known].1 = stored,
            Err(place) => reports.insert(place, (from, stored)),
        }
    }

    pub fn lease_ended(&mut self) {
        self.seal = None;
    }

    /// Call only under a lease. Returns whether the list is settled, and so may be changed.
    pub fn seal(&mut self, me: NodeId) -> bool {
        if self.seal.as_ref().is_none_or(|seal| seal.ballot < self.ballot) {
            self.ballot = self.ballot.saturating_add(1);
            self.seal = Some(Seal { ballot: self.ballot, reports: Vec::new() });
        }
        self.count(me, self.stored());
        if self.on_majority(|stored| stored.ballot >= self.ballot) || !Rule::BallotFirst.applies() {
            self.roster.stamp.ballot = self.ballot;
        }
        let stamp = self.roster.stamp;
        stamp.ballot == self.ballot && (self.on_majority(|stored| stored.stamp == stamp) || !Rule::OneChange.applies())
    }

    fn on_majority(&self, holds: impl Fn(Mark) -> bool) -> bool {
        let reports = self.seal.iter().flat_map(|seal| &seal.reports);
        let count = reports.filter(|(node, stored)| self.roster.members.contains(node) && holds(*stored)).count();
        count > self.roster.members.len() / 2
    }

    /// Call only right after [`Ledger::seal`] has returned true. It does so again once the change is final.
    pub fn change(&mut self, change: Change, outdated: impl Iterator<Item = u64>) {
        outdated.for_each(|list| self.roster.outdate(list));
        self.roster.apply(change);
        self.seal.iter_mut().for_each(|seal| seal.reports.retain(|(node, _)| self.roster.members.contains(node)));
    }

    /// Drops members with no majority's consent. Safe only if they never run again.
    pub fn force(&mut self, gone: &[NodeId], outdated: impl Iterator<Item = u64>) {
        outdated.for_each(|list| self.roster.outdate(list));
        gone.iter().for_each(|&node| self.roster.apply(Change::Remove(node)));
        self.roster.stamp.era = self.roster.stamp.era.saturating_add(1);
    }
}
