//! LegacyFrame frames as recorded from upstream, and native frames with their sessions and keys.

use crate::admin::bytes;
use crate::samples;
use leil_uraft::node::*;
use leil_uraft::time::{Time, ms};
use leil_uraft::wire::{Key, MAX_DATAGRAM, MAX_KEYS, Received, Trouble, Wire, legacy};

const RECORDED: [(&str, LegacyBody, u64); 4] = [
    (
        "00bd0b4afe7f0000 0100000000000000 0100000060550000 2d00000000000000 0100000000000000",
        LegacyBody::Heartbeat { sender: 1 },
        1,
    ),
    (
        "016f63616c686f73 0100000000000000 01000000fe7f0000 2d00000000000000 0100000000000000",
        LegacyBody::Vote { sender: 1 },
        1,
    ),
    (
        "0232fe47c9550000 0100000000000000 010000000a4d000c 2d00000000000000 0000000000000000",
        LegacyBody::HeartbeatReply { accepted: true },
        0,
    ),
    (
        "035eb1aefd7f0000 0100000000000000 0132fe47c9550000 2d00000000000000 0000000000000000",
        LegacyBody::VoteReply { granted: true },
        0,
    ),
];

#[test]
#[cfg_attr(target_endian = "big", ignore = "the frames were recorded on a little-endian host")]
fn recorded_legacy_frames_are_read_and_written() {
    for (digits, body, version) in RECORDED {
        let mut recorded = bytes(digits);
        let frame = LegacyFrame { body, term: 1, tick: 45, version };
        assert_eq!(legacy::decode(&recorded), Some(frame));
        assert_eq!(legacy::decode(&recorded[..39]), None);
        recorded[1..8].fill(0);
        recorded[17..24].fill(0);
        assert_eq!(legacy::encode(&frame), recorded[..]);
    }
}

pub fn node(last: u8) -> NodeId {
    ([192, 0, 2, last], 9427).into()
}

pub fn message(body: Body) -> Message {
    let server =
        Server { state: ServerState::Master, version: Some(334), on_disk: false, new: false, ..Server::default() };
    let timeline = Timeline { term: 3, tag: 7 };
    let state = NodeState {
        kind: Kind::Metadata,
        priority: 100,
        server,
        timeline,
        obstacle: None,
        readiness: Readiness::Leading,
        past_cold_start: true,
        ignores_floor: false,
        promise_is_unreleasable: false,
        ..NodeState::default()
    };
    let history = Some(History { term: 3, timeline, served: true, floor: 300, ..History::default() });
    Message {
        incarnation: 9,
        rival: Timeline::default(),
        term: 3,
        state,
        history,
        release: None,
        list_held: ListProgress::default(),
        list_stored: ListProgress::default(),
        body,
        floor: FloorReport::default(),
    }
}

fn heartbeat() -> Packet {
    Packet::Native(message(Body::Heartbeat {
        request: LeaseRequest { incarnation: 9, term: 3, sent: Time::from_micros(5) },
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
    let mut link = Link::established(None);
    let now = Time::ZERO;
    let frame = link.encode(now, &heartbeat());
    assert!(link.deliver(now, &frame).packet.is_some());
    assert!(link.deliver(now, &frame).packet.is_none());
    assert!(wire(1, 0x33, None).receive(now, node(1), &frame).packet.is_none(), "a restart voids old frames");
    let legacy = bytes(RECORDED[0].0);
    assert!(link.deliver(now, &legacy).packet.is_none());
    assert!(link.deliver(now + ms(3000), &legacy).packet.is_some());
    assert!(link.1.receive(now, node(9), &legacy).stranger);
}

#[test]
fn with_a_key_no_bit_can_be_changed() {
    let mut link = Link::established(Some(1));
    let now = Time::ZERO;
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

/// The longest frame with these members and this many MACs, while no term, ballot or serial exceeds `count`.
fn longest_frame(member: NodeId, members: usize, macs: u8, count: u64) -> usize {
    let timeline = Timeline { term: count, tag: u32::MAX };
    let mark = ListProgress { ballot: count, version: ListVersion { era: count, ballot: count, changes: count } };
    let list = MemberList {
        version: mark.version,
        members: vec![member; members],
        former: vec![member; MAX_FORMER],
        outdated: vec![u64::MAX; MAX_OUTDATED],
    };
    let config = PeerConfig {
        name: "n".repeat(253),
        file_list: Some(u64::MAX),
        changing: Some(Change::Swap(member, member)),
        promise_ms: u32::MAX,
        election_max_ms: u32::MAX,
        heartbeat_ms: u32::MAX,
        flags: ClusterFlags { serial: count, paused: true, drained: vec![member; members] },
        ..PeerConfig::default()
    };
    let mut longest =
        Message { incarnation: u64::MAX, term: count, list_held: mark, list_stored: mark, ..message(Body::Update) };
    longest.state.priority = u32::MAX;
    longest.state.server.version = Some(u64::MAX);
    longest.state.timeline = timeline;
    longest.state.obstacle = Some(Obstacle::BelowFloor { has: u64::MAX, needs: u64::MAX });
    longest.release = Some(Release { term: count, cause: Some(Cause::Start), successor: Some(member) });
    longest.history = Some(History {
        term: count,
        timeline,
        served: true,
        floor: u64::MAX,
        ancestors: [Some(Ancestor { timeline, common_version: u64::MAX, served: true }); 4],
        takeover: Some(Takeover { lost: u64::MAX, ..Takeover::new(member, Cause::Start, u64::MAX) }),
        ..History::default()
    });
    let mut wire = wire(2, 0x11, None);
    let keys: Vec<_> = (0..macs).map(|byte| Key::new([byte; 32])).collect();
    for file in keys.chunks(MAX_KEYS) {
        wire.set_keys(Time::ZERO, file.into());
    }
    let length = |body| {
        let frame = wire.encode(Time::ZERO, node(2), &Packet::Native(Message { body, ..longest.clone() })).unwrap();
        assert_eq!(frame[5], macs);
        frame.len()
    };
    let lengths = [Body::MemberList(Box::new(list)), Body::Hello(Box::new(config))].map(length);
    lengths[0].max(lengths[1])
}

/// These are the limits that `docs/formats.md` states.
#[test]
fn the_longest_messages_fit_a_datagram() {
    const ROOM_FOR_FIELDS: usize = 64;
    let v4 = NodeId::new([0xff; 4].into(), u16::MAX);
    let v6 = NodeId::new([0xff; 16].into(), u16::MAX);
    let cases = [
        (v4, MAX_MEMBERS, 4, u64::MAX, ROOM_FOR_FIELDS),
        (v6, 20, 4, u64::MAX, ROOM_FOR_FIELDS),
        (v6, MAX_MEMBERS, 2, 16_000, ROOM_FOR_FIELDS),
        (v6, MAX_MEMBERS, 4, 16_000, 6),
    ];
    for (member, members, macs, count, room) in cases {
        let length = longest_frame(member, members, macs, count);
        assert!(length + room <= MAX_DATAGRAM, "{members} like {member}, with {macs} MACs: {length}");
    }
}

#[test]
fn recorded_frames_of_every_body_are_read_and_written() {
    let recorded: Vec<_> = include_str!("../data/frames-1.hex").lines().collect();
    assert_eq!(recorded.len(), samples::messages().len());
    let mut link = Link::established(Some(1));
    for (digits, message) in recorded.into_iter().zip(samples::messages()) {
        let packet = Packet::Native(message);
        assert_eq!(hex::encode(link.encode(Time::ZERO, &packet)), digits, "{packet:?}");
        assert_eq!(link.deliver(Time::ZERO, &bytes(digits)).packet, Some(packet));
    }
}

#[test]
fn unknown_and_damaged_fields_never_cost_the_message() {
    let tails = [
        ("an unknown tag", "f0 03 010203"),
        ("empty fields", "f0 00 01 00 02 00 03 00 04 00 05 00"),
        ("unknown variants", "01 01 7f 02 01 7f 03 01 7f 04 01 7f 05 01 7f"),
        ("no length", "01"),
        ("a length beyond the end", "01 7f 00"),
        ("the greatest length", "01 ffffffffffffffffff01"),
        ("a length that overflows", "01 ffffffffffffffffffffff"),
    ];
    for (what, tail) in tails {
        let mut link = Link::established(None);
        for packet in samples::messages().into_iter().map(Packet::Native) {
            let frame = [link.encode(Time::ZERO, &packet), bytes(tail)].concat();
            assert_eq!(link.deliver(Time::ZERO, &frame).packet, Some(packet), "{what}");
        }
    }
}

/// The expected bytes are worked out from `docs/formats.md`.
#[test]
fn later_fields_follow_the_message() {
    let mut link = Link::established(None);
    let mut sent = message(Body::PreVoteReply(Err(Refusal::Unsettled)));
    sent.state.obstacle = Some(Obstacle::AddressStuck);
    let as_version_one = link.encode(Time::ZERO, &Packet::Native(sent.clone())).split_off(30);
    sent.body = Body::PreVoteReply(Err(Refusal::StateLost));
    sent.state = NodeState { state_lost: true, fencing: true, obstacle: Some(Obstacle::NoGuard), ..sent.state };
    sent.history = sent.history.map(|history| History { tail: Tail::Final, revision: 5, marked: true, ..history });
    sent.floor = FloorReport { timeline: Timeline { term: 3, tag: 7 }, floor: 300, newest: 334 };
    sent.rival = Timeline { term: 2, tag: 9 };
    (sent.state.origin, sent.state.stored_timeline) = (Origin::Spliced, Some(Timeline { term: 2, tag: 8 }));
    let frame = link.encode(Time::ZERO, &Packet::Native(sent.clone()));
    let fields = bytes(
        "060101 340102 070101 010101 020100 090102 0a0105 380101 0c06 03 07 ac02 ce02  3903 01 02 08  3a02 02 09",
    );
    assert_eq!(frame[30..], [as_version_one, fields].concat());
    assert_eq!(link.deliver(Time::ZERO, &frame).packet, Some(Packet::Native(sent)));
}

/// The expected bytes are worked out from `docs/formats.md`.
#[test]
fn news_of_the_server_follows_the_message() {
    let mut link = Link::established(None);
    let mut sent = message(Body::Ask { id: 7, request: AdminRequest::Switchover { to: None } });
    let as_version_one = link.encode(Time::ZERO, &Packet::Native(sent.clone())).split_off(30);
    sent.body = Body::Ask { id: 7, request: AdminRequest::SwitchoverAtOnce { to: None } };
    sent.state.server.unknown_sessions = Some(3);
    sent.state.server.admission =
        Some(Admission { refuses_clients: true, missing_chunks: 300, chunkservers: 2, chunkservers_back_ms: Some(9) });
    sent.state.refresh = Some(RefreshOrder { node: "192.0.2.1:5".parse().unwrap(), began: Time::from_micros(6) });
    sent.state.refreshed = Some(Time::from_micros(4));
    sent.state.server.busy = true;
    sent.state.server.unreadable = true;
    sent.state.unloaded_s = Some(12);
    sent.state.server.loading = Some(Loading { downloading: false, percent: Some(40) });
    let frame = link.encode(Time::ZERO, &Packet::Native(sent.clone()));
    let fields = bytes("1502 00 00  1102 01 03  1207 01 01 ac02 02 01 09  1308 01 00 c0000201 05 06  1402 01 04");
    let fields = [fields, bytes("1601 01  5101 01  1702 01 0c  1804 01 00 01 28")].concat();
    assert_eq!(frame[30..], [as_version_one, fields].concat());
    assert_eq!(link.deliver(Time::ZERO, &frame).packet, Some(Packet::Native(sent)));
}

/// The expected bytes are worked out from `docs/formats.md`.
#[test]
fn news_of_the_host_follows_the_message() {
    let mut link = Link::established(None);
    let mut sent = message(Body::Hello(Box::default()));
    sent.state.obstacle = Some(Obstacle::NoCarrier);
    let as_version_one = link.encode(Time::ZERO, &Packet::Native(sent.clone())).split_off(30);
    let (ip, mac) = ([192, 0, 2, 100].into(), [1, 2, 3, 4, 5, 6]);
    sent.state = NodeState {
        obstacle: Some(Obstacle::OtherFloatingIp(ip)),
        defects: [Defect::Disk, Defect::HealthCheck].into_iter().collect(),
        suspected: Some([Defect::Job, Defect::Chunkservers].into_iter().collect()),
        awaits: Some(Awaited::Chunkservers),
        lag_s: Some(7),
        restoring: true,
        has_jobs: true,
        server: Server { disk: Some(Disk::Gone), ..sent.state.server },
        ..sent.state
    };
    sent.body = Body::Hello(Box::new(PeerConfig {
        floating_ips: Some(vec![ip]),
        reach: vec![Reach {
            address: Some(ip),
            master: None,
            floating_ip_answers: true,
            answers: vec![((ip, 5).into(), Answer::HostOnly)],
            outsider_answers: true,
        }],
        software: Some("1".into()),
        server_software: Some([4, 7, 0]),
        settings: Some(Settings { digests: [300, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7], unapplied: 2 }),
        stranger: Some(Stranger { ip, mac }),
        check_message: Some("no".into()),
        ..PeerConfig::default()
    }));
    let frame = link.encode(Time::ZERO, &Packet::Native(sent.clone()));
    let fields = [
        "2601 01  0106 03 00 c0000264  4802 01 02  1901 09  1a03 01 a002  2e01 01  1c02 01 03  1d02 01 07",
        "2107 01 01 00 c0000264  4712 01 01 00 c0000264 00 01 01 00 c0000264 05 01 01  2303 01 01 31  2404 01 04 07 00",
        "5011 01 ac02 000000000000000000000000 07 02",
        "300c 01 00 c0000264 010203040506  2504 01 02 6e6f",
    ];
    assert_eq!(hex::encode(&frame[30..]), hex::encode([as_version_one, bytes(&fields.concat())].concat()));
    assert_eq!(link.deliver(Time::ZERO, &frame).packet, Some(Packet::Native(sent)));
}
