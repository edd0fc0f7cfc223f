//! The protocol between a master and its shadows, on the MATOML port.

use super::admin::{Admin, MAX_FRAME_BYTES, frame, unexpected};
use std::io::{self, Read, Write};

const REGISTER: u32 = 0x429;
const REGISTERED: u32 = 0x42a;
const START_TLS: u32 = 0x42f;
const CHANGE: u32 = 0x33;
const END_SESSION: u32 = 0x41c;
const REGISTER_METALOGGER: u32 = 50;
const OPEN_FILE: u32 = 60;
const READ_FILE: u32 = 62;
const SESSIONS_FILE: u8 = 2;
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
    let reply = master.request(OPEN_FILE, &[&[SESSIONS_FILE]])?;
    let length = reply.try_into().ok().map(u64::from_be_bytes).filter(|&length| length < MAX_FRAME_BYTES as u64);
    let length = length.ok_or_else(|| unexpected(OPEN_FILE + 1))? as u32;
    let reply = master.request(READ_FILE, &[&0u64.to_be_bytes(), &length.to_be_bytes()])?;
    let data = reply.get(DATA_HEADER_BYTES..).filter(|data| data.len() == length as usize);
    data.map(<[u8]>::to_vec).ok_or_else(|| unexpected(READ_FILE + 1))
}
