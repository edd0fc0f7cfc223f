//! The history of changes of master, as members exchange it and as its file holds it. These types are the format.
//!
//! A record is frozen whole: a release that dropped a field of it would never agree with one that kept it.

use super::convert::{Convert, Extended, unchanged};
use super::fields::{Fields, FrameReader, FrameWriter};
use super::sealed::Sealed;
use crate::node::{Cause, Timeline};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::net::SocketAddr;

/// With these three limits, the longest record fits the smallest IPv6 packet.
pub const MAX_NAME_BYTES: usize = 64;
pub const MAX_PATH_BYTES: usize = 180;
pub const MAX_SAVED: usize = 3;
pub const MAX_LISTS: usize = 3;
const TAG: u8 = 40;
const WHOLE_DIGEST_TAG: u8 = 67;

pub type Fingerprint = [u8; 8];

/// One change of master. Its timeline, `term` and `tag`, identifies it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Rises when the terms start again, as after the loss of every state file.
    pub era: u32,
    pub term: u64,
    pub tag: u32,
    pub unix_time: u64,
    pub from: Option<Named>,
    pub to: Named,
    pub cause: CauseCode,
    pub outage_ms: Option<u32>,
    pub lost: u64,
    pub exact: bool,
    pub saved: Vec<Saved>,
}

/// A node as it was called at the time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Named {
    pub source: NameSource,
    pub name: String,
    pub address: SocketAddr,
}

/// The later is the more trustworthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NameSource {
    MemberList,
    /// The node at that address gave it, perhaps long afterwards.
    Node,
    /// The new master knew it by that name when it took over.
    NewMaster,
}

/// A file of changes that the new master lacked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Saved {
    pub count: Count,
    pub changes: u64,
    pub node: String,
    pub file: String,
}

/// What the number of saved changes says of the loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Count {
    /// The new master may have some of them.
    Unsure,
    AtLeast,
    Exact,
}

/// What followed the change of master with this timeline. It is frozen whole, as a record is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aftermath {
    pub term: u64,
    pub tag: u32,
    /// By the new master.
    pub skipped: Option<Ids>,
    /// By the lost changes.
    pub used: Option<Ids>,
    pub mended: Vec<Mended>,
    /// From the promotion until clients were admitted.
    pub admitted_ms: Option<u32>,
}

/// How many of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ids {
    pub inodes: u64,
    pub sessions: u64,
}

/// A list of mended files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mended {
    pub files: u64,
    pub node: String,
    pub list: String,
}

impl Aftermath {
    pub fn timeline(&self) -> Timeline {
        Timeline { term: self.term, tag: self.tag }
    }

    pub fn is_within_limits(&self) -> bool {
        self.mended.len() <= MAX_LISTS
            && self.mended.iter().all(|each| each.node.len() <= MAX_NAME_BYTES && each.list.len() <= MAX_PATH_BYTES)
    }
}

/// A cause by its numbers in a message, so that a release can pass on one that it doesn't know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CauseCode {
    later: Option<u8>,
    nearest: u8,
}

impl From<Cause> for CauseCode {
    fn from(cause: Cause) -> CauseCode {
        fn number(variant: &impl Serialize) -> u8 {
            postcard::to_slice(variant, &mut [0]).map_or(0, |bytes| bytes[0])
        }
        CauseCode { later: cause.to_later().as_ref().map(number), nearest: number(&cause.to_wire()) }
    }
}

impl From<CauseCode> for Cause {
    fn from(code: CauseCode) -> Cause {
        let later = code.later.and_then(|number| postcard::from_bytes(&[number]).ok()).map(Cause::from_later);
        later.or_else(|| postcard::from_bytes(&[code.nearest]).ok().map(Cause::from_wire)).unwrap_or_default()
    }
}

impl Record {
    pub fn timeline(&self) -> Timeline {
        Timeline { term: self.term, tag: self.tag }
    }

    pub fn is_within_limits(&self) -> bool {
        let nodes = self.from.iter().chain([&self.to]).map(|node| &node.name);
        nodes.chain(self.saved.iter().map(|saved| &saved.node)).all(|name| name.len() <= MAX_NAME_BYTES)
            && self.saved.len() <= MAX_SAVED
            && self.saved.iter().all(|saved| saved.file.len() <= MAX_PATH_BYTES)
    }
}

pub fn fingerprint(value: &impl Serialize) -> Fingerprint {
    let digest = Sha256::digest(postcard::to_allocvec(value).unwrap_or_default());
    std::array::from_fn(|place| digest[place])
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HistoryNote {
    /// The exclusive or of the fingerprints of the sender's records.
    Digest(Fingerprint),
    /// The sender has these, and asks for any others.
    Has(Vec<Fingerprint>),
    Record(Box<Record>),
    Aftermath(Aftermath),
    /// It travels as a `Digest` of the records alone, which is all that 0.2.0 reads, and a further field.
    #[serde(skip)]
    Digests {
        records: Fingerprint,
        whole: Fingerprint,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryFile {
    pub records: Vec<Record>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aftermaths: Vec<Aftermath>,
}

unchanged!(HistoryFile);

impl Sealed for HistoryFile {
    const FILE: &str = "history";
}

/// Appends a tagged field, unless that would make `out` longer than `limit`.
pub(super) fn encode(note: &HistoryNote, out: &mut Vec<u8>, limit: usize) {
    let (note, mut whole) = match *note {
        HistoryNote::Digests { records, whole } => (HistoryNote::Digest(records), Some(whole)),
        _ => (note.clone(), None),
    };
    let mut writer = FrameWriter { out, limit };
    writer.exchange(TAG, "", &mut Some(note));
    writer.exchange(WHOLE_DIGEST_TAG, "", &mut whole);
}

pub(super) fn decode(fields: &[u8]) -> Option<HistoryNote> {
    let (mut reader, mut note, mut whole) = (FrameReader::new(fields), None, None);
    reader.exchange(TAG, "", &mut note);
    reader.exchange(WHOLE_DIGEST_TAG, "", &mut whole);
    match (note, whole) {
        (Some(HistoryNote::Digest(records)), Some(whole)) => Some(HistoryNote::Digests { records, whole }),
        (note, _) => note,
    }
}
