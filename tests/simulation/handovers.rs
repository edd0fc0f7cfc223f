//! Schedules in which a leader that still runs gives up the master.

use crate::clusters::{cluster, established, shadows, stall_all_but};
use crate::host::Setup;
use crate::weights::{Weights, at_random};
use crate::world::{MS, World, address};
use leil_uraft::node::{AdminRequest, FlagChange, Node};
use leil_uraft::report::snapshot;

#[derive(Clone, Copy, Debug)]
enum Handover {
    Terminate,
    Drain,
    Switchover,
    SwitchoverToSlowNode,
}

const HANDOVERS: &Weights<Handover> =
    &[(1, Handover::Terminate), (1, Handover::Drain), (1, Handover::Switchover), (1, Handover::SwitchoverToSlowNode)];

/// The master leaves on purpose. It must be replaced soon, and nothing may be lost.
pub fn planned_handover(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(|setup| Setup { has_watch: true, ..setup }).collect();
    let (mut world, master) = established(rng, setups);
    // A shadow that was idle during the recovery is asked for its version only a second later.
    world.run(rng.u64(1300..1600) * MS);
    if rng.bool() {
        // A rolling restart that doesn't pause between its nodes.
        let follower = (master + 1) % world.hosts.len();
        world.kill_daemon(follower);
        world.start_daemon(follower);
        world.run(70 * MS);
    }
    world.checks.hands_over = Some(master);
    world.checks.faults = 1;
    let asker = rng.usize(world.all());
    let mut target = None;
    match world.record_fault(master, at_random(HANDOVERS, rng)) {
        Handover::Terminate => world.terminate(master),
        Handover::Drain => world.change_flags(asker, FlagChange::Drain(address(master))),
        Handover::Switchover => _ = world.ask(asker, master, 1, AdminRequest::Switchover { to: None }),
        Handover::SwitchoverToSlowNode => {
            target = shadows(&world, master).pop();
            // A node is refused while the master's status says that it cannot take over, as just after its restart.
            let is_fit = |node: &Node| snapshot(node.election()).nodes[target.unwrap()].could_take_over;
            world.run_until(1300 * MS, |world| is_fit(&world.hosts[master].daemon.as_ref().unwrap().node));
            // The others are ready long before it is.
            world.hosts[target.unwrap()].helper.slowness = 500 * MS;
            world.ask(asker, master, 1, AdminRequest::Switchover { to: target.map(address) });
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

/// Shadows lag, and `quick-stop` is missing or misbehaves. The master may stay, but nothing may be lost.
pub fn troubled_handover(rng: &mut fastrand::Rng) -> World {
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
    step_down(&mut world, master, if stops { StepDown::Terminate } else { StepDown::Switchover }, 1);
    let machine = &world.hosts[master];
    let must_move = stops && recovers && machine.helper.quick_stop_fault.is_none();
    let moved = world.run_until(9000 * MS, |world| world.master().is_some_and(|now| now != master));
    world.require(moved || !must_move, || "the leader did not wait for shadows that made progress".into());
    world
}

/// Why a master that is still running gives up the address.
#[derive(Clone, Copy, Debug)]
pub enum StepDown {
    Terminate,
    KillServer,
    Switchover,
}

/// `request_id` tells one switchover from the next.
pub fn step_down(world: &mut World, master: usize, cause: StepDown, request_id: u64) {
    match world.record_fault(master, cause) {
        StepDown::Terminate => world.terminate(master),
        StepDown::KillServer => world.kill_server(master),
        StepDown::Switchover => _ = world.ask(master, master, request_id, AdminRequest::Switchover { to: None }),
    }
}

/// Only `drop-ip` can take the address away, and for a while it fails.
pub fn failing_fence(rng: &mut fastrand::Rng) -> World {
    let setups = cluster(rng, 3).into_iter().map(|setup| Setup { routed: true, ..setup }).collect();
    let (mut world, master) = established(rng, setups);
    world.hosts[master].guards.drop_ip_fails = true;
    world.checks.faults = 2;
    let causes = [(1, StepDown::Terminate), (1, StepDown::KillServer), (1, StepDown::Switchover)];
    step_down(&mut world, master, at_random(&causes, rng), 1);
    world.run(rng.u64(..3000 * MS));
    if rng.bool() {
        world.kill_daemon(master);
        world.start_daemon(master);
        world.run(2000 * MS);
    }
    world
}

/// A promotion that hangs gives way, and one that is loading the only fresh copy doesn't.
pub fn stuck_promotion(rng: &mut fastrand::Rng) -> World {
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
