//! A link's `promote_secondaries`. While it is off, deleting a primary IPv4 address, or its expiry,
//! deletes the others of its subnet too. It is set by netlink, because a sandbox makes `/proc/sys` read-only.

use super::netlink::{Netlink, attribute};
use netlink_packet_core::{DefaultNla, Emitable};
use netlink_packet_route::link::LinkHeader;
use nix::libc;
use std::io;

const AF_INET: u16 = libc::AF_INET as u16;
const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_PROMOTE_SECONDARIES: u16 = 20;

/// The kernel reports a link's settings as an array, from number 1 on.
pub fn are_promoted(link_attributes: &[u8]) -> bool {
    let path = [libc::IFLA_AF_SPEC, AF_INET, IFLA_INET_CONF];
    let settings = path.into_iter().try_fold(link_attributes, attribute).unwrap_or_default();
    settings.chunks(4).nth(usize::from(IPV4_DEVCONF_PROMOTE_SECONDARIES) - 1).is_some_and(|value| value != [0; 4])
}

pub fn set_promoted(netlink: &mut Netlink, link: u32, on: bool) -> io::Result<()> {
    let mut value = u32::from(on).to_ne_bytes().to_vec();
    for kind in [IPV4_DEVCONF_PROMOTE_SECONDARIES, IFLA_INET_CONF, AF_INET] {
        let outer = DefaultNla::new(kind, value);
        value = vec![0; outer.buffer_len()];
        outer.emit(&mut value);
    }
    let request =
        SetLink(LinkHeader { index: link, ..LinkHeader::default() }, DefaultNla::new(libc::IFLA_AF_SPEC, value));
    netlink.request(libc::RTM_SETLINK, 0, &request, |_| ())
}

/// The crate's own message would bring in the code for every attribute that a link can have, some 90 KiB.
struct SetLink(LinkHeader, DefaultNla);

impl Emitable for SetLink {
    fn buffer_len(&self) -> usize {
        self.0.buffer_len() + self.1.buffer_len()
    }

    fn emit(&self, buffer: &mut [u8]) {
        self.0.emit(buffer);
        self.1.emit(&mut buffer[self.0.buffer_len()..]);
    }
}
