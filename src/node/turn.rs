//! What a node's parts share during one call: the time, the random source and the outputs.

use super::message::Packet;
use super::params::NodeId;
use super::stored::{Lasting, Note};
use crate::time::{Time, micros};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

/// Something that the driver must do. Outputs take effect in the order given.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate on every heartbeat")]
pub enum Output {
    /// Replace or else remove the runtime file, before any later output.
    Note(Note),
    /// The nodes that frames may now come from and go to.
    Contacts(Vec<NodeId>),
    /// Write the state file, off the loop, and then call [`super::Node::handle_stored`].
    Store(Box<Lasting>),
    Send {
        to: NodeId,
        packet: Packet,
    },
    /// Run a helper verb and report [`super::Input::VerbEnded`]. One runs at a time.
    Run(Verb),
    /// Kill the running verb, whose end is then reported as usual.
    KillVerb,
    /// Look at the server and report [`super::Input::Probed`]. One runs at a time.
    Probe {
        with_version: bool,
    },
    /// Tell the guard that the address may be here for as long as [`super::Node::lease`] lasts.
    Hold {
        generation: u64,
    },
    /// Tell the guard that the helper has placed the address, though not on an interface.
    OffInterface,
    /// Tell the guard to fence, and report [`super::Input::Fenced`].
    Fence {
        generation: u64,
    },
    /// The address has changed hands, so connections to it lead nowhere.
    CloseStaleConnections,
    /// The address is not coming back to this server, whose end of them would hold up its exit.
    CloseServedConnections,
    Event(Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Promote,
    Demote,
    Dead,
    Cleanup,
    AssignIp,
    IsFloatingIpAlive,
    QuickStop,
    /// Keep what the copy has beyond this version.
    SaveChanges(u64),
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Verb::Promote => "promote",
            Verb::Demote => "demote",
            Verb::Dead => "dead",
            Verb::Cleanup => "cleanup",
            Verb::AssignIp => "assign-ip",
            Verb::IsFloatingIpAlive => "is-floating-ip-alive",
            Verb::QuickStop => "quick-stop",
            Verb::SaveChanges(_) => "save-changes",
        }
    }

    pub fn argument(self) -> Option<u64> {
        if let Verb::SaveChanges(version) = self { Some(version) } else { None }
    }

    /// Such a verb runs only under a lease, and a fence kills it.
    pub fn adds_address(self) -> bool {
        matches!(self, Verb::Promote | Verb::AssignIp)
    }
}

/// A decision or an observation, with its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// The first line of a stream of events.
    Current,
    Leader,
    Follower,
    Candidate,
    NewLeader,
    LeaderLost,
    QuorumLost,
    /// This node's server has become master.
    Promoted,
    Health,
    Version,
    Members,
    Blocked,
    Notice,
    Warning,
}

pub struct Turn {
    pub now: Time,
    /// Seconds since 1970. Only reports use it.
    pub wall_clock: u64,
    pub rng: fastrand::Rng,
    pub outputs: VecDeque<Output>,
    wake: Cell<Time>,
}

impl Turn {
    pub fn new(now: Time, rng: fastrand::Rng) -> Turn {
        Turn { now, wall_clock: 0, rng, outputs: VecDeque::new(), wake: Cell::new(now) }
    }

    /// Whether `deadline` has come. If not, the node is woken for it: every timer is such a
    /// question, so none can be forgotten or outlive its cause.
    pub fn reached(&self, deadline: Time) -> bool {
        if deadline > self.now {
            self.wake.set(self.wake.get().min(deadline));
        }
        deadline <= self.now
    }

    /// Whether `moment` happened less than `span` ago.
    pub fn within(&self, span: Duration, moment: Option<Time>) -> bool {
        moment.is_some_and(|moment| !self.reached(moment + span))
    }

    /// True once per `period`, with `next` as its memory.
    pub fn due(&self, next: &mut Time, period: Duration) -> bool {
        let due = self.reached(*next);
        if due {
            *next = self.now + period;
            self.reached(*next);
        }
        due
    }

    pub fn wake(&self) -> Time {
        self.wake.get()
    }

    pub fn forget_deadlines(&self) {
        self.wake.set(Time::NEVER);
    }

    pub fn random_span(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(0..=micros(longest)))
    }

    pub fn output(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn event(&mut self, kind: EventKind, text: impl Into<String>) {
        self.output(Output::Event(Event { kind, text: text.into() }));
    }
}
