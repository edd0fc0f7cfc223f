//! A TCP port that gives each client one answer: the status port, and HTTP. The daemon works without either.

use crate::config::Endpoint;
use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::sys;
use crate::time::{Time, ms};
use mio::Interest;
use mio::net::{TcpListener, TcpStream};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, bind, listen, setsockopt, socket, sockopt,
};
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

/// When they are all in use, a new client displaces the oldest.
const MAX_CONNECTIONS: usize = 64;
const MAX_ACCEPTS_PER_TURN: usize = 16;
const MAX_REQUEST_BYTES: usize = 8192;
const CONNECTION_TIMEOUT: Duration = ms(5000);

/// A socket that a node can vote without. If it can't be opened, that is a warning, and the daemon tries again.
#[derive(Default)]
pub enum Socket<T> {
    #[default]
    Untried,
    Failed(String),
    Open(T),
}

impl<T> Socket<T> {
    /// Does nothing once it is open.
    pub fn open(&mut self, name: impl Display, open: impl FnOnce() -> io::Result<T>) {
        if self.get().is_some() {
            return;
        }
        match open() {
            Ok(socket) => {
                if self.trouble().is_some() {
                    log::info!("now listening on {name}");
                }
                *self = Socket::Open(socket);
            }
            Err(error) => {
                let trouble = format!("cannot listen on {name}: {error}; going on without it, and trying again");
                if self.trouble() != Some(&trouble) {
                    log::warn!("{trouble}");
                }
                *self = Socket::Failed(trouble);
            }
        }
    }

    pub fn get(&self) -> Option<&T> {
        if let Socket::Open(socket) = self { Some(socket) } else { None }
    }

    pub fn trouble(&self) -> Option<&String> {
        if let Socket::Failed(trouble) = self { Some(trouble) } else { None }
    }
}

pub struct Listener {
    socket: Socket<TcpListener>,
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
    pub fn new(source: Source) -> Listener {
        Listener { socket: Socket::Untried, source, connections: VecDeque::new() }
    }

    pub fn open_status_port(&mut self, reactor: &Reactor, port: u16) {
        let on = |ip: IpAddr| listen_on(reactor, self.source, (ip, port).into());
        self.socket.open(format_args!("URAFT_STATUS_PORT {port}"), || {
            on(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
                ErrorKind::AddrInUse | ErrorKind::PermissionDenied => Err(error),
                _ => on(Ipv4Addr::UNSPECIFIED.into()),
            })
        });
    }

    pub fn open_http_port(&mut self, reactor: &Reactor, endpoint: &Endpoint, ip: Option<IpAddr>) {
        self.socket.open(format_args!("URAFT_HTTP_ADDRESS {endpoint}"), || {
            let ip = ip.ok_or_else(|| io::Error::other("the name does not resolve"))?;
            listen_on(reactor, self.source, (ip, endpoint.port).into())
        });
    }

    pub fn trouble(&self) -> Option<&String> {
        self.socket.trouble()
    }

    /// `answer` gets the request so far, and returns `None` to wait for more of it.
    pub fn serve(&mut self, reactor: &mut Reactor, mut answer: impl FnMut(&[u8]) -> Option<Vec<u8>>) {
        let Some(socket) = self.socket.get() else { return };
        let now = sys::now();
        self.connections.retain_mut(|connection| connection.advance(&mut answer) && now < connection.deadline);
        for accepted in 0..=MAX_ACCEPTS_PER_TURN {
            if accepted == MAX_ACCEPTS_PER_TURN {
                reactor.revisit(self.source);
                break;
            }
            let stream = match socket.accept() {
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

fn listen_on(reactor: &Reactor, source: Source, address: SocketAddr) -> io::Result<TcpListener> {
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
    Ok(TcpListener::from_std(descriptor.into()))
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
