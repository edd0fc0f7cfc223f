//! The frames that carry lists of connections, against the layout in `docs/formats.md`.

use crate::admin::bytes;
use crate::frames::{Link, node};
use leil_uraft::time::Time;
use leil_uraft::wire::{Connection, ListNote, Page, decode_payload};
use std::net::Ipv6Addr;

const HEADER_LENGTH: usize = 30;

fn changed(index: u16, connections: Vec<Connection>) -> ListNote {
    ListNote::Changed { list: 7, after: 2, serial: 300, last: true, page: Page { index, connections } }
}

fn frame(link: &mut Link, note: &ListNote) -> Vec<u8> {
    link.0.encode_note(Time::ZERO, node(2), note).unwrap().to_vec()
}

#[test]
fn the_layout_is_fixed() {
    let connection = Connection { floating: ([192, 0, 2, 100].into(), 80), peer: ([192, 0, 2, 200].into(), 300) };
    for (note, digits) in [
        (ListNote::Holding { list: 7 }, "1e 02 00 07"),
        (ListNote::Received { list: 7, serial: 300 }, "1e 04 01 07 ac02"),
        (changed(5, vec![connection]), "1e 15 02 07 02 ac02 01 05 01 00c0000264 50 00c00002c8 ac02"),
    ] {
        let payload = bytes(&format!("ffffffffffffffffffff {digits}"));
        assert_eq!(frame(&mut Link::established(None), &note)[HEADER_LENGTH..], payload);
        assert_eq!(decode_payload(&payload), (None, Some(note)));
    }
}

#[test]
fn the_longest_page_fits_the_smallest_ipv6_packet_and_a_longer_is_refused() {
    let end = (Ipv6Addr::from_bits(u128::MAX).into(), u16::MAX);
    let connections = |count| vec![Connection { floating: end, peer: end }; count];
    let mut link = Link::established(None);
    let page = Page { index: 599, connections: connections(25) };
    let longest = ListNote::Changed { list: u32::MAX, after: u64::MAX, serial: u64::MAX, last: true, page };
    assert!(40 + 8 + frame(&mut link, &longest).len() + 4 * 32 <= 1280);
    for (note, is_read) in [(longest, true), (changed(600, Vec::new()), false), (changed(0, connections(26)), false)] {
        let frame = frame(&mut link, &note);
        assert_eq!(link.deliver(Time::ZERO, &frame).note, is_read.then_some(note));
    }
}

#[test]
fn a_changed_or_replayed_page_is_dropped() {
    let mut link = Link::established(Some(1));
    let frame = frame(&mut link, &changed(0, Vec::new()));
    for place in 0..frame.len() {
        let mut damaged = frame.clone();
        damaged[place] ^= 1;
        assert_eq!(link.deliver(Time::ZERO, &damaged).note, None);
    }
    assert!(link.deliver(Time::ZERO, &frame).note.is_some());
    assert_eq!(link.deliver(Time::ZERO, &frame).note, None);
}
