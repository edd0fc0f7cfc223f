//! May this node stand? It must be fit, have nothing to wait for, and know of no better node.

use super::role::{Leaderless, PreCandidate};
use super::state::Election;
use super::{restore, waits};
use crate::node::copy::history::Cause;
use crate::node::copy::last_resort;
use crate::node::field::Field;
use crate::node::fitness::obstacle::{Obstacle, Refusal, Wait};
use crate::node::members::peers::Peer;
use crate::node::message::Readiness;
use crate::node::params::Kind;
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::ServerState;

impl Election {
    pub(super) fn may_stand(&self, leaderless: &Leaderless) -> bool {
        if !self.own.contends() || self.now < leaderless.earliest_candidacy() {
            return false;
        }
        let field = self.field();
        field.better_than(&field.me).is_none() && field.awaited_peer().is_none()
    }

    pub(super) fn has_pre_votes(&self, asking: &PreCandidate) -> bool {
        let would_vote = |peer: &&Peer| {
            let granted_at = asking.pre_votes.get(peer.id()).and_then(Result::ok);
            self.now.is_within(self.timing().contact_timeout(), granted_at)
                || self.legacy.assumes_pre_vote(self.now, asking.leaderless.since, peer)
        };
        (1 + self.peers.iter().filter(would_vote).count() >= self.membership.quorum()).unless_off(Rule::PreVote, true)
    }

    /// Why this node is unfit to lead, if it is.
    pub(super) fn obstacle(&self, field: &Field) -> Option<Obstacle> {
        let (own, service) = (&self.own, &self.service);
        if !self.membership.includes_me() && !self.stopping {
            Some(Obstacle::NotMember)
        } else if service.obstacle.is_some() {
            service.obstacle
        } else if service.promoted && !self.is_incumbent() {
            Some(Obstacle::Demoting)
        } else if self.holds_backup() && !own.ignores_floor {
            Some(Obstacle::HoldsBackup)
        } else if let Err(obstacle) = self.admits(self.me(), own) {
            Some(obstacle)
        } else if !service.address_gone && !self.is_incumbent() && self.role.as_leader().is_none() {
            Some(Obstacle::AddressStuck)
        } else if own.kind == Kind::Metadata
            && own.version() == 0
            && (own.server.on_disk || field.in_contact().any(|node| node.state.version() > 0))
        {
            Some(Obstacle::NoMetadata)
        } else if let Some(ip) = self.missing_floating_ip() {
            Some(Obstacle::OtherFloatingIp(ip))
        } else {
            self.is_cut_off(field).then_some(Obstacle::CutOff)
        }
    }

    /// Whether this node may stand although its copy is not known to be fresh enough.
    pub(super) fn ignores_floor(&self, field: &Field) -> bool {
        if self.leader().is_some() {
            false
        } else if self.admin.is_restoring() {
            self.restore_step() == Some(restore::Step::Stand)
        } else if self.admin.accepts_loss() {
            true
        } else {
            self.membership.includes_me()
                && !self.holds_backup()
                && last_resort::may_ignore_floor(field, &self.freshness)
        }
    }

    pub(super) fn readiness(&self, field: &Field) -> Readiness {
        if self.role.lease().is_some() {
            return Readiness::Leading;
        }
        if let Some(follower) = self.role.as_follower() {
            let has_read = follower.handover.is_some_and(|handover| self.service.read_at >= Some(handover.heard));
            return if has_read { Readiness::FollowingHandover } else { Readiness::Following };
        }
        match self.awaited(field) {
            Some(Wait::NoMajority { .. }) => Readiness::Isolated,
            Some(_) => Readiness::Waiting,
            None => Readiness::Ready,
        }
    }

    /// What a node with no leader has to wait for, other than fitness or a better node.
    pub(super) fn awaited(&self, field: &Field) -> Option<Wait> {
        let (own, history) = (&self.own, self.freshness.history());
        let (present, needed) = (self.voters_present(), self.membership.quorum());
        // An operator's `promote` or `restore` ends the waits for nodes that may have more data.
        let waits_for_copies =
            own.kind == Kind::Metadata && self.admin.promote_command_at().is_none() && !own.restoring;
        let copied_a_master = history.served && history.takeover.is_some() && own.timeline == history.timeline;
        let fell_silent = self.role.leaderless().filter(|leaderless| leaderless.cause == Cause::LeaderSilent);
        if present < needed {
            Some(Wait::NoMajority { present, members: self.membership.members().len(), needed })
        } else if let Err(refusal) = self.leases.may_back_self(self.now) {
            Some(if let Refusal::Promised(to) = refusal {
                Wait::Promised(self.membership.node_ref(to))
            } else {
                Wait::JustStarted
            })
        } else if let Some(leader) = self.unfenced_leader() {
            Some(Wait::Fence(self.membership.node_ref(leader)))
        } else if waits_for_copies && self.freshness.seems_new() && own.server.state == ServerState::Shadow {
            // Some cluster has a master, and this node is not in it yet. Several such nodes, each started with a
            // file that lists them all, could otherwise make a majority and elect a second one.
            Some(Wait::MasterElsewhere)
        } else if own.state_lost && own.kind != Kind::Plain && !own.ignores_floor {
            Some(Wait::StateLost)
        } else if !own.may_contend() {
            // Its peers need not wait for a node that won't stand anyway.
            None
        } else if self.legacy.leader_may_linger(self.now) {
            Some(Wait::LegacyGrace)
        } else if waits_for_copies
            && history.served
            && let Some(master) = fell_silent.and_then(|leaderless| leaderless.former_leader)
            && let Some(unloaded_since) = self.service.unloaded_since
            && waits::awaits_master(field, master, unloaded_since, self.freshness.newest())
        {
            Some(Wait::LoadedMaster(self.membership.node_ref(master)))
        } else if !own.settled {
            Some(Wait::Settling)
        } else if waits_for_copies && !own.past_cold_start.unless_off(Rule::ColdStart, true) {
            field.missing_copy.map(Wait::ColdStart)
        } else if waits_for_copies && own.server.new && history.floor == 0 && !copied_a_master {
            field.missing_copy.map(Wait::NewFilesystem)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, Setup, node, shadow};
    use crate::node::message::NodeState;
    use crate::node::params::NodeRef;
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
            let fixture = Fixture::with(setup);
            assert_eq!(fixture.obstacle(&fixture.field()), expected);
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
            let fixture = Fixture::with(setup);
            assert_eq!(fixture.awaited(&fixture.field()), expected);
        }
    }
}
