//! Three nodes' `LeaseBook`, under any policy of asking and granting.
//!
//! A message stays deliverable for ever, which covers loss, delay, duplication and reordering.
//! A node takes the address the instant it has a lease, and keeps it for the whole fence time.

use crate::search::{Model, address};
use leil_uraft::node::{LeaseBook, LeaseRequest, RuntimeState};
use leil_uraft::time::{Time, ms};
use std::time::Duration;

const FENCE: Duration = ms(100);
const PROMISE_TICKS: u64 = 2;
const PROMISE: Duration = ms(100 * PROMISE_TICKS);
/// Microseconds per tick on each node's clock: the extremes that the guarantee allows.
const TICK: [u64; 3] = [99_000, 101_000, 101_000];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Message {
    Request { from: usize, request: LeaseRequest },
    Promise { from: usize, to: usize, request: LeaseRequest },
    Release { from: usize, start: u64, term: u64 },
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Tick,
    Solicit {
        node: usize,
        term: u64,
    },
    Deliver {
        to: usize,
        message: Message,
    },
    Resign(usize),
    /// The address goes before the fence time is up.
    FenceEarly(usize),
    Restart {
        node: usize,
        keeps_note: bool,
    },
}

#[derive(Clone, Hash)]
struct Host {
    leases: LeaseBook,
    address_until: Option<Time>,
}

#[derive(Clone, Hash)]
pub struct Cluster {
    tick: u64,
    hosts: [Host; 3],
    /// Sorted.
    sent: Vec<Message>,
    left: Bounds,
}

/// How many of each event one path may have.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Bounds {
    ticks: u8,
    requests: u8,
    resignations: u8,
    restarts: u8,
}

pub fn bounds(deep: bool) -> Vec<Bounds> {
    let tables = if deep {
        [[1, 3, 1, 1], [3, 3, 1, 0], [0, 4, 2, 1], [3, 2, 2, 2]]
    } else {
        [[0, 3, 2, 0], [0, 3, 1, 1], [2, 3, 0, 0], [3, 2, 1, 1]]
    };
    tables.map(|[ticks, requests, resignations, restarts]| Bounds { ticks, requests, resignations, restarts }).into()
}

impl Cluster {
    pub fn new(bounds: Bounds) -> Cluster {
        let host = |node| Host { leases: start(Time::ZERO, node, 0, RuntimeState::default()), address_until: None };
        Cluster {
            // A node promises nothing for a while after it starts. Begin when that is over.
            tick: PROMISE_TICKS + 1,
            hosts: [0, 1, 2].map(host),
            sent: Vec::new(),
            left: bounds,
        }
    }

    fn clock(&self, node: usize) -> Time {
        Time::from_micros(self.tick * TICK[node])
    }

    fn send(&mut self, message: Message) {
        if let Err(place) = self.sent.binary_search(&message) {
            self.sent.insert(place, message);
        }
    }

    fn lease_end(&self, node: usize) -> Option<Time> {
        let lease = self.hosts[node].leases.lease(&[0, 1, 2].map(address), 2)?;
        (self.clock(node) < lease.until).then_some(lease.until)
    }

    fn deliver(&mut self, to: usize, message: Message) {
        let now = self.clock(to);
        let host = &mut self.hosts[to];
        match message {
            Message::Request { from, request } => {
                if host.leases.grant(now, address(from), request, host.address_until.is_none()).is_ok() {
                    self.send(Message::Promise { from: to, to: from, request });
                }
            }
            Message::Promise { from, request, .. } => _ = host.leases.count(now, address(from), request, PROMISE),
            Message::Release { from, start, term } => _ = host.leases.accept_release(address(from), start, term),
        }
    }

    /// What the guard and the daemon do without being asked.
    fn settle(&mut self, node: usize) {
        let now = self.clock(node);
        let lease_end = self.lease_end(node);
        let host = &mut self.hosts[node];
        host.address_until = host.address_until.max(lease_end.map(|end| end + FENCE)).filter(|&end| now < end);
        if let Some(term) = host.leases.release(host.address_until.is_none()) {
            let start = host.leases.incarnation();
            self.send(Message::Release { from: node, start, term });
        }
    }
}

fn start(now: Time, node: usize, number: u64, runtime: RuntimeState) -> LeaseBook {
    LeaseBook::new(now, address(node), number, PROMISE, Some(FENCE), runtime)
}

impl Model for Cluster {
    type Step = Step;

    fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        let begun = !self.sent.is_empty();
        steps.extend((begun && self.left.ticks > 0).then_some(Step::Tick));
        for node in 0..3 {
            let asked = self.sent.iter().any(|sent| matches!(sent, Message::Request { from, .. } if *from == node));
            // Two candidates are enough for two holders. A third would only take promises away from them.
            if node < 2 && self.left.requests > 0 {
                steps.extend((1..=1 + u64::from(asked)).map(|term| Step::Solicit { node, term }));
            }
            if begun && self.left.restarts > 0 {
                steps.extend([false, true].map(|keeps_note| Step::Restart { node, keeps_note }));
            }
            steps.extend((asked && self.left.resignations > 0).then_some(Step::Resign(node)));
            let fencing = self.hosts[node].address_until.is_some() && self.lease_end(node).is_none();
            steps.extend(fencing.then_some(Step::FenceEarly(node)));
            let is_for_node = |message: &&Message| match **message {
                Message::Request { from, .. } | Message::Release { from, .. } => from != node,
                Message::Promise { to, .. } => to == node,
            };
            steps.extend(self.sent.iter().filter(is_for_node).map(|&message| Step::Deliver { to: node, message }));
        }
        steps
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Tick => {
                self.tick += 1;
                self.left.ticks -= 1;
            }
            Step::Solicit { node, term } => {
                let now = self.clock(node);
                if let Some(request) = self.hosts[node].leases.request(now, term) {
                    self.left.requests -= 1;
                    self.send(Message::Request { from: node, request });
                }
            }
            Step::Deliver { to, message } => self.deliver(to, message),
            Step::Resign(node) => {
                self.left.resignations -= 1;
                self.hosts[node].leases.resign();
            }
            Step::FenceEarly(node) => self.hosts[node].address_until = None,
            Step::Restart { node, keeps_note } => {
                self.left.restarts -= 1;
                let old = &self.hosts[node].leases;
                let runtime = if keeps_note { old.runtime_state() } else { RuntimeState::default() };
                self.hosts[node].leases = start(self.clock(node), node, old.incarnation() + 1, runtime);
            }
        }
        for node in 0..3 {
            self.settle(node);
        }
    }

    fn violation(&self) -> Option<&'static str> {
        (self.hosts.iter().filter(|host| host.address_until.is_some()).count() > 1).then_some("two holders")
    }
}
