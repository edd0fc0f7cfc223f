//! Sending tickles: TCP segments with only ACK set, and zero for both sequence numbers.

use super::interfaces::Interfaces;
use crate::wire::Connection;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrStorage, bind, sendto, socket,
};
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, OwnedFd};

const HEADER_LENGTH: usize = 20;
const ACK: u8 = 0x10;
/// Not zero, which would stall a peer in the rare case that it took the segment for a real one.
const WINDOW: u16 = 1024;

/// Whether this process has `CAP_NET_RAW`.
pub fn has_raw_sockets() -> bool {
    !matches!(raw_socket(AddressFamily::Inet), Err(Errno::EPERM | Errno::EACCES))
}

/// `connections` are a few of one floating IP. Nothing is sent unless this host has that address.
///
/// Each call has a socket of its own, because segments for a vanished peer fill its buffer while they wait for ARP.
pub fn tickle(interfaces: &Interfaces, connections: &[Connection]) -> io::Result<()> {
    let Some(&Connection { floating: (source, _), .. }) = connections.first() else { return Ok(()) };
    let (link, _) = interfaces.holders(source).next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    // The kernel looks at the link only for a link-local address.
    let address = |ip| match ip {
        IpAddr::V4(_) => SockaddrStorage::from(SocketAddr::new(ip, 0)),
        IpAddr::V6(ip) => SockaddrStorage::from(SocketAddrV6::new(ip, 0, 0, link.index)),
    };
    let sender = raw_socket(if source.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 })?;
    bind(sender.as_raw_fd(), &address(source))?;
    let mut result = Ok(());
    for connection in connections.iter().filter(|connection| is_possible(connection)) {
        let sent = sendto(sender.as_raw_fd(), &segment(connection), &address(connection.peer.0), MsgFlags::empty());
        result = result.and(sent.map(drop));
    }
    Ok(result?)
}

fn raw_socket(family: AddressFamily) -> nix::Result<OwnedFd> {
    socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, SockProtocol::Tcp)
}

/// The list came over the network. The kernel itself refuses a broadcast.
fn is_possible(&Connection { floating: (source, _), peer: (peer, _) }: &Connection) -> bool {
    source.is_ipv4() == peer.is_ipv4() && !(peer.is_multicast() || peer.is_unspecified() || peer.is_loopback())
}

fn segment(&Connection { floating, peer }: &Connection) -> [u8; HEADER_LENGTH] {
    let mut header = [0; HEADER_LENGTH];
    header[0..2].copy_from_slice(&floating.1.to_be_bytes());
    header[2..4].copy_from_slice(&peer.1.to_be_bytes());
    header[12] = (HEADER_LENGTH as u8 / 4) << 4;
    header[13] = ACK;
    header[14..16].copy_from_slice(&WINDOW.to_be_bytes());
    // The pseudo-headers of IPv4 and IPv6 differ only in order and in zeros, which the sum doesn't see.
    let mut sum = SockProtocol::Tcp as u32 + HEADER_LENGTH as u32 + sum_of_words(&header);
    for ip in [floating.0, peer.0] {
        sum += match ip {
            IpAddr::V4(ip) => sum_of_words(&ip.octets()),
            IpAddr::V6(ip) => sum_of_words(&ip.octets()),
        };
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    header[16..18].copy_from_slice(&(!(sum as u16)).to_be_bytes());
    header
}

fn sum_of_words(bytes: &[u8]) -> u32 {
    bytes.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum()
}
