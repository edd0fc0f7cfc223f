//! Ending a process that the server has forked for a dump, once it does nothing more.
//!
//! The server starts no other dump while such a child lives, and waits for it before it exits. With its own metrics
//! turned on, 5.8 forks children that write the whole dump and then hang as they exit.
//!
//! Killing one is not enough. The server would delete the dump, and each further try moves the change logs down by one,
//! until the last good dump needs a log that the server no longer loads.

use super::procfs;
use crate::generations::ALL;
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::datadir::old_dumps::{self, Download};
use crate::helper::datadir::snapshots::LogSnapshots;
use crate::helper::datadir::{disk, metadata_file, repair, rotation};
use crate::helper::output::say;
use crate::helper::server::MetadataServer;
use crate::node::{Disk, Loading};
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};

/// A child whose dump is whole has only to exit.
const EXIT_TIME: Duration = ms(2000);
const WATCH_PERIOD: Duration = ms(250);

/// Each process with its CPU time, and the size of the dump.
type Progress = (Vec<(Pid, u64)>, u64);

#[derive(Default)]
pub struct Dumpers {
    /// How far they have come, and since when.
    resting: Option<(Progress, Time)>,
    has_ended_one: bool,
}

impl Dumpers {
    /// Ends the children of `parent` if they are stuck. Without one, it does so to what a server has left behind.
    /// Returns whether there were any.
    pub fn tend(&mut self, server: &MetadataServer, parent: Option<Pid>) -> bool {
        let folder = &server.data_path;
        let dumpers = match parent {
            Some(parent) => procfs::children(parent),
            None => procfs::running_in(folder, &ALL.map(|generation| generation.server)),
        };
        let ticks: Option<Vec<_>> =
            dumpers.iter().map(|&pid| Some((pid, procfs::cpu_ticks_unless_in_io(pid)?))).collect();
        let progress = ticks.filter(|ticks| !ticks.is_empty()).map(|ticks| (ticks, disk::size(&folder.draft())));
        let before = self.resting.take();
        self.resting = progress.map(|now| before.filter(|(before, _)| *before == now).unwrap_or((now, sys::now())));
        let rested = self.resting.as_ref().map_or(Duration::ZERO, |(_, since)| sys::now().since(*since));
        if rested >= server.patience() || (rested >= EXIT_TIME && metadata_file::has_its_end(&folder.draft())) {
            end(server, &dumpers);
            *self = Dumpers { resting: None, has_ended_one: true };
        }
        !dumpers.is_empty()
    }
}

fn end(server: &MetadataServer, dumpers: &[Pid]) {
    // Another verb may have found them stuck at the same time.
    let _lock = LogSnapshots::lock(&server.data_path);
    if dumpers.iter().all(|&pid| procfs::is_dying(pid)) {
        return;
    }
    let outcome = server
        .check_files()
        .and_then(|()| secure_copy(&server.data_path))
        .unwrap_or_else(|error| format!("its dump is lost: {error:#}"));
    let hint = match server.config.get("ENABLE_PROMETHEUS") {
        None | Some("0") => "",
        Some(_) => "; ENABLE_PROMETHEUS is known to cause this",
    };
    for &pid in dumpers {
        match kill(pid, Signal::SIGKILL) {
            Ok(()) => say(format_args!("the server's dumps fail: ended process {pid}, which hung; {outcome}{hint}")),
            Err(error) => {
                say(format_args!("the server's dumps fail: process {pid} hangs, and cannot be ended: {error}"))
            }
        }
    }
}

/// Sees to it that the folder can still be loaded after the server's next try. Returns how.
fn secure_copy(folder: &DataFolder) -> Result<String> {
    let [draft, metadata] = [folder.draft(), folder.metadata()];
    if metadata_file::has_its_end(&draft) && metadata_file::version(&draft)? >= metadata_file::version(&metadata)? {
        repair::adopt_draft(folder)?;
        Ok(format!("its dump was whole, and is now {}", metadata.display()))
    } else {
        rotation::make_room(folder)?;
        Ok("the change logs since the last dump are kept".to_owned())
    }
}

/// Tends the dumps for `watch`, in a process of its own since the disk may hang.
#[derive(Default)]
pub struct DumpWatch {
    job: Job<Option<Failure>>,
    failing: Option<Failure>,
    is_downloading: bool,
    clearing: Job<()>,
}

/// A dump had to be ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Failure {
    server: i32,
    /// Of the last good dump. A later one makes up for the failure.
    dumped_at: Option<SystemTime>,
}

impl DumpWatch {
    pub fn verdict(&self) -> Option<Disk> {
        self.failing.map(|_| Disk::DumpsFail)
    }

    pub fn update(&mut self, running: Option<(Pid, &MetadataServer)>, loading: Option<Loading>) {
        let failing = self.job.result_by(Time::ZERO).unwrap_or(self.failing);
        let failing = failing.filter(|failing| running.is_some_and(|(process, _)| process.as_raw() == failing.server));
        self.failing = failing;
        // A shadow also downloads by itself, as when it is behind a new master.
        let was_downloading = std::mem::replace(&mut self.is_downloading, loading.is_some_and(|it| it.downloading));
        if let Some((_, server)) = running.filter(|_| self.is_downloading && !was_downloading) {
            let _ = self
                .clearing
                .start(c"uraft-look", || old_dumps::make_room(&server.data_path, &server.config, Download::Begun));
        }
        self.clearing.result_by(Time::ZERO);
        if let Some((process, server)) =
            running.filter(|&(process, _)| failing.is_some() || !procfs::children(process).is_empty())
        {
            // Without a process to spare, this look is left out.
            let _ = self.job.start(c"uraft-look", || follow(server, process, failing));
        }
    }
}

/// Returns once a dump had to be ended, or once the server has none under way and none to make up for.
fn follow(server: &MetadataServer, process: Pid, last: Option<Failure>) -> Option<Failure> {
    let dumped_at = || server.data_path.dumped_at();
    let mut dumpers = Dumpers::default();
    while !procfs::is_dying(process) && !dumpers.has_ended_one {
        if !dumpers.tend(server, Some(process)) && last.is_none_or(|last| last.dumped_at != dumped_at()) {
            break;
        }
        std::thread::sleep(WATCH_PERIOD);
    }
    dumpers.has_ended_one.then(|| Failure { server: process.as_raw(), dumped_at: dumped_at() })
}
