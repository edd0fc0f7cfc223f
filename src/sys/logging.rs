//! The log: syslog, and stderr on a terminal or when there is no syslog. It never waits.

use crate::report::printable;
use crate::time::{Time, ms};
use log::{Level, LevelFilter, Log, Metadata, Record};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::collections::{BTreeMap, VecDeque};
use std::io::{ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use syslog::{Facility, Formatter3164, LogFormat, Severity};

/// The `log` target for lines whose order tells a story. Only an immediate repeat of one is suppressed; any other
/// line is suppressed if it was logged within `REPEAT_WINDOW`.
pub const DECISION: &str = "decision";
const TAG: &str = "leil-uraft";
const REPEAT_WINDOW: Duration = ms(30_000);
const MAX_REMEMBERED: usize = 32;
/// Below `PIPE_BUF`, so that a write to a pipe that has room can't block.
const MAX_LINE_BYTES: usize = 900;
/// How many lines each verb or program may add to the log in one window. Repeats are free.
const MAX_RELAYED_LINES: usize = 100;
const RELAY_WINDOW: Duration = ms(600_000);

static LOG: Mutex<Option<Journal>> = Mutex::new(None);

struct Recent {
    text: String,
    level: Level,
    since: Time,
    repeats: u64,
}

/// What one verb or program has put in the log.
#[derive(Default)]
struct Relayed {
    window_end: Time,
    lines: usize,
    /// What it last printed beside an answer, less any digits, such as a time or a process id.
    extra_line: String,
}

pub struct Journal {
    socket: Option<UnixDatagram>,
    syslog_path: PathBuf,
    on_terminal: bool,
    /// Newest last.
    recent: VecDeque<Recent>,
    /// By verb or program. No input chooses these names, so the map stays small.
    relayed: BTreeMap<String, Relayed>,
    dropped: u64,
}

impl Journal {
    pub fn new(syslog_path: PathBuf, on_terminal: bool) -> Journal {
        let socket = UnixDatagram::unbound().ok().filter(|socket| socket.set_nonblocking(true).is_ok());
        Journal { socket, syslog_path, on_terminal, recent: VecDeque::new(), relayed: BTreeMap::new(), dropped: 0 }
    }

    pub fn record(&mut self, now: Time, level: Level, ordered: bool, text: &str) {
        let text = tidy(text);
        match self.recent.iter().position(|recent| recent.text == text) {
            Some(place) if !ordered || place + 1 == self.recent.len() => {
                self.recent[place].repeats += 1;
                return;
            }
            Some(place) => self.forget(place),
            None if self.recent.len() == MAX_REMEMBERED => self.forget(0),
            None => {}
        }
        self.write(level, &text);
        self.recent.push_back(Recent { text, level, since: now, repeats: 0 });
    }

    /// Records a warning that quotes `name`, a verb or a program, within that name's limit on lines.
    pub fn relay(&mut self, now: Time, name: &str, text: &str) {
        let text = tidy(text);
        if let Some(recent) = self.recent.iter_mut().find(|recent| recent.text == text) {
            recent.repeats += 1;
            return;
        }
        let relayed = self.relayed.entry(name.to_owned()).or_default();
        if now >= relayed.window_end {
            relayed.window_end = now + RELAY_WINDOW;
            relayed.lines = 0;
        }
        relayed.lines = relayed.lines.saturating_add(1);
        if relayed.lines <= MAX_RELAYED_LINES {
            self.record(now, Level::Warn, false, &text);
        } else if relayed.lines == MAX_RELAYED_LINES + 1 {
            let seconds = relayed.window_end.since(now).as_secs();
            let notice = format!("leaving out what {name} prints for {seconds} s, after {MAX_RELAYED_LINES} lines");
            self.record(now, Level::Warn, false, &notice);
        }
    }

    /// Records what `name` printed beside its answer, unless it did so the last time too.
    pub fn extra_line(&mut self, now: Time, name: &str, line: &str) {
        let last = &mut self.relayed.entry(name.to_owned()).or_default().extra_line;
        let without_digits = line.replace(|c: char| c.is_ascii_digit(), "");
        if *last != without_digits {
            *last = without_digits;
            self.relay(now, name, &format!("{name} also printed {line:?}"));
        }
    }

    /// Reports the repeats of lines whose window has ended, and any lines that were lost.
    pub fn flush_repeats(&mut self, now: Time) {
        self.report_dropped();
        while let Some(mut old) = self.recent.pop_front_if(|recent| recent.since + REPEAT_WINDOW <= now) {
            if self.report_repeats(&mut old) && now != Time::NEVER {
                self.recent.push_back(Recent { since: now, ..old });
            }
        }
    }

    fn forget(&mut self, place: usize) {
        if let Some(mut old) = self.recent.remove(place) {
            self.report_repeats(&mut old);
        }
    }

    fn report_repeats(&mut self, recent: &mut Recent) -> bool {
        let repeats = std::mem::take(&mut recent.repeats);
        if repeats > 0 {
            self.write(recent.level, &format!("{} (repeated {repeats} times)", recent.text));
        }
        repeats > 0
    }

    fn report_dropped(&mut self) {
        let dropped = self.dropped;
        if dropped > 0
            && self.deliver(Level::Warn, &format!("{dropped} lines were lost because the log was not being read"))
        {
            self.dropped = 0;
        }
    }

    fn write(&mut self, level: Level, text: &str) {
        self.report_dropped();
        self.dropped += u64::from(!self.deliver(level, text));
    }

    fn deliver(&self, level: Level, text: &str) -> bool {
        let severity = match level {
            Level::Error => Severity::LOG_ERR,
            Level::Warn => Severity::LOG_WARNING,
            _ => Severity::LOG_NOTICE,
        };
        let pid = std::process::id();
        let formatter = Formatter3164 { facility: Facility::LOG_DAEMON, hostname: None, process: TAG.into(), pid };
        let mut datagram = Vec::new();
        let _ = formatter.format(&mut datagram, severity, text);
        // Addressed anew each time, so a restarted log daemon is found again.
        let sent = self
            .socket
            .as_ref()
            .map(|socket| socket.send_to(&datagram, &self.syslog_path).map_err(|error| error.kind()));
        match sent {
            Some(Ok(_)) if !self.on_terminal => true,
            Some(Err(ErrorKind::WouldBlock)) if !self.on_terminal => false,
            _ => write_to_stderr(&format!("{} {TAG}[{pid}]: {text}\n", crate::report::utc(super::unix_time(), true))),
        }
    }
}

fn tidy(text: &str) -> String {
    let mut text = printable(text);
    text.truncate(text.floor_char_boundary(MAX_LINE_BYTES));
    text
}

fn write_to_stderr(line: &str) -> bool {
    let mut stderr = std::io::stderr();
    // Poll instead of setting O_NONBLOCK, which would apply to every other process that writes there.
    let has_room = poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1);
    has_room && stderr.write_all(line.as_bytes()).is_ok()
}

struct Facade;

impl Log for Facade {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == DECISION || metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let text = record.args().to_string();
            with_journal(|journal| journal.record(super::now(), record.level(), record.target() == DECISION, &text));
        }
    }

    fn flush(&self) {
        flush_repeats(Time::NEVER);
    }
}

fn with_journal<T>(action: impl FnOnce(&mut Journal) -> T) -> Option<T> {
    LOG.lock().ok()?.as_mut().map(action)
}

/// Starts the log, or starts it afresh once stderr has been redirected.
pub fn init() {
    if let Ok(mut journal) = LOG.lock() {
        *journal = Some(Journal::new("/dev/log".into(), std::io::stderr().is_terminal()));
    }
    let _ = log::set_logger(&Facade);
    log::set_max_level(LevelFilter::Info);
}

/// Logs a start-up failure, and makes sure that whoever started the program sees it once.
pub fn fatal(text: &str) {
    let has_syslog = |journal: &mut Journal| !journal.on_terminal && journal.syslog_path.exists();
    if with_journal(has_syslog) == Some(true) && std::env::var_os("JOURNAL_STREAM").is_none() {
        for line in text.lines() {
            log::error!("{line}");
        }
    }
    let _ = writeln!(std::io::stderr(), "{TAG}: {text}");
}

/// Passes on lines that `name` wrote to stderr.
pub fn relay(name: &str, lines: &[String]) {
    // No more could be logged, and looking for repeats among thousands takes time.
    for line in lines.iter().filter(|line| !line.is_empty()).take(MAX_RELAYED_LINES + 1) {
        warn_about(name, &format!("{name}: {line}"));
    }
}

/// See [`Journal::relay`].
pub fn warn_about(name: &str, text: &str) {
    with_journal(|journal| journal.relay(super::now(), name, text));
}

/// See [`Journal::extra_line`].
pub fn extra_line(name: &str, line: &str) {
    with_journal(|journal| journal.extra_line(super::now(), name, line));
}

pub fn flush_repeats(now: Time) {
    with_journal(|journal| journal.flush_repeats(now));
}

/// Forgets the counts of repeats and losses, which the parent will report. Returns the descriptor that the log
/// needs kept open.
pub(super) fn after_fork() -> Option<RawFd> {
    with_journal(|journal| {
        journal.recent.clear();
        journal.relayed.clear();
        journal.dropped = 0;
        journal.socket.as_ref().map(AsRawFd::as_raw_fd)
    })?
}
