//! One step of the election: all that is due, what the service is to bring about, and what is to be sent and stored.

use super::restore;
use super::role::{PreCandidate, Role};
use super::state::Election;
use crate::node::event::Event;
use crate::node::members::list::MemberList;
use crate::node::members::peers::Peer;
use crate::node::message::{Body, Message, Packet};
use crate::node::output::{Context, Output};
use crate::node::params::{FOLLOWER_CONTACT_TIMEOUT, HELLO_PERIOD, NodeId, Params};
use crate::node::status::{DesiredRole, DesiredState, Reload, ServerState, ServiceStatus};
use crate::node::stored::{PersistentState, RuntimeState};
use crate::node::timers::Timers;
use crate::node::verb::{Motive, Verb};
use crate::time::{Time, ms};
use std::time::Duration;

/// After so many, a follower reads its version: a node with a shorter timeout may soon ask for it.
const MISSED_HEARTBEATS: u32 = 3;
/// A peer that has spoken or been called within this time is not called for a status, however often that is asked for.
const NEWS_AGE: Duration = ms(150);

impl Election {
    /// Does all that is due, given the time, the service's status and the messages received so far.
    pub fn update(&mut self, cx: &mut Context, service: ServiceStatus) -> DesiredState {
        self.service = service;
        self.notice_silent_leader(cx);
        self.track_data(cx);
        self.track_admission(cx.now);
        self.track_defects(cx);
        self.track_hosts(cx);
        self.track_recovery(cx.now);
        self.expire_requests(cx.now);
        self.advance_restore(cx.now);
        self.derive_own_state(cx.now);

        // Each does nothing outside its role. A node that is alone passes through all in one step.
        self.seek_leader(cx);
        self.campaign(cx);
        self.lead(cx);

        self.release_once_fenced(cx.now);
        self.end_exit_delay(cx.now);
        if let Some(reason) = self.reason_log.observe(cx.now, &self.params.timing, self.reason()) {
            cx.event(Event::Blocked(reason));
        }
        if cx.now >= self.next_hello {
            self.next_hello = cx.now + HELLO_PERIOD;
            self.broadcast(Body::Hello(Box::new(self.own_config())));
        }
        self.desired_state(cx.now)
    }

    fn desired_state(&self, now: Time) -> DesiredState {
        let (history, copy) = (self.freshness.history(), self.freshness.own_copy());
        let is_replaced = history.served && history.leader() != Some(self.params.me);
        // Loading may take minutes, so a sound master is kept until another node has been elected.
        let may_resume = self.is_incumbent() && self.membership.includes_me() && !self.stopping;
        let awaits_state_files = self.role.as_leader().is_some_and(|leader| leader.awaits_state_files);
        let role = if self.role.lease().is_some() && !self.legacy.leader_may_linger(now) && !awaits_state_files {
            DesiredRole::Master
        } else if (now < self.grace_end && !is_replaced) || may_resume {
            DesiredRole::FencedMaster
        } else {
            DesiredRole::Shadow
        };
        let follower = self.role.as_follower();
        let own_handover = self.role.operation().handover();
        let leaders_handover = follower.and_then(|follower| follower.handover);
        let needs_fresh_version = [
            own_handover.map(|handover| handover.read_after()),
            leaders_handover.map(|handover| handover.heard),
            self.role.leaderless().map(|leaderless| leaderless.since),
            self.heartbeats_missed_at().filter(|&at| now >= at),
            copy.unjudged_since(),
        ];
        let master_is_dead = self.leaders_state().is_some_and(|state| state.server.state == ServerState::Dead);
        DesiredState {
            role,
            reload: self.reload(),
            rescue: copy.rescue(),
            paused: self.admin.is_paused(),
            flush: own_handover.and_then(|handover| handover.flush_method()),
            read_after: needs_fresh_version.into_iter().max().flatten(),
            keep_reading: leaders_handover.is_some(),
            reconnect_after: leaders_handover.filter(|_| master_is_dead).map(|handover| handover.heard),
            leader_version: self.leader_version(),
        }
    }

    fn reload(&self) -> Option<Reload> {
        if let Some(restore::Step::Replace(reload)) = self.restore_step() {
            return Some(reload);
        }
        // Only a master that serves can give the shadow its metadata.
        let (follower, history) = (self.role.as_follower()?, self.freshness.history());
        let refresh = follower.refresh.map(|order| Reload {
            after: order.heard,
            verb: Verb::Demote,
            reason: Motive::UnknownSessions,
        });
        self.freshness.own_copy().reload(history).filter(|_| history.served).or(refresh)
    }

    fn heartbeats_missed_at(&self) -> Option<Time> {
        let unbacked = || Some(self.role.leaderless()?.unbacked_leader?.1);
        let heard = self.role.as_follower().map(|follower| follower.heard).or_else(unbacked)?;
        Some(heard + self.params.timing.heartbeat * MISSED_HEARTBEATS)
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        let timing = &self.params.timing;
        timers.set_due(self.next_hello);
        timers.set(self.leases.promise_end());
        timers.set(self.leases.unreleasable_until());
        timers.set(self.state_file.next_write);
        timers.set(self.grace_end);
        timers.set(self.legacy.lingers_until());
        timers.set(self.heartbeats_missed_at());
        timers.set(self.reason_log.deadline(timing));
        match &self.role {
            Role::Follower(_) => {}
            Role::Leaderless(leaderless) | Role::PreCandidate(PreCandidate { leaderless, .. }) => {
                if self.membership.includes_me() {
                    timers.set_due(leaderless.next_call);
                }
                if let Some((_, heard)) = leaderless.unbacked_leader {
                    timers.set(heard + timing.contact_timeout());
                }
                if let Some(ready_since) = leaderless.ready_since {
                    timers.set(ready_since + timing.reading_timeout());
                    timers.set(leaderless.earliest_candidacy());
                    timers.set(self.legacy.free_at(leaderless.since));
                }
            }
            Role::Candidate(candidate) => {
                timers.set_due(candidate.next_request);
                timers.set(candidate.since + timing.promise);
            }
            Role::Leader(leader) => {
                timers.heartbeat = leader.next_heartbeat;
                match leader.lease {
                    Some(lease) => timers.set_due(lease.until),
                    None => timers.set(leader.since + timing.promise),
                }
                timers.set(leader.operation.handover().map(|handover| handover.deadline(timing, self.stopping)));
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

    pub fn greet(&mut self, peer: NodeId) {
        self.outbox.push((peer, Body::Hello(Box::new(self.own_config()))));
    }

    pub fn call_quiet_peers(&mut self) {
        if self.now < self.next_status_call {
            return;
        }
        self.next_status_call = self.now + NEWS_AGE;
        let is_quiet = |peer: &&Peer| {
            peer.state_within(self.now, FOLLOWER_CONTACT_TIMEOUT).is_some() && !peer.heard_within(self.now, NEWS_AGE)
        };
        self.outbox.extend(self.peers.iter().filter(is_quiet).map(|peer| (peer.id(), Body::Call { pre_vote: false })));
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
        if !self.freshness.state_is_lost() && self.state_file.begin_write(self.now, &state, is_exiting) {
            cx.output(Output::Store(Box::new(state)));
        }
    }

    pub fn note_stored(&mut self, now: Time, stored: &PersistentState) {
        self.membership.reconfig_mut().note_stored(stored.list_progress());
        if self.state_file.on_disk().flags != stored.flags {
            self.next_hello = Time::ZERO;
        }
        self.state_file.end_write(now, stored);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, node, shadow};

    #[test]
    fn only_a_peer_that_is_quiet_and_in_reach_is_called_for_a_status_and_once() {
        for (millis, is_called) in [(100, false), (200, true), (2400, true), (2600, false)] {
            let mut fixture = Fixture::new();
            fixture.hear(1, shadow(100));
            fixture.wait(millis);
            fixture.0.outbox.clear();
            fixture.0.call_quiet_peers();
            fixture.0.call_quiet_peers();
            let expected = Vec::from_iter(is_called.then_some((node(1), Body::Call { pre_vote: false })));
            assert_eq!(fixture.outbox, expected, "{millis}");
        }
    }
}
