//! Classic frames as recorded from upstream, and native frames with their sessions and keys.

use crate::admin::bytes;
use leil_uraft::node::*;
use leil_uraft::time::{Time, ms};
use leil_uraft::wire::{Key, MAX_DATAGRAM, Received, Trouble, Wire, classic};

const RECORDED: [(&str, ClassicBody, u64); 4] = [
    (
        "00bd0b4afe7f0000 0100000000000000 0100000060550000 2d00000000000000 0100000000000000",
        ClassicBody::Heartbeat { sender: 1 },
        1,
    ),
    (
        "016f63616c686f73 0100000000000000 01000000fe7f0000 2d00000000000000 0100000000000000",
        ClassicBody::Vote { sender: 1 },
        1,
    ),
    (
        "0232fe47c9550000 0100000000000000 010000000a4d000c 2d00000000000000 0000000000000000",
        ClassicBody::HeartbeatReply { accepted: true },
        0,
    ),
    (
        "035eb1aefd7f0000 0100000000000000 0132fe47c9550000 2d00000000000000 0000000000000000",
        ClassicBody::VoteReply { granted: true },
        0,
    ),
];

#[test]
#[cfg_attr(target_endian = "big", ignore = "the frames were recorded on a little-endian host")]
fn recorded_classic_frames_are_read_and_written() {
    for (digits, body, version) in RECORDED {
        let (mut recorded, frame) = (bytes(digits), Classic { body, term: 1, tick: 45, version });
        assert_eq!(classic::decode(&recorded), Some(frame));
        assert_eq!(classic::decode(&recorded[..39]), None);
        recorded[1..8].fill(0);
        recorded[17..24].fill(0);
        assert_eq!(classic::encode(&frame), recorded[..]);
    }
}

pub fn node(last: u8) -> NodeId {
    ([192, 0, 2, last], 9427).into()
}

pub fn message(body: Body) -> Message {
    let server = Server { state: ServerState::Master, version: Some(334), on_disk: false, new: false };
    let branch = Branch { term: 3, tag: 7 };
    let card = Card {
        kind: Kind::Metadata,
        priority: 100,
        server,
        branch,
        obstacle: None,
        readiness: Readiness::Leading,
        warm: true,
        waiver: false,
        bound: false,
    };
    let history = Some(History { term: 3, branch, served: true, floor: 300, ..History::default() });
    Message { start: 9, term: 3, card, history, release: None, held: Mark::default(), stored: Mark::default(), body }
}

fn heartbeat() -> Packet {
    Packet::Native(message(Body::Heartbeat {
        ticket: Ticket { start: 9, term: 3, sent: Time::from_micros(5) },
        handover: None,
    }))
}

/// Node 1's wire and node 2's, each with one key or none.
pub struct Link(pub Wire, pub Wire);

pub fn wire(peer: u8, nonce: u64, key: Option<u8>) -> Wire {
    let mut wire = Wire::new(key.map(|byte| Key::new([byte; 32])).into_iter().collect(), Box::new(move || nonce));
    wire.set_peers(&[node(peer)]);
    wire
}

impl Link {
    pub fn established(key: Option<u8>) -> Link {
        let mut link = Link(wire(2, 0x11, key), wire(1, 0x22, key));
        let first = link.encode(Time::ZERO, &heartbeat());
        let received = link.1.receive(Time::ZERO, node(1), &first);
        assert!(received.greet && received.packet.is_none());
        let greeting = link.1.greeting(Time::ZERO, node(1), &first).unwrap().to_vec();
        assert!(link.0.receive(Time::ZERO, node(2), &greeting).new_session);
        link
    }

    pub fn encode(&mut self, now: Time, packet: &Packet) -> Vec<u8> {
        self.0.encode(now, node(2), packet).unwrap().to_vec()
    }

    pub fn deliver(&mut self, now: Time, datagram: &[u8]) -> Received {
        self.1.receive(now, node(1), datagram)
    }
}

/// Nodes of different releases share a cluster, so these bytes must never change.
#[test]
fn format_one_is_fixed() {
    let mut link = Link::established(Some(1));
    let frame = link.encode(Time::ZERO, &heartbeat());
    assert_eq!(hex::encode(&frame), include_str!("../data/heartbeat-1.hex").trim());
    assert_eq!(link.deliver(Time::ZERO, &frame).packet, Some(heartbeat()));
}

#[test]
fn replays_forgeries_and_downgrades_are_dropped_with_no_key() {
    let (mut link, now) = (Link::established(None), Time::ZERO);
    let frame = link.encode(now, &heartbeat());
    assert!(link.deliver(now, &frame).packet.is_some());
    assert!(link.deliver(now, &frame).packet.is_none());
    assert!(wire(1, 0x33, None).receive(now, node(1), &frame).packet.is_none(), "a restart voids old frames");
    let classic = bytes(RECORDED[0].0);
    assert!(link.deliver(now, &classic).packet.is_none());
    assert!(link.deliver(now + ms(3000), &classic).packet.is_some());
    assert!(link.1.receive(now, node(9), &classic).stranger);
}

#[test]
fn with_a_key_no_bit_can_be_changed() {
    let (mut link, now) = (Link::established(Some(1)), Time::ZERO);
    let frame = link.encode(now, &heartbeat());
    for bit in 0..frame.len() * 8 {
        let mut changed = frame.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(link.deliver(now, &changed).packet.is_none(), "bit {bit}");
    }
    assert!(link.deliver(now + ms(3000), &bytes(RECORDED[0].0)).packet.is_none());
    assert_eq!(wire(1, 0x22, Some(2)).receive(now, node(1), &frame).new_trouble, Some(Trouble::WrongKey));
}

#[test]
fn a_replaced_key_is_accepted_only_for_the_overlap() {
    let mut link = Link::established(Some(1));
    link.1.set_keys(Time::ZERO, vec![Key::new([2; 32])]);
    for (seconds, accepted) in [(599, true), (601, false)] {
        let now = Time::ZERO + ms(seconds * 1000);
        let frame = link.encode(now, &heartbeat());
        assert_eq!(link.deliver(now, &frame).packet.is_some(), accepted);
    }
}

#[test]
fn the_longest_messages_fit_a_datagram() {
    let far = NodeId::new([0xff; 16].into(), u16::MAX);
    let (big, branch) = (u64::from(u32::MAX), Branch { term: u32::MAX.into(), tag: u32::MAX });
    let mark = Mark { ballot: big, stamp: Stamp { era: 100, ballot: big, version: 10_000 } };
    let roster = Roster {
        stamp: mark.stamp,
        members: vec![far; MAX_MEMBERS],
        former: vec![far; MAX_FORMER],
        outdated: vec![u64::MAX; MAX_OUTDATED],
    };
    let orders = Orders { serial: big, paused: true, drained: vec![far; MAX_MEMBERS] };
    let (name, changing) = ("n".repeat(253), Some(Change::Swap(far, far)));
    let profile = Profile {
        name,
        file_list: Some(u64::MAX),
        changing,
        promise_ms: u32::MAX,
        election_max_ms: u32::MAX,
        heartbeat_ms: u32::MAX,
        orders,
    };
    for body in [Body::Roster(Box::new(roster)), Body::Hello(Box::new(profile))] {
        let takeover = Some(Takeover { leader: far, cause: Cause::Start, unix_time: big, lost: u64::MAX });
        let ancestors = [Some(Ancestor { branch, shared: u64::MAX, served: true }); 4];
        let history = Some(History { term: big, branch, served: true, floor: u64::MAX, ancestors, takeover });
        let release = Some(Release { term: big, cause: Some(Cause::Start), successor: Some(far) });
        let mut link = Link::established(Some(1));
        link.0.set_keys(Time::ZERO, [2, 3].map(|byte| Key::new([byte; 32])).into());
        link.0.set_keys(Time::ZERO, [4, 5].map(|byte| Key::new([byte; 32])).into());
        let longest = Message { start: u64::MAX, history, release, held: mark, stored: mark, ..message(body) };
        let length = link.encode(Time::ZERO, &Packet::Native(longest)).len();
        assert!(length <= MAX_DATAGRAM, "{length}");
    }
}
