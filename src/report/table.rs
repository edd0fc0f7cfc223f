//! The cluster on one screen, for `leil-uraftctl status`.

use super::snapshot::{NodeStatus, Protocol, Snapshot};
use super::words::count;
use super::{printable, utc};
use crate::node::Kind;
use std::time::Duration;

const HEADINGS: [&str; 10] =
    ["ID", "NODE", "KIND", "ROLE", "SERVER", "VERSION", "LAG", "CONTACT", "PROTOCOL", "CANNOT LEAD BECAUSE"];

pub fn table(snapshot: &Snapshot) -> String {
    let mut lines = overview(snapshot);
    lines.push(String::new());
    let mut rows = vec![HEADINGS.map(str::to_owned)];
    rows.extend(
        snapshot.nodes.iter().enumerate().map(|(id, node)| row(snapshot, id, node).map(|cell| printable(&cell))),
    );
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    for row in &rows {
        lines.push(row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column))).collect());
    }
    for node in &snapshot.nodes {
        lines.extend(node.degraded.iter().map(|degraded| format!("Degraded: {}: {}", node.name, degraded.why)));
    }
    lines.extend(snapshot.warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}

fn overview(snapshot: &Snapshot) -> Vec<String> {
    let name = |id: usize| &snapshot.nodes[id].name;
    let holding = match snapshot.floating_ips.as_slice() {
        [] => String::new(),
        ips if snapshot.address_missing => format!(", without {} just now", ips.join(" or ")),
        ips => format!(", holding {}", ips.join(" and ")),
    };
    let master = match (snapshot.holder, snapshot.leader) {
        (Some(holder), _) => format!("{}{holding}, in term {}", name(holder), snapshot.term),
        (None, Some(leader)) => format!("none yet: {}", with_progress(&snapshot.nodes[leader], "is being promoted")),
        (None, None) => format!("none: {}", snapshot.reason.as_deref().unwrap_or("an election is under way")),
    };
    let margin = match snapshot.failures_survivable {
        _ if snapshot.paused => "no failover while paused".to_owned(),
        None => "too few can lead or vote".to_owned(),
        Some(0) => "no more can safely fail".to_owned(),
        Some(count) => format!("any {count} more can fail"),
    };
    let reachable = snapshot.members_in_reach();
    let mut lines = vec![format!("Master:         {master}")];
    lines.extend(snapshot.admission.map(|admission| format!("Clients:        {admission}")));
    lines.push(format!(
        "Quorum:         {reachable} of {} in reach, {} needed; {margin}",
        snapshot.members, snapshot.quorum
    ));
    lines.extend(snapshot.sessions_at_risk().map(|mounts| format!("Locks:          {}", locks(snapshot, mounts))));
    if let Some(failover) = &snapshot.last_failover {
        let when = utc(Duration::from_secs(failover.unix_time), false);
        let at_least = if failover.loss_is_exact { "" } else { "at least " };
        let lost = match failover.changes_lost {
            0 if failover.loss_is_exact => "no change was lost".to_owned(),
            0 => "whether the last changes were lost is not known".to_owned(),
            1 => format!("{at_least}1 change was lost"),
            count => format!("{at_least}{count} changes were lost"),
        };
        lines.push(format!("Last failover:  {when} to {}, because {}; {lost}", failover.to, failover.why));
    }
    lines.extend(snapshot.member_change.iter().map(|change| format!("Under way:      {change}")));
    if let Some(id) = snapshot.refreshing {
        lines.push(format!("Under way:      restarting the shadow on {}, so that it knows every mount", name(id)));
    }
    if snapshot.paused {
        lines.push("Paused:         no automatic failover until 'leil-uraftctl resume'".to_owned());
    }
    lines
}

/// Such as "ash is being promoted (loading 40%, for 12 s)".
pub fn with_progress(node: &NodeStatus, predicate: &str) -> String {
    let progress = node.load_progress().map(|progress| format!(" ({progress})"));
    format!("{} {predicate}{}", node.name, progress.unwrap_or_default())
}

fn locks(snapshot: &Snapshot, at_risk: u32) -> String {
    let lacking = snapshot.nodes.iter().filter(|node| node.reachable).filter_map(|node| {
        let mounts = node.unknown_sessions.filter(|&mounts| mounts > at_risk)?;
        Some(format!(", or {} if {} took over", mounts, node.name))
    });
    let mounts = if at_risk == 0 { "no mount".to_owned() } else { count(at_risk, "mount") };
    format!("{mounts} would lose locks in a failover{}", lacking.collect::<String>())
}

fn row(snapshot: &Snapshot, id: usize, node: &NodeStatus) -> [String; 10] {
    let or_dash = |value: Option<u64>| value.map_or_else(|| "-".to_owned(), |value| value.to_string());
    let role = match () {
        () if snapshot.leader == Some(id) => "leader",
        () if id == snapshot.id => snapshot.role.name(),
        () if node.reachable => "follower",
        () => "-",
    };
    let kind = match node.kind {
        Some(Kind::Metadata) => "metadata",
        Some(Kind::Elector) => "elector",
        Some(Kind::Plain) => "plain",
        None => "-",
    };
    let has_server = node.kind == Some(Kind::Metadata);
    let contact = match node.last_contact_ms {
        _ if id == snapshot.id => "this node".to_owned(),
        None => "never".to_owned(),
        Some(silence) if silence < 10_000 => format!("{silence} ms"),
        Some(silence) => format!("{} s", silence / 1000),
    };
    let protocol = match node.protocol {
        Some(Protocol::Native) => "native",
        Some(Protocol::Legacy) => "classic",
        None => "-",
    };
    [
        or_dash((id < snapshot.members).then_some(id as u64)),
        node.name.clone(),
        kind.to_owned(),
        if node.drained { format!("{role} (drained)") } else { role.to_owned() },
        node.load_progress()
            .unwrap_or_else(|| if has_server && node.reachable { node.server.name() } else { "-" }.to_owned()),
        or_dash(node.version.filter(|_| has_server || node.kind.is_none())),
        or_dash(node.lag),
        contact,
        protocol.to_owned(),
        node.cannot_lead.clone().unwrap_or_default(),
    ]
}
