//! Getting a new master to admit sessions, although many chunks are missing that only a session can mend.
//!
//! It turns all away for two minutes, or until it has once counted fewer than 100 missing chunks. So our own
//! chunkserver claims every chunk until the next count, while clients are held.

use super::master::{MAX_DUMP_BYTES, Master};
use crate::config::Config;
use crate::helper::datadir::{disk, metadata_file};
use crate::helper::output::{say, tell};
use crate::helper::server::MetadataServer;
use crate::helper::verbs::addresses;
use crate::node::Recovery;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::Result;
use std::time::Duration;

const TOO_MANY_MISSING: u64 = 100;
const SETTLING_TIME: Duration = ms(500);
/// A chunkserver tries to reach the master every 5 s. One that takes longer may have been lost with the last master.
const RETURN_TIME: Duration = ms(7000);
/// The master counts once a second.
const COUNTING_TIME: Duration = ms(3000);
const CHUNKS_PER_MESSAGE: usize = 10_000;
/// For this long the master must delete nothing, since it takes the real copies for spare ones meanwhile.
const MIN_OPERATIONS_DELAY: u32 = 180;

pub struct Refusal<'a> {
    config: &'a Config,
    server: &'a MetadataServer,
    /// How many chunks are missing, and since when.
    missing: (u64, Time),
    /// The master has been asked for a dump, which has the chunks' versions if it has at least this version itself.
    dump_version: Option<u64>,
    is_over: bool,
}

impl<'a> Refusal<'a> {
    pub fn new(config: &'a Config, server: &'a MetadataServer) -> Refusal<'a> {
        let delay = server.config.get("OPERATIONS_DELAY_INIT").or(server.config.get("REPLICATIONS_DELAY_INIT"));
        let is_safe = delay.is_none_or(|delay| delay.parse().is_ok_and(|delay: u32| delay >= MIN_OPERATIONS_DELAY));
        let is_over = !is_safe || disk::size(&server.data_path.metadata()) > MAX_DUMP_BYTES;
        Refusal { config, server, missing: (0, sys::now()), dump_version: None, is_over }
    }

    /// `step` is told again now and then, to show that the verb is at work.
    pub fn advance(&mut self, master: &mut Master, step: Recovery) -> Result<()> {
        if self.is_over || !self.is_stuck(master)? {
            return Ok(());
        }
        self.is_over = !master.refuses_clients()?;
        let dump = self.server.data_path.metadata();
        if !self.is_over && self.dump_version.is_none() {
            let version = master.admin.status()?.version;
            // The server refuses while it writes an earlier dump.
            match self.server.log_in()?.start_dump() {
                Ok(()) => self.dump_version = Some(version),
                Err(error) => say(format_args!("cannot have the server write its metadata yet: {error}")),
            }
        }
        let dumped = metadata_file::version(&dump)?;
        if self.is_over || self.dump_version.is_none_or(|wanted| dumped < wanted) {
            return Ok(());
        }
        self.is_over = true;
        let Ok(_hold) = addresses::hold_clients(self.config, self.server.port) else { return Ok(()) };
        say(format_args!("{} chunks stay missing; having the master admit clients all the same", self.missing.0));
        let chunks = metadata_file::chunks(&dump)?;
        for batch in chunks.chunks(CHUNKS_PER_MESSAGE) {
            master.own_chunkserver()?.claim(batch)?;
            master.keep_alive()?;
            tell(step)?;
        }
        let deadline = sys::now() + COUNTING_TIME;
        while master.refuses_clients()? && sys::now() < deadline {
            std::thread::sleep(ms(20));
        }
        for batch in chunks.chunks(CHUNKS_PER_MESSAGE) {
            master.own_chunkserver()?.give_up(batch)?;
            master.keep_alive()?;
            tell(step)?;
        }
        master.dismiss_own_chunkserver()
    }

    /// Whether too many chunks are missing, and no chunkserver is likely to bring them.
    fn is_stuck(&mut self, master: &mut Master) -> Result<bool> {
        let missing = master.admin.missing_chunks()?;
        if missing != self.missing.0 || missing < TOO_MANY_MISSING {
            self.missing = (missing, sys::now());
            return Ok(false);
        }
        let chunkservers = master.recent_chunkservers()?;
        let patience = if chunkservers.away == 0 { SETTLING_TIME } else { RETURN_TIME };
        Ok(chunkservers.are_nearly_all_back() && sys::now() >= self.missing.1 + patience)
    }
}
