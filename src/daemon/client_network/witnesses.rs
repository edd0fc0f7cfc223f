//! The hosts outside the cluster that can tell which of two members has lost the network.

use super::port::Port;
use crate::address::Neighbours;
use crate::tickle::Lists;
use crate::time::{Time, ms};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

const MAX_OF_A_KIND: usize = 8;
const MAX_CONNECTIONS_SEARCHED: usize = 1024;
const LIFETIME: Duration = ms(2000);
/// Reserved for documentation, so only a default route leads there. Nothing is sent to them.
const FAR_AWAY: (Ipv4Addr, Ipv6Addr) = (Ipv4Addr::new(203, 0, 113, 1), Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1));

#[derive(Default)]
pub struct Witnesses {
    /// The routers and the floating IP's clients, which every member knows alike.
    pub common: Vec<IpAddr>,
    /// From this host's own neighbour cache.
    pub neighbours: Vec<IpAddr>,
    fresh_until: Time,
}

impl Witnesses {
    /// Earlier ones stay while there is room, since the kernel and the master forget hosts that can't be reached.
    pub(super) fn refresh(&mut self, now: Time, port: Port, lists: &Lists, is_member: impl Fn(IpAddr) -> bool) {
        if now < self.fresh_until {
            return;
        }
        self.fresh_until = now + LIFETIME;
        let floating = port.floating;
        let kernel = Neighbours::on(port.link.index, floating.ip.is_ipv4());
        let is_other = |ip: &IpAddr| !is_member(*ip) && *ip != floating.ip && port.own.is_none_or(|own| own.ip != *ip);
        let is_on_link = |ip| floating.covers(ip) || port.own.is_some_and(|own| own.covers(ip));
        let connections = lists.all().take(MAX_CONNECTIONS_SEARCHED).filter(|one| one.floating.0 == floating.ip);
        let clients = first_few(connections.map(|connection| connection.peer.0).filter(is_other));
        let far_away = if floating.ip.is_ipv4() { IpAddr::from(FAR_AWAY.0) } else { FAR_AWAY.1.into() };
        let next_hops =
            clients.into_iter().filter_map(|ip| if is_on_link(ip) { Some(ip) } else { kernel.router_to(ip) });
        let common = kernel.router_to(far_away).into_iter().chain(next_hops);
        self.common = first_few(common.chain(self.common.iter().copied()).filter(is_other));
        let neighbours = kernel.known().unwrap_or_default().into_iter().chain(self.neighbours.iter().copied());
        self.neighbours = first_few(neighbours.filter(is_other).filter(|ip| !self.common.contains(ip)));
    }

    /// Call while none are needed.
    pub fn expire(&mut self, now: Time) {
        if now >= self.fresh_until {
            *self = Witnesses::default();
        }
    }
}

fn first_few(all: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
    let mut few = Vec::new();
    for ip in all {
        if few.len() == MAX_OF_A_KIND {
            break;
        } else if !few.contains(&ip) {
            few.push(ip);
        }
    }
    few
}
