//! Why there is no leader, or why this node can't be it, in plain words.

use super::{Election, Role};
use crate::node::exchange::Obstacle;
use crate::node::message::Refusal;
use crate::node::params::NodeId;
use crate::node::turn::{EventKind, Turn};
use std::mem::discriminant;

/// Nodes are given by their place in the member list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoMajority {
        present: usize,
        needed: usize,
    },
    Bound(Refusal),
    Unanswered,
    MasterElsewhere,
    Settling,
    StateLost,
    AwaitingFence {
        node: usize,
    },
    ClassicGrace,
    ColdStart {
        node: usize,
    },
    NewFilesystem {
        node: usize,
    },
    Awaiting {
        node: usize,
    },
    Yielding(NodeId),
    Refused {
        by: usize,
        refusal: Refusal,
    },
    Electing,
    NoLease,
    Blocked(Obstacle),
    /// Another node is the best hope, and is blocked too.
    PeerBlocked {
        node: usize,
        obstacle: Obstacle,
    },
}

impl Election {
    /// Completes `self.reason`, and logs one that lasts longer than an ordinary election.
    pub(super) fn explain(&mut self, turn: &mut Turn) {
        self.reason = match (&self.role, self.reason, self.card.obstacle) {
            _ if self.lease.is_some() => None,
            (Role::Leader(_), ..) => Some(Reason::NoLease),
            _ if self.standing.fencing => Some(Reason::Blocked(Obstacle::AddressStuck)),
            (_, _, Some(Obstacle::NotMember)) => Some(Reason::Blocked(Obstacle::NotMember)),
            (_, Some(reason @ (Reason::NoMajority { .. } | Reason::AwaitingFence { .. } | Reason::StateLost)), _) => {
                Some(reason)
            }
            (
                _,
                Some(Reason::Settling | Reason::ColdStart { .. } | Reason::NewFilesystem { .. }) | None,
                None | Some(Obstacle::Elector),
            ) if !self.peers.is_empty() && self.peers.iter().all(|peer| peer.heard_at().is_none()) => {
                Some(Reason::Unanswered)
            }
            (_, _, Some(Obstacle::Elector)) if self.followed.is_none() => {
                self.blocked_peer(turn).or(Some(Reason::Electing))
            }
            (_, _, Some(obstacle)) => Some(Reason::Blocked(obstacle)),
            (_, None, None) if self.followed.is_none() => Some(Reason::Electing),
            (_, reason, None) => reason,
        };
        let same = match (self.reason, self.logged_reason) {
            (Some(Reason::Blocked(now)), Some(Reason::Blocked(before)))
            | (Some(Reason::PeerBlocked { obstacle: now, .. }), Some(Reason::PeerBlocked { obstacle: before, .. }))
            | (
                Some(Reason::Refused { refusal: Refusal::Unfit(now), .. }),
                Some(Reason::Refused { refusal: Refusal::Unfit(before), .. }),
            ) => discriminant(&now) == discriminant(&before),
            (now, before) => now == before,
        };
        if same {
            self.reason_since = turn.now + self.params.timing.heartbeat;
        } else if turn.reached(self.reason_since + self.params.timing.promise / 4) {
            (self.logged_reason, self.reason_since) = (self.reason, turn.now);
            if let Some(reason) = self.reason {
                turn.event(EventKind::Blocked, self.describe(reason));
            }
        }
    }

    fn blocked_peer(&self, turn: &Turn) -> Option<Reason> {
        let peer = self.peer(self.best_copy(turn)?)?;
        Some(Reason::PeerBlocked { node: peer.index, obstacle: peer.card?.obstacle? })
    }

    /// Avoids the words that scripts look for on the status port; see `Obstacle`.
    pub(super) fn describe(&self, reason: Reason) -> String {
        const FORCE: &str = "'leil-uraftctl promote' goes ahead without it";
        match reason {
            Reason::NoMajority { present, needed } => {
                format!("no majority: {present} of {} nodes in reach, {needed} needed", self.members.len())
            }
            Reason::Bound(Refusal::Promised(id)) => format!("this node has a promise to {}", self.number(id)),
            Reason::Bound(_) => "this node has just started, and waits out any promise that it made before".to_owned(),
            Reason::ClassicGrace => "the last master ran upstream's daemon, and may stay for its grace".to_owned(),
            Reason::Unanswered => "no other node answers: they are down, or this one has yet to be added".to_owned(),
            Reason::MasterElsewhere => {
                "this node's service follows a master that it has not heard from; it has yet to be added".to_owned()
            }
            Reason::Settling => "waiting for this node's metadata to stop changing".to_owned(),
            Reason::StateLost => "this node's saved file is unreadable, so it waits for all metadata nodes and the \
                freshest of them; 'leil-uraftctl promote --accept-loss' goes ahead without"
                .to_owned(),
            Reason::AwaitingFence { node } => {
                format!("the floating IP is not confirmed gone from node {node}; its log says why")
            }
            Reason::ColdStart { node } => {
                format!("cold start: waiting for node {node}, which may have fresher metadata; {FORCE}")
            }
            Reason::NewFilesystem { node } => {
                format!("this node's filesystem is new and empty, and node {node} may hold the real one; {FORCE}")
            }
            Reason::Awaiting { node } => format!("waiting to hear how fresh node {node} is"),
            Reason::Yielding(id) => format!("leaving the election to {}, which ranks higher", self.number(id)),
            Reason::Refused { by, refusal } => {
                format!("node {by} refuses this one: {}", self.describe_refusal(refusal))
            }
            Reason::Electing => "an election is under way".to_owned(),
            Reason::NoLease => "elected, but no majority is answering".to_owned(),
            Reason::Blocked(obstacle) => format!("this node cannot be master: {obstacle}"),
            Reason::PeerBlocked { node, obstacle } => {
                format!("node {node} is the freshest but cannot be master: {obstacle}")
            }
        }
    }

    pub(super) fn describe_refusal(&self, refusal: Refusal) -> String {
        match refusal {
            Refusal::JustStarted => "the voter has just started, and an earlier promise may still run".to_owned(),
            Refusal::Promised(id) => format!("the voter has a promise to {}", self.number(id)),
            Refusal::AddressNotGone => "the voter's floating IP is not confirmed gone".to_owned(),
            Refusal::Unsettled => "the voter may be fresher, and is finding out".to_owned(),
            Refusal::OldList => "the voter knows of a later member list".to_owned(),
            Refusal::ClassicGrace => self.describe(Reason::ClassicGrace),
            Refusal::StateLost => "the voter's saved file is unreadable, so it cannot tell who is fresh".to_owned(),
            Refusal::FenceUnconfirmed => "the floating IP is not confirmed gone from the last master".to_owned(),
            Refusal::OldTerm => "the voter knows of a later election".to_owned(),
            Refusal::AlreadyVoted => "the voter chose another node in this election".to_owned(),
            Refusal::Unfit(obstacle) => obstacle.to_string(),
            Refusal::Outranked(id) => format!("{} ranks higher", self.number(id)),
        }
    }

    fn number(&self, id: NodeId) -> String {
        self.index_of(id).map_or_else(|| id.to_string(), |index| format!("node {index}"))
    }
}
