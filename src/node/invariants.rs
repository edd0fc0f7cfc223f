//! What is true of every node after every step, whatever it has been sent.

use super::election::{Role, View};
use super::timers::{Timer, Timers};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    AddressNeedsLease,
    LeaseRestsOnPromises,
    LeaseEndWakesTheNode,
    LeaseHolderOwnsTheHistory,
    FollowerHasPromised,
    ContenderVotedForItself,
    LeaderSendsHeartbeats,
    FloorCoversTheLeaders,
    PeersAreTheOtherMembers,
}

/// Returns the first one that is broken.
pub fn check(view: &View, holds_address: bool, timers: &Timers) -> Result<(), Invariant> {
    let require = |invariant, holds| if holds { Ok(()) } else { Err(invariant) };
    let (me, history) = (view.me(), view.freshness.history());
    require(Invariant::AddressNeedsLease, !holds_address || view.role.lease().is_some())?;
    if let Some(lease) = view.role.lease() {
        let promised = view.leases.lease(view.membership.ids(), view.membership.quorum());
        let is_backed = promised.is_some_and(|promised| promised.until >= lease.until);
        require(Invariant::LeaseRestsOnPromises, is_backed && view.leases.is_promised_to(view.now, me))?;
        require(Invariant::LeaseEndWakesTheNode, view.now < lease.until && timers.next() <= lease.until)?;
        let owns = history.leader() == Some(me) && view.freshness.own_timeline() == history.timeline;
        require(Invariant::LeaseHolderOwnsTheHistory, owns && !view.freshness.state_is_lost())?;
    }
    match view.role {
        Role::Follower(follower) => {
            require(Invariant::FollowerHasPromised, view.leases.is_promised_to(view.now, follower.leader))?;
        }
        Role::Leaderless(_) | Role::PreCandidate(_) => {}
        Role::Candidate(_) => require(Invariant::ContenderVotedForItself, view.term.voted_for() == Some(me))?,
        Role::Leader(_) => {
            require(Invariant::ContenderVotedForItself, view.term.voted_for() == Some(me))?;
            require(Invariant::LeaderSendsHeartbeats, timers.get(Timer::Heartbeat) < Time::NEVER)?;
        }
    }
    require(Invariant::FloorCoversTheLeaders, view.freshness.floor() >= history.floor)?;
    let others = view.membership.ids().iter().copied().filter(|&id| id != me);
    require(Invariant::PeersAreTheOtherMembers, others.eq(view.peers.iter().map(|peer| peer.id())))
}
