//! The protocol between a master and its shadows, on the MATOML port.

use super::admin::{Admin, MAX_FRAME_BYTES, frame, unexpected};
use crate::helper::datadir::changelog::Change;
use std::io::{self, Read, Write};

const REGISTER: u32 = 0x429;
const REGISTERED: u32 = 0x42a;
const START_TLS: u32 = 0x42f;
const CHANGE: u32 = 0x33;
const END_SESSION: u32 = 0x41c;
const REGISTER_METALOGGER: u32 = 50;
const OPEN_FILE: u32 = 60;
const READ_FILE: u32 = 62;
const METADATA_FILE: u8 = 1;
const SESSIONS_FILE: u8 = 2;
/// Newest first. The master opens both when it is asked for the metadata.
const LOG_FILES: [u8; 2] = [11, 12];
/// More than the longest line.
const LOG_BLOCK_BYTES: u64 = 1 << 20;
/// Before the data: its offset, length and checksum.
const DATA_HEADER_BYTES: usize = 16;

/// The first frame that a shadow sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registration {
    pub software: u32,
    /// The number of the first change that it lacks, or 0 if it has nothing to continue from.
    pub version: u64,
}

impl Registration {
    pub const BYTES: usize = 28;

    pub fn parse(bytes: &[u8]) -> Option<Registration> {
        let body = bytes.strip_prefix([REGISTER, 20, 0].map(u32::to_be_bytes).as_flattened())?;
        let (software, rest) = body.split_first_chunk()?;
        let (_timeout, version) = rest.split_first_chunk::<4>()?;
        Some(Registration {
            software: u32::from_be_bytes(*software),
            version: u64::from_be_bytes(version.try_into().ok()?),
        })
    }

    /// What a peer that has sent these bytes wants instead, as soon as they show it.
    pub fn other_request(bytes: &[u8]) -> Option<String> {
        match u32::from_be_bytes(*bytes.first_chunk()?) {
            START_TLS => Some("TLS".to_owned()),
            REGISTER if bytes.len() < Self::BYTES || Self::parse(bytes).is_some() => None,
            REGISTER => Some("an unknown version of the protocol".to_owned()),
            kind => Some(format!("a message of type {kind:#x}")),
        }
    }

    /// Names the shadow's own version, since any other makes it drop what it has loaded.
    pub fn acceptance(self) -> Vec<u8> {
        frame(REGISTERED, &[&1u32.to_be_bytes(), &self.software.to_be_bytes(), &self.version.to_be_bytes()])
    }
}

/// `text` is what follows the number in the change log.
pub fn change_frame(number: u64, text: &[u8]) -> Vec<u8> {
    frame(CHANGE, &[&[0xff], &number.to_be_bytes(), text, &[0]])
}

/// Asks for each change from now on, without counting as a shadow.
pub fn metalogger_registration() -> Vec<u8> {
    // The layout's version, the lowest software version, and the longest timeout.
    frame(REGISTER_METALOGGER, &[&[1], &1u32.to_be_bytes(), &u16::MAX.to_be_bytes()])
}

/// What a master sends to all that have registered.
pub enum Broadcast {
    Change(u64),
    /// It is stopping, and its shadows will take no further change.
    EndOfSession,
    Other,
}

impl Broadcast {
    pub fn parse(kind: u32, body: &[u8]) -> Broadcast {
        match (kind, body.split_first_chunk::<9>()) {
            (END_SESSION, _) => Broadcast::EndOfSession,
            (CHANGE, Some((&[0xff, ref number @ ..], _))) => Broadcast::Change(u64::from_be_bytes(*number)),
            _ => Broadcast::Other,
        }
    }
}

/// The master's file of sessions. It does not register, so the master takes it for no shadow and sends it no changes.
pub fn download_sessions(master: &mut Admin<impl Read + Write>) -> io::Result<Vec<u8>> {
    let length = Some(open_file(master, SESSIONS_FILE)?).filter(|&length| length < MAX_FRAME_BYTES as u64);
    read_file(master, 0, length.ok_or_else(|| unexpected(OPEN_FILE + 1))? as u32)
}

/// The master's changes from the number `oldest` on, last first, as far as the last `limit` bytes of its logs go.
pub fn download_changes(master: &mut Admin<impl Read + Write>, oldest: u64, limit: u64) -> io::Result<Vec<Change>> {
    open_file(master, METADATA_FILE)?;
    let mut changes: Vec<Change> = Vec::new();
    let mut blocks_left = limit / LOG_BLOCK_BYTES;
    for log in LOG_FILES {
        let mut end = open_file(master, log)?;
        while end > 0 && blocks_left > 0 {
            let start = end.saturating_sub(LOG_BLOCK_BYTES);
            let block = read_file(master, start, (end - start) as u32)?;
            let mut lines = block.split_inclusive(|&byte| byte == b'\n');
            // The first line may have begun earlier, and comes whole with the next block.
            end = if start == 0 { 0 } else { start + lines.next().map_or(0, <[u8]>::len) as u64 };
            blocks_left -= 1;
            for change in lines.rev().filter_map(|line| Change::parse(line.to_vec())) {
                if change.number < oldest {
                    return Ok(changes);
                } else if changes.last().is_none_or(|later| change.number < later.number) {
                    changes.push(change);
                }
            }
        }
    }
    Ok(changes)
}

/// Returns its length.
fn open_file(master: &mut Admin<impl Read + Write>, file: u8) -> io::Result<u64> {
    let reply = master.request(OPEN_FILE, &[&[file]])?;
    reply.try_into().map(u64::from_be_bytes).map_err(|_| unexpected(OPEN_FILE + 1))
}

fn read_file(master: &mut Admin<impl Read + Write>, offset: u64, length: u32) -> io::Result<Vec<u8>> {
    let reply = master.request(READ_FILE, &[&offset.to_be_bytes(), &length.to_be_bytes()])?;
    let data = reply.get(DATA_HEADER_BYTES..).filter(|data| data.len() == length as usize);
    data.map(<[u8]>::to_vec).ok_or_else(|| unexpected(READ_FILE + 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    fn master_with(logs: [String; 2]) -> Admin<UnixStream> {
        let (ours, theirs) = UnixStream::pair().unwrap();
        std::thread::spawn(move || {
            let (mut peer, mut open) = (Admin(theirs), &[][..]);
            while let Ok((kind, body)) = peer.read_frame() {
                let reply = if kind == OPEN_FILE {
                    open = usize::from(body[0]).checked_sub(11).map_or(&[], |age| logs[age].as_bytes());
                    (open.len() as u64).to_be_bytes().to_vec()
                } else {
                    let offset = u64::from_be_bytes(*body.first_chunk().unwrap()) as usize;
                    let length = u32::from_be_bytes(*body.last_chunk().unwrap()) as usize;
                    [&[0; DATA_HEADER_BYTES], &open[offset..offset + length]].concat()
                };
                peer.0.write_all(&frame(kind + 1, &[&reply])).unwrap();
            }
        });
        Admin(ours)
    }

    #[test]
    fn changes_come_whole_across_blocks_and_logs_up_to_the_limit() {
        let log = |numbers: std::ops::Range<u64>| numbers.map(|number| format!("{number:04}: {:993}\n", "")).collect();
        for (limit, first) in [(64 << 20, 500), (1 << 20, 4000 - 1048)] {
            let changes = download_changes(&mut master_with([log(1000..4000), log(1..1000)]), 500, limit).unwrap();
            assert!(changes.iter().map(|change| change.number).eq((first..4000).rev()));
        }
    }
}
