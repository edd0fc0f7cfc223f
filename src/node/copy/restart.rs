//! A master's server has crashed, and only its disk has the last changes.
//!
//! Its node then restarts it, and says in every message what a successor would need. So that node is elected again,
//! as after a cold start. Only a copy that fails to load, or keeps dying, gives way to one that lacks those changes.
//! The others wait for it only while they hear it, so a host that is lost meanwhile holds up nobody.

use super::history::{History, Timeline};
use crate::node::fitness::obstacle::Obstacle;
use crate::node::message::Restart;
use crate::node::params::{NodeId, Timing};
use crate::node::status::Server;
use crate::time::{Time, ms};
use std::time::Duration;

/// A server keeps dying if it has crashed this often, each time within `STABLE_AFTER` of its promotion.
const MAX_CRASHES: u32 = 3;
const STABLE_AFTER: Duration = ms(60_000);

#[derive(Default)]
pub struct Restarts {
    /// From the crash until some master serves again.
    current: Option<Restart>,
    /// The floor at the crash. A restart takes time, but no client writes meanwhile, so this still bounds the loss.
    floor: u64,
    /// That of the last master that has served.
    timeline: Timeline,
    has_started: bool,
    progress_at: Time,
    crashes: u32,
    /// Since when the restarted server has been master.
    serving_since: Option<Time>,
}

impl Restarts {
    pub fn current(&self) -> Option<Restart> {
        self.current
    }

    /// `final_version` is where its change log ends, if that is known.
    pub fn begin(&mut self, now: Time, timing: &Timing, floor: u64, final_version: Option<u64>) {
        let served_within = |span| now.is_within(span, self.serving_since);
        self.crashes = if served_within(STABLE_AFTER) { self.crashes + 1 } else { 1 };
        if !served_within(timing.max_lag) {
            self.floor = floor;
        }
        self.has_started = false;
        self.progress_at = now;
        self.current = Some(match self.crashes {
            ..MAX_CRASHES => Restart::UnderWay { final_version },
            _ => Restart::Failed { floor: self.floor },
        });
    }

    /// `obstacle` is what is wrong with this host or its server.
    pub fn follow(&mut self, now: Time, timing: &Timing, server: &Server, obstacle: Option<Obstacle>) {
        let Some(Restart::UnderWay { final_version }) = self.current else { return };
        if obstacle.is_none() || server.busy {
            self.progress_at = now;
        }
        let has_failed = match obstacle {
            None => false,
            Some(Obstacle::ServerDead) if self.has_started => true,
            Some(Obstacle::BackingOff) => true,
            Some(obstacle) => {
                let may_pass = obstacle.is_passing() || matches!(obstacle, Obstacle::NoCarrier | Obstacle::NoGuard);
                !may_pass || now >= self.progress_at + timing.stall_limit()
            }
        };
        self.has_started |= obstacle != Some(Obstacle::ServerDead);
        // What can be loaded counts, and not what was logged.
        let on_disk = server.version.filter(|_| obstacle.is_none());
        self.current = Some(match has_failed {
            true => Restart::Failed { floor: self.floor },
            false => Restart::UnderWay { final_version: on_disk.or(final_version) },
        });
    }

    /// The restart is over once another node has been elected, or a later master serves.
    pub fn follow_history(&mut self, now: Time, me: NodeId, history: &History) {
        if history.leader() != Some(me) {
            self.current = None;
        }
        if history.served && history.timeline != self.timeline {
            self.timeline = history.timeline;
            self.serving_since = self.current.take().map(|_| now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{at, history, node, shadow, timing};
    use Obstacle::*;

    #[test]
    fn a_copy_gives_way_only_if_it_cannot_be_loaded() {
        let failed = Restart::Failed { floor: 50 };
        let cases: [(&[_], _); 6] = [
            (&[(1, Some(ServerDead)), (29, Some(Demoting))], Restart::UnderWay { final_version: None }),
            (&[(1, Some(Demoting)), (900, None)], Restart::UnderWay { final_version: Some(70) }),
            (&[(1, Some(Demoting)), (30, Some(NoVersion))], failed),
            (&[(1, Some(Demoting)), (2, Some(ServerDead))], failed),
            (&[(1, None), (2, Some(BackingOff)), (3, None)], failed),
            (&[(1, Some(Stopping))], failed),
        ];
        for (steps, expected) in cases {
            let mut restarts = Restarts::default();
            restarts.begin(at(0), &timing(), 50, None);
            for &(second, obstacle) in steps {
                restarts.follow(at(second * 1000), &timing(), &shadow(70).server, obstacle);
            }
            assert_eq!(restarts.current(), Some(expected), "{steps:?}");
        }
    }

    #[test]
    fn the_third_crash_in_a_row_gives_way_with_the_floor_of_the_last_master_that_lasted() {
        let under_way = Restart::UnderWay { final_version: None };
        for (served, expected) in
            [(1, Restart::Failed { floor: 1 }), (5, Restart::Failed { floor: 3 }), (60, under_way)]
        {
            let mut restarts = Restarts::default();
            for crash in 1..=3 {
                restarts.follow_history(at(crash * 100_000), node(2), &history(crash, 0));
                restarts.begin(at(crash * 100_000 + served * 1000), &timing(), crash, None);
            }
            assert_eq!(restarts.current(), Some(expected), "after {served} s");
        }
    }
}
