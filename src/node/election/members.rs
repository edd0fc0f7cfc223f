//! Who the members are: the stored list if there is one, and else the file's.

use super::peer::Peer;
use super::{Election, Role};
use crate::node::exchange::Cause;
use crate::node::message::{Body, Message};
use crate::node::params::{MAX_MEMBERS, Member, NodeId, Params};
use crate::node::roster::{MAX_FORMER, MAX_OUTDATED, Roster, digest};
use crate::node::turn::{EventKind, Output, Turn};
use crate::time::Time;

impl Election {
    pub fn set_params(&mut self, turn: &mut Turn, params: Params) {
        let listed: Vec<_> = params.members.iter().filter_map(|member| member.id).collect();
        self.file_list = (listed.len() == params.members.len()).then(|| digest(&listed));
        self.ledger.use_file_list(listed);
        self.backing.set_timing(params.timing.promise, params.timing.fence);
        self.card.priority = params.priority;
        self.params = params;
        self.seat_members(turn);
    }

    /// Brings `members`, `peers` and the wire in line with the ledger.
    pub(super) fn seat_members(&mut self, turn: &mut Turn) {
        let (roster, file) = (self.ledger.roster(), &self.params.members);
        let named = |&id: &NodeId| {
            let listed = file.iter().find(|member| member.id == Some(id));
            listed.cloned().unwrap_or_else(|| Member { host: id.ip().to_string(), id: Some(id) })
        };
        self.members = if roster.is_stored() { roster.members.iter().map(named).collect() } else { file.clone() };
        self.list = if roster.is_stored() { Some(digest(&roster.members)) } else { self.file_list };
        let mut known = std::mem::take(&mut self.peers);
        known.extend(self.joiner.take_if(|joiner| roster.members.contains(&joiner.id)));
        for (index, member) in self.members.iter().enumerate() {
            let Some(id) = member.id.filter(|&id| id != self.params.me) else { continue };
            let peer = known.iter().position(|peer| peer.id == id).map(|place| known.swap_remove(place));
            self.peers.push(Peer { index, ..peer.unwrap_or_else(|| Peer::new(id, index)) });
        }
        let mut contacts: Vec<_> = file.iter().filter_map(|member| member.id).collect();
        contacts.extend(roster.members.iter().chain(&roster.former).chain(self.joiner.iter().map(|peer| &peer.id)));
        contacts.extend(&self.dropped);
        contacts.retain(|&id| id != self.params.me);
        self.backing.forget_all_but(|id| id == self.params.me || contacts.contains(&id));
        turn.output(Output::Contacts(contacts));
        self.next_hello = Time::ZERO;
    }

    pub(super) fn is_member(&self) -> bool {
        self.ledger.roster().members.contains(&self.params.me)
    }

    pub(super) fn quorum(&self) -> usize {
        self.members.len() / 2 + 1
    }

    pub(super) fn peer(&self, id: NodeId) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.id == id)
    }

    pub(super) fn index_of(&self, id: NodeId) -> Option<usize> {
        self.members.iter().position(|member| member.id == Some(id))
    }

    pub(super) fn name_of(&self, id: NodeId) -> String {
        let own = (id == self.params.me).then_some(&self.params.name);
        let announced = self.peer(id).and_then(|peer| peer.profile.as_ref()).map(|profile| &profile.name);
        let listed = self.index_of(id).map(|index| &self.members[index].host);
        own.or(announced).or(listed).cloned().unwrap_or_else(|| id.to_string())
    }

    /// How the log refers to a node.
    pub(super) fn label(&self, id: NodeId) -> String {
        match self.index_of(id) {
            Some(index) => format!("node {index} ({})", self.name_of(id)),
            None => id.to_string(),
        }
    }

    /// For a message from any contact, member or not: whoever has the older list gets the newer.
    pub(super) fn compare_rosters(&mut self, turn: &mut Turn, from: NodeId, message: &Message) {
        self.ledger.hear(message.held);
        let (theirs, ours) = (message.held.stamp, self.ledger.held().stamp);
        match &message.body {
            Body::Roster(roster) => self.consider_roster(turn, from, roster),
            _ if theirs < ours => self.queue.push((from, Body::Roster(Box::new(self.ledger.roster().clone())))),
            Body::Hello(_) if theirs > ours => self.queue.push((from, Body::Update)),
            _ => {}
        }
    }

    fn consider_roster(&mut self, turn: &mut Turn, from: NodeId, roster: &Roster) {
        let (me, from_leader) = (self.params.me, self.leader() == Some(from));
        let sound = (1..=MAX_MEMBERS).contains(&roster.members.len())
            && roster.former.len() <= MAX_FORMER
            && roster.outdated.len() <= MAX_OUTDATED;
        // Anything else is the list of some other cluster that the sender was once in.
        let from_fellow = self.ledger.roster().is_stored() && self.is_member() && self.peer(from).is_some();
        let concerns_us = from_leader || from_fellow || roster.members.contains(&me) || roster.former.contains(&me);
        // A leader outbids a change that its predecessor left unfinished.
        let may_switch = from_leader || self.leader().is_none() || roster.stamp.era > self.ledger.held().stamp.era;
        let before = self.ledger.roster().members.clone();
        if !(sound && concerns_us && may_switch && self.ledger.adopt(roster)) {
            return;
        }
        if before != roster.members {
            match self.role {
                Role::Follower => {}
                Role::Candidate { .. } => self.withdraw(turn, "the member list has changed"),
                Role::Leader(_) => self.step_down(turn, Cause::QuorumLost, None),
            }
        }
        self.announce_members(turn, &before);
    }

    pub(super) fn announce_members(&mut self, turn: &mut Turn, before: &[NodeId]) {
        let members = &self.ledger.roster().members;
        if members != before {
            self.dropped = before.iter().copied().filter(|node| !members.contains(node)).collect();
        }
        self.seat_members(turn);
        let (me, roster) = (self.params.me, self.ledger.roster());
        if roster.members == before {
            return;
        }
        let list: Vec<_> = roster.members.iter().map(NodeId::to_string).collect();
        turn.event(EventKind::Members, format!("the members are now {}", list.join(", ")));
        if roster.former.contains(&me) && before.contains(&me) {
            turn.event(
                EventKind::Warning,
                "this node has been removed from the cluster, and no longer stands or counts",
            );
        }
        for &removed in self.dropped.iter().filter(|&&node| node != me) {
            self.queue.push((removed, Body::Roster(Box::new(roster.clone()))));
        }
        if self.followed.is_some_and(|leader| !roster.members.contains(&leader.id)) {
            self.followed = None;
        }
    }
}
