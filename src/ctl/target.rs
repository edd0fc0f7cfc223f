//! The daemon that a command looks at: this host's, or the one that `--host` names.

use super::client::{ANSWER_TIME, Client, POLL_PERIOD};
use super::outcome::Failure;
use super::remote;
use crate::config::Endpoint;
use crate::control::{Request, Response};
use crate::report::{History, Snapshot};
use crate::sys;
use crate::time::ms;
use std::path::PathBuf;
use std::time::Duration;

pub const START_TIME: Duration = ms(5000);

pub enum Target {
    /// The control socket.
    Local(PathBuf),
    Remote(Endpoint),
}

impl Target {
    pub fn history(&self) -> Result<History, Failure> {
        match self {
            Target::Remote(host) => remote::get(host, "/history", ANSWER_TIME),
            Target::Local(socket) => match Client::connect(socket)?.ask(&Request::History)? {
                Response::History(history) => Ok(history),
                _ => Err("the daemon answered with something else than its history".to_owned().into()),
            },
        }
    }
}

impl Source for Target {
    fn status(&mut self) -> Result<Snapshot, Failure> {
        match self {
            Target::Local(socket) => Client::connect(socket)?.status(),
            Target::Remote(host) => remote::status(host, ANSWER_TIME),
        }
    }
}

/// Where snapshots come from.
pub trait Source: Sized {
    fn status(&mut self) -> Result<Snapshot, Failure>;

    /// The first snapshot that `wanted` accepts, or else the last one within `limit`.
    fn await_status(
        &mut self,
        limit: Duration,
        wanted: impl Fn(&Snapshot) -> bool,
    ) -> Result<Result<Snapshot, Snapshot>, Failure> {
        let deadline = sys::now() + limit;
        loop {
            let snapshot = self.status()?;
            if wanted(&snapshot) {
                return Ok(Ok(snapshot));
            } else if sys::now() >= deadline {
                return Ok(Err(snapshot));
            }
            std::thread::sleep(POLL_PERIOD);
        }
    }

    /// Gives a daemon that has just started the moment that it needs to find the master.
    fn once_started(mut self) -> Result<Self, Failure> {
        self.await_status(START_TIME, |now| !now.starting).map(|_| self)
    }
}
