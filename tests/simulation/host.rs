//! One machine, and the daemon on it.

use crate::data::Server;
use crate::fitness::Flaw;
use crate::guard::Guards;
use crate::helper::Helper;
use crate::legacy_peer::LegacyPeer;
use crate::world::{Happening, MS, Micros, World, address, host_of};
use leil_uraft::guard::Order;
use leil_uraft::node::{
    Event, Input, Kind, Member, Node, Output, Packet, Params, PersistentState, Progress, RuntimeState, Timing,
};
use leil_uraft::report::{self, Snapshot};
use leil_uraft::time::{Time, ms};
use leil_uraft::wire::Wire;

const MILLION: u64 = 1_000_000;
const SOCKET_BUFFER_DATAGRAMS: usize = 64;

#[derive(Clone, Copy)]
pub struct Setup {
    pub kind: Kind,
    pub timing: Timing,
    pub priority: u32,
    /// The daemon keeps a connection to its server, rather than polling it through the helper.
    pub has_watch: bool,
    /// The floating IP is a route that no interface shows, as in a cloud.
    pub routed: bool,
    /// Clock ticks per million true ones.
    pub clock_rate: u64,
    /// Runs this release of upstream's daemon instead of ours.
    pub upstream: Option<Upstream>,
    /// A bit for each host that its configuration file lists.
    pub listed: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upstream {
    V4,
    V5,
}

impl Default for Setup {
    fn default() -> Setup {
        let config = leil_uraft::config::Config::parse("sim.cfg".as_ref(), "URAFT_NODE_ADDRESS = a", &[]).unwrap();
        let timing = config.timing();
        Setup {
            kind: Kind::Metadata,
            timing,
            priority: 100,
            has_watch: true,
            routed: false,
            clock_rate: MILLION,
            upstream: None,
            listed: u16::MAX,
        }
    }
}

pub struct Daemon {
    pub node: Node,
    pub holds_clients: bool,
    wire: Wire,
    /// While it is frozen: what has piled up for it.
    backlog: Option<Vec<Happening>>,
}

pub struct Host {
    pub setup: Setup,
    pub daemon: Option<Daemon>,
    pub legacy: Option<LegacyPeer>,
    pub starts: u64,
    wake: Micros,
    pub has_address: bool,
    pub carrier: bool,
    pub flaws: Vec<Flaw>,
    /// The host that each host's name resolves to here.
    pub names: [usize; 16],
    pub guards: Guards,
    pub helper: Helper,
    pub server: Server,
    /// The runtime file, which a reboot loses.
    pub runtime: RuntimeState,
    /// The state file as it is on disk.
    pub persistent: PersistentState,
    /// What the daemon last asked to have stored.
    pub intended: PersistentState,
    pub state_was_damaged: bool,
    had_lease: bool,
    pub disk_delay: Micros,
    pub state_disk_is_full: bool,
    /// The write that is to be tried again.
    pub unwritten: Option<Happening>,
    disk_free_at: Micros,
}

impl Host {
    pub fn new(setup: Setup) -> Host {
        Host {
            setup,
            daemon: None,
            legacy: None,
            starts: 0,
            wake: Micros::MAX,
            has_address: false,
            carrier: true,
            flaws: Vec::new(),
            names: std::array::from_fn(|host| host),
            guards: Guards::default(),
            helper: Helper::default(),
            server: Server::default(),
            runtime: RuntimeState::default(),
            persistent: PersistentState::default(),
            intended: PersistentState::default(),
            state_was_damaged: false,
            had_lease: false,
            disk_delay: 5 * MS,
            state_disk_is_full: false,
            unwritten: None,
            disk_free_at: 0,
        }
    }

    pub fn clock(&self, now: Micros) -> Time {
        Time::from_micros(now * self.setup.clock_rate / MILLION) + ms(5000)
    }

    /// The first true instant at which this host's clock shows `time`.
    pub fn true_time(&self, time: Time) -> Micros {
        let ticks = (time - ms(5000)).as_micros();
        ticks.checked_mul(MILLION).map_or(Micros::MAX, |scaled| scaled.div_ceil(self.setup.clock_rate))
    }

    pub fn is_awake(&self) -> bool {
        self.daemon.as_ref().is_some_and(|daemon| daemon.backlog.is_none())
    }

    pub fn next_timer(&self) -> Micros {
        self.wake.min(self.guards.next_timer()).min(self.legacy.as_ref().map_or(Micros::MAX, LegacyPeer::next_tick))
    }
}

impl World {
    /// Boots the server too, if it is down.
    pub fn boot(&mut self, host: usize) {
        if self.hosts[host].setup.kind == Kind::Metadata && !self.hosts[host].server.running {
            self.restart_server(host);
        }
        self.start_daemon(host);
    }

    pub fn boot_all(&mut self) {
        for host in self.all() {
            self.boot(host);
        }
    }

    pub fn start_daemon(&mut self, host: usize) {
        // A daemon that starts tries to write its state file.
        self.hosts[host].runtime.state_is_out_of_date |=
            self.hosts[host].state_disk_is_full && self.hosts[host].daemon.is_none();
        let Host { setup, runtime, .. } = self.hosts[host];
        if self.hosts[host].daemon.is_some() || self.hosts[host].legacy.is_some() {
            return;
        }
        self.note(host, "* daemon starts");
        self.hosts[host].starts += 1;
        // A node that could not store what it heard still answers for it.
        if !self.hosts[host].runtime.state_is_out_of_date {
            self.account.restarted(host);
        }
        if let Some(upstream) = setup.upstream {
            self.hosts[host].legacy = Some(LegacyPeer::new(self.now, upstream, &setup.timing));
            return;
        }
        let params = self.params(host);
        let mut nonces = self.rng.fork();
        let wire = Wire::new(Vec::new(), Box::new(move || nonces.u64(..)));
        let now = self.hosts[host].clock(self.now);
        let node = Node::new(now, self.rng.fork(), params, runtime, self.hosts[host].persistent.clone());
        self.hosts[host].daemon = Some(Daemon { node, holds_clients: false, wire, backlog: None });
        self.hosts[host].intended = self.hosts[host].persistent.clone();
        if setup.kind != Kind::Elector {
            self.start_guard(host);
        }
        self.look_for_flaws(host, 0);
        self.schedule(0, host, Happening::Round { start: self.hosts[host].starts, earlier: Vec::new() });
        self.carry_out(host);
    }

    fn params(&self, host: usize) -> Params {
        let setup = self.hosts[host].setup;
        Params {
            me: address(host),
            name: format!("host{host}"),
            members: self
                .file_list(host)
                .into_iter()
                .map(|id| Member { host: format!("host{id}"), id: Some(address(self.hosts[host].names[id])) })
                .collect(),
            kind: setup.kind,
            priority: setup.priority,
            floating_ips: vec!["192.0.2.100".into()],
            resolved_floating_ips: Some(vec![[192, 0, 2, 100].into()]),
            refreshes_sessions: true,
            speaks_legacy: true,
            timing: setup.timing,
        }
    }

    pub fn move_name(&mut self, host: usize, name: usize, to: usize) {
        self.hosts[host].names[name] = if host == name { name } else { to };
        let params = self.params(host);
        self.drive(host, |node, now| node.handle_params(now, params));
    }

    pub fn kill_daemon(&mut self, host: usize) {
        if self.hosts[host].legacy.take().is_some() {
            // Upstream's unit runs `demote` after any stop.
            self.drop_address(host);
            self.restart_server(host);
        } else if self.hosts[host].daemon.take().is_some() {
            self.hosts[host].wake = Micros::MAX;
            self.orphan_guard(host);
        }
        self.note(host, "* daemon ends");
    }

    pub fn power_off(&mut self, host: usize) {
        self.note(host, "* host vanishes");
        self.drop_address(host);
        let machine = &mut self.hosts[host];
        machine.daemon = None;
        machine.legacy = None;
        machine.wake = Micros::MAX;
        machine.runtime = RuntimeState::default();
        machine.guards.vanish();
        machine.helper.running = None;
        machine.server.stop();
    }

    pub fn freeze_daemon(&mut self, host: usize) {
        if let Some(daemon) = &mut self.hosts[host].daemon {
            daemon.backlog.get_or_insert_default();
            self.hosts[host].wake = Micros::MAX;
            self.note(host, "* daemon freezes");
        }
    }

    pub fn thaw_daemon(&mut self, host: usize) {
        if let Some(backlog) = self.hosts[host].daemon.as_mut().and_then(|daemon| daemon.backlog.take()) {
            self.note(host, "* daemon thaws");
            for happening in backlog {
                self.happen(host, happening);
            }
            self.drive(host, Node::handle_timeout);
        }
    }

    pub fn tell(&mut self, host: usize, delay: Micros, input: Input) {
        self.schedule(delay, host, Happening::Input { start: self.hosts[host].starts, input });
    }

    /// Calls into the node, if its daemon runs.
    pub fn drive<T>(&mut self, host: usize, call: impl FnOnce(&mut Node, Time) -> T) -> Option<T> {
        let now = self.hosts[host].clock(self.now);
        let result = call(&mut self.hosts[host].daemon.as_mut().filter(|daemon| daemon.backlog.is_none())?.node, now);
        self.carry_out(host);
        Some(result)
    }

    pub fn snapshot(&mut self, host: usize) -> Option<Snapshot> {
        self.drive(host, Node::handle_timeout);
        self.drive(host, |node, _| report::snapshot(node.election()))
    }

    pub fn timer_expired(&mut self, host: usize) {
        if self.hosts[host].guards.next_timer() <= self.now {
            self.run_guards(host);
        } else if self.hosts[host].legacy.is_some() {
            self.legacy_tick(host);
        } else {
            self.drive(host, Node::handle_timeout);
        }
    }

    pub fn happen(&mut self, host: usize, happening: Happening) {
        let machine = &mut self.hosts[host];
        let runs = machine.daemon.is_some();
        let backlog = machine.daemon.as_mut().and_then(|daemon| daemon.backlog.as_mut());
        match (happening, backlog) {
            (Happening::Datagram { .. }, Some(backlog)) if backlog.len() >= SOCKET_BUFFER_DATAGRAMS => {}
            (
                waiting @ (Happening::Datagram { .. }
                | Happening::Input { .. }
                | Happening::Checks { .. }
                | Happening::Round { .. }
                | Happening::StoreEnded(_)),
                Some(backlog),
            ) => backlog.push(waiting),
            (Happening::Datagram { from, bytes }, _) if machine.legacy.is_some() => {
                self.legacy_receive(host, from, &bytes)
            }
            (Happening::Datagram { from, bytes }, _) => self.receive(host, from, &bytes),
            (Happening::Input { start, input }, _) if start == machine.starts => {
                self.drive(host, |node, now| node.handle_input(now, input));
            }
            (Happening::Probe { start, with_version }, _) if start == machine.starts => {
                self.answer_probe(host, with_version)
            }
            (Happening::Checks { start }, _) if start == machine.starts => self.report_flaws(host),
            (Happening::Round { start, earlier }, _) if start == machine.starts => self.ask_members(host, &earlier),
            (
                Happening::Input { .. } | Happening::Probe { .. } | Happening::Checks { .. } | Happening::Round { .. },
                _,
            ) => {}
            (Happening::Stored { start, heard, .. }, _) if machine.state_disk_is_full => {
                let persistent = Box::new(machine.intended.clone());
                machine.unwritten = Some(Happening::Stored { start, persistent, heard });
            }
            (Happening::Stored { start, persistent, heard }, _) if runs && start == machine.starts => {
                machine.persistent = (*persistent).clone();
                self.account.stored(host, heard);
                self.happen(host, Happening::StoreEnded(persistent));
            }
            (Happening::Stored { .. }, _) => {}
            (Happening::StoreEnded(persistent), _) => {
                _ = self.drive(host, |node, now| node.handle_stored(now, &persistent))
            }
            (Happening::VerbStep { run, last }, _) => self.verb_step(host, run, last),
            (Happening::FenceVerb { start, run, verb }, _) => self.fence_verb_ends(host, start, run, verb),
        }
    }

    fn receive(&mut self, host: usize, from: usize, bytes: &[u8]) {
        let now = self.hosts[host].clock(self.now);
        let sender = address(from);
        let Some(daemon) = &mut self.hosts[host].daemon else { return };
        let received = daemon.wire.receive(now, sender, bytes);
        if received.greet {
            let greeting = daemon.wire.greeting(now, sender, bytes).unwrap().to_vec();
            self.transmit(host, from, greeting);
        }
        if received.new_session {
            self.drive(host, |node, now| node.handle_new_session(now, sender));
        }
        if let Some(packet) = received.packet {
            if let Packet::Native(message) = &packet {
                self.account.delivered(self.now, from, host, message);
            }
            self.drive(host, |node, now| node.handle_packet(now, sender, packet));
        }
    }

    fn carry_out(&mut self, host: usize) {
        let machine = &mut self.hosts[host];
        let now = machine.clock(self.now);
        let Daemon { node, holds_clients, .. } = machine.daemon.as_mut().unwrap();
        let lease = node.lease();
        *holds_clients = node.holds_clients() || (*holds_clients && lease.is_none() && machine.has_address);
        let deadline = node.poll_deadline();
        let stopped = node.has_stopped();
        let invariants = node.check_invariants();
        machine.wake = machine.true_time(deadline);
        if !std::mem::replace(&mut machine.had_lease, lease.is_some()) && lease.is_some() {
            self.check_new_leader(host);
        }
        self.require(invariants.is_ok(), || format!("node {host} breaks an invariant: {invariants:?}"));
        self.arm_guard(host, lease);
        let mut acknowledged = false;
        while let Some(output) = self.hosts[host].daemon.as_mut().unwrap().node.poll_output() {
            let machine = &mut self.hosts[host];
            match output {
                Output::WriteRuntime(runtime) => machine.runtime = runtime,
                Output::Contacts(nodes) => machine.daemon.as_mut().unwrap().wire.set_peers(&nodes),
                Output::Store(persistent) => {
                    machine.intended = (*persistent).clone();
                    machine.disk_free_at = machine.disk_free_at.max(self.now + machine.disk_delay);
                    let delay = machine.disk_free_at - self.now;
                    let start = machine.starts;
                    self.schedule(
                        delay,
                        host,
                        Happening::Stored { start, persistent, heard: self.account.last_heard(host) },
                    );
                }
                Output::Send { to, packet } => {
                    let bytes = machine.daemon.as_mut().unwrap().wire.encode(now, to, &packet).map(<[u8]>::to_vec);
                    if let Some(bytes) = bytes {
                        self.transmit(host, host_of(to), bytes);
                    }
                }
                Output::Run(verb) => self.start_verb(host, verb),
                Output::Probe { with_version } => self.start_probe(host, with_version),
                Output::Hold { generation } => self.order_guard(host, Order::Hold { generation }),
                Output::OffInterface => self.order_guard(host, Order::OffInterface),
                Output::KillVerb => self.kill_verb(host),
                Output::Fence { generation } => self.order_guard(host, Order::Fence { generation }),
                Output::CloseStaleConnections => self.close_stale_connection(host),
                Output::CloseServedConnections => {}
                Output::Event(Event::Version(_)) => {}
                Output::Event(event) => {
                    acknowledged |= matches!(event, Event::ChangeEnded { result: Progress::Done, .. });
                    self.note(host, event.to_string());
                }
            }
        }
        if acknowledged {
            self.record_acknowledged_list(host);
        }
        if stopped {
            self.hosts[host].persistent = self.hosts[host].intended.clone();
            self.kill_daemon(host);
        }
    }
}
