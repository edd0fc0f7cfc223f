//! May this node stand? It must be fit, have nothing to wait for, and know of no better node.

use super::defects;
use super::peers::Peer;
use super::ranking::{self, rank};
use super::restore;
use super::role::{Leaderless, PreCandidate};
use super::view::View;
use crate::node::event::NodeRef;
use crate::node::history::{Cause, Timeline};
use crate::node::message::{NodeState, Readiness};
use crate::node::obstacle::{Obstacle, Refusal, Wait};
use crate::node::params::{FOLLOWER_CONTACT_TIMEOUT, Kind, NodeId};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::ServerState;
use crate::time::{Time, ms};
use std::time::Duration;

/// A node that is present but still reading its disk is awaited this many start-up waits, or while that advances.
const SLOW_DISK_FACTOR: u32 = 6;
/// Silent peers may be upstream's, and only a real vote finds those. This keeps such votes rare.
const UNANSWERED_PAUSE: Duration = ms(5000);

pub fn may_stand(view: &View, leaderless: &Leaderless) -> bool {
    view.own.contends()
        && view.now >= earliest_candidacy(leaderless)
        && ranking::better_node(view, view.me(), view.own).is_none()
        && ranking::awaited_rival(view).is_none()
}

pub fn earliest_candidacy(leaderless: &Leaderless) -> Time {
    leaderless.stand_after + if leaderless.unanswered { UNANSWERED_PAUSE } else { Duration::ZERO }
}

pub fn has_pre_votes(view: &View, asking: &PreCandidate) -> bool {
    let would_vote = |peer: &&Peer| {
        let granted_at = asking.pre_votes.get(peer.id()).and_then(Result::ok);
        view.now.is_within(view.timing().contact_timeout(), granted_at)
            || view.legacy.assumes_pre_vote(view.now, asking.leaderless.since, peer)
    };
    (1 + view.peers.iter().filter(would_vote).count() >= view.membership.quorum()).unless_off(Rule::PreVote, true)
}

/// Why this node is unfit to lead, if it is.
pub fn obstacle(view: &View) -> Option<Obstacle> {
    let service = view.service;
    let others_have_data = || view.in_contact().any(|(_, state)| state.version() > 0);
    if !view.membership.includes_me() && !view.stopping {
        Some(Obstacle::NotMember)
    } else if service.obstacle.is_some() {
        service.obstacle
    } else if service.promoted && !view.is_incumbent() {
        Some(Obstacle::Demoting)
    } else if view.freshness.own_copy().is_backup(&service.server) && !view.own.ignores_floor {
        Some(Obstacle::HoldsBackup)
    } else if let Err(obstacle) = admits(view, view.me(), view.own) {
        Some(obstacle)
    } else if !service.address_gone && !view.is_incumbent() && view.role.as_leader().is_none() {
        Some(Obstacle::AddressStuck)
    } else if view.own.kind == Kind::Metadata && view.own.version() == 0 && others_have_data() {
        Some(Obstacle::NoMetadata)
    } else if let Some(ip) = defects::missing_floating_ip(view) {
        Some(Obstacle::OtherFloatingIp(ip))
    } else {
        defects::is_cut_off(view).then_some(Obstacle::CutOff)
    }
}

/// What any voter can hold against a node. The last leader may resume where others may not start.
pub fn admits(view: &View, node: NodeId, state: &NodeState) -> Result<(), Obstacle> {
    let resumes = if node == view.me() { view.is_incumbent() } else { view.freshness.history().leader() == Some(node) };
    if view.admin.is_paused() && !resumes {
        Err(Obstacle::Paused)
    } else if view.admin.is_drained(node) && !resumes {
        Err(Obstacle::Drained)
    } else if restore::restorer(view).is_some_and(|restorer| restorer != node || !state.ignores_floor) {
        Err(Obstacle::Restoring)
    } else if state.ignores_floor || state.kind == Kind::Plain || (resumes && state.readiness == Readiness::Leading) {
        Ok(())
    } else if let Some((_, restart)) = view.restart() {
        view.freshness.check_copy_during(restart, node, state)
    } else {
        view.freshness.check_copy(node, state)
    }
}

pub fn readiness(view: &View) -> Readiness {
    if view.role.lease().is_some() {
        return Readiness::Leading;
    }
    if let Some(follower) = view.role.as_follower() {
        let has_read = follower.handover.is_some_and(|handover| view.service.read_at >= Some(handover.heard));
        return if has_read { Readiness::FollowingHandover } else { Readiness::Following };
    }
    match wait(view) {
        Some(Wait::NoMajority { .. }) => Readiness::Isolated,
        Some(_) => Readiness::Waiting,
        None => Readiness::Ready,
    }
}

/// What a node with no leader has to wait for, other than fitness or a better node.
pub fn wait(view: &View) -> Option<Wait> {
    let (own, history) = (view.own, view.freshness.history());
    let (present, needed) = (voters_present(view), view.membership.quorum());
    // An operator's `promote` or `restore` ends the waits for nodes that may have more data.
    let waits_for_copies = own.kind == Kind::Metadata && view.admin.promote_command_at().is_none() && !own.restoring;
    let copied_a_master = history.served && history.takeover.is_some() && own.timeline == history.timeline;
    if present < needed {
        Some(Wait::NoMajority { present, members: view.membership.members().len(), needed })
    } else if let Err(refusal) = view.leases.may_back_self(view.now) {
        Some(if let Refusal::Promised(to) = refusal {
            Wait::Promised(view.membership.node_ref(to))
        } else {
            Wait::JustStarted
        })
    } else if let Some(leader) = unfenced_leader(view) {
        Some(Wait::Fence(view.membership.node_ref(leader)))
    } else if own.state_lost && own.kind != Kind::Plain && !own.ignores_floor {
        Some(Wait::StateLost)
    } else if !own.may_contend() {
        // Its peers need not wait for a node that won't stand anyway.
        None
    } else if view.legacy.leader_may_linger(view.now) {
        Some(Wait::LegacyGrace)
    } else if waits_for_copies && history.term == 0 && own.server.state == ServerState::Shadow {
        // Some cluster has a master, and this node is not in it yet. Several such nodes, each started with a
        // file that lists them all, could otherwise make a majority and elect a second one.
        Some(Wait::MasterElsewhere)
    } else if let Some(leader) = awaited_master(view).filter(|_| waits_for_copies) {
        Some(Wait::LoadedMaster(view.membership.node_ref(leader)))
    } else if !own.settled {
        Some(Wait::Settling)
    } else if waits_for_copies && !own.past_cold_start.unless_off(Rule::ColdStart, true) {
        first_missing_copy(view).map(Wait::ColdStart)
    } else if waits_for_copies && own.server.new && history.floor == 0 && !copied_a_master {
        first_missing_copy(view).map(Wait::NewFilesystem)
    } else {
        None
    }
}

pub fn is_present(view: &View, peer: &Peer) -> bool {
    let timeout = view.timing().contact_timeout();
    // Just after the leader has gone, the other followers have had no time to speak up.
    let was_a_follower = view.role.leaderless().is_some_and(|leaderless| {
        leaderless.former_leader != Some(peer.id())
            && view.now < leaderless.since + timeout
            && peer.heard_within(view.now, FOLLOWER_CONTACT_TIMEOUT)
    });
    peer.heard_within(view.now, timeout) || was_a_follower
}

pub fn voters_present(view: &View) -> usize {
    1 + view.peers.iter().filter(|peer| view.legacy.assumes_present(peer) || is_present(view, peer)).count()
}

/// The last leader, if it is in reach and says that the floating IP may still lead to it.
pub fn unfenced_leader(view: &View) -> Option<NodeId> {
    let leader = view.freshness.history().leader()?;
    let state = view.peers.get(leader)?.state_within(view.now, view.timing().promise)?;
    state.fencing.unless_off(Rule::AwaitFence, false).then_some(leader)
}

/// The leader that has just fallen silent, if this node would have to load its own copy first. Waiting as long
/// as the server has been at that already at most doubles the outage, and may spare nearly all of it.
fn awaited_master(view: &View) -> Option<NodeId> {
    let leaderless = view.role.leaderless().filter(|leaderless| leaderless.cause == Cause::LeaderSilent)?;
    let leader = leaderless.former_leader.filter(|_| view.freshness.history().served)?;
    let wait = leaderless.since.since(view.service.unloaded_since?).min(view.timing().startup_wait);
    let own = view.freshness.ranking_version(view.own);
    // Meanwhile the floor would pass a copy that lacks anything, and a worse one would stop yielding to this.
    let would_do_harm = own < Some(view.freshness.newest())
        || view.in_contact().any(|(node, state)| match state.obstacle {
            Some(_) => node == leader,
            None => view.freshness.ranking_version(state) < own,
        });
    (view.now < leaderless.since + wait && !would_do_harm).then_some(leader)
}

/// The version was read after the last leader went, and no longer moves.
pub fn version_is_settled(view: &View) -> bool {
    let hears_a_leader = view.role.leaderless().is_some_and(|leaderless| leaderless.unbacked_leader.is_some());
    !hears_a_leader && view.service.steady && view.service.read_at >= Some(view.leaderless_since())
}

/// The first member that may hold data and has not said how much.
fn first_missing_copy(view: &View) -> Option<NodeRef> {
    let timeout = view.timing().contact_timeout().max(view.timing().election_max);
    let has_told = |peer: &Peer| peer.heard_within(view.now, timeout) && peer.version().is_some();
    let silent = view.peers.iter().find(|peer| peer.may_hold_data() && !has_told(peer));
    let unresolved = view.membership.first_unresolved().map(NodeRef::Member);
    unresolved.or(silent.map(|peer| view.membership.node_ref(peer.id())))
}

/// Whether the wait for missing nodes after a restart of all is over. It runs from `majority_since`.
pub fn cold_start_is_over(view: &View, majority_since: Option<Time>) -> bool {
    let everyone = || view.in_contact().map(|(_, state)| state).chain([view.own]);
    let reading = || everyone().filter(|state| state.obstacle == Some(Obstacle::NoVersion));
    let wait = view.timing().startup_wait * if reading().next().is_some() { SLOW_DISK_FACTOR } else { 1 };
    let has_waited = majority_since.is_some_and(|since| view.now >= since + wait);
    everyone().any(|state| state.past_cold_start) || (has_waited && !reading().any(|state| state.server.busy))
}

/// Whether this node may stand although its copy is not known to be fresh enough.
pub fn ignores_floor(view: &View) -> bool {
    if view.leader().is_some() {
        false
    } else if view.admin.is_restoring() {
        restore::next_step(view) == Some(restore::Step::Stand)
    } else if view.admin.accepts_loss() {
        true
    } else if view.freshness.own_copy().is_backup(&view.service.server) || !view.freshness.is_whole(view.own) {
        false
    } else if view.own.timeline_lost
        && view.freshness.history().restored_in > 0
        && view.peers.iter().any(Peer::may_hold_data)
    {
        // It ranks by its version alone, and one from before the restore would be the highest.
        false
    } else if view.freshness.state_is_lost() {
        no_copy_has_more(view, view.own.timeline, view.freshness.ranking_version(view.own))
    } else {
        is_best_copy_left(view)
    }
}

/// Every copy is in sight, and none has more than `common_version` or tells of a later master than `timeline`'s that
/// nobody remembers. Then no floor could ask for more.
pub fn no_copy_has_more(view: &View, timeline: Timeline, common_version: Option<u64>) -> bool {
    let copies = view.peers.iter().filter_map(Peer::state).chain([view.own]);
    let has_later_master = view.freshness.forgotten_master(copies) > Some(timeline);
    let own_is_known = view.own.kind != Kind::Metadata || view.own.server.version.is_some();
    let of_peer = |peer: &Peer| peer.state().map_or(peer.version(), |state| view.freshness.ranking_version(state));
    let best = view.peers.iter().map(of_peer).max().flatten().max(view.freshness.ranking_version(view.own));
    (own_is_known && !has_later_master && first_missing_copy(view).is_none() && common_version >= best)
        .unless_off(Rule::LostState, true)
}

/// No copy meets the floor, yet every one is in sight and none is better than this node's.
fn is_best_copy_left(view: &View) -> bool {
    let falls_short = |node, state: &NodeState| {
        let has_data = state.server.state.answers() && state.version() > 0 && !state.server.new;
        has_data && (state.state_lost || view.freshness.check_copy(node, state).is_err())
    };
    let is_no_better = |peer: &Peer| {
        let Some(state) = peer.state_within(view.now, view.timing().contact_timeout()) else { return false };
        let at_rest = !state.readiness.has_leader()
            && !matches!(state.obstacle, Some(Obstacle::Demoting | Obstacle::HoldsBackup));
        at_rest
            && falls_short(peer.id(), state)
            && rank(view, peer.id(), state).data <= rank(view, view.me(), view.own).data
    };
    falls_short(view.me(), view.own)
        && view.membership.first_unresolved().is_none()
        && view.membership.includes_me()
        && view.peers.iter().filter(|peer| peer.may_hold_data()).all(is_no_better)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, Setup, node, shadow};
    use crate::node::request::FlagChange;

    #[test]
    fn what_makes_a_node_unfit() {
        let cases: [(Setup, _); 6] = [
            (|_| {}, None),
            (|f| f.service.obstacle = Some(Obstacle::NoCarrier), Some(Obstacle::NoCarrier)),
            (|f| f.flag(FlagChange::Drain(node(0))), Some(Obstacle::Drained)),
            (|f| f.freshness.require_all_of(101), Some(Obstacle::BelowFloor { has: 100, needs: 101 })),
            (|f| f.service.address_gone = false, Some(Obstacle::AddressStuck)),
            (|f| f.service.promoted = true, Some(Obstacle::Demoting)),
        ];
        for (setup, expected) in cases {
            assert_eq!(obstacle(&Fixture::with(setup).view()), expected);
        }
    }

    #[test]
    fn what_a_node_waits_for() {
        let cases: [(Setup, _); 6] = [
            (|_| {}, None),
            (|f| f.wait(3000), Some(Wait::NoMajority { present: 1, members: 3, needed: 2 })),
            (|f| f.promise_to(1), Some(Wait::Promised(NodeRef::Member(1)))),
            (|f| f.hear(2, NodeState { fencing: true, ..shadow(100) }), Some(Wait::Fence(NodeRef::Member(2)))),
            (|f| f.own.settled = false, Some(Wait::Settling)),
            (|f| f.own.past_cold_start = false, Some(Wait::ColdStart(NodeRef::Member(2)))),
        ];
        for (setup, expected) in cases {
            assert_eq!(wait(&Fixture::with(setup).view()), expected);
        }
    }

    #[test]
    fn the_floor_gives_way_only_to_the_best_of_all_copies() {
        for (last_copy, expected) in [(None, false), (Some(100), true), (Some(101), false)] {
            let mut fixture = Fixture::new();
            fixture.freshness.require_all_of(500);
            if let Some(version) = last_copy {
                fixture.hear(2, shadow(version));
            }
            assert_eq!(ignores_floor(&fixture.view()), expected, "{last_copy:?}");
        }
    }
}
