//! Changing the server's role.

use super::output::say;
use super::server::{MetadataServer, Personality};
use super::{addresses, disk, launcher};
use crate::config::Config;
use crate::node::{Kind, ServerState};
use anyhow::{Context, Result, bail};
use std::fs::{File, TryLockError};

pub fn promote(config: &Config) -> Result<()> {
    if config.kind() == Kind::Elector {
        bail!("this node is an elector");
    }
    let server = MetadataServer::new(config)?;
    server.config.password()?;
    // Log in even if it is master already: with a wrong password it could not be stopped cleanly for a handover.
    let mut running = server.process()?.map(|_| server.log_in()).transpose()?;
    if running.is_none() && addresses::has_guard() {
        bail!("the server has died since the election, and its disk may have less than it had");
    }
    let status = running.as_mut().map(|admin| admin.status()).transpose().context("cannot get the server's status")?;
    let mut admin = match running.zip(status) {
        Some((admin, status)) if status.state == ServerState::Master => admin,
        Some((mut admin, status)) if status.version > 0 => {
            admin.promote().map(|()| admin).context("cannot promote the server")?
        }
        // A shadow with nothing in memory would exit if it were promoted in place.
        unloaded => {
            drop(unloaded);
            server.stop()?;
            launcher::start(&server, Personality::Master)?;
            server.connect()?
        }
    };
    match admin.status().context("cannot confirm the promotion")?.state {
        ServerState::Master => addresses::assign(config),
        _ => bail!("the server is still a shadow, so the floating IP was not added"),
    }
}

pub fn demote(config: &Config) -> Result<()> {
    // Stop the server even if the address could not be dropped.
    let dropped = addresses::drop_own(config);
    if config.kind() != Kind::Elector {
        let server = MetadataServer::new(config)?;
        let _lock = await_other_demote(&server);
        server.stop()?;
        launcher::start(&server, Personality::Shadow)?;
    }
    dropped
}

/// Two at once would both start a server. Where the folder can't be locked, a master must still be stopped.
fn await_other_demote(server: &MetadataServer) -> Option<File> {
    let folder = File::open(&server.data_path).ok()?;
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        say("waiting for another demote, which is still restarting the server");
        folder.lock().ok()?;
    }
    Some(folder)
}

/// Returns the server's final version.
pub fn quick_stop(config: &Config) -> Result<u64> {
    let server = &MetadataServer::new(config)?;
    let pid = server.process()?.context("the server is not running")?;
    // The server replies only once its slowest shadow has every change.
    let admin = server.connect()?;
    admin.remove_timeout().context("cannot wait for the server")?;
    let mut admin = server.log_in_on(admin)?;
    let before = admin.status().context("cannot get the server's status")?.version;
    admin.quick_stop().context("cannot stop the server")?;
    drop(admin);
    server.await_exit(pid)?;
    addresses::reset_clients(config, server.port);
    final_version(server, before).context("the server has stopped, but its final version is unknown")
}

fn final_version(server: &MetadataServer, at_least: u64) -> Result<u64> {
    let folder = &server.data_path;
    if let Some(noted) = disk::quick_stop_version(folder).filter(|&noted| noted >= at_least) {
        return Ok(noted);
    }
    if disk::is_full(folder) {
        bail!("{} is full or read-only, so the change log may lack the last changes", folder.display());
    }
    match server.query_disk()?.finish()? {
        logged if logged >= at_least => Ok(logged),
        logged => bail!("{} holds version {logged}, and the server had reached {at_least}", folder.display()),
    }
}
