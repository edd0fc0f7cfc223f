//! The native frame: a header, a message, and a MAC for each key in use.

use super::connections::{self, ListNote, NO_MESSAGE};
use super::convert::Convert;
use super::failovers::{self, HistoryNote};
use super::fields::{FrameReader, FrameWriter};
use super::keys::{Key, MAC_LENGTH, Signed};
use super::later;
use crate::node::Message;

/// No frame is longer, and a longer datagram is junk.
pub const MAX_DATAGRAM: usize = 1400;
const MAGIC: [u8; 4] = *b"LURF";
pub const VERSION: u8 = 1;
const HEADER_LENGTH: usize = 30;
const MAX_MACS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The sender's random value for this link and start.
    pub nonce: u64,
    /// The receiver's, which only a sender that has heard from it can know.
    pub echo: u64,
    pub counter: u64,
}

pub struct Frame<'a> {
    pub header: Header,
    /// Empty in a greeting, which only tells the sender's nonce.
    pub payload: &'a [u8],
    pub signed: Signed<'a>,
}

/// What travels beside the core's messages, or alone.
#[derive(Clone, Copy, Default)]
pub struct Notes<'a> {
    pub list: Option<&'a ListNote>,
    pub history: Option<&'a HistoryNote>,
}

pub enum Unreadable {
    NotNative,
    Version(u8),
}

pub fn encode<'k>(
    header: Header,
    message: Option<&Message>,
    notes: Notes,
    keys: impl Iterator<Item = &'k Key> + Clone,
    out: &mut Vec<u8>,
) {
    let keys = keys.take(MAX_MACS);
    let mac_count = keys.clone().count();
    out.clear();
    out.extend(MAGIC);
    out.extend([VERSION, mac_count as u8]);
    for field in [header.nonce, header.echo, header.counter] {
        out.extend(field.to_be_bytes());
    }
    let limit = MAX_DATAGRAM - mac_count * MAC_LENGTH;
    match message {
        Some(message) => encode_message(message, out, limit),
        None if notes.list.is_some() || notes.history.is_some() => out.extend(NO_MESSAGE),
        None => {}
    }
    if let Some(note) = notes.list {
        connections::encode(note, out, limit);
    }
    if let Some(note) = notes.history {
        failovers::encode(note, out, limit);
    }
    let signed = out.len();
    for key in keys {
        let mac = key.sign(&out[..signed]);
        out.extend(mac);
    }
}

pub fn decode(bytes: &[u8]) -> Result<Frame<'_>, Unreadable> {
    let Some(&[version, mac_count, ..]) = bytes.strip_prefix(&MAGIC) else { return Err(Unreadable::NotNative) };
    if version != VERSION {
        return Err(Unreadable::Version(version));
    }
    let signed_length = bytes.len().checked_sub(usize::from(mac_count) * MAC_LENGTH);
    let signed_length = signed_length.filter(|&length| length >= HEADER_LENGTH && usize::from(mac_count) <= MAX_MACS);
    let (signed, macs) = bytes.split_at(signed_length.ok_or(Unreadable::NotNative)?);
    let (fields, _) = signed[6..HEADER_LENGTH].as_chunks::<8>();
    let [nonce, echo, counter] = [0, 1, 2].map(|place| u64::from_be_bytes(fields[place]));
    Ok(Frame {
        header: Header { nonce, echo, counter },
        payload: &signed[HEADER_LENGTH..],
        signed: Signed { bytes: signed, macs: macs.as_chunks().0 },
    })
}

/// Appends the version-1 message, and those of its tagged fields that keep `out` within `limit`.
pub fn encode_message(message: &Message, out: &mut Vec<u8>, limit: usize) {
    // Appending to a vector can't fail; if it did, the frame would be dropped as too short.
    *out = postcard::to_extend(&message.to_wire(), std::mem::take(out)).unwrap_or_default();
    later::message(&mut message.clone(), &mut FrameWriter { out, limit });
}

pub fn decode_payload(payload: &[u8]) -> (Option<Message>, Option<ListNote>) {
    let (message, fields) = split_payload(payload);
    (message, connections::decode(fields))
}

/// The message, and the tagged fields. Nothing that follows the version-1 message can make this fail.
pub fn split_payload(payload: &[u8]) -> (Option<Message>, &[u8]) {
    let Ok((v1, fields)) = postcard::take_from_bytes(payload) else {
        return (None, payload.strip_prefix(&NO_MESSAGE).unwrap_or_default());
    };
    let mut message = Message::from_wire(v1);
    later::message(&mut message, &mut FrameReader::new(fields));
    (Some(message), fields)
}
