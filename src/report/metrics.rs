//! Prometheus's text format.

use super::snapshot::{NodeStatus, Snapshot};
use super::words::EventKind;
use super::{HistoryTotals, labels, printable};
use crate::node::{Defect, Kind, ServerState};
use std::fmt::{Display, Write};

/// Since the daemon started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub elections: u64,
    pub leader_changes: u64,
    pub quorum_losses: u64,
    pub helper_failures: u64,
    pub guard_restarts: u64,
    pub datagrams_dropped: u64,
    /// These outlast a restart.
    pub history: HistoryTotals,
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
    let mut page = Page::default();
    own_metrics(&mut page, snapshot, counters);
    failover_metrics(&mut page, snapshot, &counters.history);
    node_metrics(&mut page, snapshot);
    node_reasons(&mut page, snapshot);
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    /// The metric that samples are now added to.
    name: &'static str,
}

impl Page {
    fn begin(&mut self, name: &'static str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.text, "# HELP leil_uraft_{name} {help}\n# TYPE leil_uraft_{name} {kind}");
        self.name = name;
    }

    fn single(&mut self, name: &'static str, help: &str, value: Option<impl Display>) {
        self.begin(name, help);
        if let Some(value) = value {
            let _ = writeln!(self.text, "leil_uraft_{name} {value}");
        }
    }

    fn sample(&mut self, (id, node): (usize, &NodeStatus), more: &[(&str, &str)], value: u64) {
        let _ = write!(self.text, "leil_uraft_{}{{id=\"{id}\"", self.name);
        for (label, text) in [("node", node.name.as_str())].iter().chain(more) {
            let _ = write!(self.text, ",{label}=\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\""));
        }
        let _ = writeln!(self.text, "}} {value}");
    }
}

fn own_metrics(page: &mut Page, snapshot: &Snapshot, counters: &Counters) {
    let (s, me) = (snapshot, snapshot.me());
    let known_ready = s.member_nodes().iter().filter(|node| node.could_take_over).count() as u64;
    let ready = (known_ready > 0 || !s.has_unknowns()).then_some(known_ready);
    let own: [(_, _, Option<u64>); _] = [
        ("leader", "Whether this node is the master, or is being promoted.", Some(s.holds_lease.into())),
        ("has_master", "Whether this node knows of a master.", Some(s.holder.is_some().into())),
        ("admits_clients", "Whether the master admits clients.", s.admission.map(|a| (!a.refuses_clients).into())),
        ("missing_chunks", "Chunks that no connected chunkserver has.", s.admission.map(|a| a.missing_chunks)),
        ("chunkservers", "Chunkservers that are connected to the master.", s.admission.map(|a| a.chunkservers.into())),
        ("sessions_at_risk", "Mounts that would lose their locks in a failover.", s.sessions_at_risk().map(u64::from)),
        ("can_lead", "Whether nothing keeps this node from being master.", Some(me.cannot_lead.is_none().into())),
        ("elector", "Whether this node only votes.", Some((me.kind == Some(Kind::Elector)).into())),
        ("term", "The number of the latest election.", Some(s.term)),
        ("paused", "Whether automatic failover is paused.", Some(s.paused.into())),
        ("members", "Nodes in the member list.", Some(s.members as u64)),
        ("quorum", "Nodes that make a majority.", Some(s.quorum as u64)),
        (
            "failures_survivable",
            "More nodes that can fail with a master still possible.",
            (!s.has_unknowns()).then(|| s.failures_survivable.unwrap_or(0) as u64),
        ),
        ("floor_version", "The change that a server must have reached to be promoted.", Some(s.floor)),
        ("warnings", "Disagreements with peers, and the status's other warnings.", Some(s.warnings.len() as u64)),
        ("ready_nodes", "Nodes that could take over from the master now.", ready),
        ("elections_total", "Elections that this node has asked for votes in.", Some(counters.elections)),
        (
            "leader_changes_total",
            "Times that this node has found a new master, itself included.",
            Some(counters.leader_changes),
        ),
        (
            "quorum_losses_total",
            "Times that this node, as master, lost contact with a majority.",
            Some(counters.quorum_losses),
        ),
        (
            "helper_failures_total",
            "Helper calls that failed, timed out or printed junk.",
            Some(counters.helper_failures),
        ),
        (
            "guard_restarts_total",
            "Times that the uraft-guard process had to be replaced.",
            Some(counters.guard_restarts),
        ),
        (
            "datagrams_dropped_total",
            "Datagrams that were junk, replayed or unauthentic.",
            Some(counters.datagrams_dropped),
        ),
    ];
    for (name, help, value) in own {
        page.single(name, help, value);
    }
}

fn failover_metrics(page: &mut Page, snapshot: &Snapshot, history: &HistoryTotals) {
    let last = snapshot.last_failover.as_ref();
    for (name, help, value) in [
        ("last_failover_timestamp_seconds", "When the current master took over.", last.map(|f| f.unix_time)),
        ("last_failover_lost_changes", "Changes known to be lost in that takeover.", last.and_then(|f| f.changes_lost)),
        ("last_failover_loss_is_exact", "Whether no more can have been lost.", last.map(|f| f.loss_is_exact.into())),
        ("history_failovers", "Changes of master in the history, which keeps 100.", Some(history.failovers)),
        ("history_lost_changes", "Changes known to be lost in all of those.", Some(history.lost_changes)),
        ("last_loss_timestamp_seconds", "When the last of those was that lost changes.", history.last_loss),
    ] {
        page.single(name, help, value);
    }
    for (name, help, millis) in [
        (
            "last_failover_outage_seconds",
            "For how long there was no master before the current one.",
            last.and_then(|f| f.outage_ms).map(u64::from),
        ),
        ("history_outage_seconds", "The sum of the known outages in the history.", Some(history.outage_ms)),
    ] {
        page.single(name, help, millis.map(|millis| millis as f64 / 1000.0));
    }
}

fn node_metrics(page: &mut Page, snapshot: &Snapshot) {
    type Value = fn(&NodeStatus) -> Option<u64>;
    let per_node: [(_, _, Value); _] = [
        ("node_reachable", "Whether the node is in contact.", |node| {
            (node.reachable || !node.is_unknown()).then_some(node.reachable.into())
        }),
        ("node_can_lead", "Whether nothing keeps the node from being master.", |node| {
            (!node.is_unknown()).then_some(node.cannot_lead.is_none().into())
        }),
        ("node_ready", "Whether the node could take over from the master now.", |node| {
            (!node.is_unknown()).then_some(node.could_take_over.into())
        }),
        ("node_drained", "Whether the node is drained.", |node| Some(node.drained.into())),
        ("node_priority", "The node's URAFT_PRIORITY.", |node| node.priority.map(u64::from)),
        ("node_version", "The change that the node's server has reached.", |node| node.version),
        ("node_lag_changes", "Changes by which the node trails the master.", |node| node.lag),
        ("node_lag_seconds", "The age of the oldest change that the node's shadow lacks.", |node| {
            node.lag_s.filter(|_| node.reachable).map(u64::from)
        }),
    ];
    for (name, help, value) in per_node {
        page.begin(name, help);
        for (id, node) in snapshot.nodes.iter().enumerate() {
            if let Some(value) = value(node) {
                page.sample((id, node), &[], value);
            }
        }
    }
    page.begin("node_connected", "Whether the node's shadow is connected to the master, if its helper tells.");
    for (id, node) in snapshot.nodes.iter().enumerate() {
        let tells = node.reachable && node.kind == Some(Kind::Metadata) && node.server != ServerState::Alive;
        if tells && snapshot.holder != Some(id) {
            page.sample((id, node), &[], (node.server == ServerState::Shadow).into());
        }
    }
}

/// The metrics that say more in their labels.
fn node_reasons(page: &mut Page, snapshot: &Snapshot) {
    let nodes = || snapshot.nodes.iter().enumerate();
    let heard = || nodes().filter(|(_, node)| node.reachable && node.kind.is_some_and(|kind| kind != Kind::Elector));
    page.begin("node_unfit", "Present while the node cannot be master, with the reason.");
    for (id, node) in nodes() {
        if let Some(reason) = &node.unfit {
            page.sample((id, node), &[("reason", reason)], 1);
        }
    }
    page.begin("node_degraded", "Whether the node fails this check.");
    for (id, node) in heard() {
        for check in Defect::ALL {
            let fails = node.degraded.iter().any(|degraded| degraded.check == check);
            page.sample((id, node), &[("check", &labels::of(check))], fails.into());
        }
    }
    page.begin("node_degraded_info", "Present while the node fails this check, with the reason in words.");
    for (id, node) in heard() {
        for degraded in &node.degraded {
            page.sample((id, node), &[("check", &labels::of(degraded.check)), ("why", &degraded.why)], 1);
        }
    }
    page.begin("node_disk", "The state of the node's data disk, which is ok unless its helper says otherwise.");
    for (id, node) in heard().filter(|(_, node)| node.kind == Some(Kind::Metadata)) {
        page.sample((id, node), &[("state", &node.disk.map_or("ok".to_owned(), labels::of))], 1);
    }
    page.begin("node_info", "The releases of the node's daemon and server, where they are known.");
    for (id, node) in nodes() {
        let [ours, servers] = [&node.software, &node.server_software].map(|text| text.as_deref().unwrap_or_default());
        page.sample((id, node), &[("software", ours), ("server_software", servers)], 1);
    }
}
