//! The floor: the version that any member knew the live history to have reached `URAFT_MAX_LAG` ago.
//!
//! Every node keeps one, and time is enough to raise it, so it needs no leader and outlasts any number of them.
//! A handover raises it at once to the final version. It falls only by what a promotion has given up.

use super::history::{History, Timeline};
use crate::node::message::FloorReport;
use crate::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// Bounds the versions remembered, however often they are read.
const SAMPLES_PER_MAX_LAG: u32 = 64;

pub struct Floor {
    /// The versions here are those of this timeline.
    timeline: Timeline,
    value: u64,
    /// Versions that are too young to be the floor, each with when it became known. Both rise.
    recent: VecDeque<(Time, u64)>,
    rose_at: Time,
}

impl Floor {
    /// Nobody can tell how long a node was down, so all that it had stored counts as old.
    pub fn from_stored(history: &History, newest: u64) -> Floor {
        let value = history.floor.max(newest);
        Floor { timeline: history.timeline, value, recent: VecDeque::new(), rose_at: Time::ZERO }
    }

    pub fn value(&self) -> u64 {
        self.value
    }

    /// The highest version that is known to have existed.
    pub fn newest(&self) -> u64 {
        self.recent.back().map_or(0, |&(_, version)| version).max(self.value)
    }

    /// When that last rose.
    pub fn rose_at(&self) -> Time {
        self.rose_at
    }

    pub fn report(&self) -> FloorReport {
        FloorReport { timeline: self.timeline, floor: self.value, newest: self.newest() }
    }

    /// Some copy has reached `version` of the live history.
    pub fn observe(&mut self, now: Time, version: u64, max_lag: Duration) {
        // Upstream's leaders record no timelines, so under them a fork would pass for progress.
        if version <= self.newest() || self.timeline == Timeline::default() {
            return;
        }
        self.rose_at = now;
        match self.recent.back_mut() {
            // Merging dates a change a little early, which errs toward a higher floor.
            Some((at, last)) if now.since(*at) < max_lag / SAMPLES_PER_MAX_LAG => *last = version,
            _ => self.recent.push_back((now, version)),
        }
    }

    pub fn advance(&mut self, now: Time, max_lag: Duration) {
        while let Some((_, version)) = self.recent.pop_front_if(|(at, _)| *at + max_lag <= now) {
            self.raise(version);
        }
    }

    pub fn raise(&mut self, version: u64) {
        self.value = self.value.max(version);
    }

    /// Moves on to `history`. What its promotions gave up is no longer asked of anyone.
    pub fn follow(&mut self, history: &History) {
        let kept = if history.timeline == Timeline::default() {
            None
        } else {
            history.common_version(self.timeline, u64::MAX)
        };
        let kept = kept.unwrap_or(0);
        self.timeline = history.timeline;
        self.value = self.value.min(kept).max(history.floor);
        for (_, version) in &mut self.recent {
            *version = kept.min(*version);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::copy::history::Ancestor;
    use crate::time::ms;

    const MAX_LAG: Duration = ms(5000);

    fn at(millis: u64) -> Time {
        Time::ZERO + ms(millis)
    }

    fn history(term: u64, parent: u64, common_version: u64) -> History {
        let parent = Ancestor { timeline: Timeline { term: parent, tag: 0 }, common_version, served: true };
        History {
            timeline: Timeline { term, tag: 0 },
            ancestors: [Some(parent), None, None, None],
            ..History::default()
        }
    }

    fn floor_of_100_and_200() -> Floor {
        let mut floor = Floor::from_stored(&history(1, 0, 0), 0);
        floor.observe(at(1000), 100, MAX_LAG);
        floor.observe(at(3000), 200, MAX_LAG);
        floor
    }

    #[test]
    fn it_rises_with_time_alone() {
        let mut floor = floor_of_100_and_200();
        for (millis, value) in [(5999, 0), (6000, 100), (7999, 100), (8000, 200)] {
            floor.advance(at(millis), MAX_LAG);
            assert_eq!(floor.value(), value, "at {millis}");
        }
    }

    #[test]
    fn a_new_master_keeps_the_dates_and_forgives_what_it_lacked() {
        let mut floor = floor_of_100_and_200();
        floor.follow(&history(2, 1, 150));
        floor.advance(at(6000), MAX_LAG);
        assert_eq!((floor.value(), floor.newest()), (100, 150));
        floor.follow(&history(9, 8, 500));
        assert_eq!((floor.value(), floor.newest()), (0, 0));
    }

    #[test]
    fn it_remembers_a_bounded_number_of_versions() {
        let mut floor = floor_of_100_and_200();
        for millis in 3001..20_000 {
            floor.observe(at(millis), millis, MAX_LAG);
            floor.advance(at(millis), MAX_LAG);
            assert!(floor.recent.len() <= 65);
        }
        assert!((14_999..15_080).contains(&floor.value()));
    }
}
