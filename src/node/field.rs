//! The field of an election: every member that this node has heard, judged and ranked alike.
//!
//! Raft lets random timeouts pick among the adequate. Here all nodes rank in the same way, so the best
//! stands at once and the others leave it to that one.

use super::fitness::obstacle::Obstacle;
use super::message::{NodeState, Readiness};
use super::params::{Kind, NodeId, NodeRef, Timing};
use super::rule::{Rule, UnlessOff};
use super::status::ServerState;
use crate::time::Time;
use std::cmp::Reverse;

/// Plain values, true at one instant.
pub struct Field {
    pub now: Time,
    pub timing: Timing,
    /// Long ago, for a node that has a leader.
    pub leaderless_since: Time,
    pub me: Contender,
    /// Those that run this daemon, however long ago they were heard.
    pub others: Vec<Contender>,
    /// The highest version among those that run upstream's.
    pub upstreams_version: Option<u64>,
    /// Those that a member gets a whole answer from. It is filled only while this node's own client port fails.
    pub answering: Vec<NodeId>,
    /// The one before the last.
    pub former_master: Option<NodeId>,
    /// The first member that may hold data and has not said how much, or cannot read it.
    pub missing_copy: Option<NodeRef>,
}

#[derive(Clone, Copy)]
pub struct Contender {
    pub id: NodeId,
    pub state: NodeState,
    /// What this node holds against it, as any voter would.
    pub admitted: Result<(), Obstacle>,
    pub rank: Rank,
    pub is_on_live_timeline: bool,
    pub heard_at: Time,
    /// For reports and long waits, which allow for a few lost messages.
    pub is_reachable: bool,
    /// It counts toward a majority, even as a follower that has had no time to speak up.
    pub is_present: bool,
    /// Since when it has said without a break that it would stand.
    pub ready_since: Option<Time>,
}

/// Greater is better; the fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub data: DataRank,
    pub named_successor: bool,
    pub still_master: bool,
    /// It would turn no clients away.
    pub serves: bool,
    pub in_memory: bool,
    pub suspected_defects: Reverse<u32>,
    pub unknown_sessions: Reverse<u32>,
    pub priority: u32,
    pub index: Reverse<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataRank {
    OtherTimeline { term: u64, version: u64 },
    CommonVersion(u64),
}

impl Contender {
    pub fn common_version(&self) -> Option<u64> {
        if let DataRank::CommonVersion(version) = self.rank.data { Some(version) } else { None }
    }

    /// It could lead now.
    pub fn is_fit(&self) -> bool {
        self.state.obstacle.is_none() && self.admitted.is_ok()
    }

    /// It is worth moving a working master to: it is fit, would serve, and has a shadow that follows that master.
    pub fn is_standby(&self) -> bool {
        let server = &self.state.server;
        let replicates = matches!(server.state, ServerState::Shadow | ServerState::Alive) && !server.is_unloaded();
        self.is_fit()
            && self.rank.serves
            && ((replicates && self.is_on_live_timeline) || self.state.kind == Kind::Plain)
    }

    /// It may come to be able to lead with no operator's help.
    pub fn is_prospect(&self) -> bool {
        use Obstacle::{Drained, Elector, NotMember, OtherFloatingIp, Stopping};
        !matches!(self.state.obstacle, Some(Elector | Stopping | Drained | NotMember | OtherFloatingIp(_)))
    }

    /// With no `target`, any node will do.
    pub fn suits(&self, target: Option<NodeId>) -> bool {
        target.is_none_or(|target| target == self.id)
    }
}

impl Field {
    pub fn all(&self) -> impl Iterator<Item = &Contender> + Clone {
        self.others.iter().chain([&self.me])
    }

    pub fn get(&self, id: NodeId) -> Option<&Contender> {
        self.all().find(|node| node.id == id)
    }

    /// The others that have spoken just now, as all do during an election and all followers do to their leader.
    pub fn in_contact(&self) -> impl Iterator<Item = &Contender> {
        self.others.iter().filter(|node| self.now < node.heard_at + self.timing.contact_timeout())
    }

    pub fn reachable(&self) -> impl Iterator<Item = &Contender> {
        self.others.iter().filter(|node| node.is_reachable)
    }

    pub fn fit(&self) -> impl Iterator<Item = &Contender> {
        self.in_contact().filter(|node| node.is_fit())
    }

    pub fn standbys(&self) -> impl Iterator<Item = &Contender> {
        self.in_contact().filter(|node| node.is_standby())
    }

    pub fn prospects(&self, target: Option<NodeId>) -> impl Iterator<Item = &Contender> {
        self.in_contact().filter(move |node| node.suits(target) && node.is_prospect())
    }

    /// A node that is ready to stand, and should be elected rather than `candidate`.
    pub fn better_than(&self, candidate: &Contender) -> Option<NodeId> {
        let outranks = |node: &&Contender| {
            // One that has had its chance and not won, perhaps for lack of a majority, holds up nobody.
            let chance_began = node.ready_since.map(|since| since.max(self.leaderless_since));
            self.now.is_within(self.timing.yield_timeout(), chance_began)
                && node.admitted.is_ok()
                && node.rank > candidate.rank
        };
        let best = self.in_contact().chain([&self.me]).filter(outranks).max_by_key(|node| node.rank);
        best.map(|node| node.id).unless_off(Rule::Ranking, None)
    }

    /// A peer that isn't ready yet, and may turn out to be better than this node.
    pub fn awaited_peer(&self) -> Option<NodeId> {
        let is_awaited = |&(mut peer): &Contender| {
            if peer.heard_at < self.leaderless_since {
                // What it said while there was a leader may be a second old, and proves only the version.
                (peer.state.obstacle, peer.state.readiness) = (None, Readiness::Following);
            }
            peer.is_present
                && peer.state.kind != Kind::Elector
                && self.deserves_wait(&peer, &self.me, self.me.ready_since)
        };
        self.others.iter().find(|peer| is_awaited(peer)).map(|peer| peer.id)
    }

    /// Whether `other` isn't ready yet, and should still get the chance to outrank `candidate`.
    pub fn deserves_wait(&self, other: &Contender, candidate: &Contender, waiting_since: Option<Time>) -> bool {
        // The last leader named its successor with every version in view.
        if !other.state.may_contend() || other.state.readiness == Readiness::Ready || candidate.rank.named_successor {
            return false;
        }
        // Versions only grow, so one that is ahead while still moving is ahead for good.
        let is_ahead = other.rank.data > candidate.rank.data;
        let is_favoured = (is_ahead || other.rank.named_successor) && other.state.readiness != Readiness::Isolated;
        let limit = if is_favoured { self.timing.yield_timeout() } else { self.timing.reading_timeout() };
        self.now.is_within(limit, waiting_since).unless_off(Rule::Ranking, false)
    }

    /// The highest-ranking node in reach whose server works, whatever the floor says.
    pub fn best_copy(&self, drained: &[NodeId]) -> Option<&Contender> {
        let working = self.reachable().chain([&self.me]).filter(|node| {
            let works = node.state.kind == Kind::Plain || node.state.server.state.answers();
            works && node.state.server.version.is_some() && !drained.contains(&node.id)
        });
        working.max_by_key(|node| node.rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, node, shadow};

    #[test]
    fn who_is_better_than_node_zero_at_version_100() {
        let mut on_disk = NodeState { priority: 200, ..shadow(100) };
        on_disk.server.on_disk = true;
        let cases = [
            (shadow(100), false),
            (shadow(101), true),
            (NodeState { priority: 200, ..shadow(100) }, true),
            (NodeState { priority: 200, ..shadow(99) }, false),
            (on_disk, false),
            (NodeState { obstacle: Some(Obstacle::NoCarrier), ..shadow(101) }, false),
        ];
        for (state, is_better) in cases {
            let mut fixture = Fixture::new();
            fixture.hear(1, state);
            let field = fixture.field();
            assert_eq!(field.better_than(&field.me), is_better.then_some(node(1)), "{state:?}");
        }
    }

    #[test]
    fn a_peer_that_is_ahead_is_awaited_longer() {
        for (version, waited, is_awaited) in [(100, 99, true), (100, 100, false), (101, 1799, true), (101, 1800, false)]
        {
            let mut fixture = Fixture::new();
            fixture.wait(waited);
            fixture.hear(1, NodeState { readiness: Readiness::Waiting, ..shadow(version) });
            assert_eq!(fixture.field().awaited_peer().is_some(), is_awaited, "{version} after {waited} ms");
        }
    }
}
