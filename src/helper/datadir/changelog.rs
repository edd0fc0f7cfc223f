//! Reading change logs from the end, so that the work doesn't grow with their size.
//!
//! A line is `NUMBER: TEXT`. Its number is the version that the change was made to, so a copy
//! at version 10 has the changes up to 9.

use super::data_folder::DataFolder;
use crate::helper::protocol::admin::Unlock;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// The server writes at most 200,000.
pub const MAX_LINE_BYTES: usize = 256 << 10;
/// The server's default.
pub const MOST_BACK_LOGS: usize = 50;
const READ_BYTES: u64 = 32 << 10;
/// More than the longest skip of ids makes.
const MAX_RECENT_LINES: usize = 3_000_000;
const MAX_RECENT_KEPT: usize = 500_000;

/// The first `length` bytes of a change log.
#[derive(Clone)]
pub struct Log {
    pub path: PathBuf,
    pub length: u64,
}

impl Log {
    pub fn whole(path: PathBuf) -> Log {
        Log { path, length: u64::MAX }
    }
}

#[derive(PartialEq, Eq)]
pub struct Change {
    pub number: u64,
    pub line: Vec<u8>,
}

impl Change {
    pub fn parse(line: Vec<u8>) -> Option<Change> {
        let number = number(&line)?;
        is_whole(&line).then_some(Change { number, line })
    }

    /// The line without its number and its line feed.
    pub fn text(&self) -> &[u8] {
        let text = self.line.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default();
        let text = text.strip_prefix(b" ").unwrap_or(text);
        text.strip_suffix(b"\n").unwrap_or(text)
    }

    /// By the master's clock, in seconds.
    pub fn time(&self) -> u64 {
        self.fields().and_then(|(time, ..)| time.parse().ok()).unwrap_or(0)
    }

    pub fn operation(&self) -> Operation<'_> {
        self.known_operation().unwrap_or(Operation::Other)
    }

    fn known_operation(&self) -> Option<Operation<'_>> {
        let (_, name, arguments, result) = self.fields()?;
        let argument = |at: usize| arguments.split(',').nth(at);
        let number = |at: usize| argument(at)?.parse::<u64>().ok();
        let word = |at: usize| number(at)?.try_into().ok();
        let lock = |id, raises_version| {
            Some(Lock { inode: number(0)?, index: word(1)?, id, chunk: result.parse().ok()?, raises_version })
        };
        Some(match name {
            "CREATE" | "SYMLINK" => Operation::MakeInode { name: argument(1).unwrap_or_default() },
            "CLONE" => Operation::Share { inodes: [number(0)?, number(2)?], makes_inode: true },
            "APPEND" => Operation::Share { inodes: [number(0)?, number(1)?], makes_inode: false },
            "LENGTH" => Operation::Length { inode: number(0)?, length: number(1)? },
            "SESSION" => Operation::MakeSession,
            "WRITE" => Operation::Lock(lock(word(3)?, word(2)? == 1)?),
            "TRUNC" => Operation::Lock(lock(word(2)?, true)?),
            "INCVERSION" => Operation::Raise { chunk: number(0)? },
            "UNLOCK" => Operation::Unlock { chunk: number(0)? },
            "ACQUIRE" => Operation::Open { inode: number(0)?, session: word(1)? },
            "RELEASE" => Operation::Close { inode: number(0)?, session: word(1)? },
            "NEXTCHUNKID" => Operation::NextChunkId(number(0)?),
            _ => return None,
        })
    }

    pub fn lock(&self) -> Option<Lock> {
        if let Operation::Lock(lock) = self.operation() { Some(lock) } else { None }
    }

    /// The release of a range lock on the root folder, as [`Unlock`] asks for it.
    pub fn root_unlock(&self) -> Option<Unlock> {
        let (_, "FLCK", arguments, _) = self.fields()? else { return None };
        match arguments.split(',').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?[..] {
            [1, 1, start, end, owner, session, 1] => {
                Some(Unlock { session: session.try_into().ok()?, owner, start, end })
            }
            _ => None,
        }
    }

    /// The text is `TIME|NAME(ARGUMENTS):RESULT`. In a name, commas, brackets and all that isn't ASCII are escaped.
    fn fields(&self) -> Option<(&str, &str, &str, &str)> {
        let (time, rest) = std::str::from_utf8(self.text()).ok()?.split_once('|')?;
        let (name, rest) = rest.split_once('(')?;
        let (arguments, result) = rest.split_once(')')?;
        Some((time, name, arguments, result.trim_start_matches(':')))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    MakeInode { name: &'a str },
    Share { inodes: [u64; 2], makes_inode: bool },
    Length { inode: u64, length: u64 },
    MakeSession,
    Lock(Lock),
    Unlock { chunk: u64 },
    Raise { chunk: u64 },
    Open { inode: u64, session: u32 },
    Close { inode: u64, session: u32 },
    NextChunkId(u64),
    Other,
}

impl Operation<'_> {
    pub fn makes_inode(&self) -> bool {
        matches!(self, Operation::MakeInode { .. } | Operation::Share { makes_inode: true, .. })
    }

    fn concerns_chunks(&self) -> bool {
        use Operation::*;
        matches!(self, Share { .. } | Lock(_) | Unlock { .. } | Raise { .. } | NextChunkId(_))
    }

    /// The chunk that the chunkservers are told to make, or to give its next version.
    pub fn raised_chunk(&self) -> Option<u64> {
        match *self {
            Operation::Lock(Lock { chunk, raises_version: true, .. }) | Operation::Raise { chunk } => Some(chunk),
            _ => None,
        }
    }
}

/// On a chunk, for a write or a truncation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    pub inode: u64,
    /// The chunk's place in the file.
    pub index: u32,
    pub id: u32,
    pub chunk: u64,
    /// The chunkservers are then told to give the chunk its next version, or to make it.
    pub raises_version: bool,
}

/// Of the first of these lines.
pub fn number(lines: &[u8]) -> Option<u64> {
    std::str::from_utf8(lines.split(|&byte| byte == b':').next()?).ok()?.parse().ok()
}

/// A power cut leaves part of a line, and zeros for blocks that were never written.
pub fn is_whole(line: &[u8]) -> bool {
    line.ends_with(b"\n") && !line.contains(&0)
}

/// Of the last whole change in one log, if it is there.
pub fn last_number(path: &Path) -> io::Result<Option<u64>> {
    Ok(History::new(vec![Log::whole(path.to_owned())], u64::MAX).previous()?.map(|change| change.number))
}

/// A file's lines, last first. One that is too long comes in pieces.
pub struct Lines {
    file: File,
    /// Where `buffer` lies in the file.
    start: u64,
    buffer: Vec<u8>,
}

impl Lines {
    pub fn new(file: File, length: u64) -> io::Result<Lines> {
        Ok(Lines { start: length.min(file.metadata()?.len()), file, buffer: Vec::new() })
    }

    /// Where the line that was returned last begins.
    pub fn position(&self) -> u64 {
        self.start + self.buffer.len() as u64
    }

    pub fn previous(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let before_end = &self.buffer[..self.buffer.len().saturating_sub(1)];
            if let Some(at) = before_end.iter().rposition(|&byte| byte == b'\n') {
                return Ok(Some(self.buffer.split_off(at + 1)));
            }
            if self.start == 0 || self.buffer.len() > MAX_LINE_BYTES {
                return Ok(Some(std::mem::take(&mut self.buffer)).filter(|line| !line.is_empty()));
            }
            let mut block = vec![0; self.start.min(READ_BYTES) as usize];
            self.start -= block.len() as u64;
            self.file.read_exact_at(&mut block, self.start)?;
            block.append(&mut self.buffer);
            self.buffer = block;
        }
    }
}

/// The changes that led to a version, last first.
///
/// A server that has loaded another's metadata goes on in the same log, from a lower number.
/// What it wrote before under those numbers is no longer its history, and is left out.
pub struct History {
    logs: std::vec::IntoIter<Log>,
    lines: Option<Lines>,
    below: u64,
}

impl History {
    /// `logs` are newest first, and need not exist.
    pub fn new(logs: Vec<Log>, version: u64) -> History {
        History { logs: logs.into_iter(), lines: None, below: version }
    }

    /// All that the logs in `folder` hold.
    pub fn of(folder: &DataFolder) -> History {
        History::new(folder.logs().map(Log::whole).into(), u64::MAX)
    }

    /// Also from the logs that a server no longer loads, since a few restarts retire even recent ones. It may have gaps.
    pub fn before(folder: &DataFolder, version: u64) -> History {
        History::new((0..=MOST_BACK_LOGS).map(|age| Log::whole(folder.log(age))).collect(), version)
    }

    /// What has been done to chunks since the copy had this version.
    pub fn since(mut self, version: u64) -> io::Result<Recent> {
        let mut recent = Recent { changes: Vec::new(), version, has_gap: false };
        for _ in 0..MAX_RECENT_LINES {
            let Some(change) = self.previous()?.filter(|change| change.number >= version) else { break };
            recent.version = recent.version.max(change.number + 1);
            recent.has_gap = change.number > version;
            if change.operation().concerns_chunks() {
                recent.changes.push(change);
            }
            if recent.changes.len() == MAX_RECENT_KEPT {
                break;
            }
        }
        recent.changes.reverse();
        Ok(recent)
    }

    pub fn previous(&mut self) -> io::Result<Option<Change>> {
        loop {
            if let Some(lines) = &mut self.lines
                && let Some(line) = lines.previous()?
            {
                if let Some(change) = Change::parse(line).filter(|change| change.number < self.below) {
                    self.below = change.number;
                    return Ok(Some(change));
                }
                continue;
            }
            let Some(log) = self.logs.next() else { return Ok(None) };
            self.lines = match File::open(&log.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                opened => Some(Lines::new(opened?, log.length)?),
            };
        }
    }
}

pub struct Recent {
    /// The oldest first.
    pub changes: Vec<Change>,
    /// The one that the log has reached.
    pub version: u64,
    /// The earliest were too many, or are no longer in the logs.
    pub has_gap: bool,
}

/// The version after the last whole line.
pub fn version(folder: &DataFolder) -> io::Result<Option<u64>> {
    Ok(History::of(folder).previous()?.map(|change| change.number + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_changes_are_those_to_chunks_and_tell_of_a_gap_before_them() {
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&log, "5: 9|UNLOCK(1)\n6: 9|SESSION():3\n7: 9|UNLOCK(2)\n8: 9|SESSION():4\n").unwrap();
        let cases: [(_, &[_], _); 4] = [(4, &[5, 7], true), (5, &[5, 7], false), (6, &[7], false), (9, &[], false)];
        for (version, numbers, has_gap) in cases {
            let recent = History::new(vec![Log::whole(log.path().into())], u64::MAX).since(version).unwrap();
            assert_eq!(Vec::from_iter(recent.changes.iter().map(|change| change.number)), numbers);
            assert_eq!((recent.version, recent.has_gap), (9, has_gap), "since {version}");
        }
    }
}
