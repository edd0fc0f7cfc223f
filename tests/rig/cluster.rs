//! A set of hosts with one floating IP. Dropping it fails the test if two hosts ever held that address
//! at once, or if a host's own addresses or routes changed without the test's doing.

use super::holders::{Holders, Record};
use super::host::Host;
use super::lan::{self, FLOATING, Family};
use super::naming::{self, named};
use super::{sandbox, upstream, wait_for, wait_until};
use leil_uraft::helper::protocol::admin::{Admin, Status};
use leil_uraft::node::ServerState;
use leil_uraft::report::Snapshot;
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

    /// With a timeout that a busy test machine doesn't run into.
    pub fn new(size: usize, server: Server) -> Cluster {
        let mut cluster = Cluster::with_defaults(size, server, Family::V4);
        cluster.set("ELECTION_TIMEOUT_MIN", 1500).set("ELECTION_TIMEOUT_MAX", 1700);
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
    /// Other programs than ours give no status.
    fn is_promoted(&self, master: usize) -> bool {
        self[master].status().is_none_or(|status| holds_the_address(&status))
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

    /// A master, and every other running member ready to take over from it.
    pub fn settled(&self) -> Option<usize> {
        let master = self.master()?;
        let status = self[master].status().filter(holds_the_address)?;
        let mut others = self.hosts.iter().filter(|host| host.id != master && host.daemon.is_some());
        let is_ready = |host: &Host| {
            let node = status.nodes.iter().find(|node| node.address.is_some_and(|address| address.ip() == host.ip));
            node.is_none_or(|node| {
                let follows = matches!(node.server, ServerState::Shadow | ServerState::Alive) && node.up_to_date;
                node.reachable
                    && node.granted_vote
                    && (!host.has_server() || follows && (node.cannot_lead.is_none() || node.drained))
            })
        };
        others.all(is_ready).then_some(master)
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

fn holds_the_address(status: &Snapshot) -> bool {
    status.holder == Some(status.id) && !status.address_missing
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let overlaps = !self.tolerates_overlap && self.record().overlaps > 0;
        let harm = |host: &Host| (host.id, host.net.own.take_harm());
        let harmed: Vec<_> = self.hosts.iter().map(harm).filter(|(_, harm)| !harm.is_empty()).collect();
        if std::thread::panicking() || overlaps || !harmed.is_empty() {
            for host in &self.hosts {
                eprintln!("--- host {}\n{}", host.id, super::tail(&host.log()));
                eprintln!("{:?}", host.status());
            }
            eprintln!("--- {:?}\n--- harm to hosts: {harmed:#?}", self.record());
        }
        assert!(!overlaps || std::thread::panicking(), "two hosts held the address");
        assert!(harmed.is_empty() || std::thread::panicking(), "a host's own network changed");
        for host in self.hosts.iter().filter(|_| !std::thread::panicking()) {
            let is_leader =
                || host.daemon.is_some() && host.daemon_runs() && host.status().is_none_or(|status| status.holds_lease);
            wait_until("a hold on clients to end", || !host.net.holds_clients() || is_leader());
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
