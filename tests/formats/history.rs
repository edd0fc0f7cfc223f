//! The history's frames and file, against the layout in `docs/formats.md`.

use crate::admin::bytes;
use crate::frames::{Link, node};
use leil_uraft::node::Cause;
use leil_uraft::time::Time;
use leil_uraft::wire::failovers::*;
use leil_uraft::wire::{seal, unseal};
use std::net::Ipv6Addr;

const HEADER_LENGTH: usize = 30;

fn record() -> Record {
    Record {
        era: 0,
        term: 3,
        tag: 7,
        unix_time: 300,
        from: None,
        to: Named { source: NameSource::NewMaster, name: "a".into(), address: ([192, 0, 2, 1], 80).into() },
        cause: Cause::Failback.into(),
        outage_ms: Some(30),
        lost: 4,
        exact: false,
        saved: vec![Saved { count: Count::AtLeast, changes: 5, node: "b".into(), file: "/c".into() }],
    }
}

fn frame(link: &mut Link, note: &HistoryNote) -> Vec<u8> {
    link.0.encode_history_note(Time::ZERO, node(2), note).unwrap().to_vec()
}

#[test]
fn the_layout_is_fixed() {
    let recorded = "28 1f 02 00 03 07 ac02 00 02 0161 00c0000201 50 0103 0a 011e 04 00 01 01 05 0162 022f63";
    let (skipped, mended) = (Ids { inodes: 5, sessions: 1 }, Mended { files: 2, node: "b".into(), list: "/c".into() });
    let aftermath =
        Aftermath { term: 3, tag: 7, skipped: Some(skipped), used: None, mended: vec![mended], admitted_ms: Some(9) };
    for (note, digits) in [
        (HistoryNote::Digest([1; 8]), "28 09 00 0101010101010101"),
        (HistoryNote::Has(vec![[2; 8]]), "28 0a 01 01 0202020202020202"),
        (HistoryNote::Record(record().into()), recorded),
        (HistoryNote::Digests { records: [1; 8], whole: [2; 8] }, "28 09 00 0101010101010101 43 08 0202020202020202"),
        (HistoryNote::Aftermath(aftermath), "28 10 03 03 07 01 05 01 00 01 02 0162 022f63 01 09"),
    ] {
        let mut link = Link::established(None);
        let frame = frame(&mut link, &note);
        assert_eq!(frame[HEADER_LENGTH..], bytes(&format!("ffffffffffffffffffff {digits}")));
        assert_eq!(link.deliver(Time::ZERO, &frame).history_note, Some(note));
    }
}

#[test]
fn the_longest_notes_fit_the_smallest_ipv6_packet() {
    let (name, address) = ("n".repeat(MAX_NAME_BYTES), (Ipv6Addr::from_bits(u128::MAX), u16::MAX).into());
    let named = Named { source: NameSource::Node, name: name.clone(), address };
    let saved = Saved { count: Count::Exact, changes: u64::MAX, node: name, file: "f".repeat(MAX_PATH_BYTES) };
    let longest = Record {
        era: u32::MAX,
        term: u64::MAX,
        tag: u32::MAX,
        unix_time: u64::MAX,
        from: Some(named.clone()),
        to: named,
        outage_ms: Some(u32::MAX),
        lost: u64::MAX,
        saved: vec![saved; MAX_SAVED],
        ..record()
    };
    let ids = Some(Ids { inodes: u64::MAX, sessions: u64::MAX });
    let mended = Mended { files: u64::MAX, node: "n".repeat(MAX_NAME_BYTES), list: "f".repeat(MAX_PATH_BYTES) };
    let aftermath = Aftermath {
        term: u64::MAX,
        tag: u32::MAX,
        skipped: ids,
        used: ids,
        mended: vec![mended; MAX_LISTS],
        admitted_ms: Some(u32::MAX),
    };
    for note in
        [HistoryNote::Record(longest.into()), HistoryNote::Aftermath(aftermath), HistoryNote::Has(vec![[0; 8]; 100])]
    {
        let length = frame(&mut Link::established(None), &note).len();
        assert!(length > 800 && 40 + 8 + length + 4 * 32 <= 1280, "{length}");
    }
}

#[test]
fn the_recorded_file_is_read_and_written() {
    let (recorded, file) =
        (include_str!("../data/history-1"), HistoryFile { records: vec![record()], aftermaths: Vec::new() });
    assert_eq!(seal(&file), recorded);
    assert_eq!(unseal::<HistoryFile>(recorded).unwrap(), file);
}

#[test]
fn a_later_releases_cause_reads_as_the_nearest() {
    let code: CauseCode = serde_json::from_str(r#"{"later":99,"nearest":10}"#).unwrap();
    assert_eq!(Cause::from(code), Cause::Switchover);
}
