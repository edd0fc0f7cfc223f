//! Every reason to move a working master without loss.

use super::ranking::rank;
use super::role::LeaderState;
use super::successor::{fit_followers, standbys};
use super::view::View;
use crate::node::fitness::{Defect, Defects};
use crate::node::history::Cause;
use crate::node::message::NodeState;
use crate::node::params::NodeId;
use crate::node::rule::{Rule, UnlessOff};
use crate::time::Time;
use std::cmp::Reverse;

/// A handover that has yet to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub cause: Cause,
    pub target: Option<NodeId>,
    /// A successor that lacks sessions is to be restarted first.
    pub refreshes: bool,
}

/// A node of higher priority that has been ready without a break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failback {
    pub node: NodeId,
    pub since: Time,
}

pub fn plan(view: &View, leader: &LeaderState) -> Option<Plan> {
    if leader.lease.is_none() || view.admin.is_paused() {
        None
    } else if view.admin.switchover().is_some() || view.now < leader.next_try {
        view.admin.switchover()
    } else {
        drain(view).or_else(|| escape(view)).or_else(|| failback(view, leader.failback?))
    }
}

fn drain(view: &View) -> Option<Plan> {
    let can_go = !view.service.promoted || fit_followers(view).next().is_some();
    (view.admin.is_drained(view.me()) && can_go).then_some(Plan { cause: Cause::Drain, target: None, refreshes: true })
}

/// To a node that is known to be rid of one of this one's defects, and to have no other.
fn escape(view: &View) -> Option<Plan> {
    let is_better_off = |state: &NodeState| {
        // A node that has no command would not mend one that fails.
        let no_job = (view.own.defects.has(Defect::Job) && !state.has_jobs).then_some(Defect::Job);
        let theirs = state.suspected.map(|suspected| Defects(suspected.0 | Defects::from_iter(no_job).0));
        theirs.is_some_and(|theirs| {
            theirs.unless_off(Rule::BetterOff, Defects::default()).are_fewer_than(view.own.defects)
        })
    };
    let better = standbys(view).filter(|(_, state)| view.service.promoted && is_better_off(state));
    let (target, _) = better.max_by_key(|&(node, state)| rank(view, node, state).without_data())?;
    // A restart would take minutes, and this master may be unable to send its metadata.
    Some(Plan { cause: Cause::Degraded, target: Some(target), refreshes: false })
}

/// A master on a node in this state would move back to this one by itself.
pub fn would_return(view: &View, state: &NodeState) -> bool {
    let lasting = state
        .defects
        .iter()
        .filter(|defect| matches!(defect, Defect::Disk | Defect::ClientNetwork | Defect::HealthCheck));
    !view.admin.is_drained(view.me()) && view.own.suspected.is_some_and(|own| own.are_fewer_than(lasting.collect()))
}

fn failback(view: &View, Failback { node, since }: Failback) -> Option<Plan> {
    let is_due = view.now >= since + view.timing().failback_delay?;
    is_due.then_some(Plan { cause: Cause::Failback, target: Some(node), refreshes: true })
}

/// The node to fail back to, given the one that it was until now.
pub fn track_failback(view: &View, known: Option<Failback>) -> Option<Failback> {
    view.timing().failback_delay.filter(|_| view.service.promoted)?;
    // Neither its hourly dump nor the refresh before a handover is a break.
    let is_excused = |known: &Failback| {
        view.refresh_order().is_some_and(|order| order.node == known.node)
            || view.in_contact().any(|(node, state)| node == known.node && state.is_pausing() && state.server.busy)
    };
    if known.as_ref().is_some_and(is_excused) {
        return known;
    }
    let preferred = standbys(view)
        .filter(|(_, state)| state.priority > view.own.priority && state.suspected == Some(Defects::default()))
        .filter(|(_, state)| state.has_jobs || !view.own.has_jobs);
    let (node, _) = preferred.max_by_key(|&(node, state)| (state.priority, Reverse(view.membership.index_of(node))))?;
    Some(known.filter(|known| known.node == node).unwrap_or(Failback { node, since: view.now }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node, shadow};
    use crate::node::fitness::Defect::*;
    use crate::node::status::ServerState;
    use crate::time::ms;

    fn leading() -> Fixture {
        Fixture::with(|fixture| fixture.service.promoted = true)
    }

    fn suspected_of(defects: &[Defect]) -> NodeState {
        NodeState { suspected: Some(defects.iter().copied().collect()), ..shadow(100) }
    }

    #[test]
    fn a_degraded_master_moves_only_to_a_node_that_is_known_to_be_better_off() {
        let mut disconnected = suspected_of(&[]);
        disconnected.server.state = ServerState::Disconnected;
        let cases: [(&[Defect], _, _); 10] = [
            (&[Job], NodeState { has_jobs: true, ..suspected_of(&[]) }, true),
            (&[Job], suspected_of(&[]), false),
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
            let mut fixture = leading();
            fixture.own.defects = own.iter().copied().collect();
            fixture.hear(1, other);
            assert_eq!(escape(&fixture.view()).and_then(|plan| plan.target), moves.then_some(node(1)), "{own:?}");
        }
    }

    #[test]
    fn a_master_would_return_from_a_node_that_is_worse_off() {
        let cases: [(&[Defect], &[Defect], _); 4] =
            [(&[], &[Disk], true), (&[Disk], &[Disk], false), (&[], &[Job], false), (&[], &[Replication], false)];
        for (own, theirs, returns) in cases {
            let mut fixture = leading();
            fixture.own = suspected_of(own);
            let state = NodeState { defects: theirs.iter().copied().collect(), ..shadow(100) };
            assert_eq!(would_return(&fixture.view(), &state), returns, "{own:?}, {theirs:?}");
        }
    }

    #[test]
    fn failback_needs_a_higher_priority_and_an_unbroken_wait() {
        let preferred = NodeState { priority: 101, ..suspected_of(&[]) };
        let flawed = NodeState { priority: 101, ..suspected_of(&[Disk]) };
        let mut fixture = leading();
        fixture.params.timing.failback_delay = Some(ms(1000));
        let mut known = None;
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
            known = track_failback(&fixture.view(), known);
            assert_eq!(known.and_then(|known| failback(&fixture.view(), known)).is_some(), is_due);
        }
    }
}
