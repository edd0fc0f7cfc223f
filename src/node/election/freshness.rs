//! What this node knows of how far the data has come, and what it asks of a candidate for that.

use super::{Election, Role};
use crate::node::exchange::Obstacle;
use crate::node::history::Tail;
use crate::node::message::{Card, Message, Readiness};
use crate::node::params::{Kind, NodeId};
use crate::node::rule::Rule;
use crate::node::turn::{EventKind, Turn};

impl Election {
    /// How much of the live history a copy has. With its state file lost, its word has to do.
    pub(super) fn credit(&self, card: &Card) -> Option<u64> {
        let version = card.server.version.unwrap_or(0);
        if card.branch_lost { Some(version) } else { self.history.credit(card.branch, version) }
    }

    /// Whether a copy may be promoted unasked.
    pub(super) fn admits(&self, id: NodeId, card: &Card) -> Result<(), Obstacle> {
        let needs = self.floor.value();
        let is_masters_own = self.history.leader() == Some(id);
        match self.history.credit(card.branch, card.server.version.unwrap_or(0)) {
            None => Err(Obstacle::OtherBranch),
            Some(has) if has < needs && Rule::Floor.applies() => Err(Obstacle::BelowFloor { has, needs }),
            Some(_) if self.history.tail == Tail::Unread && !is_masters_own && Rule::UnreadMaster.applies() => {
                Err(Obstacle::LagUnknown)
            }
            Some(_) => Ok(()),
        }
    }

    pub(super) fn track_floor(&mut self, turn: &mut Turn) {
        let own = Card { server: self.standing.server, branch: self.copy.branch, ..self.card };
        self.observe_copy(turn, &own);
        self.floor.advance(turn.now, self.params.timing.max_lag);
        let owes_final_version = self.owes_final_version() && self.copy.branch == self.history.branch;
        if let Some(version) = self.standing.final_version.filter(|&version| version >= self.floor.newest())
            && owes_final_version
        {
            turn.event(EventKind::Notice, format!("the last master's final version is {version}"));
            self.close_history(version);
        }
    }

    /// This node has stopped being master, and the others wait to hear how far it came.
    pub(super) fn owes_final_version(&self) -> bool {
        self.history.tail == Tail::Unread
            && self.history.leader() == Some(self.params.me)
            && !matches!(self.role, Role::Leader(_))
    }

    /// The master has made its last change, and whoever follows must have it.
    pub(super) fn close_history(&mut self, final_version: u64) {
        self.floor.raise(final_version);
        self.history.floor = self.floor.value();
        self.history.set_tail(Tail::Final);
    }

    fn observe_copy(&mut self, turn: &Turn, card: &Card) {
        // While there is a master, files that nothing has loaded say nothing about it.
        let counts = card.kind == Kind::Metadata && !(card.server.on_disk && self.leader().is_some());
        if let Some(version) = self.history.credit(card.branch, card.server.version.unwrap_or(0)).filter(|_| counts) {
            self.floor.observe(turn.now, version, self.params.timing.max_lag);
        }
    }

    /// Call once the message's history has been taken in.
    pub(super) fn learn_from(&mut self, turn: &mut Turn, from: NodeId, message: &Message) {
        self.observe_copy(turn, &message.card);
        let credit = |version| self.history.credit(message.known.branch, version).unwrap_or(0);
        let (floor, newest) = (credit(message.known.floor), credit(message.known.newest));
        self.floor.observe(turn.now, newest, self.params.timing.max_lag);
        // A follower that has just restarted has too high a floor, which must not spread.
        if self.leader().is_none_or(|leader| leader == from) && message.known.branch.term > 0 {
            self.floor.raise(floor);
        }
        if !self.card.state_lost {
            return;
        }
        let intact = self.peers.iter().filter(|peer| peer.card.is_some_and(|card| !card.state_lost)).count();
        if message.card.readiness == Readiness::Leading {
            self.recover_state(turn, "from the leader");
        } else if intact > self.members.len() - self.quorum() {
            // Every majority that this node was part of includes one of these.
            self.floor.raise(self.floor.newest());
            self.recover_state(turn, "from the other nodes");
        }
    }

    pub(super) fn recover_state(&mut self, turn: &mut Turn, source: &str) {
        if std::mem::take(&mut self.card.state_lost) {
            turn.event(EventKind::Notice, format!("this node has recovered what its state file held, {source}"));
        }
    }

    /// For a node that has lost its state: whether every copy is in sight, and none has more than `credit`.
    pub(super) fn is_provably_freshest(&self, turn: &Turn, credit: Option<u64>) -> bool {
        let own_is_known = self.params.kind != Kind::Metadata || self.card.server.version.is_some();
        let credits = self.peers.iter().map(|peer| peer.card.map_or(peer.version(), |card| self.credit(&card)));
        let best = credits.chain([self.credit(&self.card)]).flatten().max();
        (own_is_known && self.first_missing_server(turn).is_none() && credit >= best) || !Rule::LostState.applies()
    }

    /// Call under a lease. A master whose version nobody has seen for too long may be any way ahead.
    pub(super) fn publish_floor(&mut self, turn: &mut Turn) {
        self.history.floor = self.floor.value();
        let flushing = self.wants_flush().is_some();
        let Role::Leader(reign) = &mut self.role else { return };
        if !self.standing.serving || flushing {
            reign.seen_at = turn.now;
            return;
        }
        reign.seen_at = reign.seen_at.max(self.standing.read_at.unwrap_or_default()).max(self.floor.advanced_at());
        let unread = turn.reached(reign.seen_at + self.params.timing.unread_limit());
        if unread && self.history.tail != Tail::Unread {
            let text = "the master's version cannot be read, so no other node would be promoted unasked";
            turn.event(EventKind::Warning, text);
        }
        self.history.set_tail(if unread { Tail::Unread } else { Tail::Open });
    }
}
