//! Probing the floating IPs' links: who answers this node there, and whether a stranger has its address.
//!
//! A timer drives it all. Each round reads the answers to the round before, so no packet wakes the daemon, and a
//! stall of the daemon is not taken for silence.

mod port;
mod reach;
mod strangers;
mod witnesses;

pub use reach::Member;

use super::children::guard_supervisor::GuardSupervisor;
use super::reactor::Reactor;
use super::timers::Timer;
use crate::address::{Change, Claimants, FloatingIp, Interfaces, Mac, Monitor, Prober};
use crate::node::{ClientLink, Finding, NodeId, Reach, Stranger};
use crate::sys;
use crate::tickle::Lists;
use crate::time::{Time, ms};
use port::Port;
use reach::Survey;
use std::io;
use std::time::Duration;
use strangers::Strangers;
use witnesses::Witnesses;

const IDLE_PERIOD: Duration = ms(2000);

#[derive(Default)]
pub struct ClientNetwork {
    monitor: Option<Monitor>,
    interfaces: Interfaces,
    /// `interfaces` is up to date with all that has been read from `monitor`.
    is_current: bool,
    floating: Vec<FloatingIp>,
    /// One for each of `floating`.
    strangers: Vec<Strangers>,
    surveyor: Option<Surveyor>,
    /// What the node was last told.
    told: (Option<ClientLink>, Option<Reach>),
    told_stranger: Option<Stranger>,
    has_warned: bool,
}

struct Surveyor {
    prober: Prober,
    survey: Survey,
    witnesses: Witnesses,
    next_round: Time,
}

impl Surveyor {
    fn advance(&mut self, now: Time, port: Port, members: &[Member], lists: &Lists) {
        if now < self.next_round {
            return;
        }
        self.survey
            .set_members(members.iter().copied(), port.own.is_some(), |ip| port.own.is_some_and(|own| own.covers(ip)));
        self.survey.take_answers(now, &self.prober.answers(), &self.witnesses);
        if self.survey.needs_witnesses() {
            self.witnesses.refresh(now, port, lists, |ip| self.survey.is_member(ip));
        } else {
            self.witnesses.expire(now);
        }
        port.ask(&self.prober, self.survey.questions(&self.witnesses));
        self.next_round = now + self.survey.period();
    }
}

impl ClientNetwork {
    /// Of the strangers that this node has found, or else the master.
    pub fn warnings(&self, masters: Option<Stranger>) -> impl Iterator<Item = String> {
        let told = masters.map(|stranger| Claimants::of(stranger.ip).warning(Mac(stranger.mac)));
        self.strangers.iter().flat_map(Strangers::warnings).chain(told)
    }

    fn follow_interfaces(&mut self, floating: &[FloatingIp]) -> io::Result<()> {
        if self.floating != floating {
            self.floating = floating.to_vec();
            self.strangers = floating.iter().map(|address| Strangers::of(address.ip)).collect();
            self.surveyor = None;
        }
        if floating.is_empty() {
            return Ok(());
        }
        let monitor = match &mut self.monitor {
            Some(monitor) => monitor,
            none => none.insert(Monitor::open()?),
        };
        // The guard renews the floating IPs twice a second.
        let is_routine = |change: &Change| floating.iter().any(|address| *change == Change::Address(address.ip));
        self.is_current &= monitor.changes(None).iter().all(is_routine);
        if !self.is_current {
            self.interfaces = Interfaces::read()?;
            self.is_current = true;
        }
        Ok(())
    }

    /// Returns the link to publish. Heartbeats test their own link, so the first other one is surveyed.
    fn probe(
        &mut self,
        now: Time,
        me: NodeId,
        members: &[Member],
        lists: &Lists,
        holds: bool,
    ) -> io::Result<Option<ClientLink>> {
        let interfaces = &self.interfaces;
        let ips: Vec<_> = self.floating.iter().map(|address| address.ip).collect();
        let ports: Vec<_> = self.floating.iter().map(|address| Port::find(interfaces, address, &ips)).collect();
        for (strangers, port) in self.strangers.iter_mut().zip(&ports) {
            strangers.advance(now, port.filter(|_| holds), members, interfaces)?;
        }
        let has_heartbeats = |port: &Port| interfaces.holders(me.ip()).any(|(link, _)| link.index == port.link.index);
        let surveyed = ports.iter().flatten().find(|port| !has_heartbeats(port));
        self.surveyor.take_if(|surveyor| surveyed.is_none_or(|port| !surveyor.prober.is_on(port.link)));
        if let Some(&port) = surveyed {
            let surveyor = match &mut self.surveyor {
                Some(surveyor) => surveyor,
                none => {
                    let (survey, witnesses) = Default::default();
                    none.insert(Surveyor { prober: port.open()?, survey, witnesses, next_round: now })
                }
            };
            surveyor.advance(now, port, members, lists);
        }
        let published = surveyed.or(ports.iter().flatten().next());
        Ok(published.and_then(|port| Some(ClientLink { mac: port.link.mac()?.0, address: port.own.map(|own| own.ip) })))
    }

    /// Takes a round, and returns what has changed.
    pub fn check(
        &mut self,
        reactor: &mut Reactor,
        guard: &GuardSupervisor,
        me: NodeId,
        members: &[Member],
        lists: &Lists,
    ) -> Vec<Finding> {
        let now = sys::now();
        let holds = guard.held_addresses().is_some();
        let probed =
            self.follow_interfaces(guard.addresses()).and_then(|()| self.probe(now, me, members, lists, holds));
        if let Err(error) = &probed
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!(
                "cannot probe the floating IP's network, which takes CAP_NET_RAW, so neither its failure nor another \
                 host with that address will be noticed: {error}"
            );
        }
        let surveyor = self.surveyor.as_ref().filter(|_| probed.is_ok());
        let found = (probed.unwrap_or(None), surveyor.and_then(|surveyor| surveyor.survey.verdict()));
        let rounds = self.strangers.iter().filter_map(Strangers::next_round).chain(surveyor.map(|s| s.next_round));
        reactor.timers.set(Timer::ClientNetwork, rounds.fold(now + IDLE_PERIOD, Time::min).max(now + ms(10)));
        let stranger = self.strangers.iter().find_map(Strangers::first);
        let mut findings = Vec::new();
        if std::mem::replace(&mut self.told_stranger, stranger) != stranger {
            findings.push(Finding::Stranger(stranger));
        }
        if std::mem::replace(&mut self.told, found) != found {
            findings.extend([Finding::ClientLink(found.0), Finding::Reach(found.1)]);
        }
        findings
    }
}
