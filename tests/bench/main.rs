//! `make bench`: this daemon beside keepalived, and beside upstream's if `LEILFS_PREFIX` is set.
//!
//! Arguments choose among the parts. Tables go to stdout, and the plot to `BENCH_PLOT` if it is set.

mod applications;
mod commands;
mod contender;
mod crashes;
mod jobs;
mod load;
mod plot;
mod redis;
#[path = "../rig/mod.rs"]
mod rig;
mod sizes;
mod usage;
mod writers;

use contender::{Contender, DEFAULT_ADVERT_MILLIS, Timing};
use jobs::{Fault, Figures, Job, Task};
use rig::{number_from_environment, sandbox, stand_in, upstream};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const PARTS: [(&str, fn()); 11] = [
    ("writers", writers::report),
    ("applications", applications::report),
    ("crashes", crashes::report),
    ("failover", failover),
    ("sizes", sizes::report),
    ("redis", redis::report),
    ("idle", idle),
    ("handover", handover),
    ("growth", growth),
    ("commands", commands::report),
    ("load", load::report),
];
const FAULTS: [(Fault, &str); 3] = [
    (Fault::Kill, "Master process killed"),
    (Fault::Stop, "Leader's daemon stopped"),
    (Fault::Vanish, "Host vanishes"),
];
/// Trials with applications spend most of their time waiting.
const CLUSTERS_PER_CORE: u64 = 4;
const ADVERTS_EVERY_20_MS: Timing = Timing { timeout: 60, heartbeat: 20 };
/// With as many heartbeats to a timeout as by default.
const HEARTBEATS_AS_RARE_AS_ADVERTS: Timing =
    Timing { timeout: 20 * DEFAULT_ADVERT_MILLIS, heartbeat: DEFAULT_ADVERT_MILLIS };

fn main() {
    stand_in::run_if_named();
    if let Some(job) = sandbox::enter() {
        let figures = serde_json::from_str::<Job>(&job).unwrap().run();
        return println!("{}", serde_json::to_string(&figures).unwrap());
    }
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    assert!(
        wanted.iter().all(|word| PARTS.iter().any(|(name, _)| name == word)),
        "the parts are {:?}",
        PARTS.map(|part| part.0)
    );
    let server = upstream::prefix().map_or("a stand-in; set LEILFS_PREFIX for the real one", |_| "the real one");
    let size = std::fs::metadata(rig::program("leil-uraft")).unwrap().len() as f64;
    println!("The server is {server}. The daemon's binary has {:.2} MiB.", size / 1048576.0);
    println!("Where a cell has two figures, they are the median and the worst.");
    for (name, part) in
        PARTS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n## {name}\n");
        if matches!(name, "writers" | "applications" | "sizes" | "commands") && upstream::prefix().is_none() {
            println!("Not run: it needs the real programs, from LEILFS_PREFIX.");
        } else {
            part();
        }
    }
}

fn contenders() -> Vec<Contender> {
    let all = [Contender::Ours, Contender::Upstream, Contender::Keepalived];
    all.into_iter().filter(|&contender| contender != Contender::Upstream || upstream::prefix().is_some()).collect()
}

fn job(contender: Contender, task: Task) -> Job {
    Job { contender, task, size: 3, timing: None }
}

fn measure(job: Job) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    let output = sandbox::command(&serde_json::to_string(&job).unwrap(), folder.path()).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{job:?}: {}", String::from_utf8_lossy(&output.stderr)))
}

/// Runs `BENCH_CLUSTERS` of the jobs at a time. One that fails has said why on stderr, and gives `None`.
fn measure_together(jobs: &[Job]) -> Vec<Option<Figures>> {
    measure_with(jobs, CLUSTERS_PER_CORE)
}

fn measure_with(jobs: &[Job], clusters_per_core: u64) -> Vec<Option<Figures>> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let results: Vec<_> = jobs.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..number_from_environment("BENCH_CLUSTERS", clusters_per_core * cores).min(jobs.len() as u64) {
            scope.spawn(|| {
                while let Some((&job, result)) = jobs.iter().zip(&results).nth(next.fetch_add(1, Ordering::Relaxed)) {
                    if let Ok(figures) = std::panic::catch_unwind(|| measure(job)) {
                        result.set(figures).unwrap();
                    }
                }
            });
            // Starting is the busiest part of a job.
            rig::pause(700);
        }
    });
    results.into_iter().map(OnceLock::into_inner).collect()
}

fn repeat(job: Job) -> Vec<Figures> {
    (0..number_from_environment("BENCH_RUNS", 7)).map(|_| measure(job)).collect()
}

fn median_and_worst(mut values: Vec<f64>) -> (f64, f64) {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], values[values.len() - 1])
}

fn spread(runs: &[Figures], name: &str) -> (f64, f64) {
    median_and_worst(runs.iter().map(|figures| figures[name]).collect())
}

fn millis((median, worst): (f64, f64)) -> String {
    format!("{median:.0} / {worst:.0} ms")
}

fn print_heading(cells: &[&str]) {
    println!("| {} |\n|{}", cells.join(" | "), "---|".repeat(cells.len()));
}

fn failover() {
    print_heading(&[
        "Fault",
        "Program",
        "Until a client finds a master",
        "Runs with two holders",
        "Until all shadows follow",
    ]);
    let mut bars = Vec::new();
    for (fault, title) in FAULTS {
        for contender in contenders() {
            let runs = repeat(job(contender, Task::Failover(fault)));
            let overlaps = runs.iter().filter(|figures| figures["overlaps"] > 0.0).count();
            let rejoin =
                if contender == Contender::Ours { millis(spread(&runs, "redundancy")) } else { "not measured".into() };
            println!(
                "| {title} | {contender} | {} | {overlaps} of {} | {rejoin} |",
                millis(spread(&runs, "failover")),
                runs.len()
            );
            bars.push((title, contender, spread(&runs, "failover")));
        }
    }
    if let Some(file) = std::env::var_os("BENCH_PLOT") {
        std::fs::write(file, plot::svg(&bars)).unwrap();
    }
}

fn idle() {
    print_heading(&[
        "Program",
        "Heartbeat",
        "Leader's CPU",
        "Follower's CPU",
        "Leader's memory (PSS)",
        "Of that, anonymous",
    ]);
    let at_our_rate = Job { timing: Some(ADVERTS_EVERY_20_MS), ..job(Contender::Keepalived, Task::Idle) };
    let at_its_rate = Job { timing: Some(HEARTBEATS_AS_RARE_AS_ADVERTS), ..job(Contender::Ours, Task::Idle) };
    let defaults = contenders().into_iter().map(|contender| job(contender, Task::Idle));
    let jobs: Vec<_> = defaults.chain([at_our_rate, at_its_rate]).collect();
    // In turns, so that a machine whose speed drifts favours none.
    let rounds: Vec<Vec<_>> = (0..3).map(|_| jobs.iter().copied().map(measure).collect()).collect();
    for (place, Job { contender, timing, .. }) in jobs.into_iter().enumerate() {
        let runs: Vec<_> = rounds.iter().map(|round| round[place].clone()).collect();
        let default = if contender == Contender::Keepalived { DEFAULT_ADVERT_MILLIS } else { 20 };
        let period = timing.map_or(default, |timing| timing.heartbeat);
        let [leader, follower, memory, own] = ["leader_cpu", "follower_cpu", "memory", "anonymous"].map(|name| {
            let (median, worst) = spread(&runs, name);
            format!("{median:.2} / {worst:.2}")
        });
        println!("| {contender} | {period} ms | {leader} % | {follower} % | {memory} MiB | {own} MiB |");
    }
}

fn handover() {
    let count = number_from_environment("BENCH_HANDOVERS", 100);
    let figures = measure(job(Contender::Ours, Task::Handovers(count)));
    print_heading(&["Handovers", "Acknowledged writes", "Lost", "Client's longest stall in each"]);
    println!(
        "| {count} | {} | {} | {} |",
        figures["writes"],
        figures["lost"],
        millis((figures["stall"], figures["worst_stall"]))
    );
}

fn growth() {
    print_heading(&[
        "Nodes",
        FAULTS[0].1,
        FAULTS[2].1,
        "Leader's CPU",
        "Follower's CPU",
        "Datagrams that the leader sends",
    ]);
    for size in [3, 7, 15] {
        let sized = |task| Job { size, ..job(Contender::Ours, task) };
        let [kill, vanish] =
            [Fault::Kill, Fault::Vanish].map(|fault| millis(spread(&repeat(sized(Task::Failover(fault))), "failover")));
        let idle = measure(sized(Task::Idle));
        let [leader, follower, sent] = ["leader_cpu", "follower_cpu", "datagrams"].map(|name| idle[name]);
        println!("| {size} | {kill} | {vanish} | {leader:.2} % | {follower:.2} % | {sent:.0} a second |");
    }
}
