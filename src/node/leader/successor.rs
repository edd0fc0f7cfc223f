//! Which of a leader's followers is to take its place.

use crate::node::field::{Contender, Field};
use crate::node::message::Readiness;
use crate::node::params::NodeId;
use crate::node::status::ServerState;

/// What a handover needs of its successor.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub target: Option<NodeId>,
    pub version: u64,
    /// The master still writes, so a shadow that has lost it would fall behind again.
    pub connected: bool,
    /// There is time left to wait for a shadow that would serve more clients, or knows more of their sessions.
    pub may_wait: bool,
    /// That wait is also for one of higher priority, which would otherwise lose to the first to answer.
    pub awaits_priority: bool,
}

/// For a leader that can't wait for anyone to catch up.
pub fn best_follower(field: &Field) -> Option<NodeId> {
    // One that a release doesn't free can't even vote for itself yet.
    field.fit().max_by_key(|node| (node.rank.data, !node.state.promise_is_unreleasable, node.rank)).map(|node| node.id)
}

/// The best follower that has the wanted version.
pub fn caught_up(field: &Field, wanted: Wanted) -> Option<NodeId> {
    let is_following = |node: &Contender| !(wanted.connected && node.state.server.state == ServerState::Disconnected);
    let has_it = |node: &Contender| {
        node.state.readiness == Readiness::FollowingHandover && node.common_version() >= Some(wanted.version)
    };
    let ready = field.fit().filter(|node| node.suits(wanted.target) && is_following(node) && has_it(node));
    let best = ready.max_by_key(|node| node.rank)?;
    let merit = |Contender { rank, .. }: &Contender| {
        (rank.serves, rank.unknown_sessions, wanted.awaits_priority.then_some((rank.suspected_defects, rank.priority)))
    };
    let would_do_better = |other: &Contender| {
        let is_on_its_way = other.state.may_contend() && other.state.server.is_loaded_shadow() && is_following(other);
        is_on_its_way && !has_it(other) && merit(other) > merit(best)
    };
    let is_worth_waiting = wanted.may_wait && field.prospects(wanted.target).any(would_do_better);
    (!is_worth_waiting).then_some(best.id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, node, shadow};
    use crate::node::message::NodeState;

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
            let wanted = Wanted { target: None, version: 100, connected: false, may_wait, awaits_priority: false };
            assert_eq!(caught_up(&fixture.field(), wanted), expected, "{other:?}");
        }
    }

    #[test]
    fn a_higher_priority_does_not_lose_by_answering_a_moment_later() {
        for (priority, awaits_priority, expected) in
            [(200, true, None), (200, false, Some(node(1))), (100, true, Some(node(1)))]
        {
            let mut fixture = Fixture::new();
            fixture.hear(1, NodeState { priority: 100, ..follower(100, 0) });
            fixture.hear(2, NodeState { priority, ..follower(99, 0) });
            let wanted = Wanted { target: None, version: 100, connected: false, may_wait: true, awaits_priority };
            assert_eq!(caught_up(&fixture.field(), wanted), expected, "priority {priority}");
        }
    }
}
