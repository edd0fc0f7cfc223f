//! The guard: a small process that removes the floating IP when the leader's lease ends, even if its owner, the
//! daemon or `leil-uraftctl run`, is frozen or dead. A *hold* is the time for which the address may be here, and a
//! *fence* is the work of ending it. Holds are numbered by `generation`.
//!
//! This file is the owner's side. Set the lease before ordering a hold, and after every renewal.

mod address_manager;
mod channel;
mod config;
pub mod policy;
mod process;

pub use address_manager::remove_addresses;
pub use channel::{Order, Report};
pub use config::GuardConfig;

use crate::node::Lease;
use crate::sys::child::ExecGate;
use crate::sys::process::fork_worker;
use channel::{Channel, LeaseTimer};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

pub struct Guard {
    pub pid: Pid,
    channel: Channel,
    timer: LeaseTimer,
    lease: Option<Lease>,
    fence_time: Duration,
}

impl Guard {
    /// `orders` are in place before the guard first looks at the address.
    pub fn start(
        config: &GuardConfig,
        lease: Option<Lease>,
        fence_time: Duration,
        orders: &[Order],
    ) -> io::Result<Guard> {
        let (channel, far_end) = Channel::pair()?;
        let timer = LeaseTimer::new()?;
        timer.set(lease.map(|lease| lease.until));
        let fence_time = lease.map_or(fence_time, |lease| lease.fence);
        for order in [Order::FenceTime(fence_time)].iter().chain(orders) {
            channel.send(order);
        }
        let keep = [far_end.as_fd().as_raw_fd(), timer.as_fd().as_raw_fd()];
        let pid = fork_worker(c"uraft-guard", &keep, || {
            let ended = process::run(config, &far_end, &timer);
            i32::from(ended.inspect_err(|error| log::error!("uraft-guard: cannot start: {error}")).is_err())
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

    /// False once the lease has run out, which makes the guard fence.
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

impl ExecGate for Guard {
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
