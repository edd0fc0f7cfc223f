//! How many of the master's mounts a shadow doesn't know, as `watch` follows it.

use super::poller::{Pace, Poller};
use crate::helper::datadir::sessions::Record;
use crate::helper::process::procfs;
use crate::helper::protocol::admin::Admin;
use crate::helper::server::MetadataServer;
use crate::node::{Server, ServerState};
use crate::sys;
use crate::time::{Time, ms};
use nix::unistd::Pid;
use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A server that is this old has its record, if it ever gets one.
const RECORD_TIME: Duration = ms(3000);
const ANSWER_TIME: Duration = ms(2000);
/// A new mount is a change, so there is little need to look while the version stands still.
const PACE: Pace = Pace { shortest: ms(1000), longest: ms(30_000), divisor: 1 };
/// An unmount leaves the version as it is, and may end the need for a refresh.
const PACE_WHILE_UNKNOWN: Pace = Pace { longest: ms(5000), ..PACE };

#[derive(Default)]
pub struct SessionWatch {
    poller: Poller<u32>,
    /// The shadow's process while it has metadata loaded.
    shadow: Option<Pid>,
    last_seen: Server,
    unknown: Option<u32>,
}

impl SessionWatch {
    /// Takes in a look at the server, and returns how many of the master's mounts it doesn't know as a shadow.
    /// The count outlasts the master, since that is when a successor is chosen by it.
    pub fn update(&mut self, server: Server, process: Option<Pid>) -> Option<u32> {
        let is_shadow = matches!(server.state, ServerState::Shadow | ServerState::Disconnected) && !server.on_disk;
        let shadow = process.filter(|_| is_shadow);
        if server.state != ServerState::Silent && self.shadow != shadow {
            self.shadow = shadow;
            self.unknown = None;
            self.poller.reset();
        }
        if std::mem::replace(&mut self.last_seen, server) != server {
            self.poller.note_change();
        }
        self.unknown = self.poller.take().or(self.unknown);
        self.unknown.filter(|_| is_shadow)
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.poller.source()
    }

    /// Starts a look for a connected shadow if one is due, and returns when the next is.
    pub fn look_when_due(&mut self, server: &MetadataServer) -> Time {
        let Some(shadow) = self.shadow else { return Time::NEVER };
        let pace = if self.unknown > Some(0) { PACE_WHILE_UNKNOWN } else { PACE };
        if self.poller.due(pace) <= sys::now() {
            self.poller.start(|| count_unknown(server, shadow));
        }
        self.poller.due(pace)
    }
}

fn count_unknown(server: &MetadataServer, shadow: Pid) -> Option<u32> {
    // Only a start by a helper leaves a record, and only once the server listens. No other shadow is known to know any.
    let has_no_record = || server.config.has_known_files() && procfs::age(shadow) > Some(RECORD_TIME);
    let known = Record::known_by(&server.data_path, shadow).or_else(|| has_no_record().then(BTreeSet::new))?;
    let mounts = Admin::connect(server.master_address().ok()?, ANSWER_TIME).ok()?.mounts().ok()?;
    Some(BTreeSet::from_iter(mounts).difference(&known).count() as u32)
}
