//! The guard's decisions, with no I/O. The guard process and the simulator both drive this type.
//!
//! Pass it every order and every verb's end. Then call [`Policy::step`] with a fresh look at the
//! host and carry out [`Policy::poll_action`], again and again until no action comes of it.

mod fence;
#[cfg(test)]
mod tests;

pub use fence::{Ending, FenceVerb};

use super::channel::{Order, Report};
use crate::node::AddressState;
use crate::time::{Time, ms};
use fence::{Fence, Placement};
use std::collections::VecDeque;
use std::time::Duration;

const MAX_GROUPS: usize = 64;
/// Nothing tells the guard when another process's children are gone, so it looks this often.
const GROUP_POLL_PERIOD: Duration = ms(1);
const ADDRESS_VERB_TIMEOUT: Duration = ms(10_000);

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
        let placement = match self.seen {
            Present::All => Placement::OnInterface,
            _ if self.off_interface => Placement::Elsewhere,
            _ => Placement::Unknown,
        };
        fence.verb_ended(now, verb, ending, placement, self.rules.shared_stack);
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
        self.phase = Phase::Fencing(Fence::new(now, self.fence_time, verb));
    }

    /// Returns when to look again, or `None` once the fence is confirmed: nothing runs that could add the
    /// address, no interface has it, and the helper has done its part.
    fn advance_fence(&mut self, now: Time, present: bool) -> Option<Time> {
        let waits = [self.end_groups(now), self.remove_address(now, present), self.run_next_verb(now, present)];
        waits.into_iter().flatten().min()
    }

    fn end_groups(&mut self, now: Time) -> Option<Time> {
        let Phase::Fencing(fence) = &mut self.phase else { return None };
        if !fence.groups_killed && (now >= fence.halfway || !self.rules.terminates_gently) {
            fence.groups_killed = true;
            self.actions.extend(self.groups.iter().copied().map(Action::Kill));
        }
        if now >= fence.end {
            // What is left after SIGKILL and the whole fence time is a zombie, or can't be signalled.
            self.groups.clear();
        }
        (!self.groups.is_empty()).then_some(now + GROUP_POLL_PERIOD)
    }

    fn remove_address(&mut self, now: Time, present: bool) -> Option<Time> {
        let (Phase::Fencing(fence), true) = (&mut self.phase, present) else { return None };
        if fence.try_removal(now, self.rules.verb.is_some()) {
            self.actions.push_back(Action::RemoveAddress);
        }
        Some(fence.remove_at())
    }

    fn run_next_verb(&mut self, now: Time, present: bool) -> Option<Time> {
        let Phase::Fencing(fence) = &self.phase else { return None };
        if let (Some((verb, at)), None) = (fence.next_verb(), self.running)
            && now >= at
        {
            let timeout = if verb == FenceVerb::Demote { self.rules.demote_timeout } else { ADDRESS_VERB_TIMEOUT };
            self.running = Some((verb, now + timeout));
            self.actions.push_back(Action::Run(verb));
        }
        match self.running {
            // Once the kernel has shown the address gone, a slow `drop-ip` holds up nothing for long.
            Some((FenceVerb::DropIp, _)) if self.seen == Present::All && !present => {
                (now < fence.end).then_some(fence.end)
            }
            Some((_, deadline)) => Some(deadline),
            None => fence.next_verb().map(|(_, at)| at),
        }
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
