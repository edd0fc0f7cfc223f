//! A session with the master, such as a mount has. It acts as root.

use super::parts::Part;
use crate::helper::datadir::changelog::Lock;
use crate::helper::protocol::admin::{Admin, PACKET_VERSION, frame};
use crate::helper::protocol::reports::{
    CLIENT_MAGIC, Fields, RECOVERY_SESSION, REGISTER_CLIENT, is_closed, understood,
};
use crate::report::exports_refuse;
use anyhow::{Result, bail};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

/// 4.0.0, which any master takes and to which it tells of erasure-coded parts.
pub const SOFTWARE: [u8; 4] = [0, 4, 0, 0];
const NEW_SESSION: u8 = 2;
const CLOSE_SESSION: u8 = 6;
/// Each reply's type is its request's plus one.
const ATTRIBUTES: u32 = 408;
const UNLINK: u32 = 420;
const REPAIR: u32 = 466;
const MAKE_NODE: u32 = 1416;
const WRITE: u32 = 1434;
const END_WRITE: u32 = 1436;
const CHUNKS: u32 = 1482;
const PATH: u32 = 1605;

/// The master answers in order, so requests need no numbers of their own.
const REQUEST_ID: [u8; 4] = [0; 4];
const VERSION_1: [u8; 4] = [0, 0, 0, 1];
const ROOT_FOLDER: u64 = 1;
/// A user and a group.
const AS_ROOT: [u8; 8] = [0; 8];
const READ_ONLY: u8 = 1;
const CHUNKS_PER_REQUEST: u32 = 1024;
/// 5.0.0
const TELLS_PATHS: u32 = 0x0005_0000;

pub struct Chunk {
    pub index: u32,
    /// 0 for a hole.
    pub id: u64,
    pub version: u32,
    /// The parts that have this version, and their chunkservers.
    pub copies: Vec<(Part, SocketAddr)>,
}

impl Chunk {
    pub fn is_missing(&self) -> bool {
        self.id != 0 && !super::parts::are_enough(&self.copies)
    }
}

pub struct Session {
    link: Admin,
    id: u32,
    masters_software: u32,
    /// It depends on how the server was built.
    inode_bits: usize,
}

impl Session {
    /// `None` while the master turns all clients away.
    pub fn open(master: SocketAddr, inode_bits: usize, timeout: Duration) -> Result<Option<Session>> {
        let mut link = Admin::connect(master, timeout)?;
        let text = |text: &str| [&(text.len() as u32 + 1).to_be_bytes(), text.as_bytes(), &[0]].concat();
        let reply = match link
            .request(REGISTER_CLIENT, &[CLIENT_MAGIC, &[NEW_SESSION], &SOFTWARE, &text(RECOVERY_SESSION), &text("/")])
        {
            Err(error) if is_closed(&error) => return Ok(None),
            reply => reply?,
        };
        let own_ip = link.0.local_addr()?.ip();
        let mut fields = Fields(&reply);
        let session = fields.word().zip(fields.word()).map(|(masters_software, id)| Session {
            link,
            id,
            masters_software,
            inode_bits,
        });
        match (session, fields.array(), fields.word()) {
            (Some(session), Some([flags]), Some(0)) if flags & READ_ONLY == 0 => Ok(Some(session)),
            _ => bail!(exports_refuse(own_ip)),
        }
    }

    /// Makes and removes a FIFO in the root folder, `count` times, and returns the numbers that it had.
    /// A number that has been freed rests for a day.
    pub fn use_up_inodes(&mut self, name: &str, count: usize) -> Result<Vec<u64>> {
        let entry = [&[name.len() as u8], name.as_bytes()].concat();
        let (root, mode_and_umask, device) = (self.encode(ROOT_FOLDER), [0; 4], [0; 4]);
        let make =
            frame(MAKE_NODE, &[&PACKET_VERSION, &REQUEST_ID, &root, &entry, b"q", &mode_and_umask, &AS_ROOT, &device]);
        let remove = frame(UNLINK, &[&REQUEST_ID, &root, &entry, &AS_ROOT]);
        // An earlier try may have been cut short.
        self.link.0.write_all(&[remove.clone(), [make, remove].concat().repeat(count)].concat())?;
        let mut numbers = Vec::new();
        for _ in 0..count {
            let reply = self.reply(MAKE_NODE)?;
            let made = reply.strip_prefix(&VERSION_1).and_then(|rest| rest.get(REQUEST_ID.len()..));
            let Some(number) = made.and_then(|rest| Fields(rest).number(self.inode_bits / 8)) else {
                bail!("the master refuses to make {name:?} in the root folder (status {})", reply.last().unwrap_or(&0));
            };
            numbers.push(number);
        }
        self.await_earlier_requests().map(|()| numbers)
    }

    /// For each inode. One that is not a file has none.
    pub fn chunks(&mut self, inodes: &[u64]) -> Result<Vec<Vec<Chunk>>> {
        let mut files: Vec<Vec<Chunk>> = inodes.iter().map(|_| Vec::new()).collect();
        let mut unread: Vec<_> = inodes.iter().zip(&mut files).collect();
        let mut first = 0;
        while !unread.is_empty() {
            let places = Vec::from_iter(unread.iter().map(|&(&inode, _)| (inode, first)));
            for ((_, chunks), more) in unread.iter_mut().zip(self.chunks_from(&places, CHUNKS_PER_REQUEST)?) {
                chunks.extend(more);
            }
            first += CHUNKS_PER_REQUEST;
            unread.retain(|(_, chunks)| chunks.len() == first as usize);
        }
        Ok(files)
    }

    /// For each lock its chunk, if that is still in its place.
    pub fn locked_chunks(&mut self, locks: &[Lock]) -> Result<Vec<Option<Chunk>>> {
        let found = self.chunks_from(&Vec::from_iter(locks.iter().map(|lock| (lock.inode, lock.index))), 1)?;
        Ok(locks.iter().zip(found).map(|(lock, found)| found.into_iter().find(|it| it.id == lock.chunk)).collect())
    }

    /// Each place is an inode, and the index of the first chunk.
    fn chunks_from(&mut self, places: &[(u64, u32)], count: u32) -> Result<Vec<Vec<Chunk>>> {
        let request = |&(inode, first): &(u64, u32)| {
            let range = [first, count].map(u32::to_be_bytes).concat();
            frame(CHUNKS, &[&VERSION_1, &REQUEST_ID, &AS_ROOT, &self.encode(inode), &range])
        };
        let requests = Vec::from_iter(places.iter().flat_map(request));
        self.link.0.write_all(&requests)?;
        places.iter().map(|&(_, first)| Ok(understood(parse_chunks(&self.reply(CHUNKS)?, first))?)).collect()
    }

    /// `None` if the file is gone.
    pub fn length(&mut self, inode: u64) -> Result<Option<u64>> {
        let reply = self.request(ATTRIBUTES, &[&REQUEST_ID, &self.encode(inode), &AS_ROOT])?;
        Ok(Fields(reply.get(31..).unwrap_or_default()).array().map(u64::from_be_bytes))
    }

    /// `None` if the master can't tell.
    pub fn path(&mut self, inode: u64) -> Result<Option<String>> {
        if self.masters_software < TELLS_PATHS {
            return Ok(None);
        }
        let reply = self.request(PATH, &[&PACKET_VERSION, &REQUEST_ID, &self.encode(inode), &AS_ROOT])?;
        let path = Fields(reply.get(8..).unwrap_or_default()).text().and_then(|path| path.strip_suffix(&[0]));
        Ok(path.map(|path| format!("/{}", String::from_utf8_lossy(path).trim_start_matches('/'))))
    }

    /// Gives each missing chunk the highest version that can be read. Returns how many it has changed.
    pub fn repair(&mut self, inode: u64, erases_the_rest: bool) -> Result<u32> {
        let reply =
            self.request(REPAIR, &[&REQUEST_ID, &self.encode(inode), &AS_ROOT, &[u8::from(!erases_the_rest)]])?;
        let mut counts = Fields(reply.get(8..).unwrap_or_default());
        Ok(counts.word().zip(counts.word()).map_or(0, |(erased, corrected)| erased + corrected))
    }

    /// Asks for the lock again, in its holder's name. The reply is not awaited, since it waits for chunkservers.
    pub fn renew(&mut self, lock: &Lock) -> io::Result<()> {
        let (inode, index, id) = (self.encode(lock.inode), lock.index.to_be_bytes(), lock.id.to_be_bytes());
        self.link.0.write_all(&frame(WRITE, &[&PACKET_VERSION, &REQUEST_ID, &inode, &index, &id]))
    }

    /// Leaves the file's length as it is.
    pub fn unlock(&mut self, lock: &Lock) -> io::Result<()> {
        let (chunk, id, inode) = (lock.chunk.to_be_bytes(), lock.id.to_be_bytes(), self.encode(lock.inode));
        self.link.0.write_all(&frame(END_WRITE, &[&PACKET_VERSION, &REQUEST_ID, &chunk, &id, &inode, &[0; 8]]))
    }

    pub fn await_earlier_requests(&mut self) -> Result<()> {
        self.length(ROOT_FOLDER).map(drop)
    }

    /// Those that have reached the master on any connection. The first answer may overtake one that came together with it.
    pub fn await_everybodys_requests(&mut self) -> Result<()> {
        self.await_earlier_requests().and_then(|()| self.await_earlier_requests())
    }

    fn encode(&self, inode: u64) -> Vec<u8> {
        inode.to_be_bytes()[8 - self.inode_bits / 8..].into()
    }

    fn request(&mut self, kind: u32, body: &[&[u8]]) -> io::Result<Vec<u8>> {
        self.link.0.write_all(&frame(kind, body))?;
        self.reply(kind)
    }

    /// Passes over notices, and the replies that were not awaited.
    fn reply(&mut self, request: u32) -> io::Result<Vec<u8>> {
        loop {
            let (kind, body) = self.link.read_frame()?;
            if kind == request + 1 {
                return Ok(body);
            }
        }
    }
}

impl Drop for Session {
    /// Otherwise the master would keep it for a day. It answers by closing the connection.
    fn drop(&mut self) {
        let _ = self.request(REGISTER_CLIENT, &[CLIENT_MAGIC, &[CLOSE_SESSION], &self.id.to_be_bytes()]);
    }
}

pub fn parse_chunks(reply: &[u8], first: u32) -> Option<Vec<Chunk>> {
    let Some(list) = reply.strip_prefix(&VERSION_1) else { return Some(Vec::new()) };
    let mut fields = Fields(list.get(REQUEST_ID.len()..)?);
    let mut chunks = Vec::new();
    for index in (first..).take(fields.word()? as usize) {
        let (id, version) = (u64::from_be_bytes(fields.array()?), fields.word()?);
        let mut copies = Vec::new();
        for _ in 0..fields.word()? {
            let chunkserver = SocketAddr::from((fields.array::<4>()?, u16::from_be_bytes(fields.array()?)));
            let _label = fields.text()?;
            copies.push((Part(u16::from_be_bytes(fields.array()?)), chunkserver));
        }
        chunks.push(Chunk { index, id, version, copies });
    }
    Some(chunks)
}
