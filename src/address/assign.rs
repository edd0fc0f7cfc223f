//! Adding, renewing and removing floating IPs, so that the host's own addresses, routes and source
//! address stay as they are.
//!
//! In a subnet where the host has an address, a floating IP brings no route. In IPv4 it is a secondary
//! of that address, which the kernel never picks as a source; in IPv6 it is deprecated, to the same end.
//! In any other subnet it brings the route to that subnet, or clients there would get no answer.

use super::floating::{FloatingIp, LEASED_LIFETIME_SECONDS};
use super::interfaces::{Assigned, Interfaces, Link};
use super::netlink::Netlink;
use super::secondaries;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressMessage, CacheInfo};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType};
use nix::libc;
use std::io;
use std::net::IpAddr;

const MAX_LABEL_LENGTH: usize = libc::IFNAMSIZ - 1;
/// Tells our IPv6 route from any that the host has to the same subnet, and lets those win.
const ROUTE_METRIC: u32 = 0xffff_0000;

pub struct Addresses {
    netlink: Netlink,
    floating: Vec<IpAddr>,
    /// Links on which `promote_secondaries` was off until we turned it on.
    promoting: Vec<u32>,
    /// The IPv6 addresses whose route we have added.
    routed: Vec<Assigned>,
}

impl Addresses {
    /// No other address than those in `floating` is ever removed.
    pub fn open(floating: &[FloatingIp]) -> io::Result<Addresses> {
        Ok(Addresses {
            netlink: Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?,
            floating: floating.iter().map(|address| address.ip).collect(),
            promoting: Vec::new(),
            routed: Vec::new(),
        })
    }

    /// A `leased` address expires unless it is renewed.
    pub fn add(&mut self, interfaces: &Interfaces, address: &FloatingIp, leased: bool) -> io::Result<()> {
        let missing = || io::Error::new(io::ErrorKind::NotFound, "there is no such interface");
        let link = interfaces.link(&address.interface).ok_or_else(missing)?;
        let configured = Assigned {
            ip: address.ip,
            prefix: address.prefix,
            link: link.index,
            peer: address.ip,
            scope: libc::RT_SCOPE_UNIVERSE,
            label: label(link, &address.interface),
            metric: None,
            secondary: false,
            leased,
        };
        let address = self.fitted(interfaces, &configured).unwrap_or(configured);
        self.put(&address, leased)?;
        self.put_route(interfaces, &address, leased)
    }

    /// Gives every floating IP that is here a fresh lifetime, whoever added it.
    pub fn renew(&mut self, interfaces: &Interfaces) -> io::Result<()> {
        for address in self.present(interfaces) {
            self.put(address, true)?;
            self.put_route(interfaces, address, true)?;
        }
        Ok(())
    }

    /// Removes the floating IPs from every interface that has them. One that fails doesn't stop the rest.
    pub fn remove(&mut self, interfaces: &Interfaces) -> io::Result<()> {
        // A fence must go ahead even if this fails.
        let _ = self.protect_secondaries(interfaces);
        let mut result = Ok(());
        for address in self.present(interfaces) {
            result = result.and(self.delete(address));
            if address.ip.is_ipv6() {
                self.delete_route(address);
            }
        }
        if result.is_ok() {
            self.undo_unneeded(&Interfaces::default());
        }
        result
    }

    /// Call whenever links or addresses have changed: it keeps the floating IPs' expiry harmless, and
    /// takes back what was done for those that are gone.
    pub fn follow(&mut self, interfaces: &Interfaces) -> io::Result<()> {
        self.undo_unneeded(interfaces);
        self.protect_secondaries(interfaces)
    }

    /// If a floating IP is the primary address of a subnet in which the host has its own, makes it a secondary, so
    /// that the subnet's routes use the host's address. That happens when a site's helper added it, or the host's
    /// address came later. Does one at a time and returns its new form, after which `interfaces` is out of date.
    pub fn refit(&mut self, interfaces: &Interfaces) -> io::Result<Option<Assigned>> {
        let mut primaries = self.present(interfaces).into_iter().filter(|address| address.is_primary());
        let Some((old, new)) = primaries.find_map(|old| Some((old, self.fitted(interfaces, old)?))) else {
            return Ok(None);
        };
        // The kernel can't change an address in place. This one holds it meanwhile, so no packet is lost.
        let interim = Assigned { prefix: 32, peer: old.ip, ..old.clone() };
        self.protect_secondaries(interfaces)?;
        self.put(&interim, true)?;
        self.delete(old)?;
        if new.prefix != interim.prefix {
            self.put(&new, true)?;
            self.delete(&interim)?;
        }
        Ok(Some(new))
    }

    /// Identifies the changes that this socket made; see [`Monitor::changes`](super::Monitor::changes).
    pub fn port(&self) -> u32 {
        self.netlink.port
    }

    fn present<'a>(&self, interfaces: &'a Interfaces) -> Vec<&'a Assigned> {
        self.floating.iter().flat_map(|&ip| interfaces.assigned(ip)).collect()
    }

    fn own_subnet<'a>(&self, interfaces: &'a Interfaces, address: &Assigned) -> Option<&'a Assigned> {
        interfaces.own_subnet(address.link, address.ip, address.prefix, &self.floating)
    }

    /// The form in which an IPv4 address brings no route, if it lies in a subnet of the host's.
    fn fitted(&self, interfaces: &Interfaces, address: &Assigned) -> Option<Assigned> {
        let own = self.own_subnet(interfaces, address).filter(|_| address.ip.is_ipv4())?;
        let (prefix, scope) = if own.link == address.link { (own.prefix, own.scope) } else { (32, address.scope) };
        Some(Assigned { prefix, scope, peer: address.ip, metric: None, ..address.clone() })
    }

    fn protect_secondaries(&mut self, interfaces: &Interfaces) -> io::Result<()> {
        for link in self.links_with_a_primary(interfaces) {
            if interfaces.link_at(link).is_some_and(|link| !link.promotes_secondaries) {
                secondaries::set_promoted(&mut self.netlink, link, true)?;
                self.promoting.retain(|&known| known != link);
                self.promoting.push(link);
            }
        }
        Ok(())
    }

    fn links_with_a_primary(&self, interfaces: &Interfaces) -> Vec<u32> {
        self.present(interfaces).iter().filter(|address| address.is_primary()).map(|address| address.link).collect()
    }

    /// Errors don't matter here: the link may be gone, and the route expires.
    fn undo_unneeded(&mut self, interfaces: &Interfaces) {
        let needed = self.links_with_a_primary(interfaces);
        for link in self.promoting.extract_if(.., |link| !needed.contains(link)) {
            let _ = secondaries::set_promoted(&mut self.netlink, link, false);
        }
        for address in std::mem::take(&mut self.routed) {
            if interfaces.has(address.ip) && self.needs_route(interfaces, &address) {
                self.routed.push(address);
            } else {
                self.delete_route(&address);
            }
        }
    }

    fn put(&mut self, address: &Assigned, leased: bool) -> io::Result<()> {
        let mut message = address_message(address);
        let mut lifetimes = CacheInfo::default();
        lifetimes.ifa_valid = if leased { LEASED_LIFETIME_SECONDS } else { u32::MAX };
        if address.ip.is_ipv4() {
            lifetimes.ifa_preferred = lifetimes.ifa_valid;
            message.attributes.extend(address.label.clone().map(AddressAttribute::Label));
        } else {
            // Usable at once. The kernel's own prefix route is shared with the host, and would get our lifetime.
            message.attributes.push(AddressAttribute::Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute));
        }
        message.attributes.extend(address.metric.map(AddressAttribute::RoutePriority));
        message.attributes.push(AddressAttribute::CacheInfo(lifetimes));
        self.netlink.request(libc::RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &message, |_| ())
    }

    fn delete(&mut self, address: &Assigned) -> io::Result<()> {
        match self.netlink.request(libc::RTM_DELADDR, 0, &address_message(address), |_| ()) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::ENODEV)) => Ok(()),
            result => result,
        }
    }

    /// In IPv4 the kernel adds and removes the route with the address.
    fn needs_route(&self, interfaces: &Interfaces, address: &Assigned) -> bool {
        address.ip.is_ipv6() && address.prefix < 128 && self.own_subnet(interfaces, address).is_none()
    }

    fn put_route(&mut self, interfaces: &Interfaces, address: &Assigned, leased: bool) -> io::Result<()> {
        if !self.needs_route(interfaces, address) {
            return Ok(());
        }
        let mut message = route_message(address);
        message.attributes.extend(leased.then_some(RouteAttribute::Expires(LEASED_LIFETIME_SECONDS)));
        self.netlink.request(libc::RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &message, |_| ())?;
        self.routed.retain(|known| (known.ip, known.link) != (address.ip, address.link));
        self.routed.push(address.clone());
        Ok(())
    }

    /// Usually there is no such route, so errors are ignored.
    fn delete_route(&mut self, address: &Assigned) {
        let _ = self.netlink.request(libc::RTM_DELROUTE, 0, &route_message(address), |_| ());
    }
}

/// Tools expect an alias to begin with the link's main name, and the kernel limits its length.
fn label(link: &Link, interface: &str) -> Option<String> {
    let (_, alias) = interface.split_once(':')?;
    Some(format!("{}:{alias}", link.name)).filter(|label| label.len() <= MAX_LABEL_LENGTH)
}

fn address_message(address: &Assigned) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = if address.ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    message.header.prefix_len = address.prefix;
    message.header.scope = address.scope.into();
    message.header.index = address.link;
    message.attributes = vec![AddressAttribute::Local(address.ip), AddressAttribute::Address(address.peer)];
    message
}

fn route_message(address: &Assigned) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = AddressFamily::Inet6;
    message.header.destination_prefix_length = address.prefix;
    message.header.table = RouteHeader::RT_TABLE_MAIN;
    message.header.protocol = RouteProtocol::Static;
    message.header.kind = RouteType::Unicast;
    message.attributes = vec![
        RouteAttribute::Destination(address.subnet().into()),
        RouteAttribute::Oif(address.link),
        RouteAttribute::Priority(ROUTE_METRIC),
    ];
    message
}
