//! The parts of an election. Reports read them, and only this folder and `Node` change them.

use super::admin::AdminRequests;
use super::reason_log::ReasonLog;
use super::role::{Leaderless, Role};
use crate::node::copy::freshness::Freshness;
use crate::node::copy::lag::Lag;
use crate::node::copy::restart::Restarts;
use crate::node::copy::state_file::StateFile;
use crate::node::fitness::admission::Admitting;
use crate::node::fitness::checks::Checks;
use crate::node::lease::book::LeaseBook;
use crate::node::lease::term::Term;
use crate::node::legacy::LegacyPeers;
use crate::node::members::membership::Membership;
use crate::node::members::peers::Peers;
use crate::node::message::{Body, Incarnation, NodeState, Release};
use crate::node::params::{NodeId, Params};
use crate::node::recovery::UsualStorage;
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::ServiceStatus;
use crate::node::stored::{PersistentState, RuntimeState};
use crate::time::Time;

pub struct Election {
    /// That of the present step, or else the last.
    pub now: Time,
    pub started: Time,
    pub params: Params,
    pub term: Term,
    pub role: Role,

    pub leases: LeaseBook,
    pub membership: Membership,
    pub peers: Peers,
    pub freshness: Freshness,
    pub checks: Checks,
    pub admitting: Admitting,
    pub admin: AdminRequests,
    pub legacy: LegacyPeers,
    pub(super) lag: Lag,
    pub(super) restarts: Restarts,
    pub(super) storage: UsualStorage,
    pub(super) state_file: StateFile,
    pub(super) reason_log: ReasonLog,

    pub service: ServiceStatus,
    /// What this node tells the others of itself. `own_state.rs` derives it.
    pub own: NodeState,
    pub stopping: bool,
    /// The master changed while no daemon ran here. By the time that this one follows, it has read its copy's marker.
    pub(super) may_have_stale_connection: bool,
    /// When a master was last known to be at work, on any node.
    pub(super) master_seen_at: Option<Time>,
    /// A leader without a lease steps down then. Nor is its server restarted earlier, while a successor is promoted.
    pub(super) grace_end: Time,
    /// Why this node stepped down, to go with its release once the address is gone.
    pub(super) pending_release: Option<Release>,
    /// Repeated in every message until there is a leader again.
    pub(super) release: Option<Release>,
    pub(super) next_hello: Time,
    pub(super) next_status_call: Time,
    /// Messages are completed at the end of the step, so that they carry its final state.
    pub(super) outbox: Vec<(NodeId, Body)>,
}

impl Election {
    pub fn new(
        now: Time,
        incarnation: Incarnation,
        params: Params,
        mut runtime: RuntimeState,
        mut stored: PersistentState,
    ) -> Election {
        stored.lost |= runtime.state_is_out_of_date.unless_off(Rule::OutOfDateState, false);
        runtime.promise_ms = runtime.promise_ms.max(stored.promise_ms);
        let membership = Membership::new(params.me, params.members.clone(), &stored);
        Election {
            now,
            started: now,
            term: Term::new(stored.history.term),
            role: Role::Leaderless(Leaderless { since: now, ..Leaderless::default() }),
            leases: LeaseBook::new(now, params.me, incarnation, params.timing.promise, params.timing.fence, runtime),
            peers: Peers::new(membership.others(), &stored.peers),
            membership,
            freshness: Freshness::new(now, &params, &stored),
            checks: Checks::default(),
            admitting: Admitting::default(),
            admin: AdminRequests::new(stored.flags.clone()),
            legacy: LegacyPeers::new(now, &params, incarnation),
            lag: Lag::default(),
            restarts: Restarts::default(),
            storage: UsualStorage::new(now, stored.storage),
            state_file: StateFile::new(stored),
            reason_log: ReasonLog::default(),
            service: ServiceStatus::default(),
            own: NodeState { kind: params.kind, ..NodeState::default() },
            stopping: false,
            may_have_stale_connection: false,
            master_seen_at: None,
            grace_end: Time::ZERO,
            pending_release: None,
            release: None,
            next_hello: now,
            next_status_call: now,
            outbox: Vec::new(),
            params,
        }
    }

    pub(super) fn broadcast(&mut self, body: Body) {
        self.outbox.extend(self.peers.with_learner().map(|peer| (peer.id(), body.clone())));
    }
}
