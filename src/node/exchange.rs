//! The states that `election` and `service` show each other.

use super::history::Branch;
use crate::time::Time;
use serde::{Deserialize, Serialize};
use std::fmt;

/// From `service`: where the server stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub server: Server,
    /// When the latest version was asked for.
    pub read_at: Option<Time>,
    /// The last two readings gave the same version.
    pub steady: bool,
    pub reload: Option<Reload>,
    pub obstacle: Option<Obstacle>,
    /// No address is here, and nothing runs that could add one.
    pub address_gone: bool,
    /// `promote` succeeded and the server has been master ever since.
    pub serving: bool,
    /// `promote` has added the address, so clients may be writing, but is slow to end or has failed.
    pub exposed: bool,
    pub wants_out: Option<Cause>,
    /// The helper has `watch`.
    pub watched: bool,
    pub flush: Flush,
    /// The version at which the server has come to rest since its address went.
    pub final_version: Option<u64>,
    pub promotion: Promotion,
    /// This node has held the floating IP, and its fence is not confirmed yet.
    pub fencing: bool,
    /// The floating IP is where a leader's should be, as far as anyone can tell.
    pub address_in_place: bool,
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

/// How a master's writes are brought to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushMethod {
    /// The shadows get its last changes. Where that can't be had, it is fenced instead.
    QuickStop,
    /// Its address goes, and it runs on.
    Fence,
}

/// The server has loaded a master's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reload {
    /// It had nothing loaded at this time.
    pub after: Time,
    /// The lowest version that it has shown since.
    pub version: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flush {
    #[default]
    Pending,
    Done {
        final_version: u64,
    },
    /// The master serves on.
    Refused,
}

/// From `election`: what this node is entitled to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mandate {
    pub office: Office,
    pub paused: bool,
    pub flush: Option<FlushMethod>,
    /// A steady version read after this time is needed.
    pub read_after: Option<Time>,
    /// Keep reading even once it is steady.
    pub keep_reading: bool,
    /// The server's history is not the master's. It must start afresh after this time.
    pub reload_after: Option<Time>,
    /// A new master's branch, and the last version that this node's copy shares with it for certain.
    pub parted: Option<(Branch, u64)>,
    pub leader_version: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Office {
    Lead,
    /// No lease, so no address, but the server need not be demoted yet.
    Grace,
    #[default]
    Follow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub state: ServerState,
    pub version: Option<u64>,
    /// The version is that of the files: nothing is loaded.
    pub on_disk: bool,
    /// A filesystem that has never been written to.
    pub new: bool,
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

    pub fn name(self) -> &'static str {
        match self {
            ServerState::Unknown => "unknown",
            ServerState::Dead => "dead",
            ServerState::Silent => "silent",
            ServerState::Alive => "alive",
            ServerState::Master => "master",
            ServerState::Shadow => "shadow",
            ServerState::Disconnected => "disconnected",
        }
    }
}

/// Why a node may not lead, whatever the others do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Elector,
    Stopping,
    Paused,
    Drained,
    NotChecked,
    ServerDead,
    ServerSilent,
    NoVersion,
    Demoting,
    BackingOff,
    NoCarrier,
    AddressStuck,
    OtherBranch,
    BelowFloor { has: u64, needs: u64 },
    NoMetadata,
    NotMember,
    LagUnknown,
    NoGuard,
}

// These texts reach the status port, where scripts search for upstream's field names. So they
// avoid words such as "server", "version" and "leader".
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WAY_OUT: &str = "bring back a fresher node, or run 'leil-uraftctl promote --accept-loss'";
        match self {
            Obstacle::Elector => f.write_str("it is an elector"),
            Obstacle::Stopping => f.write_str("it is shutting down"),
            Obstacle::Paused => f.write_str("the cluster is paused; 'leil-uraftctl resume' ends that"),
            Obstacle::Drained => f.write_str("it is drained; 'leil-uraftctl undrain' ends that"),
            Obstacle::NotChecked => f.write_str("the helper has not yet said that its service is alive"),
            Obstacle::ServerDead => f.write_str("its service is dead"),
            Obstacle::ServerSilent => f.write_str("its service does not answer, and may be loading"),
            Obstacle::NoVersion => f.write_str("it is still finding out how fresh its metadata is"),
            Obstacle::Demoting => f.write_str("its service is being restarted as a shadow"),
            Obstacle::BackingOff => f.write_str("it is backing off after a failed promotion; the log has the cause"),
            Obstacle::NoCarrier => {
                f.write_str("its floating IP's link is down or missing, or its name is unresolved or refused")
            }
            Obstacle::AddressStuck => f.write_str("its floating IP is not confirmed gone"),
            Obstacle::OtherBranch => {
                write!(f, "its metadata is not known to follow the last master's; {WAY_OUT}")
            }
            Obstacle::BelowFloor { has, needs } => {
                write!(f, "its metadata is at change {has} and {needs} is needed; {WAY_OUT}")
            }
            Obstacle::NotMember => {
                f.write_str("it is not a member: it was removed, or 'leil-uraftctl members add' has yet to add it")
            }
            Obstacle::LagUnknown => {
                write!(f, "it is not known how far the last master came, and so how much this copy lacks; {WAY_OUT}")
            }
            Obstacle::NoGuard => f.write_str("it has no guard process, and so could not fence; the log has the cause"),
            Obstacle::NoMetadata => f.write_str("it has no metadata, and another node has"),
        }
    }
}

/// Why leadership ended, and so why the next leader was elected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Start,
    LeaderSilent,
    QuorumLost,
    ServerDied,
    ServerHung,
    ServerNotMaster,
    PromotionFailed,
    AddressFailed,
    NoCarrier,
    Shutdown,
    Switchover,
    Drain,
    Forced,
    NoGuard,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Start => "there was no leader at start-up",
            Cause::LeaderSilent => "the leader fell silent",
            Cause::QuorumLost => "the leader lost its majority",
            Cause::ServerDied => "the leader's server died",
            Cause::ServerHung => "the leader's server stopped answering",
            Cause::ServerNotMaster => "the leader's server was no longer master",
            Cause::PromotionFailed => "the leader's promotion failed",
            Cause::AddressFailed => "the leader could not restore the floating IP",
            Cause::NoCarrier => "the link of the leader's floating IP went down",
            Cause::Shutdown => "the leader's daemon was stopped",
            Cause::Switchover => "a switchover was requested",
            Cause::Drain => "the leader was drained",
            Cause::NoGuard => "the leader could not start a guard",
            Cause::Forced => "a promotion was requested",
        })
    }
}
