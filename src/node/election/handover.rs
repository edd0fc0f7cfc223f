//! When a leader gives up the master, to whom, and how the successor comes to have every change.
//!
//! These are decisions only. `leading.rs` carries them out.

use super::eligibility::admits;
use super::ranking::rank;
use super::role::LeaderState;
use super::view::View;
use crate::node::history::Cause;
use crate::node::message::{NodeState, Readiness};
use crate::node::obstacle::Obstacle;
use crate::node::params::NodeId;
use crate::node::request::{AdminError, Progress};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::{Flush, FlushMethod, Promotion, ServerState};
use crate::time::{Time, ms};
use std::time::Duration;

/// For a shadow that is behind to show any progress.
const CATCH_UP_LIMIT: Duration = ms(2000);
/// Without `quick-stop`, each try may cut off the last changes, and a shutdown can't be refused.
const MAX_SHUTDOWN_TRIES: u32 = 5;

#[derive(Clone, Copy)]
pub struct Handover {
    began: Time,
    cause: Cause,
    target: Option<NodeId>,
    phase: Phase,
    /// The sum of the possible successors' versions, and when that or the phase last changed.
    progress: u64,
    progress_at: Time,
    /// No shadow caught up, so trying again would gain nothing.
    is_last_try: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    ReadingVersion,
    /// The master still serves, until a successor has this version.
    CatchingUp(u64),
    /// The master is stopping its writes, and will then tell its final version.
    Flushing(FlushMethod),
    /// It has, and that is now the floor, which a successor must reach.
    Flushed(FlushMethod, u64),
    /// Not planned: the server has died, and its last changes are still on their way to the shadows.
    AfterCrash,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    Begin(Cause, Phase),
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
    /// The leader left by choice, so nobody may follow it until it has read its final version.
    Owed,
    /// As after any crash, the floor says how many may be lost.
    AtRisk,
    /// A server that has answered nobody for `URAFT_HANG_TIMEOUT` is taken to have made none.
    NoneSinceHang,
}

/// The next thing for a leader to do about leaving, if anything.
pub fn next_step(view: &View, leader: &LeaderState) -> Step {
    let after_crash = leader.handover.is_some_and(|handover| handover.phase == Phase::AfterCrash);
    match (view.service.fault, leader.handover) {
        (Some(Cause::ServerDied), _) if view.service.watched && !after_crash => {
            Step::Begin(Cause::ServerDied, Phase::AfterCrash)
        }
        (Some(Cause::ServerHung), _) => leave(view, Cause::ServerHung, None, LastChanges::NoneSinceHang),
        (Some(cause), _) if !(after_crash && cause == Cause::ServerDied) => {
            leave(view, cause, None, LastChanges::AtRisk)
        }
        (_, Some(_)) if leader.lease.is_none() => Step::Leave(Departure {
            cause: Cause::QuorumLost,
            successor: None,
            last_changes: LastChanges::AtRisk,
            result: None,
        }),
        (_, Some(handover)) => handover.next_step(view, leader.missed_flushes),
        (_, None) => reason_to_leave(view, leader),
    }
}

/// For a leader whose server has no fault.
fn reason_to_leave(view: &View, leader: &LeaderState) -> Step {
    let serving = view.service.serving;
    if view.stopping {
        if !serving || leader.lease.is_none() {
            leave_unflushed(view, Cause::Shutdown, None)
        } else if view.admin.is_paused() || prospects(view, None).next().is_none() {
            Step::Begin(Cause::Shutdown, Phase::Flushing(FlushMethod::Fence))
        } else {
            Step::Begin(Cause::Shutdown, Phase::ReadingVersion)
        }
    } else if view.admin.is_paused() {
        Step::Wait
    } else if promotion_should_give_way(view) {
        leave_unflushed(view, Cause::PromotionFailed, None)
    } else if view.admin.is_drained(view.me())
        && leader.lease.is_some()
        && view.now >= leader.next_drain
        && (!serving || fit_followers(view).next().is_some())
    {
        Step::Begin(Cause::Drain, Phase::ReadingVersion)
    } else {
        Step::Wait
    }
}

pub fn promotion_should_give_way(view: &View) -> bool {
    let has_all_loaded = |state: &NodeState| {
        let is_loaded = state.server.state.is_shadow() && !state.server.on_disk;
        is_loaded && view.freshness.common_version(state) >= Some(view.freshness.newest())
    };
    match view.service.promotion {
        Promotion::Normal => false,
        Promotion::Loading => fit_followers(view).any(|(_, state)| has_all_loaded(state)),
        Promotion::Stuck => fit_followers(view).next().is_some(),
    }
}

impl Handover {
    pub fn new(now: Time, cause: Cause, target: Option<NodeId>, phase: Phase) -> Handover {
        Handover { began: now, cause, target, phase, progress: 0, progress_at: now, is_last_try: false }
    }

    pub fn began(&self) -> Time {
        self.began
    }

    pub fn flush_method(&self) -> Option<FlushMethod> {
        match self.phase {
            Phase::Flushing(method) | Phase::Flushed(method, _) => Some(method),
            Phase::ReadingVersion | Phase::CatchingUp(_) | Phase::AfterCrash => None,
        }
    }

    pub fn enter(&mut self, now: Time, phase: Phase) {
        self.phase = phase;
        self.progress = 0;
        self.progress_at = now;
    }

    pub fn flush_anyway(&mut self, now: Time) {
        self.enter(now, Phase::Flushing(FlushMethod::QuickStop));
        self.is_last_try = true;
    }

    /// A number that rises as any shadow comes nearer to the version that this phase waits for.
    pub fn progress_in(&self, view: &View) -> u64 {
        let (Phase::CatchingUp(goal) | Phase::Flushed(_, goal)) = self.phase else { return 0 };
        let reached = |(_, state)| view.freshness.common_version(state).unwrap_or(0).min(goal);
        prospects(view, self.target).map(reached).fold(0, u64::saturating_add)
    }

    pub fn note_progress(&mut self, now: Time, progress: u64) {
        if progress > self.progress {
            self.progress = progress;
            self.progress_at = now;
        }
    }

    /// When the phase will have gone on for too long without progress.
    pub fn deadline(&self, view: &View) -> Time {
        let timing = view.timing();
        let catch_up = CATCH_UP_LIMIT.max(timing.promise);
        let limit = match self.phase {
            // The master serves meanwhile, and a shutdown has no second chance.
            Phase::ReadingVersion | Phase::CatchingUp(_) if view.stopping => catch_up.max(timing.stall_limit()),
            Phase::ReadingVersion | Phase::CatchingUp(_) | Phase::Flushed(..) => catch_up,
            // Once for `quick-stop`, and once more for finding out what came of it.
            Phase::Flushing(_) => timing.stall_limit() * 2,
            Phase::AfterCrash => timing.fence_time(),
        };
        self.progress_at + limit
    }

    fn next_step(&self, view: &View, missed_flushes: u32) -> Step {
        let stalled = view.now >= self.deadline(view);
        match self.phase {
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
            Phase::AfterCrash => {
                let has_all_there_is = |state: &NodeState| {
                    state.readiness == Readiness::FollowingHandover && state.server.state != ServerState::Shadow
                };
                let is_over = stalled || fit_followers(view).all(|(_, state)| has_all_there_is(state));
                if is_over { leave(view, self.cause, None, LastChanges::AtRisk) } else { Step::Wait }
            }
        }
    }

    fn before_flush(&self, view: &View, stalled: bool) -> Step {
        // The promotion has not ended, and there may be no end to wait for.
        if !view.service.serving {
            return leave_unflushed(view, self.cause, self.target).with_result(Progress::Done);
        }
        if self.phase == Phase::ReadingVersion && view.service.read_at >= Some(self.began) {
            return Step::Enter(Phase::CatchingUp(view.own.version()));
        }
        // The successor will need such a node's promise, above all if this one exits.
        if !stalled && view.in_contact().any(|(_, state)| state.just_started) {
            return Step::Wait;
        }
        if let Phase::CatchingUp(version) = self.phase
            && self.caught_up(view, self.target, version).is_some()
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
        match self.caught_up(view, self.target, final_version) {
            Some(successor) => self.complete(view, Some(successor)),
            None if !stalled => Step::Wait,
            // A master that was only fenced, and not stopped, can simply go on.
            None if view.service.serving && may_try_again => Step::Abandon(AdminError::FlushMissed),
            None => self.complete(view, self.caught_up(view, None, final_version)),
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

    /// The best follower that has `version`, or `target` if there is one and it has.
    fn caught_up(&self, view: &View, target: Option<NodeId>, version: u64) -> Option<NodeId> {
        let master_has_stopped = self.flush_method().is_some();
        let ready = fit_followers(view).filter(|&(node, state)| {
            target.is_none_or(|target| target == node)
                && state.readiness == Readiness::FollowingHandover
                && (master_has_stopped || state.server.state != ServerState::Disconnected)
                && view.freshness.common_version(state) >= Some(version)
        });
        ready.max_by_key(|&(node, state)| rank(view, node, state)).map(|(node, _)| node)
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

fn leave(view: &View, cause: Cause, target: Option<NodeId>, last_changes: LastChanges) -> Step {
    let best = fit_followers(view).max_by_key(|&(node, state)| {
        let rank = rank(view, node, state);
        // One that has just started can't even vote for itself yet.
        (rank.data, !state.just_started, rank)
    });
    Step::Leave(Departure { cause, successor: target.or(best.map(|(node, _)| node)), last_changes, result: None })
}

/// The followers that could lead now.
pub fn fit_followers<'a>(view: &View<'a>) -> impl Iterator<Item = (NodeId, &'a NodeState)> {
    view.in_contact().filter(|&(node, state)| state.obstacle.is_none() && admits(view, node, state).is_ok())
}

/// The followers that may come to be able to lead with no operator's help.
fn prospects<'a>(view: &View<'a>, target: Option<NodeId>) -> impl Iterator<Item = (NodeId, &'a NodeState)> {
    use Obstacle::{Drained, Elector, NotMember, Stopping};
    view.in_contact().filter(move |&(node, state)| {
        target.is_none_or(|target| target == node)
            && !matches!(state.obstacle, Some(Elector | Stopping | Drained | NotMember))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node, shadow};

    /// Node 0 hands over to node 1, which has had `version` for `waited` ms.
    fn step(phase: Phase, version: u64, waited: u64, setup: fn(&mut Fixture)) -> Step {
        let mut fixture = Fixture::new();
        let handover = Handover::new(fixture.now, Cause::Switchover, Some(node(1)), phase);
        fixture.service.serving = true;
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
    fn only_a_node_with_the_final_version_is_named() {
        let phase = Phase::Flushed(FlushMethod::QuickStop, 100);
        let successor = |step| if let Step::Leave(departure) = step { departure.successor } else { panic!("{step:?}") };
        assert_eq!(successor(step(phase, 100, 0, |_| {})), Some(node(1)));
        assert_eq!(successor(step(phase, 99, 2000, |f| f.service.serving = false)), None);
        assert_eq!(step(phase, 99, 2000, |_| {}), Step::Abandon(AdminError::FlushMissed));
    }
}
