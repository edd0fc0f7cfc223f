//! Small files whose contents are known, to write on one mount and judge on another.

use super::filesystem::Filesystem;
use super::mount::{Call, Mount};
use super::wait_until;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

const FILE_BYTES: usize = 8192;
const PATCH_OFFSET: usize = 100;

/// Files by name, with what each must hold.
#[derive(Clone, Default)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    /// Each repeats its own name, so that another file's data tells where it came from.
    pub fn named(prefix: &str, count: usize) -> Files {
        let file = |number| {
            let name = format!("{prefix}{number}");
            let data = format!("{name};").bytes().cycle().take(FILE_BYTES).collect();
            (name, data)
        };
        Files((0..count).map(file).collect())
    }

    pub fn start_writing(&self, mount: &Mount) -> Call<io::Result<()>> {
        let files = self.0.clone();
        mount.spawn(move |root| files.iter().try_for_each(|(name, data)| create(&root.join(name), data).map(drop)))
    }

    #[track_caller]
    pub fn write(self, mount: &Mount) -> Files {
        self.start_writing(mount).finish().unwrap();
        self
    }

    /// Overwrites a few bytes of each file, and syncs it.
    pub fn start_patching(&mut self, mount: &Mount, patch: &'static [u8; 16]) -> Call<io::Result<()>> {
        for data in self.0.values_mut() {
            data[PATCH_OFFSET..][..patch.len()].copy_from_slice(patch);
        }
        let names: Vec<_> = self.0.keys().cloned().collect();
        mount.spawn(move |root| {
            names.iter().try_for_each(|name| overwrite(&File::options().write(true).open(root.join(name))?, patch))
        })
    }

    #[track_caller]
    pub fn patch(&mut self, mount: &Mount, patch: &'static [u8; 16]) {
        self.start_patching(mount, patch).finish().unwrap();
    }

    pub fn inodes(&self, mount: &Mount) -> BTreeSet<u64> {
        let names: Vec<_> = self.0.keys().cloned().collect();
        mount.run(move |root| names.iter().map(|name| fs::metadata(root.join(name)).unwrap().ino()).collect())
    }

    /// What is wrong with each file that doesn't hold its data.
    pub fn faults(&self, mount: &Mount) -> Vec<String> {
        let judge = |(name, wanted): (String, Vec<u8>)| {
            mount.spawn(move |root| match fs::read(root.join(&name)) {
                Ok(found) if found == wanted => None,
                Ok(found) => {
                    let place = found.iter().zip(&wanted).take_while(|(found, wanted)| found == wanted).count();
                    let text = found[place..found.len().min(place + 24)].escape_ascii();
                    Some(format!("{name} has {} bytes, with \"{text}\" at {place}", found.len()))
                }
                Err(error) => Some(format!("{name}: {error}")),
            })
        };
        let reads: Vec<_> = self.0.clone().into_iter().map(judge).collect();
        reads.into_iter().filter_map(Call::finish).collect()
    }

    #[track_caller]
    pub fn expect_intact(&self, mount: &Mount) {
        assert_eq!(self.faults(mount), [""; 0], "of {} files", self.0.len());
    }

    /// They may be unreadable until they are mended, but must never show wrong data.
    #[track_caller]
    pub fn await_readable(&self, filesystem: &Filesystem) {
        let mount = Mount::impatient(&filesystem.cluster);
        let mut told = Vec::new();
        wait_until("the files to be readable", || {
            let faults = self.faults(&mount);
            assert!(faults.iter().all(|fault| fault.contains("Input/output error")), "{faults:#?}");
            if faults != told {
                eprintln!("{} of {} files give EIO", faults.len(), self.0.len());
                told = faults;
            }
            told.is_empty()
        });
    }
}

pub fn create(path: &Path, data: &[u8]) -> io::Result<File> {
    let mut file = File::create(path)?;
    file.write_all(data).and_then(|()| file.sync_all())?;
    Ok(file)
}

pub fn overwrite(file: &File, patch: &[u8]) -> io::Result<()> {
    file.write_all_at(patch, PATCH_OFFSET as u64).and_then(|()| file.sync_all())
}
