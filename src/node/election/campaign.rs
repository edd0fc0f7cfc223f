//! Standing for election: pre-votes, then votes.

use super::reason::Reason;
use super::{Election, Role};
use crate::node::message::{Body, Card, ClassicBody, Readiness};
use crate::node::rule::Rule;
use crate::node::turn::{EventKind, Turn};
use crate::time::{Time, ms};
use std::time::Duration;

/// Silent peers may be upstream's, and only a real vote finds those. This keeps such votes rare.
const UNANSWERED_PAUSE: Duration = ms(5000);

impl Election {
    /// Tells the others at once when it matters to an election or a handover.
    pub(super) fn share_changed_card(&mut self, turn: &Turn, before: &Card) {
        match self.followed {
            Some(leader) if leader.handover.is_some() => self.queue.push((leader.id, Body::Update)),
            Some(_) => {}
            None if self.card.readiness == Readiness::Ready && before.readiness != Readiness::Ready => {
                self.next_round = turn.now;
            }
            None => {}
        }
    }

    pub(super) fn seek_leader(&mut self, turn: &mut Turn) {
        let was_canvassing = std::mem::take(&mut self.canvassing);
        if self.followed.is_some() || !self.is_member() {
            return;
        }
        if self.ready_since.is_some() {
            let better = self.better_node(turn, self.params.me, &self.card).map(Reason::Yielding);
            self.reason = better.or_else(|| self.awaited_peer(turn).map(|node| Reason::Awaiting { node }));
            self.unanswered &= self.peers.iter().all(|peer| !turn.within(self.earshot(), peer.heard_at()));
            let pause = if self.unanswered { UNANSWERED_PAUSE } else { Duration::ZERO };
            self.canvassing = self.reason.is_none() && turn.reached(self.stand_after + pause);
            self.reason = self.reason.or(self.unanswered.then_some(Reason::Unanswered));
        }
        if self.canvassing && !was_canvassing {
            self.peers.iter_mut().for_each(|peer| (peer.pre_vote_at, peer.refused_us) = (None, None));
            self.next_round = turn.now;
        }
        if self.canvassing && self.has_pre_votes(turn) {
            return self.stand(turn);
        }
        if self.canvassing {
            let refused = self.peers.iter().find_map(|peer| Some((peer.index, peer.refused_us?)));
            self.reason = refused.map(|(by, refusal)| Reason::Refused { by, refusal });
        }
        if turn.due(&mut self.next_round, self.params.timing.heartbeat) {
            self.broadcast(Body::Seek { pre_vote: self.canvassing });
            self.probe_for_classic_peers(turn);
        }
    }

    fn has_pre_votes(&self, turn: &Turn) -> bool {
        let granted = self.peers.iter().filter(|peer| {
            turn.within(self.earshot(), peer.pre_vote_at)
                || (peer.may_be_classic() && self.classic_leader_is_gone(turn))
        });
        1 + granted.count() >= self.quorum() || !Rule::PreVote.applies()
    }

    fn stand(&mut self, turn: &mut Turn) {
        let highest = self.peers.iter().map(|peer| peer.term).fold(self.term.max(self.history.term), u64::max);
        self.adopt_term(highest.saturating_add(1));
        self.voted_for = Some(self.params.me);
        self.role = Role::Candidate { since: turn.now };
        self.canvassing = false;
        self.next_round = turn.now;
        self.peers.iter_mut().for_each(|peer| peer.vote = None);
        let version = self.card.server.version.unwrap_or(0);
        let text = format!("standing in term {} with version {version}: {}", self.term, self.vacancy.cause);
        turn.event(EventKind::Candidate, text);
    }

    pub(super) fn campaign(&mut self, turn: &mut Turn, since: Time) {
        if let Some(obstacle) = self.card.obstacle {
            return self.withdraw(turn, &obstacle.to_string());
        }
        if turn.due(&mut self.next_round, self.params.timing.heartbeat) {
            let Some(ticket) = self.backing.solicit(turn.now, self.term) else {
                return self.withdraw(turn, "this node is promised to another");
            };
            self.broadcast(Body::Vote(ticket));
            let version = self.card.server.version.unwrap_or(0);
            self.send_classic_requests(turn, |sender| ClassicBody::Vote { sender }, version);
        }
        let count = |answer| self.peers.iter().filter(|peer| peer.vote == Some(answer)).count();
        if 1 + count(true) >= self.quorum() {
            self.take_office(turn);
        } else if self.members.len() - count(false) < self.quorum() {
            self.withdraw(turn, "too many nodes refused");
        } else if turn.reached(since + self.params.timing.promise) {
            self.withdraw(turn, "no majority answered");
            self.unanswered = true;
        }
    }

    pub(super) fn withdraw(&mut self, turn: &mut Turn, why: &str) {
        turn.event(EventKind::Follower, format!("giving up the election of term {}: {why}", self.term));
        self.backing.resign();
        self.role = Role::Follower;
        let timing = self.params.timing;
        let spread = timing.election_max.saturating_sub(timing.promise).max(timing.heartbeat);
        self.stand_after = turn.now + timing.heartbeat + turn.random_span(spread);
        turn.reached(self.stand_after);
    }
}
