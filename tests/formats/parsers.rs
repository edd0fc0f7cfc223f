//! Every parser on arbitrary bytes, with what must hold of its result. The fuzzer runs these too.

use leil_uraft::address::{advertised_neighbour, arp_sender};
use leil_uraft::config::{Config, key_file};
use leil_uraft::failovers::{Exchange, Failovers, MAX_RECORDS};
use leil_uraft::generations;
use leil_uraft::helper::MasterConfig;
use leil_uraft::helper::datadir::marker::Marker;
use leil_uraft::helper::datadir::{changelog, metadata_file};
use leil_uraft::helper::protocol::admin::Admin;
use leil_uraft::helper::protocol::replication::{Broadcast, Registration, download_sessions};
use leil_uraft::helper::protocol::reports;
use leil_uraft::helper::recover::{chunkservers, parts, session};
use leil_uraft::helper::settings::{exports, placement};
use leil_uraft::helper::watch::software;
use leil_uraft::helper_output::{
    RecoveryLine, VerbOutput, parse_settings_line, parse_timeline, parse_version, parse_watch_line, settings_line,
    watch_line,
};
use leil_uraft::node::{Input, Member, Node, NodeId, Output, Params, PersistentState, RuntimeState};
use leil_uraft::report;
use leil_uraft::tickle::Lists;
use leil_uraft::time::{Time, ms};
use leil_uraft::wire::{ListNote, Page, Runtime, Sealed, Wire, decode_payload, failovers::HistoryFile, seal, unseal};
use nix::sys::memfd::{MFdFlags, memfd_create};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

/// Whatever loads also survives being printed by `--check`, and being passed to a helper.
pub fn config(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    MasterConfig::new("m.cfg".into(), text.to_string()).data_folders();
    match key_file::parse("/key".as_ref(), &text) {
        Ok(keys) => assert!(keys.iter().all(|key| text.to_lowercase().contains(&hex::encode(key)))),
        Err(error) => assert!(error.0.starts_with("/key"), "{error}"),
    }
    for name in ["/a.cfg", "/a.toml"] {
        match Config::parse(name.as_ref(), &text, &[]) {
            Ok(config) => {
                let again =
                    Config::parse("/a.toml".as_ref(), &toml::to_string(&config.settings).unwrap(), &[]).unwrap();
                assert_eq!(again.settings, config.settings);
                assert!(config.settings.lines().lines().all(|line| line.contains('=')));
            }
            Err(error) => assert!(error.0.starts_with(name), "{error}"),
        }
    }
}

/// The exports, the goals and the topology. The first and the last mean the same when they are written twice.
pub fn server_files(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let twice = format!("{text}\n{text}");
    assert!(exports::meaning(&twice) == exports::meaning(&text));
    assert_eq!(placement::topology(&twice), placement::topology(&text));
    assert!(placement::goals(&text).len() <= text.lines().count());
}

pub fn helper_output(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let noisy = format!("a warning\n{text}\nanother");
    assert_eq!(
        (VerbOutput::of(&noisy).alive(), parse_version(&noisy)),
        (VerbOutput::of(&text).alive(), parse_version(&text))
    );
    if let Some(settings) = parse_settings_line(&format!("settings {text}")) {
        assert_eq!(parse_settings_line(&settings_line(&settings)), Some(settings));
    }
    parse_timeline(&text);
    if let Some(line) = RecoveryLine::parse(&text) {
        assert_eq!(RecoveryLine::parse(&line.line()), Some(line));
    }
    if let Some((server, ask)) = parse_watch_line(&text) {
        assert_eq!(parse_watch_line(&watch_line(&server, ask)), Some((server, ask)));
    }
}

/// What the metadata server and its peers send.
pub fn server_output(bytes: &[u8]) {
    if let Some(registration) = Registration::parse(bytes) {
        assert_eq!(registration.acceptance().last_chunk::<8>(), bytes.last_chunk());
    }
    for sessions in [reports::parse_mounts(bytes), reports::parse_sessions_file(bytes)].into_iter().flatten() {
        assert!(sessions.len() * 37 <= bytes.len());
    }
    reports::parse_missing_chunks(bytes);
    reports::parse_chunks_short_of_copies(bytes);
    reports::parse_exports(bytes);
    reports::parse_own_settings(&String::from_utf8_lossy(bytes));
    software::parse(&String::from_utf8_lossy(bytes));
    if let Broadcast::Change(number) = Broadcast::parse(0x33, bytes) {
        assert_eq!(bytes[1..9], number.to_be_bytes());
    }
    for chunkserver in reports::parse_chunkservers(&String::from_utf8_lossy(bytes)) {
        assert!(!chunkserver.address.contains(char::is_control));
    }
    let chunks = session::parse_chunks(bytes, 0).unwrap_or_default();
    assert!(chunks.iter().filter(|chunk| chunk.is_missing()).count() * 16 <= bytes.len());
    chunkservers::parse_disk_flags(bytes);
    assert!(parts::of_goals(&String::from_utf8_lossy(bytes)).contains(&parts::Part(0)));
    let server = || Admin(Replies(bytes));
    let _ = (server().status(), server().connected_chunkservers(), server().refuses_clients(), server().chunkservers());
    let _ = (server().clients(), server().goals(), server().metaloggers());
    assert!(download_sessions(&mut server()).unwrap_or_default().len() <= bytes.len());
}

/// What follows a metadata file's signature. One that passes has the version in its header, and ends as it should.
pub fn backup(bytes: &[u8]) {
    let (_file, path) = file_with(&[b"SFSM 2.9", bytes].concat());
    assert!(metadata_file::chunks(&path).unwrap_or_default().len() * 12 <= bytes.len());
    let _ = metadata_file::has_chunk(&path, 2, 1);
    for generation in generations::ALL {
        let file = [&generation.signatures[0][..], bytes].concat();
        if let Ok(version) = metadata_file::check(&mut &file[..], generation) {
            assert!(bytes[4..12] == version.to_be_bytes() && bytes.ends_with(b" EOF MARKER]"));
        }
    }
}

/// Read from its end, a change log gives each byte once, and only whole lines as changes, with falling numbers.
pub fn change_log(bytes: &[u8]) {
    let (file, path) = file_with(bytes);
    let mut expected = bytes.split_inclusive(|&byte| byte == b'\n');
    let mut lines = changelog::Lines::new(file.try_clone().unwrap(), u64::MAX).unwrap();
    while let Some(line) = lines.previous().unwrap() {
        assert_eq!(Some(&line[..]), expected.next_back());
    }
    assert_eq!(expected.next(), None);
    let mut history = changelog::History::new(vec![changelog::Log::whole(path)], u64::MAX);
    let mut later = u64::MAX;
    while let Some(change) = history.previous().unwrap() {
        assert!(change.number < later && change.line.ends_with(b"\n") && !change.text().contains(&b'\n'));
        let (marker, operation) = (Marker::parse(&change), change.operation());
        assert!(marker.is_none() || operation == changelog::Operation::Other);
        later = change.number;
    }
}

/// The path lasts as long as the file is open.
fn file_with(bytes: &[u8]) -> (File, PathBuf) {
    let mut file = File::from(memfd_create(c"input", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    (file, path.into())
}

/// The daemon's own files, with these bytes under a valid checksum. A node can start from whatever opens.
pub fn stored_files(bytes: &[u8]) {
    fn open<T: Sealed>(body: &str) -> Option<T> {
        let _ = unseal::<T>(body);
        let checksum = hex::encode(Sha256::digest(body.trim_end()));
        let written = seal(&unseal::<T>(&format!("leil-uraft {} 1 {checksum}\n{body}", T::FILE)).ok()?);
        let again = unseal::<T>(&written).unwrap();
        assert_eq!(seal(&again), written);
        Some(again)
    }
    let body = String::from_utf8_lossy(bytes);
    open::<HistoryFile>(&body);
    let runtime = open::<Runtime>(&body).unwrap_or_default().runtime;
    let mut node = start_node(runtime, open(&body).unwrap_or_default());
    node.handle_timeout(Time::ZERO + ms(10_000));
    report::table(&report::snapshot(node.election()));
}

/// Answers to probes, which any host on the link may send.
pub fn link_answers(bytes: &[u8]) {
    let macs = arp_sender(bytes).map(|(_, mac)| mac).into_iter().chain(advertised_neighbour(bytes).map(|(_, mac)| mac));
    for mac in macs {
        assert!(bytes.windows(6).any(|window| window == mac));
    }
}

/// Reads the bytes as a series of notes about the history of failovers, each after its length.
pub fn history(mut bytes: &[u8]) {
    let from: NodeId = ([192, 0, 2, 2], 9427).into();
    let mut wire = Wire::new(Vec::new(), Box::new(|| 0));
    wire.set_peers(&[from]);
    let (mut failovers, mut exchange) = (Failovers::default(), Exchange::default());
    for counter in 1u64.. {
        let [length, rest @ ..] = bytes else { break };
        let value = &rest[..rest.len().min(usize::from(length % 128))];
        bytes = &rest[value.len()..];
        let frame =
            [&b"LURF\x01\0"[..], &[0; 16], &counter.to_be_bytes(), &[0xff; 10], &[40, value.len() as u8], value]
                .concat();
        let now = Time::ZERO + ms(counter * 300);
        if let Some(note) = wire.receive(now, from, &frame).history_note {
            exchange.receive(now, from, note, &mut failovers);
        }
    }
    let changes: Vec<_> = failovers.records().map(report::MasterChange::from).collect();
    report::HistoryTotals::of(failovers.records());
    assert!(changes.len() <= MAX_RECORDS && !report::history_table(&changes).contains('\u{1b}'));
}

/// A server that says this, whatever it is asked.
struct Replies<'a>(&'a [u8]);

impl Read for Replies<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Replies<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        Ok(buffer.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn members() -> [NodeId; 3] {
    [1, 2, 3].map(|last| ([192, 0, 2, last], 9427).into())
}

/// The first of the members.
fn start_node(runtime: RuntimeState, stored: PersistentState) -> Node {
    let ids = members();
    let config = Config::parse("a.cfg".as_ref(), "URAFT_NODE_ADDRESS = a\nURAFT_HELPER = none", &[]).unwrap();
    let members = ids.map(|id| Member { host: String::new(), id: Some(id) }).into();
    let kind = config.kind();
    let timing = config.timing();
    let params = Params {
        me: ids[0],
        name: "a".into(),
        members,
        kind,
        priority: 1,
        floating_ips: Vec::new(),
        resolved_floating_ips: None,
        refreshes_sessions: true,
        speaks_legacy: true,
        timing,
    };
    let mut node = Node::new(Time::ZERO, fastrand::Rng::with_seed(1), params, runtime, stored);
    node.handle_input(Time::ZERO, Input::Fenced { generation: 0 });
    node
}

/// Reads the bytes as a series of datagrams from members, each a length, a pause and a payload.
/// Each payload is delivered bare, and again under a valid header.
/// The node must neither panic nor spin, and must stay able to report.
pub fn frames(mut bytes: &[u8]) {
    let ids = members();
    let mut now = Time::ZERO;
    let mut wire = Wire::new(Vec::new(), Box::new(|| 0));
    let mut node = start_node(RuntimeState::default(), PersistentState::default());
    for counter in 1u64.. {
        while let Some(output) = node.poll_output() {
            match output {
                Output::Contacts(nodes) => wire.set_peers(&nodes),
                Output::Send { to, packet } => _ = wire.encode(now, to, &packet),
                _ => {}
            }
        }
        let snapshot = leil_uraft::report::snapshot(node.election());
        assert!(report::status_text(&snapshot).lines().count() <= 16 && !report::table(&snapshot).contains('\u{1b}'));
        report::respond(&report::parse_request(bytes), &snapshot, &Default::default(), Default::default);
        let [length, pause, rest @ ..] = bytes else { return };
        let payload = &rest[..rest.len().min(usize::from(*length))];
        let from = ids[1 + usize::from(pause % 2)];
        bytes = &rest[payload.len()..];
        now = now + ms(u64::from(*pause) * 4);
        let framed = [&b"LURF\x01\0"[..], &[0; 16], &counter.to_be_bytes(), payload].concat();
        node.handle_timeout(now);
        assert!(node.poll_deadline() > now, "the node spins");
        for datagram in [payload, &framed] {
            if let Some(packet) = wire.receive(now, from, datagram).packet {
                node.handle_packet(now, from, packet);
            }
        }
    }
}

/// Reads the bytes as a series of notes about lists of connections, each after its length.
/// A node that takes them must stay able to hold, and can't be made to send without end.
pub fn lists(mut bytes: &[u8]) {
    let from: NodeId = ([192, 0, 2, 2], 9427).into();
    let [mut follower, mut holder] = [Lists::default(), Lists::default()];
    holder.begin_hold(Time::ZERO, 1);
    holder.change(Page { index: 0, connections: Vec::new() });
    while let [length, rest @ ..] = bytes {
        let value = &rest[..rest.len().min(usize::from(length % 128))];
        bytes = &rest[value.len()..];
        let payload = [&[0xff; 10][..], &[30, value.len() as u8], value].concat();
        let (message, note) = decode_payload(&payload);
        assert!(message.is_none());
        let Some(note) = note else { continue };
        follower.receive(Time::ZERO, from, true, note.clone());
        holder.receive(Time::ZERO, from, true, note);
        assert!(std::iter::from_fn(|| holder.next_batch(Time::ZERO)).take(2).count() <= 1);
        assert_eq!(holder.note(Time::ZERO), ListNote::Holding { list: 1 });
    }
    follower.begin_hold(Time::ZERO, 2);
    assert!(follower.inherited().count() <= 3 * 15_000);
}
