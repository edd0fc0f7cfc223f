//! The election as reports show it.

use super::peer::{Peer, RECENTLY};
use super::{Election, Role, usable_part};
use crate::node::exchange::Obstacle;
use crate::node::history::Tail;
use crate::node::message::Card;
use crate::node::params::{Kind, Member, NodeId};
use crate::node::snapshot::{self, Failover, NodeStatus, Protocol, Snapshot};
use crate::node::turn::Turn;
use crate::time::{micros, millis, ms};
use std::time::Duration;

impl Election {
    pub fn snapshot(&self, turn: &Turn) -> Snapshot {
        let me = self.params.me;
        let outsider = (!self.is_member()).then(|| Member { host: self.params.name.clone(), id: Some(me) });
        let nodes: Vec<_> = self.members.iter().chain(&outsider).map(|member| self.node_status(turn, member)).collect();
        let leader = self.leader().and_then(|id| self.index_of(id));
        let reachable = || nodes.iter().take(self.members.len()).enumerate().filter(|(_, node)| node.reachable);
        let able = reachable().filter(|(index, node)| node.cannot_lead.is_none() || Some(*index) == leader).count();
        let mut warnings: Vec<_> = self.peers.iter().flat_map(|peer| self.disagreements(peer)).collect();
        let unresolved = self.members.iter().filter(|member| member.id.is_none());
        warnings.extend(unresolved.map(|member| format!("the name {} does not resolve yet", member.host)));
        warnings.extend(self.file_warning());
        if self.card.state_lost {
            warnings.push("this node's state file is unreadable, and it has yet to learn what that held".to_owned());
        }
        if self.history.tail == Tail::Unread && leader.is_some() {
            warnings.push("the master's version cannot be read, so no other node would be promoted unasked".to_owned());
        }
        warnings.extend(self.former_address.filter(|_| !self.is_member()).map(|former| {
            format!("this node was {former} in the stored list, and its file has too few members to replace that list")
        }));
        let leaders_change = self.followed.and_then(|leader| self.peer(leader.id)?.profile.as_ref()?.changing);
        let change = self.changing.map(|changing| changing.change).or(leaders_change);
        Snapshot {
            id: self.index_of(me).unwrap_or(self.members.len()),
            members: self.members.len(),
            member_list_is_stored: self.ledger.roster().is_stored() && self.ledger.stored().stamp != Default::default(),
            member_changes: self.ledger.stored().stamp.version,
            member_change: change.map(|change| self.describe_change(change)),
            role: match self.role {
                Role::Follower => snapshot::Role::Follower,
                Role::Candidate { .. } => snapshot::Role::Candidate,
                Role::Leader(_) => snapshot::Role::Leader,
            },
            term: self.term,
            holds_lease: self.lease.is_some(),
            leader,
            holder: leader.filter(|_| self.history.served),
            address_missing: self
                .followed
                .map_or(Some(self.card), |leader| self.peer(leader.id)?.card)
                .is_some_and(|card| card.address_missing),
            voted_for: self.voted_for.and_then(|id| self.index_of(id)),
            promised_to_other: self.backing.may_back(turn.now, me, true).is_err(),
            uptime_ms: millis(turn.now.since(self.started)),
            floating_ips: self.params.floating_ips.clone(),
            heartbeats_since_start: micros(turn.now.since(self.started)) / micros(self.params.timing.heartbeat).max(1),
            reason: self.reason.map(|reason| self.describe(reason)),
            quorum: self.quorum(),
            failures_survivable: reachable().count().checked_sub(self.quorum()).min(able.checked_sub(1)),
            floor: self.floor.value(),
            paused: self.orders.paused,
            orders_serial: self.orders.serial,
            best_copy: self.best_copy(turn).and_then(|id| self.index_of(id)),
            last_failover: self.history.takeover.map(|takeover| Failover {
                unix_time: takeover.unix_time,
                to: self.name_of(takeover.leader),
                why: takeover.cause.to_string(),
                changes_lost: takeover.lost,
                loss_is_exact: takeover.exact,
            }),
            nodes,
            warnings,
            mismatched: self
                .peers
                .iter()
                .filter(|peer| !self.ledger.roster().is_stored() && self.has_other_list(peer))
                .map(|peer| peer.index)
                .collect(),
        }
    }

    /// The highest-ranking node in reach whose server works, whatever the floor says.
    pub(super) fn best_copy(&self, turn: &Turn) -> Option<NodeId> {
        let others =
            self.peers.iter().filter_map(|peer| Some((peer.id, peer.card_within(turn, self.allowed_silence(peer))?)));
        let working = others.chain([(self.params.me, &self.card)]).filter(|(id, card)| {
            let works = card.kind == Kind::Plain || card.server.state.answers();
            works && card.server.version.is_some() && !self.orders.drained.contains(id)
        });
        working.max_by_key(|(id, card)| self.rank(*id, card)).map(|(id, _)| id)
    }

    fn node_status(&self, turn: &Turn, member: &Member) -> NodeStatus {
        let Some(id) = member.id else {
            let cannot_lead = Some("its name does not resolve".into());
            return NodeStatus { name: member.host.clone(), cannot_lead, ..NodeStatus::default() };
        };
        let mut status = NodeStatus {
            name: self.name_of(id),
            address: Some(id),
            drained: self.orders.drained.contains(&id),
            ..NodeStatus::default()
        };
        match self.peer(id) {
            Some(peer) => self.fill_from_peer(turn, &mut status, peer),
            None => {
                self.fill_from_card(&mut status, id, &self.card);
                status.orders_stored = Some(self.orders_stored);
                (status.reachable, status.last_contact_ms) = (true, Some(0));
                (status.granted_vote, status.answered_in_term) = (true, true);
                status.orders_serial = Some(self.orders.serial);
            }
        }
        let leader_version = self.leader_version().or(self.lease.and(self.card.server.version));
        let comparable = status.reachable && status.kind == Some(Kind::Metadata);
        status.lag = leader_version.zip(status.version).filter(|_| comparable).map(|(a, b)| a.saturating_sub(b));
        status
    }

    /// Only the leader and its followers talk every heartbeat period.
    fn allowed_silence(&self, peer: &Peer) -> Duration {
        let talks_often = self.followed.is_none_or(|leader| leader.id == peer.id) && !peer.is_classic();
        if talks_often { self.params.timing.promise } else { RECENTLY }
    }

    fn fill_from_peer(&self, turn: &Turn, status: &mut NodeStatus, peer: &Peer) {
        let silence = peer.heard_at().map(|at| turn.now.since(at));
        status.kind = peer.kind;
        status.version = peer.version();
        status.last_contact_ms = silence.map(millis);
        status.reachable = silence.is_some_and(|silence| silence < self.allowed_silence(peer));
        status.orders_serial = peer.profile.as_ref().map(|profile| profile.orders.serial);
        status.orders_stored = peer.profile.as_ref().and_then(|profile| profile.orders_stored);
        (status.granted_vote, status.answered_in_term) = (peer.vote == Some(true), peer.vote.is_some());
        match &peer.card {
            Some(card) => self.fill_from_card(status, peer.id, card),
            None => status.protocol = peer.is_classic().then_some(Protocol::Classic),
        }
        if !status.reachable {
            status.cannot_lead = Some("it is out of reach".into());
        }
    }

    fn fill_from_card(&self, status: &mut NodeStatus, id: NodeId, card: &Card) {
        let credit = card.server.version.and_then(|version| self.history.credit(card.branch, version));
        status.kind = Some(card.kind);
        status.protocol = Some(Protocol::Native);
        status.server = card.server.state;
        status.version = card.server.version;
        let unknown = self.card.state_lost
            || (card.branch_lost && self.history.branch != Default::default())
            || self.admits(id, card) == Err(Obstacle::LagUnknown);
        status.below_floor = credit.filter(|_| !unknown).map(|credit| self.floor.value().saturating_sub(credit));
        status.up_to_date = status.below_floor == Some(0) && card.branch == self.history.branch && !card.server.on_disk;
        status.cannot_lead = card.obstacle.map(|obstacle| obstacle.to_string());
    }

    pub(super) fn has_other_list(&self, peer: &Peer) -> bool {
        let theirs = peer.profile.as_ref().and_then(|profile| profile.file_list);
        theirs.zip(self.list).is_some_and(|(theirs, ours)| theirs != ours)
    }

    fn file_warning(&self) -> Option<String> {
        let kept = self.params.members.iter().filter(|member| member.id.and_then(|id| self.index_of(id)).is_some());
        let consequence = if self.file_is_edited() && kept.count() < self.quorum() {
            "it keeps too few of the members to take effect by itself, so run 'leil-uraftctl members set'"
        } else if self.file_is_edited() {
            "it takes effect once the leader and a majority have been restarted with it"
        } else {
            "the stored list is in force, and 'leil-uraftctl members' prints it for the file"
        };
        (self.file_list != self.list && self.is_member())
            .then(|| format!("this node's URAFT_NODE_ADDRESS list differs from the stored one; {consequence}"))
    }

    /// Where a peer's configuration is at odds with this node's.
    pub(super) fn disagreements(&self, peer: &Peer) -> Vec<String> {
        let Some(theirs) = &peer.profile else { return Vec::new() };
        let (ours, node) = (self.profile(), self.label(peer.id));
        let mut found = Vec::new();
        if self.has_other_list(peer) && !self.ledger.roster().is_stored() {
            found.push(format!("{node} has another member list: compare URAFT_NODE_ADDRESS, and its order, on both"));
        }
        let timings = [
            ("ELECTION_TIMEOUT_MIN", theirs.promise_ms, ours.promise_ms),
            ("ELECTION_TIMEOUT_MAX", theirs.election_max_ms, ours.election_max_ms),
            ("HEARTBEAT_PERIOD", theirs.heartbeat_ms, ours.heartbeat_ms),
        ];
        for (key, theirs, ours) in timings.into_iter().filter(|(_, theirs, ours)| theirs != ours) {
            found.push(format!("{node} has {key} = {theirs}, and this node has {ours}"));
        }
        if usable_part(ms(theirs.promise_ms.into()), self.params.timing.fence) <= self.params.timing.heartbeat {
            found.push(format!("{node} makes promises too short to keep this node's lease alive"));
        }
        if theirs.name == ours.name && peer.id.ip() != self.params.me.ip() {
            found.push(format!("{node} has the same URAFT_NODE_NAME as this node"));
        }
        found
    }
}
