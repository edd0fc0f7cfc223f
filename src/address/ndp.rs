//! IPv6's neighbour solicitations and advertisements (RFC 4861). The kernel fills in the source and the checksum.

use super::arp::FLAGS;
use super::interfaces::Hardware;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockProtocol, SockType, SockaddrIn6, sendto, setsockopt, socket, sockopt,
};
use std::io;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::{AsRawFd, OwnedFd};

const SOLICITATION: u8 = 135;
pub const ADVERTISEMENT: u8 = 136;
pub const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

/// Needs `CAP_NET_RAW`.
pub fn open() -> io::Result<OwnedFd> {
    let socket = socket(AddressFamily::Inet6, SockType::Raw, FLAGS, SockProtocol::IcmpV6)?;
    setsockopt(&socket, sockopt::Ipv6MulticastHops, &255)?;
    Ok(socket)
}

/// Unsolicited, as in section 7.2.6.
pub fn advertise(socket: &OwnedFd, link: u32, hardware: &Hardware, ip: Ipv6Addr) -> io::Result<()> {
    send(socket, link, ALL_NODES, &message(ADVERTISEMENT, OVERRIDE, ip, TARGET_OPTION, &hardware.address))
}

pub fn solicit(socket: &OwnedFd, link: u32, hardware: &Hardware, ip: Ipv6Addr) -> io::Result<()> {
    let group = Ipv6Addr::from_bits(SOLICITED_NODES.to_bits() | ip.to_bits() & 0xff_ffff);
    send(socket, link, group, &message(SOLICITATION, 0, ip, SOURCE_OPTION, &hardware.address))
}

/// What an advertisement on Ethernet says. One that answers a multicast always has the option.
pub fn advertised(message: &[u8]) -> Option<(Ipv6Addr, [u8; 6])> {
    let (ip, mut options) = message.get(8..)?.split_first_chunk::<16>()?;
    loop {
        match *options.first_chunk::<8>()? {
            [TARGET_OPTION, 1, mac @ ..] => return Some((Ipv6Addr::from(*ip), mac)),
            [_, 0, ..] => return None,
            [_, units, ..] => options = options.get(usize::from(units) * 8..)?,
        }
    }
}

/// An option fills units of 8 bytes. InfiniBand's padding comes before the address (RFC 4391, section 9.3).
fn message(kind: u8, flags: u8, target: Ipv6Addr, option: u8, address: &[u8]) -> Vec<u8> {
    let units = (2 + address.len()).div_ceil(8);
    let padding = vec![0; units * 8 - 2 - address.len()];
    [&[kind, 0, 0, 0, flags, 0, 0, 0][..], &target.octets(), &[option, units as u8], &padding, address].concat()
}

fn send(socket: &OwnedFd, link: u32, to: Ipv6Addr, message: &[u8]) -> io::Result<()> {
    sendto(socket.as_raw_fd(), message, &SockaddrIn6::from(SocketAddrV6::new(to, 0, 0, link)), MsgFlags::empty())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_infiniband_address_follows_two_bytes_of_padding() {
        let option = &message(ADVERTISEMENT, OVERRIDE, Ipv6Addr::LOCALHOST, TARGET_OPTION, &[7; 20])[24..];
        assert_eq!(hex::encode(option), format!("02030000{}", "07".repeat(20)));
    }

    #[test]
    fn other_options_are_skipped_and_broken_ones_end_the_search() {
        let read = |options| advertised(&hex::decode(format!("88000000600000{:034x}{options}", 1)).unwrap());
        assert_eq!(read("0e01aaaaaaaaaaaa0201020000000009"), Some((Ipv6Addr::LOCALHOST, [2, 0, 0, 0, 0, 9])));
        for broken in ["", "02010200", "0e00aaaaaaaaaaaa0201020000000009", "0effaaaaaaaaaaaa"] {
            assert_eq!(read(broken), None);
        }
    }
}
