//! Servers whose settings differ, and the schedules for who then counts as ready.

use crate::clusters::{established, shadows};
use crate::fitness::{Flaw, watched_cluster};
use crate::world::{MS, World};
use leil_uraft::node::{AdminRequest, Settings};

impl World {
    /// Only `watch` tells them.
    pub fn settings(&self, host: usize) -> Option<Settings> {
        let mut settings = Settings::default();
        settings.digests[0] = if self.has_flaw(host, Flaw::OtherSettings) { 0xbbbb } else { 0xaaaa };
        self.hosts[host].setup.has_watch.then_some(settings)
    }
}

/// Fewer than half of the servers have other settings, and a shadow is left that has not. None of those is ready or is
/// handed over to. One may be elected for its changes when the master's host is lost, and must then give way.
pub fn shadows_differ(rng: &mut fastrand::Rng) -> World {
    let setups = watched_cluster(rng);
    let (mut world, master) = established(rng, setups);
    let mut odd = shadows(&world, master);
    rng.shuffle(&mut odd);
    odd.truncate(odd.len() / 2);
    for &host in &odd {
        world.set_flaw(host, Flaw::OtherSettings, true);
    }
    world.checks.faults += 1;
    world.run(2500 * MS);
    let is_ready =
        |snapshot: leil_uraft::report::Snapshot| odd.iter().any(|&host| snapshot.nodes[host].could_take_over);
    let is_any_ready = world.snapshot(master).is_some_and(is_ready);
    world.require(!is_any_ready, || "a shadow with other settings is called ready".into());

    let promotions = world.checks.promotions;
    let is_lost = rng.u8(..3) == 0 && world.hosts.len() > 2;
    match rng.u8(..3) {
        _ if is_lost => world.power_off(master),
        0 => world.kill_server(master),
        1 => world.terminate(master),
        _ => drop(world.ask(master, master, world.now, AdminRequest::Switchover { to: None })),
    }
    let serves = |world: &World| world.master().is_some_and(|now| now != master && !odd.contains(&now));
    let has_settled = world.run_until(8000 * MS, serves);
    world.require(has_settled, || "a master with other settings stays".into());
    let is_direct = world.checks.promotions == promotions + 1;
    world.require(is_lost || is_direct, || "a shadow with other settings is chosen".into());
    world
}

/// An operator changes a setting on one node after another, in any order, and may think better of it.
pub fn edit_under_way(rng: &mut fastrand::Rng) -> World {
    let mut setups = watched_cluster(rng);
    if rng.bool() {
        let untold = rng.usize(..setups.len());
        setups[untold].has_watch = false;
    }
    let (mut world, master) = established(rng, setups);
    let losses = world.checks.address_losses;
    let mut hosts: Vec<_> = world.all().collect();
    for is_new in [true, false].into_iter().take(rng.usize(1..=2)) {
        rng.shuffle(&mut hosts);
        for &host in &hosts {
            world.set_flaw(host, Flaw::OtherSettings, is_new);
            world.checks.faults += 1;
            world.run(rng.u64(..2000 * MS));
        }
    }
    world.run(4000 * MS);
    world.require(world.checks.address_losses == losses, || "an edit has moved the master".into());
    let is_over =
        world.snapshot(master).is_some_and(|snapshot| snapshot.nodes.iter().all(|node| node.degraded.is_empty()));
    world.require(is_over, || "a node stays degraded after the edit".into());
    world
}
