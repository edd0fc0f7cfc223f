//! The other hosts that the kernel knows of on a link.

use super::interfaces::parse_ip;
use super::netlink::{Netlink, attribute};
use netlink_packet_core::Emitable;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourHeader, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{RouteAttribute, RouteMessage};
use nix::libc;
use std::io;
use std::net::IpAddr;

pub struct Neighbours {
    link: u32,
    family: AddressFamily,
}

impl Neighbours {
    pub fn on(link: u32, is_ipv4: bool) -> Neighbours {
        Neighbours { link, family: if is_ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 } }
    }

    /// The router on this link that leads to `destination`. This only consults the routing table.
    pub fn router_to(&self, destination: IpAddr) -> Option<IpAddr> {
        let mut request = RouteMessage::default();
        request.header.address_family = self.family;
        request.header.destination_prefix_length = if destination.is_ipv4() { 32 } else { 128 };
        request.attributes = vec![RouteAttribute::Destination(destination.into()), RouteAttribute::Oif(self.link)];
        let mut router = None;
        let take = |reply: &[u8]| {
            let body = reply.get(request.header.buffer_len()..).unwrap_or_default();
            if attribute(body, libc::RTA_OIF) == Some(&self.link.to_ne_bytes()) {
                router = attribute(body, libc::RTA_GATEWAY).and_then(parse_ip);
            }
        };
        open().ok()?.request(libc::RTM_GETROUTE, 0, &request, take).ok()?;
        router
    }

    /// Some of those that have answered the kernel, the ones that did so lately first.
    pub fn known(&self) -> io::Result<Vec<IpAddr>> {
        let mut request = NeighbourMessage::default();
        request.header.family = self.family;
        request.attributes.push(NeighbourAttribute::IfIndex(self.link));
        let mut found = Vec::new();
        open()?.dump_start(libc::RTM_GETNEIGH, &request, |reply| {
            let Ok(header) = NeighbourHeader::parse(reply) else { return };
            let body = reply.get(header.buffer_len()..).unwrap_or_default();
            let has_answered = attribute(body, libc::NDA_LLADDR).is_some() && header.state != NeighbourState::Noarp;
            let ip = attribute(body, libc::NDA_DST).and_then(parse_ip);
            if let Some(ip) = ip.filter(|_| has_answered && header.ifindex == self.link) {
                found.push((header.state != NeighbourState::Reachable, ip));
            }
        })?;
        found.sort_unstable();
        Ok(found.into_iter().map(|(_, ip)| ip).collect())
    }
}

fn open() -> io::Result<Netlink> {
    Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)
}
