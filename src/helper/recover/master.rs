//! The master, as recovery talks to it.

use super::chunkservers::Chunkservers;
use super::session::Session;
use crate::helper::MetadataServer;
use crate::helper::datadir::metadata_file;
use crate::helper::protocol::admin::Admin;
use crate::node::Storage;
use anyhow::{Context, Result};
use std::net::SocketAddr;
use std::time::Duration;

pub struct Master {
    address: SocketAddr,
    inode_bits: usize,
    /// For each answer.
    pub timeout: Duration,
    pub admin: Admin,
    /// How things stood before the failover, if that is known.
    usual: Option<Storage>,
    session: Option<Session>,
}

impl Master {
    pub fn connect(
        server: &MetadataServer,
        address: SocketAddr,
        timeout: Duration,
        usual: Option<Storage>,
    ) -> Result<Master> {
        let admin = Admin::connect(address, timeout).context(format!("cannot reach the master at {address}"))?;
        let inode_bits = metadata_file::inode_bits(&server.data_path.metadata()).unwrap_or(32);
        Ok(Master { address, inode_bits, timeout, admin, usual, session: None })
    }

    pub fn lacks_chunks(&mut self) -> Result<bool> {
        let missing = self.admin.missing_chunks()?;
        Ok(self.usual.is_some_and(|usual| missing > usual.missing_chunks))
    }

    pub fn chunkservers(&mut self) -> Result<Chunkservers> {
        Ok(Chunkservers::new(self.admin.connected_chunkservers()?, self.usual.map(|usual| usual.chunkservers)))
    }

    /// It is opened only when it is needed. `None` while the master turns clients away.
    pub fn session(&mut self) -> Result<Option<&mut Session>> {
        if self.session.is_none() {
            self.session = self.another_session()?;
        }
        Ok(self.session.as_mut())
    }

    pub fn another_session(&self) -> Result<Option<Session>> {
        Session::open(self.address, self.inode_bits, self.timeout)
    }

    /// The master ends a connection that is silent for ten seconds.
    pub fn keep_session(&mut self) -> Result<()> {
        self.session.as_mut().map_or(Ok(()), Session::await_earlier_requests)
    }
}
