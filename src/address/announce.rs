//! Telling the neighbours where an address now is.

use super::interfaces::Link;
use nix::libc;
use nix::sys::socket::{
    AddressFamily, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn6, SockaddrLike, sendto, setsockopt,
    socket, sockopt,
};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6};
use std::os::fd::{AsRawFd, OwnedFd};

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// Keeps its packet socket, because closing one waits for the kernel for milliseconds.
#[derive(Default)]
pub struct Announcer(Option<OwnedFd>);

impl Announcer {
    /// Needs `CAP_NET_RAW`.
    pub fn announce(&mut self, link: &Link, ip: IpAddr) -> io::Result<()> {
        match (link.ethernet, ip) {
            (None, _) => Ok(()),
            (Some(mac), IpAddr::V4(ip)) => self.gratuitous_arp(link.index, mac, ip),
            (Some(mac), IpAddr::V6(ip)) => neighbour_advertisement(link.index, mac, ip),
        }
    }

    /// An announcement in the sense of RFC 5227: a request for the address, from the address.
    fn gratuitous_arp(&mut self, index: u32, mac: [u8; 6], ip: Ipv4Addr) -> io::Result<()> {
        let sender = match &mut self.0 {
            Some(sender) => sender,
            none => none.insert(socket(AddressFamily::Packet, SockType::Datagram, FLAGS, None)?),
        };
        let ethernet_ipv4_request = [0, 1, 8, 0, 6, 4, 0, 1];
        let packet = [&ethernet_ipv4_request[..], &mac, &ip.octets(), &[0; 6], &ip.octets()].concat();
        let everyone = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ARP as u16).to_be(),
            sll_ifindex: index as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 6,
            sll_addr: [0xff; 8],
        };
        // SAFETY: the pointer is to a whole, initialised sockaddr_ll, which the call copies.
        let everyone = unsafe { LinkAddr::from_raw((&raw const everyone).cast(), None) };
        sendto(sender.as_raw_fd(), &packet, &everyone.ok_or(io::ErrorKind::InvalidInput)?, MsgFlags::empty())?;
        Ok(())
    }
}

/// Unsolicited, as in RFC 4861, section 7.2.6. The kernel fills in the checksum.
fn neighbour_advertisement(index: u32, mac: [u8; 6], ip: Ipv6Addr) -> io::Result<()> {
    let sender = socket(AddressFamily::Inet6, SockType::Raw, FLAGS, SockProtocol::IcmpV6)?;
    setsockopt(&sender, sockopt::Ipv6MulticastHops, &255)?;
    let advertisement_with_override = [136, 0, 0, 0, 0x20, 0, 0, 0];
    let link_address_option = [2, 1];
    let packet = [&advertisement_with_override[..], &ip.octets(), &link_address_option, &mac].concat();
    let everyone = SockaddrIn6::from(SocketAddrV6::new(ALL_NODES, 0, 0, index));
    sendto(sender.as_raw_fd(), &packet, &everyone, MsgFlags::empty())?;
    Ok(())
}
