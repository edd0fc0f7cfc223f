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

/// Call only when the shadow has a master to download from. The present dump then becomes the previous one.
pub fn make_room_for_download(folder: &DataFolder, config: &MasterConfig) {
    if config.get("BACK_META_KEEP_PREVIOUS").is_some() || !config.has_known_files() {
        return;
    }
    let present = folder.metadata();
    let is_short = |space: Space| {
        space.free_bytes < disk::size(&present).saturating_mul(DUMPS_TO_SPARE).saturating_add(space.total_bytes / 20)
    };
    for age in (1..=KEPT_BY_A_DOWNLOAD).rev() {
        let old = present.with_added_extension(age.to_string());
        if Space::of(folder).is_some_and(is_short)
            && metadata_file::has_its_end(&present)
            && fs::remove_file(&old).is_ok()
        {
            say(format_args!("removed the old dump {}, to make room for the master's metadata", old.display()));
        }
    }
}
