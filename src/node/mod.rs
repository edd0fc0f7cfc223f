//! One cluster member, with no I/O. The daemon and the simulator both drive this type.
//!
//! Call a `handle_*` method with the current time, then arm the guard with [`Node::lease`], then
//! carry out everything from [`Node::poll_output`] in order, then sleep until
//! [`Node::poll_deadline`] or the next input. Read the clock after receiving a packet, not before:
//! a promise must not be dated earlier than the request for it.

mod election;
mod exchange;
mod history;
mod message;
mod params;
mod roster;
mod rule;
mod service;
mod snapshot;
mod stored;
mod turn;

pub use election::{Backing, INTERRUPTED, Lease, Ledger, usable_part};
pub use exchange::{Cause, Obstacle, Server, ServerState};
pub use history::{Ancestor, Branch, History, Tail, Takeover};
pub use message::*;
pub use params::{Kind, MAX_MEMBERS, Member, NodeId, Params, Timing};
pub use roster::{Change, MAX_FORMER, MAX_OUTDATED, Mark, Roster, Stamp};
pub use rule::Rule;
pub use service::{AddressState, Input, Outcome, Reading};
pub use snapshot::*;
pub use stored::{KnownPeer, Lasting, Note};
pub use turn::{Event, EventKind, Output, Verb};

use crate::time::{Time, ms};
use election::Election;
use service::Service;
use std::time::Duration;
use turn::Turn;

/// A busy master's floor rises all the time; this bounds the disk writes.
const FLOOR_STORE_PERIOD: Duration = ms(1000);
/// The two halves agree within three rounds. The bound only keeps a bug from hanging the loop.
const MAX_ROUNDS: usize = 8;

pub struct Node {
    election: Election,
    service: Service,
    turn: Turn,
    noted: Note,
    stored: Lasting,
    stored_at: Time,
}

impl Node {
    pub fn new(now: Time, rng: fastrand::Rng, params: Params, note: Note, lasting: Lasting) -> Node {
        let mut turn = Turn::new(now, rng);
        let service = Service::new(&mut turn, &params, note.promoted);
        let election = Election::new(&mut turn, params, note, lasting.clone());
        let mut node = Node { election, service, turn, noted: note, stored: lasting, stored_at: Time::ZERO };
        node.settle();
        node
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.turn.now = now;
        self.settle();
    }

    pub fn handle_packet(&mut self, now: Time, from: NodeId, packet: Packet) {
        self.step(now, |node| node.election.receive(&mut node.turn, from, packet));
    }

    /// A peer has completed the wire's handshake and knows nothing of this node yet.
    pub fn handle_new_session(&mut self, now: Time, peer: NodeId) {
        self.step(now, |node| node.election.greet(peer));
    }

    pub fn handle_input(&mut self, now: Time, input: Input) {
        self.step(now, |node| node.service.receive(&mut node.turn, input));
    }

    /// New settings or newly resolved names. `me` and `kind` must stay as they were.
    pub fn handle_params(&mut self, now: Time, params: Params) {
        self.step(now, |node| {
            node.service.set_timing(params.timing);
            node.election.set_params(&mut node.turn, params);
        });
    }

    /// This is now on disk.
    pub fn handle_stored(&mut self, now: Time, stored: &Lasting) {
        self.step(now, |node| node.election.note_stored(stored));
    }

    /// Starts an orderly exit; see [`Node::has_stopped`].
    pub fn handle_shutdown(&mut self, now: Time) {
        self.step(now, |node| {
            node.service.stop();
            node.election.stop();
        });
    }

    pub fn handle_order(&mut self, now: Time, order: Order) {
        self.step(now, |node| node.election.issue(&mut node.turn, order));
    }

    /// Asks `executor` to run an errand. Repeat it with the same `id` to follow its progress.
    pub fn handle_errand(&mut self, now: Time, executor: NodeId, id: u64, errand: Errand) -> Option<Progress> {
        self.step(now, |node| node.election.ask(&mut node.turn, executor, id, errand));
        self.election.progress(id)
    }

    pub fn set_wall_clock(&mut self, unix_time: u64) {
        self.turn.wall_clock = unix_time;
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.turn.outputs.pop_front()
    }

    pub fn poll_deadline(&self) -> Time {
        self.turn.wake()
    }

    pub fn lease(&self) -> Option<Lease> {
        self.election.lease()
    }

    /// Nothing that a peer may send is urgent before [`Node::poll_deadline`], so the driver need not wake for it.
    pub fn is_at_ease(&self) -> bool {
        self.election.is_at_ease(self.turn.now)
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.election.leader()
    }

    pub fn term(&self) -> u64 {
        self.election.term()
    }

    /// This node holds a lease and its server is master.
    pub fn is_serving(&self) -> bool {
        self.lease().is_some() && self.service.holds_address()
    }

    pub fn has_stopped(&self) -> bool {
        self.service.has_stopped() && self.election.has_stopped()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.election.snapshot(&self.turn)
    }

    fn step(&mut self, now: Time, change: impl FnOnce(&mut Node)) {
        self.turn.now = now;
        // After a stall, whatever ran out must end before the input is judged.
        if now >= self.turn.wake() {
            self.settle();
        }
        change(self);
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            self.turn.forget_deadlines();
            let standing = self.service.standing(&self.turn);
            let mandate = self.election.update(&mut self.turn, standing);
            self.service.update(&mut self.turn, mandate);
            if self.service.standing(&self.turn) == standing {
                break;
            }
        }
        let note = Note { promoted: self.service.may_be_master(), ..self.election.note() };
        if note != self.noted {
            self.noted = note;
            self.turn.outputs.retain(|output| !matches!(output, Output::Note(_)));
            self.turn.outputs.push_front(Output::Note(note));
        }
        self.election.send_queued(&mut self.turn);
        self.store_changes();
    }

    fn store_changes(&mut self) {
        // The unreadable file stays until then, so that a restart doesn't make this node trust itself.
        if self.election.state_is_lost() {
            return;
        }
        let floor_may_wait = !self.has_stopped()
            && self.election.floor_differs_from(&self.stored)
            && !self.turn.reached(self.stored_at + FLOOR_STORE_PERIOD);
        if self.election.differs_from(&self.stored, floor_may_wait) {
            self.stored = self.election.lasting();
            self.stored_at = self.turn.now;
            self.turn.output(Output::Store(Box::new(self.stored.clone())));
        }
    }
}

/// A change to the cluster's standing orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Order {
    Pause,
    Resume,
    Drain(NodeId),
    Undrain(NodeId),
}
