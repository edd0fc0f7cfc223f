//! The `recover` verb: undoing the harm that a failover does beyond the changes that it loses.

pub mod chunkservers;
mod ids;
mod master;
mod mend;
mod own_chunkserver;
pub mod parts;
mod refusal;
mod search;
pub mod session;
mod split;
mod versions;
mod writes;

pub use session::SOFTWARE as SESSION_SOFTWARE;

use super::datadir::changelog::{Change, History};
use super::datadir::metadata_file;
use super::output::{print, say, tell};
use super::server::MetadataServer;
use crate::config::Config;
use crate::helper_output::RecoveryLine;
use crate::node::{Recovery, RecoveryOrder, ServerState, Storage};
use crate::sys;
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use master::Master;
use mend::Mender;
use refusal::Refusal;
use search::Search;
use std::time::Duration;
use versions::Versions;
use writes::Writes;

/// The search for files to mend takes turns with a rest, so that it leaves the master time for its clients.
const ROUND: Duration = ms(100);
const IDLE_ROUND: Duration = ms(1000);
/// A large master stalls for seconds when it begins a dump.
const ANSWER_TIME: Duration = ms(30_000);
const NOTICING_TIME: Duration = ms(3000);
/// A former master's daemon runs no other verb while this one mends.
const FORMER_MASTERS_TIME: Duration = ms(2000);
/// A former master may ask while the new one holds its clients.
const FORMER_MASTERS_ANSWER_TIME: Duration = ms(8000);

/// The arguments are those of [`crate::helper_output::recover_arguments`].
pub fn run(config: &Config, arguments: [&str; 6]) -> Result<()> {
    let number = |text: &str| text.parse::<u64>().context(format!("{text:?} is neither a number nor a dash"));
    let [promoted_at, lost, chunkservers, missing_chunks, term, awaited] =
        arguments.map(|text| (text != "-").then(|| number(text)).transpose());
    let (promoted_at, term) = promoted_at?.zip(term?).context("the version and the term must be given")?;
    let storage = |(chunkservers, missing_chunks)| Storage { chunkservers: chunkservers as u32, missing_chunks };
    let order = RecoveryOrder {
        term,
        promoted_at,
        lost: lost?,
        storage: chunkservers?.zip(missing_chunks?).map(storage),
        awaited: awaited?.map(|chunkservers| chunkservers as u32),
    };

    // Only the daemon knows when this server is no longer the master.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    let server = MetadataServer::with_files(config)?;
    recover(config, &server, order).inspect_err(|_| {
        // The death of the server is no failure of this verb, and the daemon ends it as soon as it sees that.
        if !server.connect().is_ok_and(|mut admin| admin.status().is_ok()) {
            std::thread::sleep(NOTICING_TIME);
        }
    })
}

fn recover(config: &Config, server: &MetadataServer, order: RecoveryOrder) -> Result<()> {
    let RecoveryOrder { promoted_at, term, lost, storage, awaited } = order;
    let addresses = [server.address()?, server.config.chunkservers_address()?];
    let connect = || Master::connect(server, addresses, ANSWER_TIME, storage);
    let mut mender = Mender::new(config, server);
    let chunk_ids = match lost {
        Some(lost) => ids::skip(config, server, &mut connect()?, promoted_at, lost)?,
        None => Ok(()),
    };
    if let Err(error) = &chunk_ids {
        say(format_args!("{error:#}"));
    }
    let mut step = tell(Recovery::EndingWrites)?;

    let mut versions = awaited.map(|awaited| Versions::new(&server.data_path, term, promoted_at, awaited));
    let mut refusal = Refusal::new(config, server);
    let mut writes = Writes::unfinished_at(server, config, promoted_at)?;
    // Only now, since the master ends a connection that is silent for ten seconds.
    let mut master = connect()?;
    // Each change since the last dump has made one inode at most.
    let dump = server.data_path.metadata();
    let changes = master.admin.status()?.version.saturating_sub(metadata_file::version(&dump)?);
    let highest_inode = metadata_file::highest_inode(&dump)?.saturating_add(changes);
    let mut search = Search::new(writes.recent_inodes.clone(), highest_inode, promoted_at);
    loop {
        refusal.advance(&mut master, step)?;
        let lifted = writes.advance(&mut master)?;
        let lacks_chunks = master.lacks_chunks()?;
        if let Some(watched) = &mut versions
            && !lacks_chunks
            && !watched.are_in_doubt(&mut master)?
        {
            versions = None;
        }
        let next = match lacks_chunks {
            true => Recovery::Mending,
            false if writes.left() > 0 => Recovery::EndingWrites,
            false if versions.is_some() => Recovery::AwaitingChunkservers,
            false => return master.dismiss_own_chunkserver().and(chunk_ids),
        };
        if next != step {
            step = tell(next)?;
        }
        if step == Recovery::Mending {
            mender.may_be_behind.clone_from(&writes.may_be_behind);
            mender.locked = writes.locked_chunks();
            for lock in versions.as_mut().map_or(Ok(Vec::new()), Versions::interrupted_raises)? {
                mender.may_be_behind.insert(lock.chunk);
                search.suspect(lock.inode);
            }
            // At once, since the next recovery would take the end of the lock for that of a write.
            mender.mend(&mut master, &mut lifted.into_iter(), Time::NEVER)?;
            search.follow(master.recent_chunkservers()?, writes.left());
            search.follow_log(History::of(&server.data_path))?;
            if search.is_over() {
                mender.retry(&mut master, sys::now() + ROUND)?;
            } else if search.is_on() {
                mender.mend(&mut master, &mut search, sys::now() + ROUND)?;
            }
        }
        master.keep_alive()?;
        let rest = if search.is_over() && writes.left() == 0 { IDLE_ROUND } else { ROUND };
        match &mut versions {
            Some(versions) => versions.watch(&mut master, sys::now() + rest)?,
            None => std::thread::sleep(rest),
        }
    }
}

/// For a former master. Its lost changes show which ids they used, and name the files that the new master has to search for.
pub fn mend_after(config: &Config, server: &MetadataServer, lost: &[Change]) -> Result<()> {
    if !lost.is_empty() {
        print(RecoveryLine::Used(ids::used_by(lost)).line())?;
    }
    let written = lost.iter().filter_map(Change::lock).map(|lock| lock.inode);
    let mut inodes = std::collections::BTreeSet::from_iter(written).into_iter().peekable();
    if inodes.peek().is_none() {
        return Ok(());
    }
    let address = server.master_address()?;
    let addresses = [address, (address.ip(), server.config.chunkservers_address()?.port()).into()];
    let mut master = Master::connect(server, addresses, FORMER_MASTERS_ANSWER_TIME, None)?;
    if master.admin.status()?.state != ServerState::Master || master.admin.missing_chunks()? == 0 {
        return Ok(());
    }
    Mender::new(config, server).mend(&mut master, &mut inodes, sys::now() + FORMER_MASTERS_TIME)
}
