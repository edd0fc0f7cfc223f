//! What a host's processes cost, leaving out the metadata server.

use crate::rig::host::Host;
use std::fs::read_to_string;
use std::time::Instant;

/// `USER_HZ` is 100 on every Linux platform that has a server.
const SECONDS_PER_TICK: f64 = 0.01;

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

impl Sample {
    pub fn take(host: &Host) -> Sample {
        let server = host.server_pid().map(|pid| pid.as_raw());
        let processes: Vec<_> = host.net.processes().into_iter().filter(|&pid| Some(pid) != server).collect();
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

    /// Summed over the processes that both samples saw, so shared pages count for each.
    pub fn mebibytes(&self, earlier: &Sample, kind: &str) -> f64 {
        let kibibytes = |&pid: &i32| {
            read(pid, "smaps_rollup").lines().find(|line| line.starts_with(kind)).map_or(0.0, |line| field(line, 1))
        };
        self.processes.iter().filter(|pid| earlier.processes.contains(pid)).map(kibibytes).sum::<f64>() / 1024.0
    }
}
