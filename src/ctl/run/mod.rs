//! `run -- COMMAND`.
//!
//! The command has a guard of its own, armed with the daemon's lease. So it ends on time whether
//! the daemon or this process is killed or frozen, and whichever user it runs as.

mod failures;

use super::client::Client;
use super::outcome::{Failure, Outcome};
use super::target::Source;
use crate::config::Config;
use crate::control::{Request, Response};
use crate::guard::{Guard, GuardConfig, Order, Report};
use crate::node::{Jobs, Kind, Lease};
use crate::sys;
use crate::sys::child::launch;
use crate::sys::process::{Exit, reap};
use crate::time::{Time, ms};
use anyhow::Context;
use failures::Failures;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

const RECONNECT_PERIOD: Duration = ms(250);
/// How long the command gets to exit after SIGTERM or SIGINT, provided that the lease lasts.
const EXIT_GRACE: Duration = ms(10_000);

struct Runner<'a> {
    program: &'a [OsString],
    socket: PathBuf,
    daemon: Option<Client>,
    lease: Option<Lease>,
    /// The master is about to move.
    wind_down: bool,
    job: Option<Job>,
    failures: Failures,
    has_lost_lease: bool,
    /// The command has failed, and no other node was there to take it over.
    gave_up: bool,
    /// The command has exited with 0 by itself.
    finished: bool,
    /// What the daemon was last told.
    reported: Jobs,
    /// A stop that the daemon wants confirmed.
    unconfirmed_stop: Option<u64>,
    /// Once this process is to end: its exit status, and when to stop waiting for the command.
    ending: Option<(ExitCode, Time)>,
}

struct Job {
    group: Pid,
    guard: Guard,
    started: Time,
    /// It has had SIGTERM, because the master is about to move.
    asked_to_end: bool,
    fencing: bool,
}

fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "leil-uraftctl: {text}");
}

pub fn run(config: &Config, program: &[OsString]) -> Outcome {
    if config.kind() == Kind::Elector {
        return Err("this node is an elector, so it is never master, and the command would never run"
            .to_owned()
            .into());
    }
    let handled = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGCHLD]);
    let signals = handled
        .thread_block()
        .and_then(|()| SignalFd::with_flags(&handled, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK));
    let signals = signals.context("cannot handle signals")?;
    // The group counts as gone only once its orphans are reaped.
    nix::sys::prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
    let mut runner = Runner {
        program,
        socket: config.settings.control_socket(),
        daemon: None,
        lease: None,
        wind_down: false,
        job: None,
        failures: Failures::default(),
        has_lost_lease: false,
        gave_up: false,
        finished: false,
        reported: Jobs::default(),
        unconfirmed_stop: None,
        ending: None,
    };
    let mut announced_wait = false;
    loop {
        if runner.daemon.is_none() && runner.ending.is_none() {
            match Client::connect(&runner.socket).and_then(|mut daemon| daemon.send(&Request::Run).map(|()| daemon)) {
                Ok(daemon) => {
                    runner.daemon = Some(daemon);
                    runner.reported = Jobs::default();
                    announced_wait = false;
                }
                Err(Failure::NoDaemon(_)) if std::mem::replace(&mut announced_wait, true) => {}
                Err(Failure::NoDaemon(why)) => tell(&format!("waiting: {why}")),
                Err(failure) => return Err(failure),
            }
        }
        runner.sleep(&signals);
        runner.read_from_daemon()?;
        runner.handle_signals(&signals);
        runner.advance()?;
        if let (Some((status, _)), None) = (runner.ending, &runner.job) {
            return Ok(status);
        }
    }
}

impl Runner<'_> {
    fn sleep(&self, signals: &SignalFd) {
        let sources = [
            Some(signals.as_fd()),
            self.daemon.as_ref().map(AsFd::as_fd),
            self.job.as_ref().map(|job| job.guard.as_fd()),
        ];
        // The lease is watched here too, for the case that the guard is the one that froze.
        let lease_end = self.lease.filter(|_| self.job.is_some()).map(|lease| lease.until + lease.fence / 2);
        let wake = lease_end.filter(|&end| end > sys::now()).unwrap_or(Time::NEVER).min(sys::now() + RECONNECT_PERIOD);
        sys::wait_readable(&sources.into_iter().flatten().collect::<Vec<_>>(), wake);
    }

    fn read_from_daemon(&mut self) -> Result<(), Failure> {
        while let Some(daemon) = &mut self.daemon {
            match daemon.receive(Time::ZERO) {
                Ok(None) => break,
                Ok(Some(Response::Lease { until, fence, wind_down })) => {
                    self.lease = Some(Lease { until, fence });
                    self.wind_down = wind_down;
                    // This node leads again in spite of the command's failures, so the command gets a fresh start.
                    if std::mem::take(&mut self.has_lost_lease) {
                        self.failures = Failures::default();
                    }
                }
                Ok(Some(Response::Stop { id })) => {
                    self.unconfirmed_stop = Some(id);
                    self.has_lost_lease = true;
                    self.revoke();
                }
                Ok(Some(_)) => {}
                Err(Failure::NoDaemon(_)) => {
                    self.daemon = None;
                    self.has_lost_lease = true;
                    self.unconfirmed_stop = None;
                    self.revoke();
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    /// Ends the lease now.
    fn revoke(&mut self) {
        self.lease = self.lease.map(|lease| Lease { until: lease.until.min(sys::now()), ..lease });
        if let Some(job) = &mut self.job {
            job.fence();
        }
    }

    fn handle_signals(&mut self, signals: &SignalFd) {
        while let Ok(Some(info)) = signals.read_signal() {
            let Ok(signal @ (Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP)) =
                Signal::try_from(info.ssi_signo as i32)
            else {
                continue;
            };
            if let Some(job) = &self.job {
                let _ = killpg(job.group, signal);
            }
            if signal != Signal::SIGHUP {
                self.ending.get_or_insert((ExitCode::SUCCESS, sys::now() + EXIT_GRACE));
            }
        }
        while let Some((pid, exit)) = reap() {
            self.child_ended(pid, exit);
        }
    }

    fn child_ended(&mut self, pid: Pid, exit: Exit) {
        let Some(job) = &mut self.job else { return };
        if pid == job.guard.pid {
            tell(&format!("the uraft-guard process that watches the command has ended ({exit}); killing the command"));
            self.end_job();
        } else if pid == job.group {
            // The guard may have killed it, and SIGCHLD comes before the guard's report. That is not the command
            // ending by itself.
            let by_itself = !job.fencing && !job.asked_to_end && job.guard.is_holding() && self.ending.is_none();
            job.fence();
            if by_itself {
                self.command_ended(exit);
            }
        }
    }

    fn command_ended(&mut self, exit: Exit) {
        let pause = self.failures.note_failure(sys::now());
        if exit.succeeded() || !self.runs_elsewhere() {
            self.finished = exit.succeeded();
            self.gave_up = !self.finished;
            tell(&format!("the command has ended: {exit}"));
            self.ending = Some((ExitCode::from(exit.code()), sys::now()));
        } else {
            let next = if self.failures.keeps_failing() { "unless another node takes it over" } else { "" };
            tell(
                format!("the command has failed: {exit}; starting it again in {} ms {next}", pause.as_millis())
                    .trim_end(),
            );
        }
    }

    /// Over a connection of its own, since the other carries the leases.
    fn runs_elsewhere(&self) -> bool {
        Client::connect(&self.socket)
            .and_then(|mut daemon| daemon.status())
            .is_ok_and(|status| status.nodes.iter().enumerate().any(|(id, node)| id != status.id && node.has_jobs))
    }

    fn advance(&mut self) -> Result<(), Failure> {
        let now = sys::now();
        if let Some(job) = &mut self.job {
            self.failures.note_running(now, job.started);
            if self.wind_down && !job.fencing && !std::mem::replace(&mut job.asked_to_end, true) {
                tell("the master is about to move; asking the command to end");
                let _ = killpg(job.group, Signal::SIGTERM);
            }
            // A guard whose lease ran out has begun to fence, whatever renewals come after.
            if !job.guard.is_holding() || self.ending.is_some_and(|(_, deadline)| now >= deadline) {
                job.fence();
            }
            job.guard.set_lease(self.lease.filter(|_| !job.fencing));
            let fenced =
                std::iter::from_fn(|| job.guard.next_report()).any(|report| matches!(report, Report::Fenced { .. }));
            if fenced || self.lease.is_none_or(|lease| now >= lease.until + lease.fence / 2) {
                self.end_job();
            }
        }
        if self.job.is_none()
            && let (Some(id), Some(daemon)) = (self.unconfirmed_stop.take(), &mut self.daemon)
        {
            let _ = daemon.send(&Request::Stopped { id });
        }
        let may_start = self.job.is_none() && self.ending.is_none() && !self.wind_down && self.failures.may_start(now);
        let start = self.lease.filter(|lease| now < lease.until && may_start);
        // The daemon hears of a start first, or a move just then would not give the command time to end.
        let failing = self.gave_up || (self.failures.keeps_failing() && self.ending.is_none());
        let job = Jobs { running: self.job.is_some() || start.is_some(), failing, finished: self.finished };
        if let Some(daemon) = self.daemon.as_mut().filter(|_| job != self.reported) {
            self.reported = job;
            let _ = daemon.send(&Request::Job(job));
        }
        if let Some(lease) = start {
            self.job = Some(Job::start(self.program, lease).context("cannot start the command")?);
        }
        Ok(())
    }

    fn end_job(&mut self) {
        let Some(job) = self.job.take() else { return };
        let deadline = sys::now() + RECONNECT_PERIOD;
        while killpg(job.group, Signal::SIGKILL).is_ok() && sys::now() < deadline {
            while reap().is_some() {}
            std::thread::sleep(Duration::from_micros(200));
        }
        job.guard.kill();
        tell("the command is stopped");
    }
}

impl Job {
    fn start(program: &[OsString], lease: Lease) -> std::io::Result<Job> {
        let config = GuardConfig { terminates_gently: true, ..GuardConfig::default() };
        let guard = Guard::start(&config, Some(lease), lease.fence, &[Order::Hold { generation: 1 }])?;
        let mut command = Command::new(&program[0]);
        command.args(&program[1..]);
        if std::io::stdin().is_terminal() {
            // Reading the terminal from another process group would stop the command.
            command.stdin(Stdio::null());
        }
        tell("this node is master; starting the command");
        Ok(Job {
            group: launch(command, None, Some(&guard))?,
            guard,
            started: sys::now(),
            asked_to_end: false,
            fencing: false,
        })
    }

    fn fence(&mut self) {
        self.fencing = true;
        self.guard.set_lease(None);
    }
}
