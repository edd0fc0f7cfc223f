//! Makes a [`Snapshot`] of what a node knows.

use super::labels;
use super::snapshot::{Degradation, Failover, Fitness, NodeStatus, Protocol, Role, Snapshot};
use super::words::{CANNOT_HOLD, STATE_OUT_OF_DATE, UNREAD_MASTER, explain, exports_refuse};
use crate::node::{
    self, Cause, Contender, Diagnosis, Election, Field, Kind, ListVersion, Member, Metalogger, NodeId, Obstacle, Peer,
    Tail, Timeline,
};
use crate::time::{micros, millis, ms};
use std::time::Duration;

/// For a daemon that has just started to hear from the others, beyond the time for which it backs nobody.
const START_MARGIN: Duration = ms(1000);

pub fn snapshot(election: &Election) -> Snapshot {
    let (membership, history) = (&election.membership, election.freshness.history());
    let (members, field) = (membership.members(), election.field());
    let outsider =
        (!membership.includes_me()).then(|| Member { host: election.params.name.clone(), id: Some(election.me()) });
    let nodes: Vec<_> = members.iter().chain(&outsider).map(|member| node_status(election, &field, member)).collect();
    let index_of = |node: Option<NodeId>| membership.index_of(node?);
    let leader = index_of(election.leader());
    let followed = election.known_leader().and_then(|leader| election.peers.get(leader));
    let leaders_state = followed.map_or(Some(&election.own), Peer::state);
    let stored_list = membership.reconfig().stored().version;
    let uptime = election.now.since(election.started);
    Snapshot {
        id: index_of(Some(election.me())).unwrap_or(members.len()),
        members: members.len(),
        member_list_is_stored: membership.list().is_stored() && stored_list != ListVersion::default(),
        member_changes: stored_list.changes,
        member_change: election
            .own_config()
            .changing
            .or_else(|| followed?.config()?.changing)
            .map(|change| change.to_string()),
        role: match election.role {
            node::Role::Follower(_) | node::Role::Leaderless(_) | node::Role::PreCandidate(_) => Role::Follower,
            node::Role::Candidate(_) => Role::Candidate,
            node::Role::Leader(_) => Role::Leader,
        },
        term: election.term.number(),
        holds_lease: election.role.lease().is_some(),
        leader,
        holder: index_of(election.known_leader()).filter(|_| history.served),
        address_missing: leaders_state.is_some_and(|state| state.address_missing),
        admission: leaders_state.filter(|_| leader.is_some()).and_then(|state| state.server.admission),
        recovery: election.leaders_state().and_then(|state| state.recovery),
        awaits: election.known_leader().and(leaders_state).and_then(|state| state.awaits),
        refreshing: index_of(election.refresh_order().map(|order| order.node)),
        voted_for: index_of(election.term.voted_for()),
        promised_to_other: election.leases.may_back_self(election.now).is_err(),
        uptime_ms: millis(uptime),
        starting: is_starting(election, &field),
        heartbeats_since_start: micros(uptime) / micros(election.timing().heartbeat).max(1),
        floating_ips: election.params.floating_ips.clone(),
        reason: election.reason().map(|reason| explain(reason, election.me().port(), None)),
        quorum: membership.quorum(),
        failures_survivable: failures_survivable(&nodes[..members.len()], leader, membership.quorum()),
        floor: election.freshness.floor(),
        paused: election.admin.is_paused(),
        flags_serial: election.admin.flags().serial,
        best_copy: index_of(field.best_copy(&election.admin.flags().drained).map(|node| node.id)),
        last_failover: history.takeover.map(|takeover| Failover {
            unix_time: takeover.unix_time,
            to: election.name(takeover.leader).name,
            why: takeover.cause.to_string(),
            changes_lost: (takeover.exact || takeover.lost > 0).then_some(takeover.lost),
            loss_is_exact: takeover.exact,
            outage_ms: takeover.outage_ms,
            is_first: takeover.cause == Cause::Start && takeover.from.is_none(),
        }),
        nodes,
        warnings: warnings(election, &field),
        key_fingerprints: None,
        mismatched: election
            .peers
            .iter()
            .filter(|peer| election.has_other_list(peer))
            .filter_map(|peer| index_of(Some(peer.id())))
            .collect(),
    }
}

fn is_starting(election: &Election, field: &Field) -> bool {
    let leaderless = 1 + field.in_contact().filter(|node| !node.state.readiness.has_leader()).count();
    let rest_are_a_majority = election.membership.members().len() >= leaderless + election.membership.quorum();
    election.leader().is_none()
        && rest_are_a_majority
        && election.now < election.started + election.timing().promise + START_MARGIN
}

fn server_software(election: &Election, node: NodeId) -> Option<[u16; 3]> {
    election.peers.get(node).map_or(election.service.server.software, |peer| peer.config()?.server_software)
}

fn release([major, minor, patch]: [u16; 3]) -> String {
    format!("{major}.{minor}.{patch}")
}

fn failures_survivable(members: &[NodeStatus], leader: Option<usize>, quorum: usize) -> Option<usize> {
    if members.iter().any(NodeStatus::is_unknown) {
        return None;
    }
    let reachable = || members.iter().enumerate().filter(|(_, node)| node.reachable);
    let able = reachable().filter(|(index, node)| node.could_take_over || Some(*index) == leader).count();
    reachable().count().checked_sub(quorum).min(able.checked_sub(1))
}

fn has_unread_copy(field: &Field) -> bool {
    let mut states = field.reachable().chain([&field.me]).map(|node| &node.state);
    states.any(|state| state.kind == Kind::Metadata && !state.server.is_read())
}

fn warnings(election: &Election, field: &Field) -> Vec<String> {
    let membership = &election.membership;
    let mut warnings = Vec::new();
    for peer in election.peers.iter() {
        warnings.extend(
            election
                .disagreements(peer)
                .iter()
                .map(|disagreement| format!("{} {disagreement}", election.name(peer.id()))),
        );
    }
    let own_config = election.own_config();
    for &Contender { id: node, state, .. } in field.reachable().chain([&field.me]) {
        if let Some(config) = election.peers.get(node).map_or(Some(&own_config), Peer::config) {
            warnings.extend(config.refused_ip.map(|ip| format!("{}: {}", election.name(node), exports_refuse(ip))));
            warnings
                .extend(config.state_is_out_of_date.then(|| format!("{}: {STATE_OUT_OF_DATE}", election.name(node))));
            warnings.extend(config.cannot_hold.then(|| format!("{}: {CANNOT_HOLD}", election.name(node))));
        }
        // While there is a master, such a copy is only one that is being replaced.
        if state.server.unreadable && election.known_leader().is_none() {
            warnings.push(format!("{}: its metadata cannot be read; its log names the file", election.name(node)));
        }
        let lesser = election.mismatch(node).lesser;
        warnings.extend((!lesser.is_empty()).then(|| format!("{}: {lesser}", election.name(node))));
        if let Some(disk) = state.server.disk.filter(|disk| disk.is_warning()) {
            warnings.push(format!("{}: {disk}", election.name(node)));
        }
        let masters = election.leader().and_then(|leader| server_software(election, leader));
        if let Some((own, masters)) =
            server_software(election, node).zip(masters).filter(|(own, masters)| own < masters)
        {
            warnings.push(format!(
                "{}: its server is release {}, and the master, at {}, refuses an older shadow; upgrade it",
                election.name(node),
                release(own),
                release(masters)
            ));
        }
    }
    let has_idle_master = election.leaders_state().is_some_and(|master| !master.has_jobs) && election.has_master();
    if has_idle_master && field.reachable().chain([&field.me]).any(|node| node.state.has_jobs) {
        warnings.push(
            "the command of 'leil-uraftctl run' runs nowhere: only nodes that are not master have one".to_owned(),
        );
    }
    let unresolved = membership.members().iter().filter(|member| member.id.is_none());
    warnings.extend(unresolved.map(|member| format!("the name {} does not resolve yet", member.host)));
    for moved in membership.moves() {
        let (name, to) = (election.name(moved.from), moved.to);
        warnings.push(format!(
            "the name of {name} now resolves to {to}; that host takes its place once it runs, the old one is silent, \
             and a majority without either has a master"
        ));
    }
    if membership.file_digest() != membership.digest() && membership.includes_me() {
        let consequence = if !membership.file_is_edited() {
            "the stored list is in force, and 'leil-uraftctl members' prints it for the file; reload the daemon afterwards"
        } else if membership.file_keeps_a_majority() {
            "it takes effect once the master's daemon and a majority have been restarted with it"
        } else {
            "it keeps too few of the members to take effect by itself, so run 'leil-uraftctl members set'"
        };
        warnings.push(format!("this node's URAFT_NODE_ADDRESS list differs from the stored one; {consequence}"));
    }
    if election.freshness.state_is_lost() {
        warnings
            .push("this node's state file is lost or out of date, and it has yet to learn what that held".to_owned());
    }
    if election.freshness.history().tail == Tail::Unread && election.leader().is_some() {
        warnings.push(UNREAD_MASTER.to_owned());
    }
    for Metalogger { ip, .. } in election.freshness.history().metaloggers.iter().filter(|known| known.in_doubt) {
        warnings.push(format!(
            "the metalogger at {ip} may hold changes that the master lacks, and is then no backup; start it afresh, \
             and run 'leil-uraftctl forget-metalogger {ip}'"
        ));
    }
    if let Some(former) = membership.former_address() {
        warnings.push(format!(
            "this node was {former} in the stored list, and its file has too few members to replace that list"
        ));
    }
    warnings
}

fn node_status(election: &Election, field: &Field, member: &Member) -> NodeStatus {
    let Some(id) = member.id else {
        let cannot_lead = Some("its name does not resolve".into());
        let unfit = Some(labels::UNREACHABLE.into());
        return NodeStatus { name: member.host.clone(), cannot_lead, unfit, ..NodeStatus::default() };
    };
    let known =
        election.peers.get(id).map_or_else(|| own_status(election, field), |peer| peer_status(election, field, peer));
    // Upstream's master only repeats the change count that it was elected with.
    let follows_upstream = election.leader().and_then(|leader| election.peers.get(leader)).is_some_and(Peer::is_legacy);
    let leader_version = election.leader_version().or(election.role.lease().and(election.own.server.version));
    let is_comparable = known.reachable && known.kind == Some(Kind::Metadata);
    NodeStatus {
        name: election.name(id).name,
        address: Some(id),
        server_software: server_software(election, id).map(release),
        drained: election.admin.is_drained(id),
        lag: leader_version
            .zip(known.version)
            .filter(|_| is_comparable && !follows_upstream)
            .map(|(leader, own)| leader.saturating_sub(own)),
        lag_s: known.lag_s.filter(|_| !follows_upstream),
        ..known
    }
}

fn own_status(election: &Election, field: &Field) -> NodeStatus {
    NodeStatus {
        software: election.own_config().software,
        reachable: true,
        last_contact_ms: Some(0),
        flags_serial: Some(election.admin.flags().serial),
        flags_stored: election.own_config().flags_stored,
        granted_vote: true,
        answered_in_term: true,
        ..status_from(election, field, &field.me)
    }
}

fn peer_status(election: &Election, field: &Field, peer: &Peer) -> NodeStatus {
    let reachable = election.is_reachable(peer);
    // Upstream's followers answer a master or a candidate, and say nothing to each other.
    let may_be_quiet =
        election.legacy.assumes_present(peer) && election.known_leader().is_some_and(|node| node != election.me());
    let told = match field.get(peer.id()) {
        Some(heard) => status_from(election, field, heard),
        None => NodeStatus { protocol: peer.is_legacy().then_some(Protocol::Legacy), ..NodeStatus::default() },
    };
    let judged = match peer.state() {
        Some(_) if reachable => told,
        None if reachable || may_be_quiet => NodeStatus { fitness: Fitness::Unknown, ..told },
        _ => NodeStatus {
            fitness: Fitness::Unfit,
            degraded: Vec::new(),
            could_take_over: false,
            cannot_lead: Some("it does not answer".into()),
            unfit: Some(labels::UNREACHABLE.into()),
            ..told
        },
    };
    let vote = election.role.votes().and_then(|votes| votes.get(peer.id()));
    NodeStatus {
        kind: peer.kind(),
        software: peer.config().and_then(|config| config.software.clone()),
        reachable,
        last_contact_ms: peer.heard_at().map(|at| millis(election.now.since(at))),
        flags_serial: peer.config().map(|config| config.flags.serial),
        flags_stored: peer.config().and_then(|config| config.flags_stored),
        granted_vote: vote == Some(true),
        answered_in_term: vote.is_some(),
        ..judged
    }
}

fn status_from(election: &Election, field: &Field, contender: &Contender) -> NodeStatus {
    let (node, state) = (contender.id, &contender.state);
    let history = election.freshness.history();
    // A shadow that has loaded an empty filesystem got it from a master.
    let is_fresh_install = state.server.new && state.server.on_disk;
    let is_unknown = election.freshness.state_is_lost()
        || (state.timeline_lost && history.timeline != Timeline::default())
        || contender.admitted == Err(Obstacle::LagUnknown)
        || (is_fresh_install && election.known_leader().is_none() && has_unread_copy(field));
    let common_version = state.server.version.and(election.freshness.common_version(state));
    let below_floor = common_version.filter(|_| !is_unknown).map(|has| election.freshness.floor().saturating_sub(has));
    let check_message = match election.peers.get(node) {
        Some(peer) => peer.config().and_then(|config| config.check_message.as_deref()),
        None => election.checks.check_message(),
    };
    let settings = election.mismatch(node).vital;
    let degradation = |defect| {
        let diagnosis =
            Diagnosis { defect, disk: state.server.disk, check_message: check_message.map(str::to_owned), settings };
        Degradation { check: defect, why: diagnosis.to_string() }
    };
    NodeStatus {
        fitness: Fitness::of(state.obstacle, state.defects),
        degraded: state.defects.iter().map(degradation).collect(),
        disk: state.server.disk,
        could_take_over: match election.known_leader() {
            Some(leader) => leader != node && contender.is_standby(),
            None => state.obstacle.is_none(),
        },
        lag_s: state.lag_s,
        priority: Some(state.priority),
        unfit: state.obstacle.map(|obstacle| labels::obstacle(obstacle).to_owned()),
        has_jobs: state.has_jobs,
        settings_known: election.settings_of(node).is_some(),
        restoring: state.restoring,
        kind: Some(state.kind),
        protocol: Some(Protocol::Native),
        server: state.server.state,
        unloaded_s: state.unloaded_s,
        loading: state.server.loading,
        version: state.server.version,
        below_floor,
        up_to_date: below_floor == Some(0)
            && state.timeline == history.timeline
            && state.unloaded_s.is_none()
            && !state.server.on_disk,
        unknown_sessions: state.server.unknown_sessions,
        cannot_lead: state.obstacle.map(|obstacle| obstacle.to_string()),
        ..NodeStatus::default()
    }
}
