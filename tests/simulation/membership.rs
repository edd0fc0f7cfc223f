//! Changes of members: asking for them, and what must hold of them.

use crate::world::{MS, World, address, host_of};
use leil_uraft::node::{AdminRequest, Change, Progress};

impl World {
    /// The member list as `host` has it: the stored one, or else that of its configuration file.
    pub fn members_of(&self, host: usize) -> Vec<usize> {
        let list = &self.hosts[host].intended.list;
        if list.is_stored() { list.members.iter().copied().map(host_of).collect() } else { self.file_list(host) }
    }

    pub fn file_list(&self, host: usize) -> Vec<usize> {
        self.all().filter(|listed| self.hosts[host].setup.listed >> listed & 1 == 1).collect()
    }

    /// Asks the leader for the change that moves `host` in or out, as an operator would.
    pub fn ask_for_change(&mut self, leader: usize, host: usize) -> Option<Progress> {
        let members = self.members_of(leader);
        let change = if members.contains(&host) {
            Change::Remove(address(host))
        } else {
            self.hosts[host].setup.listed = members.iter().fold(1 << host, |listed, member| listed | 1 << member);
            self.kill_daemon(host);
            self.boot(host);
            Change::Add(address(host))
        };
        self.note(leader, format!("* asked for {change:?}"));
        self.ask(leader, leader, self.now, AdminRequest::ChangeMembers(change))
    }

    /// Call when a leader says that its list is stored on a majority.
    pub fn record_acknowledged_list(&mut self, leader: usize) {
        let list = self.hosts[leader].intended.list.clone();
        let has_it = |member: &&_| self.hosts[host_of(**member)].persistent.list.version >= list.version;
        let copies = list.members.iter().filter(has_it).count();
        self.require(copies > list.members.len() / 2, || format!("acknowledged with {copies} copies: {list:?}"));
        self.check_list_of_leader(leader);
        self.checks.member_changes += 1;
        self.checks.acknowledged = list;
    }

    pub fn check_list_of_leader(&mut self, leader: usize) {
        let acknowledged = self.checks.acknowledged.clone();
        let held = self.hosts[leader].intended.list.clone();
        let keeps = held.version.changes > acknowledged.version.changes || held.members == acknowledged.members;
        self.require(keeps || !acknowledged.is_stored(), || {
            format!("a change was undone: {acknowledged:?} became {held:?}")
        });
    }

    /// With every fault healed: the members agree on the list, and the others know that they are out.
    pub fn check_lists_agree(&mut self) {
        let agree = |world: &World| {
            world.master().is_some_and(|master| {
                let members = world.members_of(master);
                let former = &world.hosts[master].intended.list.former;
                members.iter().all(|&member| world.members_of(member) == members)
                    && former.iter().all(|&gone| !world.members_of(host_of(gone)).contains(&host_of(gone)))
            })
        };
        let agreed = self.run_until(15_000 * MS, agree);
        let lists: Vec<_> = self.all().map(|host| self.members_of(host)).collect();
        self.require(agreed, || format!("the lists differ: {lists:?}"));
    }
}
