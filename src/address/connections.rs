//! Closing the TCP connections that a moved address leaves open but dead.

use super::netlink::Netlink;
use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, SOCK_DESTROY, SOCK_DIAG_BY_FAMILY};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use std::io;
use std::net::IpAddr;

const MAX_CONNECTIONS: usize = 65536;

/// Which end of a connection has the address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Local,
    /// The local end, and only on this port.
    Listener(u16),
    Remote,
}

/// Needs `CAP_NET_ADMIN` and a kernel with `CONFIG_INET_DIAG_DESTROY`.
pub fn destroy_connections(ips: &[IpAddr], end: End) -> io::Result<()> {
    let mut netlink = Netlink::open(netlink_sys::protocols::NETLINK_SOCK_DIAG)?;
    let states = || StateFlags::all() - StateFlags::LISTEN - StateFlags::TIME_WAIT - StateFlags::CLOSE;
    let request = |family, socket_id| InetRequest {
        family,
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: states(),
        socket_id,
    };
    // An IPv6 socket carries IPv4 connections too.
    for (family, any) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let mut matching = Vec::new();
        netlink.request(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &request(family, any), |reply| {
            let Ok(InetResponseHeader { socket_id: id, .. }) = InetResponseHeader::parse(reply) else { return };
            let ip = match end {
                End::Listener(port) if port != id.source_port => return,
                End::Local | End::Listener(_) => id.source_address,
                End::Remote => id.destination_address,
            };
            if ips.contains(&ip.to_canonical()) && matching.len() < MAX_CONNECTIONS {
                matching.push(id);
            }
        })?;
        for id in matching {
            match netlink.request(SOCK_DESTROY, 0, &request(family, id), |_| ()) {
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
