//! Real daemons on hosts made of network namespaces, for the end-to-end tests and the benchmarks.

#![allow(dead_code, reason = "each of the two programs that share the rig uses a part of it")]

pub mod by_hand;
pub mod chunkserver;
pub mod client;
pub mod cluster;
pub mod data_disk;
pub mod disk;
pub mod dumps;
pub mod failure;
pub mod files;
pub mod filesystem;
pub mod history;
pub mod holders;
pub mod host;
pub mod lan;
pub mod last_release;
pub mod ledger;
pub mod metadata;
pub mod mount;
pub mod naming;
pub mod own_network;
pub mod runbook;
pub mod sandbox;
pub mod server_settings;
pub mod slow;
pub mod stand_in;
pub mod system;
pub mod tap;
pub mod upstream;
pub mod watch;
pub mod work;

use nix::libc;
use nix::unistd::Pid;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

/// So that a slow machine fails no test, nor the 120 s for which the real server locks a chunk whose write was cut in two.
const PATIENCE_SECONDS: u64 = 150;
const LOG_TAIL_LINES: usize = 6;

/// For where the time is the point, as when a timeout must pass with no effect. All else waits for a condition.
pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    poll(what, 10, || found().ok_or_else(String::new))
}

/// Tries again every `period` milliseconds. If it gives up, it shows the last error.
#[track_caller]
pub fn poll<T>(what: &str, period: u64, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    let patience = number_from_environment("LEIL_RIG_PATIENCE", PATIENCE_SECONDS);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(started.elapsed().as_secs() < patience, "gave up waiting for {what}\n{last}"),
        }
        pause(period);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Returns what the command printed, and panics if it fails.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{printed}{errors}", output.status);
    printed
}

#[track_caller]
pub fn await_exit(child: &mut Child) -> ExitStatus {
    wait_for("a program to end", || child.try_wait().unwrap())
}

pub fn end(child: &mut Child) {
    child.kill().and_then(|()| child.wait()).unwrap();
}

/// Runs `body` ahead of every server, to catch one in the middle of its work however busy the machine is. Needs root.
pub fn urgently<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    let run = || {
        let lowest = libc::sched_param { sched_priority: 1 };
        // SAFETY: the pointer is to a live value, which the call only reads.
        if unsafe { libc::sched_setscheduler(0, libc::SCHED_RR | libc::SCHED_RESET_ON_FORK, &lowest) } != 0 {
            eprintln!("no real-time priority: {}", std::io::Error::last_os_error());
        }
        body()
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

pub fn proc_status(pid: Pid, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().to_owned()
}

/// As much of a mount's or a chunkserver's log as a failed test shows.
pub fn tail(log: &str) -> String {
    last_lines(log, LOG_TAIL_LINES)
}

pub fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// `LEIL_URAFT_BIN` names a folder of other builds, such as the static ones.
pub fn program(name: &str) -> PathBuf {
    let built = PathBuf::from(env!("CARGO_BIN_EXE_leil-uraft"));
    std::env::var_os("LEIL_URAFT_BIN").map_or(built.with_file_name(name), |folder| PathBuf::from(folder).join(name))
}

pub fn source_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn number_from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
