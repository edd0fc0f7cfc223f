//! What is sent and stored, with no I/O: formats, sessions and keys. `docs/formats.md` has the layouts.
//!
//! Pass each datagram to [`Wire::receive`] and send back the greeting that it may ask for. Pass
//! each outgoing packet to [`Wire::encode`].

mod connections;
mod convert;
pub mod failovers;
pub mod fields;
mod keys;
mod later;
pub mod legacy;
mod mapping;
mod native;
mod sealed;
mod v1;

pub use connections::{Connection, ListNote, MAX_PAGES, PAGE_LENGTH, Page};
pub use keys::{KEY_LENGTH, Key, MAX_KEYS, fingerprints};
pub use native::{MAX_DATAGRAM, decode_payload, encode_message};
pub use sealed::{Runtime, Sealed, UnsealError, seal, unseal};

use crate::node::{Body, Message, NodeId, Obstacle, Packet};
use crate::time::{Time, ms};
use failovers::HistoryNote;
use keys::{Keyring, Verdict};
use native::{Frame, Header, Notes, Unreadable};
use std::fmt;
use std::time::Duration;

/// Starts of one peer whose counters are remembered.
const MAX_SESSIONS: usize = 8;
/// Covers a lost hello between two followers.
const NATIVE_HOLD: Duration = ms(2500);
/// Bounds what forged datagrams can make this node send.
const GREETING_GAP: Duration = ms(2);
const TROUBLE_MEMORY: Duration = ms(5000);

#[derive(Default)]
pub struct Received {
    pub packet: Option<Packet>,
    pub note: Option<ListNote>,
    pub history_note: Option<HistoryNote>,
    /// The peer has not heard this start's nonce: send it [`Wire::greeting`].
    pub greet: bool,
    pub new_session: bool,
    pub new_trouble: Option<Trouble>,
    pub stranger: bool,
}

/// Why a peer and this node can't talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    WrongKey,
    NoKey,
    OnlyPeerHasKey,
    OldKey,
    Version(u8),
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Trouble::WrongKey => f.write_str("has the wrong key: compare the fingerprints in both nodes' logs, or from 'leil-uraftctl doctor' on both"),
            Trouble::NoKey => f.write_str("has no key, or runs upstream's daemon, and this node requires a key"),
            Trouble::OnlyPeerHasKey => f.write_str("has a key, and this node has no URAFT_KEY_FILE"),
            Trouble::OldKey => {
                f.write_str("lacks the new key, and will be ignored 10 minutes after this node's reload")
            }
            Trouble::Version(version) => {
                write!(f, "sends messages of format {version}, and this node reads format {}", native::VERSION)
            }
        }
    }
}

struct Link {
    peer: NodeId,
    nonce: u64,
    counter: u64,
    /// Each start of the peer as (nonce, highest counter), the latest heard first.
    sessions: Vec<(u64, u64)>,
    native_until: Time,
    next_greeting: Time,
    has_current_key: bool,
    trouble: Option<(Trouble, Time)>,
}

pub struct Wire {
    links: Vec<Link>,
    keys: Keyring,
    /// Must be unpredictable: nonces are all that stops blind forgery without a key.
    random: Box<dyn FnMut() -> u64>,
    buffer: Vec<u8>,
    /// These go with every hello.
    pub hello_note: Option<ListNote>,
    pub history_note: Option<HistoryNote>,
}

impl Wire {
    pub fn new(keys: Vec<Key>, random: Box<dyn FnMut() -> u64>) -> Wire {
        Wire {
            links: Vec::new(),
            keys: Keyring::new(keys),
            random,
            buffer: Vec::new(),
            hello_note: None,
            history_note: None,
        }
    }

    pub fn set_peers(&mut self, peers: &[NodeId]) {
        self.links.retain(|link| peers.contains(&link.peer));
        for &peer in peers {
            if self.links.iter().all(|link| link.peer != peer) {
                self.links.push(Link {
                    peer,
                    nonce: (self.random)(),
                    counter: 0,
                    sessions: Vec::new(),
                    native_until: Time::ZERO,
                    next_greeting: Time::ZERO,
                    has_current_key: false,
                    trouble: None,
                });
            }
        }
    }

    pub fn set_keys(&mut self, now: Time, keys: Vec<Key>) {
        if self.keys.replace(now, keys) {
            for link in &mut self.links {
                link.has_current_key = false;
            }
        }
    }

    pub fn troubles(&self, now: Time) -> impl Iterator<Item = (NodeId, Trouble)> {
        self.links
            .iter()
            .filter_map(move |link| link.trouble.filter(|(_, until)| now < *until).map(|(t, _)| (link.peer, t)))
    }

    /// `None` if `to` is not a peer.
    pub fn encode(&mut self, now: Time, to: NodeId, packet: &Packet) -> Option<&[u8]> {
        match packet {
            Packet::Native(message) => {
                let is_hello = matches!(message.body, Body::Hello(_));
                let list = self.hello_note.as_ref().filter(|_| is_hello).cloned();
                let history = self.history_note.as_ref().filter(|_| is_hello).cloned();
                self.frame(now, to, None, Some(message), Notes { list: list.as_ref(), history: history.as_ref() })
            }
            Packet::Legacy(frame) => {
                self.buffer.clear();
                self.buffer.extend(legacy::encode(frame));
                Some(&self.buffer)
            }
        }
    }

    /// A frame with no message. Only for a peer that has sent a note, since an older release counts it as junk.
    pub fn encode_note(&mut self, now: Time, to: NodeId, note: &ListNote) -> Option<&[u8]> {
        self.frame(now, to, None, None, Notes { list: Some(note), history: None })
    }

    /// The same for the history.
    pub fn encode_history_note(&mut self, now: Time, to: NodeId, note: &HistoryNote) -> Option<&[u8]> {
        self.frame(now, to, None, None, Notes { list: None, history: Some(note) })
    }

    /// The answer to `datagram`, for which [`Received::greet`] was set.
    pub fn greeting(&mut self, now: Time, to: NodeId, datagram: &[u8]) -> Option<&[u8]> {
        self.frame(now, to, Some(native::decode(datagram).ok()?.header.nonce), None, Notes::default())
    }

    fn frame(
        &mut self,
        now: Time,
        to: NodeId,
        echo: Option<u64>,
        message: Option<&Message>,
        notes: Notes,
    ) -> Option<&[u8]> {
        let link = self.links.iter_mut().find(|link| link.peer == to)?;
        link.counter += 1;
        let echo = echo.or(link.sessions.first().map(|(nonce, _)| *nonce)).unwrap_or(0);
        let header = Header { nonce: link.nonce, echo, counter: link.counter };
        native::encode(header, message, notes, self.keys.signing_keys(now, link.has_current_key), &mut self.buffer);
        Some(&self.buffer)
    }

    pub fn receive(&mut self, now: Time, from: NodeId, datagram: &[u8]) -> Received {
        let mut received = Received::default();
        let Some(link) = self.links.iter_mut().find(|link| link.peer == from) else {
            received.stranger = native::decode(datagram).is_ok() || legacy::decode(datagram).is_some();
            return received;
        };
        let trouble = match native::decode(datagram) {
            Ok(frame) => link.receive_native(now, &frame, &self.keys, &mut self.random, &mut received),
            Err(Unreadable::Version(version)) => Some(Trouble::Version(version)),
            Err(Unreadable::NotNative) => {
                let frame = legacy::decode(datagram).filter(|_| now >= link.native_until);
                received.packet = frame.filter(|_| self.keys.is_empty()).map(Packet::Legacy);
                (frame.is_some() && !self.keys.is_empty() && link.trouble.is_none()).then_some(Trouble::NoKey)
            }
        };
        // Rejected frames say nothing about a peer whose own frames are getting through.
        if let Some(trouble) = trouble
            .filter(|&trouble| now >= link.native_until || matches!(trouble, Trouble::OnlyPeerHasKey | Trouble::OldKey))
        {
            let known = link.trouble.is_some_and(|(known, until)| known == trouble && now < until);
            received.new_trouble = (!known).then_some(trouble);
            link.trouble = Some((trouble, now + TROUBLE_MEMORY));
        } else if link.trouble.is_some_and(|(_, until)| now >= until) {
            link.trouble = None;
        }
        received
    }
}

impl Link {
    fn receive_native(
        &mut self,
        now: Time,
        frame: &Frame,
        keys: &Keyring,
        random: &mut dyn FnMut() -> u64,
        received: &mut Received,
    ) -> Option<Trouble> {
        let verdict = keys.check(now, &frame.signed, self.has_current_key);
        let trouble = match verdict {
            Verdict::WrongKey => return Some(Trouble::WrongKey),
            Verdict::Unsigned => return Some(Trouble::NoKey),
            Verdict::NeedlesslySigned => Some(Trouble::OnlyPeerHasKey),
            Verdict::Tolerated if !keys.is_empty() => Some(Trouble::OldKey),
            Verdict::CurrentKey | Verdict::Tolerated => None,
        };
        if frame.header.echo != self.nonce {
            received.greet = now >= self.next_greeting;
            if received.greet {
                self.next_greeting = now + GREETING_GAP;
            }
            return trouble;
        }
        match self.sessions.iter().position(|(nonce, _)| *nonce == frame.header.nonce) {
            Some(known) if self.sessions[known].1 >= frame.header.counter => return trouble,
            Some(known) => drop(self.sessions.remove(known)),
            None => received.new_session = true,
        }
        if self.sessions.len() == MAX_SESSIONS {
            // A forgotten counter would let old frames be replayed; a new nonce voids them all.
            self.sessions.clear();
            self.nonce = random();
        }
        self.sessions.insert(0, (frame.header.nonce, frame.header.counter));
        self.has_current_key |= verdict == Verdict::CurrentKey;
        self.trouble = self.trouble.filter(|_| trouble.is_some());
        let (message, fields) = native::split_payload(frame.payload);
        received.note = connections::decode(fields);
        received.history_note = failovers::decode(fields);
        if let Some(message) = message {
            // Upstream's daemon may take the address over the moment this one has exited.
            let leaving = message.state.obstacle == Some(Obstacle::Stopping);
            self.native_until = if leaving { now } else { now + NATIVE_HOLD };
            received.packet = Some(Packet::Native(message));
        }
        trouble
    }
}
