//! Picks the reasons to log: each once, and only if it lasts longer than an ordinary election.

use crate::node::fitness::obstacle::Reason;
use crate::node::params::Timing;
use crate::time::Time;

pub struct ReasonLog {
    logged: Option<Reason>,
    /// About when the reason stopped being the logged one.
    differs_since: Time,
    differs: bool,
}

impl ReasonLog {
    pub fn new(now: Time) -> ReasonLog {
        ReasonLog { logged: None, differs_since: now, differs: false }
    }

    pub fn deadline(&self, timing: &Timing) -> Option<Time> {
        self.differs.then(|| self.differs_since + timing.reading_timeout())
    }

    /// Returns the reason if it is to be logged now.
    pub fn observe(&mut self, now: Time, timing: &Timing, reason: Option<Reason>) -> Option<Reason> {
        self.differs = match (reason, self.logged) {
            (Some(reason), Some(logged)) => !reason.is_like(logged),
            _ => reason != self.logged,
        };
        if !self.differs {
            // The next look is about a heartbeat away.
            self.differs_since = now + timing.heartbeat;
        }
        if self.deadline(timing).is_none_or(|deadline| now < deadline) {
            return None;
        }
        *self = ReasonLog { logged: reason, ..ReasonLog::new(now) };
        reason
    }
}
