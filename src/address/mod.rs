//! The floating IP on this host: netlink and neighbour announcements.

mod announce;
mod connections;
mod interfaces;
mod netlink;

pub use announce::Announcer;
pub use connections::{End, destroy_connections};
pub use interfaces::{Interfaces, Link};
pub use netlink::Monitor;

use crate::config::Floating;
use netlink::Netlink;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, CacheInfo};
use nix::libc;
use std::io;
use std::net::IpAddr;

/// The kernel looks at lifetimes about once a second, so such an address is gone within 3 s.
pub const LEASED_LIFETIME_SECONDS: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatingIp {
    pub ip: IpAddr,
    pub prefix: u8,
    /// May be an alias such as `eth0:0`.
    pub interface: String,
}

impl FloatingIp {
    pub fn new(floating: &Floating, ip: IpAddr) -> FloatingIp {
        FloatingIp { ip, prefix: floating.prefix, interface: floating.interface.clone() }
    }
}

pub struct Addresses(Netlink);

impl Addresses {
    pub fn open() -> io::Result<Addresses> {
        Netlink::open(netlink_sys::protocols::NETLINK_ROUTE).map(Addresses)
    }

    /// Adds the address, or sets the lifetime of one that is there. `None` is for ever.
    pub fn put(&mut self, link: &Link, address: &FloatingIp, lifetime_seconds: Option<u32>) -> io::Result<()> {
        let mut message = describe(link, address);
        let mut lifetimes = CacheInfo::default();
        lifetimes.ifa_valid = lifetime_seconds.unwrap_or(u32::MAX);
        if address.ip.is_ipv4() {
            lifetimes.ifa_preferred = lifetimes.ifa_valid;
            message.attributes.push(AddressAttribute::Label(address.interface.clone()));
        } else {
            // Usable at once, and, being deprecated, never the source of this host's own connections.
            message.header.flags = AddressHeaderFlags::Nodad;
        }
        message.attributes.push(AddressAttribute::CacheInfo(lifetimes));
        self.0.request(libc::RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &message, |_| ())
    }

    /// Removes `ip` from every interface that has it.
    pub fn remove(&mut self, interfaces: &Interfaces, ip: IpAddr) -> io::Result<()> {
        for (link, address) in interfaces.holders(ip) {
            match self.0.request(libc::RTM_DELADDR, 0, &describe(link, address), |_| ()) {
                Err(error) if error.raw_os_error() != Some(libc::EADDRNOTAVAIL) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Identifies the changes that this socket made; see [`Monitor::drain`].
    pub fn port(&self) -> u32 {
        self.0.port
    }
}

fn describe(link: &Link, address: &FloatingIp) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = if address.ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    message.header.prefix_len = address.prefix;
    message.header.index = link.index;
    message.attributes = vec![AddressAttribute::Local(address.ip), AddressAttribute::Address(address.ip)];
    message
}
