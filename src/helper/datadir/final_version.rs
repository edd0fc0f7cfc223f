//! Holding a stopped master's disk to the version that `quick-stop` has told.
//!
//! The server may log a few more changes before it exits. No client was told of them and no shadow has them, so a
//! later promotion from this disk would fork the history unseen.

use super::archive;
use super::changelog::{self, Change, Lines};
use super::data_folder::DataFolder;
use crate::helper::output::say;
use crate::helper::verbs::lost_changes;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

const FILE: &str = ".leil-uraft-final";

/// An inode, and when it was made.
type Identity = Option<(u64, Option<SystemTime>)>;

/// A server that someone else starts can't make changes without first replacing the metadata or the note of the stop.
/// The record then no longer counts.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    note: Identity,
    /// The dump that is under way, and the last one.
    dumps: [Identity; 2],
}

fn identity(path: PathBuf) -> Identity {
    fs::metadata(path).ok().map(|file| (file.ino(), file.created().ok()))
}

/// Not synced, since there is no master meanwhile. Nor are the changes that it is about.
pub fn record(folder: &DataFolder, version: u64) -> io::Result<()> {
    let dumps = [folder.draft(), folder.metadata()].map(identity);
    let record = serde_json::to_vec(&Record { version, note: identity(folder.stop_note()), dumps })?;
    let _ = fs::remove_file(folder.join(FILE));
    File::create_new(folder.join(FILE))?.write_all(&record)
}

pub fn recorded(folder: &DataFolder) -> Option<u64> {
    let record: Record = serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok()?;
    let is_current = record.note == identity(folder.stop_note()) && record.dumps.contains(&identity(folder.metadata()));
    is_current.then_some(record.version)
}

/// Call only while no server runs.
pub fn enforce(folder: &DataFolder) -> io::Result<()> {
    if let Some(version) = recorded(folder)
        && changelog::last_number(&folder.log(0))? >= Some(version)
    {
        cut_log(folder, version)?;
    }
    if folder.join(FILE).exists() { fs::remove_file(folder.join(FILE)) } else { Ok(()) }
}

fn cut_log(folder: &DataFolder, version: u64) -> io::Result<()> {
    let log = File::options().read(true).write(true).custom_flags(nix::libc::O_NOFOLLOW).open(folder.log(0))?;
    let mut lines = Lines::new(log.try_clone()?, u64::MAX)?;
    let whole = lines.position();
    let mut length = whole;
    let mut late = Vec::new();
    while let Some(change) = lines.previous()?.and_then(Change::parse).filter(|change| change.number >= version) {
        length = lines.position();
        if whole - length < archive::MAX_BYTES as u64 {
            late.push(change);
        }
    }
    let Some(last) = late.first() else { return Ok(()) };
    let heading = format!("# Logged after the master had stopped at version {version}. No client was told of these.\n");
    let text: Vec<u8> = heading.bytes().chain(late.iter().rev().flat_map(|change| change.line.clone())).collect();
    let place = match archive::keep(folder, &format!("{version}{}", lost_changes::name_ending(last)), &text) {
        Ok(path) => format!("they are saved in {}", path.display()),
        Err(error) => format!("they could not be saved: {error}"),
    };
    log.set_len(length).and_then(|()| log.sync_all())?;
    say(format_args!("dropped the changes that the server logged after it had stopped serving clients; {place}"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "5: A\n6: B\n7: C\n";

    /// The log after a stop at version 6, `meanwhile`, and the next start.
    fn log_after(meanwhile: fn(&DataFolder) -> io::Result<()>) -> String {
        let folder = tempfile::tempdir().unwrap();
        let folder = &DataFolder::of_saunafs(folder.path());
        for path in [folder.metadata(), folder.draft(), folder.stop_note(), folder.join("other"), folder.log(0)] {
            fs::write(path, LOG).unwrap();
        }
        record(folder, 6).and_then(|()| meanwhile(folder)).and_then(|()| enforce(folder)).unwrap();
        assert_eq!(recorded(folder), None);
        fs::read_to_string(folder.log(0)).unwrap()
    }

    #[test]
    fn the_log_is_cut_unless_another_server_may_have_run() {
        assert_eq!(log_after(|_| Ok(())), "5: A\n");
        assert_eq!(log_after(|folder| fs::rename(folder.draft(), folder.metadata())), "5: A\n");
        assert_eq!(log_after(|folder| fs::rename(folder.join("other"), folder.metadata())), LOG);
        assert_eq!(log_after(|folder| fs::rename(folder.join("other"), folder.stop_note())), LOG);
    }
}
