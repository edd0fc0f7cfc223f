//! Every interleaving, within stated bounds, of the two production types that "one master" rests on.
//!
//! `EXHAUSTIVE_DEEP=1` widens the bounds.

mod lists;
mod promises;
mod search;

use leil_uraft::node::Rule;
use search::explore;

fn deep() -> bool {
    std::env::var_os("EXHAUSTIVE_DEEP").is_some()
}

#[test]
fn promises_never_allow_two_holders() {
    for bounds in promises::bounds(deep()) {
        let visited = explore(promises::Cluster::new(bounds)).unwrap_or_else(|trace| panic!("{trace}"));
        println!("promises: {visited} states within {bounds:?}");
    }
}

#[test]
fn each_promise_rule_is_needed() {
    use Rule::*;
    let releases = [ReleaseAfterFence, ReleaseNamesTerm, ReleaseNamesIncarnation, ReleaseIsFinal];
    let leases = [StartupSilence, OnePromise, FenceTime, DriftAllowance, LeaseFromSending, ReplyEchoesRequest];
    for rule in leases.into_iter().chain(releases) {
        let fails = |bounds| explore(promises::Cluster::new(bounds)).is_err();
        assert!(rule.switched_off(|| promises::bounds(false).into_iter().any(fails)), "{rule:?} is not missed");
    }
}

#[test]
fn changes_of_members_never_allow_two_leases_or_undo_a_change() {
    for bounds in lists::bounds(deep()) {
        let visited = explore(lists::Cluster::new(bounds)).unwrap_or_else(|trace| panic!("{trace}"));
        println!("lists: {visited} states within {bounds:?}");
    }
}

#[test]
fn each_membership_rule_is_needed() {
    use {Rule::*, lists::*};
    for (rule, bounds) in [
        (NewestList, SHRINKING),
        (OneChange, SHRINKING),
        (ListOnDisk, CRASHING),
        (BallotFirst, SHRINKING),
        (KnownHosts, MOVED_VOTER),
        (KnownHosts, MOVED_LEADER),
    ] {
        let trace = rule.switched_off(|| explore(Cluster::new(bounds))).expect_err(&format!("{rule:?} is not missed"));
        println!("without {rule:?}: {}", trace.split(" after ").next().unwrap());
    }
}
