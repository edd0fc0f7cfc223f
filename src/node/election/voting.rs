//! Does this node back that one?
//!
//! These are the verdicts of policy. Whatever they say, `LeaseBook::grant` has the last word.

use super::state::Election;
use crate::node::copy::last_resort::no_copy_has_more;
use crate::node::fitness::obstacle::Refusal;
use crate::node::params::{Kind, NodeId};
use crate::node::rule::{Rule, UnlessOff};

impl Election {
    /// The answer to a pre-vote, and to a vote but for its term.
    pub(super) fn judge_candidate(&self, node: NodeId) -> Result<(), Refusal> {
        self.leases.may_back(self.now, node, self.service.address_gone)?;
        let field = self.field();
        let candidate = field.get(node).ok_or(Refusal::Unsettled)?;
        candidate.admitted.map_err(Refusal::Unfit)?;
        let state = &candidate.state;
        let needs_a_floor = state.kind != Kind::Plain && !state.ignores_floor;
        let unbacked_leader = self.role.leaderless().and_then(|leaderless| leaderless.unbacked_leader);
        if self.legacy.leader_may_linger(self.now) {
            Err(Refusal::LegacyGrace)
        } else if self.unfenced_leader().is_some_and(|leader| leader != node) {
            Err(Refusal::FenceUnconfirmed)
        } else if needs_a_floor
            && self.freshness.state_is_lost()
            && !no_copy_has_more(&field, &self.freshness, state.timeline, candidate.common_version())
        {
            Err(Refusal::StateLost)
        } else if unbacked_leader.is_some_and(|(leader, _)| leader != node)
            || field.deserves_wait(&field.me, candidate, Some(field.leaderless_since))
        {
            Err(Refusal::Unsettled)
        } else {
            field.better_than(candidate).map_or(Ok(()), |better| Err(Refusal::Outranked(better)))
        }
    }

    pub(super) fn judge_heartbeat(&self, leader: NodeId, term: u64) -> Result<(), Refusal> {
        // The word of a leader with a lease would have made up for the lost file. So this leader has none, and may
        // be an old one whose successor only that file knew of.
        let may_be_replaced = self.freshness.state_is_lost() && self.term.voted_for() != Some(leader);
        if term < self.term.number() {
            Err(Refusal::OldTerm)
        } else if may_be_replaced.unless_off(Rule::LostState, false) {
            Err(Refusal::StateLost)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fitness::obstacle::Obstacle;
    use crate::node::fixture::{Fixture, Setup, node, shadow};
    use crate::node::message::{NodeState, Readiness};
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
            assert_eq!(fixture.judge_candidate(node(1)), expected, "case {place}");
        }
    }
}
