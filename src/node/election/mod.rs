//! Who may lead. There are three kinds of file here.
//!
//! - **Parts** own state, with private fields, and know nothing of [`Election`]: `lease_book`, on which
//!   "one master" rests; `term`; `peers`; `membership` with `reconfig` and `known_hosts`; `freshness` with `floor`
//!   and `own_copy`; `checks`; `lag`; `admin`; `legacy`; `refresh`; `restart`.
//! - **Decisions** are functions of a [`View`] of those parts: `eligibility`, `ranking`, `voting`, `successor`,
//!   `defects`, `plan`, `crash`, `restore`, `explain`. So are `handover` and `member_change`, which also keep how
//!   far one has come.
//! - **Routing** is [`Election`]: a message or a timer in, a decision asked, the `role` changed, outputs out.
//!   It is this file, `own_state`, `transitions`, `receive`, `leading`, `recovering`, `requests` and `reconfiguring`.

mod admin;
mod checks;
mod crash;
mod defects;
mod eligibility;
mod explain;
#[cfg(test)]
pub(super) mod fixture;
mod floor;
mod freshness;
mod handover;
mod known_hosts;
mod lag;
mod leading;
mod lease_book;
mod legacy;
mod member_change;
mod membership;
mod own_copy;
mod own_state;
mod peers;
mod plan;
mod ranking;
mod receive;
mod reconfig;
mod reconfiguring;
mod recovering;
mod refresh;
mod requests;
mod restart;
mod restore;
mod role;
mod state_file;
mod successor;
mod term;
mod transitions;
mod view;
mod voting;

pub use known_hosts::KnownHosts;
pub use lease_book::{Lease, LeaseBook, usable_part};
pub use peers::Peer;
pub use reconfig::Reconfig;
pub use role::Role;
pub use view::View;

use super::event::Event;
use super::member_list::MemberList;
use super::message::{Body, Message, NodeState, Packet, Release};
use super::output::{Context, Output};
use super::params::{HELLO_PERIOD, NodeId, Params};
use super::recovery::UsualStorage;
use super::rule::{Rule, UnlessOff};
use super::status::{DesiredRole, DesiredState, ServerState, ServiceStatus};
use super::stored::{PersistentState, RuntimeState};
use super::timers::{Timer, Timers};
use crate::time::Time;
use admin::AdminRequests;
use checks::Checks;
use explain::ReasonLog;
use freshness::Freshness;
use lag::Lag;
use legacy::LegacyPeers;
use membership::Membership;
use peers::Peers;
use restart::Restarts;
use role::Leaderless;
use state_file::StateFile;
use term::Term;

/// After so many, a follower reads its version: a node with a shorter timeout may soon ask for it.
const MISSED_HEARTBEATS: u32 = 3;

pub struct Election {
    params: Params,
    started: Time,
    term: Term,
    role: Role,

    leases: LeaseBook,
    membership: Membership,
    peers: Peers,
    freshness: Freshness,
    checks: Checks,
    lag: Lag,
    admin: AdminRequests,
    legacy: LegacyPeers,
    restarts: Restarts,
    storage: UsualStorage,
    state_file: StateFile,
    next_store: Time,

    service: ServiceStatus,
    /// What this node tells the others of itself. [`Election::refresh_own_state`] derives it.
    own: NodeState,
    stopping: bool,
    /// The master changed while no daemon ran here. By the time that this one follows, it has read its copy's marker.
    may_have_stale_connection: bool,
    /// When a master was last known to be at work, on any node.
    master_seen_at: Option<Time>,
    /// A leader without a lease steps down then. Nor is its server restarted earlier, while a successor is promoted.
    grace_end: Time,
    /// Why this node stepped down, to go with its release once the address is gone.
    pending_release: Option<Release>,
    /// Repeated in every message until there is a leader again.
    release: Option<Release>,
    next_hello: Time,
    reason_log: ReasonLog,
    /// Messages are completed at the end of the step, so that they carry its final state.
    outbox: Vec<(NodeId, Body)>,
}

impl Election {
    pub fn new(cx: &mut Context, params: Params, mut runtime: RuntimeState, mut stored: PersistentState) -> Election {
        stored.lost |= runtime.state_is_out_of_date.unless_off(Rule::OutOfDateState, false);
        runtime.promise_ms = runtime.promise_ms.max(stored.promise_ms);
        let stored = &stored;
        let (now, timing) = (cx.now, params.timing);
        let incarnation = cx.rng.u64(..);
        let mut election = Election {
            started: now,
            term: Term::new(stored.history.term),
            role: Role::Leaderless(Leaderless { since: now, ..Leaderless::default() }),
            leases: LeaseBook::new(now, params.me, incarnation, timing.promise, timing.fence, runtime),
            membership: Membership::new(params.me, params.members.clone(), stored),
            peers: Peers::default(),
            freshness: Freshness::new(now, &params, stored),
            checks: Checks::default(),
            lag: Lag::default(),
            admin: AdminRequests::new(stored.flags.clone()),
            legacy: LegacyPeers::new(now, &params, incarnation),
            restarts: Restarts::default(),
            storage: UsualStorage::new(now, stored.storage),
            state_file: StateFile::new(stored.clone()),
            next_store: Time::NEVER,
            service: ServiceStatus::default(),
            own: NodeState { kind: params.kind, ..NodeState::default() },
            stopping: false,
            may_have_stale_connection: false,
            master_seen_at: None,
            grace_end: Time::ZERO,
            pending_release: None,
            release: None,
            next_hello: now,
            reason_log: ReasonLog::new(now),
            outbox: Vec::new(),
            params,
        };
        election.follow_membership(cx);
        election.peers.restore(&stored.peers);
        election
    }

    pub fn view(&self, now: Time) -> View<'_> {
        View {
            now,
            started: self.started,
            params: &self.params,
            term: &self.term,
            role: &self.role,
            leases: &self.leases,
            membership: &self.membership,
            peers: &self.peers,
            freshness: &self.freshness,
            checks: &self.checks,
            admin: &self.admin,
            legacy: &self.legacy,
            state_file: &self.state_file,
            service: &self.service,
            own: &self.own,
            stopping: self.stopping,
        }
    }

    /// Does all that is due, given the time, the service's status and the messages received so far.
    pub fn update(&mut self, cx: &mut Context, service: ServiceStatus) -> DesiredState {
        self.service = service;
        self.notice_silent_leader(cx);
        self.track_data(cx);
        self.track_defects(cx);
        self.track_hosts(cx);
        self.track_recovery(cx.now);
        self.expire_requests(cx.now);
        self.advance_restore(cx.now);
        self.refresh_own_state(cx.now);

        // Each does nothing outside its role. A node that is alone passes through all in one step.
        self.seek_leader(cx);
        self.campaign(cx);
        self.lead(cx);

        self.release_once_fenced(cx.now);
        self.end_exit_delay(cx.now);
        if let Some(reason) = self.reason_log.observe(cx.now, &self.params.timing, self.view(cx.now).reason()) {
            cx.event(Event::Blocked(reason));
        }
        if cx.now >= self.next_hello {
            self.next_hello = cx.now + HELLO_PERIOD;
            self.broadcast(Body::Hello(Box::new(self.view(cx.now).own_config())));
        }
        self.desired_state(cx.now)
    }

    fn desired_state(&self, now: Time) -> DesiredState {
        let (history, copy) = (self.freshness.history(), self.freshness.own_copy());
        let is_replaced = history.served && history.leader() != Some(self.params.me);
        // Loading may take minutes, so a sound master is kept until another node has been elected.
        let may_resume = self.view(now).is_incumbent() && self.membership.includes_me() && !self.stopping;
        let awaits_state_files = self.role.as_leader().is_some_and(|leader| leader.awaits_state_files);
        let role = if self.role.lease().is_some() && !self.legacy.leader_may_linger(now) && !awaits_state_files {
            DesiredRole::Master
        } else if (now < self.grace_end && !is_replaced) || may_resume {
            DesiredRole::FencedMaster
        } else {
            DesiredRole::Shadow
        };
        let follower = self.role.as_follower();
        let own_handover = self.role.as_leader().and_then(|leader| leader.handover);
        let leaders_handover = follower.and_then(|follower| follower.handover);
        let needs_fresh_version = [
            own_handover.map(|handover| handover.read_after()),
            leaders_handover.map(|handover| handover.heard),
            self.role.leaderless().map(|leaderless| leaderless.since),
            self.heartbeats_missed_at().filter(|&at| now >= at),
            copy.unjudged_since(),
        ];
        let master_is_dead =
            self.view(now).leaders_state().is_some_and(|state| state.server.state == ServerState::Dead);
        let has_new_master = history.served && follower.is_some();
        let replace = match restore::next_step(&self.view(now)) {
            Some(restore::Step::Replace(replacement)) => Some(replacement),
            _ => copy.replacement(history).filter(|_| has_new_master),
        };
        DesiredState {
            role,
            replace,
            keep_copy: copy.predates_restore(history).then_some(history.restored_in),
            paused: self.admin.is_paused(),
            flush: own_handover.and_then(|handover| handover.flush_method()),
            read_after: needs_fresh_version.into_iter().max().flatten(),
            keep_reading: leaders_handover.is_some(),
            reconnect_after: leaders_handover.filter(|_| master_is_dead).map(|handover| handover.heard),
            reload_after: copy.forked_since().filter(|_| has_new_master),
            refresh_after: follower.and_then(|follower| follower.refresh).map(|refresh| refresh.heard),
            fork: copy.fork(),
            leader_version: self.view(now).leader_version(),
        }
    }

    fn heartbeats_missed_at(&self) -> Option<Time> {
        let unbacked = || Some(self.role.leaderless()?.unbacked_leader?.1);
        let heard = self.role.as_follower().map(|follower| follower.heard).or_else(unbacked)?;
        Some(heard + self.params.timing.heartbeat * MISSED_HEARTBEATS)
    }

    pub fn set_timers(&self, now: Time, timers: &mut Timers) {
        let timing = &self.params.timing;
        timers.set_due(Timer::Hello, self.next_hello);
        timers.set(Timer::PromiseEnd, self.leases.promise_end());
        timers.set(Timer::BindingPromiseEnd, self.leases.unreleasable_until());
        timers.set(Timer::Store, self.next_store);
        timers.set(Timer::GraceEnd, self.grace_end);
        timers.set(Timer::LegacyGraceEnd, self.legacy.lingers_until());
        timers.set(Timer::MissedHeartbeats, self.heartbeats_missed_at().unwrap_or(Time::NEVER));
        timers.set(Timer::LogReason, self.reason_log.deadline(timing).unwrap_or(Time::NEVER));
        match &self.role {
            Role::Follower(_) => {}
            Role::Leaderless(leaderless) | Role::PreCandidate(role::PreCandidate { leaderless, .. }) => {
                if self.membership.includes_me() {
                    timers.set_due(Timer::LeaderlessCall, leaderless.next_call);
                }
                if let Some((_, heard)) = leaderless.unbacked_leader {
                    timers.set(Timer::UnbackedLeader, heard + timing.contact_timeout());
                }
                if let Some(ready_since) = leaderless.ready_since {
                    timers.set(Timer::MayStand, ready_since + timing.rival_timeout());
                    timers.set(Timer::MayStand, eligibility::earliest_candidacy(leaderless));
                    timers.set(Timer::LegacyGraceEnd, self.legacy.free_at(leaderless.since));
                }
            }
            Role::Candidate(candidate) => {
                timers.set_due(Timer::VoteRequest, candidate.next_request);
                timers.set(Timer::ElectionTimeout, candidate.since + timing.promise);
            }
            Role::Leader(leader) => {
                timers.set_due(Timer::Heartbeat, leader.next_heartbeat);
                match leader.lease {
                    Some(lease) => timers.set_due(Timer::LeaseEnd, lease.until),
                    None => timers.set(Timer::ElectionTimeout, leader.since + timing.promise),
                }
                if let Some(handover) = leader.handover {
                    timers.set(Timer::HandoverStalled, handover.deadline(&self.view(now)));
                }
            }
        }
    }

    pub fn set_params(&mut self, cx: &mut Context, params: Params) {
        self.membership.set_file(params.members.clone());
        self.leases.set_timing(params.timing.promise, params.timing.fence);
        self.freshness.set_max_lag(params.timing.max_lag);
        self.legacy.set_params(&params);
        self.params = params;
        self.follow_membership(cx);
    }

    /// Brings the other parts, and the wire, in line with the member list.
    fn follow_membership(&mut self, cx: &mut Context) {
        let members = self.membership.ids();
        self.peers.set_members(members.iter().copied().filter(|&id| id != self.params.me));
        if let Some(votes) = self.role.votes_mut() {
            votes.forget_all_but(members);
        }
        let mut contacts = self.membership.contacts();
        contacts.extend(self.peers.learner().map(Peer::id));
        self.leases.forget_all_but(&contacts);
        cx.output(Output::Contacts(contacts));
        self.next_hello = Time::ZERO;
    }

    pub fn stop(&mut self) {
        self.stopping = true;
        self.next_hello = Time::ZERO;
        if let Some(leader) = self.role.as_leader_mut() {
            leader.missed_flushes = 0;
        }
    }

    fn end_exit_delay(&mut self, now: Time) {
        let timing = self.params.timing;
        let limit = if self.freshness.owes_final_version() { timing.stall_limit() } else { timing.yield_timeout() };
        if let Some(leaderless) = self.role.leaderless_mut() {
            leaderless.delays_exit &= now < leaderless.since + limit;
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.role.votes().is_none() && self.role.leaderless().is_none_or(|leaderless| !leaderless.delays_exit)
    }

    pub fn greet(&mut self, now: Time, peer: NodeId) {
        self.outbox.push((peer, Body::Hello(Box::new(self.view(now).own_config()))));
    }

    fn broadcast(&mut self, body: Body) {
        self.outbox.extend(self.peers.with_learner().map(|peer| (peer.id(), body.clone())));
    }

    pub fn send_outbox(&mut self, cx: &mut Context) {
        for (to, body) in self.outbox.drain(..) {
            let acknowledges = matches!(body, Body::Ack(reply) if reply.promise_ms.is_ok());
            let message = Message {
                incarnation: self.leases.incarnation(),
                term: self.term.number(),
                state: self.own,
                history: (!acknowledges).then_some(*self.freshness.history()),
                floor: self.freshness.report(),
                rival: self.freshness.rival(),
                release: self.release,
                list_held: self.membership.reconfig().held(),
                list_stored: self.membership.reconfig().stored(),
                body,
            };
            cx.output(Output::Send { to, packet: Packet::Native(message) });
        }
    }

    pub fn runtime_state(&self, now: Time) -> RuntimeState {
        RuntimeState { state_is_out_of_date: self.state_file.is_out_of_date(now), ..self.leases.runtime_state() }
    }

    fn persistent_state(&self) -> PersistentState {
        let list = self.membership.list();
        PersistentState {
            history: *self.freshness.history(),
            newest: self.freshness.newest(),
            rival: self.freshness.rival(),
            copy: self.freshness.own_copy().to_store(),
            timeline: self.freshness.own_timeline(),
            timeline_lost: self.freshness.timeline_is_lost(),
            backup: self.freshness.own_copy().backup(),
            storage: self.storage.get(),
            flags: self.admin.flags().clone(),
            peers: self.peers.known().collect(),
            address: self.membership.former_address().or(Some(self.params.me)),
            ballot: self.membership.reconfig().held().ballot,
            list: if list.is_stored() { list.clone() } else { MemberList::default() },
            hosts: self.membership.known_hosts().to_vec(),
            promise_ms: self.leases.runtime_state().promise_ms,
            lost: false,
        }
    }

    pub fn store_changes(&mut self, cx: &mut Context, is_exiting: bool) {
        let state = self.persistent_state();
        // A lost file stays until this node has made up for it, so that a restart doesn't make the node trust itself.
        let due = self.state_file.due(&state).filter(|_| !self.freshness.state_is_lost());
        self.next_store = due.unwrap_or(Time::NEVER);
        if due.is_some_and(|due| due <= cx.now || is_exiting) {
            self.next_store = Time::NEVER;
            self.state_file.begin_write(cx.now, state.clone());
            cx.output(Output::Store(Box::new(state)));
        }
    }

    pub fn note_stored(&mut self, now: Time, stored: &PersistentState) {
        self.state_file.end_write(now, stored);
        self.membership.reconfig_mut().note_stored(stored.config_progress());
        if self.admin.flags_stored() != stored.flags.serial {
            self.admin.note_stored(&stored.flags);
            self.next_hello = Time::ZERO;
        }
    }
}
