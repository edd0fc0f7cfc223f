//! Whether a new master has come to serve clients as the last one did.

use crate::node::copy::history::Timeline;
use crate::node::status::Admission;
use crate::time::Time;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What keeps a new master from serving clients. Their order is that on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Awaited {
    /// Its server has yet to take them.
    Admission,
    /// It has yet to answer the other members at the floating IP.
    Answer,
    /// None has come back since a master had some.
    Chunkservers,
}

/// Every node keeps this for the master that it follows, since it may be the next.
#[derive(Default)]
pub struct Admitting {
    timeline: Timeline,
    report: Option<Admission>,
    /// The master before had some, by its last report.
    had_chunkservers: bool,
    /// They were lost in a change of master, this or an earlier one, and none has come back since.
    misses_chunkservers: bool,
    /// The rest is known only on the master's node.
    promoted_at: Option<Time>,
    awaited: Option<Awaited>,
    admitted_at: Option<Time>,
}

impl Admitting {
    pub fn follow(&mut self, timeline: Timeline, report: Option<Admission>) {
        if timeline != self.timeline {
            // A master that was replaced before it could report says nothing about the chunkservers.
            let had_chunkservers = self.report.map_or(self.had_chunkservers, |last| last.chunkservers > 0);
            let misses_chunkservers = had_chunkservers || self.misses_chunkservers;
            *self = Admitting { timeline, had_chunkservers, misses_chunkservers, ..Admitting::default() };
        }
        self.report = report.or(self.report);
        self.misses_chunkservers &= report.is_none_or(|report| report.chunkservers == 0);
    }

    /// Call from this node's promotion until nothing is awaited.
    pub fn serve(&mut self, now: Time, server_admits: bool, others_get_answers: bool) {
        self.promoted_at.get_or_insert(now);
        self.awaited = if self.misses_chunkservers && self.report.is_some() {
            Some(Awaited::Chunkservers)
        } else if !server_admits {
            Some(Awaited::Admission)
        } else {
            (!others_get_answers).then_some(Awaited::Answer)
        };
        self.admitted_at = self.awaited.is_none().then_some(now);
    }

    pub fn awaited(&self) -> Option<Awaited> {
        self.awaited.or(self.admitted_at.is_none().then_some(Awaited::Admission))
    }

    /// Only beside a master that had some, so that one which is given back does not go again.
    pub fn is_short_of_chunkservers(&self) -> bool {
        self.had_chunkservers && self.awaited == Some(Awaited::Chunkservers)
    }

    /// From the promotion until clients were admitted.
    pub fn took(&self) -> Option<Duration> {
        Some(self.admitted_at?.since(self.promoted_at?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, timeline};
    use crate::time::ms;

    fn report(chunkservers: u32) -> Option<Admission> {
        Some(Admission { chunkservers, ..Admission::default() })
    }

    #[test]
    fn clients_are_admitted_once_a_chunkserver_is_back_and_the_server_takes_them_and_answers() {
        let mut admitting = Admitting::default();
        admitting.follow(timeline(1), report(2));
        let steps = [
            (1000, 0, true, true, Some(Awaited::Chunkservers)),
            (2000, 1, false, true, Some(Awaited::Admission)),
            (3000, 1, true, false, Some(Awaited::Answer)),
            (4000, 1, true, true, None),
        ];
        for (now, chunkservers, admits, answers, awaited) in steps {
            assert_eq!(admitting.took(), None);
            admitting.follow(timeline(2), report(chunkservers));
            admitting.serve(at(now), admits, answers);
            assert_eq!(admitting.awaited(), awaited, "{now}");
        }
        assert_eq!(admitting.took(), Some(ms(3000)));
    }

    /// Each report is of a term's master.
    #[test]
    fn chunkservers_are_awaited_until_they_are_back_but_held_against_only_the_first_master_without_them() {
        let cases: [(&[(u64, u32)], _, _); 3] = [
            (&[(1, 2), (2, 0)], true, true),
            (&[(1, 2), (2, 0), (3, 0)], true, false),
            (&[(1, 2), (1, 0), (2, 0)], false, false),
        ];
        for (reports, are_awaited, is_defect) in cases {
            let mut admitting = Admitting::default();
            for &(term, chunkservers) in reports {
                admitting.follow(timeline(term), report(chunkservers));
            }
            admitting.serve(at(0), true, true);
            let found = (admitting.awaited().is_some(), admitting.is_short_of_chunkservers());
            assert_eq!(found, (are_awaited, is_defect), "{reports:?}");
        }
    }
}
