//! What a server needs once its disk can be written again.
//!
//! Its logs may have a gap, across which nothing could be loaded until its next dump.

use crate::helper::output::say;
use crate::helper::server::MetadataServer;
use crate::node::{Disk, Server, ServerState};
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use std::time::{Duration, SystemTime};

/// Between two requests. A disk that keeps filling must not keep a large server forking.
const SHORTEST_GAP: Duration = ms(60_000);

#[derive(Default)]
pub struct LogGap {
    /// The process that has run on a disk that it could not write.
    affected: Option<Pid>,
    /// When its last dump had been written, at the first request for another.
    old_dump: Option<Option<SystemTime>>,
    last_at: Option<Time>,
    job: Job<()>,
}

impl LogGap {
    /// What to report, given the check of the disk itself.
    pub fn verdict(&self, disk: Option<Disk>, process: Option<Pid>) -> Option<Disk> {
        let is_recovering = process.is_some() && self.affected == process && !disk.is_some_and(Disk::is_fault);
        if is_recovering { Some(Disk::Recovering) } else { disk }
    }

    /// Looks at the disk while the server is recovering, so it must not then be called if the disk hangs.
    pub fn update(&mut self, seen: Server, process: Pid, server: &MetadataServer) {
        self.job.result_by(Time::ZERO);
        // With nothing loaded and no master, it writes nothing.
        if !seen.state.answers() || (seen.on_disk && seen.state != ServerState::Shadow) {
            return;
        }
        let is_due = !self.job.is_running() && !sys::now().is_within(SHORTEST_GAP, self.last_at);
        let dumped_at = || server.data_path.dumped_at();
        match seen.disk {
            Some(Disk::Full | Disk::ReadOnly) => (self.affected, self.old_dump) = (Some(process), None),
            Some(Disk::Recovering) if self.old_dump.is_some_and(|old| old != dumped_at()) => self.affected = None,
            Some(Disk::Recovering) if is_due && !seen.on_disk => {
                self.old_dump = Some(dumped_at());
                self.last_at = Some(sys::now());
                let _ = self
                    .job
                    .start(c"uraft-look", || dump(server).unwrap_or_else(|error| say(format_args!("{error:#}"))));
            }
            _ => {}
        }
    }
}

fn dump(server: &MetadataServer) -> Result<()> {
    say("the data disk works again; having the server write its metadata, since its change logs may have a gap");
    server.log_in()?.start_dump().context("cannot have the server write its metadata")
}
