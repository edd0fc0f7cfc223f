//! Failovers with a large filesystem. One cluster does all the rounds of a size and a program, since loading is slow.

use crate::contender::Contender;
use crate::jobs::{Fault, Figures, Task, is_served, millis, redundant_master};
use crate::rig::cluster::Cluster;
use crate::rig::{metadata, number_from_environment, pause, upstream};
use crate::usage::Sample;
use crate::{measure, median_and_worst, print_heading};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const DEFAULT_SIZES: &str = "0 1000000 10000000";
/// No round begins this long after the first, so a large filesystem gets few.
const TIME_FOR_ROUNDS: Duration = Duration::from_secs(60);
const IDLE_MILLIS: u64 = 5000;
/// Upstream's daemon may leave a dead server to the operator, who here steps in after this.
const OPERATORS_DELAY: Duration = Duration::from_secs(3);
const EVENTS: [&str; 3] = ["Cold start", "Master process killed", "Switchover"];

pub fn report() {
    let sizes = std::env::var("BENCH_INODES").unwrap_or(DEFAULT_SIZES.into());
    println!("For each event, the time until a client finds a master, and then until all shadows follow.\n");
    let [cold, killed, moved] = EVENTS;
    let all = "All follow";
    print_heading(&["Inodes", "Program", cold, all, killed, all, moved, all, "Rounds", "Leader's CPU", "Its memory"]);
    for inodes in sizes.split_whitespace().map(|word| word.parse().expect("BENCH_INODES has numbers")) {
        for contender in [Contender::Ours, Contender::Upstream] {
            let figures = measure(crate::job(contender, Task::Sizes { inodes }));
            let times = EVENTS.map(|event| ["master", "shadows"].map(|until| cell(&figures, event, until)).join(" | "));
            let usage = [("cpu", "%"), ("memory", "MiB")]
                .map(|(name, unit)| figures.get(name).map_or("none".into(), |value| format!("{value:.2} {unit}")));
            let rounds = figures["rounds"];
            println!("| {inodes} | {contender} | {} | {rounds} | {} |", times.join(" | "), usage.join(" | "));
        }
    }
}

fn cell(figures: &Figures, event: &str, until: &str) -> String {
    let prefix = format!("{event} {until}");
    let times: Vec<_> = figures.iter().filter(|(name, _)| name.starts_with(&prefix)).map(|(_, &time)| time).collect();
    if times.is_empty() {
        return "not reached".into();
    }
    let is_single = times.len() == 1;
    let (median, worst) = median_and_worst(times);
    let (scale, digits, unit) = if worst < 2000.0 { (1.0, 0, "ms") } else { (1000.0, 1, "s") };
    let [median, worst] = [median, worst].map(|time| format!("{:.digits$}", time / scale));
    let gave_up = if figures.contains_key(&format!("gave up: {prefix}")) { ", then never" } else { "" };
    if is_single { format!("{worst} {unit}{gave_up}") } else { format!("{median} / {worst} {unit}{gave_up}") }
}

struct Run<'a> {
    cluster: &'a mut Cluster,
    contender: Contender,
    /// For each wait. A cluster that runs into it is given up, and keeps the figures that it has.
    patience: Duration,
    figures: Figures,
}

pub fn run(cluster: &mut Cluster, contender: Contender, inodes: u32) -> Figures {
    if inodes > 0 {
        metadata::install(cluster, inodes);
    }
    let patience = Duration::from_secs(100) + Duration::from_micros(12) * inodes;
    let figures = BTreeMap::from([("rounds".to_owned(), 0.0)]);
    let mut run = Run { cluster, contender, patience, figures };
    run.all_rounds();
    run.figures
}

impl Run<'_> {
    fn all_rounds(&mut self) -> Option<()> {
        let [cold, killed, moved] = EVENTS;
        let began = Instant::now();
        // Servers that load take all the cores, which on real hosts they could not take from each other.
        self.contender.boot(self.cluster, None, true);
        self.await_master(cold, began, 0)?;
        let mut master = self.await_shadows(cold, began)?;
        self.measure_usage(master);
        let began = Instant::now();
        for round in 1..=number_from_environment("BENCH_RUNS", 5) {
            master = self.move_master(killed, master, Fault::Kill)?;
            let planned = if self.contender == Contender::Ours { Fault::Switchover } else { Fault::Stop };
            master = self.move_master(moved, master, planned)?;
            self.figures.insert("rounds".into(), round as f64);
            if began.elapsed() >= TIME_FOR_ROUNDS {
                break;
            }
        }
        Some(())
    }

    fn measure_usage(&mut self, master: usize) {
        pause(2000);
        let before = Sample::take(&self.cluster[master]);
        pause(IDLE_MILLIS);
        let after = Sample::take(&self.cluster[master]);
        self.figures.insert("cpu".into(), after.cpu_percent_since(&before));
        self.figures.insert("memory".into(), after.mebibytes(&before, "Pss_Anon:"));
    }

    fn move_master(&mut self, event: &str, old: usize, fault: Fault) -> Option<usize> {
        // A random delay, so that the fault doesn't always fall at the same point of a polling period.
        pause(1000 + leil_uraft::sys::random() % 1000);
        let gains = self.cluster.record().gains.len();
        let inject = fault.prepare(self.cluster, self.contender, old);
        let mut switchover = self.cluster[old].tool("leil-uraftctl", "switchover");
        switchover.stdout(self.cluster[old].log_file());
        let began = Instant::now();
        // The command ends only some time after the master has moved.
        let command = (fault == Fault::Switchover).then(|| switchover.spawn().unwrap());
        if command.is_none() {
            inject(self.cluster);
        }
        self.await_master(event, began, gains)?;
        assert!(command.is_none_or(|mut command| command.wait().unwrap().success()), "switchover failed");
        let master = self.await_shadows(event, began)?;
        if fault == Fault::Stop {
            self.cluster[old].daemon.take().unwrap().wait().unwrap();
            upstream::start_daemon(&mut self.cluster[old]);
        }
        Some(master)
    }

    fn await_master(&mut self, event: &str, began: Instant, gains: usize) -> Option<()> {
        let is_there = |cluster: &Cluster| (cluster.record().gains.len() > gains && is_served(cluster)).then_some(());
        self.time(&format!("{event} master"), began, Duration::from_micros(500), is_there)
    }

    fn await_shadows(&mut self, event: &str, began: Instant) -> Option<usize> {
        let needs_operator = self.contender == Contender::Upstream;
        let mut all_ran_at = Instant::now();
        self.time(&format!("{event} shadows"), began, Duration::from_millis(20), |cluster| {
            match cluster.hosts.iter().find(|host| needs_operator && host.server_pid().is_none()) {
                None => all_ran_at = Instant::now(),
                Some(host) if all_ran_at.elapsed() >= OPERATORS_DELAY => host.start_server(),
                Some(_) => {}
            }
            redundant_master(cluster, None)
        })
    }

    fn time<T>(
        &mut self,
        name: &str,
        began: Instant,
        gap: Duration,
        mut found: impl FnMut(&Cluster) -> Option<T>,
    ) -> Option<T> {
        while began.elapsed() < self.patience {
            if let Some(value) = found(self.cluster) {
                self.figures.insert(format!("{name} {}", self.figures["rounds"]), millis(began.elapsed()));
                return Some(value);
            }
            std::thread::sleep(gap);
        }
        self.figures.insert(format!("gave up: {name}"), 1.0);
        None
    }
}
