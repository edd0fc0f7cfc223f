//! What is wrong with this node, judged beside the others: a fault that all share is no reason to move.

use super::state::Election;
use crate::node::field::Field;
use crate::node::fitness::defect::{Defect, Defects, Disk};
use crate::node::fitness::obstacle::Obstacle;
use crate::node::fitness::reach::{Answer, Reach};
use crate::node::members::peers::Peer;
use crate::node::params::{Kind, NodeId};
use crate::node::recovery::Recovery;
use crate::node::rule::{Rule, UnlessOff};
use crate::node::status::ServerState;
use std::net::IpAddr;

impl Election {
    /// The defects that show at this instant. `Checks` damps them.
    pub(super) fn defects_found(&self) -> Defects {
        let (checks, service) = (&self.checks, &self.service);
        let of_reach: Defects = self.defects_of_reach().collect();
        let shows = |&defect: &Defect| match defect {
            Defect::Disk => service.server.disk.is_some_and(Disk::is_fault),
            Defect::ClientNetwork => of_reach.has(defect),
            Defect::ClientPort => of_reach.has(defect) && !self.server_is_excused(),
            Defect::Chunkservers => self.role.lease().is_some() && self.admitting.is_short_of_chunkservers(),
            Defect::Announcement => checks.client_side.cannot_announce,
            Defect::Replication => {
                let follows_a_master = self.role.as_follower().is_some() && self.has_master();
                service.server.state == ServerState::Disconnected && follows_a_master
            }
            Defect::HealthCheck => checks.check_message().is_some(),
            Defect::Settings => !self.mismatch(self.me()).vital.is_empty().unless_off(Rule::Settings, true),
            Defect::Job => checks.jobs.map_or_else(|| self.keeps_a_job_waiting(), |jobs| jobs.failing),
            Defect::Promotion => {
                service.obstacle == Some(Obstacle::BackingOff)
                    || service.fault.is_some_and(|fault| !fault.spares_the_server())
            }
        };
        Defect::ALL.into_iter().filter(shows).collect()
    }

    /// A group exists to run its command. A server is not moved for one.
    fn keeps_a_job_waiting(&self) -> bool {
        let waits = |peer: &Peer| self.is_reachable(peer) && peer.state().is_some_and(|state| state.has_jobs);
        self.params.kind == Kind::Plain && self.service.promoted && self.peers.iter().any(waits)
    }

    /// A server that is busy, loading or being stopped answers nobody, and has time limits of its own.
    fn server_is_excused(&self) -> bool {
        let is_stopping = self.role.operation().handover().is_some_and(|handover| handover.flush_method().is_some());
        self.service.server.state == ServerState::Silent || (is_stopping && !self.own.defects.has(Defect::ClientPort))
    }

    fn defects_of_reach(&self) -> impl Iterator<Item = Defect> {
        let networks = self.checks.client_side.reach.iter().enumerate();
        networks.filter_map(|(network, own)| own.defect(self.me(), self.reach_of_peers(network)))
    }

    pub fn reach_of_peers(&self, network: usize) -> impl Iterator<Item = &Reach> + Clone {
        let heard = self.peers.iter().filter(|peer| self.is_reachable(peer));
        heard.filter_map(move |peer| peer.config()?.reach.get(network))
    }

    /// The node that clients should get an answer from at the floating IP just now.
    pub fn open_master(&self) -> Option<NodeId> {
        let holds_clients = self.leaders_state()?.recovery == Some(Recovery::SkippingIds);
        self.leader().filter(|_| self.has_master() && !holds_clients)
    }

    /// The others have asked this master at the floating IPs, and find nothing wrong with it.
    pub(super) fn is_found_open(&self) -> bool {
        let me = self.me();
        let has_been_asked = |network| {
            let mut askers = self.reach_of_peers(network).filter(|peer| peer.answer_of(me).is_some());
            let was_answered = |peer: &Reach| peer.master == Some(me) && peer.answer_of(me) == Some(Answer::Whole);
            askers.clone().any(was_answered) || askers.all(|peer| peer.master == Some(me))
        };
        self.open_master() == Some(me)
            && (0..self.checks.client_side.reach.len()).all(has_been_asked)
            && self.defects_of_reach().next().is_none()
    }

    /// Clients can't reach this node, and one that they can reach is fit to lead. Its shadows are cut off
    /// with them, so unlike any other defect this one allows no handover without loss.
    pub(super) fn is_cut_off(&self, field: &Field) -> bool {
        let is_connected = |node| {
            let config = self.peers.get(node).and_then(Peer::config);
            config.is_some_and(|config| config.reach.iter().all(Reach::includes_anybody))
        };
        self.own.defects.has(Defect::ClientNetwork)
            && field.reachable().any(|node| node.is_fit() && is_connected(node.id))
    }

    /// A floating IP that the cluster has and this node's file lacks. It is the cluster's if most of the
    /// nodes that may lead have it, or half of them and the last leader.
    pub(super) fn missing_floating_ip(&self) -> Option<IpAddr> {
        fn listed(peer: &Peer) -> Option<(NodeId, &Vec<IpAddr>)> {
            Some((peer.id(), peer.config()?.floating_ips.as_ref().filter(|_| peer.kind() != Some(Kind::Elector))?))
        }
        let (own, last_leader) = (self.params.resolved_floating_ips.as_ref()?, self.freshness.history().leader());
        let others = || self.peers.iter().filter_map(listed);
        let is_the_clusters = |ip: &&IpAddr| {
            let having = || others().filter(|(_, ips)| ips.contains(ip));
            let has_the_last_leader = having().any(|(node, _)| last_leader == Some(node));
            2 * having().count() + usize::from(has_the_last_leader) > 1 + others().count()
        };
        others().flat_map(|(_, ips)| ips).filter(|ip| !own.contains(ip)).find(is_the_clusters).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{Fixture, node};
    use crate::node::message::PeerConfig;

    /// Node 2 was the last leader.
    #[test]
    fn the_floating_ip_is_that_of_most_nodes_or_else_of_the_last_leader() {
        type Listed = Option<&'static [u8]>;
        let cases: [([Listed; 3], Option<u8>); 7] = [
            ([Some(&[1]), Some(&[2]), Some(&[2])], Some(2)),
            ([Some(&[1]), Some(&[1]), Some(&[2])], None),
            ([Some(&[1]), None, Some(&[2])], Some(2)),
            ([Some(&[1]), Some(&[2]), None], None),
            ([Some(&[1, 2]), Some(&[2]), Some(&[2])], None),
            ([Some(&[]), Some(&[2]), Some(&[2])], Some(2)),
            ([None, Some(&[2]), Some(&[2])], None),
        ];
        let ip = |last: u8| IpAddr::from([198, 51, 100, last]);
        for (listed, expected) in cases {
            let [own, one, two] = listed.map(|ips| ips.map(|ips| ips.iter().copied().map(ip).collect()));
            let mut fixture = Fixture::new();
            fixture.params.resolved_floating_ips = own;
            for (number, floating_ips) in [(1, one), (2, two)] {
                let config = PeerConfig { floating_ips, ..PeerConfig::default() };
                fixture.peers.get_mut(node(number)).unwrap().record_config(Box::new(config));
            }
            assert_eq!(fixture.missing_floating_ip(), expected.map(ip), "{listed:?}");
        }
    }
}
