//! This host's place on a floating IP's Ethernet link.

use crate::address::{Assigned, FloatingIp, Interfaces, Link, Prober, Question};
use std::io;
use std::net::IpAddr;

#[derive(Clone, Copy)]
pub struct Port<'a> {
    pub floating: &'a FloatingIp,
    pub link: &'a Link,
    pub own: Option<&'a Assigned>,
}

impl<'a> Port<'a> {
    pub fn find(interfaces: &'a Interfaces, floating: &'a FloatingIp, all: &[IpAddr]) -> Option<Port<'a>> {
        let link = interfaces.link(&floating.interface).filter(|link| link.mac().is_some())?;
        Some(Port { floating, link, own: interfaces.own_beside(link, floating.ip, all) })
    }

    pub fn open(&self) -> io::Result<Prober> {
        Prober::open(self.link, self.floating.ip.is_ipv4())
    }

    pub fn ask(&self, prober: &Prober, questions: Vec<Question>) {
        let Some(hardware) = &self.link.hardware else { return };
        for question in questions {
            prober.ask(hardware, self.own.map(|own| own.ip), question);
        }
    }
}
