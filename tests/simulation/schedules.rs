//! The kinds of random schedule: what each does to a cluster, and what it expects beyond the guarantees.

use crate::applications::{crash_while_lagging, late_mounts};
use crate::clusters::{cluster, established, shadows, stall_all_but};
use crate::data::Data;
use crate::host::{Setup, Upstream};
use crate::weights::{Weights, at_random, in_turn};
use crate::world::{MS, World, address};
use crate::{fitness, replacements};
use leil_uraft::node::{AdminRequest, FlagChange, Kind};
use leil_uraft::time::ms;

#[derive(Clone, Copy, Debug)]
enum Schedule {
    HarmlessFaults,
    PlannedHandover,
    OneFailure,
    ColdStart,
    MixedCluster,
    ChangingMembers,
    BurstOfFailovers,
    UnreadMaster,
    DamagedState,
    FailingFence,
    StuckPromotion,
    TroubledHandover,
    CrashWhileLagging,
    LateMounts,
    FlawedMaster,
    SharedFlaw,
    FlappingChecks,
    Failback,
    MovedName,
    Restore,
    Reinit,
    MostNamesMove,
    InterruptedRestore,
    Anything,
}

/// Seeds take the rows in turn. The rarer kinds share a row, within which one is drawn at random.
const SCHEDULES: &Weights<&Weights<Schedule>> = &[
    (1, &[(1, Schedule::HarmlessFaults)]),
    (2, &[(1, Schedule::PlannedHandover)]),
    (2, &[(1, Schedule::OneFailure)]),
    (1, &[(1, Schedule::ColdStart)]),
    (1, &[(1, Schedule::MixedCluster)]),
    (5, &[(1, Schedule::ChangingMembers)]),
    (1, &[(1, Schedule::BurstOfFailovers)]),
    (1, &[(1, Schedule::UnreadMaster), (3, Schedule::DamagedState)]),
    (1, &[(1, Schedule::FailingFence), (1, Schedule::StuckPromotion), (2, Schedule::TroubledHandover)]),
    (1, &[(2, Schedule::CrashWhileLagging), (1, Schedule::LateMounts)]),
    (
        1,
        &[
            (8, Schedule::FlawedMaster),
            (6, Schedule::SharedFlaw),
            (1, Schedule::FlappingChecks),
            (3, Schedule::Failback),
        ],
    ),
    (
        1,
        &[
            (3, Schedule::MovedName),
            (5, Schedule::Restore),
            (1, Schedule::Reinit),
            (1, Schedule::MostNamesMove),
            (2, Schedule::InterruptedRestore),
        ],
    ),
    (5, &[(1, Schedule::Anything)]),
];

pub fn run(seed: u64) -> Result<World, String> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let schedule = at_random(in_turn(SCHEDULES, seed), rng);
    if crate::world::is_tracing() {
        println!("seed {seed}: {schedule:?}");
    }
    let mut world = match schedule {
        Schedule::HarmlessFaults => harmless_faults(rng),
        Schedule::PlannedHandover => planned_handover(rng),
        Schedule::OneFailure => one_failure(rng),
        Schedule::ColdStart => cold_start(rng),
        Schedule::MixedCluster => mixed_cluster(rng),
        Schedule::ChangingMembers => changing_members(rng),
        Schedule::BurstOfFailovers => burst_of_failovers(rng),
        Schedule::UnreadMaster => unread_master(rng),
        Schedule::DamagedState => damaged_state(rng),
        Schedule::FailingFence => failing_fence(rng),
        Schedule::StuckPromotion => stuck_promotion(rng),
        Schedule::TroubledHandover => troubled_handover(rng),
        Schedule::CrashWhileLagging => crash_while_lagging(rng),
        Schedule::LateMounts => late_mounts(rng),
        Schedule::FlawedMaster => fitness::flawed_master(rng),
        Schedule::SharedFlaw => fitness::shared_flaw(rng),
        Schedule::FlappingChecks => fitness::flapping_checks(rng),
        Schedule::Failback => fitness::failback(rng),
        Schedule::MovedName => replacements::moved_name(rng),
        Schedule::Restore => replacements::restore(rng),
        Schedule::MostNamesMove => replacements::most_names_move(rng),
        Schedule::InterruptedRestore => replacements::interrupted_restore(rng),
        Schedule::Reinit => replacements::reinit(rng),
        Schedule::Anything => anything(rng),
    };
    world.check_says_why();
    world.heal_everything();
    world.check_recovery();
    world.check_lists_agree();
    match &world.checks.violation {
        Some(violation) => {
            Err(format!("{schedule:?} with faults [{}], {violation}", world.checks.fault_names.join(", ")))
        }
        None => Ok(world),
    }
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

/// Nodes are added and removed amid faults.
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
        if let Some(leader) = world.holder() {
            world.ask_for_change(leader, rng.usize(world.all()));
        }
        // Short waits put the fault between the steps of the change.
        for _ in 0..rng.u8(1..4) {
            let longest = rng.choice([5, 200, 500, 1000]).unwrap();
            world.run(rng.u64(..longest * MS));
            world.checks.faults += 1;
            world.any_fault();
        }
        if rng.bool() {
            world.heal_network();
            world.repair_all();
        }
        world.run(rng.u64(..1000 * MS));
    }
    world
}

#[derive(Clone, Copy, Debug)]
enum Harmless {
    LossyNetwork,
    IsolateFollower,
    DropMasterToFollower,
    PowerOffFollower,
    KillFollower,
    FreezeFollower,
    JunkFromMastersHelper,
    SlowMaster,
    BriefFlawOnMaster,
    FlawedFollower,
}

const HARMLESS: &Weights<Harmless> = &[
    (1, Harmless::LossyNetwork),
    (1, Harmless::IsolateFollower),
    (1, Harmless::DropMasterToFollower),
    (1, Harmless::PowerOffFollower),
    (1, Harmless::KillFollower),
    (1, Harmless::FreezeFollower),
    (1, Harmless::JunkFromMastersHelper),
    (1, Harmless::SlowMaster),
    (1, Harmless::BriefFlawOnMaster),
    (1, Harmless::FlawedFollower),
];

/// None of these may cause an election or move the address.
fn harmless_faults(rng: &mut fastrand::Rng) -> World {
    let mut setups = cluster(rng, 3);
    for setup in &mut setups {
        setup.timing.heartbeat = ms(20);
        setup.timing.promise = setup.timing.promise.max(ms(400));
    }
    let (mut world, master) = established(rng, setups);
    world.check_floor_keeps_up();
    let losses = world.checks.address_losses;
    let term = world.snapshot(master).map(|snapshot| snapshot.term);
    for _ in 0..3 {
        let other = (master + rng.usize(1..world.hosts.len())) % world.hosts.len();
        world.checks.faults += 1;
        match world.record_fault(other, at_random(HARMLESS, rng)) {
            Harmless::LossyNetwork => {
                world.network.loss_percent = 20;
                world.network.duplicate_percent = 20;
                world.network.jitter = 5 * MS;
            }
            Harmless::IsolateFollower => world.network.isolate(other),
            Harmless::DropMasterToFollower => world.network.cut[master] = 1 << other,
            Harmless::PowerOffFollower => world.power_off(other),
            Harmless::KillFollower => world.kill_daemon(other),
            Harmless::FreezeFollower => world.freeze_daemon(other),
            Harmless::JunkFromMastersHelper => world.hosts[master].helper.prints_junk = true,
            Harmless::BriefFlawOnMaster => world.set_flaw(master, fitness::Flaw::FailingCheck, true),
            Harmless::FlawedFollower => world.set_flaw(other, fitness::Flaw::NoClientNetwork, true),
            Harmless::SlowMaster => {
                world.hosts[master].helper.slowness = 3000 * MS;
                world.hosts[master].disk_delay = 3000 * MS;
            }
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

/// The master's host vanishes while shadows lag by different amounts. The freshest must succeed it.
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
    world.checks.expects_freshest = true;
    world.checks.faults = 1;
    world.power_off(master);
    let replaced = world.run_until(1500 * MS, |world| world.master().is_some());
    world.require(replaced, || "no successor in time".into());
    world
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
    step_down(&mut world, master, if stops { StepDown::Terminate } else { StepDown::Switchover }, 1);
    let machine = &world.hosts[master];
    let must_move = stops && recovers && machine.helper.quick_stop_fault.is_none();
    let moved = world.run_until(9000 * MS, |world| world.master().is_some_and(|now| now != master));
    world.require(moved || !must_move, || "the leader did not wait for shadows that made progress".into());
    world
}

/// Why a master that is still running gives up the address.
#[derive(Clone, Copy, Debug)]
enum StepDown {
    Terminate,
    KillServer,
    Switchover,
}

/// `request_id` tells one switchover from the next.
fn step_down(world: &mut World, master: usize, cause: StepDown, request_id: u64) {
    match world.record_fault(master, cause) {
        StepDown::Terminate => world.terminate(master),
        StepDown::KillServer => world.kill_server(master),
        StepDown::Switchover => _ = world.ask(master, master, request_id, AdminRequest::Switchover { to: None }),
    }
}

/// Only `drop-ip` can take the address away, and for a while it fails.
fn failing_fence(rng: &mut fastrand::Rng) -> World {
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

/// Hosts with copies of different ages boot in any order. The freshest must become master.
fn cold_start(rng: &mut fastrand::Rng) -> World {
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

/// A live conversion in either direction, with failures at each stage. Upstream's timings must be
/// the same on every node.
fn mixed_cluster(rng: &mut fastrand::Rng) -> World {
    let release = rng.choice([Upstream::V4, Upstream::V5]);
    let timing = cluster(rng, 1)[0].timing;
    let timing = leil_uraft::node::Timing { promise: ms(400), heartbeat: ms(40), grace: ms(200), ..timing };
    let setups =
        cluster(rng, 3).into_iter().map(|setup| Setup { timing, clock_rate: 1_000_000, upstream: release, ..setup });
    let mut world = World::new(rng.u64(..), setups.collect());
    world.checks.freshness_is_waived = true;
    world.checks.forks_went_unrecorded = true;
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
        if let Some(holder) = world.holder() {
            world.network.isolate(holder);
        }
        world.run(rng.u64(..1500 * MS));
        world.heal_network();
        world.run(500 * MS);
    }
    for host in world.all().filter(|&host| world.hosts[host].legacy.is_some()).collect::<Vec<_>>() {
        world.kill_daemon(host);
        world.hosts[host].setup.upstream = None;
    }
    world
}
