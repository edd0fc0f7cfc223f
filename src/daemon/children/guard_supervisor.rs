//! Supervising the guard process: one that dies or doesn't answer is replaced, and with none the daemon fences by
//! itself.

use crate::address::FloatingIp;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::guard::{Guard, GuardConfig, Order, Report, remove_addresses};
use crate::node::{AddressState, Lease};
use crate::sys::{self, process::Exit};
use crate::time::{Time, ms};
use mio::Interest;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::time::Duration;

/// Short enough that the address's lifetime can't run out under a frozen guard.
const ROUTINE_ANSWER_TIME: Duration = ms(450);
const SHORTEST_ANSWER_TIME: Duration = ms(5);
/// Keeps a guard that can't start from being forked in a tight loop.
const RESTART_GAP: Duration = ms(50);

#[derive(Default)]
pub struct GuardSupervisor {
    /// False on an elector, which never holds the address.
    is_needed: bool,
    config: GuardConfig,
    guard: Option<Guard>,
    started: Time,
    lease: Option<Lease>,
    fence_time: Duration,
    /// The hold or fence that a new guard must carry on with.
    unfinished_order: Option<Order>,
    /// Where this hold's address is: `true` on an interface, `false` somewhere that only the helper sees, such as a
    /// cloud's route table, `None` if that isn't known yet.
    on_interface: Option<bool>,
    /// The guard has seen and announced all the addresses under this hold, and they are still there.
    is_present: bool,
    group: Option<Pid>,
    /// The guard has reported that it started.
    running: bool,
    /// Reports made here because there is no guard to make them. At most three.
    own_reports: VecDeque<Report>,
    unanswered_pings: u32,
    pub restarts: u64,
}

impl GuardSupervisor {
    pub fn new(config: GuardConfig, fence_time: Duration) -> GuardSupervisor {
        GuardSupervisor { is_needed: true, config, fence_time, ..GuardSupervisor::default() }
    }

    pub fn guard(&self) -> Option<&Guard> {
        self.guard.as_ref()
    }

    pub fn addresses(&self) -> &[FloatingIp] {
        &self.config.addresses
    }

    /// The floating IPs, if they are on this host, rightly, and have been announced.
    pub fn held_addresses(&self) -> Option<&[FloatingIp]> {
        let is_holding = self.lease.is_some() && matches!(self.unfinished_order, Some(Order::Hold { .. }));
        (self.is_present && is_holding).then(|| self.addresses())
    }

    pub fn set_config(&mut self, reactor: &mut Reactor, config: GuardConfig) {
        if self.is_needed && config != self.config {
            self.is_present &= config.addresses == self.config.addresses;
            self.config = config;
            self.start(reactor);
        }
    }

    pub fn set_lease(&mut self, lease: Option<Lease>) {
        self.lease = lease;
        self.fence_time = lease.map_or(self.fence_time, |lease| lease.fence);
        if let Some(guard) = &mut self.guard {
            guard.set_lease(lease);
        }
    }

    pub fn order(&mut self, reactor: &mut Reactor, order: Order) {
        match order {
            Order::Hold { .. } => {
                self.unfinished_order = Some(order);
                self.on_interface = None;
                self.is_present = false;
            }
            Order::Fence { .. } => self.unfinished_order = Some(order),
            Order::OffInterface if self.on_interface.is_none() => self.on_interface = Some(false),
            _ => {}
        }
        match &self.guard {
            None => self.start(reactor),
            Some(guard) if !guard.order(order) => self.replace(reactor, "takes no orders"),
            // A frozen guard must be replaced with most of the fence time left.
            Some(_) if matches!(order, Order::Fence { .. }) => {
                self.ping_within(reactor, (self.fence_time / 4).max(SHORTEST_ANSWER_TIME))
            }
            Some(_) => {}
        }
    }

    /// Notes the process group of the running `promote` or `assign-ip`, for a replacement guard. The present guard
    /// hears of it from the child itself.
    pub fn set_group(&mut self, group: Option<Pid>) {
        if let (Some(old), Some(guard)) = (std::mem::replace(&mut self.group, group), &self.guard) {
            guard.order(Order::Forget(old.as_raw()));
        }
    }

    pub fn ping(&mut self, reactor: &mut Reactor) {
        if self.is_needed {
            self.ping_within(reactor, ROUTINE_ANSWER_TIME);
        }
    }

    fn ping_within(&mut self, reactor: &mut Reactor, limit: Duration) {
        self.unanswered_pings += 1;
        if let Some(guard) = &self.guard {
            guard.order(Order::Ping);
        }
        reactor.timers.set_no_later_than(Timer::GuardAnswer, sys::now() + limit);
    }

    pub fn next_report(&mut self, reactor: &mut Reactor) -> Option<Report> {
        let report = self.own_reports.pop_front().or_else(|| self.guard.as_ref()?.next_report())?;
        match (report, self.unfinished_order) {
            (Report::Running(running), _) => self.running = running,
            (Report::Address(AddressState::Present), _) => {
                self.on_interface = Some(true);
                self.is_present = true;
            }
            (Report::Address(_), _) => self.is_present = false,
            (Report::Pong, _) => {
                self.unanswered_pings = self.unanswered_pings.saturating_sub(1);
                if self.unanswered_pings == 0 {
                    reactor.timers.cancel(Timer::GuardAnswer);
                }
            }
            (
                Report::Fenced { generation },
                Some(Order::Hold { generation: due } | Order::Fence { generation: due }),
            ) => {
                self.unfinished_order = self.unfinished_order.filter(|_| generation != due);
            }
            _ => {}
        }
        Some(report)
    }

    /// Call after taking the guard's reports.
    pub fn answer_is_due(&mut self, reactor: &mut Reactor) {
        match self.guard {
            None => self.start(reactor),
            Some(_) if self.unanswered_pings > 0 => self.replace(reactor, "does not answer"),
            Some(_) => {}
        }
    }

    pub fn child_ended(&mut self, reactor: &mut Reactor, pid: Pid, exit: Exit) {
        if self.guard.take_if(|guard| guard.pid == pid).is_some() {
            if !self.running {
                self.fence_without_guard(reactor);
            }
            self.replace(reactor, &format!("has ended ({exit})"));
        }
    }

    fn replace(&mut self, reactor: &mut Reactor, why: &str) {
        log::warn!("the uraft-guard process {why}; starting another");
        self.restarts += 1;
        if self.guard.is_none() && sys::now() < self.started + RESTART_GAP {
            reactor.timers.set(Timer::GuardAnswer, sys::now() + SHORTEST_ANSWER_TIME.max(self.fence_time / 8));
        } else {
            self.start(reactor);
        }
    }

    fn start(&mut self, reactor: &mut Reactor) {
        if !self.is_needed {
            return;
        } else if let Some(old) = self.guard.take() {
            old.kill();
        }
        self.started = sys::now();
        self.unanswered_pings = 0;
        reactor.timers.cancel(Timer::GuardAnswer);
        self.running = false;
        let mut orders = Vec::from_iter(self.unfinished_order);
        if self.unfinished_order.is_some() && self.on_interface == Some(false) {
            orders.push(Order::OffInterface);
        }
        orders.extend(self.group.map(|group| Order::Admit(group.as_raw())));
        let started = Guard::start(&self.config, self.lease, self.fence_time, &orders);
        match started.and_then(|guard| reactor.watch(&guard, Source::Guard, Interest::READABLE).map(|()| guard)) {
            Ok(guard) => self.guard = Some(guard),
            Err(error) => {
                log::error!("cannot start uraft-guard, the process that removes the floating IP: {error}");
                reactor.timers.set(Timer::GuardAnswer, self.started + RESTART_GAP);
                self.fence_without_guard(reactor);
            }
        }
    }

    /// Without a guard nothing would remove the address if this process froze, so it is removed now.
    fn fence_without_guard(&mut self, reactor: &mut Reactor) {
        self.own_reports = [Report::Running(false)].into();
        reactor.revisit(Source::Guard);
        let Some(Order::Hold { generation } | Order::Fence { generation }) = self.unfinished_order else { return };
        if let Some(group) = self.group {
            let _ = killpg(group, Signal::SIGKILL);
        }
        // An address that a helper put somewhere other than an interface needs `drop-ip`, which only a guard runs.
        // Generation 0 is the fence at start-up, before any hold.
        let kernel_sees_all = generation == 0 || self.config.helper.is_none() || self.on_interface == Some(true);
        let gone = if generation == 0 && self.config.shared_stack {
            Ok(true)
        } else {
            remove_addresses(&self.config, kernel_sees_all)
        };
        match gone {
            Ok(true) => self.own_reports.extend([Report::Address(AddressState::Unseen), Report::Fenced { generation }]),
            Ok(false) => {}
            Err(error) => log::error!("cannot remove the floating IP: {error}"),
        }
    }
}
