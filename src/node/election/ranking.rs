//! Which of the nodes that may stand should go first.
//!
//! Raft lets random timeouts pick among the adequate. Here every node ranks all that it hears in
//! the same way, so the best stands at once and the others leave it to that one.

use super::eligibility::{admits, is_present};
use super::peers::Peer;
use super::view::View;
use crate::node::message::{NodeState, Readiness};
use crate::node::params::{Kind, NodeId};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::ServerState;
use crate::time::Time;
use std::cmp::Reverse;

/// Greater is better; the fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub data: DataRank,
    named_successor: bool,
    still_master: bool,
    in_memory: bool,
    suspected_defects: Reverse<u32>,
    unknown_sessions: Reverse<u32>,
    priority: u32,
    index: Reverse<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataRank {
    OtherTimeline { term: u64, version: u64 },
    CommonVersion(u64),
}

impl Rank {
    /// For nodes that will all have caught up by the time that it matters.
    pub fn without_data(self) -> Rank {
        Rank { data: DataRank::CommonVersion(0), ..self }
    }
}

pub fn rank(view: &View, node: NodeId, state: &NodeState) -> Rank {
    let unrelated = DataRank::OtherTimeline { term: state.timeline.term, version: state.version() };
    Rank {
        data: view.freshness.ranking_version(state).map_or(unrelated, DataRank::CommonVersion),
        named_successor: view.successor() == Some(node),
        still_master: state.server.state == ServerState::Master && view.freshness.history().leader() == Some(node),
        in_memory: !state.server.on_disk,
        suspected_defects: Reverse(state.suspected.unwrap_or_default().count()),
        unknown_sessions: Reverse(state.unknown_sessions()),
        priority: state.priority,
        index: Reverse(view.membership.index_of(node)),
    }
}

/// A node that is ready to stand, and should be elected rather than `candidate`.
pub fn better_node(view: &View, candidate: NodeId, state: &NodeState) -> Option<NodeId> {
    let own = (view.me(), view.own, view.role.leaderless().and_then(|leaderless| leaderless.ready_since));
    let others = view.in_contact().map(|(node, state)| (node, state, view.peers.get(node).and_then(Peer::ready_since)));
    let outranks = |&(node, theirs, ready_since): &(NodeId, &NodeState, Option<Time>)| {
        // One that has had its chance and not won, perhaps for lack of a majority, holds up nobody.
        let chance_began = ready_since.map(|since| since.max(view.leaderless_since()));
        node != candidate
            && view.now.is_within(view.timing().yield_timeout(), chance_began)
            && admits(view, node, theirs).is_ok()
            && rank(view, node, theirs) > rank(view, candidate, state)
    };
    let best = others.chain([own]).filter(outranks).max_by_key(|&(node, state, _)| rank(view, node, state));
    best.map(|(node, ..)| node).unless_off(Rule::Ranking, None)
}

/// A peer that isn't ready yet, and may turn out to be better than this node.
pub fn awaited_rival(view: &View) -> Option<NodeId> {
    let leaderless = view.role.leaderless()?;
    let is_awaited = |peer: &&Peer| {
        let Some(mut state) = peer.state().copied().filter(|state| state.kind != Kind::Elector) else { return false };
        if peer.heard_at() < Some(leaderless.since) {
            // What it said while there was a leader may be a second old, and proves only the version.
            state.obstacle = None;
            state.readiness = Readiness::Following;
        }
        is_present(view, peer)
            && deserves_wait(view, (peer.id(), &state), (view.me(), view.own), leaderless.ready_since)
    };
    view.peers.iter().find(is_awaited).map(Peer::id)
}

/// Whether `rival` isn't ready yet, and should still get the chance to outrank `candidate`.
pub fn deserves_wait(
    view: &View,
    (rival, theirs): (NodeId, &NodeState),
    (candidate, state): (NodeId, &NodeState),
    waiting_since: Option<Time>,
) -> bool {
    // The last leader named its successor with every version in view.
    if !theirs.may_contend() || theirs.readiness == Readiness::Ready || view.successor() == Some(candidate) {
        return false;
    }
    // Versions only grow, so one that is ahead while still moving is ahead for good.
    let is_ahead = rank(view, rival, theirs).data > rank(view, candidate, state).data;
    let is_favoured = (is_ahead || view.successor() == Some(rival)) && theirs.readiness != Readiness::Isolated;
    let limit = if is_favoured { view.timing().yield_timeout() } else { view.timing().rival_timeout() };
    view.now.is_within(limit, waiting_since).unless_off(Rule::Ranking, false)
}

/// The highest-ranking node in reach whose server works, whatever the floor says.
pub fn best_copy(view: &View) -> Option<NodeId> {
    let working = view.reachable().chain([(view.me(), view.own)]).filter(|&(node, state)| {
        let works = state.kind == Kind::Plain || state.server.state.answers();
        works && state.server.version.is_some() && !view.admin.is_drained(node)
    });
    working.max_by_key(|&(node, state)| rank(view, node, state)).map(|(node, _)| node)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node, shadow};
    use crate::node::obstacle::Obstacle;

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
            assert_eq!(better_node(&fixture.view(), node(0), &fixture.own), is_better.then_some(node(1)), "{state:?}");
        }
    }

    #[test]
    fn a_rival_that_is_ahead_is_awaited_longer() {
        for (version, waited, is_awaited) in [(100, 99, true), (100, 100, false), (101, 1799, true), (101, 1800, false)]
        {
            let mut fixture = Fixture::new();
            fixture.wait(waited);
            fixture.hear(1, NodeState { readiness: Readiness::Waiting, ..shadow(version) });
            assert_eq!(awaited_rival(&fixture.view()).is_some(), is_awaited, "{version} after {waited} ms");
        }
    }
}
