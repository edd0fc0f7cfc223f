//! What is true of every node after every step, whatever it has been sent.

use super::election::role::Role;
use super::election::state::Election;
use super::timers::Timers;
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    AddressNeedsLease,
    LeaseRestsOnPromises,
    LeaseEndWakesTheNode,
    LeaseHolderOwnsTheHistory,
    FollowerHasPromised,
    CandidateVotedForItself,
    LeaderSendsHeartbeats,
    FloorCoversTheLeaders,
    PeersAreTheOtherMembers,
}

/// Returns the first one that is broken.
pub fn check(election: &Election, holds_address: bool, timers: &Timers) -> Result<(), Invariant> {
    let require = |invariant, holds| if holds { Ok(()) } else { Err(invariant) };
    let (me, history) = (election.me(), election.freshness.history());
    require(Invariant::AddressNeedsLease, !holds_address || election.role.lease().is_some())?;
    if let Some(lease) = election.role.lease() {
        let promised = election.leases.lease(election.membership.ids(), election.membership.quorum());
        let is_backed = promised.is_some_and(|promised| promised.until >= lease.until);
        require(Invariant::LeaseRestsOnPromises, is_backed && election.leases.is_promised_to(election.now, me))?;
        require(Invariant::LeaseEndWakesTheNode, election.now < lease.until && timers.next() <= lease.until)?;
        let owns = history.leader() == Some(me) && election.freshness.own_timeline() == history.timeline;
        require(Invariant::LeaseHolderOwnsTheHistory, owns && !election.freshness.state_is_lost())?;
    }
    match &election.role {
        Role::Follower(follower) => {
            require(Invariant::FollowerHasPromised, election.leases.is_promised_to(election.now, follower.leader))?;
        }
        Role::Leaderless(_) | Role::PreCandidate(_) => {}
        Role::Candidate(_) => require(Invariant::CandidateVotedForItself, election.term.voted_for() == Some(me))?,
        Role::Leader(_) => {
            require(Invariant::CandidateVotedForItself, election.term.voted_for() == Some(me))?;
            require(Invariant::LeaderSendsHeartbeats, timers.heartbeat < Time::NEVER)?;
        }
    }
    require(Invariant::FloorCoversTheLeaders, election.freshness.floor() >= history.floor)?;
    let others = election.membership.others();
    require(Invariant::PeersAreTheOtherMembers, others.eq(election.peers.iter().map(|peer| peer.id())))
}
