//! What a node is told about itself and its cluster.

use serde::{Deserialize, Serialize};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// A member is known by its UDP address, which `KnownHosts` ties to its name. Its index in the list is the id
/// that operators see, and breaks ties.
pub type NodeId = SocketAddr;

pub const MAX_MEMBERS: usize = 31;
/// Every node tells every other its configuration this often. Followers say no more to each other.
pub const HELLO_PERIOD: Duration = Duration::from_secs(1);
/// So one follower takes another for present this long: one hello may be lost.
pub const FOLLOWER_CONTACT_TIMEOUT: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Manages a server that holds data.
    #[default]
    Metadata,
    /// Votes and never leads.
    Elector,
    /// May lead, but has no helper and so no data.
    Plain,
}

/// One entry of the member list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// As the configuration spells it, without the port.
    pub host: String,
    /// Unknown until the name resolves. The member counts toward the quorum's size regardless.
    pub id: Option<NodeId>,
}

/// A member by its place in the list, or any other node by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRef {
    Member(usize),
    Other(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName {
    pub node: NodeRef,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Params {
    pub me: NodeId,
    pub name: String,
    pub members: Vec<Member>,
    pub kind: Kind,
    pub priority: u32,
    pub floating_ips: Vec<String>,
    /// `None` until all have resolved, and on an elector that has none.
    pub resolved_floating_ips: Option<Vec<IpAddr>>,
    /// Whether peers may run upstream's daemon.
    pub speaks_legacy: bool,
    /// Whether this node, as leader, restarts a shadow unasked so that it knows every session.
    pub refreshes_sessions: bool,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// `ELECTION_TIMEOUT_MIN`.
    pub promise: Duration,
    pub election_max: Duration,
    pub heartbeat: Duration,
    /// `QUORUM_LOSS_GRACE_HEARTBEATS`, as a time.
    pub grace: Duration,
    /// `None` is a quarter of each promise.
    pub fence: Option<Duration>,
    pub max_lag: Duration,
    pub startup_wait: Duration,
    pub hang_timeout: Option<Duration>,
    pub check_period: Duration,
    pub address_check_period: Option<Duration>,
    pub failback_delay: Option<Duration>,
}

/// The part of a promise that is set aside for the fence.
pub fn fence_time(promise: Duration, configured: Option<Duration>) -> Duration {
    configured.unwrap_or(promise / 4)
}

impl Timing {
    pub fn fence_time(&self) -> Duration {
        fence_time(self.promise, self.fence)
    }

    /// A peer that should speak every heartbeat counts as gone after this.
    pub fn contact_timeout(&self) -> Duration {
        (self.promise / 2).max(self.heartbeat * 3)
    }

    /// A master that has heard no majority for this long holds its clients. It is 80 ms by default.
    pub fn hold_after(&self) -> Duration {
        (self.promise / 5).max(self.heartbeat * 4)
    }

    /// How long an election is left to a better node.
    pub fn yield_timeout(&self) -> Duration {
        self.election_max * 3
    }

    /// How long an election waits for a node that is reading its version, and may turn out to be better.
    pub fn reading_timeout(&self) -> Duration {
        self.promise / 4
    }

    /// How long a step of a handover, a refresh or a restart may show no progress. Turning hang detection off doesn't lift this.
    pub fn stall_limit(&self) -> Duration {
        self.hang_timeout.unwrap_or(Duration::from_secs(30)).max(Duration::from_secs(3))
    }

    /// How long a master's version may go unseen: `URAFT_MAX_LAG`, and the time for two readings.
    pub fn unread_limit(&self) -> Duration {
        self.max_lag + self.check_period.max(Duration::from_secs(1)) * 2
    }
}
