//! The version on disk, as the server's restore tool works it out.

use super::procfs;
use super::progress::Advance;
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::installation;
use crate::helper_output::parse_version;
use crate::sys;
use crate::time::Time;
use anyhow::{Context, Result};
use nix::unistd::Pid;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

const MAX_OUTPUT_BYTES: u64 = 65536;

/// The time of a run grows with the change logs.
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
