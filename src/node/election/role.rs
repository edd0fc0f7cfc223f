//! Every role that a node can be in, each with the state that has meaning only there.
//! `transitions.rs` moves a node between them.

use crate::node::copy::history::Cause;
use crate::node::fitness::obstacle::Refusal;
use crate::node::leader::handover::Handover;
use crate::node::leader::operation::Operation;
use crate::node::leader::plan::Planner;
use crate::node::leader::recovery::RecoveryState;
use crate::node::leader::refresh::RefreshPace;
use crate::node::lease::book::Lease;
use crate::node::params::NodeId;
use crate::node::status::ServiceStatus;
use crate::time::{Time, ms};
use std::time::Duration;

/// Silent peers may be upstream's, and only a real vote finds those. This keeps such votes rare.
const UNANSWERED_PAUSE: Duration = ms(5000);

#[expect(clippy::large_enum_variant, reason = "a node has just one")]
pub enum Role {
    /// Promised to a leader.
    Follower(Follower),
    /// No leader, and not standing: it is unfit, has something to wait for, or knows of a better node.
    Leaderless(Leaderless),
    /// Asking whether it would win, which binds nobody and changes no term.
    PreCandidate(PreCandidate),
    Candidate(Candidate),
    /// Elected. It may hold the address only while it also has a lease.
    Leader(LeaderState),
}

#[derive(Clone, Copy)]
pub struct Follower {
    pub leader: NodeId,
    pub heard: Time,
    pub handover: Option<Notice>,
    /// The leader wants this node's server restarted.
    pub refresh: Option<Notice>,
}

impl Follower {
    /// The refresh that this node has carried out.
    pub fn refreshed(&self, service: &ServiceStatus) -> Option<Time> {
        let (refresh, reload) = self.refresh.zip(service.reloaded)?;
        (reload.after >= refresh.heard).then_some(refresh.began)
    }
}

/// Something that a leader announces in every heartbeat while it lasts.
#[derive(Clone, Copy)]
pub struct Notice {
    /// On the leader's clock, so only good for telling one from the next.
    pub began: Time,
    /// When this node first heard of it.
    pub heard: Time,
}

impl Notice {
    pub fn renew(known: Option<Notice>, announced: Option<Time>, now: Time) -> Option<Notice> {
        let began = announced?;
        Some(known.filter(|known| known.began == began).unwrap_or(Notice { began, heard: now }))
    }
}

/// A time without a leader. The roles that try to end it carry it along.
#[derive(Clone, Copy, Default)]
pub struct Leaderless {
    pub since: Time,
    pub cause: Cause,
    pub former_leader: Option<NodeId>,
    /// The node that the former leader named.
    pub successor: Option<NodeId>,
    /// A leader that this node has heard but may not back yet, and when.
    pub unbacked_leader: Option<(NodeId, Time)>,
    /// Since when this node would have stood, but for better nodes.
    pub ready_since: Option<Time>,
    /// When a majority first came into contact during a cold start.
    pub majority_since: Option<Time>,
    /// It has been without a majority, which may have had an election and forgotten it.
    pub was_isolated: bool,
    /// The end of the random pause after a lost election.
    pub stand_after: Time,
    /// Nobody has been heard since a candidacy that nobody answered.
    pub unanswered: bool,
    /// This node led and is shutting down. It stays to tell its final version, and to vote for its successor.
    pub delays_exit: bool,
    pub next_call: Time,
}

impl Leaderless {
    pub fn earliest_candidacy(&self) -> Time {
        self.stand_after + if self.unanswered { UNANSWERED_PAUSE } else { Duration::ZERO }
    }
}

pub struct PreCandidate {
    pub leaderless: Leaderless,
    /// Each with the time of its arrival, since a pre-vote binds nobody and soon goes out of date.
    pub pre_votes: Tally<Result<Time, Refusal>>,
}

pub struct Candidate {
    pub leaderless: Leaderless,
    pub since: Time,
    pub votes: Tally<bool>,
    pub next_request: Time,
}

/// A leader is *elected* (no lease yet), *leased*, or *in its grace* (`had_lease`, but none now).
pub struct LeaderState {
    /// Counts while there is no lease: before the first, and during the grace.
    pub leaderless: Leaderless,
    pub since: Time,
    /// Who has answered in this term, and whether with a promise.
    pub votes: Tally<bool>,
    pub lease: Option<Lease>,
    pub had_lease: bool,
    /// It may not be promoted yet: see `Election::take_over`.
    pub awaits_state_files: bool,
    pub next_heartbeat: Time,
    /// When the master's version was last read.
    pub version_seen_at: Time,
    pub recovery: Option<RecoveryState>,
    pub operation: Operation,
    pub planner: Planner,
    pub refresh_pace: RefreshPace,
    /// Handovers whose last changes reached no successor.
    pub missed_flushes: u32,
    /// A change that edited files ask for, and that failed, is tried again at this time.
    pub follow_files_after: Time,
}

impl Role {
    pub fn lease(&self) -> Option<Lease> {
        self.as_leader()?.lease
    }

    pub fn operation(&self) -> &Operation {
        self.as_leader().map_or(&Operation::None, |leader| &leader.operation)
    }

    pub fn knows_of_handover(&self) -> bool {
        self.operation().handover().is_some() || self.as_follower().is_some_and(|follower| follower.handover.is_some())
    }

    pub fn handover_mut(&mut self) -> Option<&mut Handover> {
        if let Operation::Handover(handover) = &mut self.as_leader_mut()?.operation { Some(handover) } else { None }
    }

    pub fn as_follower(&self) -> Option<&Follower> {
        if let Role::Follower(follower) = self { Some(follower) } else { None }
    }

    pub fn as_leader(&self) -> Option<&LeaderState> {
        if let Role::Leader(leader) = self { Some(leader) } else { None }
    }

    pub fn as_leader_mut(&mut self) -> Option<&mut LeaderState> {
        if let Role::Leader(leader) = self { Some(leader) } else { None }
    }

    /// `None` if this node follows a leader or has a lease.
    pub fn leaderless(&self) -> Option<&Leaderless> {
        match self {
            Role::Follower(_) | Role::Leader(LeaderState { lease: Some(_), .. }) => None,
            Role::Leaderless(leaderless)
            | Role::PreCandidate(PreCandidate { leaderless, .. })
            | Role::Candidate(Candidate { leaderless, .. })
            | Role::Leader(LeaderState { leaderless, .. }) => Some(leaderless),
        }
    }

    pub fn leaderless_mut(&mut self) -> Option<&mut Leaderless> {
        match self {
            Role::Follower(_) | Role::Leader(LeaderState { lease: Some(_), .. }) => None,
            Role::Leaderless(leaderless)
            | Role::PreCandidate(PreCandidate { leaderless, .. })
            | Role::Candidate(Candidate { leaderless, .. })
            | Role::Leader(LeaderState { leaderless, .. }) => Some(leaderless),
        }
    }

    /// `None` unless this node is asking for promises.
    pub fn votes(&self) -> Option<&Tally<bool>> {
        match self {
            Role::Candidate(Candidate { votes, .. }) | Role::Leader(LeaderState { votes, .. }) => Some(votes),
            _ => None,
        }
    }

    pub fn votes_mut(&mut self) -> Option<&mut Tally<bool>> {
        match self {
            Role::Candidate(Candidate { votes, .. }) | Role::Leader(LeaderState { votes, .. }) => Some(votes),
            _ => None,
        }
    }
}

/// The other members' answers to one question, the latest from each.
#[derive(Clone)]
pub struct Tally<T>(Vec<(NodeId, T)>);

impl<T: Copy> Tally<T> {
    pub fn new() -> Tally<T> {
        Tally(Vec::new())
    }

    pub fn get(&self, node: NodeId) -> Option<T> {
        self.0.iter().find(|(known, _)| *known == node).map(|(_, answer)| *answer)
    }

    pub fn record(&mut self, node: NodeId, answer: T) {
        self.0.retain(|(known, _)| *known != node);
        self.0.push((node, answer));
    }

    pub fn count(&self, wanted: T) -> usize
    where
        T: PartialEq,
    {
        self.0.iter().filter(|(_, answer)| *answer == wanted).count()
    }

    pub fn forget_all_but(&mut self, members: &[NodeId]) {
        self.0.retain(|(node, _)| members.contains(node));
    }
}
