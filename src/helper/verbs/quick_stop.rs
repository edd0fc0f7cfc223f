//! The `quick-stop` verb: ending the master's writes, and telling its final version as soon as that is certain.
//!
//! On the request, the server stops reading from clients, and tells each peer on its MATOML port that the session is
//! over. All that follows is slow: it replies only when its slowest shadow has hung up, then waits for a dump that is
//! under way, and then frees its memory. So the verb listens in as one more peer, and gives that reply only a moment.
//!
//! In that moment the server completes what clients have begun, such as a truncation. Once their connections are gone
//! it can acknowledge nothing, and what it has acknowledged is in its log, or on a bad disk only in what it has sent.

use super::addresses;
use super::send_changes::{self, Backlog};
use crate::config::Config;
use crate::helper::datadir::{changelog, disk, space};
use crate::helper::output::say;
use crate::helper::process::probe::{WhileAlive, ask_status};
use crate::helper::process::procfs;
use crate::helper::protocol::admin::{Admin, frame};
use crate::helper::protocol::replication::{self, Broadcast};
use crate::helper::server::MetadataServer;
use crate::helper::watch::disk_check;
use crate::sys::{self, Job};
use crate::time::{Time, ms};
use anyhow::{Context, Result, bail};
use nix::unistd::Pid;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// The kernel accepts a connection at once, unless the server's queue is full.
const CONNECT_TIME: Duration = ms(100);
/// A shadow looks for its master once a second.
const RECONNECT_TIME: Duration = ms(1500);
/// A disk that takes longer is done without.
const DISK_TIME: Duration = ms(500);
/// A server that sleeps for this long, with no change, has nothing more to do or to send.
const REST_TIME: Duration = ms(30);
/// For chunkservers to finish what clients have begun.
const COMPLETION_TIME: Duration = ms(1000);
/// For shadows to hang up. Chunkservers that are not overloaded need no longer either.
const HANG_UP_TIME: Duration = ms(100);

pub fn run(config: &Config) -> Result<u64> {
    let mut server = MetadataServer::new(config)?;
    // Whoever runs the verb by hand may start a server next, and so needs this one gone.
    let is_for_daemon = addresses::has_guard();
    server.avoids_disk = is_for_daemon && disk_hangs(&server);
    let server = &server;
    let pid = server.process()?.context("the server is not running")?;
    if is_for_daemon && is_out_of_descriptors(server, pid) && server.keeps_its_log() {
        return stop_unasked(config, server);
    }
    // This comes first, so that the server has dealt with it by the end of the login.
    let peer = is_for_daemon.then(|| listen_in(server)).flatten();
    let mut admin = server.log_in()?;
    let mut reached = admin.status().context("cannot get the server's status")?.version;
    admin.ask_to_quick_stop().context("cannot stop the server")?;
    // Neither a slow shadow nor a stall may fail a stop that is going to happen.
    admin.0.limit = Duration::MAX;
    let mut has_ended = false;
    if let Some(mut peer) = peer
        && await_end_of_session(&mut admin, &mut peer, &mut reached).context("cannot stop the server")?
    {
        has_ended = true;
        // The server's reply waits for every peer, so this one hangs up unless it must stand in for the log.
        let peer = server.logged_version(reached).is_none().then_some(peer);
        let has_answered_all = await_last_answers(config, server, &mut admin);
        let is_cut_off = addresses::close_port(config, server.port);
        // With a write under way, the server would raise its chunk's version on the chunkservers that it loses last.
        if let Some(address) = server.config.chunkservers_address().ok().filter(|_| has_answered_all) {
            addresses::close_port(config, address.port());
        }
        if let Some(peer) = peer {
            return Ok(send_from_memory(config, server, admin, read_late_changes(peer, pid, reached)));
        } else if let Some(version) = server.logged_version(reached).filter(|_| is_cut_off) {
            return Ok(conclude(config, version, version > reached));
        }
    }
    admin.await_quick_stop().context("cannot stop the server")?;
    drop(admin);
    let version = if is_for_daemon { await_rest(server, pid, reached)? } else { None };
    if version.is_none() {
        server.await_exit_or(pid, || false)?;
    }
    addresses::close_port(config, server.port);
    let version =
        version.or_else(|| noted_version(server, reached)).map_or_else(|| version_on_disk(server, reached), Ok);
    let version = version.context("the server has stopped, but its final version is unknown")?;
    Ok(if is_for_daemon { conclude(config, version, has_ended && version > reached) } else { version })
}

fn is_out_of_descriptors(server: &MetadataServer, pid: Pid) -> bool {
    let answers =
        |address| Admin::connect(address, CONNECT_TIME).and_then(|admin| ask_status(&admin, Some(pid))).is_ok();
    procfs::may_be_out_of_descriptors(pid) && !server.address().is_ok_and(answers)
}

/// For a server that is out of descriptors.
fn stop_unasked(config: &Config, server: &MetadataServer) -> Result<u64> {
    // After a rotation it opens a new log at its next change. If it can't, it goes on without one.
    if !server.data_path.log(0).exists() {
        say("the server is out of descriptors and has no open log; stopping it with a dump");
        server.stop()?;
        return version_on_disk(server, 0);
    }
    say("the server is out of descriptors and can't be asked to stop; killing it, to send its changes from its log");
    server.kill()?;
    let version = changelog::version(&server.data_path)?.context("the server has been killed, and has no log")?;
    Ok(send_from_log(config, version))
}

fn disk_hangs(server: &MetadataServer) -> bool {
    let mut job = Job::default();
    let touch = || {
        disk_check::await_thaw(&server.data_path);
        server.keeps_its_log()
    };
    job.start(c"uraft-look", touch).is_ok() && job.result_by(sys::now() + DISK_TIME).is_none()
}

fn listen_in(server: &MetadataServer) -> Option<Admin> {
    let mut address = server.config.replication_address().ok()?;
    if address.ip().is_unspecified() {
        address.set_ip(server.address().ok()?.ip());
    }
    let mut peer = Admin::connect(address, CONNECT_TIME).ok()?;
    peer.0.write_all(&replication::metalogger_registration()).ok()?;
    Some(peer)
}

/// False if the server answers first, or drops `peer`. Raises `reached` to the last change that the shadows get.
fn await_end_of_session(admin: &mut Admin<WhileAlive>, peer: &mut Admin, reached: &mut u64) -> io::Result<bool> {
    while let Some(ready) = admin.0.wait(Some(&peer.0))? {
        if ready[1] {
            match peer.read_frame().map(|(kind, body)| Broadcast::parse(kind, &body)) {
                Ok(Broadcast::EndOfSession) => return Ok(true),
                Ok(Broadcast::Change(number)) => *reached = number.saturating_add(1).max(*reached),
                Ok(Broadcast::Other) => {}
                Err(_) => break,
            }
        } else if !admin.skip_keep_alive()? {
            break;
        }
    }
    Ok(false)
}

/// A write locks its chunk first, and is answered once the chunkservers are ready. A client that is cut off in between
/// never learns the lock's key, and waits 120 s for it to lapse. The server's own reply shows that no write is that far.
/// Returns whether that has come. It never does while a shadow is frozen, loading or gone.
fn await_last_answers(config: &Config, server: &MetadataServer, admin: &mut Admin<WhileAlive>) -> bool {
    let began = sys::now();
    let mut replies_by = |deadline| {
        while sys::wait_readable(&[admin.0.stream.as_fd()], deadline)[0] {
            if !admin.skip_keep_alive().unwrap_or(false) {
                return true;
            }
        }
        false
    };
    let waits_for_a_shadow =
        || server.config.replication_address().is_ok_and(|address| addresses::has_peers(config, address.port()));
    replies_by(began + HANG_UP_TIME) || (!waits_for_a_shadow() && replies_by(began + COMPLETION_TIME))
}

/// The shadows hang up at the end of the session, but the server sends on to a peer that stays. After `REST_TIME`, it
/// has sent all that it has acknowledged if it sleeps, or sends something still.
fn read_late_changes(mut peer: Admin, pid: Pid, reached: u64) -> Backlog {
    let mut late = Backlog::empty_at(reached);
    let deadline = sys::now() + REST_TIME;
    loop {
        let is_readable_by = |time| sys::wait_readable(&[peer.as_fd()], time)[0];
        if !is_readable_by(deadline) {
            let was_at_work = procfs::is_at_work(pid);
            if !is_readable_by(sys::now() + ms(1)) && !was_at_work && sys::now() >= deadline {
                return late;
            }
            continue;
        }
        let Ok((kind, body)) = peer.read_frame() else { return late };
        if let Broadcast::Change(number) = Broadcast::parse(kind, &body)
            && (!late.push(number, frame(kind, &[&body])) || sys::now() >= deadline + COMPLETION_TIME)
        {
            return late;
        }
    }
}

/// After its reply the server has no request left, and works only on long tasks. Once it sleeps, it is waiting for
/// a dump, which may take any time. `None` if it has exited with no note, or its log can't tell.
fn await_rest(server: &MetadataServer, pid: Pid, reached: u64) -> Result<Option<u64>> {
    let mut resting: Option<(u64, Time)> = None;
    let mut found = None;
    server.await_exit_or(pid, || {
        let logged = server.logged_version(reached).filter(|_| procfs::is_asleep(pid));
        resting = logged.map(|now| resting.filter(|&(before, _)| before == now).unwrap_or((now, sys::now())));
        let rested = resting.filter(|&(_, since)| sys::now() >= since + REST_TIME).map(|(version, _)| version);
        found = noted_version(server, reached).or(rested);
        found.is_some()
    })?;
    Ok(found)
}

fn noted_version(server: &MetadataServer, reached: u64) -> Option<u64> {
    disk::quick_stop_version(&server.data_path).filter(|&noted| noted >= reached)
}

/// The server goes on with long tasks, such as a recursive removal, after the shadows have left. Without those changes
/// none of them could follow it, and there would be no master until this one had loaded again.
fn conclude(config: &Config, version: u64, has_late_changes: bool) -> u64 {
    if !has_late_changes {
        return version;
    }
    say("the server has made changes since its shadows left; killing it, to send them from its log");
    send_from_log(config, version)
}

/// Returns the final version, which is at least `version`.
fn send_from_log(config: &Config, version: u64) -> u64 {
    let sent = send_changes::run(config, sys::now() + RECONNECT_TIME);
    sent.inspect_err(|error| say(format_args!("{error:#}"))).map_or(version, |sent| sent.max(version))
}

/// The server was going to exit without a dump, so nothing is lost by killing it once the shadows have hung up.
/// Before that, one that lags would lose changes that are nowhere else.
fn send_from_memory(config: &Config, server: &MetadataServer, mut admin: Admin<WhileAlive>, mut late: Backlog) -> u64 {
    if !late.is_empty() {
        let _ = admin.await_quick_stop();
        say("the server has made changes since its shadows left, and can't log them; killing it, to send them on");
        let until = sys::now() + RECONNECT_TIME;
        if let Err(error) = server.kill().and_then(|()| send_changes::offer(config, server, &mut late, until)) {
            say(format_args!("{error:#}"));
        }
    }
    late.end()
}

fn version_on_disk(server: &MetadataServer, at_least: u64) -> Result<u64> {
    server.check_files()?;
    let folder = &server.data_path;
    if space::is_full(folder) {
        bail!("{} is full or read-only, so the change log may lack the last changes", folder.display());
    }
    match server.query_disk()?.finish()? {
        logged if logged >= at_least => Ok(logged),
        logged => bail!("{} holds version {logged}, and the server had reached {at_least}", folder.display()),
    }
}
