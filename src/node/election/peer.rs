//! What this node knows of each other member.

use crate::node::message::{Card, Message, Profile, Refusal};
use crate::node::params::{Kind, NodeId};
use crate::node::roster::Mark;
use crate::node::turn::Turn;
use crate::time::{Time, ms};
use std::time::Duration;

pub const HELLO_PERIOD: Duration = ms(1000);
/// Followers hear each other only through hellos, so one may be lost.
pub const RECENTLY: Duration = ms(2500);

pub struct Peer {
    pub id: NodeId,
    /// Its place in this node's member list.
    pub index: usize,
    /// Known if and only if it last spoke native frames, in this start or an earlier one.
    pub kind: Option<Kind>,
    pub start: u64,
    pub term: u64,
    pub card: Option<Card>,
    pub held: Mark,
    pub profile: Option<Box<Profile>>,
    pub ready_since: Option<Time>,
    pub native_at: Option<Time>,
    pub classic_at: Option<Time>,
    pub classic_version: Option<u64>,
    pub pre_vote_at: Option<Time>,
    /// Its answer in the current term.
    pub vote: Option<bool>,
    pub refused_us: Option<Refusal>,
    pub refused_by_us: Option<Refusal>,
}

impl Peer {
    pub fn new(id: NodeId, index: usize) -> Peer {
        Peer {
            id,
            index,
            kind: None,
            start: 0,
            term: 0,
            card: None,
            held: Mark::default(),
            profile: None,
            ready_since: None,
            native_at: None,
            classic_at: None,
            classic_version: None,
            pre_vote_at: None,
            vote: None,
            refused_us: None,
            refused_by_us: None,
        }
    }

    pub fn absorb(&mut self, turn: &Turn, message: &Message) {
        (self.start, self.term, self.held) = (message.start, message.term, message.held);
        (self.kind, self.card, self.native_at) = (Some(message.card.kind), Some(message.card), Some(turn.now));
    }

    pub fn heard_at(&self) -> Option<Time> {
        self.native_at.max(self.classic_at)
    }

    pub fn is_classic(&self) -> bool {
        self.classic_at > self.native_at
    }

    /// It may be an upstream daemon, since nothing says otherwise.
    pub fn may_be_classic(&self) -> bool {
        self.kind.is_none()
    }

    pub fn may_hold_data(&self) -> bool {
        self.kind.is_none_or(|kind| kind == Kind::Metadata)
    }

    pub fn card_within(&self, turn: &Turn, span: Duration) -> Option<&Card> {
        self.card.as_ref().filter(|_| turn.within(span, self.native_at))
    }

    pub fn version(&self) -> Option<u64> {
        self.card.map_or(self.classic_version, |card| card.server.version)
    }
}
