//! The ways in which the stand-in is slow. Each lasts for as long as its file is in the data folder.

use super::named;
use crate::rig::pause;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// After a quick stop the process stays, as one does that waits for a dump or frees its memory.
pub const EXIT: &str = "fault-slow-exit";
/// It answers nobody, and writes a dump.
pub const FOREGROUND_DUMP: &str = "fault-foreground-dump";

pub fn stall(folder: &Path) {
    if folder.join(FOREGROUND_DUMP).exists() {
        let path = folder.join(named("metadata.sfs.tmp"));
        let mut draft = File::create(&path).unwrap();
        while folder.join(FOREGROUND_DUMP).exists() {
            draft.write_all(b" ").unwrap();
            pause(20);
        }
        fs::remove_file(path).unwrap();
    }
}
