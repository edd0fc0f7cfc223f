//! The server's data folder.

use super::server::MetadataServer;
use crate::helper_output::parse_version;
use crate::sys::process::find_program;
use crate::sys::{self, Context};
use crate::time::Time;
use nix::errno::Errno;
use nix::libc;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

const RESTORE_NAMES: [&str; 2] = ["leil-metarestore", "sfsmetarestore"];
const METADATA: &str = "metadata.sfs";
pub const DRAFT: &str = "metadata.sfs.tmp";
const MAX_OUTPUT_BYTES: u64 = 65536;
/// The version of a filesystem that has never been written to.
pub const NEW_FILESYSTEM: u64 = 1;

/// A run of the program that works out the version on disk. Its time grows with the change logs.
pub struct VersionQuery(Child);

impl VersionQuery {
    pub fn start(server: &MetadataServer) -> Result<VersionQuery, String> {
        let program = find_program(&RESTORE_NAMES)
            .ok_or_else(|| format!("found neither {} on PATH", RESTORE_NAMES.join(" nor ")))?;
        let mut command = Command::new(&program);
        command
            .args(["-g", "-d"])
            .arg(&server.data_path)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command.spawn().map(VersionQuery).context(format!("cannot run {}", program.display()))
    }

    /// It prints only when it is about to end.
    pub fn is_ready_by(&self, deadline: Time) -> bool {
        self.0.stdout.as_ref().is_none_or(|output| sys::wait_readable(&[output.as_fd()], deadline)[0])
    }

    pub fn finish(mut self) -> Result<u64, String> {
        let mut output = Vec::new();
        self.0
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
            .ok_or_else(|| format!("{} printed no version, but {output:?}", RESTORE_NAMES[0]))
    }
}

impl Drop for VersionQuery {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Differs whenever the version on disk may.
pub type Fingerprint = [Option<(u64, SystemTime)>; 4];

pub fn fingerprint(server: &MetadataServer) -> Fingerprint {
    [METADATA, "changelog.sfs", "changelog.sfs.1", "changelog.sfs.2"].map(|name| {
        let metadata = fs::metadata(server.data_path.join(name)).ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    })
}

/// What the server noted when it last stopped without a dump.
pub fn quick_stop_version(server: &MetadataServer) -> Option<u64> {
    let note = fs::read_to_string(server.data_path.join("metadata.sfs.lock")).ok()?;
    note.lines().rev().find_map(|line| parse_version(line.trim_start_matches('\0').strip_prefix("quick_stop:")?))
}

/// An interrupted dump leaves a file that keeps the server from loading any metadata.
pub fn remove_unused_draft(server: &MetadataServer) -> Result<(), String> {
    let path = server.data_path.join(DRAFT);
    let draft = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened.context(format!("cannot open {}", path.display()))?,
    };
    // The kernel grants a write lease only on a file that nobody else has open, whoever they are.
    // SAFETY: the call takes plain integers, and the descriptor is open.
    let in_use = match Errno::result(unsafe { libc::fcntl(draft.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) }) {
        Ok(_) => false,
        Err(Errno::EAGAIN) => true,
        Err(_) => server.process()?.is_some(),
    };
    drop(draft);
    if in_use {
        Ok(())
    } else if server.data_path.join(METADATA).exists() {
        fs::remove_file(&path).context(format!("cannot remove {}", path.display()))
    } else {
        // A crash between a dump's two renames leaves this as the newest copy.
        let aside = path.with_extension(format!("tmp.kept-{}", sys::unix_time().as_secs()));
        fs::rename(&path, aside).context(format!("cannot move {} aside", path.display()))
    }
}
