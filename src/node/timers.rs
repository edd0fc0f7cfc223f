//! When the node next has something to do.
//!
//! The times themselves are state, in the part or role that they belong to. After every step each
//! part enters its own here, so a timer can't outlive its cause. A wait that is not entered, such as
//! for a silent peer, is looked at again with the next heartbeat, or at rest with one of the next few.

use crate::time::Time;

pub struct Timers {
    now: Time,
    /// Apart from the rest, since a heartbeat alone needs no decisions.
    pub heartbeat: Time,
    pub others: Time,
}

impl Timers {
    pub fn new(now: Time) -> Timers {
        Timers { now, heartbeat: Time::NEVER, others: Time::NEVER }
    }

    /// A deadline that has passed was seen by the step that has just ended, and is ignored.
    pub fn set(&mut self, deadline: impl Into<Option<Time>>) {
        if let Some(deadline) = deadline.into().filter(|&deadline| deadline > self.now) {
            self.set_due(deadline);
        }
    }

    /// For work that is still to be done, even if its time has passed.
    pub fn set_due(&mut self, deadline: Time) {
        self.others = self.others.min(deadline);
    }

    pub fn next(&self) -> Time {
        self.heartbeat.min(self.others).max(self.now)
    }
}
