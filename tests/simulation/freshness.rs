//! Schedules in which the copies differ in age, so that it matters which one is promoted.

use crate::clusters::{cluster, established, stall_all_but, tolerating_lag};
use crate::copy::Data;
use crate::handovers::{StepDown, step_down};
use crate::helper::QuickStopFault;
use crate::host::Setup;
use crate::weights::at_random;
use crate::world::{MS, World};
use leil_uraft::node::{AdminRequest, Tail, Timing};
use leil_uraft::time::ms;

/// The master's host vanishes while shadows lag by different amounts. The freshest must succeed it.
pub fn one_failure(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(tolerating_lag).collect();
    let (mut world, master) = established(rng, setups);
    for host in world.all() {
        world.hosts[host].server.stalled = rng.bool();
        world.run(rng.u64(..(250 / world.hosts.len() as u64)) * MS);
    }
    world.checks.expects_freshest = true;
    world.checks.faults = 1;
    world.power_off(master);
    let replaced = world.run_until(1500 * MS, |world| world.master().is_some());
    world.require(replaced, || "no successor in time".into());
    world
}

/// No leader lasts for `URAFT_MAX_LAG`, while some shadows fall ever further behind.
pub fn burst_of_failovers(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 5).into_iter().map(tolerating_lag).collect();
    let (mut world, master) = established(rng, setups);
    let mut fresh = stall_all_but(&mut world, master, 1);
    fresh.push(master);
    for _ in 0..rng.u8(1..4) {
        world.run(rng.u64(500..1900) * MS);
        let Some(master) = world.master() else { break };
        world.checks.faults += 1;
        let cause = at_random(&[(1, StepDown::KillServer), (2, StepDown::Switchover)], rng);
        let request_id = world.now;
        step_down(&mut world, master, cause, request_id);
    }
    for host in fresh {
        world.run(rng.u64(500..1900) * MS);
        world.checks.faults += 1;
        world.power_off(host);
    }
    world.run(2500 * MS);
    world
}

/// The master serves on while its node can't read its version.
pub fn unread_master(rng: &mut fastrand::Rng) -> World {
    let with_default_timeout =
        |setup: Setup| Setup { timing: Timing { hang_timeout: Some(ms(30_000)), ..setup.timing }, ..setup };
    let setups = cluster(rng, 3).into_iter().map(with_default_timeout).collect();
    let (mut world, master) = established(rng, setups);
    if rng.bool() {
        world.hosts[master].helper.prints_junk = true;
    } else {
        // The server is not asked for its version while this verb runs.
        world.hosts[master].helper.quick_stop_fault = Some(QuickStopFault::Hangs);
        world.ask(master, master, 1, AdminRequest::Switchover { to: None });
    }
    world.run(rng.u64(..500 * MS));
    // A shadow that moves, and falls ever further behind, looks just like one that keeps up.
    for host in stall_all_but(&mut world, master, rng.usize(..2)) {
        world.hosts[host].server.pace = Some(1);
    }
    world.run(16_000 * MS);
    world.checks.faults += 3;
    world.power_off(master);
    // The power cut costs the end of its change log, of which nobody has heard.
    if world.hosts[master].persistent.history.tail == Tail::Unread {
        let data = &mut world.hosts[master].server.data;
        data.truncate(data.version() - rng.u64(..20));
    }
    world.run(3000 * MS);
    world
}

/// The only fresh copy is away, and the others restart, some with damaged state files or none.
pub fn damaged_state(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3);
    let (mut world, master) = established(rng, setups);
    stall_all_but(&mut world, master, 0);
    world.run(2500 * MS);
    world.power_off(master);
    for host in world.all().filter(|&host| host != master) {
        world.checks.faults += 1;
        match rng.u8(..4) {
            0 => continue,
            1 => world.lose_state(host),
            _ => world.damage_state(host),
        }
        world.boot(host);
    }
    world.run(3000 * MS);
    if rng.bool() {
        world.damage_state(master);
    }
    world
}

/// The voters can't store that the master was replaced. They restart, and the old master returns in the new one's place.
pub fn full_state_disks(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(|setup| Setup { has_watch: true, ..tolerating_lag(setup) });
    let (mut world, first) = established(rng, setups.collect());
    world.run(1500 * MS);
    for host in &mut world.hosts {
        host.state_disk_is_full = true;
    }
    world.network.isolate(first);
    world.checks.faults += 3;
    let is_replaced = world.run_until(6000 * MS, |world| world.master().is_some_and(|master| master != first));
    world.require(is_replaced, || "full state disks prevent a failover".into());
    world.run(4000 * MS);
    let Some(second) = world.master() else { return world };
    world.power_off(second);
    for host in world.all().filter(|host| ![first, second].contains(host)).collect::<Vec<_>>() {
        world.kill_daemon(host);
        world.start_daemon(host);
    }
    world.heal_network();
    world.run(3000 * MS);
    world.boot(second);
    world.run(500 * MS);
    world
}

/// Hosts with copies of different ages boot in any order. The freshest must become master.
pub fn cold_start(rng: &mut fastrand::Rng) -> World {
    let mut world = World::new(rng.u64(..), cluster(rng, 2));
    for host in &mut world.hosts {
        host.server.data = Data::at(rng.u64(2..1000));
    }
    world.checks.expects_freshest = true;
    world.checks.faults = 1;
    let mut order: Vec<_> = world.all().collect();
    rng.shuffle(&mut order);
    for host in order {
        world.boot(host);
        world.run(rng.u64(..1400 / world.hosts.len() as u64) * MS);
    }
    world
}
