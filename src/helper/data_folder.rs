//! Which folder holds the server's data, and what its files are called.

use super::disk;
use crate::generations::{ALL, Files, Generation, LIZARDFS};
use anyhow::{Result, bail};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone)]
pub struct DataFolder {
    pub path: PathBuf,
    /// Of the installed server.
    pub generation: &'static Generation,
}

impl Deref for DataFolder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl AsRef<Path> for DataFolder {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl DataFolder {
    /// The one among its `defaults` that the server uses.
    pub fn choose(generation: &'static Generation, defaults: &[PathBuf]) -> Result<DataFolder> {
        let running = || defaults.iter().find(|path| matches!(disk::lock_holder(path), Ok(Some(_))));
        let path = match defaults {
            [only] => only,
            _ if let Some(path) = running() => path,
            [one, other] if !generation.picks_data_folder && is_in_use(one) && is_in_use(other) => {
                bail!("both {} and {} hold metadata; set DATA_PATH to the right one", one.display(), other.display())
            }
            _ => first_used(defaults, is_in_use),
        };
        Ok(DataFolder { path: path.clone(), generation })
    }

    /// Where the server would go if this folder were emptied, unless it would stay.
    pub fn successor<'a>(&self, defaults: &'a [PathBuf]) -> Option<&'a PathBuf> {
        let next = first_used(defaults, |path| path != self.path && is_in_use(path));
        (self.generation.picks_data_folder && *next != self.path).then_some(next)
    }

    pub fn files(&self) -> &'static Files {
        self.generation.files
    }

    pub fn metadata(&self) -> PathBuf {
        self.join(self.files().metadata)
    }

    pub fn dumped_at(&self) -> Option<SystemTime> {
        self.metadata().metadata().and_then(|file| file.modified()).ok()
    }

    pub fn draft(&self) -> PathBuf {
        self.join(self.files().draft)
    }

    pub fn stop_note(&self) -> PathBuf {
        self.join(self.files().stop_note)
    }

    /// Age 0 is the open one.
    pub fn log(&self, age: usize) -> PathBuf {
        self.join(self.files().log(age))
    }

    /// Those that the server loads, newest first.
    pub fn logs(&self) -> [PathBuf; 3] {
        self.files().logs.map(|name| self.join(name))
    }

    /// Fails if the server is LizardFS's and a later generation has converted the files. It would not see those, and
    /// would serve an old copy or none.
    pub fn check_is_not_converted(&self) -> Result<()> {
        let is_foreign = |other: &&Generation| !other.is_akin_to(&LIZARDFS) && self.join(other.files.metadata).exists();
        match ALL.into_iter().find(is_foreign).filter(|_| self.generation.is_akin_to(&LIZARDFS)) {
            Some(newer) => bail!(
                "{} is from a later generation of the filesystem than the server, {}; if it is not in use, move it away",
                self.join(newer.files.metadata).display(),
                self.generation.server
            ),
            None => Ok(()),
        }
    }
}

fn is_in_use(folder: &Path) -> bool {
    ALL.iter().flat_map(|generation| generation.files.signs_of_use()).any(|name| folder.join(name).exists())
}

/// With none in use, the first that exists: a release that doesn't know the newer folder doesn't install it.
fn first_used(folders: &[PathBuf], is_used: impl Fn(&Path) -> bool) -> &PathBuf {
    let existing = || folders.iter().find(|path| path.is_dir());
    folders.iter().find(|path| is_used(path)).or_else(existing).unwrap_or(&folders[0])
}

#[cfg(test)]
impl DataFolder {
    pub fn of_saunafs(path: &Path) -> DataFolder {
        DataFolder { path: path.to_owned(), generation: &crate::generations::SAUNAFS }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generations::LEILFS;

    /// The folder that is chosen when these files exist, and the one that would follow it.
    fn chosen(generation: &'static Generation, files: &[&str]) -> String {
        let root = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| root.path().join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(&file, "")).unwrap();
        }
        let defaults = ["new", "old"].map(|name| root.path().join(name));
        let name = |path: &Path| path.file_name().unwrap().display().to_string();
        match DataFolder::choose(generation, &defaults) {
            Ok(folder) => {
                name(&folder) + &folder.successor(&defaults).map_or(String::new(), |next| format!(">{}", name(next)))
            }
            Err(_) => "unclear".into(),
        }
    }

    #[test]
    fn the_newer_default_folder_is_taken_unless_only_the_older_is_used() {
        for (generation, files, expected) in [
            (&LEILFS, &[][..], "new"),
            (&LEILFS, &["new/metadata.sfs.empty", "old/metadata.sfs.empty"], "new"),
            (&LEILFS, &["old/metadata.sfs.empty"], "old"),
            (&LEILFS, &["old/metadata.sfs"], "old"),
            (&LEILFS, &["new/metadata.sfs.empty", "old/metadata.sfs"], "old>new"),
            (&LEILFS, &["new/metadata.sfs.empty", "old/metadata.sfs.1"], "old>new"),
            (&LEILFS, &["new/metadata.sfs.empty", "old/metadata.mfs"], "old>new"),
            (&LEILFS, &["new/metadata.sfs", "old/metadata.sfs"], "new>old"),
            (&LIZARDFS, &["new/metadata.mfs.empty", "old/metadata.mfs"], "old"),
            (&LIZARDFS, &["new/metadata.mfs", "old/metadata.mfs"], "unclear"),
        ] {
            assert_eq!(chosen(generation, files), expected, "{files:?}");
        }
    }
}
