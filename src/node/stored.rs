//! What a node remembers across restarts.

use super::params::{Kind, NodeId};
use super::recovery::Storage;
use super::request::ClusterFlags;
use super::status::Mark;
use crate::node::copy::history::{History, Origin, Timeline};
use crate::node::members::list::{ListProgress, MemberList};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// The runtime file. It outlasts the daemon but not the host. Without it a node backs nobody for one promise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuntimeState {
    /// The only node to which a promise may still run.
    pub promised_to: Option<NodeId>,
    pub promise_ms: u32,
    /// The server may be in master mode.
    pub promoted: bool,
    pub state_is_out_of_date: bool,
}

/// The state file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PersistentState {
    pub history: History,
    /// The highest version that the history was known to have reached.
    pub newest: u64,
    pub rival: Timeline,
    /// The timeline of this node's own copy.
    pub timeline: Timeline,
    pub copy: StoredCopy,
    /// An earlier file was lost, and `timeline` has not been known since.
    pub timeline_lost: bool,
    /// The version of a backup that a restore may have put in the place of this node's copy.
    pub backup: Option<u64>,
    pub storage: Option<Storage>,
    pub flags: ClusterFlags,
    /// The peers that are known not to run upstream's daemon.
    pub peers: Vec<KnownPeer>,
    /// This node's own, when it stored `list`.
    pub address: Option<NodeId>,
    pub ballot: u64,
    pub list: MemberList,
    pub hosts: Vec<KnownHost>,
    /// As in the runtime file, for a start that finds none.
    pub promise_ms: u32,
    /// The file is unreadable or out of date, so this node may have known of later masters and changes.
    pub lost: bool,
}

impl PersistentState {
    pub fn list_progress(&self) -> ListProgress {
        ListProgress { ballot: self.ballot, version: self.list.version }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownPeer {
    pub id: NodeId,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KnownHost {
    pub name: String,
    pub ip: IpAddr,
    pub removed: bool,
}

/// `OwnCopy` says what these are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredCopy {
    pub origin: Origin,
    pub mark: Mark,
    pub checked_rival: Timeline,
}
