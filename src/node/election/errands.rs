//! What operators ask for: standing orders, and errands for one node.

use super::Election;
use crate::node::Order;
use crate::node::exchange::{Cause, Obstacle};
use crate::node::message::{Body, Errand, Orders, Progress};
use crate::node::params::{MAX_MEMBERS, NodeId};
use crate::node::turn::{EventKind, Turn};
use crate::time::{Time, ms};
use std::collections::VecDeque;
use std::time::Duration;

/// Remembering an errand's result keeps a repeated request from running it again.
const REMEMBERED: usize = 16;
/// A permission to lose data must not outlive the command that gave it.
const FORCE_LIMIT: Duration = ms(5000);

#[derive(Default)]
pub struct Errands {
    results: VecDeque<(u64, Progress)>,
    current: Option<(u64, Errand, Time)>,
}

impl Errands {
    pub fn record(&mut self, id: u64, progress: Progress) {
        self.results.retain(|(known, _)| *known != id);
        self.results.truncate(REMEMBERED - 1);
        self.results.push_front((id, progress));
    }

    pub fn report(&mut self, progress: Progress) {
        if let Some((id, ..)) = self.current {
            self.current = self.current.filter(|_| matches!(progress, Progress::Working(_)));
            self.record(id, progress);
        }
    }

    pub fn finish(&mut self) {
        self.report(Progress::Done);
    }

    pub fn refuse(&mut self, why: &str) {
        self.report(Progress::Refused(why.to_owned()));
    }

    pub fn is_forcing(&self) -> bool {
        matches!(self.current, Some((_, Errand::Promote { .. }, _)))
    }

    pub fn accepts_loss(&self) -> bool {
        matches!(self.current, Some((_, Errand::Promote { accept_loss: true }, _)))
    }
}

impl Election {
    pub fn issue(&mut self, turn: &mut Turn, order: Order) {
        let mut orders = self.orders.clone();
        match order {
            Order::Pause | Order::Resume => orders.paused = order == Order::Pause,
            Order::Drain(node) | Order::Undrain(node) => {
                orders.drained.retain(|&drained| drained != node && self.index_of(drained).is_some());
                orders.drained.extend((order == Order::Drain(node)).then_some(node));
            }
        }
        orders.serial = orders.serial.saturating_add(1);
        self.adopt_orders(turn, orders);
    }

    pub(super) fn adopt_orders(&mut self, turn: &mut Turn, mut orders: Orders) {
        orders.drained.truncate(MAX_MEMBERS);
        if orders.paused != self.orders.paused {
            let text =
                if orders.paused { "paused by an operator: no automatic failover" } else { "resumed by an operator" };
            turn.event(EventKind::Notice, text);
        }
        for (these, those, verb) in [(&orders, &self.orders, "drained"), (&self.orders, &orders, "undrained")] {
            for &node in these.drained.iter().filter(|node| !those.drained.contains(node)) {
                turn.event(EventKind::Notice, format!("{} was {verb} by an operator", self.label(node)));
            }
        }
        self.orders = orders;
        self.next_hello = Time::ZERO;
    }

    pub fn ask(&mut self, turn: &mut Turn, executor: NodeId, id: u64, errand: Errand) {
        if executor == self.params.me {
            self.execute(turn, id, errand);
        } else if self.peer(executor).is_some() {
            self.queue.push((executor, Body::Ask { id, errand }));
        }
    }

    pub fn progress(&self, id: u64) -> Option<Progress> {
        self.errands.results.iter().find(|(known, _)| *known == id).map(|(_, progress)| progress.clone())
    }

    pub(super) fn execute(&mut self, turn: &mut Turn, id: u64, errand: Errand) -> Progress {
        if let Some(progress) = self.progress(id) {
            return progress;
        }
        let progress =
            self.objection(turn, errand).map_or_else(|| self.begin_errand(turn, id, errand), Progress::Refused);
        if let Progress::Refused(why) = &progress {
            turn.event(EventKind::Notice, format!("refusing an operator's request: {why}"));
        }
        self.errands.record(id, progress.clone());
        progress
    }

    fn begin_errand(&mut self, turn: &mut Turn, id: u64, errand: Errand) -> Progress {
        match errand {
            Errand::Switchover { to } => {
                self.errands.current = Some((id, errand, turn.now));
                self.begin_handover(turn, Cause::Switchover, to);
                Progress::Working("waiting for the successor to catch up".into())
            }
            Errand::Promote { .. } => {
                self.errands.current = Some((id, errand, turn.now));
                Progress::Working("standing for election".into())
            }
            Errand::ChangeMembers(change) => {
                self.begin_change(turn, Some(id), change);
                Progress::Working("waiting for a majority to store the present list".into())
            }
            Errand::ForceMembers { survivors } => {
                self.force_members(turn, survivors).map_or_else(Progress::Refused, |()| Progress::Done)
            }
        }
    }

    fn objection(&self, turn: &Turn, errand: Errand) -> Option<String> {
        if self.orders.paused && matches!(errand, Errand::Switchover { .. } | Errand::Promote { .. }) {
            return Some(Obstacle::Paused.to_string());
        } else if self.errands.current.is_some() || self.handover().is_some() || self.changing.is_some() {
            return Some("another request is under way; try again when it has ended".into());
        }
        match errand {
            Errand::ChangeMembers(change) => self.objection_to_change(turn, change),
            Errand::ForceMembers { .. } if self.list.is_none() => {
                Some("a member's name does not resolve; write its address in the file and restart".into())
            }
            Errand::ForceMembers { .. } => None,
            Errand::Promote { .. } => {
                self.leader().map(|leader| format!("{} is already the leader", self.label(leader)))
            }
            Errand::Switchover { .. } if self.lease.is_none() => Some("the leader has changed; try again".into()),
            // A promotion that hangs must be freed, whoever can or can't follow.
            Errand::Switchover { to: None } if !self.standing.serving => None,
            Errand::Switchover { to } if self.heirs(turn).any(|(peer, _)| to.is_none_or(|to| to == peer.id)) => None,
            Errand::Switchover { to: None } => Some("no other node can lead; 'leil-uraftctl status' says why".into()),
            Errand::Switchover { to: Some(to) } => {
                let card = self.peer(to).and_then(|peer| peer.card_within(turn, self.earshot()));
                let why = match card.and_then(|card| card.obstacle.or(self.judge(to, card).err())) {
                    Some(obstacle) => obstacle.to_string(),
                    None => "it is out of reach, or runs upstream's daemon".into(),
                };
                Some(format!("{} cannot take over: {why}", self.label(to)))
            }
        }
    }

    pub(super) fn expire_errand(&mut self, turn: &Turn) {
        let Some((_, Errand::Promote { .. }, since)) = self.errands.current else { return };
        if self.followed.is_some() {
            self.errands.refuse("another node was elected meanwhile");
        } else if turn.reached(since + FORCE_LIMIT.max(self.patience())) {
            let why = self.reason.map_or_else(|| "it was not elected".into(), |reason| self.describe(reason));
            self.errands.refuse(&why);
        }
    }
}
