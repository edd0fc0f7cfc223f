//! The files that a running server and a metalogger keep locked in the data folder.

use crate::generations::ALL;
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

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
