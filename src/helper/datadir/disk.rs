//! Reading and writing in the server's data folder.

use super::data_folder::DataFolder;
use crate::generations::ALL;
use crate::helper::installation;
use crate::helper::process::procfs;
use crate::helper::process::progress::Advance;
use crate::helper_output::parse_version;
use crate::sys;
use crate::time::Time;
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

const MAX_OUTPUT_BYTES: u64 = 65536;
/// The version of a filesystem that has never been written to.
pub const NEW_FILESYSTEM: u64 = 1;

/// A run of the program that works out the version on disk. Its time grows with the change logs.
pub struct VersionQuery {
    child: Child,
    bytes_read: Option<u64>,
    advance: Advance,
}

impl VersionQuery {
    pub fn start(folder: &DataFolder) -> Result<VersionQuery> {
        let program = installation::program(folder.generation, |generation| generation.restore_tool)?;
        let mut command = Command::new(&program);
        command.args(["-g", "-d"]).arg(&folder.path).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let child = command.spawn().context(format!("cannot run {}", program.display()))?;
        Ok(VersionQuery { child, bytes_read: None, advance: Advance::default() })
    }

    pub fn is_reading(&mut self) -> bool {
        let now = procfs::bytes_read(Pid::from_raw(self.child.id() as i32));
        let before = std::mem::replace(&mut self.bytes_read, now);
        self.advance.note(before.is_some() && now > before);
        self.advance.is_recent()
    }

    /// It prints only when it is about to end.
    pub fn is_ready_by(&self, deadline: Time) -> bool {
        self.child.stdout.as_ref().is_none_or(|output| sys::wait_readable(&[output.as_fd()], deadline)[0])
    }

    pub fn finish(mut self) -> Result<u64> {
        let mut output = Vec::new();
        self.child
            .stdout
            .take()
            .map(|pipe| pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut output))
            .transpose()
            .context("cannot read")?;
        // Warnings may come first.
        let output = String::from_utf8_lossy(&output);
        output
            .lines()
            .rev()
            .find_map(parse_version)
            .with_context(|| format!("the server's restore tool printed no version, but {output:?}"))
    }
}

impl Drop for VersionQuery {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The sizes and times of the metadata and the change logs. While it stays the same, so does the version on disk.
pub type Fingerprint = [Option<(u64, SystemTime)>; 4];

pub fn fingerprint(folder: &DataFolder) -> Fingerprint {
    let [current, previous, oldest] = folder.logs();
    [folder.metadata(), current, previous, oldest].map(|path| {
        let metadata = fs::metadata(path).ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    })
}

/// What the server noted when it last stopped without a dump.
pub fn quick_stop_version(folder: &DataFolder) -> Option<u64> {
    let note = fs::read_to_string(folder.stop_note()).ok()?;
    note.lines().rev().find_map(|line| parse_version(line.trim_start_matches('\0').strip_prefix("quick_stop:")?))
}

/// The running server. Its id is 0 if it is in another PID namespace.
pub fn lock_holder(folder: &Path) -> Result<Option<Pid>> {
    holder(folder, ALL.map(|generation| generation.server_lock))
}

/// By default it has the same data folder.
pub fn has_metalogger(folder: &Path) -> Result<bool> {
    Ok(holder(folder, ALL.map(|generation| generation.metalogger_lock))?.is_some())
}

fn holder(folder: &Path, locks: [&str; ALL.len()]) -> Result<Option<Pid>> {
    for path in locks.map(|name| folder.join(name)) {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.context(format!("cannot open {}", path.display()))?,
        };
        let mut lock =
            libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
        fcntl(&file, FcntlArg::F_GETLK(&mut lock)).context(format!("cannot test the lock on {}", path.display()))?;
        if i32::from(lock.l_type) != libc::F_UNLCK {
            return Ok(Some(Pid::from_raw(lock.l_pid.max(0))));
        }
    }
    Ok(None)
}

/// A filesystem that has stopped writing after an error may still be mounted as writable.
pub fn refuses_writers(folder: &Path) -> bool {
    let open = |name| File::options().write(true).open(folder.join(name));
    let mut tries = ALL.into_iter().map(|generation| open(generation.server_lock).err());
    let tried = tries.find(|error| error.as_ref().is_none_or(|error| error.kind() != ErrorKind::NotFound));
    tried.flatten().is_some_and(|error| is_failure(&error))
}

pub fn is_failure(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EROFS | libc::EIO))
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

/// Like [`write_whole`], for a file that need not survive a power cut. It belongs to the owner of the server's files.
pub fn replace(folder: &DataFolder, name: &str, bytes: &[u8]) -> io::Result<()> {
    let owner = fs::metadata(folder.join(folder.files().sessions)).or_else(|_| fs::metadata(folder))?;
    let draft = folder.join(format!(".leil-uraft-draft{name}"));
    let _ = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(0o640).open(&draft)?;
    let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
    let replaced = file.write_all(bytes).and_then(|()| fs::rename(&draft, folder.join(name)));
    replaced.inspect_err(|_| drop(fs::remove_file(&draft)))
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
    let draft = folder.join(format!("{name}.draft"));
    let _ = fs::remove_file(&draft);
    let file = File::options().write(true).create_new(true).mode(0o640).open(&draft)?;
    let fill = || {
        let owner = fs::metadata(folder)?;
        let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
        let result = write(&file)?;
        file.sync_all()?;
        fs::rename(&draft, folder.join(name))?;
        sync_folder(folder)?;
        Ok(result)
    };
    fill().inspect_err(|_| drop(fs::remove_file(&draft)))
}
