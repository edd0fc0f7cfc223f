//! This host's links and addresses at one moment.

use super::FloatingIp;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use std::io;
use std::net::IpAddr;

#[derive(Clone, Debug)]
pub struct Link {
    pub name: String,
    pub index: u32,
    pub has_carrier: bool,
    /// `None` where there are no neighbours to tell, as on `lo` or a tunnel.
    pub ethernet: Option<[u8; 6]>,
}

#[derive(Default)]
pub struct Interfaces {
    links: Vec<Link>,
    addresses: Vec<FloatingIp>,
}

impl Interfaces {
    pub fn read() -> io::Result<Interfaces> {
        let mut interfaces = Interfaces::default();
        for entry in getifaddrs()? {
            let (name, flags) = (entry.interface_name, entry.flags);
            if let Some((ip, netmask)) = entry.address.and_then(ip_of).zip(entry.netmask.and_then(ip_of)) {
                let prefix = match netmask {
                    IpAddr::V4(mask) => mask.to_bits().count_ones(),
                    IpAddr::V6(mask) => mask.to_bits().count_ones(),
                };
                interfaces.addresses.push(FloatingIp { ip, prefix: prefix as u8, interface: name });
                continue;
            }
            let hardware = entry.address.as_ref().and_then(SockaddrStorage::as_link_addr);
            // A tunnel has no hardware address, and so no index in this list.
            let index = hardware
                .map(|link| link.ifindex() as u32)
                .or_else(|| nix::net::if_::if_nametoindex(name.as_str()).ok());
            let uses_arp = !flags.intersects(InterfaceFlags::IFF_NOARP | InterfaceFlags::IFF_LOOPBACK);
            interfaces.links.extend(index.map(|index| Link {
                name,
                index,
                has_carrier: flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_LOWER_UP),
                ethernet: hardware.filter(|link| uses_arp && link.halen() == 6).and_then(|link| link.addr()),
            }));
        }
        Ok(interfaces)
    }

    /// The link behind an interface name or alias.
    pub fn link(&self, interface: &str) -> Option<&Link> {
        self.links.iter().find(|link| Some(link.name.as_str()) == interface.split(':').next())
    }

    /// Every place where `ip` is assigned, as it is assigned there.
    pub fn holders(&self, ip: IpAddr) -> impl Iterator<Item = (&Link, &FloatingIp)> {
        let assigned = self.addresses.iter().filter(move |address| address.ip == ip);
        assigned.filter_map(|address| Some((self.link(&address.interface)?, address)))
    }

    pub fn has(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|address| address.ip == ip)
    }

    /// All of 127.0.0.0/8 is local, though only one address of it is assigned.
    pub fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.has(ip)
    }
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}
