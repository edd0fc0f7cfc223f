//! This node's defects, damped so that a check that flaps can't move the master back and forth.
//!
//! A defect counts only once it has lasted. After it has gone, the node stays suspected of it for a
//! while, and nobody hands over to it to escape that defect. That while grows until it outlasts the flapping.

use super::defect::{Defect, Defects};
use super::finding::{ClientSide, Finding, HealthCheck, Jobs, MAX_CHECK_MESSAGE};
use super::settings::Settings;
use crate::node::rule::{Rule, UnlessOff};
use crate::time::{Time, ms};
use std::time::Duration;

const FIRST_SUSPICION: Duration = ms(10_000);
const SUSPICION_FACTOR: u32 = 4;
const MAX_SUSPICION: Duration = ms(2_560_000);
/// A defect that comes back later than this is a new one.
const MEMORY: Duration = ms(3_600_000);

#[derive(Default)]
pub struct Checks {
    pub client_side: ClientSide,
    pub jobs: Option<Jobs>,
    pub cannot_hold: bool,
    pub settings: Option<Settings>,
    /// Those that clients are served with, or last were.
    pub wanted_settings: Option<Settings>,
    health_check: HealthCheck,
    records: [Record; Defect::ALL.len()],
}

#[derive(Clone, Copy, Default)]
struct Record {
    found_since: Option<Time>,
    has_lasted: bool,
    suspicion: Duration,
    suspected_until: Option<Time>,
}

/// How long a defect must be seen before it counts. It is longer than the period of its check, so that
/// when all nodes fail together, each has heard of the others by then.
fn damping_time(defect: Defect) -> Duration {
    match defect {
        Defect::Disk | Defect::Replication | Defect::HealthCheck | Defect::ClientPort => ms(3000),
        // A chunkserver that nothing wakes notices after 20 s that its master is gone, and comes 5 s later.
        Defect::Chunkservers => ms(30_000),
        // A master that is cut off must be replaced before the floor passes the shadows.
        Defect::ClientNetwork => ms(1200),
        Defect::Promotion | Defect::Job | Defect::Settings | Defect::Announcement => Duration::ZERO,
    }
}

impl Checks {
    pub fn record(&mut self, finding: Finding) {
        match finding {
            Finding::ClientSide(found) => self.client_side = found,
            Finding::CannotHold(cannot) => self.cannot_hold = cannot,
            Finding::Jobs(jobs) => self.jobs = jobs,
            Finding::Settings(settings) => self.settings = settings,
            Finding::HealthCheck(mut result) => {
                if let HealthCheck::Failed(message) = &mut result {
                    message.truncate(message.floor_char_boundary(MAX_CHECK_MESSAGE));
                }
                self.health_check = result;
            }
        }
    }

    /// Why the health check failed, if it did.
    pub fn check_message(&self) -> Option<&str> {
        if let HealthCheck::Failed(message) = &self.health_check { Some(message) } else { None }
    }

    /// Takes in the defects that are seen at this instant.
    pub fn observe(&mut self, now: Time, found: Defects) {
        for (defect, record) in Defect::ALL.into_iter().zip(&mut self.records) {
            record.found_since = found.has(defect).then(|| record.found_since.unwrap_or(now));
            let has_lasted = record.found_since.is_some_and(|since| now >= since + damping_time(defect));
            if has_lasted && !record.has_lasted {
                record.suspicion = match record.suspected_until {
                    Some(until) if now < until => record.suspicion,
                    Some(until) if now < until + MEMORY => (record.suspicion * SUSPICION_FACTOR).min(MAX_SUSPICION),
                    _ => FIRST_SUSPICION,
                };
            } else if record.has_lasted && !has_lasted {
                record.suspected_until = Some(now + record.suspicion);
            }
            record.has_lasted = has_lasted;
        }
    }

    /// Those that have lasted.
    pub fn defects(&self) -> Defects {
        self.select(|_, record| record.has_lasted)
    }

    /// Those that this node can't be relied on to be free of as master. `None` until every check has run.
    pub fn suspected(&self, now: Time) -> Option<Defects> {
        let is_suspected = |defect, record: Record| {
            // A master has no need to replicate, and every failover disconnects the shadows.
            defect != Defect::Replication
                && (record.found_since.is_some()
                    || (Some(now) < record.suspected_until).unless_off(Rule::Damping, false))
        };
        (self.health_check != HealthCheck::Pending).then(|| self.select(is_suspected))
    }

    fn select(&self, is_wanted: impl Fn(Defect, Record) -> bool) -> Defects {
        let all = Defect::ALL.into_iter().zip(self.records);
        all.filter(|&(defect, record)| is_wanted(defect, record)).map(|(defect, _)| defect).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::at;

    fn disk() -> Defects {
        [Defect::Disk].into_iter().collect()
    }

    /// The disk is bad for 4 s from `second`. Returns for how many seconds it is then suspected.
    fn episode(checks: &mut Checks, second: u64) -> u64 {
        checks.observe(at(second * 1000), disk());
        checks.observe(at((second + 3) * 1000), disk());
        checks.observe(at((second + 4) * 1000), Defects::default());
        (0..).find(|later| checks.suspected(at((second + 4 + later) * 1000)) == Some(Defects::default())).unwrap()
    }

    #[test]
    fn a_defect_is_suspected_at_once_and_counts_after_three_seconds() {
        let mut checks = Checks::default();
        for (now, counts) in [(0, false), (2999, false), (3000, true)] {
            checks.observe(at(now), disk());
            assert_eq!((checks.suspected(at(now)), checks.defects() == disk()), (Some(disk()), counts));
        }
    }

    #[test]
    fn the_suspicion_grows_only_while_it_is_too_short_and_is_forgotten_in_time() {
        let mut checks = Checks::default();
        let lengths = [0, 5, 30, 60, 200, 400, 1100, 4000, 11_000].map(|second| episode(&mut checks, second));
        assert_eq!(lengths, [10, 10, 40, 40, 160, 640, 2560, 2560, 10]);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let mut checks = Checks::default();
        checks.record(Finding::HealthCheck(HealthCheck::Failed(format!("a{}", "é".repeat(100)))));
        assert_eq!(checks.check_message(), Some(format!("a{}", "é".repeat(59)).as_str()));
    }
}
