//! Holding office: heartbeats, the lease and its grace, and the floor.

use super::handover::Handover;
use super::{Election, Role};
use crate::node::exchange::Cause;
use crate::node::history::{Branch, Tail, Takeover};
use crate::node::message::{Body, ClassicBody, Release};
use crate::node::params::{Kind, NodeId};
use crate::node::turn::{EventKind, Output, Turn};
use crate::time::{Time, millis};

/// With this much of its lease left, a leader can afford to read each reply one heartbeat late.
const EASY_HEARTBEATS: u32 = 10;

#[derive(Default)]
pub struct Reign {
    since: Time,
    had_lease: bool,
    pub act_after: Time,
    /// When the master's version was last read, or seen to rise on a shadow.
    pub seen_at: Time,
    /// Flushes whose last changes reached no successor.
    pub tries: u32,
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
        self.role = Role::Leader(Reign { since: turn.now, seen_at: turn.now, act_after, ..Reign::default() });
        self.next_round = turn.now;
    }

    pub(super) fn lead(&mut self, turn: &mut Turn) {
        // Judged before this turn's heartbeat renews the promise to itself: a lease that ran out
        // during a stall must be seen to have ended.
        self.review_lease(turn);
        if self.lease.is_some() {
            self.publish_floor(turn);
            if (self.standing.serving || self.standing.exposed) && !self.history.served {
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
        let (lost, exact) = self.assess_loss(turn, cause);
        let branch = Branch { term: self.term, tag: turn.rng.u32(..) };
        let takeover = Takeover { leader: me, cause, unix_time: turn.wall_clock, lost, exact };
        self.history.floor = self.floor.value();
        self.history = self.history.fork(branch, self.copy.branch, version, takeover);
        self.floor.follow(&self.history);
        self.copy.branch = branch;
        self.recover_state(turn, "by being elected");
        turn.output(Output::CloseStaleConnections);
    }

    /// How many changes this node's copy is known to lack, and whether that is certain to be all.
    fn assess_loss(&self, turn: &mut Turn, cause: Cause) -> (u64, bool) {
        let version = self.card.server.version.unwrap_or(0);
        let credit = self.credit(&self.card);
        let lost = self.floor.newest().saturating_sub(credit.unwrap_or(version));
        // The winner of an election in between may have served, and been cut off before anyone heard of it.
        let closed = self.history.tail == Tail::Final && self.term == self.history.term.saturating_add(1);
        let exact = self.params.kind == Kind::Plain || closed && credit.is_some() && !self.card.branch_lost;
        let excuse = match self.admits(self.params.me, &self.card) {
            Ok(()) if !self.card.state_lost => "all of them known for less than URAFT_MAX_LAG",
            _ if cause == Cause::Forced => "as an operator accepted",
            _ => "but every metadata node is present and none has more",
        };
        if lost > 0 {
            let count = if exact { lost.to_string() } else { format!("at least {lost}") };
            turn.event(EventKind::Warning, format!("this server lacks {count} of the last master's changes, {excuse}"));
        } else if !exact && self.history.served && self.history.leader() != Some(self.params.me) {
            turn.event(EventKind::Notice, "it is not known whether this server has the last master's final changes");
        }
        (lost.saturating_add(self.history.lost_by_failed_promotions(self.copy.branch, version)), exact)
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
        self.lingering = self.stopping && (successor.is_some() || self.owes_final_version());
        self.errands.refuse(&format!("the leader stepped down: {cause}"));
        self.begin_vacancy(turn, cause, self.params.me, successor);
        self.refresh_card(turn);
        turn.reached(self.next_round);
    }
}
