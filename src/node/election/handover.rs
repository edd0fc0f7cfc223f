//! Leaving office in good order, so that the successor has every change there is.

use super::peer::Peer;
use super::{Election, Role};
use crate::node::exchange::{Cause, Flush, ServerState};
use crate::node::message::{Card, Progress, Readiness};
use crate::node::params::NodeId;
use crate::node::rule::Rule;
use crate::node::turn::{EventKind, Turn};
use crate::time::{Time, ms};
use std::time::Duration;

/// For a shadow to catch up, before the flush and again after it.
const CATCH_UP_LIMIT: Duration = ms(2000);
const FLUSH_LIMIT: Duration = ms(10_000);
const DRAIN_RETRY: Duration = ms(5000);

#[derive(Clone, Copy)]
pub struct Handover {
    pub since: Time,
    cause: Cause,
    target: Option<NodeId>,
    phase: Phase,
    deadline: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A successor must reach the version that the master had just after the request.
    CatchingUp(Option<u64>),
    Flushing,
    /// A successor must reach the master's final version.
    Flushed(u64),
    /// The server has died, and its last changes are still on their way to the shadows.
    Draining,
}

impl Election {
    pub(super) fn wants_flush(&self) -> bool {
        self.handover().is_some_and(|handover| handover.phase == Phase::Flushing)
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
        self.begin_phase(turn, cause, target, Phase::CatchingUp(None), self.catch_up_limit());
    }

    fn begin_phase(&mut self, turn: &Turn, cause: Cause, target: Option<NodeId>, phase: Phase, limit: Duration) {
        self.set_handover(Some(Handover { since: turn.now, cause, target, phase, deadline: turn.now + limit }));
        self.next_round = turn.now;
    }

    fn catch_up_limit(&self) -> Duration {
        CATCH_UP_LIMIT.max(self.params.timing.promise)
    }

    pub(super) fn hand_over(&mut self, turn: &mut Turn) {
        let can_flush = self.standing.flush != Flush::Unsupported;
        let draining = self.handover().is_some_and(|handover| handover.phase == Phase::Draining);
        match self.standing.wants_out {
            Some(Cause::ServerDied) if draining => {}
            Some(cause @ Cause::ServerDied) if can_flush => {
                self.begin_phase(turn, cause, None, Phase::Draining, self.params.timing.fence_time());
            }
            Some(cause) => return self.leave(turn, cause),
            None if self.handover().is_some() => {}
            None if self.stopping => {
                if self.orders.paused || !self.standing.serving || self.heirs(turn).next().is_none() {
                    return self.leave(turn, Cause::Shutdown);
                }
                self.begin_handover(turn, Cause::Shutdown, None);
            }
            None => self.drain_when_ordered(turn),
        }
        match self.handover() {
            Some(_) if self.lease.is_none() => self.step_down(turn, Cause::QuorumLost, None),
            Some(handover) => self.advance(turn, handover),
            None => {}
        }
    }

    fn drain_when_ordered(&mut self, turn: &mut Turn) {
        let ordered = self.orders.drained.contains(&self.params.me) && !self.orders.paused;
        if ordered
            && self.standing.serving
            && self.heirs(turn).next().is_some()
            && let Role::Leader(reign) = &mut self.role
            && turn.due(&mut reign.next_drain, DRAIN_RETRY)
        {
            self.begin_handover(turn, Cause::Drain, None);
        }
    }

    fn advance(&mut self, turn: &mut Turn, handover: Handover) {
        let overdue = turn.reached(handover.deadline);
        let Handover { cause, target, .. } = handover;
        let next = |phase, limit| Some(Handover { phase, deadline: turn.now + limit, ..handover });
        match (handover.phase, self.standing.flush) {
            (Phase::Draining, _) => {
                let drained =
                    |card: &Card| card.readiness == Readiness::Attentive && card.server.state != ServerState::Shadow;
                if overdue || self.heirs(turn).all(|(_, card)| drained(card)) {
                    self.leave(turn, cause);
                }
            }
            (Phase::CatchingUp(None), _) if self.standing.read_at >= Some(handover.since) => {
                let phase = Phase::CatchingUp(self.standing.server.version);
                self.advance_to(turn, Some(Handover { phase, ..handover }));
            }
            // The successor will need such a node's promise, above all if this one exits.
            (Phase::CatchingUp(_), _) if !overdue && self.live_cards(turn).any(|(_, card)| card.bound) => {}
            (Phase::CatchingUp(Some(version)), flush) if self.caught_up(turn, target, version).is_some() => {
                if flush == Flush::Unsupported || !Rule::FlushBeforeHandover.applies() {
                    self.complete(turn, cause, self.caught_up(turn, target, version));
                } else {
                    self.errands.report(Progress::Working("the master is sending its last changes".into()));
                    self.advance_to(turn, next(Phase::Flushing, FLUSH_LIMIT));
                }
            }
            (Phase::CatchingUp(_), _) if overdue => self.abandon(turn, cause, "no successor caught up in time"),
            (Phase::CatchingUp(_), _) => {}
            (Phase::Flushing, Flush::Done { final_version }) => {
                self.master_version = final_version;
                self.advance_to(turn, next(Phase::Flushed(final_version), self.catch_up_limit()));
            }
            (Phase::Flushing, Flush::Failed) => self.abandon(turn, cause, "quick-stop failed"),
            (Phase::Flushing, _) if overdue => {
                turn.event(EventKind::Warning, "quick-stop is taking too long; the last changes may be lost");
                self.leave(turn, cause);
            }
            (Phase::Flushing, _) => {}
            (Phase::Flushed(version), _) => {
                let fallback = self.caught_up(turn, None, version).filter(|_| overdue);
                let successor = self.caught_up(turn, target, version).or(fallback);
                if successor.is_none() && overdue && self.stopping {
                    self.abandon(turn, cause, "no shadow received the last changes");
                } else if successor.is_some() || overdue {
                    // With no successor, this floor leaves only this node's own disk eligible.
                    self.history.floor = self.history.floor.max(version);
                    self.copy.handed_over = successor.map(|successor| (successor, version));
                    self.complete(turn, cause, successor);
                }
            }
        }
    }

    fn advance_to(&mut self, turn: &mut Turn, handover: Option<Handover>) {
        self.set_handover(handover);
        handover.into_iter().for_each(|handover| self.advance(turn, handover));
    }

    fn complete(&mut self, turn: &mut Turn, cause: Cause, successor: Option<NodeId>) {
        match successor {
            Some(_) => self.errands.finish(),
            None => {
                self.errands.refuse("no shadow received the last changes, so the old master will return from its disk")
            }
        }
        self.step_down(turn, cause, successor);
    }

    fn abandon(&mut self, turn: &mut Turn, cause: Cause, why: &str) {
        if self.stopping {
            turn.event(EventKind::Warning, format!("{why}; leaving anyway, so the last changes may be lost"));
            return self.leave(turn, cause);
        }
        turn.event(EventKind::Warning, format!("the handover is off, and this node goes on leading: {why}"));
        self.errands.refuse(why);
        self.set_handover(None);
    }

    fn leave(&mut self, turn: &mut Turn, cause: Cause) {
        let best = self.heirs(turn).max_by_key(|(peer, card)| {
            let rank = self.rank(peer.id, card);
            (rank.credit, !card.bound, rank)
        });
        self.step_down(turn, cause, best.map(|(peer, _)| peer.id));
    }

    /// The followers that could lead.
    pub(super) fn heirs<'a>(&'a self, turn: &'a Turn) -> impl Iterator<Item = (&'a Peer, &'a Card)> {
        self.live_cards(turn).filter(|(peer, card)| card.obstacle.is_none() && self.judge(peer.id, card).is_ok())
    }

    fn caught_up(&self, turn: &Turn, target: Option<NodeId>, version: u64) -> Option<NodeId> {
        let flushed = self.handover().is_some_and(|handover| matches!(handover.phase, Phase::Flushed(_)));
        let ready = self.heirs(turn).filter(|(peer, card)| {
            target.is_none_or(|target| target == peer.id)
                && card.readiness == Readiness::Attentive
                && (flushed || card.server.state != ServerState::Disconnected)
                && self.history.credit(card.branch, card.server.version.unwrap_or(0)) >= Some(version)
        });
        ready.max_by_key(|(peer, card)| self.rank(peer.id, card)).map(|(peer, _)| peer.id)
    }
}
