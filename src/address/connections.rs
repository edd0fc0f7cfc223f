//! The floating IPs' TCP connections: listing them, and closing those that a moved address leaves open but dead.

use super::netlink::Netlink;
use crate::wire::Connection;
use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, SOCK_DESTROY, SOCK_DIAG_BY_FAMILY};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;

const MAX_CONNECTIONS: usize = 65536;
/// An IPv6 socket carries IPv4 connections too.
const FAMILIES: [u8; 2] = [AF_INET, AF_INET6];
const COUNTERS_LENGTH: usize = 4096;

/// Which end of a connection has the address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Local,
    /// The local end, and only on this port.
    Listener(u16),
    Remote,
    /// The remote end, and only of connections to this local port.
    Peer(u16),
    /// Not a connection, but the socket that listens on this port.
    Listening(u16),
}

/// Needs `CAP_NET_ADMIN` and a kernel with `CONFIG_INET_DIAG_DESTROY`.
pub fn destroy_connections(ips: &[IpAddr], end: End) -> io::Result<()> {
    let mut netlink = Netlink::open(netlink_sys::protocols::NETLINK_SOCK_DIAG)?;
    let states = || match end {
        End::Listening(_) => StateFlags::LISTEN,
        _ => StateFlags::all() - StateFlags::LISTEN - StateFlags::TIME_WAIT - StateFlags::CLOSE,
    };
    for family in FAMILIES {
        for id in find(&mut netlink, family, states(), ips, end)? {
            match netlink.request(SOCK_DESTROY, 0, &request(family, states(), id), |_| ()) {
                Err(error)
                    if error.kind() != io::ErrorKind::NotFound
                        && error.kind() != io::ErrorKind::StaleNetworkFileHandle =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// The connections of `ips` on which a peer may be waiting, sorted. Needs no privilege.
pub fn list_connections(ips: &[IpAddr]) -> io::Result<Vec<Connection>> {
    let mut netlink = Netlink::open(netlink_sys::protocols::NETLINK_SOCK_DIAG)?;
    let mut connections = Vec::new();
    for family in FAMILIES {
        for id in find(&mut netlink, family, StateFlags::ESTABLISHED | StateFlags::CLOSE_WAIT, ips, End::Local)? {
            let floating = (id.source_address.to_canonical(), id.source_port);
            let peer = (id.destination_address.to_canonical(), id.destination_port);
            // No other host can reach such a peer.
            if !ips.contains(&peer.0) && !peer.0.is_loopback() {
                connections.push(Connection { floating, peer });
            }
        }
    }
    connections.sort_unstable();
    connections.dedup();
    Ok(connections)
}

fn find(netlink: &mut Netlink, family: u8, states: StateFlags, ips: &[IpAddr], end: End) -> io::Result<Vec<SocketId>> {
    let any = if family == AF_INET { SocketId::new_v4() } else { SocketId::new_v6() };
    let mut matching = Vec::new();
    netlink.request(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &request(family, states, any), |reply| {
        let Ok(InetResponseHeader { socket_id: id, .. }) = InetResponseHeader::parse(reply) else { return };
        let ip = match end {
            End::Listener(port) | End::Listening(port) | End::Peer(port) if port != id.source_port => return,
            End::Local | End::Listener(_) | End::Listening(_) => id.source_address,
            End::Remote | End::Peer(_) => id.destination_address,
        };
        if ips.contains(&ip.to_canonical()) && matching.len() < MAX_CONNECTIONS {
            matching.push(id);
        }
    })?;
    Ok(matching)
}

fn request(family: u8, states: StateFlags, socket_id: SocketId) -> InetRequest {
    InetRequest { family, protocol: IPPROTO_TCP, extensions: ExtensionFlags::empty(), states, socket_id }
}

/// While these stand still, no connection on this host has opened or closed. The kernel has no notice of a new
/// connection, and reading them costs far less than a listing, which walks its whole hash table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TcpCounters {
    opened: i64,
    reset: i64,
    open: i64,
}

impl TcpCounters {
    pub fn read() -> Option<TcpCounters> {
        let mut text = String::with_capacity(COUNTERS_LENGTH);
        File::open("/proc/net/snmp").ok()?.read_to_string(&mut text).ok()?;
        // These count IPv6 too.
        let mut lines = text.lines().filter(|line| line.starts_with("Tcp:"));
        let counters = lines.next()?.split(' ').zip(lines.next()?.split(' '));
        let value = |wanted| counters.clone().find(|&(name, _)| name == wanted)?.1.parse::<i64>().ok();
        let opened = value("ActiveOpens")? + value("PassiveOpens")?;
        Some(TcpCounters { opened, reset: value("EstabResets")?, open: value("CurrEstab")? })
    }

    /// As many connections have been reset since as were opened. The members' questions to each other look like that.
    pub fn are_level_with(&self, earlier: &TcpCounters) -> bool {
        self.open == earlier.open && self.opened - earlier.opened == self.reset - earlier.reset
    }
}
