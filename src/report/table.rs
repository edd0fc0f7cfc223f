//! The cluster on one screen, for `leil-uraftctl status`.

use super::snapshot::{NodeStatus, Protocol, Snapshot};
use super::words::{count, span};
use super::{labels, printable, utc};
use crate::node::{Kind, Recovery, ServerState};
use std::time::Duration;

const HEADINGS: [&str; 10] =
    ["ID", "NODE", "ROLE", "CHANGES", "LAG", "CONTACT", "PRIORITY", "FITNESS", "URAFT", "SERVER"];

pub fn table(snapshot: &Snapshot) -> String {
    let mut lines = overview(snapshot);
    lines.push(String::new());
    lines.extend(columns(HEADINGS, snapshot.nodes.iter().enumerate().map(|(id, node)| row(snapshot, id, node))));
    // Reasons are long, so they go below the table.
    for (id, node) in snapshot.nodes.iter().enumerate() {
        let name = &node.name;
        lines.extend(node.load_progress().map(|progress| format!("Loading: {name}: {progress}")));
        if let Some(why) = node.cannot_lead.as_ref().filter(|_| node.kind != Some(Kind::Elector)) {
            lines.push(format!("{}: {name}: {why}", if snapshot.holder == Some(id) { "Note" } else { "Unfit" }));
        }
        lines.extend(node.is_unknown().then(|| format!("Unknown: {name}: {}", node.why_unknown())));
        lines.extend(node.degraded.iter().map(|degraded| format!("Degraded: {name}: {}", degraded.why)));
    }
    lines.extend(snapshot.warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}

/// The headings and each row as a line, with the cells aligned.
pub fn columns<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let mut all = vec![headings.map(str::to_owned)];
    all.extend(rows.map(|row| row.map(|cell| printable(&cell))));
    let widths: [_; N] = std::array::from_fn(|column| all.iter().map(|row| row[column].chars().count()).max());
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.unwrap_or(0)));
        cells.collect::<String>().trim_end().to_owned()
    };
    all.iter().map(line).collect()
}

fn overview(snapshot: &Snapshot) -> Vec<String> {
    let name = |id: usize| &snapshot.nodes[id].name;
    let holding = match snapshot.floating_ips.as_slice() {
        [] => String::new(),
        _ if snapshot.holder.is_some_and(|holder| snapshot.nodes[holder].is_unknown()) => String::new(),
        ips if snapshot.address_missing => format!(", without {} just now", ips.join(" or ")),
        ips => format!(", holding {}", ips.join(" and ")),
    };
    let master = match (snapshot.holder, snapshot.leader) {
        (Some(holder), _) => format!("{}{holding}", name(holder)),
        (None, Some(_)) => format!("none yet: {}", snapshot.why_no_master()),
        (None, None) if snapshot.starting => "not known yet: this daemon has just started".to_owned(),
        (None, None) => format!("none: {}", snapshot.why_no_master()),
    };
    let margin = match snapshot.failures_survivable {
        _ if snapshot.paused => "no failover while paused".to_owned(),
        None if snapshot.has_unknowns() => "how many more can fail is not known".to_owned(),
        None => "too few can vote or be master".to_owned(),
        Some(0) => "no more can safely fail".to_owned(),
        Some(count) => format!("any {count} more can fail"),
    };
    let reachable = snapshot.members_in_reach();
    let mut lines = vec![format!("Master:         {master}")];
    let is_held = snapshot.recovery == Some(Recovery::SkippingIds);
    lines.extend(snapshot.admission.filter(|_| !is_held).map(|admission| format!("Clients:        {admission}")));
    lines.extend(snapshot.recovery.map(|step| format!("Recovery:       {step}")));
    lines.push(format!(
        "Quorum:         {reachable} of {} in contact, {} needed; {margin}",
        snapshot.members, snapshot.quorum
    ));
    lines.extend(command(snapshot).map(|places| format!("Command:        {places}")));
    lines.extend(snapshot.sessions_at_risk().map(|mounts| format!("Locks:          {}", locks(snapshot, mounts))));
    let is_untold = |node: &&NodeStatus| node.reachable && node.kind == Some(Kind::Metadata) && !node.settings_known;
    let untold = Vec::from_iter(snapshot.nodes.iter().filter(is_untold).map(|node| node.name.as_str()));
    lines.extend((!untold.is_empty()).then(|| format!("Settings:       unknown on {}", untold.join(", "))));
    if let Some(failover) = &snapshot.last_failover {
        let when = utc(Duration::from_secs(failover.unix_time), false);
        let at_least = if failover.loss_is_exact { "" } else { "at least " };
        let lost = match failover.changes_lost {
            Some(0) if failover.loss_is_exact => "no change was lost".to_owned(),
            None | Some(0) if failover.is_first => "no earlier master is on record".to_owned(),
            None | Some(0) => "whether the last changes were lost is not known".to_owned(),
            Some(1) => format!("{at_least}1 change was lost"),
            Some(count) => format!("{at_least}{count} changes were lost"),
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

/// Where the command of `leil-uraftctl run` is, if any node has one.
fn command(snapshot: &Snapshot) -> Option<String> {
    let having = snapshot.nodes.iter().enumerate().filter(|(_, node)| node.reachable && node.has_jobs);
    let (running, waiting): (Vec<_>, Vec<_>) = having.partition(|(id, _)| snapshot.holder == Some(*id));
    let place = |nodes: &[(usize, &NodeStatus)]| match nodes {
        [] => "nowhere".to_owned(),
        _ => format!("on {}", Vec::from_iter(nodes.iter().map(|(_, node)| node.name.as_str())).join(", ")),
    };
    (!running.is_empty() || !waiting.is_empty()).then(|| format!("runs {}; waits {}", place(&running), place(&waiting)))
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
    fn or_dash(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "-".to_owned(), |value| value.to_string())
    }
    let has_server = node.kind == Some(Kind::Metadata);
    let is_elected = snapshot.holder.or(snapshot.leader) == Some(id);
    let role = match node.kind {
        Some(Kind::Elector) => "elector",
        _ if !node.reachable => "-",
        _ if node.load_progress().is_some() => "loading",
        _ if node.server == ServerState::Master && !is_elected => "ex-master",
        _ if has_server && node.server != ServerState::Alive => &labels::of(node.server),
        _ if is_elected => "master",
        _ if has_server => "shadow",
        _ => "follower",
    };
    let contact = match node.last_contact_ms {
        _ if id == snapshot.id => "self".to_owned(),
        None => "never".to_owned(),
        Some(silence) => span(silence),
    };
    let is_upstreams = node.protocol == Some(Protocol::Legacy);
    let may_lead = node.kind != Some(Kind::Elector);
    [
        or_dash((id < snapshot.members).then_some(id)),
        node.name.clone(),
        role.to_owned(),
        or_dash(node.version.filter(|_| has_server || node.kind.is_none())),
        or_dash(node.lag),
        contact,
        or_dash(node.priority.filter(|_| may_lead)),
        if node.drained { "drained".to_owned() } else { or_dash(may_lead.then(|| labels::of(node.fitness))) },
        if is_upstreams { "upstream".to_owned() } else { or_dash(node.software.as_ref()) },
        or_dash(node.server_software.as_ref()),
    ]
}
