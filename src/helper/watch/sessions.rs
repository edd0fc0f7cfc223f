//! Which sessions a shadow knows.
//!
//! It reads its file of sessions only at its start, forgets them all if it ever has to download the metadata a second
//! time, and can't be asked. So the file is fetched just before each start, and a record is kept of what it held.

use super::poller::{Pace, Poller};
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::datadir::disk;
use crate::helper::process::procfs;
use crate::helper::protocol::admin::Admin;
use crate::helper::protocol::replication;
use crate::helper::protocol::reports::parse_sessions_file;
use crate::helper::server::MetadataServer;
use crate::node::{Server, ServerState};
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

const RECORD: &str = ".leil-uraft-sessions";
/// Each start waits this long where there is no master.
const CONNECT_TIME: Duration = ms(300);
/// A large master stalls for seconds as it forks, and a shadow that starts without the file has to load twice.
const FETCH_TIME: Duration = ms(15_000);
/// A server that is this old has its record, if it ever gets one.
const RECORD_TIME: Duration = ms(3000);
const ANSWER_TIME: Duration = ms(2000);
/// A new mount is a change, so there is little need to look while the version stands still.
const PACE: Pace = Pace { shortest: ms(1000), longest: ms(30_000), divisor: 1 };
/// An unmount is not.
const PACE_WHILE_UNKNOWN: Pace = Pace { longest: ms(5000), ..PACE };

/// Replaces the file with the master's, if a master hands over a whole one in time.
pub fn fetch(server: &MetadataServer) -> Result<()> {
    let download = || -> Result<Vec<u8>> {
        let mut master = Admin::connect(server.config.master_replication_address()?, CONNECT_TIME)?;
        master.remove_timeout()?;
        Ok(replication::download_sessions(&mut master)?)
    };
    let mut job = Job::default();
    job.start(c"uraft-look", || download().ok()).context("cannot fetch the master's sessions")?;
    let file = job.result_by(sys::now() + FETCH_TIME).flatten();
    job.kill();
    job.result_by(Time::NEVER);
    let Some(file) = file else { return Ok(()) };
    parse_sessions_file(&file).context("cannot read the master's file of sessions, so this server keeps its own")?;
    let name = server.data_path.files().sessions;
    disk::replace(&server.data_path, name, &file)
        .context(format!("cannot replace {name} in {}", server.data_path.display()))
}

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
    pub fn of(folder: &DataFolder, pid: Pid) -> Option<Record> {
        let record: Record = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        (record.process? == identity(pid)?).then_some(record)
    }

    fn write(&self, folder: &DataFolder) -> io::Result<()> {
        disk::replace(folder, RECORD, &serde_json::to_vec(self)?)
    }

    /// The sessions that a shadow knows, which has loaded its metadata. Where dumps that went unseen could hide a
    /// second download, it is taken to know none: a needless restart costs less than stuck locks.
    fn known_by(folder: &DataFolder, pid: Pid) -> Option<BTreeSet<u32>> {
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

#[derive(Default)]
pub struct SessionWatch {
    poller: Poller<u32>,
    /// The shadow's process while it has metadata loaded.
    shadow: Option<Pid>,
    last_seen: Server,
    unknown: Option<u32>,
}

impl SessionWatch {
    /// Takes in a look at the server, and returns how many of the master's mounts it doesn't know as a shadow.
    /// The count outlasts the master, since that is when a successor is chosen by it.
    pub fn update(&mut self, server: Server, process: Option<Pid>) -> Option<u32> {
        let is_shadow = matches!(server.state, ServerState::Shadow | ServerState::Disconnected) && !server.on_disk;
        let shadow = process.filter(|_| is_shadow);
        if server.state != ServerState::Silent && self.shadow != shadow {
            self.shadow = shadow;
            self.unknown = None;
            self.poller.reset();
        }
        if std::mem::replace(&mut self.last_seen, server) != server {
            self.poller.note_change();
        }
        self.unknown = self.poller.take().or(self.unknown);
        self.unknown.filter(|_| is_shadow)
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.poller.source()
    }

    /// Starts a look for a connected shadow if one is due, and returns when the next is.
    pub fn look_when_due(&mut self, server: &MetadataServer) -> Time {
        let Some(shadow) = self.shadow else { return Time::NEVER };
        let pace = if self.unknown > Some(0) { PACE_WHILE_UNKNOWN } else { PACE };
        if self.poller.due(pace) <= sys::now() {
            self.poller.start(|| count_unknown(server, shadow));
        }
        self.poller.due(pace)
    }
}

fn count_unknown(server: &MetadataServer, shadow: Pid) -> Option<u32> {
    // Only a start by a helper leaves a record, and only once the server listens. No other shadow is known to know any.
    let has_no_record = || server.config.has_known_files() && procfs::age(shadow) > Some(RECORD_TIME);
    let known = Record::known_by(&server.data_path, shadow).or_else(|| has_no_record().then(BTreeSet::new))?;
    let mounts = Admin::connect(server.master_address().ok()?, ANSWER_TIME).ok()?.mounts().ok()?;
    Some(BTreeSet::from_iter(mounts).difference(&known).count() as u32)
}
