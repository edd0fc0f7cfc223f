//! Why a node can't lead, why it refuses another, and why there is no leader. `report` has the words.

use crate::node::params::{NodeId, NodeRef};
use std::net::IpAddr;

/// Why a node is unfit to lead. It tells its peers, who then count it out.
///
/// Those about the host or its server come from `Service::obstacle`, and those that follow from the cluster's
/// state from `Election::obstacle`. What unseats a node that leads already is a `Cause`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Elector,
    Stopping,
    Paused,
    Drained,
    NotMember,
    /// The helper has yet to answer.
    NotChecked,
    ServerDead,
    ServerSilent,
    NoVersion,
    /// Its server has nothing to load, or has nothing while another has data.
    NoMetadata,
    Demoting,
    BackingOff,
    NoCarrier,
    NoGuard,
    AddressStuck,
    OtherTimeline,
    BelowFloor {
        has: u64,
        needs: u64,
    },
    /// Nobody knows how far the last master came.
    LagUnknown,
    /// From the clients' network, while a node that is not could lead.
    CutOff,
    /// Its file lacks this one, which the cluster has.
    OtherFloatingIp(IpAddr),
    /// A backup is being restored, on this node or another.
    Restoring,
    /// Its files are those of a restore that came to nothing.
    HoldsBackup,
}

/// Why a node denies a pre-vote, a vote or a heartbeat its backing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal<Node = NodeId> {
    JustStarted,
    Promised(Node),
    /// The voter's own.
    AddressNotGone,
    /// The last leader's.
    FenceUnconfirmed,
    OldTerm,
    AlreadyVoted,
    OldList,
    Unfit(Obstacle),
    Outranked(Node),
    /// The voter may be the better node, and is reading its version.
    Unsettled,
    StateLost,
    LegacyGrace,
}

impl Refusal {
    pub fn map_node<T>(self, name: impl FnOnce(NodeId) -> T) -> Refusal<T> {
        match self {
            Refusal::Promised(node) => Refusal::Promised(name(node)),
            Refusal::Outranked(node) => Refusal::Outranked(name(node)),
            Refusal::Unfit(obstacle) => Refusal::Unfit(obstacle),
            Refusal::JustStarted => Refusal::JustStarted,
            Refusal::AddressNotGone => Refusal::AddressNotGone,
            Refusal::FenceUnconfirmed => Refusal::FenceUnconfirmed,
            Refusal::OldTerm => Refusal::OldTerm,
            Refusal::AlreadyVoted => Refusal::AlreadyVoted,
            Refusal::OldList => Refusal::OldList,
            Refusal::Unsettled => Refusal::Unsettled,
            Refusal::StateLost => Refusal::StateLost,
            Refusal::LegacyGrace => Refusal::LegacyGrace,
        }
    }
}

/// What a node with no leader waits for, before it would stand even if it were the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    NoMajority {
        present: usize,
        members: usize,
        needed: usize,
    },
    JustStarted,
    Promised(NodeRef),
    /// The last leader's fence.
    Fence(NodeRef),
    StateLost,
    LegacyGrace,
    /// Its server follows a master, though this node has never heard of a leader.
    MasterElsewhere,
    /// It has nothing loaded, and the master that has just fallen silent may come back.
    LoadedMaster(NodeRef),
    /// Its version is still moving, or was read before the last leader went.
    Settling,
    /// For a node that may have more, after all have restarted.
    ColdStart(NodeRef),
    /// For a node that may have any data at all.
    NewFilesystem(NodeRef),
}

/// What the status says of a node that doesn't lead. No decision depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unfit(Obstacle),
    /// From an elector: the best node is unfit too.
    BestIsUnfit(NodeRef, Obstacle),
    /// This node, or from an elector the best, is not fresh enough, and no node in reach may turn out to be.
    NoFreshCopy(Option<NodeRef>, Obstacle),
    /// It follows a leader, and its version means nothing until its server has loaded.
    Loading,
    /// The last master's node is restarting its crashed server, which has changes that no other has.
    Restarting(NodeRef),
    Waiting(Wait),
    Unanswered,
    AwaitingPeer(NodeRef),
    Yielding(NodeRef),
    RefusedBy(NodeRef, Refusal<NodeRef>),
    Electing,
    NoLease,
}

impl Obstacle {
    pub fn is_about_freshness(self) -> bool {
        matches!(self, Obstacle::OtherTimeline | Obstacle::BelowFloor { .. } | Obstacle::LagUnknown)
    }

    pub fn is_about_the_copy(self) -> bool {
        self.is_about_freshness() || matches!(self, Obstacle::NoMetadata | Obstacle::HoldsBackup)
    }

    /// The daemon is at work on it, and may then have a copy to offer.
    pub fn is_passing(self) -> bool {
        use Obstacle::*;
        matches!(self, NotChecked | ServerDead | ServerSilent | NoVersion | Demoting | BackingOff)
    }

    /// Equal but for the versions, which rise all the time and would fill the log.
    pub fn is_like(self, other: Obstacle) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}

impl<Node: PartialEq> Refusal<Node> {
    pub fn is_like(&self, other: &Refusal<Node>) -> bool {
        match (self, other) {
            (Refusal::Unfit(one), Refusal::Unfit(other)) => one.is_like(*other),
            _ => self == other,
        }
    }
}

impl Reason {
    pub fn is_like(self, other: Reason) -> bool {
        match (self, other) {
            (Reason::Unfit(one), Reason::Unfit(other)) => one.is_like(other),
            (Reason::BestIsUnfit(a, one), Reason::BestIsUnfit(b, other)) => a == b && one.is_like(other),
            (Reason::NoFreshCopy(a, one), Reason::NoFreshCopy(b, other)) => a == b && one.is_like(other),
            (Reason::RefusedBy(a, one), Reason::RefusedBy(b, other)) => a == b && one.is_like(&other),
            _ => self == other,
        }
    }
}
