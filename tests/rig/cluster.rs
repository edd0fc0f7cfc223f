//! A set of hosts with one floating IP. Dropping it fails the test if two hosts ever held that address
//! at once, or if a host's own addresses or routes changed without the test's doing.

use super::holders::{Holders, Record};
use super::host::Host;
use super::lan::{self, FLOATING, Family};
use super::naming::{self, named};
use super::{failure, last_lines, sandbox, upstream, wait_for, wait_until};
use leil_uraft::helper::protocol::admin::{Admin, Status};
use leil_uraft::node::ServerState;
use leil_uraft::report::{NodeStatus, Snapshot};
use std::net::IpAddr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    StandIn,
    /// From `LEILFS_PREFIX`.
    Real,
}

pub struct Cluster {
    pub hosts: Vec<Host>,
    pub floating: IpAddr,
    pub server: Server,
    /// Two holders don't fail the test, as when other programs than ours run.
    pub tolerates_overlap: bool,
    holders: Holders,
}

impl Cluster {
    /// Nothing runs yet. The timings are the defaults.
    pub fn with_defaults(size: usize, server: Server, family: Family) -> Cluster {
        lan::create(family);
        let floating = family.ip(FLOATING);
        sandbox::define_name("floating.test", floating);
        // Upstream's helper runs sudo, which looks this up.
        let own_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        sandbox::define_name(own_name.trim(), [127, 0, 1, 1].into());
        let holders = Holders::watch(floating);
        let (path, metadata) = match server {
            Server::Real => {
                if upstream::is_lizardfs() {
                    naming::choose(naming::LIZARDFS);
                }
                (upstream::search_path(), "SFSM NEW")
            }
            Server::StandIn => {
                let link = |name| {
                    std::os::unix::fs::symlink(std::env::current_exe().unwrap(), sandbox::folder().join(named(name)))
                };
                link("sfsmaster").and(link("sfsmetarestore")).unwrap();
                (sandbox::folder().display().to_string(), "1")
            }
        };
        let listed: Vec<_> = (1..=size).map(|last| family.ip(last as u8).to_string()).collect();
        let hosts: Vec<_> = (0..size).map(|id| Host::new(id, family, listed.clone(), &path, holders.clone())).collect();
        for host in &hosts {
            std::fs::write(host.data("metadata.sfs"), named(metadata)).unwrap();
        }
        Cluster { hosts, floating, server, tolerates_overlap: false, holders }
    }

    pub fn new(size: usize, server: Server) -> Cluster {
        Cluster::of_family(size, server, Family::V4)
    }

    /// With timeouts that a busy test machine doesn't run into. And no shadow is restarted unasked, which a leader
    /// does ten seconds after a mount, and so in another step of the test on each machine.
    pub fn of_family(size: usize, server: Server, family: Family) -> Cluster {
        let mut cluster = Cluster::with_defaults(size, server, family);
        cluster.set("ELECTION_TIMEOUT_MIN", 1500).set("ELECTION_TIMEOUT_MAX", 1700);
        cluster.set("URAFT_GETVERSION_TIMEOUT", 5000).set("URAFT_SESSION_REFRESH", 0);
        cluster
    }

    /// Nothing runs yet. The heartbeats use `eth1`, on a switch of their own.
    pub fn with_two_networks(size: usize, server: Server, family: Family) -> Cluster {
        let mut cluster = Cluster::of_family(size, server, family);
        // Or the test's own host would answer on the far end of an unplugged cable.
        std::fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1").unwrap();
        lan::ip("link add br1 up type bridge");
        lan::ip("address add 198.51.100.200/24 dev br1");
        for host in &mut cluster.hosts {
            host.ip = [198, 51, 100, host.id as u8 + 1].into();
            host.listed = (1..=size).map(|last| format!("198.51.100.{last}")).collect();
            host.net.plug_in(host.id, 1);
            lan::ip(&format!("link set port{}-1 master br1", host.id));
            host.net.ip(&format!("address add {}/24 dev eth1", host.ip));
        }
        cluster
    }

    /// The first three of `size` hosts run, and know nothing of the others.
    pub fn first_three_of(size: usize, server: Server) -> Cluster {
        let mut cluster = Cluster::new(size, server);
        for host in &mut cluster.hosts[..3] {
            host.listed.truncate(3);
            host.boot();
        }
        cluster.await_settled();
        cluster
    }

    /// Nothing runs yet. Every host has the helper that [`Host::use_helper`] makes of `cases`.
    pub fn with_helper(size: usize, server: Server, cases: &str) -> Cluster {
        let mut cluster = Cluster::new(size, server);
        for host in &mut cluster.hosts {
            host.use_helper(cases);
        }
        cluster
    }

    /// A settled cluster of three, and its master.
    pub fn running(server: Server) -> (Cluster, usize) {
        let mut cluster = Cluster::new(3, server);
        let master = cluster.boot();
        (cluster, master)
    }

    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Cluster {
        for host in &mut self.hosts {
            host.set(key, value.to_string());
        }
        self
    }

    /// Boots every host, and waits for nothing.
    pub fn start(&mut self) {
        for host in &mut self.hosts {
            host.boot();
        }
    }

    /// Boots every host, waits until the cluster has settled, and returns the master.
    pub fn boot(&mut self) -> usize {
        self.start();
        self.await_settled()
    }

    pub fn record(&self) -> Record {
        self.holders.record()
    }

    /// What a client gets from the floating IP.
    pub fn ask_master(&self, timeout: Duration) -> Option<Status> {
        let status = Admin::connect((self.floating, 9421).into(), timeout).and_then(|mut admin| admin.status());
        status.ok().filter(|status| status.state == ServerState::Master)
    }

    pub fn master(&self) -> Option<usize> {
        let [holder] = self.record().holding[..] else { return None };
        self.ask_master(Duration::from_millis(200)).filter(|_| self.record().holding == [holder]).map(|_| holder)
    }

    /// Clients reach a master before its `promote` has ended, and until then its daemon doesn't act as the master's.
    /// Its voters hear of that later still. Other programs than ours give no status.
    fn is_promoted(&self, master: usize) -> bool {
        let Some(status) = self[master].status() else { return true };
        let votes = |host: &&Host| entry(&status, host).is_some_and(|node| node.reachable && node.granted_vote);
        let mut views = self.running_hosts().filter(votes).filter_map(Host::status);
        names_holder(&status, &self[master]) && views.all(|view| names_holder(&view, &self[master]))
    }

    fn running_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.daemon.is_some())
    }

    #[track_caller]
    pub fn master_version(&self) -> u64 {
        wait_for("the master to answer", || self.ask_master(Duration::from_secs(5))).version
    }

    #[track_caller]
    pub fn await_master(&self) -> usize {
        wait_for("a master", || self.master().filter(|&master| self.is_promoted(master)))
    }

    #[track_caller]
    pub fn await_other_master(&self, old: usize) -> usize {
        wait_for("another master", || {
            self.master().filter(|&master| master != old).filter(|&master| self.is_promoted(master))
        })
    }

    #[track_caller]
    pub fn await_no_holder(&self) {
        wait_until("the address to go", || self.record().holding.is_empty());
    }

    /// A master, and every other running member ready to take over from it. A test may go on to ask any node, so all
    /// must say so. The servers are asked too, since what a daemon says of them may be a moment old.
    pub fn settled(&self) -> Option<usize> {
        let master = self.master()?;
        let status = self[master].status()?;
        let others: Vec<_> =
            self.running_hosts().filter(|host| host.id != master && entry(&status, host).is_some()).collect();
        let agrees = |view: &Snapshot| {
            // While their member lists differ, two followers may never hear of each other.
            let hears_all = view.holds_lease || status.mismatched.is_empty();
            names_holder(view, &self[master])
                && view.refreshing.is_none()
                && (!hears_all || others.iter().all(|host| is_ready(view, host)))
        };
        let follows = |host: &&Host| {
            let is_loaded = |server: Status| server.state == ServerState::Shadow && server.version > 0;
            entry(&status, host).is_some_and(|node| node.granted_vote)
                && host.status().is_some_and(|view| agrees(&view))
                && (!host.has_server() || host.server_status().is_some_and(is_loaded))
        };
        (agrees(&status) && others.iter().all(follows)).then_some(master)
    }

    #[track_caller]
    pub fn await_settled(&self) -> usize {
        wait_for("a master with all its shadows", || self.settled())
    }

    /// Runs `disturb`, after which the address and the term must be as they were.
    #[track_caller]
    pub fn expect_no_failover(&mut self, disturb: impl FnOnce(&mut Cluster)) {
        let master = self.await_master();
        let state = |cluster: &Cluster| {
            (cluster.record().gains, cluster.record().holding, cluster[master].status().unwrap().term)
        };
        let before = state(self);
        disturb(self);
        assert_eq!(state(self), before, "the address moved, or there was an election");
    }

    pub fn others(&self, host: usize) -> Vec<usize> {
        (0..self.hosts.len()).filter(|&other| other != host).collect()
    }
}

/// What a status says of that host. Nothing, if it is no member.
fn entry<'a>(status: &'a Snapshot, host: &Host) -> Option<&'a NodeStatus> {
    status.nodes.iter().find(|node| node.address.is_some_and(|address| address.ip() == host.ip))
}

fn names_holder(status: &Snapshot, host: &Host) -> bool {
    let holder = status.holder.and_then(|holder| status.nodes[holder].address);
    holder.is_some_and(|address| address.ip() == host.ip) && !status.address_missing
}

fn is_ready(status: &Snapshot, host: &Host) -> bool {
    entry(status, host).is_some_and(|node| {
        let is_able = node.keeps_up() && (node.cannot_lead.is_none() || node.drained);
        node.reachable && (is_able || !host.has_server())
    })
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let overlaps = !self.tolerates_overlap && self.record().overlaps > 0;
        let harm = |host: &Host| (host.id, host.net.own.take_harm());
        let harmed: Vec<_> = self.hosts.iter().map(harm).filter(|(_, harm)| !harm.is_empty()).collect();
        let _report = Report(self);
        if std::thread::panicking() {
            return eprintln!("--- two holders: {overlaps}; changes to the hosts' own networks: {harmed:?}");
        }
        assert!(!overlaps, "two hosts held the address");
        assert!(harmed.is_empty(), "a host's own network changed: {harmed:#?}");
        for host in &self.hosts {
            let is_leader =
                || host.daemon.is_some() && host.daemon_runs() && host.status().is_none_or(|status| status.holds_lease);
            wait_until("a hold on clients to end", || !host.net.holds_clients() || is_leader());
        }
    }
}

/// Shows the logs if the test has failed, be it only in the last checks.
struct Report<'a>(&'a Cluster);

impl Drop for Report<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- hosts that held the address\n{}", last_lines(&self.0.record().events.join("\n"), 20));
            self.0.hosts.iter().for_each(|host| eprintln!("{}", failure::describe(host)));
        }
    }
}

impl Index<usize> for Cluster {
    type Output = Host;

    fn index(&self, id: usize) -> &Host {
        &self.hosts[id]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, id: usize) -> &mut Host {
        &mut self.hosts[id]
    }
}
