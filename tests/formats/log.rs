//! Syslog lines.

use leil_uraft::sys::logging::Journal;
use leil_uraft::time::{Time, ms};
use log::Level;
use std::os::unix::net::UnixDatagram;

fn journal_and_syslog(folder: &std::path::Path) -> (Journal, UnixDatagram) {
    let socket = UnixDatagram::bind(folder.join("log")).unwrap();
    socket.set_nonblocking(true).unwrap();
    (Journal::new(folder.join("log"), false), socket)
}

fn lines(socket: &UnixDatagram) -> Vec<String> {
    let mut buffer = [0; 2048];
    let next = || socket.recv(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned());
    std::iter::from_fn(next).collect()
}

#[test]
fn lines_are_tagged_escaped_counted_and_never_wait() {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, socket) = journal_and_syslog(folder.path());
    for _ in 0..5 {
        journal.record(Time::ZERO, Level::Warn, false, "one\ntwo");
    }
    journal.flush_repeats(Time::ZERO + ms(30_000));
    let [first, count] = &lines(&socket)[..] else { panic!("not two lines") };
    // Facility daemon, severity warning.
    assert!(
        first.starts_with("<28>") && first.ends_with(&format!(" leil-uraft[{}]: one\\ntwo", std::process::id())),
        "{first}"
    );
    assert!(count.ends_with("(repeated 4 times)"));
    for number in 0..100_000 {
        journal.record(Time::ZERO, Level::Info, false, &number.to_string());
    }
    assert!(lines(&socket).len() < 100_000);
    journal.record(Time::ZERO, Level::Info, false, "read again");
    assert!(lines(&socket)[0].contains("lines were lost"));
}

#[test]
fn a_program_has_a_share_of_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, socket) = journal_and_syslog(folder.path());
    let mut logged = Vec::new();
    for number in 0..1000 {
        journal.relay(Time::ZERO, "watch", &format!("junk {number}"));
        journal.extra_line(Time::ZERO, "isalive", &format!("warning from process {number}"));
        logged.extend(lines(&socket));
    }
    let count = |text| logged.iter().filter(|line| line.contains(text)).count();
    assert_eq!([count("junk"), count("leaving out what watch prints"), count("isalive also printed")], [100, 1, 1]);
    journal.relay(Time::ZERO + ms(599_000), "watch", "too soon");
    journal.relay(Time::ZERO + ms(599_000), "promote", "from another");
    journal.relay(Time::ZERO + ms(600_000), "watch", "heard again");
    let [first, second] = &lines(&socket)[..] else { panic!("not two lines") };
    assert!(first.ends_with("from another") && second.ends_with("heard again"));
}
