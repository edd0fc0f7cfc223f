//! Who the members are: the stored list if there is one, and else the file's.
//!
//! There are three lists, each made from the one before: `resolved` is the file by the latest lookups, `file` keeps
//! each name at its known address, and `members` is in force.

use super::known_hosts::KnownHosts;
use super::list::{Change, MAX_FORMER, MAX_OUTDATED, MemberList, digest};
use super::reconfig::Reconfig;
use crate::node::params::{MAX_MEMBERS, Member, NodeId, NodeRef};
use crate::node::stored::{KnownHost, PersistentState};
use crate::time::Time;

pub struct Membership {
    me: NodeId,
    reconfig: Reconfig,
    resolved: Vec<Member>,
    known_hosts: KnownHosts,
    /// When the new host behind each moved name was last heard.
    new_hosts: Vec<(NodeId, Time)>,
    /// The argument of the last [`Membership::learn_hosts`], which has nothing to do until a list changes.
    hosts_learnt: Option<bool>,
    file: Vec<Member>,
    /// `None` until every name has resolved.
    file_digest: Option<u64>,
    members: Vec<Member>,
    digest: Option<u64>,
    /// This node's address has changed from this one, which the stored list still has in its place.
    former_address: Option<NodeId>,
    /// Nodes that the last list had and this one lacks. They are still told so.
    dropped: Vec<NodeId>,
}

/// A name that now resolves to another address than that of its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: NodeId,
    pub to: NodeId,
    /// Its place in the list.
    pub place: usize,
}

impl Membership {
    pub fn new(me: NodeId, file: Vec<Member>, stored: &PersistentState) -> Membership {
        // Under a new address only the file can be right, unless it is too short to be up to date.
        let renumbered = stored.address != Some(me) && !stored.list.members.contains(&me);
        let discards = renumbered && file.len() >= stored.list.members.len();
        let list = if discards { MemberList::default() } else { stored.list.clone() };
        let mut membership = Membership {
            me,
            reconfig: Reconfig::new(stored.ballot, list),
            resolved: Vec::new(),
            known_hosts: KnownHosts::new(if renumbered { Vec::new() } else { stored.hosts.clone() }),
            new_hosts: Vec::new(),
            hosts_learnt: None,
            file: Vec::new(),
            file_digest: None,
            members: Vec::new(),
            digest: None,
            former_address: stored.address.filter(|_| renumbered && !discards),
            dropped: Vec::new(),
        };
        membership.set_file(file);
        membership
    }

    pub fn set_file(&mut self, resolved: Vec<Member>) {
        self.file = self.known_hosts.apply(self.me, &resolved);
        self.resolved = resolved;
        self.file_digest = whole_digest(&self.file);
        self.reconfig.use_file_list(self.file.iter().filter_map(|member| member.id).collect());
        self.follow_list();
    }

    /// Call while there is a leader. Returns whether that changed anything.
    pub fn learn_hosts(&mut self, keep: bool) -> bool {
        if self.hosts_learnt == Some(keep) {
            return false;
        }
        let before = self.known_hosts.clone();
        self.known_hosts.learn(if keep { &self.resolved } else { &[] }, &self.reconfig.list().members);
        self.set_file(self.resolved.clone());
        self.hosts_learnt = Some(keep);
        self.known_hosts != before
    }

    pub fn known_hosts(&self) -> &[KnownHost] {
        self.known_hosts.entries()
    }

    pub fn moves(&self) -> impl Iterator<Item = Move> {
        self.file.iter().zip(&self.resolved).enumerate().filter_map(|(place, (known, resolved))| {
            let (from, to) = known.id.zip(resolved.id).filter(|(from, to)| from != to && !self.ids().contains(to))?;
            let moved = Move { from, to, place: self.index_of(from).unwrap_or(place) };
            (!self.known_hosts.was_removed(&known.host)).then_some(moved)
        })
    }

    pub fn note_new_host(&mut self, now: Time, node: NodeId) {
        let is_listed = |id| self.resolved.iter().any(|member| member.id == Some(id));
        self.new_hosts.retain(|&(known, _)| known != node && is_listed(known));
        self.new_hosts.push((node, now));
    }

    pub fn new_host_heard_at(&self, node: NodeId) -> Option<Time> {
        self.new_hosts.iter().find(|(known, _)| *known == node).map(|&(_, at)| at)
    }

    pub fn resolved_digest(&self) -> Option<u64> {
        whole_digest(&self.resolved)
    }

    /// Goes by the file and the latest lookups alone, as a node with a new address does.
    pub fn start_afresh(&mut self) {
        self.known_hosts = KnownHosts::default();
        self.reconfig = Reconfig::new(self.reconfig.held().ballot, MemberList::default());
        self.set_file(self.resolved.clone());
    }

    fn follow_list(&mut self) {
        self.hosts_learnt = None;
        if !self.list().is_stored() {
            self.members = self.file.clone();
            self.digest = self.file_digest;
            return;
        }
        let named = |&id: &NodeId| {
            let listed = self.file.iter().find(|member| member.id == Some(id));
            listed.cloned().unwrap_or_else(|| Member { host: id.ip().to_string(), id: Some(id) })
        };
        self.members = self.ids().iter().map(named).collect();
        self.digest = Some(digest(self.ids()));
    }

    /// Returns whether the members or their order have changed.
    fn edit(&mut self, edit: impl FnOnce(&mut Reconfig)) -> bool {
        let before = self.ids().to_vec();
        edit(&mut self.reconfig);
        let changed = before != self.ids();
        if changed {
            self.dropped = before.into_iter().filter(|node| !self.ids().contains(node)).collect();
        }
        self.follow_list();
        changed
    }

    /// For what doesn't change the members: ballots and their counting.
    pub fn reconfig_mut(&mut self) -> &mut Reconfig {
        &mut self.reconfig
    }

    pub fn adopt(&mut self, list: &MemberList) -> bool {
        self.edit(|reconfig| _ = reconfig.adopt(list))
    }

    pub fn change(&mut self, change: Change, outdated: &[u64]) -> bool {
        self.edit(|reconfig| reconfig.change(change, outdated))
    }

    pub fn force(&mut self, gone: &[NodeId], outdated: &[u64]) -> bool {
        self.edit(|reconfig| reconfig.force(gone, outdated))
    }

    pub fn reconfig(&self) -> &Reconfig {
        &self.reconfig
    }

    pub fn list(&self) -> &MemberList {
        self.reconfig.list()
    }

    /// With those whose names have yet to resolve.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Without them.
    pub fn ids(&self) -> &[NodeId] {
        &self.list().members
    }

    pub fn others(&self) -> impl Iterator<Item = NodeId> {
        self.ids().iter().copied().filter(|&id| id != self.me)
    }

    pub fn quorum(&self) -> usize {
        self.members.len() / 2 + 1
    }

    pub fn file_quorum(&self) -> usize {
        self.file.len() / 2 + 1
    }

    pub fn includes_me(&self) -> bool {
        self.ids().contains(&self.me)
    }

    pub fn index_of(&self, id: NodeId) -> Option<usize> {
        self.members.iter().position(|member| member.id == Some(id))
    }

    pub fn node_ref(&self, id: NodeId) -> NodeRef {
        self.index_of(id).map_or(NodeRef::Other(id), NodeRef::Member)
    }

    pub fn first_unresolved(&self) -> Option<usize> {
        self.members.iter().position(|member| member.id.is_none())
    }

    pub fn digest(&self) -> Option<u64> {
        self.digest
    }

    pub fn file_digest(&self) -> Option<u64> {
        self.file_digest
    }

    pub fn former_address(&self) -> Option<NodeId> {
        self.former_address.filter(|_| !self.includes_me())
    }

    pub fn dropped(&self) -> &[NodeId] {
        &self.dropped
    }

    /// Everyone whose frames are worth reading: members, and those who may think that they are.
    pub fn contacts(&self) -> Vec<NodeId> {
        let listed = self.file.iter().chain(&self.resolved).filter_map(|member| member.id);
        let known = self.ids().iter().chain(&self.list().former).chain(&self.dropped).copied();
        listed.chain(known).filter(|&id| id != self.me).collect()
    }

    /// Whether to adopt a list that `from` has sent, while this node's leader is `leader`.
    pub fn accepts(&self, list: &MemberList, from: NodeId, leader: Option<NodeId>) -> bool {
        let sound = (1..=MAX_MEMBERS).contains(&list.members.len())
            && list.former.len() <= MAX_FORMER
            && list.outdated.len() <= MAX_OUTDATED;
        let from_leader = leader == Some(from);
        let from_member = self.list().is_stored() && self.includes_me() && self.ids().contains(&from);
        // Anything else is the list of some other cluster that the sender was once in.
        let concerns_us =
            from_leader || from_member || list.members.contains(&self.me) || list.former.contains(&self.me);
        // A leader overrides a change that its predecessor left unfinished, so its followers wait for that.
        let may_switch = from_leader || leader.is_none() || list.version.era > self.list().version.era;
        sound && concerns_us && may_switch && list.version > self.list().version
    }

    /// This node's file holds a list that is neither the cluster's nor an earlier one.
    pub fn file_is_edited(&self) -> bool {
        let lists = self.file_digest.zip(self.digest);
        lists.is_some_and(|(file, present)| file != present && !self.list().is_outdated(file, present))
    }

    pub fn file_keeps_a_majority(&self) -> bool {
        let kept = self.file.iter().filter(|member| member.id.is_some_and(|id| self.ids().contains(&id)));
        kept.count() >= self.quorum()
    }

    /// The next change that leads from the list in force to the file's.
    pub fn step_toward_file(&self) -> Option<Change> {
        let members = self.ids();
        let wanted: Vec<_> = self.file.iter().filter_map(|member| member.id).collect();
        let add = wanted.iter().find(|node| !members.contains(node)).map(|&node| Change::Add(node));
        let remove = members.iter().find(|node| !wanted.contains(node)).map(|&node| Change::Remove(node));
        let swap = members.iter().zip(&wanted).find(|(is, wanted)| is != wanted).map(|(&a, &b)| Change::Swap(a, b));
        add.or(remove).or(swap)
    }
}

fn whole_digest(members: &[Member]) -> Option<u64> {
    members.iter().map(|member| member.id).collect::<Option<Vec<_>>>().map(|ids| digest(&ids))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::{members, node};
    use crate::node::members::list::ListVersion;

    fn list(ids: &[u8], changes: u64) -> MemberList {
        let version = ListVersion { era: 0, ballot: 1, changes };
        MemberList { version, members: ids.iter().map(|&id| node(id)).collect(), ..MemberList::default() }
    }

    fn node_zero(stored: &[u8], file: &[u8]) -> Membership {
        let stored = PersistentState { address: Some(node(0)), list: list(stored, 1), ..PersistentState::default() };
        Membership::new(node(0), members(file), &stored)
    }

    #[test]
    fn an_edited_file_is_reached_by_adding_then_removing_then_swapping() {
        let mut membership = node_zero(&[0, 1, 2], &[3, 0, 2]);
        for change in [Change::Add(node(3)), Change::Remove(node(1)), Change::Swap(node(0), node(3))] {
            assert_eq!(membership.step_toward_file(), Some(change));
            assert!(membership.change(change, &[]));
        }
        assert_eq!((membership.step_toward_file(), membership.file_is_edited()), (None, false));
    }

    #[test]
    fn a_newer_list_is_taken_from_the_leader_or_while_there_is_none() {
        let membership = node_zero(&[0, 1, 2], &[0, 1, 2]);
        let cases = [
            (list(&[0, 1], 2), 1, Some(1), true),
            (list(&[0, 1], 2), 1, None, true),
            (list(&[0, 1], 2), 1, Some(2), false),
            (list(&[0, 1], 1), 1, None, false),
            (list(&[7, 8], 2), 7, None, false),
            (list(&[], 2), 1, Some(1), false),
        ];
        for (list, from, leader, accepted) in cases {
            assert_eq!(membership.accepts(&list, node(from), leader.map(node)), accepted, "{list:?} from {from}");
        }
    }
}
