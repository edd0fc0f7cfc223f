//! When `watch` looks at the server's settings.

use super::poller::{Pace, Poller};
use crate::config::Config;
use crate::helper::server::MetadataServer;
use crate::helper::settings::{Look, changed_at};
use crate::node::{Server, ServerState, Settings};
use crate::sys;
use crate::time::ms;
use nix::unistd::Pid;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::time::SystemTime;

/// These looks go along with the probes. Only they show a reload, a new mount, or an edit in another folder.
const PACE: Pace = Pace { shortest: ms(900), longest: ms(10_000), divisor: 10 };

/// A change in any of this calls for a look at once.
#[derive(PartialEq)]
struct Occasion {
    state: ServerState,
    process: Option<Pid>,
    release: Option<[u16; 3]>,
    files: [Option<SystemTime>; 2],
}

#[derive(Default)]
pub struct SettingsWatch {
    poller: Poller<Look>,
    latest: Option<Look>,
    occasion: Option<Occasion>,
}

impl SettingsWatch {
    /// Becomes readable when a look has ended.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.poller.source()
    }

    pub fn take_change(&mut self) -> Option<Settings> {
        let look = self.poller.take()?;
        let settings = look.settings;
        self.latest.replace(look).is_none_or(|before| before.settings != settings).then_some(settings)
    }

    pub fn refused_ip(&self) -> Option<IpAddr> {
        self.latest.as_ref()?.refused_ip
    }

    pub fn look_when_due(&mut self, config: &Config, seen: &Server, process: Option<Pid>, server: &MetadataServer) {
        let own_file = &server.config.path;
        // Any other folder may be on a disk that hangs.
        let exports = self.latest.as_ref().and_then(|look| look.exports_file.as_ref());
        let exports = exports.filter(|file| file.parent() == own_file.parent());
        let files = [changed_at(own_file), exports.and_then(|file| changed_at(file))];
        let occasion = Some(Occasion { state: seen.state, process, release: seen.software, files });
        if self.occasion != occasion && self.source().is_none() {
            self.occasion = occasion;
            self.poller.reset();
        }
        if sys::now() >= self.poller.due(PACE) {
            self.poller.start(|| {
                let server = MetadataServer::new(config).ok()?;
                Some(self.latest.clone().unwrap_or_default().next(&server, seen.state, process, seen.software))
            });
        }
    }
}
