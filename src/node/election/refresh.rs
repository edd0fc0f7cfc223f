//! Restarting a shadow so that it knows every mount's session.
//!
//! A server reads the sessions only when it starts. A mount that a new master doesn't know gets a
//! new session, and can no longer release its locks. The leader gives the orders, so that only one
//! shadow is ever away.

use super::plan::Plan;
use super::successor::standbys;
use super::view::View;
use crate::node::fitness::Disk;
use crate::node::message::{NodeState, RefreshOrder};
use crate::node::obstacle::Obstacle;
use crate::node::params::NodeId;
use crate::node::request::RefreshStage;
use crate::node::status::ServerState;
use crate::time::Time;
use std::cmp::Reverse;
use std::time::Duration;

/// The rest after a refresh, in multiples of its length: a shadow then spends 2% of its time reloading.
const REST_FACTOR: u32 = 49;
/// Mounts tend to come together, and one refresh should cover them all.
const GATHERING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Refreshes {
    current: Option<Refresh>,
    /// No refresh begins unasked before then.
    rest_until: Time,
    /// The handover that is planned has had its one refresh.
    plan_is_served: bool,
}

#[derive(Clone, Copy)]
struct Refresh {
    order: RefreshOrder,
    version: u64,
    progress_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Begun { node: NodeId, unknown_sessions: u32 },
    Working(NodeId, RefreshStage),
    Done(NodeId, Duration),
    Failed(NodeId),
}

impl Refreshes {
    pub fn new(now: Time) -> Refreshes {
        Refreshes { current: None, rest_until: now + GATHERING_TIME, plan_is_served: false }
    }

    pub fn order(&self) -> Option<RefreshOrder> {
        self.current.map(|refresh| refresh.order)
    }

    /// Whether `plan` has to wait, for the refresh under way or for one that is due.
    pub fn holds_up(&self, view: &View, plan: Plan) -> bool {
        plan.refreshes && !has_bad_disk(view) && (self.current.is_some() || self.due_before(view, plan).is_some())
    }

    pub fn has_served_plan(&self) -> bool {
        self.plan_is_served
    }

    pub fn expect_new_plan(&mut self) {
        self.plan_is_served = false;
    }

    /// The shadow goes on loading, but nobody waits for it.
    pub fn cancel(&mut self, now: Time) {
        if let Some(refresh) = self.current.take() {
            self.rest_until = now + now.since(refresh.order.began).saturating_mul(REST_FACTOR);
        }
    }

    /// Follows the refresh under way, or begins one that is due.
    pub fn advance(&mut self, view: &View, plan: Option<Plan>) -> Option<News> {
        if let Some(refresh) = &mut self.current {
            let news = refresh.observe(view);
            if !matches!(news, News::Working(..)) {
                self.cancel(view.now);
            }
            return Some(news);
        }
        let (node, state) = if let Some(plan) = plan {
            let due = self.due_before(view, plan)?;
            self.plan_is_served = true;
            due
        } else if let Some(due) = due_unasked(view) {
            (view.now >= self.rest_until).then_some(due)?
        } else {
            self.rest_until = self.rest_until.max(view.now + GATHERING_TIME);
            return None;
        };
        let order = RefreshOrder { node, began: view.now };
        self.current = Some(Refresh { order, version: 0, progress_at: view.now });
        Some(News::Begun { node, unknown_sessions: state.unknown_sessions() })
    }

    /// The likely successor, unless one that may be chosen knows every session.
    fn due_before<'a>(&self, view: &View<'a>, plan: Plan) -> Option<(NodeId, &'a NodeState)> {
        let eligible = || standbys(view).filter(|&(node, _)| plan.target.is_none_or(|target| target == node));
        let is_due = plan.refreshes
            && !self.plan_is_served
            && master_can_send(view)
            && eligible().all(|(_, state)| state.unknown_sessions() > 0);
        eligible().max_by_key(|&(node, state)| preference(view, node, state)).filter(|_| is_due)
    }
}

impl Refresh {
    /// Stopping and loading have no time limit, since they grow with the filesystem.
    fn observe(&mut self, view: &View) -> News {
        let node = self.order.node;
        let Some(state) = view.peers.get(node).filter(|peer| view.is_reachable(peer)).and_then(|peer| peer.state())
        else {
            return News::Failed(node);
        };
        let has_reloaded = state.refreshed == Some(self.order.began);
        if has_reloaded && standbys(view).any(|(follower, _)| follower == node) {
            return News::Done(node, view.now.since(self.order.began));
        }
        if is_restarting(state) || (has_reloaded && state.version() > self.version) {
            self.progress_at = view.now;
        }
        self.version = state.version();
        let stalled = view.now >= self.progress_at + view.timing().stall_limit();
        if stalled || matches!(state.obstacle, Some(Obstacle::ServerDead | Obstacle::Stopping)) {
            News::Failed(node)
        } else if has_reloaded {
            News::Working(node, RefreshStage::CatchingUp)
        } else if state.server.is_loading() || state.server.state == ServerState::Silent {
            News::Working(node, RefreshStage::Loading)
        } else {
            News::Working(node, RefreshStage::Restarting)
        }
    }
}

/// A shadow that is restarted has nothing until the master has sent it everything.
fn master_can_send(view: &View) -> bool {
    view.service.promoted && view.own.server.state.answers() && !has_bad_disk(view)
}

fn has_bad_disk(view: &View) -> bool {
    view.own.server.disk.is_some_and(Disk::hinders_loading)
}

fn is_restarting(state: &NodeState) -> bool {
    state.server.is_loading() || state.server.busy || state.obstacle == Some(Obstacle::Demoting)
}

/// It leaves out the version, so that the same shadow is chosen each time and the others stay loaded.
fn preference(view: &View, node: NodeId, state: &NodeState) -> impl Ord + use<> {
    (state.priority, Reverse(view.membership.index_of(node)))
}

/// One shadow that knows every session is enough, and another must stay caught up meanwhile.
fn due_unasked<'a>(view: &View<'a>) -> Option<(NodeId, &'a NodeState)> {
    let is_wanted = view.params.refreshes_sessions && master_can_send(view) && !view.admin.is_paused();
    let is_due = is_wanted
        && standbys(view).all(|(_, state)| state.unknown_sessions() > 0)
        && !view.in_contact().any(|(_, state)| is_restarting(state) || state.server.state == ServerState::Silent);
    if !is_due {
        return None;
    }
    let (node, state) = standbys(view).max_by_key(|&(node, state)| preference(view, node, state))?;
    standbys(view).any(|(other, _)| other != node).then_some((node, state))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node, shadow};
    use crate::node::history::Cause;

    fn lacking(unknown_sessions: Option<u32>) -> NodeState {
        let mut state = shadow(100);
        state.server.unknown_sessions = unknown_sessions;
        state
    }

    /// The leader hears nodes 1 and 2 in these states after so many milliseconds.
    fn advance(fixture: &mut Fixture, refreshes: &mut Refreshes, wait: u64, states: [NodeState; 2]) -> Option<News> {
        fixture.service.promoted = true;
        fixture.wait(wait);
        fixture.hear(1, states[0]);
        fixture.hear(2, states[1]);
        refreshes.advance(&fixture.view(), None)
    }

    fn begun() -> (Fixture, Refreshes) {
        let mut fixture = Fixture::new();
        let mut refreshes = Refreshes::new(fixture.now);
        let both = [lacking(Some(3)); 2];
        assert_eq!(advance(&mut fixture, &mut refreshes, 9999, both), None);
        let news = advance(&mut fixture, &mut refreshes, 1, both);
        assert_eq!(news, Some(News::Begun { node: node(1), unknown_sessions: 3 }));
        (fixture, refreshes)
    }

    #[test]
    fn a_shadow_is_restarted_unasked_only_if_none_will_do_and_another_stands_by() {
        let behind = NodeState { obstacle: Some(Obstacle::BelowFloor { has: 1, needs: 2 }), ..lacking(Some(1)) };
        let cases = [
            (lacking(Some(1)), Some(node(1))),
            (NodeState { priority: 200, ..lacking(Some(1)) }, Some(node(2))),
            (lacking(Some(0)), None),
            (lacking(None), None),
            (behind, None),
        ];
        for (other, expected) in cases {
            let mut fixture = Fixture::new();
            let mut refreshes = Refreshes::new(fixture.now);
            advance(&mut fixture, &mut refreshes, 10_000, [lacking(Some(3)), other]);
            assert_eq!(refreshes.order().map(|order| order.node), expected, "{other:?}");
        }
    }

    #[test]
    fn loading_may_take_any_time_and_earns_a_rest_49_times_as_long() {
        let (mut fixture, mut refreshes) = begun();
        let refreshed = NodeState { refreshed: refreshes.order().map(|order| order.began), ..lacking(Some(1)) };
        let mut loading = lacking(None);
        loading.server.on_disk = true;
        let mut after = |wait, state| advance(&mut fixture, &mut refreshes, wait, [state, lacking(Some(3))]);
        assert_eq!(after(600_000, loading), Some(News::Working(node(1), RefreshStage::Loading)));
        assert_eq!(after(0, refreshed), Some(News::Done(node(1), Duration::from_secs(600))));
        assert_eq!(after(29_399_999, refreshed), None);
        assert_eq!(after(1, refreshed), Some(News::Begun { node: node(1), unknown_sessions: 1 }));
    }

    #[test]
    fn a_shadow_that_never_restarts_is_given_up() {
        let (mut fixture, mut refreshes) = begun();
        let mut after = |wait| advance(&mut fixture, &mut refreshes, wait, [lacking(Some(3)); 2]);
        assert_eq!(after(29_999), Some(News::Working(node(1), RefreshStage::Restarting)));
        assert_eq!(after(1), Some(News::Failed(node(1))));
    }

    #[test]
    fn a_handover_waits_only_for_a_successor_that_lacks_sessions() {
        let mut fixture = Fixture::new();
        let mut refreshes = Refreshes::new(fixture.now);
        advance(&mut fixture, &mut refreshes, 0, [lacking(Some(3)), lacking(Some(0))]);
        let cases = [(Some(1), true, true), (Some(1), false, false), (Some(2), true, false), (None, true, false)];
        for (target, refreshes_first, expected) in cases {
            let plan = Plan { cause: Cause::Switchover, target: target.map(node), refreshes: refreshes_first };
            assert_eq!(refreshes.holds_up(&fixture.view(), plan), expected, "{plan:?}");
        }
    }
}
