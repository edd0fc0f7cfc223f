//! The checks of `parsers` on generated input, from a fixed seed.

use crate::frames::{message, node};
use crate::parsers;
use leil_uraft::config::Settings;
use leil_uraft::node::{AdminRequest, Body, Change, LeaseRequest, ListVersion, MemberList};
use leil_uraft::time::Time;
use leil_uraft::wire::{MAX_DATAGRAM, encode_message};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const STATE: &str = include_str!("../data/state-1");
const HISTORY: &str = include_str!("../data/history-1");

fn setting() -> impl Strategy<Value = String> {
    let value =
        prop_oneof!["-?[0-9]{1,4}", "[a-c]{1,3}(:[0-9]{1,5})?", "\"[ -~]{0,8}\"", "192\\.0\\.2\\.[0-9]", "\\PC{0,6}"];
    (select(Settings::keys()), "[ \t]?=[ \t]?", value, "( #.{0,5})?\r?\n")
        .prop_map(|parts| <[String; 4]>::from(parts).concat())
}

/// A valid message with a few bytes changed, since random bytes would seldom get past the decoder.
fn datagram() -> impl Strategy<Value = Vec<u8>> {
    let request = LeaseRequest { incarnation: 9, term: 3, sent: Time::ZERO };
    let list = MemberList {
        version: ListVersion { era: 0, ballot: 1, changes: 1 },
        members: vec![node(2), node(1)],
        former: vec![node(3)],
        outdated: vec![1],
    };
    let bodies = vec![
        Body::Call { pre_vote: true },
        Body::PreVoteReply(Ok(())),
        Body::Vote(request),
        Body::Heartbeat { request, handover: None },
        Body::MemberList(Box::new(list)),
        Body::Ask { id: 1, request: AdminRequest::ChangeMembers(Change::Remove(node(3))) },
        Body::Ask { id: 2, request: AdminRequest::Promote { accept_loss: true } },
    ];
    (select(bodies), any::<u8>(), prop::collection::vec(any::<(usize, u8)>(), 0..3)).prop_map(
        |(body, pause, changes)| {
            let mut bytes = Vec::new();
            encode_message(&message(body), &mut bytes, MAX_DATAGRAM);
            let length = bytes.len();
            for (place, byte) in changes {
                bytes[place % length] = byte;
            }
            [&[length as u8, pause], &bytes[..]].concat()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn settings(lines in prop::collection::vec(setting(), 0..4)) {
        parsers::config(format!("URAFT_NODE_ADDRESS = \"a\"\n{}", lines.concat()).as_bytes());
    }

    #[test]
    fn watch_lines(line in "(alive|dead|silent|x)( (role=(master|shadow|x)|version=[0-9]{0,21}|ask=[0-9x]|on-disk|new|unreadable|\\PC{0,4})){0,5}") {
        parsers::helper_output(line.as_bytes());
    }

    #[test]
    fn server_replies(
        start in prop::sample::select(vec![&b"SFSS \x01\x06\x04\0\0"[..], b"\0\0", b"chunkservers:\n  ", b"\0\0\0\x3d\0\0\0\x08"]),
        rest in prop::collection::vec(prop::sample::select(b"\0\0\0\0\0\0\x01\xff: \n".to_vec()), 0..120),
    ) {
        parsers::server_output(&[start, &rest].concat());
    }

    #[test]
    fn datagrams(datagrams in prop::collection::vec(datagram(), 1..12)) {
        parsers::frames(&datagrams.concat());
    }

    /// Small numbers, since most others are no variant or count.
    #[test]
    fn list_notes(notes in prop::collection::vec(prop::collection::vec(0..3u8, 0..40), 1..12)) {
        let bytes: Vec<_> = notes.iter().flat_map(|note| [&[note.len() as u8], &note[..]].concat()).collect();
        parsers::lists(&bytes);
        parsers::history(&bytes);
    }

    #[test]
    fn change_logs(log in "([0-9]{0,3}:? ?[a|\\x00]{0,4}\n?){0,8}") {
        parsers::change_log(log.as_bytes());
    }

    /// A released file with one number changed.
    #[test]
    fn stored_files(file in select(vec![STATE, HISTORY]), place in any::<prop::sample::Index>(), number in any::<u64>(), shift in 0..64u32) {
        let mut body = file.lines().nth(1).unwrap().to_owned();
        let digits: Vec<_> = body.match_indices(char::is_numeric).map(|(at, _)| at).collect();
        let at = *place.get(&digits);
        body.replace_range(at..=at, &(number >> shift).to_string());
        parsers::stored_files(body.as_bytes());
    }

    #[test]
    fn any_bytes(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        parsers::config(&bytes);
        parsers::helper_output(&bytes);
        parsers::server_output(&bytes);
        parsers::frames(&bytes);
        parsers::server_files(&bytes);
        parsers::backup(&bytes);
        parsers::link_answers(&bytes);
    }
}
