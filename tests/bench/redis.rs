//! Redis behind our floating IP, beside Redis Sentinel.

use crate::contender::Contender;
use crate::jobs::{Fault, Figures, Task, millis};
use crate::rig::cluster::Cluster;
use crate::rig::host::Host;
use crate::rig::{number_from_environment, pause, run, source_file, wait_until};
use crate::{job, measure_together, median_and_worst, print_heading, spread};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(20);
const REPLY_TIMEOUT: Duration = Duration::from_millis(100);
const WRITE_GAP_MILLIS: u64 = 2;
const SENTINEL_POLL_MILLIS: u64 = 10;
/// Sentinel's default wait after a split vote is six minutes. Such a trial is counted, and not timed.
const LIMIT: Duration = Duration::from_secs(60);
const FAULTS: [(Fault, &str); 3] =
    [(Fault::Kill, "Primary's process killed"), (Fault::Vanish, "Host vanishes"), (Fault::Switchover, "Planned")];
const MANAGERS: [(Manager, &str); 3] = [
    (Manager::Ours, "leil-uraft"),
    (Manager::TunedSentinel, "Sentinel, 400 ms"),
    (Manager::Sentinel, "Sentinel, defaults"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Manager {
    Ours,
    Sentinel,
    TunedSentinel,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    manager: Manager,
    fault: Fault,
}

pub fn report() {
    if leil_uraft::sys::process::find_program(&["redis-sentinel"]).is_none() {
        return println!("Not run: it needs redis-server and redis-sentinel.");
    }
    let rows: Vec<_> = FAULTS.into_iter().flat_map(|fault| MANAGERS.map(|manager| (fault, manager))).collect();
    let rounds = number_from_environment("BENCH_RUNS", 7) as usize;
    // Round by round, so that every row meets the same load.
    let round =
        rows.iter().map(|&((fault, _), (manager, _))| job(Contender::Ours, Task::Redis(Trial { manager, fault })));
    let results = measure_together(&round.collect::<Vec<_>>().repeat(rounds));
    print_heading(&[
        "Fault",
        "Program",
        "Until the new primary takes a write",
        "Writer's longest stall",
        "Writes lost",
        "Runs that lost any",
        "Runs with no failover",
    ]);
    for (row, ((_, fault), (_, manager))) in rows.iter().enumerate() {
        let Some(all) = results.iter().skip(row).step_by(rows.len()).cloned().collect::<Option<Vec<_>>>() else {
            println!("| {fault} | {manager} | a trial failed, as stderr shows | | | | |");
            continue;
        };
        let runs: Vec<_> = all.into_iter().filter(|figures| !figures.is_empty()).collect();
        let mut cells = "| | |".to_owned();
        if !runs.is_empty() {
            let [failover, stall] = ["failover", "stall"].map(|name| crate::millis(spread(&runs, name)));
            let lost: Vec<_> = runs.iter().map(|figures| figures["lost"]).collect();
            let losing = lost.iter().filter(|&&lost| lost > 0.0).count();
            let (median, worst) = median_and_worst(lost);
            cells = format!("{failover} | {stall} | {median} / {worst} | {losing} of {}", runs.len());
        }
        println!("| {fault} | {manager} | {cells} | {} of {rounds} |", rounds - runs.len());
    }
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(ip: IpAddr, port: u16, patience: Duration) -> io::Result<Connection> {
        let stream = TcpStream::connect_timeout(&(ip, port).into(), CONNECT_TIMEOUT)?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_nodelay(true)?;
        Ok(Connection(BufReader::new(stream)))
    }

    /// The reply's strings and numbers, whatever arrays they are in.
    fn ask(&mut self, command: &str) -> io::Result<Vec<String>> {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        let (mut words, mut due) = (Vec::new(), 1);
        while due > 0 {
            due -= 1;
            let mut line = String::new();
            self.0.read_line(&mut line)?;
            match line.trim_end().split_at_checked(1) {
                Some(("*", count)) => due += count.parse().unwrap_or(0),
                Some(("+" | ":", word)) => words.push(word.to_owned()),
                Some(("$", length)) if let Ok(length) = length.parse::<usize>() => {
                    let mut bytes = vec![0; length + 2];
                    io::Read::read_exact(&mut self.0, &mut bytes)?;
                    words.push(String::from_utf8_lossy(&bytes[..length]).into_owned());
                }
                _ => return Err(io::Error::other(line)),
            }
        }
        Ok(words)
    }
}

fn ask(ip: IpAddr, port: u16, command: &str) -> Option<Vec<String>> {
    Connection::open(ip, port, Duration::from_secs(5)).and_then(|mut connection| connection.ask(command)).ok()
}

struct Writer {
    target: IpAddr,
    /// Each write's number and time, and the folder of the server that took it.
    acknowledged: Vec<(u64, Instant, String)>,
}

/// Until the process ends.
fn write_on(writer: &Mutex<Writer>) {
    let mut numbers = 0..;
    loop {
        let target = writer.lock().unwrap().target;
        let mut session = || -> io::Result<()> {
            let mut connection = Connection::open(target, SERVER_PORT, REPLY_TIMEOUT)?;
            let folder = connection.ask("CONFIG GET dir")?.swap_remove(1);
            for number in numbers.by_ref() {
                connection.ask(&format!("SADD writes {number}"))?;
                writer.lock().unwrap().acknowledged.push((number, Instant::now(), folder.clone()));
                pause(WRITE_GAP_MILLIS);
                if writer.lock().unwrap().target != target {
                    break;
                }
            }
            Ok(())
        };
        if session().is_err() {
            pause(WRITE_GAP_MILLIS);
        }
    }
}

/// The writer follows the first sentinel to name another primary, which is the best that a client can do.
fn follow_sentinel(ip: IpAddr, writer: &Mutex<Writer>) -> io::Result<()> {
    let first = writer.lock().unwrap().target;
    let mut connection = Connection::open(ip, SENTINEL_PORT, LIMIT)?;
    loop {
        let named = connection.ask("SENTINEL get-master-addr-by-name bench")?[0].parse().unwrap();
        if named != first {
            writer.lock().unwrap().target = named;
        }
        pause(SENTINEL_POLL_MILLIS);
    }
}

fn start_server(host: &Host, primary: IpAddr) {
    let mut command = host.command("redis-server");
    command.args("--daemonize yes --protected-mode no --appendonly yes --repl-diskless-sync-delay 0".split(' '));
    command.arg("--dir").arg(&host.folder).arg("--pidfile").arg(host.folder.join("pid"));
    if primary != host.ip {
        command.args(["--replicaof", &primary.to_string(), &SERVER_PORT.to_string()]);
    }
    run(&mut command);
}

fn await_replicas(primary: IpAddr) {
    wait_until("two replicas", || {
        ask(primary, SERVER_PORT, "INFO replication").is_some_and(|info| info[0].matches("state=online").count() == 2)
    });
}

impl Trial {
    /// Returns the primary, and where the writer finds it.
    fn boot(self, cluster: &mut Cluster) -> (usize, IpAddr) {
        let target = if self.manager == Manager::Ours { cluster.floating } else { cluster[0].ip };
        for host in &cluster.hosts {
            start_server(host, target);
        }
        if self.manager == Manager::Ours {
            for host in &mut cluster.hosts {
                host.set("URAFT_HELPER", source_file("conf/redis-helper.sh").display()).start_daemon();
            }
            await_replicas(target);
            let primary = cluster.record().holding[0];
            cluster[primary].await_status("two fit replicas", |status| {
                status.nodes.iter().filter(|node| node.could_take_over).count() == 2
            });
            return (primary, target);
        }
        await_replicas(target);
        let mut text = format!("protected-mode no\nsentinel monitor bench {target} {SERVER_PORT} 2\n");
        if self.manager == Manager::TunedSentinel {
            text += "sentinel down-after-milliseconds bench 400\nsentinel failover-timeout bench 2000\n";
        }
        for host in &mut cluster.hosts {
            std::fs::write(host.folder.join("sentinel.conf"), &text).unwrap();
            let mut command = host.command("redis-sentinel");
            command.arg("sentinel.conf").current_dir(&host.folder);
            host.spawn_daemon(command);
        }
        for host in &cluster.hosts {
            wait_until("each sentinel to know the others, and the replicas", || {
                let info = ask(host.ip, SENTINEL_PORT, "INFO sentinel");
                info.is_some_and(|info| info[0].contains("status=ok") && info[0].contains("slaves=2,sentinels=3"))
            });
        }
        (0, target)
    }

    /// No figures mean that there was no failover.
    pub fn run(self, cluster: &mut Cluster) -> Figures {
        let (old, target) = self.boot(cluster);
        let writer = Arc::new(Mutex::new(Writer { target, acknowledged: Vec::new() }));
        let shared = writer.clone();
        std::thread::spawn(move || write_on(&shared));
        for host in cluster.hosts.iter().filter(|_| self.manager != Manager::Ours) {
            let (ip, shared) = (host.ip, writer.clone());
            std::thread::spawn(move || follow_sentinel(ip, &shared));
        }
        // So that the fault doesn't always fall at the same point of a polling period.
        pause(2000 + leil_uraft::sys::random() % 1000);
        let (all, servers) = (cluster[old].net.processes(), cluster[old].processes_named("redis-server"));
        let old_folder = cluster[old].folder.display().to_string();
        let before = writer.lock().unwrap().acknowledged.len();
        assert_eq!(writer.lock().unwrap().acknowledged[before - 1].2, old_folder, "the primary moved too early");
        let started = Instant::now();
        match (self.fault, self.manager) {
            (Fault::Switchover, Manager::Ours) => _ = cluster[old].expect_ctl("switchover", 0, "is master"),
            (Fault::Switchover, _) => _ = ask(cluster[old].ip, SENTINEL_PORT, "SENTINEL FAILOVER bench").unwrap(),
            (Fault::Vanish, _) => {
                for pid in all {
                    let _ = kill(Pid::from_raw(pid), Signal::SIGSTOP);
                }
                cluster[old].power_off();
            }
            _ => kill(servers[0], Signal::SIGKILL).unwrap(),
        }
        while writer.lock().unwrap().acknowledged.last().unwrap().2 == old_folder {
            if started.elapsed() > LIMIT {
                return Figures::new();
            }
            pause(20);
        }
        pause(1000);
        let acknowledged = writer.lock().unwrap().acknowledged.clone();
        let target = writer.lock().unwrap().target;
        let kept: HashSet<_> = ask(target, SERVER_PORT, "SMEMBERS writes").unwrap().into_iter().collect();
        let lost = acknowledged.iter().filter(|(number, ..)| !kept.contains(&number.to_string())).count();
        let since = &acknowledged[before - 1..];
        let failover = since.iter().find(|(.., folder)| *folder != old_folder).unwrap().1 - started;
        let stall = since.windows(2).map(|pair| pair[1].1 - pair[0].1).max().unwrap();
        let figures = [("failover", millis(failover)), ("stall", millis(stall)), ("lost", lost as f64)];
        figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
