//! Taking the ids out of play that lost changes may have given out. Mounts and chunkservers still know them.

use super::master::Master;
use super::own_chunkserver::NO_VERSION;
use super::refusal::Refusal;
use crate::config::Config;
use crate::helper::datadir::changelog::{Change, History, Operation};
use crate::helper::datadir::metadata_file;
use crate::helper::output::{print, say, tell};
use crate::helper::server::MetadataServer;
use crate::helper_output::RecoveryLine;
use crate::node::Recovery;
use crate::sys;
use crate::time::ms;
use crate::wire::failovers::Ids;
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

const FIFO: &str = ".leil-uraft-skip";
/// In `URAFT_RUN_DIR`.
const ANNOUNCING: &str = "announcing-chunks";
/// One may have been cut short by another failover.
const MAX_UNFINISHED_TRIES: usize = 2;
const CRASH_MEMORY: Duration = ms(3_600_000);
/// A new master waits two minutes at most for its chunks.
const ADMISSION_TIME: Duration = ms(150_000);
/// The rest is skipped while clients work. After 10 s the master would close their connections.
const MAX_HOLD: Duration = ms(5000);
const MIN_INODES: u64 = 10_000;
/// That takes about half a minute.
const MAX_INODES: u64 = 1_000_000;
const INODES_PER_BATCH: u64 = 1000;
const INODES_PER_SESSION: u64 = 100;
/// The last two seconds of the log show the pace at which inodes were made.
const PACE_SECONDS: u64 = 2;
const PACE_MARGIN: u64 = 4;
/// How far the first try is ahead of the clock. Each further one doubles that.
const CHUNK_LEAD: u64 = 1 << 24;
/// The least that is skipped. Ids follow the clock in microseconds, so failovers a second apart don't outrun it.
const CHUNK_MARGIN: u64 = 1_000_000;

/// `lost` is the number of changes that are known to be lost.
/// The inner error is for the chunk ids, whose failure must not keep the rest of the recovery from running.
pub fn skip(
    config: &Config,
    server: &MetadataServer,
    master: &mut Master,
    promoted_at: u64,
    lost: u64,
) -> Result<Result<()>> {
    let wanted = inodes_to_skip(lost, inodes_made_lately(server, promoted_at)?);
    // What keeps this from working shows here, and not after yet another announcement at each try.
    master.session()?.map(|session| session.use_up_inodes(FIFO, 1)).transpose()?;
    let chunk_ids = skip_chunk_ids_with_care(config, server, master)
        .context("chunk ids are not skipped, so those on a chunkserver that is away may be used again");
    let mut refusal = Refusal::new(config, server);
    let deadline = sys::now() + ADMISSION_TIME;
    while master.session()?.is_none() {
        ensure!(sys::now() < deadline, "the master goes on turning clients away");
        refusal.advance(master, tell(Recovery::SkippingIds)?)?;
        std::thread::sleep(ms(20));
    }
    // Two servers may give out the free numbers below this in any order, so all of those are skipped first.
    let highest = metadata_file::highest_inode(&server.data_path.metadata())?;
    let (mut skipped, mut beyond) = (Ids::default(), 0);
    let hold_until = sys::now() + MAX_HOLD;
    while beyond < wanted && skipped.inodes < MAX_INODES {
        tell(if sys::now() < hold_until { Recovery::SkippingIds } else { Recovery::SkippingMoreIds })?;
        let numbers = master.open_session()?.use_up_inodes(FIFO, INODES_PER_BATCH as usize)?;
        beyond += numbers.into_iter().filter(|&number| number > highest).count() as u64;
        skipped.inodes += INODES_PER_BATCH;
        while skipped.sessions < skipped.inodes.min(wanted) / INODES_PER_SESSION {
            // It is closed as it is dropped.
            master.another_session()?.context("the master has begun to turn clients away")?;
            skipped.sessions += 1;
        }
    }
    if beyond < wanted {
        say(format_args!(
            "skipping {} inode numbers may not be enough; remount the clients that had files open",
            skipped.inodes
        ));
    }
    print(RecoveryLine::Skipped(skipped).line()).map(|()| chunk_ids)
}

/// Both masters went on from the same ids, so the skip has covered these if it took as many.
pub fn used_by(lost: &[Change]) -> Ids {
    let mut used = Ids::default();
    for change in lost {
        match change.operation() {
            operation if operation.makes_inode() => used.inodes += 1,
            Operation::MakeSession => used.sessions += 1,
            _ => {}
        }
    }
    used
}

/// Each known lost change may have made one, and so may those of a window that nobody has seen.
fn inodes_to_skip(lost: u64, made_lately: u64) -> u64 {
    MIN_INODES.saturating_add(lost.saturating_mul(2)).saturating_add(made_lately * PACE_MARGIN)
}

fn inodes_made_lately(server: &MetadataServer, promoted_at: u64) -> io::Result<u64> {
    let mut history = History::before(&server.data_path, promoted_at);
    let (mut last_time, mut count) = (None, 0);
    while let Some(change) = history.previous()?
        && change.time() + PACE_SECONDS >= *last_time.get_or_insert(change.time())
    {
        let operation = change.operation();
        count += u64::from(operation.makes_inode() && operation != Operation::MakeInode { name: FIFO });
    }
    Ok(count)
}

/// A master aborts on a chunkserver's message that it doesn't expect. A later release must not be crashed at each
/// promotion, so each try adds a line to a note, which stays unless the master is seen to live on.
fn skip_chunk_ids_with_care(config: &Config, server: &MetadataServer, master: &mut Master) -> Result<()> {
    let note = Path::new(&config.settings.uraft_run_dir.0).join(ANNOUNCING);
    let is_recent =
        |note: &fs::Metadata| note.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < CRASH_MEMORY));
    let tries = fs::metadata(&note).ok().filter(is_recent).map_or(0, |note| note.len() as usize);
    ensure!(tries < MAX_UNFINISHED_TRIES, "the last tries, within the hour, may have crashed the server");
    let _ = fs::write(&note, "\n".repeat(tries + 1));
    let result = skip_chunk_ids(server, master);
    master.admin.status()?;
    let _ = fs::remove_file(note);
    result
}

/// The master goes on after any id that a chunkserver announces. The time in microseconds is beyond what any earlier
/// master has reached. Should that one's clock have been ahead, the log shows that the id was too low.
fn skip_chunk_ids(server: &MetadataServer, master: &mut Master) -> Result<()> {
    let now = sys::unix_time().as_micros() as u64;
    for id in (0..24).map(|doubling| now + (CHUNK_LEAD << doubling)) {
        let before = master.admin.status()?.version;
        let chunks = [id, id + CHUNK_MARGIN].map(|id| (id, NO_VERSION));
        master.own_chunkserver()?.claim(&chunks)?;
        master.own_chunkserver()?.give_up(&chunks)?;
        master.dismiss_own_chunkserver()?;
        let mut logged = History::of(&server.data_path).since(before)?.changes.into_iter();
        if logged.any(|change| change.operation() == Operation::NextChunkId(id + 1)) {
            return Ok(());
        }
    }
    bail!("the master ignores the chunks that are announced on its MATOCS_LISTEN_PORT")
}
