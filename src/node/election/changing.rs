//! The leader's part in a change of members: whether to make it, and seeing it through.

use super::Election;
use super::peer::Peer;
use crate::node::message::{Body, Message, Progress};
use crate::node::params::{MAX_MEMBERS, NodeId};
use crate::node::roster::Change;
use crate::node::turn::{EventKind, Turn};
use crate::time::{Time, ms};
use std::time::Duration;

/// For the disks of a majority, and for a new node to answer.
const PREPARATION_LIMIT: Duration = ms(10_000);
/// Not a true refusal: the change may yet hold, and asking again finds out.
pub const INTERRUPTED: &str = "the lease ended first; the next leader completes or drops the change";
const FILE_RETRY: Duration = ms(10_000);

#[derive(Clone, Copy)]
pub struct Changing {
    pub change: Change,
    /// The operator's errand; `None` when edited files ask for the change.
    errand: Option<u64>,
    since: Time,
    applied: bool,
}

impl Election {
    pub(super) fn begin_change(&mut self, turn: &mut Turn, errand: Option<u64>, change: Change) {
        let source = if errand.is_some() { "an operator asks" } else { "a majority's files ask" };
        turn.event(EventKind::Notice, format!("{}, as {source}", self.describe_change(change)));
        self.changing = Some(Changing { change, errand, since: turn.now, applied: self.is_in_force(change) });
        self.next_hello = Time::ZERO;
    }

    pub(super) fn describe_change(&self, change: Change) -> String {
        match change {
            Change::Add(node) => format!("adding {node}"),
            Change::Remove(node) => format!("removing {node}"),
            Change::Swap(one, other) => format!("swapping the ids of {one} and {other}"),
        }
    }

    /// Asking again for such a change only confirms that it is final.
    fn is_in_force(&self, change: Change) -> bool {
        match change {
            Change::Add(node) => self.index_of(node).is_some(),
            Change::Remove(node) => self.index_of(node).is_none(),
            Change::Swap(..) => false,
        }
    }

    pub(super) fn objection_to_change(&self, turn: &Turn, change: Change) -> Option<String> {
        let stored = self.ledger.roster().is_stored();
        let speaks = |peer: &&Peer| turn.within(self.earshot(), peer.heard_at());
        if self.lease.is_none() {
            Some(INTERRUPTED.into())
        } else if let Some(peer) = self.peers.iter().find(|peer| peer.is_classic()) {
            Some(format!("{} runs upstream's daemon, which knows only its file; convert it first", self.label(peer.id)))
        } else if self.list.is_none() {
            Some("a member's name does not resolve; write its address in the files and restart".into())
        } else if let Some(peer) = self.peers.iter().filter(speaks).find(|peer| !stored && self.has_other_list(peer)) {
            Some(format!("{} has another member list; make the files agree first", self.label(peer.id)))
        } else if self.is_in_force(change) {
            None
        } else {
            match change {
                Change::Add(_) if self.members.len() == MAX_MEMBERS => {
                    Some(format!("a cluster has at most {MAX_MEMBERS} nodes"))
                }
                Change::Add(node) if node.is_ipv4() != self.params.me.is_ipv4() => {
                    Some("the list would mix IPv4 and IPv6".into())
                }
                Change::Remove(node) if node == self.params.me => Some("the leader must hand over first".into()),
                Change::Remove(_) if !self.keeps_lease(turn, change) => {
                    Some("too few of the remaining nodes are in reach to make a majority".into())
                }
                _ => None,
            }
        }
    }

    fn keeps_lease(&self, turn: &Turn, change: Change) -> bool {
        let mut roster = self.ledger.roster().clone();
        roster.apply(change);
        let lease = self.backing.lease(&roster.members, roster.members.len() / 2 + 1);
        lease.is_some_and(|lease| lease.until > turn.now + self.params.timing.heartbeat)
    }

    /// Call only under a lease.
    pub(super) fn keep_roster(&mut self, turn: &mut Turn) {
        let held = self.ledger.held();
        let contested = self.list.is_some() && self.peers.iter().any(|peer| peer.held.stamp > held.stamp);
        if !self.ledger.roster().is_stored() && !contested && self.changing.is_none() {
            return;
        }
        let settled = self.ledger.seal(self.params.me);
        let Some(changing) = self.changing else {
            return if settled && self.handover().is_none() {
                self.follow_files(turn)
            };
        };
        let outcome = if changing.applied {
            settled.then_some(Progress::Done)
        } else if let Some(why) = self.objection_to_change(turn, changing.change) {
            Some(Progress::Refused(why))
        } else if settled && self.invite(turn, changing.change) && self.keeps_lease(turn, changing.change) {
            self.apply_change(turn, changing);
            Some(Progress::Working("waiting for a majority to store the new list".into()))
        } else if turn.reached(changing.since + PREPARATION_LIMIT) {
            Some(Progress::Refused(self.explain_delay(settled)))
        } else {
            None
        };
        outcome.into_iter().for_each(|progress| self.report_change(turn, progress));
    }

    fn explain_delay(&self, settled: bool) -> String {
        match self.joiner.as_ref().filter(|_| settled) {
            Some(joiner) if joiner.native_at.is_none() => format!(
                "{} does not answer; start it with the same key, and a file that lists the members and itself",
                joiner.id
            ),
            Some(joiner) => format!("{} has not stored the cluster's state; its log says why", joiner.id),
            None => "no majority could write its state file; their logs say why".into(),
        }
    }

    /// Returns whether the node to be added, if any, follows this leader and has stored its state.
    fn invite(&mut self, turn: &mut Turn, change: Change) -> bool {
        let Change::Add(node) = change else { return true };
        if self.joiner.is_none() {
            self.joiner = Some(Peer::new(node, self.members.len()));
            self.seat_members(turn);
            self.report_change(turn, Progress::Working(format!("waiting for {node} to answer and store the state")));
        }
        let ready = |joiner: &Peer| joiner.vote == Some(true) && turn.within(self.earshot(), joiner.native_at);
        self.joiner.as_ref().is_some_and(ready)
    }

    pub(super) fn hear_outsider(&mut self, turn: &mut Turn, from: NodeId, message: Message) {
        // A node may have asked for its own removal, and wants to know how that ended.
        if let Body::Ask { id, .. } = message.body {
            let refusal = || Progress::Refused("ask from a node that is a member".into());
            self.queue.push((from, Body::Answer { id, progress: self.progress(id).unwrap_or_else(refusal) }));
        }
        let stamp = self.ledger.held().stamp;
        let Some(joiner) = self.joiner.as_mut().filter(|joiner| joiner.id == from) else { return };
        joiner.absorb(turn, &message);
        match message.body {
            Body::Hello(profile) => joiner.profile = Some(profile),
            Body::Ack(reply) => {
                let counts = |length: u32| self.backing.count(turn.now, from, reply.ticket, ms(length.into()));
                joiner.vote = Some(reply.promise_ms.is_ok_and(counts) && message.stored.stamp == stamp);
                // Standing in vain until now may have raised its term.
                self.see_term(turn, from, message.term);
            }
            _ => {}
        }
    }

    fn file_lists(&self) -> Vec<u64> {
        let theirs = self.peers.iter().chain(&self.joiner).filter_map(|peer| peer.profile.as_ref()?.file_list);
        theirs.chain(self.file_list).collect()
    }

    fn apply_change(&mut self, turn: &mut Turn, changing: Changing) {
        let before = self.ledger.roster().members.clone();
        // An operator's change is newer than anything that the files said until now.
        let outdated = if changing.errand.is_some() { self.file_lists() } else { Vec::new() };
        self.ledger.change(changing.change, outdated.into_iter());
        self.changing = Some(Changing { applied: true, ..changing });
        self.next_round = turn.now;
        self.announce_members(turn, &before);
    }

    /// Whether a change that is under way holds is now for the next lease to settle.
    pub(super) fn abandon_roster(&mut self, turn: &mut Turn) {
        self.ledger.lease_ended();
        if self.changing.is_some() {
            self.report_change(turn, Progress::Refused(INTERRUPTED.to_owned()));
        }
    }

    fn report_change(&mut self, turn: &mut Turn, progress: Progress) {
        let Some(Changing { change, errand, .. }) = self.changing else { return };
        let ending = match &progress {
            Progress::Working(_) => None,
            Progress::Done => Some((EventKind::Notice, "done, and stored on a majority")),
            Progress::Refused(why) => Some((EventKind::Warning, why.as_str())),
        };
        if let Some((kind, text)) = ending {
            turn.event(kind, format!("{}: {text}", self.describe_change(change)));
            (self.changing, self.joiner) = (None, None);
            self.follow_files_after = turn.now + if progress == Progress::Done { Duration::ZERO } else { FILE_RETRY };
            self.seat_members(turn);
        }
        errand.into_iter().for_each(|id| self.errands.record(id, progress.clone()));
    }

    /// This node's file holds a list that is neither the cluster's nor an earlier one.
    pub(super) fn file_is_edited(&self) -> bool {
        let lists = self.file_list.zip(self.list);
        lists.is_some_and(|(file, present)| file != present && !self.ledger.roster().is_outdated(file, present))
    }

    /// Takes one step toward the list in this node's file, if a majority has been restarted with it.
    fn follow_files(&mut self, turn: &mut Turn) {
        if !self.file_is_edited() || self.orders.paused || !turn.reached(self.follow_files_after) {
            return;
        }
        let agreeing = self.file_lists().into_iter().filter(|&list| Some(list) == self.file_list).count();
        let wanted: Vec<_> = self.params.members.iter().filter_map(|member| member.id).collect();
        let members = &self.ledger.roster().members;
        let add = wanted.iter().find(|node| !members.contains(node)).map(|&node| Change::Add(node));
        let remove = members.iter().find(|node| !wanted.contains(node)).map(|&node| Change::Remove(node));
        let swap = members.iter().zip(&wanted).find(|(is, wanted)| is != wanted).map(|(&a, &b)| Change::Swap(a, b));
        if let Some(change) = add.or(remove).or(swap).filter(|_| agreeing >= self.quorum()) {
            self.begin_change(turn, None, change);
        }
    }

    /// Carries on with the members whose bits are set in `survivors`.
    pub(super) fn force_members(&mut self, turn: &mut Turn, survivors: u32) -> Result<(), String> {
        let survives = |peer: &Peer| survivors >> peer.index & 1 == 1;
        let answers = |peer: &Peer| turn.within(self.params.timing.promise, peer.heard_at());
        let has_leader = |peer: &Peer| answers(peer) && peer.card.is_some_and(|card| card.readiness.has_leader());
        if self.leader().is_some()
            || self.peers.iter().any(has_leader)
            || 1 + self.peers.iter().filter(|peer| answers(peer)).count() >= self.quorum()
        {
            return Err("a majority is still at work, so nothing needs forcing; leave out --force".into());
        } else if self.index_of(self.params.me).is_none_or(|index| survivors >> index & 1 == 0) {
            return Err("run this on one of the surviving members".into());
        } else if let Some(peer) = self.peers.iter().find(|peer| survives(peer) != answers(peer)) {
            let is = if answers(peer) { "is still running" } else { "is out of reach" };
            return Err(format!("{} {is}; list exactly the members that are left", self.label(peer.id)));
        }
        let gone: Vec<_> = self.peers.iter().filter(|peer| !survives(peer)).map(|peer| peer.id).collect();
        let before = self.ledger.roster().members.clone();
        self.ledger.force(&gone, self.file_lists().into_iter());
        turn.event(EventKind::Warning, "an operator has forced a member list; the others must never run again");
        self.announce_members(turn, &before);
        Ok(())
    }
}
