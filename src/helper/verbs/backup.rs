//! The verbs that check a backup, and that replace this server's copy with it or with nothing.

use super::{addresses, roles};
use crate::config::Config;
use crate::generations::{Generation, LEILFS};
use crate::helper::datadir::old_copy::INSTALLED;
use crate::helper::datadir::{disk, metadata_file, old_copy, space};
use crate::helper::process::launcher;
use crate::helper::server::MetadataServer;
use crate::node::ServerState;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const STAGED: &str = ".leil-uraft-backup";

/// Returns its version. It is checked as for the newest generation, which can load the files of every other.
pub fn check(path: &Path) -> Result<u64> {
    open(path).and_then(|file| read(file, &LEILFS)).with_context(|| format!("cannot use {}", path.display()))
}

fn open(path: &Path) -> Result<File> {
    // Opening a pipe would wait for a writer.
    let kind = fs::metadata(path)?.file_type();
    ensure!(!kind.is_dir(), "it is a folder; name the metadata file itself");
    ensure!(kind.is_file(), "it is not a regular file");
    Ok(File::open(path)?)
}

fn read(file: impl Read, server: &Generation) -> Result<u64> {
    metadata_file::check(&mut BufReader::new(file), server)
}

/// Writes what it reads, so that the bytes that are checked are the ones that are kept.
struct Copying<'a> {
    from: File,
    to: &'a File,
}

impl Read for Copying<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(buffer)?;
        self.to.write_all(&buffer[..length]).map(|()| length)
    }
}

pub fn stage(config: &Config, path: &Path) -> Result<u64> {
    let folder = &MetadataServer::with_files(config)?.data_path;
    let copy = || {
        let from = open(path)?;
        if let (Some(theirs), Some(ours)) =
            (metadata_file::inode_bits(path), metadata_file::inode_bits(&folder.metadata()))
        {
            ensure!(theirs == ours, "it has {theirs}-bit inodes, and this server is a build with {ours}-bit ones");
        }
        // The server dumps its old copy as it stops, and the backup as soon as it has loaded it.
        let needed = from.metadata()?.len().saturating_mul(2).saturating_add(disk::size(&folder.metadata()));
        if let Some(free) = space::free_bytes(folder).filter(|&free| free < needed) {
            let [needed, free] = [needed.div_ceil(1 << 20), free >> 20];
            bail!("a restore needs {needed} MiB in {}, and {free} MiB can be written there", folder.display());
        }
        disk::write_whole(folder, STAGED, |to| read(Copying { from, to }, folder.generation))
    };
    copy().with_context(|| format!("cannot use {}", path.display()))
}

pub fn restore(config: &Config, expected: u64) -> Result<u64> {
    let server = MetadataServer::with_files(config)?;
    let folder = &server.data_path;
    let _lock = roles::await_other_restart(&server);
    let [staged, metadata, record] = [STAGED, folder.files().metadata, INSTALLED].map(|name| folder.join(name));
    let is_installed =
        || identity(&metadata).is_some_and(|file| fs::read_to_string(&record).is_ok_and(|noted| noted == file));
    let is_repeated = !staged.exists();
    ensure!(!is_repeated || is_installed(), "no backup is staged in {}; run stage-backup first", folder.display());
    let version = check(if is_repeated { &metadata } else { &staged })?;
    ensure!(version == expected, "the staged backup has version {version}, not {expected}");
    stop(config, &server)?;
    if is_repeated {
        ensure!(is_installed(), "the server has replaced the backup that was installed; run stage-backup again");
        fs::rename(&metadata, &staged).context(format!("cannot move {}", metadata.display()))?;
    }
    old_copy::move_aside(folder)?;
    let install = || {
        disk::write_whole(folder, INSTALLED, |mut file| {
            file.write_all(identity(&staged).unwrap_or_default().as_bytes())
        })?;
        fs::rename(&staged, &metadata)?;
        disk::sync_folder(folder)
    };
    install().context(format!("cannot install the backup as {}", metadata.display()))?;
    launcher::start_anywhere(&server).map(|()| version)
}

fn identity(path: &Path) -> Option<String> {
    let file = fs::metadata(path).ok()?;
    Some(format!("{} {} {} {}\n", file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
}

pub fn reinit(config: &Config) -> Result<()> {
    let server = MetadataServer::with_files(config)?;
    server.check_stays_in_folder()?;
    let _lock = roles::await_other_restart(&server);
    stop(config, &server)?;
    old_copy::move_aside(&server.data_path)?;
    launcher::start_anywhere(&server)
}

pub fn keep_copy(config: &Config) -> Result<()> {
    old_copy::link_aside(&MetadataServer::with_files(config)?.data_path)
}

/// The daemon knows whether a server that calls itself master has been replaced. An operator may be on the wrong host.
fn stop(config: &Config, server: &MetadataServer) -> Result<()> {
    if !addresses::has_guard() && addresses::all_present(config)? && server.process()?.is_some() {
        let status = server.connect().ok().and_then(|mut admin| admin.status().ok());
        let is_master = status.is_some_and(|status| status.state == ServerState::Master);
        ensure!(!is_master, "this server is the master and has the floating IP, so its metadata is left alone");
    }
    server.stop()
}
