//! All that an operator reads, with no I/O: the core's `words`, and its snapshot in each of its forms.

mod check;
mod history;
mod http;
mod labels;
mod metrics;
mod snapshot;
mod status_port;
mod survey;
mod table;
mod words;

pub use check::{Severity, Verdict};
pub use history::{HistoryTotals, MasterChange, history_table, shortfall};
pub use http::{Parsed, parse_request, respond};
pub use metrics::{Counters, metrics};
pub use snapshot::{Degradation, Failover, NodeStatus, Protocol, Role, Snapshot};
pub use status_port::{status_text, waiting_text};
pub use survey::snapshot;
pub use table::{table, with_progress};
pub use words::{CANNOT_HOLD, EXPORTS_REFUSE, EventKind, LinkTrouble, SKIPPED_LATE, count, explain, exports_refuse};

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One line of `leil-uraftctl events`: what happened, and where this node stands after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventLine {
    pub time: String,
    pub event: EventKind,
    pub node: String,
    pub role: Role,
    pub holds_lease: bool,
    pub term: u64,
    pub leader: Option<String>,
    pub server: crate::node::ServerState,
    pub version: Option<u64>,
    pub message: String,
}

impl EventLine {
    pub fn new(unix_time: Duration, event: EventKind, message: String, snapshot: &Snapshot) -> EventLine {
        EventLine {
            time: utc(unix_time, true),
            event,
            node: snapshot.me().name.clone(),
            role: snapshot.role,
            holds_lease: snapshot.holds_lease,
            term: snapshot.term,
            leader: snapshot.leader.map(|leader| snapshot.nodes[leader].name.clone()),
            server: snapshot.me().server,
            version: snapshot.me().version,
            message,
        }
    }
}

/// One line on where this node stands.
pub fn summary(snapshot: &Snapshot) -> String {
    let position = match snapshot.leader {
        Some(leader) if leader == snapshot.id => {
            (if snapshot.holder == Some(leader) { "master" } else { "being promoted" }).to_owned()
        }
        Some(leader) => format!("following {}", snapshot.nodes[leader].name),
        None => "no master".to_owned(),
    };
    printable(&snapshot.reason.iter().fold(position, |line, reason| format!("{line}; {reason}")))
}

/// Escapes control characters, so that text from elsewhere can't forge a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { escaped.extend(character.escape_default()) } else { escaped.push(character) }
    }
    escaped
}

/// RFC 3339.
pub fn utc(unix_time: Duration, with_millis: bool) -> String {
    // The formatter refuses years past 9999, and a peer may claim any time.
    let time = std::time::UNIX_EPOCH + unix_time.min(Duration::from_secs(253_402_300_799));
    if with_millis { humantime::format_rfc3339_millis(time) } else { humantime::format_rfc3339_seconds(time) }
        .to_string()
}
