//! Schedules in which a shadow can come to hold changes of two masters, and the checks that this is seen.

use crate::clusters::{cluster, established, shadows, stall_all_but, tolerating_lag};
use crate::handovers::{StepDown, step_down};
use crate::host::Setup;
use crate::weights::{Weights, at_random};
use crate::world::{MS, World};
use leil_uraft::node::Kind;

impl World {
    /// Every server's helper writes markers and reads them. Other helpers leave the daemons to infer what they can.
    pub fn has_markers(&self) -> bool {
        let mut servers = self.hosts.iter().filter(|host| host.setup.kind == Kind::Metadata);
        servers.all(|host| host.setup.has_watch) && !self.checks.forks_went_unrecorded
    }

    pub fn check_not_spliced(&mut self, host: usize) {
        let data = self.hosts[host].server.data.clone();
        let is_excused = self.checks.operator_has_chosen || !self.has_markers();
        self.require(data.spliced_at.is_none() || is_excused, || format!("a spliced master: {host} has {data:?}"));
    }

    /// A shadow is judged by the version that its node has last told.
    pub fn check_no_spliced_standby(&mut self, master: usize) {
        let is_at_stake = self.has_markers() && self.hosts.iter().any(|host| host.server.data.spliced_at.is_some());
        let Some(snapshot) = is_at_stake.then(|| self.snapshot(master)).flatten() else { return };
        for node in snapshot.nodes.iter().filter(|node| node.could_take_over && snapshot.holds_lease) {
            let host = crate::world::host_of(node.address.unwrap());
            let data = self.hosts[host].server.data.clone();
            let is_sound = data.spliced_at.is_none_or(|at| node.version <= Some(at));
            self.require(is_sound || self.checks.operator_has_chosen, || {
                format!("a spliced standby: {host}, {data:?}")
            });
        }
    }
}

/// What becomes of a voter's memory of a master that has not lasted.
#[derive(Clone, Copy, Debug)]
enum Memory {
    Stays,
    LostWithThePower,
    Damaged,
    Deleted,
}

const MEMORIES: &Weights<Memory> =
    &[(2, Memory::Stays), (6, Memory::LostWithThePower), (1, Memory::Damaged), (1, Memory::Deleted)];

/// A shadow follows a master that doesn't last. Its daemon may be down, and it may have been ahead of that master.
pub fn short_lived_master(rng: &mut fastrand::Rng) -> World {
    let fewest = rng.choice([3, 5, 5]).unwrap();
    let has_watch = rng.u8(..4) > 0;
    let setups = cluster(rng, fewest).into_iter().map(|setup| Setup { has_watch, ..tolerating_lag(setup) });
    let (mut world, first) = established(rng, setups.collect());
    world.run(1200 * MS);
    let mut others = shadows(&world, first);
    let unseen = others.remove(0);
    world.checks.faults += 3;
    let was_ahead = has_watch && rng.bool();
    for &host in &others {
        world.hosts[host].server.stalled = was_ahead;
    }
    world.run(rng.u64(50..150) * MS);
    if rng.u8(..4) > 0 {
        world.kill_daemon(unseen);
    }
    for host in &mut world.hosts {
        host.disk_delay = rng.u64(500..1900) * MS;
    }
    world.network.isolate(first);
    if has_watch && rng.u8(..4) == 0 {
        // Its floor then rises to its final version, unheard.
        world.terminate(first);
    }
    world.run_until(4000 * MS, |world| world.master().is_some_and(|master| master != first));
    let Some(brief) = world.master() else { return world };
    // The shadow looks for its master only once that has passed its version, so it needs no download.
    world.hosts[unseen].server.stalled = true;
    world.run_until(1000 * MS, |world| has_passed(world, brief, unseen));
    world.hosts[unseen].server.stalled = false;
    world.close_stale_connection(unseen);
    world.run(rng.u64(100..400) * MS);
    world.network.isolate(brief);
    world.hosts[unseen].server.stalled = true;

    let mut memory = Memory::LostWithThePower;
    let voters: Vec<_> = world.all().filter(|host| ![first, brief].contains(host)).collect();
    for &host in &voters {
        // Without markers, only a state file can tell that there was such a master.
        if has_watch && rng.u8(..4) == 0 {
            memory = at_random(MEMORIES, rng);
        }
        match world.record_fault(host, memory) {
            Memory::Stays => {}
            Memory::LostWithThePower if host == unseen => world.kill_daemon(host),
            Memory::LostWithThePower => world.power_off(host),
            Memory::Damaged => world.damage_state(host),
            Memory::Deleted => world.lose_state(host),
        }
    }
    if has_watch && rng.bool() {
        world.power_off(first);
    }
    for host in voters {
        world.hosts[host].server.stalled = true;
        world.boot(host);
    }
    world.heal_network();
    world.network.isolate(brief);
    world.run_until(4000 * MS, |world| {
        world.master().is_some_and(|master| master != brief && has_passed(world, master, unseen))
    });
    world.hosts[unseen].server.stalled = false;
    world.run(rng.u64(..1500 * MS));
    if let Some(master) = world.master().filter(|_| has_watch && rng.bool()) {
        step_down(&mut world, master, StepDown::Switchover, 1);
        world.run(1000 * MS);
    }
    world
}

/// The freshest shadow is elected, and its daemon dies before the promotion. Its server then follows the next master.
pub fn winner_is_never_promoted(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 5).into_iter().map(|setup| Setup { has_watch: true, ..tolerating_lag(setup) });
    let (mut world, first) = established(rng, setups.collect());
    world.run(1200 * MS);
    let Some(&winner) = stall_all_but(&mut world, first, 1).first() else { return world };
    world.run(100 * MS);
    world.hosts[winner].helper.promote_hangs = true;
    world.power_off(first);
    world.checks.faults += 3;
    world.run_until(3000 * MS, |world| world.hosts[winner].helper.running.is_some());
    world.run(50 * MS);
    world.kill_daemon(winner);
    world.hosts[winner].server.stalled = true;
    world.run_until(3000 * MS, |world| world.master().is_some_and(|master| has_passed(world, master, winner)));
    let Some(second) = world.master() else { return world };
    world.hosts[winner].server.stalled = false;
    world.run(rng.u64(200..500) * MS);
    world.power_off(second);
    world.repair(winner);
    world.run(2500 * MS);
    world
}

fn has_passed(world: &World, master: usize, shadow: usize) -> bool {
    world.hosts[master].server.data.version() >= world.hosts[shadow].server.data.version()
}
