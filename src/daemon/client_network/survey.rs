//! Whom this node asks on one floating IP's network, and what it tells the others of that.

use super::asking::Asking;
use super::attempt::{Depth, Question};
use crate::address::{FloatingIp, Interfaces, Link, router_on};
use crate::daemon::reactor::Reactor;
use crate::node::{Answer, Election, NodeId, Peer, Reach};
use crate::tickle::Lists;
use crate::time::Time;
use std::net::{IpAddr, Ipv6Addr};

/// They are the next in the member list, so each member is asked by as many.
const MAX_MEMBERS_ASKED: usize = 3;
const MAX_OUTSIDERS_ASKED: usize = 4;
const MAX_CONNECTIONS_SEARCHED: usize = 4096;
/// A chunkserver's firewall lets it through, and any other host's refusal is as good.
const OUTSIDERS_PORT: u16 = 9422;
/// An older server may fill a long answer with what was in its memory.
const ANSWERS_WITH_ZEROS: [u16; 3] = [5, 8, 0];

/// All that a survey goes by.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub election: &'a Election,
    pub interfaces: &'a Interfaces,
    pub connections: &'a Lists,
    pub client_port: u16,
    pub floating_ips: &'a [IpAddr],
}

pub struct Survey {
    /// The floating IP's place among this node's, which is the same on the others.
    network: usize,
    floating: FloatingIp,
    asking: Asking,
    /// The last that was asked at the floating IP.
    master: Option<NodeId>,
    at_floating_ip: AtFloatingIp,
}

/// A fault that shows only at the floating IP may be the network's, and would then follow the master from node to node.
/// So it is held against a master only if that one has answered there, or the one before it did to the end.
#[derive(Default)]
struct AtFloatingIp {
    master: Option<NodeId>,
    answers: bool,
    should_answer: bool,
}

impl AtFloatingIp {
    fn follow(&mut self, master: NodeId, answers: bool) {
        if self.master.replace(master) != Some(master) {
            self.should_answer = self.answers;
        }
        self.answers = answers;
        self.should_answer |= answers;
    }
}

impl Survey {
    pub fn new(network: usize, floating: FloatingIp) -> Survey {
        Survey { network, floating, asking: Asking::default(), master: None, at_floating_ip: AtFloatingIp::default() }
    }

    /// Returns what to tell the others, and when to call again.
    pub fn advance(&mut self, reactor: &Reactor, now: Time, scene: Scene) -> (Reach, Time) {
        let Some(link) = scene.interfaces.link(&self.floating.interface) else {
            return (Reach::default(), Time::NEVER);
        };
        self.asking.read();
        let mut reach = Reach { address: self.own_address(scene, link), ..Reach::default() };
        let at_home = |peer: &Peer| Some((peer.id(), question(scene, link, peer, self.address_of(scene, peer)?)));
        let at_home: Vec<_> = members_to_ask(scene.election).filter_map(at_home).collect();
        let mut members = at_home.clone();
        let floating = self.ask_master(scene, link, &mut members, &mut reach);

        let is_alone = !members.is_empty() && members.iter().all(|(_, question)| self.asking.is_silent(question));
        let outsiders = if is_alone { self.outsiders(scene, link) } else { Vec::new() };
        // The master is asked at home too, since that answer is needed the moment that it steps down.
        let questions = at_home.iter().map(|(_, question)| question).chain(&floating).chain(&outsiders);
        let next_round = self.asking.ask(reactor, now, &questions.collect::<Vec<_>>());

        let answered = |(node, question): &(NodeId, Question)| Some((*node, self.asking.answer_to(question)?));
        reach.answers = members.iter().filter_map(answered).collect();
        reach.outsider_answers =
            outsiders.iter().any(|question| self.asking.answer_to(question) > Some(Answer::Nothing));
        (reach, next_round)
    }

    /// Returns the question for the floating IP. Once its answer counts, it takes the master's place in `members`.
    fn ask_master(
        &mut self,
        scene: Scene,
        link: &Link,
        members: &mut [(NodeId, Question)],
        reach: &mut Reach,
    ) -> Option<Question> {
        let master = scene.election.open_master()?;
        // What the last master answered there says nothing of this one.
        if self.master.replace(master) != Some(master) {
            self.asking.forget(self.floating.ip);
        }
        let asked = members.iter_mut().find(|(node, _)| *node == master);
        // Without an address of its own on the link, this host can't ask the floating IP there.
        let can_ask = asked.is_some() && reach.address.is_some_and(|own| !is_link_local(own));
        let peer = scene.election.peers.get(master).filter(|_| can_ask);
        let floating = peer.map(|peer| question(scene, link, peer, self.floating.ip));
        let answer = floating.as_ref().and_then(|question| self.asking.answer_to(question));
        reach.master = (floating.is_none() || answer.is_some()).then_some(master);
        reach.floating_ip_answers = answer == Some(Answer::Whole);

        let is_answered = |reach: &Reach| reach.master == Some(master) && reach.floating_ip_answers;
        // A master that is handing over is silent on purpose.
        if !scene.election.role.knows_of_handover() {
            self.at_floating_ip
                .follow(master, is_answered(reach) || scene.election.reach_of_peers(self.network).any(is_answered));
        }
        if let (Some((_, asked)), Some(floating), Some(_)) = (asked, &floating, answer)
            && self.at_floating_ip.should_answer
        {
            *asked = floating.clone();
        }
        floating
    }

    /// Any link has a link-local IPv6 address, which will do. A floating IP on `lo` or a tunnel is reached by way of the host's listed address.
    fn own_address(&self, scene: Scene, link: &Link) -> Option<IpAddr> {
        if link.hardware.is_none() {
            return Some(scene.election.me().ip());
        }
        let beside = |ip| scene.interfaces.own_beside(link, ip, scene.floating_ips).map(|own| own.ip);
        let any_ipv6 = || scene.interfaces.own_on(link, Ipv6Addr::UNSPECIFIED.into(), &[]).map(|own| own.ip);
        beside(self.floating.ip).or_else(|| any_ipv6().find(|&ip| is_link_local(ip)))
    }

    /// Nothing can be learned from a member on this same host.
    fn address_of(&self, scene: Scene, peer: &Peer) -> Option<IpAddr> {
        peer.config()?.reach.get(self.network)?.address.filter(|&ip| !scene.interfaces.is_local(ip))
    }

    /// The hosts that can tell which of two members has lost the network: the router, members whose daemon is silent,
    /// and the floating IP's peers, of which the chunkservers come first.
    fn outsiders(&self, scene: Scene, link: &Link) -> Vec<Question> {
        let Scene { election, interfaces, .. } = scene;
        let unheard = election.peers.iter().filter(|peer| !election.is_reachable(peer));
        let is_member =
            |ip| election.peers.iter().any(|peer| peer.id().ip() == ip || self.address_of(scene, peer) == Some(ip));
        let peers = |of_clients: bool| {
            let all = scene.connections.all().take(MAX_CONNECTIONS_SEARCHED);
            let ours = all.filter(move |one| {
                one.floating.0 == self.floating.ip && (one.floating.1 == scene.client_port) == of_clients
            });
            ours.map(|one| one.peer.0).filter(move |&ip| !is_member(ip) && !interfaces.is_local(ip))
        };
        let known = router_on(link, self.floating.ip.is_ipv4())
            .into_iter()
            .chain(unheard.filter_map(|peer| self.address_of(scene, peer)));
        let mut questions = Vec::new();
        for ip in known.chain(peers(false)).chain(peers(true)) {
            let link = link.hardware.is_some().then(|| link.name.clone());
            let question = Question { to: (ip, OUTSIDERS_PORT).into(), depth: Depth::Knock, link };
            if questions.len() == MAX_OUTSIDERS_ASKED {
                break;
            } else if !questions.contains(&question) {
                questions.push(question);
            }
        }
        questions
    }
}

/// Only those that are heard, so that no complaint is waiting for a member when it comes back.
fn members_to_ask(election: &Election) -> impl Iterator<Item = &Peer> {
    let place = election.membership.index_of(election.me()).unwrap_or(0);
    let ring = election.peers.iter().skip(place).chain(election.peers.iter().take(place));
    let can_be_asked =
        |peer: &&Peer| election.is_reachable(peer) && peer.config().is_some_and(|it| !it.reach.is_empty());
    ring.filter(can_be_asked).take(MAX_MEMBERS_ASKED)
}

/// Only a LeilFS server tells its release, and it speaks only IPv4.
fn question(scene: Scene, link: &Link, peer: &Peer, ip: IpAddr) -> Question {
    let can_answer = ip.is_ipv4() && peer.state().is_some_and(|state| state.server.state.answers());
    let depth = match peer.config().and_then(|config| config.server_software).filter(|_| can_answer) {
        None => Depth::Knock,
        Some(release) if release < ANSWERS_WITH_ZEROS => Depth::Ping,
        Some(_) => Depth::LongPing,
    };
    Question { to: (ip, scene.client_port).into(), depth, link: is_link_local(ip).then(|| link.name.clone()) }
}

fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_at_the_floating_ip_does_not_follow_the_master_from_node_to_node() {
        let steps = [
            (1, false, false),
            (2, true, true),
            (2, false, true),
            (3, false, false),
            (3, true, true),
            (1, false, true),
        ];
        let mut at_floating_ip = AtFloatingIp::default();
        for (master, answers, should_answer) in steps {
            at_floating_ip.follow(([192, 0, 2, master], 9427).into(), answers);
            assert_eq!(at_floating_ip.should_answer, should_answer, "{master}, {answers}");
        }
    }
}
