//! Which of a leader's followers could take its place.

use super::eligibility::admits;
use super::ranking::rank;
use super::view::View;
use crate::node::message::{NodeState, Readiness};
use crate::node::obstacle::Obstacle;
use crate::node::params::{Kind, NodeId};
use crate::node::status::ServerState;

/// What a handover needs of its successor.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub target: Option<NodeId>,
    pub version: u64,
    /// The master still writes, so a shadow that has lost it would fall behind again.
    pub connected: bool,
    /// There is time left to wait for a shadow that knows more sessions.
    pub may_wait: bool,
}

/// The followers that could lead now.
pub fn fit_followers<'a>(view: &View<'a>) -> impl Iterator<Item = (NodeId, &'a NodeState)> {
    view.in_contact().filter(|&(node, state)| state.obstacle.is_none() && admits(view, node, state).is_ok())
}

/// Those of them that are worth moving a working master to.
pub fn standbys<'a>(view: &View<'a>) -> impl Iterator<Item = (NodeId, &'a NodeState)> {
    view.in_contact().filter(|&(node, state)| is_standby(view, node, state))
}

/// It is fit, and its server has loaded the master's metadata and is connected to it, as far as its helper tells.
pub fn is_standby(view: &View, node: NodeId, state: &NodeState) -> bool {
    let replicates = matches!(state.server.state, ServerState::Shadow | ServerState::Alive)
        && !state.server.is_unloaded()
        && state.timeline == view.freshness.history().timeline;
    state.obstacle.is_none() && admits(view, node, state).is_ok() && (replicates || state.kind == Kind::Plain)
}

/// The followers that may come to be able to lead with no operator's help.
pub fn prospects<'a>(view: &View<'a>, target: Option<NodeId>) -> impl Iterator<Item = (NodeId, &'a NodeState)> {
    view.in_contact().filter(move |&(node, state)| target.is_none_or(|target| target == node) && is_prospect(state))
}

pub fn is_prospect(state: &NodeState) -> bool {
    use Obstacle::{Drained, Elector, NotMember, OtherFloatingIp, Stopping};
    !matches!(state.obstacle, Some(Elector | Stopping | Drained | NotMember | OtherFloatingIp(_)))
}

/// For a leader that can't wait for anyone to catch up.
pub fn best_follower(view: &View) -> Option<NodeId> {
    let best = fit_followers(view).max_by_key(|&(node, state)| {
        let rank = rank(view, node, state);
        // One that a release doesn't free can't even vote for itself yet.
        (rank.data, !state.promise_is_binding, rank)
    });
    best.map(|(node, _)| node)
}

/// The best follower that has the wanted version.
pub fn caught_up(view: &View, wanted: Wanted) -> Option<NodeId> {
    let is_following = |state: &NodeState| !(wanted.connected && state.server.state == ServerState::Disconnected);
    let has_it = |state: &NodeState| {
        state.readiness == Readiness::FollowingHandover && view.freshness.ranking_version(state) >= Some(wanted.version)
    };
    let ready = fit_followers(view).filter(|&(node, state)| {
        wanted.target.is_none_or(|target| target == node) && is_following(state) && has_it(state)
    });
    let (best, state) = ready.max_by_key(|&(node, state)| rank(view, node, state))?;
    let would_keep_more_locks = |(_, other): (NodeId, &NodeState)| {
        let is_on_its_way = other.may_contend() && other.server.is_loaded_shadow() && is_following(other);
        is_on_its_way && !has_it(other) && other.unknown_sessions() < state.unknown_sessions()
    };
    let is_worth_waiting = wanted.may_wait && prospects(view, wanted.target).any(would_keep_more_locks);
    (!is_worth_waiting).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node, shadow};

    fn follower(version: u64, unknown_sessions: u32) -> NodeState {
        let mut state = NodeState { readiness: Readiness::FollowingHandover, ..shadow(version) };
        state.server.unknown_sessions = Some(unknown_sessions);
        state
    }

    #[test]
    fn the_shadow_with_the_sessions_is_preferred_and_awaited_but_not_for_ever() {
        let cases = [
            (follower(100, 0), true, Some(node(2))),
            (follower(100, 3), true, Some(node(1))),
            (follower(99, 3), true, Some(node(1))),
            (follower(99, 0), true, None),
            (follower(99, 0), false, Some(node(1))),
        ];
        for (other, may_wait, expected) in cases {
            let mut fixture = Fixture::new();
            fixture.hear(1, follower(100, 3));
            fixture.hear(2, other);
            let wanted = Wanted { target: None, version: 100, connected: false, may_wait };
            assert_eq!(caught_up(&fixture.view(), wanted), expected, "{other:?}");
        }
    }
}
