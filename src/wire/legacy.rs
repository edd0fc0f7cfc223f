//! Upstream's 40-byte frames, in host byte order.

use crate::node::{LegacyBody, LegacyFrame};

pub const LENGTH: usize = 40;

pub fn encode(frame: &LegacyFrame) -> [u8; LENGTH] {
    let (kind, detail) = match frame.body {
        LegacyBody::Heartbeat { sender } => (0, sender.to_ne_bytes()),
        LegacyBody::Vote { sender } => (1, sender.to_ne_bytes()),
        LegacyBody::HeartbeatReply { accepted } => (2, [accepted.into(), 0, 0, 0]),
        LegacyBody::VoteReply { granted } => (3, [granted.into(), 0, 0, 0]),
    };
    let mut bytes = [0; LENGTH];
    bytes[0] = kind;
    bytes[8..16].copy_from_slice(&frame.term.to_ne_bytes());
    bytes[16..20].copy_from_slice(&detail);
    bytes[24..32].copy_from_slice(&frame.tick.to_ne_bytes());
    bytes[32..40].copy_from_slice(&frame.version.to_ne_bytes());
    bytes
}

/// The padding is whatever was on the sender's stack, so it is not looked at.
pub fn decode(bytes: &[u8]) -> Option<LegacyFrame> {
    let (&[kind, term, detail, tick, version], []) = bytes.as_chunks::<8>() else { return None };
    let sender = i32::from_ne_bytes(*detail.first_chunk()?);
    let body = match kind[0] {
        0 => LegacyBody::Heartbeat { sender },
        1 => LegacyBody::Vote { sender },
        2 => LegacyBody::HeartbeatReply { accepted: detail[0] == 1 },
        3 => LegacyBody::VoteReply { granted: detail[0] == 1 },
        _ => return None,
    };
    let [term, tick, version] = [term, tick, version].map(u64::from_ne_bytes);
    Some(LegacyFrame { body, term, tick, version })
}
