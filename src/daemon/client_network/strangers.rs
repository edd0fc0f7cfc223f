//! Looking for a host outside the cluster that has a floating IP.
//!
//! Only the holder asks. On any other node a stranger's answer would replace the master in the neighbour cache.

use super::port::Port;
use super::reach::Member;
use crate::address::{Claimants, Interfaces, Mac, Prober};
use crate::node::Stranger;
use crate::time::{Time, ms};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

const PERIOD: Duration = ms(2000);
const UNSETTLED_PERIOD: Duration = ms(250);

pub struct Strangers {
    floating: IpAddr,
    prober: Option<Prober>,
    claimants: Claimants,
    /// `None` while this node doesn't ask.
    next_round: Option<Time>,
}

impl Strangers {
    pub fn of(floating: IpAddr) -> Strangers {
        Strangers { floating, prober: None, claimants: Claimants::of(floating), next_round: None }
    }

    pub fn next_round(&self) -> Option<Time> {
        self.next_round
    }

    pub fn first(&self) -> Option<Stranger> {
        self.claimants.strangers().next().map(|mac| Stranger { ip: self.floating, mac: mac.0 })
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.claimants.strangers().map(|mac| self.claimants.warning(mac))
    }

    /// `port` is `None` unless this node holds the address.
    pub fn advance(
        &mut self,
        now: Time,
        port: Option<Port>,
        members: &[Member],
        interfaces: &Interfaces,
    ) -> io::Result<()> {
        let Some(port) = port else {
            self.claimants = Claimants::of(self.floating);
            self.next_round = None;
            return Ok(());
        };
        if Some(now) < self.next_round {
            return Ok(());
        }
        let was_asking = self.next_round.take().is_some();
        let prober = match &mut self.prober {
            Some(prober) if prober.is_on(port.link) => prober,
            other => other.insert(port.open()?),
        };
        let mut answers = prober.answers();
        // Those from before this hold are the last master's.
        answers.retain(|_| was_asking);
        let ips: Vec<_> = members.iter().map(|member| member.id.ip()).collect();
        let links = || members.iter().filter_map(|member| member.link);
        let is_known = |mac: Mac| interfaces.has_mac(mac) || links().any(|link| link.mac == mac.0);
        let before: Vec<_> = self.claimants.strangers().collect();
        port.ask(prober, self.claimants.round(&answers, &ips, is_known));
        let after: Vec<_> = self.claimants.strangers().collect();
        for &mac in after.iter().filter(|mac| !before.contains(mac)) {
            log::warn!("{}", self.claimants.warning(mac));
        }
        for mac in before.iter().filter(|mac| !after.contains(mac)) {
            log::info!("the host with the MAC address {mac} no longer answers for the floating IP {}", self.floating);
        }
        self.next_round =
            Some(now + if was_asking && self.claimants.are_settled() { PERIOD } else { UNSETTLED_PERIOD });
        Ok(())
    }
}
