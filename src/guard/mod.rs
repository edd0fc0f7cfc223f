//! The guard: a small process that ends a hold on time, whatever has become of its owner.
//!
//! This file is the owner's side. Set the lease before ordering a hold, and after every renewal.

mod channel;
mod keeper;
pub mod policy;
mod process;

pub use channel::{Order, Report};

use crate::address::FloatingIp;
use crate::node::Lease;
use crate::sys::child::{Gate, Program};
use crate::sys::process::fork_worker;
use channel::{Channel, LeaseTimer};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use policy::{FenceVerb, Present, Rules};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

/// What a guard looks after.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub addresses: Vec<FloatingIp>,
    /// A floating IP is configured, but its name has yet to resolve.
    pub unresolved: bool,
    pub helper: Option<Program>,
    pub demote_timeout: Duration,
    /// Another member on this network stack may rightly hold the address.
    pub shared_stack: bool,
    /// Admitted process groups get SIGTERM, and half the fence time, before SIGKILL.
    pub terminates_gently: bool,
}

impl Charge {
    fn rules(&self) -> Rules {
        let has_address = !self.addresses.is_empty() || self.unresolved;
        Rules {
            verb: self.helper.as_ref().map(|_| if has_address { FenceVerb::DropIp } else { FenceVerb::Demote }),
            demote_timeout: self.demote_timeout,
            shared_stack: self.shared_stack,
            terminates_gently: self.terminates_gently,
        }
    }

    /// For an owner that has no guard. Returns whether the kernel has shown the addresses, here or
    /// `earlier`, and now shows none.
    pub fn remove_addresses(&self, earlier: bool) -> io::Result<bool> {
        let mut keeper = keeper::Keeper::new(self)?;
        let were_here = earlier || keeper.present() == Present::All;
        keeper.remove()?;
        Ok(were_here && keeper.present() == Present::None)
    }
}

pub struct Guard {
    pub pid: Pid,
    channel: Channel,
    timer: LeaseTimer,
    lease: Option<Lease>,
    fence_time: Duration,
}

impl Guard {
    /// `orders` are in place before the guard first looks at the address.
    pub fn start(charge: &Charge, lease: Option<Lease>, fence_time: Duration, orders: &[Order]) -> io::Result<Guard> {
        let ((channel, far_end), timer) = (Channel::pair()?, LeaseTimer::new()?);
        timer.set(lease.map(|lease| lease.until));
        let fence_time = lease.map_or(fence_time, |lease| lease.fence);
        for order in [Order::FenceTime(fence_time)].iter().chain(orders) {
            channel.send(order);
        }
        let keep = [far_end.as_fd().as_raw_fd(), timer.as_fd().as_raw_fd()];
        let pid = fork_worker(c"uraft-guard", &keep, || {
            let ended = process::run(charge, &far_end, &timer);
            i32::from(ended.inspect_err(|error| log::error!("guard: cannot start: {error}")).is_err())
        })?;
        Ok(Guard { pid, channel, timer, lease, fence_time })
    }

    pub fn set_lease(&mut self, lease: Option<Lease>) {
        if let Some(lease) = lease.filter(|lease| lease.fence != self.fence_time) {
            self.fence_time = lease.fence;
            self.order(Order::FenceTime(lease.fence));
        }
        if lease != self.lease {
            self.lease = lease;
            self.timer.set(lease.map(|lease| lease.until));
        }
    }

    /// False once the lease has run out, from when on the guard fences.
    pub fn is_holding(&self) -> bool {
        self.timer.is_running()
    }

    /// False if the guard is gone or stuck.
    pub fn order(&self, order: Order) -> bool {
        self.channel.send(&order)
    }

    pub fn next_report(&self) -> Option<Report> {
        self.channel.receive().ok().flatten()
    }

    pub fn kill(&self) {
        let _ = kill(self.pid, Signal::SIGKILL);
    }
}

impl AsFd for Guard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Gate for Guard {
    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.channel.as_fd().as_raw_fd(), self.timer.as_fd().as_raw_fd()]
    }

    /// The child reports itself and then checks the timer; the guard checks the timer and then
    /// reads its orders. So a child that goes on to run is known to the guard when it fences.
    fn admit(&self, group: Pid) -> bool {
        // For the case that the guard dies together with its owner.
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        self.order(Order::Admit(group.as_raw())) && self.is_holding()
    }
}
