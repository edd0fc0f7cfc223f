//! Mending files whose chunks have another version on the chunkservers than the master expects.
//!
//! The master repairs a file as a whole, and takes the highest version that it finds, however old. So every missing
//! chunk of the file is looked at first.

use super::chunkservers::Stock;
use super::master::{MAX_DUMP_BYTES, Master};
use super::parts::{self, Part, are_enough};
use super::session::Chunk;
use super::split::Split;
use super::writes::MAX_HOLD_SECONDS;
use crate::config::Config;
use crate::helper::datadir::changelog::{Change, History, Operation};
use crate::helper::datadir::disk::{self, FileId};
use crate::helper::datadir::{archive, metadata_file};
use crate::helper::output::{print, say};
use crate::helper::server::MetadataServer;
use crate::helper::verbs::addresses;
use crate::helper_output::RecoveryLine;
use crate::report::printable;
use crate::sys;
use crate::time::Time;
use anyhow::Result;
use nix::unistd::alarm;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

const INODES_PER_BATCH: usize = 256;
const MAX_FILES_LISTED: usize = 100_000;
/// While a chunkserver is away, most missing chunks are only with it, and the others log each question about one.
const MAX_FILES_WHILE_AWAY: usize = 1000;
/// Each truncation, and each interruption of a write, raises the version once more.
const MAX_VERSIONS_AHEAD: u32 = 32;

/// What a repair would do to a missing chunk.
#[derive(PartialEq, Eq)]
enum Outlook {
    /// It takes the version that has all the data.
    Mended,
    /// No one version has enough of its parts.
    Split(Split),
    /// It was never made, and the file had no data in its place. Its writer waits until it is erased.
    Void,
    /// It finds nothing. The data may be on a chunkserver that is away.
    Unchanged,
    /// It might take a version that is out of date.
    SetBack,
}

/// What is left to do about a file.
#[derive(PartialEq, Eq)]
enum Next {
    Nothing,
    Retry,
}

pub struct Mender<'a> {
    config: &'a Config,
    server: &'a MetadataServer,
    /// The dump that there was when recovery began. A later one has the chunks that were never made, too.
    dump: Option<FileId>,
    /// Of these chunks, the master may have logged more than it told the chunkservers.
    pub may_be_behind: BTreeSet<u64>,
    /// The master changes no chunk that is locked.
    pub locked: BTreeSet<u64>,
    /// Files that are to be looked at again.
    postponed: BTreeSet<u64>,
    /// How many it has asked the chunkservers about in vain, since all of those were last back.
    vain_files: usize,
    mended: Vec<String>,
    began: u64,
}

impl<'a> Mender<'a> {
    pub fn new(config: &'a Config, server: &'a MetadataServer) -> Mender<'a> {
        let began = sys::unix_time().as_millis() as u64;
        Mender {
            config,
            server,
            dump: FileId::at(&server.data_path.metadata()),
            may_be_behind: BTreeSet::new(),
            locked: BTreeSet::new(),
            postponed: BTreeSet::new(),
            vain_files: 0,
            mended: Vec::new(),
            began,
        }
    }

    /// It does nothing while the master turns clients away.
    pub fn mend(&mut self, master: &mut Master, inodes: &mut impl Iterator<Item = u64>, until: Time) -> Result<()> {
        let before = self.mended.len();
        let result = self.mend_until(master, inodes, until);
        if self.mended.len() > before {
            let text = self.mended[..self.mended.len().min(MAX_FILES_LISTED)].join("\n") + "\n";
            match archive::keep(&self.server.data_path, &format!("{}.mended", self.began), text.as_bytes()) {
                Ok(file) => {
                    let list = std::path::absolute(file)?.display().to_string();
                    print(RecoveryLine::Mended { files: self.mended.len() as u64, list }.line())?;
                }
                Err(error) => say(format_args!("cannot keep the list of mended files: {error:#}")),
            }
        }
        result
    }

    pub fn retry(&mut self, master: &mut Master, until: Time) -> Result<()> {
        let mut postponed = std::mem::take(&mut self.postponed).into_iter();
        self.mend(master, &mut postponed, until).map(|()| self.postponed.extend(postponed))
    }

    fn mend_until(&mut self, master: &mut Master, inodes: &mut impl Iterator<Item = u64>, until: Time) -> Result<()> {
        while sys::now() < until
            && let Some(session) = master.session()?
            && let batch = Vec::from_iter(inodes.take(INODES_PER_BATCH))
            && !batch.is_empty()
        {
            for (inode, chunks) in batch.iter().zip(session.chunks(&batch)?) {
                if chunks.iter().any(Chunk::is_missing)
                    && self.mend_file(master, *inode)? == Next::Retry
                    && self.postponed.len() < MAX_FILES_LISTED
                {
                    self.postponed.insert(*inode);
                }
            }
        }
        Ok(())
    }

    fn mend_file(&mut self, master: &mut Master, inode: u64) -> Result<Next> {
        let chunkservers = master.chunkservers()?;
        if chunkservers.are_all_back {
            self.vain_files = 0;
        } else if self.vain_files >= MAX_FILES_WHILE_AWAY {
            return Ok(Next::Nothing);
        }
        let possible = parts::of_goals(&master.admin.goals()?);
        let (Ok(mut stock), Some(session)) = (chunkservers.connect(), master.session()?) else {
            return Ok(Next::Retry);
        };
        let Some(length) = session.length(inode)? else { return Ok(Next::Nothing) };
        let missing = session.chunks(&[inode])?.into_iter().flatten().filter(Chunk::is_missing);
        let judge = |chunk| self.outlook(&mut stock, &possible, &chunk, (inode, length), chunkservers.are_all_back);
        let Ok(outlooks) = missing.map(judge).collect::<io::Result<Vec<_>>>() else { return Ok(Next::Retry) };

        // The master may not know every copy that a chunkserver has, so it erases only where nothing else is missing.
        let erases = !outlooks.is_empty() && outlooks.iter().all(|outlook| *outlook == Outlook::Void);
        let split = outlooks.iter().find_map(|outlook| if let Outlook::Split(it) = outlook { Some(it) } else { None });
        if outlooks.contains(&Outlook::SetBack) || !(erases || split.is_some() || outlooks.contains(&Outlook::Mended)) {
            self.vain_files += 1;
            return Ok(Next::Nothing);
        }
        // The master must know of the same copies as were looked at.
        let may_know_others =
            chunkservers.is_scanning || (chunkservers.has_newcomer && outlooks.contains(&Outlook::Unchanged));
        let is_safe = !may_know_others && master.chunkservers()? == chunkservers;
        let Some(session) = master.session()?.filter(|_| is_safe) else { return Ok(Next::Retry) };
        let mut has_mended = session.repair(inode, erases)? > 0;
        if let Some(split) = split.filter(|split| !self.locked.contains(&split.chunk)) {
            has_mended |= self.join(master, &mut stock, inode, split)?;
        }
        if has_mended {
            let path =
                master.open_session()?.path(inode)?.map_or(String::new(), |path| format!(" {}", printable(&path)));
            self.mended.push(format!("{inode}{path}"));
            print(RecoveryLine::MendedFile(format!("{inode}{path}")).line())?;
        }
        // The master passes over a chunk that is locked.
        let has_more = !has_mended || split.is_some() || (!erases && outlooks.contains(&Outlook::Void));
        Ok(if has_more { Next::Retry } else { Next::Nothing })
    }

    fn join(&self, master: &mut Master, stock: &mut Stock, inode: u64, split: &Split) -> Result<bool> {
        let Ok(mut hold) = addresses::hold_clients(self.config, self.server.port) else { return Ok(false) };
        // The signal ends this process, and so the hold.
        alarm::set(MAX_HOLD_SECONDS);
        let is_raised = split.raise_again(master, inode)?;
        master.open_session()?.await_everybodys_requests()?;
        alarm::cancel();
        hold.release()?;
        if is_raised {
            split.reconnect(master, stock)?;
        }
        Ok(is_raised)
    }

    fn outlook(
        &self,
        stock: &mut Stock,
        possible: &BTreeSet<Part>,
        chunk: &Chunk,
        (inode, length): (u64, u64),
        are_all_back: bool,
    ) -> io::Result<Outlook> {
        let copies = stock.copies(chunk.id, possible)?;
        let may_be_behind = are_all_back && self.may_be_behind.contains(&chunk.id);
        let oldest_with_all_data = chunk.version.saturating_sub(may_be_behind.into()).max(1);
        let mut usable = BTreeMap::new();
        for version in oldest_with_all_data..=chunk.version.saturating_add(MAX_VERSIONS_AHEAD) {
            let parts = stock.with_version(chunk.id, version, &copies)?;
            if version != chunk.version && are_enough(&parts) {
                return Ok(Outlook::Mended);
            }
            usable.extend((!parts.is_empty()).then_some((version, parts)));
        }
        if let Some(split) = Split::find(chunk.id, usable, &copies, possible).filter(|_| are_all_back) {
            return Ok(Outlook::Split(split));
        }
        if are_enough(&copies) {
            return Ok(Outlook::SetBack);
        }
        let holds_nothing = || {
            length <= parts::start_of_chunk(chunk.index)
                || (may_be_behind && self.has_filled_a_hole(inode, chunk).unwrap_or(false))
        };
        Ok(if are_all_back && chunk.version == 1 && holds_nothing() { Outlook::Void } else { Outlook::Unchanged })
    }

    /// A new chunk has the same line in the log if it was to be a copy of one that a snapshot shares.
    fn has_filled_a_hole(&self, inode: u64, chunk: &Chunk) -> Result<bool> {
        let folder = &self.server.data_path;
        let dumps = [folder.metadata(), folder.old_dump(1)];
        let Some(dump) = dumps.into_iter().find(|dump| FileId::at(dump) == self.dump) else { return Ok(false) };
        let (dumped_at, mut history) = (metadata_file::version(&dump)?, History::of(folder));
        let (start, mut next) = (parts::start_of_chunk(chunk.index), None);
        while next != Some(dumped_at) {
            let is_next = |change: &Change| next.is_none_or(|next| change.number + 1 == next);
            let Some(change) = history.previous()?.filter(is_next) else { return Ok(false) };
            match change.operation() {
                Operation::Length { inode: cut, length } if cut == inode && length <= start => return Ok(true),
                Operation::Share { inodes, .. } if inodes.contains(&inode) => return Ok(false),
                Operation::Lock(lock) if (lock.inode, lock.index) == (inode, chunk.index) && lock.chunk != chunk.id => {
                    return Ok(false);
                }
                _ => next = Some(change.number),
            }
        }
        Ok(disk::size(&dump) <= MAX_DUMP_BYTES && !metadata_file::has_chunk(&dump, inode, chunk.index)?)
    }
}
