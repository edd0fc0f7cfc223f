//! Does this node back that one?
//!
//! These are the verdicts of policy. Whatever they say, `LeaseBook::grant` has the last word.

use super::eligibility::{admits, no_copy_has_more, unfenced_leader};
use super::ranking::{better_node, deserves_wait};
use super::view::View;
use crate::node::history::Timeline;
use crate::node::message::{Message, NodeState};
use crate::node::obstacle::Refusal;
use crate::node::params::{Kind, NodeId};
use crate::node::rule::{Rule, UnlessOff};

/// Nobody with an older member list gets any backing.
pub fn check_list(view: &View, message: &Message) -> Result<(), Refusal> {
    if view.membership.reconfig().may_back(message.list_held.version) { Ok(()) } else { Err(Refusal::OldList) }
}

/// The answer to a pre-vote, and to a vote but for its term.
pub fn judge_candidate(view: &View, candidate: NodeId, state: &NodeState) -> Result<(), Refusal> {
    view.leases.may_back(view.now, candidate, view.service.address_gone)?;
    admits(view, candidate, state).map_err(Refusal::Unfit)?;
    if view.legacy.leader_may_linger(view.now) {
        return Err(Refusal::LegacyGrace);
    }
    if unfenced_leader(view).is_some_and(|leader| leader != candidate) {
        return Err(Refusal::FenceUnconfirmed);
    }
    if state.kind != Kind::Plain && !state.ignores_floor {
        check_lost_state(view, state.timeline, view.freshness.ranking_version(state))?;
    }
    let unbacked_leader = view.role.leaderless().and_then(|leaderless| leaderless.unbacked_leader);
    if unbacked_leader.is_some_and(|(leader, _)| leader != candidate)
        || deserves_wait(view, (view.me(), view.own), (candidate, state), Some(view.leaderless_since()))
    {
        return Err(Refusal::Unsettled);
    }
    better_node(view, candidate, state).map_or(Ok(()), |better| Err(Refusal::Outranked(better)))
}

/// A node that has lost its floor backs only a copy that no floor could have refused.
pub fn check_lost_state(view: &View, timeline: Timeline, common_version: Option<u64>) -> Result<(), Refusal> {
    if view.freshness.state_is_lost() && !no_copy_has_more(view, timeline, common_version) {
        Err(Refusal::StateLost)
    } else {
        Ok(())
    }
}

pub fn judge_heartbeat(view: &View, leader: NodeId, term: u64) -> Result<(), Refusal> {
    // A leader that has its lease has just restored this node's state. So this one has none, and may be an old
    // leader whose successor only the lost file knew of.
    let may_be_replaced = view.freshness.state_is_lost() && view.term.voted_for() != Some(leader);
    if term < view.term.number() {
        Err(Refusal::OldTerm)
    } else if may_be_replaced.unless_off(Rule::LostState, false) {
        Err(Refusal::StateLost)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, Setup, node, shadow};
    use crate::node::message::Readiness;
    use crate::node::obstacle::Obstacle;
    use crate::node::request::FlagChange;

    #[test]
    fn how_node_zero_at_version_100_answers_node_one() {
        let cases: [(Setup, u64, _); 11] = [
            (|_| {}, 101, Ok(())),
            (|_| {}, 100, Err(Refusal::Outranked(node(0)))),
            (|f| f.wait(1800), 100, Ok(())),
            (|f| f.hear(2, shadow(102)), 101, Err(Refusal::Outranked(node(2)))),
            (|f| f.promise_to(2), 101, Err(Refusal::Promised(node(2)))),
            (|f| f.flag(FlagChange::Pause), 101, Err(Refusal::Unfit(Obstacle::Paused))),
            (
                |f| f.freshness.require_all_of(102),
                101,
                Err(Refusal::Unfit(Obstacle::BelowFloor { has: 101, needs: 102 })),
            ),
            (|f| f.hear(2, NodeState { fencing: true, ..shadow(100) }), 101, Err(Refusal::FenceUnconfirmed)),
            (|f| f.own.readiness = Readiness::Waiting, 101, Err(Refusal::Unsettled)),
            (|f| f.lose_state(), 101, Err(Refusal::StateLost)),
            (|f| f.lose_state_and_hear(2, shadow(100)), 101, Ok(())),
        ];
        for (place, (setup, version, expected)) in cases.into_iter().enumerate() {
            let mut fixture = Fixture::with(setup);
            fixture.hear(1, shadow(version));
            assert_eq!(judge_candidate(&fixture.view(), node(1), &shadow(version)), expected, "case {place}");
        }
    }
}
