//! For how long this node's shadow has lacked a change that the master had.

use crate::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

const MAX_SAMPLES: usize = 64;

#[derive(Default)]
pub struct Lag {
    /// The master's versions that the copy has yet to reach, each with when this node heard of it.
    pending: VecDeque<(Time, u64)>,
}

impl Lag {
    /// `read_at` is when `own` was read, and the time since says nothing against the copy.
    pub fn measure(&mut self, now: Time, master: u64, own: u64, read_at: Time) -> Duration {
        if master > self.pending.back().map_or(own, |&(_, version)| version) {
            if self.pending.len() == MAX_SAMPLES {
                // Every other one, and never the oldest.
                self.pending = self.pending.iter().copied().step_by(2).collect();
            }
            self.pending.push_back((now, master));
        }
        // A new master may have less than the last.
        self.pending.retain(|&(_, version)| own < version && version <= master);
        self.pending.front().map_or(Duration::ZERO, |&(heard, _)| read_at.since(heard))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::at;

    /// The master makes a change a second.
    fn after_1000_s(own: fn(u64) -> u64) -> u64 {
        let mut lag = Lag::default();
        let measured = (1..=1000).map(|s| lag.measure(at(s * 1000), s, own(s), at(s * 1000)).as_secs());
        let last = measured.collect::<Vec<_>>()[999];
        assert!(lag.pending.len() <= MAX_SAMPLES);
        last
    }

    #[test]
    fn it_is_the_age_of_the_oldest_change_that_is_missing() {
        assert_eq!(after_1000_s(|second| second), 0);
        assert_eq!(after_1000_s(|second| second.saturating_sub(31)), 30);
        assert_eq!(after_1000_s(|second| second.min(99)), 900);
    }
}
