//! Whether a master admits clients, and how its chunkservers and metaloggers come back after a promotion.

use super::poller::Pace;
use crate::helper::process::probe::promptly;
use crate::helper::protocol::admin::Admin;
use crate::node::{Admission, Metaloggers, ServerState};
use crate::sys;
use crate::time::{Time, ms};
use nix::unistd::Pid;
use std::io;
use std::time::Duration;

/// These looks go along with the probes, and so cost no waking of their own.
const PACE: Pace = Pace { shortest: ms(900), longest: ms(10_000), divisor: 10 };
/// While chunkservers are awaited. The master reconsiders once a second.
const PACE_WHILE_LACKING: Pace = Pace { shortest: ms(100), longest: ms(1000), divisor: 20 };
/// As long as a master waits for chunkservers. One that comes later was not kept away by the failover.
const RETURN_TIME: Duration = ms(120_000);
const CONNECT_TIME: Duration = ms(100);

#[derive(Default)]
pub struct AdmissionWatch {
    /// When the chunkservers last changed, and when they were last looked at. `None` before the first look.
    times: Option<(Time, Time)>,
    /// `None` before the first answer.
    is_master: Option<bool>,
    /// `None` if the promotion was not seen.
    promoted_at: Option<Time>,
    most_chunkservers: u32,
    latest: Option<Admission>,
    pub metaloggers: Metaloggers,
}

impl AdmissionWatch {
    /// Takes in a look at the server, and returns what is known of it as a master.
    pub fn update(&mut self, state: ServerState) -> Option<Admission> {
        let is_master = state == ServerState::Master;
        if state != ServerState::Silent && self.is_master != Some(is_master) {
            let promoted_at = self.is_master.map(|_| sys::now());
            *self = AdmissionWatch { is_master: Some(is_master), promoted_at, ..AdmissionWatch::default() };
        }
        self.latest.filter(|_| is_master)
    }

    /// Asks a master if that is due, and returns when to come back. After an error, `admin` is of no more use.
    pub fn look_when_due(&mut self, admin: &Admin, process: Option<Pid>) -> io::Result<Time> {
        let now = sys::now();
        if self.due() <= now {
            self.times = Some((self.times.map_or(now, |(changed, _)| changed), now));
            let before = self.latest;
            self.metaloggers = Metaloggers::at(promptly(admin, process).metaloggers()?);
            self.record(self.ask(admin, process)?);
            if self.latest != before {
                return Ok(now);
            }
        }
        Ok(if self.lacks_chunkservers() { self.due() } else { Time::NEVER })
    }

    fn lacks_chunkservers(&self) -> bool {
        let is_new = sys::now().is_within(RETURN_TIME, self.promoted_at);
        self.latest.is_some_and(|latest| latest.refuses_clients || (is_new && latest.missing_chunks > 0))
    }

    fn due(&self) -> Time {
        let pace = if self.lacks_chunkservers() { PACE_WHILE_LACKING } else { PACE };
        self.times.map_or(Time::ZERO, |(changed, looked)| pace.next(changed, looked))
    }

    fn ask(&self, admin: &Admin, process: Option<Pid>) -> io::Result<Admission> {
        let mut master = promptly(admin, process);
        Ok(Admission {
            chunkservers: master.connected_chunkservers()?.len() as u32,
            missing_chunks: master.missing_chunks()?,
            // A master that has admitted clients goes on doing so. One that refuses ends the connection.
            refuses_clients: self.latest.is_none_or(|latest| latest.refuses_clients)
                && promptly(&Admin::connect(admin.0.peer_addr()?, CONNECT_TIME)?, process).refuses_clients()?,
            chunkservers_back_ms: None,
        })
    }

    fn record(&mut self, found: Admission) {
        let before = self.latest.unwrap_or_default();
        if (found.chunkservers, found.refuses_clients) != (before.chunkservers, before.refuses_clients) {
            self.times = Some((sys::now(), sys::now()));
        }
        let since_promotion = self.promoted_at.map(|at| sys::now().since(at));
        let returned =
            since_promotion.filter(|&time| time < RETURN_TIME && found.chunkservers > self.most_chunkservers);
        self.most_chunkservers = self.most_chunkservers.max(found.chunkservers);
        let chunkservers_back_ms = returned.map(|time| time.as_millis() as u32).or(before.chunkservers_back_ms);
        self.latest = Some(Admission { chunkservers_back_ms, ..found });
    }
}
