//! One cluster member, with no I/O. The daemon and the simulator both drive this type.
//!
//! Each step goes like this:
//!
//! 1. Call a `handle_*` method with the time. Read the clock after receiving a packet, not before: a promise must not
//!    be dated earlier than the request for it.
//! 2. Arm the guard with [`Node::lease`], and heed [`Node::holds_clients`].
//! 3. Carry out everything from [`Node::poll_output`], in order.
//! 4. Sleep until [`Node::poll_deadline`] or the next input.
//!
//! | Part | Job |
//! |---|---|
//! | `lease` | One master |
//! | `copy` | No stale master, and no forked one |
//! | `members` | Who the members are |
//! | `fitness` | What makes a node unfit or degraded |
//! | `field.rs` | How the members rank |
//! | `legacy.rs` | Peers that run upstream's daemon |
//! | `leader` | When a leader moves the master, and how |
//! | `election` | Roles and votes: it owns the parts above, and routes between them |
//! | `service` | What to ask of the helper and the guard |
//!
//! The other files hold the types that these share. `docs/protocol.md` has the glossary and the invariants.

mod copy;
mod election;
mod event;
mod field;
mod fitness;
#[cfg(test)]
mod fixture;
mod invariants;
mod leader;
mod lease;
mod legacy;
mod members;
mod message;
mod output;
mod params;
mod recovery;
mod request;
mod rule;
mod service;
mod status;
mod stored;
mod timers;
mod verb;

pub use copy::history::{Ancestor, Cause, History, Origin, Tail, Takeover, Timeline};
pub use copy::metaloggers::{Metalogger, Metaloggers};
pub use election::role::Role;
pub use election::state::Election;
pub use event::*;
pub use field::{Contender, Field};
pub use fitness::admission::Awaited;
pub use fitness::defect::{Defect, Defects, Diagnosis, Disk};
pub use fitness::finding::{ClientSide, Finding, HealthCheck, Jobs, Stranger};
pub use fitness::obstacle::{Obstacle, Reason, Refusal, Wait};
pub use fitness::reach::{Answer, Reach};
pub use fitness::settings::{Mismatch, SETTINGS, Settings, WRONG};
pub use invariants::Invariant;
pub use lease::book::{Lease, LeaseBook, usable_part};
pub use members::known_hosts::KnownHosts;
pub use members::list::{Change, ListProgress, ListVersion, MAX_FORMER, MAX_OUTDATED, MemberList};
pub use members::peers::Peer;
pub use members::reconfig::Reconfig;
pub use message::*;
pub use output::Output;
pub use params::{Kind, MAX_MEMBERS, Member, NodeId, NodeName, NodeRef, Params, Timing};
pub use recovery::{Recovery, RecoveryOrder, Storage};
pub use request::{AdminError, AdminRequest, AdminStep, ClusterFlags, FlagChange, Progress, RefreshStage};
pub use rule::{Rule, UnlessOff};
pub use service::{AddressState, Input, Reading};
pub use status::{Admission, Loading, Mark, Server, ServerState};
pub use stored::{KnownHost, KnownPeer, PersistentState, RuntimeState, StoredCopy};
pub use verb::{Motive, Outcome, Verb};

use crate::time::{Time, ms};
use output::Context;
use service::Service;
use std::time::Duration;
use timers::Timers;

/// How late a node at rest may notice what has no timer, such as a silent peer.
const SETTLE_PERIOD: Duration = ms(100);
/// The election and the service agree within three rounds. The bound only keeps a bug from hanging the loop.
const MAX_ROUNDS: usize = 8;

pub struct Node {
    election: Election,
    service: Service,
    cx: Context,
    timers: Timers,
    settled_at: Time,
    /// What the driver was last told to write to the runtime file.
    runtime: RuntimeState,
}

impl Node {
    pub fn new(now: Time, rng: fastrand::Rng, params: Params, runtime: RuntimeState, stored: PersistentState) -> Node {
        let mut cx = Context::new(now, rng);
        let service = Service::new(&mut cx, &params, runtime.promoted);
        let mut election = Election::new(now, cx.rng.u64(..), params, runtime, stored);
        election.follow_membership(&mut cx);
        let mut node = Node { election, service, cx, timers: Timers::new(now), settled_at: now, runtime };
        node.settle();
        node
    }

    pub fn handle_timeout(&mut self, now: Time) {
        (self.cx.now, self.election.now) = (now, now);
        self.renew_or_settle();
    }

    pub fn handle_packet(&mut self, now: Time, from: NodeId, packet: Packet) {
        self.catch_up(now);
        let only_renews = self.election.only_renews(from, &packet);
        self.election.receive(&mut self.cx, from, packet);
        if only_renews { self.renew_or_settle() } else { self.settle() }
    }

    /// A peer has completed the wire's handshake and knows nothing of this node yet.
    pub fn handle_new_session(&mut self, now: Time, peer: NodeId) {
        self.step(now, |node| node.election.greet(peer));
    }

    /// Someone asks for the status, and may ask again. Unasked, two followers hear of each other only once a second.
    pub fn handle_inquiry(&mut self, now: Time) {
        self.step(now, |node| node.election.call_quiet_peers());
    }

    pub fn handle_input(&mut self, now: Time, input: Input) {
        self.step(now, |node| node.service.receive(&mut node.cx, input));
    }

    pub fn handle_finding(&mut self, now: Time, finding: Finding) {
        self.step(now, |node| node.election.take_finding(finding));
    }

    /// `recover` has come to this step, or to its end.
    pub fn handle_recovery(&mut self, now: Time, step: Option<Recovery>) {
        self.step(now, |node| node.election.advance_recovery(&mut node.cx, step));
    }

    /// New settings or newly resolved names. `me` and `kind` must stay as they were.
    pub fn handle_params(&mut self, now: Time, params: Params) {
        self.step(now, |node| {
            node.service.set_timing(params.timing);
            node.election.set_params(&mut node.cx, params);
        });
    }

    /// This is now on disk.
    pub fn handle_stored(&mut self, now: Time, stored: &PersistentState) {
        self.step(now, |node| node.election.note_stored(now, stored));
    }

    /// Starts an orderly exit; see [`Node::has_stopped`].
    pub fn handle_shutdown(&mut self, now: Time) {
        self.step(now, |node| {
            node.service.stop();
            node.election.stop();
        });
    }

    pub fn handle_flag_change(&mut self, now: Time, change: FlagChange) {
        self.step(now, |node| node.election.change_flags(&mut node.cx, change));
    }

    /// Asks `executor` to carry out a request. Repeat it with the same `id` to follow its progress.
    pub fn handle_request(&mut self, now: Time, executor: NodeId, id: u64, request: AdminRequest) -> Option<Progress> {
        self.step(now, |node| node.election.forward_request(&mut node.cx, executor, id, request));
        self.election.admin.progress(id).cloned()
    }

    pub fn set_wall_clock(&mut self, unix_time: u64) {
        self.cx.wall_clock = unix_time;
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.cx.outputs.pop_front()
    }

    pub fn poll_deadline(&self) -> Time {
        self.timers.next()
    }

    /// All that the node knows, to be read only.
    pub fn election(&self) -> &Election {
        &self.election
    }

    pub fn lease(&self) -> Option<Lease> {
        self.election.role.lease()
    }

    /// What `promote` is to write into the change log, if anything.
    pub fn timeline(&self) -> Option<Timeline> {
        let history = self.election.freshness.history();
        history.marked.then_some(history.timeline)
    }

    /// This node holds a lease and its server is master.
    pub fn is_serving(&self) -> bool {
        self.lease().is_some() && self.service.is_serving()
    }

    /// A handover is under way, so the commands of `leil-uraftctl run` are to end.
    pub fn is_winding_down(&self) -> bool {
        self.election.role.operation().handover().is_some()
    }

    /// Clients' requests are to be kept from the server, from before any further output.
    pub fn holds_clients(&self) -> bool {
        self.lease().is_some() && self.election.holds_clients(self.cx.now)
    }

    /// `recover` is to run for as long as there is one.
    pub fn recovery_order(&self) -> Option<RecoveryOrder> {
        self.election.recovery_order().filter(|_| self.is_serving() && !self.is_winding_down())
    }

    pub fn has_stopped(&self) -> bool {
        self.service.has_stopped() && self.election.has_stopped()
    }

    /// What is true after every `handle_*` call. The simulator checks it each time.
    pub fn check_invariants(&self) -> Result<(), Invariant> {
        invariants::check(&self.election, self.service.is_holding(), &self.timers)
    }

    fn step(&mut self, now: Time, change: impl FnOnce(&mut Node)) {
        self.catch_up(now);
        change(self);
        self.settle();
    }

    /// After a stall, whatever ran out must end before an input is judged.
    fn catch_up(&mut self, now: Time) {
        (self.cx.now, self.election.now) = (now, now);
        if now >= self.timers.next() {
            self.renew_or_settle();
        }
    }

    /// Nearly every step of a cluster at rest only renews the lease, and can do without the decisions.
    fn renew_or_settle(&mut self) {
        let now = self.cx.now;
        let nothing_is_due = now < self.timers.others && now < self.settled_at + SETTLE_PERIOD;
        if nothing_is_due && self.election.renew(&mut self.cx) { self.publish() } else { self.settle() }
    }

    /// Lets the election and the service react to each other, until neither has anything new.
    fn settle(&mut self) {
        let now = self.cx.now;
        for _ in 0..MAX_ROUNDS {
            let status = self.service.status(now);
            let desired = self.election.update(&mut self.cx, status);
            self.service.update(&mut self.cx, desired);
            if self.service.status(now) == status {
                break;
            }
        }
        self.settled_at = now;
        self.election.store_changes(&mut self.cx, self.service.has_stopped());
        self.publish();
    }

    fn publish(&mut self) {
        let now = self.cx.now;
        self.write_runtime_state();
        self.election.send_outbox(&mut self.cx);
        self.timers = Timers::new(now);
        self.election.set_timers(&mut self.timers);
        self.service.set_timers(now, &mut self.timers);
    }

    /// Ahead of every other output, since those may depend on it.
    fn write_runtime_state(&mut self) {
        let runtime =
            RuntimeState { promoted: self.service.may_be_master(), ..self.election.runtime_state(self.cx.now) };
        if runtime != self.runtime {
            self.runtime = runtime;
            self.cx.outputs.retain(|output| !matches!(output, Output::WriteRuntime(_)));
            self.cx.outputs.push_front(Output::WriteRuntime(runtime));
        }
    }
}
