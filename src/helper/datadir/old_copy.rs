//! Keeping a copy that is being replaced, in a folder `replaced-TIME` from which the server's restore tool can read it.
//!
//! The files gather in a hidden folder, which gets its name only when it is whole.

use super::archive::make_folder;
use super::changelog::{self, Lines};
use super::data_folder::DataFolder;
use super::disk::{self, sync_folder};
use super::locks;
use super::repair::{self, Depth};
use super::snapshots::LogSnapshots;
use super::space;
use crate::generations::{ALL_FILES, Files};
use crate::helper::output::say;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirEntryExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const MOVING: &str = ".leil-uraft-moving";
const LINKING: &str = ".leil-uraft-linking";
/// A symbolic link to the folder of a copy that has been linked but not yet moved.
const KEPT: &str = ".leil-uraft-kept";
/// Says which backup was last installed, so that `restore` can be repeated until a server has loaded that file.
pub const INSTALLED: &str = ".leil-uraft-restored";
/// A dump renames the files, but not again and again.
const LINK_TRIES: usize = 5;

/// In the order in which they leave. The server loads nothing without its metadata file, so until that goes the copy is
/// whole, and from then on it is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    OtherMetadata,
    Metadata,
    Log,
    /// The sessions, and the note of how the server stopped. Both are made anew at each start.
    Incidental,
}

/// `None` for an operator's own file, such as one that ends in `.backup`.
fn part(own: &Files, name: &str) -> Option<Part> {
    let (stem, endings) = name.split_once('.')?;
    let is_known = |ending: &str| {
        ALL_FILES.iter().any(|files| files.extension == ending)
            || ["tmp", "back", "emergency", "lock"].contains(&ending)
            || ending.parse::<u8>().is_ok()
    };
    match stem {
        _ if !endings.split('.').all(is_known) => None,
        _ if name == own.metadata => Some(Part::Metadata),
        "metadata" if name.ends_with(".lock") => Some(Part::Incidental),
        "metadata" | "metadata_ml" => Some(Part::OtherMetadata),
        "changelog" | "changelog_ml" | "changelog_ml_back" => Some(Part::Log),
        "sessions" | "sessions_ml" => Some(Part::Incidental),
        _ => None,
    }
}

/// Each with its inode. The restore tool also reads a metalogger's files, which stay only while one uses them.
fn files(folder: &DataFolder) -> Result<Vec<(Part, String, u64)>> {
    let has_metalogger = locks::has_metalogger(folder)?;
    let own = folder.files();
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if let Some(part) = part(own, &name).filter(|_| !(has_metalogger && name.contains("_ml"))) {
            found.push((part, name, entry.ino()));
        }
    }
    found.sort_unstable();
    Ok(found)
}

fn is_empty(files: &[(Part, String, u64)]) -> bool {
    files.iter().all(|(part, ..)| *part == Part::Incidental)
}

/// Call before a server starts, which must not find some of the old logs.
pub fn finish_moving(folder: &DataFolder) -> Result<()> {
    if folder.join(MOVING).exists() && locks::lock_holder(folder)?.is_none() { move_aside(folder) } else { Ok(()) }
}

/// A master may take changes before it has replaced the file, and a repeated `restore` would set those aside.
pub fn note_loaded(folder: &Path) {
    let _ = fs::remove_file(folder.join(INSTALLED));
}

/// Call only while no server runs.
pub fn move_aside(folder: &DataFolder) -> Result<()> {
    // The restore tool passes over a log with a torn end. A copy that is too damaged for this must still go.
    let _ = repair::trim_logs(folder, Depth::Unsynced);
    let snapshots = LogSnapshots::lock(folder);
    move_files(folder).context(format!("cannot set the metadata in {} aside", folder.display()))?;
    // They are of a history that is over, and would be taken for changes that a later failover lost.
    let _ = snapshots.and_then(|snapshots| snapshots.clear());
    Ok(())
}

fn move_files(folder: &DataFolder) -> Result<()> {
    let files = files(folder)?;
    if is_empty(&files) && !folder.join(MOVING).exists() {
        for (_, name, _) in files {
            fs::remove_file(folder.join(name))?;
        }
    } else {
        let draft = make_folder(folder, MOVING)?;
        for group in files.chunk_by(|one, other| one.0 == other.0) {
            for (_, name, _) in group {
                fs::rename(folder.join(name), unused(draft.join(name)))?;
            }
            sync_folder(&draft).and_then(|()| sync_folder(folder))?;
        }
        publish(folder, &draft)?;
    }
    let _ = fs::remove_file(folder.join(KEPT));
    Ok(sync_folder(folder)?)
}

/// The server may be running.
pub fn link_aside(folder: &DataFolder) -> Result<()> {
    link_files(folder).context(format!("cannot keep the metadata in {} by hard links", folder.display()))
}

fn link_files(folder: &DataFolder) -> Result<()> {
    let _ = repair::trim_logs(folder, Depth::LastLine);
    let finished_files = || -> Result<Vec<_>> {
        Ok(files(folder)?
            .into_iter()
            .filter(|(_, name, _)| !name.ends_with(".tmp") && !name.ends_with(".lock"))
            .collect())
    };
    for _ in 0..LINK_TRIES {
        let _ = fs::remove_dir_all(folder.join(LINKING));
        let before = finished_files()?;
        if is_empty(&before) {
            say(format_args!("{} holds no metadata, so there is none to keep", folder.display()));
            return Ok(());
        }
        let draft = make_folder(folder, LINKING)?;
        for (_, name, _) in &before {
            match fs::hard_link(folder.join(name), draft.join(name)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                linked => linked.context(name.clone())?,
            }
        }
        let length = disk::size(&draft.join(folder.files().log(0)));
        if finished_files()? == before {
            sync_folder(&draft)?;
            let kept = DataFolder { path: publish(folder, &draft)?, ..*folder };
            if let Err(error) = detach_open_log(&kept, length) {
                let log = kept.log(0);
                say(format_args!("{}: only the first {length} bytes are of the old copy: {error}", log.display()));
            }
            return Ok(());
        }
    }
    anyhow::bail!("its files keep changing")
}

/// The server replaces all its other files, but goes on in this one with the changes of whatever master it finds.
fn detach_open_log(kept: &DataFolder, length: u64) -> io::Result<()> {
    let name = kept.files().logs[0];
    if length == 0 {
        return fs::remove_file(kept.join(name)).or(Ok(()));
    } else if space::free_bytes(kept).is_some_and(|free| free < length + disk::size(&kept.metadata())) {
        return Err(io::Error::other("there is no room to copy them"));
    }
    let log = File::open(kept.join(name))?;
    let mut lines = Lines::new(log.try_clone()?, length)?;
    let is_whole = lines.previous()?.is_none_or(|last| changelog::is_whole(&last));
    let length = if is_whole { length } else { lines.position() };
    disk::write_whole(kept, name, |mut copy| io::copy(&mut log.take(length), &mut copy).map(drop))
}

/// What the server has had since its copy was linked may be another master's, and so goes below that copy's folder.
fn publish(folder: &Path, draft: &Path) -> io::Result<PathBuf> {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let earlier = fs::read_link(folder.join(KEPT)).ok().map(|name| folder.join(name)).filter(|path| path.is_dir());
    let path = unused(match &earlier {
        Some(earlier) => earlier.join(format!("later-{time}")),
        None => folder.join(format!("replaced-{time}")),
    });
    if earlier.is_none() && draft.ends_with(LINKING) {
        let _ = fs::remove_file(folder.join(KEPT));
        symlink(path.file_name().unwrap_or_default(), folder.join(KEPT))?;
    }
    fs::rename(draft, &path)?;
    sync_folder(earlier.as_deref().unwrap_or(folder))?;
    let whole = earlier.as_ref().unwrap_or(&path).display();
    say(format_args!("the old metadata is kept in {whole}; delete that folder when you no longer need it"));
    Ok(path)
}

fn unused(mut path: PathBuf) -> PathBuf {
    while path.exists() {
        path.as_mut_os_string().push("+");
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(folder: &Path) -> Vec<String> {
        let mut names: Vec<_> =
            fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn a_move_that_is_cut_off_anywhere_leaves_the_whole_copy_or_none_and_is_finished_later() {
        let copy =
            ["changelog.sfs", "changelog.sfs.1", "metadata.mfs", "metadata.sfs", "metadata.sfs.1", "sessions.sfs"];
        for moved in 0..=copy.len() {
            let folder = tempfile::tempdir().unwrap();
            let folder = &DataFolder::of_saunafs(folder.path());
            for name in copy.iter().chain(&["metadata.sfs.empty", "metadata.sfs.20260101", "stats.sfs"]) {
                fs::write(folder.join(name), "").unwrap();
            }
            let draft = make_folder(folder, MOVING).unwrap();
            for (_, name, _) in &files(folder).unwrap()[..moved] {
                fs::rename(folder.join(name), draft.join(name)).unwrap();
            }
            let has = |name: &str| folder.join(name).exists();
            let can_load = has("metadata.sfs") || has("metadata.mfs") || has("metadata.sfs.1");
            assert!(!can_load || (has("metadata.sfs") && has("changelog.sfs") && has("changelog.sfs.1")));
            finish_moving(folder).unwrap();
            let left = names(folder);
            assert_eq!(left[..4], [".leil-uraft-logs", "metadata.sfs.20260101", "metadata.sfs.empty", &left[3]]);
            assert_eq!(names(&folder.join(&left[3])), copy);
        }
    }
}
