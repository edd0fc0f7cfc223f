//! Changing the server's role.

use super::addresses;
use crate::config::Config;
use crate::helper::output::say;
use crate::helper::process::launcher;
use crate::helper::process::start::Personality;
use crate::helper::server::MetadataServer;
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
        let _lock = await_other_restart(&server);
        server.stop()?;
        launcher::start(&server, Personality::Shadow)?;
    }
    dropped
}

/// Two at once would both start a server. Where the folder can't be locked, a master must still be stopped.
pub fn await_other_restart(server: &MetadataServer) -> Option<File> {
    let folder = File::open(&server.data_path).ok()?;
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        say("waiting for another demote, which is still restarting the server");
        folder.lock().ok()?;
    }
    Some(folder)
}
