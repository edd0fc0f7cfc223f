//! Waits of 1, 2, 4 ... 60 seconds between attempts.

use crate::time::Time;
use std::time::Duration;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Backoff {
    length: Duration,
    until: Time,
}

impl Backoff {
    pub fn lengthen(&mut self, now: Time) -> Duration {
        self.length = (self.length * 2).clamp(SHORTEST, LONGEST);
        self.until = now + self.length;
        self.length
    }

    pub fn reset(&mut self) {
        *self = Backoff::default();
    }

    pub fn until(&self) -> Time {
        self.until
    }

    pub fn is_waiting(&self, now: Time) -> bool {
        now < self.until
    }

    /// The last wait ended so long ago that the trouble counts as over.
    pub fn is_stale(&self, now: Time) -> bool {
        now.since(self.until) >= LONGEST
    }
}
