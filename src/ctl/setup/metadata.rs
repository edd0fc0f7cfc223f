//! The first metadata of a new filesystem.

use crate::generations::ALL_FILES;
use crate::helper::MetadataServer;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// A copy of the template that the server's package has installed.
pub struct EmptyMetadata {
    pub template: PathBuf,
    pub path: PathBuf,
}

/// Any data that a server or a metalogger has left counts, since it may be the last of a filesystem.
pub fn is_in_use(folder: &Path) -> Result<bool> {
    let entries = fs::read_dir(folder).context(format!("cannot read DATA_PATH {}", folder.display()))?;
    let is_data = |name: &str| {
        let has_known_start =
            ["metadata", "changelog", "sessions", "replaced-"].iter().any(|start| name.starts_with(start));
        has_known_start && !name.ends_with(".empty") && !name.ends_with(".lock")
    };
    Ok(entries.flatten().any(|entry| is_data(&entry.file_name().to_string_lossy())))
}

impl EmptyMetadata {
    pub fn find(server: &MetadataServer) -> Result<EmptyMetadata> {
        server.config.check_backend()?;
        server.check_has_its_folder()?;
        let generation = server.config.generation;
        let folders = [&*server.data_path].into_iter().chain(generation.data_folders.iter().map(Path::new));
        let names =
            ALL_FILES.into_iter().filter(|&files| files == generation.files || Some(files) == generation.newer_files);
        let mut candidates = folders.flat_map(|folder| {
            names.clone().map(|files| EmptyMetadata {
                template: folder.join(format!("{}.empty", files.metadata)),
                path: server.data_path.join(files.metadata),
            })
        });
        candidates.find(|candidate| candidate.template.exists()).with_context(|| {
            format!(
                "found no {}.empty, which the server's package installs in its data folder",
                generation.files.metadata
            )
        })
    }

    /// It belongs to the folder's owner, and never replaces a file.
    pub fn create(&self) -> Result<()> {
        let copy = || {
            let bytes = fs::read(&self.template)?;
            let folder = fs::metadata(self.path.with_file_name(""))?;
            let mut file = File::create_new(&self.path)?;
            file.write_all(&bytes)?;
            fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
            file.set_permissions(fs::Permissions::from_mode(0o640))?;
            file.sync_all()
        };
        copy().context(format!("cannot create {}", self.path.display()))
    }
}
