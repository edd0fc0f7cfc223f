//! Holding office: heartbeats, the lease and its grace, and the floor.

use super::handover::Handover;
use super::{Election, Role};
use crate::node::exchange::Cause;
use crate::node::history::{Branch, Takeover};
use crate::node::message::{Body, ClassicBody, Release};
use crate::node::params::NodeId;
use crate::node::turn::{EventKind, Output, Turn};
use crate::time::{Time, millis};
use std::collections::VecDeque;

/// Bounds the versions remembered for the floor, whatever the check period.
const SAMPLES_PER_MAX_LAG: u32 = 64;

/// With this much of its lease left, a leader can afford to read each reply one heartbeat late.
const EASY_HEARTBEATS: u32 = 10;

#[derive(Default)]
pub struct Reign {
    since: Time,
    had_lease: bool,
    pub act_after: Time,
    /// Versions that are too young to be the floor, oldest first.
    samples: VecDeque<(Time, u64)>,
    pub handover: Option<Handover>,
    /// A drained leader that found no successor tries again at this time.
    pub next_drain: Time,
}

impl Election {
    pub(super) fn take_office(&mut self, turn: &Turn) {
        // Upstream's voters are free while a leader of theirs, which this node may never have heard, is in its grace.
        let by_classic = self.peers.iter().any(|peer| peer.vote == Some(true) && peer.is_classic());
        let timing = self.params.timing;
        let act_after = if by_classic { turn.now + timing.grace + timing.heartbeat * 2 } else { turn.now };
        self.role = Role::Leader(Reign { since: turn.now, act_after, ..Reign::default() });
        self.next_round = turn.now;
    }

    pub(super) fn lead(&mut self, turn: &mut Turn) {
        // Judged before this turn's heartbeat renews the promise to itself: a lease that ran out
        // during a stall must be seen to have ended.
        self.review_lease(turn);
        if self.lease.is_some() {
            self.raise_floor();
            if self.standing.serving && !self.history.served {
                self.history.served = true;
                self.next_round = turn.now;
            }
            self.keep_roster(turn);
        }
        if matches!(self.role, Role::Leader(_)) {
            self.hand_over(turn);
        }
        let Role::Leader(reign) = &self.role else { return };
        let handover = reign.handover.as_ref().map(|handover| handover.since);
        if turn.due(&mut self.next_round, self.params.timing.heartbeat) {
            let Some(ticket) = self.backing.solicit(turn.now, self.term) else {
                return self.step_down(turn, Cause::QuorumLost, None);
            };
            self.broadcast(Body::Heartbeat { ticket, handover });
            self.send_classic_requests(turn, |sender| ClassicBody::Heartbeat { sender }, self.history.floor);
            self.review_lease(turn);
        }
    }

    pub fn is_at_ease(&self, now: Time) -> bool {
        let margin = self.params.timing.heartbeat * EASY_HEARTBEATS;
        let has_time = self.lease.is_some_and(|lease| lease.until > now + margin);
        has_time && self.history.served && self.handover().is_none() && self.changing.is_none()
    }

    fn review_lease(&mut self, turn: &mut Turn) {
        let lease = self.backing.lease(&self.ledger.roster().members, self.quorum());
        let lease = lease.filter(|lease| !turn.reached(lease.until));
        if lease.is_none() {
            self.abandon_roster(turn);
        }
        let Role::Leader(reign) = &mut self.role else { return };
        let timing = self.params.timing;
        let had = std::mem::replace(&mut self.lease, lease).is_some();
        if let Some(lease) = lease {
            self.grace_until = lease.until + lease.fence + timing.grace;
            if !std::mem::replace(&mut reign.had_lease, true) {
                self.begin_history(turn);
            } else if !had {
                turn.event(EventKind::Leader, format!("leading again in term {}: a majority answers", self.term));
            }
        } else {
            let give_up_at = if reign.had_lease { self.grace_until } else { reign.since + timing.promise };
            if had {
                let grace = millis(give_up_at.since(turn.now));
                let text =
                    format!("the lease has run out: no majority answered in time; fencing, with {grace} ms of grace");
                turn.event(EventKind::QuorumLost, text);
            }
            if turn.reached(give_up_at) || (!reign.had_lease && self.card.obstacle.is_some()) {
                return self.step_down(turn, Cause::QuorumLost, None);
            }
        }
        if had != lease.is_some() {
            self.refresh_card(turn);
        }
    }

    fn begin_history(&mut self, turn: &mut Turn) {
        let (me, version) = (self.params.me, self.card.server.version.unwrap_or(0));
        let votes = 1 + self.peers.iter().filter(|peer| peer.vote == Some(true)).count();
        let cause = if self.errands.is_forcing() { Cause::Forced } else { self.vacancy.cause };
        let members = self.members.len();
        let text =
            format!("leading in term {} with {votes} of {members} votes and version {version}: {cause}", self.term);
        turn.event(EventKind::Leader, text);
        (self.card.warm, self.release, self.vacancy.successor) = (true, None, None);
        self.errands.finish();
        if self.standing.serving && self.history.leader() == Some(me) {
            // The server never stopped being master, so its history simply goes on.
            (self.history.term, self.copy.branch) = (self.term, self.history.branch);
            return;
        }
        let credit = self.history.credit(self.copy.branch, version).unwrap_or(version);
        let lost = self.master_version.max(self.history.floor).saturating_sub(credit);
        if lost > 0 {
            let excuse = match self.history.admits(self.copy.branch, version) {
                Ok(()) => "which is within URAFT_MAX_LAG",
                Err(_) if cause == Cause::Forced => "as an operator accepted",
                Err(_) => "but every metadata node is present and none has more",
            };
            turn.event(
                EventKind::Warning,
                format!("this server lacks at least {lost} of the last master's changes, {excuse}"),
            );
        }
        let branch = Branch { term: self.term, tag: turn.rng.u32(..) };
        let takeover = Takeover { leader: me, cause, unix_time: turn.wall_clock, lost };
        self.history = self.history.fork(branch, self.copy.branch, version, takeover);
        (self.copy.branch, self.master_version) = (branch, 0);
        turn.output(Output::CloseStaleConnections);
    }

    fn raise_floor(&mut self) {
        let (Role::Leader(reign), Some(read_at), Some(version), true) =
            (&mut self.role, self.standing.read_at, self.standing.server.version, self.standing.serving)
        else {
            return;
        };
        let max_lag = self.params.timing.max_lag;
        self.master_version = version;
        match reign.samples.back_mut() {
            Some(&mut (_, last)) if last == version => {}
            // Merging dates a change a little early, which errs toward a higher floor.
            Some((at, last)) if read_at.since(*at) < max_lag / SAMPLES_PER_MAX_LAG => *last = version,
            _ => reign.samples.push_back((read_at, version)),
        }
        while let Some((_, old)) = reign.samples.pop_front_if(|(at, _)| *at + max_lag <= read_at) {
            self.history.floor = self.history.floor.max(old);
        }
    }

    pub(super) fn step_down(&mut self, turn: &mut Turn, cause: Cause, successor: Option<NodeId>) {
        let next = successor.map_or_else(String::new, |id| format!("; {} is next", self.label(id)));
        turn.event(EventKind::Follower, format!("stepping down in term {}: {cause}{next}", self.term));
        if self.lease.take().is_some() {
            // The restart of this server waits until the successor's promotion is out of the way.
            self.grace_until = turn.now + successor.map_or(Default::default(), |_| self.params.timing.promise / 2);
        }
        self.backing.resign();
        self.abandon_roster(turn);
        self.role = Role::Follower;
        self.farewell = Some(Release { term: self.term, cause: Some(cause), successor });
        self.lingering = self.stopping && successor.is_some();
        self.errands.refuse(&format!("the leader stepped down: {cause}"));
        self.begin_vacancy(turn, cause, self.params.me, successor);
        self.refresh_card(turn);
        turn.reached(self.next_round);
    }
}
