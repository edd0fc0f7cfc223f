//! Taking in a packet: first its sender's state, then its request or reply.

use super::role::Role;
use super::state::Election;
use crate::node::copy::history::{Cause, History, Timeline};
use crate::node::event::{Event, Recalled, Withdrawal};
use crate::node::fitness::obstacle::Refusal;
use crate::node::members::peers::Peer;
use crate::node::message::{
    Body, LeaseReply, LeaseRequest, LegacyBody, LegacyFrame, Message, Packet, PeerConfig, Readiness, Release,
};
use crate::node::output::{Context, Output};
use crate::node::params::NodeId;
use crate::time::{Time, ms, short_millis};
use std::time::Duration;

impl Election {
    pub fn receive(&mut self, cx: &mut Context, from: NodeId, packet: Packet) {
        match packet {
            Packet::Native(message) => {
                self.compare_lists(cx, from, &message);
                if self.peers.get(from).is_some() {
                    self.record_sender(cx, from, &message);
                    self.respond(cx, from, message);
                } else {
                    self.hear_outsider(cx, from, message);
                }
            }
            Packet::Legacy(frame) => self.receive_legacy(cx, from, &frame),
        }
    }

    /// It is a heartbeat from this node's leader, or a promise, and says nothing that its sender has not said before.
    pub fn only_renews(&self, from: NodeId, packet: &Packet) -> bool {
        let (Packet::Native(message), Some(peer)) = (packet, self.peers.get(from)) else { return false };
        let is_routine = match message.body {
            Body::Heartbeat { handover: None, .. } => {
                self.role.as_follower().is_some_and(|follower| follower.leader == from && follower.handover.is_none())
            }
            Body::Ack(reply) => reply.promise_ms.is_ok(),
            _ => false,
        };
        is_routine
            && peer.incarnation() == Some(message.incarnation)
            && peer.state() == Some(&message.state)
            && message.term == self.term.number()
            && message.release.is_none()
            && message.rival == self.freshness.rival()
            && message.history.as_ref().is_none_or(|history| history == self.freshness.history())
            && message.list_held == self.membership.reconfig().held()
    }

    fn record_sender(&mut self, cx: &mut Context, from: NodeId, message: &Message) {
        let Some(peer) = self.peers.get_mut(from) else { return };
        let is_asking = matches!(self.role, Role::PreCandidate(_));
        if is_asking && peer.state().is_none_or(|before| before.readiness != message.state.readiness) {
            // It may have refused a moment too early.
            self.outbox.push((from, Body::Call { pre_vote: true }));
        }
        let has_restarted = peer.incarnation().is_some_and(|before| before != message.incarnation);
        if has_restarted && self.freshness.history().leader() == Some(from) {
            // When a leader's daemon stops, the master's end of each connection goes with the address. If
            // that master resumes, as after a pause, no new timeline tells this shadow to reconnect.
            cx.output(Output::CloseStaleConnections);
        }
        peer.record(cx.now, message, self.params.timing.contact_timeout());
        self.learn_of_data(cx, from, message);
        if let Some(release) = message.release {
            self.take_release(cx, from, message, release);
        }
    }

    fn learn_of_data(&mut self, cx: &mut Context, from: NodeId, message: &Message) {
        // A follower believes its leader alone. Any other node may be out of date, or have just
        // restarted with too high a floor.
        let trusted = self.leader().is_none_or(|leader| leader == from);
        let has_leader = self.leader().is_some() || message.state.readiness.has_leader();
        let is_news = |history: &History| {
            let own = self.freshness.history();
            if has_leader {
                history.supersedes(own)
            } else {
                history.is_preferred_to(message.floor.newest, own, self.freshness.newest())
            }
        };
        if let Some(history) = message.history.filter(is_news) {
            if trusted {
                self.adopt_history(cx, &history);
            } else {
                // If this node leads, it moves to a later term, so that its history supersedes that one.
                self.meet_term(cx, from, history.term.max(self.term.number().saturating_add(1)));
            }
        }
        for timeline in [message.rival, message.floor.timeline, message.state.timeline] {
            self.freshness.observe_timeline(timeline);
        }
        self.freshness.observe_copy(cx.now, &message.state, self.leader().is_some());
        self.freshness.observe_report(cx.now, &message.floor, trusted);
        if message.state.readiness == Readiness::Leading {
            return self.freshness.recall_state(cx, Recalled::FromLeader);
        } else if !self.freshness.state_is_lost() {
            return;
        }
        // A peer at term 0 has no memory to offer.
        let is_intact = |peer: &&Peer| peer.term() > 0 && peer.state().is_some_and(|state| !state.state_lost);
        let intact = self.peers.iter().filter(is_intact).count();
        let copies = self.peers.iter().filter_map(Peer::state).chain([&self.own]);
        let all_have_forgotten = self.freshness.forgotten_master(copies).is_some();
        if intact > self.membership.members().len() - self.membership.quorum() && !all_have_forgotten {
            // Every majority that this node was part of includes one of these.
            self.freshness.recall_state(cx, Recalled::FromPeers);
        }
    }

    fn adopt_history(&mut self, cx: &mut Context, history: &History) {
        let current = self.freshness.history().timeline;
        if history.timeline != current {
            match self.role.leaderless().map(|leaderless| leaderless.former_leader) {
                Some(None) => self.may_have_stale_connection |= current != Timeline::default(),
                None if current == Timeline::default() => {}
                _ => cx.output(Output::CloseStaleConnections),
            }
            if self.role.as_leader().is_some() {
                self.give_way(cx, Withdrawal::LaterMaster);
            }
        }
        self.freshness.adopt(history);
    }

    fn take_release(&mut self, cx: &mut Context, from: NodeId, message: &Message, release: Release) {
        let ended_promise = self.leases.accept_release(from, message.incarnation, release.term);
        let unbacked_leader = self.role.leaderless().and_then(|leaderless| leaderless.unbacked_leader);
        // A release is repeated in every message, and is news only once.
        let is_news = ended_promise || unbacked_leader.is_some_and(|(leader, _)| leader == from);
        if let Some(cause) = release.cause.filter(|_| is_news) {
            cx.event(Event::LeaderSteppedDown { leader: self.name(from), cause });
            self.become_leaderless(cx.now, cause, from, release.successor);
        }
    }

    fn respond(&mut self, cx: &mut Context, from: NodeId, message: Message) {
        let reply =
            |request, promise: Result<Duration, Refusal>| LeaseReply { request, promise_ms: promise.map(short_millis) };
        // Nobody with an older member list gets any backing.
        let is_current = self.membership.reconfig().may_back(message.list_held.version);
        let list_is_current = if is_current { Ok(()) } else { Err(Refusal::OldList) };
        let answer = match message.body {
            Body::Update | Body::MemberList(_) => return,
            Body::Hello(config) => return self.take_config(cx, from, config),
            // Any other node will speak soon enough.
            Body::Call { pre_vote: false } if self.role.as_follower().is_none() => return,
            Body::Call { pre_vote: false } => Body::Update,
            Body::Call { pre_vote: true } => {
                let verdict = list_is_current.and_then(|()| self.judge_candidate(from));
                Body::PreVoteReply(self.log_refusal(cx, from, verdict))
            }
            Body::PreVoteReply(verdict) => {
                if let Role::PreCandidate(asking) = &mut self.role {
                    asking.pre_votes.record(from, verdict.map(|()| cx.now));
                }
                return;
            }
            Body::Vote(request) => {
                let verdict = self.judge_candidate(from);
                let promise = list_is_current.and_then(|()| self.vote(cx, from, request, verdict));
                Body::VoteReply(reply(request, self.log_refusal(cx, from, promise)))
            }
            Body::Heartbeat { request, handover } => {
                let promise = list_is_current.and_then(|()| self.acknowledge(cx, from, request, handover));
                Body::Ack(reply(request, self.log_refusal(cx, from, promise)))
            }
            Body::VoteReply(reply) | Body::Ack(reply) => return self.take_reply(cx, from, reply, &message),
            Body::Ask { id, request } => Body::Answer { id, progress: self.execute(cx, id, request) },
            Body::Answer { id, progress } => return self.admin.record(id, progress),
        };
        self.outbox.push((from, answer));
    }

    /// `verdict` is on the candidate itself. A vote that was given stands, whatever has changed since.
    fn vote(
        &mut self,
        cx: &mut Context,
        candidate: NodeId,
        request: LeaseRequest,
        verdict: Result<(), Refusal>,
    ) -> Result<Duration, Refusal> {
        self.term.may_vote_for(candidate, request.term)?;
        let is_new = !self.term.has_voted_for(candidate, request.term);
        if is_new {
            verdict?;
        }
        let length = self.leases.grant(cx.now, candidate, request, self.service.address_gone)?;
        self.give_way(cx, Withdrawal::OtherStands(self.name(candidate)));
        self.term.vote(candidate, request.term);
        if is_new {
            cx.event(Event::Voted { candidate: self.name(candidate), term: request.term });
            if self.role.as_follower().is_some() {
                // Only the leader itself could get this vote, so it has restarted or resigned.
                self.become_leaderless(cx.now, Cause::LeaderSilent, candidate, None);
            }
        }
        Ok(length)
    }

    fn acknowledge(
        &mut self,
        cx: &mut Context,
        leader: NodeId,
        request: LeaseRequest,
        handover: Option<Time>,
    ) -> Result<Duration, Refusal> {
        self.own.past_cold_start = true;
        self.judge_heartbeat(leader, request.term)?;
        if self.role.lease().is_none() {
            self.give_way(cx, Withdrawal::OtherLeads(self.name(leader)));
            self.release_once_fenced(cx.now);
        }
        let promise = self.leases.grant(cx.now, leader, request, self.service.address_gone);
        if promise.is_ok() {
            self.term.advance_to(request.term);
            self.follow(cx, leader, handover);
        } else if let Some(leaderless) = self.role.leaderless_mut() {
            leaderless.unbacked_leader = Some((leader, cx.now));
        }
        promise
    }

    fn take_reply(&mut self, cx: &mut Context, from: NodeId, reply: LeaseReply, message: &Message) {
        let is_current =
            reply.request.incarnation == self.leases.incarnation() && reply.request.term == self.term.number();
        match reply.promise_ms {
            Ok(length) if self.count_promise(cx.now, from, reply.request, ms(length.into())) => {
                self.membership.reconfig_mut().count(from, message.list_stored);
            }
            Err(_) if is_current => {
                if let Some(votes) = self.role.votes_mut().filter(|votes| votes.get(from).is_none()) {
                    votes.record(from, false);
                }
                self.meet_term(cx, from, message.term);
            }
            _ => {}
        }
    }

    fn count_promise(&mut self, now: Time, from: NodeId, request: LeaseRequest, length: Duration) -> bool {
        let counts = self.leases.count(now, from, request, length);
        if let Some(votes) = self.role.votes_mut().filter(|_| counts) {
            votes.record(from, true);
        }
        counts
    }

    fn take_config(&mut self, cx: &mut Context, from: NodeId, config: Box<PeerConfig>) {
        if config.flags > *self.admin.flags() {
            self.adopt_flags(cx, config.flags.clone());
        }
        let Some(peer) = self.peers.get(from).filter(|peer| peer.config() != Some(&config)) else { return };
        let known = self.disagreements(peer);
        if let Some(peer) = self.peers.get_mut(from) {
            peer.record_config(config);
        }
        for disagreement in self.peers.get(from).into_iter().flat_map(|peer| self.disagreements(peer)) {
            if !known.contains(&disagreement) {
                cx.event(Event::Disagrees(self.name(from), disagreement));
            }
        }
    }

    fn log_refusal<T>(&mut self, cx: &mut Context, node: NodeId, answer: Result<T, Refusal>) -> Result<T, Refusal> {
        let refusal = answer.as_ref().err().copied();
        if let Some(refusal) = self.peers.get_mut(node).and_then(|peer| peer.record_refusal(refusal)) {
            let refusal = refusal.map_node(|id| self.membership.node_ref(id));
            cx.event(Event::Refused { node: self.name(node), refusal });
        }
        answer
    }

    fn receive_legacy(&mut self, cx: &mut Context, from: NodeId, frame: &LegacyFrame) {
        let is_heeded = self.legacy.heeds(frame, self.term.number());
        let Some(peer) = self.peers.get_mut(from).filter(|_| is_heeded) else { return };
        peer.record_legacy(cx.now, frame);
        self.meet_term(cx, from, frame.term);
        let request = LeaseRequest { incarnation: 0, term: frame.term, sent: Time::ZERO };
        let promise = match frame.body {
            LegacyBody::Heartbeat { .. } => {
                // Its version is the one it was elected with: a valid floor, if a low one.
                let history = History { term: frame.term, served: true, floor: frame.version, ..History::default() };
                self.freshness.recall_state(cx, Recalled::FromLegacyLeader);
                let promise = self.acknowledge(cx, from, request, None);
                if promise.is_ok() && history.supersedes(self.freshness.history()) {
                    self.adopt_history(cx, &history);
                }
                promise
            }
            LegacyBody::Vote { .. } => {
                let Some(verdict) = self.judge_legacy_candidate(from, frame.version) else { return };
                self.vote(cx, from, request, verdict)
            }
            // Its promise is as long as this node's own.
            LegacyBody::HeartbeatReply { accepted } => {
                if let Some(request) = self.legacy.request_behind(frame).filter(|_| accepted) {
                    self.count_promise(cx.now, from, request, self.params.timing.promise);
                }
                return;
            }
            // No promise: upstream's voters are bound only by heartbeats.
            LegacyBody::VoteReply { granted } => {
                if let Role::Candidate(candidate) = &mut self.role
                    && frame.term == self.term.number()
                {
                    candidate.votes.record(from, granted);
                }
                return;
            }
        };
        let granted = self.log_refusal(cx, from, promise).is_ok();
        self.send_legacy_reply(cx, from, frame, granted);
    }
}
