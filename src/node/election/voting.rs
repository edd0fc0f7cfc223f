//! Answering those who ask for this node's backing.

use super::{Election, Followed, Role};
use crate::node::exchange::Cause;
use crate::node::message::{Card, Refusal, Ticket};
use crate::node::params::{Kind, NodeId};
use crate::node::rule::Rule;
use crate::node::turn::{EventKind, Turn};
use crate::time::Time;
use std::time::Duration;

impl Election {
    /// Whether this node would vote for `candidate`, leaving terms aside.
    pub(super) fn consider(&self, turn: &Turn, candidate: NodeId, card: &Card) -> Result<(), Refusal> {
        self.backing.may_back(turn.now, candidate, self.standing.address_gone)?;
        self.judge(candidate, card).map_err(Refusal::Unfit)?;
        if self.classic_leader_may_linger(turn) {
            return Err(Refusal::ClassicGrace);
        } else if self.history.leader() != Some(candidate) && self.unfenced_peer(turn).is_some() {
            return Err(Refusal::FenceUnconfirmed);
        }
        let has_data = card.kind != Kind::Plain;
        if self.card.state_lost && has_data && !card.waiver && !self.is_provably_freshest(turn, self.credit(card)) {
            return Err(Refusal::StateLost);
        }
        let leader_may_live = self.overheard.is_some_and(|(leader, _)| leader != candidate);
        let own = (self.params.me, &self.card);
        if leader_may_live || self.deserves_wait(turn, own, (candidate, card), Some(self.vacancy.since)) {
            return Err(Refusal::Unsettled);
        }
        self.better_node(turn, candidate, card).map_or(Ok(()), |better| Err(Refusal::Outranked(better)))
    }

    /// `merit` is the verdict on the candidate itself.
    pub(super) fn vote(
        &mut self,
        turn: &mut Turn,
        candidate: NodeId,
        ticket: Ticket,
        merit: Result<(), Refusal>,
    ) -> Result<Duration, Refusal> {
        let same_term = ticket.term == self.term;
        let repeated = same_term && self.voted_for == Some(candidate);
        if ticket.term < self.term {
            return Err(Refusal::OldTerm);
        } else if same_term && self.voted_for.is_some() && !repeated {
            return Err(Refusal::AlreadyVoted);
        } else if !repeated {
            merit?;
        }
        let length = self.backing.grant(turn.now, candidate, ticket, self.standing.address_gone)?;
        self.give_way(turn, candidate, "stands");
        self.adopt_term(ticket.term);
        self.voted_for = Some(candidate);
        if !repeated {
            turn.event(EventKind::Notice, format!("voting for {} in term {}", self.label(candidate), self.term));
            if self.followed.is_some() {
                // Only the leader itself could get this vote, so it has restarted or resigned.
                self.begin_vacancy(turn, Cause::LeaderSilent, candidate, None);
            }
        }
        Ok(length)
    }

    pub(super) fn accept_heartbeat(
        &mut self,
        turn: &mut Turn,
        leader: NodeId,
        ticket: Ticket,
        handover: Option<Time>,
    ) -> Result<Duration, Refusal> {
        self.card.warm = true;
        if ticket.term < self.term {
            return Err(Refusal::OldTerm);
        } else if self.card.state_lost && self.voted_for != Some(leader) && Rule::LostState.applies() {
            // A leader with no lease may be one that the lost file knew to have been replaced.
            return Err(Refusal::StateLost);
        }
        if self.lease.is_none() {
            self.give_way(turn, leader, "leads");
            self.release_once_fenced(turn);
        }
        let granted = self.backing.grant(turn.now, leader, ticket, self.standing.address_gone);
        self.overheard = (granted.is_err() && self.leader().is_none()).then_some((leader, turn.now));
        let length = granted?;
        self.adopt_term(ticket.term);
        if self.followed.is_none_or(|followed| followed.id != leader) {
            turn.event(EventKind::NewLeader, format!("{} is the leader, in term {}", self.label(leader), self.term));
            (self.release, self.vacancy.successor) = (None, None);
        }
        let known = self.followed.and_then(|followed| followed.handover).filter(|&(id, _)| Some(id) == handover);
        self.followed =
            Some(Followed { id: leader, heard: turn.now, handover: known.or(handover.map(|id| (id, turn.now))) });
        Ok(length)
    }

    fn give_way(&mut self, turn: &mut Turn, other: NodeId, deed: &str) {
        match self.role {
            Role::Follower => {}
            Role::Candidate { .. } => self.withdraw(turn, &format!("{} {deed}", self.label(other))),
            Role::Leader(_) => self.step_down(turn, Cause::QuorumLost, None),
        }
    }

    /// Logs a refusal once, until its reason changes.
    pub(super) fn log_refusal(&mut self, turn: &mut Turn, place: usize, refusal: Option<Refusal>) {
        let before = std::mem::replace(&mut self.peers[place].refused_by_us, refusal);
        let kind = |refusal: Refusal| match refusal {
            Refusal::Unfit(obstacle) => Err(std::mem::discriminant(&obstacle)),
            other => Ok(other),
        };
        if let Some(refusal) = refusal.filter(|&refusal| before.map(kind) != Some(kind(refusal))) {
            let text = format!("refusing {}: {}", self.label(self.peers[place].id), self.describe_refusal(refusal));
            turn.event(EventKind::Notice, text);
        }
    }
}
