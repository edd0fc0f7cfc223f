//! The states that `election` and `service` show each other. Neither sees more of the other.

use super::verb::{Motive, Outcome, Verb};
use crate::node::copy::history::{Cause, Timeline};
use crate::node::copy::metaloggers::Metaloggers;
use crate::node::fitness::defect::Disk;
use crate::node::fitness::obstacle::Obstacle;
use crate::time::Time;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// From `service`: how the server and the address are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServiceStatus {
    pub server: Server,
    /// When the latest version was asked for.
    pub read_at: Option<Time>,
    /// The last two readings gave the same version.
    pub steady: bool,
    /// The helper has `watch`.
    pub watched: bool,
    /// Since when the server has been running with nothing loaded.
    pub unloaded_since: Option<Time>,
    pub reloaded: Option<Reloaded>,
    /// A reload that replaces the files is under way. `replaced` is the last that has ended.
    pub replacing: bool,
    pub replaced: Option<(Reload, Outcome)>,
    /// The version at which the server has come to rest since its address went.
    pub final_version: Option<u64>,
    /// The version at which this node's master ended its writes, by `quick-stop` or at rest behind the fence.
    pub master_ended_at: Option<u64>,
    /// The version at which the master died, by its change log.
    pub crash_version: Option<u64>,
    pub obstacle: Option<Obstacle>,

    /// No address is here, and nothing runs that could add one.
    pub address_gone: bool,
    /// This node has held the floating IP, and its fence is not confirmed yet.
    pub fencing: bool,
    /// The floating IP is where a leader's should be, as far as anyone can tell.
    pub address_in_place: bool,

    /// `promote` succeeded and the server has been master ever since, with or without the address.
    pub promoted: bool,
    /// `promote` has added the address, so clients may be writing, but it is slow to end or has failed.
    pub exposed: bool,
    pub promotion: Promotion,
    /// Why a leader must step down.
    pub fault: Option<Cause>,
    pub flush: Flush,
}

/// The server is to start afresh, unless it has done so since `after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reload {
    pub after: Time,
    /// `demote` lets the download overwrite the files. `reinit` and `restore` set them aside.
    pub verb: Verb,
    pub reason: Motive,
}

/// The copy may have changes that the master of `term` lacks. `verb` keeps them, before a reload overwrites them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rescue {
    pub term: u64,
    pub verb: Verb,
}

/// The server has loaded a master's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reloaded {
    /// It had nothing loaded at this time.
    pub after: Time,
    /// The lowest version that it has shown since.
    pub version: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Promotion {
    /// None is under way, or not for `URAFT_HANG_TIMEOUT` yet.
    #[default]
    Normal,
    /// It has taken longer, but the server is silent, as one is that loads its metadata.
    Loading,
    Stuck,
}

/// What has come of ending the master's writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flush {
    #[default]
    Pending,
    Done {
        final_version: u64,
    },
    /// The master serves on, or `send-changes` has given up.
    Refused,
}

/// From `election`: what the service is to bring about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DesiredState {
    pub role: DesiredRole,
    pub paused: bool,
    /// End the master's writes, and find its final version.
    pub flush: Option<FlushMethod>,
    /// A steady version read after this time is needed.
    pub read_after: Option<Time>,
    /// Keep reading even once it is steady.
    pub keep_reading: bool,
    /// The master has been dead since this time, so a connection to it leads nowhere.
    pub reconnect_after: Option<Time>,
    pub reload: Option<Reload>,
    pub rescue: Option<Rescue>,
    pub leader_version: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DesiredRole {
    Master,
    /// No lease, so no address, but the server is not to be demoted yet.
    FencedMaster,
    #[default]
    Shadow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushMethod {
    /// The shadows get its last changes. Where that can't be had, it is fenced instead.
    QuickStop,
    /// Its address goes, and it runs on.
    Fence,
    /// It has crashed or hangs, and the shadows get its last changes from its disk.
    SendChanges,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub state: ServerState,
    pub version: Option<u64>,
    /// The version is that of the files: nothing is loaded.
    pub on_disk: bool,
    /// A filesystem that has never been written to.
    pub new: bool,
    /// It has files of a filesystem that cannot be read, and so version 0.
    pub unreadable: bool,
    /// Of a shadow: the mounts that would lose their session, and so their locks, if it were promoted.
    pub unknown_sessions: Option<u32>,
    /// Of a master.
    pub admission: Option<Admission>,
    /// Of a master: those that are connected. Peers hear of them in the history.
    pub metaloggers: Metaloggers,
    pub loading: Option<Loading>,
    /// Its download is seen not to advance. Peers don't hear of this.
    pub stalled: bool,
    /// It is dead, and a restart would not bring back its last changes. Peers don't hear of this either.
    pub volatile: bool,
    /// It is silent, or its version is still unknown, but the work that holds it up is seen to advance.
    pub busy: bool,
    pub disk: Option<Disk>,
    /// Its release, as major, minor and patch. Peers hear of it in `PeerConfig`.
    pub software: Option<[u16; 3]>,
    /// The address that recovery comes from, if the exports don't admit it. Peers hear of it in `PeerConfig`.
    pub refused_ip: Option<IpAddr>,
    /// `None` if the helper can't tell. Peers hear only what `OwnCopy` makes of it.
    pub mark: Option<Mark>,
}

/// What a copy's own change log says of its history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// Of the last marker, or the default if there is none.
    pub timeline: Timeline,
    /// The markers don't form one chain, so the copy has changes from two histories.
    pub spliced: bool,
}

/// How far a server has come in taking in the metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loading {
    /// From the master. Reading it into memory comes next.
    pub downloading: bool,
    pub percent: Option<u8>,
}

impl Server {
    /// It is known how many changes its copy has.
    pub fn is_read(&self) -> bool {
        self.version.is_some() && !self.unreadable
    }

    /// It runs, but has yet to take in the metadata.
    pub fn is_unloaded(&self) -> bool {
        self.on_disk || self.loading.is_some()
    }

    /// It is taking the metadata in, and not just waiting for a master.
    pub fn is_loading(&self) -> bool {
        self.loading.is_some() || (self.on_disk && self.state == ServerState::Shadow)
    }

    pub fn is_loaded_shadow(&self) -> bool {
        self.state.is_shadow() && !self.on_disk
    }
}

/// A new master turns clients away until enough chunkservers have found it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admission {
    pub refuses_clients: bool,
    pub missing_chunks: u64,
    pub chunkservers: u32,
    /// From the promotion until the last of the chunkservers that have come back did so.
    pub chunkservers_back_ms: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServerState {
    #[default]
    Unknown,
    Dead,
    /// Running, but not answering.
    Silent,
    /// Alive, by a helper that doesn't tell the role.
    Alive,
    Master,
    /// A shadow that is connected to a master.
    Shadow,
    Disconnected,
}

impl ServerState {
    pub fn answers(self) -> bool {
        !matches!(self, ServerState::Unknown | ServerState::Dead | ServerState::Silent)
    }

    /// For certain, and not just for lack of an answer.
    pub fn is_not_master(self) -> bool {
        self == ServerState::Dead || self.is_shadow()
    }

    pub fn is_shadow(self) -> bool {
        matches!(self, ServerState::Shadow | ServerState::Disconnected)
    }
}
