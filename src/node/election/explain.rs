//! Why there is no leader, or why this node can't be it. Only the status and the log use this.

use super::eligibility::wait;
use super::ranking::{awaited_rival, best_copy, better_node};
use super::role::Role;
use super::view::View;
use crate::node::message::Restart;
use crate::node::obstacle::{Obstacle, Reason, Wait};
use crate::node::params::Timing;
use crate::time::Time;

/// `None` for a node with a lease, and for a follower that could take over.
pub fn reason(view: &View) -> Option<Reason> {
    let obstacle = view.own.obstacle;
    match view.role {
        Role::Leader(leader) => return leader.lease.is_none().then_some(Reason::NoLease),
        _ if view.service.fencing => return Some(Reason::Unfit(Obstacle::AddressStuck)),
        _ if let Some((node, Restart::UnderWay { .. })) = view.restart() => {
            return Some(Reason::Restarting(view.membership.node_ref(node)));
        }
        Role::Follower(_) if view.own.server.loading.is_some() => return Some(Reason::Loading),
        Role::Follower(_) => return obstacle.map(Reason::Unfit),
        _ => {}
    }
    let nobody_heard = view.peers.iter().next().is_some() && view.peers.iter().all(|peer| peer.heard_at().is_none());
    Some(match (obstacle, wait(view)) {
        (Some(Obstacle::NotMember), _) => Reason::Unfit(Obstacle::NotMember),
        (_, Some(wait @ (Wait::NoMajority { .. } | Wait::Fence(_) | Wait::StateLost))) => Reason::Waiting(wait),
        // Peers that may be upstream's count as present, so this is as near as it comes to no majority.
        (None | Some(Obstacle::Elector), None | Some(Wait::Settling | Wait::ColdStart(_) | Wait::NewFilesystem(_)))
            if nobody_heard =>
        {
            Reason::Unanswered
        }
        (Some(Obstacle::Elector), _) => best_is_unfit(view).unwrap_or(Reason::Electing),
        (Some(obstacle), _) if needs_an_operator(view, obstacle) => Reason::NoFreshCopy(None, obstacle),
        (Some(obstacle), _) => Reason::Unfit(obstacle),
        (None, Some(wait)) => Reason::Waiting(wait),
        (None, None) => not_elected_yet(view).unwrap_or(Reason::Electing),
    })
}

fn best_is_unfit(view: &View) -> Option<Reason> {
    let best = best_copy(view)?;
    let (node, obstacle) = (view.membership.node_ref(best), view.peers.get(best)?.state()?.obstacle?);
    Some(if needs_an_operator(view, obstacle) {
        Reason::NoFreshCopy(Some(node), obstacle)
    } else {
        Reason::BestIsUnfit(node, obstacle)
    })
}

/// Giving up changes is advised only where waiting would not do.
fn needs_an_operator(view: &View, obstacle: Obstacle) -> bool {
    obstacle.is_about_freshness() && !view.reachable().any(|(_, state)| state.obstacle.is_none_or(Obstacle::is_passing))
}

/// For a node that is fit and ready.
fn not_elected_yet(view: &View) -> Option<Reason> {
    let node_ref = |id| view.membership.node_ref(id);
    match view.role {
        Role::Leaderless(leaderless) => {
            let yielding = better_node(view, view.me(), view.own).map(node_ref).map(Reason::Yielding);
            let awaiting = || awaited_rival(view).map(node_ref).map(Reason::AwaitingRival);
            yielding.or_else(awaiting).or(leaderless.unanswered.then_some(Reason::Unanswered))
        }
        Role::PreCandidate(asking) => view.peers.iter().find_map(|peer| {
            let refusal = asking.pre_votes.get(peer.id())?.err()?;
            Some(Reason::RefusedBy(node_ref(peer.id()), refusal.map_node(node_ref)))
        }),
        _ => None,
    }
}

/// Picks the reasons to log: each once, and only if it lasts longer than an ordinary election.
pub struct ReasonLog {
    logged: Option<Reason>,
    /// About when the reason stopped being the logged one.
    differs_since: Time,
    differs: bool,
}

impl ReasonLog {
    pub fn new(now: Time) -> ReasonLog {
        ReasonLog { logged: None, differs_since: now, differs: false }
    }

    pub fn deadline(&self, timing: &Timing) -> Option<Time> {
        self.differs.then(|| self.differs_since + timing.rival_timeout())
    }

    /// Returns the reason if it is to be logged now.
    pub fn observe(&mut self, now: Time, timing: &Timing, reason: Option<Reason>) -> Option<Reason> {
        self.differs = match (reason, self.logged) {
            (Some(reason), Some(logged)) => !reason.is_like(logged),
            _ => reason != self.logged,
        };
        if !self.differs {
            // The next look is about a heartbeat away.
            self.differs_since = now + timing.heartbeat;
        }
        if self.deadline(timing).is_none_or(|deadline| now < deadline) {
            return None;
        }
        *self = ReasonLog { logged: reason, ..ReasonLog::new(now) };
        reason
    }
}
