//! Finding a copy's markers: reading its change logs forward and by number, as the server loads them.
//!
//! The place is kept in the data folder, so that each line is read once.

use super::changelog::{self, Change, Lines, MAX_LINE_BYTES, MOST_BACK_LOGS};
use super::data_folder::DataFolder;
use super::disk::{self, FileId};
use super::marker::{Chain, Marker, SIGN};
use crate::sys;
use crate::time::Time;
use md5::{Digest, Md5};
use memchr::{memchr, memchr_iter, memmem, memrchr};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

const FILE: &str = ".leil-uraft-timeline";
/// The most that whoever goes on from the stored place has to read again.
const MAX_UNSTORED_BYTES: u64 = 16 << 20;
const LOADED_LOGS: usize = 3;

type LineDigest = [u8; 16];

#[derive(Default, Serialize, Deserialize)]
pub struct MarkerReader {
    pub chain: Chain,
    /// Of the last line that counted.
    counted: LineDigest,
    /// The logs that there were at the last look.
    known: Vec<FileId>,
    place: Option<Place>,
    /// The open log, if the server has downloaded the metadata beside it, and what the copy was until then. The
    /// server may replay that log's own changes on top of the download, which would splice the copy.
    survivor: Option<(FileId, Chain)>,
    #[serde(skip)]
    unstored_bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    log: FileId,
    offset: u64,
    /// The number and the digest of the line that ends there.
    line: Option<(u64, LineDigest)>,
    has_marker: bool,
}

struct Log {
    age: usize,
    id: FileId,
    file: File,
}

impl Log {
    fn first_number(&self) -> Option<u64> {
        let mut start = [0; 24];
        self.file.read_at(&mut start, 0).ok().and_then(|_| changelog::number(&start))
    }
}

impl MarkerReader {
    pub fn stored(folder: &DataFolder) -> MarkerReader {
        fs::read(folder.join(FILE)).ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
    }

    /// A failure only makes the next reader start further back. A folder with no log may be a bare mount point.
    pub fn store_when_due(&mut self, folder: &DataFolder) {
        if self.place.is_some() && self.unstored_bytes >= MAX_UNSTORED_BYTES {
            self.unstored_bytes = 0;
            let _ = disk::replace(folder, FILE, &serde_json::to_vec(self).unwrap_or_default());
        }
    }

    /// Whether there is a marker to repeat, and the open log has none.
    pub fn lacks_repeat(&self, folder: &DataFolder) -> bool {
        let has_marker = |place: Place| place.has_marker && Some(place.log) == FileId::at(&folder.log(0));
        self.chain.last.is_some() && !self.place.is_some_and(has_marker)
    }

    /// Returns false if it has not reached the end by `deadline`.
    pub fn read_on(&mut self, folder: &DataFolder, deadline: Time) -> io::Result<bool> {
        let mut buffer = Vec::new();
        for log in self.logs_to_read(self.open_logs(folder)?)? {
            let mut place = self.place.filter(|place| place.log == log.id).unwrap_or_else(|| self.enter(log.id));
            let length = log.file.metadata()?.len();
            while place.offset < length {
                buffer.resize((length - place.offset).min(MAX_LINE_BYTES as u64) as usize, 0);
                log.file.read_exact_at(&mut buffer, place.offset)?;
                let whole = match memrchr(b'\n', &buffer) {
                    Some(end) => end + 1,
                    // No line is this long, but the zeros that a power cut leaves may be.
                    None if buffer.len() == MAX_LINE_BYTES => MAX_LINE_BYTES,
                    None => break,
                };
                self.take(&mut place, &buffer[..whole]);
                place.offset += whole as u64;
                self.place = Some(place);
                self.unstored_bytes += whole as u64;
                if sys::now() >= deadline && length - place.offset > MAX_LINE_BYTES as u64 {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Oldest first: those that the server loads, and older ones if the place has moved that far down.
    fn open_logs(&self, folder: &DataFolder) -> io::Result<Vec<Log>> {
        let (names, mut logs) = (folder.files(), Vec::<Log>::new());
        // A rotation moves logs the same way, so it hides none.
        for age in 0..=MOST_BACK_LOGS {
            match File::open(folder.join(names.log(age))) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => {
                    let file = opened?;
                    logs.insert(0, Log { age, id: FileId::of(&file.metadata()?), file });
                }
            }
            if age + 1 >= LOADED_LOGS && self.place.is_none_or(|place| logs.iter().any(|log| log.id == place.log)) {
                logs.dedup_by_key(|log| log.id);
                return Ok(logs);
            }
        }
        Ok(loaded(logs))
    }

    /// From the one that has the place. If that is gone, the reading starts again.
    fn logs_to_read(&mut self, mut logs: Vec<Log>) -> io::Result<Vec<Log>> {
        let known = std::mem::replace(&mut self.known, logs.iter().map(|log| log.id).collect());
        // A dump adds a log at the new end. Only a download, a restore or an operator puts one at the old end.
        let is_replaced = match &logs[..] {
            // A download replaces no log that is this old. The ones after it then don't go on where it ends.
            [oldest, newer @ ..] if oldest.age >= LOADED_LOGS => {
                let end = Lines::new(oldest.file.try_clone()?, u64::MAX)?.previous()?;
                let next = end.and_then(|line| changelog::number(&line)?.checked_add(1));
                newer.iter().find_map(Log::first_number).is_some_and(|first| Some(first) != next)
            }
            _ => logs.first().is_none_or(|oldest| !known.contains(&oldest.id)),
        };
        let Some(place) = self.place else { return Ok(logs) };
        if let Some(found) = logs.iter().position(|log| log.id == place.log && !is_replaced) {
            let before = Lines::new(logs[found].file.try_clone()?, place.offset)?.previous()?;
            if before.and_then(|line| identify(&line)) == place.line {
                return Ok(logs.split_off(found));
            }
        }
        *self = MarkerReader {
            chain: Chain { is_spliced: self.chain.is_spliced && !is_replaced, ..Chain::default() },
            known: std::mem::take(&mut self.known),
            survivor: is_replaced.then_some((place.log, self.chain)),
            unstored_bytes: MAX_UNSTORED_BYTES,
            ..MarkerReader::default()
        };
        Ok(loaded(logs))
    }

    fn enter(&mut self, log: FileId) -> Place {
        // The server replays whatever its open log has beyond the end of a download.
        if let Some((_, own)) = self.survivor.take_if(|(survivor, _)| *survivor == log) {
            let is_longer = own.span.zip(self.chain.span).is_some_and(|(own, downloaded)| own.1 > downloaded.1);
            self.chain.is_spliced |= is_longer && own.mark() != self.chain.mark();
        }
        self.unstored_bytes = MAX_UNSTORED_BYTES;
        *self.place.insert(Place { log, offset: 0, line: None, has_marker: false })
    }

    /// Lines that are all new, or all old, are taken at once. Only those around a jump are looked at one by one.
    fn take(&mut self, place: &mut Place, lines: &[u8]) {
        let last_start = memrchr(b'\n', &lines[..lines.len() - 1]).map_or(0, |end| end + 1);
        let next = self.chain.span.map_or(0, |(_, next)| next);
        let last_line = identify(&lines[last_start..]);
        let count = memchr_iter(b'\n', lines).count() as u64;
        let run = changelog::number(lines).zip(last_line);
        match run.filter(|&(first, (last, _))| last.checked_sub(first) == count.checked_sub(1)) {
            Some((_, (last, _))) if last < next => {}
            Some((first, (last, digest))) if first >= next => {
                // Where two logs overlap, the second must go on from the very line at which the first ended.
                let overlap = place.line.filter(|&(number, _)| Some(number) == next.checked_sub(1));
                self.chain.is_spliced |= overlap.is_some_and(|(_, digest)| digest != self.counted);
                self.chain.span = Some((self.chain.span.map_or(first, |span| span.0), last.saturating_add(1)));
                self.counted = digest;
                self.add_markers(place, lines);
            }
            _ if last_start > 0 => {
                return lines.split_inclusive(|&byte| byte == b'\n').for_each(|line| self.take(place, line));
            }
            _ => {}
        }
        place.line = last_line;
    }

    fn add_markers(&mut self, place: &mut Place, lines: &[u8]) {
        for at in memmem::find_iter(lines, SIGN) {
            let line = &lines[memrchr(b'\n', &lines[..at]).map_or(0, |end| end + 1)..];
            let line = &line[..memchr(b'\n', line).map_or(0, |end| end + 1)];
            if let Some(marker) = Change::parse(line.to_vec()).as_ref().and_then(Marker::parse) {
                self.chain.add(marker);
                place.has_marker = true;
                self.unstored_bytes = MAX_UNSTORED_BYTES;
            }
        }
    }
}

fn loaded(logs: Vec<Log>) -> Vec<Log> {
    logs.into_iter().filter(|log| log.age < LOADED_LOGS).collect()
}

fn identify(line: &[u8]) -> Option<(u64, LineDigest)> {
    Some((changelog::number(line).filter(|_| changelog::is_whole(line))?, Md5::digest(line).into()))
}

#[cfg(test)]
mod tests;
