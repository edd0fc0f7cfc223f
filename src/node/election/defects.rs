//! What is wrong with this node, judged beside the others: a fault that all share is no reason to move.

use super::eligibility::admits;
use super::peers::Peer;
use super::view::View;
use crate::node::fitness::{Defect, Defects, Disk};
use crate::node::message::NodeState;
use crate::node::obstacle::Obstacle;
use crate::node::params::{Kind, NodeId};
use crate::node::status::ServerState;
use std::net::IpAddr;

/// The defects that show at this instant. `Checks` damps them.
pub fn found(view: &View) -> Defects {
    let server = &view.service.server;
    let shows = |defect: &Defect| match defect {
        Defect::Disk => server.disk.is_some_and(Disk::is_fault),
        Defect::ClientNetwork => better_connected(view).next().is_some(),
        Defect::Replication => {
            server.state == ServerState::Disconnected && view.role.as_follower().is_some() && view.has_master()
        }
        Defect::HealthCheck => view.checks.check_message().is_some(),
        Defect::Job => view.checks.jobs().is_some_and(|jobs| jobs.failing),
        Defect::Promotion => {
            view.service.obstacle == Some(Obstacle::BackingOff)
                || view.service.fault.is_some_and(|fault| !fault.spares_the_server())
        }
    };
    Defect::ALL.into_iter().filter(shows).collect()
}

/// Clients can't reach this node, and one that they can reach is fit to lead. Its shadows are cut off
/// with them, so unlike any other defect this one allows no handover without loss.
pub fn is_cut_off(view: &View) -> bool {
    let could_lead =
        |(node, state): (NodeId, &NodeState)| state.obstacle.is_none() && admits(view, node, state).is_ok();
    view.own.defects.has(Defect::ClientNetwork) && better_connected(view).any(could_lead)
}

/// The peers that reach more of the clients' network. There are none where no probe passes, or all of it is down.
fn better_connected<'a>(view: &View<'a>) -> impl Iterator<Item = (NodeId, &'a NodeState)> {
    let own = view.checks.reach();
    view.reachable().filter(move |(_, state)| own.is_some() && state.reach > own)
}

/// A floating IP that the cluster has and this node's file lacks. It is the cluster's if most of the
/// nodes that may lead have it, or half of them and the last leader.
pub fn missing_floating_ip(view: &View) -> Option<IpAddr> {
    fn listed(peer: &Peer) -> Option<(NodeId, &Vec<IpAddr>)> {
        Some((peer.id(), peer.config()?.floating_ips.as_ref().filter(|_| peer.kind() != Some(Kind::Elector))?))
    }
    let own = view.params.resolved_floating_ips.as_ref()?;
    let others = || view.peers.iter().filter_map(listed);
    let is_the_clusters = |ip: &&IpAddr| {
        let having = || others().filter(|(_, ips)| ips.contains(ip));
        let has_the_last_leader = having().any(|(node, _)| view.freshness.history().leader() == Some(node));
        2 * having().count() + usize::from(has_the_last_leader) > 1 + others().count()
    };
    others().flat_map(|(_, ips)| ips).filter(|ip| !own.contains(ip)).find(is_the_clusters).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::election::fixture::{Fixture, node, shadow};
    use crate::node::fitness::{Finding, Reach};
    use crate::node::message::PeerConfig;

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
            assert_eq!(found(&fixture.view()).has(Defect::ClientNetwork), expected, "{own:?} beside {reach:?}");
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
            assert_eq!(missing_floating_ip(&fixture.view()), expected.map(ip), "{listed:?}");
        }
    }
}
