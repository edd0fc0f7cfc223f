//! Keeping a shadow's download from filling its disk with old dumps.
//!
//! Unless `BACK_META_KEEP_PREVIOUS` is set, a dump keeps one file before it, and a download keeps three. So every reload
//! would take the room of one more dump for good.

use super::data_folder::DataFolder;
use super::space::Space;
use super::{disk, metadata_file};
use crate::helper::master_config::MasterConfig;
use crate::helper::output::say;
use std::fs;

const KEPT_BY_A_DOWNLOAD: usize = 3;
/// The download, and then more than the two without which the disk counts as low.
const DUMPS_TO_SPARE: u64 = 4;

#[derive(Clone, Copy)]
pub enum Download {
    /// A master answers, and the present dump is about to become the previous one.
    Due,
    /// Once the metadata has arrived, the previous dump is the shadow's only whole copy until the logs have too.
    Begun,
}

pub fn make_room(folder: &DataFolder, config: &MasterConfig, download: Download) {
    let applies = config.get("BACK_META_KEEP_PREVIOUS").is_none() && config.has_known_files();
    if let Some(space) = Space::of(folder).filter(|_| applies) {
        remove_surplus(folder, download, space);
    }
}

fn remove_surplus(folder: &DataFolder, download: Download, space: Space) {
    let present = folder.metadata();
    if !metadata_file::has_its_end(&present) {
        return;
    }
    let youngest = if matches!(download, Download::Due) || folder.draft().exists() { 1 } else { 2 };
    let old: Vec<_> = (youngest..=KEPT_BY_A_DOWNLOAD).rev().map(|age| folder.old_dump(age)).collect();
    let room_for = |dumps: u64| disk::size(&present).saturating_mul(dumps).saturating_add(space.total_bytes / 20);
    let mut free = space.free_bytes;
    // A download that runs out of room halfway leaves no copy at all, whereas one that can't begin leaves the old one.
    if old.iter().map(|file| disk::size(file)).fold(free, u64::saturating_add) < room_for(1) {
        return;
    }
    for file in old {
        let size = disk::size(&file);
        if free < room_for(DUMPS_TO_SPARE) && fs::remove_file(&file).is_ok() {
            free = free.saturating_add(size);
            say(format_args!("removed the old dump {}, to make room for the master's metadata", file.display()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ages that are left of three old dumps. Each has 100 bytes, on a disk that wants 200 more for the logs.
    fn left(free_bytes: u64, download: Download, end: &str) -> Vec<usize> {
        let folder = tempfile::tempdir().unwrap();
        let old = |age| folder.path().join(format!("metadata.sfs.{age}"));
        for file in [folder.path().join("metadata.sfs"), old(1), old(2), old(3)] {
            fs::write(file, format!("SFSM 2.9{end:>92}")).unwrap();
        }
        let space = Space { total_bytes: 4000, free_bytes, free_files: 100, is_read_only: false };
        remove_surplus(&DataFolder::of_saunafs(folder.path()), download, space);
        (1..=3).filter(|&age| old(age).exists()).collect()
    }

    #[test]
    fn old_dumps_go_only_where_that_is_needed_safe_and_of_use() {
        let whole = "[SFS EOF MARKER]";
        assert_eq!(left(600, Download::Due, whole), [1, 2, 3]);
        assert_eq!(left(599, Download::Due, whole), [1, 2]);
        assert_eq!(left(100, Download::Due, whole), [0; 0]);
        assert_eq!(left(100, Download::Due, "torn"), [1, 2, 3]);
        assert_eq!(left(100, Download::Begun, whole), [1]);
        assert_eq!(left(99, Download::Begun, whole), [1, 2, 3]);
    }
}
