//! Having a master log its [markers](super::datadir::marker).
//!
//! Each is written under the data folder's lock, so that no repeat of the last timeline can follow an opening.

use super::datadir::marker::{Chain, Marker};
use super::datadir::marker_reader::MarkerReader;
use super::datadir::metadata_file;
use super::protocol::admin::Admin;
use super::server::MetadataServer;
use crate::node::{ServerState, Timeline};
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;

/// A master that stalls for longer gets its repeat later.
const ANSWER_TIME: Duration = ms(1000);

/// Goes on from where `watch` has come, so it has little to read.
fn read(server: &MetadataServer) -> io::Result<MarkerReader> {
    let mut reader = MarkerReader::stored(&server.data_path);
    reader.read_on(&server.data_path, Time::NEVER).map(|_| reader)
}

/// `None` if the copy has no one history that an opening could go on from.
pub fn whole_chain(server: &MetadataServer) -> Option<Chain> {
    read(server).ok().map(|reader| reader.chain).filter(|chain| !chain.is_spliced)
}

/// The caller has had the lock since before the server was master, and has logged in.
pub fn open(
    server: &MetadataServer,
    master: &mut Admin<impl Read + Write>,
    timeline: Timeline,
    before: Option<Chain>,
) -> Result<()> {
    if before.is_none() {
        // A dump starts a new log, so that no shadow downloads the broken chain. If one is under way, it has done so.
        let _ = master.start_dump();
    }
    match before.and_then(|chain| chain.last) {
        Some(last) if last.timeline == timeline => Ok(()),
        last => write(server, master, Marker::opening(timeline, last)),
    }
}

pub fn repeat(server: &MetadataServer) -> Result<()> {
    let folder = File::open(&server.data_path)?;
    if folder.try_lock().is_err() {
        return Ok(());
    }
    let reader = read(server)?;
    let Some(last) = reader.chain.last.filter(|_| reader.lacks_repeat(&server.data_path)) else { return Ok(()) };
    // One that doesn't answer is stalled or stopping, and that is reported otherwise.
    let Ok(mut master) = Admin::connect(server.address()?, ANSWER_TIME) else { return Ok(()) };
    if master.status().is_ok_and(|status| status.state == ServerState::Master) {
        write(server, &mut server.log_in_on(master)?, last.repeat())?;
    }
    Ok(())
}

fn write(server: &MetadataServer, master: &mut Admin<impl Read + Write>, marker: Marker) -> Result<()> {
    let inode_bits = metadata_file::inode_bits(&server.data_path.metadata()).unwrap_or(32);
    master.unlock_root(inode_bits / 8, marker.as_unlock()).context("the server does not take the request")
}
