//! What the running server has in place of its own file, which may have been edited and not reloaded.

use super::{Digests, changed_at, is_newer_than, own_file};
use crate::helper::master_config::MasterConfig;
use crate::helper::server::MetadataServer;
use crate::sys;
use crate::time::{Time, ms};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

/// A master gathers the settings of all its clients for the answer, and logs each wrong password. So while a reload
/// is awaited, the gap between two questions is a share of the time since the edit.
const GAP_DIVISOR: u32 = 10;
const LONGEST_GAP: Duration = ms(60_000);
/// An earlier release can crash on the question.
const FIRST_SAFE_RELEASE: [u16; 3] = [5, 0, 0];

#[derive(Clone, Serialize, Deserialize)]
pub struct Running {
    process: i32,
    /// When the file had last changed.
    file: Option<SystemTime>,
    release: Option<[u16; 3]>,
    first_asked_at: Time,
    asked_at: Time,
    pub accepts_password: bool,
    /// `None` if it can't be asked, or has no need to be.
    pub digests: Option<Digests>,
}

impl Running {
    /// Asks the server, unless `known` still holds. `filed` is from its file.
    pub fn update(
        known: Option<Running>,
        server: &MetadataServer,
        process: Pid,
        release: Option<[u16; 3]>,
        filed: &Digests,
    ) -> Option<Running> {
        let (now, file) = (sys::now(), changed_at(&server.config.path));
        let known = known.filter(|known| known.process == process.as_raw());
        let current = known.as_ref().filter(|known| (known.file, known.release) == (file, release));
        if current.is_some_and(|current| current.agrees_with(filed) || !current.is_due(now)) {
            return known;
        }
        let mut running = Running {
            process: process.as_raw(),
            file,
            release,
            first_asked_at: current.map_or(now, |current| current.first_asked_at),
            asked_at: now,
            accepts_password: false,
            digests: known.as_ref().and_then(|known| known.digests.clone()),
        };
        running.ask(server, process).map_or(known, |()| Some(running))
    }

    fn agrees_with(&self, filed: &Digests) -> bool {
        self.accepts_password && self.digests.as_ref().is_none_or(|digests| digests == filed)
    }

    fn is_due(&self, now: Time) -> bool {
        now.since(self.asked_at) >= (now.since(self.first_asked_at) / GAP_DIVISOR).min(LONGEST_GAP)
    }

    fn ask(&mut self, server: &MetadataServer, process: Pid) -> io::Result<()> {
        let Ok(password) = server.config.password() else { return Ok(()) };
        let mut admin = server.connect().map_err(io::Error::other)?;
        match admin.log_in(password) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            outcome => outcome?,
        }
        self.accepts_password = true;
        self.digests = None;
        if self.release >= Some(FIRST_SAFE_RELEASE) && is_newer_than(&server.config.path, process) {
            self.digests =
                Some(own_file(&MasterConfig::new(server.config.path.clone(), admin.own_settings()?), server));
        }
        Ok(())
    }
}
