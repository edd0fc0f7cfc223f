//! The version on disk of a server that has nothing loaded, as `watch` follows it.
//!
//! A shadow may find its master while the version is worked out, and the master's changes then go into its log. So a
//! version counts only at the next look, if the files are still the same.

use crate::helper::datadir::disk::{self, Fingerprint};
use crate::helper::process::version_query::VersionQuery;
use crate::helper::server::MetadataServer;
use crate::sys;
use crate::time::ms;
use anyhow::Result;
use std::time::Duration;

/// How long a look waits for the restore tool, and how soon the next follows while there is no version.
pub const WAIT: Duration = ms(50);

#[derive(Default)]
pub struct OnDisk {
    known: Option<(Fingerprint, u64)>,
    query: Option<(Fingerprint, VersionQuery)>,
    /// From the last look, and so still reported while a hanging disk prevents the next.
    latest: Option<u64>,
    is_pending: bool,
}

impl OnDisk {
    pub fn look(&mut self, server: &MetadataServer) -> Result<()> {
        if !server.config.has_known_files() {
            self.cancel();
            return Ok(());
        }
        let files = disk::fingerprint(&server.data_path);
        self.latest = self.known.filter(|(known, _)| *known == files).map(|(_, version)| version);
        self.is_pending = false;
        if self.query.is_none() && self.latest.is_none() {
            self.query = Some((files, server.query_disk()?));
        }
        if let Some((files, query)) = self.query.take_if(|(_, query)| query.is_ready_by(sys::now() + WAIT)) {
            self.known = Some((files, query.finish()?));
        }
        self.is_pending = self.latest.is_none();
        Ok(())
    }

    /// `None` while it is being worked out.
    pub fn version(&self) -> Option<u64> {
        self.latest
    }

    /// For another process, which may have other files.
    pub fn forget(&mut self) {
        self.latest = None;
        self.is_pending = false;
    }

    /// For a server that has loaded.
    pub fn cancel(&mut self) {
        self.forget();
        self.query = None;
    }

    pub fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub fn is_reading(&mut self) -> bool {
        self.query.as_mut().is_some_and(|(_, query)| query.is_reading())
    }
}
