//! How long each command and each HTTP path takes, in a small, a wide and a large cluster, healthy and not.

use crate::contender::Contender;
use crate::jobs::{Figures, Job, Task, millis};
use crate::rig::cluster::Cluster;
use crate::rig::host::Host;
use crate::rig::naming::named;
use crate::rig::{end, metadata, number_from_environment, pause, sandbox};
use crate::{job, measure, print_heading};
use leil_uraft::helper::protocol::admin::{Admin, frame};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

const REGISTER_CLIENT: u32 = 400;
const CLIENT_MAGIC: &[u8] = b"DjI1GAQDULI5d2YjA26ypc3ovkhjvhciTQVx3CS4nYgtBoUcsljiVpsErJENHaw0";
const HTTP_PORT: u16 = 9429;
const MOUNTS: usize = 1000;
const LOG_BYTES: u64 = 2_000_000_000;
const REPEATS: usize = 3;
const STATES: [&str; 3] = ["healthy", "its server frozen", "a node silent"];
const PATHS: [&str; 7] = ["/metrics", "/status", "/history", "/leader", "/follower", "/health", "/alive"];
/// NODE stands for a shadow's node, and HOST for the HTTP port of the node that is asked.
const LOOKS: [&str; 14] = [
    "status",
    "history",
    "check",
    "members",
    "events",
    "--host HOST status",
    "wait",
    "wait NODE",
    "doctor",
    "setup --dry-run",
    "switchover --dry-run",
    "members add 192.0.2.99 --dry-run",
    "restore FILE --dry-run",
    "keygen",
];
/// These end as they began.
const FLAGS: [&str; 4] = ["pause", "resume", "drain NODE", "undrain NODE"];
/// Each is run once, and only in a healthy cluster.
const MOVES: [&str; 5] = [
    "switchover --skip-refresh",
    "members remove NODE",
    "members add NODE",
    "reinit NODE",
    "restore FILE --accept-loss",
];

pub fn report() {
    let inodes = number_from_environment("BENCH_LARGE_INODES", 10_000_000) as u32;
    let clusters = [("3 nodes", 3, 0), ("31 nodes", 31, 0), ("Large", 3, inodes)];
    println!("The large cluster has 3 nodes, {inodes} inodes, a 2 GB change log and {MOUNTS} sessions.");
    println!("Each cell has the worst of {REPEATS} runs on a shadow's node, in ms: {}.\n", STATES.join(" / "));
    let all =
        clusters.map(|(_, size, inodes)| measure(Job { size, ..job(Contender::Ours, Task::Commands { inodes }) }));
    print_heading(&[&["Command or path"][..], &clusters.map(|cluster| cluster.0)].concat());
    for row in [&LOOKS[..], &PATHS, &FLAGS, &MOVES].concat() {
        let cell = |figures: &Figures| {
            let times = STATES.iter().filter_map(|state| figures.get(&format!("{row}, {state}")));
            times.map(|time| format!("{time:.0}")).collect::<Vec<_>>().join(" / ")
        };
        println!("| `{row}` | {} |", all.each_ref().map(cell).join(" | "));
    }
}

pub fn run(cluster: &mut Cluster, inodes: u32) -> Figures {
    metadata::install(cluster, inodes);
    fs::hard_link(cluster[0].data("metadata.sfs"), sandbox::folder().join("backup")).unwrap();
    if inodes > 0 {
        install_log(cluster, inodes);
    }
    // A restart for the sessions' sake would fall into the measurements.
    cluster.set("URAFT_HTTP_ADDRESS", format!("0.0.0.0:{HTTP_PORT}")).set("URAFT_SESSION_REFRESH", 0);
    let master = cluster.boot();
    if inodes > 0 {
        open_sessions(cluster);
    }
    let mut figures = Figures::new();
    let [healthy, frozen, silent] = STATES;
    let [asked, other, ..] = cluster.others(master)[..] else { unreachable!() };
    look(&mut figures, healthy, &cluster[asked], &cluster[other]);
    cluster[asked].signal_server(Signal::SIGSTOP);
    look(&mut figures, frozen, &cluster[asked], &cluster[other]);
    cluster[asked].signal_server(Signal::SIGCONT);
    cluster.await_settled();
    cluster[other].unplug();
    cluster[asked].await_status("an absence", |status| !status.nodes[other].reachable);
    look(&mut figures, silent, &cluster[asked], &cluster[asked]);
    cluster[other].plug();
    for command in MOVES {
        // Neither of the two is master, and the second stays the same until it is a member again.
        let master = cluster.await_settled();
        let [asked, other, ..] = cluster.others(master)[..] else { unreachable!() };
        let (time, has_worked) = time_command(command, &cluster[asked], &cluster[other]);
        assert!(has_worked, "{command} failed: {}", cluster[asked].read("output"));
        figures.insert(format!("{command}, {healthy}"), time);
    }
    figures
}

fn look(figures: &mut Figures, state: &str, asked: &Host, node: &Host) {
    let mut note = |row: &str, time: f64| {
        let worst = figures.entry(format!("{row}, {state}")).or_default();
        *worst = worst.max(time);
    };
    for _ in 0..REPEATS {
        for command in [&LOOKS[..], &FLAGS].concat() {
            note(command, time_command(command, asked, node).0);
        }
        for path in PATHS {
            let began = Instant::now();
            assert!(asked.exchange(HTTP_PORT, &format!("GET {path} HTTP/1.0\r\n\r\n")).starts_with("HTTP/1.1"));
            note(path, millis(began.elapsed()));
        }
    }
}

/// Until it ends, or for `events` until its first line. A verdict of ill health is an answer like any other.
fn time_command(command: &str, asked: &Host, node: &Host) -> (f64, bool) {
    let arguments = command.replace("NODE", &node.ip.to_string()).replace("HOST", &format!("{}:{HTTP_PORT}", asked.ip));
    let arguments = arguments.replace("FILE", &sandbox::folder().join("backup").to_string_lossy());
    let output = File::create(asked.folder.join("output")).unwrap();
    let mut program = asked.tool("leil-uraftctl", &arguments);
    program.stderr(output.try_clone().unwrap());
    let began = Instant::now();
    if command == "events" {
        let mut child = program.stdout(Stdio::piped()).spawn().unwrap();
        let has_line = BufReader::new(child.stdout.take().unwrap()).lines().next().is_some();
        let time = millis(began.elapsed());
        end(&mut child);
        return (time, has_line);
    }
    let status = program.stdout(output).status().unwrap();
    assert!(!matches!(status.code(), Some(2 | 3)) || command == "check", "{command}: {}", asked.read("output"));
    (millis(began.elapsed()), status.success())
}

/// The changes that led to the installed metadata, as they are after a dump.
fn install_log(cluster: &Cluster, inodes: u32) {
    let original = sandbox::folder().join(named("changelog.sfs.1"));
    let mut log = BufWriter::new(File::create(&original).unwrap());
    let name = "n".repeat((LOG_BYTES / u64::from(inodes)).saturating_sub(55) as usize);
    for change in 1..=inodes {
        writeln!(log, "{change}: 1600000000|CREATE(1,{name},f,420,1000,1000,0):{change}").unwrap();
    }
    log.flush().unwrap();
    for host in &cluster.hosts {
        fs::hard_link(&original, host.data("changelog.sfs.1")).unwrap();
    }
}

/// Each is registered as a mount does it, and kept alive until the job ends or the master moves.
fn open_sessions(cluster: &Cluster) {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let text = |text: &str| [&(text.len() as u32 + 1).to_be_bytes(), text.as_bytes(), &[0]].concat();
    let (new_session, release) = ([2], [0, 4, 0, 0]);
    let (opened, sessions) = std::sync::mpsc::channel::<Admin>();
    std::thread::spawn(move || {
        let mut all = Vec::new();
        loop {
            all.extend(sessions.try_iter());
            all.retain_mut(|session| session.0.write_all(&frame(0, &[&[0; 4]])).is_ok());
            pause(2000);
        }
    });
    for _ in 0..MOUNTS {
        let mut session = Admin::connect((cluster.floating, 9421).into(), Duration::from_secs(60)).unwrap();
        let request = frame(REGISTER_CLIENT, &[CLIENT_MAGIC, &new_session, &release, &text("/mnt"), &text("/")]);
        session.0.write_all(&request).and_then(|()| session.read_frame()).unwrap();
        opened.send(session).unwrap();
    }
    let master = &cluster[cluster.await_master()];
    master.await_status("the sessions to be counted", |status| status.sessions_at_risk() >= Some(MOUNTS as u32));
}
