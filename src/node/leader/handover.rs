//! The one way to give up a master, planned or not: stop its writes, learn its final version, feed the shadows, leave.
//!
//! | Phase | Lasts until | Then |
//! |---|---|---|
//! | `StoppingJobs` | the commands of `leil-uraftctl run` have ended | `ReadingVersion` |
//! | `ReadingVersion` | the master's version has been read | `CatchingUp` |
//! | `CatchingUp` | a successor has that version, while the master serves | `Stopping` |
//! | `Stopping` | the master writes no more, and its final version is known | `Feeding` |
//! | `Feeding` | a successor has the final version | the leader leaves |
//!
//! A master that has died or hangs begins at `Stopping`. It logs each change before it acknowledges it, so the leader
//! keeps the address while `send-changes` feeds the shadows from its disk.

use super::departure::{Departure, LastChanges, Situation};
use super::plan::Plan;
use super::successor::{Wanted, caught_up};
use crate::node::copy::history::Cause;
use crate::node::field::{Contender, Field};
use crate::node::fitness::obstacle::Obstacle;
use crate::node::message::Readiness;
use crate::node::params::{NodeId, Timing};
use crate::node::request::AdminError;
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::{Flush, FlushMethod, ServerState};
use crate::time::{Time, ms};
use std::time::Duration;

/// For a shadow that is behind to show any progress.
const CATCH_UP_LIMIT: Duration = ms(2000);
/// The same while `send-changes` runs.
const SENDING_LIMIT: Duration = ms(3000);
/// For a slow disk to show where a crashed master's log ends. Without that, the server has to be started again.
const LOG_LIMIT: Duration = ms(1000);
/// A shadow looks for its master once a second.
const RECONNECT_TIME: Duration = ms(1200);
/// For the commands of `leil-uraftctl run` to end after SIGTERM.
const JOB_LIMIT: Duration = ms(10_000);
/// Without `quick-stop`, each try may cut off the last changes, and a shutdown can't be refused.
pub const MAX_SHUTDOWN_TRIES: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover {
    pub began: Time,
    pub cause: Cause,
    /// If only one node will do.
    pub target: Option<NodeId>,
    pub phase: Phase,
    entered: Time,
    /// The sum of the possible successors' versions, and when that or the phase last changed.
    progress: u64,
    progress_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    StoppingJobs,
    ReadingVersion,
    CatchingUp(u64),
    /// With no method, it has died, and what it last sent is still on its way.
    Stopping(Option<FlushMethod>),
    Feeding(FlushMethod, u64),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    Begin(Handover),
    Enter(Phase),
    /// A shutdown goes on although no shadow has caught up.
    StopAnyway,
    /// The leader stays.
    Abandon(AdminError),
    Leave(Departure),
}

/// For a leader whose server has a fault.
pub fn after_fault(situation: &Situation, fault: Cause) -> Step {
    let begin = |method| Step::Begin(Handover::new(situation.field.now, fault, None, Phase::Stopping(method)));
    match fault {
        Cause::ServerDied if situation.service.watched => begin(None),
        // `send-changes` kills it first.
        Cause::ServerHung if situation.service.watched => begin(Some(FlushMethod::SendChanges)),
        _ => Step::Leave(situation.leave_undelivered(fault)),
    }
}

/// For any other leader that is not handing over yet.
pub fn reason_to_leave(situation: &Situation, restore_waits: bool, plan: Option<Plan>) -> Step {
    let begin = |cause, target| Step::Begin(Handover::new(situation.field.now, cause, target, first_phase(situation)));
    if situation.is_stopping && situation.service.promoted && situation.has_lease {
        begin(Cause::Shutdown, None)
    } else if situation.is_stopping {
        Step::Leave(situation.leave_unflushed(Cause::Shutdown, None))
    } else if situation.is_paused {
        Step::Wait
    } else if restore_waits {
        Step::Leave(situation.leave(Cause::Restore, None, LastChanges::AtRisk))
    } else if situation.field.me.state.obstacle == Some(Obstacle::CutOff) {
        Step::Leave(situation.leave(Cause::CutOff, None, LastChanges::AtRisk))
    } else if situation.promotion_should_give_way() {
        Step::Leave(situation.leave_unflushed(Cause::PromotionFailed, None))
    } else {
        plan.map_or(Step::Wait, |plan| begin(plan.cause, plan.target))
    }
}

fn first_phase(situation: &Situation) -> Phase {
    if situation.jobs_run { Phase::StoppingJobs } else { phase_after_jobs(situation) }
}

fn phase_after_jobs(situation: &Situation) -> Phase {
    let nobody_follows = situation.is_paused || situation.field.prospects(None).next().is_none();
    if situation.is_stopping && nobody_follows {
        Phase::Stopping(Some(FlushMethod::Fence))
    } else {
        Phase::ReadingVersion
    }
}

impl Handover {
    fn new(now: Time, cause: Cause, target: Option<NodeId>, phase: Phase) -> Handover {
        Handover { began: now, cause, target, phase, entered: now, progress: 0, progress_at: now }
    }

    pub fn enter(&mut self, now: Time, phase: Phase) {
        *self = Handover { phase, entered: now, progress: 0, progress_at: now, ..*self };
    }

    /// The master's version counts only if it was read after this.
    pub fn read_after(&self) -> Time {
        if self.phase == Phase::ReadingVersion { self.entered } else { self.began }
    }

    pub fn is_planned(&self) -> bool {
        !matches!(self.cause, Cause::ServerDied | Cause::ServerHung)
    }

    pub fn flush_method(&self) -> Option<FlushMethod> {
        match self.phase {
            Phase::Stopping(method) => method,
            Phase::Feeding(method, _) => Some(method),
            Phase::StoppingJobs | Phase::ReadingVersion | Phase::CatchingUp(_) => None,
        }
    }

    /// `quick-stop` may hang before it has stopped anything.
    pub fn master_may_write(&self) -> bool {
        self.flush_method().is_none() || self.phase == Phase::Stopping(Some(FlushMethod::QuickStop))
    }

    /// When the phase will have gone on for too long without progress.
    pub fn deadline(&self, timing: &Timing, is_stopping: bool) -> Time {
        let catch_up = CATCH_UP_LIMIT.max(timing.promise);
        let limit = match self.phase {
            // There is no master meanwhile, so even progress has its limit.
            _ if self.flush_method() == Some(FlushMethod::SendChanges) => {
                return (self.progress_at + SENDING_LIMIT).min(self.began + timing.stall_limit());
            }
            Phase::StoppingJobs => JOB_LIMIT,
            // The master serves meanwhile, and a shutdown has no second chance.
            Phase::ReadingVersion | Phase::CatchingUp(_) if is_stopping => catch_up.max(timing.stall_limit()),
            Phase::ReadingVersion | Phase::CatchingUp(_) | Phase::Feeding(..) => catch_up,
            Phase::Stopping(None) => timing.fence_time(),
            // Once for `quick-stop`, and once more for finding out what came of it.
            Phase::Stopping(Some(_)) => timing.stall_limit() * 2,
        };
        self.progress_at + limit
    }

    pub fn next_step(&mut self, situation: &Situation) -> Step {
        use FlushMethod::{Fence, QuickStop, SendChanges};
        self.note_progress(situation);
        let stalled = situation.field.now >= self.deadline(&situation.field.timing, situation.is_stopping);
        let is_over = stalled || situation.service.flush == Flush::Refused;
        match self.phase {
            _ if !situation.has_lease => {
                Step::Leave(Departure { cause: Cause::QuorumLost, successor: None, last_changes: LastChanges::AtRisk })
            }
            Phase::StoppingJobs if situation.jobs_run && !stalled => Step::Wait,
            Phase::StoppingJobs => Step::Enter(phase_after_jobs(situation)),
            Phase::ReadingVersion | Phase::CatchingUp(_) => self.while_serving(situation, stalled),
            Phase::Stopping(None) => self.after_death(situation, stalled),
            Phase::Stopping(Some(SendChanges)) => match situation.crash_version {
                Some(version) => Step::Enter(Phase::Feeding(SendChanges, version)),
                None if is_over => Step::Leave(situation.leave_undelivered(self.cause)),
                None => Step::Wait,
            },
            Phase::Stopping(Some(method)) => match situation.service.flush {
                Flush::Done { final_version } => {
                    Step::Enter(Phase::Feeding(method, final_version.max(situation.newest)))
                }
                Flush::Refused => Step::Abandon(AdminError::QuickStopFailed),
                Flush::Pending if stalled => Step::Leave(situation.leave(self.cause, self.target, LastChanges::Owed)),
                Flush::Pending => Step::Wait,
            },
            // Nobody is to follow.
            Phase::Feeding(Fence, _) => self.leave(None, situation.after_flush()),
            Phase::Feeding(QuickStop, version) => self.after_quick_stop(situation, version, stalled),
            Phase::Feeding(SendChanges, version) => self.while_sending(situation, version, is_over),
        }
    }

    fn while_serving(&self, situation: &Situation, stalled: bool) -> Step {
        let Situation { field, service, .. } = situation;
        // A master that is stalled could not be stopped now. And the successor will need every node's promise.
        let must_wait = service.server.state == ServerState::Silent
            || field.in_contact().any(|node| node.state.promise_is_unreleasable);
        let wanted = |version| Wanted {
            target: self.target,
            version,
            connected: true,
            may_wait: !stalled,
            awaits_priority: false,
        };
        match self.phase {
            // The promotion has not ended, and there may be no end to wait for.
            _ if !service.promoted => Step::Leave(situation.leave_unflushed(self.cause, self.target)),
            Phase::ReadingVersion if service.read_at >= Some(self.entered) => {
                Step::Enter(Phase::CatchingUp(field.me.state.version()))
            }
            _ if must_wait && !stalled => Step::Wait,
            Phase::CatchingUp(version) if caught_up(field, wanted(version)).is_some() => {
                let at_once = Step::Leave(situation.leave(self.cause, self.target, LastChanges::AtRisk));
                Step::Enter(Phase::Stopping(Some(FlushMethod::QuickStop)))
                    .unless_off(Rule::FlushBeforeHandover, at_once)
            }
            _ if situation.is_stopping && (stalled || field.prospects(self.target).next().is_none()) => {
                Step::StopAnyway
            }
            _ if !stalled => Step::Wait,
            Phase::ReadingVersion => Step::Abandon(AdminError::VersionUnreadable),
            _ => Step::Abandon(AdminError::NotCaughtUp),
        }
    }

    fn after_death(&self, situation: &Situation, stalled: bool) -> Step {
        let field = &situation.field;
        let has_all_there_is = |Contender { state, .. }: &Contender| {
            // A large process takes a while to close its connections.
            let has_all = situation.crash_version.is_some_and(|version| state.version() >= version);
            state.readiness == Readiness::FollowingHandover && (has_all || state.server.state != ServerState::Shadow)
        };
        // One that is silent or unheard just now may be back in time.
        let can_be_fed = |node: &Contender| {
            let may_be_loaded = node.state.server.is_loaded_shadow() || node.state.is_briefly_silent();
            field.now < node.heard_at + SENDING_LIMIT && node.is_prospect() && may_be_loaded
        };
        let can_send = field.others.iter().any(can_be_fed);
        let has_log = situation.has_served && !situation.service.server.volatile;
        let may_yet_be_read = has_log && can_send && field.now < self.entered + LOG_LIMIT;
        match situation.crash_version {
            _ if !stalled && !field.fit().all(has_all_there_is) => Step::Wait,
            Some(version) if let Some(successor) = self.fed(field, version, can_send) => {
                self.leave(Some(successor), LastChanges::Delivered(version))
            }
            Some(version) if can_send => Step::Enter(Phase::Feeding(FlushMethod::SendChanges, version)),
            None if may_yet_be_read => Step::Wait,
            _ => Step::Leave(situation.leave_undelivered(self.cause)),
        }
    }

    fn after_quick_stop(&self, situation: &Situation, final_version: u64, stalled: bool) -> Step {
        let field = &situation.field;
        let has_tries_left = situation.missed_flushes + 1 < MAX_SHUTDOWN_TRIES;
        // There is no master now, and a shadow that kept up has the rest in a moment.
        let may_wait = field.now < self.progress_at + field.timing.contact_timeout();
        match self.fed(field, final_version, may_wait) {
            Some(successor) => self.leave(Some(successor), situation.after_flush()),
            None if !stalled => Step::Wait,
            // A master that was only fenced, and not stopped, can simply go on.
            None if situation.service.promoted && (has_tries_left || !situation.is_stopping) => {
                Step::Abandon(AdminError::FlushMissed)
            }
            None => self
                .leave(Handover { target: None, ..*self }.fed(field, final_version, may_wait), situation.after_flush()),
        }
    }

    fn while_sending(&self, situation: &Situation, final_version: u64, is_over: bool) -> Step {
        let field = &situation.field;
        // A shadow that is left behind would have to load all the metadata again.
        let is_behind =
            |node: &Contender| node.state.server.is_loaded_shadow() && node.common_version() < Some(final_version);
        let may_yet_come = field.now < self.began + RECONNECT_TIME && field.prospects(None).any(is_behind);
        match self.fed(field, final_version, !is_over) {
            Some(successor) if is_over || !may_yet_come => {
                self.leave(Some(successor), LastChanges::Delivered(final_version))
            }
            None if is_over => Step::Leave(situation.leave_undelivered(self.cause)),
            _ => Step::Wait,
        }
    }

    /// The successor, once one has the final version.
    fn fed(&self, field: &Field, version: u64, may_wait: bool) -> Option<NodeId> {
        // After a crash, `after_death` and `while_sending` wait for all shadows anyway.
        let awaits_priority = self.is_planned() && field.now < self.entered + field.timing.contact_timeout();
        caught_up(field, Wanted { target: self.target, version, connected: false, may_wait, awaits_priority })
    }

    fn leave(&self, successor: Option<NodeId>, last_changes: LastChanges) -> Step {
        Step::Leave(Departure { cause: self.cause, successor, last_changes })
    }

    fn note_progress(&mut self, situation: &Situation) {
        let goal = if let Phase::CatchingUp(goal) | Phase::Feeding(_, goal) = self.phase { goal } else { 0 };
        let reached = situation.field.prospects(self.target).map(|node| node.common_version().unwrap_or(0).min(goal));
        let progress = reached.fold(0, u64::saturating_add);
        if progress > self.progress || self.waits_out_a_silence(situation) {
            (self.progress, self.progress_at) = (self.progress.max(progress), situation.field.now);
        }
    }

    /// A large server is silent for seconds at a time, as when it forks for a dump, and is not hung for that.
    fn waits_out_a_silence(&self, situation: &Situation) -> bool {
        let field = &situation.field;
        let is_briefly_silent = |Contender { state, .. }: &Contender| {
            let has_time = field.now < self.entered + field.timing.stall_limit();
            state.is_briefly_silent() && (has_time || (state.server.busy && self.flush_method().is_none()))
        };
        let mut pausing = field.prospects(self.target).filter(|node| is_briefly_silent(node));
        match self.phase {
            // All servers fork for their dumps in the same minute.
            _ if self.flush_method() == Some(FlushMethod::SendChanges) => pausing.any(|node| node.state.server.busy),
            Phase::ReadingVersion | Phase::CatchingUp(_) => is_briefly_silent(&field.me) || pausing.next().is_some(),
            // There is no master now. But unless some shadow has it all, the other way is to load the old one again.
            Phase::Feeding(_, version) => {
                let anyone = Handover { target: None, ..*self }.fed(field, version, false);
                !situation.service.promoted && anyone.is_none() && pausing.next().is_some()
            }
            Phase::StoppingJobs | Phase::Stopping(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, node, shadow};
    use crate::node::message::NodeState;

    /// Node 0 hands over to node 1, which has had `version` for `waited` ms.
    fn step(phase: Phase, version: u64, waited: u64, setup: fn(&mut Fixture)) -> Step {
        let mut fixture = Fixture::new();
        let mut handover = Handover::new(fixture.now, Cause::Switchover, Some(node(1)), phase);
        handover.progress = version;
        fixture.service.promoted = true;
        fixture.wait(waited);
        fixture.hear(1, NodeState { readiness: Readiness::FollowingHandover, ..shadow(version) });
        setup(&mut fixture);
        handover.next_step(&Situation { has_lease: true, ..fixture.situation() })
    }

    #[test]
    fn the_master_serves_until_the_target_has_caught_up() {
        let phase = Phase::CatchingUp(100);
        assert_eq!(step(phase, 100, 0, |_| {}), Step::Enter(Phase::Stopping(Some(FlushMethod::QuickStop))));
        assert_eq!(step(phase, 99, 1999, |_| {}), Step::Wait);
        assert_eq!(step(phase, 99, 2000, |_| {}), Step::Abandon(AdminError::NotCaughtUp));
        assert_eq!(step(phase, 99, 29_999, |f| f.stopping = true), Step::Wait);
        assert_eq!(step(phase, 99, 30_000, |f| f.stopping = true), Step::StopAnyway);
    }

    #[test]
    fn a_crashed_masters_log_gets_a_second_to_be_read() {
        assert_eq!(step(Phase::Stopping(None), 100, 999, |_| {}), Step::Wait);
        assert!(matches!(step(Phase::Stopping(None), 100, 1000, |_| {}), Step::Leave(_)));
        assert!(matches!(step(Phase::Stopping(None), 100, 999, |f| f.service.server.volatile = true), Step::Leave(_)));
    }

    #[test]
    fn only_a_node_with_the_final_version_is_named() {
        let phase = Phase::Feeding(FlushMethod::QuickStop, 100);
        let successor = |step| if let Step::Leave(departure) = step { departure.successor } else { panic!("{step:?}") };
        assert_eq!(successor(step(phase, 100, 0, |_| {})), Some(node(1)));
        assert_eq!(successor(step(phase, 99, 2000, |f| f.service.promoted = false)), None);
        assert_eq!(step(phase, 99, 2000, |_| {}), Step::Abandon(AdminError::FlushMissed));
    }
}
