//! How long a promotion may take, and how long a node stands back after a bad one.

use super::backoff::Backoff;
use crate::node::params::Timing;
use crate::node::status::Promotion;
use crate::node::timers::Timers;
use crate::time::Time;
use std::time::Duration;

#[derive(Default)]
pub struct Promotions {
    current: Option<Attempt>,
    /// Each that gives way doubles the time allowed, or nodes that are all slow would take turns for ever.
    given_up: u32,
    /// It begins once the server is a shadow again.
    owes_backoff: bool,
    backoff: Backoff,
}

#[derive(Clone, Copy)]
struct Attempt {
    /// Since when this node has led with no master.
    since: Time,
    last_seen_loading: Time,
}

impl Promotions {
    pub fn begin(&mut self, now: Time) {
        self.current.get_or_insert(Attempt { since: now, last_seen_loading: now });
    }

    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub fn note_loading(&mut self, now: Time) {
        if let Some(attempt) = &mut self.current {
            attempt.last_seen_loading = now;
        }
    }

    /// Most are over at once. A slow one is watched, to tell loading from hanging.
    pub fn is_slow(&self, now: Time, timing: &Timing) -> bool {
        self.current.is_some_and(|attempt| now >= attempt.since + timing.check_period)
    }

    fn allowed(&self, timing: &Timing) -> Option<Duration> {
        Some(timing.hang_timeout?.saturating_mul(2u32.saturating_pow(self.given_up)))
    }

    pub fn progress(&self, now: Time, timing: &Timing) -> Promotion {
        match self.current.zip(self.allowed(timing)) {
            Some((attempt, allowed)) if now >= attempt.last_seen_loading + allowed => Promotion::Stuck,
            Some((attempt, allowed)) if now >= attempt.since + allowed => Promotion::Loading,
            _ => Promotion::Normal,
        }
    }

    pub fn end(&mut self) {
        self.current = None;
    }

    pub fn succeed(&mut self) {
        self.current = None;
        self.given_up = 0;
        self.owes_backoff = false;
        self.backoff.reset();
    }

    /// The lease has gone. If the promotion was overdue, the others get their chance first.
    pub fn give_up(&mut self, now: Time, timing: &Timing) {
        if self.progress(now, timing) != Promotion::Normal {
            self.owes_backoff = true;
            self.given_up = self.given_up.saturating_add(1);
        }
        self.current = None;
    }

    pub fn owe_backoff(&mut self) {
        self.owes_backoff = true;
    }

    /// Returns its length, if one was owed.
    pub fn begin_backoff(&mut self, now: Time) -> Option<Duration> {
        std::mem::take(&mut self.owes_backoff).then(|| self.backoff.lengthen(now))
    }

    pub fn is_backing_off(&self, now: Time) -> bool {
        self.owes_backoff || self.backoff.is_waiting(now)
    }

    pub fn set_timers(&self, timing: &Timing, timers: &mut Timers) {
        timers.set(self.backoff.until());
        let Some(attempt) = self.current else { return };
        timers.set(attempt.since + timing.check_period);
        if let Some(allowed) = self.allowed(timing) {
            timers.set(attempt.since + allowed);
            timers.set(attempt.last_seen_loading + allowed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, timing};

    #[test]
    fn loading_is_not_hanging_and_each_try_gets_twice_the_time() {
        let timing = timing();
        let mut promotions = Promotions::default();
        promotions.begin(at(0));
        promotions.note_loading(at(10_000));
        let progress = [29_999, 30_000, 40_000].map(|now| promotions.progress(at(now), &timing));
        assert_eq!(progress, [Promotion::Normal, Promotion::Loading, Promotion::Stuck]);

        promotions.give_up(at(40_000), &timing);
        assert!(promotions.is_backing_off(at(40_000)));
        promotions.begin(at(100_000));
        assert_eq!(
            [159_999, 160_000].map(|now| promotions.progress(at(now), &timing)),
            [Promotion::Normal, Promotion::Stuck]
        );
    }
}
