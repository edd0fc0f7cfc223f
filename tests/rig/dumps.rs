//! The child that the real server forks to write its metadata.

use super::host::{Host, PASSWORD};
use super::naming::named;
use super::{poll, urgently, wait_until};
use leil_uraft::helper::protocol::admin::Admin;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

pub fn dumper(host: &Host) -> Option<Pid> {
    let server = host.server_pid();
    host.processes_named("sfsmaster").into_iter().find(|&pid| Some(pid) != server)
}

/// A promotion from disk doesn't wait for the dump that it begins.
pub fn await_no_dump(host: &Host) {
    wait_until("the dump to end", || dumper(host).is_none() && !host.data("metadata.sfs.tmp").exists());
}

/// Waits until the server is willing to.
pub fn start_dump(host: &Host) {
    wait_until("a dump to start", || {
        let connect = || Admin::connect(([127, 0, 0, 1], 9421).into(), Duration::from_secs(60));
        let mut admin = host.net.inside(connect).unwrap();
        admin.log_in(PASSWORD).and_then(|()| admin.start_dump()).is_ok()
    });
}

/// Starts a dump, and freezes its child once that has begun the file.
pub fn freeze_a_dump(host: &Host) -> Pid {
    let draft = host.data("metadata.sfs.tmp");
    let writes = |child: &Pid| {
        let open = fs::read_dir(format!("/proc/{child}/fd")).into_iter().flatten().flatten();
        open.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|file| file == draft)
    };
    let child = urgently(|| {
        start_dump(host);
        let child = poll("a child that writes", 2, || dumper(host).filter(writes).ok_or_else(String::new));
        kill(child, Signal::SIGSTOP).unwrap();
        child
    });
    let file = File::open(draft).expect("the dump was too quick");
    let mut end = [0; 16];
    file.read_at(&mut end, file.metadata().unwrap().len().saturating_sub(16)).unwrap();
    assert_ne!(end, named("[SFS EOF MARKER]").as_bytes(), "the dump was too quick");
    child
}
