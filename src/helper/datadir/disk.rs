//! Reading and writing in the server's data folder.

use super::data_folder::DataFolder;
use crate::helper_output::parse_version;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::time::SystemTime;

/// The version of a filesystem that has never been written to.
pub const NEW_FILESYSTEM: u64 = 1;

/// The sizes, times, owners and modes of the metadata and the change logs. While it stays the same, so does the version
/// on disk.
pub type Fingerprint = [Option<(u64, SystemTime, [u32; 3])>; 4];

pub fn fingerprint(folder: &DataFolder) -> Fingerprint {
    let [current, previous, oldest] = folder.logs();
    [folder.metadata(), current, previous, oldest].map(|path| {
        let metadata = fs::metadata(path).ok()?;
        Some((metadata.len(), metadata.modified().ok()?, [metadata.uid(), metadata.gid(), metadata.mode()]))
    })
}

/// What the server noted when it last stopped without a dump.
pub fn quick_stop_version(folder: &DataFolder) -> Option<u64> {
    let note = fs::read_to_string(folder.stop_note()).ok()?;
    note.lines().rev().find_map(|line| parse_version(line.trim_start_matches('\0').strip_prefix("quick_stop:")?))
}

pub fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

/// Tells a file from any other that has had its name or its inode.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId(u64, Option<SystemTime>);

impl FileId {
    pub fn of(file: &fs::Metadata) -> FileId {
        FileId(file.ino(), file.created().ok())
    }

    pub fn at(path: &Path) -> Option<FileId> {
        fs::metadata(path).ok().as_ref().map(FileId::of)
    }
}

/// Makes the names in it survive a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The file appears whole or not at all, and would survive a power cut. It belongs to the folder's owner, also when
/// root runs a verb by hand.
pub fn write_whole<T, E: From<io::Error>>(
    folder: &Path,
    name: &str,
    write: impl FnOnce(&File) -> Result<T, E>,
) -> Result<T, E> {
    let result = write_by_draft(folder, name, &fs::metadata(folder)?, |file| {
        let result = write(file)?;
        Ok::<T, E>(file.sync_all().map(|()| result)?)
    })?;
    Ok(sync_folder(folder).map(|()| result)?)
}

/// Like [`write_whole`], for a file that need not survive a power cut. It belongs to the owner of the server's files.
pub fn replace(folder: &DataFolder, name: &str, bytes: &[u8]) -> io::Result<()> {
    let owner = fs::metadata(folder.join(folder.files().sessions)).or_else(|_| fs::metadata(folder))?;
    write_by_draft(folder, name, &owner, |mut file| file.write_all(bytes))
}

fn write_by_draft<T, E: From<io::Error>>(
    folder: &Path,
    name: &str,
    owner: &fs::Metadata,
    write: impl FnOnce(&File) -> Result<T, E>,
) -> Result<T, E> {
    let draft = folder.join(format!(".leil-uraft-draft{name}"));
    let _ = fs::remove_file(&draft);
    let file = File::options().write(true).create_new(true).mode(0o640).open(&draft)?;
    let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
    let written = write(&file).and_then(|result| Ok(fs::rename(&draft, folder.join(name)).map(|()| result)?));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn a_file_whose_permissions_are_mended_is_read_again() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataFolder::of_saunafs(root.path());
        fs::write(folder.metadata(), "").unwrap();
        let [before, after] = [0o000, 0o640].map(|mode| {
            fs::set_permissions(folder.metadata(), fs::Permissions::from_mode(mode)).unwrap();
            fingerprint(&folder)
        });
        assert_ne!(before, after);
    }
}
