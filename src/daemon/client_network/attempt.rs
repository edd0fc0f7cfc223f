//! One TCP connection that asks one question, and never blocks.

use crate::daemon::reactor::{Reactor, Source};
use crate::helper::protocol::admin::{KEEP_ALIVE, frame};
use crate::node::Answer;
use mio::Interest;
use nix::errno::Errno;
use nix::libc::linger;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, getsockopt, setsockopt, sockopt};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

/// A master or a shadow answers it with as many bytes as it is asked for, and logs nothing.
const PING: u32 = 3;
const HEADER_BYTES: usize = 8;
/// The kernel ends a connection whose other end has acknowledged nothing for this long.
const SILENCE_LIMIT_MS: u32 = 1200;
/// A segment in the largest jumbo frame.
const MAX_SEGMENT_BYTES: usize = 9216;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub to: SocketAddr,
    pub depth: Depth,
    /// The link to use, whatever the routes say.
    pub link: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// It is enough that the host accepts or refuses the connection.
    Knock,
    /// The server must answer a request that fills a packet.
    Ping,
    /// And its answer must fill one too.
    LongPing,
}

pub struct Attempt {
    stream: TcpStream,
    depth: Depth,
    /// The bytes of the answer that have yet to come, once the request has been sent.
    lacking: Option<usize>,
}

impl Attempt {
    pub fn begin(reactor: &Reactor, Question { to, depth, link }: &Question) -> io::Result<Attempt> {
        let family = if to.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let stream = socket::socket(family, SockType::Stream, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
        // A reset leaves nothing behind on either host.
        setsockopt(&stream, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 })?;
        setsockopt(&stream, sockopt::TcpUserTimeout, &SILENCE_LIMIT_MS)?;
        if let Some(link) = link {
            setsockopt(&stream, sockopt::BindToDevice, &link.into())?;
        }
        match socket::connect(stream.as_raw_fd(), &SockaddrStorage::from(*to)) {
            Ok(()) | Err(Errno::EINPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        reactor.watch(&stream, Source::ClientNetwork, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Attempt { stream: stream.into(), depth: *depth, lacking: None })
    }

    /// Returns how far it has come with this call, if any further.
    pub fn advance(&mut self) -> Answer {
        let Some(lacking) = self.lacking else { return self.advance_connection() };
        let lacking = lacking.saturating_sub(self.stream.read(&mut [0; MAX_SEGMENT_BYTES]).unwrap_or(0));
        self.lacking = Some(lacking);
        if lacking == 0 { Answer::Whole } else { Answer::Nothing }
    }

    /// Whether the request has been sent, and the host still acknowledges the keep-alives that this sends.
    pub fn is_waiting(&mut self) -> bool {
        self.lacking.is_some() && self.stream.write_all(&frame(KEEP_ALIVE, &[])).is_ok()
    }

    fn advance_connection(&mut self) -> Answer {
        let is_connected = self.stream.peer_addr().is_ok();
        let is_refused =
            |error: io::Error| matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset);
        if !is_connected && !self.stream.take_error().ok().flatten().is_some_and(is_refused) {
            return Answer::Nothing;
        } else if self.depth == Depth::Knock {
            return Answer::Whole;
        }
        self.lacking = self.send_ping().ok();
        Answer::HostOnly
    }

    /// Returns the length of the answer.
    fn send_ping(&mut self) -> io::Result<usize> {
        let segment = (getsockopt(&self.stream, sockopt::TcpMaxSeg)? as usize).min(MAX_SEGMENT_BYTES);
        let asked = if self.depth == Depth::LongPing { segment.saturating_sub(HEADER_BYTES) } else { 0 };
        let ping = frame(PING, &[&(asked as u32).to_be_bytes()]);
        let padding = frame(KEEP_ALIVE, &[&vec![0; segment.saturating_sub(HEADER_BYTES + ping.len())]]);
        self.stream.write_all(&[padding, ping].concat())?;
        Ok(HEADER_BYTES + asked)
    }
}
