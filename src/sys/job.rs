//! Work that a hanging disk or a silent host may hold up, done in a process of its own.

use super::process::fork_worker;
use crate::time::Time;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getpid, getppid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::CStr;
use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

/// More than any frame of the server.
const MAX_RESULT_BYTES: usize = 32 << 20;
/// Each result follows its length.
const HEADER_BYTES: usize = 4;

/// Runs one process at a time, so that stuck ones don't pile up. It dies with this value, and with its owner.
pub struct Job<T> {
    running: Option<Running>,
    result: PhantomData<T>,
}

/// The working process's link to the one that started it.
pub struct Owner<T>(UnixStream, PhantomData<T>);

struct Running {
    pid: Pid,
    socket: UnixStream,
    /// Of the next result.
    received: Vec<u8>,
    is_lasting: bool,
}

impl<T> Default for Job<T> {
    fn default() -> Job<T> {
        Job { running: None, result: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Job<T> {
    /// Does nothing while an earlier process runs. `work` must use no descriptor of this process.
    pub fn start(&mut self, name: &CStr, work: impl FnOnce() -> T) -> io::Result<()> {
        self.fork(name, false, |owner| owner.send(&work()))
    }

    /// Like [`Job::start`], for work that has any number of results.
    pub fn start_lasting(&mut self, name: &CStr, work: impl FnOnce(&Owner<T>)) -> io::Result<()> {
        self.fork(name, true, work)
    }

    fn fork(&mut self, name: &CStr, is_lasting: bool, work: impl FnOnce(&Owner<T>)) -> io::Result<()> {
        if self.running.is_none() {
            let (socket, far_end) = UnixStream::pair()?;
            socket.set_nonblocking(true)?;
            let parent = getpid();
            let pid = fork_worker(name, &[far_end.as_raw_fd()], || {
                if nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && getppid() == parent {
                    work(&Owner(far_end, PhantomData));
                }
                0
            })?;
            self.running = Some(Running { pid, socket, received: Vec::new(), is_lasting });
        }
        Ok(())
    }

    /// The next result if it has come, or an error if the process has ended instead. This never waits, so the caller
    /// must reap its children.
    pub fn take(&mut self) -> Option<io::Result<T>> {
        let running = self.running.as_mut()?;
        let result = running.receive().transpose()?;
        let result = result.and_then(|bytes| postcard::from_bytes(&bytes[HEADER_BYTES..]).map_err(io::Error::other));
        if result.is_err() {
            self.kill();
        }
        self.running.take_if(|running| result.is_err() || !running.is_lasting);
        Some(result)
    }

    /// Like [`Job::take`], but waits for the result, and reaps a process that is done. `None` if there is none.
    pub fn result_by(&mut self, deadline: Time) -> Option<T> {
        let pid = self.pid()?;
        while super::wait_readable(&[self.source()?], deadline)[0] {
            if let Some(result) = self.take() {
                if self.running.is_none() {
                    let _ = waitpid(pid, None);
                }
                return result.ok();
            }
        }
        None
    }
}

impl<T> Job<T> {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn pid(&self) -> Option<Pid> {
        self.running.as_ref().map(|running| running.pid)
    }

    /// Becomes readable when there may be something to take.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.running.as_ref().map(|running| running.socket.as_fd())
    }

    /// For [`Owner::next_request`]. False if the process is gone.
    pub fn ask(&mut self, request: u8) -> bool {
        self.running.as_mut().is_some_and(|running| running.socket.write_all(&[request]).is_ok())
    }

    /// It counts as running until it has really ended, which a hanging disk can put off.
    pub fn kill(&self) {
        // One that has hung up may have been reaped, and its id may be another's.
        if let Some(Running { pid, socket, .. }) = &self.running
            && poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(0)
        {
            let _ = kill(*pid, Signal::SIGKILL);
        }
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Running {
    /// Reads no further than the end of one result, so that the socket shows whether there is another.
    fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let length = self.received.first_chunk().map_or(0, |&header| u32::from_ne_bytes(header) as usize);
            let missing = HEADER_BYTES + length.min(MAX_RESULT_BYTES) - self.received.len();
            if missing == 0 {
                return Ok(Some(std::mem::take(&mut self.received)));
            }
            match (&self.socket).take(missing as u64).read_to_end(&mut self.received) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                _ => return Err(io::Error::other("its process has ended without a result")),
            }
        }
    }
}

impl<T: Serialize> Owner<T> {
    /// Waits for room.
    pub fn send(&self, result: &T) {
        let bytes = postcard::to_allocvec(result).unwrap_or_default();
        let _ = (&self.0).write_all(&[&(bytes.len() as u32).to_ne_bytes()[..], &bytes].concat());
    }

    /// Waits for it. `None` once the owner has let go.
    pub fn next_request(&self) -> Option<u8> {
        let mut request = [0];
        (&self.0).read_exact(&mut request).ok().map(|()| request[0])
    }
}
