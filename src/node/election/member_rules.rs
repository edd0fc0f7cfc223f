//! Which changes of members may be made, and which the files and the names ask for.

use super::state::Election;
use crate::node::members::list::Change;
use crate::node::members::membership::Move;
use crate::node::members::peers::Peer;
use crate::node::params::{FOLLOWER_CONTACT_TIMEOUT, MAX_MEMBERS, NodeId};
use crate::node::request::AdminError;

impl Election {
    /// Whether this node, as leader, may make this change.
    pub(super) fn check_own_change(&self, change: Change) -> Result<(), AdminError> {
        self.check_change(change)?;
        match change {
            Change::Remove(node) if node == self.me() => Err(AdminError::RemovesLeader),
            Change::Remove(node) if self.membership.ids().contains(&node) && !self.keeps_lease(change) => {
                Err(AdminError::NoMajorityLeft)
            }
            _ => Ok(()),
        }
    }

    /// Whether any leader may.
    pub(super) fn check_change(&self, change: Change) -> Result<(), AdminError> {
        let in_contact = |peer: &Peer| peer.heard_within(self.now, self.timing().contact_timeout());
        if let Some(peer) = self.peers.iter().find(|peer| peer.is_legacy()) {
            return Err(AdminError::LegacyMember(self.name(peer.id())));
        } else if self.membership.digest().is_none() {
            return Err(AdminError::NameUnresolved);
        } else if let Some(peer) = self.peers.iter().find(|peer| in_contact(peer) && self.has_other_list(peer)) {
            return Err(AdminError::OtherMemberList(self.name(peer.id())));
        }
        match change {
            _ if change.is_in_force(self.membership.ids()) => Ok(()),
            Change::Add(_) if self.membership.ids().len() == MAX_MEMBERS => Err(AdminError::TooManyMembers),
            Change::Add(node) if node.is_ipv4() != self.me().is_ipv4() => Err(AdminError::MixedFamilies),
            _ => Ok(()),
        }
    }

    pub(super) fn keeps_lease(&self, change: Change) -> bool {
        let mut list = self.membership.list().clone();
        list.apply(change);
        let lease = self.leases.lease(&list.members, list.members.len() / 2 + 1);
        lease.is_some_and(|lease| lease.until > self.now + self.timing().heartbeat)
    }

    /// The digests of the lists in all the files that this node knows of.
    pub(super) fn file_digests(&self) -> Vec<u64> {
        let theirs = self.peers.with_learner().filter_map(|peer| peer.config()?.file_list);
        theirs.chain(self.membership.file_digest()).collect()
    }

    /// One step toward the list in this node's file, if a majority has been restarted with it.
    pub(super) fn asked_by_files(&self) -> Option<Change> {
        let membership = &self.membership;
        if !membership.file_is_edited() || self.admin.is_paused() {
            return None;
        }
        let agreeing = self.file_digests().into_iter().filter(|&list| Some(list) == membership.file_digest()).count();
        membership.step_toward_file().filter(|_| agreeing >= membership.quorum())
    }

    /// Whether this node, as leader, is to give a silent member's place to the new host behind its name.
    pub(super) fn may_replace(&self, moved: Move) -> bool {
        let is_free = self.role.as_leader().is_some_and(|leader| {
            leader.lease.is_some() && leader.operation.may_be_ended() && self.now >= leader.follow_files_after
        });
        is_free && self.is_silent(moved.from)
    }

    fn is_silent(&self, node: NodeId) -> bool {
        !self.peers.get(node).is_some_and(|peer| peer.heard_within(self.now, FOLLOWER_CONTACT_TIMEOUT))
    }

    /// New hosts with this node's file are a majority by themselves. No old majority can then replace the
    /// old hosts, and this node adds no risk by joining the new ones.
    pub(super) fn most_have_moved(&self) -> bool {
        let is_heard = |node| self.now.is_within(FOLLOWER_CONTACT_TIMEOUT, self.membership.new_host_heard_at(node));
        let moved = self.membership.moves().filter(|moved| self.is_silent(moved.from) && is_heard(moved.to));
        let members = moved.filter(|moved| self.membership.ids().contains(&moved.from));
        self.leader().is_none() && members.count() >= self.membership.quorum().max(self.membership.file_quorum())
    }

    /// The members to drop, so as to carry on with those whose bits are set in `survivors`.
    pub(super) fn abandoned_by_force(&self, survivors: u32) -> Result<Vec<NodeId>, AdminError> {
        let survives = |node| self.membership.index_of(node).is_some_and(|index| survivors >> index & 1 == 1);
        let answers = |peer: &Peer| peer.heard_within(self.now, self.timing().promise);
        let answering = self.peers.iter().filter(|peer| answers(peer));
        let has_leader = |peer: &Peer| peer.state().is_some_and(|state| state.readiness.has_leader());
        if self.membership.digest().is_none() {
            return Err(AdminError::NameUnresolved);
        } else if self.leader().is_some()
            || answering.clone().any(has_leader)
            || 1 + answering.count() >= self.membership.quorum()
        {
            return Err(AdminError::MajorityAtWork);
        } else if !survives(self.me()) {
            return Err(AdminError::NotASurvivor);
        }
        match self.peers.iter().find(|peer| survives(peer.id()) != answers(peer)) {
            Some(peer) if answers(peer) => Err(AdminError::StillRunning(self.name(peer.id()))),
            Some(peer) => Err(AdminError::OutOfReach(self.name(peer.id()))),
            None => Ok(self.peers.iter().map(Peer::id).filter(|&node| !survives(node)).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, node};

    #[test]
    fn force_needs_exactly_the_nodes_that_answer_and_no_majority() {
        let mut fixture = Fixture::new();
        assert_eq!(fixture.abandoned_by_force(0b011), Err(AdminError::MajorityAtWork));
        fixture.wait(400);
        assert_eq!(fixture.abandoned_by_force(0b010), Err(AdminError::NotASurvivor));
        assert_eq!(fixture.abandoned_by_force(0b011), Err(AdminError::OutOfReach(fixture.name(node(1)))));
        assert_eq!(fixture.abandoned_by_force(0b001), Ok(vec![node(1), node(2)]));
    }

    #[test]
    fn the_leader_does_not_remove_itself() {
        assert_eq!(Fixture::new().check_own_change(Change::Remove(node(0))), Err(AdminError::RemovesLeader));
    }
}
