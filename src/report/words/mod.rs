//! All that the core can tell an operator, in English.

mod events;
mod fitness;
mod reasons;
mod requests;

pub use events::{EventKind, UNREAD_MASTER};
pub use fitness::SETTINGS_DIFFER;
pub use reasons::{LinkTrouble, explain};

use crate::node::{Change, NodeName, NodeRef};
use std::fmt::{Display, Formatter, Result};
use std::net::IpAddr;

pub const STATE_OUT_OF_DATE: &str = "its state file cannot be written in time; if its daemon restarts while there is no \
     master, it votes only once all metadata nodes are present";
pub const CANNOT_HOLD: &str =
    "the daemon cannot hold clients during a failover, which needs CAP_NET_ADMIN and the nftables of Linux 5.12";
pub const EXPORTS_REFUSE: &str = "the server's exports do not admit the recovery after a failover";
pub const SKIPPED_LATE: &str = "clients worked before the ids were skipped, so some may have been given out twice; remount \
                                the clients that were connected at the failover, and check the files made since";

pub fn exports_refuse(ip: IpAddr) -> String {
    format!(
        "{EXPORTS_REFUSE}; add the line \"{ip} / rw,maproot=0\" at their end, and reload the server, as with 'systemctl reload {}'",
        crate::generations::LEILFS.server_unit
    )
}

impl Display for NodeRef {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            NodeRef::Member(index) => write!(f, "node {index}"),
            NodeRef::Other(address) => address.fmt(f),
        }
    }
}

impl Display for NodeName {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self.node {
            NodeRef::Member(_) => write!(f, "{} ({})", self.node, self.name),
            NodeRef::Other(_) => self.node.fmt(f),
        }
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Change::Add(node) => write!(f, "adding {node}"),
            Change::Remove(node) => write!(f, "removing {node}"),
            Change::Swap(one, other) => write!(f, "swapping the ids of {one} and {other}"),
        }
    }
}

/// "1 mount", "2 mounts".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// "250 ms", "12 s".
pub fn span(millis: u64) -> String {
    if millis < 10_000 { format!("{millis} ms") } else { format!("{} s", millis / 1000) }
}
