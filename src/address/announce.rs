//! Telling the neighbours where an address now is.

use super::interfaces::Link;
use super::{arp, ndp};
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

#[derive(Default)]
pub struct Announcer(Option<OwnedFd>);

impl Announcer {
    /// Needs `CAP_NET_RAW`.
    pub fn announce(&mut self, link: &Link, ip: IpAddr) -> io::Result<()> {
        let Some(hardware) = &link.hardware else { return Ok(()) };
        if !hardware.is_supported() {
            let text = format!("{} has neither an Ethernet nor an InfiniBand address", link.name);
            return Err(io::Error::new(io::ErrorKind::Unsupported, text));
        }
        let ip = match ip {
            IpAddr::V4(ip) => ip,
            IpAddr::V6(ip) => return ndp::advertise(&ndp::open()?, link.index, hardware, ip),
        };
        let socket = match &mut self.0 {
            Some(socket) => socket,
            none => none.insert(arp::open()?),
        };
        // RFC 5227 asks for the request, but some routers learn only from replies.
        for operation in [arp::REQUEST, arp::REPLY] {
            arp::send(socket, link.index, &hardware.broadcast, &arp::packet(hardware, operation, ip, ip))?;
        }
        Ok(())
    }
}
