//! Mending files whose chunks have another version on the chunkservers than the master expects.
//!
//! The master repairs a file as a whole, and takes the highest version that it finds, however old. So every missing
//! chunk of the file is looked at first.

use super::chunkservers::{Chunkservers, Stock, Stored};
use super::master::Master;
use super::parts::{self, Part};
use super::session::Chunk;
use crate::helper::archive;
use crate::helper::data_folder::DataFolder;
use crate::helper::output::print;
use crate::helper_output::RecoveryLine;
use crate::report::printable;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::Result;
use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, SystemTime};

const INODES_PER_BATCH: usize = 256;
const MAX_FILES_LISTED: usize = 100_000;
/// Each interruption of a write raises the version once more.
const MAX_VERSIONS_AHEAD: u32 = 8;
/// Chunkservers come back one after another, and most missing chunks with them.
const SETTLING_TIME: Duration = ms(1000);

/// The inodes to look at: the likely ones, and then all. It starts again when there is new hope.
pub struct Search {
    likely: Vec<u64>,
    highest: u64,
    position: usize,
    circumstances: (Chunkservers, usize),
    starts_at: Time,
}

impl Search {
    pub fn new(likely: Vec<u64>, highest: u64) -> Search {
        Search { likely, highest, position: 0, circumstances: Default::default(), starts_at: Time::NEVER }
    }

    pub fn is_on(&self) -> bool {
        sys::now() >= self.starts_at
    }

    /// The master repairs no chunk that is locked.
    pub fn follow(&mut self, chunkservers: Chunkservers, locks: usize) {
        let delay = if chunkservers.are_all_back { Duration::ZERO } else { SETTLING_TIME };
        let circumstances = (chunkservers, locks);
        if circumstances != self.circumstances {
            (self.circumstances, self.position, self.starts_at) = (circumstances, 0, sys::now() + delay);
        }
    }
}

impl Iterator for Search {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.likely.iter().copied().chain(1..=self.highest).nth(self.position).inspect(|_| self.position += 1)
    }
}

/// What a repair would do to a missing chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prospect {
    /// It takes the version that has all the data.
    Mended,
    /// It was never made, and the file ends before it. Its writer waits until it is erased.
    Void,
    /// It finds nothing. The data may be on a chunkserver that is away.
    Unchanged,
    /// It might take a version that is out of date.
    SetBack,
}

pub struct Mender<'a> {
    folder: &'a DataFolder,
    /// Only of these can the master have logged a version that it never told the chunkservers.
    unfinished: BTreeSet<u64>,
    mended: Vec<String>,
    began: u64,
}

impl<'a> Mender<'a> {
    pub fn new(folder: &'a DataFolder, unfinished: BTreeSet<u64>) -> Mender<'a> {
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Mender { folder, unfinished, mended: Vec::new(), began }
    }

    /// It does nothing while the master turns clients away.
    pub fn mend(&mut self, master: &mut Master, inodes: &mut impl Iterator<Item = u64>, until: Time) -> Result<()> {
        let before = self.mended.len();
        let result = self.mend_until(master, inodes, until);
        if self.mended.len() > before {
            let text = self.mended[..self.mended.len().min(MAX_FILES_LISTED)].join("\n") + "\n";
            let file = archive::keep(self.folder, &format!("{}.mended", self.began), text.as_bytes())?;
            let file = std::path::absolute(file)?.display().to_string();
            print(RecoveryLine::Mended { files: self.mended.len() as u64, list: file }.line())?;
        }
        result
    }

    fn mend_until(&mut self, master: &mut Master, inodes: &mut impl Iterator<Item = u64>, until: Time) -> Result<()> {
        while sys::now() < until
            && let Some(session) = master.session()?
            && let batch = Vec::from_iter(inodes.take(INODES_PER_BATCH))
            && !batch.is_empty()
        {
            for (inode, chunks) in batch.iter().zip(session.chunks(&batch)?) {
                if chunks.iter().any(is_missing) {
                    self.mend_file(master, *inode)?;
                }
            }
        }
        Ok(())
    }

    fn mend_file(&mut self, master: &mut Master, inode: u64) -> Result<()> {
        let chunkservers = master.chunkservers()?;
        let possible = parts::of_goals(&master.admin.goals()?);
        // One that has just failed is soon off the master's list, and the search then starts again.
        let Ok(mut stock) = chunkservers.connect() else { return Ok(()) };
        let Some(session) = master.session()? else { return Ok(()) };
        let Some(length) = session.length(inode)? else { return Ok(()) };
        let missing = session.chunks(&[inode])?.into_iter().flatten().filter(is_missing);
        let judge = |chunk| self.prospect(&mut stock, &possible, &chunk, length, chunkservers.are_all_back);
        let Ok(prospects) = missing.map(judge).collect::<io::Result<Vec<_>>>() else { return Ok(()) };

        let erases = prospects.contains(&Prospect::Void) && !prospects.contains(&Prospect::Unchanged);
        let is_of_use = erases || prospects.contains(&Prospect::Mended);
        if !is_of_use || prospects.contains(&Prospect::SetBack) || master.chunkservers()? != chunkservers {
            return Ok(());
        }
        let Some(session) = master.session()? else { return Ok(()) };
        let chunks = session.repair(inode, erases)?;
        if chunks > 0 {
            let path = session.path(inode)?.map_or(String::new(), |path| format!(" {}", printable(&path)));
            self.mended.push(format!("{inode}{path}"));
            print(RecoveryLine::MendedFile(format!("{inode}{path}")).line())?;
        }
        Ok(())
    }

    fn prospect(
        &self,
        stock: &mut Stock,
        possible: &BTreeSet<Part>,
        chunk: &Chunk,
        file_length: u64,
        are_all_back: bool,
    ) -> io::Result<Prospect> {
        let are_enough = |copies: &[Stored]| parts::are_enough(&Vec::from_iter(copies.iter().map(|&(part, _)| part)));
        let copies = stock.copies(chunk.id, possible)?;
        let may_be_untold = are_all_back && self.unfinished.contains(&chunk.id);
        let newer = (1..=MAX_VERSIONS_AHEAD).map(|ahead| chunk.version.saturating_add(ahead));
        for version in
            newer.chain(may_be_untold.then(|| chunk.version.saturating_sub(1)).filter(|&version| version > 0))
        {
            if are_enough(&stock.with_version(chunk.id, version, &copies)?) {
                return Ok(Prospect::Mended);
            }
        }
        Ok(if may_be_untold && file_length <= parts::start_of_chunk(chunk.index) {
            Prospect::Void
        } else if are_enough(&copies) {
            Prospect::SetBack
        } else {
            Prospect::Unchanged
        })
    }
}

fn is_missing(chunk: &Chunk) -> bool {
    chunk.id != 0 && !parts::are_enough(&chunk.parts)
}
