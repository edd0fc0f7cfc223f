//! What nodes tell each other. `wire` has the formats.

use super::exchange::{Cause, Obstacle, Server};
use super::history::{Branch, History};
use super::params::{Kind, NodeId};
use super::roster::{Change, Mark, Roster};
use crate::time::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate on every heartbeat")]
pub enum Packet {
    Native(Message),
    Classic(Classic),
}

/// Every message repeats its sender's state, so losing one loses nothing for good.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Random, and new at each start of the daemon.
    pub start: u64,
    pub term: u64,
    pub card: Card,
    /// Left out of acknowledgements, whose receiver wrote it.
    pub history: Option<History>,
    pub release: Option<Release>,
    /// The sender's member list in memory, and on disk.
    pub held: Mark,
    pub stored: Mark,
    pub body: Body,
    pub known: Known,
}

/// How far the sender knows `branch` to have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Known {
    pub branch: Branch,
    pub floor: u64,
    pub newest: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// Nothing beyond the sender's state.
    Update,
    Hello(Box<Profile>),
    /// The sender has no leader. With `pre_vote` it would stand, and asks how that would go.
    Seek {
        pre_vote: bool,
    },
    PreVoteReply(Result<(), Refusal>),
    Vote(Ticket),
    VoteReply(Reply),
    /// `handover` tells one handover from the next; during one, followers report every change.
    Heartbeat {
        ticket: Ticket,
        handover: Option<Time>,
    },
    Ack(Reply),
    Ask {
        id: u64,
        errand: Errand,
    },
    Answer {
        id: u64,
        progress: Progress,
    },
    /// For a node whose member list is older.
    Roster(Box<Roster>),
}

/// Identifies a request for a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub start: u64,
    pub term: u64,
    pub sent: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub ticket: Ticket,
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

/// What the others need to know to rank a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card {
    pub kind: Kind,
    pub priority: u32,
    pub server: Server,
    pub branch: Branch,
    pub obstacle: Option<Obstacle>,
    pub readiness: Readiness,
    /// It has heard a leader since it started, or has waited out a cold start.
    pub warm: bool,
    /// It may stand below the floor or off the branch.
    pub waiver: bool,
    /// It has just started, and no release frees it to back another node yet.
    pub bound: bool,
    /// Its state file was unreadable, and it has yet to learn again what that held.
    pub state_lost: bool,
    /// That file said which branch its copy is on, and the copy has not been reloaded since.
    pub branch_lost: bool,
    /// It has held the floating IP, and its fence is not confirmed yet.
    pub fencing: bool,
    /// It has the lease, but the floating IP is not there.
    pub address_missing: bool,
}

impl Card {
    /// A version below the floor may only be an old reading.
    pub fn may_contend(&self) -> bool {
        matches!(self.obstacle, None | Some(Obstacle::BelowFloor { .. }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Leading,
    Following,
    /// Following, with a version read since the leader announced a handover.
    Attentive,
    /// No leader, and no majority in earshot.
    Isolated,
    /// No leader, but a promise, a moving version or a cold start holds it back.
    Waiting,
    Ready,
}

impl Readiness {
    pub fn has_leader(self) -> bool {
        matches!(self, Readiness::Leading | Readiness::Following | Readiness::Attentive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    JustStarted,
    Promised(NodeId),
    AddressNotGone,
    OldTerm,
    AlreadyVoted,
    Unfit(Obstacle),
    Outranked(NodeId),
    Unsettled,
    OldList,
    ClassicGrace,
    StateLost,
    FenceUnconfirmed,
}

/// What changes seldom, sent once a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: String,
    /// A digest of its file's member list, once every name in it has resolved.
    pub file_list: Option<u64>,
    pub changing: Option<Change>,
    pub promise_ms: u32,
    pub election_max_ms: u32,
    pub heartbeat_ms: u32,
    pub orders: Orders,
    /// The serial of the orders that are on its disk. The first release doesn't say.
    pub orders_stored: Option<u64>,
}

/// An operator's standing orders. Any node may issue them, and the greatest spreads to all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Orders {
    pub serial: u64,
    pub paused: bool,
    pub drained: Vec<NodeId>,
}

/// An operator's request to one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Errand {
    Switchover {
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Working(String),
    Done,
    Refused(String),
}

/// Upstream's frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classic {
    pub body: ClassicBody,
    pub term: u64,
    pub tick: u64,
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassicBody {
    Heartbeat { sender: i32 },
    Vote { sender: i32 },
    HeartbeatReply { accepted: bool },
    VoteReply { granted: bool },
}
