//! When to start a command again that has failed, and when to say that it keeps failing.

use crate::time::{Time, ms};
use std::time::Duration;

const MAX_FAILURES: u32 = 3;
/// A command that has run for this long works, whatever it did before.
const PROOF_TIME: Duration = ms(60_000);
const FIRST_PAUSE: Duration = ms(250);
const MAX_PAUSE: Duration = ms(10_000);

#[derive(Default)]
pub struct Failures {
    in_a_row: u32,
    next_start: Time,
}

impl Failures {
    pub fn note_running(&mut self, now: Time, started: Time) {
        if now >= started + PROOF_TIME {
            self.in_a_row = 0;
        }
    }

    /// Returns the pause before the next start.
    pub fn note_failure(&mut self, now: Time) -> Duration {
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.in_a_row)).min(MAX_PAUSE);
        self.in_a_row = self.in_a_row.saturating_add(1);
        self.next_start = now + pause;
        pause
    }

    pub fn may_start(&self, now: Time) -> bool {
        now >= self.next_start
    }

    pub fn keeps_failing(&self) -> bool {
        self.in_a_row >= MAX_FAILURES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_short_runs_in_a_row_count_and_a_long_one_clears_them() {
        let mut failures = Failures::default();
        let mut now = Time::ZERO;
        let verdicts = [1, 59, 60, 1, 1, 1].map(|seconds| {
            let started = now;
            now = now + ms(seconds * 1000);
            failures.note_running(now, started);
            (failures.note_failure(now).as_millis(), failures.keeps_failing())
        });
        assert_eq!(verdicts, [(250, false), (500, false), (250, false), (500, false), (1000, true), (2000, true)]);
    }
}
