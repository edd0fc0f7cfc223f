//! A process that stands between stderr and a regular file.
//!
//! Any write to a file can wait for its disk, whatever `O_NONBLOCK` says, and so can closing it.

use super::process::fork_worker;
use crate::time::ms;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{S_IFMT, S_IFREG};
use nix::unistd::{dup2_stderr, dup2_stdout};
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;
use std::time::Duration;

/// Some 2,000 lines wait here for a stalled disk. The log counts those that find no room.
const BACKLOG_BYTES: i32 = 256 << 10;
const EXIT_WAIT: Duration = ms(1000);

static WRITER: Mutex<Option<LogWriter>> = Mutex::new(None);

/// The writer stays until it has written the last line of this process and of all its workers.
struct LogWriter {
    /// Closes when it exits.
    running: PipeReader,
}

pub fn is_regular_file(descriptor: impl AsFd) -> bool {
    nix::sys::stat::fstat(descriptor).is_ok_and(|stat| stat.st_mode & S_IFMT == S_IFREG)
}

/// From here on, a stderr that is a regular file is written by another process. Call [`finish`] at exit.
pub fn start_if_needed() {
    if is_regular_file(io::stderr())
        && let Ok(mut writer) = WRITER.lock()
    {
        match LogWriter::start() {
            Ok(started) => *writer = Some(started),
            Err(error) => log::warn!("cannot start the log's writer: {error}; a slow disk may delay this node"),
        }
    }
}

/// Lets that process write the last lines.
pub fn finish() {
    if let Some(writer) = WRITER.lock().ok().and_then(|mut writer| writer.take()) {
        let _ = writer.finish();
    }
}

impl LogWriter {
    /// Gives stderr to the writer, and puts a pipe in place of this process's stderr and stdout.
    fn start() -> io::Result<LogWriter> {
        let (lines, pipe) = io::pipe()?;
        let (running, held) = io::pipe()?;
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // A user who has too many pipes keeps the default size.
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(BACKLOG_BYTES));
        fork_worker(c"uraft-log", &[lines.as_raw_fd(), held.as_raw_fd()], || {
            // Like the guard, whose last lines it writes, it outlives the daemon's process group.
            let _ = nix::unistd::setsid();
            // Whole lines, because others may append to the same file.
            for mut line in BufReader::new(&lines).split(b'\n').map_while(Result::ok) {
                line.push(b'\n');
                // A full disk may have room for a later line.
                let _ = io::stderr().write_all(&line);
            }
            0
        })?;
        dup2_stderr(&pipe)?;
        dup2_stdout(&pipe)?;
        Ok(LogWriter { running })
    }

    /// Waits a moment for the last lines to be written, since a container ends with its daemon.
    fn finish(self) -> io::Result<()> {
        let null = File::options().write(true).open("/dev/null")?;
        dup2_stderr(&null)?;
        dup2_stdout(&null)?;
        let deadline = super::now() + EXIT_WAIT;
        while super::now() < deadline && !super::wait_readable(&[self.running.as_fd()], deadline)[0] {}
        Ok(())
    }
}
