//! A node's decisions and observations, each with its reason. `report` has the words.

use super::params::{NodeId, NodeName, NodeRef};
use super::recovery::Recovery;
use super::request::{AdminError, Progress};
use super::status::{Admission, ServerState};
use super::verb::{Motive, Verb};
use crate::node::copy::history::Cause;
use crate::node::fitness::defect::{Defect, Diagnosis};
use crate::node::fitness::obstacle::{Obstacle, Reason, Refusal};
use crate::node::members::list::Change;
use std::net::IpAddr;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    // Roles.
    Standing { term: u64, version: u64, cause: Cause },
    Withdrew { term: u64, why: Withdrawal },
    Elected { term: u64, votes: usize, members: usize, version: u64, cause: Cause },
    LeaseEnded { grace: Duration },
    LeaseRegained { term: u64 },
    TermRaised { term: u64, peer: NodeName, peers_term: u64 },
    GivingWay(Withdrawal),
    SteppedDown { cause: Cause, successor: Option<NodeName> },
    Voted { candidate: NodeName, term: u64 },
    Refused { node: NodeName, refusal: Refusal<NodeRef> },
    NewLeader { leader: NodeName, term: u64 },
    LeaderSilent { leader: NodeName, silence: Duration },
    LeaderSteppedDown { leader: NodeName, cause: Cause },
    Blocked(Reason),
    Degraded(Diagnosis),
    DefectGone(Defect),
    DiskLow,

    // The data.
    ChangesLost { count: u64, exact: bool, excuse: Excuse },
    LossUnknown,
    VersionUnread,
    FinalVersion(u64),
    AwaitingStateFiles,
    CopyForked { version: u64, common_version: Option<u64> },
    Recovery(Option<Recovery>),
    StateRecalled(Recalled),

    // Handovers.
    HandingOver(Cause),
    HandoverAbandoned(AdminError),
    NoShadowCatchesUp,
    NoSuccessor { needs: u64 },
    PromotionStuck,
    NothingLost { final_version: u64 },
    Restarting,
    RestartFailed,

    // Sessions.
    Refreshing { node: NodeName, unknown_sessions: u32 },
    Refreshed { node: NodeName, took: Duration },
    RefreshFailed(NodeName),
    RefreshCalledOff(NodeName),
    SessionsLost(u32),

    // Operators and members.
    Paused,
    Resumed,
    Drained(NodeName),
    Undrained(NodeName),
    RequestRefused(AdminError),
    ChangeBegun { change: Change, by_operator: bool },
    Replacing { node: NodeName, by: NodeId },
    Restoring { version: u64 },
    ChangeEnded { change: Change, result: Progress },
    MembersChanged(Vec<NodeId>),
    Removed,
    ListForced,
    Disagrees(NodeName, Disagreement),

    // The server.
    Running(Verb, Motive),
    Promoted,
    ServerState(ServerState),
    ServerStopped,
    Loading,
    Version(u64),
    RefusesClients(Admission),
    AdmitsClients(Admission),
    QuickStopKilled,
    DemoteFailed { retry: Duration },
    BackingOff(Duration),
}

/// Why a candidate gives up, or a leader gives way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    Unfit(Obstacle),
    PromisedToAnother,
    Refused,
    Unanswered,
    ListChanged,
    LaterMaster,
    OtherStands(NodeName),
    OtherLeads(NodeName),
    HigherTerm(NodeName, u64),
}

/// Why a copy that lacks changes was promoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    WithinMaxLag,
    OperatorAccepted,
    BestCopyLeft,
    RestartFailed,
}

/// How a node has made up for a state file that was unreadable, out of date or missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recalled {
    FromLeader,
    FromLegacyLeader,
    FromPeers,
    Elected,
}

/// Where a peer's configuration is at odds with this node's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disagreement {
    MemberList,
    FloatingIps { theirs: Vec<IpAddr>, ours: Vec<IpAddr> },
    Timing { key: &'static str, theirs: u32, ours: u32 },
    PromiseTooShort,
    SameName,
}
