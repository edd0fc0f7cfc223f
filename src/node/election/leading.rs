//! A leader's step: its lease, what it publishes of the data, its operation, and its heartbeat.

use super::state::Election;
use crate::node::copy::history::{Cause, Tail, Timeline};
use crate::node::event::{Event, Recalled, Withdrawal};
use crate::node::leader::handover::Handover;
use crate::node::leader::recovery::RecoveryState;
use crate::node::members::peers::Peer;
use crate::node::message::{Body, NodeState, Readiness};
use crate::node::output::{Context, Output};
use crate::node::params::Kind;
use crate::node::request::Progress;
use crate::node::rule::{Rule, UnlessOff};
use crate::time::Time;

/// A leader with less of its lease left than this many heartbeats is not at rest.
const SPARE_HEARTBEATS: u32 = 10;
/// When answers are overdue it asks this much more often, so that lost packets alone don't make it hold its clients.
const HURRY_FACTOR: u32 = 4;

impl Election {
    pub(super) fn lead(&mut self, cx: &mut Context) {
        // Judged before this step's heartbeat renews the promise to itself: a lease that ran out
        // during a stall must be seen to have ended.
        self.review_lease(cx);
        if self.role.lease().is_some() {
            self.count_state_files(cx.now);
            self.publish_history(cx);
            self.advance_member_change(cx);
            self.follow_preference();
            self.advance_refresh(cx);
        }
        self.advance_handover(cx);
        self.send_heartbeat(cx);
    }

    /// All of a step that a node at rest needs. Returns false if it is not at rest, and needs the whole.
    pub fn renew(&mut self, cx: &mut Context) -> bool {
        if let Some(follower) = self.role.as_follower() {
            let is_at_rest = follower.handover.is_none() && self.own.readiness == Readiness::Following;
            self.note_master(cx.now);
            return is_at_rest;
        }
        if self.leads_at_rest(cx.now) {
            self.review_lease(cx);
            self.send_heartbeat(cx);
            self.note_master(cx.now);
        }
        self.leads_at_rest(cx.now)
    }

    fn leads_at_rest(&self, now: Time) -> bool {
        let Some(leader) = self.role.as_leader() else { return false };
        let has_time =
            leader.lease.is_some_and(|lease| lease.until > now + self.params.timing.heartbeat * SPARE_HEARTBEATS);
        has_time && self.freshness.history().served && leader.operation.may_be_ended()
    }

    fn send_heartbeat(&mut self, cx: &mut Context) {
        let period = self.params.timing.heartbeat;
        let is_overdue = self.role.lease().is_some() && !self.hears_majority_within(cx.now, period * 3 / 2);
        let Some(leader) = self.role.as_leader_mut().filter(|leader| cx.now >= leader.next_heartbeat) else { return };
        leader.next_heartbeat = cx.now + if is_overdue { period / HURRY_FACTOR } else { period };
        let handover = leader.operation.handover().map(|handover| handover.began);
        let Some(request) = self.leases.request(cx.now, self.term.number()) else {
            return self.abdicate(cx, Withdrawal::PromisedToAnother);
        };
        self.broadcast(Body::Heartbeat { request, handover });
        self.send_legacy_heartbeats(cx);
        // A node that is alone has just renewed its own lease.
        self.review_lease(cx);
    }

    /// Takes the lease from the promises. This is the only place where a node comes to have one.
    fn review_lease(&mut self, cx: &mut Context) {
        if self.role.as_leader().is_none() {
            return;
        }
        let timing = self.params.timing;
        let lease =
            self.leases.lease(self.membership.ids(), self.membership.quorum()).filter(|lease| cx.now < lease.until);
        if lease.is_none() {
            self.interrupt_member_change(cx);
        }
        let Some(leader) = self.role.as_leader_mut() else { return };
        let had = std::mem::replace(&mut leader.lease, lease).is_some();
        if let Some(lease) = lease {
            self.grace_end = lease.until + lease.fence + timing.grace;
            if !leader.had_lease {
                self.take_over(cx);
            } else if !had {
                cx.event(Event::LeaseRegained { term: self.term.number() });
            }
        } else {
            let give_up_at = if leader.had_lease { self.grace_end } else { leader.since + timing.promise };
            if had {
                cx.event(Event::LeaseEnded { grace: give_up_at.since(cx.now) });
            }
            if cx.now >= give_up_at {
                return self.step_down(cx, Cause::QuorumLost, None);
            } else if let Some(obstacle) = self.own.obstacle.filter(|_| !leader.had_lease) {
                return self.abdicate(cx, Withdrawal::Unfit(obstacle));
            }
        }
        if had != lease.is_some() {
            self.derive_own_state(cx.now);
        }
    }

    /// On the first lease after an election.
    fn take_over(&mut self, cx: &mut Context) {
        let Some(leader) = self.role.as_leader_mut() else { return };
        leader.had_lease = true;
        let was_isolated = leader.leaderless.was_isolated;
        leader.leaderless.successor = None;
        leader.leaderless.ready_since = None;
        let cause = match leader.leaderless.cause {
            _ if self.admin.is_restoring() => Cause::Restore,
            _ if self.admin.promote_command_at().is_some() => Cause::PromoteCommand,
            // That restore came to nothing.
            Cause::Restore => Cause::LeaderSilent,
            cause => cause,
        };
        let (term, members) = (self.term.number(), self.membership.members().len());
        cx.event(Event::Elected {
            term,
            votes: 1 + leader.votes.count(true),
            members,
            version: self.own.version(),
            cause,
        });
        self.own.past_cold_start = true;
        self.release = None;
        self.admin.report(Progress::Done);
        if self.is_incumbent() {
            // Another node may have served in between, unheard.
            self.freshness.suspect_loss(0);
            self.freshness.continue_timeline(term);
        } else {
            // A node that is missing may have been master since the last one ended, for too short a time to be stored.
            if was_isolated && self.freshness.history().tail == Tail::Final && self.field().missing_copy.is_some() {
                self.freshness.set_tail(Tail::Open);
            }
            self.freshness.begin_timeline(cx, term, cause, &self.own);
            if self.own.unknown_sessions() > 0 {
                cx.event(Event::SessionsLost(self.own.unknown_sessions()));
            }
            cx.output(Output::CloseStaleConnections);
            // Only the history shows that a shadow has missed the marker, so a majority must be unable to forget it.
            if self.marker_may_be_missed().unless_off(Rule::StoredFirst, false)
                && let Some(leader) = self.role.as_leader_mut()
            {
                leader.awaits_state_files = true;
                cx.event(Event::AwaitingStateFiles);
            }
        }
        self.freshness.recall_state(cx, Recalled::Elected);
        if let Some(leader) = self.role.as_leader_mut().filter(|_| self.params.kind == Kind::Metadata) {
            leader.recovery = Some(RecoveryState::begin(cx, &self.own, self.freshness.history()));
        }
    }

    fn marker_may_be_missed(&self) -> bool {
        let history = self.freshness.history();
        let is_not_ahead =
            |state: &NodeState| state.server.on_disk || (state.settled && state.version() <= self.own.version());
        let may_be_ahead = |peer: &Peer| {
            let state = peer.state_within(self.now, self.timing().contact_timeout());
            peer.may_hold_data() && Some(peer.id()) != history.last_master() && !state.is_some_and(is_not_ahead)
        };
        let has_lost_nothing = history.takeover.is_some_and(|takeover| takeover.exact && takeover.lost == 0);
        let nobody_is_ahead = has_lost_nothing || !self.peers.iter().any(may_be_ahead);
        self.own.server.mark.is_some() && !(history.marked && nobody_is_ahead)
    }

    fn count_state_files(&mut self, now: Time) {
        let Some(leader) = self.role.as_leader_mut().filter(|leader| leader.awaits_state_files) else { return };
        // A node that says that it cannot store will not trust its file after a restart.
        let has_stored = |stored: Option<Timeline>| stored.is_none_or(|it| it == self.freshness.history().timeline);
        let heard = self.peers.iter().filter(|peer| peer.heard_within(now, self.params.timing.contact_timeout()));
        let files = heard.map(|peer| peer.state()?.stored_timeline).chain([self.own.stored_timeline]);
        leader.awaits_state_files = files.filter(|&stored| has_stored(stored)).count() < self.membership.quorum();
        if !leader.awaits_state_files {
            leader.next_heartbeat = now;
            self.freshness.revise(|history| history.stored_first = true);
        }
    }

    /// A history's floor shows that it has outlived a rival, so it rises only as far as a majority has heard.
    pub(super) fn publish_floor(&mut self) {
        let heard_by = |peer: &Peer| match peer.floor() {
            Some(report) if report.timeline == self.freshness.history().timeline => report.newest,
            // Upstream's daemon doesn't say.
            None if peer.heard_at() > Some(self.freshness.newest_rose_at()) => u64::MAX,
            _ => 0,
        };
        let heard = || self.peers.iter().map(heard_by).chain([u64::MAX]);
        let is_common = |&version: &u64| heard().filter(|&each| each >= version).count() >= self.membership.quorum();
        self.freshness.publish_floor(heard().filter(is_common).max().unwrap_or(0));
    }

    fn publish_history(&mut self, cx: &mut Context) {
        self.publish_floor();
        let Some(leader) = self.role.as_leader_mut() else { return };
        if self.service.promoted && leader.operation.handover().is_none_or(Handover::master_may_write) {
            // A master whose version has not been read for too long may be any way ahead, even of a shadow that moves.
            leader.version_seen_at = leader.version_seen_at.max(self.service.read_at.unwrap_or_default());
            let is_unread = cx.now >= leader.version_seen_at + self.params.timing.unread_limit();
            if is_unread && self.freshness.history().tail != Tail::Unread {
                cx.event(Event::VersionUnread);
            }
            self.freshness.set_tail(if is_unread { Tail::Unread } else { Tail::Open });
            self.freshness
                .revise(|history| history.metaloggers = history.metaloggers.with(self.service.server.metaloggers));
        } else {
            leader.version_seen_at = cx.now;
        }
        if (self.service.promoted || self.service.exposed) && !self.freshness.history().served {
            leader.planner.note_promotion(cx.now);
            self.freshness.mark_served(self.master_seen_at.map(|at| cx.now.since(at)));
            leader.next_heartbeat = cx.now;
            self.track_restart(cx);
        }
    }
}
