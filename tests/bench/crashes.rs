//! Crashes of the master's process at moments when no shadow has its last changes.

use crate::contender::Contender;
use crate::jobs::{Figures, Task, millis};
use crate::rig::client::Client;
use crate::rig::cluster::Cluster;
use crate::rig::{lan, number_from_environment, pause, wait_for};
use crate::{job, measure_together, median_and_worst, print_heading};
use nix::sys::signal::{Signal, kill};
use std::time::{Duration, Instant};

/// Clusters that share the crashes, since most of a crash is waiting.
const CLUSTERS: u64 = 4;
const LAG_MILLIS: u64 = 100;
/// The IP and TCP headers with all their options. A longer packet has data.
const MAX_HEADER_BYTES: usize = 80;

pub fn report() {
    let count = number_from_environment("BENCH_CRASHES", 100);
    let shares = (0..CLUSTERS).map(|index| (count + index) / CLUSTERS).filter(|&share| share > 0);
    let mut tasks: Vec<_> = shares.map(|count| Task::Crashes { count, sends_changes: true }).collect();
    let shipped = tasks.len();
    // In these the node has to restart its own server. Each has a new cluster, since a third crash in a row gives way.
    tasks.extend([Task::Crashes { count: 1, sends_changes: false }].repeat(count.div_ceil(20) as usize));
    let jobs: Vec<_> = tasks.into_iter().map(|task| job(Contender::Ours, task)).collect();
    let results: Option<Vec<_>> = measure_together(&jobs).into_iter().collect();
    let Some(results) = results else { return println!("Failed: a cluster did not recover, as stderr shows.") };
    let (with, without) = results.split_at(shipped);
    print_heading(&[
        "Helper",
        "Crashes",
        "Changes that the best shadow lacked: least / median / most",
        "Acknowledged writes",
        "Lost",
        "Errors",
        "Until a new master",
    ]);
    for (title, runs) in [("As shipped", with), ("Without `send-changes`", without)] {
        let all = |prefix: &str| -> Vec<_> {
            runs.iter().flatten().filter(|(name, _)| name.starts_with(prefix)).map(|(_, &value)| value).collect()
        };
        let [writes, lost, errors] = ["writes", "lost", "errors"].map(|name| all(name).iter().sum::<f64>());
        let lags = all("lag");
        let (crashes, least) = (lags.len(), lags.iter().copied().fold(f64::MAX, f64::min));
        let (median, most) = median_and_worst(lags);
        let failover = crate::millis(median_and_worst(all("failover")));
        println!("| {title} | {crashes} | {least} / {median} / {most} | {writes} | {lost} | {errors} | {failover} |");
    }
}

pub fn run(cluster: &Cluster, count: u64) -> Figures {
    cluster.await_settled();
    let client = Client::start(cluster, Duration::ZERO);
    let mut figures = Figures::new();
    for crash in 0..count {
        let (old, lag) = starve_shadows(cluster);
        let server = cluster[old].server_pid().unwrap();
        let gains = cluster.record().gains.len();
        let started = Instant::now();
        kill(server, Signal::SIGKILL).unwrap();
        wait_for("a new master", || cluster.master().filter(|_| cluster.record().gains.len() > gains));
        figures.insert(format!("failover {crash}"), millis(cluster.record().gained_at[gains] - started));
        figures.insert(format!("lag {crash}"), lag as f64);
        lan::drop_matching(&[]);
        client.await_progress();
    }
    figures.insert("writes".into(), client.writes() as f64);
    figures.insert("errors".into(), client.errors().len() as f64);
    figures.insert("lost".into(), client.stop() as f64);
    figures
}

/// Drops all further data on the shadows' present connections, so that not even TCP's retries can bring it.
/// Returns the master, and how many of its changes the best shadow then lacks.
pub fn starve_shadows(cluster: &Cluster) -> (usize, u64) {
    wait_for("the shadows to lag", || try_to_starve(cluster))
}

fn try_to_starve(cluster: &Cluster) -> Option<(usize, u64)> {
    lan::drop_matching(&[]);
    let master = cluster.await_settled();
    let rule = |port| format!("{} tcp sport 9419 tcp dport {port} ip length > {MAX_HEADER_BYTES}", lan::from(master));
    lan::drop_matching(&crate::jobs::shadow_ports(&cluster[master])?.into_iter().map(rule).collect::<Vec<_>>());
    pause(LAG_MILLIS + leil_uraft::sys::random() % LAG_MILLIS);
    // The master is asked first, so the true lag is no smaller.
    let version = cluster[master].server_status()?.version;
    let shadows = cluster.others(master).into_iter().filter_map(|id| cluster[id].server_status());
    let lag = version.saturating_sub(shadows.map(|status| status.version).max()?);
    (lag > 0).then_some((master, lag))
}
