//! The metadata server's admin protocol.

use crate::node::ServerState;
use md5::{Digest, Md5};
use nix::sys::socket::{setsockopt, sockopt};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub const KEEP_ALIVE: u32 = 0;
/// Each reply's type is its request's plus one.
const STATUS: u32 = 0x609;
const CHALLENGE: u32 = 0x611;
const RESPONSE: u32 = 0x613;
const PROMOTE: u32 = 0x615;
const QUICK_STOP: u32 = 0x617;
const RELOAD: u32 = 0x619;
const DUMP: u32 = 0x61b;
const UNLOCK: u32 = 0x62d;
const RANGE_LOCK: u8 = 1;
pub(crate) const PACKET_VERSION: [u8; 4] = [0; 4];
/// Room for the sessions of some 50,000 mounts.
pub(crate) const MAX_FRAME_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: ServerState,
    /// Zero while nothing is loaded.
    pub version: u64,
}

/// The release of a range lock.
pub struct Unlock {
    pub session: u32,
    pub owner: u64,
    pub start: u64,
    pub end: u64,
}

/// On each of the server's ports, a frame is a type, a length and a body.
pub fn frame(kind: u32, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [&kind.to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), &body].concat()
}

pub struct Admin<S = TcpStream>(pub S);

impl Admin {
    /// `timeout` bounds each wait for the server.
    pub fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Admin> {
        let stream = TcpStream::connect_timeout(&address, timeout)?;
        stream.set_nodelay(true)?;
        // After an ordinary close, a server that was told to stop lingers for seconds.
        setsockopt(&stream, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(Admin(stream))
    }

    /// From now on, only the end of the connection ends a wait for the server.
    pub fn remove_timeout(&self) -> io::Result<()> {
        self.0.set_read_timeout(None)
    }
}

impl AsFd for Admin {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<S: Read + Write> Admin<S> {
    pub fn status(&mut self) -> io::Result<Status> {
        let [_, _, _, _, state, version @ ..] = self.exchange::<13>(STATUS, &1u32.to_be_bytes())?;
        let state = match state {
            1 => ServerState::Master,
            2 => ServerState::Shadow,
            3 => ServerState::Disconnected,
            _ => return Err(io::Error::other(format!("the server reports the unknown state {state}"))),
        };
        Ok(Status { state, version: u64::from_be_bytes(version) })
    }

    pub fn log_in(&mut self, password: &str) -> io::Result<()> {
        let challenge = self.exchange::<32>(CHALLENGE, &[])?;
        let response = Md5::new().chain_update(&challenge[..16]).chain_update(password).chain_update(&challenge[16..]);
        self.command(RESPONSE, &response.finalize(), "wrong password: the running server has another ADMIN_PASSWORD")
    }

    pub fn promote(&mut self) -> io::Result<()> {
        self.command(PROMOTE, &[], "the server refuses; is its PERSONALITY ha-cluster-managed?")
    }

    /// Returns once it has read its files.
    pub fn reload(&mut self) -> io::Result<()> {
        self.command(RELOAD, &[], "the server refuses")
    }

    /// Returns once it has begun, in the background.
    pub fn start_dump(&mut self) -> io::Result<()> {
        self.command(DUMP, &[1], "the server refuses; it may be doing so already")
    }

    /// A master logs this even if there is no such lock, and then answers with an error, which is ignored.
    pub fn unlock_root(&mut self, inode_bytes: usize, Unlock { session, owner, start, end }: Unlock) -> io::Result<()> {
        let root = &1u64.to_be_bytes()[8 - inode_bytes..];
        let numbers = [owner, start, end].map(u64::to_be_bytes);
        self.request(UNLOCK, &[&PACKET_VERSION, &[RANGE_LOCK], root, &session.to_be_bytes(), numbers.as_flattened()])
            .map(drop)
    }

    pub fn ask_to_quick_stop(&mut self) -> io::Result<()> {
        self.send(QUICK_STOP, &[])
    }

    /// Returns once every shadow has read the last change.
    pub fn await_quick_stop(&mut self) -> io::Result<()> {
        self.outcome(QUICK_STOP, "the server refuses, because no shadow is connected")
    }

    fn command(&mut self, kind: u32, payload: &[u8], refusal: &str) -> io::Result<()> {
        self.send(kind, payload)?;
        self.outcome(kind, refusal)
    }

    fn outcome(&mut self, kind: u32, refusal: &str) -> io::Result<()> {
        match self.fields(kind)? {
            [0] => Ok(()),
            [code] => Err(io::Error::new(ErrorKind::PermissionDenied, format!("{refusal} (status {code})"))),
        }
    }

    fn exchange<const N: usize>(&mut self, kind: u32, payload: &[u8]) -> io::Result<[u8; N]> {
        self.send(kind, payload)?;
        self.fields(kind)
    }

    fn send(&mut self, kind: u32, payload: &[u8]) -> io::Result<()> {
        self.0.write_all(&frame(kind, &[&PACKET_VERSION, payload]))
    }

    /// Those of the reply to a request of this kind.
    fn fields<const N: usize>(&mut self, kind: u32) -> io::Result<[u8; N]> {
        let body = self.reply(kind + 1)?;
        body.get(4..).and_then(|fields| fields.try_into().ok()).ok_or_else(|| unexpected(kind + 1))
    }

    /// Returns the body of the reply.
    pub(crate) fn request(&mut self, kind: u32, body: &[&[u8]]) -> io::Result<Vec<u8>> {
        self.0.write_all(&frame(kind, body))?;
        self.reply(kind + 1)
    }

    pub(crate) fn reply(&mut self, kind: u32) -> io::Result<Vec<u8>> {
        loop {
            match self.read_frame()? {
                (KEEP_ALIVE, _) => {}
                (reply, body) if reply == kind => return Ok(body),
                (reply, _) => return Err(unexpected(reply)),
            }
        }
    }

    pub fn read_frame(&mut self) -> io::Result<(u32, Vec<u8>)> {
        let mut header = [[0; 4]; 2];
        self.read(header.as_flattened_mut())?;
        let [kind, length] = header.map(u32::from_be_bytes);
        if length as usize > MAX_FRAME_BYTES {
            return Err(io::Error::other("the answer is not in the admin protocol; check LOCAL_MASTER_MATOCL_PORT"));
        }
        let mut body = vec![0; length as usize];
        self.read(&mut body).map(|()| (kind, body))
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "the server does not answer"),
            ErrorKind::UnexpectedEof => io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection"),
            _ => error,
        })
    }
}

pub(crate) fn unexpected(kind: u32) -> io::Error {
    io::Error::other(format!("the server sent an unexpected message, of type {kind:#x}"))
}
