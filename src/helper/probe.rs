//! Asking a server for its status while it may be hung, or killed.

use super::admin::{Admin, Status};
use super::procfs;
use crate::sys;
use crate::time::{Time, ms};
use nix::unistd::Pid;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::Duration;

/// How long a probe waits for the server before it says `silent`.
const ANSWER_TIME: Duration = ms(1000);
/// Meanwhile it looks this often whether the server has been killed.
const DEATH_CHECK_PERIOD: Duration = ms(10);

pub fn ask_status(admin: &Admin, process: Option<Pid>) -> io::Result<Status> {
    Admin(WhileAlive { stream: &admin.0, process, deadline: sys::now() + ANSWER_TIME }).status()
}

/// A connection that ends when the server is killed, and not only when it has freed its memory.
struct WhileAlive<'a> {
    stream: &'a TcpStream,
    process: Option<Pid>,
    deadline: Time,
}

impl Read for WhileAlive<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !sys::wait_readable(&[self.stream.as_fd()], sys::now() + DEATH_CHECK_PERIOD)[0] {
            if self.process.is_some_and(procfs::is_dying) {
                return Ok(0);
            } else if sys::now() >= self.deadline {
                return Err(ErrorKind::TimedOut.into());
            }
        }
        self.stream.read(buffer)
    }
}

impl Write for WhileAlive<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.stream.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
