//! Which folder holds the server's data, and what its files are called.

use super::{disk, locks};
use crate::generations::{ALL_FILES, Files, Generation};
use anyhow::{Context, Result, bail};
use std::fs;
use std::io;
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
        let running = || defaults.iter().find(|path| matches!(locks::lock_holder(path), Ok(Some(_))));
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

    /// The folder's own names. They are looked up each time, since an empty folder gets them from the next server.
    pub fn files(&self) -> &'static Files {
        let has_metadata = |files: &Files| self.join(files.metadata).exists();
        let found = match self.generation.newer_files {
            Some(newer) => {
                self.names().is_ok_and(|names| names.iter().any(|name| newer.includes(name))).then_some(newer)
            }
            None if has_metadata(self.generation.files) => None,
            None => self.later_files().find(|files| has_metadata(files)),
        };
        found.unwrap_or(self.generation.files)
    }

    /// The names that came after any that the server knows.
    fn later_files(&self) -> impl Iterator<Item = &'static Files> {
        let newest = self.generation.newer_files.unwrap_or(self.generation.files);
        ALL_FILES.into_iter().take_while(move |files| *files != newest)
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(self)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// Fails if the folder may hold a copy that this helper would take for none.
    pub fn check_is_readable(&self) -> Result<()> {
        let names = self.names().with_context(|| format!("cannot read the data folder {}", self.display()))?;
        let is_unknown = |extension: &&str| {
            !extension.contains('.')
                && ALL_FILES.iter().all(|files| files.extension != *extension)
                && names.iter().any(|name| name.split('.').take(2).eq(["changelog", extension]))
        };
        match names.iter().filter_map(|name| name.strip_prefix("metadata.")).find(is_unknown) {
            Some(extension) if !self.metadata().exists() => bail!(
                "{} has metadata.{extension} and its change logs, and this helper knows no such names; if they are not in use, move them away",
                self.display()
            ),
            _ => Ok(()),
        }
    }

    /// An old dump, a draft or a change log counts too, since it may be the last of a filesystem.
    pub fn may_hold_a_copy(&self) -> bool {
        let is_of_a_copy = |name: &String| {
            let is_dump = name.starts_with("metadata") && !name.ends_with(".empty") && !name.ends_with(".lock");
            is_dump || (name.starts_with("changelog") && disk::size(&self.join(name)) > 0)
        };
        self.names().map_or(true, |names| names.iter().any(is_of_a_copy))
    }

    pub fn metadata(&self) -> PathBuf {
        self.join(self.files().metadata)
    }

    /// The dump before the present one has the age 1.
    pub fn old_dump(&self, age: usize) -> PathBuf {
        self.metadata().with_added_extension(age.to_string())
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

    /// Fails if a later generation than the server's has converted the files. It would not see those, and would serve
    /// an old copy or none.
    pub fn check_is_not_converted(&self) -> Result<()> {
        match self.later_files().find(|files| self.join(files.metadata).exists()) {
            Some(newer) => bail!(
                "{} is from a later generation of the filesystem than the server, {}; if it is not in use, move it away",
                self.join(newer.metadata).display(),
                self.generation.server
            ),
            None => Ok(()),
        }
    }
}

fn is_in_use(folder: &Path) -> bool {
    ALL_FILES.iter().flat_map(|files| files.signs_of_use()).any(|name| folder.join(name).exists())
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
    use crate::generations::{LEILFS, LIZARDFS, SAUNAFS};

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
    fn the_names_are_those_that_the_server_would_use_or_that_the_only_copy_has() {
        for (generation, files, expected) in [
            (&LEILFS, &[][..], "sfs"),
            (&LEILFS, &["metadata.sfs", "metadata.leil.empty", "metadata_ml.leil", "changelog.leilx"], "sfs"),
            (&LEILFS, &["metadata.leil"], "leil"),
            (&LEILFS, &["metadata.sfs", "changelog.leil.3"], "leil"),
            (&SAUNAFS, &["metadata.sfs", "metadata.leil"], "sfs"),
            (&SAUNAFS, &["metadata.leil"], "leil"),
            (&SAUNAFS, &["metadata.mfs"], "sfs"),
        ] {
            let root = tempfile::tempdir().unwrap();
            files.iter().for_each(|file| fs::write(root.path().join(file), "").unwrap());
            assert_eq!(DataFolder { path: root.path().into(), generation }.files().extension, expected, "{files:?}");
        }
    }

    #[test]
    fn any_dump_or_logged_change_may_be_the_last_of_a_filesystem() {
        for (name, contents, expected) in [
            ("metadata.sfs", "", true),
            ("metadata.sfs.1", "x", true),
            ("metadata.sfs.tmp.kept-7", "x", true),
            ("changelog.sfs.3", "x", true),
            ("changelog.sfs", "", false),
            ("metadata.sfs.empty", "x", false),
            ("metadata.sfs.lock", "x", false),
            ("sessions.sfs", "x", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            fs::write(root.path().join(name), contents).unwrap();
            assert_eq!(DataFolder::of_saunafs(root.path()).may_hold_a_copy(), expected, "{name}");
        }
    }

    #[test]
    fn the_newer_default_folder_is_taken_unless_only_the_older_is_used() {
        for (generation, files, expected) in [
            (&LEILFS, &[][..], "new"),
            (&LEILFS, &["new/metadata.sfs.empty", "old/metadata.sfs.empty"], "new"),
            (&LEILFS, &["old/metadata.sfs.empty"], "old"),
            (&LEILFS, &["old/metadata.sfs"], "old"),
            (&LEILFS, &["new/metadata.leil.empty", "old/metadata.leil"], "old>new"),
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
