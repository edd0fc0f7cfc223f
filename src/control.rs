//! The control socket's protocol: one JSON value per line, in each direction.

use crate::node::{AdminRequest, FlagChange, Jobs, NodeId, Progress};
use crate::report::{EventLine, History, Snapshot};
use crate::time::Time;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Status,
    History,
    /// Subscribes to [`Response::Event`].
    Events,
    ChangeFlags(FlagChange),
    /// A task for the node `executor`. The client polls by sending it again with the same `id`, which starts it
    /// only once.
    Admin {
        executor: NodeId,
        id: u64,
        request: AdminRequest,
    },
    /// Does nothing, but is answered with [`Response::Refused`] if this node can tell that the task would be.
    Foresee(AdminRequest),
    /// Subscribes to [`Response::Lease`] and [`Response::Stop`].
    Run,
    /// From a client of [`Request::Run`], at each change.
    Job(Jobs),
    Stopped {
        id: u64,
    },
}

impl Request {
    pub fn is_read_only(&self) -> bool {
        matches!(self, Request::Status | Request::History | Request::Events)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Response {
    Status(Box<Snapshot>),
    History(History),
    Event(EventLine),
    Progress(Option<Progress>),
    /// A command may run until this time on `CLOCK_BOOTTIME`, and must be gone `fence` later.
    Lease {
        until: Time,
        fence: Duration,
        /// It is to end in its own time, since the master is about to move.
        wind_down: bool,
    },
    /// Stop the command, and answer with [`Request::Stopped`]. No other node may lead until then, or until the last
    /// lease and its fence time are over.
    Stop {
        id: u64,
    },
    Refused(String),
}

pub fn line(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(value).unwrap_or_default();
    bytes.push(b'\n');
    bytes
}
