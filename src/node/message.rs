//! What nodes tell each other. `wire` has the formats.

use super::params::{Kind, NodeId};
use super::recovery::Recovery;
use super::request::{AdminRequest, ClusterFlags, Progress};
use super::status::{Server, ServerState};
use crate::node::copy::history::{Cause, History, Origin, Timeline};
use crate::node::fitness::admission::Awaited;
use crate::node::fitness::defect::Defects;
use crate::node::fitness::finding::Stranger;
use crate::node::fitness::obstacle::{Obstacle, Refusal};
use crate::node::fitness::reach::Reach;
use crate::node::fitness::settings::Settings;
use crate::node::members::list::{Change, ListProgress, MemberList};
use crate::time::Time;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// Random, and new at each start of a daemon. A term can be used twice, so it takes both to identify a candidacy.
pub type Incarnation = u64;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate on every heartbeat")]
pub enum Packet {
    Native(Message),
    Legacy(LegacyFrame),
}

/// Every message repeats its sender's state, so losing one loses nothing for good.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub incarnation: Incarnation,
    pub term: u64,
    pub state: NodeState,
    /// Left out of acknowledgements, whose receiver wrote it.
    pub history: Option<History>,
    pub floor: FloorReport,
    /// The latest master that any node knows to have been overruled.
    pub rival: Timeline,
    pub release: Option<Release>,
    /// The sender's member list in memory, and on disk.
    pub list_held: ListProgress,
    pub list_stored: ListProgress,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// Nothing beyond the sender's state.
    Update,
    Hello(Box<PeerConfig>),
    /// Asks a follower for its state. With `pre_vote` the sender would stand, and asks any node how that would go.
    Call {
        pre_vote: bool,
    },
    PreVoteReply(Result<(), Refusal>),
    Vote(LeaseRequest),
    VoteReply(LeaseReply),
    /// `handover` is when the one under way began. During one, followers report every change at once.
    Heartbeat {
        request: LeaseRequest,
        handover: Option<Time>,
    },
    Ack(LeaseReply),
    Ask {
        id: u64,
        request: AdminRequest,
    },
    Answer {
        id: u64,
        progress: Progress,
    },
    /// For a node whose own is older.
    MemberList(Box<MemberList>),
}

/// Asks for a promise. A vote request and a heartbeat are both one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseRequest {
    pub incarnation: Incarnation,
    pub term: u64,
    /// On the asker's clock. The reply echoes it, and the lease is counted from it.
    pub sent: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseReply {
    pub request: LeaseRequest,
    pub promise_ms: Result<u32, Refusal>,
}

/// The sender has fenced, and never again holds a lease in `term` or an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub term: u64,
    /// `None` after a candidacy that failed.
    pub cause: Option<Cause>,
    pub successor: Option<NodeId>,
}

/// How far the sender knows `timeline` to have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FloorReport {
    pub timeline: Timeline,
    pub floor: u64,
    pub newest: u64,
}

/// What the others need to know to judge and rank a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub kind: Kind,
    pub priority: u32,
    pub server: Server,
    /// The timeline that its copy is on.
    pub timeline: Timeline,
    pub origin: Origin,
    /// The live timeline by its state file. `None` if a restart would not trust that file, or it runs 0.2.0.
    pub stored_timeline: Option<Timeline>,
    pub obstacle: Option<Obstacle>,
    pub defects: Defects,
    /// Those that it has, or had lately. `None` until its checks have run.
    pub suspected: Option<Defects>,
    /// `leil-uraftctl run` has a command for it.
    pub has_jobs: bool,
    /// The age of the oldest change that its shadow lacks.
    pub lag_s: Option<u32>,
    pub readiness: Readiness,
    /// It has no leader, and its version has stopped moving since the last one went.
    pub settled: bool,
    /// It has heard a leader since it started, or has waited out `URAFT_STARTUP_WAIT`.
    pub past_cold_start: bool,
    /// It may stand although its copy is not fresh enough: an operator said so, or no copy is better.
    pub ignores_floor: bool,
    /// It or its leader has just restarted, so for now no release frees it to back another node.
    pub promise_is_unreleasable: bool,
    /// Its state file was lost, and it has yet to learn again what that held.
    pub state_lost: bool,
    /// That file said which timeline its copy is on, and the copy has not been reloaded since.
    pub timeline_lost: bool,
    /// An operator is restoring a backup here, and no other node is to lead meanwhile.
    pub restoring: bool,
    /// It has held the floating IP, and its fence is not confirmed yet.
    pub fencing: bool,
    /// It has the lease, but the floating IP is not there.
    pub address_missing: bool,
    /// For how long its server has been running with nothing loaded.
    pub unloaded_s: Option<u32>,
    /// From a leader.
    pub refresh: Option<RefreshOrder>,
    /// From a follower: when the order that it has carried out began.
    pub refreshed: Option<Time>,
    /// From a leader.
    pub recovery: Option<Recovery>,
    /// From the last leader, if its master has not come to serve clients.
    pub awaits: Option<Awaited>,
    /// From the last master's node.
    pub restart: Option<Restart>,
}

/// How the restart of a crashed master goes, whose last changes have reached no shadow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restart {
    /// Only a copy that has the final version may take over.
    UnderWay { final_version: Option<u64> },
    /// Any copy may that was fresh enough at the crash.
    Failed { floor: u64 },
}

/// `node` is to restart its shadow, which then knows every session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefreshOrder {
    pub node: NodeId,
    pub began: Time,
}

impl NodeState {
    pub fn version(&self) -> u64 {
        self.server.version.unwrap_or(0)
    }

    pub fn unknown_sessions(&self) -> u32 {
        self.server.unknown_sessions.unwrap_or(0)
    }

    /// Its server is silent, but not because it has yet to load.
    pub fn is_briefly_silent(&self) -> bool {
        self.server.state == ServerState::Silent && self.unloaded_s.is_none()
    }

    /// It is fit, or may be at its next reading: a version below the floor may only be out of date.
    pub fn may_contend(&self) -> bool {
        matches!(self.obstacle, None | Some(Obstacle::BelowFloor { .. }))
    }

    /// It would stand now, unless it knows of a better node.
    pub fn contends(&self) -> bool {
        self.readiness == Readiness::Ready && self.obstacle.is_none()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    Leading,
    Following,
    /// Following, with a version read since the leader announced a handover.
    FollowingHandover,
    /// No leader, and no majority in contact.
    #[default]
    Isolated,
    /// No leader, and some other [`super::Wait`].
    Waiting,
    /// No leader, and nothing to wait for.
    Ready,
}

impl Readiness {
    pub fn has_leader(self) -> bool {
        matches!(self, Readiness::Leading | Readiness::Following | Readiness::FollowingHandover)
    }
}

/// What changes seldom, sent once a second and when `reach` does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerConfig {
    pub name: String,
    /// A digest of its file's member list, once every name in it has resolved.
    pub file_list: Option<u64>,
    /// From a leader: the change of members that is under way.
    pub changing: Option<Change>,
    pub promise_ms: u32,
    pub election_max_ms: u32,
    pub heartbeat_ms: u32,
    pub flags: ClusterFlags,
    /// The serial of the flags that are on its disk.
    pub flags_stored: Option<u64>,
    pub floating_ips: Option<Vec<IpAddr>>,
    /// One for each floating IP.
    pub reach: Vec<Reach>,
    pub stranger: Option<Stranger>,
    /// Why its health check fails.
    pub check_message: Option<String>,
    /// The releases of its daemon and of its server.
    pub software: Option<String>,
    pub server_software: Option<[u16; 3]>,
    pub settings: Option<Settings>,
    /// What would keep it from recovering after a failover.
    pub refused_ip: Option<IpAddr>,
    pub cannot_hold: bool,
    pub state_is_out_of_date: bool,
}

/// The frame of upstream's daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LegacyFrame {
    pub body: LegacyBody,
    pub term: u64,
    pub tick: u64,
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LegacyBody {
    Heartbeat { sender: i32 },
    Vote { sender: i32 },
    HeartbeatReply { accepted: bool },
    VoteReply { granted: bool },
}
