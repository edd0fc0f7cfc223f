//! A node's parts in a plain situation, for the tables of cases in the unit tests.

use super::copy::freshness::Freshness;
use super::election::role::Leaderless;
use super::status::ServiceStatus;
use super::*;
use std::ops::{Deref, DerefMut};

pub type Setup = fn(&mut Fixture);

/// Node 0 of three. Node 2 led and has just vanished. Nodes 0 and 1 are ready, each at version 100.
pub struct Fixture(pub Election);

impl Deref for Fixture {
    type Target = Election;

    fn deref(&self) -> &Election {
        &self.0
    }
}

impl DerefMut for Fixture {
    fn deref_mut(&mut self) -> &mut Election {
        &mut self.0
    }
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
        let peers = vec![KnownPeer { id: node(2), kind: Kind::Metadata }];
        let stored =
            PersistentState { history: history(1, 0), timeline: timeline(1), peers, ..PersistentState::default() };
        let mut fixture = Fixture(Election::new(at(0), 0, params, RuntimeState::default(), stored));
        let leaderless =
            Leaderless { since: now, former_leader: Some(node(2)), ready_since: Some(now), ..Leaderless::default() };
        (fixture.now, fixture.role) = (now, Role::Leaderless(leaderless));
        (fixture.service, fixture.own) = (ServiceStatus { read_at: Some(now), ..service(100) }, shadow(100));
        fixture.hear(1, shadow(100));
        fixture
    }

    pub fn with(setup: Setup) -> Fixture {
        let mut fixture = Fixture::new();
        setup(&mut fixture);
        fixture
    }

    pub fn wait(&mut self, millis: u64) {
        self.0.now = self.0.now + ms(millis);
    }

    pub fn hear(&mut self, from: u8, state: NodeState) {
        self.0.peers.get_mut(node(from)).unwrap().record(self.0.now, &message(state), ms(200));
    }

    pub fn promise_to(&mut self, to: u8) {
        self.0
            .leases
            .grant(self.0.now, node(to), LeaseRequest { incarnation: 1, term: 1, sent: self.0.now }, true)
            .unwrap();
    }

    pub fn flag(&mut self, change: FlagChange) {
        self.0.admin.replace_flags(self.0.admin.flags_after(change, self.0.membership.ids()));
    }

    pub fn lose_state(&mut self) {
        self.0.freshness =
            Freshness::new(at(0), &self.0.params, &PersistentState { lost: true, ..PersistentState::default() });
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
        list_held: ListProgress::default(),
        list_stored: ListProgress::default(),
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
