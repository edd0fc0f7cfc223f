//! Judging the data disk without writing to it. Any call here may hang with the disk.

use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::datadir::locks;
use crate::helper::datadir::space::Space;
use crate::helper::server::MetadataServer;
use crate::node::Disk;
use crate::sys;
use crate::time::{Time, ms};
use nix::libc;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

/// All else is answered from the kernel's caches, also when the device is dead.
const READ_PERIOD: Duration = ms(3500);
/// Some filesystems take a while to give back the blocks of the file that a dump has replaced.
const FREEING_TIME: Duration = ms(60_000);
/// For the change log, beside the dump.
const SPARE_BYTES: u64 = 1 << 20;
const LOW_BYTES: u64 = 1 << 30;
/// A dump makes a file and a new log, and a new mount one more file.
const SPARE_FILES: u64 = 4;
const LOW_FILES: u64 = 100;

#[derive(Default)]
pub struct DiskCheck {
    verdict: Option<Disk>,
    read_at: Option<Time>,
    read_has_failed: bool,
    /// The inode of the metadata file at the last look.
    dump: Option<u64>,
    /// The size of the file that the last dump has replaced, and when it did.
    replaced: Option<(u64, Time)>,
    dump_bytes: u64,
}

impl DiskCheck {
    pub fn look(&mut self, server: &MetadataServer) -> Option<Disk> {
        self.verdict = self.judge(server);
        self.verdict
    }

    fn judge(&mut self, server: &MetadataServer) -> Option<Disk> {
        let folder = &server.data_path;
        if server.has_lost_its_folder() {
            return Some(Disk::Gone);
        }
        await_thaw(folder);
        // Read on both sides of the free space, since a dump may begin or end in between.
        let draft_bytes = || fs::metadata(folder.draft()).ok().map(|draft| draft.blocks() * 512);
        let draft = draft_bytes();
        let space = Space::of(folder);
        let draft = draft.max(draft_bytes());
        self.note_dump(folder);
        // Behind the writes of a dump, a read may take long on a healthy disk.
        if draft.is_none() && !sys::now().is_within(READ_PERIOD, self.read_at) {
            self.read_at = Some(sys::now());
            self.read_has_failed = read_from_device(folder).is_err_and(|error| locks::is_failure(&error));
        }
        if self.read_has_failed || space.is_some_and(|space| space.is_read_only) {
            return Some(Disk::ReadOnly);
        }
        let being_freed = self.replaced.filter(|&(_, at)| sys::now() < at + FREEING_TIME).map_or(0, |(bytes, _)| bytes);
        judge_room(space?, self.dump_bytes, draft.unwrap_or(0).max(being_freed), self.verdict)
    }

    fn note_dump(&mut self, folder: &DataFolder) {
        // For an instant in each dump there is no such file.
        let Ok(dump) = fs::metadata(folder.metadata()) else { return };
        if self.dump.replace(dump.ino()).is_some_and(|earlier| earlier != dump.ino()) {
            self.replaced = Some((self.dump_bytes, sys::now()));
        }
        self.dump_bytes = dump.len();
    }
}

/// `lent` is the space that a dump has taken only for the time being. Getting better takes a little more room than
/// getting worse, so that a disk at the limit is not reported again and again.
fn judge_room(space: Space, dump: u64, lent: u64, before: Option<Disk>) -> Option<Disk> {
    let spare = SPARE_BYTES.min(space.total_bytes / 16);
    let room = space.free_bytes.saturating_add(lent);
    let is_below = |limit: u64, was_below: bool| room < limit.saturating_add(if was_below { limit / 16 } else { 0 });
    let needed = dump.saturating_add(spare);
    // The first dump keeps the file before it, and so takes its size for good.
    let comfortable = needed.saturating_mul(2).saturating_add(LOW_BYTES.min(space.total_bytes / 20));
    if space.free_bytes == 0 || space.free_files < SPARE_FILES || is_below(needed, before == Some(Disk::Full)) {
        Some(Disk::Full)
    } else {
        (space.free_files < LOW_FILES || is_below(comfortable, before.is_some())).then_some(Disk::Low)
    }
}

/// Removing a file that isn't there changes nothing, but waits as a write does while the filesystem is frozen.
pub fn await_thaw(folder: &Path) {
    let _ = fs::remove_file(folder.join(".leil-uraft-never-made"));
}

fn read_from_device(folder: &DataFolder) -> io::Result<()> {
    #[repr(align(4096))]
    struct Block([u8; 4096]);
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(folder.metadata())?;
    file.read_at(&mut Block([0; 4096]).0, 0).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Disk::{Full, Low};

    /// Sizes are in MiB, on a disk of 100 GiB with a dump of 1000 MiB.
    fn verdict(free: u64, free_files: u64, lent: u64, before: Option<Disk>) -> Option<Disk> {
        let space = Space { total_bytes: 100 << 30, free_bytes: free << 20, free_files, is_read_only: false };
        judge_room(space, 1000 << 20, lent << 20, before)
    }

    #[test]
    fn a_warning_comes_while_two_dumps_still_fit() {
        for (free, files, expected) in [
            (4000, 1000, None),
            (2900, 1000, Some(Low)),
            (1010, 1000, Some(Low)),
            (1000, 1000, Some(Full)),
            (4000, 50, Some(Low)),
            (4000, 1, Some(Full)),
        ] {
            assert_eq!(verdict(free, files, 0, None), expected, "{free} MiB and {files} files");
        }
        assert_eq!(verdict(1010, 1000, 0, Some(Full)), Some(Full));
        assert_eq!(verdict(1100, 1000, 0, Some(Full)), Some(Low));
    }

    #[test]
    fn a_dump_that_fits_changes_nothing_while_it_is_written() {
        for (free, expected) in [(3100, None), (1010, Some(Low))] {
            for written in [0, 500, 1000, 1005] {
                assert_eq!(verdict(free - written, 1000, written, expected), expected);
            }
        }
        assert_eq!(verdict(0, 1000, 1010, Some(Low)), Some(Full));
    }
}
