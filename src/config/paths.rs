//! Where the file is, and the settings whose meaning depends on that.

use super::Error;
use super::source::{Entry, read_text};
use super::value::Text;
use crate::generations::{ALL, LEILFS, LIZARDFS};
use std::path::{Path, PathBuf};

const FOLDER_KEYS: [&str; 3] = ["URAFT_STATE_DIR", "URAFT_RUN_DIR", "URAFT_KEY_FILE"];
const PROGRAM_KEYS: [&str; 3] = ["URAFT_HELPER", "URAFT_NOTIFY", "URAFT_HEALTH_CHECK"];
const GROUPS_FOLDER: &str = LEILFS.config_folders[0];

/// In the order in which they are tried.
pub fn default_files() -> Vec<PathBuf> {
    let mut files = Vec::new();
    for generation in ALL {
        files.extend(generation.config_folders.iter().map(|folder| Path::new(folder).join(generation.uraft_config)));
    }
    files.insert(1, files[0].with_extension("toml"));
    files
}

/// The first that exists.
pub fn default_file() -> Result<Option<PathBuf>, Error> {
    let mut found = default_files().into_iter().filter(|file| file.exists());
    match (found.next(), found.next()) {
        // Which of its folders LizardFS reads depends on its build.
        (Some(first), Some(other)) if first.ends_with(LIZARDFS.uraft_config) && !are_alike(&first, &other) => {
            let [first, other] = [first.display(), other.display()];
            Err(Error(format!("{first} and {other} differ; rename the one that is not in use, or name a file with -c")))
        }
        (first, _) => Ok(first),
    }
}

/// The main daemon's file, and each group's.
pub fn files_on_this_host() -> Vec<PathBuf> {
    let groups = std::fs::read_dir(GROUPS_FOLDER).into_iter().flatten().flatten();
    let mut files: Vec<_> = groups.map(|group| group.path().join(LEILFS.uraft_config)).collect();
    files.sort_unstable();
    default_file().ok().flatten().into_iter().chain(files).filter(|file| file.exists()).collect()
}

pub fn are_alike(one: &Path, other: &Path) -> bool {
    read_text(one).ok() == read_text(other).ok()
}

/// Makes relative paths start at `folder`, since the daemon leaves its working directory.
pub fn anchor_paths(entries: &mut [Entry], folder: &Path) {
    for entry in entries {
        let value = serde_json::from_value::<Text>(entry.value.clone()).unwrap_or_default();
        let Some(text) = value.get().filter(|&text| text != "none") else { continue };
        let key = entry.key.as_str();
        if FOLDER_KEYS.contains(&key) || (PROGRAM_KEYS.contains(&key) && text.contains('/')) {
            entry.value = folder.join(text).to_string_lossy().into();
        }
    }
}

/// A file in `/etc/leil/GROUP` defaults to the folders that the template unit makes for `GROUP`.
pub fn add_group_folders(entries: &mut Vec<Entry>, file: &Path) {
    let folder = file.parent().filter(|folder| folder.parent() == Some(Path::new(GROUPS_FOLDER)));
    let Some(group) = folder.and_then(|folder| folder.file_name()?.to_str()) else { return };
    for (key, parent) in [("URAFT_STATE_DIR", "/var/lib"), ("URAFT_RUN_DIR", "/run")] {
        if entries.iter().all(|entry| entry.key != key) {
            entries.push(Entry::new(key, &format!("{parent}/leil-uraft-{group}"), "the default"));
        }
    }
}
