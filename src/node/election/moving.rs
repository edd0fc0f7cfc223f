//! Carrying out a move of the master: the refresh that may come first, and the handover.

use super::state::Election;
use crate::node::copy::history::{Cause, Tail};
use crate::node::event::Event;
use crate::node::field::Field;
use crate::node::fitness::defect::Disk;
use crate::node::leader::departure::{Departure, LastChanges};
use crate::node::leader::handover::{self, Handover, Phase, Step};
use crate::node::leader::operation::Operation;
use crate::node::leader::plan::Plan;
use crate::node::leader::refresh::{self, Refresh};
use crate::node::output::Context;
use crate::node::request::{AdminError, AdminStep, Progress, RefreshStage};
use crate::node::status::FlushMethod;
use std::time::Duration;

/// More than a handover has phases. The bound only keeps a bug from hanging the loop.
const MAX_HANDOVER_STEPS: usize = 8;

impl Election {
    fn plan(&self, field: &Field) -> Option<Plan> {
        let leader = self.role.as_leader().filter(|leader| leader.lease.is_some() && !self.admin.is_paused())?;
        let unasked = || leader.planner.plan(field, self.service.promoted, self.admin.is_drained(self.me()));
        self.admin.switchover().or_else(unasked)
    }

    pub(super) fn follow_preference(&mut self) {
        let (field, refreshing) = (self.field(), self.refresh_order().map(|order| order.node));
        if let Some(leader) = self.role.as_leader_mut()
            && leader.planner.follow_preference(&field, self.service.promoted, refreshing)
        {
            leader.refresh_pace.plan_is_served = false;
        }
    }

    /// A shadow that is restarted has nothing until the master has sent it everything.
    fn can_refresh(&self) -> bool {
        self.service.promoted && self.own.server.state.answers() && !self.has_bad_disk()
    }

    fn has_bad_disk(&self) -> bool {
        self.own.server.disk.is_some_and(Disk::hinders_loading)
    }

    /// Follows the refresh under way, or begins one that is due.
    pub(super) fn advance_refresh(&mut self, cx: &mut Context) {
        let field = self.field();
        let (plan, can_refresh) = (self.plan(&field), self.can_refresh());
        let is_wanted = can_refresh && self.params.refreshes_sessions && !self.admin.is_paused();
        let Some(leader) = self.role.as_leader_mut() else { return };
        let pace = &mut leader.refresh_pace;
        let (order, step) = match &mut leader.operation {
            Operation::Refresh(refresh) => {
                (refresh.order, refresh.next_step(&field, plan.and_then(|plan| plan.target)))
            }
            Operation::None => {
                let due = match plan {
                    Some(plan) => pace.due_before(&field, plan).filter(|_| can_refresh),
                    None => pace.due_unasked(&field, is_wanted),
                };
                let Some(shadow) = due else { return };
                let refresh = Refresh::new(cx.now, shadow.id);
                pace.plan_is_served |= plan.is_some();
                leader.operation = Operation::Refresh(refresh);
                cx.event(Event::Refreshing {
                    node: self.name(shadow.id),
                    unknown_sessions: shadow.state.unknown_sessions(),
                });
                (refresh.order, refresh::Step::Working(RefreshStage::Restarting))
            }
            Operation::MemberChange(_) | Operation::Handover(_) => return,
        };
        let (node, is_awaited) = (self.name(order.node), plan.is_some_and(|plan| plan.refreshes));
        match step {
            refresh::Step::Working(stage) if is_awaited => {
                return self.admin.report(Progress::Working(AdminStep::Refreshing(node, stage)));
            }
            refresh::Step::Working(_) => return,
            refresh::Step::Done => cx.event(Event::Refreshed { node, took: cx.now.since(order.began) }),
            refresh::Step::CalledOff => {
                cx.event(Event::RefreshCalledOff(node));
                if let Some(leader) = self.role.as_leader_mut() {
                    leader.refresh_pace.plan_is_served = false;
                }
            }
            refresh::Step::Failed => {
                cx.event(Event::RefreshFailed(node.clone()));
                if is_awaited && self.role.as_leader().is_some_and(|leader| leader.refresh_pace.plan_is_served) {
                    self.admin.report(Progress::Refused(AdminError::RefreshFailed(node)));
                }
            }
        }
        self.replace_operation(cx, Operation::None, Progress::Done);
    }

    /// The plan, unless it has to wait for a change of members, or for a refresh that is under way or due.
    fn plan_that_is_due(&self, field: &Field) -> Option<Plan> {
        let (plan, leader) = (self.plan(field)?, self.role.as_leader()?);
        let has_to_wait = match leader.operation {
            Operation::None => self.can_refresh() && leader.refresh_pace.due_before(field, plan).is_some(),
            Operation::Refresh(_) => plan.refreshes && !self.has_bad_disk(),
            Operation::MemberChange(_) | Operation::Handover(_) => true,
        };
        (!has_to_wait).then_some(plan)
    }

    pub(super) fn advance_handover(&mut self, cx: &mut Context) {
        for _ in 0..MAX_HANDOVER_STEPS {
            match self.next_handover_step() {
                Step::Wait => return,
                Step::Begin(handover) => self.begin_handover(cx, handover),
                Step::Enter(phase) => self.enter_phase(phase),
                Step::StopAnyway => {
                    cx.event(Event::NoShadowCatchesUp);
                    self.enter_phase(Phase::Stopping(Some(FlushMethod::QuickStop)));
                    // Trying again would gain nothing.
                    if let Some(leader) = self.role.as_leader_mut() {
                        leader.missed_flushes = handover::MAX_SHUTDOWN_TRIES;
                    }
                }
                // The service must see this before any new handover begins.
                Step::Abandon(why) => return self.abandon_handover(cx, why),
                Step::Leave(departure) => return self.leave(cx, departure),
            }
        }
    }

    fn next_handover_step(&mut self) -> Step {
        let Some(leader) = self.role.as_leader() else { return Step::Wait };
        let situation = self.situation();
        let restore_waits = self.restorer().is_some() && leader.had_lease;
        let fault = self.service.fault.filter(|_| leader.operation.handover().is_none_or(Handover::is_planned));
        if let Some(fault) = fault {
            handover::after_fault(&situation, fault)
        } else if let Some(handover) = self.role.handover_mut() {
            handover.next_step(&situation)
        } else {
            handover::reason_to_leave(&situation, restore_waits, self.plan_that_is_due(&situation.field))
        }
    }

    fn begin_handover(&mut self, cx: &mut Context, handover: Handover) {
        if matches!(handover.phase, Phase::StoppingJobs | Phase::ReadingVersion) {
            cx.event(Event::HandingOver(handover.cause));
        }
        self.replace_operation(cx, Operation::Handover(handover), Progress::Interrupted);
        if let Some(leader) = self.role.as_leader_mut() {
            leader.next_heartbeat = cx.now;
        }
        self.enter_phase(handover.phase);
    }

    fn enter_phase(&mut self, phase: Phase) {
        let Some(handover) = self.role.handover_mut() else { return };
        handover.enter(self.now, phase);
        match phase {
            _ if !handover.is_planned() => {}
            Phase::StoppingJobs => self.admin.report(Progress::Working(AdminStep::StoppingJobs)),
            Phase::ReadingVersion | Phase::CatchingUp(_) => self.admin.report(Progress::Working(AdminStep::CatchingUp)),
            Phase::Stopping(_) => self.admin.report(Progress::Working(AdminStep::Flushing)),
            Phase::Feeding(_, final_version) => {
                self.freshness.require_all_of(final_version);
                if self.situation().after_flush() == LastChanges::Flushed {
                    // No shadow counts as fit while the master is unread, as it is after a slow `quick-stop`.
                    self.freshness.set_tail(Tail::Open);
                }
            }
        }
    }

    fn abandon_handover(&mut self, cx: &mut Context, why: AdminError) {
        if let Some(leader) = self.role.as_leader_mut() {
            leader.operation = Operation::None;
            leader.planner.note_failure(cx.now);
            leader.missed_flushes += u32::from(why == AdminError::FlushMissed);
        }
        cx.event(Event::HandoverAbandoned(why.clone()));
        self.admin.report(Progress::Refused(why));
    }

    fn leave(&mut self, cx: &mut Context, Departure { cause, successor, last_changes }: Departure) {
        if cause == Cause::PromotionFailed && self.service.fault.is_none() {
            cx.event(Event::PromotionStuck);
        }
        match last_changes {
            LastChanges::Flushed => self.freshness.set_tail(Tail::Final),
            LastChanges::Delivered(final_version) => {
                cx.event(Event::NothingLost { final_version });
                self.freshness.require_all_of(final_version);
                self.freshness.set_tail(Tail::Final);
            }
            LastChanges::OnDisk => {
                self.restarts.begin(cx.now, &self.params.timing, self.freshness.bound_of_loss(), self.crash_version());
                self.track_restart(cx);
            }
            LastChanges::Owed => self.freshness.set_tail(Tail::Unread),
            LastChanges::NoneSinceHang => self.freshness.set_tail(Tail::Open),
            LastChanges::AtRisk => {}
        }
        if matches!(last_changes, LastChanges::Flushed | LastChanges::Delivered(_)) {
            self.settle_skip(Duration::ZERO);
        }
        if self.role.lease().is_some() {
            self.publish_floor();
        }
        let others_could_lead = !self.admin.is_paused() && self.peers.iter().next().is_some();
        if self.stopping && last_changes == LastChanges::Flushed && successor.is_none() && others_could_lead {
            cx.event(Event::NoSuccessor { needs: self.freshness.floor() });
        }
        // Where a fault or the lease has cut the handover short, the operator hears only that the leader stepped down.
        if let Some(handover) = self.role.operation().handover().filter(|it| it.is_planned() && it.cause == cause) {
            self.admin.report(match (handover.phase, successor) {
                (Phase::Stopping(_), _) => Progress::Refused(AdminError::FinalVersionUnknown),
                (Phase::Feeding(..), None) => Progress::Refused(AdminError::FlushMissedAndStopped),
                (_, Some(node)) if handover.target.is_some_and(|target| target != node) => {
                    Progress::Refused(AdminError::OtherSuccessor(self.name(node)))
                }
                _ => Progress::Done,
            });
        }
        self.step_down(cx, cause, successor);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::role::{Candidate, Leaderless, Role, Tally};
    use crate::node::fixture::{Fixture, node};
    use crate::node::leader::recovery::RecoveryState;
    use crate::node::recovery::Recovery;

    /// What is left of a note of seven lost changes, when a leader whose recovery has come to `step` leaves.
    fn unrecovered_after(step: Recovery, last_changes: LastChanges) -> Option<u64> {
        let Fixture(mut election) = Fixture::new();
        let (now, mut votes) = (election.now, Tally::new());
        let cx = &mut Context::new(now, fastrand::Rng::with_seed(1));
        votes.record(node(1), true);
        election.term.vote(node(0), 2);
        election.role =
            Role::Candidate(Candidate { leaderless: Leaderless::default(), since: now, votes, next_request: now });
        election.campaign(cx);
        election.freshness.suspect_loss(7);
        let recovery = RecoveryState::begin(cx, &election.own, election.freshness.history());
        election.role.as_leader_mut().unwrap().recovery = Some(recovery);
        election.advance_recovery(cx, Some(step));
        election.leave(cx, Departure { cause: Cause::Switchover, successor: None, last_changes });
        election.freshness.history().unrecovered
    }

    #[test]
    fn only_a_finished_skip_and_a_known_final_version_spare_the_next_master_a_skip() {
        use LastChanges::*;
        for known in [Flushed, Delivered(100)] {
            assert_eq!(unrecovered_after(Recovery::EndingWrites, known), None);
            assert_eq!(unrecovered_after(Recovery::SkippingMoreIds, known), Some(7));
            assert_eq!(unrecovered_after(Recovery::Failed, known), Some(7));
        }
        for unknown in [OnDisk, Owed, AtRisk, NoneSinceHang] {
            assert_eq!(unrecovered_after(Recovery::EndingWrites, unknown), Some(7), "{unknown:?}");
        }
    }
}
