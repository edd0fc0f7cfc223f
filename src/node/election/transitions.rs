//! Every change of role. `docs/protocol.md` has them as a diagram.
//!
//! A candidate that gives up *withdraws*, and a leader *steps down*. Either *gives way* to another node's better claim.

use super::role::{Candidate, Follower, LeaderState, Leaderless, Notice, PreCandidate, Role, Tally};
use super::state::Election;
use crate::node::copy::history::Cause;
use crate::node::event::{Event, Withdrawal};
use crate::node::leader::operation::Operation;
use crate::node::leader::plan::Planner;
use crate::node::leader::refresh::RefreshPace;
use crate::node::members::peers::Peer;
use crate::node::message::{Body, Release};
use crate::node::output::{Context, Output};
use crate::node::params::NodeId;
use crate::node::request::{AdminError, Progress};
use crate::node::rule::{Rule, UnlessOff};
use crate::time::{Time, micros, ms};
use std::time::Duration;

/// For a change of members that edited files ask for.
const FILE_RETRY: Duration = ms(10_000);

impl Election {
    /// Follower → Leaderless, when the promise to the leader has run out.
    pub(super) fn notice_silent_leader(&mut self, cx: &mut Context) {
        let timing = self.params.timing;
        if let Some(&Follower { leader, .. }) = self.role.as_follower()
            && cx.now >= self.leases.promise_end()
        {
            cx.event(Event::LeaderSilent { leader: self.name(leader), silence: timing.promise });
            self.become_leaderless(cx.now, Cause::LeaderSilent, leader, None);
        } else if let Some((leader, heard)) = self.role.leaderless().and_then(|leaderless| leaderless.unbacked_leader)
            && cx.now >= heard + timing.contact_timeout()
        {
            self.become_leaderless(cx.now, Cause::LeaderSilent, leader, None);
        }
    }

    /// Any role → Leaderless. A candidate or a leader must have resigned first.
    pub(super) fn become_leaderless(&mut self, now: Time, cause: Cause, former: NodeId, successor: Option<NodeId>) {
        self.legacy.leader_lost(now, self.peers.get(former));
        self.role = Role::Leaderless(Leaderless {
            since: now,
            cause,
            former_leader: Some(former),
            successor,
            unbacked_leader: None,
            // Long enough for a quick reading of the version, which saves a round of messages.
            next_call: now + self.params.timing.heartbeat / 8,
            ..self.role.leaderless().copied().unwrap_or_default()
        });
    }

    /// Leaderless, PreCandidate → Follower, on granting a heartbeat. Each later one renews it.
    pub(super) fn follow(&mut self, cx: &mut Context, leader: NodeId, handover: Option<Time>) {
        let before = self.role.as_follower().filter(|follower| follower.leader == leader).copied();
        if before.is_none() {
            cx.event(Event::NewLeader { leader: self.name(leader), term: self.term.number() });
            self.release = None;
        }
        // A shadow that has the master's marker is connected to that master.
        let has_marker =
            self.service.server.mark.is_some_and(|mark| mark.timeline == self.freshness.history().timeline);
        if std::mem::take(&mut self.may_have_stale_connection) && !has_marker {
            cx.output(Output::CloseStaleConnections);
        }
        let order = self.peers.get(leader).and_then(|leader| leader.state()?.refresh);
        let refresh = order.filter(|order| order.node == self.params.me && handover.is_none()).map(|order| order.began);
        self.role = Role::Follower(Follower {
            leader,
            heard: cx.now,
            handover: Notice::renew(before.and_then(|before| before.handover), handover, cx.now),
            refresh: Notice::renew(before.and_then(|before| before.refresh), refresh, cx.now),
        });
    }

    /// Leaderless ⇄ PreCandidate, as this node may stand or not. PreCandidate → Candidate, with a majority's pre-votes.
    pub(super) fn seek_leader(&mut self, cx: &mut Context) {
        let (Role::Leaderless(mut leaderless) | Role::PreCandidate(PreCandidate { mut leaderless, .. })) = self.role
        else {
            return;
        };
        let (now, timing) = (cx.now, self.params.timing);
        leaderless.unanswered &= !self.peers.iter().any(|peer| peer.heard_within(now, timing.contact_timeout()));
        let may_stand = self.may_stand(&leaderless);
        match &mut self.role {
            _ if !may_stand => self.role = Role::Leaderless(leaderless),
            Role::PreCandidate(asking) => asking.leaderless = leaderless,
            _ => {
                leaderless.next_call = now;
                self.role = Role::PreCandidate(PreCandidate { leaderless, pre_votes: Tally::new() });
            }
        }
        if let Role::PreCandidate(asking) = &self.role
            && self.has_pre_votes(asking)
        {
            self.stand(cx, leaderless);
        } else if now >= leaderless.next_call && self.membership.includes_me() {
            self.call_out(cx, may_stand);
        }
    }

    fn call_out(&mut self, cx: &mut Context, pre_vote: bool) {
        let Some(leaderless) = self.role.leaderless_mut() else { return };
        leaderless.next_call = cx.now + self.params.timing.heartbeat;
        if self.legacy.begin_probe(cx.now, leaderless.since) {
            self.send_legacy_probes(cx);
        }
        self.broadcast(Body::Call { pre_vote });
    }

    fn stand(&mut self, cx: &mut Context, leaderless: Leaderless) {
        // Where state files are lost, only the copies' markers may tell of the earlier terms.
        let copies = self.peers.iter().filter_map(Peer::state).chain([&self.own]).map(|state| state.timeline.term);
        let own_terms = copies.fold(self.term.number().max(self.freshness.history().term), u64::max);
        // A node that is away may be in any term, and after a disaster nobody here may remember it.
        let beyond_all = if self.admin.is_restoring() { cx.wall_clock.unless_off(Rule::RestoreOutranks, 0) } else { 0 };
        let term = self.peers.iter().map(Peer::term).fold(own_terms.max(beyond_all), u64::max).saturating_add(1);
        self.term.vote(self.params.me, term);
        self.role = Role::Candidate(Candidate { leaderless, since: cx.now, votes: Tally::new(), next_request: cx.now });
        cx.event(Event::Standing { term, version: self.own.version(), cause: leaderless.cause });
    }

    /// Candidate → Leader with a majority's votes, or → Leaderless once there can be none.
    pub(super) fn campaign(&mut self, cx: &mut Context) {
        let Role::Candidate(candidate) = &mut self.role else { return };
        let (timing, quorum) = (self.params.timing, self.membership.quorum());
        let granted = 1 + candidate.votes.count(true);
        let not_refused = self.membership.members().len() - candidate.votes.count(false);
        let timed_out = cx.now >= candidate.since + timing.promise;
        if let Some(obstacle) = self.own.obstacle {
            return self.withdraw(cx, Withdrawal::Unfit(obstacle));
        }
        if cx.now >= candidate.next_request {
            candidate.next_request = cx.now + timing.heartbeat;
            let Some(request) = self.leases.request(cx.now, self.term.number()) else {
                return self.withdraw(cx, Withdrawal::PromisedToAnother);
            };
            self.broadcast(Body::Vote(request));
            self.send_legacy_vote_requests(cx);
        }
        if granted >= quorum {
            self.become_leader(cx.now);
        } else if not_refused < quorum {
            self.withdraw(cx, Withdrawal::Refused);
        } else if timed_out {
            self.withdraw(cx, Withdrawal::Unanswered);
        }
    }

    fn become_leader(&mut self, now: Time) {
        let Role::Candidate(Candidate { leaderless, votes, .. }) = &self.role else { return };
        self.legacy.elected_by(now, self.peers.iter().filter(|peer| votes.get(peer.id()) == Some(true)));
        self.role = Role::Leader(LeaderState {
            leaderless: *leaderless,
            since: now,
            votes: votes.clone(),
            lease: None,
            had_lease: false,
            awaits_state_files: false,
            next_heartbeat: now,
            version_seen_at: now,
            recovery: None,
            operation: Operation::None,
            planner: Planner::default(),
            refresh_pace: RefreshPace::new(now),
            missed_flushes: 0,
            follow_files_after: now,
        });
    }

    /// Candidate → Leaderless.
    fn withdraw(&mut self, cx: &mut Context, why: Withdrawal) {
        let Role::Candidate(Candidate { mut leaderless, next_request, .. }) = self.role else { return };
        let timing = self.params.timing;
        let spread = timing.election_max.saturating_sub(timing.promise).max(timing.heartbeat);
        leaderless.stand_after = cx.now + timing.heartbeat + Duration::from_micros(cx.rng.u64(0..=micros(spread)));
        leaderless.unanswered |= why == Withdrawal::Unanswered;
        leaderless.next_call = next_request;
        cx.event(Event::Withdrew { term: self.term.number(), why });
        self.leases.resign();
        self.role = Role::Leaderless(leaderless);
    }

    /// Leader → Leaderless. The service then fences, and the release follows.
    pub(super) fn step_down(&mut self, cx: &mut Context, cause: Cause, successor: Option<NodeId>) {
        cx.event(Event::SteppedDown { cause, successor: successor.map(|id| self.name(id)) });
        if self.role.lease().is_some() {
            // The restart of this server waits until the successor's promotion is out of the way.
            self.grace_end = cx.now + successor.map_or(Duration::ZERO, |_| self.params.timing.promise / 2);
        }
        self.leases.resign();
        self.interrupt_member_change(cx);
        self.pending_release = Some(Release { term: self.term.number(), cause: Some(cause), successor });
        if !self.admin.is_restoring() {
            self.admin.report(Progress::Refused(AdminError::SteppedDown(cause)));
        }
        self.become_leaderless(cx.now, cause, self.params.me, successor);
        if let Some(leaderless) = self.role.leaderless_mut() {
            leaderless.delays_exit = self.stopping && (successor.is_some() || self.freshness.owes_final_version());
        }
        self.derive_own_state(cx.now);
    }

    /// Candidate, Leader → Leaderless, because another node has the better claim.
    pub(super) fn give_way(&mut self, cx: &mut Context, why: Withdrawal) {
        match self.role {
            Role::Candidate(_) => self.withdraw(cx, why),
            Role::Leader(_) => self.abdicate(cx, why),
            _ => {}
        }
    }

    /// Leader → Leaderless, for a reason that the others know only as the loss of its majority.
    pub(super) fn abdicate(&mut self, cx: &mut Context, why: Withdrawal) {
        cx.event(Event::GivingWay(why));
        self.step_down(cx, Cause::QuorumLost, None);
    }

    /// A peer won't back this node because it is in a later term. Unlike in Raft, a leader with a
    /// lease stays: the promises to it still hold, so it moves to a later term still.
    pub(super) fn meet_term(&mut self, cx: &mut Context, peer: NodeId, peers_term: u64) {
        if peers_term <= self.term.number() || self.role.votes().is_none() {
            return;
        }
        if let Some(leader) = self.role.as_leader_mut().filter(|leader| leader.lease.is_some()) {
            let term = peers_term.saturating_add(1);
            leader.next_heartbeat = cx.now;
            self.term.vote(self.params.me, term);
            self.freshness.continue_timeline(term);
            cx.event(Event::TermRaised { term, peer: self.name(peer), peers_term });
        } else {
            self.give_way(cx, Withdrawal::HigherTerm(self.name(peer), peers_term));
            self.term.advance_to(peers_term);
        }
    }

    /// After resigning, frees the nodes that have promised to this one as soon as its address is gone.
    pub(super) fn release_once_fenced(&mut self, now: Time) {
        if let Some(term) = self.leases.release(self.service.address_gone) {
            let why = self.pending_release.take();
            self.release =
                Some(why.map_or(Release { term, cause: None, successor: None }, |why| Release { term, ..why }));
            self.derive_own_state(now);
            self.broadcast(Body::Update);
        }
    }

    /// Makes way for `next`. A change of members ends with `result`, and a shadow that was refreshed goes on loading.
    pub(super) fn replace_operation(&mut self, cx: &mut Context, next: Operation, result: Progress) {
        let Some(leader) = self.role.as_leader_mut() else { return };
        match std::mem::replace(&mut leader.operation, next) {
            Operation::None | Operation::Handover(_) => {}
            Operation::Refresh(refresh) => leader.refresh_pace.rest_after(cx.now, &refresh),
            Operation::MemberChange(change) => {
                leader.follow_files_after = cx.now + if result == Progress::Done { Duration::ZERO } else { FILE_RETRY };
                cx.event(Event::ChangeEnded { change: change.change(), result: result.clone() });
                self.peers.set_learner(None);
                self.follow_membership(cx);
                self.admin.record_for(change.request(), result);
            }
        }
    }

    /// Whether a change of members that is under way holds is now for the next lease to settle.
    pub(super) fn interrupt_member_change(&mut self, cx: &mut Context) {
        self.membership.reconfig_mut().lease_ended();
        if self.role.operation().member_change().is_some() {
            self.replace_operation(cx, Operation::None, Progress::Interrupted);
        }
    }

    /// Brings the other parts, and the wire, in line with the member list.
    pub fn follow_membership(&mut self, cx: &mut Context) {
        self.peers.set_members(self.membership.others());
        if let Some(votes) = self.role.votes_mut() {
            votes.forget_all_but(self.membership.ids());
        }
        let mut contacts = self.membership.contacts();
        contacts.extend(self.peers.learner().map(Peer::id));
        self.leases.forget_all_but(&contacts);
        cx.output(Output::Contacts(contacts));
        self.next_hello = Time::ZERO;
    }
}
