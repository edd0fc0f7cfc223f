//! Undoing what a crash leaves in the data folder, where it would keep the server from loading.

use super::changelog::{self, Lines};
use super::data_folder::DataFolder;
use super::{archive, disk, locks, metadata_file};
use crate::helper::output::say;
use crate::sys;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// How far from a log's end to look for damage.
#[derive(Clone, Copy)]
pub enum Depth {
    LastLine,
    /// Blocks reach the disk in any order, so whole lines may follow the zeros.
    Unsynced,
}

const UNSYNCED_BYTES: u64 = archive::MAX_BYTES as u64 / 2;

/// The kernel grants a write lease only on a file that nobody else has open, whoever they are.
/// Until `file` is closed, any other open waits.
fn lease(file: &File) -> Result<(), Errno> {
    // SAFETY: the calls take plain integers, and the descriptor is open.
    unsafe {
        Errno::result(libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK))?;
        // Without this, another process's `open` would end this one with SIGIO.
        Errno::result(libc::fcntl(file.as_raw_fd(), libc::F_SETOWN, 0)).map(drop)
    }
}

/// An interrupted dump leaves a draft, which keeps the server from loading any metadata.
pub fn settle_draft(folder: &DataFolder) -> Result<()> {
    let path = folder.draft();
    let draft = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened.context(format!("cannot open {}", path.display()))?,
    };
    let in_use = match lease(&draft) {
        Ok(()) => false,
        Err(Errno::EAGAIN) => true,
        Err(_) => locks::lock_holder(folder)?.is_some(),
    };
    drop(draft);
    let is_whole = || {
        File::open(&path).is_ok_and(|file| metadata_file::check(&mut BufReader::new(file), folder.generation).is_ok())
    };
    if in_use {
        Ok(())
    } else if folder.metadata().exists() {
        fs::remove_file(&path).context(format!("cannot remove {}", path.display()))
    } else if is_whole() {
        // The server renames its old metadata away before it names a new dump or download, and may die in between.
        say(format_args!("{} is whole, and takes the place of the missing metadata file", path.display()));
        adopt_draft(folder).context(format!("cannot rename {}", path.display()))
    } else {
        // It may be all that is left of a copy.
        let aside = path.with_extension(format!("tmp.kept-{}", sys::unix_time().as_secs()));
        fs::rename(&path, aside).context(format!("cannot move {} aside", path.display()))
    }
}

/// Makes a whole draft the metadata file.
pub fn adopt_draft(folder: &DataFolder) -> io::Result<()> {
    File::open(folder.draft())?.sync_all()?;
    fs::rename(folder.draft(), folder.metadata())?;
    disk::sync_folder(folder)
}

/// Cuts each log where its whole lines end. The server and its restore tool refuse any other log.
pub fn trim_logs(folder: &DataFolder, depth: Depth) -> Result<()> {
    for name in folder.files().logs {
        let path = folder.join(name);
        let damage = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.and_then(|log| find_damage(&log, depth)),
        };
        if damage.context(format!("cannot read {}", path.display()))?.is_none() {
            continue;
        }
        let attempt = format!("cannot cut the damaged end off {}", path.display());
        let log = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(&path)
            .context(attempt.clone())?;
        if lease(&log).is_ok() || locks::lock_holder(folder)?.is_none() {
            trim(folder, name, &log, depth).context(attempt)?;
        }
    }
    Ok(())
}

/// Where the first damaged line begins.
fn find_damage(log: &File, depth: Depth) -> io::Result<Option<u64>> {
    let mut lines = Lines::new(log.try_clone()?, u64::MAX)?;
    let far_enough = match depth {
        Depth::LastLine => lines.position(),
        Depth::Unsynced => lines.position().saturating_sub(UNSYNCED_BYTES),
    };
    let mut damage = None;
    while let Some(line) = lines.previous()? {
        if !changelog::is_whole(&line) {
            damage = Some(lines.position());
        } else if lines.position() < far_enough {
            break;
        }
    }
    Ok(damage)
}

fn trim(folder: &Path, name: &str, mut log: &File, depth: Depth) -> io::Result<()> {
    let Some(length) = find_damage(log, depth)? else { return Ok(()) };
    let cut = log.metadata()?.len() - length;
    let mut message = format!("cut {cut} bytes off {}, where its whole lines end", folder.join(name).display());
    log.seek(SeekFrom::Start(length))?;
    let written = BufReader::new(log).bytes().filter(|byte| !matches!(byte, Ok(0)));
    let text = written.take(archive::MAX_BYTES).collect::<io::Result<Vec<u8>>>()?;
    if !text.is_empty() {
        match archive::keep(folder, &format!("{name}-{length}-{}.torn", sys::unix_time().as_secs()), &text) {
            Ok(kept) => message += &format!("; their text is in {}", kept.display()),
            // A full disk leaves half a line, and no room to keep it. That must not keep the server from loading.
            Err(_) if !text.contains(&b'\n') => {}
            Err(error) => return Err(error),
        }
    }
    log.set_len(length)?;
    log.sync_all()?;
    say(message);
    Ok(())
}
