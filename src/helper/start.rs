//! Putting the data folder in order, and starting the server.

use super::output::say;
use super::repair::{self, Depth};
use super::server::MetadataServer;
use super::sessions::{self, Record};
use super::{final_version, old_copy, rotation, snapshots};
use crate::sys::{notify, privileges};
use anyhow::{Context, Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};

const MAX_MESSAGE_BYTES: u64 = 16384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Personality {
    Shadow,
    Master,
}

impl MetadataServer {
    /// Returns once the server listens, which for a master is after it has loaded its metadata.
    pub fn start_here(&self, personality: Personality) -> Result<()> {
        if !self.config.has_known_files() {
            return self.run_program(personality);
        }
        self.data_path.check_is_not_converted()?;
        old_copy::finish_moving(&self.data_path)?;
        repair::remove_unused_draft(&self.data_path)?;
        // A shadow can do without its logs, and a master will refuse damaged ones by itself.
        if let Err(error) = repair::trim_logs(&self.data_path, Depth::Unsynced) {
            say(format_args!("{error:#}"));
        }
        let is_stopped = self.process()?.is_none();
        if is_stopped {
            final_version::enforce(&self.data_path).context("cannot drop the changes logged after the last stop")?;
        }
        snapshots::take_or_warn(&self.data_path, 0);
        if personality == Personality::Master {
            return self.run_program(personality);
        }
        if is_stopped {
            let attempt = format!("cannot close the change log in {}", self.data_path.display());
            rotation::close_log(&self.data_path).context(attempt)?;
        }
        // Sessions are worth less than a running shadow.
        if let Err(error) = sessions::fetch(self) {
            say(format_args!("{error:#}"));
        }
        let record = Record::before_start(&self.data_path);
        self.run_program(personality)?;
        if let (Some(record), Ok(Some(pid))) = (record, self.process())
            && let Err(error) = record.keep_for(&self.data_path, pid)
        {
            say(format_args!("cannot note the server's sessions in {}: {error}", self.data_path.display()));
        }
        Ok(())
    }

    fn run_program(&self, personality: Personality) -> Result<()> {
        let options: &[&str] = match personality {
            Personality::Shadow => &["initial-personality=shadow"],
            // Without auto-recovery it would start from its last dump, and lose every change since.
            Personality::Master => &["initial-personality=master", "auto-recovery", "defer-metadata-dump"],
        };
        let mut command = Command::new(self.program()?);
        command.arg("-c").arg(&self.config.path).args(["-o", "ha-cluster-managed"]);
        command.args(options.iter().flat_map(|option| ["-o", option])).arg("start");
        for variable in notify::VARIABLES.into_iter().chain(crate::config::HELPER_VARIABLES) {
            command.env_remove(variable);
        }
        // A file and not a pipe, since the server may keep it open for good.
        let mut messages = File::from(memfd_create(c"messages", MFdFlags::MFD_CLOEXEC).context("cannot make a file")?);
        let writer = || messages.try_clone().context("cannot make a file");
        command.stdin(Stdio::null()).stdout(writer()?).stderr(writer()?);
        privileges::withhold_capabilities(&mut command);
        let status = command.status().context(format!("cannot run {}", command.get_program().display()))?;
        if status.success() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        let _ = messages.rewind().and_then(|()| messages.take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let last_lines: Vec<_> = text.lines().rev().take(3).collect();
        bail!("the server did not start ({status}): {}", last_lines.into_iter().rev().collect::<Vec<_>>().join("; "))
    }
}
