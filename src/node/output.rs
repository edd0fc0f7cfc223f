//! What a node asks its driver to do.

use super::event::Event;
use super::message::Packet;
use super::params::NodeId;
use super::stored::{PersistentState, RuntimeState};
use super::verb::Verb;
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

/// The node's window on the world during one call: the time and the random source in, the outputs out.
pub struct Context {
    pub now: Time,
    /// Seconds since 1970. For reports, a restore's term, and histories that share no timeline. No timeout depends on it.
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
