//! What is wrong with this node, judged beside the others: a fault that all share is no reason to move.

use crate::node::field::{Contender, Field};
use crate::node::fitness::checks::Checks;
use crate::node::fitness::defect::{Defect, Defects, Disk, Reach};
use crate::node::fitness::obstacle::Obstacle;
use crate::node::members::peers::{Peer, Peers};
use crate::node::params::{Kind, NodeId};
use crate::node::status::{ServerState, ServiceStatus};
use std::net::IpAddr;

/// The defects that show at this instant. `Checks` damps them.
pub fn found(field: &Field, checks: &Checks, service: &ServiceStatus, follows_a_master: bool) -> Defects {
    let shows = |defect: &Defect| match defect {
        Defect::Disk => service.server.disk.is_some_and(Disk::is_fault),
        Defect::ClientNetwork => better_connected(field, checks.reach).next().is_some(),
        Defect::Replication => service.server.state == ServerState::Disconnected && follows_a_master,
        Defect::HealthCheck => checks.check_message().is_some(),
        Defect::Job => checks.jobs.is_some_and(|jobs| jobs.failing),
        Defect::Promotion => {
            service.obstacle == Some(Obstacle::BackingOff)
                || service.fault.is_some_and(|fault| !fault.spares_the_server())
        }
    };
    Defect::ALL.into_iter().filter(shows).collect()
}

/// Clients can't reach this node, and one that they can reach is fit to lead. Its shadows are cut off
/// with them, so unlike any other defect this one allows no handover without loss.
pub fn is_cut_off(field: &Field) -> bool {
    let own = &field.me.state;
    own.defects.has(Defect::ClientNetwork) && better_connected(field, own.reach).any(Contender::is_fit)
}

/// The peers that reach more of the clients' network. There are none where no probe passes, or all of it is down.
fn better_connected(field: &Field, own: Option<Reach>) -> impl Iterator<Item = &Contender> {
    field.reachable().filter(move |node| own.is_some() && node.state.reach > own)
}

/// A floating IP that the cluster has and this node's file lacks. It is the cluster's if most of the
/// nodes that may lead have it, or half of them and the last leader.
pub fn missing_floating_ip(own: &[IpAddr], peers: &Peers, last_leader: Option<NodeId>) -> Option<IpAddr> {
    fn listed(peer: &Peer) -> Option<(NodeId, &Vec<IpAddr>)> {
        Some((peer.id(), peer.config()?.floating_ips.as_ref().filter(|_| peer.kind() != Some(Kind::Elector))?))
    }
    let others = || peers.iter().filter_map(listed);
    let is_the_clusters = |ip: &&IpAddr| {
        let having = || others().filter(|(_, ips)| ips.contains(ip));
        let has_the_last_leader = having().any(|(node, _)| last_leader == Some(node));
        2 * having().count() + usize::from(has_the_last_leader) > 1 + others().count()
    };
    others().flat_map(|(_, ips)| ips).filter(|ip| !own.contains(ip)).find(is_the_clusters).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fitness::defect::Finding;
    use crate::node::fixture::{Fixture, node, shadow};
    use crate::node::message::{NodeState, PeerConfig};

    #[test]
    fn the_client_network_is_a_defect_only_beside_a_node_that_reaches_more() {
        use Reach::*;
        let cases = [
            (Some(Nobody), Some(Members), true),
            (Some(Nobody), Some(OtherHosts), true),
            (Some(OtherHosts), Some(Members), true),
            (Some(Nobody), Some(Nobody), false),
            (Some(OtherHosts), Some(OtherHosts), false),
            (Some(Nobody), None, false),
            (None, Some(Members), false),
        ];
        for (own, reach, expected) in cases {
            let mut fixture = Fixture::new();
            fixture.checks.record(Finding::Reach(own));
            fixture.hear(1, NodeState { reach, ..shadow(100) });
            assert_eq!(
                found(&fixture.field(), &fixture.checks, &fixture.service, false).has(Defect::ClientNetwork),
                expected,
                "{own:?} beside {reach:?}"
            );
        }
    }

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
