//! A node's view of its cluster at one instant. Its JSON form is `leil-uraftctl status --json`.

use crate::node::{Admission, Awaited, Defect, Defects, Disk, Kind, Loading, NodeId, Obstacle, Recovery, ServerState};
use crate::time::{Time, ms};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// This node's place in `nodes`.
    pub id: usize,
    /// How many of `nodes` are members. A node that is none comes after them.
    pub members: usize,
    pub member_list_is_stored: bool,
    /// Changes of members that this node has on disk.
    pub member_changes: u64,
    /// The one under way.
    pub member_change: Option<String>,
    pub role: Role,
    pub term: u64,
    pub holds_lease: bool,
    pub leader: Option<usize>,
    /// The leader, once its promotion has succeeded.
    pub holder: Option<usize>,
    /// That node does not have the floating IP just now.
    pub address_missing: bool,
    /// Whether its master admits clients, if the helper can tell.
    pub admission: Option<Admission>,
    /// What its master is still doing about the last failover.
    pub recovery: Option<Recovery>,
    /// What that master is waiting for, if it has yet to serve clients.
    pub awaits: Option<Awaited>,
    /// The node whose shadow is being restarted to learn the sessions.
    pub refreshing: Option<usize>,
    pub voted_for: Option<usize>,
    pub promised_to_other: bool,
    pub uptime_ms: u64,
    /// The daemon has only just started, and there may be a master that it has yet to follow.
    pub starting: bool,
    pub heartbeats_since_start: u64,
    pub floating_ips: Vec<String>,
    /// Why this node is blocked, or why there is no leader.
    pub reason: Option<String>,
    pub quorum: usize,
    /// How many more nodes can fail with a master still possible; `None` if it isn't now, or if that is unknown.
    pub failures_survivable: Option<usize>,
    pub floor: u64,
    pub paused: bool,
    #[serde(rename = "orders_serial")]
    pub flags_serial: u64,
    /// The node that `promote` would choose.
    pub best_copy: Option<usize>,
    pub last_failover: Option<Failover>,
    pub nodes: Vec<NodeStatus>,
    pub warnings: Vec<String>,
    /// Nodes whose key or member list is not this node's.
    pub mismatched: Vec<usize>,
    /// Of the keys that the daemon has loaded.
    pub key_fingerprints: Option<Vec<String>>,
}

impl Snapshot {
    pub fn me(&self) -> &NodeStatus {
        &self.nodes[self.id]
    }

    /// Whether this node is one.
    pub fn is_member(&self) -> bool {
        self.id < self.members
    }

    /// Ids change with the member list, so a command that waits finds its node by the address.
    pub fn node_at(&self, address: NodeId) -> Option<&NodeStatus> {
        self.nodes.iter().find(|node| node.address == Some(address))
    }

    pub fn member_nodes(&self) -> &[NodeStatus] {
        &self.nodes[..self.members]
    }

    /// The mounts that would lose their locks in a failover now, by the best shadow that could take over.
    pub fn sessions_at_risk(&self) -> Option<u32> {
        let able = self.nodes.iter().filter(|node| node.cannot_lead.is_none() && node.up_to_date);
        able.filter_map(|node| node.unknown_sessions).min()
    }

    /// The master, or else why clients have none.
    pub fn working_master(&self) -> Result<&NodeStatus, String> {
        match self.holder.map(|holder| &self.nodes[holder]) {
            None => Err(self.no_master()),
            Some(node) if node.server == ServerState::Dead => Err(format!("the master on {} is dead", node.name)),
            Some(node) if self.address_missing => Err(format!("the master on {} lacks the floating IP", node.name)),
            Some(node) => Ok(node),
        }
    }

    /// Why the master turns mounts away, if it does.
    pub fn refusal_of_clients(&self) -> Option<String> {
        let refusal = self.admission.filter(|admission| admission.refuses_clients);
        let hold = self.recovery.filter(|&step| step == Recovery::SkippingIds).map(|step| step.to_string());
        refusal.map(|admission| format!("clients are {admission}")).or(hold)
    }

    /// Why a new master has yet to serve clients.
    pub fn wait_of_clients(&self) -> Option<String> {
        self.awaits.map(|step| self.refusal_of_clients().unwrap_or_else(|| step.to_string()))
    }

    /// Why clients can't use a master that works.
    pub fn trouble_for_clients(&self) -> Option<String> {
        let has_no_data =
            self.admission.is_some_and(|admission| admission.chunkservers == 0 && admission.missing_chunks > 0);
        let no_data = || "no chunkserver is connected to the master, so no file's data can be read".to_owned();
        let is_harmless = |step| matches!(step, Recovery::EndingWrites | Recovery::AwaitingChunkservers);
        let harm = self.recovery.filter(|&step| !is_harmless(step)).map(|step| step.to_string());
        self.refusal_of_clients().or_else(|| has_no_data.then(no_data)).or(harm)
    }

    pub fn no_master(&self) -> String {
        format!("there is no master: {}", self.why_no_master())
    }

    pub fn why_no_master(&self) -> String {
        match self.leader {
            Some(leader) => with_progress(&self.nodes[leader], "is being promoted"),
            None => self.reason.as_deref().unwrap_or("an election is under way").to_owned(),
        }
    }

    /// Whether any member's fitness is unknown, which leaves the counts of able nodes open too.
    pub fn has_unknowns(&self) -> bool {
        self.member_nodes().iter().any(NodeStatus::is_unknown)
    }

    pub fn members_in_reach(&self) -> usize {
        self.member_nodes().iter().filter(|node| node.reachable).count()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Follower,
    Candidate,
    Leader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Native,
    #[serde(rename = "classic")]
    Legacy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub address: Option<NodeId>,
    /// Its entry in this node's file, as the operator wrote it.
    pub listed_as: Option<String>,
    pub kind: Option<Kind>,
    pub protocol: Option<Protocol>,
    /// The release of its daemon, which 0.1.0 and upstream's don't tell.
    pub software: Option<String>,
    pub server_software: Option<String>,
    pub priority: Option<u32>,
    pub reachable: bool,
    pub last_contact_ms: Option<u64>,
    pub server: ServerState,
    /// For how long its server has been running with nothing loaded, and how far it has come.
    pub unloaded_s: Option<u32>,
    pub loading: Option<Loading>,
    pub version: Option<u64>,
    /// Changes behind the leader's last report.
    pub lag: Option<u64>,
    /// Changes short of the floor; `None` if the version or its timeline is unknown.
    pub below_floor: Option<u64>,
    /// On the master's timeline, and not below the floor.
    pub up_to_date: bool,
    /// Mounts that would lose their session and their locks if it took over.
    pub unknown_sessions: Option<u32>,
    pub fitness: Fitness,
    pub cannot_lead: Option<String>,
    /// The same reason as one of a fixed set of words.
    pub unfit: Option<String>,
    pub degraded: Vec<Degradation>,
    pub disk: Option<Disk>,
    /// It doesn't lead, and could do so at once. While there is a master, its shadow must be connected and keeping up.
    pub could_take_over: bool,
    /// The age of the oldest change that its shadow lacks.
    pub lag_s: Option<u32>,
    /// `leil-uraftctl run` has a command for it.
    pub has_jobs: bool,
    /// It tells its server's settings, so that they are compared with the master's.
    #[serde(default)]
    pub settings_known: bool,
    /// A backup is being restored on it.
    pub restoring: bool,
    pub drained: bool,
    #[serde(rename = "orders_serial")]
    pub flags_serial: Option<u64>,
    /// The serial of the flags that it has on disk.
    pub flags_stored: Option<u64>,
    pub granted_vote: bool,
    pub answered_in_term: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fitness {
    Fit,
    /// It may lead, but gives way to a node that is better off.
    Degraded,
    #[default]
    Unfit,
    /// It runs upstream's daemon, or may do so.
    Unknown,
}

impl Fitness {
    pub fn of(obstacle: Option<Obstacle>, defects: Defects) -> Fitness {
        match obstacle {
            Some(_) => Fitness::Unfit,
            None if defects.is_empty() => Fitness::Fit,
            None => Fitness::Degraded,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Degradation {
    pub check: Defect,
    pub why: String,
}

impl NodeStatus {
    /// When the node said all this, for a snapshot from the time `taken`. Two followers hear of each other only once
    /// a second, so it may be from before a command or a restart.
    pub fn reported_at(&self, taken: Time) -> Option<Time> {
        self.last_contact_ms.map(|age| taken - ms(age))
    }

    /// Its shadow is connected and no more than `URAFT_MAX_LAG` behind, or it has no data to keep up with.
    pub fn keeps_up(&self) -> bool {
        self.kind == Some(Kind::Plain)
            || (matches!(self.server, ServerState::Shadow | ServerState::Alive) && self.up_to_date)
    }

    pub fn is_unknown(&self) -> bool {
        self.fitness == Fitness::Unknown
    }

    /// For a node that [`NodeStatus::is_unknown`].
    pub fn why_unknown(&self) -> &'static str {
        if self.reachable {
            "it runs upstream's daemon, which does not tell"
        } else {
            "it is down, or runs upstream's daemon, which answers only the master"
        }
    }

    /// For a node that is not master, and could not take over.
    pub fn why_not_ready(&self) -> String {
        match (self.load_progress(), &self.cannot_lead) {
            (Some(progress), _) => format!("its shadow has yet to take in the metadata ({progress})"),
            (None, Some(obstacle)) => obstacle.clone(),
            _ if self.is_unknown() => self.why_unknown().into(),
            _ if self.degraded.iter().any(|defect| defect.check.turns_clients_away()) => {
                "it could not serve clients".into()
            }
            _ if self.server == ServerState::Disconnected => "its shadow is not connected to the master".into(),
            _ => "its server has yet to catch up with the master".into(),
        }
    }

    /// Such as "loading 40%, for 12 s". `None` if the server has loaded, or is dead.
    pub fn load_progress(&self) -> Option<String> {
        let seconds = self.unloaded_s.filter(|_| self.reachable)?;
        let doing = match self.loading {
            Some(Loading { downloading: true, .. }) => "downloading",
            None if self.server == ServerState::Disconnected => "not loaded",
            _ => "loading",
        };
        let percent = self.loading.and_then(|loading| loading.percent).map(|percent| format!(" {percent}%"));
        Some(format!("{doing}{}, for {seconds} s", percent.unwrap_or_default()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failover {
    pub unix_time: u64,
    pub to: String,
    pub why: String,
    /// `None` if none is known to be lost, but some may be.
    pub changes_lost: Option<u64>,
    /// If not, more may have been lost than anyone knows of.
    pub loss_is_exact: bool,
    pub outage_ms: Option<u32>,
    /// It was a start with no earlier master on record, as that of a new cluster is.
    pub is_first: bool,
}

/// Such as "ash is being promoted (loading 40%, for 12 s)".
pub fn with_progress(node: &NodeStatus, predicate: &str) -> String {
    let progress = node.load_progress().map(|progress| format!(" ({progress})"));
    format!("{} {predicate}{}", node.name, progress.unwrap_or_default())
}
