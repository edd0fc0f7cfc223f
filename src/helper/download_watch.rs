//! Ending a shadow whose download has come to a stop.
//!
//! A shadow doesn't repeat a download that it could not write, nor one that was cut off after it had got a change. It
//! stays connected with nothing loaded, and only a new process tries again.

use super::output::say;
use super::server::MetadataServer;
use crate::node::{Disk, Server, ServerState};
use crate::sys;
use crate::time::Time;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// A process, and when it last wrote what it downloads.
type Progress = (Pid, Option<SystemTime>);

pub struct DownloadWatch {
    limit: Duration,
    unchanged_since: Option<(Progress, Time)>,
}

impl DownloadWatch {
    pub fn new(limit: Duration) -> DownloadWatch {
        DownloadWatch { limit, unchanged_since: None }
    }

    /// `shadow` is asked for only during a download, since it waits for the disk.
    pub fn update<'a>(&mut self, seen: Server, shadow: impl FnOnce() -> Option<(Pid, &'a MetadataServer)>) {
        let awaits_metadata = seen.state == ServerState::Shadow && seen.on_disk;
        let found = awaits_metadata.then(shadow).flatten().filter(|(_, server)| server.config.has_known_files());
        let progress = found.map(|(process, server)| (process, last_written(&server.data_path)));
        // Another try would fail in the same way.
        let is_pointless = seen.disk.is_some_and(Disk::is_fault);
        if let Some(process) = self.stalled(sys::now(), progress).filter(|_| !is_pointless) {
            self.unchanged_since = None;
            stop(process, self.limit);
        }
    }

    fn stalled(&mut self, now: Time, progress: Option<Progress>) -> Option<Pid> {
        let before = self.unchanged_since.filter(|(known, _)| Some(*known) == progress);
        self.unchanged_since = before.or(progress.map(|progress| (progress, now)));
        before.filter(|&(_, since)| now >= since + self.limit).map(|((process, _), _)| process)
    }
}

/// The metadata, the change logs and the sessions each arrive in a file that ends in `.tmp`.
fn last_written(folder: &Path) -> Option<SystemTime> {
    let drafts = fs::read_dir(folder).ok()?.flatten().filter(|file| file.path().extension() == Some("tmp".as_ref()));
    drafts.filter_map(|file| file.metadata().and_then(|about| about.modified()).ok()).max()
}

/// The daemon starts it again.
fn stop(shadow: Pid, limit: Duration) {
    let trouble = format!("the shadow has nothing loaded, and its download has stood still for {} s", limit.as_secs());
    // The id 0 is that of any server in another PID namespace.
    if shadow.as_raw() == 0 {
        return say(format_args!("{trouble}; restart it"));
    }
    match kill(shadow, Signal::SIGTERM) {
        Ok(()) => say(format_args!("{trouble}; stopping it, so that it tries again")),
        Err(error) => say(format_args!("{trouble}, but it cannot be stopped: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::ms;

    #[test]
    fn the_wait_starts_again_with_each_write_each_process_and_each_interruption() {
        let progress = |process, written| Some((Pid::from_raw(process), Some(SystemTime::UNIX_EPOCH + ms(written))));
        let steps = [
            (0, progress(7, 1), false),
            (29, progress(7, 1), false),
            (30, progress(7, 2), false),
            (60, progress(8, 2), false),
            (70, None, false),
            (90, progress(8, 2), false),
            (120, progress(8, 2), true),
        ];
        let mut watch = DownloadWatch::new(ms(30));
        for (now, progress, is_stalled) in steps {
            assert_eq!(watch.stalled(Time::ZERO + ms(now), progress).is_some(), is_stalled, "at {now}");
        }
    }
}
