//! Real daemons on hosts made of network namespaces, for the end-to-end tests and the benchmarks.

#![allow(dead_code, reason = "each of the two programs that share the rig uses a part of it")]

pub mod by_hand;
pub mod chunkserver;
pub mod client;
pub mod cluster;
pub mod disk;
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
pub mod slow;
pub mod stand_in;
pub mod tap;
pub mod upstream;
pub mod watch;
pub mod work;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// So that a slow machine fails no test, nor the 120 s for which the real server locks a chunk whose write was cut in two.
const PATIENCE_SECONDS: u64 = 150;
const LOG_TAIL_LINES: usize = 60;

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(
            started.elapsed().as_secs() < number_from_environment("LEIL_RIG_PATIENCE", PATIENCE_SECONDS),
            "gave up waiting for {what}"
        );
        pause(10);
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

/// As much of a log as a failed test shows.
pub fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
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
