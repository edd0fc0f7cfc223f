//! What a node remembers across restarts.

use super::history::{BranchPoint, History, Timeline};
use super::member_list::{ConfigProgress, MemberList};
use super::params::{Kind, NodeId};
use super::recovery::Storage;
use super::request::ClusterFlags;
use std::net::IpAddr;

/// The runtime file. It outlasts the daemon but not the host, whose boot takes longer than any promise.
/// Without it a node backs nobody for one promise of the length that is now configured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuntimeState {
    /// The only node to which a promise may still run.
    pub promised_to: Option<NodeId>,
    pub promise_ms: u32,
    /// The server may be in master mode.
    pub promoted: bool,
}

/// The state file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PersistentState {
    pub history: History,
    /// The highest version that the history was known to have reached.
    pub newest: u64,
    pub interim: Option<BranchPoint>,
    /// The timeline of this node's own copy.
    pub timeline: Timeline,
    /// An earlier file was unreadable, and `timeline` has not been known since.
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
    /// The file is there but unreadable, so the defaults in the other fields mean nothing.
    pub lost: bool,
}

impl PersistentState {
    pub fn config_progress(&self) -> ConfigProgress {
        ConfigProgress { ballot: self.ballot, version: self.list.version }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownPeer {
    pub id: NodeId,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KnownHost {
    pub name: String,
    pub ip: IpAddr,
    pub removed: bool,
}

/// What the state file lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unstored {
    Nothing,
    FloorOnly,
    More,
}
