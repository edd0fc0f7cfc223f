//! The stand-in's mounts and chunkservers. A mount is a connection, and files describe the chunkservers.

use super::{frame, read_frame};
use std::fs;
use std::io::{self, Write};
use std::net::{IpAddr, TcpStream};
use std::path::Path;

/// A frame that the real protocol lacks: be a mount, with the given session if the server knows it.
pub const MOUNT: u32 = 0x7003;
/// A line for each connected chunkserver: one of its settings, as `KEY: value`.
pub const CHUNKSERVERS: &str = "chunkservers";
/// Holds their number.
pub const MISSING_CHUNKS: &str = "missing-chunks";
pub const SESSIONS_FILE: &str = "sessions.sfs";
const REGISTER_CLIENT: u32 = 400;
const LIST_CHUNKSERVERS: u32 = 500;
const LIST_SESSIONS: u32 = 508;
const LIST_METALOGGERS: u32 = 522;
const CHUNK_HEALTH: u32 = 1526;
const DUMP_CONFIG: u32 = 1603;
/// With no counters.
const SESSIONS_HEADER: &[u8] = b"SFSS \x01\x06\x04\0\0";
const SESSION_BYTES: usize = 43;

#[derive(Default)]
pub struct Service {
    pub known: Vec<u32>,
    pub mounted: Vec<u32>,
    /// Once it does, it goes on doing so.
    admits: bool,
}

impl Service {
    pub fn load(folder: &Path) -> Service {
        let file = fs::read(folder.join(super::named(SESSIONS_FILE))).unwrap_or_default();
        let records = file.strip_prefix(SESSIONS_HEADER).unwrap_or_default().chunks(SESSION_BYTES);
        let known = records.map(|record| u32::from_be_bytes(*record.first_chunk().unwrap())).collect();
        Service { known, ..Service::default() }
    }

    pub fn sessions_file(&self) -> Vec<u8> {
        let records = self.known.iter().flat_map(|id| [&id.to_be_bytes()[..], &[0; SESSION_BYTES - 4]].concat());
        SESSIONS_HEADER.iter().copied().chain(records).collect()
    }

    /// A master's whole reply, or `None` if it closes the connection.
    pub fn answer(&mut self, folder: &Path, kind: u32, logged_in: bool) -> Option<Vec<u8>> {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        let missing: u64 = read(MISSING_CHUNKS).parse().unwrap_or(0);
        self.admits |= missing < 100;
        let body = match kind {
            REGISTER_CLIENT if self.admits => vec![7; 32],
            LIST_CHUNKSERVERS => vec![0; 54 * read(CHUNKSERVERS).lines().count()],
            LIST_METALOGGERS => Vec::new(),
            LIST_SESSIONS => {
                let entries = self.mounted.iter().flat_map(|id| [&id.to_be_bytes()[..], &[0; 33]].concat());
                [0, 0].into_iter().chain(entries).collect()
            }
            CHUNK_HEALTH => [&[0; 13][..], &[0, 0, 0, 1, 2], &missing.to_be_bytes(), &[0; 8]].concat(),
            DUMP_CONFIG if logged_in => {
                let mut text = "master:\n  MASTER_RECONNECTION_DELAY: 9\nchunkservers:\n".to_owned();
                for (index, setting) in read(CHUNKSERVERS).lines().enumerate() {
                    text += &format!("  192.0.2.{}:9422:\n    {setting}\n", 50 + index);
                }
                text += "metaloggers:\n  {}\0";
                [&[0; 4], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
            }
            _ => return None,
        };
        Some(frame(kind + 1, &[&body]))
    }
}

/// Mounts with `session`, or 0 for a new one. Returns the connection, and the session that it got.
pub fn mount(master: IpAddr, session: u32) -> io::Result<(TcpStream, u32)> {
    let mut stream = TcpStream::connect((master, 9421))?;
    stream.write_all(&frame(MOUNT, &[&[0; 4], &session.to_be_bytes()]))?;
    let (_, body) = read_frame(&stream)?;
    Ok((stream, u32::from_be_bytes(*body.last_chunk().unwrap())))
}
