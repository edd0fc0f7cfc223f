//! False failovers on a machine whose cores and disk are saturated, at several timings.

use crate::contender::{Contender, Timing};
use crate::jobs::{self, Fault, Job, Task};
use crate::rig::{self, number_from_environment};
use crate::{contenders, job, measure, millis, print_heading, repeat, spread};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const FAST_PROFILE: Timing = Timing { timeout: 80, heartbeat: 10 };
const NOTABLE_DELAY: Duration = Duration::from_millis(40);

/// Every cluster runs at the same time, so all meet the same load.
pub fn report() {
    let seconds = number_from_environment("BENCH_LOAD_SECONDS", 600);
    let timings = [(20, 3), (30, 5), (50, 5)].map(|(timeout, heartbeat)| Some(Timing { timeout, heartbeat }));
    let mut jobs = Vec::new();
    for contender in contenders() {
        let tried =
            timings.into_iter().chain([Some(FAST_PROFILE), None]).skip(usize::from(contender != Contender::Ours));
        jobs.extend(tried.map(|timing| Job { timing, ..job(contender, Task::Endure(seconds)) }));
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let running: Vec<_> = jobs.iter().map(|&job| std::thread::spawn(move || measure(job))).collect();
    rig::pause(jobs::START_UP_MILLIS);
    let sleeper = std::thread::spawn(move || delays_of_a_sleeper(seconds));
    for mut child in saturate(seconds, folder.path()) {
        child.wait().unwrap();
    }
    let moves = format!("False failovers in {seconds} s");
    print_heading(&[
        "Program",
        "Timeout / heartbeat",
        &moves,
        "Times with two holders",
        "Anonymous memory (PSS) before and after",
    ]);
    for (job, figures) in jobs.iter().zip(running) {
        let timing =
            job.timing.map_or("defaults".into(), |timing| format!("{} / {} ms", timing.timeout, timing.heartbeat));
        let cells = figures.join().map_or("found no master | |".into(), |figures| {
            format!(
                "{} | {} | {:.2}, {:.2} MiB",
                figures["moves"], figures["overlaps"], figures["before"], figures["after"]
            )
        });
        println!("| {} | {timing} | {cells} |", job.contender);
    }
    match sleeper.join() {
        Ok(delays) => println!(
            "\nA thread that only sleeps, at our priority, woke over {NOTABLE_DELAY:?} late {} times; the worst was {:.0?}.",
            delays.len(),
            delays.iter().max().copied().unwrap_or_default()
        ),
        Err(_) => println!("\nThe machine's own delays were not measured, which needs real-time priority."),
    }
    let runs = repeat(Job { timing: Some(FAST_PROFILE), ..job(Contender::Ours, Task::Failover(Fault::Vanish)) });
    println!("\nWith {FAST_PROFILE:?}, a vanished host is replaced in {}.", millis(spread(&runs, "failover")));
}

fn saturate(seconds: u64, folder: &std::path::Path) -> Vec<Child> {
    let spin = "while :; do :; done";
    let write = "while :; do dd if=/dev/zero of=$$ bs=1M count=256 conv=fsync; done";
    let scripts =
        [spin].repeat(2 * std::thread::available_parallelism().map_or(1, usize::from)).into_iter().chain([write; 2]);
    let start = |script| {
        let mut command = Command::new("timeout");
        command
            .args([&seconds.to_string(), "sh", "-c", script])
            .current_dir(folder)
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    scripts.map(start).collect()
}

/// How late a thread with the daemon's priority wakes, whenever that is notable. It shows what is the machine's doing.
fn delays_of_a_sleeper(seconds: u64) -> Vec<Duration> {
    rig::run(Command::new("chrt").args(["--rr", "--pid", "1", &nix::unistd::gettid().to_string()]));
    let (began, nap) = (Instant::now(), Duration::from_millis(5));
    let sleep = || {
        let before = Instant::now();
        std::thread::sleep(nap);
        (began.elapsed().as_secs() < seconds).then(|| before.elapsed().saturating_sub(nap))
    };
    std::iter::from_fn(sleep).filter(|&delay| delay >= NOTABLE_DELAY).collect()
}
