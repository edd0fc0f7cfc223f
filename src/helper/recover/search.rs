//! In which order to look for the files that have missing chunks. The master's own list takes an hour to fill.
//!
//! Going through all inodes takes minutes on a large filesystem. So those that were written shortly before the failover
//! come first, and a file that a client opens is looked at at once.

use super::chunkservers::Chunkservers;
use crate::helper::datadir::changelog::{History, Operation};
use crate::sys;
use crate::time::{Time, ms};
use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

/// Chunkservers come back one after another, and most missing chunks with them.
const SETTLING_TIME: Duration = ms(1000);
/// For each look at the log. What is left out, as what is beyond the next limit, waits for its turn.
const MAX_CHANGES_READ: usize = 200_000;
const MAX_OPENED: usize = 1_000_000;

pub struct Search {
    suspects: BTreeSet<u64>,
    /// Since the promotion.
    opened: BTreeSet<u64>,
    /// The version up to which the log has been read.
    read_to: u64,
    /// Those of both sets that have yet to be looked at.
    urgent: BTreeSet<u64>,
    /// How far the search through all inodes has come.
    last: u64,
    highest: u64,
    circumstances: (Chunkservers, usize),
    starts_at: Time,
}

impl Search {
    pub fn new(suspects: BTreeSet<u64>, highest: u64, promoted_at: u64) -> Search {
        Search {
            urgent: suspects.clone(),
            suspects,
            opened: BTreeSet::new(),
            read_to: promoted_at,
            last: 0,
            highest,
            circumstances: Default::default(),
            starts_at: Time::NEVER,
        }
    }

    pub fn is_over(&self) -> bool {
        self.urgent.is_empty() && self.last >= self.highest
    }

    pub fn is_on(&self) -> bool {
        sys::now() >= self.starts_at
    }

    pub fn suspect(&mut self, inode: u64) {
        if self.suspects.insert(inode) {
            self.urgent.insert(inode);
        }
    }

    /// It starts again when there is new hope. The master repairs no chunk that is locked.
    pub fn follow(&mut self, chunkservers: Chunkservers, locks: usize) {
        let delay = if chunkservers.are_all_back { Duration::ZERO } else { SETTLING_TIME };
        let circumstances = (chunkservers, locks);
        if circumstances != self.circumstances {
            (self.circumstances, self.starts_at) = (circumstances, sys::now() + delay);
            (self.urgent, self.last) = (&self.suspects | &self.opened, 0);
        }
    }

    pub fn follow_log(&mut self, mut log: History) -> io::Result<()> {
        let known = self.read_to;
        for _ in 0..MAX_CHANGES_READ {
            let Some(change) = log.previous()?.filter(|change| change.number >= known) else { break };
            self.read_to = self.read_to.max(change.number + 1);
            if let Operation::Open { inode, .. } = change.operation()
                && (self.last + 1..=self.highest).contains(&inode)
                && self.opened.len() < MAX_OPENED
                && self.opened.insert(inode)
            {
                self.urgent.insert(inode);
            }
        }
        Ok(())
    }
}

impl Iterator for Search {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.urgent.pop_first().or_else(|| (self.last + 1..=self.highest).next().inspect(|&next| self.last = next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::helper::datadir::changelog::Log;

    #[test]
    fn a_file_that_a_client_opens_does_not_wait_for_its_turn() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "9: 100|ACQUIRE(40,1)\n10: 100|ACQUIRE(70,1)\n11: 100|ACQUIRE(1,1)\n12: 100|ACQUIRE(70,2)\n";
        std::fs::write(&file, text).unwrap();
        let log = || History::new(vec![Log::whole(file.path().into())], u64::MAX);
        let mut search = Search::new([90].into(), 100, 10);
        assert_eq!(Vec::from_iter(search.by_ref().take(3)), [90, 1, 2]);
        search.follow_log(log()).unwrap();
        assert_eq!(Vec::from_iter(search.by_ref().take(2)), [70, 3]);
        search.follow(Chunkservers::default(), 1);
        assert_eq!(Vec::from_iter(search.by_ref().take(3)), [70, 90, 1]);
        assert_eq!((search.by_ref().count(), search.is_over()), (99, true));
    }
}
