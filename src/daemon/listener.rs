//! A TCP port that gives each client one answer: the status port, and HTTP.

use super::reactor::{Reactor, Source};
use super::timers::Timer;
use crate::sys;
use crate::time::{Time, ms};
use mio::Interest;
use mio::net::{TcpListener, TcpStream};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, bind, listen, setsockopt, socket, sockopt,
};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

/// When they are all in use, a new client displaces the oldest.
const MAX_CONNECTIONS: usize = 64;
const MAX_ACCEPTS_PER_TURN: usize = 16;
const MAX_REQUEST_BYTES: usize = 8192;
const CONNECTION_TIMEOUT: Duration = ms(5000);

pub struct Listener {
    socket: TcpListener,
    source: Source,
    connections: VecDeque<Connection>,
}

struct Connection {
    stream: TcpStream,
    deadline: Time,
    request: Vec<u8>,
    /// What is still to be sent, once the answer is known.
    unsent: Option<Vec<u8>>,
}

impl Listener {
    pub fn on_all_addresses(reactor: &Reactor, source: Source, port: u16) -> io::Result<Listener> {
        Listener::bind(reactor, source, (Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
            ErrorKind::AddrInUse | ErrorKind::PermissionDenied => Err(error),
            _ => Listener::bind(reactor, source, (Ipv4Addr::UNSPECIFIED, port).into()),
        })
    }

    pub fn bind(reactor: &Reactor, source: Source, address: SocketAddr) -> io::Result<Listener> {
        let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let descriptor = socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
        setsockopt(&descriptor, sockopt::ReuseAddr, &true)?;
        // The address may come up after the daemon does.
        setsockopt(&descriptor, sockopt::IpFreebind, &true)?;
        if address.is_ipv6() {
            setsockopt(&descriptor, sockopt::Ipv6V6Only, &false)?;
        }
        bind(descriptor.as_raw_fd(), &SockaddrStorage::from(address))?;
        listen(&descriptor, Backlog::MAXCONN)?;
        reactor.watch(&descriptor, source, Interest::READABLE)?;
        Ok(Listener { socket: TcpListener::from_std(descriptor.into()), source, connections: VecDeque::new() })
    }

    /// `answer` gets the request so far, and returns `None` to wait for more of it.
    pub fn serve(&mut self, reactor: &mut Reactor, mut answer: impl FnMut(&[u8]) -> Option<Vec<u8>>) {
        let now = sys::now();
        self.connections.retain_mut(|connection| connection.advance(&mut answer) && now < connection.deadline);
        for accepted in 0..=MAX_ACCEPTS_PER_TURN {
            if accepted == MAX_ACCEPTS_PER_TURN {
                reactor.revisit(self.source);
                break;
            }
            let stream = match self.socket.accept() {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => {
                    // Out of descriptors, perhaps. The backlog holds the clients meanwhile.
                    reactor.timers.set_no_later_than(Timer::Connections, now + ms(100));
                    break;
                }
            };
            let mut connection =
                Connection { stream, deadline: now + CONNECTION_TIMEOUT, request: Vec::new(), unsent: None };
            let both = Interest::READABLE | Interest::WRITABLE;
            if connection.advance(&mut answer) && reactor.watch(&connection.stream, self.source, both).is_ok() {
                if self.connections.len() == MAX_CONNECTIONS {
                    self.connections.pop_front();
                }
                self.connections.push_back(connection);
            }
        }
        if let Some(oldest) = self.connections.front() {
            reactor.timers.set_no_later_than(Timer::Connections, oldest.deadline);
        }
    }
}

impl Connection {
    /// Returns whether to keep the connection. It stays until the client closes it, because
    /// closing with input unread would reset it and could take the answer along.
    fn advance(&mut self, answer: &mut impl FnMut(&[u8]) -> Option<Vec<u8>>) -> bool {
        let mut buffer = [0; 2048];
        let mut open = true;
        while open && self.request.len() <= MAX_REQUEST_BYTES {
            match self.stream.read(&mut buffer) {
                Ok(0) => open = false,
                Ok(count) => self.request.extend(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => return false,
            }
        }
        if self.unsent.is_none() {
            self.unsent = answer(&self.request);
        }
        let Some(unsent) = &mut self.unsent else { return open && self.request.len() <= MAX_REQUEST_BYTES };
        while !unsent.is_empty() {
            match self.stream.write(unsent) {
                Ok(count) => {
                    unsent.drain(..count);
                }
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
            if unsent.is_empty() {
                let _ = self.stream.shutdown(Shutdown::Write);
            }
        }
        open
    }
}
