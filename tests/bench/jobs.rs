//! One measurement, on a cluster of its own.

use crate::applications::Trial;
use crate::contender::{Contender, Timing};
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::holders::Record;
use crate::rig::host::Host;
use crate::rig::lan::Family;
use crate::rig::{pause, upstream, wait_until};
use crate::usage::{Sample, leave_alone};
use leil_uraft::helper::protocol::admin::Admin;
use leil_uraft::node::ServerState;
use nix::sys::signal::{Signal, kill};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The time that clusters get to elect a master before the load begins.
pub const START_UP_MILLIS: u64 = 15_000;
/// A new master looks more often for its returning clients for the first ten seconds.
const SETTLING_MILLIS: u64 = 11_000;
const IDLE_MILLIS: u64 = 10_000;

pub type Figures = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    Kill,
    Stop,
    Vanish,
    Switchover,
    /// As `Kill`, when the master has changes that no shadow has.
    KillAhead,
}

impl Fault {
    /// Does the slow part first, so that the fault itself comes when the result is called.
    pub fn prepare(self, cluster: &Cluster, contender: Contender, master: usize) -> impl FnOnce(&mut Cluster) + use<> {
        let host = &cluster[master];
        let helper = if contender == Contender::Upstream { upstream::install_helper(host) } else { "".into() };
        let server = host.server_pid().unwrap();
        let all = host.net.processes();
        if self == Fault::KillAhead {
            let (starved, _) = crate::crashes::starve_shadows(cluster);
            assert_eq!(starved, master);
        }
        move |cluster| match self {
            Fault::Kill | Fault::KillAhead => kill(server, Signal::SIGKILL).unwrap(),
            Fault::Stop => contender.stop(&cluster[master], &helper),
            Fault::Vanish => {
                for pid in all {
                    let _ = kill(nix::unistd::Pid::from_raw(pid), Signal::SIGSTOP);
                }
                cluster[master].power_off();
            }
            Fault::Switchover => drop(cluster[master].expect_ctl("switchover", 0, "is master")),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Task {
    Failover(Fault),
    Applications(Trial),
    Writers(crate::writers::Trial),
    Crashes {
        count: u64,
        sends_changes: bool,
    },
    Sizes {
        inodes: u32,
    },
    Commands {
        inodes: u32,
    },
    Redis(crate::redis::Trial),
    Idle,
    Handovers(u64),
    /// Run for this many seconds with no fault, counting failovers.
    Endure(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Job {
    pub contender: Contender,
    pub task: Task,
    pub size: usize,
    pub timing: Option<Timing>,
}

pub fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

impl Job {
    pub fn run(self) -> Figures {
        let started = Instant::now();
        let server = upstream::prefix().map_or(Server::StandIn, |_| Server::Real);
        let mut cluster = Cluster::with_defaults(self.size, server, Family::V4);
        if let Task::Crashes { sends_changes: false, .. } = self.task {
            for host in &mut cluster.hosts {
                host.use_helper("send-changes) exit 2 ;;");
            }
        }
        let shares_cores = matches!(self.task, Task::Applications(_) | Task::Writers(_));
        if let Task::Sizes { inodes } = self.task {
            return crate::sizes::run(&mut cluster, self.contender, inodes);
        }
        if let Task::Commands { inodes } = self.task {
            return crate::commands::run(&mut cluster, inodes);
        }
        if let Task::Redis(trial) = self.task {
            return trial.run(&mut cluster);
        }
        self.contender.boot(&mut cluster, self.timing, shares_cores);
        let figures = match self.task {
            Task::Failover(fault) => self.fail_over(&mut cluster, fault),
            Task::Applications(trial) => return trial.run(&mut cluster, self.contender),
            Task::Writers(trial) => return trial.run(&mut cluster, self.contender),
            Task::Crashes { count, .. } => return crate::crashes::run(&cluster, count),
            Task::Sizes { .. } | Task::Commands { .. } | Task::Redis(_) => unreachable!("it boots the cluster itself"),
            Task::Idle => idle(&mut cluster),
            Task::Handovers(count) => hand_over(&mut cluster, count),
            Task::Endure(seconds) => {
                pause(START_UP_MILLIS.saturating_sub(millis(started.elapsed()) as u64));
                // A timing too short for the machine is a result here, not a failure.
                cluster.tolerates_overlap = true;
                endure(&cluster, seconds)
            }
        };
        figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn fail_over(self, cluster: &mut Cluster, fault: Fault) -> Vec<(&'static str, f64)> {
        let old = await_redundancy(cluster, None);
        // A random delay, so that the fault doesn't always fall at the same point of a polling period.
        pause(1000 + leil_uraft::sys::random() % 1000);
        let before = cluster.record();
        let inject = fault.prepare(cluster, self.contender, old);
        let started = Instant::now();
        inject(cluster);
        while cluster.record().gains.len() == before.gains.len() || !is_served(cluster) {
            assert!(started.elapsed().as_secs() < 60, "no master");
            std::thread::sleep(Duration::from_micros(250));
        }
        let failover = millis(started.elapsed());
        if self.contender == Contender::Ours {
            await_redundancy(cluster, (fault == Fault::Vanish).then_some(old));
        }
        let overlaps = (cluster.record().overlaps - before.overlaps) as f64;
        vec![("failover", failover), ("redundancy", millis(started.elapsed())), ("overlaps", overlaps)]
    }
}

/// A connection that goes to the old host is given up quickly, as it would never be answered.
pub fn is_served(cluster: &Cluster) -> bool {
    let ask = || {
        let mut admin = Admin::connect((cluster.floating, 9421).into(), Duration::from_millis(1))?;
        admin.0.set_read_timeout(Some(Duration::from_millis(100)))?;
        admin.status()
    };
    ask().is_ok_and(|status| status.state == ServerState::Master)
}

/// Until every other server is loaded and connected, as both its status and the master's sockets show. Returns the master.
pub fn await_redundancy(cluster: &Cluster, absent: Option<usize>) -> usize {
    crate::rig::wait_for("every shadow", || redundant_master(cluster, absent))
}

pub fn redundant_master(cluster: &Cluster, absent: Option<usize>) -> Option<usize> {
    let follows = |host: &Host| {
        host.server_status().is_some_and(|status| status.state == ServerState::Shadow && status.version > 0)
    };
    let master = cluster.master()?;
    let connections = shadow_ports(&cluster[master])?.len();
    let shadows: Vec<_> = cluster.hosts.iter().filter(|host| host.id != master && Some(host.id) != absent).collect();
    (connections >= shadows.len() && shadows.into_iter().all(follows)).then_some(master)
}

/// The far ports of the established connections to the server's port 9419.
pub fn shadow_ports(master: &Host) -> Option<Vec<u16>> {
    let sockets = std::fs::read_to_string(format!("/proc/{}/net/tcp", master.server_pid()?)).ok()?;
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, "01", ..] if local.ends_with(":24CB") => {
            u16::from_str_radix(remote.split_once(':')?.1, 16).ok()
        }
        _ => None,
    };
    Some(sockets.lines().filter_map(port).collect())
}

fn idle(cluster: &mut Cluster) -> Vec<(&'static str, f64)> {
    let master = await_redundancy(cluster, None);
    let sample = || [master, cluster.others(master)[0]].map(|host| Sample::take(&cluster[host]));
    pause(SETTLING_MILLIS);
    let before = sample();
    pause(IDLE_MILLIS);
    let after = sample();
    leave_alone(cluster, master);
    vec![
        ("leader_cpu", after[0].cpu_percent_since(&before[0])),
        ("follower_cpu", after[1].cpu_percent_since(&before[1])),
        ("datagrams", after[0].datagram_rate_since(&before[0])),
        ("memory", after[0].mebibytes(&before[0], "Pss:")),
        ("anonymous", after[0].mebibytes(&before[0], "Pss_Anon:")),
    ]
}

/// Moves the master `count` times, by SIGTERM and by `switchover`, in turn.
fn hand_over(cluster: &mut Cluster, count: u64) -> Vec<(&'static str, f64)> {
    cluster.await_settled();
    let client = Client::start(cluster, Duration::ZERO);
    let mut stalls = Vec::new();
    for round in 0..count {
        let old = cluster.await_settled();
        pause(100);
        client.take_longest_stall();
        if round % 2 == 0 {
            cluster[old].restart_daemon();
        } else {
            cluster[old].expect_ctl("switchover", 0, "is master");
        }
        wait_until("another master", || cluster.master().is_some_and(|master| master != old));
        client.await_progress();
        stalls.push(millis(client.take_longest_stall()));
    }
    let (stall, worst) = crate::median_and_worst(stalls);
    let writes = client.writes() as f64;
    vec![("writes", writes), ("lost", client.stop() as f64), ("stall", stall), ("worst_stall", worst)]
}

fn endure(cluster: &Cluster, seconds: u64) -> Vec<(&'static str, f64)> {
    let Record { gains, overlaps, .. } = cluster.record();
    let first = Sample::take(&cluster[0]);
    let before = Sample::take(&cluster[0]).mebibytes(&first, "Pss_Anon:");
    pause(seconds * 1000);
    let moves = cluster.record().gains.len() - gains.len() + usize::from(cluster.record().holding.is_empty());
    vec![
        ("moves", moves as f64),
        ("overlaps", (cluster.record().overlaps - overlaps) as f64),
        ("before", before),
        ("after", Sample::take(&cluster[0]).mebibytes(&first, "Pss_Anon:")),
    ]
}
