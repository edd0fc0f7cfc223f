//! This host's links and addresses at one moment.

use super::floating::{LEASED_LIFETIME_SECONDS, subnet};
use super::netlink::{Netlink, attribute, attributes};
use super::secondaries;
use netlink_packet_core::{Emitable, NLM_F_DUMP};
use netlink_packet_route::address::{AddressHeader, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkHeader};
use nix::libc;
use std::io;
use std::net::IpAddr;

const IFA_RT_PRIORITY: u16 = 9;
const INFINIBAND_ADDRESS_LENGTH: usize = 20;

#[derive(Clone, Debug)]
pub struct Link {
    pub name: String,
    pub index: u32,
    pub has_carrier: bool,
    /// `None` where there are no neighbours to tell, as on `lo` or a tunnel.
    pub hardware: Option<Hardware>,
    alternative_names: Vec<String>,
    pub(super) promotes_secondaries: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

impl std::fmt::Display for Mac {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

#[derive(Clone, Debug)]
pub struct Hardware {
    /// An `ARPHRD_` number, which for the supported kinds is also ARP's own.
    pub(super) kind: u16,
    pub(super) address: Vec<u8>,
    pub(super) broadcast: Vec<u8>,
}

impl Hardware {
    /// `None` unless this is Ethernet.
    pub fn mac(&self) -> Option<Mac> {
        self.address[..].try_into().ok().filter(|_| self.kind == libc::ARPHRD_ETHER).map(Mac)
    }

    /// An address can be announced on it.
    pub fn is_supported(&self) -> bool {
        self.mac().is_some() || (self.kind, self.address.len()) == (libc::ARPHRD_INFINIBAND, INFINIBAND_ADDRESS_LENGTH)
    }
}

/// An address as it is on a link. The kernel needs all of this to find it again and leave it as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assigned {
    pub ip: IpAddr,
    pub prefix: u8,
    pub(super) link: u32,
    /// What the prefix applies to: the address itself, or the far end of a point-to-point link.
    pub(super) peer: IpAddr,
    pub(super) scope: u8,
    pub(super) label: Option<String>,
    pub(super) metric: Option<u32>,
    pub(super) secondary: bool,
    /// Its lifetime is as short as a floating IP's, so it may be another daemon's.
    pub(super) leased: bool,
}

#[derive(Default)]
pub struct Interfaces {
    links: Vec<Link>,
    addresses: Vec<Assigned>,
}

impl Interfaces {
    pub fn read() -> io::Result<Interfaces> {
        let mut netlink = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?;
        let mut interfaces = Interfaces::default();
        netlink.request(libc::RTM_GETLINK, NLM_F_DUMP, &LinkHeader::default(), |reply| {
            interfaces.links.extend(Link::parse(reply));
        })?;
        netlink.request(libc::RTM_GETADDR, NLM_F_DUMP, &AddressMessage::default(), |reply| {
            interfaces.addresses.extend(Assigned::parse(reply));
        })?;
        Ok(interfaces)
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// The link behind an interface's name, alternative name or alias.
    pub fn link(&self, interface: &str) -> Option<&Link> {
        let named = |name: &str| {
            self.links.iter().find(|link| link.name == name || link.alternative_names.iter().any(|other| other == name))
        };
        named(interface).or_else(|| named(interface.split_once(':')?.0))
    }

    pub(super) fn link_at(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    /// Every place where `ip` is assigned.
    pub(super) fn assigned(&self, ip: IpAddr) -> impl Iterator<Item = &Assigned> {
        self.addresses.iter().filter(move |address| address.ip == ip)
    }

    /// Every place where `ip` is assigned, with its link.
    pub fn holders(&self, ip: IpAddr) -> impl Iterator<Item = (&Link, &Assigned)> {
        self.assigned(ip).filter_map(|address| Some((self.link_at(address.link)?, address)))
    }

    /// The host's own address in the subnet of `ip`/`prefix`: one on `link` if possible, and the narrowest.
    pub fn own_subnet(&self, link: u32, ip: IpAddr, prefix: u8, floating: &[IpAddr]) -> Option<&Assigned> {
        // A wider subnet on another link, such as a VPN's, is a different network.
        let is_same_network = |own: &Assigned| {
            let is_up = self.link_at(own.link).is_some_and(|link| link.has_carrier);
            own.link == link || is_up && subnet(own.ip, prefix) == subnet(ip, prefix)
        };
        let own = self.addresses.iter().filter(|address| !address.leased && !floating.contains(&address.ip));
        own.filter(|own| own.covers(ip) && is_same_network(own)).max_by_key(|own| (own.link == link, own.prefix))
    }

    /// The host's own addresses on `link`, of the same family as `ip`.
    pub fn own_on(&self, link: &Link, ip: IpAddr, floating: &[IpAddr]) -> impl Iterator<Item = &Assigned> {
        let own = self.addresses.iter().filter(move |address| !address.leased && !floating.contains(&address.ip));
        own.filter(move |own| own.link == link.index && own.ip.is_ipv4() == ip.is_ipv4())
    }

    /// The one of those that best stands for this host among the neighbours of `ip`.
    pub fn own_beside(&self, link: &Link, ip: IpAddr, floating: &[IpAddr]) -> Option<&Assigned> {
        self.own_on(link, ip, floating).min_by_key(|own| (!own.covers(ip), own.scope))
    }

    pub fn has_mac(&self, mac: Mac) -> bool {
        self.links.iter().any(|link| link.mac() == Some(mac))
    }

    pub fn has(&self, ip: IpAddr) -> bool {
        self.assigned(ip).next().is_some()
    }

    /// All of 127.0.0.0/8 is local, though only one address of it is assigned.
    pub fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.has(ip)
    }
}

impl Link {
    pub fn mac(&self) -> Option<Mac> {
        self.hardware.as_ref()?.mac()
    }

    fn parse(message: &[u8]) -> Option<Link> {
        let header = LinkHeader::parse(message).ok()?;
        let body = message.get(header.buffer_len()..)?;
        let uses_arp = !header.flags.intersects(LinkFlags::Noarp | LinkFlags::Loopback);
        let properties = attribute(body, libc::IFLA_PROP_LIST).unwrap_or_default();
        Some(Link {
            name: text(attribute(body, libc::IFLA_IFNAME)?),
            index: header.index,
            has_carrier: header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
            hardware: uses_arp.then(|| Hardware {
                kind: header.link_layer_type.into(),
                address: attribute(body, libc::IFLA_ADDRESS).unwrap_or_default().to_vec(),
                broadcast: attribute(body, libc::IFLA_BROADCAST).unwrap_or_default().to_vec(),
            }),
            alternative_names: attributes(properties, libc::IFLA_ALT_IFNAME).map(text).collect(),
            promotes_secondaries: secondaries::are_promoted(body),
        })
    }
}

impl Assigned {
    pub(super) fn parse(message: &[u8]) -> Option<Assigned> {
        let header = AddressHeader::parse(message).ok()?;
        let body = message.get(header.buffer_len()..)?;
        let ip_in = |kind| parse_ip(attribute(body, kind)?);
        let number_in = |kind, offset| Some(u32::from_ne_bytes(*attribute(body, kind)?.get(offset..)?.first_chunk()?));
        let ip = ip_in(libc::IFA_LOCAL).or(ip_in(libc::IFA_ADDRESS))?;
        let valid_seconds = number_in(libc::IFA_CACHEINFO, 4);
        Some(Assigned {
            ip,
            prefix: header.prefix_len,
            link: header.index,
            peer: ip_in(libc::IFA_ADDRESS).unwrap_or(ip),
            scope: header.scope.into(),
            label: attribute(body, libc::IFA_LABEL).map(text),
            metric: number_in(IFA_RT_PRIORITY, 0),
            secondary: header.flags.contains(AddressHeaderFlags::Secondary),
            leased: valid_seconds.is_some_and(|seconds| seconds <= LEASED_LIFETIME_SECONDS),
        })
    }

    pub(super) fn subnet(&self) -> IpAddr {
        subnet(self.peer, self.prefix)
    }

    pub fn covers(&self, ip: IpAddr) -> bool {
        subnet(ip, self.prefix) == self.subnet()
    }

    /// In IPv4 a subnet's first address on a link has the subnet's routes, and later ones depend on it.
    pub(super) fn is_primary(&self) -> bool {
        self.ip.is_ipv4() && self.prefix < 32 && !self.secondary
    }
}

pub(super) fn parse_ip(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}
