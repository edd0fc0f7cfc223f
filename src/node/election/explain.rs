//! Why there is no leader, or why this node can't be it. Only the status and the log use this.

use super::role::Role;
use super::state::Election;
use crate::node::field::Field;
use crate::node::fitness::obstacle::{Obstacle, Reason, Wait};
use crate::node::message::Restart;

impl Election {
    /// `None` for a node with a lease, and for a follower that could take over.
    pub fn reason(&self) -> Option<Reason> {
        let obstacle = self.own.obstacle;
        match &self.role {
            Role::Leader(leader) => return leader.lease.is_none().then_some(Reason::NoLease),
            _ if self.service.fencing => return Some(Reason::Unfit(Obstacle::AddressStuck)),
            _ if let Some((node, Restart::UnderWay { .. })) = self.restart() => {
                return Some(Reason::Restarting(self.membership.node_ref(node)));
            }
            Role::Follower(_) if self.own.server.loading.is_some() => return Some(Reason::Loading),
            Role::Follower(_) => return obstacle.map(Reason::Unfit),
            _ => {}
        }
        let field = self.field();
        let nobody_heard =
            self.peers.iter().next().is_some() && self.peers.iter().all(|peer| peer.heard_at().is_none());
        Some(match (obstacle, self.awaited(&field)) {
            (Some(Obstacle::NotMember), _) => Reason::Unfit(Obstacle::NotMember),
            (_, Some(wait @ (Wait::NoMajority { .. } | Wait::Fence(_) | Wait::StateLost))) => Reason::Waiting(wait),
            // Peers that may be upstream's count as present, so this is as near as it comes to no majority.
            (
                None | Some(Obstacle::Elector),
                None | Some(Wait::Settling | Wait::ColdStart(_) | Wait::NewFilesystem(_)),
            ) if nobody_heard => Reason::Unanswered,
            (Some(Obstacle::Elector), _) => self.best_is_unfit(&field).unwrap_or(Reason::Electing),
            (Some(obstacle), _) if needs_an_operator(&field, obstacle) => Reason::NoFreshCopy(None, obstacle),
            (Some(obstacle), _) => Reason::Unfit(obstacle),
            (None, Some(wait)) => Reason::Waiting(wait),
            (None, None) => self.not_elected_yet(&field).unwrap_or(Reason::Electing),
        })
    }

    fn best_is_unfit(&self, field: &Field) -> Option<Reason> {
        let best = field.best_copy(&self.admin.flags().drained)?;
        let (node, obstacle) = (self.membership.node_ref(best.id), best.state.obstacle?);
        Some(if needs_an_operator(field, obstacle) {
            Reason::NoFreshCopy(Some(node), obstacle)
        } else {
            Reason::BestIsUnfit(node, obstacle)
        })
    }

    /// For a node that is fit and ready.
    fn not_elected_yet(&self, field: &Field) -> Option<Reason> {
        let node_ref = |id| self.membership.node_ref(id);
        match &self.role {
            Role::Leaderless(leaderless) => (field.better_than(&field.me).map(node_ref).map(Reason::Yielding))
                .or_else(|| field.awaited_peer().map(node_ref).map(Reason::AwaitingPeer))
                .or(leaderless.unanswered.then_some(Reason::Unanswered)),
            Role::PreCandidate(asking) => self.peers.iter().find_map(|peer| {
                let refusal = asking.pre_votes.get(peer.id())?.err()?;
                Some(Reason::RefusedBy(node_ref(peer.id()), refusal.map_node(node_ref)))
            }),
            _ => None,
        }
    }
}

/// Giving up changes is advised only where waiting would not do.
fn needs_an_operator(field: &Field, obstacle: Obstacle) -> bool {
    obstacle.is_about_freshness() && !field.reachable().any(|node| node.state.obstacle.is_none_or(Obstacle::is_passing))
}
