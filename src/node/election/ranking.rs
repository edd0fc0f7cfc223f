//! Whether a node may stand, and who should go first.

use super::peer::{Peer, RECENTLY};
use super::reason::Reason;
use super::{Election, Role};
use crate::node::exchange::{Obstacle, ServerState};
use crate::node::history::Branch;
use crate::node::message::{Card, Readiness};
use crate::node::params::{Kind, NodeId};
use crate::node::rule::Rule;
use crate::node::turn::Turn;
use crate::time::Time;
use std::cmp::Reverse;
use std::time::Duration;

/// A node that is present but still reading its disk is awaited this many start-up waits.
const SLOW_DISK_FACTOR: u32 = 6;

/// Greater is better; the fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub credit: Option<u64>,
    /// Orders the copies that get no credit.
    uncredited: (u64, u64),
    named: bool,
    in_memory: bool,
    priority: u32,
    index: Reverse<Option<usize>>,
}

impl Election {
    pub(super) fn rank(&self, id: NodeId, card: &Card) -> Rank {
        let version = card.server.version.unwrap_or(0);
        let credit = self.credit(card);
        Rank {
            credit,
            uncredited: if credit.is_none() { (card.branch.term, version) } else { (0, 0) },
            named: self.vacancy.successor == Some(id),
            in_memory: !card.server.on_disk,
            priority: card.priority,
            index: Reverse(self.index_of(id)),
        }
    }

    /// How long a peer may be silent while it is expected to speak every heartbeat period.
    pub(super) fn earshot(&self) -> Duration {
        (self.params.timing.promise / 2).max(self.params.timing.heartbeat * 3)
    }

    /// How long a better node may hold up an election that it doesn't win.
    pub(super) fn patience(&self) -> Duration {
        self.params.timing.election_max * 3
    }

    /// At the start of a vacancy the other followers have had no time to speak up.
    fn is_present(&self, turn: &Turn, peer: &Peer) -> bool {
        turn.within(self.earshot(), peer.heard_at())
            || (Some(peer.id) != self.vacancy.former_leader
                && turn.within(self.earshot(), Some(self.vacancy.since))
                && turn.within(RECENTLY, peer.heard_at()))
    }

    /// Idle upstream followers say nothing, so those that may be such count as present.
    pub(super) fn voters_present(&self, turn: &Turn) -> usize {
        let assumed = |peer: &Peer| self.params.speaks_classic && peer.may_be_classic();
        1 + self.peers.iter().filter(|peer| assumed(peer) || self.is_present(turn, peer)).count()
    }

    pub(super) fn live_cards<'a>(&'a self, turn: &'a Turn) -> impl Iterator<Item = (&'a Peer, &'a Card)> {
        self.peers.iter().filter_map(|peer| Some((peer, peer.card_within(turn, self.earshot())?)))
    }

    pub(super) fn refresh_card(&mut self, turn: &Turn) {
        let before = self.card;
        let leaderless = self.leader().is_none();
        self.card.server = self.standing.server;
        self.card.branch = self.copy.branch;
        self.card.branch_lost &= self.copy.branch == Branch::default();
        if leaderless && !self.card.warm {
            self.wait_out_cold_start(turn);
        }
        self.card.fencing = self.standing.fencing;
        self.card.address_missing = self.lease.is_some() && !self.standing.address_in_place;
        self.card.waiver = leaderless && (self.errands.accepts_loss() || self.is_best_copy_left(turn));
        self.card.obstacle = self.own_obstacle(turn);
        self.reason = if leaderless { self.hindrance(turn) } else { None };
        self.card.bound = !turn.reached(self.backing.firm_until());
        let is_attentive = |(_, heard)| self.standing.read_at >= Some(heard);
        self.card.readiness = match (self.followed, self.reason) {
            _ if self.lease.is_some() => Readiness::Leading,
            (Some(leader), _) if leader.handover.is_some_and(is_attentive) => Readiness::Attentive,
            (Some(_), _) => Readiness::Following,
            (None, Some(Reason::NoMajority { .. })) => Readiness::Isolated,
            (None, Some(_)) => Readiness::Waiting,
            (None, None) => Readiness::Ready,
        };
        let contends = self.card.readiness == Readiness::Ready && self.card.obstacle.is_none();
        self.ready_since = contends.then(|| self.ready_since.unwrap_or(turn.now));
        if self.card != before {
            self.share_changed_card(turn, &before);
        }
    }

    fn own_obstacle(&self, turn: &Turn) -> Option<Obstacle> {
        let incumbent = self.standing.serving && self.history.leader() == Some(self.params.me);
        let version = self.standing.server.version.unwrap_or(0);
        if !self.is_member() && !self.stopping {
            Some(Obstacle::NotMember)
        } else if self.standing.obstacle.is_some() {
            self.standing.obstacle
        } else if self.standing.serving && !incumbent {
            Some(Obstacle::Demoting)
        } else if let Err(obstacle) = self.judge(self.params.me, &self.card) {
            Some(obstacle)
        } else if !self.standing.address_gone && !incumbent && !matches!(self.role, Role::Leader(_)) {
            Some(Obstacle::AddressStuck)
        } else {
            let others_have_data = || self.live_cards(turn).any(|(_, card)| card.server.version > Some(0));
            (version == 0 && self.params.kind == Kind::Metadata && others_have_data()).then_some(Obstacle::NoMetadata)
        }
    }

    /// What any voter can hold against a node. The last leader may resume where others may not start.
    pub(super) fn judge(&self, id: NodeId, card: &Card) -> Result<(), Obstacle> {
        let resumes = self.history.leader() == Some(id) && (id != self.params.me || self.standing.serving);
        if self.orders.paused && !resumes {
            Err(Obstacle::Paused)
        } else if self.orders.drained.contains(&id) && !resumes {
            Err(Obstacle::Drained)
        } else if card.waiver || card.kind == Kind::Plain || (resumes && card.readiness == Readiness::Leading) {
            Ok(())
        } else {
            self.admits(id, card)
        }
    }

    /// What keeps this node from standing for now, other than an obstacle or a better node.
    fn hindrance(&self, turn: &Turn) -> Option<Reason> {
        let (present, needed) = (self.voters_present(turn), self.quorum());
        let copied_a_master =
            self.history.served && self.history.takeover.is_some() && self.copy.branch == self.history.branch;
        let has_data = self.params.kind == Kind::Metadata && !self.errands.is_forcing();
        let missing = || self.first_missing_server(turn);
        if present < needed {
            Some(Reason::NoMajority { present, needed })
        } else if let Err(refusal) = self.backing.may_back(turn.now, self.params.me, true) {
            turn.reached(self.backing.promise_end());
            Some(Reason::Bound(refusal))
        } else if let Some(node) = self.unfenced_peer(turn) {
            Some(Reason::AwaitingFence { node })
        } else if self.card.state_lost && self.params.kind != Kind::Plain && !self.card.waiver {
            Some(Reason::StateLost)
        } else if !self.card.may_contend() {
            None
        } else if self.classic_leader_may_linger(turn) {
            Some(Reason::ClassicGrace)
        } else if has_data && self.history.term == 0 && self.standing.server.state == ServerState::Shadow {
            // New nodes whose files list each other could be a majority of that list.
            Some(Reason::MasterElsewhere)
        } else if !self.is_settled() {
            Some(Reason::Settling)
        } else if has_data && !self.card.warm && Rule::ColdStart.applies() {
            missing().map(|node| Reason::ColdStart { node })
        } else if has_data && self.standing.server.new && self.history.floor == 0 && !copied_a_master {
            missing().map(|node| Reason::NewFilesystem { node })
        } else {
            None
        }
    }

    /// The last leader, if it is in reach and says that the floating IP may still lead to it.
    pub(super) fn unfenced_peer(&self, turn: &Turn) -> Option<usize> {
        let peer = self.peer(self.history.leader()?)?;
        let fencing = peer.card_within(turn, self.params.timing.promise)?.fencing;
        (fencing && Rule::AwaitFence.applies()).then_some(peer.index)
    }

    /// The version was read after the last leader went, and no longer moves.
    pub(super) fn is_settled(&self) -> bool {
        self.overheard.is_none() && self.standing.steady && self.standing.read_at >= Some(self.vacancy.since)
    }

    /// The first member that may hold data and has not said how much.
    pub(super) fn first_missing_server(&self, turn: &Turn) -> Option<usize> {
        let unresolved = self.members.iter().position(|member| member.id.is_none());
        let missing = self.peers.iter().find(|peer| {
            let told = turn.within(self.earshot().max(self.params.timing.election_max), peer.heard_at());
            peer.may_hold_data() && !(told && peer.version().is_some())
        });
        unresolved.or(missing.map(|peer| peer.index))
    }

    fn wait_out_cold_start(&mut self, turn: &Turn) {
        if self.live_cards(turn).any(|(_, card)| card.warm) {
            self.card.warm = true;
        } else if self.params.kind == Kind::Metadata && self.voters_present(turn) >= self.quorum() {
            let since = *self.cold_since.get_or_insert(turn.now);
            let reading = |card: &Card| card.obstacle == Some(Obstacle::NoVersion);
            let slow_disk = reading(&self.card) || self.live_cards(turn).any(|(_, card)| reading(card));
            let wait = self.params.timing.startup_wait * if slow_disk { SLOW_DISK_FACTOR } else { 1 };
            self.card.warm = turn.reached(since + wait);
        }
    }

    /// No copy meets the floor, yet every one is in sight and none is better than this node's.
    fn is_best_copy_left(&self, turn: &Turn) -> bool {
        if self.card.state_lost {
            return self.is_provably_freshest(turn, self.credit(&self.card));
        }
        let inadequate = |id, card: &Card| {
            let version = card.server.version.filter(|&version| version > 0 && !card.server.new);
            card.server.state.answers() && version.is_some() && (card.state_lost || self.admits(id, card).is_err())
        };
        inadequate(self.params.me, &self.card)
            && self.peers.len() + 1 == self.members.len()
            && self.peers.iter().filter(|peer| peer.may_hold_data()).all(|peer| {
                peer.card_within(turn, self.earshot()).is_some_and(|card| {
                    let (theirs, ours) = (self.rank(peer.id, card), self.rank(self.params.me, &self.card));
                    let at_rest = !card.readiness.has_leader() && card.obstacle != Some(Obstacle::Demoting);
                    at_rest
                        && inadequate(peer.id, card)
                        && (theirs.credit, theirs.uncredited) <= (ours.credit, ours.uncredited)
                })
            })
    }

    /// A node that should be elected rather than `candidate`.
    pub(super) fn better_node(&self, turn: &Turn, candidate: NodeId, card: &Card) -> Option<NodeId> {
        if !Rule::Ranking.applies() {
            return None;
        }
        let rank = self.rank(candidate, card);
        let own = (self.params.me, &self.card, self.ready_since);
        let others = self.live_cards(turn).map(|(peer, card)| (peer.id, card, peer.ready_since));
        let outranks = |&(id, card, ready_since): &(NodeId, &Card, Option<Time>)| {
            id != candidate
                && self.judge(id, card).is_ok()
                && self.rank(id, card) > rank
                && turn.within(self.patience(), ready_since.map(|since| since.max(self.vacancy.since)))
        };
        others.chain([own]).filter(outranks).max_by_key(|&(id, card, _)| self.rank(id, card)).map(|(id, ..)| id)
    }

    /// A peer that may turn out to be better than this node.
    pub(super) fn awaited_peer(&self, turn: &Turn) -> Option<usize> {
        let own = (self.params.me, &self.card);
        let awaited = |peer: &&Peer| {
            // A card from before the vacancy may be a second old, and proves only the version.
            let outdated = |card: &Card| Card { obstacle: None, readiness: Readiness::Following, ..*card };
            let card = peer.card.filter(|card| card.kind != Kind::Elector);
            let card = card.map(|card| if peer.native_at < Some(self.vacancy.since) { outdated(&card) } else { card });
            card.is_some_and(|card| self.deserves_wait(turn, (peer.id, &card), own, self.ready_since))
                && self.is_present(turn, peer)
        };
        self.peers.iter().find(awaited).map(|peer| peer.index)
    }

    /// Whether `rival` isn't ready yet, and should still get the chance to outrank `candidate`.
    pub(super) fn deserves_wait(
        &self,
        turn: &Turn,
        (rival, theirs): (NodeId, &Card),
        (candidate, card): (NodeId, &Card),
        waiting_since: Option<Time>,
    ) -> bool {
        let pending = theirs.may_contend() && theirs.readiness != Readiness::Ready;
        // The last leader named its successor with every version in view.
        if !pending || self.vacancy.successor == Some(candidate) || !Rule::Ranking.applies() {
            return false;
        }
        // Versions only grow, so one that is ahead while still moving is ahead for good.
        let ahead = self.rank(rival, theirs).credit > self.rank(candidate, card).credit;
        let long_wait = (ahead || self.vacancy.successor == Some(rival)) && theirs.readiness != Readiness::Isolated;
        turn.within(if long_wait { self.patience() } else { self.params.timing.promise / 4 }, waiting_since)
    }
}
