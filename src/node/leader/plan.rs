//! Every reason to move a working master without loss, other than an operator's switchover.

use crate::node::copy::history::Cause;
use crate::node::field::{Contender, DataRank, Field, Rank};
use crate::node::fitness::defect::{Defect, Defects};
use crate::node::message::NodeState;
use crate::node::params::NodeId;
use crate::node::rule::{Rule, UnlessOff};
use crate::time::{Time, ms};
use std::time::Duration;

/// What held against this node as a follower, such as a command that failed, may not hold now that it is master.
const FIRST_TRY: Duration = ms(1000);
/// Doubles with each try that fails, up to about five minutes.
const RETRY: Duration = ms(5000);
const MAX_RETRY_DOUBLINGS: u32 = 6;

/// A handover that has yet to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub cause: Cause,
    pub target: Option<NodeId>,
    /// A successor that lacks sessions is to be restarted first.
    pub refreshes: bool,
}

#[derive(Default)]
pub struct Planner {
    next_try: Time,
    failed_tries: u32,
    /// A node of higher priority, and since when it has been a standby without a break.
    preferred: Option<(NodeId, Time)>,
}

impl Planner {
    pub fn plan(&self, field: &Field, is_promoted: bool, is_drained: bool) -> Option<Plan> {
        if field.now < self.next_try {
            None
        } else if is_drained && (!is_promoted || field.fit().next().is_some()) {
            Some(Plan { cause: Cause::Drain, target: None, refreshes: true })
        } else {
            escape(field).filter(|_| is_promoted).or_else(|| self.failback(field))
        }
    }

    pub fn note_promotion(&mut self, now: Time) {
        self.next_try = self.next_try.max(now + FIRST_TRY);
    }

    pub fn note_failure(&mut self, now: Time) {
        self.next_try = now + RETRY * 2u32.pow(self.failed_tries.min(MAX_RETRY_DOUBLINGS));
        self.failed_tries = self.failed_tries.saturating_add(1);
    }

    /// For a new reason to move, which the failures of others must not hold up.
    pub fn forget_failures(&mut self) {
        (self.next_try, self.failed_tries) = (Time::ZERO, 0);
    }

    fn failback(&self, field: &Field) -> Option<Plan> {
        let (node, since) = self.preferred?;
        let is_due = field.now >= since + field.timing.failback_delay?;
        is_due.then_some(Plan { cause: Cause::Failback, target: Some(node), refreshes: true })
    }

    /// Keeps track of the node to fail back to. Returns whether that has changed.
    pub fn follow_preference(&mut self, field: &Field, is_promoted: bool, refreshing: Option<NodeId>) -> bool {
        // Neither its hourly dump nor the refresh before a handover is a break.
        let is_dumping = |id| {
            field.in_contact().any(|node| node.id == id && node.state.is_briefly_silent() && node.state.server.busy)
        };
        let known = self.preferred.map(|(node, _)| node);
        let own = &field.me.state;
        let is_preferred = |Contender { state, .. }: &&Contender| {
            state.priority > own.priority
                && state.suspected == Some(Defects::default())
                && (state.has_jobs || !own.has_jobs)
        };
        let best = field.standbys().filter(is_preferred).max_by_key(|node| (node.rank.priority, node.rank.index));
        let preferred = known.filter(|&node| refreshing == Some(node) || is_dumping(node)).or(best.map(|node| node.id));
        let preferred = preferred.filter(|_| is_promoted && field.timing.failback_delay.is_some());
        if preferred != known {
            self.preferred = preferred.map(|node| (node, field.now));
        }
        preferred != known
    }
}

/// To a node that is known to be rid of one of this one's defects, and to have no other.
fn escape(field: &Field) -> Option<Plan> {
    let own = field.me.state.defects;
    let is_better_off = |Contender { id, state, .. }: &&Contender| {
        // A node that has no command would not mend one that fails, nor is a port open because nobody has asked there.
        let unproven = [(Defect::Job, !state.has_jobs), (Defect::ClientPort, !field.answering.contains(id))];
        let unproven = unproven.into_iter().filter(|&(defect, is_unproven)| is_unproven && own.has(defect));
        let theirs = state
            .suspected
            .map(|suspected| suspected.iter().chain(unproven.map(|(defect, _)| defect)).collect::<Defects>());
        theirs.is_some_and(|theirs| theirs.unless_off(Rule::BetterOff, Defects::default()).are_fewer_than(own))
    };
    // A master that has yet to serve clients goes back to the one that did, which is worth waiting for while it loads.
    let is_former = |node: &Contender| field.me.state.awaits.is_some() && field.former_master == Some(node.id);
    if own.has(Defect::Chunkservers) && field.in_contact().any(|node| is_former(node) && node.state.server.is_loading())
    {
        return None;
    }
    // All will have caught up by the time that it matters.
    let rank = |node: &&Contender| (is_former(node), Rank { data: DataRank::CommonVersion(0), ..node.rank });
    let target = field.standbys().filter(is_better_off).max_by_key(rank)?;
    // A restart would take minutes, and this master may be unable to send its metadata.
    Some(Plan { cause: Cause::Degraded, target: Some(target.id), refreshes: false })
}

/// The `successor` has a lasting defect that this node lacks, so as master it would hand straight back.
pub fn would_hand_back(own: &NodeState, successor: &NodeState) -> bool {
    let lasting = successor.defects.iter().filter(|defect| defect.outlasts_promotion()).collect();
    own.suspected.is_some_and(|own| own.are_fewer_than(lasting))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fitness::defect::Defect::*;
    use crate::node::fixture::{Fixture, node, shadow};
    use crate::node::status::ServerState;

    fn suspected_of(defects: &[Defect]) -> NodeState {
        NodeState { suspected: Some(defects.iter().copied().collect()), ..shadow(100) }
    }

    #[test]
    fn a_degraded_master_moves_only_to_a_node_that_is_known_to_be_better_off() {
        let mut disconnected = suspected_of(&[]);
        disconnected.server.state = ServerState::Disconnected;
        let cases: [(&[Defect], _, _); 12] = [
            (&[Job], NodeState { has_jobs: true, ..suspected_of(&[]) }, true),
            (&[Job], suspected_of(&[]), false),
            (&[ClientPort], suspected_of(&[]), false),
            (&[Chunkservers], suspected_of(&[]), true),
            (&[Job, Disk], suspected_of(&[]), true),
            (&[Disk], suspected_of(&[]), true),
            (&[Disk, HealthCheck], suspected_of(&[HealthCheck]), true),
            (&[Disk], suspected_of(&[Disk]), false),
            (&[Disk], suspected_of(&[HealthCheck]), false),
            (&[Disk], NodeState { suspected: None, ..shadow(100) }, false),
            (&[Disk], disconnected, false),
            (&[], suspected_of(&[]), false),
        ];
        for (own, other, moves) in cases {
            let mut fixture = Fixture::new();
            fixture.own.defects = own.iter().copied().collect();
            fixture.hear(1, other);
            assert_eq!(escape(&fixture.field()).and_then(|plan| plan.target), moves.then_some(node(1)), "{own:?}");
        }
    }

    #[test]
    fn a_master_would_return_from_a_node_that_is_worse_off() {
        let cases: [(&[Defect], &[Defect], _); 4] =
            [(&[], &[Disk], true), (&[Disk], &[Disk], false), (&[], &[Job], false), (&[], &[Replication], false)];
        for (own, theirs, returns) in cases {
            let state = NodeState { defects: theirs.iter().copied().collect(), ..shadow(100) };
            assert_eq!(would_hand_back(&suspected_of(own), &state), returns, "{own:?}, {theirs:?}");
        }
    }

    #[test]
    fn failback_needs_a_higher_priority_and_an_unbroken_wait() {
        let preferred = NodeState { priority: 101, ..suspected_of(&[]) };
        let flawed = NodeState { priority: 101, ..suspected_of(&[Disk]) };
        let mut fixture = Fixture::new();
        fixture.params.timing.failback_delay = Some(ms(1000));
        let mut planner = Planner::default();
        let steps = [
            (0, suspected_of(&[]), false),
            (5000, preferred, false),
            (999, flawed, false),
            (1, preferred, false),
            (999, preferred, false),
            (1, preferred, true),
        ];
        for (wait, state, is_due) in steps {
            fixture.wait(wait);
            fixture.hear(1, state);
            planner.follow_preference(&fixture.field(), true, None);
            assert_eq!(planner.failback(&fixture.field()).is_some(), is_due);
        }
    }
}
