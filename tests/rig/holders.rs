//! Who holds the floating IP, from the kernel's own notifications.
//!
//! One socket hears every host's namespace, so the order of its messages is the order of events.

use super::lan::host_of_link;
use netlink_packet_core::NetlinkBuffer;
use nix::libc;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub holding: Vec<usize>,
    /// Each host that gained the address, in order.
    pub gains: Vec<usize>,
    pub gained_at: Vec<Instant>,
    pub overlaps: usize,
    pub overlap_time: Duration,
    pub last_change: Option<Instant>,
    /// Each gain, loss and power cut, with a time like those in the daemons' logs.
    pub events: Vec<String>,
    /// Each link and prefix length with which the address is assigned. A host may have several.
    assigned: Vec<(u32, u8)>,
    /// A host that is off, but whose address the rig has yet to remove.
    dead: Option<usize>,
}

#[derive(Clone)]
pub struct Holders {
    floating: IpAddr,
    socket: Arc<netlink_sys::Socket>,
    record: Arc<Mutex<Record>>,
}

impl Holders {
    pub fn watch(floating: IpAddr) -> Holders {
        let mut socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_ROUTE).unwrap();
        socket.bind_auto().unwrap();
        socket.set_listen_all_namespaces(true).unwrap();
        socket.set_rx_buf_sz(4 << 20).unwrap();
        socket
            .add_membership(if floating.is_ipv4() { libc::RTNLGRP_IPV4_IFADDR } else { libc::RTNLGRP_IPV6_IFADDR })
            .unwrap();
        let holders = Holders { floating, socket: Arc::new(socket), record: Arc::default() };
        let reader = holders.clone();
        // Reading at once gives each event its time.
        std::thread::spawn(move || {
            loop {
                leil_uraft::sys::wait_readable(&[reader.socket.as_fd()], leil_uraft::time::Time::NEVER);
                reader.record();
            }
        });
        holders
    }

    /// A host is silent from the start of `power_off`, but a busy machine may take longer than an election to clear it.
    pub fn discounting(&self, host: usize, power_off: impl FnOnce()) {
        let set_dead = |dead, event| {
            self.record();
            let mut record = self.record.lock().unwrap();
            record.dead = dead;
            record.tell(host, event);
        };
        set_dead(Some(host), "is being switched off");
        power_off();
        set_dead(None, "is off");
    }

    /// With all that has happened until now, however far behind the thread is.
    pub fn record(&self) -> Record {
        let mut record = self.record.lock().unwrap();
        let mut buffer = [0; 8192];
        loop {
            match self.socket.recv(&mut &mut buffer[..], libc::MSG_DONTWAIT) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return record.clone(),
                // A lost notification poisons the lock, and so fails the test.
                received => record.note(self.floating, &NetlinkBuffer::new(&buffer[..received.unwrap()])),
            }
        }
    }
}

impl Record {
    fn living_holders(&self) -> usize {
        self.holding.iter().filter(|&&host| Some(host) != self.dead).count()
    }

    fn tell(&mut self, host: usize, event: &str) {
        self.events.push(format!("{} host {host} {event}", humantime::format_rfc3339_millis(SystemTime::now())));
    }

    fn note(&mut self, floating: IpAddr, message: &NetlinkBuffer<&[u8]>) {
        // An ifaddrmsg of 8 bytes, and then IFA_ADDRESS as the first attribute.
        let payload = message.payload();
        let is_floating = match floating {
            IpAddr::V4(ip) => payload[12..].starts_with(&ip.octets()),
            IpAddr::V6(ip) => payload[12..].starts_with(&ip.octets()),
        };
        let place = (u32::from_ne_bytes(payload[4..8].try_into().unwrap()), payload[1]);
        let Some(host) = host_of_link(place.0).filter(|_| is_floating) else { return };
        self.assigned.retain(|&known| known != place);
        self.assigned.extend((message.message_type() == libc::RTM_NEWADDR).then_some(place));
        let added = self.assigned.iter().any(|&(link, _)| host_of_link(link) == Some(host));
        if added == self.holding.contains(&host) {
            return;
        }
        if let Some(since) = self.last_change.replace(Instant::now())
            && self.living_holders() > 1
        {
            self.overlap_time += since.elapsed();
        }
        self.tell(host, if added { "has the address" } else { "no longer has it" });
        self.holding.retain(|&holder| holder != host);
        if added {
            self.overlaps += usize::from(self.living_holders() > 0);
            self.holding.push(host);
            self.gains.push(host);
            self.gained_at.push(Instant::now());
        }
    }
}
