//! ARP packets (RFC 826), on Ethernet and on InfiniBand (RFC 4391).

use super::interfaces::Hardware;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

pub const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);
pub const REQUEST: u8 = 1;
pub const REPLY: u8 = 2;
const MAX_ADDRESS_LENGTH: usize = 24;

/// A `sockaddr_ll` with room for InfiniBand's addresses. The kernel goes by the length that it is given.
#[repr(C)]
struct Destination {
    family: u16,
    protocol: u16,
    link: u32,
    unused: [u8; 3],
    length: u8,
    address: [u8; MAX_ADDRESS_LENGTH],
}

impl Destination {
    fn new(link: u32, to: &[u8]) -> Destination {
        Destination {
            family: libc::AF_PACKET as u16,
            protocol: (libc::ETH_P_ARP as u16).to_be(),
            link,
            unused: [0; 3],
            length: to.len() as u8,
            address: std::array::from_fn(|place| to.get(place).copied().unwrap_or(0)),
        }
    }
}

/// A reply is only ever an announcement here, and that names its sender as its target too.
pub fn packet(hardware: &Hardware, operation: u8, sender: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let own = &hardware.address[..];
    let unknown = vec![0; own.len()];
    let targets = if operation == REPLY { own } else { &unknown };
    let header = [8, 0, own.len() as u8, 4, 0, operation];
    [&hardware.kind.to_be_bytes()[..], &header, own, &sender.octets(), targets, &target.octets()].concat()
}

/// The sender of a packet on Ethernet.
pub fn sender(packet: &[u8]) -> Option<(Ipv4Addr, [u8; 6])> {
    let [_, _, 8, 0, 6, 4, _, _, rest @ ..] = packet else { return None };
    let (mac, rest) = rest.split_first_chunk()?;
    Some((Ipv4Addr::from(*rest.first_chunk::<4>()?), *mac))
}

/// Needs `CAP_NET_RAW`. It receives nothing until it is bound. Keep it: closing one takes milliseconds.
pub fn open() -> io::Result<OwnedFd> {
    Ok(socket(AddressFamily::Packet, SockType::Datagram, FLAGS, None)?)
}

pub fn bind(socket: &OwnedFd, link: u32) -> io::Result<()> {
    let address = Destination::new(link, &[]);
    // SAFETY: the pointer is to a live value of the given size, which the call only reads.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) })?;
    Ok(())
}

pub fn send(socket: &OwnedFd, link: u32, to: &[u8], packet: &[u8]) -> io::Result<()> {
    let to = Destination::new(link, to);
    let (descriptor, size) = (socket.as_raw_fd(), size_of_val(&to) as _);
    // SAFETY: both pointers are to live values of the given sizes, which the call only reads.
    let sent =
        unsafe { libc::sendto(descriptor, packet.as_ptr().cast(), packet.len(), 0, (&raw const to).cast(), size) };
    Errno::result(sent)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infiniband_has_type_32_and_addresses_of_20_bytes() {
        let own = "80000048fe800000000000000002c90300a1b2c3";
        let hardware =
            Hardware { kind: libc::ARPHRD_INFINIBAND, address: hex::decode(own).unwrap(), broadcast: vec![] };
        let ip = Ipv4Addr::new(192, 0, 2, 100);
        let request = format!("0020080014040001{own}c0000264{}c0000264", "00".repeat(20));
        assert_eq!(hex::encode(packet(&hardware, REQUEST, ip, ip)), request);
        assert_eq!(
            hex::encode(packet(&hardware, REPLY, ip, ip)),
            format!("0020080014040002{own}c0000264{own}c0000264")
        );
        assert_eq!(std::mem::offset_of!(Destination, address), std::mem::offset_of!(libc::sockaddr_ll, sll_addr));
        assert_eq!(Destination::new(1, &hardware.address).address[..20], hardware.address);
    }

    #[test]
    fn a_packet_that_is_cut_short_has_no_sender() {
        let whole = hex::decode("0001080006040002020000000001c0000201").unwrap();
        assert_eq!(sender(&whole), Some((Ipv4Addr::new(192, 0, 2, 1), [2, 0, 0, 0, 0, 1])));
        assert!((0..whole.len()).all(|length| sender(&whole[..length]).is_none()));
    }
}
