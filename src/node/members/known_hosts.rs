//! The address at which each name in the file has been a member.
//!
//! A name may come to resolve to a new host while the old one still runs. If each node followed that by
//! itself, one could count the old host's vote and another the new one's, and both would have a majority.
//! So a name keeps its address until a change of members has replaced it. The exhaustive check drives this type.

use crate::node::params::{Member, NodeId};
use crate::node::rule::{Rule, UnlessOff};
use crate::node::stored::KnownHost;
use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KnownHosts(Vec<KnownHost>);

impl KnownHosts {
    pub fn new(stored: Vec<KnownHost>) -> KnownHosts {
        KnownHosts(stored)
    }

    pub fn entries(&self) -> &[KnownHost] {
        &self.0
    }

    fn address_of(&self, name: &str) -> Option<IpAddr> {
        self.0.iter().find(|known| known.name == name).map(|known| known.ip).unless_off(Rule::KnownHosts, None)
    }

    /// It left the list while its name had not moved, so it was meant to stay out.
    pub fn was_removed(&self, name: &str) -> bool {
        self.0.iter().any(|known| known.name == name && known.removed)
    }

    /// `resolved` is the file's list by the latest lookups.
    pub fn apply(&self, me: NodeId, resolved: &[Member]) -> Vec<Member> {
        let mut members = resolved.to_vec();
        for member in &mut members {
            if let Some(id) = member.id.as_mut().filter(|id| **id != me)
                && let Some(ip) = self.address_of(&member.host)
            {
                id.set_ip(ip);
            }
        }
        // Names may swap addresses, and one host must not count twice.
        for place in 0..members.len() {
            let is_doubled = members[..place].iter().any(|earlier| earlier.id == members[place].id);
            members[place].id.take_if(|_| is_doubled);
        }
        members
    }

    /// Call while there is a leader, with the list in force.
    pub fn learn(&mut self, resolved: &[Member], members: &[NodeId]) {
        let mut known: Vec<KnownHost> = Vec::new();
        for Member { host, id } in resolved.iter().filter(|member| member.host.parse::<IpAddr>().is_err()) {
            let ip = id.filter(|id| members.contains(id)).map(|id| id.ip()).or(self.address_of(host));
            if let Some(ip) = ip.filter(|_| known.iter().all(|known| known.name != *host)) {
                let is_member = id.is_some_and(|id| members.contains(&NodeId::new(ip, id.port())));
                let removed = !is_member && (self.was_removed(host) || id.is_some_and(|id| id.ip() == ip));
                known.push(KnownHost { name: host.clone(), ip, removed });
            }
        }
        self.0 = known;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{members, node};

    fn ids(members: Vec<Member>) -> Vec<Option<NodeId>> {
        members.into_iter().map(|member| member.id).collect()
    }

    #[test]
    fn a_name_keeps_its_address_until_the_new_one_is_a_member() {
        let mut known = KnownHosts::default();
        let mut file = members(&[0, 1, 2]);
        known.learn(&file, &[0, 1, 2].map(node));
        let steps: [(_, &[u8], _); 4] = [
            (None, &[0, 1, 2], None),
            (Some(7), &[0, 1, 2], Some(2)),
            (Some(7), &[0, 1], Some(2)),
            (Some(7), &[0, 1, 7], Some(7)),
        ];
        for (resolves_to, in_force, expected) in steps {
            file[2].id = resolves_to.map(node);
            known.learn(&file, &in_force.iter().copied().map(node).collect::<Vec<_>>());
            assert_eq!(ids(known.apply(node(0), &file))[2], expected.map(node));
        }
    }

    #[test]
    fn a_member_that_was_removed_stays_out_when_its_name_moves() {
        let mut known = KnownHosts::default();
        let mut file = members(&[0, 1, 2]);
        known.learn(&file, &[0, 1, 2].map(node));
        file[1].id = Some(node(7));
        known.learn(&file, &[node(0)]);
        file[2].id = Some(node(8));
        known.learn(&file, &[node(0)]);
        assert_eq!(["host1", "host2"].map(|name| known.was_removed(name)), [false, true]);
    }

    #[test]
    fn a_new_name_for_a_known_address_counts_once() {
        let mut known = KnownHosts::default();
        known.learn(&members(&[0, 1]), &[0, 1].map(node));
        let mut file = members(&[0, 1, 2]);
        (file[1].id, file[2].id) = (Some(node(7)), Some(node(1)));
        assert_eq!(ids(known.apply(node(0), &file)), [Some(node(0)), Some(node(1)), None]);
    }
}
