//! A process that stands between stderr and a regular file.
//!
//! Any write to a file can wait for its disk, whatever `O_NONBLOCK` says, and so can closing it.

use super::process::fork_worker;
use crate::time::{Time, ms};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{O_NOFOLLOW, S_IFMT, S_IFREG};
use nix::unistd::{dup2_stderr, dup2_stdout};
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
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
    /// Kept open here too, so that lines wait for the next writer if this one is killed.
    lines: PipeReader,
    /// For the next writer to open. Holding the file here would let every worker's `close` wait for its disk.
    path: PathBuf,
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

/// Replaces a writer that was killed. Call this now and then.
pub fn restart_if_ended() {
    if let Ok(mut writer) = WRITER.lock()
        && let Some(writer) = writer.as_mut()
        && writer.has_ended_by(Time::ZERO)
    {
        log::warn!("the log's writer has ended; starting another");
        match fork_writer(&writer.lines, Some(&writer.path)) {
            Ok(running) => writer.running = running,
            Err(error) => log::warn!("cannot start the log's writer: {error}"),
        }
    }
}

/// Lets the writer write the last lines.
pub fn finish() {
    if let Some(writer) = WRITER.lock().ok().and_then(|mut writer| writer.take()) {
        let _ = writer.finish();
    }
}

impl LogWriter {
    /// Gives stderr to the writer, and puts a pipe in place of this process's stderr and stdout.
    fn start() -> io::Result<LogWriter> {
        let path = std::fs::read_link("/proc/self/fd/2").unwrap_or_default();
        let (lines, pipe) = io::pipe()?;
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // A user who has too many pipes keeps the default size.
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(BACKLOG_BYTES));
        let running = fork_writer(&lines, None)?;
        redirect_output(&pipe)?;
        Ok(LogWriter { running, lines, path })
    }

    fn has_ended_by(&self, deadline: Time) -> bool {
        super::wait_readable(&[self.running.as_fd()], deadline)[0]
    }

    /// Waits a moment for the last lines to be written, since a container ends with its daemon.
    fn finish(self) -> io::Result<()> {
        discard_output()?;
        let deadline = super::now() + EXIT_WAIT;
        while super::now() < deadline && !self.has_ended_by(deadline) {}
        Ok(())
    }
}

/// Copies `lines` to the file at `path`, or else to stderr. Returns a pipe that closes when the process exits.
fn fork_writer(lines: &PipeReader, path: Option<&Path>) -> io::Result<PipeReader> {
    let (running, held) = io::pipe()?;
    fork_worker(c"uraft-log", &[lines.as_raw_fd(), held.as_raw_fd()], || {
        // Like the guard, whose last lines it writes, it outlives the daemon's process group.
        let _ = nix::unistd::setsid();
        if let Some(path) = path
            && let Err(error) = reopen(path)
        {
            // Only syslog can get this. The process stays, so as not to be restarted for ever.
            log::error!("cannot open {} again: {error}; it gets no more lines", path.display());
        }
        // Whole lines, because others may append to the same file.
        for mut line in BufReader::new(lines).split(b'\n').map_while(Result::ok) {
            line.push(b'\n');
            // A full disk may have room for a later line.
            let _ = io::stderr().write_all(&line);
        }
        0
    })?;
    Ok(running)
}

fn reopen(path: &Path) -> io::Result<()> {
    // The output that was inherited is the pipe itself, whose end would never come.
    discard_output()?;
    redirect_output(File::options().append(true).custom_flags(O_NOFOLLOW).open(path)?)
}

fn discard_output() -> io::Result<()> {
    redirect_output(File::options().write(true).open("/dev/null")?)
}

fn redirect_output(target: impl AsFd) -> io::Result<()> {
    dup2_stderr(&target)?;
    dup2_stdout(&target)?;
    Ok(())
}
