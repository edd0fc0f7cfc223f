//! Signalling the server, and waiting for it to stop.

use super::dumps::Dumpers;
use super::procfs;
use crate::generations::ALL;
use crate::helper::datadir::space;
use crate::helper::output::say;
use crate::helper::protocol::admin::Admin;
use crate::helper::server::MetadataServer;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::ErrorKind;
use std::time::Duration;

const CONNECT_TIME: Duration = ms(100);
/// A stop that takes longer is explained.
const QUIET_WAIT: Duration = ms(2000);
/// The server sleeps this long after a dump that didn't fit.
const DUMP_RETRY_PERIOD: Duration = ms(10_000);

/// Between two looks at something that may take a moment or an hour.
pub fn pause_since(started: Time) {
    std::thread::sleep((sys::now().since(started) / 32).clamp(Duration::from_micros(500), ms(100)));
}

impl MetadataServer {
    fn signal(&self, signal: Signal) -> Result<()> {
        match self.process()? {
            Some(pid) if pid.as_raw() == 0 => {
                bail!("the server runs in another PID namespace, so it cannot be signalled from here")
            }
            Some(pid) => match kill(pid, signal) {
                Err(nix::errno::Errno::ESRCH) => Ok(()),
                result => result.context(format!("cannot signal the server, process {pid}")),
            },
            None => Ok(()),
        }
    }

    pub fn reload(&self) -> Result<()> {
        self.process()?.context("the server is not running")?;
        self.signal(Signal::SIGHUP)
    }

    /// The process may outlast this, but will acknowledge nothing more.
    pub fn kill(&self) -> Result<()> {
        self.signal(Signal::SIGKILL)
    }

    /// Also stops a server that someone else starts meanwhile.
    pub fn stop(&self) -> Result<()> {
        // Called for the note that it leaves: once the server has gone, nothing shows that its folder went first.
        self.has_lost_its_folder();
        while let Some(pid) = self.await_leftovers()? {
            self.signal(Signal::SIGTERM)?;
            self.await_exit_or(pid, || false)?;
        }
        Ok(())
    }

    /// Waits until nothing is left of an earlier server, or else returns the one that runs.
    pub fn await_leftovers(&self) -> Result<Option<Pid>> {
        let started = sys::now();
        let mut has_explained = false;
        let mut dumpers = Dumpers::default();
        loop {
            let process = self.process()?;
            if process.is_some() || !(dumpers.tend(self, None) || self.has_left_a_child()) {
                return Ok(process);
            }
            if sys::now().since(started) >= QUIET_WAIT && !std::mem::replace(&mut has_explained, true) {
                say("waiting for a child of the stopped server to finish its dump");
            }
            pause_since(started);
        }
    }

    /// A child that writes a dump can outlive the server. It holds the ports until it has freed its memory, so that
    /// no other server can start.
    fn has_left_a_child(&self) -> bool {
        let is_listening = |address| {
            let connected = Admin::connect(address, CONNECT_TIME);
            connected.err().is_none_or(|error| error.kind() == ErrorKind::TimedOut)
        };
        // `quick-stop` takes the one port from it, and `send-changes` the other.
        [self.address(), self.config.replication_address()].into_iter().flatten().any(is_listening)
            && procfs::may_run_in(
                &self.data_path,
                ALL.map(|generation| [generation.server, generation.restore_tool]).as_flattened(),
            )
    }

    /// A dump may take any time. Only a server that does nothing at all is killed, which loses
    /// nothing if its change log is on disk. On a full disk it may not be.
    pub fn await_exit_or(&self, pid: Pid, mut is_enough: impl FnMut() -> bool) -> Result<()> {
        let started = sys::now();
        let mut last_activity = None;
        let mut active_at = started;
        let mut explained = Vec::new();
        let mut dumpers = Dumpers::default();
        while self.process()? == Some(pid) && !is_enough() {
            dumpers.tend(self, Some(pid));
            let now = sys::now();
            let activity = procfs::cpu_ticks_unless_in_io(pid);
            if !space::has_room_for_dump(&self.data_path) {
                active_at = now + DUMP_RETRY_PERIOD;
            } else if activity.is_none() || activity != last_activity {
                last_activity = activity;
                active_at = active_at.max(now);
            } else if self.hang_timeout.is_some_and(|timeout| now.since(active_at) >= timeout) {
                say("the server has done nothing for URAFT_HANG_TIMEOUT; killing it");
                self.signal(Signal::SIGKILL)?;
                active_at = now;
            }
            if now.since(started) >= QUIET_WAIT
                && let cause = self.cause_of_slow_stop()
                && !explained.contains(&cause)
            {
                say(format_args!("waiting for the server, process {pid}, to stop: {cause}"));
                explained.push(cause);
            }
            pause_since(started);
        }
        Ok(())
    }

    fn cause_of_slow_stop(&self) -> String {
        let folder = self.data_path.display();
        if !space::has_room_for_dump(&self.data_path) {
            format!("{folder} is full or read-only, and the server keeps trying to write its metadata; make room there")
        } else if self.data_path.draft().exists() {
            format!("it is writing its metadata in {folder}")
        } else {
            "it is closing connections, about to retry its dump, freeing memory, or stuck".to_owned()
        }
    }
}
