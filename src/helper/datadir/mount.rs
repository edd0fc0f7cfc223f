//! Remembering that the data folder is on a mount of its own, so that no server fills the bare mount point.
//!
//! The note is outside that folder. It has two lines: the folder as it is configured, and its mount point.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// In `URAFT_STATE_DIR`.
pub const NOTE: &str = "data-mount";

fn is_mount_point(path: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).ok().map(|folder| folder.dev());
    device(path).is_some() && device(path) != device(path.parent().unwrap_or(path))
}

/// The mount point that `folder` has been on, if nothing is mounted there now.
pub fn missing(note: &Path, folder: &Path) -> Option<PathBuf> {
    let text = fs::read_to_string(note).ok()?;
    let (noted, mount_point) = text.strip_suffix('\n')?.split_once('\n')?;
    (folder == Path::new(noted) && !is_mount_point(mount_point.as_ref())).then(|| mount_point.into())
}

/// Call while a server runs in `folder`. Without a state folder nothing is remembered.
pub fn remember(note: &Path, folder: &Path) {
    let Ok(real) = folder.canonicalize() else { return };
    let Some(mount_point) = real.ancestors().find(|path| is_mount_point(path)) else { return };
    let text = format!("{}\n{}\n", folder.display(), mount_point.display());
    if missing(note, folder).is_none() && fs::read_to_string(note).ok().as_ref() != Some(&text) {
        let _ = fs::write(note, text).and_then(|()| fs::File::open(note)?.sync_all());
    }
}
