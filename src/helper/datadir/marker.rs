//! The marker: a line in the change log by which a copy says which history it has.
//!
//! A new master logs an *opening* marker before it has the address, which names its timeline and the one before. It
//! logs a *repeat* in each new log, so that every download has a marker. A shadow attaches to a master by number alone,
//! so one that has gone over from another history shows as a break in that chain.
//!
//! To the server a marker is the release of a lock that nobody holds, which it logs and replicates and which changes
//! nothing.

use super::changelog::Change;
use crate::helper::protocol::admin::Unlock;
use crate::node::{Mark, Timeline};
use serde::{Deserialize, Serialize};

/// Every marker has this, and so has any other range lock on the root folder.
pub const SIGN: &[u8] = b"|FLCK(1,1,";
/// The server gives out session ids from 1 up, so no client's lock can pass for a marker.
const SESSION: u32 = 0xffff_4d4b;
/// In the place of a parent's tag.
const NO_PARENT: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub timeline: Timeline,
    /// The tag of the marker before it, which for a repeat is its own.
    parent: u32,
    /// The number of the opening marker's line.
    began: u64,
}

impl Marker {
    pub fn opening(timeline: Timeline, parent: Option<Marker>) -> Marker {
        Marker { timeline, parent: parent.map_or(NO_PARENT, |parent| parent.timeline.tag), began: 0 }
    }

    pub fn repeat(self) -> Marker {
        Marker { parent: self.timeline.tag, ..self }
    }

    fn is_repeat(self) -> bool {
        self.parent == self.timeline.tag
    }

    /// The term is counted down from the highest offset, so that the range ends after it starts.
    pub fn as_unlock(self) -> Unlock {
        let owner = u64::from(self.timeline.tag) << 32 | u64::from(self.parent);
        Unlock { session: SESSION, owner, start: self.began, end: !self.timeline.term }
    }

    pub fn parse(change: &Change) -> Option<Marker> {
        let Unlock { owner, start, end, .. } = change.root_unlock().filter(|unlock| unlock.session == SESSION)?;
        let timeline = Timeline { term: !end, tag: (owner >> 32) as u32 };
        let marker = Marker { timeline, parent: owner as u32, began: start };
        Some(if marker.is_repeat() { marker } else { Marker { began: change.number, ..marker } })
    }
}

/// What the lines that have been read so far say.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Chain {
    /// The numbers of the first line, and of the one that comes next.
    pub span: Option<(u64, u64)>,
    pub last: Option<Marker>,
    pub is_spliced: bool,
}

impl Chain {
    /// Call when `span` includes its line.
    pub fn add(&mut self, marker: Marker) {
        self.is_spliced |= match self.last {
            Some(last) => marker.parent != last.timeline.tag,
            // The first is taken at its word, unless its opening should have come before it.
            None => marker.is_repeat() && self.span.is_some_and(|(first, _)| first <= marker.began),
        };
        self.last = Some(marker);
    }

    /// A spliced copy that is promoted all the same names no parent. What it has is then the history.
    pub fn note_master(&mut self) {
        self.is_spliced &= self.last.is_none_or(|last| last.parent != NO_PARENT);
    }

    pub fn mark(&self) -> Mark {
        Mark { timeline: self.last.map(|last| last.timeline).unwrap_or_default(), spliced: self.is_spliced }
    }

    /// A server goes on when it can't write its log, and a marker may be among what is missing.
    pub fn covers(&self, version: u64) -> bool {
        self.span.is_none_or(|(_, next)| next >= version)
    }
}
