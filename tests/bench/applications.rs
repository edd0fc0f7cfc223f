//! What applications feel of a failover: real clients, on a filesystem with two chunkservers.

use crate::contender::Contender;
use crate::jobs::{Fault, Figures, Task, await_redundancy};
use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::client::Client;
use crate::rig::cluster::Cluster;
use crate::rig::mount::{Lock, Mount};
use crate::rig::work::{JOURNAL, Work, store_files};
use crate::rig::{number_from_environment, pause};
use crate::{FAULTS, contenders, job, measure_together, print_heading, spread};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant, SystemTime};

const GAP: Duration = Duration::from_millis(50);
/// A client that has stalled for this long counts as stuck.
const STALL_LIMIT: Duration = Duration::from_secs(60);
const REFRESH_LIMIT: Duration = Duration::from_secs(30);
/// Enough steps to show that a client is past the fault, and not just finishing what it had begun.
const STEPS_AFTER: usize = 10;
/// The other programs have no switchover, and no slower way to handle a crash.
const OUR_FAULTS: [(Fault, &str); 2] =
    [(Fault::Switchover, "Switchover"), (Fault::KillAhead, "Master process killed, shadows lagging")];
/// Begins the name of a figure that only carries a text.
const FIRST_ERROR: &str = "first error: ";
const WRITERS: [Work; 3] = [Work::Write, Work::MakeFolders, Work::Append];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    fault: Fault,
    quick_reconnection: bool,
    /// A write usually makes a chunkserver talk to the master, and so notice that it is gone.
    only_reads: bool,
    /// When in the wall clock's second the fault comes. The servers' timers fire on whole seconds.
    phase_millis: u64,
}

pub fn report() {
    let rounds = number_from_environment("BENCH_RUNS", 5);
    let mut rows = Vec::new();
    for quick_reconnection in [true, false] {
        for (fault, title) in FAULTS.into_iter().chain(OUR_FAULTS) {
            for contender in contenders() {
                if contender == Contender::Ours || !OUR_FAULTS.contains(&(fault, title)) {
                    rows.push((quick_reconnection, fault, title, contender));
                }
            }
        }
    }
    // Round by round, so that a busy spell of the machine falls on every row alike.
    let mut jobs = Vec::new();
    for round in 0..rounds {
        let phase_millis = (1000 * round + 500) / rounds;
        for &(quick_reconnection, fault, _, contender) in &rows {
            for only_reads in [true, false] {
                let trial = Trial { fault, quick_reconnection, only_reads, phase_millis };
                jobs.push(job(contender, Task::Applications(trial)));
            }
        }
    }
    let mut results = measure_together(&jobs);
    let repeated: Vec<_> = (0..jobs.len()).filter(|&index| results[index].is_none()).collect();
    let again: Vec<_> = repeated.iter().map(|&index| jobs[index]).collect();
    for (&index, figures) in repeated.iter().zip(measure_together(&again)) {
        results[index] = figures;
    }
    for (row, &(quick_reconnection, _, title, contender)) in rows.iter().enumerate() {
        if row == 0 || rows[row - 1].0 != quick_reconnection {
            match quick_reconnection {
                true => println!("The longest stall in seconds, with `{QUICK_RECONNECTION}`:\n"),
                false => println!("\nWith the chunkservers' defaults:\n"),
            }
            let stalls = ["All only read", "Reads", "Writes", "Makes folders", "Writes under a lock"];
            let rest = ["Errors", "Writes lost", "Lock kept", "Lock passed on", "Chunk locked"];
            print_heading(&[&["Fault", "Program"], &stalls[..], &rest].concat());
        }
        let [reading, mixed] = [0, 1].map(|kind| -> Vec<_> {
            results.iter().skip(2 * row + kind).step_by(2 * rows.len()).flatten().cloned().collect()
        });
        println!("| {title} | {contender} | {} |", cells(&reading, &mixed).join(" | "));
    }
    let failed = results.iter().filter(|figures| figures.is_none()).count();
    println!(
        "\n{rounds} rounds. Of {} trials, {} failed to run at first, and {failed} twice, which are left out.",
        jobs.len(),
        repeated.len()
    );
    for (job, figures) in jobs.iter().zip(&results) {
        for error in figures.iter().flat_map(Figures::keys).filter(|name| name.starts_with(FIRST_ERROR)) {
            println!("{}, {:?}: {error}", job.contender, job.task);
        }
    }
}

fn cells(reading: &[Figures], mixed: &[Figures]) -> Vec<String> {
    let stall = |runs: &[Figures], work: Work| {
        let seconds =
            |stall: f64| if stall < STALL_LIMIT.as_secs_f64() { format!("{stall:.1}") } else { "stuck".into() };
        let figures = (!runs.is_empty()).then(|| spread(runs, &format!("{work:?}")));
        figures.map_or("not run".into(), |(median, worst)| format!("{} / {}", seconds(median), seconds(worst)))
    };
    let total = |name| reading.iter().chain(mixed).filter_map(|figures| figures.get(name)).sum::<f64>() as u64;
    let mut cells = vec![stall(reading, Work::Read), stall(mixed, Work::Read)];
    cells.extend(WRITERS.map(|work| stall(mixed, work)));
    cells.extend(["errors", "lost"].map(|name| total(name).to_string()));
    cells.extend(["kept", "passed_on", "locked_out"].map(|name| format!("{} of {}", total(name), mixed.len())));
    cells
}

impl Trial {
    pub fn run(self, cluster: &mut Cluster, contender: Contender) -> Figures {
        await_redundancy(cluster, None);
        // On a busy machine the rig may be slow to take the address from a host that it has cut off and killed.
        cluster.tolerates_overlap |= self.fault == Fault::Vanish;
        let gains = cluster.record().gains.len();
        // As on any site, the mounts are younger than the shadows.
        let mount = Mount::new(cluster);
        let holder = if self.only_reads { mount.clone() } else { Mount::new(cluster) };
        let _chunkservers = Chunkserver::pair(cluster, if self.quick_reconnection { QUICK_RECONNECTION } else { "" });
        store_files(&mount);
        if contender == Contender::Ours && !self.only_reads && self.fault != Fault::Switchover {
            await_refresh(cluster);
        }
        let mut clients = vec![(Work::Read, Client::on(&mount, Work::Read, GAP))];
        let mut lock = None;
        if !self.only_reads {
            lock = Some(holder.lock(JOURNAL).unwrap());
            assert!(mount.is_locked(JOURNAL));
            for work in WRITERS {
                clients.push((work, Client::on(if work == Work::Append { &holder } else { &mount }, work, GAP)));
            }
        }
        // The chunkservers go on reporting the new files' space for a moment.
        pause(2000);
        let old = await_redundancy(cluster, None);
        let fault = self.fault.prepare(cluster, contender, old);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        pause((1000 + self.phase_millis - u64::from(now.subsec_millis())) % 1000);
        for (_, client) in &clients {
            client.take_longest_stall();
        }
        assert_eq!(cluster.record().gains.len(), gains, "the master moved before the fault");
        let started = Instant::now();
        fault(cluster);
        cluster.await_other_master(old);
        let goals: Vec<_> = clients.iter().map(|(_, client)| client.writes() + STEPS_AFTER).collect();
        let has_resumed = |index: usize| clients[index].1.writes() >= goals[index];
        while !(0..clients.len()).all(has_resumed) && started.elapsed() < STALL_LIMIT {
            pause(50);
        }
        let resumed: Vec<_> = (0..clients.len()).map(has_resumed).collect();

        let mut figures = Figures::new();
        if let Some(lock) = lock {
            figures.extend(pass_on(lock, &mount).map(|(name, holds)| (name.to_owned(), f64::from(holds))));
        }
        let is_locked_out = [&mount, &holder].iter().any(|mount| mount.log().contains("Chunk locked"));
        figures.insert("locked_out".into(), f64::from(is_locked_out));
        let mut checks = Vec::new();
        for ((work, client), resumed) in clients.into_iter().zip(resumed) {
            let stall = if resumed { client.take_longest_stall() } else { STALL_LIMIT };
            figures.insert(format!("{work:?}"), stall.as_secs_f64());
            *figures.entry("errors".into()).or_default() += client.errors().len() as f64;
            figures.extend(client.errors().first().map(|error| (format!("{FIRST_ERROR}{work:?}, {error}"), 1.0)));
            if resumed && work != Work::Read {
                checks.push(std::thread::spawn(move || client.stop() as f64));
            }
        }
        figures.insert("lost".into(), checks.into_iter().map(|check| check.join().unwrap()).sum());
        figures
    }
}

/// Gives the daemon time to restart a shadow for the new mounts. If it doesn't, the lock's figures say so.
pub fn await_refresh(cluster: &Cluster) {
    let started = Instant::now();
    let master = &cluster[cluster.await_master()];
    // No session counts as at risk until the shadows have heard of the mounts.
    let is_done = || {
        master.log().contains("follows the master again")
            && master.status().and_then(|it| it.sessions_at_risk()) == Some(0)
    };
    while !is_done() && started.elapsed() < REFRESH_LIMIT {
        pause(500);
    }
}

fn pass_on(lock: Lock, other: &Mount) -> [(&'static str, bool); 2] {
    let kept = other.is_locked(JOURNAL);
    let passed_on = lock.release().is_ok() && other.lock(JOURNAL).is_ok();
    [("kept", kept), ("passed_on", passed_on)]
}
