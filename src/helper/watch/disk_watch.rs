//! The one process that checks the data disk for `watch`. While it doesn't answer, `watch` keeps off that disk.

use super::disk_check::DiskCheck;
use crate::helper::server::MetadataServer;
use crate::node::Disk;
use crate::sys;
use crate::sys::process::fork_worker;
use crate::time::{Time, ms};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

/// A look goes along with a probe of the server, which at rest makes this 2 s.
const PERIOD: Duration = ms(1500);
const HANGING_TIME: Duration = ms(5000);
/// A disk that has answered this recently is not asked again before it is used.
const TRUSTED_TIME: Duration = ms(50);
/// The checker answers with a place in this list.
const VERDICTS: [Option<Disk>; 5] = [None, Some(Disk::Low), Some(Disk::Full), Some(Disk::ReadOnly), Some(Disk::Gone)];

struct Checker {
    pid: Pid,
    channel: UnixStream,
    folder: PathBuf,
}

impl Checker {
    fn start(server: &MetadataServer) -> io::Result<Checker> {
        let (channel, mut other_end) = UnixStream::pair()?;
        let pid = fork_worker(c"uraft-disk", &[other_end.as_raw_fd()], || {
            let mut check = DiskCheck::default();
            while other_end.read_exact(&mut [0]).is_ok() {
                let verdict = check.look(server);
                let _ = other_end.write_all(&[VERDICTS.iter().position(|&known| known == verdict).unwrap_or(0) as u8]);
            }
            0
        })?;
        Ok(Checker { pid, channel, folder: server.data_path.path.clone() })
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
    }
}

#[derive(Default)]
pub struct DiskWatch {
    checker: Option<Checker>,
    asked_at: Option<Time>,
    is_awaited: bool,
    verdict: Option<Disk>,
}

impl DiskWatch {
    pub fn verdict(&self) -> Option<Disk> {
        let hangs = self.is_awaited && !sys::now().is_within(HANGING_TIME, self.asked_at);
        if hangs { Some(Disk::Hanging) } else { self.verdict }
    }

    pub fn look_when_due(&mut self, server: &MetadataServer) {
        self.ask_unless_within(PERIOD, server);
    }

    /// Whether the disk can be used now. It gets `limit` from when it was asked, so a hang is waited for only once.
    pub fn answers_within(&mut self, limit: Duration, server: &MetadataServer) -> bool {
        self.take_answer(Time::ZERO);
        self.ask_unless_within(TRUSTED_TIME, server);
        self.take_answer(self.asked_at.unwrap_or(Time::ZERO) + limit);
        !self.is_awaited
    }

    /// Without a process to spare, this look is left out.
    fn ask_unless_within(&mut self, gap: Duration, server: &MetadataServer) {
        if self.is_awaited || sys::now().is_within(gap, self.asked_at) {
            return;
        }
        if self.checker.as_ref().is_some_and(|checker| checker.folder != server.data_path.path) {
            self.end_checker();
        }
        self.checker = self.checker.take().or_else(|| Checker::start(server).ok());
        self.asked_at = Some(sys::now());
        self.is_awaited = self.checker.as_mut().is_some_and(|checker| checker.channel.write_all(&[0]).is_ok());
        if !self.is_awaited {
            self.end_checker();
        }
    }

    /// Becomes readable when there is an answer to take.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.checker.as_ref().filter(|_| self.is_awaited).map(|checker| checker.channel.as_fd())
    }

    pub fn take_answer(&mut self, deadline: Time) {
        if !self.source().is_some_and(|source| sys::wait_readable(&[source], deadline)[0]) {
            return;
        }
        self.is_awaited = false;
        let mut answer = [0];
        match self.checker.as_mut().map(|checker| checker.channel.read_exact(&mut answer)) {
            Some(Ok(())) => self.verdict = VERDICTS.get(usize::from(answer[0])).copied().flatten(),
            _ => self.end_checker(),
        }
    }

    /// Only for one that is idle or dead, and so doesn't keep this process waiting.
    fn end_checker(&mut self) {
        if let Some(pid) = self.checker.take().map(|checker| checker.pid) {
            let _ = waitpid(pid, None);
        }
    }
}
