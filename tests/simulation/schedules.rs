//! Random clusters and what happens to them. Each kind of schedule has its own expectations.

use crate::data::Data;
use crate::host::{Setup, Upstream};
use crate::world::{MS, World, address};
use leil_uraft::node::{Errand, Kind, Order};
use leil_uraft::time::ms;

pub fn run(seed: u64) -> Result<World, String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut world = match seed % 20 {
        0 => harmless_faults(&mut rng),
        1 | 2 => planned_handover(&mut rng),
        3 | 4 => one_failure(&mut rng),
        5 => cold_start(&mut rng),
        6 => mixed_cluster(&mut rng),
        7..=11 => changing_members(&mut rng),
        12 => burst_of_failovers(&mut rng),
        13 if rng.u8(..4) == 0 => unread_master(&mut rng),
        13 => damaged_state(&mut rng),
        14 => match rng.u8(..4) {
            0 => failing_fence(&mut rng),
            1 => stuck_promotion(&mut rng),
            _ => troubled_handover(&mut rng),
        },
        _ => anything(&mut rng),
    };
    world.check_says_why();
    world.heal_everything();
    world.check_recovery();
    world.check_lists_agree();
    world.checks.violation.take().map_or(Ok(world), Err)
}

/// Waits are shorter than the defaults, so that more happens in each simulated second.
fn cluster(rng: &mut fastrand::Rng, fewest: usize) -> Vec<Setup> {
    let size = rng.choice([1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 6, 7]).unwrap().max(fewest);
    let (electors, staggered, base) = (rng.usize(..=size / 2) * rng.usize(..2), rng.u8(..3) == 0, Setup::default());
    let base = Setup { routed: rng.u8(..5) == 0, ..base };
    let mut setups: Vec<_> = (0..size)
        .map(|host| {
            let mut setup = Setup { priority: 100 + rng.u32(..2), has_watch: rng.u8(..4) > 0, ..base };
            setup.kind = if host < electors { Kind::Elector } else { Kind::Metadata };
            setup.clock_rate = rng.choice([990_000, 1_000_000, 1_010_000]).unwrap();
            let timing = &mut setup.timing;
            timing.promise = ms(if staggered { rng.u64(300..900) } else { 400 });
            (timing.election_max, timing.heartbeat, timing.grace) =
                (timing.promise + ms(200), ms(60), ms(rng.u64(..400)));
            (timing.max_lag, timing.startup_wait, timing.hang_timeout) = (ms(300), ms(1500), Some(ms(1500)));
            setup
        })
        .collect();
    rng.shuffle(&mut setups);
    setups
}

fn established(rng: &mut fastrand::Rng, setups: Vec<Setup>) -> (World, usize) {
    let mut world = World::new(rng.u64(..), setups);
    world.hosts.iter_mut().for_each(|host| host.guards.slow = rng.bool());
    world.boot_all();
    world.check_recovery();
    let master = world.master().unwrap_or(0);
    (world, master)
}

fn anything(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 1);
    let (mut world, _) = established(rng, setups);
    for _ in 0..rng.u8(4..24) {
        world.checks.faults += 1;
        world.any_fault();
        let longest = rng.choice([5, 100, 500, 500, 1500]).unwrap();
        world.run(rng.u64(..longest * MS));
    }
    world
}

fn changing_members(rng: &mut fastrand::Rng) -> World {
    let mut setups = cluster(rng, 5);
    let first_members = rng.usize(1..=setups.len());
    setups[0].kind = Kind::Metadata;
    for (host, setup) in setups.iter_mut().enumerate() {
        setup.listed = ((1 << first_members) - 1) | 1 << host;
    }
    let (mut world, _) = established(rng, setups);
    for _ in 0..rng.u8(3..=8) {
        world.run_until(1000 * MS, |world| world.holder().is_some());
        world.holder().into_iter().for_each(|leader| _ = world.ask_for_change(leader, rng.usize(world.all())));
        // Short waits put the fault between the steps of the change.
        for _ in 0..rng.u8(1..4) {
            let longest = rng.choice([5, 200, 500, 1000]).unwrap();
            world.run(rng.u64(..longest * MS));
            world.checks.faults += 1;
            world.any_fault();
        }
        if rng.bool() {
            world.heal_network();
            world.all().for_each(|host| world.repair(host));
        }
        world.run(rng.u64(..1000 * MS));
    }
    world
}

fn harmless_faults(rng: &mut fastrand::Rng) -> World {
    let mut setups = cluster(rng, 3);
    setups
        .iter_mut()
        .for_each(|setup| (setup.timing.heartbeat, setup.timing.promise) = (ms(20), setup.timing.promise.max(ms(400))));
    let (mut world, master) = established(rng, setups);
    world.check_floor_keeps_up();
    let (losses, term) = (world.checks.address_losses, world.snapshot(master).map(|snapshot| snapshot.term));
    for _ in 0..3 {
        let other = (master + rng.usize(1..world.hosts.len())) % world.hosts.len();
        world.checks.faults += 1;
        match rng.u8(..8) {
            0 => (world.network.loss_percent, world.network.duplicate_percent, world.network.jitter) = (20, 20, 5 * MS),
            1 => world.network.isolate(other),
            2 => world.network.cut[master] = 1 << other,
            3 => world.power_off(other),
            4 => world.kill_daemon(other),
            5 => world.freeze_daemon(other),
            6 => world.hosts[master].helper.prints_junk = true,
            _ => (world.hosts[master].helper.slowness, world.hosts[master].disk_delay) = (3000 * MS, 3000 * MS),
        }
        world.run(rng.u64(..1500 * MS));
        world.heal_everything();
        world.run(1000 * MS);
    }
    let undisturbed =
        world.checks.address_losses == losses && world.snapshot(master).map(|snapshot| snapshot.term) == term;
    world.require(undisturbed, || "a needless failover or election".into());
    world
}

fn planned_handover(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(|setup| Setup { has_watch: true, ..setup }).collect();
    let (mut world, master) = established(rng, setups);
    world.run(rng.u64(300..600) * MS);
    if rng.bool() {
        // A rolling restart that doesn't pause between its nodes.
        let follower = (master + 1) % world.hosts.len();
        world.kill_daemon(follower);
        world.start_daemon(follower);
        world.run(70 * MS);
    }
    (world.checks.hands_over, world.checks.faults) = (Some(master), 1);
    let asker = rng.usize(world.all());
    let mut target = None;
    match rng.u8(..4) {
        0 => world.terminate(master),
        1 => world.order(asker, Order::Drain(address(master))),
        2 => _ = world.ask(asker, master, 1, Errand::Switchover { to: None }),
        _ => {
            target = shadows(&world, master).pop();
            // The others are ready long before it is.
            world.hosts[target.unwrap()].helper.slowness = 500 * MS;
            world.ask(asker, master, 1, Errand::Switchover { to: target.map(address) });
        }
    }
    let limit = if target.is_some() { 4000 * MS } else { 2000 * MS };
    let moved = world.run_until(limit, |world| world.master().is_some_and(|now| now != master));
    world.require(!moved || target.is_none() || world.master() == target, || "not the node that was named".into());
    world.require(moved, || "the handover did not happen".into());
    let losses = world.checks.address_losses;
    world.run(1000 * MS);
    world.require(world.checks.address_losses == losses, || "the successor lost its lease".into());
    world
}

fn one_failure(rng: &mut fastrand::Rng) -> World {
    let mut setups = cluster(rng, 3);
    for setup in &mut setups {
        // Longer than the stall and the election together.
        setup.timing.max_lag = ms(2000);
    }
    let (mut world, master) = established(rng, setups);
    for host in world.all() {
        world.hosts[host].server.stalled = rng.bool();
        world.run(rng.u64(..(250 / world.hosts.len() as u64)) * MS);
    }
    (world.checks.expects_freshest, world.checks.faults) = (true, 1);
    world.power_off(master);
    let replaced = world.run_until(1500 * MS, |world| world.master().is_some());
    world.require(replaced, || "no successor in time".into());
    world
}

fn shadows(world: &World, master: usize) -> Vec<usize> {
    world.all().filter(|&host| host != master && world.hosts[host].setup.kind == Kind::Metadata).collect()
}

/// Shadows lag, and `quick-stop` is missing or misbehaves. The master may stay, but nothing may be lost.
fn troubled_handover(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3);
    let (mut world, master) = established(rng, setups);
    let lagging = rng.bool();
    if lagging {
        stall_all_but(&mut world, master, 0);
    }
    world.run(rng.u64(200..3000) * MS);
    let recovers = rng.bool();
    for host in shadows(&world, master).into_iter().filter(|_| recovers) {
        world.hosts[host].server.stalled = false;
        world.hosts[host].server.pace = Some(9);
    }
    if rng.bool() {
        world.break_quick_stop(master);
    }
    world.checks.hands_over = Some(master);
    world.checks.faults = 2;
    let stops = rng.bool();
    if stops {
        world.terminate(master);
    } else {
        world.ask(master, master, 1, Errand::Switchover { to: None });
    }
    let machine = &world.hosts[master];
    let must_move = stops && recovers && machine.helper.quick_stop_fault.is_none();
    let moved = world.run_until(9000 * MS, |world| world.master().is_some_and(|now| now != master));
    world.require(moved || !must_move, || "the leader did not wait for shadows that made progress".into());
    world
}

/// Only `drop-ip` can take the address away, and for a while it fails.
fn failing_fence(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(|setup| Setup { routed: true, ..setup }).collect();
    let (mut world, master) = established(rng, setups);
    world.hosts[master].guards.drop_ip_fails = true;
    world.checks.faults = 2;
    match rng.u8(..3) {
        0 => world.terminate(master),
        1 => world.kill_server(master),
        _ => _ = world.ask(master, master, 1, Errand::Switchover { to: None }),
    }
    world.run(rng.u64(..3000 * MS));
    if rng.bool() {
        world.kill_daemon(master);
        world.start_daemon(master);
        world.run(2000 * MS);
    }
    world
}

/// A promotion that hangs gives way, and one that is loading the only fresh copy doesn't.
fn stuck_promotion(rng: &mut fastrand::Rng) -> World {
    // All are alike, so that the priority decides.
    let mut setups = cluster(rng, 3);
    let Setup { timing, has_watch, .. } = setups[0];
    for setup in &mut setups {
        *setup = Setup { timing, has_watch, ..*setup };
    }
    let mut world = World::new(rng.u64(..), setups);
    let first = shadows(&world, usize::MAX)[0];
    let loads = rng.bool();
    world.hosts[first].setup.priority = 200;
    world.hosts[first].helper.promote_hangs = true;
    world.checks.faults = 1;
    world.boot_all();
    world.run_until(5000 * MS, |world| world.hosts[first].helper.running.is_some());
    if loads {
        world.hosts[first].helper.promote_hangs = false;
        world.hosts[first].server.loading_until = world.now + 5000 * MS;
    }
    world.run_until(6000 * MS, |world| world.master().is_some());
    let master = world.master();
    world.require(master.is_some_and(|master| (master == first) == loads), || {
        format!("{master:?} after a slow promotion")
    });
    world
}

/// Every metadata node but `master` and the last `spared` of them stops following. Returns those that still do.
fn stall_all_but(world: &mut World, master: usize, spared: usize) -> Vec<usize> {
    let mut shadows = shadows(world, master);
    let following = shadows.split_off(shadows.len().saturating_sub(spared));
    for host in shadows {
        world.hosts[host].server.stalled = true;
    }
    following
}

/// No leader lasts for `URAFT_MAX_LAG`, while some shadows fall ever further behind.
fn burst_of_failovers(rng: &mut fastrand::Rng) -> World {
    let mut setups = cluster(rng, 5);
    for setup in &mut setups {
        setup.timing.max_lag = ms(2000);
    }
    let (mut world, master) = established(rng, setups);
    let mut fresh = stall_all_but(&mut world, master, 1);
    fresh.push(master);
    for _ in 0..rng.u8(1..4) {
        world.run(rng.u64(500..1900) * MS);
        let Some(master) = world.master() else { break };
        world.checks.faults += 1;
        match rng.u8(..3) {
            0 => world.kill_server(master),
            _ => _ = world.ask(master, master, world.now, Errand::Switchover { to: None }),
        }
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
fn unread_master(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3);
    let (mut world, master) = established(rng, setups);
    world.hosts[master].helper.prints_junk = true;
    world.run(rng.u64(..500 * MS));
    let following = stall_all_but(&mut world, master, rng.usize(..2));
    world.run(8000 * MS);
    world.checks.faults += 3;
    // With no more writes, a shadow that follows has all of them, however long the election takes.
    world.busy = false;
    world.run(100 * MS);
    world.power_off(master);
    let replaced = world.run_until(3000 * MS, |world| world.master().is_some());
    world.require(replaced || following.is_empty(), || "a shadow that kept up was refused".into());
    world
}

/// The only fresh copy is away, and the others restart, some with damaged state files.
fn damaged_state(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3);
    let (mut world, master) = established(rng, setups);
    stall_all_but(&mut world, master, 0);
    world.run(2500 * MS);
    world.power_off(master);
    for host in world.all().filter(|&host| host != master) {
        world.checks.faults += 1;
        if rng.u8(..4) > 0 {
            world.damage_state(host);
            world.boot(host);
        }
    }
    world.run(3000 * MS);
    if rng.bool() {
        world.damage_state(master);
    }
    world
}

fn cold_start(rng: &mut fastrand::Rng) -> World {
    let mut world = World::new(rng.u64(..), cluster(rng, 2));
    world.hosts.iter_mut().for_each(|host| host.server.data = Data::at(rng.u64(2..1000)));
    (world.checks.expects_freshest, world.checks.faults) = (true, 1);
    let mut order: Vec<_> = world.all().collect();
    rng.shuffle(&mut order);
    for host in order {
        world.boot(host);
        world.run(rng.u64(..1400 / world.hosts.len() as u64) * MS);
    }
    world
}

/// A live conversion in either direction, with failures at each stage. Upstream's timings must be
/// the same on every node.
fn mixed_cluster(rng: &mut fastrand::Rng) -> World {
    let (release, timing) = (rng.choice([Upstream::V4, Upstream::V5]), cluster(rng, 1)[0].timing);
    let timing = leil_uraft::node::Timing { promise: ms(400), heartbeat: ms(40), grace: ms(200), ..timing };
    let setups =
        cluster(rng, 3).into_iter().map(|setup| Setup { timing, clock_rate: 1_000_000, upstream: release, ..setup });
    let mut world = World::new(rng.u64(..), setups.collect());
    (world.checks.freshness_is_waived, world.checks.forks_went_unrecorded) = (true, true);
    world.boot_all();
    for _ in 0..5 {
        let host = rng.usize(world.all());
        world.checks.faults += 2;
        world.kill_daemon(host);
        world.run(110 * MS);
        world.hosts[host].setup.upstream = release.filter(|_| rng.u8(..4) == 0);
        world.boot(host);
        let has_master = world.run_until(crate::checks::RECOVERY_BOUND, |world| world.master().is_some());
        world.require(has_master, || "no master in a mixed cluster".into());
        world.run(500 * MS);
        world.holder().into_iter().for_each(|holder| world.network.isolate(holder));
        world.run(rng.u64(..1500 * MS));
        world.heal_network();
        world.run(500 * MS);
    }
    for host in world.all().filter(|&host| world.hosts[host].classic.is_some()).collect::<Vec<_>>() {
        world.kill_daemon(host);
        world.hosts[host].setup.upstream = None;
    }
    world
}
