//! What an operator can ask of the cluster, and what can come of it. `report` has the words.

use super::params::{NodeId, NodeName};
use crate::node::copy::history::Cause;
use crate::node::fitness::obstacle::{Obstacle, Reason};
use crate::node::members::list::Change;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

/// Any node may change these, and the greatest value spreads to all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterFlags {
    /// Counts the changes.
    pub serial: u64,
    pub paused: bool,
    pub drained: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FlagChange {
    Pause,
    Resume,
    Drain(NodeId),
    Undrain(NodeId),
}

/// What one node has to carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminRequest {
    Switchover {
        to: Option<NodeId>,
    },
    /// Even to a shadow that lacks sessions.
    SwitchoverAtOnce {
        to: Option<NodeId>,
    },
    Promote {
        accept_loss: bool,
    },
    ChangeMembers(Change),
    /// Bit N stands for member N.
    ForceMembers {
        survivors: u32,
    },
    /// Set this node's copy aside, and load the master's.
    Reinit,
    /// Make the backup that is staged on this node the cluster's filesystem.
    Restore {
        version: u64,
    },
    /// It has been started afresh, or is gone for good.
    ForgetMetalogger {
        ip: Ipv4Addr,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Working(AdminStep),
    Done,
    Refused(AdminError),
    /// The lease ended during a change of members. The change may yet hold, and asking again finds out.
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum AdminStep {
    Refreshing(NodeName, RefreshStage),
    CatchingUp,
    StoppingJobs,
    Flushing,
    Standing,
    StoppingMaster,
    SettingAside,
    StoringPresentList,
    AwaitingLearner(NodeId),
    StoringNewList,
    /// In another program's words, to be passed on as they are.
    Relayed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefreshStage {
    Restarting,
    Loading,
    CatchingUp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum AdminError {
    Paused,
    Busy,
    AskerIsNoMember,
    SteppedDown(Cause),

    AlreadyLeader(NodeName),
    OtherElected,
    NotElected(Option<Reason>),

    LeaderChanged,
    NoSuccessor,
    /// With no obstacle, it is out of reach.
    TargetUnfit(NodeName, Option<Obstacle>),
    RefreshFailed(NodeName),
    /// The successor is degraded.
    WouldReturn,
    Superseded,
    VersionUnreadable,
    NotCaughtUp,
    QuickStopFailed,
    FinalVersionUnknown,
    /// The last changes reached nobody, and the master goes on.
    FlushMissed,
    /// They reached nobody, and the master has stopped.
    FlushMissedAndStopped,
    /// They reached another node than the one named.
    OtherSuccessor(NodeName),

    NoServer,
    IsMaster,
    MayBeOnlyCopy,
    NoMajority,
    RunsUpstream(NodeName),
    ReplaceFailed,
    BackupReplaced,
    UnknownMetalogger,

    NameUnresolved,
    LegacyMember(NodeName),
    OtherMemberList(NodeName),
    TooManyMembers,
    MixedFamilies,
    RemovesLeader,
    NoMajorityLeft,
    LearnerSilent(NodeId),
    LearnerNotStored(NodeId),
    NotStoredOnMajority,

    MajorityAtWork,
    NotASurvivor,
    StillRunning(NodeName),
    OutOfReach(NodeName),

    /// In another program's words, to be passed on as they are.
    Relayed(String),
}
