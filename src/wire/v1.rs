//! Version 1 of what is sent and stored. **These types are frozen.**
//!
//! In a frame, the order of fields and variants is the format. In a file, their names are. Older
//! releases read both, so nothing here may be added, removed, moved or renamed: see `later.rs`.

use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub incarnation: u64,
    pub term: u64,
    pub state: NodeState,
    pub history: Option<History>,
    pub release: Option<Release>,
    pub held: ListProgress,
    pub stored: ListProgress,
    pub body: Body,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    Update,
    Hello(PeerConfig),
    Call { pre_vote: bool },
    PreVoteReply(Result<(), Refusal>),
    Vote(LeaseRequest),
    VoteReply(LeaseReply),
    Heartbeat { request: LeaseRequest, handover: Option<u64> },
    Ack(LeaseReply),
    Ask { id: u64, request: AdminRequest },
    Answer { id: u64, progress: Progress },
    MemberList(MemberList),
}

#[derive(Serialize, Deserialize)]
pub struct NodeState {
    pub kind: Kind,
    pub priority: u32,
    pub server: Server,
    pub timeline: Timeline,
    pub obstacle: Option<Obstacle>,
    pub readiness: Readiness,
    pub warm: bool,
    pub accepts_loss: bool,
    pub bound: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Metadata,
    Elector,
    Plain,
}

#[derive(Serialize, Deserialize)]
pub struct Server {
    pub state: ServerState,
    pub version: Option<u64>,
    pub on_disk: bool,
    pub new: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ServerState {
    Unknown,
    Dead,
    Silent,
    Alive,
    Master,
    Shadow,
    Disconnected,
}

#[derive(Serialize, Deserialize)]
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
    OtherTimeline,
    BelowFloor { has: u64, needs: u64 },
    NoMetadata,
    NotMember,
}

#[derive(Serialize, Deserialize)]
pub enum Readiness {
    Leading,
    Following,
    FollowingHandover,
    Isolated,
    Waiting,
    Ready,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    pub term: u64,
    pub branch: Timeline,
    pub served: bool,
    pub floor: u64,
    pub ancestors: [Option<Ancestor>; 4],
    pub takeover: Option<Takeover>,
}

#[derive(Serialize, Deserialize)]
pub struct Timeline {
    pub term: u64,
    pub tag: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Ancestor {
    pub branch: Timeline,
    pub shared: u64,
    pub served: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Takeover {
    pub leader: SocketAddr,
    pub cause: Cause,
    pub unix_time: u64,
    pub lost: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Cause {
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
}

#[derive(Serialize, Deserialize)]
pub struct Release {
    pub term: u64,
    pub cause: Option<Cause>,
    pub successor: Option<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct LeaseRequest {
    pub incarnation: u64,
    pub term: u64,
    pub sent: u64,
}

#[derive(Serialize, Deserialize)]
pub struct LeaseReply {
    pub request: LeaseRequest,
    pub promise_ms: Result<u32, Refusal>,
}

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    JustStarted,
    Promised(SocketAddr),
    AddressNotGone,
    OldTerm,
    AlreadyVoted,
    Unfit(Obstacle),
    Outranked(SocketAddr),
    Unsettled,
    OldList,
    LegacyGrace,
}

#[derive(Serialize, Deserialize)]
pub struct PeerConfig {
    pub name: String,
    pub file_list: Option<u64>,
    pub changing: Option<Change>,
    pub promise_ms: u32,
    pub election_max_ms: u32,
    pub heartbeat_ms: u32,
    pub flags: ClusterFlags,
}

#[derive(Serialize, Deserialize)]
pub struct ClusterFlags {
    pub serial: u64,
    pub paused: bool,
    pub drained: Vec<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub enum AdminRequest {
    Switchover { to: Option<SocketAddr> },
    Promote { accept_loss: bool },
    ChangeMembers(Change),
    ForceMembers { survivors: u32 },
}

#[derive(Serialize, Deserialize)]
pub enum Progress {
    Working(String),
    Done,
    Refused(String),
}

/// Version 1 knows an interrupted change of members by this refusal, word for word.
pub const INTERRUPTED: &str = "the lease ended first; the next leader completes or drops the change";

#[derive(Serialize, Deserialize)]
pub struct MemberList {
    pub stamp: ListVersion,
    pub members: Vec<SocketAddr>,
    pub former: Vec<SocketAddr>,
    pub outdated: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct ListVersion {
    pub era: u64,
    pub ballot: u64,
    pub version: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ListProgress {
    pub ballot: u64,
    pub version: ListVersion,
}

#[derive(Serialize, Deserialize)]
pub enum Change {
    Add(SocketAddr),
    Remove(SocketAddr),
    Swap(SocketAddr, SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub struct PersistentState {
    pub history: History,
    pub branch: Timeline,
    pub orders: ClusterFlags,
    pub peers: Vec<KnownPeer>,
    pub address: Option<SocketAddr>,
    pub ballot: u64,
    pub roster: MemberList,
}

#[derive(Serialize, Deserialize)]
pub struct KnownPeer {
    pub id: SocketAddr,
    pub kind: Kind,
}

#[derive(Serialize, Deserialize)]
pub struct RuntimeFile {
    pub boot_id: Option<String>,
    pub note: RuntimeState,
}

#[derive(Serialize, Deserialize)]
pub struct RuntimeState {
    pub backed: Option<SocketAddr>,
    pub promise_ms: u32,
    pub promoted: bool,
}
