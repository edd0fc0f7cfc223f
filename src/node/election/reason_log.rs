//! Picks the reasons to log: each once, and only if it lasts longer than an ordinary election.

use crate::node::fitness::obstacle::Reason;
use crate::node::params::Timing;
use crate::time::Time;

#[derive(Default)]
pub struct ReasonLog {
    logged: Option<Reason>,
    /// When the reason stopped being the logged one.
    differs_since: Option<Time>,
}

impl ReasonLog {
    pub fn deadline(&self, timing: &Timing) -> Option<Time> {
        Some(self.differs_since? + timing.reading_timeout() + timing.heartbeat)
    }

    /// Returns the reason if it is to be logged now.
    pub fn observe(&mut self, now: Time, timing: &Timing, reason: Option<Reason>) -> Option<Reason> {
        let differs = match (reason, self.logged) {
            (Some(reason), Some(logged)) => !reason.is_like(logged),
            _ => reason != self.logged,
        };
        self.differs_since = differs.then(|| self.differs_since.unwrap_or(now));
        if self.deadline(timing).is_none_or(|deadline| now < deadline) {
            return None;
        }
        *self = ReasonLog { logged: reason, differs_since: None };
        reason
    }
}
