//! Disks, health checks and client networks that fail, and the schedules for what the master does about it.

use crate::clusters::{cluster, established, shadows};
use crate::host::Setup;
use crate::world::{Happening, MS, Micros, World};
use leil_uraft::node::{Disk, Finding, HealthCheck, Input, Kind};
use leil_uraft::time::ms;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    FullDisk,
    FailingCheck,
    /// Heartbeats travel another way, and pass.
    NoClientNetwork,
    /// It drops the client port.
    Firewall,
    /// It keeps this host from the others' client ports.
    OutboundFirewall,
    NoChunkservers,
    /// Its server has a second set of them.
    OtherSettings,
}

/// Those that make a node degraded at once, whether or not it is master.
pub const DEGRADING: [Flaw; 4] = [Flaw::FullDisk, Flaw::FailingCheck, Flaw::NoClientNetwork, Flaw::Firewall];

impl World {
    pub fn has_flaw(&self, host: usize, flaw: Flaw) -> bool {
        self.hosts[host].flaws.contains(&flaw)
    }

    pub fn disk(&self, host: usize) -> Option<Disk> {
        self.has_flaw(host, Flaw::FullDisk).then_some(Disk::Full)
    }

    /// Its node finds out as late as the real checks may.
    pub fn set_flaw(&mut self, host: usize, flaw: Flaw, present: bool) {
        if self.has_flaw(host, flaw) == present {
            return;
        }
        self.note(host, format!("* {flaw:?}: {present}"));
        self.hosts[host].flaws.retain(|&other| other != flaw);
        self.hosts[host].flaws.extend(present.then_some(flaw));
        let delay = self.rng.u64(..1000);
        self.look_for_flaws(host, delay * MS);
    }

    pub fn look_for_flaws(&mut self, host: usize, delay: Micros) {
        self.schedule(delay, host, Happening::Checks { start: self.hosts[host].starts });
    }

    pub fn report_flaws(&mut self, host: usize) {
        if self.hosts[host].setup.kind == Kind::Elector {
            return;
        }
        let fails = self.has_flaw(host, Flaw::FailingCheck);
        let check = if fails { HealthCheck::Failed("no cable".into()) } else { HealthCheck::Passed };
        self.drive(host, |node, now| node.handle_finding(now, Finding::HealthCheck(check)));
        let settings = self.settings(host);
        self.drive(host, |node, now| node.handle_finding(now, Finding::Settings(settings)));
        self.tell(host, 0, Input::ServerChanged);
    }
}

/// Only `watch` tells of disks. The lag is the default, within which a cut must be found.
pub fn watched_cluster(rng: &mut fastrand::Rng) -> Vec<Setup> {
    let mut setups = cluster(rng, 3);
    for setup in &mut setups {
        setup.has_watch = true;
        setup.timing.max_lag = ms(5000);
    }
    setups
}

/// The master has a flaw, and so have some shadows, but not all. It must move to one without, and only once.
pub fn flawed_master(rng: &mut fastrand::Rng) -> World {
    let setups = watched_cluster(rng);
    let (mut world, master) = established(rng, setups);
    let flaw = world.record_fault(master, rng.choice(DEGRADING).unwrap());
    let mut others = shadows(&world, master);
    rng.shuffle(&mut others);
    for &host in &others[1..] {
        world.set_flaw(host, flaw, rng.bool());
    }
    world.set_flaw(master, flaw, true);
    world.checks.faults += 1;
    world.checks.hands_over = (flaw != Flaw::NoClientNetwork).then_some(master);
    let promotions = world.checks.promotions;
    let moved = world.run_until(7000 * MS, |world| world.master().is_some_and(|now| !world.has_flaw(now, flaw)));
    world.require(moved, || "a flawed master stays".into());
    world.run(1500 * MS);
    world.require(world.checks.promotions == promotions + 1, || "a needless second move".into());
    world
}

/// All have the same flaw at once and lose it at once, or only shadows have it. The master must stay.
pub fn shared_flaw(rng: &mut fastrand::Rng) -> World {
    let setups = watched_cluster(rng);
    let (mut world, master) = established(rng, setups);
    let flaw = world.record_fault(master, rng.choice(DEGRADING).unwrap());
    let hosts = if rng.u8(..4) == 0 { shadows(&world, master) } else { world.all().collect() };
    let losses = world.checks.address_losses;
    for present in [true, false] {
        for &host in &hosts {
            world.set_flaw(host, flaw, present);
        }
        world.checks.faults += 1;
        world.run(if present { 6000 * MS } else { 2500 * MS });
    }
    world.require(world.checks.address_losses == losses, || "a needless move, with no node better off".into());
    world
}

/// Every node's check fails again and again, out of step. The master may try each node once, and no more.
pub fn flapping_checks(rng: &mut fastrand::Rng) -> World {
    let setups = watched_cluster(rng).into_iter().take(3).map(|setup| Setup { kind: Kind::Metadata, ..setup });
    let (mut world, _) = established(rng, setups.collect());
    let promotions = world.checks.promotions;
    let phases = [0, 4, 8];
    for second in 0..36 {
        for (host, phase) in phases.into_iter().enumerate() {
            world.set_flaw(host, Flaw::FailingCheck, second >= phase && (second - phase) % 12 < 6);
        }
        world.checks.faults += 1;
        world.run(1000 * MS);
    }
    let moves = world.checks.promotions - promotions;
    world.require(moves <= 2, || format!("the master bounces, {moves} times"));
    world
}

/// The node of the highest priority is lost and returns. It gets the master back in time, but not early.
pub fn failback(rng: &mut fastrand::Rng) -> World {
    let mut setups = watched_cluster(rng);
    let favourite = setups.iter().position(|setup| setup.kind == Kind::Metadata).unwrap();
    for (host, setup) in setups.iter_mut().enumerate() {
        setup.priority = if host == favourite { 200 } else { 100 };
        setup.timing.failback_delay = Some(ms(2000));
    }
    let (mut world, _) = established(rng, setups);
    world.power_off(favourite);
    world.checks.faults += 1;
    world.run_until(3000 * MS, |world| world.master().is_some());
    world.checks.hands_over = world.master();
    world.boot(favourite);
    let is_early = world.run_until(1950 * MS, |world| world.master() == Some(favourite));
    let is_back = world.run_until(3000 * MS, |world| world.master() == Some(favourite));
    world.require(is_back && !is_early, || format!("failback: early {is_early}, at all {is_back}"));
    world
}
