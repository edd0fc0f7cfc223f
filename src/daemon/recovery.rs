//! Holding clients, and running the helper's `recover` beside its other verbs, for as long as the node asks for either.

use super::reactor::{Reactor, Source};
use super::timers::Timer;
use crate::address::ClientHold;
use crate::helper_output::{RecoveryLine, is_usage, recover_arguments};
use crate::node::{Recovery, RecoveryOrder};
use crate::report::{CANNOT_HOLD, SKIPPED_LATE, count};
use crate::sys::child::{Child, Program};
use crate::sys::logging::{self, DECISION};
use crate::sys::{self, process::Exit};
use crate::time::{Time, ms};
use crate::wire::failovers::{Aftermath, Ids, Mended};
use nix::unistd::Pid;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

const VERB: &str = "recover";
/// Clients wait for the verb, so it must show that it is at work.
const SILENCE_LIMIT: Duration = ms(10_000);
const RETRY_GAP: Duration = ms(10_000);
/// For each run of a verb. It leaves room in the 10,000 lines that the journal takes from a service in 30 s.
const MAX_FILES_LOGGED: u64 = 5000;

#[derive(Default)]
pub struct Holder {
    hold: Option<ClientHold>,
    is_wanted: bool,
    /// At the last try.
    pub has_failed: bool,
}

impl Holder {
    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Finds any trouble before it matters. It also has the kernel load its modules.
    pub fn rehearse(&mut self) {
        self.set(true, &[], 0);
        self.set(false, &[], 0);
    }

    pub fn set(&mut self, is_wanted: bool, ips: &[IpAddr], port: u16) {
        self.is_wanted = is_wanted;
        if !is_wanted {
            // Closing the socket does it too, but takes longer.
            self.hold.take_if(|hold| hold.release().is_err());
            return;
        }
        self.has_failed = self.begin(ips, port).inspect_err(|error| log::warn!("{CANNOT_HOLD}: {error}")).is_err();
    }

    fn begin(&mut self, ips: &[IpAddr], port: u16) -> io::Result<()> {
        let hold = self.hold.take().map_or_else(ClientHold::open, Ok)?;
        self.hold.insert(hold).hold(ips, port)
    }
}

/// Logs what one run of a verb has skipped and mended, and keeps it for the history.
#[derive(Default)]
pub struct Tally {
    files: u64,
    /// A failure has let clients in first, so the history counts no id as skipped.
    is_late: bool,
    /// Which failover and node it is about is left to the history.
    pub news: Option<Aftermath>,
}

impl Tally {
    pub fn add(&mut self, line: RecoveryLine) {
        match line {
            RecoveryLine::Step(_) => {}
            RecoveryLine::Skipped(ids) => {
                log::info!(target: DECISION, "skipped {} inode numbers and {} session ids", ids.inodes, ids.sessions);
                if self.is_late {
                    log::warn!("{SKIPPED_LATE}");
                }
                self.news.get_or_insert_default().skipped = Some(if self.is_late { Ids::default() } else { ids });
            }
            RecoveryLine::Used(ids) => self.news.get_or_insert_default().used = Some(ids),
            RecoveryLine::MendedFile(file) => {
                self.files += 1;
                if self.files <= MAX_FILES_LOGGED {
                    log::info!(target: DECISION, "mended inode {file}");
                } else if self.files == MAX_FILES_LOGGED + 1 {
                    log::info!(target: DECISION, "after {MAX_FILES_LOGGED} mended files, only their list names the rest");
                }
            }
            RecoveryLine::Mended { files, list } => {
                log::info!(target: DECISION, "mended {}, as listed in {list}", count(files, "file"));
                self.news.get_or_insert_default().mended = vec![Mended { files, node: String::new(), list }];
            }
        }
    }
}

#[derive(Default)]
pub struct Recoverer {
    running: Option<(RecoveryOrder, Child)>,
    next_try: Time,
    /// For the node. `None` is the end.
    pub steps: Vec<Option<Recovery>>,
    pub tally: Tally,
}

impl Recoverer {
    pub fn follow(&mut self, reactor: &mut Reactor, helper: &Program, order: Option<RecoveryOrder>) {
        let is_outdated = |running: &RecoveryOrder| order.is_none_or(|order| order.timeline != running.timeline);
        if let Some((_, child)) = self.running.take_if(|(running, _)| is_outdated(running)) {
            child.kill_group();
        }
        let Some(order) = order else { return self.next_try = Time::ZERO };
        self.tally.is_late = self.next_try != Time::ZERO;
        if self.running.is_some() || sys::now() < self.next_try {
            return;
        }
        let mut command = helper.command(&[VERB]);
        command.args(recover_arguments(&order));
        match Child::spawn_without_input(command, None) {
            Ok(child) => {
                reactor.watch_output(&child, Source::Recovery);
                reactor.timers.set(Timer::Recovery, sys::now() + SILENCE_LIMIT);
                self.running = Some((order, child));
                self.tally.files = 0;
            }
            Err(error) => self.fail(reactor, &format!("it cannot be started: {error}")),
        }
    }

    pub fn read(&mut self, reactor: &mut Reactor, ended: bool) {
        let Some((_, child)) = &mut self.running else { return };
        let (lines, errors) = (child.output.read(ended), child.errors.read(ended));
        if lines.iter().chain(&errors).any(|line| is_usage(line)) {
            child.kill_group();
            self.running = None;
            return self.steps.push(None);
        }
        logging::relay(VERB, &errors);
        for line in lines.iter().filter_map(|line| RecoveryLine::parse(line)) {
            if let RecoveryLine::Step(step) = line {
                let limit = if step == Recovery::SkippingIds { sys::now() + SILENCE_LIMIT } else { Time::NEVER };
                reactor.timers.set(Timer::Recovery, limit);
                self.steps.push(Some(step));
            }
            self.tally.add(line);
        }
    }

    /// The timer also wakes the loop for the next try.
    pub fn timer_expired(&mut self, reactor: &mut Reactor) {
        if let Some((_, child)) = self.running.take() {
            child.kill_group();
            self.fail(reactor, &format!("it has said nothing for {} s", SILENCE_LIMIT.as_secs()));
        }
    }

    pub fn child_ended(&mut self, reactor: &mut Reactor, pid: Pid, exit: Exit) {
        if self.running.as_ref().is_some_and(|(_, child)| child.pid == pid) {
            self.read(reactor, true);
        }
        match (self.running.take_if(|(_, child)| child.pid == pid), exit) {
            (None, _) => {}
            // The verb is optional, and 2 is the status for an unknown one.
            (_, Exit::Status(0 | 2)) => self.steps.push(None),
            (_, exit) => self.fail(reactor, &exit.to_string()),
        }
    }

    fn fail(&mut self, reactor: &mut Reactor, why: &str) {
        log::error!("{VERB} failed: {why}");
        self.next_try = sys::now() + RETRY_GAP;
        reactor.timers.set(Timer::Recovery, self.next_try);
        self.steps.push(Some(Recovery::Failed));
    }
}
