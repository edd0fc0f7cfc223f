//! Metadata servers and their asynchronous replication.

use crate::copy::Data;
use crate::fitness::Flaw;
use crate::host::Host;
use crate::world::{Micros, World};
use leil_uraft::node::{Input, Outcome, ServerState, Timeline};
use leil_uraft::time::micros;

/// What a shadow is connected to while `send-changes` feeds it.
const NO_PROMOTION: u64 = 0;
const SKIP_TIME: Micros = 100_000;

#[derive(Default)]
pub struct Server {
    pub data: Data,
    /// What `restore` would install.
    pub staged: Option<Data>,
    pub running: bool,
    pub loaded: bool,
    /// The number of the promotion that made it master.
    pub master_of: Option<u64>,
    /// The version at that promotion. It has no earlier change to send to a shadow that lags.
    backlog_from: u64,
    /// The changes that it logged after `quick-stop` had told its final version.
    pub late_changes: u64,
    /// The host and promotion that it believes itself connected to.
    upstream: Option<(usize, u64)>,
    pub frozen: bool,
    /// It is frozen by work that the helper can see advance.
    pub dumping: bool,
    pub loading_until: Micros,
    /// Its connection delivers nothing.
    pub stalled: bool,
    /// It stays connected with nothing loaded, until it is restarted.
    pub download_is_cut: bool,
    /// It takes only so many changes a tick.
    pub pace: Option<u64>,
    pub keeps_dying: bool,
    /// It was master when it last stopped.
    pub ended_as_master: bool,
    /// The mounts that there were when it started.
    pub mounts: u32,
}

impl Server {
    pub fn stop(&mut self) {
        self.ended_as_master |= self.master_of.is_some();
        self.running = false;
        self.loaded = false;
        self.frozen = false;
        self.download_is_cut = false;
        self.master_of = None;
        self.upstream = None;
    }

    fn receive(&mut self, data: &Data) {
        if self.download_is_cut {
            return;
        }
        let mut sent = data.clone();
        sent.truncate(self.pace.map_or(u64::MAX, |pace| self.data.version() + pace));
        self.data.follow(&sent);
    }

    pub fn is_working_master(&self) -> bool {
        self.master_of.is_some() && !self.frozen
    }

    pub fn is_unresponsive(&self, now: Micros) -> bool {
        self.running && (self.frozen || now < self.loading_until)
    }

    pub fn role(&self) -> ServerState {
        match (self.master_of, self.upstream) {
            (Some(_), _) => ServerState::Master,
            (_, Some(_)) => ServerState::Shadow,
            _ => ServerState::Disconnected,
        }
    }
}

impl World {
    pub fn reaches(&self, one: usize, other: usize) -> bool {
        self.network.passes(one, other)
            && self.network.passes(other, one)
            && self.hosts[one].carrier
            && self.hosts[other].carrier
            && [one, other].iter().all(|&host| !self.has_flaw(host, Flaw::NoClientNetwork))
    }

    /// Shadows that get what `master` sends now.
    fn listeners(&self, master: usize) -> Vec<usize> {
        let link = self.hosts[master].server.master_of.map(|promotion| (master, promotion));
        let listens = |&host: &usize| {
            let server = &self.hosts[host].server;
            link.is_some() && server.upstream == link && !server.stalled && !server.is_unresponsive(self.now)
        };
        self.all()
            .filter(listens)
            .filter(|&host| self.hosts[master].has_address && self.reaches(host, master))
            .collect()
    }

    /// Shadows get the earlier changes before clients make more, so they always trail a busy master.
    pub fn write_and_replicate(&mut self) {
        let Some(master) = self.master() else { return };
        let data = self.hosts[master].server.data.clone();
        let (promotion, backlog_from) =
            (self.hosts[master].server.master_of.unwrap(), self.hosts[master].server.backlog_from);
        for host in self.all().filter(|&host| host != master) {
            let connects = self.reaches(host, master) && self.data_rng.u8(..4) == 0;
            let server = &mut self.hosts[host].server;
            let able =
                server.running && server.master_of.is_none() && !server.is_unresponsive(self.now) && !server.stalled;
            // A dead connection lasts a while before it times out.
            let free = server.upstream.is_none()
                || (server.upstream != Some((master, promotion)) && self.data_rng.u8(..8) == 0);
            if connects && able && free && !server.download_is_cut {
                if server.loaded && server.data.version() > data.version() && self.data_rng.bool() {
                    server.data.replay_onto(&data);
                } else if !server.loaded || !(backlog_from..=data.version()).contains(&server.data.version()) {
                    server.data = data.clone();
                    server.loaded = true;
                    server.late_changes = 0;
                }
                server.upstream = Some((master, promotion));
            }
        }
        for host in self.listeners(master) {
            self.hosts[host].server.receive(&data);
        }
        self.check_no_spliced_standby(master);
        self.recover(master);
        let is_held = self.hosts[master].daemon.as_ref().is_some_and(|daemon| daemon.holds_clients);
        self.checks.held_ticks += u64::from(is_held);
        if self.busy && !is_held && !self.has_flaw(master, Flaw::NoClientNetwork) {
            self.check_ids(master);
            self.hosts[master].server.data.extend_to(promotion, data.version() + self.data_rng.u64(1..10));
            self.account.acknowledged(self.now, master, promotion, &self.hosts[master].server.data);
            // As after a rotation of its log.
            let timeline = data.mark().timeline;
            if self.data_rng.u8(..100) == 0 && self.hosts[master].setup.has_watch && timeline != Timeline::default() {
                self.hosts[master].server.data.write_marker(promotion, timeline);
            }
        }
    }

    /// The `recover` verb.
    fn recover(&mut self, master: usize) {
        let Some(order) = self.hosts[master].daemon.as_ref().and_then(|daemon| daemon.node.recovery_order()) else {
            return;
        };
        let is_due = order.lost.is_none() || self.now >= self.account.promoted_at + SKIP_TIME;
        if is_due && self.hosts[master].is_awake() {
            if order.lost.is_some() {
                self.account.ids_skipped();
            }
            self.drive(master, |node, now| node.handle_recovery(now, None));
        }
    }

    /// One round of `send-changes`. A shadow takes what it is sent by its number alone, as from a master.
    pub fn send_changes(&mut self, host: usize) {
        let data = self.hosts[host].server.data.clone();
        for shadow in self.all().filter(|&shadow| shadow != host) {
            let connects = self.hosts[host].has_address && self.reaches(host, shadow) && self.data_rng.u8(..4) == 0;
            let server = &mut self.hosts[shadow].server;
            let able =
                server.loaded && server.master_of.is_none() && !server.is_unresponsive(self.now) && !server.stalled;
            if able
                && (connects || server.upstream == Some((host, NO_PROMOTION)))
                && server.data.version() <= data.version()
            {
                server.upstream = Some((host, NO_PROMOTION));
                server.receive(&data);
            }
        }
    }

    pub fn promote_server(&mut self, host: usize) {
        if self.hosts[host].server.master_of.is_none() {
            self.check_promotion(host);
            let server = &mut self.hosts[host].server;
            server.running = true;
            server.loaded = true;
            server.upstream = None;
            server.master_of = Some(self.checks.promotions);
            server.backlog_from = server.data.version();
            server.late_changes = 0;
            // Whatever it is made of, it is the filesystem now.
            server.data.spliced_at = None;
        }
    }

    /// Shadows in reach see the connection close. What was not yet sent is lost.
    pub fn stop_server(&mut self, host: usize) {
        for shadow in self.listeners(host) {
            self.hosts[shadow].server.upstream = None;
        }
        if self.hosts[host].server.master_of.is_some() {
            self.account.master_died(self.now, micros(self.hosts[host].setup.timing.max_lag));
        }
        self.hosts[host].server.stop();
        if self.hosts[host].setup.has_watch {
            self.tell(host, 5000, Input::ServerChanged);
        }
    }

    pub fn restart_server(&mut self, host: usize) {
        self.stop_server(host);
        let machine = &mut self.hosts[host];
        machine.server.ended_as_master = false;
        machine.server.mounts = self.mounts;
        machine.server.running = !machine.server.keeps_dying && machine.setup.kind == leil_uraft::node::Kind::Metadata;
    }

    pub fn quick_stop(&mut self, host: usize) -> Outcome {
        let listeners = self.listeners(host);
        let data = self.hosts[host].server.data.clone();
        let connected = self.hosts.iter().any(|other| other.server.upstream.is_some_and(|(master, _)| master == host));
        if !connected || !self.hosts[host].server.is_working_master() {
            return Outcome::Failure;
        }
        for shadow in listeners {
            self.hosts[shadow].server.data.follow(&data);
        }
        let Host { server, setup, .. } = &mut self.hosts[host];
        server.late_changes = if setup.has_watch { self.data_rng.u64(..8).saturating_sub(5) } else { 0 };
        server.data.extend_to(server.master_of.unwrap(), data.version() + server.late_changes);
        self.stop_server(host);
        Outcome::Success { version: Some(data.version()) }
    }

    pub fn close_stale_connection(&mut self, host: usize) {
        self.hosts[host].server.upstream = None;
    }
}
