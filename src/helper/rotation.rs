//! Closing the change log that a crash has left open, as a clean stop would have.
//!
//! A shadow replays its open log on top of whatever it downloads. That would bring back changes that
//! the new master never had. Closed logs it replaces with the master's.

use super::changelog::{self, Change, Lines};
use super::data_folder::DataFolder;
use super::metadata_file;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Call only while no server runs.
pub fn close_log(folder: &DataFolder) -> io::Result<()> {
    let path = |age| folder.log(age);
    if !fs::metadata(path(0)).is_ok_and(|log| log.len() > 0) {
        return Ok(());
    }
    let oldest = folder.files().logs.len() - 1;
    if needs_oldest_log(folder)? {
        return append_to_closed(&path(0), &path(1));
    }
    // The server limits the number of logs, so there must be no more afterwards.
    let last = (oldest..).find(|&age| !path(age + 1).exists()).unwrap_or(oldest);
    for age in (0..last).rev().filter(|&age| path(age).exists()) {
        fs::rename(path(age), path(age + 1))?;
    }
    Ok(())
}

/// Keeps the server's next dump from moving a log that is needed out of its reach. Call only while it can't start one.
pub fn make_room(folder: &DataFolder) -> io::Result<()> {
    let [_, previous, oldest] = folder.logs();
    if !needs_oldest_log(folder)? {
        return Ok(());
    }
    if previous.exists() {
        append_to_closed(&previous, &oldest)?;
    }
    fs::rename(oldest, previous)
}

/// After dumps that failed, the oldest log that the server loads has changes that the last dump lacks.
fn needs_oldest_log(folder: &DataFolder) -> io::Result<bool> {
    let [.., oldest] = folder.logs();
    Ok(changelog::last_number(&oldest)? >= Some(metadata_file::version(&folder.metadata())?))
}

/// If this is interrupted, the same changes are in both logs, which the server passes over.
fn append_to_closed(open: &Path, closed: &Path) -> io::Result<()> {
    let Some(last) = changelog::last_number(closed)? else { return fs::rename(open, closed) };
    let mut from = File::open(open)?;
    let mut lines = Lines::new(from.try_clone()?, u64::MAX)?;
    let mut start = lines.position();
    while lines.previous()?.is_some_and(|line| Change::parse(line).is_none_or(|change| change.number > last)) {
        start = lines.position();
    }
    let mut to = File::options().append(true).custom_flags(nix::libc::O_NOFOLLOW).open(closed)?;
    from.seek(SeekFrom::Start(start))?;
    io::copy(&mut from, &mut to).and_then(|_| to.sync_all())?;
    fs::remove_file(open)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The logs, newest first, after closing those that hold these changes beside a dump at version 20.
    fn after_closing(changes: &[u64]) -> Vec<Option<String>> {
        let folder = tempfile::tempdir().unwrap();
        let path = |age: usize| {
            folder.path().join(["changelog.sfs".to_owned(), format!("changelog.sfs.{age}")][age.min(1)].clone())
        };
        fs::write(folder.path().join("metadata.sfs"), [&b"SFSM 2.9\0\0\0\x01"[..], &20u64.to_be_bytes()].concat())
            .unwrap();
        for (age, change) in changes.iter().enumerate() {
            fs::write(path(age), format!("{change}: x\n")).unwrap();
        }
        close_log(&DataFolder::of_saunafs(folder.path())).unwrap();
        (0..5).map(|age| fs::read_to_string(path(age)).ok()).collect()
    }

    fn logs(changes: [Option<u64>; 5]) -> Vec<Option<String>> {
        changes.iter().map(|change| change.map(|change| format!("{change}: x\n"))).collect()
    }

    #[test]
    fn logs_move_down_or_else_the_newest_two_become_one() {
        assert_eq!(after_closing(&[20]), logs([None, Some(20), None, None, None]));
        assert_eq!(after_closing(&[21, 20, 19, 18]), logs([None, Some(21), Some(20), Some(19), None]));
        let mut merged = logs([None, None, Some(20), None, None]);
        merged[1] = Some("21: x\n22: x\n".into());
        assert_eq!(after_closing(&[22, 21, 20]), merged);
        assert_eq!(after_closing(&[21, 21, 20]), logs([None, Some(21), Some(20), None, None]));
    }
}
