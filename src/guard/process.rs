//! The guard process's loop.

use super::Charge;
use super::channel::{Channel, Closed, LeaseTimer, Order, Report};
use super::fence::Fence;
use super::keeper::Keeper;
use crate::address::End;
use crate::node::AddressState;
use crate::sys::{self, logging, memory, privileges, process::reap};
use crate::time::Time;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

/// One above the daemon's, so that a busy daemon can't delay a fence.
const PRIORITY: i32 = 2;
const MAX_GROUPS: usize = 64;
const SHED_DELAY: Duration = Duration::from_secs(1);

enum Phase {
    Idle,
    Holding,
    Fencing(Fence),
}

struct Process<'a> {
    charge: &'a Charge,
    channel: &'a Channel,
    timer: &'a LeaseTimer,
    keeper: Keeper<'a>,
    phase: Phase,
    generation: u64,
    fence_time: Duration,
    groups: Vec<Pid>,
    /// A fence that is complete but for a `drop-ip` that has yet to end.
    straggler: Option<Fence>,
    reported: Option<(AddressState, bool)>,
    orphaned: bool,
    /// Set after work that is seldom done.
    shed_at: Time,
}

/// Every signal stays blocked: stopping a whole service must not end the guard before its fence.
/// It exits when its owner has, and nothing is held.
pub fn run(charge: &Charge, channel: &Channel, timer: &LeaseTimer) -> i32 {
    let serve = || -> io::Result<()> {
        // Out of reach of a terminal's stop signals, and of those sent to the owner's group.
        let _ = nix::unistd::setsid();
        let children =
            SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let keeper = Keeper::new(charge)?;
        privileges::resist_load(PRIORITY, false);
        let mut process = Process {
            charge,
            channel,
            timer,
            keeper,
            phase: Phase::Idle,
            generation: 0,
            fence_time: Duration::ZERO,
            groups: Vec::new(),
            straggler: None,
            reported: None,
            orphaned: false,
            shed_at: sys::now() + SHED_DELAY,
        };
        while let Some(wake) = process.turn() {
            process.sleep(&children, wake);
        }
        Ok(())
    };
    serve().inspect_err(|error| log::error!("guard: cannot start: {error}")).map_or(1, |()| 0)
}

impl Process<'_> {
    fn sleep(&mut self, children: &SignalFd, wake: Time) {
        let mut sources = vec![children.as_fd()];
        sources.extend((!self.charge.addresses.is_empty()).then(|| self.keeper.monitor.as_fd()));
        sources.extend((!self.orphaned).then(|| self.channel.as_fd()));
        sources.extend(matches!(self.phase, Phase::Holding).then(|| self.timer.as_fd()));
        let fence = if let Phase::Fencing(fence) = &self.phase { Some(fence) } else { self.straggler.as_ref() };
        if let Some(running) = fence.and_then(|fence| fence.running.as_ref()) {
            sources.extend(running.child.output.source().into_iter().chain(running.child.errors.source()));
        }
        let child_ended = sys::wait_readable(&sources, wake)[0];
        let mut fence = if let Phase::Fencing(fence) = &mut self.phase { Some(fence) } else { self.straggler.as_mut() };
        if let Some(running) = fence.as_mut().and_then(|fence| fence.running.as_mut()) {
            running.child.output.read(false);
            running.child.log_errors(running.verb, false);
        }
        if child_ended {
            while let Ok(Some(_)) = children.read_signal() {}
            while let Some((pid, exit)) = reap() {
                fence.iter_mut().for_each(|fence| fence.child_ended(sys::now(), pid, exit));
            }
        }
    }

    /// Returns when to wake, or `None` to exit.
    fn turn(&mut self) -> Option<Time> {
        self.keeper.refresh();
        self.take_orders();
        let now = sys::now();
        if matches!(self.phase, Phase::Holding) && (self.orphaned || !self.timer.is_running()) {
            if self.orphaned {
                log::warn!("guard: the daemon is gone; fencing");
            }
            self.begin_fence(true);
            // A child that saw the timer running has reported itself by now.
            self.take_orders();
        }
        if matches!(self.phase, Phase::Idle) && self.keeper.any_present() && !self.charge.shared_stack {
            self.begin_fence(false);
        }
        let wake = match &mut self.phase {
            Phase::Idle => Some(Time::NEVER),
            Phase::Holding => Some(self.keeper.maintain(now)),
            Phase::Fencing(fence) => fence.advance(now, self.charge, &mut self.keeper, &mut self.groups),
        };
        if wake.is_none() {
            self.finish_fence();
        }
        self.report_address();
        logging::flush_repeats(now);
        if now >= self.shed_at && !matches!(self.phase, Phase::Fencing(_)) {
            self.shed_at = Time::NEVER;
            memory::shed_code();
        }
        (!self.orphaned || !matches!(self.phase, Phase::Idle)).then_some(wake.unwrap_or(Time::NEVER))
    }

    fn take_orders(&mut self) {
        while !self.orphaned {
            match self.channel.receive() {
                Ok(Some(order)) => self.obey(order),
                Ok(None) => break,
                Err(Closed) => self.orphaned = true,
            }
        }
    }

    fn obey(&mut self, order: Order) {
        if order != Order::Ping {
            self.shed_at = sys::now() + SHED_DELAY;
        }
        match order {
            Order::Hold { generation } => {
                self.end_stragglers();
                (self.generation, self.phase) = (generation, Phase::Holding);
                self.keeper.begin_hold();
            }
            Order::Fence { generation } => {
                let leftover = self.keeper.any_present() && !self.charge.shared_stack;
                match (&self.phase, std::mem::replace(&mut self.generation, generation) == generation) {
                    (Phase::Fencing(_), true) => {}
                    (Phase::Idle, true) if !leftover => self.report_fenced(),
                    _ => self.begin_fence(true),
                }
            }
            Order::FenceTime(time) => self.fence_time = time,
            Order::Admit(group) => {
                let group = Pid::from_raw(group);
                if !matches!(self.phase, Phase::Holding) || self.groups.len() == MAX_GROUPS {
                    let _ = killpg(group, Signal::SIGKILL);
                } else if !self.groups.contains(&group) {
                    self.groups.push(group);
                }
            }
            Order::Forget(group) => self.groups.retain(|known| known.as_raw() != group),
            Order::CloseStaleConnections => self.keeper.close_connections(End::Remote),
            Order::CloseServedConnections => self.keeper.close_connections(End::Local),
            Order::Ping => _ = self.channel.send(&Report::Pong),
        }
    }

    /// An old `drop-ip` must not remove the next hold's address.
    fn end_stragglers(&mut self) {
        let current = if let Phase::Fencing(fence) = std::mem::replace(&mut self.phase, Phase::Idle) {
            Some(fence)
        } else {
            None
        };
        for running in [current, self.straggler.take()].into_iter().flatten().filter_map(|fence| fence.running) {
            running.child.kill_group();
        }
    }

    fn begin_fence(&mut self, was_held: bool) {
        self.end_stragglers();
        self.phase = Phase::Fencing(Fence::begin(sys::now(), self.fence_time, self.charge, was_held, &self.groups));
    }

    fn finish_fence(&mut self) {
        if let Phase::Fencing(fence) = std::mem::replace(&mut self.phase, Phase::Idle) {
            self.straggler = Some(fence);
        }
        self.report_fenced();
        if self.keeper.was_seen() {
            log::info!(target: logging::DECISION, "guard: the floating IP is gone from this node");
            self.keeper.begin_hold();
        }
    }

    fn report_fenced(&mut self) {
        self.report_address();
        self.channel.send(&Report::Fenced { generation: self.generation });
    }

    fn report_address(&mut self) {
        let state = match self.phase {
            Phase::Holding => self.keeper.state_under_hold(),
            Phase::Fencing(_) if self.keeper.any_present() => AddressState::Present,
            _ => AddressState::Unseen,
        };
        let current = (state, self.keeper.has_carrier());
        if self.reported != Some(current)
            && self.channel.send(&Report::Address(state))
            && self.channel.send(&Report::Carrier(current.1))
        {
            self.reported = Some(current);
        }
    }
}
