//! Schedules about what applications keep through a failover: their last writes, and their locks.

use crate::clusters::{cluster, established, shadows, stall_all_but};
use crate::host::Setup;
use crate::world::{MS, World, address};
use leil_uraft::node::{AdminRequest, FlagChange};
use leil_uraft::time::ms;

fn watched(rng: &mut fastrand::Rng) -> (World, usize) {
    let mut setups: Vec<_> = cluster(rng, 3).into_iter().map(|setup| Setup { has_watch: true, ..setup }).collect();
    for setup in &mut setups {
        setup.timing.max_lag = ms(5000);
        setup.timing.hang_timeout = Some(ms(4000));
    }
    let (mut world, master) = established(rng, setups);
    // Until no follower counts as having just started.
    world.run(1000 * MS);
    (world, master)
}

/// Only the master's process dies or hangs, while its shadows lag. Nothing may be lost, unless it can't be restarted.
pub fn crash_while_lagging(rng: &mut fastrand::Rng) -> World {
    let (mut world, master) = watched(rng);
    stall_all_but(&mut world, master, 0);
    world.run(rng.u64(20..600) * MS);
    let hangs = rng.u8(..4) == 0;
    let reachable = rng.u8(..4) > 0;
    if hangs {
        world.hosts[master].server.frozen = true;
    } else {
        world.kill_server(master);
    }
    for host in shadows(&world, master).into_iter().filter(|_| reachable) {
        world.hosts[host].server.stalled = false;
        world.hosts[host].server.pace = rng.bool().then_some(9);
    }
    // By the end of a hang, what the shadows lack is too old to be given up unasked.
    let keeps_dying = !hangs && rng.u8(..4) == 0;
    world.hosts[master].server.keeps_dying = keeps_dying;
    world.checks.hands_over = (reachable || !keeps_dying).then_some(master);
    world.checks.faults = 2;
    let promotions = world.checks.promotions;
    let limit = if hangs { 10_000 * MS } else { 4500 * MS };
    let replaced = world.run_until(limit, |world| world.checks.promotions > promotions);
    world.require(replaced, || "no successor in time".into());
    world
}

/// Clients mount after the shadows have started. The next master must know them all.
pub fn late_mounts(rng: &mut fastrand::Rng) -> World {
    let (mut world, master) = watched(rng);
    world.mounts += 1;
    world.run(1200 * MS);
    world.checks.faults = 1;
    let shadows = shadows(&world, master);
    let loaded = |world: &World| shadows.iter().filter(|&&host| world.hosts[host].server.loaded).count();
    match rng.u8(..4) {
        0 => {
            _ = world.ask(
                master,
                master,
                1,
                AdminRequest::Switchover { to: rng.choice(&shadows).copied().map(address) },
            )
        }
        1 => _ = world.ask(master, master, 1, AdminRequest::Switchover { to: None }),
        2 => world.change_flags(master, FlagChange::Drain(address(master))),
        _ => {
            let too_few = world.run_until(12_000 * MS, |world| loaded(world) < (shadows.len() - 1).max(1));
            world.require(!too_few, || "a refresh left too few shadows".into());
            if shadows.len() == 1 {
                return world;
            }
            world.kill_server(master);
        }
    }
    world.checks.hands_over = Some(master);
    world.run_until(4000 * MS, |world| world.master().is_some_and(|now| now != master));
    let knows_all = world.master().is_some_and(|now| now != master && world.hosts[now].server.mounts == world.mounts);
    world.require(knows_all, || "no successor that knows every session".into());
    world
}
