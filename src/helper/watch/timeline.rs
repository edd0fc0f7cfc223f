//! Which history the copy has, as `watch` follows it, and when a master is to repeat its marker.

use super::disk_watch::HANGING_TIME;
use super::resident::Resident;
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::datadir::marker::Chain;
use crate::helper::datadir::marker_reader::MarkerReader;
use crate::helper::marking;
use crate::helper::output::say;
use crate::helper::server::MetadataServer;
use crate::node::{Server, ServerState};
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The reader answers after this much work, and a probe waits somewhat longer for it.
const SLICE: Duration = ms(20);
const WAIT: Duration = ms(200);
/// Between two looks while the version stands still, and between two tries of a repeat.
const PERIOD: Duration = ms(1000);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Reading {
    #[default]
    Unreadable,
    Unfinished,
    Done {
        chain: Chain,
        lacks_repeat: bool,
    },
}

#[derive(Default)]
pub struct TimelineWatch {
    reader: Resident<Reading>,
    reading: Reading,
    /// What the server had just said when that was read.
    read_for: Option<(ServerState, u64)>,
    repeater: Job<()>,
    repeated_at: Option<Time>,
}

impl TimelineWatch {
    /// Adds the mark to a look at the server. Until that is known, only a master's version is told.
    pub fn update(&mut self, seen: Server, server: &MetadataServer) -> Server {
        self.repeater.result_by(Time::ZERO);
        // During a download the files don't fit together.
        let is_downloading = seen.on_disk && seen.state == ServerState::Shadow;
        let can_mark = server.config.has_known_files() && server.config.password().is_ok();
        let Some(version) = seen.version.filter(|_| can_mark && !is_downloading) else {
            self.reading = Reading::Unreadable;
            self.read_for = None;
            return seen;
        };
        let is_new = self.read_for.replace((seen.state, version)) != Some((seen.state, version));
        if is_new || self.is_unfinished() || !sys::now().is_within(PERIOD, self.reader.asked_at) {
            self.read(&server.data_path, seen.state == ServerState::Master);
        }
        match self.reading {
            Reading::Done { chain, lacks_repeat } if chain.covers(version) => {
                if lacks_repeat {
                    self.repeat(server);
                }
                Server { mark: Some(chain.mark()), ..seen }
            }
            Reading::Unfinished if seen.state.is_shadow() => Server { version: None, busy: true, ..seen },
            _ => seen,
        }
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(self.reading, Reading::Unfinished)
    }

    /// The reader goes on only when it is asked.
    pub fn next_look(&self) -> Time {
        match self.reading {
            Reading::Unfinished if self.reader.is_awaited() => sys::now() + SLICE,
            Reading::Unfinished => Time::ZERO,
            _ => Time::NEVER,
        }
    }

    fn read(&mut self, folder: &DataFolder, is_master: bool) {
        // An answer that has come late may not cover this version.
        self.reader.answer_by(Time::ZERO);
        let mut reader = None;
        self.reader.ask(c"uraft-timeline", folder, is_master.into(), |is_master| {
            read_slice(reader.get_or_insert_with(|| MarkerReader::stored(folder)), folder, is_master == 1)
        });
        let asked_at = self.reader.asked_at;
        self.reading = match self.reader.answer_by(asked_at.unwrap_or(Time::ZERO) + WAIT) {
            Some(reading) => reading,
            None if self.reader.is_awaited() && sys::now().is_within(HANGING_TIME, asked_at) => Reading::Unfinished,
            None => Reading::Unreadable,
        };
    }

    fn repeat(&mut self, server: &MetadataServer) {
        if !sys::now().is_within(PERIOD, self.repeated_at) {
            self.repeated_at = Some(sys::now());
            let _ = self.repeater.start(c"uraft-look", || {
                if let Err(error) = marking::repeat(server) {
                    say(format_args!("cannot repeat the marker in the change log: {error:#}"));
                }
            });
        }
    }
}

fn read_slice(reader: &mut MarkerReader, folder: &DataFolder, is_master: bool) -> Reading {
    let reading = match reader.read_on(folder, sys::now() + SLICE) {
        // The folder has gone from under the server, or is yet to be filled.
        Ok(true) if reader.chain.span.is_none() && !folder.metadata().exists() => Reading::Unreadable,
        Ok(true) => {
            if is_master {
                reader.chain.note_master();
            }
            Reading::Done { chain: reader.chain, lacks_repeat: is_master && reader.lacks_repeat(folder) }
        }
        Ok(false) => Reading::Unfinished,
        Err(_) => Reading::Unreadable,
    };
    reader.store_when_due(folder);
    reading
}
