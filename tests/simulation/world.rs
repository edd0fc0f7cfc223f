//! Simulated time, the network, and the queue of things about to happen.

use crate::account::Account;
use crate::checks::Checks;
use crate::host::{Host, Setup};
use leil_uraft::guard::policy::FenceVerb;
use leil_uraft::node::{Answer, Input, NodeId, PersistentState};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// True time, in microseconds. Each host reads it through its own drifting clock.
pub type Micros = u64;
pub const MS: Micros = 1000;
/// How often clients write and shadows replicate.
pub const DATA_TICK: Micros = 50 * MS;

/// `start` counts the starts of the host's daemon: what was meant for an earlier one is dropped.
pub enum Happening {
    Datagram {
        from: usize,
        bytes: Vec<u8>,
    },
    Input {
        start: u64,
        input: Input,
    },
    /// The state file reaches the disk.
    Stored {
        start: u64,
        persistent: Box<PersistentState>,
        /// The master's last version that the host had heard when the write began.
        heard: u64,
    },
    /// The daemon learns of that, which a frozen one does late.
    StoreEnded(Box<PersistentState>),
    VerbStep {
        run: u64,
        last: bool,
    },
    Probe {
        start: u64,
        with_version: bool,
    },
    /// The daemon runs its checks of the host.
    Checks {
        start: u64,
    },
    /// It asks the others at their client ports.
    Round {
        start: u64,
        earlier: Vec<Answer>,
    },
    FenceVerb {
        start: u64,
        run: u64,
        verb: FenceVerb,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Network {
    pub loss_percent: u8,
    pub duplicate_percent: u8,
    pub delay: Micros,
    /// Random extra delay, which reorders.
    pub jitter: Micros,
    /// Bit `to` of `cut[from]` drops that direction.
    pub cut: [u16; 16],
}

impl Network {
    pub fn passes(&self, from: usize, to: usize) -> bool {
        self.cut[from] >> to & 1 == 0
    }

    pub fn drop_incoming(&mut self, host: usize) {
        for row in &mut self.cut {
            *row |= 1 << host;
        }
    }

    pub fn isolate(&mut self, host: usize) {
        self.drop_incoming(host);
        self.cut[host] = u16::MAX;
    }
}

pub struct World {
    pub now: Micros,
    pub rng: fastrand::Rng,
    /// For writes and replication, so that one more message doesn't change every version in a transcript.
    pub data_rng: fastrand::Rng,
    pub hosts: Vec<Host>,
    pub network: Network,
    /// Clients are writing to whoever holds the address.
    pub busy: bool,
    /// How many clients have mounted so far.
    pub mounts: u32,
    pub checks: Checks,
    pub account: Account,
    pub transcript: Vec<(Micros, usize, String)>,
    tracing: bool,
    /// Time, order of scheduling, host and slot.
    queue: BinaryHeap<Reverse<(Micros, u64, usize, usize)>>,
    slots: Vec<Option<Happening>>,
    free_slots: Vec<usize>,
    scheduled: u64,
    next_data_tick: Micros,
}

pub fn is_tracing() -> bool {
    std::env::var_os("SIM_TRACE").is_some()
}

pub fn address(host: usize) -> NodeId {
    ([192, 0, 2, host as u8 + 1], 9427).into()
}

pub fn host_of(address: NodeId) -> usize {
    let std::net::IpAddr::V4(ip) = address.ip() else { unreachable!() };
    usize::from(ip.octets()[3]) - 1
}

impl World {
    /// No daemon runs yet.
    pub fn new(seed: u64, setups: Vec<Setup>) -> World {
        World {
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            data_rng: fastrand::Rng::with_seed(!seed),
            hosts: setups.into_iter().map(Host::new).collect(),
            network: Network { delay: 100, ..Network::default() },
            busy: true,
            mounts: 0,
            checks: Checks::default(),
            account: Account::default(),
            transcript: Vec::new(),
            tracing: is_tracing(),
            queue: BinaryHeap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            scheduled: 0,
            next_data_tick: 0,
        }
    }

    /// Adds to the transcript. Lines that begin with `*` are the simulator's own; the others are a node's log.
    pub fn note(&mut self, host: usize, text: impl Into<String>) {
        let text = text.into();
        if self.tracing {
            println!("{:10.3} ms  {host}: {text}", self.now as f64 / 1000.0);
        }
        self.transcript.push((self.now, host, text));
    }

    pub fn schedule(&mut self, delay: Micros, host: usize, happening: Happening) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(happening);
        self.scheduled += 1;
        self.queue.push(Reverse((self.now + delay, self.scheduled, host, slot)));
    }

    pub fn transmit(&mut self, from: usize, to: usize, bytes: Vec<u8>) {
        let network = &self.network;
        if !network.passes(from, to) || self.rng.u8(..100) < network.loss_percent {
            return;
        }
        let delay = network.delay;
        let jitter = network.jitter;
        if self.rng.u8(..100) < network.duplicate_percent {
            let late = self.rng.u64(..1000 * MS);
            self.schedule(late, to, Happening::Datagram { from, bytes: bytes.clone() });
        }
        let delay = delay + self.rng.u64(..=jitter);
        self.schedule(delay, to, Happening::Datagram { from, bytes });
    }

    pub fn run(&mut self, span: Micros) {
        let end = self.now + span;
        let mut steps_at_this_instant = 0;
        while self.checks.violation.is_none() {
            let queued = self.queue.peek().map_or(Micros::MAX, |Reverse((at, ..))| *at);
            let (timer, host) = self.hosts.iter().map(Host::next_timer).zip(0..).min().unwrap();
            let next = queued.min(timer).min(self.next_data_tick).max(self.now);
            if next > end {
                break;
            }
            steps_at_this_instant = if next == self.now { steps_at_this_instant + 1 } else { 0 };
            self.require(steps_at_this_instant < 100_000, || "a node spins".into());
            self.now = next;
            if timer <= next {
                self.timer_expired(host);
            } else if queued <= next {
                let Reverse((_, _, host, slot)) = self.queue.pop().unwrap();
                self.free_slots.push(slot);
                let happening = self.slots[slot].take().unwrap();
                self.happen(host, happening);
            } else {
                self.next_data_tick += DATA_TICK;
                self.write_and_replicate();
            }
        }
        self.now = self.now.max(end);
    }

    /// Returns whether `wanted` came true within `limit`.
    pub fn run_until(&mut self, limit: Micros, wanted: impl Fn(&World) -> bool) -> bool {
        let end = self.now + limit;
        while !wanted(self) && self.now < end && self.checks.violation.is_none() {
            self.run(5 * MS);
        }
        wanted(self)
    }

    pub fn holder(&self) -> Option<usize> {
        self.hosts.iter().position(|host| host.has_address)
    }

    /// The holder, if its server is a working master.
    pub fn master(&self) -> Option<usize> {
        self.holder().filter(|&host| self.hosts[host].server.is_working_master())
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.hosts.len()
    }
}
