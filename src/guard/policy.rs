//! The guard's decisions, with no I/O. The guard process and the simulator both drive this type.
//!
//! Pass it every order and every verb's end. Then call [`Policy::step`] with a fresh look at the
//! host and carry out [`Policy::poll_action`], again and again until no action comes of it.

use super::channel::{Order, Report};
use crate::node::{AddressState, Rule, UnlessOff};
use crate::time::{Time, ms};
use std::collections::VecDeque;
use std::time::Duration;

const MAX_GROUPS: usize = 64;
/// Nothing tells the guard when another process's children are gone, so it looks this often.
const GROUP_POLL_PERIOD: Duration = ms(1);
const ADDRESS_VERB_TIMEOUT: Duration = ms(10_000);
/// Retries begin soon enough to fit in the fence time, and then slow down.
const FIRST_RETRY: Duration = ms(10);
const LAST_RETRY: Duration = ms(1000);

/// What the policy needs to know of the configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// The helper's verb that ends a hold, if there is a helper.
    pub verb: Option<FenceVerb>,
    pub demote_timeout: Duration,
    /// Another member on this network stack may rightly hold the address.
    pub shared_stack: bool,
    /// Admitted process groups get SIGTERM, and half the fence time, before SIGKILL.
    pub terminates_gently: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceVerb {
    DropIp,
    /// Confirms `drop-ip` where the kernel can't.
    IsFloatingIpAlive,
    /// The fence of a service with no floating IP.
    Demote,
}

impl FenceVerb {
    pub fn name(self) -> &'static str {
        match self {
            FenceVerb::DropIp => "drop-ip",
            FenceVerb::IsFloatingIpAlive => "is-floating-ip-alive",
            FenceVerb::Demote => "demote",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// For `is-floating-ip-alive`: it said `dead`, or the helper lacks the verb.
    Success,
    /// It failed, timed out, or printed no answer.
    Failure,
    SaidAlive,
}

/// The host at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub lease_runs: bool,
    /// How many of the floating IPs are on an interface.
    pub present: Present,
    pub carrier: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Present {
    #[default]
    None,
    Some,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Report(Report),
    /// Run it, and call [`Policy::verb_ended`]. One runs at a time.
    Run(FenceVerb),
    /// Kill the running verb. Its end is no longer of interest.
    KillVerb,
    Terminate(i32),
    Kill(i32),
    RemoveAddress,
}

enum Phase {
    Idle,
    Holding,
    Fencing(Fence),
}

struct Fence {
    /// Half-way through the fence time. The guard then removes the address itself, and sends SIGKILL to whatever
    /// ignored SIGTERM.
    halfway: Time,
    end: Time,
    /// The next verb that has to succeed, and when to run it.
    next_verb: Option<(FenceVerb, Time)>,
    /// `drop-ip` has succeeded at least once.
    dropped: bool,
    /// `is-floating-ip-alive` has said `alive` at least once.
    contradicted: bool,
    retry_gap: Duration,
    remove_at: Time,
    removal_tried: bool,
    groups_killed: bool,
}

pub struct Policy {
    rules: Rules,
    phase: Phase,
    generation: u64,
    fence_time: Duration,
    fence_ordered: bool,
    orphaned: bool,
    /// The most floating IPs that were on an interface at once during this hold.
    seen: Present,
    /// The helper has said that it placed the address, and the kernel did not show it.
    off_interface: bool,
    /// Process groups that must not outlive the hold.
    groups: Vec<i32>,
    /// A verb and its deadline. A slow `drop-ip` may outlast its fence.
    running: Option<(FenceVerb, Time)>,
    reported: Option<(AddressState, bool)>,
    actions: VecDeque<Action>,
}

impl Policy {
    pub fn new(rules: Rules) -> Policy {
        Policy {
            rules,
            phase: Phase::Idle,
            generation: 0,
            fence_time: Duration::ZERO,
            fence_ordered: false,
            orphaned: false,
            seen: Present::None,
            off_interface: false,
            groups: Vec::new(),
            running: None,
            reported: None,
            actions: VecDeque::new(),
        }
    }

    /// While this is true, the address is to be renewed and announced.
    pub fn is_holding(&self) -> bool {
        matches!(self.phase, Phase::Holding)
    }

    /// The owner is gone, and nothing is left to fence.
    pub fn is_finished(&self) -> bool {
        self.orphaned && matches!(self.phase, Phase::Idle)
    }

    /// The groups whose end a fence is waiting for. Report each with [`Order::Forget`].
    pub fn dying_groups(&self) -> &[i32] {
        if self.is_holding() { &[] } else { &self.groups }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn owner_gone(&mut self) {
        self.orphaned = true;
    }

    pub fn obey(&mut self, now: Time, order: Order) {
        match order {
            Order::Hold { generation } => {
                // An old `drop-ip` must not remove this hold's address.
                self.kill_verb();
                self.generation = generation;
                self.phase = Phase::Holding;
                self.seen = Present::None;
                self.off_interface = false;
            }
            Order::Fence { generation } => {
                if self.is_holding() || generation != self.generation {
                    self.generation = generation;
                    self.begin_fence(now, self.rules.verb);
                }
                self.fence_ordered = true;
            }
            Order::OffInterface => self.off_interface = true,
            Order::FenceTime(time) => self.fence_time = time,
            Order::Admit(group) if !self.is_holding() || self.groups.len() == MAX_GROUPS => {
                self.actions.push_back(Action::Kill(group));
            }
            Order::Admit(group) if !self.groups.contains(&group) => self.groups.push(group),
            Order::Forget(group) => self.groups.retain(|&known| known != group),
            Order::Ping => self.actions.push_back(Action::Report(Report::Pong)),
            Order::Admit(_) | Order::CloseStaleConnections | Order::CloseServedConnections => {}
        }
    }

    pub fn verb_ended(&mut self, now: Time, ending: Ending) {
        let (Some((verb, _)), Phase::Fencing(fence)) = (self.running.take(), &mut self.phase) else { return };
        if !fence.removal_tried {
            fence.remove_at = now;
        }
        let succeeded = ending == Ending::Success;
        fence.dropped |= verb == FenceVerb::DropIp && succeeded;
        let retry = |verb| Some((verb, now + fence.retry_gap));
        fence.next_verb = match verb {
            FenceVerb::Demote if succeeded => None,
            FenceVerb::Demote => Some((verb, now + LAST_RETRY)),
            // The address was on an interface, so the kernel shows whether it is gone and no verb has to confirm
            // that.
            FenceVerb::DropIp if (self.seen == Present::All).unless_off(Rule::FenceConfirmed, true) => None,
            // Many a `drop-ip` fails when there is nothing to drop, but here there was something.
            FenceVerb::DropIp if !fence.dropped && self.off_interface => retry(verb),
            // On a shared stack the answer may be about another member's address.
            FenceVerb::DropIp if self.rules.shared_stack => None,
            FenceVerb::DropIp => Some((FenceVerb::IsFloatingIpAlive, now)),
            FenceVerb::IsFloatingIpAlive
                if succeeded || (fence.dropped && !fence.contradicted && ending == Ending::Failure) =>
            {
                None
            }
            FenceVerb::IsFloatingIpAlive => {
                fence.contradicted |= ending == Ending::SaidAlive;
                retry(FenceVerb::DropIp)
            }
        };
        if fence.next_verb.is_some_and(|(_, at)| at > now) {
            fence.retry_gap = (fence.retry_gap * 2).min(LAST_RETRY);
        }
    }

    /// Returns when to call again, if nothing happens first.
    pub fn step(&mut self, now: Time, host: Observed) -> Time {
        let ordered = std::mem::take(&mut self.fence_ordered);
        let stray = host.present != Present::None && !self.rules.shared_stack;
        match self.phase {
            Phase::Holding if self.orphaned || !host.lease_runs => self.begin_fence(now, self.rules.verb),
            Phase::Idle if stray => self.begin_fence(now, self.rules.verb.filter(|_| ordered)),
            _ => {}
        }
        if !matches!(self.phase, Phase::Idle) {
            self.seen = self.seen.max(host.present);
        }
        let mut wake = self.time_out_verb(now);
        let was_fencing = matches!(self.phase, Phase::Fencing(_));
        match self.advance_fence(now, host.present != Present::None) {
            Some(next) => wake = wake.min(next),
            None if was_fencing => self.phase = Phase::Idle,
            None => {}
        }
        self.report_address(host);
        if matches!(self.phase, Phase::Idle) && (was_fencing || ordered) {
            self.seen = Present::None;
            self.off_interface = false;
            self.actions.push_back(Action::Report(Report::Fenced { generation: self.generation }));
        }
        wake
    }

    fn begin_fence(&mut self, now: Time, verb: Option<FenceVerb>) {
        self.kill_verb();
        if self.rules.terminates_gently {
            self.actions.extend(self.groups.iter().copied().map(Action::Terminate));
        }
        let halfway = now + self.fence_time / 2;
        self.phase = Phase::Fencing(Fence {
            halfway,
            end: now + self.fence_time,
            next_verb: verb.map(|verb| (verb, now)),
            dropped: false,
            contradicted: false,
            retry_gap: FIRST_RETRY,
            remove_at: if verb.is_some() { halfway } else { now },
            removal_tried: false,
            groups_killed: false,
        });
    }

    /// Returns when to look again, or `None` if nothing of the hold is left.
    fn advance_fence(&mut self, now: Time, present: bool) -> Option<Time> {
        let Phase::Fencing(fence) = &mut self.phase else { return None };
        let mut waits = Vec::new();

        if !fence.groups_killed && (now >= fence.halfway || !self.rules.terminates_gently) {
            fence.groups_killed = true;
            self.actions.extend(self.groups.iter().copied().map(Action::Kill));
        }
        if now >= fence.end {
            // What is left after SIGKILL and the whole fence time is a zombie, or can't be signalled.
            self.groups.clear();
        }
        waits.extend((!self.groups.is_empty()).then_some(now + GROUP_POLL_PERIOD));

        if present && now >= fence.remove_at {
            fence.remove_at = now + LAST_RETRY;
            fence.removal_tried = true;
            self.actions.push_back(Action::RemoveAddress);
        } else if present && fence.removal_tried && fence.next_verb.is_none() && self.rules.verb.is_some() {
            // The guard failed to remove it, perhaps for lack of CAP_NET_ADMIN, so only the helper can.
            fence.next_verb = Some((FenceVerb::DropIp, now + fence.retry_gap));
            fence.retry_gap = LAST_RETRY;
        }
        waits.extend(present.then_some(fence.remove_at));

        if let (Some((verb, at)), None) = (fence.next_verb, self.running)
            && now >= at
        {
            let timeout = if verb == FenceVerb::Demote { self.rules.demote_timeout } else { ADDRESS_VERB_TIMEOUT };
            self.running = Some((verb, now + timeout));
            self.actions.push_back(Action::Run(verb));
        }
        match (fence.next_verb, self.running) {
            // Once the kernel has shown the address gone, a slow `drop-ip` holds up nothing for long.
            (_, Some((FenceVerb::DropIp, _))) if self.seen == Present::All && !present => {
                waits.extend((now < fence.end).then_some(fence.end));
            }
            (_, Some((_, deadline))) => waits.push(deadline),
            (Some((_, at)), None) => waits.push(at),
            (None, None) => {}
        }
        waits.into_iter().min()
    }

    fn time_out_verb(&mut self, now: Time) -> Time {
        match self.running {
            Some((_, deadline)) if now < deadline => deadline,
            Some(_) => {
                self.actions.push_back(Action::KillVerb);
                self.verb_ended(now, Ending::Failure);
                Time::NEVER
            }
            None => Time::NEVER,
        }
    }

    fn kill_verb(&mut self) {
        if self.running.take().is_some() {
            self.actions.push_back(Action::KillVerb);
        }
    }

    fn report_address(&mut self, host: Observed) {
        let state = match (&self.phase, host.present) {
            (Phase::Holding, Present::All) | (Phase::Fencing(_), Present::Some | Present::All) => AddressState::Present,
            (Phase::Holding, _) if self.seen != Present::None => AddressState::Vanished,
            _ => AddressState::Unseen,
        };
        if self.reported.replace((state, host.carrier)) != Some((state, host.carrier)) {
            self.actions.extend([Report::Address(state), Report::Carrier(host.carrier)].map(Action::Report));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{Kill, KillVerb, RemoveAddress, Run, Terminate};
    use super::Ending::{Failure, SaidAlive, Success};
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
        let lagging = [(check, SaidAlive), (DropIp, Failure), (check, Failure), (DropIp, Failure), (check, Success)];
        expect_fence_after(&[Order::OffInterface], &[&[(DropIp, Success)], &lagging[..]].concat());
    }

    #[test]
    fn drop_ip_may_fail_only_if_there_is_nothing_to_drop() {
        let check = IsFloatingIpAlive;
        expect_fence_after(&[], &[(DropIp, Failure), (check, Failure), (DropIp, Failure), (check, Success)]);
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
        let mut policy =
            holding(Rules { terminates_gently: true, ..Rules::default() }, Present::None, &[Order::Admit(7)]);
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
}
