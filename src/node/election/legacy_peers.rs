//! What this node says to peers that run upstream's daemon, and whether it backs one.

use super::state::Election;
use crate::node::copy::history::Tail;
use crate::node::copy::last_resort::no_copy_has_more;
use crate::node::fitness::obstacle::{Obstacle, Refusal};
use crate::node::members::peers::Peer;
use crate::node::message::{LegacyBody, LegacyFrame, Packet};
use crate::node::output::{Context, Output};
use crate::node::params::{Kind, NodeId};

impl Election {
    pub(super) fn send_legacy_heartbeats(&self, cx: &mut Context) {
        self.send_requests(cx, |sender| LegacyBody::Heartbeat { sender }, self.freshness.history().floor, |_| true);
    }

    /// A voter of upstream's gives one answer a term, so it is not asked twice.
    pub(super) fn send_legacy_vote_requests(&self, cx: &mut Context) {
        let is_undecided = |peer: &Peer| self.role.votes().is_some_and(|votes| votes.get(peer.id()).is_none());
        self.send_requests(cx, |sender| LegacyBody::Vote { sender }, self.own.version(), is_undecided);
    }

    /// Finds peers that were converted back and sit silent: a vote request in the current term
    /// with no data draws a reply, and disturbs nobody.
    pub(super) fn send_legacy_probes(&self, cx: &mut Context) {
        self.send_requests(cx, |sender| LegacyBody::Vote { sender }, 0, |peer| peer.kind().is_some());
    }

    /// To each `wanted` peer that isn't answering native frames.
    fn send_requests(
        &self,
        cx: &mut Context,
        body: fn(i32) -> LegacyBody,
        version: u64,
        wanted: impl Fn(&Peer) -> bool,
    ) {
        let is_quiet = |peer: &&Peer| peer.state_within(self.now, self.timing().contact_timeout()).is_none();
        for peer in self.peers.iter().filter(is_quiet).filter(|peer| self.legacy.enabled && wanted(peer)) {
            let body = body(self.membership.index_of(self.me()).unwrap_or(0) as i32);
            let frame = LegacyFrame { body, term: self.term.number(), tick: self.legacy.tick(self.now), version };
            cx.output(Output::Send { to: peer.id(), packet: Packet::Legacy(frame) });
        }
    }

    pub(super) fn send_legacy_reply(&self, cx: &mut Context, to: NodeId, request: &LegacyFrame, granted: bool) {
        let (body, tick) = match request.body {
            // Upstream takes any reply for an acknowledgement.
            LegacyBody::Heartbeat { .. } if !granted => return,
            LegacyBody::Heartbeat { .. } => (LegacyBody::HeartbeatReply { accepted: true }, request.tick),
            _ => (LegacyBody::VoteReply { granted }, if granted { request.tick } else { 0 }),
        };
        let frame = LegacyFrame { body, term: self.term.number().max(request.term), tick, version: self.own.version() };
        cx.output(Output::Send { to, packet: Packet::Legacy(frame) });
    }

    /// What `judge_candidate` is for other nodes, from a version alone.
    /// `None` asks for silence: the candidate repeats its request, but takes any answer as final.
    pub(super) fn judge_legacy_candidate(&self, candidate: NodeId, version: u64) -> Option<Result<(), Refusal>> {
        self.leases.may_back(self.now, candidate, self.service.address_gone).ok()?;
        let needs = self.freshness.floor();
        if self.admin.is_paused() {
            return Some(Err(Refusal::Unfit(Obstacle::Paused)));
        } else if self.restorer().is_some() || self.freshness.history().restored_in > 0 {
            // A version alone doesn't tell which side of the restore its copy is from.
            return Some(Err(Refusal::Unfit(Obstacle::OtherTimeline)));
        } else if version < needs {
            return Some(Err(Refusal::Unfit(Obstacle::BelowFloor { has: version, needs })));
        } else if self.freshness.history().tail == Tail::Unread {
            return Some(Err(Refusal::Unfit(Obstacle::LagUnknown)));
        } else if self.freshness.state_is_lost()
            && !no_copy_has_more(&self.field(), &self.freshness, self.own.timeline, Some(version))
        {
            return Some(Err(Refusal::StateLost));
        } else if self.unfenced_leader().is_some() {
            return None;
        }
        let waiting_since = self.role.leaderless().map(|gap| gap.ready_since.unwrap_or_default().max(gap.since));
        let in_the_running = self.own.kind == Kind::Metadata
            && self.own.obstacle.is_none()
            && self.now.is_within(self.timing().yield_timeout(), waiting_since);
        if in_the_running && self.own.server.version > Some(version) {
            Some(Err(Refusal::Outranked(self.me())))
        } else {
            (self.own.settled || !in_the_running).then_some(Ok(()))
        }
    }
}
