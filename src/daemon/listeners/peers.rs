//! The UDP socket that the members talk over.

use crate::daemon::reactor::{Reactor, Source};
use crate::node::{NodeId, Packet};
use crate::sys;
use crate::time::{Time, ms};
use crate::wire::failovers::HistoryNote;
use crate::wire::{Key, ListNote, MAX_DATAGRAM, Received, Wire};
use mio::Interest;
use mio::net::UdpSocket;
use nix::sys::socket::{setsockopt, sockopt};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

/// Room for the members' frames among a burst of junk.
const RECEIVE_BUFFER_BYTES: usize = 1 << 20;
/// Datagrams from non-members are logged this often at most, whatever addresses they claim.
const STRANGER_WARNING_GAP: Duration = ms(10_000);

pub struct Peers {
    socket: UdpSocket,
    next_stranger_warning: Time,
    pub wire: Wire,
}

impl Peers {
    pub fn bind(reactor: &Reactor, address: SocketAddr, keys: Vec<Key>) -> io::Result<Peers> {
        let socket = UdpSocket::bind(address)?;
        if setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER_BYTES).is_err() {
            setsockopt(&socket, sockopt::RcvBuf, &RECEIVE_BUFFER_BYTES)?;
        }
        // Frames for a vanished host stay in this socket's send buffer while they wait for ARP, and must not crowd
        // out those for the others.
        if setsockopt(&socket, sockopt::SndBufForce, &(4 * RECEIVE_BUFFER_BYTES)).is_err() {
            setsockopt(&socket, sockopt::SndBuf, &(4 * RECEIVE_BUFFER_BYTES))?;
        }
        reactor.watch(&socket, Source::Peers, Interest::READABLE)?;
        Ok(Peers { socket, next_stranger_warning: Time::ZERO, wire: Wire::new(keys, Box::new(sys::random)) })
    }

    /// The next datagram with its sender, and the time just after its arrival.
    pub fn receive(&mut self) -> Option<(Time, NodeId, Received)> {
        let mut buffer = [0; MAX_DATAGRAM];
        let (length, from) = self.socket.recv_from(&mut buffer).ok()?;
        let now = sys::now();
        let from = SocketAddr::new(from.ip(), from.port());
        let received = self.wire.receive(now, from, &buffer[..length]);
        if received.greet
            && let Some(greeting) = self.wire.greeting(now, from, &buffer[..length])
        {
            let _ = self.socket.send_to(greeting, from);
        }
        if let Some(trouble) = &received.new_trouble {
            log::warn!("the node at {from} {trouble}");
        }
        if received.stranger && now >= self.next_stranger_warning {
            self.next_stranger_warning = now + STRANGER_WARNING_GAP;
            log::warn!("ignoring {from}, which is not in this node's member list");
        }
        Some((now, from, received))
    }

    pub fn send(&mut self, now: Time, to: NodeId, packet: &Packet) {
        send(&self.socket, to, self.wire.encode(now, to, packet));
    }

    pub fn send_note(&mut self, now: Time, to: NodeId, note: &ListNote) {
        send(&self.socket, to, self.wire.encode_note(now, to, note));
    }

    pub fn send_history_note(&mut self, now: Time, to: NodeId, note: &HistoryNote) {
        send(&self.socket, to, self.wire.encode_history_note(now, to, note));
    }
}

fn send(socket: &UdpSocket, to: NodeId, datagram: Option<&[u8]>) {
    if let Some(datagram) = datagram
        && let Err(error) = socket.send_to(datagram, to)
        && error.kind() != ErrorKind::WouldBlock
    {
        log::warn!("cannot send to {to}: {error}");
    }
}
