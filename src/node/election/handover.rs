//! Leaving office in good order, so that the successor has every change there is.

use super::peer::Peer;
use super::{Election, Role};
use crate::node::exchange::{Cause, Flush, FlushMethod, Obstacle, Promotion, ServerState};
use crate::node::history::Tail;
use crate::node::message::{Card, Progress, Readiness};
use crate::node::params::NodeId;
use crate::node::rule::Rule;
use crate::node::turn::{EventKind, Turn};
use crate::time::{Time, ms};
use std::time::Duration;

/// For a shadow that is behind to show any progress.
const CATCH_UP_LIMIT: Duration = ms(2000);
/// Doubles with each try that cost the clients an outage.
const DRAIN_RETRY: Duration = ms(5000);
/// Without `quick-stop`, each try may cut off the last changes, and a shutdown can't be refused.
const MAX_SHUTDOWN_TRIES: u32 = 5;

#[derive(Clone, Copy)]
pub struct Handover {
    pub since: Time,
    cause: Cause,
    target: Option<NodeId>,
    phase: Phase,
    /// The sum of the possible successors' versions, and when that or the phase last changed.
    progress: (u64, Time),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A successor must reach the version that the master had just after the request.
    CatchingUp(Option<u64>),
    /// The master is stopping its writes, and will then tell its final version.
    Flushing(FlushMethod),
    /// A successor must reach that version.
    Flushed(FlushMethod, u64),
    /// The server has died, and its last changes are still on their way to the shadows.
    Draining,
}

impl Election {
    pub(super) fn wants_flush(&self) -> Option<FlushMethod> {
        match self.handover()?.phase {
            Phase::Flushing(method) | Phase::Flushed(method, _) => Some(method),
            Phase::CatchingUp(_) | Phase::Draining => None,
        }
    }

    pub(super) fn handover(&self) -> Option<Handover> {
        if let Role::Leader(reign) = &self.role { reign.handover } else { None }
    }

    fn set_handover(&mut self, handover: Option<Handover>) {
        if let Role::Leader(reign) = &mut self.role {
            reign.handover = handover;
        }
    }

    pub(super) fn begin_handover(&mut self, turn: &mut Turn, cause: Cause, target: Option<NodeId>) {
        turn.event(EventKind::Notice, format!("handing over: {cause}"));
        self.begin_phase(turn, cause, target, Phase::CatchingUp(None));
    }

    fn begin_phase(&mut self, turn: &Turn, cause: Cause, target: Option<NodeId>, phase: Phase) {
        self.set_handover(Some(Handover { since: turn.now, cause, target, phase, progress: (0, turn.now) }));
        self.next_round = turn.now;
    }

    pub(super) fn hand_over(&mut self, turn: &mut Turn) {
        let draining = self.handover().is_some_and(|handover| handover.phase == Phase::Draining);
        match self.standing.wants_out {
            Some(Cause::ServerDied) if draining => {}
            Some(cause @ Cause::ServerDied) if self.standing.watched => {
                self.begin_phase(turn, cause, None, Phase::Draining);
            }
            Some(cause) => {
                if cause == Cause::ServerHung {
                    // A server that has answered nobody for so long is taken to have made no changes.
                    self.history.set_tail(Tail::Open);
                }
                return self.leave(turn, cause, None);
            }
            None if self.handover().is_some() => {}
            None if self.stopping && (!self.standing.serving || self.lease.is_none()) => {
                return self.leave_unflushed(turn, Cause::Shutdown, None);
            }
            None if self.stopping && (self.orders.paused || self.prospects(turn, None).next().is_none()) => {
                self.begin_phase(turn, Cause::Shutdown, None, Phase::Flushing(FlushMethod::Fence));
            }
            None if self.stopping => self.begin_handover(turn, Cause::Shutdown, None),
            None if self.orders.paused => {}
            None if self.should_abandon_promotion(turn) => {
                turn.event(EventKind::Warning, "the promotion makes no progress, and another node can take over");
                return self.leave_unflushed(turn, Cause::PromotionFailed, None);
            }
            None => self.drain_when_ordered(turn),
        }
        match self.handover() {
            Some(_) if self.lease.is_none() => self.step_down(turn, Cause::QuorumLost, None),
            Some(handover) => self.advance(turn, handover),
            None => {}
        }
    }

    fn should_abandon_promotion(&self, turn: &Turn) -> bool {
        let has_all_loaded = |card: &Card| {
            let loaded = matches!(card.server.state, ServerState::Shadow | ServerState::Disconnected);
            loaded && !card.server.on_disk && self.credit(card) >= Some(self.floor.newest())
        };
        match self.standing.promotion {
            Promotion::Normal => false,
            Promotion::Loading => self.heirs(turn).any(|(_, card)| has_all_loaded(card)),
            Promotion::Stuck => self.heirs(turn).next().is_some(),
        }
    }

    fn drain_when_ordered(&mut self, turn: &mut Turn) {
        if self.orders.drained.contains(&self.params.me)
            && self.lease.is_some()
            && (!self.standing.serving || self.heirs(turn).next().is_some())
            && let Role::Leader(reign) = &mut self.role
            && turn.due(&mut reign.next_drain, DRAIN_RETRY * 2u32.pow(reign.tries.min(6)))
        {
            self.begin_handover(turn, Cause::Drain, None);
        }
    }

    fn advance(&mut self, turn: &mut Turn, mut handover: Handover) {
        let Handover { cause, target, phase, .. } = handover;
        let stalled = self.is_stalled(turn, &mut handover);
        self.set_handover(Some(handover));
        let next = |phase| Handover { phase, progress: (0, turn.now), ..handover };
        let flushing = next(Phase::Flushing(FlushMethod::QuickStop));
        match (phase, self.standing.flush) {
            (Phase::Draining, _) => {
                let drained =
                    |card: &Card| card.readiness == Readiness::Attentive && card.server.state != ServerState::Shadow;
                if stalled || self.heirs(turn).all(|(_, card)| drained(card)) {
                    self.leave(turn, cause, None);
                }
            }
            // The promotion has not ended, and there may be no end to wait for.
            (Phase::CatchingUp(_), _) if !self.standing.serving => {
                self.errands.finish();
                self.leave_unflushed(turn, cause, target);
            }
            (Phase::CatchingUp(None), _) if self.standing.read_at >= Some(handover.since) => {
                self.advance(turn, next(Phase::CatchingUp(self.standing.server.version.or(Some(0)))));
            }
            // The successor will need such a node's promise, above all if this one exits.
            (Phase::CatchingUp(_), _) if !stalled && self.live_cards(turn).any(|(_, card)| card.bound) => {}
            (Phase::CatchingUp(Some(version)), _) if let Some(successor) = self.caught_up(turn, target, version) => {
                if !Rule::FlushBeforeHandover.applies() {
                    return self.step_down(turn, cause, Some(successor));
                }
                self.errands.report(Progress::Working("the master is sending its last changes".into()));
                self.advance(turn, flushing);
            }
            (Phase::CatchingUp(_), _)
                if self.stopping && (stalled || self.prospects(turn, target).next().is_none()) =>
            {
                turn.event(EventKind::Warning, "no shadow is catching up; stopping the master all the same");
                if let Role::Leader(reign) = &mut self.role {
                    reign.tries = MAX_SHUTDOWN_TRIES;
                }
                self.advance(turn, flushing);
            }
            (Phase::CatchingUp(None), _) if stalled => self.abandon(turn, "the master's version cannot be read"),
            (Phase::CatchingUp(_), _) if stalled => self.abandon(turn, "no successor caught up in time"),
            (Phase::CatchingUp(_), _) => {}
            (Phase::Flushing(method), Flush::Done { final_version }) => {
                self.floor.raise(final_version.max(self.floor.newest()));
                self.advance(turn, next(Phase::Flushed(method, self.floor.value())));
            }
            (Phase::Flushing(_), Flush::Refused) => self.abandon(turn, "quick-stop failed"),
            (Phase::Flushing(_), _) if stalled => {
                self.history.set_tail(Tail::Unread);
                self.errands
                    .refuse("the master's final version is not known, and no successor is promoted until it is");
                self.leave(turn, cause, target);
            }
            (Phase::Flushing(_), _) => {}
            (Phase::Flushed(method, version), _) => self.await_successor(turn, handover, method, version, stalled),
        }
    }

    /// Whether the phase has gone on for too long without progress.
    fn is_stalled(&self, turn: &Turn, handover: &mut Handover) -> bool {
        let timing = self.params.timing;
        let catch_up = CATCH_UP_LIMIT.max(timing.promise);
        let (goal, limit) = match handover.phase {
            // The master serves meanwhile, and a shutdown has no second chance.
            Phase::CatchingUp(goal) if self.stopping => (goal, catch_up.max(timing.stall_limit())),
            Phase::CatchingUp(goal) => (goal, catch_up),
            // Once for `quick-stop`, and once more for finding out what came of it.
            Phase::Flushing(_) => (None, timing.stall_limit() * 2),
            Phase::Flushed(_, goal) => (Some(goal), catch_up),
            Phase::Draining => (None, timing.fence_time()),
        };
        let reached = self.prospects(turn, handover.target).map(|(_, card)| self.credit(card).min(goal).unwrap_or(0));
        let sum = reached.fold(0, u64::saturating_add);
        if sum > handover.progress.0 {
            handover.progress = (sum, turn.now);
        }
        turn.reached(handover.progress.1 + limit)
    }

    fn await_successor(
        &mut self,
        turn: &mut Turn,
        handover: Handover,
        method: FlushMethod,
        version: u64,
        stalled: bool,
    ) {
        if method == FlushMethod::Fence {
            return self.complete(turn, handover, None);
        } else if let Some(successor) = self.caught_up(turn, handover.target, version) {
            return self.complete(turn, handover, Some(successor));
        } else if !stalled {
            return;
        }
        let Role::Leader(reign) = &mut self.role else { return };
        reign.tries += 1;
        // Only a master that was fenced, and not stopped, can simply go on.
        if self.standing.serving && (!self.stopping || reign.tries < MAX_SHUTDOWN_TRIES) {
            return self.abandon(turn, "the last changes did not reach the successor");
        }
        self.complete(turn, handover, self.caught_up(turn, None, version));
    }

    fn complete(&mut self, turn: &mut Turn, handover: Handover, successor: Option<NodeId>) {
        match successor {
            Some(id) if handover.target.is_some_and(|target| target != id) => {
                let other = self.label(id);
                self.errands.refuse(&format!("the last changes did not reach the node named, so {other} takes over"));
            }
            Some(_) => self.errands.finish(),
            None if self.stopping && !self.orders.paused && !self.peers.is_empty() => {
                let text = format!("leaving with no successor; the next master needs version {}", self.floor.value());
                turn.event(EventKind::Warning, text);
            }
            None => {
                self.errands.refuse("no shadow received the last changes, so the old master will return from its disk")
            }
        }
        // Not before now: a master that was only fenced might have gone on.
        self.close_history(self.floor.value());
        self.copy.handed_over = successor.map(|successor| (successor, self.floor.value()));
        self.step_down(turn, handover.cause, successor);
    }

    fn abandon(&mut self, turn: &mut Turn, why: &str) {
        turn.event(EventKind::Warning, format!("the handover is off, and this node goes on leading: {why}"));
        self.errands.refuse(why);
        self.set_handover(None);
    }

    /// Leaves by choice with no final version. If clients may have written, the others must wait for it.
    fn leave_unflushed(&mut self, turn: &mut Turn, cause: Cause, target: Option<NodeId>) {
        let may_have_writes = self.history.served || self.standing.server.state == ServerState::Master;
        if may_have_writes && self.lease.is_some() {
            self.history.set_tail(Tail::Unread);
        }
        self.leave(turn, cause, target);
    }

    fn leave(&mut self, turn: &mut Turn, cause: Cause, target: Option<NodeId>) {
        let best = self.heirs(turn).max_by_key(|(peer, card)| {
            let rank = self.rank(peer.id, card);
            (rank.credit, !card.bound, rank)
        });
        self.step_down(turn, cause, target.or(best.map(|(peer, _)| peer.id)));
    }

    /// The followers that could lead.
    pub(super) fn heirs<'a>(&'a self, turn: &'a Turn) -> impl Iterator<Item = (&'a Peer, &'a Card)> {
        self.live_cards(turn).filter(|(peer, card)| card.obstacle.is_none() && self.judge(peer.id, card).is_ok())
    }

    /// The followers that may come to be able to lead with no operator's help.
    fn prospects<'a>(&'a self, turn: &'a Turn, target: Option<NodeId>) -> impl Iterator<Item = (&'a Peer, &'a Card)> {
        use Obstacle::{Drained, Elector, NotMember, Stopping};
        self.live_cards(turn).filter(move |(peer, card)| {
            target.is_none_or(|target| target == peer.id)
                && !matches!(card.obstacle, Some(Elector | Stopping | Drained | NotMember))
        })
    }

    fn caught_up(&self, turn: &Turn, target: Option<NodeId>, version: u64) -> Option<NodeId> {
        let flushed = self.wants_flush().is_some();
        let ready = self.heirs(turn).filter(|(peer, card)| {
            target.is_none_or(|target| target == peer.id)
                && card.readiness == Readiness::Attentive
                && (flushed || card.server.state != ServerState::Disconnected)
                && self.credit(card) >= Some(version)
        });
        ready.max_by_key(|(peer, card)| self.rank(peer.id, card)).map(|(peer, _)| peer.id)
    }
}
