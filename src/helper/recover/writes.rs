//! Ending the writes that a failover has cut in two.
//!
//! A chunk stays locked for two minutes if the reply that granted the lock was lost. The log doesn't tell that from a
//! client that is still writing. So a lock that stays silent is first renewed. That raises the chunk's version, after
//! which its holder can write no more without asking the master again. Only a lock that is silent even then is lifted.

use super::master::Master;
use crate::config::Config;
use crate::helper::datadir::changelog::{History, Lock, Operation};
use crate::helper::datadir::sessions;
use crate::helper::output::say;
use crate::helper::server::MetadataServer;
use crate::helper::verbs::addresses;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::Result;
use nix::unistd::alarm;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// After this the master lifts a lock by itself.
const LOCK_SECONDS: u64 = 120;
/// For a client that is back, to go on with its write.
const RESUME_TIME: Duration = ms(1000);
/// For a client whose chunk's version has been raised, to notice that.
const NOTICE_TIME: Duration = ms(2000);
/// For a mount that has the file open, to come back.
const ABSENCE_TIME: Duration = ms(30_000);
pub const MAX_HOLD_SECONDS: u32 = 5;
const MAX_TRIES: u32 = 10;
const MAX_CHANGES_READ: usize = 1_000_000;

/// The client that a lock was granted to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    MayBeAtWork,
    /// It can write no more, and has been given time to say so.
    ShutOut,
    /// The lock has run out, or its chunk is on no chunkserver.
    None,
}

struct Write {
    lock: Lock,
    /// By the master's clock, in seconds.
    logged_at: u64,
    writer: Writer,
    tried_at: Time,
    tries: u32,
}

pub struct Writes<'a> {
    server: &'a MetadataServer,
    config: &'a Config,
    /// By chunk.
    unfinished: BTreeMap<u64, Write>,
    /// The chunks whose last raise of version the chunkservers may not have heard of, and under which nothing was written.
    pub may_be_behind: BTreeSet<u64>,
    /// Those that were written to shortly before the failover.
    pub recent_inodes: BTreeSet<u64>,
    /// Inodes, with the sessions that have them open as far as the log shows, and have not come back yet.
    awaited: BTreeSet<(u64, u32)>,
    began: Time,
    can_hold: bool,
    /// The version up to which the log has been read.
    read_to: u64,
    most_mounts: usize,
    /// When the latest mount came back. Clients can't show themselves before that.
    mount_came_at: Time,
}

impl<'a> Writes<'a> {
    pub fn unfinished_at(server: &'a MetadataServer, config: &'a Config, promoted_at: u64) -> Result<Writes<'a>> {
        let (mut unfinished, mut recent_inodes, mut seen) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let mut history = History::before(&server.data_path, promoted_at);
        let (mut last_time, mut copied, mut is_open) = (None, BTreeSet::new(), BTreeMap::new());
        let mut may_be_behind = BTreeSet::new();
        for _ in 0..MAX_CHANGES_READ {
            let Some(change) = history.previous()? else { break };
            let (time, operation) = (change.time(), change.operation());
            may_be_behind.extend(operation.raised_chunk().filter(|chunk| !seen.contains(chunk)));
            match operation {
                _ if time + LOCK_SECONDS < *last_time.get_or_insert(time) => break,
                Operation::Share { inodes, .. } => copied.extend(inodes),
                Operation::Unlock { chunk } => _ = seen.insert(chunk),
                Operation::Open { inode, session } => _ = is_open.entry((inode, session)).or_insert(true),
                Operation::Close { inode, session } => _ = is_open.entry((inode, session)).or_insert(false),
                Operation::Lock(lock) => {
                    recent_inodes.insert(lock.inode);
                    // To renew the lock on a shared chunk would make a copy, and leave its writer at the old one.
                    if seen.insert(lock.chunk) && !copied.contains(&lock.inode) {
                        let write = Write {
                            lock,
                            logged_at: time,
                            writer: Writer::MayBeAtWork,
                            tried_at: Time::ZERO,
                            tries: 0,
                        };
                        unfinished.insert(lock.chunk, write);
                    }
                }
                _ => {}
            }
        }
        is_open.retain(|_, is_open| *is_open);
        Ok(Writes {
            awaited: is_open.into_keys().collect(),
            began: sys::now(),
            can_hold: true,
            server,
            config,
            unfinished,
            may_be_behind,
            recent_inodes,
            read_to: promoted_at,
            most_mounts: 0,
            mount_came_at: sys::now(),
        })
    }

    pub fn left(&self) -> usize {
        self.unfinished.len()
    }

    pub fn locked_chunks(&self) -> BTreeSet<u64> {
        self.unfinished.keys().copied().collect()
    }

    /// Returns the inodes of the locks that it has lifted.
    pub fn advance(&mut self, master: &mut Master) -> Result<Vec<u64>> {
        self.follow_log(&[])?;
        let mut lifted = Vec::new();
        if self.unfinished.is_empty() {
            return Ok(lifted);
        }
        let mounts = master.admin.mounts()?;
        if master.session()?.is_none() || mounts.len() > self.most_mounts {
            (self.most_mounts, self.mount_came_at) = (mounts.len(), sys::now());
        }
        // A mount whose session the master doesn't know comes back with another. The file shows what the master knows
        // only once it has been written for our own session, since a shadow downloads it without reading it.
        let known = sessions::stored(&self.server.data_path).unwrap_or_default();
        let may_come = |session| known.contains(&session) && sys::now() < self.began + ABSENCE_TIME;
        self.awaited.retain(|(_, session)| !mounts.contains(session) && may_come(*session));
        let due = self.review_due(master)?;
        let Some(session) = master.session()?.filter(|_| !due.is_empty()) else { return Ok(lifted) };

        // No client may take a lock up again between the look at the log and what is done about it.
        let hold = addresses::hold_clients(self.config, self.server.port);
        if let (Err(error), true) = (&hold, self.can_hold) {
            say(format_args!(
                "leaving the locks of unfinished writes to run out, since clients cannot be held: {error}"
            ));
            self.can_hold = false;
            return Ok(lifted);
        }
        // The signal ends this process, and so the hold.
        alarm::set(MAX_HOLD_SECONDS);
        session.await_everybodys_requests()?;
        self.follow_log(&[])?;
        let mut renewed = Vec::new();
        for chunk in due {
            let Some(&Write { lock, writer, .. }) = self.unfinished.get(&chunk) else { continue };
            if writer == Writer::MayBeAtWork {
                session.renew(&lock)?;
                renewed.push(lock);
                continue;
            }
            session.unlock(&lock)?;
            self.unfinished.remove(&chunk);
            lifted.push(lock.inode);
            say(format_args!(
                "ending a write to chunk {} of inode {}, which no client has taken up",
                lock.index, lock.inode
            ));
        }
        session.await_earlier_requests()?;
        self.follow_log(&renewed)?;
        alarm::cancel();
        hold.map_or(Ok(()), |mut hold| hold.release())?;
        Ok(lifted)
    }

    /// Forgets the locks whose chunk is gone, and returns the chunks whose lock is to be renewed or lifted now.
    fn review_due(&mut self, master: &mut Master) -> Result<Vec<u64>> {
        let is_due = |write: &&Write| {
            let patience = if write.writer == Writer::ShutOut { NOTICE_TIME } else { RESUME_TIME };
            let is_awaited = self.awaited.range((write.lock.inode, 0)..=(write.lock.inode, u32::MAX)).next().is_some();
            !is_awaited && sys::now() >= write.tried_at.max(self.mount_came_at) + patience
        };
        let locks = Vec::from_iter(self.unfinished.values().filter(is_due).map(|write| write.lock));
        let are_all_back = !locks.is_empty() && master.chunkservers()?.are_all_back;
        let Some(session) = master.session()? else { return Ok(Vec::new()) };
        let mut chosen = Vec::new();
        for (lock, chunk) in locks.iter().zip(session.locked_chunks(&locks)?) {
            let Some((mut write, chunk)) = self.unfinished.remove(&lock.chunk).zip(chunk) else { continue };
            let has_run_out = write.logged_at + LOCK_SECONDS < sys::unix_time().as_secs();
            // The master's own lock, for a truncation, has no id. No request can renew or lift that.
            let can_lift = lock.id != 0 && self.can_hold;
            if has_run_out || (can_lift && are_all_back && chunk.is_missing()) {
                write.writer = Writer::None;
            }
            // A lock cannot be renewed while its chunk is missing.
            if write.writer != Writer::MayBeAtWork || (can_lift && !chunk.is_missing()) {
                chosen.push(chunk.id);
            }
            // A lock that the master goes on refusing to renew was ended in a gap of the logs.
            write.tries += u32::from(chosen.last() == Some(&chunk.id));
            if write.tries <= MAX_TRIES {
                self.unfinished.insert(lock.chunk, Write { tried_at: sys::now(), ..write });
            }
        }
        Ok(chosen)
    }

    /// A write that the log mentions again has a client that sees to it, unless it is one that has just been `renewed`.
    fn follow_log(&mut self, renewed: &[Lock]) -> Result<()> {
        if self.unfinished.is_empty() && self.may_be_behind.is_empty() {
            return Ok(());
        }
        let recent = History::of(&self.server.data_path).since(self.read_to)?;
        self.read_to = recent.version;
        if recent.has_gap {
            // Any of these may have been written to meanwhile.
            self.unfinished.clear();
            self.may_be_behind.clear();
        }
        for change in recent.changes {
            // The master locks only a chunk that it has.
            if let Some(lock) = change.lock() {
                self.may_be_behind.remove(&lock.chunk);
            }
            match change.operation() {
                Operation::Share { inodes, .. } => self.unfinished.retain(|_, it| !inodes.contains(&it.lock.inode)),
                // A server that has granted the lock itself renews it at the same version, which shuts nobody out.
                Operation::Lock(lock)
                    if lock.raises_version
                        && renewed.iter().any(|own| (own.chunk, own.id) == (lock.chunk, lock.id)) =>
                {
                    let write = Write {
                        lock,
                        logged_at: change.time(),
                        writer: Writer::ShutOut,
                        tried_at: sys::now(),
                        tries: 0,
                    };
                    self.unfinished.insert(lock.chunk, write);
                    // A chunkserver may die before it hears of this raise, and no client has been told of it.
                    self.may_be_behind.insert(lock.chunk);
                }
                Operation::Lock(Lock { chunk, .. }) | Operation::Unlock { chunk } => {
                    self.unfinished.remove(&chunk);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
