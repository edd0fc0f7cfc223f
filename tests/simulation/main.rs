//! A deterministic simulation of whole clusters, around the production `node` and `wire` code.
//!
//! `SIM_SEEDS=FIRST..END` chooses the random schedules, and `SIM_TRACE=1` prints their transcripts.

mod account;
mod applications;
mod checks;
mod client_ports;
mod clusters;
mod copy;
mod data;
mod faults;
mod fitness;
mod forks;
mod freshness;
mod guard;
mod handovers;
mod helper;
mod host;
mod legacy_peer;
mod membership;
mod random_faults;
mod replacements;
mod scenarios;
mod schedules;
mod settings;
mod weights;
mod world;

use leil_uraft::node::Rule;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

const CI_SEEDS: Range<u64> = 0..15_000;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIM_SEEDS") else { return CI_SEEDS };
    let (first, end) = text.split_once("..").expect("SIM_SEEDS is FIRST..END");
    first.parse().expect("a number")..end.parse().expect("a number")
}

#[test]
fn random_schedules_keep_every_guarantee() {
    let seeds = seeds();
    let [next, promotions, faults, changes] = [seeds.start, 0, 0, 0].map(AtomicU64::new);
    let run = || {
        let mine =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| seeds.contains(seed));
        let failure = |seed| match schedules::run(seed) {
            Ok(world) => {
                promotions.fetch_add(world.checks.promotions, Ordering::Relaxed);
                faults.fetch_add(world.checks.faults, Ordering::Relaxed);
                changes.fetch_add(world.checks.member_changes, Ordering::Relaxed);
                None
            }
            Err(violation) => Some(format!("SIM_SEEDS={seed}..{} SIM_TRACE=1 replays: {violation}", seed + 1)),
        };
        mine.filter_map(failure).take(10).collect::<Vec<_>>()
    };
    let failures: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..std::thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(run)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!(
        "{} schedules, {faults:?} faults, {promotions:?} promotions, {changes:?} changes of members, no violation",
        seeds.count()
    );
}

/// Each has shown a fault that is too rare for `CI_SEEDS`. They keep their meaning while the schedules draw the same numbers.
#[test]
fn rare_schedules_keep_every_guarantee() {
    for seed in [37_035, 44_015, 44_084, 54_613, 107_791, 267_278, 448_080, 511_708, 590_276, 718_791, 994_558] {
        assert_eq!(schedules::run(seed).err(), None, "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let transcript = |seed| schedules::run(seed).map(|world| world.transcript).unwrap();
    assert_eq!(transcript(3), transcript(3));
    assert_ne!(transcript(3), transcript(4));
}

/// The rules that `tests/exhaustive` doesn't switch off are all here.
#[test]
fn switching_off_a_rule_is_caught() {
    let expected = [
        (Rule::OnePromise, "two holders"),
        (Rule::FenceTime, "two holders"),
        (Rule::FenceConfirmed, "two holders"),
        (Rule::AwaitFence, "two holders"),
        (Rule::Floor, "stale master"),
        (Rule::UnreadMaster, "stale master"),
        (Rule::LostState, "stale master"),
        (Rule::Timeline, "forked"),
        (Rule::Marker, "spliced"),
        (Rule::Rival, "forked"),
        (Rule::AheadOfMarker, "spliced"),
        (Rule::StoredFirst, "spliced"),
        (Rule::OutOfDateState, "stale master"),
        (Rule::MissingState, "stale master"),
        (Rule::Ranking, "not the freshest"),
        (Rule::ColdStart, "not the freshest"),
        (Rule::FlushBeforeHandover, "handover lost"),
        (Rule::RestartAfterCrash, "handover lost"),
        (Rule::SkipIds, "ids given twice"),
        (Rule::PreVote, "needless"),
        (Rule::ListOnDisk, "acknowledged with"),
        (Rule::KnownHosts, "two holders"),
        (Rule::BetterOff, "no node better off"),
        (Rule::OddOneOut, "the odd one out"),
        (Rule::Settings, "other settings"),
        (Rule::Damping, "bounces"),
        (Rule::RestoreOutranks, "an old copy"),
    ];
    let is_missed = |&(rule, symptom): &(Rule, &str)| {
        let shows = |seed: &u64| schedules::run(*seed).is_err_and(|violation| violation.contains(symptom));
        let seed = rule.switched_off(|| CI_SEEDS.into_iter().find(shows));
        println!("{rule:?}: seed {seed:?}");
        seed.is_none()
    };
    assert_eq!(Vec::from_iter(expected.into_iter().filter(is_missed)), [], "no schedule needs these rules");
}
