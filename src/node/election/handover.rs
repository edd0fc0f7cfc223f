//! When a leader gives up the master, to whom, and how the successor comes to have every change.
//!
//! A planned handover goes through the phases here, and one after a fault through those in `crash.rs`.
//! Both only say what the next [`Step`] is. `leading.rs` carries it out.

use super::crash::{self, SENDING_LIMIT};
use super::plan::plan;
use super::restore::restorer;
use super::role::LeaderState;
use super::successor::{Wanted, best_follower, caught_up, fit_followers, prospects};
use super::view::View;
use crate::node::history::Cause;
use crate::node::message::NodeState;
use crate::node::obstacle::Obstacle;
use crate::node::params::NodeId;
use crate::node::request::{AdminError, Progress};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::{Flush, FlushMethod, Promotion, ServerState};
use crate::time::{Time, ms};
use std::time::Duration;

/// For a shadow that is behind to show any progress.
const CATCH_UP_LIMIT: Duration = ms(2000);
/// For the commands of `leil-uraftctl run` to end after SIGTERM.
const JOB_LIMIT: Duration = ms(10_000);
/// Without `quick-stop`, each try may cut off the last changes, and a shutdown can't be refused.
const MAX_SHUTDOWN_TRIES: u32 = 5;

#[derive(Clone, Copy)]
pub struct Handover {
    began: Time,
    cause: Cause,
    target: Option<NodeId>,
    phase: Phase,
    entered: Time,
    /// The sum of the possible successors' versions, and when that or the phase last changed.
    progress: u64,
    progress_at: Time,
    /// No shadow caught up, so trying again would gain nothing.
    is_last_try: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The commands of `leil-uraftctl run` are ending, under the lease.
    StoppingJobs,
    ReadingVersion,
    /// The master still serves, until a successor has this version.
    CatchingUp(u64),
    /// The master is stopping its writes, and will then tell its final version.
    Flushing(FlushMethod),
    /// It has, and that is now the floor, which a successor must reach.
    Flushed(FlushMethod, u64),
    /// Not planned: the server has died, and its last changes are still on their way to the shadows.
    AfterCrash,
    /// Those were not all, so `send-changes` gives them the rest.
    SendingChanges,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// With the target, if only one node will do.
    Begin(Cause, Option<NodeId>, Phase),
    Enter(Phase),
    /// A shutdown goes on to flush although no shadow has caught up.
    FlushAnyway,
    /// The leader stays.
    Abandon(AdminError),
    Leave(Departure),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Departure {
    pub cause: Cause,
    pub successor: Option<NodeId>,
    pub last_changes: LastChanges,
    /// For the operator who asked, where it is not simply that the leader stepped down.
    pub result: Option<Progress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastChanges {
    /// The floor is the master's final version.
    Flushed,
    /// The master crashed at this version, and the successor has it.
    Delivered(u64),
    /// The master crashed, and only its disk is known to have them.
    OnDisk,
    /// The leader left by choice, so nobody may follow it until it has read its final version.
    Owed,
    /// As after the loss of a host, the floor says how many may be lost.
    AtRisk,
    /// A server that has answered nobody for `URAFT_HANG_TIMEOUT` is taken to have made none.
    NoneSinceHang,
}

/// The next thing for a leader to do about leaving, if anything.
pub fn next_step(view: &View, leader: &LeaderState) -> Step {
    if let Some(fault) = view.service.fault
        && !leader.handover.is_some_and(|handover| handover.follows_a_crash())
    {
        return crash::first_step(view, fault);
    }
    match leader.handover {
        None => reason_to_leave(view, leader),
        Some(handover) if leader.lease.is_some() => handover.next_step(view, leader.missed_flushes),
        Some(_) => Step::Leave(Departure {
            cause: Cause::QuorumLost,
            successor: None,
            last_changes: LastChanges::AtRisk,
            result: None,
        }),
    }
}

/// For a leader whose server has no fault.
fn reason_to_leave(view: &View, leader: &LeaderState) -> Step {
    if view.stopping {
        if !view.service.promoted || leader.lease.is_none() {
            leave_unflushed(view, Cause::Shutdown, None)
        } else {
            Step::Begin(Cause::Shutdown, None, first_phase(view))
        }
    } else if view.admin.is_paused() {
        Step::Wait
    } else if restorer(view).is_some() && leader.had_lease {
        leave(view, Cause::Restore, None, LastChanges::AtRisk)
    } else if view.own.obstacle == Some(Obstacle::CutOff) {
        leave(view, Cause::CutOff, None, LastChanges::AtRisk)
    } else if promotion_should_give_way(view) {
        leave_unflushed(view, Cause::PromotionFailed, None)
    } else if let Some(plan) = plan(view, leader).filter(|&plan| !leader.refreshes.holds_up(view, plan)) {
        Step::Begin(plan.cause, plan.target, first_phase(view))
    } else {
        Step::Wait
    }
}

fn first_phase(view: &View) -> Phase {
    if view.checks.jobs().is_some_and(|jobs| jobs.running) { Phase::StoppingJobs } else { phase_after_jobs(view) }
}

fn phase_after_jobs(view: &View) -> Phase {
    let nobody_follows = view.stopping && (view.admin.is_paused() || prospects(view, None).next().is_none());
    if nobody_follows { Phase::Flushing(FlushMethod::Fence) } else { Phase::ReadingVersion }
}

fn promotion_should_give_way(view: &View) -> bool {
    let has_all_loaded = |state: &NodeState| {
        state.server.is_loaded_shadow() && view.freshness.ranking_version(state) >= Some(view.freshness.newest())
    };
    match view.service.promotion {
        Promotion::Normal => false,
        // Once the address is here, the loading is over, and a shadow may have loaded from this very master.
        Promotion::Loading => !view.service.exposed && fit_followers(view).any(|(_, state)| has_all_loaded(state)),
        Promotion::Stuck => fit_followers(view).next().is_some(),
    }
}

impl Handover {
    pub fn new(now: Time, cause: Cause, target: Option<NodeId>, phase: Phase) -> Handover {
        Handover { began: now, cause, target, phase, entered: now, progress: 0, progress_at: now, is_last_try: false }
    }

    pub fn began(&self) -> Time {
        self.began
    }

    /// The master's version counts only if it was read after this.
    pub fn read_after(&self) -> Time {
        if self.phase == Phase::ReadingVersion { self.entered } else { self.began }
    }

    fn follows_a_crash(&self) -> bool {
        matches!(self.phase, Phase::AfterCrash | Phase::SendingChanges)
    }

    pub fn flush_method(&self) -> Option<FlushMethod> {
        match self.phase {
            Phase::Flushing(method) | Phase::Flushed(method, _) => Some(method),
            Phase::SendingChanges => Some(FlushMethod::SendChanges),
            Phase::StoppingJobs | Phase::ReadingVersion | Phase::CatchingUp(_) | Phase::AfterCrash => None,
        }
    }

    pub fn enter(&mut self, now: Time, phase: Phase) {
        self.phase = phase;
        self.entered = now;
        self.progress = 0;
        self.progress_at = now;
    }

    pub fn flush_anyway(&mut self, now: Time) {
        self.enter(now, Phase::Flushing(FlushMethod::QuickStop));
        self.is_last_try = true;
    }

    /// A number that rises as any shadow comes nearer to the version that this phase waits for.
    fn progress_in(&self, view: &View) -> u64 {
        let goal = match self.phase {
            Phase::CatchingUp(goal) | Phase::Flushed(_, goal) => goal,
            Phase::SendingChanges => view.crash_version().unwrap_or(0),
            Phase::StoppingJobs | Phase::ReadingVersion | Phase::Flushing(_) | Phase::AfterCrash => 0,
        };
        let reached = |(_, state)| view.freshness.ranking_version(state).unwrap_or(0).min(goal);
        prospects(view, self.target).map(reached).fold(0, u64::saturating_add)
    }

    pub fn note_progress(&mut self, view: &View) {
        let progress = self.progress_in(view);
        if progress > self.progress || self.waits_out_a_silence(view) {
            self.progress = self.progress.max(progress);
            self.progress_at = view.now;
        }
    }

    /// A large server is silent for seconds at a time, as when it forks for a dump, and is not hung for that.
    fn waits_out_a_silence(&self, view: &View) -> bool {
        let is_pausing = |state: &NodeState| {
            let has_time = (state.server.busy && self.flush_method().is_none())
                || view.now < self.entered + view.timing().stall_limit();
            state.is_pausing() && has_time
        };
        let successor_pauses = || prospects(view, self.target).any(|(_, state)| is_pausing(state));
        match self.phase {
            Phase::ReadingVersion | Phase::CatchingUp(_) => is_pausing(view.own) || successor_pauses(),
            // There is no master now. But unless some shadow has it all, the other way is to load the old one again.
            Phase::Flushed(_, version) => {
                let anyone = Wanted { target: None, version, connected: false, may_wait: false };
                !view.service.promoted && caught_up(view, anyone).is_none() && successor_pauses()
            }
            // All servers fork for their dumps in the same minute.
            Phase::SendingChanges => prospects(view, None).any(|(_, state)| state.server.busy && is_pausing(state)),
            Phase::StoppingJobs | Phase::Flushing(_) | Phase::AfterCrash => false,
        }
    }

    /// When the phase will have gone on for too long without progress.
    pub fn deadline(&self, view: &View) -> Time {
        let timing = view.timing();
        let catch_up = CATCH_UP_LIMIT.max(timing.promise);
        let limit = match self.phase {
            Phase::StoppingJobs => JOB_LIMIT,
            // The master serves meanwhile, and a shutdown has no second chance.
            Phase::ReadingVersion | Phase::CatchingUp(_) if view.stopping => catch_up.max(timing.stall_limit()),
            Phase::ReadingVersion | Phase::CatchingUp(_) | Phase::Flushed(..) => catch_up,
            // Once for `quick-stop`, and once more for finding out what came of it.
            Phase::Flushing(_) => timing.stall_limit() * 2,
            Phase::AfterCrash => timing.fence_time(),
            // There is no master meanwhile, so even progress has its limit.
            Phase::SendingChanges => return (self.progress_at + SENDING_LIMIT).min(self.began + timing.stall_limit()),
        };
        self.progress_at + limit
    }

    fn next_step(&self, view: &View, missed_flushes: u32) -> Step {
        let stalled = view.now >= self.deadline(view);
        match self.phase {
            Phase::StoppingJobs if first_phase(view) == Phase::StoppingJobs && !stalled => Step::Wait,
            Phase::StoppingJobs => Step::Enter(phase_after_jobs(view)),
            Phase::ReadingVersion | Phase::CatchingUp(_) => self.before_flush(view, stalled),
            Phase::Flushing(method) => match view.service.flush {
                Flush::Done { final_version } => {
                    Step::Enter(Phase::Flushed(method, final_version.max(view.freshness.newest())))
                }
                Flush::Refused => Step::Abandon(AdminError::QuickStopFailed),
                Flush::Pending if stalled => {
                    let step = leave(view, self.cause, self.target, LastChanges::Owed);
                    step.with_result(Progress::Refused(AdminError::FinalVersionUnknown))
                }
                Flush::Pending => Step::Wait,
            },
            // Nobody is to follow.
            Phase::Flushed(FlushMethod::Fence, _) => self.complete(view, None),
            Phase::Flushed(_, version) => self.after_flush(view, version, stalled, missed_flushes),
            Phase::AfterCrash => crash::after_crash(view, self.cause, stalled),
            Phase::SendingChanges => crash::while_sending(view, self.cause, self.began, stalled),
        }
    }

    fn before_flush(&self, view: &View, stalled: bool) -> Step {
        // The promotion has not ended, and there may be no end to wait for.
        if !view.service.promoted {
            return leave_unflushed(view, self.cause, self.target).with_result(Progress::Done);
        }
        if self.phase == Phase::ReadingVersion && view.service.read_at >= Some(self.entered) {
            return Step::Enter(Phase::CatchingUp(view.own.version()));
        }
        // A master that is stalled could not be stopped now.
        if !stalled && view.own.server.state == ServerState::Silent {
            return Step::Wait;
        }
        // The successor will need such a node's promise, above all if this one exits.
        if !stalled && view.in_contact().any(|(_, state)| state.promise_is_binding) {
            return Step::Wait;
        }
        if let Phase::CatchingUp(version) = self.phase
            && caught_up(view, Wanted { target: self.target, version, connected: true, may_wait: !stalled }).is_some()
        {
            let flush = Step::Enter(Phase::Flushing(FlushMethod::QuickStop));
            return flush
                .unless_off(Rule::FlushBeforeHandover, leave(view, self.cause, self.target, LastChanges::AtRisk));
        }
        match self.phase {
            _ if view.stopping && (stalled || prospects(view, self.target).next().is_none()) => Step::FlushAnyway,
            _ if !stalled => Step::Wait,
            Phase::ReadingVersion => Step::Abandon(AdminError::VersionUnreadable),
            _ => Step::Abandon(AdminError::NotCaughtUp),
        }
    }

    fn after_flush(&self, view: &View, final_version: u64, stalled: bool, missed_flushes: u32) -> Step {
        let may_try_again = !view.stopping || (!self.is_last_try && missed_flushes + 1 < MAX_SHUTDOWN_TRIES);
        // There is no master now, and a shadow that kept up has the rest in a moment.
        let may_wait = view.now < self.progress_at + view.timing().contact_timeout();
        let wanted = Wanted { target: self.target, version: final_version, connected: false, may_wait };
        match caught_up(view, wanted) {
            Some(successor) => self.complete(view, Some(successor)),
            None if !stalled => Step::Wait,
            // A master that was only fenced, and not stopped, can simply go on.
            None if view.service.promoted && may_try_again => Step::Abandon(AdminError::FlushMissed),
            None => self.complete(view, caught_up(view, Wanted { target: None, ..wanted })),
        }
    }

    fn complete(&self, view: &View, successor: Option<NodeId>) -> Step {
        let result = match successor {
            Some(node) if self.target.is_none_or(|target| target == node) => Progress::Done,
            Some(node) => Progress::Refused(AdminError::OtherSuccessor(view.name(node))),
            None => Progress::Refused(AdminError::FlushMissedAndStopped),
        };
        Step::Leave(Departure {
            cause: self.cause,
            successor,
            last_changes: LastChanges::Flushed,
            result: Some(result),
        })
    }
}

impl Step {
    fn with_result(self, result: Progress) -> Step {
        match self {
            Step::Leave(departure) => Step::Leave(Departure { result: Some(result), ..departure }),
            other => other,
        }
    }
}

/// Leaves by choice, but with no final version.
fn leave_unflushed(view: &View, cause: Cause, target: Option<NodeId>) -> Step {
    let may_have_writes = view.freshness.history().served || view.own.server.state == ServerState::Master;
    let last_changes =
        if may_have_writes && view.role.lease().is_some() { LastChanges::Owed } else { LastChanges::AtRisk };
    leave(view, cause, target, last_changes)
}

pub fn leave(view: &View, cause: Cause, target: Option<NodeId>, last_changes: LastChanges) -> Step {
    let successor = target.or_else(|| best_follower(view));
    Step::Leave(Departure { cause, successor, last_changes, result: None })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node, shadow};
    use crate::node::message::Readiness;

    /// Node 0 hands over to node 1, which has had `version` for `waited` ms.
    fn step(phase: Phase, version: u64, waited: u64, setup: fn(&mut Fixture)) -> Step {
        let mut fixture = Fixture::new();
        let handover = Handover::new(fixture.now, Cause::Switchover, Some(node(1)), phase);
        fixture.service.promoted = true;
        fixture.wait(waited);
        fixture.hear(1, NodeState { readiness: Readiness::FollowingHandover, ..shadow(version) });
        setup(&mut fixture);
        handover.next_step(&fixture.view(), 0)
    }

    #[test]
    fn the_master_serves_until_the_target_has_caught_up() {
        let phase = Phase::CatchingUp(100);
        assert_eq!(step(phase, 100, 0, |_| {}), Step::Enter(Phase::Flushing(FlushMethod::QuickStop)));
        assert_eq!(step(phase, 99, 1999, |_| {}), Step::Wait);
        assert_eq!(step(phase, 99, 2000, |_| {}), Step::Abandon(AdminError::NotCaughtUp));
        assert_eq!(step(phase, 99, 29_999, |f| f.stopping = true), Step::Wait);
        assert_eq!(step(phase, 99, 30_000, |f| f.stopping = true), Step::FlushAnyway);
    }

    #[test]
    fn a_promotion_that_has_the_address_gives_way_only_if_it_is_stuck() {
        let cases =
            [(Promotion::Loading, false, true), (Promotion::Loading, true, false), (Promotion::Stuck, true, true)];
        for (promotion, exposed, gives_way) in cases {
            let mut fixture = Fixture::new();
            (fixture.service.promotion, fixture.service.exposed) = (promotion, exposed);
            assert_eq!(promotion_should_give_way(&fixture.view()), gives_way, "{promotion:?}, {exposed}");
        }
    }

    #[test]
    fn only_a_node_with_the_final_version_is_named() {
        let phase = Phase::Flushed(FlushMethod::QuickStop, 100);
        let successor = |step| if let Step::Leave(departure) = step { departure.successor } else { panic!("{step:?}") };
        assert_eq!(successor(step(phase, 100, 0, |_| {})), Some(node(1)));
        assert_eq!(successor(step(phase, 99, 2000, |f| f.service.promoted = false)), None);
        assert_eq!(step(phase, 99, 2000, |_| {}), Step::Abandon(AdminError::FlushMissed));
    }
}
