//! The kernel's notifications of changes to links and addresses.

use super::interfaces::Assigned;
use super::netlink::{Netlink, messages};
use netlink_packet_route::link::LinkHeader;
use netlink_sys::Socket;
use nix::libc;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

/// A longer one is cut short, and counts as a change.
const NOTIFICATION_LENGTH: usize = 8192;
const MAX_NOTIFICATIONS_PER_TURN: usize = 256;

/// Readable whenever a link or an address has changed.
pub struct Monitor(Socket);

impl Monitor {
    pub fn open() -> io::Result<Monitor> {
        let socket = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?.socket;
        for group in [libc::RTNLGRP_LINK, libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV6_IFADDR] {
            socket.add_membership(group)?;
        }
        Ok(Monitor(socket))
    }

    /// What has happened, other than renewals made through `own_port`.
    pub fn changes(&self, own_port: Option<u32>) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut buffer = [0; NOTIFICATION_LENGTH];
        for _ in 0..MAX_NOTIFICATIONS_PER_TURN {
            let event = match self.0.recv(&mut &mut buffer[..], 0) {
                Ok(length) => messages(&buffer[..length]).next(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return changes,
                // Notifications were lost.
                Err(_) => None,
            };
            let change = match event.as_ref().map(|event| (event.message_type(), event)) {
                Some((libc::RTM_NEWADDR, event)) if Some(event.port_number()) == own_port => continue,
                Some((libc::RTM_NEWADDR | libc::RTM_DELADDR, event)) => {
                    Assigned::parse(event.payload()).map(|address| Change::Address(address.ip))
                }
                Some((_, event)) => LinkHeader::parse(event.payload()).ok().map(|link| Change::Link(link.index)),
                None => None,
            };
            changes.push(change.unwrap_or(Change::Unknown));
        }
        changes.push(Change::Unknown);
        changes
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Such as its carrier or its MAC address, or a bond's active port.
    Link(u32),
    Address(IpAddr),
    Unknown,
}

impl AsFd for Monitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
