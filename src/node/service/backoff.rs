//! Waits of 1, 2, 4 ... 60 seconds between attempts.

use crate::node::turn::Turn;
use crate::time::Time;
use std::time::Duration;

const LONGEST_SECONDS: u64 = 60;

#[derive(Default)]
pub struct Backoff {
    seconds: u64,
    until: Time,
}

impl Backoff {
    pub fn lengthen(&mut self, now: Time) -> u64 {
        self.seconds = (self.seconds * 2).clamp(1, LONGEST_SECONDS);
        self.until = now + Duration::from_secs(self.seconds);
        self.seconds
    }

    pub fn reset(&mut self) {
        *self = Backoff::default();
    }

    pub fn is_waiting(&self, turn: &Turn) -> bool {
        !turn.reached(self.until)
    }

    /// The last wait ended so long ago that the trouble counts as over.
    pub fn is_stale(&self, now: Time) -> bool {
        now.since(self.until).as_secs() >= LONGEST_SECONDS
    }
}
