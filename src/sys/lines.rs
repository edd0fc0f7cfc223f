//! The lines from a pipe, read at a bounded pace. A program that prints faster has to wait.

use crate::time::{Time, ms};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

const MAX_LINE_BYTES: usize = 512;
/// Ends a line that was cut short, so that it can't be mistaken for a number.
const CUT_MARK: &[u8] = b"...";
/// A default pipe's capacity, so one turn takes all that a finished program left.
const MAX_BYTES_PER_TURN: usize = 65536;
/// What is read delays the next read, which allows at most 10,000 lines or 250 kB a second.
const DELAY_PER_LINE: Duration = Duration::from_micros(100);
const DELAY_PER_BYTE: Duration = Duration::from_micros(4);
/// Reading pauses only once this much delay has built up, so ordinary output never waits.
const BURST: Duration = ms(100);

pub struct Lines {
    pipe: PipeReader,
    /// Becomes readable when a pause is over.
    timer: TimerFd,
    state: State,
    /// When the delay built up so far will have passed.
    delay_end: Time,
    partial: Vec<u8>,
}

#[derive(PartialEq, Eq)]
enum State {
    Reading,
    Throttled,
    Closed,
}

impl Lines {
    pub fn new(pipe: PipeReader) -> io::Result<Lines> {
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let timer = TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?;
        Ok(Lines { pipe, timer, state: State::Reading, delay_end: Time::ZERO, partial: Vec::new() })
    }

    /// What to `poll` before the next read. `None` once every writer is gone.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        match self.state {
            State::Reading => Some(self.pipe.as_fd()),
            State::Throttled => Some(self.timer.as_fd()),
            State::Closed => None,
        }
    }

    /// All that [`Lines::source`] can be, for an edge-triggered loop to register once.
    pub fn sources(&self) -> [BorrowedFd<'_>; 2] {
        [self.pipe.as_fd(), self.timer.as_fd()]
    }

    /// Each line is cut to a bounded length. With `ended`, all that is left is read at once, and
    /// a last line needs no newline.
    pub fn read(&mut self, ended: bool) -> Vec<String> {
        let now = super::now();
        let may_read = |lines: &Lines| ended || lines.delay_end <= now + BURST;
        let mut lines = Vec::new();
        if self.state == State::Closed && !ended || !may_read(self) {
            return lines;
        }
        self.state = State::Reading;
        let mut buffer = [0; 4096];
        for _ in 0..MAX_BYTES_PER_TURN / buffer.len() {
            let Ok(count) = self.pipe.read(&mut buffer) else { break };
            let before = lines.len();
            for &byte in &buffer[..count] {
                if byte == b'\n' {
                    lines.push(self.take_line());
                } else if self.partial.len() < MAX_LINE_BYTES {
                    self.partial.push(byte);
                } else if self.partial.len() == MAX_LINE_BYTES {
                    self.partial.extend(CUT_MARK);
                }
            }
            let delay = DELAY_PER_LINE * (lines.len() - before) as u32 + DELAY_PER_BYTE * count as u32;
            self.delay_end = self.delay_end.max(now) + delay;
            if count == 0 {
                self.state = State::Closed;
                break;
            } else if !may_read(self) {
                self.state = State::Throttled;
                let delay = Expiration::OneShot(self.delay_end.since(now + BURST).into());
                // This fails only for a time that is out of range.
                let _ = self.timer.set(delay, TimerSetTimeFlags::empty());
                break;
            } else if count < buffer.len() {
                break;
            }
        }
        if ended && !self.partial.is_empty() {
            lines.push(self.take_line());
        }
        lines
    }

    fn take_line(&mut self) -> String {
        let line = String::from_utf8_lossy(&self.partial).trim().to_owned();
        self.partial.clear();
        line
    }
}
