//! Mending a chunk that a raise of its version has split: some of its parts have the new version and some the old, and
//! neither are enough.
//!
//! A raise alone changes no data. So if nobody has written since, raising the parts that are behind makes them equal to
//! the others. But the master raises only a chunk that it can write. Our own chunkserver therefore lends it a copy with
//! the old version, which does not exist and is never read.

use super::chunkservers::{Stock, Stored};
use super::master::Master;
use super::own_chunkserver::{SOME_PART, WHOLE_COPY};
use super::parts::{self, Part, are_enough};
use crate::address::{End, destroy_connections};
use crate::sys;
use crate::time::ms;
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const RAISING_TIME: Duration = ms(2000);

#[derive(Debug, PartialEq, Eq)]
pub struct Split {
    pub chunk: u64,
    old_version: u32,
    behind: Vec<Stored>,
    ahead: Vec<Stored>,
}

impl Split {
    /// `copies` are those of any version, and `possible` the parts that any goal can have. `usable` has, by version,
    /// the copies that have missed no write that the master knows of. A write in the lost changes is ruled out here.
    pub fn find(
        chunk: u64,
        mut usable: BTreeMap<u32, Vec<Stored>>,
        copies: &[Stored],
        possible: &BTreeSet<Part>,
    ) -> Option<Split> {
        let ((version, ahead), (old_version, behind)) = (usable.pop_last()?, usable.pop_last()?);
        let together = [&ahead[..], &behind].concat();
        let is_split = old_version + 1 == version && are_enough(&together) && !are_enough(&behind);
        // A client may write once enough parts have the new version, and those that are nowhere to be seen may have it.
        let may_be_ahead = ahead.iter().map(|&(part, _)| part).chain(parts::lacking(copies, possible));
        let may_be_written = are_enough(&Vec::from_iter(may_be_ahead.map(|part| (part, ()))));
        // If the other parts were enough, a repair of the file would take those instead.
        let others = Vec::from_iter(copies.iter().copied().filter(|copy| !together.contains(copy)));
        (is_split && !may_be_written && !are_enough(&others)).then_some(Split { chunk, old_version, behind, ahead })
    }

    /// Clients must be held, or they would be sent to the lent copy. False if the master won't take the old version.
    pub fn raise_again(&self, master: &mut Master, inode: u64) -> Result<bool> {
        master.open_session()?.await_everybodys_requests()?;
        master.own_chunkserver()?.claim(&[(self.chunk, self.old_version)])?;
        let session = master.open_session()?;
        session.await_everybodys_requests()?;
        // If the master knows of the raise, this takes it back. If the raise was lost, it has the old version already.
        session.repair(inode, false)?;
        let mut chunks = session.chunks(&[inode])?.into_iter().flatten();
        let is_taken = chunks.any(|chunk| (chunk.id, chunk.version) == (self.chunk, self.old_version));
        if is_taken {
            // The failure of a made-up part starts the raise, and leaves the lent copy valid for it.
            master.own_chunkserver()?.report_failure(SOME_PART, self.chunk)?;
        }
        // This withdraws the lent copy, for which the raise would wait. The chunk is then missing again, so no further
        // raise starts.
        master.own_chunkserver()?.report_failure(WHOLE_COPY, self.chunk)?;
        Ok(is_taken)
    }

    /// The master refused the parts that were ahead while it had the old version. It looks at them again only when
    /// their chunkservers connect.
    pub fn reconnect(&self, master: &Master, stock: &mut Stock) -> Result<()> {
        let deadline = sys::now() + RAISING_TIME;
        // Connections are cut by host, so a chunkserver that is behind and shares one would miss the raise.
        while sys::now() < deadline && !stock.with_version(self.chunk, self.old_version, &self.behind)?.is_empty() {
            std::thread::sleep(ms(1));
        }
        let hosts = stock.hosts_of(&self.ahead)?;
        destroy_connections(&hosts, End::Peer(master.chunkservers_address.port()))
            .with_context(|| format!("restart the chunkservers on {hosts:?}, since they cannot be disconnected"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_joined_only_if_no_client_can_have_written_to_some_of_them() {
        // The version of each part, where the master's is 5. One with 0 is nowhere to be seen, and one below 4
        // has missed a write. Nothing is joined if those ahead and those unseen are enough, nor across a gap, nor if the
        // older parts are enough by themselves.
        for (goal, versions, old_version) in [
            ("$ec(2,1)", &[6, 5, 2][..], Some(5)),
            ("$ec(2,1)", &[5, 4, 2], Some(4)),
            ("$ec(2,1)", &[7, 6, 5], Some(6)),
            ("$ec(4,2)", &[6, 6, 6, 5, 5, 5], Some(5)),
            ("$ec(4,2)", &[6, 6, 0, 5, 5, 5], Some(5)),
            ("$ec(4,2)", &[6, 6, 6, 0, 5, 5], None),
            ("$ec(2,1)", &[6, 5, 0], None),
            ("$ec(2,1)", &[7, 5, 4], None),
            ("$ec(2,2)", &[6, 5, 4, 4], None),
        ] {
            let mut possible = parts::of_goals(goal);
            possible.remove(&Part(0));
            let seen = || possible.iter().zip(versions).filter(|(_, version)| **version > 0);
            let copies = Vec::from_iter(seen().map(|(&part, _)| (part, 0)));
            let mut usable = BTreeMap::<u32, Vec<Stored>>::new();
            for (&part, &version) in seen().filter(|(_, version)| **version >= 4) {
                usable.entry(version).or_default().push((part, 0));
            }
            let split = Split::find(1, usable, &copies, &parts::of_goals(goal));
            assert_eq!(split.map(|split| split.old_version), old_version, "{goal} {versions:?}");
        }
    }
}
