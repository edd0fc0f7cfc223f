//! Looking for a host outside the cluster that has a floating IP.
//!
//! Only the holder asks. On any other node a stranger's answer would replace the master in the neighbour cache.

use super::survey::Scene;
use crate::address::{Claimants, FloatingIp, Prober};
use crate::node::Stranger;
use crate::time::{Time, ms};
use std::io;
use std::time::Duration;

const PERIOD: Duration = ms(2000);
const UNSETTLED_PERIOD: Duration = ms(250);

pub struct Strangers {
    floating: FloatingIp,
    prober: Option<Prober>,
    claimants: Claimants,
    /// `None` while this node doesn't ask.
    next_round: Option<Time>,
}

impl Strangers {
    pub fn of(floating: FloatingIp) -> Strangers {
        Strangers { claimants: Claimants::of(floating.ip), floating, prober: None, next_round: None }
    }

    pub fn next_round(&self) -> Option<Time> {
        self.next_round
    }

    pub fn first(&self) -> Option<Stranger> {
        self.claimants.strangers().next().map(|mac| Stranger { ip: self.floating.ip, mac: mac.0 })
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.claimants.strangers().map(|mac| self.claimants.warning(mac))
    }

    pub fn advance(&mut self, now: Time, scene: Scene, holds_address: bool) -> io::Result<()> {
        let (ip, interfaces) = (self.floating.ip, scene.interfaces);
        let link = interfaces.link(&self.floating.interface).filter(|link| holds_address && link.mac().is_some());
        let Some((link, hardware)) = link.and_then(|link| Some((link, link.hardware.as_ref()?))) else {
            self.claimants = Claimants::of(ip);
            self.next_round = None;
            return Ok(());
        };
        if Some(now) < self.next_round {
            return Ok(());
        }
        let was_asking = self.next_round.take().is_some();
        let prober = match &mut self.prober {
            Some(prober) if prober.is_on(link) => prober,
            other => other.insert(Prober::open(link, ip.is_ipv4())?),
        };
        let mut answers = prober.answers();
        // Those from before this hold are the last master's.
        answers.retain(|_| was_asking);
        let mut members = Vec::new();
        for peer in scene.election.peers.iter() {
            let published =
                peer.config().into_iter().flat_map(|config| &config.reach).filter_map(|reach| reach.address);
            members.extend(published.chain([peer.id().ip()]));
        }
        members.dedup();
        let own = interfaces.own_beside(link, ip, scene.floating_ips).map(|own| own.ip);
        let before: Vec<_> = self.claimants.strangers().collect();
        for question in self.claimants.round(&answers, &members, |mac| interfaces.has_mac(mac)) {
            prober.ask(hardware, own, question);
        }
        let after: Vec<_> = self.claimants.strangers().collect();
        for &mac in after.iter().filter(|mac| !before.contains(mac)) {
            log::warn!("{}", self.claimants.warning(mac));
        }
        for mac in before.iter().filter(|mac| !after.contains(mac)) {
            log::info!("the host with the MAC address {mac} no longer answers for the floating IP {ip}");
        }
        self.next_round =
            Some(now + if was_asking && self.claimants.are_settled() { PERIOD } else { UNSETTLED_PERIOD });
        Ok(())
    }
}
