//! What members tell each other about the floating IPs' TCP connections. These types are the format.

use super::fields::{Fields, FrameReader, FrameWriter};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// With IPv6 and four MACs, a full page still fits the smallest IPv6 packet.
pub const PAGE_LENGTH: usize = 25;
pub const MAX_PAGES: usize = 600;
/// Stands where a frame has its message. No varint is this long, so no release reads it as one.
pub(super) const NO_MESSAGE: [u8; 10] = [0xff; 10];
const TAG: u8 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Connection {
    pub floating: (IpAddr, u16),
    pub peer: (IpAddr, u16),
}

/// One part of a list, which is always replaced whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub index: u16,
    pub connections: Vec<Connection>,
}

/// `list` is random for each hold. A serial counts the changes of pages in one list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListNote {
    /// The sender has the floating IPs.
    Holding { list: u32 },
    /// The sender has every change up to `serial`.
    Received { list: u32, serial: u64 },
    /// No page has a serial between `after` and `serial`. The `last` of a batch is answered.
    Changed { list: u32, after: u64, serial: u64, last: bool, page: Page },
}

/// Appends a tagged field, unless that would make `out` longer than `limit`.
pub(super) fn encode(note: &ListNote, out: &mut Vec<u8>, limit: usize) {
    FrameWriter { out, limit }.exchange(TAG, "", &mut Some(note.clone()));
}

pub(super) fn decode(fields: &[u8]) -> Option<ListNote> {
    let mut note = None;
    FrameReader::new(fields).exchange(TAG, "", &mut note);
    note.filter(|note| match note {
        ListNote::Changed { page, .. } => usize::from(page.index) < MAX_PAGES && page.connections.len() <= PAGE_LENGTH,
        ListNote::Holding { .. } | ListNote::Received { .. } => true,
    })
}
