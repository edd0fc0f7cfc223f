//! The native frame: a header, a message, and a tag for each key in use.

use super::keys::{Key, TAG_LENGTH};
use crate::node::Message;

const MAGIC: [u8; 4] = *b"LURF";
pub const VERSION: u8 = 1;
const HEADER_LENGTH: usize = 30;
const MAX_TAGS: usize = 4;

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
    pub signed: &'a [u8],
    pub tags: &'a [[u8; TAG_LENGTH]],
}

pub enum Unreadable {
    NotNative,
    Version(u8),
}

pub fn encode<'k>(
    header: Header,
    message: Option<&Message>,
    keys: impl Iterator<Item = &'k Key> + Clone,
    out: &mut Vec<u8>,
) {
    let keys = keys.take(MAX_TAGS);
    out.clear();
    out.extend(MAGIC);
    out.extend([VERSION, keys.clone().count() as u8]);
    for field in [header.nonce, header.echo, header.counter] {
        out.extend(field.to_be_bytes());
    }
    if let Some(message) = message {
        // Appending to a vector can't fail; if it did, the frame would be dropped as too short.
        *out = postcard::to_extend(message, std::mem::take(out)).unwrap_or_default();
    }
    let signed = out.len();
    for key in keys {
        let tag = key.sign(&out[..signed]);
        out.extend(tag);
    }
}

pub fn decode(bytes: &[u8]) -> Result<Frame<'_>, Unreadable> {
    let Some(&[version, tag_count, ..]) = bytes.strip_prefix(&MAGIC) else { return Err(Unreadable::NotNative) };
    if version != VERSION {
        return Err(Unreadable::Version(version));
    }
    let signed_length = bytes.len().checked_sub(usize::from(tag_count) * TAG_LENGTH);
    let signed_length = signed_length.filter(|&length| length >= HEADER_LENGTH && usize::from(tag_count) <= MAX_TAGS);
    let (signed, tags) = bytes.split_at(signed_length.ok_or(Unreadable::NotNative)?);
    let (fields, _) = signed[6..HEADER_LENGTH].as_chunks::<8>();
    let [nonce, echo, counter] = [0, 1, 2].map(|place| u64::from_be_bytes(fields[place]));
    Ok(Frame {
        header: Header { nonce, echo, counter },
        payload: &signed[HEADER_LENGTH..],
        signed,
        tags: tags.as_chunks().0,
    })
}

/// Bytes after the message are ignored, so a later release can append fields.
pub fn message(payload: &[u8]) -> Option<Message> {
    postcard::from_bytes(payload).ok()
}
