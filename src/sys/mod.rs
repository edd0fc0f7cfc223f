//! The operating system, as the programs that do I/O share it.

pub mod child;
mod job;
pub mod lines;
pub mod log_writer;
pub mod logging;
pub mod memory;
pub mod notify;
pub mod privileges;
pub mod process;
pub mod resolve;

pub use job::{Job, Owner};

use crate::time::Time;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::time::{ClockId, clock_gettime};
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

/// `CLOCK_BOOTTIME`: never stepped, and it runs on through a suspend.
pub fn now() -> Time {
    let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has had CLOCK_BOOTTIME since 2.6.39");
    Time::ZERO + Duration::from(since_boot)
}

pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn random() -> u64 {
    getrandom::u64().expect("getrandom(2) cannot fail for eight bytes")
}

/// Sleeps until one of `sources` is readable or closed, or until `deadline`. Says which are.
pub fn wait_readable(sources: &[BorrowedFd], deadline: Time) -> Vec<bool> {
    let mut polled: Vec<_> = sources.iter().map(|source| PollFd::new(*source, PollFlags::POLLIN)).collect();
    let timeout = PollTimeout::try_from(deadline.since(now()).as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
    // An interruption is just an early wake-up.
    let _ = poll(&mut polled, timeout);
    polled.iter().map(|source| source.any().unwrap_or(false)).collect()
}
