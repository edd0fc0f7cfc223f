//! Random, overlapping faults on the real programs, under a client that counts what it loses.
//! The real server also has chunkservers, and applications whose files must show no harm beyond those losses.
//!
//! `CHAOS_FAULTS`, `CHAOS_SEED`, `CHAOS_TIMEOUT` and `CHAOS_MAX_LAG` set the run.

use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::filesystem::{ERASURE_CODED, configure_servers, isolation};
use crate::rig::ledger::Ledger;
use crate::rig::mount::Mount;
use crate::rig::{lan, number_from_environment, pause, wait_for, wait_until};
use leil_uraft::helper::datadir::changelog::{History, Log, Operation};
use leil_uraft::helper::protocol::admin::Admin;
use leil_uraft::helper::recover::session::{Chunk, Session};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

crate::tests! {
    overlapping_faults_give_neither_two_holders_nor_a_stale_master: Both + "nft",
}

/// A master's last writes are known to nobody until its version has been read and stored.
const UNKNOWN_TAIL: Duration = Duration::from_millis(2000);
/// Recovery gets its chance first.
const OPERATORS_DELAY: Duration = Duration::from_secs(60);
const SHARED_HOST: usize = 0;
const SHORT_RUN: u64 = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Partition,
    OneWayPartition,
    PartialPartition,
    Loss,
    /// Often the next fault comes only after the lag has passed `URAFT_MAX_LAG`.
    LaggingShadows,
    Switchover,
    HostLoss,
    /// The master's last changes reach no shadow, and then its host is lost or cut off.
    LossyFailover,
    Daemon(Signal),
    Guard(Signal),
    Server(Signal),
    KillDuringPromotion,
}

const FAULTS: [Fault; 18] = {
    use {Fault::*, Signal::*};
    [
        Partition,
        OneWayPartition,
        PartialPartition,
        Loss,
        LaggingShadows,
        LaggingShadows,
        Switchover,
        HostLoss,
        LossyFailover,
        LossyFailover,
        Daemon(SIGKILL),
        Daemon(SIGSTOP),
        Daemon(SIGTERM),
        Guard(SIGKILL),
        Guard(SIGSTOP),
        Server(SIGKILL),
        Server(SIGSTOP),
        KillDuringPromotion,
    ]
};

/// What it takes to end a fault.
enum Cure {
    Filter(Vec<String>),
    Continue(Pid),
    Boot(usize),
    StartDaemon(usize),
    Await(std::process::Child),
}

struct Chaos {
    /// The first shares the host [`SHARED_HOST`].
    chunkservers: Vec<Chunkserver>,
    cluster: Cluster,
    rng: fastrand::Rng,
    cures: Vec<Cure>,
    /// A host gets one fault of its processes at a time: no guarantee covers a daemon and its guard at once.
    afflicted: Vec<usize>,
    max_lag: u64,
    timeout: u64,
}

fn overlapping_faults_give_neither_two_holders_nor_a_stale_master(server: Server) {
    let count = number_from_environment("CHAOS_FAULTS", SHORT_RUN);
    let seed = number_from_environment("CHAOS_SEED", 1);
    let timeout = number_from_environment("CHAOS_TIMEOUT", 1000);
    let max_lag = number_from_environment("CHAOS_MAX_LAG", 2000);
    let mut cluster = Cluster::new(3, server);
    cluster.set("URAFT_SESSION_REFRESH", 1);
    cluster.set("ELECTION_TIMEOUT_MIN", timeout).set("ELECTION_TIMEOUT_MAX", timeout * 3 / 2);
    cluster.set("URAFT_HANG_TIMEOUT", 1000).set("URAFT_MAX_LAG", max_lag);
    for host in &mut cluster.hosts {
        // Delay the promotion before it adds the address, so that one that outlives its lease makes two holders.
        host.use_helper("promote) if rm ../slow 2>/dev/null; then touch promoting; sleep 1.5; fi ;;");
    }
    configure_servers(&cluster, if count > SHORT_RUN { "METADATA_DUMP_PERIOD_SECONDS = 300" } else { "" });
    cluster.boot();
    let client = Client::start(&cluster, if server == Server::Real { GENTLY / 5 } else { GENTLY * 4 });
    let (chunkservers, ledger) = (server == Server::Real).then(|| start_applications(&cluster, seed)).unzip();
    let mut chaos = Chaos {
        chunkservers: chunkservers.unwrap_or_default(),
        cluster,
        rng: fastrand::Rng::with_seed(seed),
        cures: Vec::new(),
        afflicted: Vec::new(),
        max_lag,
        timeout,
    };
    let mut faults: Vec<_> = FAULTS.into_iter().cycle().take(count as usize).collect();
    chaos.rng.shuffle(&mut faults);
    while !faults.is_empty() {
        chaos.cluster.await_settled();
        client.await_progress();
        if let Some(ledger) = &ledger {
            await_mending(&chaos.cluster);
            ledger.await_progress();
        }
        let mut round = faults.split_off(faults.len().saturating_sub(chaos.rng.usize(1..=4)));
        // The kill during a promotion goes first, since other faults may prevent the promotion.
        // Lag goes next, since it only matters to a failover that comes after it.
        round.sort_by_key(|&fault| (fault != Fault::KillDuringPromotion, fault != Fault::LaggingShadows));
        for &fault in &round {
            chaos.inject(fault);
            pause(chaos.rng.u64(..timeout * 2));
        }
        chaos.heal();
        chaos.cluster.await_master();
        assert_eq!(chaos.cluster.record().overlaps, 0, "after {round:?}");
    }
    chaos.cluster.await_settled();
    client.await_progress();
    let record = chaos.cluster.record();
    let writes = client.writes();
    ledger.iter().for_each(Ledger::stop);
    let fates = client.stop_and_check();
    let losses = fates.losses();
    let mut oldest = Duration::ZERO;
    for loss in &losses {
        let promoted = record.gained_at.iter().find(|&&at| at > loss.last).expect("a new master");
        let age = *promoted - loss.first;
        let span = loss.last - loss.first;
        // The 1500 ms are the delay that this test's helper may add to a promotion.
        let is_stale = age > Duration::from_millis(max_lag + timeout + 1500) && span > UNKNOWN_TAIL;
        assert!(!is_stale, "{} writes over {span:?} are lost, from {age:?} before the promotion", loss.writes);
        oldest = oldest.max(age);
    }
    println!(
        "seed {seed}: {count} faults, {} gains of the address, two holders for {:?}; {} of {writes} writes lost in {} \
         failovers, the oldest {oldest:?} before its promotion",
        record.gains.len(),
        record.overlap_time,
        losses.iter().map(|loss| loss.writes).sum::<usize>(),
        losses.len(),
    );
    if let Some(ledger) = ledger {
        let windows: Vec<_> = record.gained_at.iter().filter_map(|&promoted| fates.lost_window(promoted)).collect();
        println!("{}", ledger.judge(&chaos.cluster, &windows));
    }
}

/// With every host back, no chunk may stay missing. The server is asked, and not the daemon.
fn await_mending(cluster: &Cluster) {
    let missing = || Admin::connect((cluster.floating, 9421).into(), Duration::from_secs(1))?.missing_chunks();
    let mut looked_at = Instant::now();
    wait_until("the mending", || {
        if looked_at.elapsed() > OPERATORS_DELAY {
            repair_cut_raises(cluster);
            looked_at = Instant::now();
        }
        missing().is_ok_and(|count| count == 0)
    });
}

/// A chunkserver that is lost while the master raises a chunk for a client stays a version behind, with or without a
/// failover. The docs leave that to `filerepair`. So this repairs a missing chunk only if its last lines in the log are such a
/// raise and the end of that lock, under one master.
fn repair_cut_raises(cluster: &Cluster) {
    let host = &cluster[cluster.await_master()];
    let log = |name| Log::whole(host.data(name));
    let mut history = History::new(["changelog.sfs", "changelog.sfs.1", "changelog.sfs.2"].map(log).into(), u64::MAX);
    let (mut ended, mut seen, mut raises) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    while let Some(change) = history.previous().unwrap() {
        match change.operation() {
            Operation::Unlock { chunk } => _ = ended.insert(chunk),
            Operation::Raise { chunk } => _ = seen.insert(chunk),
            Operation::Lock(lock) if seen.insert(lock.chunk) && lock.raises_version && ended.contains(&lock.chunk) => {
                raises.push(lock)
            }
            _ if change.root_unlock().is_some_and(|marker| marker.start == 0) => ended.clear(),
            _ => {}
        }
    }
    let master = (cluster.floating, 9421).into();
    let Ok(Some(mut session)) = Session::open(master, 32, Duration::from_secs(30)) else { return };
    for lock in raises {
        if session.locked_chunks(&[lock]).unwrap().iter().flatten().any(Chunk::is_missing) {
            println!("an operator repairs inode {}: {} chunks", lock.inode, session.repair(lock.inode, false).unwrap());
        }
    }
}

fn start_applications(cluster: &Cluster, seed: u64) -> (Vec<Chunkserver>, Ledger) {
    let mut chunkservers = vec![Chunkserver::add_on(cluster, SHARED_HOST, QUICK_RECONNECTION)];
    // Enough for every part of a coded chunk while the first is away. One that lacks a part may be beyond mending.
    chunkservers.extend([(); 3].map(|()| Chunkserver::add(cluster, QUICK_RECONNECTION)));
    let mounts = [(); 2].map(|()| Mount::new(cluster));
    let mut ledger = Ledger::default();
    let folders = [("single", "1"), ("copied", "2"), ("coded", ERASURE_CODED), ("tripled", "3")];
    for (number, (folder, goal)) in folders.into_iter().enumerate() {
        let mount = &mounts[number % mounts.len()];
        mount.set_goal(folder, goal);
        ledger.start(mount, folder, seed * 100 + number as u64);
    }
    (chunkservers, ledger)
}

impl Chaos {
    fn inject(&mut self, fault: Fault) {
        let holder = self.cluster.record().holding.first().copied();
        let spared: Vec<_> = (0..3).filter(|host| !self.afflicted.contains(host)).collect();
        let any = self.rng.choice(spared.iter().copied());
        let Some(victim) = holder.filter(|holder| spared.contains(holder) && self.rng.u8(..4) > 0).or(any) else {
            return;
        };
        eprintln!("{fault:?} on host {victim}, with holder {holder:?}");
        let other = (victim + 1) % 3;
        let host = &mut self.cluster[victim];
        let cut_off = vec![lan::to(victim), lan::from(victim)];
        let link = |from, to| format!("{} {}", lan::from(from), lan::to(to));
        match fault {
            Fault::Partition => self.filter(cut_off),
            Fault::OneWayPartition => {
                let direction = self.rng.choice(cut_off);
                self.filter(Vec::from_iter(direction));
            }
            Fault::PartialPartition => self.filter(vec![link(victim, other), link(other, victim)]),
            Fault::Loss => self.filter(vec![lan::at_random(20)]),
            Fault::LaggingShadows => {
                let whom = if self.rng.bool() { lan::to(other) } else { String::new() };
                self.filter(vec![format!("{whom} tcp sport 9419")]);
                pause(self.rng.u64(..self.max_lag * 5 / 2));
            }
            Fault::Switchover => {
                let mut command = host.tool("leil-uraftctl", "switchover");
                self.cures.push(Cure::Await(command.stdout(host.log_file()).stderr(host.log_file()).spawn().unwrap()));
            }
            Fault::HostLoss => {
                host.power_off();
                self.afflict(victim, Cure::Boot(victim));
            }
            Fault::LossyFailover => {
                self.filter(vec![format!("{} tcp sport 9419", lan::from(victim))]);
                pause(self.rng.u64(self.max_lag / 8..self.max_lag / 2));
                if self.rng.bool() {
                    self.cluster[victim].power_off();
                    self.afflict(victim, Cure::Boot(victim));
                } else {
                    self.filter(isolation(&self.cluster, victim));
                }
                // Long enough for an election, unless other faults prevent it.
                pause(self.timeout * 2);
            }
            Fault::Daemon(signal) => {
                host.signal_daemon(signal);
                let cure = if signal == Signal::SIGSTOP {
                    Cure::Continue(host.daemon_pid())
                } else {
                    Cure::StartDaemon(victim)
                };
                self.afflict(victim, cure);
            }
            Fault::Guard(signal) => {
                // Cut the host off too, so that its address has to go while the guard is out of action.
                let guard = host.guard_pid();
                self.filter(cut_off);
                let _ = kill(guard, signal);
                self.afflict(victim, Cure::Continue(guard));
            }
            Fault::Server(signal) => {
                let Some(server) = host.server_pid() else { return };
                let _ = kill(server, signal);
                self.afflict(victim, Cure::Continue(server));
            }
            Fault::KillDuringPromotion if self.cures.is_empty() => self.kill_during_promotion(),
            Fault::KillDuringPromotion => self.inject(Fault::Daemon(Signal::SIGKILL)),
        }
    }

    fn kill_during_promotion(&mut self) {
        let cluster = &self.cluster;
        let master = cluster.await_master();
        std::fs::write(cluster[master].folder.join("../slow"), "").unwrap();
        cluster[master].signal_server(Signal::SIGKILL);
        let is_promoting = |id: &usize| std::fs::remove_file(cluster[*id].folder.join("promoting")).is_ok();
        let slow = wait_for("a promotion", || (0..3).find(is_promoting));
        cluster[slow].signal_daemon(Signal::SIGKILL);
        wait_until("its promotion to end", || cluster[slow].processes_named("sleep").is_empty());
        self.afflict(slow, Cure::StartDaemon(slow));
    }

    fn afflict(&mut self, host: usize, cure: Cure) {
        self.afflicted.push(host);
        self.cures.push(cure);
    }

    fn filter(&mut self, rules: Vec<String>) {
        self.cures.push(Cure::Filter(rules));
        self.apply_filters();
    }

    fn apply_filters(&self) {
        let mut all = Vec::new();
        for cure in &self.cures {
            if let Cure::Filter(rules) = cure {
                all.extend_from_slice(rules);
            }
        }
        lan::drop_matching(&all);
    }

    /// One fault after another, in any order.
    fn heal(&mut self) {
        self.rng.shuffle(&mut self.cures);
        // A daemon that is stopping, or a switchover, may wait for the other cures.
        self.cures.sort_by_key(|cure| match cure {
            Cure::Await(_) => 0,
            Cure::StartDaemon(host) if self.cluster.hosts[*host].daemon_runs() => 1,
            _ => 2,
        });
        while let Some(cure) = self.cures.pop() {
            match cure {
                Cure::Filter(_) => self.apply_filters(),
                Cure::Continue(pid) => _ = kill(pid, Signal::SIGCONT),
                Cure::Boot(host) => {
                    self.cluster[host].plug();
                    self.cluster[host].boot();
                    if let Some(chunkserver) = self.chunkservers.first_mut().filter(|_| host == SHARED_HOST) {
                        chunkserver.kill();
                        chunkserver.start();
                    }
                }
                Cure::StartDaemon(host) => {
                    self.cluster[host].end_daemon(Signal::SIGCONT);
                    self.cluster[host].start_daemon();
                }
                Cure::Await(mut command) => _ = command.wait(),
            }
            pause(self.rng.u64(..self.timeout));
        }
        self.afflicted.clear();
    }
}
