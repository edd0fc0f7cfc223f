//! What a host's processes cost, leaving out the metadata server and the log's writer.

use crate::rig::cluster::Cluster;
use crate::rig::host::Host;
use crate::rig::wait_until;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::read_to_string;
use std::time::Instant;

/// `USER_HZ` is 100 on every Linux platform that has a server.
const SECONDS_PER_TICK: f64 = 0.01;

/// Exists only because the rig logs to a file. A site that uses syslog has none.
const LOG_WRITER: &str = "uraft-log";

pub struct Sample {
    at: Instant,
    processes: Vec<i32>,
    cpu_seconds: f64,
    datagrams: f64,
}

fn field(text: &str, place: usize) -> f64 {
    text.split_whitespace().nth(place).map_or(0.0, |word| word.parse().unwrap())
}

fn read(pid: i32, file: &str) -> String {
    read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

/// Freezes host `id` as it is, and ends the other hosts and the log's writer.
///
/// PSS divides a page among all that map it, so they would each take a share of the programs' code,
/// which a real host bears alone.
pub fn leave_alone(cluster: &mut Cluster, id: usize) {
    for pid in cluster[id].net.processes() {
        // A helper may have exited meanwhile.
        let _ = kill(Pid::from_raw(pid), Signal::SIGSTOP);
    }
    for other in cluster.others(id) {
        cluster[other].power_off();
    }
    for writer in cluster[id].processes_named(LOG_WRITER) {
        kill(writer, Signal::SIGKILL).unwrap();
    }
    wait_until("the log's writer to end", || cluster[id].processes_named(LOG_WRITER).is_empty());
}

impl Sample {
    pub fn take(host: &Host) -> Sample {
        let mut left_out = host.processes_named(LOG_WRITER);
        left_out.extend(host.server_pid());
        let processes: Vec<_> =
            host.net.processes().into_iter().filter(|&pid| !left_out.contains(&Pid::from_raw(pid))).collect();
        // A process's own time in nanoseconds, and that of the children that it has reaped in ticks.
        let cpu = |&pid: &i32| {
            let stat = read(pid, "stat");
            field(&read(pid, "schedstat"), 0) / 1e9 + (field(&stat, 15) + field(&stat, 16)) * SECONDS_PER_TICK
        };
        let counters = read(host.daemon_pid().as_raw(), "net/snmp");
        let datagrams = field(counters.lines().rfind(|line| line.starts_with("Udp:")).unwrap(), 4);
        Sample { at: Instant::now(), cpu_seconds: processes.iter().map(cpu).sum(), processes, datagrams }
    }

    pub fn cpu_percent_since(&self, earlier: &Sample) -> f64 {
        100.0 * (self.cpu_seconds - earlier.cpu_seconds) / (self.at - earlier.at).as_secs_f64()
    }

    pub fn datagram_rate_since(&self, earlier: &Sample) -> f64 {
        (self.datagrams - earlier.datagrams) / (self.at - earlier.at).as_secs_f64()
    }

    /// The present value of `kind`, a line of `smaps_rollup`, summed over the processes that both samples saw.
    pub fn mebibytes(&self, earlier: &Sample, kind: &str) -> f64 {
        let kibibytes = |&pid: &i32| {
            read(pid, "smaps_rollup").lines().find(|line| line.starts_with(kind)).map_or(0.0, |line| field(line, 1))
        };
        self.processes.iter().filter(|pid| earlier.processes.contains(pid)).map(kibibytes).sum::<f64>() / 1024.0
    }
}
