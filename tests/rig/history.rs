//! The changes of master that a node has on record.

use super::host::Host;
use super::wait_for;
use serde_json::Value;

#[track_caller]
pub fn history(host: &Host) -> Vec<Value> {
    wait_for("a history", || serde_json::from_str(&host.ctl("history --json").1).ok())
}

/// A node hears of a change of master later than the clients may.
#[track_caller]
pub fn await_history(host: &Host, changes: usize) -> Vec<Value> {
    wait_for("more changes of master", || Some(history(host)).filter(|listed| listed.len() >= changes))
}
