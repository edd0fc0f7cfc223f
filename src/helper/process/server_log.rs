//! Where the server's standard error goes. Debian's 5.8 has no other log.

use crate::sys::process::fork_worker;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{dup2_stdout, setsid};
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

/// How much of the log's beginning is kept.
const KEPT_BYTES: usize = 1 << 20;
const MAX_QUOTED_LINES: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// This process's standard error.
    Inherited,
    /// For a verb that ends. Whoever reads its pipes must not wait for the server.
    Nowhere,
}

/// The beginning of the log, which explains a start that fails.
pub struct ServerLog(File);

impl ServerLog {
    /// Also returns what the server is to write to. That outlives this process, and never makes a writer wait.
    pub fn open(destination: Destination) -> io::Result<(ServerLog, OwnedFd)> {
        let kept = File::from(memfd_create(c"server-log", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        kept.set_len(KEPT_BYTES as u64)?;
        fcntl(&kept, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW))?;
        let writer = match destination {
            Destination::Nowhere => kept.try_clone()?.into(),
            Destination::Inherited => {
                let (reader, writer) = io::pipe()?;
                fork_worker(c"uraft-log", &[reader.as_raw_fd(), kept.as_raw_fd()], || relay(&reader, &kept))?;
                writer.into()
            }
        };
        Ok((ServerLog(kept), writer))
    }

    pub fn cause_of_failure(&self) -> String {
        let mut bytes = vec![0; KEPT_BYTES];
        let _ = self.0.read_at(&mut bytes, 0);
        bytes.retain(|&byte| byte != 0);
        cause(&String::from_utf8_lossy(&bytes))
    }
}

/// Runs until the server and its children have gone. What the reader has no room for is left out, and counted.
fn relay(mut from: &PipeReader, mut kept: &File) -> i32 {
    let _ = setsid();
    let _ = dup2_stdout(kept);
    let mut to = io::stderr();
    let mut left_out = 0;
    // With the note, this is less than a pipe takes at once.
    let mut buffer = [0; 3072];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let _ = kept.write_all(&buffer[..length]);
        let note = match left_out {
            0 => String::new(),
            _ => format!("\n{left_out} bytes of the server's log were left out, since they were not read in time\n"),
        };
        let has_room = poll(&mut [PollFd::new(to.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1);
        let is_written = has_room && to.write_all(&[note.as_bytes(), &buffer[..length]].concat()).is_ok();
        left_out = if is_written { 0 } else { left_out + length };
    }
    0
}

/// The last errors only say what gave up. The reason is often in the warning before them.
fn cause(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let is_error = |line: &&str| line.contains("[error]") || line.contains("[critical]");
    let quoted = match lines.iter().rposition(is_error) {
        Some(last) => &lines[lines[..last].iter().rposition(|line| !is_error(line)).unwrap_or(0)..=last],
        None => &lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..],
    };
    let texts = quoted.iter().map(|line| line.split_once("] : ").map_or(*line, |(_time, text)| text));
    texts.take(MAX_QUOTED_LINES).collect::<Vec<_>>().join("; ")
}
