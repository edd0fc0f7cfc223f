//! Talking to a server that may be stalled, hung or killed.

use super::procfs;
use super::progress::Silence;
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::protocol::admin::{Admin, KEEP_ALIVE, Status};
use crate::sys;
use crate::time::{Time, ms};
use nix::unistd::Pid;
use std::borrow::Borrow;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::Duration;

/// How long a probe waits for the server before it says `silent`.
const ANSWER_TIME: Duration = ms(1000);
/// Meanwhile it looks this often whether the server has been killed.
const DEATH_CHECK_PERIOD: Duration = ms(10);
const WORK_CHECK_PERIOD: Duration = ms(500);

pub fn ask_status(admin: &Admin, process: Option<Pid>) -> io::Result<Status> {
    promptly(admin, process).status()
}

/// For `watch`, which doesn't wait out a stall.
pub fn promptly(admin: &Admin, process: Option<Pid>) -> Admin<WhileAlive<&TcpStream>> {
    Admin(WhileAlive { stream: &admin.0, process, limit: ANSWER_TIME, folder: None })
}

/// A connection that ends when the server is killed, and not only when it has freed its memory.
pub struct WhileAlive<S = TcpStream> {
    pub stream: S,
    pub process: Option<Pid>,
    /// For each wait.
    pub limit: Duration,
    /// With the server's data folder, the limit starts afresh whenever the server is seen to work.
    pub folder: Option<DataFolder>,
}

impl<S: Borrow<TcpStream>> WhileAlive<S> {
    /// Returns which of this connection and `other` is readable, or `None` if the server has been killed.
    pub fn wait(&self, other: Option<&TcpStream>) -> io::Result<Option<Vec<bool>>> {
        let sources: Vec<_> = [self.stream.borrow()].into_iter().chain(other).map(AsFd::as_fd).collect();
        let mut deadline: Time = sys::now() + self.limit;
        let mut next_look = sys::now() + WORK_CHECK_PERIOD;
        let mut silence = Silence::default();
        loop {
            let ready = sys::wait_readable(&sources, sys::now() + DEATH_CHECK_PERIOD);
            let now = sys::now();
            if ready.contains(&true) {
                return Ok(Some(ready));
            } else if self.process.is_some_and(procfs::is_dying) {
                return Ok(None);
            } else if let Some((pid, folder)) = self.process.zip(self.folder.as_ref()).filter(|_| now >= next_look) {
                next_look = now + WORK_CHECK_PERIOD;
                silence.look(pid, folder, None);
                deadline = if silence.is_busy() { now + self.limit } else { deadline };
            } else if now >= deadline {
                return Err(io::Error::new(ErrorKind::TimedOut, "the server does not answer"));
            }
        }
    }
}

impl Admin<WhileAlive> {
    /// For a connection that is readable. False if something else comes next, which is then left unread.
    pub fn skip_keep_alive(&mut self) -> io::Result<bool> {
        let mut kind = [0; 4];
        let is_next = self.0.stream.peek(&mut kind)? == kind.len() && kind == KEEP_ALIVE.to_be_bytes();
        if is_next { self.read_frame().map(|_| true) } else { Ok(false) }
    }
}

impl<S: Borrow<TcpStream>> Read for WhileAlive<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(None)?.map_or(Ok(0), |_| self.stream.borrow().read(buffer))
    }
}

impl<S: Borrow<TcpStream>> Write for WhileAlive<S> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.stream.borrow().write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.borrow().flush()
    }
}
