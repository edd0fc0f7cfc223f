//! A host's own addresses, routes and source address, which only the test itself may change.
//!
//! The kernel's notifications show a change however brief it is. It sends none for some, such as routes
//! that go with their address or get a lifetime, so after each notification all addresses and routes are
//! also listed and compared with what is expected.

use super::lan::{CLIENT, FLOATING, Family};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage};
use netlink_sys::Socket;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Reached through a default route, if there is one. Nothing is ever sent to them.
const FAR_AWAY: [&str; 2] = ["203.0.113.9", "2001:db8:ffff::9"];

#[derive(Clone)]
pub struct OwnNetwork(Arc<Mutex<Watch>>);

struct Watch {
    namespace: std::fs::File,
    notifications: Socket,
    requests: Socket,
    /// Subnets that belong to a floating IP.
    excluded: Vec<(IpAddr, u8)>,
    expected: BTreeSet<String>,
    /// How many calls of `change` are under way.
    changes: usize,
    harm: BTreeSet<String>,
}

impl OwnNetwork {
    /// Watches the calling thread's namespace.
    pub fn watch() -> OwnNetwork {
        let [notifications, requests] = [(); 2].map(|()| {
            let mut socket = Socket::new(netlink_sys::protocols::NETLINK_ROUTE).unwrap();
            socket.bind_auto().unwrap();
            socket
        });
        notifications.set_rx_buf_sz(1 << 20).unwrap();
        notifications.set_non_blocking(true).unwrap();
        for group in
            [libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV6_IFADDR, libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV6_ROUTE]
        {
            notifications.add_membership(group).unwrap();
        }
        let readable = notifications.as_fd().try_clone_to_owned().unwrap();
        let watch = Arc::new(Mutex::new(Watch {
            namespace: std::fs::File::open("/proc/thread-self/ns/net").unwrap(),
            notifications,
            requests,
            excluded: vec![(Family::V4.ip(FLOATING), 32), (Family::V6.ip(FLOATING), 128)],
            expected: BTreeSet::new(),
            changes: 0,
            harm: BTreeSet::new(),
        }));
        let shared = OwnNetwork(watch.clone());
        std::thread::spawn(move || {
            loop {
                let _ = poll(&mut [PollFd::new(readable.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
                shared.lock().check();
            }
        });
        OwnNetwork(watch)
    }

    /// Stops watching addresses in this subnet and routes into it, since they come and go with a floating IP.
    pub fn exclude(&self, subnet: IpAddr, prefix: u8) {
        if !self.lock().excluded.contains(&(subnet, prefix)) {
            self.change(|| self.lock().excluded.push((subnet, prefix)));
        }
    }

    /// Runs `body`, which changes the host's network on purpose. What it leaves must then stay.
    pub fn change<T>(&self, body: impl FnOnce() -> T) -> T {
        let mut watch = self.lock();
        watch.check();
        watch.changes += 1;
        drop(watch);
        let result = body();
        let mut watch = self.lock();
        watch.check();
        watch.changes -= 1;
        watch.expected = watch.look();
        result
    }

    /// The changes that the test did not make, since the last call.
    pub fn take_harm(&self) -> Vec<String> {
        let mut watch = self.lock();
        watch.check();
        if self.0.is_poisoned() {
            watch.harm.insert("the watch itself failed".to_owned());
        }
        std::mem::take(&mut watch.harm).into_iter().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Watch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch {
    fn check(&mut self) {
        let mut heard = Vec::new();
        loop {
            match receive(&self.notifications) {
                Ok(messages) => heard.extend(messages),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => panic!("lost a notification: {error}"),
            }
        }
        if self.changes > 0 {
            return;
        }
        for payload in heard {
            let NetlinkPayload::InnerMessage(message) = payload else { continue };
            let Some(item) = self.describe(&message) else { continue };
            if matches!(message, Message::DelAddress(_) | Message::DelRoute(_)) {
                self.harm.insert(format!("lost {item}"));
            } else if !self.expected.contains(&item) {
                self.harm.insert(format!("gained {item}"));
            }
        }
        let actual = self.look();
        self.harm.extend(self.expected.difference(&actual).map(|item| format!("lost {item}")));
        self.harm.extend(actual.difference(&self.expected).map(|item| format!("gained {item}")));
        for (source, destination) in self.sources() {
            if self.is_excluded(source, u8::MAX) {
                self.harm.insert(format!("sends from {source} to {destination}"));
            }
        }
    }

    fn look(&self) -> BTreeSet<String> {
        let mut items = BTreeSet::new();
        for request in [Message::GetAddress(AddressMessage::default()), Message::GetRoute(RouteMessage::default())] {
            let mut request = NetlinkMessage::from(request);
            request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
            request.finalize();
            let mut bytes = vec![0; request.buffer_len()];
            request.serialize(&mut bytes);
            self.requests.send(&bytes, 0).unwrap();
            for reply in std::iter::repeat_with(|| receive(&self.requests).unwrap()).flatten() {
                let NetlinkPayload::InnerMessage(message) = reply else { break };
                items.extend(self.describe(&message));
            }
        }
        items
    }

    /// The source that the kernel picks for a neighbour and for a far host. Connecting a UDP socket sends nothing.
    fn sources(&self) -> Vec<(IpAddr, IpAddr)> {
        let near = [Family::V4.ip(CLIENT), Family::V6.ip(CLIENT)];
        let destinations = near.into_iter().chain(FAR_AWAY.map(|text| text.parse().unwrap()));
        let source = |destination: IpAddr| {
            let socket = UdpSocket::bind(if destination.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
            socket.connect((destination, 9)).ok()?;
            Some((socket.local_addr().unwrap().ip(), destination))
        };
        super::lan::inside(&self.namespace, || destinations.filter_map(source).collect())
    }

    /// `None` for what is not the host's own, or comes and goes with a link's carrier.
    fn describe(&self, message: &Message) -> Option<String> {
        let (ip, prefix, text) = match message {
            Message::NewAddress(address) | Message::DelAddress(address) => describe_address(address)?,
            Message::NewRoute(route) | Message::DelRoute(route) => describe_route(route)?,
            _ => return None,
        };
        let automatic = matches!(ip, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local() || ip.is_multicast());
        (!automatic && !ip.is_some_and(|ip| self.is_excluded(ip, prefix))).then_some(text)
    }

    fn is_excluded(&self, ip: IpAddr, prefix: u8) -> bool {
        let bits = |ip| match ip {
            IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
            IpAddr::V6(ip) => ip.to_bits(),
        };
        self.excluded.iter().any(|&(subnet, length)| {
            let common = (bits(subnet) ^ bits(ip)).leading_zeros();
            subnet.is_ipv4() == ip.is_ipv4() && prefix >= length && common >= length.into()
        })
    }
}

/// An address or a route's destination, its prefix length, and a text of all its attributes that must not change.
type Described = (Option<IpAddr>, u8, String);

fn describe_address(address: &AddressMessage) -> Option<Described> {
    let find = |attribute: &AddressAttribute| match attribute {
        AddressAttribute::Local(ip) | AddressAttribute::Address(ip) => Some(*ip),
        _ => None,
    };
    let header = &address.header;
    let ip = address.attributes.iter().filter_map(find).next_back()?;
    let flags = header.flags & (AddressHeaderFlags::Permanent | AddressHeaderFlags::Secondary);
    Some((Some(ip), u8::MAX, format!("address {ip}/{} on link {} {flags:?}", header.prefix_len, header.index)))
}

fn describe_route(route: &RouteMessage) -> Option<Described> {
    let mut destination = None;
    let mut details = String::new();
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(ip)) => destination = Some(IpAddr::from(*ip)),
            RouteAttribute::Destination(RouteAddress::Inet6(ip)) => destination = Some(IpAddr::from(*ip)),
            RouteAttribute::CacheInfo(cache) if cache.expires != 0 => details += " expiring",
            RouteAttribute::CacheInfo(_) => {}
            other => details += &format!(" {other:?}"),
        }
    }
    // IPv6's local routes only mirror its addresses, some time after them.
    if route.header.table == libc::RT_TABLE_LOCAL && destination.is_some_and(|ip| ip.is_ipv6()) {
        return None;
    }
    let prefix = route.header.destination_prefix_length;
    let name = destination.map_or("default".to_owned(), |ip| format!("{ip}/{prefix}"));
    Some((destination, prefix, format!("route {name}{details}")))
}

fn receive(socket: &Socket) -> std::io::Result<Vec<NetlinkPayload<Message>>> {
    let (bytes, _) = socket.recv_from_full()?;
    let mut rest = &bytes[..];
    let mut payloads = Vec::new();
    while !rest.is_empty() {
        let message = NetlinkMessage::<Message>::deserialize(rest).unwrap();
        rest = &rest[(message.header.length as usize).next_multiple_of(4)..];
        payloads.push(message.payload);
    }
    Ok(payloads)
}
