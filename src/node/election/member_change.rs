//! Whether to make a change of members, and the leader's steps through one.
//!
//! These are decisions only. `Reconfig` keeps the change safe, and `reconfiguring.rs` carries it out.

use super::membership::Move;
use super::peers::Peer;
use super::view::View;
use crate::node::member_list::Change;
use crate::node::params::{FOLLOWER_CONTACT_TIMEOUT, MAX_MEMBERS, NodeId};
use crate::node::request::{AdminError, Progress};
use crate::time::{Time, ms};
use std::time::Duration;

/// For the disks of a majority, and for a new node to answer.
const PREPARATION_LIMIT: Duration = ms(10_000);

#[derive(Clone, Copy)]
pub struct MemberChange {
    change: Change,
    motive: Motive,
    since: Time,
    /// The node to be added follows this leader, and has stored its list.
    learner_is_ready: bool,
    applied: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motive {
    Operator {
        request: u64,
    },
    Files,
    /// The old host is removed once the new one is ready and before it is added, so the two never both count.
    Moved(Move),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// Start sending heartbeats to the node to be added.
    Invite(NodeId),
    Apply(Change),
    End(Progress),
}

impl MemberChange {
    pub fn new(view: &View, change: Change, motive: Motive) -> MemberChange {
        MemberChange { change, motive, since: view.now, learner_is_ready: false, applied: is_in_force(view, change) }
    }

    pub fn change(&self) -> Change {
        self.change
    }

    pub fn motive(&self) -> Motive {
        self.motive
    }

    /// What gives a new host the old one's id. It leaves the majorities as they are, so it needs no commit of its own.
    pub fn swap_into_place(&self, members: &[NodeId]) -> Option<Change> {
        let Motive::Moved(Move { to, place, .. }) = self.motive else { return None };
        members.get(place).filter(|&&other| other != to).map(|&other| Change::Swap(to, other))
    }

    pub fn set_learner_ready(&mut self, ready: bool) {
        self.learner_is_ready = ready;
    }

    pub fn set_applied(&mut self) {
        self.applied = true;
    }

    /// `committed` says that the list in force is on a majority's disks.
    pub fn next_step(&self, view: &View, committed: bool) -> Step {
        if self.applied {
            return if committed { Step::End(Progress::Done) } else { Step::Wait };
        }
        let next = match self.motive {
            Motive::Moved(moved) if view.membership.ids().contains(&moved.from) => Change::Remove(moved.from),
            _ => self.change,
        };
        if let Err(error) = check(view, next) {
            return Step::End(Progress::Refused(error));
        }
        let is_prepared = match (self.change, view.peers.learner()) {
            (Change::Add(node), None) if committed => return Step::Invite(node),
            (Change::Add(_), learner) => {
                let in_contact = |learner: &Peer| learner.heard_within(view.now, view.timing().contact_timeout());
                self.learner_is_ready && learner.is_some_and(in_contact)
            }
            _ => true,
        };
        if committed && is_prepared && keeps_lease(view, next) {
            Step::Apply(next)
        } else if view.now < self.since + PREPARATION_LIMIT {
            Step::Wait
        } else {
            Step::End(Progress::Refused(match view.peers.learner().filter(|_| committed) {
                Some(learner) if learner.heard_at().is_none() => AdminError::LearnerSilent(learner.id()),
                Some(learner) => AdminError::LearnerNotStored(learner.id()),
                None => AdminError::NotStoredOnMajority,
            }))
        }
    }
}

/// Asking again for such a change only confirms that it is final.
fn is_in_force(view: &View, change: Change) -> bool {
    match change {
        Change::Add(node) => view.membership.ids().contains(&node),
        Change::Remove(node) => !view.membership.ids().contains(&node),
        Change::Swap(..) => false,
    }
}

/// Whether a leader may make this change.
pub fn check(view: &View, change: Change) -> Result<(), AdminError> {
    let in_contact = |peer: &Peer| peer.heard_within(view.now, view.timing().contact_timeout());
    if let Some(peer) = view.peers.iter().find(|peer| peer.is_legacy()) {
        return Err(AdminError::LegacyMember(view.name(peer.id())));
    } else if view.membership.digest().is_none() {
        return Err(AdminError::NameUnresolved);
    } else if let Some(peer) = view.peers.iter().find(|peer| in_contact(peer) && view.has_other_list(peer)) {
        return Err(AdminError::OtherMemberList(view.name(peer.id())));
    }
    match change {
        _ if is_in_force(view, change) => Ok(()),
        Change::Add(_) if view.membership.ids().len() == MAX_MEMBERS => Err(AdminError::TooManyMembers),
        Change::Add(node) if node.is_ipv4() != view.me().is_ipv4() => Err(AdminError::MixedFamilies),
        Change::Remove(node) if node == view.me() => Err(AdminError::RemovesLeader),
        Change::Remove(_) if !keeps_lease(view, change) => Err(AdminError::NoMajorityLeft),
        _ => Ok(()),
    }
}

fn keeps_lease(view: &View, change: Change) -> bool {
    let mut list = view.membership.list().clone();
    list.apply(change);
    let lease = view.leases.lease(&list.members, list.members.len() / 2 + 1);
    lease.is_some_and(|lease| lease.until > view.now + view.timing().heartbeat)
}

/// The digests of the lists in all the files that this node knows of.
pub fn file_digests(view: &View) -> Vec<u64> {
    let theirs = view.peers.with_learner().filter_map(|peer| peer.config()?.file_list);
    theirs.chain(view.membership.file_digest()).collect()
}

/// One step toward the list in this node's file, if a majority has been restarted with it.
pub fn asked_by_files(view: &View) -> Option<Change> {
    let membership = view.membership;
    if !membership.file_is_edited() || view.admin.is_paused() {
        return None;
    }
    let agreeing = file_digests(view).into_iter().filter(|&list| Some(list) == membership.file_digest()).count();
    membership.step_toward_file().filter(|_| agreeing >= membership.quorum())
}

/// Whether this node, as leader, is to give a silent member's place to the new host behind its name.
pub fn may_replace(view: &View, moved: Move) -> bool {
    let is_free = view.role.as_leader().is_some_and(|leader| {
        leader.lease.is_some()
            && leader.handover.is_none()
            && leader.member_change.is_none()
            && view.now >= leader.follow_files_after
    });
    is_free && is_silent(view, moved.from)
}

fn is_silent(view: &View, node: NodeId) -> bool {
    !view.peers.get(node).is_some_and(|peer| peer.heard_within(view.now, FOLLOWER_CONTACT_TIMEOUT))
}

/// New hosts with this node's file are a majority by themselves. No old majority can then replace the
/// old hosts, and this node adds no risk by joining the new ones.
pub fn most_have_moved(view: &View) -> bool {
    let is_heard = |node| view.now.is_within(FOLLOWER_CONTACT_TIMEOUT, view.membership.new_host_heard_at(node));
    let moved = view.membership.moves().filter(|moved| is_silent(view, moved.from) && is_heard(moved.to));
    let members = moved.filter(|moved| view.membership.ids().contains(&moved.from));
    view.leader().is_none() && members.count() >= view.membership.quorum().max(view.membership.file_quorum())
}

/// The members to drop, so as to carry on with those whose bits are set in `survivors`.
pub fn abandoned_by_force(view: &View, survivors: u32) -> Result<Vec<NodeId>, AdminError> {
    let survives = |node| view.membership.index_of(node).is_some_and(|index| survivors >> index & 1 == 1);
    let answers = |peer: &Peer| peer.heard_within(view.now, view.timing().promise);
    let answering = view.peers.iter().filter(|peer| answers(peer));
    let has_leader = |peer: &Peer| peer.state().is_some_and(|state| state.readiness.has_leader());
    if view.membership.digest().is_none() {
        return Err(AdminError::NameUnresolved);
    } else if view.leader().is_some()
        || answering.clone().any(has_leader)
        || 1 + answering.count() >= view.membership.quorum()
    {
        return Err(AdminError::MajorityAtWork);
    } else if !survives(view.me()) {
        return Err(AdminError::NotASurvivor);
    }
    match view.peers.iter().find(|peer| survives(peer.id()) != answers(peer)) {
        Some(peer) if answers(peer) => Err(AdminError::StillRunning(view.name(peer.id()))),
        Some(peer) => Err(AdminError::OutOfReach(view.name(peer.id()))),
        None => Ok(view.peers.iter().map(Peer::id).filter(|&node| !survives(node)).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node};

    #[test]
    fn force_needs_exactly_the_nodes_that_answer_and_no_majority() {
        let mut fixture = Fixture::new();
        assert_eq!(abandoned_by_force(&fixture.view(), 0b011), Err(AdminError::MajorityAtWork));
        fixture.wait(400);
        let view = fixture.view();
        assert_eq!(abandoned_by_force(&view, 0b010), Err(AdminError::NotASurvivor));
        assert_eq!(abandoned_by_force(&view, 0b011), Err(AdminError::OutOfReach(view.name(node(1)))));
        assert_eq!(abandoned_by_force(&view, 0b001), Ok(vec![node(1), node(2)]));
    }

    #[test]
    fn a_new_node_is_invited_only_once_the_list_is_committed() {
        let fixture = Fixture::new();
        let view = fixture.view();
        let change = MemberChange::new(&view, Change::Add(node(3)), Motive::Files);
        assert_eq!(
            [false, true].map(|committed| change.next_step(&view, committed)),
            [Step::Wait, Step::Invite(node(3))]
        );
        assert_eq!(check(&view, Change::Remove(node(0))), Err(AdminError::RemovesLeader));
    }
}
