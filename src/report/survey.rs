//! Makes a [`Snapshot`] of what a node knows.

use super::labels;
use super::snapshot::{Degradation, Failover, NodeStatus, Protocol, Role, Snapshot};
use super::words::{CANNOT_HOLD, STATE_OUT_OF_DATE, UNREAD_MASTER, explain, exports_refuse};
use crate::node::{
    self, Cause, ConfigVersion, Diagnosis, Fitness, Kind, Member, Metalogger, NodeId, NodeState, Obstacle, Peer,
    Readiness, Tail, Timeline, View,
};
use crate::time::{micros, millis, ms};
use std::time::Duration;

/// For a daemon that has just started to hear from the others, beyond the time for which it backs nobody.
const START_MARGIN: Duration = ms(1000);

pub fn snapshot(view: &View) -> Snapshot {
    let (membership, history) = (view.membership, view.freshness.history());
    let members = membership.members();
    let outsider = (!membership.includes_me()).then(|| Member { host: view.params.name.clone(), id: Some(view.me()) });
    let nodes: Vec<_> = members.iter().chain(&outsider).map(|member| node_status(view, member)).collect();
    let index_of = |node: Option<NodeId>| membership.index_of(node?);
    let leader = index_of(view.leader());
    let followed = known_leader(view).and_then(|leader| view.peers.get(leader));
    let leaders_state = followed.map_or(Some(view.own), Peer::state);
    let stored_list = membership.reconfig().stored().version;
    let uptime = view.now.since(view.started);
    Snapshot {
        id: index_of(Some(view.me())).unwrap_or(members.len()),
        members: members.len(),
        member_list_is_stored: membership.list().is_stored() && stored_list != ConfigVersion::default(),
        member_changes: stored_list.changes,
        member_change: view
            .own_config()
            .changing
            .or_else(|| followed?.config()?.changing)
            .map(|change| change.to_string()),
        role: match view.role {
            node::Role::Follower(_) | node::Role::Leaderless(_) | node::Role::PreCandidate(_) => Role::Follower,
            node::Role::Candidate(_) => Role::Candidate,
            node::Role::Leader(_) => Role::Leader,
        },
        term: view.term.number(),
        holds_lease: view.role.lease().is_some(),
        leader,
        holder: index_of(known_leader(view)).filter(|_| history.served),
        address_missing: leaders_state.is_some_and(|state| state.address_missing),
        admission: leaders_state.filter(|_| leader.is_some()).and_then(|state| state.server.admission),
        recovery: view.leaders_state().and_then(|state| state.recovery),
        refreshing: index_of(view.refresh_order().map(|order| order.node)),
        voted_for: index_of(view.term.voted_for()),
        promised_to_other: view.leases.may_back_self(view.now).is_err(),
        uptime_ms: millis(uptime),
        starting: is_starting(view),
        heartbeats_since_start: micros(uptime) / micros(view.timing().heartbeat).max(1),
        floating_ips: view.params.floating_ips.clone(),
        reason: view.reason().map(|reason| explain(reason, view.me().port(), None)),
        quorum: membership.quorum(),
        failures_survivable: failures_survivable(&nodes[..members.len()], leader, membership.quorum()),
        floor: view.freshness.floor(),
        paused: view.admin.is_paused(),
        flags_serial: view.admin.flags().serial,
        best_copy: index_of(view.best_copy()),
        last_failover: history.takeover.map(|takeover| Failover {
            unix_time: takeover.unix_time,
            to: view.name(takeover.leader).name,
            why: takeover.cause.to_string(),
            changes_lost: (takeover.exact || takeover.lost > 0).then_some(takeover.lost),
            loss_is_exact: takeover.exact,
            outage_ms: takeover.outage_ms,
            is_first: takeover.cause == Cause::Start && takeover.from.is_none(),
        }),
        nodes,
        warnings: warnings(view),
        key_fingerprints: None,
        mismatched: view
            .peers
            .iter()
            .filter(|peer| view.has_other_list(peer))
            .filter_map(|peer| index_of(Some(peer.id())))
            .collect(),
    }
}

/// A node that has just started hears the leader for a while before it may follow it.
fn known_leader(view: &View) -> Option<NodeId> {
    let heard = || view.in_contact().find(|(_, state)| state.readiness == Readiness::Leading).map(|(node, _)| node);
    view.leader().or_else(heard)
}

fn is_starting(view: &View) -> bool {
    let leaderless = 1 + view.in_contact().filter(|(_, state)| !state.readiness.has_leader()).count();
    let rest_are_a_majority = view.membership.members().len() >= leaderless + view.membership.quorum();
    view.leader().is_none() && rest_are_a_majority && view.now < view.started + view.timing().promise + START_MARGIN
}

fn server_software(view: &View, node: NodeId) -> Option<[u16; 3]> {
    view.peers.get(node).map_or(view.service.server.software, |peer| peer.config()?.server_software)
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

fn warnings(view: &View) -> Vec<String> {
    let membership = view.membership;
    let mut warnings = Vec::new();
    for peer in view.peers.iter() {
        warnings.extend(
            view.disagreements(peer).iter().map(|disagreement| format!("{} {disagreement}", view.name(peer.id()))),
        );
    }
    let own_config = view.own_config();
    for (node, state) in view.reachable().chain([(view.me(), view.own)]) {
        if let Some(config) = view.peers.get(node).map_or(Some(&own_config), Peer::config) {
            warnings.extend(config.refused_ip.map(|ip| format!("{}: {}", view.name(node), exports_refuse(ip))));
            warnings.extend(config.state_is_out_of_date.then(|| format!("{}: {STATE_OUT_OF_DATE}", view.name(node))));
            warnings.extend(config.cannot_hold.then(|| format!("{}: {CANNOT_HOLD}", view.name(node))));
        }
        if let Some(disk) = state.server.disk.filter(|disk| disk.is_warning()) {
            warnings.push(format!("{}: {disk}", view.name(node)));
        }
        let masters = view.leader().and_then(|leader| server_software(view, leader));
        if let Some((own, masters)) = server_software(view, node).zip(masters).filter(|(own, masters)| own < masters) {
            warnings.push(format!(
                "{}: its server is release {}, and the master, at {}, refuses an older shadow; upgrade it",
                view.name(node),
                release(own),
                release(masters)
            ));
        }
    }
    let unresolved = membership.members().iter().filter(|member| member.id.is_none());
    warnings.extend(unresolved.map(|member| format!("the name {} does not resolve yet", member.host)));
    for moved in membership.moves() {
        let (name, to) = (view.name(moved.from), moved.to);
        warnings.push(format!(
            "the name of {name} now resolves to {to}; that host takes its place once it runs, the old one is silent, \
             and a majority without either has a master"
        ));
    }
    if membership.file_digest() != membership.digest() && membership.includes_me() {
        let consequence = if !membership.file_is_edited() {
            "the stored list is in force, and 'leil-uraftctl members' prints it for the file, which is read at the next start"
        } else if membership.file_keeps_a_majority() {
            "it takes effect once the master's daemon and a majority have been restarted with it"
        } else {
            "it keeps too few of the members to take effect by itself, so run 'leil-uraftctl members set'"
        };
        warnings.push(format!("this node's URAFT_NODE_ADDRESS list differs from the stored one; {consequence}"));
    }
    if view.freshness.state_is_lost() {
        warnings
            .push("this node's state file is lost or out of date, and it has yet to learn what that held".to_owned());
    }
    if view.freshness.history().tail == Tail::Unread && view.leader().is_some() {
        warnings.push(UNREAD_MASTER.to_owned());
    }
    for Metalogger { ip, .. } in view.freshness.history().metaloggers.iter().filter(|known| known.in_doubt) {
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

fn node_status(view: &View, member: &Member) -> NodeStatus {
    let Some(id) = member.id else {
        let cannot_lead = Some("its name does not resolve".into());
        let unfit = Some(labels::UNREACHABLE.into());
        return NodeStatus { name: member.host.clone(), cannot_lead, unfit, ..NodeStatus::default() };
    };
    let known = view.peers.get(id).map_or_else(|| own_status(view), |peer| peer_status(view, peer));
    // Upstream's master only repeats the change count that it was elected with.
    let follows_upstream = view.leader().and_then(|leader| view.peers.get(leader)).is_some_and(Peer::is_legacy);
    let leader_version = view.leader_version().or(view.role.lease().and(view.own.server.version));
    let is_comparable = known.reachable && known.kind == Some(Kind::Metadata);
    NodeStatus {
        name: view.name(id).name,
        address: Some(id),
        server_software: server_software(view, id).map(release),
        drained: view.admin.is_drained(id),
        lag: leader_version
            .zip(known.version)
            .filter(|_| is_comparable && !follows_upstream)
            .map(|(leader, own)| leader.saturating_sub(own)),
        lag_s: known.lag_s.filter(|_| !follows_upstream),
        ..known
    }
}

fn own_status(view: &View) -> NodeStatus {
    NodeStatus {
        software: view.own_config().software,
        reachable: true,
        last_contact_ms: Some(0),
        flags_serial: Some(view.admin.flags().serial),
        flags_stored: Some(view.admin.flags_stored()),
        granted_vote: true,
        answered_in_term: true,
        ..status_from(view, view.me(), view.own)
    }
}

fn peer_status(view: &View, peer: &Peer) -> NodeStatus {
    let reachable = view.is_reachable(peer);
    // Upstream's followers answer a master or a candidate, and say nothing to each other.
    let may_be_quiet = view.legacy.assumes_present(peer) && known_leader(view).is_some_and(|node| node != view.me());
    let told = match peer.state() {
        Some(state) => status_from(view, peer.id(), state),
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
    let vote = view.role.votes().and_then(|votes| votes.get(peer.id()));
    NodeStatus {
        kind: peer.kind(),
        software: peer.config().and_then(|config| config.software.clone()),
        reachable,
        last_contact_ms: peer.heard_at().map(|at| millis(view.now.since(at))),
        flags_serial: peer.config().map(|config| config.flags.serial),
        flags_stored: peer.config().and_then(|config| config.flags_stored),
        granted_vote: vote == Some(true),
        answered_in_term: vote.is_some(),
        ..judged
    }
}

fn status_from(view: &View, node: NodeId, state: &NodeState) -> NodeStatus {
    let history = view.freshness.history();
    let is_unknown = view.freshness.state_is_lost()
        || (state.timeline_lost && history.timeline != Timeline::default())
        || view.admits(node, state) == Err(Obstacle::LagUnknown);
    let common_version = state.server.version.and(view.freshness.common_version(state));
    let below_floor = common_version.filter(|_| !is_unknown).map(|has| view.freshness.floor().saturating_sub(has));
    let check_message = match view.peers.get(node) {
        Some(peer) => peer.config().and_then(|config| config.check_message.as_deref()),
        None => view.checks.check_message(),
    };
    let degradation = |defect| {
        let diagnosis = Diagnosis { defect, disk: state.server.disk, check_message: check_message.map(str::to_owned) };
        Degradation { check: defect, why: diagnosis.to_string() }
    };
    NodeStatus {
        fitness: Fitness::of(state.obstacle, state.defects),
        degraded: state.defects.iter().map(degradation).collect(),
        disk: state.server.disk,
        could_take_over: match known_leader(view) {
            Some(leader) => leader != node && view.is_standby(node, state),
            None => state.obstacle.is_none(),
        },
        lag_s: state.lag_s,
        priority: Some(state.priority),
        unfit: state.obstacle.map(|obstacle| labels::obstacle(obstacle).to_owned()),
        has_jobs: state.has_jobs,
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
