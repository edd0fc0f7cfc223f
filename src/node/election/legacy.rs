//! The state and the rules for peers that run upstream's daemon. `receive_legacy` routes their frames.
//!
//! They know nothing of pre-votes, releases or floors, say nothing while they follow, and don't
//! fence: a leader of theirs may stay master for its grace after the promises to it have ended.

use super::peers::Peer;
use super::view::View;
use super::{eligibility, voting};
use crate::node::history::{History, Tail};
use crate::node::message::{Incarnation, LeaseRequest, LegacyBody, LegacyFrame, Packet};
use crate::node::obstacle::{Obstacle, Refusal};
use crate::node::output::{Context, Output};
use crate::node::params::{HELLO_PERIOD, Kind, NodeId, Params, Timing};
use crate::time::{Time, millis, ms};

/// Upstream only echoes a tick, so its top bits can mark a request as coming from this program.
/// Two such daemons then never mistake each other for upstream, whose promises have no stated length.
const OWN_TICK_MARK: u64 = 0x4c55 << 48;
const MARK_BITS: u64 = 0xffff << 48;
/// These frames prove nothing about their sender, and one must not exhaust the terms.
const MAX_TERM_JUMP: u64 = 1 << 32;

/// A frame of upstream's, in the election's own terms.
#[expect(clippy::large_enum_variant, reason = "it lives only for one call")]
pub enum Inbound {
    Heartbeat(LeaseRequest, History),
    VoteRequest(LeaseRequest),
    /// A promise as long as this node's own, if it accepted the heartbeat.
    Ack(Option<LeaseRequest>),
    /// Not a promise: upstream's voters are bound only by heartbeats.
    Vote {
        granted: bool,
    },
}

pub struct LegacyPeers {
    /// False with a key, since upstream's frames can't be signed.
    enabled: bool,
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

    /// Returns whether it is time for [`send_probes`].
    pub fn begin_probe(&mut self, now: Time, leaderless_since: Time) -> bool {
        let due = self.enabled && now >= self.free_at(leaderless_since).max(self.next_probe);
        if due {
            self.next_probe = now + HELLO_PERIOD;
        }
        due
    }

    /// `None` for a frame that is to be ignored.
    pub fn translate(&self, frame: &LegacyFrame, own_term: u64) -> Option<Inbound> {
        let is_request = matches!(frame.body, LegacyBody::Heartbeat { .. } | LegacyBody::Vote { .. });
        let from_this_program = is_request && frame.tick & MARK_BITS == OWN_TICK_MARK;
        if !self.enabled || from_this_program || frame.term > own_term.saturating_add(MAX_TERM_JUMP) {
            return None;
        }
        let theirs = LeaseRequest { incarnation: 0, term: frame.term, sent: Time::ZERO };
        Some(match frame.body {
            LegacyBody::Heartbeat { .. } => {
                // Its version is the one it was elected with: a valid floor, if a low one.
                let history = History { term: frame.term, served: true, floor: frame.version, ..History::default() };
                Inbound::Heartbeat(theirs, history)
            }
            LegacyBody::Vote { .. } => Inbound::VoteRequest(theirs),
            LegacyBody::HeartbeatReply { accepted } => Inbound::Ack(self.request_behind(frame).filter(|_| accepted)),
            LegacyBody::VoteReply { granted } => Inbound::Vote { granted },
        })
    }

    /// A tick is the milliseconds since this start, counted from a base that identifies the incarnation.
    fn tick_base(&self) -> u64 {
        OWN_TICK_MARK | (self.incarnation >> 17)
    }

    fn tick(&self, now: Time) -> u64 {
        self.tick_base() + millis(now.since(self.started))
    }

    fn request_behind(&self, reply: &LegacyFrame) -> Option<LeaseRequest> {
        let sent = self.started + ms(reply.tick.checked_sub(self.tick_base())?);
        Some(LeaseRequest { incarnation: self.incarnation, term: reply.term, sent })
    }
}

pub fn send_heartbeats(cx: &mut Context, view: &View) {
    send_requests(cx, view, |sender| LegacyBody::Heartbeat { sender }, view.freshness.history().floor, |_| true);
}

/// A voter of upstream's gives one answer a term, so it is not asked twice.
pub fn send_vote_requests(cx: &mut Context, view: &View) {
    let is_undecided = |peer: &Peer| view.role.votes().is_some_and(|votes| votes.get(peer.id()).is_none());
    send_requests(cx, view, |sender| LegacyBody::Vote { sender }, view.own.version(), is_undecided);
}

/// Finds peers that were converted back and sit silent: a vote request in the current term
/// with no data draws a reply, and disturbs nobody.
pub fn send_probes(cx: &mut Context, view: &View) {
    send_requests(cx, view, |sender| LegacyBody::Vote { sender }, 0, |peer| peer.kind().is_some());
}

/// To each `wanted` peer that isn't answering native frames.
fn send_requests(
    cx: &mut Context,
    view: &View,
    body: fn(i32) -> LegacyBody,
    version: u64,
    wanted: impl Fn(&Peer) -> bool,
) {
    let is_quiet = |peer: &&Peer| peer.state_within(view.now, view.timing().contact_timeout()).is_none();
    for peer in view.peers.iter().filter(is_quiet).filter(|peer| view.legacy.enabled && wanted(peer)) {
        let body = body(view.membership.index_of(view.me()).unwrap_or(0) as i32);
        let frame = LegacyFrame { body, term: view.term.number(), tick: view.legacy.tick(view.now), version };
        cx.output(Output::Send { to: peer.id(), packet: Packet::Legacy(frame) });
    }
}

pub fn send_reply(cx: &mut Context, view: &View, to: NodeId, request: &LegacyFrame, granted: bool) {
    let (body, tick) = match request.body {
        // Upstream takes any reply for an acknowledgement.
        LegacyBody::Heartbeat { .. } if !granted => return,
        LegacyBody::Heartbeat { .. } => (LegacyBody::HeartbeatReply { accepted: true }, request.tick),
        _ => (LegacyBody::VoteReply { granted }, if granted { request.tick } else { 0 }),
    };
    let frame = LegacyFrame { body, term: view.term.number().max(request.term), tick, version: view.own.version() };
    cx.output(Output::Send { to, packet: Packet::Legacy(frame) });
}

/// What [`voting::judge_candidate`] is for other nodes, from a version alone.
/// `None` asks for silence: the candidate repeats its request, but takes any answer as final.
pub fn judge_candidate(view: &View, candidate: NodeId, version: u64) -> Option<Result<(), Refusal>> {
    view.leases.may_back(view.now, candidate, view.service.address_gone).ok()?;
    let needs = view.freshness.floor();
    if view.admin.is_paused() {
        return Some(Err(Refusal::Unfit(Obstacle::Paused)));
    } else if super::restore::restorer(view).is_some() || view.freshness.history().restored_in > 0 {
        // A version alone doesn't tell which side of the restore its copy is from.
        return Some(Err(Refusal::Unfit(Obstacle::OtherTimeline)));
    } else if version < needs {
        return Some(Err(Refusal::Unfit(Obstacle::BelowFloor { has: version, needs })));
    } else if view.freshness.history().tail == Tail::Unread {
        return Some(Err(Refusal::Unfit(Obstacle::LagUnknown)));
    } else if let Err(refusal) = voting::check_lost_state(view, view.own.timeline, Some(version)) {
        return Some(Err(refusal));
    } else if eligibility::unfenced_leader(view).is_some() {
        return None;
    }
    let waiting_since = view.role.leaderless().map(|gap| gap.ready_since.unwrap_or_default().max(gap.since));
    let in_the_running = view.own.kind == Kind::Metadata
        && view.own.obstacle.is_none()
        && view.now.is_within(view.timing().yield_timeout(), waiting_since);
    if in_the_running && view.own.server.version > Some(version) {
        Some(Err(Refusal::Outranked(view.me())))
    } else {
        (eligibility::version_is_settled(view) || !in_the_running).then_some(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, at, node};

    fn heartbeat(term: u64, tick: u64) -> LegacyFrame {
        LegacyFrame { body: LegacyBody::Heartbeat { sender: 1 }, term, tick, version: 100 }
    }

    #[test]
    fn only_the_loss_of_upstreams_leader_starts_a_grace() {
        let Fixture { mut legacy, mut peers, .. } = Fixture::new();
        legacy.leader_lost(at(5000), peers.get(node(1)));
        assert!(!legacy.leader_may_linger(at(5000)));
        peers.get_mut(node(1)).unwrap().record_legacy(at(4600), &heartbeat(1, 45));
        legacy.leader_lost(at(5000), peers.get(node(1)));
        assert_eq!([5119, 5120].map(|now| legacy.leader_may_linger(at(now))), [true, false]);
    }

    #[test]
    fn frames_of_this_program_and_wild_terms_are_ignored() {
        let legacy = Fixture::new().legacy;
        let frames = [heartbeat(9, 45), heartbeat(9, legacy.tick(at(45))), heartbeat(u64::MAX, 45)];
        assert_eq!(frames.map(|frame| legacy.translate(&frame, 1).is_some()), [true, false, false]);
    }
}
