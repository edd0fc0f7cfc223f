//! Moving and joining change logs, so that a server loads all that it needs and nothing else.

use super::changelog::{self, Change, Lines};
use super::data_folder::DataFolder;
use super::metadata_file;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The age of the oldest log that the server loads.
const OLDEST: usize = 2;

/// Closes the log that a crash has left open, as a clean stop would have. Call only while no server runs.
///
/// A shadow replays its open log on top of whatever it downloads. That would bring back changes that the new master
/// never had. Closed logs it replaces with the master's.
pub fn close_log(folder: &DataFolder) -> io::Result<()> {
    let path = |age| folder.log(age);
    if !fs::metadata(path(0)).is_ok_and(|log| log.len() > 0) {
        return Ok(());
    }
    // After dumps that failed, the oldest log is still needed.
    if is_needed(folder, OLDEST)? {
        return append_to_closed(&path(0), &path(1));
    }
    // The server limits the number of logs, so there must be no more afterwards.
    let last = (OLDEST..).find(|&age| !path(age + 1).exists()).unwrap_or(OLDEST);
    for age in (0..last).rev().filter(|&age| path(age).exists()) {
        fs::rename(path(age), path(age + 1))?;
    }
    Ok(())
}

/// Keeps the server's next dump from moving a log that is needed out of its reach. Call only while it can't start one.
pub fn make_room(folder: &DataFolder) -> io::Result<()> {
    move_up(folder, OLDEST)
}

/// Puts every change since the last dump in the open log. Call only while no server runs.
///
/// A master that starts moves its logs down for a dump, and serves while that is written. Meanwhile it gives shadows
/// the last dump and only its two newest logs, and it may crash again.
pub fn gather(folder: &DataFolder) -> io::Result<()> {
    (1..=OLDEST).rev().try_for_each(|age| move_up(folder, age))
}

/// If the log of this age is needed, it becomes the beginning of the next newer one.
fn move_up(folder: &DataFolder, age: usize) -> io::Result<()> {
    let [older, newer] = [age, age - 1].map(|age| folder.log(age));
    if !is_needed(folder, age)? {
        return Ok(());
    }
    if newer.exists() {
        append_to_closed(&newer, &older)?;
    }
    fs::rename(older, newer)
}

/// Whether the log has changes that the last dump lacks.
fn is_needed(folder: &DataFolder, age: usize) -> io::Result<bool> {
    Ok(changelog::last_number(&folder.log(age))? >= Some(metadata_file::version(&folder.metadata())?))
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
