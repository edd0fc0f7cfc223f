//! Speaking to the master as a chunkserver without any space. It takes a chunkserver's word on chunks, and no client's.

use super::session::SOFTWARE;
use crate::helper::protocol::admin::{Admin, KEEP_ALIVE, PACKET_VERSION, frame};
use crate::helper::protocol::reports::OWN_CHUNKSERVER_PORT;
use crate::sys;
use crate::time::ms;
use anyhow::{Result, ensure};
use std::io::{self, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::time::Duration;

/// The master drops it, and the copies that it claims, after this much silence.
const SILENCE_MILLIS: u32 = 30_000;
const REGISTRATION_TIME: Duration = ms(8000);
const REGISTER_HOST: u32 = 1100;
const REGISTER_CHUNKS: u32 = 1101;
const REGISTER_SPACE: u32 = 1102;
const CHUNKS_LOST: u32 = 1105;
const VERSION_SET: u32 = 1141;
const FORGET_CHUNKSERVER: u32 = 524;
pub const WHOLE_COPY: [u8; 2] = [0; 2];
/// The parity of an XOR over two parts.
pub const SOME_PART: [u8; 2] = [0, 128];
/// The master neither uses such a copy nor repairs a chunk from it.
pub const NO_VERSION: u32 = 0;
const WRONG_VERSION: u8 = 19;

pub struct OwnChunkserver {
    link: Admin,
    ip: Ipv4Addr,
}

impl OwnChunkserver {
    /// It says that it is at `ip`.
    pub fn connect(master: SocketAddr, ip: Ipv4Addr, timeout: Duration) -> io::Result<OwnChunkserver> {
        let link = Admin::connect(master, timeout)?;
        let mut own = OwnChunkserver { link, ip };
        own.send(REGISTER_HOST, &[&PACKET_VERSION, &own.address(), &SILENCE_MILLIS.to_be_bytes(), &SOFTWARE])?;
        Ok(own)
    }

    /// Each is an id and a version.
    pub fn claim(&mut self, chunks: &[(u64, u32)]) -> io::Result<()> {
        self.claim_as(WHOLE_COPY, chunks)
    }

    pub fn give_up(&mut self, chunks: &[(u64, u32)]) -> io::Result<()> {
        self.give_up_as(WHOLE_COPY, chunks)
    }

    /// Has the master raise the chunk. When one part cannot be given a version, it gives the others the next, if they
    /// are enough.
    pub fn report_failure(&mut self, part: [u8; 2], chunk: u64) -> io::Result<()> {
        self.claim_as(part, &[(chunk, NO_VERSION)])?;
        self.send(VERSION_SET, &[&1u32.to_be_bytes(), &chunk.to_be_bytes(), &part, &[WRONG_VERSION]])?;
        self.give_up_as(part, &[(chunk, NO_VERSION)])
    }

    pub fn keep_alive(&mut self) -> io::Result<()> {
        self.send(KEEP_ALIVE, &[])
    }

    /// Returns once the master has dealt with all that it was told. Every claim must have been given up.
    pub fn leave(mut self, master: &mut Admin) -> Result<()> {
        // The master crashes if it is told to forget a chunkserver that it takes to have chunks. The space comes last.
        self.send(REGISTER_SPACE, &[&PACKET_VERSION, &1u64.to_be_bytes(), &[0; 32]])?;
        let address = SocketAddr::from((self.ip, OWN_CHUNKSERVER_PORT));
        let deadline = sys::now() + REGISTRATION_TIME;
        while !master.all_chunkservers()?.iter().any(|each| each.address == address && each.has_registered) {
            ensure!(sys::now() < deadline, "the master does not take the announcement on its MATOCS_LISTEN_PORT");
            std::thread::sleep(ms(1));
        }
        self.link.0.shutdown(Shutdown::Write)?;
        io::copy(&mut self.link.0, &mut io::sink())?;
        master.request(FORGET_CHUNKSERVER, &[&self.address()])?;
        Ok(())
    }

    fn claim_as(&mut self, part: [u8; 2], chunks: &[(u64, u32)]) -> io::Result<()> {
        let entry = |(id, version): &(u64, u32)| [&id.to_be_bytes()[..], &version.to_be_bytes(), &part].concat();
        self.send_list(REGISTER_CHUNKS, 2, chunks.iter().map(entry).collect())
    }

    fn give_up_as(&mut self, part: [u8; 2], chunks: &[(u64, u32)]) -> io::Result<()> {
        let entry = |(id, _): &(u64, u32)| [&id.to_be_bytes()[..], &part].concat();
        self.send_list(CHUNKS_LOST, 1, chunks.iter().map(entry).collect())
    }

    fn address(&self) -> Vec<u8> {
        [&self.ip.octets()[..], &OWN_CHUNKSERVER_PORT.to_be_bytes()].concat()
    }

    fn send_list(&mut self, kind: u32, packet_version: u32, entries: Vec<Vec<u8>>) -> io::Result<()> {
        self.send(kind, &[&packet_version.to_be_bytes(), &(entries.len() as u32).to_be_bytes(), &entries.concat()])
    }

    fn send(&mut self, kind: u32, body: &[&[u8]]) -> io::Result<()> {
        self.link.0.write_all(&frame(kind, body))
    }
}
