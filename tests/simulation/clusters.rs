//! The random clusters that schedules start from.

use crate::host::Setup;
use crate::world::World;
use leil_uraft::node::{Kind, Timing};
use leil_uraft::time::ms;

/// At least `fewest` hosts. Waits are shorter than the defaults, so that more happens in each simulated second.
pub fn cluster(rng: &mut fastrand::Rng, fewest: usize) -> Vec<Setup> {
    let size = rng.choice([1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 6, 7]).unwrap().max(fewest);
    let electors = rng.usize(..=size / 2) * rng.usize(..2);
    let promises_differ = rng.u8(..3) == 0;
    let base = Setup::default();
    let base = Setup { routed: rng.u8(..5) == 0, ..base };
    let mut setups: Vec<_> = (0..size)
        .map(|host| {
            let mut setup = Setup { priority: 100 + rng.u32(..2), has_watch: rng.u8(..4) > 0, ..base };
            setup.kind = if host < electors { Kind::Elector } else { Kind::Metadata };
            setup.clock_rate = rng.choice([990_000, 1_000_000, 1_010_000]).unwrap();
            let timing = &mut setup.timing;
            timing.promise = ms(if promises_differ { rng.u64(300..900) } else { 400 });
            timing.election_max = timing.promise + ms(200);
            timing.heartbeat = ms(60);
            timing.grace = ms(rng.u64(..400));
            timing.max_lag = ms(300);
            timing.startup_wait = ms(1500);
            timing.hang_timeout = Some(ms(1500));
            setup
        })
        .collect();
    rng.shuffle(&mut setups);
    setups
}

/// With these, a failover after a lost host ends before the floor has passed the shadows.
pub fn tolerating_lag(setup: Setup) -> Setup {
    Setup { timing: Timing { max_lag: ms(2000), ..setup.timing }, ..setup }
}

/// Boots the cluster and waits for a master, whose host it also returns.
pub fn established(rng: &mut fastrand::Rng, setups: Vec<Setup>) -> (World, usize) {
    let mut world = World::new(rng.u64(..), setups);
    for host in &mut world.hosts {
        host.guards.slow = rng.bool();
    }
    world.boot_all();
    world.check_recovery();
    let master = world.master().unwrap_or(0);
    (world, master)
}

/// The hosts other than `master` that run a metadata server.
pub fn shadows(world: &World, master: usize) -> Vec<usize> {
    world.all().filter(|&host| host != master && world.hosts[host].setup.kind == Kind::Metadata).collect()
}

/// Every metadata node but `master` and the last `spared` of them stops following. Returns those that still do.
pub fn stall_all_but(world: &mut World, master: usize, spared: usize) -> Vec<usize> {
    let mut shadows = shadows(world, master);
    let following = shadows.split_off(shadows.len().saturating_sub(spared));
    for host in shadows {
        world.hosts[host].server.stalled = true;
    }
    following
}
