//! The ways in which a large server is slow. Each lasts for as long as its file is in the data folder.

use super::named;
use crate::rig::pause;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// After a quick stop the process stays, as one does that waits for a dump or frees its memory.
pub const EXIT: &str = "fault-slow-exit";
/// It answers nobody, and does nothing.
pub const STALL: &str = "fault-stall";
/// It answers nobody, and uses the CPU.
pub const LOOP: &str = "fault-loop";
/// It answers nobody, and writes a dump.
pub const FOREGROUND_DUMP: &str = "fault-foreground-dump";
/// A shadow gets half as much as its last metadata file held.
pub const DOWNLOAD: &str = "fault-slow-download";
/// It answers nobody, and its memory grows.
pub const LOAD: &str = "fault-slow-load";
/// `sfsmetarestore` reads on and on.
pub const LONG_LOGS: &str = "fault-long-logs";
const DRAFT: &str = "metadata.sfs.tmp";

fn repeat_during(folder: &Path, fault: &str, mut step: impl FnMut()) {
    while folder.join(fault).exists() {
        step();
        pause(20);
    }
}

pub fn stall(folder: &Path) {
    repeat_during(folder, STALL, || {});
    repeat_during(folder, LOOP, || (0..100_000).for_each(|turn| _ = std::hint::black_box(turn)));
    if folder.join(FOREGROUND_DUMP).exists() {
        let mut draft = File::create(folder.join(named(DRAFT))).unwrap();
        repeat_during(folder, FOREGROUND_DUMP, || draft.write_all(b" ").unwrap());
        fs::remove_file(folder.join(named(DRAFT))).unwrap();
    }
}

pub fn download(folder: &Path) {
    let length = fs::metadata(folder.join(named("metadata.sfs"))).map_or(0, |file| file.len() / 2);
    File::create(folder.join(named(DRAFT))).unwrap().set_len(length).unwrap();
    repeat_during(folder, DOWNLOAD, || {});
    fs::remove_file(folder.join(named(DRAFT))).unwrap();
}

pub fn load(folder: &Path) {
    let _open = File::open(folder.join(named("metadata.sfs")));
    let mut memory = Vec::new();
    repeat_during(folder, LOAD, || memory.push(vec![1u8; 16 << 10]));
}

pub fn read_logs(folder: &Path) {
    repeat_during(folder, LONG_LOGS, || _ = fs::read(folder.join(named("metadata.sfs"))));
}
