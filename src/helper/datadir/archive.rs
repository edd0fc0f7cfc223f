//! The folder in which an operator finds the changes that a copy had to give up.

use super::disk::{sync_folder, write_whole};
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

pub const FOLDER: &str = "lost-changes";
/// The most that one file holds.
pub const MAX_BYTES: usize = 16 << 20;
/// How many files are kept with each extension.
const MAX_FILES: usize = 10;

/// The server's user must be able to use a folder that root made by running a verb by hand.
pub fn make_folder(parent: &Path, name: &str) -> io::Result<PathBuf> {
    let path = parent.join(name);
    match DirBuilder::new().mode(0o750).create(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(path),
        made => made?,
    }
    let owner = fs::metadata(parent)?;
    let _ = lchown(&path, Some(owner.uid()), Some(owner.gid()));
    Ok(path)
}

pub fn files(data_path: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(data_path.join(FOLDER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Returns once the file would survive a power cut. The oldest files of its kind make way for it.
pub fn keep(data_path: &Path, name: &str, text: &[u8]) -> io::Result<PathBuf> {
    let folder = make_folder(data_path, FOLDER)?;
    let path = folder.join(name);
    write_whole(&folder, name, |mut file| file.write_all(text))?;
    let mut others = files(data_path)?;
    others.retain(|other| other.extension() == path.extension() && *other != path);
    others.sort_by_cached_key(|other| fs::metadata(other).and_then(|file| file.modified()).ok());
    for old in others.iter().rev().skip(MAX_FILES - 1) {
        fs::remove_file(old)?;
    }
    sync_folder(data_path)?;
    Ok(path)
}
