//! The `recover` verb: undoing the harm that a failover does beyond the changes that it loses.

mod chunkservers;
mod ids;
mod master;
mod mend;
mod parts;
mod session;
mod writes;

pub use session::{NAME as SESSION_NAME, SOFTWARE as SESSION_SOFTWARE};

use super::datadir::changelog::{Change, Operation};
use super::datadir::metadata_file;
use super::output::print;
use super::server::MetadataServer;
use crate::config::Config;
use crate::helper_output::RecoveryLine;
use crate::node::{Recovery, Storage};
use crate::sys;
use crate::time::ms;
use anyhow::{Context, Result};
use master::Master;
use mend::{Mender, Search};
use std::time::Duration;
use writes::Writes;

/// The search for files to mend takes turns with a rest, so that it leaves the master time for its clients.
const ROUND: Duration = ms(100);
const IDLE_ROUND: Duration = ms(1000);
/// A large master stalls for seconds when it begins a dump.
const ANSWER_TIME: Duration = ms(30_000);
/// Its node does nothing else for its server meanwhile.
const FORMER_MASTERS_TIME: Duration = ms(2000);

/// The arguments are those of [`crate::helper_output::recover_arguments`].
pub fn run(config: &Config, arguments: [&str; 4]) -> Result<()> {
    let number = |text: &str| text.parse::<u64>().context(format!("{text:?} is neither a number nor a dash"));
    let [promoted_at, lost, chunkservers, missing_chunks] =
        arguments.map(|text| (text != "-").then(|| number(text)).transpose());
    let promoted_at = promoted_at?.context("the version at the promotion must be given")?;
    let usual = chunkservers?.zip(missing_chunks?);
    let usual =
        usual.map(|(chunkservers, missing_chunks)| Storage { chunkservers: chunkservers as u32, missing_chunks });

    // Only the daemon knows when this server is no longer the master.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    let server = MetadataServer::new(config)?;
    server.check_files()?;
    let mut master = Master::connect(&server, server.address()?, ANSWER_TIME, usual)?;
    if let Some(lost) = lost? {
        ids::skip(config, &server, &mut master, promoted_at, lost)?;
    }
    let mut step = tell(Recovery::EndingWrites)?;

    let mut writes = Writes::unfinished_at(&server, config, promoted_at)?;
    let mut mender = Mender::new(&server.data_path);
    // Each change since the last dump has made one inode at most.
    let dump = server.data_path.metadata();
    let changes = master.admin.status()?.version.saturating_sub(metadata_file::version(&dump)?);
    let highest_inode = metadata_file::highest_inode(&dump)?.saturating_add(changes);
    let mut search = Search::new(Vec::from_iter(writes.recent_inodes.clone()), highest_inode);
    loop {
        writes.advance(&mut master)?;
        let next = match master.lacks_chunks()? {
            true => Recovery::Mending,
            false if writes.left() > 0 => Recovery::EndingWrites,
            false => return Ok(()),
        };
        if next != step {
            step = tell(next)?;
        }
        if step == Recovery::Mending {
            search.follow(master.chunkservers()?, writes.left());
            mender.may_be_behind.append(&mut writes.may_be_behind);
            if search.is_over() {
                mender.retry(&mut master, sys::now() + ROUND)?;
            } else if search.is_on() {
                mender.mend(&mut master, &mut search, sys::now() + ROUND)?;
            }
        }
        master.keep_session()?;
        std::thread::sleep(if search.is_over() && writes.left() == 0 { IDLE_ROUND } else { ROUND });
    }
}

/// For a former master. Its lost changes show which ids they used, and name the files that the new master has to search for.
pub fn mend_after(server: &MetadataServer, lost: &[Change]) -> Result<()> {
    if !lost.is_empty() {
        print(RecoveryLine::Used(ids::used_by(lost)).line())?;
    }
    let written = lost.iter().filter_map(|change| match change.operation() {
        Operation::Lock(lock) => Some(lock.inode),
        _ => None,
    });
    let mut inodes = std::collections::BTreeSet::from_iter(written).into_iter().peekable();
    if inodes.peek().is_none() {
        return Ok(());
    }
    let mut master = Master::connect(server, server.master_address()?, FORMER_MASTERS_TIME, None)?;
    if master.admin.missing_chunks()? == 0 || master.admin.status()?.state != crate::node::ServerState::Master {
        return Ok(());
    }
    Mender::new(&server.data_path).mend(&mut master, &mut inodes, sys::now() + FORMER_MASTERS_TIME)
}

fn tell(step: Recovery) -> Result<Recovery> {
    print(RecoveryLine::Step(step).line()).map(|()| step)
}
