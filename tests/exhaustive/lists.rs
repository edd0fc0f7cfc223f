//! The nodes' `Reconfig`s, while members are added and removed, and their `KnownHosts`, while a name moves.
//!
//! Time is left out. The model assumes what `promises.rs` checks: a node backs one other at a time, and a
//! lease ends no later than the promises behind it.

use crate::search::{Model, address};
use leil_uraft::node::{Change, KnownHosts, Member, MemberList, Reconfig};

/// Nodes 0 and 1 stand for election. The others only vote.
const CONTENDERS: usize = 2;

/// The size of the cluster, and how many of each event one path may have.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Bounds {
    hosts: usize,
    first_members: usize,
    ballots: usize,
    changes: usize,
    /// With none, a write reaches the disk at once.
    crashes: usize,
    /// A member's name comes to resolve to the host that is no member. Both hosts run.
    moved: Option<Moved>,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Moved {
    old: usize,
    new: usize,
}

pub const GROWING: Bounds = Bounds { hosts: 3, first_members: 2, ballots: 2, changes: 2, crashes: 0, moved: None };
pub const SHRINKING: Bounds = Bounds { first_members: 3, ..GROWING };
pub const CRASHING: Bounds = Bounds { ballots: 1, changes: 1, crashes: 1, ..SHRINKING };
/// The fewest nodes on which two leaders' single changes can have disjoint majorities.
pub const FOUR: Bounds = Bounds { hosts: 4, first_members: 4, ..GROWING };

/// The two hosts vote for different leaders.
pub const MOVED_VOTER: Bounds =
    Bounds { hosts: 4, ballots: 1, changes: 1, moved: Some(Moved { old: 2, new: 3 }), ..SHRINKING };
/// Both would lead.
pub const MOVED_LEADER: Bounds = Bounds { moved: Some(Moved { old: 0, new: 1 }), ..MOVED_VOTER };
/// The new host would lead, and the old one backs another.
pub const MOVED_RIVAL: Bounds = Bounds { moved: Some(Moved { old: 2, new: 1 }), ..MOVED_VOTER };

pub fn bounds(deep: bool) -> Vec<Bounds> {
    let moves = [MOVED_VOTER, MOVED_LEADER, MOVED_RIVAL];
    let more = [Bounds { crashes: 1, ..GROWING }, Bounds { ballots: 3, changes: 3, ..SHRINKING }, FOUR];
    let more = more.into_iter().chain(moves.map(|bounds| Bounds { changes: 2, ..bounds }));
    [GROWING, SHRINKING, CRASHING].into_iter().chain(moves).chain(more.filter(|_| deep)).collect()
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// `voter` gets a request from `leader`, and grants it unless its own member list is newer.
    Back {
        voter: usize,
        leader: usize,
    },
    /// `node` takes over the newer member list of `from`.
    Adopt {
        node: usize,
        from: usize,
    },
    /// A leader works towards having its list stored on a majority, as it must before it changes it.
    Commit(usize),
    /// A leader removes `node` if it is a member, and adds it if not.
    Toggle {
        leader: usize,
        node: usize,
    },
    /// The node looks the name up again, and finds the new host.
    Resolve(usize),
    Store(usize),
    Crash(usize),
}

#[derive(Clone, Hash)]
struct Host {
    reconfig: Reconfig,
    disk: Reconfig,
    backs: Option<usize>,
    known_hosts: KnownHosts,
    has_resolved: bool,
}

#[derive(Clone, Hash)]
pub struct Cluster {
    left: Bounds,
    hosts: Vec<Host>,
    acknowledged: MemberList,
}

impl Bounds {
    /// A new node's file lists the members and itself. Under a moved name it lists only the members.
    fn file(&self, node: usize, has_resolved: bool) -> Vec<Member> {
        let is_listed = |&other: &usize| match self.moved {
            Some(moved) => other != moved.new,
            None => other < self.first_members || other == node,
        };
        let resolve =
            |name| self.moved.filter(|moved| has_resolved && moved.old == name).map_or(name, |moved| moved.new);
        (0..self.hosts)
            .filter(is_listed)
            .map(|name| Member { host: format!("n{name}"), id: Some(address(resolve(name))) })
            .collect()
    }
}

impl Cluster {
    pub fn new(bounds: Bounds) -> Cluster {
        let host = |node: usize| {
            let mut reconfig = Reconfig::new(0, MemberList::default());
            let has_resolved = bounds.moved.is_some_and(|moved| moved.new == node);
            let file = bounds.file(node, has_resolved);
            reconfig.use_file_list(file.iter().filter_map(|member| member.id).collect());
            // The members have had a leader.
            let mut known_hosts = KnownHosts::default();
            known_hosts.learn(&file, &reconfig.list().members);
            Host { disk: reconfig.clone(), reconfig, backs: None, known_hosts, has_resolved }
        };
        let hosts: Vec<_> = (0..bounds.hosts).map(host).collect();
        Cluster { left: bounds, acknowledged: hosts[0].reconfig.list().clone(), hosts }
    }

    fn has_lease(&self, leader: usize) -> bool {
        let members = &self.hosts[leader].reconfig.list().members;
        let backs = |node: usize| self.hosts[node].backs == Some(leader) && members.contains(&address(node));
        backs(leader) && (0..self.hosts.len()).filter(|&node| backs(node)).count() > members.len() / 2
    }

    fn commit(&mut self, leader: usize) -> bool {
        let reconfig = &mut self.hosts[leader].reconfig;
        let settled = reconfig.commit(address(leader));
        if settled {
            self.acknowledged = MemberList {
                version: reconfig.list().version,
                members: reconfig.list().members.clone(),
                ..MemberList::default()
            };
        }
        settled
    }

    fn store(&mut self, node: usize) {
        let host = &mut self.hosts[node];
        host.disk = Reconfig::new(host.reconfig.held().ballot, host.reconfig.list().clone());
        host.reconfig.note_stored(host.reconfig.held());
    }
}

impl Model for Cluster {
    type Step = Step;

    fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        if self.hosts.iter().any(|host| host.reconfig.held().ballot > self.left.ballots as u64) {
            return steps;
        }
        for (node, host) in self.hosts.iter().enumerate() {
            // With four nodes the search ends only if the contenders never back each other.
            let may_back = |leader: &usize| {
                self.hosts.len() < 4 || self.left.moved.is_some() || node >= CONTENDERS || node == *leader
            };
            steps.extend((0..CONTENDERS).filter(may_back).map(|leader| Step::Back { voter: node, leader }));
            let newer = (0..self.hosts.len())
                .filter(|&from| self.hosts[from].reconfig.held().version > host.reconfig.held().version);
            steps.extend(newer.map(|from| Step::Adopt { node, from }));
            steps.extend((host.disk.held() != host.reconfig.held()).then_some(Step::Store(node)));
            let may_resolve = self.left.moved.is_some_and(|moved| moved.old != node) && !host.has_resolved;
            steps.extend(may_resolve.then_some(Step::Resolve(node)));
            steps.extend((self.left.crashes > 0).then_some(Step::Crash(node)));
        }
        for leader in (0..CONTENDERS).filter(|&leader| self.has_lease(leader)) {
            steps.push(Step::Commit(leader));
            let may_change = |node| self.left.moved.is_none_or(|moved| [moved.old, moved.new].contains(&node));
            let others =
                (0..self.hosts.len()).filter(|&node| node != leader && self.left.changes > 0 && may_change(node));
            steps.extend(others.map(|node| Step::Toggle { leader, node }));
        }
        steps
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Back { voter, leader } => {
                let asking = self.hosts[leader].reconfig.held();
                let host = &mut self.hosts[voter];
                host.reconfig.hear(asking);
                let held = host.reconfig.held();
                let stored = host.reconfig.stored();
                // A node that the voter doesn't list is never backed. Only a moved name needs that, so the rest go without.
                let is_heard = self.left.moved.is_none() || host.reconfig.list().members.contains(&address(leader));
                let grants = is_heard && host.reconfig.may_back(asking.version);
                host.backs = grants.then_some(leader);
                self.hosts[leader].reconfig.hear(held);
                if grants {
                    self.hosts[leader].reconfig.count(address(voter), stored);
                }
            }
            Step::Adopt { node, from } => {
                let source = self.hosts[from].reconfig.clone();
                self.hosts[node].reconfig.hear(source.held());
                self.hosts[node].reconfig.adopt(source.list());
            }
            Step::Commit(leader) => _ = self.commit(leader),
            Step::Toggle { leader, node } if self.commit(leader) => {
                let reconfig = &mut self.hosts[leader].reconfig;
                let node = address(node);
                let is_member = reconfig.list().members.contains(&node);
                reconfig.change(if is_member { Change::Remove(node) } else { Change::Add(node) }, &[]);
                self.left.changes -= 1;
            }
            Step::Toggle { .. } => {}
            Step::Resolve(node) => {
                let host = &mut self.hosts[node];
                host.has_resolved = true;
                let file = host.known_hosts.apply(address(node), &self.left.file(node, true));
                host.reconfig.use_file_list(file.iter().filter_map(|member| member.id).collect());
            }
            Step::Store(node) => self.store(node),
            Step::Crash(node) => {
                self.left.crashes -= 1;
                self.hosts[node].reconfig = self.hosts[node].disk.clone();
                // Its own promise outlasts the crash. Those made to it no longer count.
                for host in &mut self.hosts {
                    host.backs = host.backs.filter(|&leader| leader != node);
                }
            }
        }
        for node in 0..self.hosts.len() {
            if self.left.crashes == 0 {
                self.store(node);
            }
            if !self.has_lease(node) {
                self.hosts[node].reconfig.lease_ended();
            }
        }
    }

    fn violation(&self) -> Option<&'static str> {
        let mut leaders = (0..CONTENDERS).filter(|&leader| self.has_lease(leader));
        let held = self.hosts[leaders.next()?].reconfig.list();
        let keeps =
            held.version.changes > self.acknowledged.version.changes || held.members == self.acknowledged.members;
        leaders
            .next()
            .map(|_| "two leases")
            .or((!keeps && (self.acknowledged.is_stored() || self.left.moved.is_none()))
                .then_some("an acknowledged change is undone"))
    }
}
