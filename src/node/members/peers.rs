//! What each other member last said, and when.

use super::list::ListVersion;
use crate::node::fitness::obstacle::Refusal;
use crate::node::message::{FloorReport, Incarnation, LegacyFrame, Message, NodeState, PeerConfig};
use crate::node::params::{Kind, NodeId};
use crate::node::stored::KnownPeer;
use crate::time::Time;
use std::time::Duration;

pub struct Peer {
    id: NodeId,
    /// `None` if it runs upstream's daemon, or has never been heard, in this start or an earlier one.
    kind: Option<Kind>,
    term: u64,
    last: Option<(Time, Heard)>,
    config: Option<Box<PeerConfig>>,
    /// Since when it has said without a break that it would stand.
    ready_since: Option<Time>,
    /// This node's last answer to it, so that a refusal is logged once.
    last_refusal: Option<Refusal>,
}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate on every heartbeat")]
enum Heard {
    Native { incarnation: Incarnation, state: NodeState, list: ListVersion, floor: FloorReport },
    Legacy { version: u64 },
}

impl Peer {
    fn new(id: NodeId) -> Peer {
        Peer { id, kind: None, term: 0, last: None, config: None, ready_since: None, last_refusal: None }
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn kind(&self) -> Option<Kind> {
        self.kind
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn config(&self) -> Option<&PeerConfig> {
        self.config.as_deref()
    }

    pub fn ready_since(&self) -> Option<Time> {
        self.ready_since
    }

    pub fn heard_at(&self) -> Option<Time> {
        self.last.map(|(at, _)| at)
    }

    pub fn heard_within(&self, now: Time, span: Duration) -> bool {
        now.is_within(span, self.heard_at())
    }

    /// `None` from upstream's daemon too.
    pub fn state(&self) -> Option<&NodeState> {
        if let Some((_, Heard::Native { state, .. })) = &self.last { Some(state) } else { None }
    }

    pub fn state_within(&self, now: Time, span: Duration) -> Option<&NodeState> {
        self.state().filter(|_| self.heard_within(now, span))
    }

    pub fn incarnation(&self) -> Option<Incarnation> {
        if let Some((_, Heard::Native { incarnation, .. })) = self.last { Some(incarnation) } else { None }
    }

    pub fn list_version(&self) -> ListVersion {
        if let Some((_, Heard::Native { list, .. })) = self.last { list } else { ListVersion::default() }
    }

    pub fn floor(&self) -> Option<FloorReport> {
        if let Some((_, Heard::Native { floor, .. })) = self.last { Some(floor) } else { None }
    }

    pub fn version(&self) -> Option<u64> {
        match self.last?.1 {
            Heard::Native { state, .. } => state.server.version,
            Heard::Legacy { version } => Some(version),
        }
    }

    pub fn is_legacy(&self) -> bool {
        matches!(self.last, Some((_, Heard::Legacy { .. })))
    }

    pub fn may_hold_data(&self) -> bool {
        self.kind.is_none_or(|kind| kind == Kind::Metadata)
    }

    /// A gap of `contact_timeout` since its last message counts as a break.
    pub fn record(&mut self, now: Time, message: &Message, contact_timeout: Duration) {
        let continues = self.heard_within(now, contact_timeout) && self.incarnation() == Some(message.incarnation);
        let ready_since = self.ready_since.filter(|_| continues).unwrap_or(now);
        let Message { incarnation, state, floor, .. } = *message;
        let heard = Heard::Native { incarnation, state, list: message.list_held.version, floor };
        self.ready_since = message.state.contends().then_some(ready_since);
        self.kind = Some(message.state.kind);
        self.term = message.term;
        self.last = Some((now, heard));
    }

    pub fn record_legacy(&mut self, now: Time, frame: &LegacyFrame) {
        let last = Some((now, Heard::Legacy { version: frame.version }));
        *self = Peer { term: frame.term, last, last_refusal: self.last_refusal, ..Peer::new(self.id) };
    }

    pub fn record_config(&mut self, config: Box<PeerConfig>) {
        self.config = Some(config);
    }

    /// Returns the refusal if it is news.
    pub fn record_refusal(&mut self, refusal: Option<Refusal>) -> Option<Refusal> {
        let before = std::mem::replace(&mut self.last_refusal, refusal);
        refusal.filter(|refusal| before.is_none_or(|before| !before.is_like(refusal)))
    }
}

#[derive(Default)]
pub struct Peers {
    /// In the order of the member list.
    members: Vec<Peer>,
    /// A node that is being added. It gets heartbeats, but does not count yet.
    learner: Option<Peer>,
}

impl Peers {
    pub fn new(others: impl Iterator<Item = NodeId>, known: &[KnownPeer]) -> Peers {
        let kind = |id| known.iter().find(|known| known.id == id).map(|known| known.kind);
        Peers { members: others.map(|id| Peer { kind: kind(id), ..Peer::new(id) }).collect(), learner: None }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.members.iter()
    }

    pub fn with_learner(&self) -> impl Iterator<Item = &Peer> {
        self.members.iter().chain(&self.learner)
    }

    pub fn get(&self, id: NodeId) -> Option<&Peer> {
        self.members.iter().find(|peer| peer.id == id)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut Peer> {
        self.members.iter_mut().find(|peer| peer.id == id)
    }

    pub fn learner(&self) -> Option<&Peer> {
        self.learner.as_ref()
    }

    pub fn learner_mut(&mut self) -> Option<&mut Peer> {
        self.learner.as_mut()
    }

    pub fn set_learner(&mut self, id: Option<NodeId>) {
        self.learner = id.map(Peer::new);
    }

    /// Keeps what is known of those that stay, and of a learner that has become a member.
    pub fn set_members(&mut self, others: impl Iterator<Item = NodeId>) {
        let mut known = std::mem::take(&mut self.members);
        for id in others {
            let stays = known.iter().position(|peer| peer.id == id).map(|place| known.swap_remove(place));
            let peer = stays.or_else(|| self.learner.take_if(|learner| learner.id == id));
            self.members.push(peer.unwrap_or_else(|| Peer::new(id)));
        }
    }

    pub fn known(&self) -> impl Iterator<Item = KnownPeer> {
        self.members.iter().filter_map(|peer| Some(KnownPeer { id: peer.id, kind: peer.kind? }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, message, node, shadow};
    use crate::time::ms;

    #[test]
    fn readiness_is_dated_from_the_last_break() {
        let mut peer = Peer::new(node(1));
        for (now, since) in [(0, 0), (199, 0), (399, 399)] {
            peer.record(at(now), &message(shadow(100)), ms(200));
            assert_eq!(peer.ready_since(), Some(at(since)));
        }
    }

    #[test]
    fn a_learner_keeps_its_record_when_it_becomes_a_member() {
        let mut peers = Peers::default();
        peers.set_learner(Some(node(3)));
        peers.learner_mut().unwrap().record(at(0), &message(shadow(100)), ms(200));
        peers.set_members([1, 3].map(node).into_iter());
        assert_eq!(peers.iter().map(Peer::version).collect::<Vec<_>>(), [None, Some(100)]);
        assert!(peers.learner().is_none());
    }
}
