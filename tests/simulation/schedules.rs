//! The kinds of random schedule, and how often each is drawn. Those with no subject of their own are here too.

use crate::applications::{crash_while_lagging, late_mounts};
use crate::clusters::{cluster, established};
use crate::host::{Setup, Upstream};
use crate::weights::{Weights, at_random, in_turn};
use crate::world::{MS, World};
use crate::{client_ports, fitness, forks, freshness, handovers, replacements};
use leil_uraft::node::Kind;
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
    ShortLivedMaster,
    WinnerIsNeverPromoted,
    UnreadMaster,
    DamagedState,
    FullStateDisks,
    FailingFence,
    StuckPromotion,
    TroubledHandover,
    CrashWhileLagging,
    LateMounts,
    FlawedMaster,
    SharedFlaw,
    FlappingChecks,
    Failback,
    ShadowsWithOtherSettings,
    EditUnderWay,
    OddOneOut,
    SuccessorWithoutChunkservers,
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
    (3, &[(7, Schedule::ShortLivedMaster), (1, Schedule::WinnerIsNeverPromoted)]),
    (1, &[(1, Schedule::UnreadMaster), (3, Schedule::DamagedState), (1, Schedule::FullStateDisks)]),
    (1, &[(1, Schedule::FailingFence), (1, Schedule::StuckPromotion), (2, Schedule::TroubledHandover)]),
    (1, &[(2, Schedule::CrashWhileLagging), (1, Schedule::LateMounts)]),
    (
        1,
        &[
            (8, Schedule::FlawedMaster),
            (6, Schedule::SharedFlaw),
            (1, Schedule::FlappingChecks),
            (3, Schedule::Failback),
            (5, Schedule::ShadowsWithOtherSettings),
            (2, Schedule::EditUnderWay),
            (2, Schedule::OddOneOut),
            (1, Schedule::SuccessorWithoutChunkservers),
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
        Schedule::PlannedHandover => handovers::planned_handover(rng),
        Schedule::OneFailure => freshness::one_failure(rng),
        Schedule::ColdStart => freshness::cold_start(rng),
        Schedule::MixedCluster => mixed_cluster(rng),
        Schedule::ChangingMembers => changing_members(rng),
        Schedule::BurstOfFailovers => freshness::burst_of_failovers(rng),
        Schedule::ShortLivedMaster => forks::short_lived_master(rng),
        Schedule::WinnerIsNeverPromoted => forks::winner_is_never_promoted(rng),
        Schedule::UnreadMaster => freshness::unread_master(rng),
        Schedule::DamagedState => freshness::damaged_state(rng),
        Schedule::FullStateDisks => freshness::full_state_disks(rng),
        Schedule::FailingFence => handovers::failing_fence(rng),
        Schedule::StuckPromotion => handovers::stuck_promotion(rng),
        Schedule::TroubledHandover => handovers::troubled_handover(rng),
        Schedule::CrashWhileLagging => crash_while_lagging(rng),
        Schedule::LateMounts => late_mounts(rng),
        Schedule::FlawedMaster => fitness::flawed_master(rng),
        Schedule::SharedFlaw => fitness::shared_flaw(rng),
        Schedule::FlappingChecks => fitness::flapping_checks(rng),
        Schedule::Failback => fitness::failback(rng),
        Schedule::OddOneOut => client_ports::odd_one_out(rng),
        Schedule::SuccessorWithoutChunkservers => client_ports::successor_without_chunkservers(rng),
        Schedule::ShadowsWithOtherSettings => crate::settings::shadows_differ(rng),
        Schedule::EditUnderWay => crate::settings::edit_under_way(rng),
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
    let (losses, held_ticks) = (world.checks.address_losses, world.checks.held_ticks);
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
    world.require(world.checks.held_ticks == held_ticks, || "a needless hold on clients".into());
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
        world.check_mixed_cluster_has_master();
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
