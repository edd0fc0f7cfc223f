//! Whether a master admits clients, and how its chunkservers come back after a promotion.

use super::admin::Admin;
use super::poller::{Pace, Poller};
use super::server::MetadataServer;
use crate::node::{Admission, ServerState};
use crate::sys;
use crate::time::{Time, ms};
use std::os::fd::BorrowedFd;
use std::time::Duration;

const PACE: Pace = Pace { shortest: ms(100), longest: ms(10_000), divisor: 20 };
/// The master reconsiders once a second.
const PACE_WHILE_REFUSING: Pace = Pace { longest: ms(1000), ..PACE };
/// As long as a master waits for chunkservers. One that comes later was not kept away by the failover.
const RETURN_TIME: Duration = ms(120_000);
const ANSWER_TIME: Duration = ms(2000);

#[derive(Default)]
pub struct AdmissionWatch {
    poller: Poller<Admission>,
    /// `None` before the first answer.
    is_master: Option<bool>,
    /// `None` if the promotion was not seen.
    promoted_at: Option<Time>,
    most_chunkservers: u32,
    latest: Option<Admission>,
}

impl AdmissionWatch {
    /// Takes in a look at the server, and returns what is known of it as a master.
    pub fn update(&mut self, state: ServerState) -> Option<Admission> {
        let is_master = state == ServerState::Master;
        if state != ServerState::Silent && self.is_master != Some(is_master) {
            self.promoted_at = self.is_master.map(|_| sys::now());
            self.is_master = Some(is_master);
            self.most_chunkservers = 0;
            self.latest = None;
            self.poller.reset();
        }
        if let Some(found) = self.poller.take() {
            self.record(found);
        }
        self.latest.filter(|_| is_master)
    }

    fn record(&mut self, found: Admission) {
        let before = self.latest.unwrap_or_default();
        if (found.chunkservers, found.refuses_clients) != (before.chunkservers, before.refuses_clients) {
            self.poller.note_change();
        }
        let since_promotion = self.promoted_at.map(|at| sys::now().since(at));
        let returned =
            since_promotion.filter(|&time| time < RETURN_TIME && found.chunkservers > self.most_chunkservers);
        self.most_chunkservers = self.most_chunkservers.max(found.chunkservers);
        let chunkservers_back_ms = returned.map(|time| time.as_millis() as u32).or(before.chunkservers_back_ms);
        self.latest = Some(Admission { chunkservers_back_ms, ..found });
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.poller.source()
    }

    /// Starts a look at a master if one is due, and returns when the next is.
    pub fn look_when_due(&mut self, server: &MetadataServer) -> Time {
        let pace = if self.latest.is_some_and(|latest| latest.refuses_clients) { PACE_WHILE_REFUSING } else { PACE };
        if self.poller.due(pace) <= sys::now() {
            self.poller.start(|| ask(server).ok());
        }
        self.poller.due(pace)
    }
}

fn ask(server: &MetadataServer) -> anyhow::Result<Admission> {
    let mut admin = Admin::connect(server.address()?, ANSWER_TIME)?;
    Ok(Admission {
        chunkservers: admin.connected_chunkservers()?,
        missing_chunks: admin.missing_chunks()?,
        // Last, since it may end the connection.
        refuses_clients: admin.refuses_clients()?,
        chunkservers_back_ms: None,
    })
}
