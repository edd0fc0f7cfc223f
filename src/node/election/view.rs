//! All that a node knows at one instant, to be read only. Every decision is a function of this.

use super::admin::AdminRequests;
use super::checks::Checks;
use super::freshness::Freshness;
use super::lease_book::{LeaseBook, usable_part};
use super::legacy::LegacyPeers;
use super::membership::Membership;
use super::peers::{Peer, Peers};
use super::role::Role;
use super::state_file::StateFile;
use super::term::Term;
use crate::node::event::{Disagreement, NodeName};
use crate::node::message::{NodeState, PeerConfig, RefreshOrder, Restart};
use crate::node::obstacle::{Obstacle, Reason};
use crate::node::params::{FOLLOWER_CONTACT_TIMEOUT, Kind, NodeId, Params, Timing};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::ServiceStatus;
use crate::time::{Time, ms, short_millis};
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub now: Time,
    pub started: Time,
    pub params: &'a Params,
    pub term: &'a Term,
    pub role: &'a Role,
    pub leases: &'a LeaseBook,
    pub membership: &'a Membership,
    pub peers: &'a Peers,
    pub freshness: &'a Freshness,
    pub checks: &'a Checks,
    pub admin: &'a AdminRequests,
    pub legacy: &'a LegacyPeers,
    pub state_file: &'a StateFile,
    pub service: &'a ServiceStatus,
    /// What this node tells the others of itself.
    pub own: &'a NodeState,
    pub stopping: bool,
}

impl<'a> View<'a> {
    pub fn me(&self) -> NodeId {
        self.params.me
    }

    pub fn timing(&self) -> &'a Timing {
        &self.params.timing
    }

    /// The node that this one follows, or this one if it has a lease.
    pub fn leader(&self) -> Option<NodeId> {
        self.role.lease().map(|_| self.me()).or(self.role.as_follower().map(|follower| follower.leader))
    }

    pub fn leaders_state(&self) -> Option<&'a NodeState> {
        match self.role.as_follower() {
            Some(follower) => self.peers.get(follower.leader).and_then(Peer::state),
            None => self.role.lease().map(|_| self.own),
        }
    }

    /// The leader has the floating IP, and its server answers as master.
    pub fn has_master(&self) -> bool {
        let state = self.leaders_state();
        let works = |state: &NodeState| state.kind == Kind::Plain || state.server.state.answers();
        self.freshness.history().served && state.is_some_and(|state| works(state) && !state.address_missing)
    }

    /// The version of the master that this node follows.
    pub fn leader_version(&self) -> Option<u64> {
        self.peers.get(self.role.as_follower()?.leader)?.version()
    }

    /// Long ago, for a node that has a leader.
    pub fn leaderless_since(&self) -> Time {
        self.role.leaderless().map_or(Time::ZERO, |leaderless| leaderless.since)
    }

    /// The node that the last leader named.
    pub fn successor(&self) -> Option<NodeId> {
        self.role.leaderless()?.successor
    }

    /// This node's server has been master ever since its promotion, and nobody has been elected since.
    pub fn is_incumbent(&self) -> bool {
        self.service.promoted && self.freshness.history().leader() == Some(self.me())
    }

    /// The final version of this leader's crashed master. A lower one than is known comes from a damaged log.
    pub fn crash_version(&self) -> Option<u64> {
        let has_crashed =
            self.service.fault.is_some() && self.role.lease().is_some() && self.freshness.history().served;
        self.service.crash_version.filter(|&version| has_crashed && version >= self.freshness.newest())
    }

    /// What the last master's node says of its crashed server, while that node is in reach.
    pub fn restart(&self) -> Option<(NodeId, Restart)> {
        let master = self.freshness.history().last_master()?;
        let peer = || self.peers.get(master)?.state_within(self.now, FOLLOWER_CONTACT_TIMEOUT);
        let state = if master == self.me() { self.own } else { peer()? };
        Some((master, state.restart.unless_off(Rule::RestartAfterCrash, None)?))
    }

    /// The restart of a shadow that the leader is waiting for.
    pub fn refresh_order(&self) -> Option<RefreshOrder> {
        match self.role.as_follower() {
            Some(follower) => self.peers.get(follower.leader)?.state()?.refresh,
            None => self.role.as_leader()?.refreshes.order(),
        }
    }

    /// The peers that have spoken just now, as all do during an election and all followers do to their leader.
    ///
    /// Decisions use this, with two exceptions in `eligibility`. A majority is counted by `is_present`, which
    /// allows for followers that have yet to speak up. A reason not to stand, such as an unconfirmed fence,
    /// is believed for longer.
    pub fn in_contact(&self) -> impl Iterator<Item = (NodeId, &'a NodeState)> + use<'a> {
        let (now, timeout) = (self.now, self.timing().contact_timeout());
        self.peers.iter().filter_map(move |peer| Some((peer.id(), peer.state_within(now, timeout)?)))
    }

    /// For reports and long waits, which allow for a few lost messages.
    pub fn is_reachable(&self, peer: &Peer) -> bool {
        let talks_often =
            self.role.as_follower().is_none_or(|follower| follower.leader == peer.id()) && !peer.is_legacy();
        peer.heard_within(self.now, if talks_often { self.timing().promise } else { FOLLOWER_CONTACT_TIMEOUT })
    }

    /// The peers that [`View::is_reachable`], with what each last said.
    pub fn reachable(&self) -> impl Iterator<Item = (NodeId, &'a NodeState)> {
        self.peers.iter().filter(|peer| self.is_reachable(peer)).filter_map(|peer| Some((peer.id(), peer.state()?)))
    }

    pub fn name(&self, id: NodeId) -> NodeName {
        let own = (id == self.me()).then_some(&self.params.name);
        let announced = self.peers.get(id).and_then(Peer::config).map(|config| &config.name);
        let listed = self.membership.index_of(id).map(|index| &self.membership.members()[index].host);
        let name = own.or(announced).or(listed).cloned().unwrap_or_else(|| id.to_string());
        NodeName { node: self.membership.node_ref(id), name }
    }

    pub fn own_config(&self) -> PeerConfig {
        let timing = self.timing();
        PeerConfig {
            name: self.params.name.clone(),
            file_list: self.membership.file_digest(),
            changing: self.role.as_leader().and_then(|leader| leader.member_change).map(|change| change.change()),
            promise_ms: short_millis(timing.promise),
            election_max_ms: short_millis(timing.election_max),
            heartbeat_ms: short_millis(timing.heartbeat),
            flags: self.admin.flags().clone(),
            flags_stored: Some(self.admin.flags_stored()),
            floating_ips: self.params.resolved_floating_ips.clone(),
            client_link: self.checks.client_link(),
            stranger: self.checks.stranger(),
            check_message: self.checks.check_message().map(str::to_owned),
            software: Some(env!("CARGO_PKG_VERSION").to_owned()),
            server_software: self.service.server.software,
            refused_ip: self.service.server.refused_ip,
            cannot_hold: self.checks.cannot_hold(),
            state_is_out_of_date: self.state_file.is_out_of_date(self.now) && !self.freshness.state_is_lost(),
        }
    }

    /// Once a list is stored, files no longer matter.
    pub fn has_other_list(&self, peer: &Peer) -> bool {
        let lists = peer.config().and_then(|config| config.file_list).zip(self.membership.digest());
        !self.membership.list().is_stored() && lists.is_some_and(|(theirs, ours)| theirs != ours)
    }

    pub fn disagreements(&self, peer: &Peer) -> Vec<Disagreement> {
        let Some(theirs) = peer.config() else { return Vec::new() };
        let ours = self.own_config();
        let mut found = Vec::from_iter(self.has_other_list(peer).then_some(Disagreement::MemberList));
        for (key, theirs, ours) in [
            ("ELECTION_TIMEOUT_MIN", theirs.promise_ms, ours.promise_ms),
            ("ELECTION_TIMEOUT_MAX", theirs.election_max_ms, ours.election_max_ms),
            ("HEARTBEAT_PERIOD", theirs.heartbeat_ms, ours.heartbeat_ms),
        ] {
            found.extend((theirs != ours).then_some(Disagreement::Timing { key, theirs, ours }));
        }
        if let (Some(theirs), Some(ours)) = (theirs.floating_ips.clone(), ours.floating_ips)
            && BTreeSet::from_iter(&theirs) != BTreeSet::from_iter(&ours)
        {
            found.push(Disagreement::FloatingIps { theirs, ours });
        }
        if usable_part(ms(theirs.promise_ms.into()), self.timing().fence) <= self.timing().heartbeat {
            found.push(Disagreement::PromiseTooShort);
        }
        if theirs.name == ours.name && peer.id().ip() != self.me().ip() {
            found.push(Disagreement::SameName);
        }
        found
    }

    pub fn reason(&self) -> Option<Reason> {
        super::explain::reason(self)
    }

    pub fn admits(&self, node: NodeId, state: &NodeState) -> Result<(), Obstacle> {
        super::eligibility::admits(self, node, state)
    }

    pub fn is_standby(&self, node: NodeId, state: &NodeState) -> bool {
        super::successor::is_standby(self, node, state)
    }

    pub fn best_copy(&self) -> Option<NodeId> {
        super::ranking::best_copy(self)
    }
}
