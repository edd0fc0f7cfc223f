//! What a node asks its driver to do.

use super::event::Event;
use super::message::Packet;
use super::params::NodeId;
use super::stored::{PersistentState, RuntimeState};
use crate::time::Time;
use std::collections::VecDeque;

/// Outputs take effect in the order given.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate on every heartbeat")]
pub enum Output {
    /// Replace or else remove the runtime file, before any later output.
    WriteRuntime(RuntimeState),
    /// The nodes that frames may now come from and go to.
    Contacts(Vec<NodeId>),
    /// Write the state file, off the loop, and then call [`super::Node::handle_stored`].
    Store(Box<PersistentState>),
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
    /// Give the shadows a crashed master's last changes, from its disk. It runs until the fence kills it.
    SendChanges,
    /// Keep all of the copy's files, under other names too.
    KeepCopy,
    /// Set them aside, and start the server as a shadow with none.
    Reinit,
    /// The same, with the backup of this version, which `leil-uraftctl restore` has staged, in their place.
    Restore(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `quick-stop` may print the server's final version, and `reinit` and `restore` that of the new files.
    Success {
        version: Option<u64>,
    },
    Failure,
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
            Verb::SendChanges => "send-changes",
            Verb::KeepCopy => "keep-copy",
            Verb::Reinit => "reinit",
            Verb::Restore(_) => "restore",
        }
    }

    pub fn argument(self) -> Option<u64> {
        if let Verb::SaveChanges(version) | Verb::Restore(version) = self { Some(version) } else { None }
    }

    pub fn adds_address(self) -> bool {
        matches!(self, Verb::Promote | Verb::AssignIp)
    }

    /// Such a verb runs only under a lease, and a fence kills it.
    pub fn needs_lease(self) -> bool {
        self.adds_address() || self == Verb::SendChanges
    }
}

/// The node's window on the world during one call: the time and the random source in, the outputs out.
pub struct Context {
    pub now: Time,
    /// Seconds since 1970. For reports, and for a restore's term. No timeout depends on it.
    pub wall_clock: u64,
    pub rng: fastrand::Rng,
    pub outputs: VecDeque<Output>,
}

impl Context {
    pub fn new(now: Time, rng: fastrand::Rng) -> Context {
        Context { now, wall_clock: 0, rng, outputs: VecDeque::new() }
    }

    pub fn output(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn event(&mut self, event: Event) {
        self.output(Output::Event(event));
    }
}
