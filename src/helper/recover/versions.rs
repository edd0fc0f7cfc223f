//! Raising chunks past the versions that lost changes may have given to some of their copies.
//!
//! A copy counts as valid by its version alone. If both masters raised a chunk once, each on other chunkservers, the
//! copy that missed the later write would pass for a good one.

use super::master::Master;
use crate::helper::datadir::changelog::{Change, History, Lock};
use crate::helper::datadir::data_folder::DataFolder;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A chunkserver that comes back between a raise and the next look at the log is not caught.
const LOG_PACE: Duration = ms(10);
const RAISING_TIME: Duration = ms(1000);
/// This many masters in a row leave a chunk at different versions.
const TERMS_APART: u32 = 4;
/// Beyond this, a chunk may be raised a second time, which does no harm.
const MAX_CHUNKS_REMEMBERED: usize = 1_000_000;

/// The new master's part. It doesn't know the lost changes, so while a chunkserver is away, any chunk may be affected.
pub struct Versions<'a> {
    folder: &'a DataFolder,
    term: u64,
    /// The version up to which the log has been read.
    pub read_to: u64,
    raised: BTreeSet<u64>,
}

impl<'a> Versions<'a> {
    pub fn new(folder: &'a DataFolder, term: u64, promoted_at: u64) -> Versions<'a> {
        Versions { folder, term, read_to: promoted_at, raised: BTreeSet::new() }
    }

    /// Goes on raising each chunk that the master raises for the first time.
    pub fn follow_log(&mut self, master: &mut Master, until: Time) -> Result<()> {
        while sys::now() < until {
            let changes = History::since(self.folder, self.read_to)?;
            self.read_to = changes.last().map_or(self.read_to, |last| last.number + 1);
            let locks = Vec::from_iter(raising_locks(&changes).filter(|lock| self.raised.insert(lock.chunk)));
            let is_this_terms = |version: &u32| version % TERMS_APART == self.term as u32 % TERMS_APART;
            // A chunk with the first version is this master's own.
            raise(master, locks, |_, version| {
                (version.saturating_add(2)..).find(is_this_terms).filter(|_| version > 1)
            })?;
            if self.raised.len() > MAX_CHUNKS_REMEMBERED {
                self.raised.clear();
            }
            std::thread::sleep(LOG_PACE);
        }
        Ok(())
    }
}

/// A former master's part. Its copies that are ahead stay on their disks for a while, where a write could catch up.
pub fn raise_past(master: &mut Master, lost: &[Change]) -> Result<()> {
    let mut times = BTreeMap::<u64, u32>::new();
    for chunk in lost.iter().filter_map(|change| change.operation().raised_chunk()) {
        *times.entry(chunk).or_default() += 1;
    }
    let locks = BTreeMap::from_iter(raising_locks(lost).map(|lock| (lock.chunk, lock)));
    raise(master, locks.into_values().collect(), |chunk, version| version.checked_add(times[&chunk] + 1))
}

fn raising_locks(changes: &[Change]) -> impl Iterator<Item = Lock> {
    changes.iter().filter_map(Change::lock).filter(|lock| lock.raises_version)
}

/// `goal` gives the version for a chunk that has this id and version. One that is missing or gone is passed over.
fn raise(master: &mut Master, mut locks: Vec<Lock>, goal: impl Fn(u64, u32) -> Option<u32>) -> Result<()> {
    let mut versions = BTreeMap::new();
    let deadline = sys::now() + RAISING_TIME;
    while !locks.is_empty() && sys::now() < deadline {
        let Some(session) = master.session()? else { break };
        let chunks = session.locked_chunks(&locks)?;
        for (lock, chunk) in std::mem::take(&mut locks).into_iter().zip(chunks) {
            let Some(chunk) = chunk.filter(|chunk| !chunk.is_missing()) else { continue };
            let (asked_at, wanted) = versions.entry(chunk.id).or_insert_with(|| (0, goal(chunk.id, chunk.version)));
            if Some(chunk.version) < *wanted {
                // One step at a time, so that none goes too far.
                if std::mem::replace(asked_at, chunk.version) != chunk.version {
                    master.own_chunkserver()?.have_raised(chunk.id)?;
                }
                locks.push(lock);
            }
        }
        std::thread::sleep(ms(1));
    }
    Ok(())
}
