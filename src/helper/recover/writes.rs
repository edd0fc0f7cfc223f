//! Ending the writes that a failover has cut in two.
//!
//! A chunk stays locked for two minutes if the reply that granted the lock was lost. The log doesn't tell that from a
//! client that is still writing. So a lock that stays silent is first renewed. That raises the chunk's version, after
//! which its holder can write no more without asking the master again. Only a lock that is silent even then is lifted.

use super::master::Master;
use crate::address::ClientHold;
use crate::config::Config;
use crate::helper::addresses;
use crate::helper::changelog::{History, Lock, Operation};
use crate::helper::output::say;
use crate::helper::server::MetadataServer;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

/// After this the master lifts a lock by itself.
const LOCK_SECONDS: u64 = 120;
/// For a client that is back, to go on with its write.
const RESUME_TIME: Duration = ms(1000);
/// For a client whose chunk's version has been raised, to notice that.
const NOTICE_TIME: Duration = ms(2000);
const MAX_CHANGES_READ: usize = 1_000_000;

struct Write {
    lock: Lock,
    /// By the master's clock, in seconds.
    logged_at: u64,
    /// Whoever holds the lock can no longer write.
    is_fenced: bool,
    tried_at: Time,
}

pub struct Writes<'a> {
    server: &'a MetadataServer,
    config: &'a Config,
    /// By chunk.
    unfinished: BTreeMap<u64, Write>,
    recent_inodes: BTreeSet<u64>,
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
        let mut last_time = None;
        for _ in 0..MAX_CHANGES_READ {
            let Some(change) = history.previous()? else { break };
            match change.operation() {
                _ if change.time() + LOCK_SECONDS < *last_time.get_or_insert(change.time()) => break,
                Operation::Unlock { chunk } => drop(seen.insert(chunk)),
                Operation::Lock(lock) => {
                    recent_inodes.insert(lock.inode);
                    if seen.insert(lock.chunk) {
                        let write =
                            Write { lock, logged_at: change.time(), is_fenced: lock.id == 0, tried_at: Time::ZERO };
                        unfinished.insert(lock.chunk, write);
                    }
                }
                _ => {}
            }
        }
        Ok(Writes {
            server,
            config,
            unfinished,
            recent_inodes,
            read_to: promoted_at,
            most_mounts: 0,
            mount_came_at: sys::now(),
        })
    }

    pub fn chunks(&self) -> BTreeSet<u64> {
        self.unfinished.keys().copied().collect()
    }

    /// Those that were written to shortly before the failover.
    pub fn recent_inodes(&self) -> Vec<u64> {
        self.recent_inodes.iter().copied().collect()
    }

    pub fn left(&self) -> usize {
        self.unfinished.len()
    }

    pub fn advance(&mut self, master: &mut Master) -> Result<()> {
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.unfinished.retain(|_, write| write.logged_at + LOCK_SECONDS >= unix_time);
        self.follow_log(&[])?;
        if self.unfinished.is_empty() {
            return Ok(());
        }
        let mounts = master.admin.mounts()?.len();
        if mounts > self.most_mounts || master.session()?.is_none() {
            (self.most_mounts, self.mount_came_at) = (mounts, sys::now());
        }
        if self.due().is_empty() {
            return Ok(());
        }
        let are_all_back = master.chunkservers()?.are_all_back;
        // No client may take a lock up again between the look at the log and what is done about it.
        let mut hold = ClientHold::open().context("cannot hold clients")?;
        hold.hold(&addresses::ips(self.config)?, self.server.port).context("cannot hold clients")?;
        self.act(master, are_all_back)?;
        Ok(hold.release()?)
    }

    fn due(&self) -> Vec<Lock> {
        let is_due = |write: &&Write| {
            let patience = if write.is_fenced && write.lock.id != 0 { NOTICE_TIME } else { RESUME_TIME };
            sys::now() >= write.tried_at.max(self.mount_came_at) + patience
        };
        self.unfinished.values().filter(is_due).map(|write| write.lock).collect()
    }

    fn act(&mut self, master: &mut Master, are_all_back: bool) -> Result<()> {
        let Some(session) = master.session()? else { return Ok(()) };
        // The first answer may overtake a request that has arrived together with it.
        session.await_earlier_requests().and_then(|()| session.await_earlier_requests())?;
        self.follow_log(&[])?;
        let due = self.due();
        let files = session.chunks(&Vec::from_iter(due.iter().map(|lock| lock.inode)))?;
        for (lock, chunks) in due.iter().zip(files) {
            let Some(mut write) = self.unfinished.remove(&lock.chunk) else { continue };
            if chunks.get(lock.index as usize).is_none_or(|chunk| chunk.id != lock.chunk) {
                continue;
            }
            if write.is_fenced {
                session.unlock(lock)?;
                say(format_args!(
                    "ending a write to chunk {} of inode {}, which no client has taken up",
                    lock.index, lock.inode
                ));
                continue;
            }
            session.renew(lock)?;
            // If that fails with every chunkserver here, the chunk is missing, and nobody can write to it.
            (write.is_fenced, write.tried_at) = (are_all_back, sys::now());
            self.unfinished.insert(lock.chunk, write);
        }
        session.await_earlier_requests()?;
        self.follow_log(&due)
    }

    /// A write that the log mentions again has a client that sees to it, unless it is one that has just been `renewed`.
    fn follow_log(&mut self, renewed: &[Lock]) -> Result<()> {
        if self.unfinished.is_empty() {
            return Ok(());
        }
        for change in History::since(&self.server.data_path, self.read_to)? {
            self.read_to = change.number + 1;
            match change.operation() {
                Operation::Lock(lock) if renewed.iter().any(|own| (own.inode, own.id) == (lock.inode, lock.id)) => {
                    let write = Write { lock, logged_at: change.time(), is_fenced: true, tried_at: sys::now() };
                    self.unfinished.insert(lock.chunk, write);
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
