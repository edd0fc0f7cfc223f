//! One member's copy of the holder's list of connections, and the holder's account of who has what. No I/O.
//!
//! Every hello says how much of the list its sender has, and the holder sends the pages that have changed since. That
//! one rule serves a lost datagram, a restart and a new member. A member that cannot hold the address says nothing, and
//! is sent nothing.

use crate::node::NodeId;
use crate::time::{Time, ms};
use crate::wire::{Connection, ListNote, Page};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const PAGES_PER_BATCH: usize = 16;
const RETRY_GAP: Duration = ms(100);
/// After this many unanswered batches a member gets nothing until its next hello.
const TRIES: u8 = 3;
/// A holder that has lasted this long has sent all its tickles. If it ends sooner, the next one must repeat them.
const WAKING_TIME: Duration = ms(10_000);
const MAX_FORMER_LISTS: usize = 3;

#[derive(Default)]
pub struct Lists {
    current: List,
    /// When this node first heard of `current`.
    since: Time,
    /// Those of earlier holders, whose peers may still be asleep. The oldest is first.
    former: VecDeque<List>,
    is_holding: bool,
    members: BTreeMap<NodeId, Member>,
}

#[derive(Default)]
struct List {
    id: u32,
    /// Every change up to this one is here.
    serial: u64,
    /// By index, each with the serial of its last change.
    pages: BTreeMap<u16, (u64, Vec<Connection>)>,
}

#[derive(Default)]
struct Member {
    serial: u64,
    tries_left: u8,
    next_try: Time,
}

impl Lists {
    /// Starts an empty list of this node's own. `id` is random.
    pub fn begin_hold(&mut self, now: Time, id: u32) {
        self.follow(now, id);
        self.is_holding = true;
    }

    pub fn end_hold(&mut self) {
        self.is_holding = false;
    }

    /// What a node that has just begun to hold must tickle. A connection may come more than once.
    pub fn inherited(&self) -> impl Iterator<Item = &Connection> {
        self.former.iter().flat_map(|list| list.pages.values()).flat_map(|(_, connections)| connections)
    }

    /// The holder's connections, and then the inherited ones.
    pub fn all(&self) -> impl Iterator<Item = &Connection> {
        self.current.pages.values().flat_map(|(_, connections)| connections).chain(self.inherited())
    }

    /// A change on this host, while it holds.
    pub fn change(&mut self, page: Page) {
        self.current.serial += 1;
        self.current.pages.insert(page.index, (self.current.serial, page.connections));
    }

    /// For this node's hellos.
    pub fn note(&mut self, now: Time) -> ListNote {
        let list = self.current.id;
        if self.is_holding {
            self.follow(now, list);
            ListNote::Holding { list }
        } else {
            ListNote::Received { list, serial: self.current.serial }
        }
    }

    /// Returns the answer, if one is due. Only the leader's word about connections counts.
    pub fn receive(&mut self, now: Time, from: NodeId, is_leader: bool, note: ListNote) -> Option<ListNote> {
        let is_believed = is_leader && !self.is_holding;
        match note {
            ListNote::Received { list, serial } => {
                self.hear(now, from, if list == self.current.id { serial } else { 0 });
            }
            ListNote::Holding { list } => {
                self.hear(now, from, 0);
                if is_believed {
                    self.follow(now, list);
                }
            }
            ListNote::Changed { list, after, serial, last, page } if is_believed => {
                self.follow(now, list);
                // The wire drops a frame that was overtaken, so this is the page's newest form, even after a gap.
                self.current.pages.insert(page.index, (serial, page.connections));
                if after <= self.current.serial {
                    self.current.serial = self.current.serial.max(serial);
                }
                return last.then(|| self.note(now));
            }
            ListNote::Changed { .. } => {}
        }
        None
    }

    /// Forgets those for which `keep` is false, until they speak again.
    pub fn retain_members(&mut self, keep: impl Fn(NodeId) -> bool) {
        self.members.retain(|&id, _| keep(id));
    }

    /// When [`Lists::next_batch`] has something to send.
    pub fn deadline(&self) -> Time {
        self.next_member().map_or(Time::NEVER, |(_, due)| due)
    }

    /// A few of the pages that one member lacks, the oldest change first.
    pub fn next_batch(&mut self, now: Time) -> Option<(NodeId, Vec<ListNote>)> {
        let (to, _) = self.next_member().filter(|&(_, due)| due <= now)?;
        let member = self.members.get_mut(&to)?;
        member.tries_left -= 1;
        member.next_try = now + RETRY_GAP;
        let mut after = member.serial;
        let mut lacking: Vec<_> = self.current.pages.iter().filter(|(_, (serial, _))| *serial > after).collect();
        lacking.sort_unstable_by_key(|(_, (serial, _))| *serial);
        lacking.truncate(PAGES_PER_BATCH);
        let mut batch = Vec::new();
        for &(&index, &(serial, ref connections)) in &lacking {
            let last = batch.len() + 1 == lacking.len();
            let page = Page { index, connections: connections.clone() };
            batch.push(ListNote::Changed { list: self.current.id, after, serial, last, page });
            after = serial;
        }
        Some((to, batch))
    }

    fn next_member(&self) -> Option<(NodeId, Time)> {
        let is_owed = |member: &Member| self.is_holding && member.tries_left > 0 && member.serial < self.current.serial;
        let owed = self.members.iter().filter(|(_, member)| is_owed(member));
        owed.map(|(&id, member)| (id, member.next_try)).min_by_key(|&(_, due)| due)
    }

    fn hear(&mut self, now: Time, from: NodeId, serial: u64) {
        let member = self.members.entry(from).or_default();
        // Only progress hurries the next batch, or a path that loses large datagrams would be flooded.
        if serial > member.serial {
            member.next_try = now;
        }
        member.serial = serial;
        member.tries_left = TRIES;
    }

    /// The holder of the list `id` is alive.
    fn follow(&mut self, now: Time, id: u32) {
        if id != self.current.id {
            let old = std::mem::replace(&mut self.current, List { id, ..List::default() });
            if old.pages.values().any(|(_, connections)| !connections.is_empty()) {
                self.former.push_back(old);
            }
            if self.former.len() > MAX_FORMER_LISTS {
                self.former.pop_front();
            }
            for member in self.members.values_mut() {
                member.serial = 0;
            }
            self.since = now;
        } else if now >= self.since + WAKING_TIME {
            self.former.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tickle::pages::Pages;
    use crate::tickle::pages::tests::connections;

    fn id(node: usize) -> NodeId {
        ([192, 0, 2, node as u8], 9427).into()
    }

    struct Cluster {
        nodes: [Lists; 3],
        holder: usize,
        pages: Pages,
        now: Time,
        rng: fastrand::Rng,
        loss_percent: u8,
        pages_sent: usize,
    }

    impl Cluster {
        /// Node 0 holds, with connections from these ports.
        fn new(ports: impl IntoIterator<Item = u16>) -> Cluster {
            let (nodes, pages, now) = Default::default();
            let rng = fastrand::Rng::with_seed(1);
            let mut cluster = Cluster { nodes, holder: 0, pages, now, rng, loss_percent: 0, pages_sent: 0 };
            cluster.take_over(0);
            cluster.connect(ports);
            cluster
        }

        /// Returns what the new holder would tickle.
        fn take_over(&mut self, node: usize) -> Vec<Connection> {
            self.nodes[self.holder].end_hold();
            self.holder = node;
            self.pages = Pages::default();
            self.nodes[node].begin_hold(self.now, self.rng.u32(..));
            let mut inherited: Vec<_> = self.nodes[node].inherited().copied().collect();
            inherited.sort_unstable();
            inherited
        }

        fn connect(&mut self, ports: impl IntoIterator<Item = u16>) {
            for page in self.pages.update(&connections(ports)) {
                self.nodes[self.holder].change(page);
            }
        }

        fn send(&mut self, from: usize, to: usize, note: ListNote) {
            if self.rng.u8(..100) >= self.loss_percent
                && let Some(answer) = self.nodes[to].receive(self.now, id(from), from == self.holder, note)
            {
                self.send(to, from, answer);
            }
        }

        fn run(&mut self, seconds: u64) {
            for tick in 0..seconds * 100 {
                self.now = self.now + ms(10);
                for from in 0..3 {
                    for to in (0..3).filter(|&to| to != from && tick % 100 == 0) {
                        let hello = self.nodes[from].note(self.now);
                        self.send(from, to, hello);
                    }
                    let Some((to, batch)) = self.nodes[from].next_batch(self.now) else { continue };
                    assert!((1..=16).contains(&batch.len()));
                    self.pages_sent += batch.len();
                    for note in batch {
                        self.send(from, (0..3).find(|&node| id(node) == to).unwrap(), note);
                    }
                }
            }
        }
    }

    #[test]
    fn each_page_goes_once_to_each_member_and_then_nothing() {
        let mut cluster = Cluster::new(0..10_000);
        cluster.run(30);
        assert_eq!((cluster.pages_sent, cluster.nodes[0].deadline()), (2 * 400, Time::NEVER));
        cluster.connect(1..10_000);
        cluster.run(1);
        assert_eq!(cluster.pages_sent, 2 * 401);
        assert_eq!(cluster.take_over(2), connections(1..10_000));
    }

    #[test]
    fn a_list_that_keeps_changing_arrives_through_heavy_loss() {
        for seed in 0..20 {
            let mut cluster = Cluster::new(0..2000);
            cluster.rng.seed(seed);
            cluster.loss_percent = 30;
            for second in 1..=10 {
                cluster.run(1);
                cluster.connect((0..2000).filter(|port| port % 97 != second));
            }
            cluster.run(60);
            assert_eq!(cluster.take_over(1), connections((0..2000).filter(|port| port % 97 != 10)));
        }
    }

    #[test]
    fn a_member_that_restarts_gets_the_list_again() {
        let mut cluster = Cluster::new(0..1000);
        cluster.run(2);
        cluster.nodes[1] = Lists::default();
        cluster.run(1);
        assert_eq!(cluster.take_over(1), connections(0..1000));
    }

    #[test]
    fn a_silent_member_is_soon_left_alone() {
        let mut cluster = Cluster::new([]);
        cluster.run(1);
        cluster.loss_percent = 100;
        cluster.connect([1]);
        cluster.run(60);
        assert_eq!(cluster.pages_sent, 2 * 3);
    }

    #[test]
    fn a_list_outlives_a_short_hold_but_not_a_long_one() {
        for (seconds, expected) in [(0, 0..100), (2, 0..150), (12, 100..150)] {
            let mut cluster = Cluster::new(0..100);
            cluster.run(20);
            cluster.take_over(1);
            cluster.connect(100..150);
            cluster.run(seconds);
            // Time without a holder wakes nobody.
            cluster.now = cluster.now + ms(600_000);
            assert_eq!(cluster.take_over(2), connections(expected));
        }
    }

    #[test]
    fn only_the_last_few_lists_are_kept() {
        let mut cluster = Cluster::new([0]);
        for port in 1..6 {
            cluster.take_over(0);
            cluster.connect([port]);
        }
        assert_eq!(cluster.take_over(0), connections(3..6));
    }

    #[test]
    fn only_the_leader_is_believed() {
        let mut cluster = Cluster::new([1]);
        cluster.run(1);
        let page = Page { index: 0, connections: connections([2]) };
        cluster.send(2, 1, ListNote::Changed { list: 7, after: 0, serial: 9, last: true, page });
        assert_eq!(cluster.take_over(1), connections([1]));
    }
}
