//! Keeping hold of change logs that the server may be about to replace.
//!
//! A shadow that reaches a master either renames that master's logs over its own, or appends that
//! master's changes to them. It never rewrites a log. So hard links and the logs' lengths, taken
//! while the server follows nobody, preserve what it had, and copy nothing.
//!
//! A snapshot is a folder `SERIAL-VERSION` of links `AGE-LENGTH`.

use super::archive::make_folder;
use super::changelog::{History, Log};
use super::data_folder::DataFolder;
use super::disk::FileId;
use crate::helper::output::say;
use crate::helper::protocol::admin::Status;
use crate::node::ServerState;
use crate::sys::Job;
use crate::time::Time;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const FOLDER: &str = ".leil-uraft-logs";
const DRAFT: &str = "draft";
const MAX_SNAPSHOTS: usize = 8;

pub struct LogSnapshot {
    serial: u64,
    path: PathBuf,
    /// Changes from this number on were logged after the server's version was read, and are not part of it.
    pub version: u64,
    logs: Vec<Log>,
}

impl LogSnapshot {
    fn read(path: PathBuf, serial: u64, version: u64) -> io::Result<LogSnapshot> {
        let logs = numbered_entries(&path)?.into_iter().map(|(_, length, path)| Log { path, length }).collect();
        Ok(LogSnapshot { serial, path, version, logs })
    }

    pub fn history_below(&self, number: u64) -> History {
        History::new(self.logs.clone(), number.min(self.version))
    }

    pub fn includes(&self, file: &Path) -> bool {
        self.logs.iter().any(|log| FileId::at(&log.path) == FileId::at(file))
    }

    fn contents(&self) -> Vec<(Option<FileId>, u64)> {
        self.logs.iter().map(|log| (FileId::at(&log.path), log.length)).collect()
    }
}

/// The entries that are named with two numbers, in order.
fn numbered_entries(folder: &Path) -> io::Result<Vec<(u64, u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some((first, second)) = entry.file_name().to_string_lossy().split_once('-')
            && let (Ok(first), Ok(second)) = (first.parse(), second.parse())
        {
            found.push((first, second, entry.path()));
        }
    }
    found.sort_unstable();
    Ok(found)
}

/// The folder of snapshots, locked against other helper processes.
pub struct LogSnapshots {
    data_path: DataFolder,
    folder: PathBuf,
    _lock: File,
}

impl LogSnapshots {
    pub fn lock(data_path: &DataFolder) -> io::Result<LogSnapshots> {
        let folder = make_folder(data_path, FOLDER)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(LogSnapshots { data_path: data_path.clone(), _lock: lock, folder })
    }

    /// Oldest first.
    pub fn list(&self) -> io::Result<Vec<LogSnapshot>> {
        let entries = numbered_entries(&self.folder)?;
        entries.into_iter().map(|(serial, version, path)| LogSnapshot::read(path, serial, version)).collect()
    }

    /// `loaded` is the version in the server's memory, or 0.
    pub fn take(&self, loaded: u64) -> io::Result<()> {
        let _ = fs::remove_dir_all(self.folder.join(DRAFT));
        let draft = make_folder(&self.folder, DRAFT)?;
        for (age, name) in self.data_path.files().logs.into_iter().enumerate() {
            let link = draft.join(name);
            match fs::hard_link(self.data_path.join(name), &link) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                linked => linked?,
            }
            fs::rename(&link, draft.join(format!("{age}-{}", fs::metadata(&link)?.len())))?;
        }
        let older = self.list()?;
        let serial = older.last().map_or(0, |last| last.serial.saturating_add(1));
        let new = LogSnapshot::read(draft, serial, if loaded == 0 { u64::MAX } else { loaded })?;
        // A server that keeps restarting must not push the others out.
        if older.last().is_some_and(|last| last.contents() == new.contents() && last.version >= new.version) {
            return fs::remove_dir_all(new.path);
        }
        fs::rename(new.path, self.folder.join(format!("{serial}-{}", new.version)))?;
        for old in older.iter().rev().skip(MAX_SNAPSHOTS - 1) {
            fs::remove_dir_all(&old.path)?;
        }
        Ok(())
    }

    pub fn clear(&self) -> io::Result<()> {
        for snapshot in self.list()? {
            fs::remove_dir_all(snapshot.path)?;
        }
        Ok(())
    }
}

/// See [`LogSnapshots::take`].
pub fn take_or_warn(folder: &DataFolder, loaded: u64) {
    if let Err(error) = LogSnapshots::lock(folder).and_then(|snapshots| snapshots.take(loaded)) {
        say(format_args!("cannot keep hold of the change logs in {}: {error}", folder.display()));
    }
}

/// Takes snapshots for `watch`, in a process of its own since the disk may hang.
#[derive(Default)]
pub struct SnapshotWatch {
    job: Job<()>,
    /// How the server looked at the last one.
    taken_of: Option<(ServerState, Option<Status>)>,
}

impl SnapshotWatch {
    /// A server that follows no master may have its logs replaced by the next one that it reaches.
    pub fn update(&mut self, folder: &DataFolder, state: ServerState, answer: Option<Status>) {
        self.job.result_by(Time::ZERO);
        let loaded = answer.map_or(0, |answer| answer.version);
        let version = match state {
            ServerState::Dead | ServerState::Disconnected => loaded,
            // With nothing in memory, it is loading what it has downloaded.
            ServerState::Silent if loaded > 0 => 0,
            _ => {
                self.taken_of = None;
                return;
            }
        };
        let take = || take_or_warn(folder, version);
        let seen = Some((state, answer));
        if self.taken_of != seen && !self.job.is_running() && self.job.start(c"uraft-look", take).is_ok() {
            self.taken_of = seen;
        }
    }
}
