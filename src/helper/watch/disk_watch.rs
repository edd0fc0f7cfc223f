//! The one process that checks the data disk for `watch`. While it doesn't answer, `watch` keeps off that disk.

use super::disk_check::DiskCheck;
use super::resident::Resident;
use crate::helper::server::MetadataServer;
use crate::node::Disk;
use crate::sys;
use crate::time::{Time, ms};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A look goes along with a probe of the server, which at rest makes this 2 s.
const PERIOD: Duration = ms(1500);
pub const HANGING_TIME: Duration = ms(5000);
/// A disk that has answered this recently is not asked again before it is used.
const TRUSTED_TIME: Duration = ms(50);

#[derive(Default)]
pub struct DiskWatch {
    checker: Resident<Option<Disk>>,
    verdict: Option<Disk>,
}

impl DiskWatch {
    pub fn verdict(&self) -> Option<Disk> {
        let hangs = self.checker.is_awaited() && !sys::now().is_within(HANGING_TIME, self.checker.asked_at);
        if hangs { Some(Disk::Hanging) } else { self.verdict }
    }

    pub fn look_when_due(&mut self, server: &MetadataServer) {
        self.ask_unless_within(PERIOD, server);
    }

    /// Whether the disk can be used now. It gets `limit` from when it was asked, so a hang is waited for only once.
    pub fn answers_within(&mut self, limit: Duration, server: &MetadataServer) -> bool {
        self.take_answer(Time::ZERO);
        self.ask_unless_within(TRUSTED_TIME, server);
        self.take_answer(self.checker.asked_at.unwrap_or(Time::ZERO) + limit);
        !self.checker.is_awaited()
    }

    fn ask_unless_within(&mut self, gap: Duration, server: &MetadataServer) {
        if !sys::now().is_within(gap, self.checker.asked_at) {
            let mut check = DiskCheck::default();
            self.checker.ask(c"uraft-disk", &server.data_path, 0, |_| check.look(server));
        }
    }

    /// Becomes readable when there is an answer to take.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.checker.source()
    }

    pub fn take_answer(&mut self, deadline: Time) {
        self.verdict = self.checker.answer_by(deadline).unwrap_or(self.verdict);
    }
}
