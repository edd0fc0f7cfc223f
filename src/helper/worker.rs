//! Work that a hanging disk or a silent host may hold up, done in a process of its own.

use crate::sys;
use crate::sys::process::fork_worker;
use crate::time::Time;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// More than any frame of the server.
const MAX_RESULT_BYTES: u64 = 32 << 20;

/// Runs one job at a time, so that stuck ones don't pile up.
pub struct Worker<T> {
    running: Option<(Pid, PipeReader)>,
    result: std::marker::PhantomData<T>,
}

impl<T> Default for Worker<T> {
    fn default() -> Worker<T> {
        Worker { running: None, result: std::marker::PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Worker<T> {
    /// Does nothing while an earlier job runs. `job` must use no descriptor of this process.
    pub fn start(&mut self, job: impl FnOnce() -> T) -> io::Result<()> {
        if self.running.is_none() {
            let (reader, writer) = io::pipe()?;
            let pid = fork_worker(c"uraft-look", &[writer.as_raw_fd()], || {
                let result = postcard::to_allocvec(&job()).unwrap_or_default();
                i32::from((&writer).write_all(&result).is_err())
            })?;
            self.running = Some((pid, reader));
        }
        Ok(())
    }

    /// Becomes readable when the job ends.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.running.as_ref().map(|(_, reader)| reader.as_fd())
    }

    /// `None` if no job has ended by `deadline`, or it was killed.
    pub fn result_by(&mut self, deadline: Time) -> Option<T> {
        let (pid, reader) = self.running.take_if(|(_, reader)| sys::wait_readable(&[reader.as_fd()], deadline)[0])?;
        let mut result = Vec::new();
        let _ = reader.take(MAX_RESULT_BYTES).read_to_end(&mut result);
        let _ = waitpid(pid, None);
        postcard::from_bytes(&result).ok()
    }

    /// Waits for the job to die, so this is not for one that touches a disk.
    pub fn cancel(mut self) {
        if let Some((pid, _)) = self.running.take() {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        }
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        if let Some((pid, _)) = self.running {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}
