//! Which sessions a shadow knows.
//!
//! It reads its file of sessions only at its start, forgets them all if it ever has to download the metadata a second
//! time, and can't be asked. So the file is fetched just before each start, and a record is kept of what it held.

use super::data_folder::DataFolder;
use super::disk;
use crate::helper::process::procfs;
use crate::helper::protocol::reports::parse_sessions_file;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::time::SystemTime;

const RECORD: &str = ".leil-uraft-sessions";

/// Those in the server's file. `None` if that cannot be read.
pub fn stored(folder: &DataFolder) -> Option<BTreeSet<u32>> {
    match fs::read(folder.join(folder.files().sessions)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Some(BTreeSet::new()),
        file => parse_sessions_file(&file.ok()?).map(BTreeSet::from_iter),
    }
}

/// When a change log, and the next older one, were last written. Each dump moves the logs down by one.
/// A download replaces the first two closed ones, and its loading ends with a dump.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct LogTimes([Option<SystemTime>; 2]);

impl LogTimes {
    /// Only dumps change these.
    fn of_old_logs(folder: &DataFolder) -> LogTimes {
        LogTimes::read(folder, [3, 4])
    }

    fn of_downloaded_logs(folder: &DataFolder) -> LogTimes {
        LogTimes::read(folder, [1, 2])
    }

    fn read(folder: &DataFolder, ages: [usize; 2]) -> LogTimes {
        LogTimes(ages.map(|age| fs::metadata(folder.log(age)).and_then(|file| file.modified()).ok()))
    }

    fn is_within_one_dump_of(self, earlier: LogTimes) -> bool {
        self.0[1].is_none() || earlier.0.contains(&self.0[1])
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// The server's id and start time.
    process: Option<(i32, u64)>,
    sessions: BTreeSet<u32>,
    old_logs_at_start: LogTimes,
    /// At the last look since it has loaded.
    downloaded_logs: Option<LogTimes>,
}

fn identity(pid: Pid) -> Option<(i32, u64)> {
    Some((pid.as_raw(), procfs::start_time(pid)?))
}

impl Record {
    /// `None` if there is no telling what the server will make of the file.
    pub fn before_start(folder: &DataFolder) -> Option<Record> {
        let sessions = stored(folder)?;
        Some(Record {
            process: None,
            sessions,
            old_logs_at_start: LogTimes::of_old_logs(folder),
            downloaded_logs: None,
        })
    }

    pub fn keep_for(self, folder: &DataFolder, pid: Pid) -> io::Result<()> {
        Record { process: identity(pid), ..self }.write(folder)
    }

    /// There is one only for a server that this helper has started as a shadow.
    fn of(folder: &DataFolder, pid: Pid) -> Option<Record> {
        let record: Record = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        (record.process? == identity(pid)?).then_some(record)
    }

    fn write(&self, folder: &DataFolder) -> io::Result<()> {
        disk::replace(folder, RECORD, &serde_json::to_vec(self)?)
    }

    /// The sessions that a shadow knows, which has loaded its metadata. Where dumps that went unseen could hide a
    /// second download, it is taken to know none: a needless restart costs less than stuck locks.
    pub fn known_by(folder: &DataFolder, pid: Pid) -> Option<BTreeSet<u32>> {
        let mut record = Record::of(folder, pid)?;
        let logs = LogTimes::of_downloaded_logs(folder);
        if record.downloaded_logs != Some(logs) {
            let has_loaded_once = match record.downloaded_logs.replace(logs) {
                Some(earlier) => logs.is_within_one_dump_of(earlier),
                None => LogTimes::of_old_logs(folder).is_within_one_dump_of(record.old_logs_at_start),
            };
            if !has_loaded_once {
                record.sessions.clear();
            }
            // If this fails, the next look compares with the older record, and errs the same way.
            let _ = record.write(folder);
        }
        Some(record.sessions)
    }
}
