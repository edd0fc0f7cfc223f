//! The simulator's own account of what clients were told, against which every new leader is judged.
//!
//! It never asks a node how fresh a leader must be. It sees only the writes, the versions that the master announces, and the disks.

use crate::copy::Data;
use crate::world::{DATA_TICK, MS, Micros, World};
use leil_uraft::node::{Message, Restart, ServerState};
use leil_uraft::time::micros;

/// How much longer than `URAFT_MAX_LAG` the lost writes may span when the master's version can't be read:
/// the time for its node to tell the others so, and for a slow disk to store that.
const UNREAD_ALLOWANCE: Micros = 7000 * MS;

/// The changes that one master acknowledged in one tick.
struct Write {
    writer: u64,
    version: u64,
    at: Micros,
}

#[derive(Default)]
pub struct Account {
    writes: Vec<Write>,
    /// The history of writes that clients may count on. `None` before the first master.
    live: Option<Data>,
    master: Option<usize>,
    /// The latest write of any master, by its writer and version, unless its ids have since been skipped.
    latest_ids: Option<(u64, u64)>,
    /// When the last master's server died, if its node has since given up restarting it. No client has written since.
    given_up_since: Option<Micros>,
    /// When a master's server that had lasted for `URAFT_MAX_LAG` last died, and when the present one was promoted.
    crashed_at: Micros,
    pub promoted_at: Micros,
    /// For each host, the master's versions and when it first heard them, in rising order.
    heard: [Vec<(Micros, u64)>; 16],
    /// For each host, the last of those versions when it wrote the state file that is now on its disk.
    on_disk: [u64; 16],
}

impl Account {
    pub fn promoted(&mut self, now: Micros, host: usize, data: &Data) {
        self.promoted_at = now;
        self.restrict_to(data);
        self.live = Some(data.clone());
        self.master = Some(host);
    }

    pub fn master_died(&mut self, now: Micros, max_lag: Micros) {
        if now >= self.promoted_at + max_lag || self.crashed_at == 0 {
            self.crashed_at = now;
        }
    }

    pub fn acknowledged(&mut self, now: Micros, host: usize, writer: u64, data: &Data) {
        self.latest_ids = Some((writer, data.version()));
        if self.master == Some(host) {
            self.given_up_since = None;
            self.writes.push(Write { writer, version: data.version(), at: now });
            self.live = Some(data.clone());
        }
    }

    pub fn ids_skipped(&mut self) {
        self.latest_ids = None;
    }

    pub fn delivered(&mut self, now: Micros, from: usize, to: usize, message: &Message) {
        let server = message.state.server;
        if matches!(message.state.restart, Some(Restart::Failed { .. })) {
            self.given_up_since = Some(self.crashed_at);
        }
        let is_master = self.master == Some(from) && matches!(server.state, ServerState::Master | ServerState::Alive);
        let Some(version) = server.version.filter(|_| is_master && message.state.readiness.has_leader()) else {
            return;
        };
        for host in [from, to] {
            if version > self.last_heard(host) {
                self.heard[host].push((now, version));
            }
        }
    }

    pub fn last_heard(&self, host: usize) -> u64 {
        self.heard[host].last().map_or(0, |&(_, version)| version)
    }

    pub fn stored(&mut self, host: usize, heard: u64) {
        self.on_disk[host] = heard.min(self.last_heard(host));
    }

    /// The host forgets the versions that it had not stored. It answers for the stored ones even if the file is damaged.
    pub fn restarted(&mut self, host: usize) {
        let on_disk = self.on_disk[host];
        self.heard[host].retain(|&(_, version)| version <= on_disk);
    }

    /// Writes that `data` lacks are given up, and count against no later master.
    fn restrict_to(&mut self, data: &Data) {
        let Some(live) = &mut self.live else { return };
        let shared = live.shared_with(data);
        live.truncate(shared);
        for (_, version) in self.heard.iter_mut().flatten() {
            *version = shared.min(*version);
        }
        self.on_disk = self.on_disk.map(|version| version.min(shared));
    }

    /// The highest version that `hearers` of the members had heard by `time`.
    fn common_knowledge(&self, members: &[usize], hearers: usize, time: Micros) -> u64 {
        let heard_by = |&host: &usize| self.heard[host].iter().rfind(|(at, _)| *at <= time).map_or(0, |heard| heard.1);
        let mut versions: Vec<_> = members.iter().map(heard_by).collect();
        versions.sort_unstable();
        versions[members.len() - hearers]
    }
}

impl World {
    /// Call when `host` gains a lease, and so the right to promote its server.
    pub fn check_new_leader(&mut self, host: usize) {
        let account = &self.account;
        let machine = &self.hosts[host];
        let Some(live) = &account.live else { return };
        let data = machine.server.data.clone();
        let shared = live.shared_with(&data);
        let missing =
            account.writes.iter().filter(|write| write.version > shared && live.has(write.writer, write.version));
        let missing: Vec<_> = missing.collect();
        if let Some(oldest) =
            missing.first().filter(|_| !self.checks.freshness_is_waived && !self.is_taken_on_trust(host))
        {
            let timings = || self.hosts.iter().map(|host| host.setup.timing);
            let max_lag = timings().map(|timing| micros(timing.max_lag)).max().unwrap() * 102 / 100;
            // A vote is good for one promise, and so is the first heartbeat after it.
            let election = 2 * timings().map(|timing| micros(timing.promise)).max().unwrap();
            let ended = account.given_up_since.unwrap_or(self.now);
            let members = self.members_of(host);
            // Half of the members have one in every majority. But one that has lost its file recalls only what a majority knew.
            let has_forgotten = members.iter().any(|&member| self.hosts[member].state_was_damaged);
            let hearers = if has_forgotten { members.len() / 2 + 1 } else { members.len().div_ceil(2) };
            let required = account.common_knowledge(&members, hearers, ended.saturating_sub(max_lag + election));
            let span = missing.len() as Micros * DATA_TICK;
            let age = (self.now - oldest.at) / MS;
            self.require(shared >= required && span <= max_lag + UNREAD_ALLOWANCE, || {
                format!("stale master: {host} lacks {} ms of writes, from {age} ms ago on; it has {shared}", span / MS)
            });
        }
        self.account.restrict_to(&data);
        if self.hosts[host].server.master_of.is_some() {
            self.account.promoted(self.now, host, &data);
        } else {
            self.account.master = None;
        }
    }

    /// Call before `master` acknowledges a write. Only our own daemon can hold clients.
    pub fn check_ids(&mut self, master: usize) {
        let machine = &self.hosts[master];
        let has_all = self.account.latest_ids.is_none_or(|(writer, version)| machine.server.data.has(writer, version));
        self.require(has_all || machine.daemon.is_none(), || format!("ids given twice: {master} has skipped none"));
    }

    /// With no marker and no state file, nothing tells a forked copy from a fresher one.
    fn is_taken_on_trust(&self, host: usize) -> bool {
        let machine = &self.hosts[host];
        let live = self.account.live.as_ref().unwrap();
        !self.has_markers()
            && machine.state_was_damaged
            && machine.server.data.version() > machine.server.data.shared_with(live)
    }
}
