//! The state and the rules for *legacy* peers, which run upstream's daemon. `election/legacy_peers.rs` routes their frames.
//!
//! They know nothing of pre-votes, releases or floors, say nothing while they follow, and don't
//! fence: a leader of theirs may stay master for its grace after the promises to it have ended.

use super::members::peers::Peer;
use super::message::{Incarnation, LeaseRequest, LegacyBody, LegacyFrame};
use super::params::{HELLO_PERIOD, Params, Timing};
use crate::time::{Time, millis, ms};

/// Upstream only echoes a tick, so its top bits can mark a request as coming from this program.
/// Two such daemons then never mistake each other for upstream, whose promises have no stated length.
const OWN_TICK_MARK: u64 = 0x4c55 << 48;
const MARK_BITS: u64 = 0xffff << 48;
/// These frames prove nothing about their sender, and one must not exhaust the terms.
const MAX_TERM_JUMP: u64 = 1 << 32;

pub struct LegacyPeers {
    /// False with a key, since upstream's frames can't be signed.
    pub enabled: bool,
    timing: Timing,
    started: Time,
    incarnation: Incarnation,
    /// Until then a leader of upstream's may still be master. This node doesn't stand, vote or serve meanwhile.
    lingers_until: Time,
    next_probe: Time,
}

impl LegacyPeers {
    pub fn new(now: Time, params: &Params, incarnation: Incarnation) -> LegacyPeers {
        let (enabled, timing) = (params.speaks_legacy, params.timing);
        LegacyPeers { enabled, timing, started: now, incarnation, lingers_until: Time::ZERO, next_probe: now }
    }

    pub fn set_params(&mut self, params: &Params) {
        self.enabled = params.speaks_legacy;
        self.timing = params.timing;
    }

    pub fn lingers_until(&self) -> Time {
        self.lingers_until
    }

    pub fn leader_may_linger(&self, now: Time) -> bool {
        now < self.lingers_until
    }

    pub fn leader_lost(&mut self, now: Time, leader: Option<&Peer>) {
        if self.enabled && leader.is_some_and(Peer::is_legacy) {
            self.lingers_until = self.free_at(now);
        }
    }

    /// Upstream's voters are free while a leader of theirs, which this node may never have heard, is in its grace.
    pub fn elected_by<'a>(&mut self, now: Time, mut voters: impl Iterator<Item = &'a Peer>) {
        if voters.any(Peer::is_legacy) {
            self.lingers_until = now + self.timing.grace + self.timing.heartbeat * 2;
        }
    }

    /// When upstream's nodes are done with a leader that this node lost at `leaderless_since`.
    pub fn free_at(&self, leaderless_since: Time) -> Time {
        leaderless_since.max(self.started + self.timing.promise) + self.timing.grace + self.timing.heartbeat
    }

    /// Upstream's idle followers say nothing, so a peer that may be one counts as present.
    pub fn assumes_present(&self, peer: &Peer) -> bool {
        self.enabled && peer.kind().is_none()
    }

    /// Nor can they be asked for a pre-vote.
    pub fn assumes_pre_vote(&self, now: Time, leaderless_since: Time, peer: &Peer) -> bool {
        self.assumes_present(peer) && now >= self.free_at(leaderless_since)
    }

    /// Returns whether it is time to look for peers that were converted back.
    pub fn begin_probe(&mut self, now: Time, leaderless_since: Time) -> bool {
        let due = self.enabled && now >= self.free_at(leaderless_since).max(self.next_probe);
        if due {
            self.next_probe = now + HELLO_PERIOD;
        }
        due
    }

    pub fn heeds(&self, frame: &LegacyFrame, own_term: u64) -> bool {
        let is_request = matches!(frame.body, LegacyBody::Heartbeat { .. } | LegacyBody::Vote { .. });
        let from_this_program = is_request && frame.tick & MARK_BITS == OWN_TICK_MARK;
        self.enabled && !from_this_program && frame.term <= own_term.saturating_add(MAX_TERM_JUMP)
    }

    /// A tick is the milliseconds since this start, counted from a base that identifies the incarnation.
    fn tick_base(&self) -> u64 {
        OWN_TICK_MARK | (self.incarnation >> 17)
    }

    pub fn tick(&self, now: Time) -> u64 {
        self.tick_base() + millis(now.since(self.started))
    }

    pub fn request_behind(&self, reply: &LegacyFrame) -> Option<LeaseRequest> {
        let sent = self.started + ms(reply.tick.checked_sub(self.tick_base())?);
        Some(LeaseRequest { incarnation: self.incarnation, term: reply.term, sent })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::Election;
    use crate::node::fixture::{Fixture, at, node};

    fn heartbeat(term: u64, tick: u64) -> LegacyFrame {
        LegacyFrame { body: LegacyBody::Heartbeat { sender: 1 }, term, tick, version: 100 }
    }

    #[test]
    fn only_the_loss_of_upstreams_leader_starts_a_grace() {
        let Election { mut legacy, mut peers, .. } = Fixture::new().0;
        legacy.leader_lost(at(5000), peers.get(node(1)));
        assert!(!legacy.leader_may_linger(at(5000)));
        peers.get_mut(node(1)).unwrap().record_legacy(at(4600), &heartbeat(1, 45));
        legacy.leader_lost(at(5000), peers.get(node(1)));
        assert_eq!([5119, 5120].map(|now| legacy.leader_may_linger(at(now))), [true, false]);
    }

    #[test]
    fn frames_of_this_program_and_wild_terms_are_ignored() {
        let legacy = Fixture::new().0.legacy;
        let frames = [heartbeat(9, 45), heartbeat(9, legacy.tick(at(45))), heartbeat(u64::MAX, 45)];
        assert_eq!(frames.map(|frame| legacy.heeds(&frame, 1)), [true, false, false]);
    }
}
