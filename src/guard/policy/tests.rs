use super::Action::{Kill, KillVerb, RemoveAddress, Run, Terminate};
use super::Ending::{Failure, NoSuchVerb, SaidAlive, SaidDead, Success};
use super::FenceVerb::{Demote, DropIp, IsFloatingIpAlive};
use super::*;

const FENCED: Action = Action::Report(Report::Fenced { generation: 1 });
const HELPER: Rules =
    Rules { verb: Some(DropIp), demote_timeout: ms(5000), shared_stack: false, terminates_gently: false };

fn at(millis: u64) -> Time {
    Time::ZERO + ms(millis)
}

/// What it does at that time, but for reports of the address.
fn actions(policy: &mut Policy, millis: u64, lease_runs: bool, present: Present) -> Vec<Action> {
    policy.step(at(millis), Observed { lease_runs, present, carrier: true });
    let is_news = |action: &Action| !matches!(action, Action::Report(Report::Address(_) | Report::Carrier(_)));
    std::iter::from_fn(|| policy.poll_action()).filter(is_news).collect()
}

/// With a fence time of 100 ms.
fn holding(rules: Rules, present: Present, orders: &[Order]) -> Policy {
    let mut policy = Policy::new(rules);
    for &order in [Order::FenceTime(ms(100)), Order::Hold { generation: 1 }].iter().chain(orders) {
        policy.obey(at(0), order);
    }
    assert_eq!(actions(&mut policy, 0, true, present), []);
    policy
}

#[test]
fn the_end_of_the_lease_kills_the_promotion_and_drops_the_address() {
    let mut policy = holding(HELPER, Present::All, &[Order::Admit(7)]);
    assert_eq!(actions(&mut policy, 10, false, Present::All), [Kill(7), Run(DropIp)]);
    policy.verb_ended(at(11), Success);
    assert_eq!(actions(&mut policy, 11, false, Present::None), []);
    policy.obey(at(12), Order::Forget(7));
    assert_eq!(actions(&mut policy, 12, false, Present::None), [FENCED]);
}

#[test]
fn an_orphan_fences_under_a_running_lease_and_then_exits() {
    let mut policy = holding(Rules::default(), Present::All, &[]);
    policy.owner_gone();
    assert_eq!(actions(&mut policy, 1, true, Present::All), [RemoveAddress]);
    assert!(!policy.is_finished());
    assert_eq!(actions(&mut policy, 1, true, Present::None), [FENCED]);
    assert!(policy.is_finished());
}

#[test]
fn a_slow_drop_ip_is_overtaken_and_cannot_touch_the_next_hold() {
    let mut policy = holding(HELPER, Present::All, &[]);
    assert_eq!(actions(&mut policy, 0, false, Present::All), [Run(DropIp)]);
    assert_eq!(actions(&mut policy, 49, false, Present::All), []);
    assert_eq!(actions(&mut policy, 50, false, Present::All), [RemoveAddress]);
    assert_eq!(actions(&mut policy, 100, false, Present::None), [FENCED]);
    policy.obey(at(200), Order::Hold { generation: 2 });
    assert_eq!(actions(&mut policy, 200, true, Present::None), [KillVerb]);
}

#[test]
fn an_address_that_cannot_be_removed_is_never_reported_gone() {
    let mut policy = holding(HELPER, Present::All, &[]);
    let mut all = Vec::new();
    for millis in 0..5000 {
        all.extend(actions(&mut policy, millis, false, Present::All));
        policy.verb_ended(at(millis), Success);
    }
    assert!(!all.contains(&FENCED));
    assert!((4..10).contains(&all.iter().filter(|&&action| action == Run(DropIp)).count()));
}

/// How `drop-ip` and its check end, in the order in which they must run. Only the last one confirms.
#[track_caller]
fn expect_fence_after(orders: &[Order], endings: &[(FenceVerb, Ending)]) {
    let mut policy = holding(HELPER, Present::None, orders);
    for (millis, &(verb, ending)) in (0..).step_by(1000).zip(endings) {
        assert_eq!(actions(&mut policy, millis, false, Present::None), [Run(verb)], "at {millis}");
        policy.verb_ended(at(millis), ending);
    }
    assert_eq!(actions(&mut policy, 9000, false, Present::None), [FENCED]);
}

#[test]
fn an_address_on_no_interface_needs_a_drop_ip_that_works_and_is_confirmed() {
    let check = IsFloatingIpAlive;
    expect_fence_after(&[Order::OffInterface], &[(DropIp, Failure), (DropIp, Success), (check, Failure)]);
    let lagging = [(check, SaidAlive), (DropIp, Failure), (check, Failure), (DropIp, Failure), (check, SaidDead)];
    expect_fence_after(&[Order::OffInterface], &[&[(DropIp, Success)], &lagging[..]].concat());
}

#[test]
fn drop_ip_may_fail_only_if_there_is_nothing_to_drop() {
    let check = IsFloatingIpAlive;
    expect_fence_after(&[], &[(DropIp, Failure), (check, Failure), (DropIp, Failure), (check, SaidDead)]);
    expect_fence_after(&[], &[(DropIp, Failure), (check, NoSuchVerb)]);
}

#[test]
fn a_demotion_that_hangs_is_killed_and_tried_again() {
    let mut policy = holding(Rules { verb: Some(Demote), ..HELPER }, Present::None, &[]);
    assert_eq!(actions(&mut policy, 0, false, Present::None), [Run(Demote)]);
    assert_eq!(actions(&mut policy, 5000, false, Present::None), [KillVerb]);
    assert_eq!(actions(&mut policy, 6000, false, Present::None), [Run(Demote)]);
    policy.verb_ended(at(6001), Success);
    assert_eq!(actions(&mut policy, 6001, false, Present::None), [FENCED]);
}

#[test]
fn a_command_gets_half_the_fence_time_to_exit_and_a_late_one_none() {
    let mut policy = holding(Rules { terminates_gently: true, ..Rules::default() }, Present::None, &[Order::Admit(7)]);
    assert_eq!(actions(&mut policy, 0, false, Present::None), [Terminate(7)]);
    policy.obey(at(1), Order::Admit(8));
    assert_eq!(actions(&mut policy, 1, false, Present::None), [Kill(8)]);
    assert_eq!(actions(&mut policy, 50, false, Present::None), [Kill(7)]);
    assert_eq!(actions(&mut policy, 100, false, Present::None), [FENCED]);
}

#[test]
fn a_stray_address_is_removed_unless_it_may_be_a_neighbours() {
    assert_eq!(actions(&mut Policy::new(HELPER), 0, false, Present::Some), [RemoveAddress]);
    assert_eq!(actions(&mut Policy::new(Rules { shared_stack: true, ..HELPER }), 0, false, Present::All), []);
}
