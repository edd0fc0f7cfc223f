//! How far the state file is behind what this node knows. No vote waits for the disk.
//!
//! A file that stays behind could later pass for all that the node ever knew. So the runtime file then says that it is
//! out of date, and the next start counts it as lost.

use super::history::{History, Timeline};
use crate::node::stored::PersistentState;
use crate::time::{Time, ms};
use std::time::Duration;

/// A busy master's floor rises all the time; this bounds the disk writes.
const FLOOR_PERIOD: Duration = ms(1000);
/// A file is out of date once no write has ended for this long.
const WRITE_LIMIT: Duration = ms(2000);

pub struct StateFile {
    on_disk: PersistentState,
    /// What the driver was last told to write, and when.
    wanted: PersistentState,
    wanted_at: Time,
    waiting_since: Option<Time>,
    /// When a floor that has risen since is to be written.
    pub next_write: Option<Time>,
}

impl StateFile {
    pub fn new(stored: PersistentState) -> StateFile {
        StateFile {
            on_disk: stored.clone(),
            wanted: stored,
            wanted_at: Time::ZERO,
            waiting_since: None,
            next_write: None,
        }
    }

    pub fn on_disk(&self) -> &PersistentState {
        &self.on_disk
    }

    pub fn is_out_of_date(&self, now: Time) -> bool {
        self.on_disk.lost || self.waiting_since.is_some_and(|since| now >= since + WRITE_LIMIT)
    }

    /// The live timeline, as a restart would find it. `None` if it would find the file out of date.
    pub fn timeline(&self, now: Time) -> Option<Timeline> {
        (!self.is_out_of_date(now)).then_some(self.on_disk.history.timeline)
    }

    /// Returns whether `state` is to be written now.
    pub fn begin_write(&mut self, now: Time, state: &PersistentState, is_exiting: bool) -> bool {
        self.next_write = None;
        if *state == self.wanted {
            return false;
        }
        let history = History { floor: self.wanted.history.floor, ..state.history };
        let is_only_the_floor = PersistentState { history, newest: self.wanted.newest, ..state.clone() } == self.wanted;
        if is_only_the_floor && now < self.wanted_at + FLOOR_PERIOD && !is_exiting {
            self.next_write = Some(self.wanted_at + FLOOR_PERIOD);
            return false;
        }
        (self.wanted, self.wanted_at) = (state.clone(), now);
        self.waiting_since.get_or_insert(now);
        true
    }

    pub fn end_write(&mut self, now: Time, stored: &PersistentState) {
        self.on_disk = stored.clone();
        self.waiting_since = (self.on_disk != self.wanted).then_some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, history, timeline};

    #[test]
    fn a_file_is_out_of_date_from_two_seconds_into_a_write_until_one_ends() {
        let state = |term| PersistentState { history: history(term, 0), ..PersistentState::default() };
        let mut file = StateFile::new(state(1));
        assert!(file.begin_write(at(1000), &state(2), false) && file.begin_write(at(2000), &state(3), false));
        assert_eq!([2999, 3000].map(|now| file.timeline(at(now))), [Some(timeline(1)), None]);
        file.end_write(at(9000), &state(3));
        assert_eq!(file.timeline(at(99_000)), Some(timeline(3)));
    }
}
