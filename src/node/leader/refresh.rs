//! Restarting a shadow so that it knows every mount's session.
//!
//! A server reads the sessions only when it starts. A mount that a new master doesn't know gets a
//! new session, and can no longer release its locks. The leader gives the orders, so that only one
//! shadow is ever away.

use super::plan::Plan;
use crate::node::field::{Contender, Field};
use crate::node::fitness::defect::{Defect, Disk};
use crate::node::fitness::obstacle::Obstacle;
use crate::node::message::{NodeState, RefreshOrder};
use crate::node::params::NodeId;
use crate::node::request::RefreshStage;
use crate::node::status::ServerState;
use crate::time::Time;
use std::time::Duration;

/// The rest after a refresh, in multiples of its length: a shadow then spends 2% of its time reloading.
const REST_FACTOR: u32 = 49;
/// Mounts tend to come together, and one refresh should cover them all.
const GATHERING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Refresh {
    pub order: RefreshOrder,
    version: u64,
    progress_at: Time,
    has_begun: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Working(RefreshStage),
    Done,
    Failed,
    /// The shadow has turned out to be silent before its restart, and another will do.
    CalledOff,
}

impl Refresh {
    pub fn new(now: Time, node: NodeId) -> Refresh {
        Refresh { order: RefreshOrder { node, began: now }, version: 0, progress_at: now, has_begun: false }
    }

    /// Stopping and loading have no time limit, since they grow with the filesystem. `target` is that of a planned move.
    pub fn next_step(&mut self, field: &Field, target: Option<NodeId>) -> Step {
        let Some(Contender { state, .. }) = field.reachable().find(|node| node.id == self.order.node) else {
            return Step::Failed;
        };
        let has_reloaded = state.refreshed == Some(self.order.began);
        if is_restarting(state) || (has_reloaded && state.version() > self.version) {
            self.progress_at = field.now;
        }
        self.version = state.version();
        self.has_begun |= is_restarting(state) || has_reloaded || state.server.on_disk;
        let cannot_load = state.defects.has(Defect::Disk)
            || matches!(state.obstacle, Some(Obstacle::ServerDead | Obstacle::Stopping));
        let is_silent = state.server.state == ServerState::Silent;
        let stalled = field.now >= self.progress_at + field.timing.stall_limit();
        if has_reloaded && field.standbys().any(|node| node.id == self.order.node) {
            Step::Done
        } else if is_silent && !self.has_begun && field.standbys().any(|other| other.suits(target)) {
            Step::CalledOff
        } else if stalled || cannot_load {
            Step::Failed
        } else if has_reloaded {
            Step::Working(RefreshStage::CatchingUp)
        } else if state.server.is_loading() || is_silent {
            Step::Working(RefreshStage::Loading)
        } else {
            Step::Working(RefreshStage::Restarting)
        }
    }
}

/// When the next refresh is due.
pub struct RefreshPace {
    /// None begins unasked before then.
    rest_until: Time,
    /// The handover that is planned has had its one refresh.
    pub plan_is_served: bool,
}

impl RefreshPace {
    pub fn new(now: Time) -> RefreshPace {
        RefreshPace { rest_until: now + GATHERING_TIME, plan_is_served: false }
    }

    pub fn rest_after(&mut self, now: Time, refresh: &Refresh) {
        self.rest_until = now + now.since(refresh.order.began).saturating_mul(REST_FACTOR);
    }

    /// The likely successor, unless one that may be chosen knows every session.
    pub fn due_before<'a>(&self, field: &'a Field, plan: Plan) -> Option<&'a Contender> {
        first_to_refresh(field, plan.target).filter(|_| plan.refreshes && !self.plan_is_served)
    }

    /// One shadow that knows every session is enough, and another must stay caught up meanwhile.
    pub fn due_unasked<'a>(&mut self, field: &'a Field, is_wanted: bool) -> Option<&'a Contender> {
        let is_away = |node: &Contender| is_restarting(&node.state) || node.state.server.state == ServerState::Silent;
        let can_be_spared = field.standbys().count() > 1 && !field.in_contact().any(is_away);
        let due = first_to_refresh(field, None).filter(|_| is_wanted && can_be_spared);
        if due.is_none() {
            self.rest_until = self.rest_until.max(field.now + GATHERING_TIME);
        }
        due.filter(|_| field.now >= self.rest_until)
    }
}

/// The version plays no part, so that the same shadow is chosen each time and the others stay loaded.
fn first_to_refresh(field: &Field, target: Option<NodeId>) -> Option<&Contender> {
    // A reload writes the metadata anew.
    let has_room = |node: &Contender| !node.state.server.disk.is_some_and(Disk::is_fault);
    let eligible = || field.standbys().filter(|node| node.suits(target) && has_room(node));
    let all_lack_sessions = eligible().all(|node| node.state.unknown_sessions() > 0);
    eligible().max_by_key(|node| (node.rank.priority, node.rank.index)).filter(|_| all_lack_sessions)
}

fn is_restarting(state: &NodeState) -> bool {
    state.server.is_loading() || state.server.busy || state.obstacle == Some(Obstacle::Demoting)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::copy::history::Cause;
    use crate::node::fixture::{Fixture, node, shadow};

    fn lacking(unknown_sessions: Option<u32>) -> NodeState {
        let mut state = shadow(100);
        state.server.unknown_sessions = unknown_sessions;
        state
    }

    /// The leader hears node 1 in this state after so many milliseconds, and node 2 lacking three sessions.
    fn after(fixture: &mut Fixture, wait: u64, state: NodeState) -> Field {
        fixture.wait(wait);
        fixture.hear(1, state);
        fixture.hear(2, lacking(Some(3)));
        fixture.field()
    }

    #[test]
    fn a_shadow_is_restarted_unasked_only_if_none_will_do_and_another_stands_by() {
        let behind = NodeState { obstacle: Some(Obstacle::BelowFloor { has: 1, needs: 2 }), ..lacking(Some(1)) };
        let cases = [
            (9999, lacking(Some(1)), None),
            (10_000, lacking(Some(1)), Some(node(1))),
            (10_000, NodeState { priority: 50, ..lacking(Some(1)) }, Some(node(2))),
            (10_000, lacking(Some(0)), None),
            (10_000, lacking(None), None),
            (10_000, behind, None),
        ];
        for (wait, state, expected) in cases {
            let mut fixture = Fixture::new();
            let mut pace = RefreshPace::new(fixture.now);
            let field = after(&mut fixture, wait, state);
            assert_eq!(pace.due_unasked(&field, true).map(|node| node.id), expected, "{state:?}");
        }
    }

    #[test]
    fn loading_may_take_any_time_and_earns_a_rest_49_times_as_long() {
        let fixture = &mut Fixture::new();
        let (mut pace, mut refresh) = (RefreshPace::new(fixture.now), Refresh::new(fixture.now, node(1)));
        let refreshed = NodeState { refreshed: Some(fixture.now), ..lacking(Some(1)) };
        let mut loading = lacking(None);
        loading.server.on_disk = true;
        assert_eq!(refresh.next_step(&after(fixture, 600_000, loading), None), Step::Working(RefreshStage::Loading));
        assert_eq!(refresh.next_step(&after(fixture, 0, refreshed), None), Step::Done);
        pace.rest_after(fixture.now, &refresh);
        let is_due = [29_399_999, 1].map(|wait| pace.due_unasked(&after(fixture, wait, refreshed), true).is_some());
        assert_eq!(is_due, [false, true]);
    }

    #[test]
    fn a_shadow_that_never_restarts_is_given_up() {
        let fixture = &mut Fixture::new();
        let mut refresh = Refresh::new(fixture.now, node(1));
        let steps = [29_999, 1].map(|wait| refresh.next_step(&after(fixture, wait, lacking(Some(3))), None));
        assert_eq!(steps, [Step::Working(RefreshStage::Restarting), Step::Failed]);
    }

    #[test]
    fn a_handover_waits_only_for_a_successor_that_lacks_sessions() {
        let field = after(&mut Fixture::new(), 0, lacking(Some(0)));
        let cases = [(Some(2), true, true), (Some(2), false, false), (Some(1), true, false), (None, true, false)];
        for (target, refreshes, expected) in cases {
            let plan = Plan { cause: Cause::Switchover, target: target.map(node), refreshes };
            assert_eq!(RefreshPace::new(field.now).due_before(&field, plan).is_some(), expected, "{plan:?}");
        }
    }
}
