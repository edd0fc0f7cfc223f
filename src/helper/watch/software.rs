//! The release of the running server. A shadow can't be asked for it, so its program is, once for each process.

use crate::helper::process::procfs;
use crate::helper::server::MetadataServer;
use crate::sys::{self, Job};
use crate::time::Time;
use nix::unistd::Pid;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

#[derive(Default)]
pub struct SoftwareWatch {
    job: Job<Option<[u16; 3]>>,
    process: Option<Pid>,
    release: Option<[u16; 3]>,
}

impl SoftwareWatch {
    /// Takes in the process of a server that has answered.
    pub fn update(&mut self, process: Pid, server: &MetadataServer) -> Option<[u16; 3]> {
        self.release = self.job.result_by(Time::ZERO).flatten().or(self.release);
        if self.process != Some(process) && !self.job.is_running() {
            self.process = Some(process);
            self.release = None;
            // Without a process to spare, the release stays unknown.
            let _ = self.job.start(c"uraft-look", || ask(process, server));
        }
        self.release.filter(|_| self.process == Some(process))
    }
}

/// `None` also if the program has been upgraded since the server started.
fn ask(process: Pid, server: &MetadataServer) -> Option<[u16; 3]> {
    let program = server.program().ok()?;
    let started = sys::unix_time().checked_sub(procfs::age(process)?)?;
    if u64::try_from(program.metadata().ok()?.ctime()).ok()? > started.as_secs() {
        return None;
    }
    parse(&String::from_utf8_lossy(&Command::new(program).arg("-v").stdin(Stdio::null()).output().ok()?.stdout))
}

/// The first line is like "Version: 4.7.0-dev".
pub fn parse(output: &str) -> Option<[u16; 3]> {
    let release = output.lines().next()?.split_once(": ")?.1;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}
