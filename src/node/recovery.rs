//! What a new master does so that a failover harms nothing but the changes that it has lost.
//!
//! The helper's `recover` verb does the work. The node only knows when it is due, and what it needs to be told.

use super::status::Admission;
use crate::time::{Time, ms};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Storage that has been worse off for this long is taken to stay so.
const SETTLING_TIME: Duration = ms(600_000);

/// The steps. Their order is that on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Recovery {
    /// Clients wait until the ids that the lost changes may have given out are out of play.
    SkippingIds,
    /// That takes too long to keep them waiting.
    SkippingMoreIds,
    /// Chunks may still be locked for writes whose client never heard of that.
    EndingWrites,
    /// More chunks are missing than before the failover.
    Mending,
    /// Clients are let in all the same, and the verb is tried again.
    Failed,
    /// Copies from lost changes may still turn up, so the chunks that are written are raised past those.
    AwaitingChunkservers,
}

/// What `recover` is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecoveryOrder {
    /// That in which the timeline began.
    pub term: u64,
    /// The version at which the server became master.
    pub promoted_at: u64,
    /// How many changes are known to be lost. `None` if none can be.
    pub lost: Option<u64>,
    pub storage: Option<Storage>,
    /// As in the history.
    pub awaited: Option<u32>,
}

/// How things stood before a failover. A new master can't tell by itself which chunkservers it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    pub chunkservers: u32,
    pub missing_chunks: u64,
}

/// Every node remembers the best that the master has reported of late.
pub struct UsualStorage {
    usual: Option<Storage>,
    matched_at: Time,
}

impl UsualStorage {
    pub fn new(now: Time, stored: Option<Storage>) -> UsualStorage {
        UsualStorage { usual: stored, matched_at: now }
    }

    pub fn get(&self) -> Option<Storage> {
        self.usual
    }

    /// `report` is `None` while there is no master, or it has only just been promoted.
    pub fn observe(&mut self, now: Time, report: Option<Admission>) {
        let Some(Admission { chunkservers, missing_chunks, .. }) = report else {
            self.matched_at = now;
            return;
        };
        let present = Storage { chunkservers, missing_chunks };
        let usual = self.usual.filter(|_| now < self.matched_at + SETTLING_TIME).unwrap_or(present);
        self.usual = Some(Storage {
            chunkservers: usual.chunkservers.max(chunkservers),
            missing_chunks: usual.missing_chunks.min(missing_chunks),
        });
        if self.usual == Some(present) {
            self.matched_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunkserver_that_is_away_still_counts_for_ten_minutes_of_ordinary_service() {
        let mut storage = UsualStorage::new(Time::ZERO, None);
        let steps = [
            (0, Some((2, 50)), (2, 50)),
            (1, Some((3, 0)), (3, 0)),
            (600, Some((2, 50)), (3, 0)),
            (5000, None, (3, 0)),
            (5599, Some((2, 50)), (3, 0)),
            (5600, Some((2, 50)), (2, 50)),
        ];
        for (second, report, (chunkservers, missing_chunks)) in steps {
            let report = report.map(|(chunkservers, missing_chunks)| Admission {
                chunkservers,
                missing_chunks,
                ..Admission::default()
            });
            storage.observe(Time::ZERO + ms(second * 1000), report);
            assert_eq!(storage.get(), Some(Storage { chunkservers, missing_chunks }), "at {second} s");
        }
    }
}
