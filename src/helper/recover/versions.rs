//! Keeping a copy from the lost changes from passing for a later one.
//!
//! A copy counts as valid by its version alone. If both masters raised a chunk, each on other chunkservers, the copy
//! that missed the later write may have the same version. Nobody knows which chunks those are. So each chunk that is
//! written is raised further, and then once more if a chunkserver that missed the write still turns up with its version.

use super::chunkservers::Chunkservers;
use super::master::Master;
use super::own_chunkserver::WHOLE_COPY;
use super::parts;
use super::session::Chunk;
use crate::address::{End, destroy_connections};
use crate::helper::datadir::changelog::{History, Lock, Operation};
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::output::say;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

/// A chunkserver that comes back between a raise and the next look at the log is not caught.
const LOG_PACE: Duration = ms(10);
/// While chunks are being raised. Their writers may have to wait for that.
const RAISING_PACE: Duration = ms(1);
/// How often all written chunks are looked at: while a chunkserver is telling of its chunks, and otherwise.
const NEWCOMERS_PACE: Duration = ms(1000);
const REVIEW_PACE: Duration = ms(60_000);
/// By then the master has gone through its chunks, and deleted the copies that have another version.
const DELETION_TIME: Duration = ms(3_600_000);
/// A master raises a chunk until its version and the term are equal modulo this, so that the next masters' differ.
const TERMS_APART: u32 = 4;
const CHUNKS_PER_LOOK: usize = 500;
/// Beyond this, they are forgotten.
const MAX_CHUNKS_REMEMBERED: usize = 1_000_000;
/// For one chunk, since a chunkserver may be connected from another address than it names.
const MAX_DISCONNECTIONS: u32 = 20;

/// A chunk that this master has raised.
struct Written {
    lock: Lock,
    /// The chunkservers that are known to have its data. It is empty until the first look.
    holders: Vec<SocketAddr>,
    looked_at: Time,
    wanted_version: u32,
    /// The version from which the last step was asked for.
    raised_from: u32,
    disconnections: u32,
    /// Nothing was written since its last raise, which a chunkserver may have died before hearing of.
    may_be_behind: bool,
}

pub struct Versions<'a> {
    folder: &'a DataFolder,
    term: u64,
    /// How many chunkservers there were when the changes were lost.
    awaited: usize,
    /// When one of them was last away.
    missed_at: Time,
    /// Since when each chunkserver has been connected, with all its chunks told.
    settled_at: BTreeMap<SocketAddr, Time>,
    /// The version up to which the log has been read.
    read_to: u64,
    written: BTreeMap<u64, Written>,
    /// Those that have yet to reach their wanted version.
    rising: BTreeSet<u64>,
    /// Those that were missing at their last look. Mending may bring one back with a stale copy beside the good one.
    missing: BTreeSet<u64>,
    /// The chunk with which the look at all of them goes on, and when the last such look began.
    review: (Option<u64>, Time),
}

impl<'a> Versions<'a> {
    pub fn new(folder: &'a DataFolder, term: u64, promoted_at: u64, awaited: u32) -> Versions<'a> {
        Versions {
            folder,
            term,
            awaited: awaited as usize,
            missed_at: sys::now(),
            settled_at: BTreeMap::new(),
            read_to: promoted_at,
            written: BTreeMap::new(),
            rising: BTreeSet::new(),
            missing: BTreeSet::new(),
            review: (None, sys::now()),
        }
    }

    /// Whether a copy from the lost changes may still turn up. One that the master has refused stays on its disk for
    /// a while, and its chunk lacks a copy meanwhile.
    pub fn are_in_doubt(&mut self, master: &mut Master) -> Result<bool> {
        let lacks_copies = master.admin.chunks_short_of_copies()? > 0;
        self.rising.append(&mut self.missing);
        // In this order, since a stale copy that passes for a good one ends the lack.
        self.advance(master)?;
        let is_at_work = !self.rising.is_empty() || self.review.0.is_some();
        let is_one_away = self.is_one_away(&master.recent_chunkservers()?);
        Ok(is_at_work || is_one_away || (lacks_copies && sys::now() < self.missed_at + DELETION_TIME))
    }

    pub fn watch(&mut self, master: &mut Master, until: Time) -> Result<()> {
        while sys::now() < until {
            self.advance(master)?;
            std::thread::sleep(if self.rising.is_empty() { LOG_PACE } else { RAISING_PACE });
        }
        Ok(())
    }

    /// The missing chunks that a raise may have left ahead of their copies.
    pub fn interrupted_raises(&mut self) -> Result<Vec<Lock>> {
        self.follow_log()?;
        let missing = self.missing.iter().filter_map(|id| self.written.get(id));
        Ok(missing.filter(|written| written.may_be_behind).map(|written| written.lock).collect())
    }

    fn is_one_away(&self, chunkservers: &Chunkservers) -> bool {
        self.settled_at.len() < self.awaited || chunkservers.is_scanning || chunkservers.has_newcomer
    }

    fn advance(&mut self, master: &mut Master) -> Result<()> {
        self.follow_log()?;
        self.follow_chunkservers(&master.recent_chunkservers()?);
        if self.rising.is_empty() && self.review.0.is_none() {
            return Ok(());
        }
        let Some(session) = master.session()? else { return Ok(()) };
        let mut ids = BTreeSet::from_iter(self.rising.iter().copied().take(CHUNKS_PER_LOOK));
        if let Some(first) = self.review.0 {
            let mut rest = self.written.range(first..).map(|(&id, _)| id);
            ids.extend(rest.by_ref().take(CHUNKS_PER_LOOK));
            self.review.0 = rest.next();
        }
        let locks = Vec::from_iter(ids.iter().map(|id| self.written[id].lock));
        for (id, chunk) in ids.into_iter().zip(session.locked_chunks(&locks)?) {
            self.rising.remove(&id);
            self.missing.remove(&id);
            match chunk {
                // One with the first version is this master's own.
                Some(chunk) if chunk.version > 1 => self.look_at(master, &chunk)?,
                _ => _ = self.written.remove(&id),
            }
        }
        Ok(())
    }

    fn follow_log(&mut self) -> Result<()> {
        if self.written.len() > MAX_CHUNKS_REMEMBERED {
            self.written.retain(|id, _| self.rising.contains(id) || self.missing.contains(id));
        }
        let recent = History::of(self.folder).since(self.read_to)?;
        self.read_to = recent.version;
        if recent.has_gap {
            say("the change log has a gap, so a file that was written just now may have a copy from the lost changes");
            self.written.values_mut().for_each(|written| written.may_be_behind = false);
        }
        for change in &recent.changes {
            let (id, is_raise) = match change.operation() {
                Operation::Lock(lock) if lock.raises_version && !self.written.contains_key(&lock.chunk) => {
                    self.remember(lock);
                    continue;
                }
                Operation::Lock(lock) => (lock.chunk, false),
                Operation::Raise { chunk } => (chunk, true),
                _ => continue,
            };
            self.written.entry(id).and_modify(|written| written.may_be_behind = is_raise);
        }
        Ok(())
    }

    fn remember(&mut self, lock: Lock) {
        let written = Written {
            lock,
            holders: Vec::new(),
            looked_at: sys::now(),
            wanted_version: 0,
            raised_from: 0,
            disconnections: 0,
            may_be_behind: false,
        };
        self.written.insert(lock.chunk, written);
        self.rising.insert(lock.chunk);
    }

    fn follow_chunkservers(&mut self, chunkservers: &Chunkservers) {
        let now = sys::now();
        self.settled_at.retain(|address, _| chunkservers.addresses.contains(address));
        let before = self.settled_at.len();
        for &address in chunkservers.addresses.iter().filter(|_| !chunkservers.is_scanning) {
            self.settled_at.entry(address).or_insert(now);
        }
        let pace = if chunkservers.is_scanning || chunkservers.has_newcomer { NEWCOMERS_PACE } else { REVIEW_PACE };
        if self.settled_at.len() > before || (self.review.0.is_none() && now >= self.review.1 + pace) {
            self.review = (self.written.keys().next().copied(), now);
        }
        if self.is_one_away(chunkservers) {
            self.missed_at = now;
        }
    }

    /// Takes the chunk one step further, if it needs that.
    fn look_at(&mut self, master: &mut Master, chunk: &Chunk) -> Result<()> {
        let Some(written) = self.written.get_mut(&chunk.id) else { return Ok(()) };
        if chunk.is_missing() {
            self.missing.insert(chunk.id);
            written.raised_from = 0;
            return Ok(());
        }
        if written.holders.is_empty() {
            let is_this_terms = |version: &u32| version % TERMS_APART == self.term as u32 % TERMS_APART;
            written.wanted_version = (chunk.version.saturating_add(2)..=u32::MAX).find(is_this_terms).unwrap_or(0);
            written.holders.extend(chunk.copies.iter().map(|&(_, holder)| holder));
        }
        // One that has been here since the last look has got its copy by replication.
        let is_good = |holder: &SocketAddr| {
            written.holders.contains(holder) || self.settled_at.get(holder).is_some_and(|&at| at < written.looked_at)
        };
        let (mut good, stale): (Vec<_>, Vec<_>) = chunk.copies.iter().copied().partition(|(_, holder)| is_good(holder));
        if let Some(&(_, holder)) = stale.first() {
            // The master would raise that copy with the others. All chunkservers on its host go, and come back by themselves.
            good.retain(|(_, other)| other.ip() != holder.ip());
            if parts::are_enough(&good)
                && written.disconnections < MAX_DISCONNECTIONS
                && destroy_connections(&[holder.ip()], End::Peer(master.chunkservers_address.port())).is_ok()
            {
                written.disconnections += 1;
                written.wanted_version = written.wanted_version.max(chunk.version.saturating_add(1));
                self.rising.insert(chunk.id);
                return Ok(());
            }
            let Lock { inode, index, .. } = written.lock;
            say(format_args!(
                "chunk {index} of inode {inode} has a copy on {holder} that may lack writes; check the file"
            ));
        }
        for (_, holder) in &chunk.copies {
            if !written.holders.contains(holder) {
                written.holders.push(*holder);
            }
        }
        written.looked_at = sys::now();
        if chunk.version < written.wanted_version {
            // One step at a time, so that none goes too far.
            if std::mem::replace(&mut written.raised_from, chunk.version) != chunk.version {
                master.own_chunkserver()?.report_failure(WHOLE_COPY, chunk.id)?;
            }
            self.rising.insert(chunk.id);
        }
        Ok(())
    }
}
