//! A floating IP whose name has resolved.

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

    pub fn covers(&self, ip: IpAddr) -> bool {
        subnet(ip, self.prefix) == subnet(self.ip, self.prefix)
    }
}

pub(super) fn subnet(ip: IpAddr, prefix: u8) -> IpAddr {
    match ip {
        IpAddr::V4(ip) => IpAddr::V4((ip.to_bits() & !u32::MAX.unbounded_shr(prefix.into())).into()),
        IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() & !u128::MAX.unbounded_shr(prefix.into())).into()),
    }
}
