//! The floating IP on this host: netlink and neighbour announcements.

mod announce;
mod assign;
mod connections;
mod interfaces;
mod netlink;
mod secondaries;

pub use announce::Announcer;
pub use assign::Addresses;
pub use connections::{End, destroy_connections};
pub use interfaces::{Assigned, Interfaces, Link};
pub use netlink::Monitor;

use crate::config::Floating;
use std::net::IpAddr;

/// The kernel looks at lifetimes about once a second, so such an address is gone within 3 s.
pub const LEASED_LIFETIME_SECONDS: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatingIp {
    pub ip: IpAddr,
    /// Counts only where the host has no address of its own in the subnet.
    pub prefix: u8,
    /// May be an alias such as `eth0:0`.
    pub interface: String,
}

impl FloatingIp {
    pub fn new(floating: &Floating, ip: IpAddr) -> FloatingIp {
        FloatingIp { ip, prefix: floating.prefix, interface: floating.interface.clone() }
    }
}
