//! The slowest of many writers in a failover, and how long an isolated master goes on acknowledging.

use crate::applications::await_refresh;
use crate::contender::Contender;
use crate::jobs::{Fault, Figures, Task, await_redundancy, millis};
use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::client::Client;
use crate::rig::cluster::Cluster;
use crate::rig::filesystem::isolation;
use crate::rig::mount::Mount;
use crate::rig::work::Work;
use crate::rig::{lan, number_from_environment, pause, wait_until};
use crate::{contenders, job, measure_with, median_and_worst, print_heading, spread};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant, SystemTime};

const WRITERS: u8 = 16;
/// A writer is given up after this long, since it may wait 120 s for a chunk's lock.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// A writer that needs this much longer than the median one is left behind.
const BEHIND_SECONDS: f64 = 5.0;
/// Enough files to show that a writer is past the fault, and not just finishing what it had begun.
const FILES_AFTER: usize = 3;
/// Fewer than in the other parts, because the writers never pause.
const CLUSTERS_PER_CORE: u64 = 2;
const ROUNDS_PER_ISOLATION: u64 = 4;
/// How long an isolated master is left running after another has the address.
const ISOLATED_MILLIS: u64 = 2000;
const LOSS_SECONDS: u64 = 30;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Trial {
    /// The fault comes at that point of the wall clock's second. The servers' timers fire on whole seconds.
    Failover {
        fault: Fault,
        phase_millis: u64,
    },
    Isolation,
    /// Of this share of the members' packets, in percent.
    Loss(u8),
}

pub fn report() {
    let rounds = number_from_environment("BENCH_RUNS", 20);
    let faults = [(Fault::Kill, "Master process killed"), (Fault::Vanish, "Host vanishes")];
    // Round by round, so that a busy spell of the machine falls on every row alike.
    let mut jobs = Vec::new();
    for round in 0..rounds {
        let phase_millis = (1000 * round + 500) / rounds;
        for (fault, _) in faults {
            let trial = Trial::Failover { fault, phase_millis };
            jobs.extend(contenders().into_iter().map(|contender| job(contender, Task::Writers(trial))));
        }
    }
    let results = measure_with(&jobs, CLUSTERS_PER_CORE);
    println!(
        "The longest stall in seconds of {WRITERS} writers that make and sync files, with `{QUICK_RECONNECTION}`:\n"
    );
    let behind = format!("Slowest over {BEHIND_SECONDS} s behind");
    let slowest = "Slowest writer: median / 90th percentile / worst";
    print_heading(&[
        "Fault",
        "Program",
        slowest,
        "Median writer",
        &behind,
        "Told that the file exists",
        "Other errors",
    ]);
    let rows = faults.iter().flat_map(|(_, title)| contenders().into_iter().map(move |contender| (title, contender)));
    for (row, (title, contender)) in rows.enumerate() {
        let runs: Vec<_> = results.iter().skip(row).step_by(jobs.len() / rounds as usize).flatten().cloned().collect();
        println!("| {title} | {contender} | {} |", cells(&runs).join(" | "));
    }
    let failed = results.iter().filter(|figures| figures.is_none()).count();
    println!("\n{rounds} rounds. Of {} trials, {failed} failed to run, and are left out.\n", jobs.len());
    report_isolations(rounds.div_ceil(ROUNDS_PER_ISOLATION));
    report_losses(rounds.div_ceil(ROUNDS_PER_ISOLATION));
}

fn cells(runs: &[Figures]) -> Vec<String> {
    if runs.is_empty() {
        return vec!["not run".to_owned(); 5];
    }
    let limit = STALL_LIMIT.as_secs_f64();
    let seconds = |stall: f64| if stall < limit { format!("{stall:.1}") } else { format!("over {limit}") };
    let mut slowest: Vec<_> = runs.iter().map(|figures| figures["slowest"]).collect();
    slowest.sort_by(f64::total_cmp);
    let last = slowest.len() - 1;
    let tail = [slowest.len() / 2, (slowest.len() * 9).div_ceil(10) - 1, last].map(|place| seconds(slowest[place]));
    let (median, worst) = spread(runs, "median");
    let behind = runs.iter().filter(|figures| figures["slowest"] > figures["median"] + BEHIND_SECONDS).count();
    let total = |name: &str| runs.iter().map(|figures| figures[name]).sum::<f64>().to_string();
    vec![
        tail.join(" / "),
        format!("{} / {}", seconds(median), seconds(worst)),
        format!("{behind} of {}", runs.len()),
        total("exists"),
        total("errors"),
    ]
}

/// One at a time, since these figures are too small to share the machine.
fn report_isolations(rounds: u64) {
    print_heading(&["Fault", "Program", "It goes on acknowledging for", "Runs"]);
    for contender in contenders() {
        let run = |_| measure_with(&[job(contender, Task::Writers(Trial::Isolation))], 1).remove(0);
        let runs: Vec<_> = (0..rounds).filter_map(run).collect();
        let time = if runs.is_empty() { "not run".to_owned() } else { crate::millis(spread(&runs, "acknowledging")) };
        println!("| Master isolated | {contender} | {time} | {} of {rounds} |", runs.len());
    }
}

/// What it costs that a master holds its clients when it hears no majority.
fn report_losses(rounds: u64) {
    println!();
    print_heading(&["Members' packets lost", &format!("Folders made in {LOSS_SECONDS} s"), "Longest stall"]);
    for percent in [0, 20] {
        let run = |_| measure_with(&[job(Contender::Ours, Task::Writers(Trial::Loss(percent)))], 1).remove(0);
        let runs: Vec<_> = (0..rounds).filter_map(run).collect();
        let [folders, stall] = ["folders", "stall"].map(|name| spread(&runs, name));
        println!("| {percent}% | {} | {} |", folders.0, crate::millis(stall));
    }
}

impl Trial {
    pub fn run(self, cluster: &mut Cluster, contender: Contender) -> Figures {
        await_redundancy(cluster, None);
        let mounts = [(); 2].map(|()| Mount::new(cluster));
        if contender == Contender::Ours {
            await_refresh(cluster);
        }
        let figures = match self {
            Trial::Failover { fault, phase_millis } => fail_over(cluster, contender, &mounts, fault, phase_millis),
            Trial::Isolation => isolate(cluster, &mounts[0]),
            Trial::Loss(percent) => lose_packets(&mounts[0], percent),
        };
        figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

fn fail_over(
    cluster: &mut Cluster,
    contender: Contender,
    mounts: &[Mount],
    fault: Fault,
    phase_millis: u64,
) -> Vec<(&'static str, f64)> {
    let _chunkservers = Chunkserver::pair(cluster, QUICK_RECONNECTION);
    let old = await_redundancy(cluster, None);
    let gains = cluster.record().gains.len();
    let start = |(number, mount)| Client::on(mount, Work::WriteAs(number), Duration::ZERO);
    let writers: Vec<_> = (0..WRITERS).zip(mounts.iter().cycle()).map(start).collect();
    let inject = fault.prepare(cluster, contender, old);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    pause((1000 + phase_millis - u64::from(now.subsec_millis())) % 1000);
    for writer in &writers {
        writer.take_longest_stall();
    }
    assert_eq!(cluster.record().gains.len(), gains, "the master moved before the fault");
    let started = Instant::now();
    inject(cluster);
    wait_until("the address to move", || cluster.record().gains.len() > gains);
    let mut waiting: Vec<_> = writers.into_iter().map(|writer| (writer.writes() + FILES_AFTER, writer)).collect();
    let (mut stalls, mut errors) = (Vec::new(), Vec::new());
    // A writer that has gone on is dropped, which leaves the cores to the other clusters.
    while !waiting.is_empty() {
        let is_late = started.elapsed() > STALL_LIMIT;
        for (goal, writer) in waiting.extract_if(.., |(goal, writer)| is_late || writer.writes() >= *goal) {
            let stall = if writer.writes() >= goal { writer.take_longest_stall() } else { STALL_LIMIT };
            stalls.push(stall.as_secs_f64());
            errors.extend(writer.errors());
        }
        pause(50);
    }
    let (median, slowest) = median_and_worst(stalls);
    // That is the answer to a request that was carried out, and is repeated because its reply was lost.
    let exists = errors.iter().filter(|error| error.contains("File exists")).count();
    vec![
        ("median", median),
        ("slowest", slowest),
        ("exists", exists as f64),
        ("errors", (errors.len() - exists) as f64),
    ]
}

/// The client's own packets are spared, since TCP would stall it in any case.
fn lose_packets(mount: &Mount, percent: u8) -> Vec<(&'static str, f64)> {
    lan::drop_matching(&[format!("udp dport 9427 {}", lan::at_random(percent.into()))]);
    let client = Client::on(mount, Work::MakeFolders, Duration::from_millis(5));
    pause(LOSS_SECONDS * 1000);
    vec![("folders", client.writes() as f64), ("stall", millis(client.take_longest_stall()))]
}

/// All that the master acknowledges after the cut is lost, so the client's lost folders span that time.
fn isolate(cluster: &mut Cluster, mount: &Mount) -> Vec<(&'static str, f64)> {
    let client = Client::on(mount, Work::MakeFolders, Duration::from_millis(1));
    let old = await_redundancy(cluster, None);
    pause(leil_uraft::sys::random() % 1000);
    lan::drop_matching(&isolation(cluster, old));
    wait_until("another holder", || cluster.record().holding.iter().any(|&holder| holder != old));
    // keepalived never gives the address up, and the check needs one master.
    pause(ISOLATED_MILLIS);
    cluster[old].power_off();
    cluster.await_other_master(old);
    client.await_progress();
    let losses = client.stop_and_list_losses();
    vec![("acknowledging", losses.iter().map(|loss| millis(loss.last - loss.first)).sum())]
}
