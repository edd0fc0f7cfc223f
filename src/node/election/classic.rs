//! Working with upstream daemons, which know nothing of pre-votes, releases or floors.

use super::peer::HELLO_PERIOD;
use super::{Election, Role};
use crate::node::exchange::Obstacle;
use crate::node::history::{History, Tail};
use crate::node::message::{Classic, ClassicBody, Packet, Refusal, Ticket};
use crate::node::params::Kind;
use crate::node::turn::{Output, Turn};
use crate::time::{Time, ms};

/// Upstream only echoes a tick, so its top bits can mark a request as coming from this program.
/// Two such daemons then never mistake each other for upstream, whose promises have no stated length.
const OWN_TICK_MARK: u64 = 0x4c55 << 48;
const MARK_BITS: u64 = 0xffff << 48;
/// Classic frames prove nothing about their sender, and one must not exhaust the terms.
const MAX_TERM_JUMP: u64 = 1 << 32;

impl Election {
    /// Milliseconds since this start, counted from a base that identifies the start.
    fn tick_base(&self) -> u64 {
        OWN_TICK_MARK | (self.backing.start() >> 17)
    }

    fn ticket_of(&self, reply: &Classic) -> Option<Ticket> {
        let sent = self.started + ms(reply.tick.checked_sub(self.tick_base())?);
        Some(Ticket { start: self.backing.start(), term: reply.term, sent })
    }

    fn classic_request(&self, turn: &Turn, body: fn(i32) -> ClassicBody, version: u64) -> Classic {
        let sender = self.index_of(self.params.me).unwrap_or(0) as i32;
        let tick = self.tick_base() + crate::time::millis(turn.now.since(self.started));
        Classic { body: body(sender), term: self.term, tick, version }
    }

    /// To every peer that isn't answering native frames.
    pub(super) fn send_classic_requests(&self, turn: &mut Turn, body: fn(i32) -> ClassicBody, version: u64) {
        let is_vote = matches!(body(0), ClassicBody::Vote { .. });
        for peer in self.peers.iter().filter(|_| self.params.speaks_classic) {
            let native = peer.native_at.is_some_and(|at| turn.now.since(at) < self.earshot());
            if !(native || is_vote && peer.vote.is_some()) {
                let frame = self.classic_request(turn, body, version);
                turn.output(Output::Send { to: peer.id, packet: Packet::Classic(frame) });
            }
        }
    }

    /// Finds peers that were converted back and sit silent: a vote request in the current term
    /// with no data draws a reply, and disturbs nobody.
    pub(super) fn probe_for_classic_peers(&mut self, turn: &mut Turn) {
        if self.classic_leader_is_gone(turn) && turn.due(&mut self.next_classic_probe, HELLO_PERIOD) {
            let frame = self.classic_request(turn, |sender| ClassicBody::Vote { sender }, 0);
            for peer in &self.peers {
                if !peer.may_be_classic() && !turn.within(self.earshot(), peer.native_at) {
                    turn.output(Output::Send { to: peer.id, packet: Packet::Classic(frame) });
                }
            }
        }
    }

    /// An upstream leader doesn't fence, and may stay for its grace after the promises end.
    pub(super) fn classic_leader_is_gone(&self, turn: &Turn) -> bool {
        let timing = self.params.timing;
        let promises_ended: Time = self.vacancy.since.max(self.started + timing.promise);
        self.params.speaks_classic && turn.reached(promises_ended + timing.grace + timing.heartbeat)
    }

    pub(super) fn classic_leader_may_linger(&self, turn: &Turn) -> bool {
        let former = self.vacancy.former_leader.and_then(|id| self.peer(id));
        self.params.speaks_classic && former.is_some_and(|peer| peer.is_classic()) && !self.classic_leader_is_gone(turn)
    }

    pub(super) fn receive_classic(&mut self, turn: &mut Turn, place: usize, frame: Classic) {
        let is_request = matches!(frame.body, ClassicBody::Heartbeat { .. } | ClassicBody::Vote { .. });
        let from_own_kind = is_request && frame.tick & MARK_BITS == OWN_TICK_MARK;
        if from_own_kind || !self.params.speaks_classic || frame.term > self.term.saturating_add(MAX_TERM_JUMP) {
            return;
        }
        let peer = &mut self.peers[place];
        let from = peer.id;
        (peer.kind, peer.card, peer.profile, peer.ready_since) = (None, None, None, None);
        peer.held = Default::default();
        (peer.term, peer.classic_at, peer.classic_version) = (frame.term, Some(turn.now), Some(frame.version));
        self.see_term(turn, from, frame.term);
        let ticket = Ticket { start: 0, term: frame.term, sent: Time::ZERO };
        let (body, tick) = match frame.body {
            ClassicBody::Heartbeat { .. } => {
                self.recover_state(turn, "as far as upstream's leader keeps any of it");
                let promise = self.accept_heartbeat(turn, from, ticket, None);
                self.log_refusal(turn, place, promise.err());
                if promise.is_err() {
                    // Upstream takes any reply for an acknowledgement.
                    return;
                }
                // Its version is the one it was elected with: a valid floor, if a low one.
                let history = History { term: frame.term, served: true, floor: frame.version, ..History::default() };
                self.adopt_history(turn, &history);
                (ClassicBody::HeartbeatReply { accepted: true }, frame.tick)
            }
            ClassicBody::Vote { .. } => {
                let Some(merit) = self.classic_merit(turn, place, frame.version) else { return };
                let promise = self.vote(turn, from, ticket, merit);
                self.log_refusal(turn, place, promise.err());
                (ClassicBody::VoteReply { granted: promise.is_ok() }, if promise.is_ok() { frame.tick } else { 0 })
            }
            ClassicBody::HeartbeatReply { accepted } => {
                let ticket = self.ticket_of(&frame).filter(|_| accepted);
                if ticket.is_some_and(|ticket| self.backing.count(turn.now, from, ticket, self.params.timing.promise)) {
                    self.peers[place].vote = Some(true);
                }
                return;
            }
            ClassicBody::VoteReply { granted } => {
                if matches!(self.role, Role::Candidate { .. }) && frame.term == self.term {
                    self.peers[place].vote = Some(granted);
                }
                return;
            }
        };
        let version = self.card.server.version.unwrap_or(0);
        let reply = Classic { body, term: self.term.max(frame.term), tick, version };
        turn.output(Output::Send { to: from, packet: Packet::Classic(reply) });
    }

    /// `None` asks for silence: the candidate repeats its request, but takes any answer as final.
    fn classic_merit(&self, turn: &Turn, place: usize, version: u64) -> Option<Result<(), Refusal>> {
        let candidate = self.peers[place].id;
        self.backing.may_back(turn.now, candidate, self.standing.address_gone).ok()?;
        if self.orders.paused {
            return Some(Err(Refusal::Unfit(Obstacle::Paused)));
        } else if version < self.floor.value() {
            return Some(Err(Refusal::Unfit(Obstacle::BelowFloor { has: version, needs: self.floor.value() })));
        } else if self.history.tail == Tail::Unread {
            return Some(Err(Refusal::Unfit(Obstacle::LagUnknown)));
        } else if self.card.state_lost && !self.is_provably_freshest(turn, Some(version)) {
            return Some(Err(Refusal::StateLost));
        } else if self.unfenced_peer(turn).is_some() {
            return None;
        }
        let in_the_running = self.params.kind == Kind::Metadata
            && self.card.obstacle.is_none()
            && turn.within(self.patience(), self.ready_since.max(Some(self.vacancy.since)));

        if in_the_running && self.card.server.version > Some(version) {
            Some(Err(Refusal::Outranked(self.params.me)))
        } else {
            (self.is_settled() || !in_the_running).then_some(Ok(()))
        }
    }
}
