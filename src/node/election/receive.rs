//! Taking in a native message: first its sender's state, then its request or reply.

use super::{Election, Role};
use crate::node::exchange::Cause;
use crate::node::history::{Branch, History};
use crate::node::message::{Body, Message, Packet, Profile, Readiness, Refusal, Release, Reply};
use crate::node::params::NodeId;
use crate::node::turn::{EventKind, Output, Turn};
use crate::time::{millis, ms};
use std::time::Duration;

impl Election {
    pub fn receive(&mut self, turn: &mut Turn, from: NodeId, packet: Packet) {
        if let Packet::Native(message) = &packet {
            self.compare_rosters(turn, from, message);
        }
        match (packet, self.peers.iter().position(|peer| peer.id == from)) {
            (Packet::Native(message), Some(place)) => {
                self.absorb(turn, place, &message);
                self.respond(turn, place, message);
            }
            (Packet::Native(message), None) => self.hear_outsider(turn, from, message),
            (Packet::Classic(frame), Some(place)) => self.receive_classic(turn, place, frame),
            (Packet::Classic(_), None) => {}
        }
    }

    fn absorb(&mut self, turn: &mut Turn, place: usize, message: &Message) {
        let (card, earshot) = (message.card, self.earshot());
        let peer = &mut self.peers[place];
        let from = peer.id;
        let continues = turn.within(earshot, peer.native_at) && peer.start == message.start;
        let contends = card.readiness == Readiness::Ready && card.obstacle.is_none();
        peer.ready_since = contends.then(|| peer.ready_since.filter(|_| continues).unwrap_or(turn.now));
        if self.canvassing && peer.card.is_none_or(|before| before.readiness != card.readiness) {
            // It may have refused a moment too early.
            self.queue.push((from, Body::Seek { pre_vote: true }));
        }
        if peer.native_at.is_some() && peer.start != message.start && self.history.leader() == Some(from) {
            // Its service manager has closed the master's end, and a pause lets that master resume.
            turn.output(Output::CloseStaleConnections);
        }
        peer.absorb(turn, message);
        if let Some(history) = &message.history {
            // A follower listens to its leader alone, who outbids any newer history it meets.
            if self.leader().is_none_or(|leader| leader == from) {
                self.adopt_history(turn, history);
            } else if history.supersedes(&self.history) {
                self.see_term(turn, from, history.term.max(self.term.saturating_add(1)));
            }
        }
        self.learn_from(turn, from, message);
        if let Some(release) = message.release {
            self.take_release(turn, from, message.start, release);
        }
    }

    pub(super) fn adopt_history(&mut self, turn: &mut Turn, history: &History) {
        if !history.supersedes(&self.history) {
            return;
        }
        if history.branch != self.history.branch {
            if self.history.branch != Branch::default() || self.vacancy.former_leader.is_some() {
                turn.output(Output::CloseStaleConnections);
            }
            if matches!(self.role, Role::Leader(_)) {
                self.step_down(turn, Cause::QuorumLost, None);
            }
        }
        self.history = *history;
        self.floor.follow(history);
    }

    fn take_release(&mut self, turn: &mut Turn, from: NodeId, start: u64, release: Release) {
        let ended = self.backing.accept_release(from, start, release.term);
        let was_leader = self.followed.is_some_and(|leader| leader.id == from);
        let overheard = self.overheard.is_some_and(|(leader, _)| leader == from);
        if let Some(cause) = release.cause.filter(|_| overheard || ended && (was_leader || self.followed.is_none())) {
            turn.event(EventKind::LeaderLost, format!("{} has stepped down: {cause}", self.label(from)));
            self.begin_vacancy(turn, cause, from, release.successor);
        }
    }

    fn respond(&mut self, turn: &mut Turn, place: usize, message: Message) {
        let from = self.peers[place].id;
        let reply = |ticket, promise: Result<Duration, Refusal>| Reply {
            ticket,
            promise_ms: promise.map(|length| millis(length).try_into().unwrap_or(u32::MAX)),
        };
        let up_to_date = if self.ledger.may_back(message.held.stamp) { Ok(()) } else { Err(Refusal::OldList) };
        let answer = match message.body {
            Body::Update | Body::Roster(_) => return,
            Body::Hello(profile) => return self.take_profile(turn, place, profile),
            // A node that is seeking too will speak soon enough.
            Body::Seek { pre_vote: false } if self.followed.is_none() => return,
            Body::Seek { pre_vote: false } => Body::Update,
            Body::Seek { pre_vote: true } => {
                let verdict = up_to_date.and_then(|()| self.consider(turn, from, &message.card));
                self.log_refusal(turn, place, verdict.err());
                Body::PreVoteReply(verdict)
            }
            Body::PreVoteReply(verdict) => {
                let peer = &mut self.peers[place];
                (peer.pre_vote_at, peer.refused_us) = (verdict.ok().map(|()| turn.now), verdict.err());
                return;
            }
            Body::Vote(ticket) => {
                let merit = self.consider(turn, from, &message.card);
                let promise = up_to_date.and_then(|()| self.vote(turn, from, ticket, merit));
                self.log_refusal(turn, place, promise.err());
                Body::VoteReply(reply(ticket, promise))
            }
            Body::Heartbeat { ticket, handover } => {
                let promise = up_to_date.and_then(|()| self.accept_heartbeat(turn, from, ticket, handover));
                self.log_refusal(turn, place, promise.err());
                Body::Ack(reply(ticket, promise))
            }
            Body::VoteReply(reply) | Body::Ack(reply) => return self.take_reply(turn, place, reply, &message),
            Body::Ask { id, errand } => Body::Answer { id, progress: self.execute(turn, id, errand) },
            Body::Answer { id, progress } => return self.errands.record(id, progress),
        };
        self.queue.push((from, answer));
    }

    fn take_reply(&mut self, turn: &mut Turn, place: usize, reply: Reply, message: &Message) {
        let peer = &mut self.peers[place];
        peer.refused_us = reply.promise_ms.err();
        match reply.promise_ms {
            Ok(length) if self.backing.count(turn.now, peer.id, reply.ticket, ms(length.into())) => {
                peer.vote = Some(true);
                self.ledger.count(peer.id, message.stored);
            }
            Err(_) if (reply.ticket.start, reply.ticket.term) == (self.backing.start(), self.term) => {
                peer.vote = peer.vote.or(Some(false));
                let from = peer.id;
                self.see_term(turn, from, message.term);
            }
            _ => {}
        }
    }

    /// Reacts to a node that won't follow because it has been in a higher term.
    pub(super) fn see_term(&mut self, turn: &mut Turn, from: NodeId, term: u64) {
        if term <= self.term || matches!(self.role, Role::Follower) {
            return;
        }
        if self.lease.is_some() {
            self.adopt_term(term.saturating_add(1));
            (self.voted_for, self.history.term) = (Some(self.params.me), self.term);
            self.next_round = turn.now;
            let text =
                format!("moving to term {} and keeping the lease: {} is in term {term}", self.term, self.label(from));
            return turn.event(EventKind::Notice, text);
        }
        match self.role {
            Role::Leader(_) => self.step_down(turn, Cause::QuorumLost, None),
            _ => self.withdraw(turn, &format!("{} is in term {term}", self.label(from))),
        }
        self.adopt_term(term);
    }

    fn take_profile(&mut self, turn: &mut Turn, place: usize, profile: Box<Profile>) {
        if profile.orders > self.orders {
            self.adopt_orders(turn, profile.orders.clone());
        }
        if self.peers[place].profile.as_ref() == Some(&profile) {
            return;
        }
        let before = self.disagreements(&self.peers[place]);
        self.peers[place].profile = Some(profile);
        for text in self.disagreements(&self.peers[place]).into_iter().filter(|text| !before.contains(text)) {
            turn.event(EventKind::Warning, text);
        }
    }
}
