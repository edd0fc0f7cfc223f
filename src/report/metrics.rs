//! Prometheus's text format.

use super::snapshot::{NodeStatus, Snapshot};
use super::words::EventKind;
use std::fmt::Write;

/// Since the daemon started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub elections: u64,
    pub leader_changes: u64,
    pub quorum_losses: u64,
    pub helper_failures: u64,
    pub guard_restarts: u64,
    pub datagrams_dropped: u64,
}

impl Counters {
    pub fn count(&mut self, event: EventKind) {
        match event {
            EventKind::Candidate => self.elections += 1,
            EventKind::Leader | EventKind::NewLeader => self.leader_changes += 1,
            EventKind::QuorumLost => self.quorum_losses += 1,
            _ => {}
        }
    }
}

pub fn metrics(snapshot: &Snapshot, counters: &Counters) -> String {
    let (s, me) = (snapshot, snapshot.me());
    let failover = s.last_failover.as_ref();
    let own: [(&str, &str, Option<u64>); 23] = [
        ("leader", "Whether this node holds the lease.", Some(s.holds_lease.into())),
        ("has_master", "Whether this node knows a leader whose promotion succeeded.", Some(s.holder.is_some().into())),
        ("admits_clients", "Whether the master admits clients.", s.admission.map(|a| (!a.refuses_clients).into())),
        ("missing_chunks", "Chunks that no connected chunkserver has.", s.admission.map(|a| a.missing_chunks)),
        ("chunkservers", "Chunkservers that are connected to the master.", s.admission.map(|a| a.chunkservers.into())),
        ("sessions_at_risk", "Mounts that would lose their locks in a failover.", s.sessions_at_risk().map(u64::from)),
        ("can_lead", "Whether nothing blocks this node from leading.", Some(me.cannot_lead.is_none().into())),
        ("elector", "Whether this node only votes.", Some((me.kind == Some(crate::node::Kind::Elector)).into())),
        ("term", "The current election term.", Some(s.term)),
        ("paused", "Whether automatic failover is paused.", Some(s.paused.into())),
        ("members", "Nodes in the member list.", Some(s.members as u64)),
        ("quorum", "Nodes that make a majority.", Some(s.quorum as u64)),
        (
            "failures_survivable",
            "More nodes that can fail with a master still possible.",
            Some(s.failures_survivable.unwrap_or(0) as u64),
        ),
        ("floor_version", "The lowest version that may be promoted.", Some(s.floor)),
        ("warnings", "Disagreements with peers, and other standing warnings.", Some(s.warnings.len() as u64)),
        ("last_failover_timestamp_seconds", "When the current master took over.", failover.map(|f| f.unix_time)),
        ("last_failover_lost_changes", "Changes known to be lost in that takeover.", failover.map(|f| f.changes_lost)),
        ("elections_total", "Elections that this node has stood in.", Some(counters.elections)),
        (
            "leader_changes_total",
            "Times that this node has found a new leader, itself included.",
            Some(counters.leader_changes),
        ),
        ("quorum_losses_total", "Times that this node's lease ran out.", Some(counters.quorum_losses)),
        (
            "helper_failures_total",
            "Helper calls that failed, timed out or printed junk.",
            Some(counters.helper_failures),
        ),
        ("guard_restarts_total", "Guard processes that had to be replaced.", Some(counters.guard_restarts)),
        (
            "datagrams_dropped_total",
            "Datagrams that were junk, replayed or unauthentic.",
            Some(counters.datagrams_dropped),
        ),
    ];
    type Value = fn(&NodeStatus) -> Option<u64>;
    let per_node: [(&str, &str, Value); 4] = [
        ("node_reachable", "Whether the node is in contact.", |node| Some(node.reachable.into())),
        ("node_can_lead", "Whether nothing blocks the node from leading.", |node| {
            Some(node.cannot_lead.is_none().into())
        }),
        ("node_version", "The version of the node's server.", |node| node.version),
        ("node_lag_changes", "Changes by which the node trails the leader.", |node| node.lag),
    ];
    let mut text = String::new();
    let header = |name: &str, help: &str| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP leil_uraft_{name} {help}\n# TYPE leil_uraft_{name} {kind}\n")
    };
    for (name, help, value) in own {
        text.push_str(&header(name, help));
        if let Some(value) = value {
            let _ = writeln!(text, "leil_uraft_{name} {value}");
        }
    }
    for (name, help, value) in per_node {
        text.push_str(&header(name, help));
        for (id, node) in s.nodes.iter().enumerate() {
            if let Some(value) = value(node) {
                let label = node.name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
                let _ = writeln!(text, "leil_uraft_{name}{{id=\"{id}\",node=\"{label}\"}} {value}");
            }
        }
    }
    text
}
