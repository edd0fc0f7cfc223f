//! What follows from an election's parts: who leads, whom it hears, and how they compare.

use super::state::Election;
use crate::node::event::Disagreement;
use crate::node::field::{Contender, DataRank, Field, Rank};
use crate::node::fitness::defect::Defect;
use crate::node::fitness::obstacle::Obstacle;
use crate::node::fitness::reach::Answer;
use crate::node::leader::departure::Situation;
use crate::node::lease::book::usable_part;
use crate::node::members::peers::Peer;
use crate::node::message::{NodeState, PeerConfig, Readiness, RefreshOrder, Restart};
use crate::node::params::{FOLLOWER_CONTACT_TIMEOUT, Kind, NodeId, NodeName, NodeRef, Timing};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::ServerState;
use crate::time::{Time, ms, short_millis};
use std::cmp::Reverse;
use std::time::Duration;

impl Election {
    pub fn me(&self) -> NodeId {
        self.params.me
    }

    pub fn timing(&self) -> &Timing {
        &self.params.timing
    }

    /// The node that this one follows, or this one if it has a lease.
    pub fn leader(&self) -> Option<NodeId> {
        self.role.lease().map(|_| self.me()).or(self.role.as_follower().map(|follower| follower.leader))
    }

    /// A node that has just started hears the leader for a while before it may follow it.
    pub fn known_leader(&self) -> Option<NodeId> {
        let leads = |peer: &&Peer| {
            let state = peer.state_within(self.now, self.timing().contact_timeout());
            state.is_some_and(|state| state.readiness == Readiness::Leading)
        };
        self.leader().or_else(|| self.peers.iter().find(leads).map(Peer::id))
    }

    pub fn leaders_state(&self) -> Option<&NodeState> {
        match self.role.as_follower() {
            Some(follower) => self.peers.get(follower.leader).and_then(Peer::state),
            None => self.role.lease().map(|_| &self.own),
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
        let state = if master == self.me() { &self.own } else { peer()? };
        Some((master, state.restart.unless_off(Rule::RestartAfterCrash, None)?))
    }

    /// The restart of a shadow that the leader is waiting for.
    pub fn refresh_order(&self) -> Option<RefreshOrder> {
        match self.role.as_follower() {
            Some(follower) => self.peers.get(follower.leader)?.state()?.refresh,
            None => self.role.operation().refresh().map(|refresh| refresh.order),
        }
    }

    /// For reports and long waits, which allow for a few lost messages.
    pub fn is_reachable(&self, peer: &Peer) -> bool {
        let talks_often =
            self.role.as_follower().is_none_or(|follower| follower.leader == peer.id()) && !peer.is_legacy();
        peer.heard_within(self.now, if talks_often { self.timing().promise } else { FOLLOWER_CONTACT_TIMEOUT })
    }

    /// Just after the leader has gone, the other followers have had no time to speak up.
    fn is_present(&self, peer: &Peer) -> bool {
        let timeout = self.timing().contact_timeout();
        let was_a_follower = self.role.leaderless().is_some_and(|leaderless| {
            leaderless.former_leader != Some(peer.id()) && self.now < leaderless.since + timeout
        });
        peer.heard_within(self.now, timeout)
            || (was_a_follower && peer.heard_within(self.now, FOLLOWER_CONTACT_TIMEOUT))
    }

    pub(super) fn voters_present(&self) -> usize {
        1 + self.peers.iter().filter(|peer| self.legacy.assumes_present(peer) || self.is_present(peer)).count()
    }

    pub(super) fn hears_majority_within(&self, now: Time, span: Duration) -> bool {
        1 + self.peers.iter().filter(|peer| peer.heard_within(now, span)).count() >= self.membership.quorum()
    }

    /// The last leader, if it is in reach and says that the floating IP may still lead to it.
    pub(super) fn unfenced_leader(&self) -> Option<NodeId> {
        let leader = self.freshness.history().leader()?;
        let state = self.peers.get(leader)?.state_within(self.now, self.timing().promise)?;
        state.fencing.unless_off(Rule::AwaitFence, false).then_some(leader)
    }

    /// The node on which a restore is under way.
    pub(super) fn restorer(&self) -> Option<NodeId> {
        let is_restoring = |peer: &&Peer| peer.state().is_some_and(|state| state.restoring) && self.is_reachable(peer);
        self.peers.iter().find(is_restoring).map(Peer::id).or(self.own.restoring.then_some(self.me()))
    }

    pub(super) fn holds_backup(&self) -> bool {
        self.freshness.own_copy().is_backup(&self.service.server)
    }

    /// What any voter can hold against a node. The last leader may resume where others may not start.
    pub(super) fn admits(&self, node: NodeId, state: &NodeState) -> Result<(), Obstacle> {
        let resumes =
            if node == self.me() { self.is_incumbent() } else { self.freshness.history().leader() == Some(node) };
        if self.admin.is_paused() && !resumes {
            Err(Obstacle::Paused)
        } else if self.admin.is_drained(node) && !resumes {
            Err(Obstacle::Drained)
        } else if self.restorer().is_some_and(|restorer| restorer != node || !state.ignores_floor) {
            Err(Obstacle::Restoring)
        } else if state.ignores_floor || state.kind == Kind::Plain || (resumes && state.readiness == Readiness::Leading)
        {
            Ok(())
        } else if let Some((_, restart)) = self.restart() {
            self.freshness.check_copy_during(restart, node, state)
        } else {
            self.freshness.check_copy(node, state)
        }
    }

    pub fn field(&self) -> Field {
        let of_peer = |peer: &Peer| {
            Some(Contender {
                heard_at: peer.heard_at()?,
                is_reachable: self.is_reachable(peer),
                is_present: self.is_present(peer),
                ready_since: peer.ready_since(),
                ..self.contender(peer.id(), peer.state()?)
            })
        };
        let timeout = self.timing().contact_timeout().max(self.timing().election_max);
        let has_told = |peer: &Peer| {
            peer.heard_within(self.now, timeout) && peer.state().is_none_or(|state| state.server.is_read())
        };
        let silent = self.peers.iter().find(|peer| peer.may_hold_data() && !has_told(peer));
        let unresolved = self.membership.first_unresolved().map(NodeRef::Member);
        Field {
            now: self.now,
            timing: self.params.timing,
            leaderless_since: self.role.leaderless().map_or(Time::ZERO, |leaderless| leaderless.since),
            me: self.contender(self.me(), &self.own),
            others: self.peers.iter().filter_map(of_peer).collect(),
            upstreams_version: self.peers.iter().filter(|peer| peer.is_legacy()).filter_map(Peer::version).max(),
            answering: if self.own.defects.has(Defect::ClientPort) { self.answering() } else { Vec::new() },
            former_master: self.freshness.history().takeover.and_then(|takeover| takeover.from),
            missing_copy: unresolved.or(silent.map(|peer| self.membership.node_ref(peer.id()))),
        }
    }

    fn answering(&self) -> Vec<NodeId> {
        let of_peers = self.peers.iter().filter(|peer| self.is_reachable(peer)).filter_map(Peer::config);
        let all = of_peers.flat_map(|config| &config.reach).chain(&self.checks.client_side.reach);
        let answers = all.flat_map(|reach| &reach.answers);
        answers.filter(|(_, answer)| *answer == Answer::Whole).map(|(node, _)| *node).collect()
    }

    /// With this node's own contact and readiness.
    fn contender(&self, id: NodeId, state: &NodeState) -> Contender {
        let (history, leaderless) = (self.freshness.history(), self.role.leaderless());
        let unrelated = DataRank::OtherTimeline { term: state.timeline.term, version: state.version() };
        // A defect that the master shares would leave clients no worse off.
        let masters = self.leaders_state().map(|master| master.defects).unwrap_or_default();
        Contender {
            id,
            state: *state,
            admitted: self.admits(id, state),
            rank: Rank {
                data: self.freshness.ranking_version(state).map_or(unrelated, DataRank::CommonVersion),
                named_successor: leaderless.is_some_and(|leaderless| leaderless.successor == Some(id)),
                still_master: state.server.state == ServerState::Master && history.leader() == Some(id),
                serves: !state.defects.iter().any(|defect| defect.turns_clients_away() && !masters.has(defect)),
                in_memory: !state.server.on_disk,
                suspected_defects: Reverse(state.suspected.unwrap_or_default().count()),
                unknown_sessions: Reverse(state.unknown_sessions()),
                priority: state.priority,
                index: Reverse(self.membership.index_of(id)),
            },
            is_on_live_timeline: state.timeline == history.timeline,
            heard_at: self.now,
            is_reachable: true,
            is_present: true,
            ready_since: leaderless.and_then(|leaderless| leaderless.ready_since),
        }
    }

    pub fn situation(&self) -> Situation {
        Situation {
            field: self.field(),
            service: self.service,
            has_lease: self.role.lease().is_some(),
            has_served: self.freshness.history().served,
            newest: self.freshness.newest(),
            crash_version: self.crash_version(),
            is_stopping: self.stopping,
            is_paused: self.admin.is_paused(),
            jobs_run: self.checks.jobs.is_some_and(|jobs| jobs.running),
            missed_flushes: self.role.as_leader().map_or(0, |leader| leader.missed_flushes),
        }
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
            changing: self.role.operation().member_change().map(|change| change.change()),
            promise_ms: short_millis(timing.promise),
            election_max_ms: short_millis(timing.election_max),
            heartbeat_ms: short_millis(timing.heartbeat),
            flags: self.admin.flags().clone(),
            flags_stored: Some(self.state_file.on_disk().flags.serial),
            floating_ips: self.params.resolved_floating_ips.clone(),
            reach: self.checks.client_side.reach.clone(),
            stranger: self.checks.client_side.stranger,
            check_message: self.checks.check_message().map(str::to_owned),
            software: Some(env!("CARGO_PKG_VERSION").to_owned()),
            server_software: self.service.server.software,
            refused_ip: self.service.server.refused_ip,
            settings: self.checks.settings,
            cannot_hold: self.checks.cannot_hold,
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
            && !theirs.iter().chain(&ours).all(|ip| theirs.contains(ip) && ours.contains(ip))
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
}
