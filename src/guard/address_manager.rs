//! The guard's work on the floating IPs: watching, renewing, announcing and removing them.

use super::config::GuardConfig;
use super::policy::Present;
use crate::address::{Addresses, Announcer, Change, End, Interfaces, Monitor, destroy_connections};
use crate::time::{Time, ms};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

const RENEWAL_PERIOD: Duration = ms(500);
/// Announcements start close together, in case the first are lost, and never stop, in case a
/// resumed former holder has answered for the address.
const FIRST_ANNOUNCEMENT_GAP: Duration = ms(25);
const LONGEST_ANNOUNCEMENT_GAP: Duration = ms(4000);

pub struct AddressManager<'a> {
    config: &'a GuardConfig,
    pub monitor: Monitor,
    addresses: Addresses,
    interfaces: Interfaces,
    announcer: Announcer,
    present: usize,
    next_renewal: Time,
    next_announcement: Time,
    announcement_gap: Duration,
    /// Each missing permission is mentioned once.
    warned: Vec<&'static str>,
}

impl<'a> AddressManager<'a> {
    pub fn new(config: &'a GuardConfig) -> io::Result<AddressManager<'a>> {
        let mut manager = AddressManager {
            config,
            monitor: Monitor::open()?,
            addresses: Addresses::open(&config.addresses)?,
            interfaces: Interfaces::read()?,
            announcer: Announcer::default(),
            present: 0,
            next_renewal: Time::ZERO,
            next_announcement: Time::ZERO,
            announcement_gap: FIRST_ANNOUNCEMENT_GAP,
            warned: Vec::new(),
        };
        manager.follow_interfaces();
        Ok(manager)
    }

    /// Catches up with the kernel, if anything has changed.
    pub fn refresh(&mut self) {
        if self.config.addresses.is_empty() {
            return;
        }
        let changes = self.monitor.changes(Some(self.addresses.port()));
        if changes.is_empty() {
            return;
        }
        self.reread();
        let mut holders = self.ips().flat_map(|ip| self.interfaces.holders(ip));
        let link_changed = holders.any(|(link, _)| changes.contains(&Change::Link(link.index)));
        drop(holders);
        if link_changed || changes.contains(&Change::Unknown) {
            self.announce_afresh();
        }
    }

    fn announce_afresh(&mut self) {
        self.next_announcement = Time::ZERO;
        self.announcement_gap = FIRST_ANNOUNCEMENT_GAP;
    }

    fn reread(&mut self) {
        match Interfaces::read() {
            Ok(interfaces) => self.interfaces = interfaces,
            Err(error) => log::warn!("uraft-guard: cannot list the interfaces: {error}"),
        }
        self.follow_interfaces();
    }

    fn follow_interfaces(&mut self) {
        let followed = self.addresses.follow(&self.interfaces);
        self.warn_once("cannot turn on promote_secondaries, so other addresses may go with the floating IP", followed);
        self.count_present();
    }

    fn count_present(&mut self) {
        let present = self.ips().filter(|&ip| self.interfaces.has(ip)).count();
        if present > self.present {
            self.next_renewal = Time::ZERO;
            self.announce_afresh();
        }
        self.present = present;
    }

    fn ips(&self) -> impl Iterator<Item = IpAddr> + use<'a> {
        self.config.addresses.iter().map(|address| address.ip)
    }

    pub fn present(&self) -> Present {
        match self.present {
            0 => Present::None,
            count if count == self.config.addresses.len() => Present::All,
            _ => Present::Some,
        }
    }

    pub fn has_carrier(&self) -> bool {
        let up = |interface| self.interfaces.link(interface).is_some_and(|link| link.has_carrier);
        !self.config.unresolved && self.config.addresses.iter().all(|address| up(&address.interface))
    }

    /// Call only while the lease holds. Returns when to call again.
    pub fn maintain(&mut self, now: Time) -> Time {
        if self.config.addresses.is_empty() {
            return Time::NEVER;
        }
        let refitted = self.refit();
        self.warn_once("cannot keep the floating IP from being the source of the host's own traffic", refitted);
        if now >= self.next_renewal {
            let renewed = self.renew();
            self.warn_once(
                "cannot give the floating IP a lifetime, so it would outlast a killed daemon and uraft-guard",
                renewed,
            );
            self.next_renewal = now + RENEWAL_PERIOD;
        }
        if now >= self.next_announcement {
            let announced = self.announce();
            self.warn_once("cannot announce the floating IP", announced);
            self.next_announcement = now + self.announcement_gap;
            self.announcement_gap = (self.announcement_gap * 2).min(LONGEST_ANNOUNCEMENT_GAP);
        }
        self.next_renewal.min(self.next_announcement)
    }

    /// One that fails doesn't stop the rest.
    fn announce(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        for ip in self.ips() {
            for (link, address) in self.interfaces.holders(ip) {
                result = result.and(self.announcer.announce(link, address.ip));
            }
        }
        result
    }

    fn renew(&mut self) -> io::Result<()> {
        // With no helper there is nobody else to add it, and no server to wait for.
        if self.config.helper.is_none() && self.present < self.config.addresses.len() {
            for address in self.config.addresses.iter().filter(|address| !self.interfaces.has(address.ip)) {
                self.addresses.add(&self.interfaces, address, true)?;
            }
            self.reread();
        }
        self.addresses.renew(&self.interfaces)
    }

    fn refit(&mut self) -> io::Result<()> {
        for _ in self.ips() {
            let Some(new) = self.addresses.refit(&self.interfaces)? else { break };
            log::info!(
                "uraft-guard: the floating IP is now {}/{}, so that the host keeps its routes",
                new.ip,
                new.prefix
            );
            self.reread();
        }
        Ok(())
    }

    pub fn remove(&mut self) -> io::Result<()> {
        self.refresh();
        let removed = self.addresses.remove(&self.interfaces);
        self.reread();
        removed
    }

    pub fn close_connections(&mut self, end: End) {
        if !self.config.addresses.is_empty() && !self.config.shared_stack {
            let closed = destroy_connections(&self.ips().collect::<Vec<_>>(), end);
            self.warn_once("cannot close dead connections, so shadows will be slow to rejoin", closed);
        }
    }

    fn warn_once(&mut self, consequence: &'static str, result: io::Result<()>) {
        if let Err(error) = result
            && !self.warned.contains(&consequence)
        {
            self.warned.push(consequence);
            log::warn!("uraft-guard: {consequence}: {error}");
        }
    }
}

/// The fence of an owner that has no guard. Returns whether it is certain: the kernel shows none of the
/// addresses now, and either showed all of them just before or the caller says that `kernel_sees_all`.
pub fn remove_addresses(config: &GuardConfig, kernel_sees_all: bool) -> io::Result<bool> {
    let mut manager = AddressManager::new(config)?;
    let were_here = kernel_sees_all || manager.present() == Present::All;
    manager.remove()?;
    Ok(were_here && manager.present() == Present::None)
}
