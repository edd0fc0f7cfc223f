//! Settings whose meaning depends on where their file is.

use super::source::Entry;
use super::value::Text;
use std::path::Path;

const FOLDER_KEYS: [&str; 3] = ["URAFT_STATE_DIR", "URAFT_RUN_DIR", "URAFT_KEY_FILE"];
const PROGRAM_KEYS: [&str; 3] = ["URAFT_HELPER", "URAFT_NOTIFY", "URAFT_HEALTH_CHECK"];
const GROUPS_FOLDER: &str = "/etc/leil";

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
