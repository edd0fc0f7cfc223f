//! A leader's step: its lease, what it publishes of the data, any handover, and its heartbeat.

use super::handover::{self, Departure, Handover, LastChanges, Phase, Step};
use super::plan;
use super::recovering::RecoveryState;
use super::refresh::News;
use super::{Election, legacy};
use crate::node::event::{Event, Withdrawal};
use crate::node::history::{Cause, Tail, Timeline};
use crate::node::message::{Body, NodeState, Readiness};
use crate::node::output::{Context, Output};
use crate::node::params::{Kind, NodeId};
use crate::node::request::{AdminError, AdminStep, Progress, RefreshStage};
use crate::node::rule::{Rule, UnlessOff};
use crate::time::{Time, ms};
use std::time::Duration;

/// A leader with less of its lease left than this many heartbeats is not at rest.
const SPARE_HEARTBEATS: u32 = 10;
/// When answers are overdue it asks this much more often, so that lost packets alone don't make it hold its clients.
const HURRY_FACTOR: u32 = 4;
/// What held against this node as a follower, such as a command that failed, may not hold now that it is master.
const FIRST_TRY: Duration = ms(1000);
/// Doubles with each try that fails, up to about five minutes.
const HANDOVER_RETRY: Duration = ms(5000);
const MAX_RETRY_DOUBLINGS: u32 = 6;
/// More than a handover has phases. The bound only keeps a bug from hanging the loop.
const MAX_HANDOVER_STEPS: usize = 8;

impl Election {
    pub(super) fn lead(&mut self, cx: &mut Context) {
        // Judged before this step's heartbeat renews the promise to itself: a lease that ran out
        // during a stall must be seen to have ended.
        self.review_lease(cx);
        if self.role.lease().is_some() {
            self.count_state_files(cx.now);
            self.publish_history(cx);
            self.advance_member_change(cx);
            self.track_failback(cx.now);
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
        has_time && self.freshness.history().served && leader.handover.is_none() && leader.member_change.is_none()
    }

    fn send_heartbeat(&mut self, cx: &mut Context) {
        let period = self.params.timing.heartbeat;
        let is_overdue = self.role.lease().is_some() && !self.hears_majority_within(cx.now, period * 3 / 2);
        let Some(leader) = self.role.as_leader_mut().filter(|leader| cx.now >= leader.next_heartbeat) else { return };
        leader.next_heartbeat = cx.now + if is_overdue { period / HURRY_FACTOR } else { period };
        let handover = leader.handover.map(|handover| handover.began());
        let Some(request) = self.leases.request(cx.now, self.term.number()) else {
            return self.abdicate(cx, Withdrawal::PromisedToAnother);
        };
        self.broadcast(Body::Heartbeat { request, handover });
        legacy::send_heartbeats(cx, &self.view(cx.now));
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
            self.refresh_own_state(cx.now);
        }
    }

    /// On the first lease after an election.
    fn take_over(&mut self, cx: &mut Context) {
        let Some(leader) = self.role.as_leader_mut() else { return };
        leader.had_lease = true;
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
        if self.view(cx.now).is_incumbent() {
            // Another node may have served in between, unheard.
            self.freshness.suspect_loss(0);
            self.freshness.continue_timeline(term);
        } else {
            self.freshness.begin_timeline(cx, term, cause, &self.own);
            if self.own.unknown_sessions() > 0 {
                cx.event(Event::SessionsLost(self.own.unknown_sessions()));
            }
            cx.output(Output::CloseStaleConnections);
            // A shadow that is ahead would take this master's changes and miss its marker. Only the history then shows
            // that, so a majority must be unable to forget it first.
            if self.shadow_may_be_ahead(cx.now).unless_off(Rule::StoredFirst, false)
                && let Some(leader) = self.role.as_leader_mut()
            {
                leader.awaits_state_files = true;
                cx.event(Event::AwaitingStateFiles);
            }
        }
        if let Some(leader) = self.role.as_leader_mut().filter(|_| self.params.kind == Kind::Metadata) {
            leader.recovery = Some(RecoveryState::begin(cx, &self.own, self.freshness.history()));
        }
    }

    fn shadow_may_be_ahead(&self, now: Time) -> bool {
        let history = self.freshness.history();
        let is_not_ahead =
            |state: &NodeState| state.server.on_disk || (state.settled && state.version() <= self.own.version());
        let mut shadows =
            self.peers.iter().filter(|peer| peer.may_hold_data() && Some(peer.id()) != history.last_master());
        history.marked
            && history.unrecovered.is_some()
            && shadows
                .any(|peer| !peer.state_within(now, self.params.timing.contact_timeout()).is_some_and(is_not_ahead))
    }

    fn count_state_files(&mut self, now: Time) {
        let Some(leader) = self.role.as_leader_mut().filter(|leader| leader.awaits_state_files) else { return };
        let has_stored = |stored: Option<Timeline>| stored.is_none_or(|it| it == self.freshness.history().timeline);
        let heard = self.peers.iter().filter(|peer| peer.heard_within(now, self.params.timing.contact_timeout()));
        let files = heard.map(|peer| peer.state()?.stored_timeline).chain([self.own.stored_timeline]);
        leader.awaits_state_files = files.filter(|&stored| has_stored(stored)).count() < self.membership.quorum();
    }

    fn publish_history(&mut self, cx: &mut Context) {
        let Some(leader) = self.role.as_leader_mut() else { return };
        self.freshness.publish_floor();
        let is_flushing = leader.handover.is_some_and(|handover| handover.flush_method().is_some());
        if self.service.promoted && !is_flushing {
            // A master whose version nobody has seen for too long may be any way ahead.
            let seen_at = self.service.read_at.unwrap_or_default().max(self.freshness.newest_rose_at());
            leader.version_seen_at = leader.version_seen_at.max(seen_at);
            let is_unread = cx.now >= leader.version_seen_at + self.params.timing.unread_limit();
            if is_unread && self.freshness.history().tail != Tail::Unread {
                cx.event(Event::VersionUnread);
            }
            self.freshness.set_tail(if is_unread { Tail::Unread } else { Tail::Open });
            self.freshness.set_metaloggers(self.freshness.history().metaloggers.with(self.service.server.metaloggers));
        } else {
            leader.version_seen_at = cx.now;
        }
        if (self.service.promoted || self.service.exposed) && !self.freshness.history().served {
            leader.next_try = leader.next_try.max(cx.now + FIRST_TRY);
            self.freshness.mark_served(self.master_seen_at.map(|at| cx.now.since(at)));
            leader.next_heartbeat = cx.now;
            self.track_restart(cx);
        }
    }

    fn track_failback(&mut self, now: Time) {
        let known = self.role.as_leader().and_then(|leader| leader.failback);
        let failback = plan::track_failback(&self.view(now), known);
        if let Some(leader) = self.role.as_leader_mut().filter(|_| failback != known) {
            leader.failback = failback;
            leader.refreshes.expect_new_plan();
        }
    }

    /// For a new reason to hand over, which the failures of others must not hold up.
    pub(super) fn forget_failed_tries(&mut self) {
        if let Some(leader) = self.role.as_leader_mut() {
            (leader.next_try, leader.failed_tries) = (Time::ZERO, 0);
        }
    }

    pub(super) fn expect_new_plan(&mut self) {
        if let Some(leader) = self.role.as_leader_mut() {
            leader.refreshes.expect_new_plan();
        }
    }

    pub(super) fn advance_refresh(&mut self, cx: &mut Context) {
        let Some(leader) = self.role.as_leader().filter(|leader| leader.handover.is_none()) else { return };
        let view = self.view(cx.now);
        let plan = plan::plan(&view, leader);
        let mut refreshes = leader.refreshes;
        let progress = match refreshes.advance(&view, plan) {
            None => None,
            Some(News::Begun { node, unknown_sessions }) => {
                cx.event(Event::Refreshing { node: view.name(node), unknown_sessions });
                Some(Progress::Working(AdminStep::Refreshing(view.name(node), RefreshStage::Restarting)))
            }
            Some(News::Working(node, stage)) => Some(Progress::Working(AdminStep::Refreshing(view.name(node), stage))),
            Some(News::Done(node, took)) => {
                cx.event(Event::Refreshed { node: view.name(node), took });
                None
            }
            Some(News::Failed(node)) => {
                cx.event(Event::RefreshFailed(view.name(node)));
                refreshes.has_served_plan().then(|| Progress::Refused(AdminError::RefreshFailed(view.name(node))))
            }
        };
        if let Some(leader) = self.role.as_leader_mut() {
            leader.refreshes = refreshes;
        }
        if let Some(progress) = progress.filter(|_| plan.is_some_and(|plan| plan.refreshes)) {
            self.admin.report(progress);
        }
    }

    fn begin_handover(&mut self, cx: &mut Context, cause: Cause, target: Option<NodeId>, phase: Phase) {
        let Some(leader) = self.role.as_leader_mut() else { return };
        if matches!(phase, Phase::StoppingJobs | Phase::ReadingVersion) {
            cx.event(Event::HandingOver(cause));
        }
        leader.refreshes.cancel(cx.now);
        leader.handover = Some(Handover::new(cx.now, cause, target, phase));
        leader.next_heartbeat = cx.now;
        self.enter_phase(cx.now, phase);
    }

    fn advance_handover(&mut self, cx: &mut Context) {
        for _ in 0..MAX_HANDOVER_STEPS {
            if let Some(mut handover) = self.handover_mut().copied() {
                handover.note_progress(&self.view(cx.now));
                self.set_handover(handover);
            }
            let Some(leader) = self.role.as_leader() else { return };
            match handover::next_step(&self.view(cx.now), leader) {
                Step::Wait => return,
                Step::Begin(cause, target, phase) => self.begin_handover(cx, cause, target, phase),
                Step::Enter(phase) => self.enter_phase(cx.now, phase),
                Step::FlushAnyway => {
                    cx.event(Event::NoShadowCatchesUp);
                    if let Some(handover) = self.handover_mut() {
                        handover.flush_anyway(cx.now);
                    }
                }
                // The service must see this before any new handover begins.
                Step::Abandon(why) => return self.abandon_handover(cx, why),
                Step::Leave(departure) => return self.leave(cx, departure),
            }
        }
    }

    fn set_handover(&mut self, handover: Handover) {
        if let Some(leader) = self.role.as_leader_mut() {
            leader.handover = Some(handover);
        }
    }

    fn handover_mut(&mut self) -> Option<&mut Handover> {
        self.role.as_leader_mut()?.handover.as_mut()
    }

    fn enter_phase(&mut self, now: Time, phase: Phase) {
        match phase {
            Phase::StoppingJobs => self.admin.report(Progress::Working(AdminStep::StoppingJobs)),
            Phase::ReadingVersion => self.admin.report(Progress::Working(AdminStep::CatchingUp)),
            Phase::Flushing(_) => self.admin.report(Progress::Working(AdminStep::Flushing)),
            Phase::Flushed(_, final_version) => self.freshness.require_all_of(final_version),
            _ => {}
        }
        if let Some(handover) = self.handover_mut() {
            handover.enter(now, phase);
        }
    }

    fn abandon_handover(&mut self, cx: &mut Context, why: AdminError) {
        if let Some(leader) = self.role.as_leader_mut() {
            leader.handover = None;
            leader.next_try = cx.now + HANDOVER_RETRY * 2u32.pow(leader.failed_tries.min(MAX_RETRY_DOUBLINGS));
            leader.failed_tries = leader.failed_tries.saturating_add(1);
            leader.missed_flushes += u32::from(why == AdminError::FlushMissed);
        }
        cx.event(Event::HandoverAbandoned(why.clone()));
        self.admin.report(Progress::Refused(why));
    }

    fn leave(&mut self, cx: &mut Context, Departure { cause, successor, last_changes, result }: Departure) {
        if cause == Cause::PromotionFailed && self.service.fault.is_none() {
            cx.event(Event::PromotionStuck);
        }
        match last_changes {
            LastChanges::Flushed => self.freshness.close_timeline(),
            LastChanges::Delivered(final_version) => {
                cx.event(Event::NothingLost { final_version });
                self.freshness.require_all_of(final_version);
                self.freshness.close_timeline();
            }
            LastChanges::OnDisk => {
                let final_version = self.view(cx.now).crash_version();
                self.restarts.begin(cx.now, &self.params.timing, self.freshness.bound_of_loss(), final_version);
                self.track_restart(cx);
            }
            LastChanges::Owed => self.freshness.set_tail(Tail::Unread),
            LastChanges::NoneSinceHang => self.freshness.set_tail(Tail::Open),
            LastChanges::AtRisk => {}
        }
        let others_could_lead = !self.admin.is_paused() && self.peers.iter().next().is_some();
        if self.stopping && last_changes == LastChanges::Flushed && successor.is_none() && others_could_lead {
            cx.event(Event::NoSuccessor { needs: self.freshness.floor() });
        }
        if let Some(result) = result {
            self.admin.report(result);
        }
        self.step_down(cx, cause, successor);
    }
}
