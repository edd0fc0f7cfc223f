//! A node's parts in a plain situation, for the tables of cases in the unit tests.

use super::admin::AdminRequests;
use super::checks::Checks;
use super::freshness::Freshness;
use super::lease_book::LeaseBook;
use super::legacy::LegacyPeers;
use super::membership::Membership;
use super::peers::Peers;
use super::role::{Leaderless, Role};
use super::state_file::StateFile;
use super::term::Term;
use super::view::View;
use crate::node::status::ServiceStatus;
use crate::node::*;
use crate::time::{Time, ms};

pub type Setup = fn(&mut Fixture);

/// Node 0 of three. Node 2 led and has just vanished. Nodes 0 and 1 are ready, each at version 100.
pub struct Fixture {
    pub now: Time,
    pub params: Params,
    term: Term,
    role: Role,
    leases: LeaseBook,
    membership: Membership,
    pub peers: Peers,
    pub freshness: Freshness,
    pub checks: Checks,
    admin: AdminRequests,
    pub legacy: LegacyPeers,
    state_file: StateFile,
    pub service: ServiceStatus,
    pub own: NodeState,
    pub stopping: bool,
}

impl Fixture {
    pub fn new() -> Fixture {
        let now = at(10_000);
        let timing = timing();
        let params = Params {
            me: node(0),
            name: "zero".into(),
            members: members(&[0, 1, 2]),
            kind: Kind::Metadata,
            priority: 100,
            floating_ips: Vec::new(),
            resolved_floating_ips: None,
            refreshes_sessions: true,
            speaks_legacy: true,
            timing,
        };
        let stored = PersistentState { history: history(1, 0), timeline: timeline(1), ..PersistentState::default() };
        let leaderless =
            Leaderless { since: now, former_leader: Some(node(2)), ready_since: Some(now), ..Leaderless::default() };
        let mut fixture = Fixture {
            now,
            term: Term::new(1),
            role: Role::Leaderless(leaderless),
            leases: LeaseBook::new(at(0), node(0), 0, timing.promise, None, RuntimeState::default()),
            membership: Membership::new(node(0), params.members.clone(), &stored),
            peers: Peers::default(),
            freshness: Freshness::new(at(0), &params, &stored),
            checks: Checks::default(),
            admin: AdminRequests::new(ClusterFlags::default()),
            legacy: LegacyPeers::new(at(0), &params, 0),
            state_file: StateFile::new(stored.clone()),
            service: ServiceStatus { read_at: Some(now), ..service(100) },
            own: shadow(100),
            stopping: false,
            params,
        };
        fixture.peers.set_members([1, 2].map(node).into_iter());
        fixture.peers.restore(&[KnownPeer { id: node(2), kind: Kind::Metadata }]);
        fixture.hear(1, shadow(100));
        fixture
    }

    pub fn with(setup: Setup) -> Fixture {
        let mut fixture = Fixture::new();
        setup(&mut fixture);
        fixture
    }

    pub fn view(&self) -> View<'_> {
        View {
            now: self.now,
            started: at(0),
            params: &self.params,
            term: &self.term,
            role: &self.role,
            leases: &self.leases,
            membership: &self.membership,
            peers: &self.peers,
            freshness: &self.freshness,
            checks: &self.checks,
            admin: &self.admin,
            legacy: &self.legacy,
            state_file: &self.state_file,
            service: &self.service,
            own: &self.own,
            stopping: self.stopping,
        }
    }

    pub fn wait(&mut self, millis: u64) {
        self.now = self.now + ms(millis);
    }

    pub fn hear(&mut self, from: u8, state: NodeState) {
        self.peers.get_mut(node(from)).unwrap().record(self.now, &message(state), ms(200));
    }

    pub fn promise_to(&mut self, to: u8) {
        self.leases.grant(self.now, node(to), LeaseRequest { incarnation: 1, term: 1, sent: self.now }, true).unwrap();
    }

    pub fn flag(&mut self, change: FlagChange) {
        self.admin.replace_flags(self.admin.flags_after(change, self.membership.ids()));
    }

    pub fn lose_state(&mut self) {
        self.freshness =
            Freshness::new(at(0), &self.params, &PersistentState { lost: true, ..PersistentState::default() });
    }

    pub fn lose_state_and_hear(&mut self, from: u8, state: NodeState) {
        self.lose_state();
        self.hear(from, state);
    }
}

pub fn at(millis: u64) -> Time {
    Time::ZERO + ms(millis)
}

pub fn node(number: u8) -> NodeId {
    ([192, 0, 2, number + 1], 9427).into()
}

pub fn members(numbers: &[u8]) -> Vec<Member> {
    numbers.iter().map(|&number| Member { host: format!("host{number}"), id: Some(node(number)) }).collect()
}

pub fn timeline(term: u64) -> Timeline {
    Timeline { term, tag: 0 }
}

/// Node 2's, which it began from the term before at `common_version`.
pub fn history(term: u64, common_version: u64) -> History {
    let parent = Ancestor { timeline: timeline(term - 1), common_version, served: true };
    let takeover = Takeover::new(node(2), Cause::Start, 0);
    History {
        term,
        timeline: timeline(term),
        served: true,
        ancestors: [Some(parent), None, None, None],
        takeover: Some(takeover),
        ..History::default()
    }
}

pub fn service(version: u64) -> ServiceStatus {
    ServiceStatus { server: shadow(version).server, steady: true, address_gone: true, ..ServiceStatus::default() }
}

/// Fit and ready, on the first timeline.
pub fn shadow(version: u64) -> NodeState {
    NodeState {
        priority: 100,
        server: Server { state: ServerState::Shadow, version: Some(version), ..Server::default() },
        timeline: timeline(1),
        readiness: Readiness::Ready,
        past_cold_start: true,
        settled: true,
        ..NodeState::default()
    }
}

pub fn message(state: NodeState) -> Message {
    Message {
        incarnation: 1,
        rival: Timeline::default(),
        term: 1,
        state,
        history: None,
        floor: FloorReport::default(),
        release: None,
        list_held: ConfigProgress::default(),
        list_stored: ConfigProgress::default(),
        body: Body::Update,
    }
}

pub fn timing() -> Timing {
    Timing {
        promise: ms(400),
        election_max: ms(600),
        heartbeat: ms(20),
        grace: ms(100),
        fence: None,
        max_lag: ms(5000),
        startup_wait: ms(10_000),
        hang_timeout: Some(ms(30_000)),
        check_period: ms(250),
        address_check_period: None,
        failback_delay: None,
    }
}
