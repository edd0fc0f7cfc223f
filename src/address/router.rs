//! A link's router, by the routing table.

use super::interfaces::{Link, parse_ip};
use super::netlink::{Netlink, attribute};
use netlink_packet_core::Emitable;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{RouteAttribute, RouteMessage};
use nix::libc;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Reserved for documentation, so only a default route leads there. Nothing is sent to them.
const FAR_AWAY: (Ipv4Addr, Ipv6Addr) = (Ipv4Addr::new(203, 0, 113, 1), Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1));

pub fn router_on(link: &Link, is_ipv4: bool) -> Option<IpAddr> {
    let (family, prefix, destination) = match is_ipv4 {
        true => (AddressFamily::Inet, 32, IpAddr::from(FAR_AWAY.0)),
        false => (AddressFamily::Inet6, 128, FAR_AWAY.1.into()),
    };
    let mut request = RouteMessage::default();
    (request.header.address_family, request.header.destination_prefix_length) = (family, prefix);
    request.attributes = vec![RouteAttribute::Destination(destination.into()), RouteAttribute::Oif(link.index)];
    let mut router = None;
    let take = |reply: &[u8]| {
        let body = reply.get(request.header.buffer_len()..).unwrap_or_default();
        if attribute(body, libc::RTA_OIF) == Some(&link.index.to_ne_bytes()) {
            router = attribute(body, libc::RTA_GATEWAY).and_then(parse_ip);
        }
    };
    Netlink::open(netlink_sys::protocols::NETLINK_ROUTE).ok()?.request(libc::RTM_GETROUTE, 0, &request, take).ok()?;
    router
}
