//! What a failed test shows. A CI log is cut, so the cause comes first and the chatter is short.

use super::host::Host;
use super::last_lines;
use leil_uraft::report::NodeStatus;

const DAEMON_LINES: usize = 45;
const SERVER_LINES: usize = 5;
const PRINTED_LINES: usize = 20;
/// Begins each log that is printed.
const HEADING: &str = "\n--- ";

/// The end of the host's log, and its daemon's view of each node.
pub fn describe(host: &Host) -> String {
    let log = host.log();
    // The server's lines have a level and a process id in brackets.
    let is_servers = |line: &&str| line.contains("] [") && !line.contains(" leil-uraft[");
    let (servers, ours): (Vec<_>, Vec<_>) = log.split_inclusive('\n').partition(is_servers);
    let mut text = format!("--- host {}\n{}\n", host.id, last_lines(&ours.concat(), DAEMON_LINES));
    if let Some(status) = host.status() {
        text += &format!("term {}, leader {:?}, holder {:?}, ", status.term, status.leader, status.holder);
        text += &format!("floor {}, {:?}, {:?}\n", status.floor, status.reason, status.warnings);
        for NodeStatus { name, reachable, server, version, up_to_date, cannot_lead, degraded, .. } in status.nodes {
            text += &format!("  {name}: reachable {reachable}, {server:?} at {version:?}, up to date {up_to_date}, ");
            text += &format!("{cannot_lead:?}, {degraded:?}\n");
        }
    }
    text + &last_lines(&servers.concat(), SERVER_LINES)
}

/// Puts a test's output in order: the panic, the hosts, the other logs, and the end of what it printed before.
pub fn arrange(printed: &str, errors: &str) -> String {
    let panic = errors.find("\nthread '").unwrap_or(0);
    let (earlier, report) = errors.split_at(panic);
    let mut parts: Vec<_> = report.split(HEADING).collect();
    parts[1..].sort_by_key(|part| !part.starts_with("host"));
    format!("{}{HEADING}printed\n{}", parts.join(HEADING), last_lines(&format!("{printed}{earlier}"), PRINTED_LINES))
}
