//! Cluster keys, and the overlap that lets them change one node at a time.

use crate::time::Time;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::time::Duration;

pub const KEY_LENGTH: usize = 32;
pub const MAC_LENGTH: usize = 32;
pub const MAX_KEYS: usize = 2;
/// How long after a reload the former keys still serve peers that lack the new ones.
pub const OVERLAP: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Key {
    secret: [u8; KEY_LENGTH],
    mac: Hmac<Sha256>,
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        self.secret == other.secret
    }
}

impl Key {
    pub fn new(secret: [u8; KEY_LENGTH]) -> Key {
        // HMAC pads a short key with zeros to the hash's block.
        let mut block = [0; 64];
        block[..KEY_LENGTH].copy_from_slice(&secret);
        Key { secret, mac: Hmac::new(&block.into()) }
    }

    pub fn sign(&self, bytes: &[u8]) -> [u8; MAC_LENGTH] {
        self.mac.clone().chain_update(bytes).finalize().into_bytes().into()
    }

    /// For comparing keys by eye. It is the start of a MAC, and so tells no more of the key than any frame does.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.sign(b"leil-uraft key fingerprint")[..4])
    }

    fn signed(&self, frame: &Signed) -> bool {
        let mac = self.mac.clone().chain_update(frame.bytes);
        frame.macs.iter().any(|claimed| mac.clone().verify_slice(claimed).is_ok())
    }
}

/// Such as "the key with the fingerprint 1a2b3c4d".
pub fn fingerprints(keys: &[Key]) -> String {
    let all: Vec<_> = keys.iter().map(Key::fingerprint).collect();
    match &all[..] {
        [] => "no key".to_owned(),
        [one] => format!("the key with the fingerprint {one}"),
        _ => format!("the keys with the fingerprints {}", all.join(" and ")),
    }
}

/// A frame's bytes, and the MACs that came with them.
pub struct Signed<'a> {
    pub bytes: &'a [u8],
    pub macs: &'a [[u8; MAC_LENGTH]],
}

#[derive(Default)]
pub struct Keyring {
    current: Vec<Key>,
    former: Vec<Key>,
    formerly_unsigned: bool,
    overlap_until: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    CurrentKey,
    /// Accepted, with a former key or none.
    Tolerated,
    /// Accepted, but its sender will reject this node's unsigned frames.
    NeedlesslySigned,
    Unsigned,
    WrongKey,
}

impl Keyring {
    pub fn new(keys: Vec<Key>) -> Keyring {
        Keyring { current: keys, ..Keyring::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    /// Returns whether anything changed.
    pub fn replace(&mut self, now: Time, keys: Vec<Key>) -> bool {
        if keys == self.current {
            return false;
        }
        if now >= self.overlap_until {
            self.former.clear();
            self.formerly_unsigned = false;
        }
        self.formerly_unsigned |= self.current.is_empty();
        self.former.splice(0..0, std::mem::replace(&mut self.current, keys));
        self.former.retain(|key| !self.current.contains(key));
        self.former.truncate(MAX_KEYS);
        self.overlap_until = now + OVERLAP;
        true
    }

    /// `moved_on` says that the peer has shown a current key, which ends the overlap for it.
    pub fn signing_keys(&self, now: Time, moved_on: bool) -> impl Iterator<Item = &Key> + Clone {
        let overlaps = now < self.overlap_until && !moved_on;
        self.current.iter().chain(self.former.iter().filter(move |_| overlaps))
    }

    pub fn check(&self, now: Time, frame: &Signed, moved_on: bool) -> Verdict {
        let overlaps = now < self.overlap_until && !moved_on;
        if self.current.iter().any(|key| key.signed(frame)) {
            Verdict::CurrentKey
        } else if overlaps && (self.formerly_unsigned || self.former.iter().any(|key| key.signed(frame))) {
            Verdict::Tolerated
        } else {
            match (self.current.is_empty(), frame.macs.is_empty()) {
                (true, true) => Verdict::Tolerated,
                (true, false) => Verdict::NeedlesslySigned,
                (false, true) => Verdict::Unsigned,
                (false, false) => Verdict::WrongKey,
            }
        }
    }
}
