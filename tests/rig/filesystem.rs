//! A cluster of real servers with its chunkservers, and the faults that make a failover lose changes for certain.

use super::chunkserver::{Chunkserver, QUICK_RECONNECTION, ask_master};
use super::cluster::{Cluster, Server};
use super::lan;
use super::mount::Mount;
use super::naming::named;
use super::{wait_for, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::time::{Duration, Instant};

/// The goal of two data parts and one of parity.
pub const ERASURE_CODED: &str = "coded";
/// Half the time after which the server itself frees a chunk's lock.
const WELL_BEFORE_A_LOCK_EXPIRES: Duration = Duration::from_secs(60);

pub struct Filesystem {
    pub chunkservers: Vec<Chunkserver>,
    pub cluster: Cluster,
    pub master: usize,
}

impl Filesystem {
    /// Three servers, with `settings` as further lines of their files, and no chunkserver yet.
    pub fn new(settings: &str) -> Filesystem {
        let mut cluster = Cluster::new(3, Server::Real);
        // The shadows stay fit to lead however slowly the test runs, and none is restarted in the middle of it.
        cluster.set("URAFT_MAX_LAG", 600_000).set("URAFT_SESSION_REFRESH", 0);
        configure_servers(&cluster, settings);
        let master = cluster.boot();
        Filesystem { chunkservers: Vec::new(), cluster, master }
    }

    /// Mounts whose sessions every server knows. A call may fail while a mount is getting a new session.
    pub fn mounts<const N: usize>(&self) -> [Mount; N] {
        let mounts = [(); N].map(|()| Mount::new(&self.cluster));
        // A server reads that file only as it starts.
        let restart = |shadow: usize| {
            let host = &self.cluster[shadow];
            fs::copy(self.cluster[self.master].data("sessions.sfs"), host.data("sessions.sfs")).unwrap();
            let old = host.server_pid();
            host.signal_server(Signal::SIGKILL);
            (host, old)
        };
        for (host, old) in Vec::from_iter(self.cluster.others(self.master).into_iter().map(restart)) {
            wait_until("the shadow to follow again", || {
                host.server_pid() != old && host.server_status().is_some_and(|status| status.version > 0)
            });
        }
        assert_eq!(self.cluster.await_settled(), self.master);
        mounts
    }

    pub fn add_chunkserver(&mut self) -> usize {
        self.chunkservers.push(Chunkserver::add(&self.cluster, QUICK_RECONNECTION));
        self.chunkservers.len() - 1
    }

    pub fn add_chunkserver_on(&mut self, host: usize) -> usize {
        self.chunkservers.push(Chunkserver::add_on(&self.cluster, host, QUICK_RECONNECTION));
        self.chunkservers.len() - 1
    }

    pub fn stop_chunkserver(&mut self, number: usize) {
        self.chunkservers[number].kill();
        wait_until("the master to miss the chunkserver", || !self.chunkservers[number].is_listed(&self.cluster));
    }

    /// Also one that died with its host.
    pub fn start_chunkserver(&mut self, number: usize) {
        self.chunkservers[number].kill();
        self.chunkservers[number].start();
        self.chunkservers[number].await_listed(&self.cluster);
    }

    /// After a change of master, the first write to each chunk raises its version.
    pub fn switch_over_to(&mut self, host: usize) {
        self.cluster[self.master].expect_ctl(&format!("switchover {host}"), 0, "is master");
        self.master = self.cluster.await_settled();
        assert_eq!(self.master, host);
        for chunkserver in &self.chunkservers {
            chunkserver.await_listed(&self.cluster);
        }
    }

    /// Until every node would tell its recovery of all the chunkservers.
    pub fn await_chunkservers_known(&self) {
        let count = format!("\"chunkservers\":{}", self.chunkservers.len());
        for host in &self.cluster.hosts {
            wait_until("the node to count the chunkservers", || host.read("state/state").contains(&count));
        }
    }

    pub fn a_shadow(&self) -> usize {
        self.cluster.others(self.master)[0]
    }

    pub fn await_replication(&self) {
        let version = |host: usize| wait_for("a server to answer", || self.cluster[host].server_status()).version;
        let wanted = version(self.master);
        wait_until("the shadows to have every change", || (0..3).all(|host| version(host) >= wanted));
    }

    /// All that was done until now is safe, and nothing that is done from now on reaches a shadow.
    pub fn hold_up_replication(&self) {
        self.await_replication();
        lan::drop_matching(&[format!("{} tcp sport 9419", lan::from(self.master))]);
    }

    pub fn power_off_master(&mut self) {
        self.cluster[self.master].power_off();
        lan::drop_matching(&[]);
    }

    /// Cuts the master off from the other members only.
    pub fn isolate_master(&mut self) {
        lan::drop_matching(&isolation(&self.cluster, self.master));
    }

    /// Returns the host that is lost, once another is master.
    pub fn lose_master(&mut self) -> usize {
        self.power_off_master();
        self.await_successor()
    }

    /// Returns the host whose server was killed, once another is master.
    pub fn crash_master(&mut self) -> usize {
        self.cluster[self.master].signal_server(Signal::SIGKILL);
        self.await_successor()
    }

    fn await_successor(&mut self) -> usize {
        let new = self.cluster.await_other_master(self.master);
        std::mem::replace(&mut self.master, new)
    }

    pub fn bring_back(&mut self, host: usize) {
        self.cluster[host].plug();
        self.cluster[host].boot();
        assert_eq!(self.cluster.await_settled(), self.master);
    }

    /// The master's changes since its last dump.
    pub fn changes(&self) -> String {
        self.cluster[self.master].read("data/changelog.sfs")
    }

    pub fn session_of(&self, mount: &Mount) -> String {
        let is_its = |line: &Vec<String>| line.iter().any(|word| mount.root().as_os_str() == word.as_str());
        wait_for("the mount's session", || ask_master(&self.cluster, "list-mounts").into_iter().find(is_its)).remove(0)
    }
}

/// For [`lan::drop_matching`]: all between that host and the other members. Clients and chunkservers still reach it.
pub fn isolation(cluster: &Cluster, host: usize) -> Vec<String> {
    let link = |from, to| format!("{} {}", lan::from(from), lan::to(to));
    cluster.others(host).into_iter().flat_map(|other| [link(host, other), link(other, host)]).collect()
}

/// Adds lines to each server's file, and defines [`ERASURE_CODED`]. Call it before any server starts.
pub fn configure_servers(cluster: &Cluster, settings: &str) {
    for host in &cluster.hosts {
        let goals = host.folder.join("goals.cfg");
        fs::write(&goals, format!("10 {ERASURE_CODED} : $ec(2,1)\n")).unwrap();
        let text = format!("{}CUSTOM_GOALS_FILENAME = {}\n{settings}\n", host.read("sfsmaster.cfg"), goals.display());
        fs::write(host.folder.join(named("sfsmaster.cfg")), text).unwrap();
    }
}

/// Waits for what a chunk's lock may hold up, and fails if only the lock's expiry could end the wait.
#[track_caller]
pub fn await_despite_locks(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    wait_until(what, || holds() || started.elapsed() > WELL_BEFORE_A_LOCK_EXPIRES);
    assert!(holds(), "still waiting for {what}, after {WELL_BEFORE_A_LOCK_EXPIRES:?}");
}
