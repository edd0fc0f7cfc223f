//! The floating IPs' networks: asking the other members there as a client would, and looking for a stranger that has
//! the address. `node/fitness/reach.rs` judges the answers.

mod asking;
mod attempt;
mod strangers;
mod survey;

use super::reactor::Reactor;
use super::resolved::ResolvedConfig;
use super::timers::Timer;
use crate::address::{Change, Claimants, FloatingIp, Interfaces, Mac, Monitor, has_raw_sockets};
use crate::config::DEFAULT_HELPER;
use crate::node::{ClientSide, Election, NodeId, Stranger};
use crate::sys;
use crate::tickle::Lists;
use crate::time::{Time, ms};
use std::io;
use std::time::Duration;
use strangers::Strangers;
use survey::{Scene, Survey};

const IDLE_PERIOD: Duration = ms(2000);

#[derive(Default)]
pub struct ClientNetwork {
    monitor: Option<Monitor>,
    interfaces: Interfaces,
    /// `interfaces` is up to date with all that has been read from `monitor`.
    is_current: bool,
    floating: Vec<FloatingIp>,
    /// One for each of `floating`.
    networks: Vec<(Survey, Strangers)>,
    has_raw_sockets: bool,
    /// The one that was last asked at the floating IPs.
    master: Option<NodeId>,
    has_warned: bool,
}

impl ClientNetwork {
    /// Of the strangers that this node has found, or else the master.
    pub fn warnings(&self, masters: Option<Stranger>) -> impl Iterator<Item = String> {
        let told = masters.map(|stranger| Claimants::of(stranger.ip).warning(Mac(stranger.mac)));
        self.networks.iter().flat_map(|(_, strangers)| strangers.warnings()).chain(told)
    }

    /// A new master is asked at once, since a move is not over until it has answered.
    pub fn follow_master(&mut self, reactor: &mut Reactor, master: Option<NodeId>) {
        if std::mem::replace(&mut self.master, master) != master {
            reactor.timers.set(Timer::ClientNetwork, Time::ZERO);
        }
    }

    /// Call when a connection is ready or the timer expires. `holds` is whether this node has the `floating` IPs.
    pub fn check(
        &mut self,
        reactor: &mut Reactor,
        election: &Election,
        resolved: &ResolvedConfig,
        (floating, holds): (&[FloatingIp], bool),
        connections: &Lists,
    ) -> ClientSide {
        let (now, settings) = (sys::now(), &resolved.config.settings);
        let mut outcome = self.follow_interfaces(floating);
        let floating_ips: Vec<_> = floating.iter().map(|address| address.ip).collect();
        let (interfaces, client_port) = (&self.interfaces, settings.local_master_matocl_port.get());
        let scene = Scene { election, interfaces, connections, client_port, floating_ips: &floating_ips };
        let mut found = ClientSide::default();
        let mut next_round = now + IDLE_PERIOD;
        for (survey, strangers) in &mut self.networks {
            let (reach, next_question) = survey.advance(reactor, now, scene);
            outcome = outcome.and(strangers.advance(now, scene, holds));
            found.reach.push(reach);
            found.stranger = found.stranger.or(strangers.first());
            next_round = next_round.min(next_question).min(strangers.next_round().unwrap_or(Time::NEVER));
        }
        reactor.timers.set(Timer::ClientNetwork, next_round);
        if let Err(error) = outcome
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!("cannot look for another host that has the floating IP, which takes CAP_NET_RAW: {error}");
        }
        // A site's helper may have its own way.
        let is_ours_to_announce =
            resolved.config.kind() == crate::node::Kind::Plain || settings.uraft_helper.0 == DEFAULT_HELPER;
        let has_neighbours =
            |address: &FloatingIp| interfaces.link(&address.interface).is_some_and(|link| link.hardware.is_some());
        found.cannot_announce = !self.has_raw_sockets && is_ours_to_announce && floating.iter().any(has_neighbours);
        found
    }

    fn follow_interfaces(&mut self, floating: &[FloatingIp]) -> io::Result<()> {
        if self.floating != floating {
            self.floating = floating.to_vec();
            let network = |(place, address): (usize, &FloatingIp)| {
                (Survey::new(place, address.clone()), Strangers::of(address.clone()))
            };
            self.networks = floating.iter().enumerate().map(network).collect();
            self.has_raw_sockets = has_raw_sockets();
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
}
