//! The `watch` verb: when to look at the server, what to add to each look, and when to print it.

pub mod admission;
pub mod disk_check;
pub mod disk_watch;
mod hang;
pub mod log_gap;
pub mod on_disk;
pub mod poller;
mod resident;
pub mod sessions;
mod settings;
pub mod software;
mod timeline;
pub mod watcher;

use super::datadir::mount;
use super::datadir::snapshots::SnapshotWatch;
use super::output::print;
use super::process::dumps::DumpWatch;
use super::process::procfs;
use super::server::MetadataServer;
use crate::config::Config;
use crate::helper_output::{ALERT_GREETING, settings_line, watch_line};
use crate::node::{Disk, Server, ServerState};
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use admission::AdmissionWatch;
use anyhow::Result;
use hang::HangWatch;
use log_gap::LogGap;
use sessions::SessionWatch;
use settings::SettingsWatch;
use software::SoftwareWatch;
use std::io::BufRead;
use std::os::fd::AsFd;
use std::time::Duration;
use timeline::TimelineWatch;
use watcher::Watcher;

/// Between probes that the daemon did not ask for. They also keep the server from closing an idle connection.
const IDLE_PERIOD: Duration = ms(1200);

pub fn run(config: &Config) -> Result<()> {
    let mut watcher = Watcher::new(config);
    let mut snapshots = SnapshotWatch::default();
    let mut sessions = SessionWatch::default();
    let mut admission = AdmissionWatch::default();
    let mut log_gap = LogGap::default();
    let mut dumps = DumpWatch::default();
    let mut hang = HangWatch::default();
    let mut software = SoftwareWatch::default();
    let mut settings = SettingsWatch::default();
    let mut timeline = TimelineWatch::default();
    let (mut mount_job, mut mount_noted_for) = (Job::default(), None);
    let mut stdin = std::io::stdin().lock();
    let mut last_printed: Option<Server> = None;
    let mut next_probe = sys::now();
    print(ALERT_GREETING)?;
    loop {
        let connection = watcher.admin.as_ref().map(AsFd::as_fd);
        let sources = [Some(stdin.as_fd()), connection, sessions.source(), settings.source(), watcher.disk.source()];
        let sources: Vec<_> = sources.into_iter().flatten().collect();
        let ready = watcher.wait(&sources, next_probe);
        let is_only_the_disk =
            watcher.disk.source().is_some() && ready.iter().position(|&is| is) == Some(ready.len() - 1);
        watcher.disk.take_answer(Time::ZERO);
        if is_only_the_disk
            && last_printed.is_some_and(|last| {
                last.disk == log_gap.verdict(watcher.disk.verdict(), watcher.process).or(dumps.verdict())
            })
        {
            continue;
        }
        let was_connected = watcher.admin.is_some();
        let mut ask = None;
        if ready[0] {
            let input = stdin.fill_buf().unwrap_or_default();
            let Some(line) = String::from_utf8_lossy(input).lines().last().map(str::to_owned) else { return Ok(()) };
            ask = Some(line.trim().parse().unwrap_or(0));
            let length = input.len();
            stdin.consume(length);
        } else if watcher.admin.is_some() && ready[1] {
            if watcher.admin.as_mut().is_some_and(|admin| admin.read_frame().is_ok()) {
                continue;
            }
            watcher.admin = None;
        } else if watcher.process.is_some_and(procfs::is_exiting) {
            watcher.admin = None;
        }
        if let Some(server) = &watcher.server {
            watcher.disk.look_when_due(server);
        }
        let server = watcher.probe(was_connected).unwrap_or_else(|error| {
            watcher.report_once(format!("{error:#}"));
            Server { state: ServerState::Silent, ..Server::default() }
        });
        let server = watcher.server.as_ref().map_or(server, |local| timeline.update(server, local));
        watcher.disk.take_answer(Time::ZERO);
        let running = watcher.process.zip(watcher.server.as_ref());
        let answering = running.filter(|_| server.state.answers());
        dumps.update(running, server.loading);
        mount_job.result_by(Time::ZERO);
        if let Some((process, local)) = answering.filter(|&(process, _)| mount_noted_for != Some(process)) {
            mount_noted_for = Some(process);
            let _ = mount_job.start(c"uraft-look", || mount::remember(&local.mount_note, &local.data_path));
        }
        if let Some(changed) = settings.take_change() {
            print(settings_line(&changed))?;
        }
        let server = Server {
            disk: log_gap.verdict(watcher.disk.verdict(), watcher.process).or(dumps.verdict()),
            software: answering.and_then(|(process, local)| software.update(process, local)),
            refused_ip: answering.and(settings.refused_ip()),
            unknown_sessions: sessions.update(server, watcher.process),
            admission: admission.update(server.state),
            metaloggers: admission.metaloggers,
            ..server
        };
        watcher.needs_dump = server.disk == Some(Disk::Recovering);
        // During a download the files never stay the same.
        let awaits_version = watcher.on_disk.is_pending() && server.state == ServerState::Disconnected;
        next_probe = sys::now() + if awaits_version { on_disk::WAIT } else { IDLE_PERIOD };
        if ask.is_some() || last_printed != Some(server) {
            print(watch_line(&server, ask))?;
            last_printed = Some(server);
        }
        hang.update(config, server.state == ServerState::Silent && !server.busy && watcher.master_answer().is_some());
        let has_logs = |local: &&MetadataServer| server.disk != Some(Disk::Gone) && local.config.has_known_files();
        if let Some(local) = watcher.server.as_ref().filter(has_logs) {
            snapshots.update(&local.data_path, server.state, watcher.answer);
        }
        let may_hang = server.disk == Some(Disk::Recovering) && watcher.with_disk().is_none();
        if let Some((process, local)) = watcher.process.zip(watcher.server.as_ref()).filter(|_| !may_hang) {
            log_gap.update(server, process, local);
        }
        if let Some(local) = &watcher.server {
            settings.look_when_due(config, &server, watcher.process, local);
        }
        let further = look_further(&mut watcher, server.state, &mut admission, &mut sessions);
        next_probe = next_probe.min(further).min(timeline.next_look());
    }
}

/// Starts what must not hold up the answer about the server's health. Returns when more of that is due.
fn look_further(
    watcher: &mut Watcher,
    state: ServerState,
    admission: &mut AdmissionWatch,
    sessions: &mut SessionWatch,
) -> Time {
    match (state, &watcher.server, &watcher.admin) {
        (ServerState::Master, _, Some(admin)) => admission.look_when_due(admin, watcher.process).unwrap_or_else(|_| {
            watcher.admin = None;
            Time::ZERO
        }),
        (ServerState::Shadow, Some(server), _) => sessions.look_when_due(server),
        _ => Time::NEVER,
    }
}
