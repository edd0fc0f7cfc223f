//! The master, as recovery talks to it.

use super::chunkservers::Chunkservers;
use super::own_chunkserver::OwnChunkserver;
use super::session::Session;
use crate::helper::MetadataServer;
use crate::helper::datadir::metadata_file;
use crate::helper::protocol::admin::Admin;
use crate::helper::protocol::reports::Connected;
use crate::node::Storage;
use crate::sys;
use crate::time::{Time, ms};
use anyhow::{Context, Result};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

/// Some 5 million files. A larger dump takes too long to write or to search.
pub const MAX_DUMP_BYTES: u64 = 512 << 20;
/// How often the chunkservers are asked about their disks, while the same ones are connected.
const DISKS_PACE: Duration = ms(1000);

pub struct Master {
    address: SocketAddr,
    pub chunkservers_address: SocketAddr,
    /// For our own chunkserver. LizardFS turns one away that says it is on loopback.
    public_ip: Ipv4Addr,
    inode_bits: usize,
    /// For each answer.
    timeout: Duration,
    pub admin: Admin,
    /// How things stood before the failover, if that is known.
    usual: Option<Storage>,
    session: Option<Session>,
    own_chunkserver: Option<OwnChunkserver>,
    /// Until when it holds, and what it found.
    last_look: (Time, Vec<Connected>, Chunkservers),
}

impl Master {
    pub fn connect(
        server: &MetadataServer,
        [address, chunkservers_address]: [SocketAddr; 2],
        timeout: Duration,
        usual: Option<Storage>,
    ) -> Result<Master> {
        let admin = Admin::connect(address, timeout).context(format!("cannot reach the master at {address}"))?;
        let inode_bits = metadata_file::inode_bits(&server.data_path.metadata()).unwrap_or(32);
        let public_ip = match server.master_address() {
            Ok(SocketAddr::V4(address)) => *address.ip(),
            _ => Ipv4Addr::LOCALHOST,
        };
        Ok(Master {
            address,
            chunkservers_address,
            public_ip,
            inode_bits,
            timeout,
            admin,
            usual,
            session: None,
            own_chunkserver: None,
            last_look: Default::default(),
        })
    }

    pub fn lacks_chunks(&mut self) -> Result<bool> {
        let missing = self.admin.missing_chunks()?;
        Ok(self.usual.is_some_and(|usual| missing > usual.missing_chunks))
    }

    pub fn refuses_clients(&self) -> Result<bool> {
        Ok(Admin::connect(self.address, self.timeout)?.refuses_clients()?)
    }

    pub fn chunkservers(&mut self) -> Result<Chunkservers> {
        self.last_look.0 = Time::ZERO;
        self.recent_chunkservers()?;
        // One may have left while the others were asked about their disks.
        self.recent_chunkservers()
    }

    /// What it says of their disks may be a moment old.
    pub fn recent_chunkservers(&mut self) -> Result<Chunkservers> {
        let connected = self.admin.connected_chunkservers()?;
        if connected != self.last_look.1 || sys::now() >= self.last_look.0 {
            let chunkservers = Chunkservers::new(&connected, self.usual.map(|usual| usual.chunkservers));
            self.last_look = (sys::now() + DISKS_PACE, connected, chunkservers);
        }
        Ok(self.last_look.2.clone())
    }

    /// It stays connected until it is dismissed, since each departure has the master go through all its chunks.
    pub fn own_chunkserver(&mut self) -> Result<&mut OwnChunkserver> {
        let connect = || OwnChunkserver::connect(self.chunkservers_address, self.public_ip, self.timeout);
        let own = self.own_chunkserver.take().map_or_else(connect, Ok)?;
        Ok(self.own_chunkserver.insert(own))
    }

    pub fn dismiss_own_chunkserver(&mut self) -> Result<()> {
        self.own_chunkserver.take().map_or(Ok(()), |own| own.leave(&mut self.admin))
    }

    /// It is opened only when it is needed. `None` while the master turns clients away.
    pub fn session(&mut self) -> Result<Option<&mut Session>> {
        if self.session.is_none() {
            self.session = self.another_session()?;
        }
        Ok(self.session.as_mut())
    }

    /// For when clients are known to be admitted.
    pub fn open_session(&mut self) -> Result<&mut Session> {
        self.session()?.context("the master has ended the session")
    }

    pub fn another_session(&self) -> Result<Option<Session>> {
        Session::open(self.address, self.inode_bits, self.timeout)
    }

    /// The master ends a connection that is silent for ten seconds.
    pub fn keep_alive(&mut self) -> Result<()> {
        self.admin.status()?;
        self.own_chunkserver.as_mut().map_or(Ok(()), OwnChunkserver::keep_alive)?;
        self.session.as_mut().map_or(Ok(()), Session::await_earlier_requests)
    }
}
