//! The `quick-stop` verb: ending the master's writes, and telling its final version as soon as that is certain.
//!
//! On the request, the server stops reading from clients, and tells each peer on its MATOML port that the session is
//! over. All that follows is slow: it replies only when its slowest shadow has hung up, then waits for a dump that is
//! under way, and then frees its memory. So the verb listens in as one more peer, and waits for none of that.

use super::admin::Admin;
use super::output::say;
use super::probe::WhileAlive;
use super::replication::{self, Broadcast};
use super::server::MetadataServer;
use super::{addresses, changelog, disk, send_changes};
use crate::config::Config;
use crate::sys;
use crate::time::ms;
use anyhow::{Context, Result, bail};
use std::io::{self, Write};
use std::time::Duration;

/// The kernel accepts a connection at once, unless the server's queue is full.
const CONNECT_TIME: Duration = ms(100);
/// A shadow looks for its master once a second.
const RECONNECT_TIME: Duration = ms(1500);

pub fn run(config: &Config) -> Result<u64> {
    let server = &MetadataServer::new(config)?;
    let pid = server.process()?.context("the server is not running")?;
    // Whoever runs the verb by hand may start a server next, and so needs this one gone.
    let is_for_daemon = addresses::has_guard();
    // This comes first, so that the server has dealt with it by the end of the login.
    let peer = is_for_daemon.then(|| listen_in(server)).flatten();
    let mut admin = server.log_in()?;
    let mut reached = admin.status().context("cannot get the server's status")?.version;
    admin.ask_to_quick_stop().context("cannot stop the server")?;
    // Neither a slow shadow nor a stall may fail a stop that is going to happen.
    admin.0.limit = Duration::MAX;
    if let Some(peer) = peer
        && await_end_of_session(&mut admin, peer, &mut reached).context("cannot stop the server")?
        && let Some(version) = cut_off_clients(config, server, reached)
    {
        return Ok(if version > reached { send_late_changes(config).unwrap_or(0).max(version) } else { version });
    }
    admin.await_quick_stop().context("cannot stop the server")?;
    drop(admin);
    let noted = || disk::quick_stop_version(&server.data_path).filter(|&noted| noted >= reached);
    server.await_exit_or(pid, || is_for_daemon && noted().is_some())?;
    addresses::reset_clients(config, server.port);
    noted()
        .map_or_else(|| version_on_disk(server, reached), Ok)
        .context("the server has stopped, but its final version is unknown")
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
fn await_end_of_session(admin: &mut Admin<WhileAlive>, mut peer: Admin, reached: &mut u64) -> io::Result<bool> {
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

/// A stopping server still completes what clients have begun, such as a truncation. Once their connections are gone
/// it can acknowledge nothing, and what it has acknowledged is in its log. `None` if either is in doubt.
fn cut_off_clients(config: &Config, server: &MetadataServer, reached: u64) -> Option<u64> {
    let folder = &server.data_path;
    if !addresses::reset_clients(config, server.port) || disk::is_full(folder) {
        return None;
    }
    // A few dumps with no change between them leave no log.
    Some(changelog::version(folder).ok()?.unwrap_or(reached)).filter(|&logged| logged >= reached)
}

/// The server goes on with long tasks, such as a recursive removal, after the shadows have left. Without those changes
/// none of them could follow it, and there would be no master until this one had loaded again.
fn send_late_changes(config: &Config) -> Option<u64> {
    say("the server has made changes since its shadows left; killing it, to send them from its log");
    send_changes::run(config, sys::now() + RECONNECT_TIME).inspect_err(|error| say(format_args!("{error:#}"))).ok()
}

fn version_on_disk(server: &MetadataServer, at_least: u64) -> Result<u64> {
    let folder = &server.data_path;
    if disk::is_full(folder) {
        bail!("{} is full or read-only, so the change log may lack the last changes", folder.display());
    }
    match server.query_disk()?.finish()? {
        logged if logged >= at_least => Ok(logged),
        logged => bail!("{} holds version {logged}, and the server had reached {at_least}", folder.display()),
    }
}
