//! Mending a chunk that a raise of its version has split: some of its parts have the new version and some the old, and
//! neither are enough. No client was let write under the new one, so they still fit together.
//!
//! The master's own repair needs enough parts of one version. So our own chunkserver lends it a copy with the old
//! version, and has it raise the chunk again.

use super::chunkservers::{Stock, Stored};
use super::master::Master;
use crate::address::{End, destroy_connections};
use crate::sys;
use crate::time::ms;
use anyhow::{Context, Result, ensure};
use std::net::IpAddr;
use std::time::Duration;

const RAISING_TIME: Duration = ms(2000);

#[derive(PartialEq, Eq)]
pub struct Split {
    pub chunk: u64,
    pub old_version: u32,
    /// The parts that still have that.
    pub behind: Vec<Stored>,
    /// The hosts of the others.
    pub ahead: Vec<IpAddr>,
}

impl Split {
    /// Repairs the whole file on the way. Clients must be held, or they would be sent to the lent copy.
    /// False if the master leaves the chunk alone, as it does while that is locked.
    pub fn mend(&self, master: &mut Master, stock: &mut Stock, inode: u64) -> Result<bool> {
        let lent = [(self.chunk, self.old_version)];
        master.own_chunkserver()?.claim(&lent)?;
        let session = master.session()?.context("the master has ended the session")?;
        // The claim has no answer, and the first of these may overtake it.
        session.await_earlier_requests().and_then(|()| session.await_earlier_requests())?;
        session.repair(inode, false)?;
        if !session.chunks(&[inode])?.iter().flatten().any(|chunk| [(chunk.id, chunk.version)] == lent) {
            return Ok(master.own_chunkserver()?.give_up(&lent).map(|()| false)?);
        }
        master.own_chunkserver()?.have_raised_and_give_up(self.chunk)?;
        let deadline = sys::now() + RAISING_TIME;
        while !stock.with_version(self.chunk, self.old_version, &self.behind)?.is_empty() {
            ensure!(sys::now() < deadline, "the chunkservers do not raise chunk {}", self.chunk);
            std::thread::sleep(ms(1));
        }
        // The master has refused the parts that were ahead, and looks at them again only when their chunkservers connect.
        destroy_connections(&self.ahead, End::Peer(master.chunkservers_address.port())).with_context(|| {
            format!("restart the chunkservers on {:?}, since they cannot be disconnected", self.ahead)
        })?;
        Ok(true)
    }
}
