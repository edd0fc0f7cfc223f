//! What a node remembers across restarts.

use super::history::{Branch, History};
use super::message::Orders;
use super::params::{Kind, NodeId};
use super::roster::{Mark, Roster};

/// The runtime file. Losing it costs one promise period of silence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Note {
    /// The only node to which a promise may still run.
    pub backed: Option<NodeId>,
    pub promise_ms: u32,
    /// The server may be in master mode.
    pub promoted: bool,
}

/// The state file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lasting {
    pub history: History,
    /// The branch of this node's own copy.
    pub branch: Branch,
    pub orders: Orders,
    /// Peers that were last heard in native frames.
    pub peers: Vec<KnownPeer>,
    /// This node's own, when it stored `roster`.
    pub address: Option<NodeId>,
    pub ballot: u64,
    pub roster: Roster,
    /// The highest version that the history was known to have reached.
    pub newest: u64,
    /// The file is there but unreadable, so the defaults in the other fields mean nothing.
    pub lost: bool,
    /// An earlier file was unreadable, and `branch` has not been known since.
    pub branch_lost: bool,
}

impl Lasting {
    pub fn mark(&self) -> Mark {
        Mark { ballot: self.ballot, stamp: self.roster.stamp }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownPeer {
    pub id: NodeId,
    pub kind: Kind,
}
