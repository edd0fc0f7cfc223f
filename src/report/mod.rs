//! All that an operator reads, with no I/O: the core's `words`, and its snapshot in each of its forms.

mod check;
mod history;
mod http;
pub mod labels;
mod metrics;
mod snapshot;
mod status_port;
mod survey;
mod table;
mod text;
mod words;

pub use check::{Severity, Verdict};
pub use history::{HistoryTotals, MasterChange, history_table, shortfall};
pub use http::{Parsed, parse_request, respond};
pub use metrics::{Counters, metrics};
pub use snapshot::{Degradation, Failover, Fitness, NodeStatus, Protocol, Role, Snapshot, with_progress};
pub use status_port::{status_text, waiting_text};
pub use survey::snapshot;
pub use table::table;
pub use text::{printable, utc};
pub use words::{
    CANNOT_HOLD, EXPORTS_REFUSE, EventKind, LinkTrouble, SETTINGS_DIFFER, SKIPPED_LATE, count, explain, exports_refuse,
};

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The changes of master that one node knows of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub changes: Vec<MasterChange>,
    /// Another node may have what this one has yet to fetch.
    pub catching_up: bool,
}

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
