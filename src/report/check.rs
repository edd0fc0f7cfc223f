//! The cluster in one line, for Nagios and its kin.

use super::snapshot::{NodeStatus, Snapshot};
use super::words::count;
use super::{labels, printable};
use crate::node::{Kind, Obstacle, ServerState};

/// The numbers are the exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Ok = 0,
    Warning = 1,
    Critical = 2,
    Unknown = 3,
}

pub struct Verdict {
    pub severity: Severity,
    text: String,
    performance: Option<String>,
}

impl Verdict {
    pub fn unknown(why: String) -> Verdict {
        Verdict { severity: Severity::Unknown, text: why, performance: None }
    }

    pub fn of(snapshot: &Snapshot) -> Verdict {
        if !snapshot.is_member() {
            return Verdict::unknown("this node is not a member of the cluster".to_owned());
        } else if snapshot.starting && snapshot.holder.is_none() {
            return Verdict::unknown("the daemon has just started, and has yet to hear from the others".to_owned());
        }
        let nodes = snapshot.member_nodes();
        let others = || nodes.iter().enumerate().filter(|(id, _)| Some(*id) != snapshot.holder).map(|(_, node)| node);
        let ready = others().filter(|node| node.could_take_over || is_only_paused(node)).count();
        let concerns = concerns(snapshot);
        let (severity, headline) = match snapshot.working_master() {
            Err(why) => (Severity::Critical, why),
            Ok(master) if ready > 0 => (
                if concerns.is_empty() { Severity::Ok } else { Severity::Warning },
                format!("{} is master, with {} ready to take over", master.name, count(ready as u64, "node")),
            ),
            Ok(master) if others().any(NodeStatus::is_unknown) => {
                (Severity::Unknown, format!("{} is master, and no node is known to be ready to take over", master.name))
            }
            Ok(master) => (Severity::Critical, format!("{} is master, but no node could take over", master.name)),
        };
        let degraded = nodes.iter().filter(|node| !node.degraded.is_empty()).count();
        let mut performance = format!(
            "ready={ready};;1:;0 reachable={};{members}:;{}:;0;{members} degraded={degraded};0;;0",
            snapshot.members_in_reach(),
            snapshot.quorum,
            members = snapshot.members,
        );
        let lag = others().filter(|node| node.reachable).filter_map(|node| node.lag_s).max();
        performance.extend(lag.map(|lag| format!(" lag={lag}s;;;0")));
        Verdict { severity, text: [vec![headline], concerns].concat().join("; "), performance: Some(performance) }
    }

    pub fn line(&self) -> String {
        let word = match self.severity {
            Severity::Ok => "OK",
            Severity::Warning => "WARNING",
            Severity::Critical => "CRITICAL",
            Severity::Unknown => "UNKNOWN",
        };
        // A bar would start the performance data.
        let line = format!("URAFT {word} - {}", printable(&self.text).replace('|', "/"));
        self.performance.iter().fold(line, |line, performance| format!("{line} | {performance}"))
    }
}

/// A pause stops every node, and is a warning of its own.
fn is_only_paused(node: &NodeStatus) -> bool {
    node.unfit.as_deref() == Some(labels::obstacle(Obstacle::Paused)) && !node.drained && node.keeps_up()
}

fn concerns(snapshot: &Snapshot) -> Vec<String> {
    let mut concerns = Vec::from_iter(snapshot.paused.then(|| "automatic failover is paused".to_owned()));
    concerns.extend(snapshot.trouble_for_clients());
    for (id, node) in snapshot.member_nodes().iter().enumerate() {
        let name = &node.name;
        let should_be_ready = snapshot.holder.is_some_and(|holder| holder != id) && node.kind != Some(Kind::Elector);
        if node.is_unknown() && snapshot.holder == Some(id) {
            concerns.push(format!("the health of {name} is not known: {}", node.why_unknown()));
        } else if node.is_unknown() {
            concerns.push(format!("whether {name} could take over is not known: {}", node.why_unknown()));
        } else if !node.reachable {
            concerns.push(format!("{name} does not answer"));
        } else if node.drained {
            concerns.push(format!("{name} is drained"));
        } else if snapshot.holder == Some(id) && node.server == ServerState::Silent {
            concerns.push(format!("the server on {name} does not answer"));
        } else if should_be_ready && !node.could_take_over && !is_only_paused(node) {
            concerns.push(format!("{name} is not ready: {}", node.why_not_ready()));
        }
        concerns.extend(node.degraded.iter().map(|degraded| format!("{name} is degraded: {}", degraded.why)));
    }
    concerns.extend(snapshot.warnings.iter().cloned());
    concerns
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::{Admission, Defect};
    use crate::report::{Degradation, Fitness};

    /// A master, a shadow and an elector.
    fn healthy() -> Snapshot {
        let node = |name: &str, kind, server| NodeStatus {
            name: name.into(),
            kind: Some(kind),
            server,
            reachable: true,
            up_to_date: true,
            could_take_over: server == ServerState::Shadow,
            ..NodeStatus::default()
        };
        let nodes = vec![
            node("ash", Kind::Metadata, ServerState::Master),
            NodeStatus { lag_s: Some(2), ..node("birch", Kind::Metadata, ServerState::Shadow) },
            node("cedar", Kind::Elector, ServerState::Unknown),
        ];
        Snapshot { members: 3, quorum: 2, leader: Some(0), holder: Some(0), nodes, ..Snapshot::default() }
    }

    fn pause(snapshot: &mut Snapshot) {
        snapshot.paused = true;
        snapshot.nodes[1].could_take_over = false;
        snapshot.nodes[1].unfit = Some("paused".into());
    }

    fn admit(snapshot: &mut Snapshot, chunkservers: u32, missing_chunks: u64) {
        let admission = Admission { refuses_clients: false, missing_chunks, chunkservers, chunkservers_back_ms: None };
        snapshot.admission = Some(admission);
    }

    #[test]
    fn each_trouble_has_its_exit_code() {
        type Change = fn(&mut Snapshot);
        let cases: [(Change, u8); 15] = [
            (|_| {}, 0),
            (|s| s.nodes[2].reachable = false, 1),
            (|s| s.nodes[0].drained = true, 1),
            (|s| s.warnings.push("a warning".into()), 1),
            (|s| admit(s, 0, 3), 1),
            (|s| admit(s, 0, 0), 0),
            (|s| admit(s, 2, 3), 0),
            (pause, 1),
            (|s| (pause(s), s.nodes[1].server = ServerState::Disconnected).0, 2),
            (|s| s.nodes[1].could_take_over = false, 2),
            (|s| s.nodes[0].server = ServerState::Dead, 2),
            (|s| s.address_missing = true, 2),
            (|s| s.holder = None, 2),
            (|s| (s.holder, s.starting) = (None, true), 3),
            (|s| (s.nodes[1].could_take_over, s.nodes[1].fitness) = (false, Fitness::Unknown), 3),
        ];
        for (place, (change, code)) in cases.into_iter().enumerate() {
            let mut snapshot = healthy();
            change(&mut snapshot);
            assert_eq!(Verdict::of(&snapshot).severity as u8, code, "case {place}");
        }
    }

    #[test]
    fn a_sites_text_can_end_neither_the_line_nor_its_message() {
        let mut snapshot = healthy();
        snapshot.nodes[1].degraded.push(Degradation { check: Defect::HealthCheck, why: "a|b\nc".into() });
        assert_eq!(
            Verdict::of(&snapshot).line(),
            "URAFT WARNING - ash is master, with 1 node ready to take over; birch is degraded: a/b\\nc \
             | ready=1;;1:;0 reachable=3;3:;2:;0;3 degraded=1;0;;0 lag=2s;;;0"
        );
    }
}
