//! Asking the chunkservers what they have. The master doesn't tell of copies whose version differs from its own.

use super::parts::Part;
use crate::helper::protocol::admin::Admin;
use crate::helper::protocol::reports::{Connected, Fields, understood};
use crate::time::ms;
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const ANSWER_TIME: Duration = ms(2000);
const DISKS: u32 = 600;
const COUNT_BLOCKS: u32 = 1250;
const DAMAGED: u8 = 2;
const BEING_SCANNED: u8 = 4;
const ANY_VERSION: u32 = 0;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Chunkservers {
    /// Those that have told the master of their chunks.
    pub addresses: Vec<SocketAddr>,
    /// How many fewer than before the failover. It is 0 if that is not known.
    pub away: usize,
    /// None is away, and none has a disk whose chunks the master may not know.
    pub are_all_back: bool,
    /// One is still telling the master of its chunks, or has no space at all.
    pub has_newcomer: bool,
    /// One of them may have copies that it has yet to tell of.
    pub is_scanning: bool,
}

impl Chunkservers {
    pub fn new(connected: &[Connected], usual_count: Option<u32>) -> Chunkservers {
        let addresses: Vec<_> = connected.iter().filter(|each| each.has_registered).map(|each| each.address).collect();
        let has_newcomer = addresses.len() < connected.len();
        let flags = addresses.iter().fold(0, |flags, &address| flags | disk_flags(address).unwrap_or(DAMAGED));
        let away = (usual_count.unwrap_or(0) as usize).saturating_sub(addresses.len());
        let are_all_back =
            usual_count.is_some() && away == 0 && !has_newcomer && flags & (DAMAGED | BEING_SCANNED) == 0;
        Chunkservers { addresses, away, are_all_back, has_newcomer, is_scanning: flags & BEING_SCANNED != 0 }
    }

    /// A lost host may have taken one with it.
    pub fn are_nearly_all_back(&self) -> bool {
        self.are_all_back || (self.away == 1 && !self.addresses.is_empty() && !self.has_newcomer && !self.is_scanning)
    }

    pub fn connect(&self) -> io::Result<Stock> {
        self.addresses.iter().map(|&address| Admin::connect(address, ANSWER_TIME)).collect::<Result<_, _>>().map(Stock)
    }
}

fn disk_flags(address: SocketAddr) -> io::Result<u8> {
    let list = Admin::connect(address, ANSWER_TIME)?.request(DISKS, &[])?;
    understood(parse_disk_flags(&list))
}

/// Those of all disks together. An entry is its length, a path after that one's length, and the flags.
pub fn parse_disk_flags(list: &[u8]) -> Option<u8> {
    let mut fields = Fields(list);
    let mut flags = 0;
    while !fields.0.is_empty() {
        let length = u16::from_be_bytes(fields.array()?);
        let entry = fields.take(length.into())?;
        flags |= entry.get(1 + usize::from(*entry.first()?))?;
    }
    Some(flags)
}

/// A connection to each chunkserver.
pub struct Stock(Vec<Admin>);

/// A part, and the chunkserver that has it.
pub type Stored = (Part, usize);

impl Stock {
    pub fn hosts_of(&self, copies: &[Stored]) -> io::Result<Vec<IpAddr>> {
        copies.iter().map(|&(_, server)| Ok(self.0[server].0.peer_addr()?.ip())).collect()
    }

    /// Of any version.
    pub fn copies(&mut self, chunk: u64, possible: &BTreeSet<Part>) -> io::Result<Vec<Stored>> {
        let everywhere = (0..self.0.len()).flat_map(|server| possible.iter().map(move |&part| (part, server)));
        self.with_version(chunk, ANY_VERSION, &Vec::from_iter(everywhere))
    }

    pub fn with_version(&mut self, chunk: u64, version: u32, copies: &[Stored]) -> io::Result<Vec<Stored>> {
        let mut found = Vec::new();
        for &(part, server) in copies {
            let body = [&1u32.to_be_bytes()[..], &chunk.to_be_bytes(), &version.to_be_bytes(), &part.0.to_be_bytes()];
            let status = self.0[server].request(COUNT_BLOCKS, &body)?.pop();
            found.extend((status == Some(0)).then_some((part, server)));
        }
        Ok(found)
    }
}
