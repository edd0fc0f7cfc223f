//! Looking at something in the background, often after it has changed and ever more rarely since.

use crate::sys::{self, Job};
use crate::time::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::os::fd::BorrowedFd;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Pace {
    pub shortest: Duration,
    pub longest: Duration,
    /// The gap between two looks is the time since the last change, divided by this.
    pub divisor: u32,
}

impl Pace {
    pub fn next(self, changed_at: Time, looked_at: Time) -> Time {
        looked_at + (looked_at.since(changed_at) / self.divisor).clamp(self.shortest, self.longest)
    }
}

pub struct Poller<T> {
    job: Job<Option<T>>,
    changed_at: Time,
    /// `None` if nothing has been looked at since the last reset.
    looked_at: Option<Time>,
}

impl<T> Default for Poller<T> {
    fn default() -> Poller<T> {
        Poller { job: Job::default(), changed_at: sys::now(), looked_at: None }
    }
}

impl<T: Serialize + DeserializeOwned> Poller<T> {
    pub fn note_change(&mut self) {
        self.changed_at = sys::now();
    }

    /// The look that is under way will not count, and the next is due at once.
    pub fn reset(&mut self) {
        self.note_change();
        self.looked_at = None;
    }

    pub fn due(&self, pace: Pace) -> Time {
        match self.looked_at {
            _ if self.source().is_some() => Time::NEVER,
            Some(at) => pace.next(self.changed_at, at),
            None => Time::ZERO,
        }
    }

    pub fn start(&mut self, look: impl FnOnce() -> Option<T>) {
        self.looked_at = Some(sys::now());
        // Without a process to spare, this look is left out.
        let _ = self.job.start(c"uraft-look", look);
    }

    /// Becomes readable when there is something to take.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.job.source()
    }

    pub fn take(&mut self) -> Option<T> {
        self.job.result_by(Time::ZERO).flatten().filter(|_| self.looked_at.is_some())
    }
}
