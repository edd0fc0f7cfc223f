//! Changing the server's role.

use super::server::{MetadataServer, Personality};
use super::{addresses, disk, launcher};
use crate::config::Config;
use crate::node::{Kind, ServerState};
use crate::sys::Context;

pub fn promote(config: &Config) -> Result<(), String> {
    if config.kind() == Kind::Elector {
        return Err("this node is an elector".to_owned());
    }
    let server = MetadataServer::new(config)?;
    server.config.password()?;
    // Logging in comes first on every path: a master that can't be stopped gently is no use.
    let mut running = server.process()?.map(|_| server.log_in()).transpose()?;
    if running.is_none() && addresses::has_guard() {
        return Err("the server has died since the election, and its disk may have less than it had".to_owned());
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
        _ => Err("the server is still a shadow, so the floating IP was not added".to_owned()),
    }
}

pub fn demote(config: &Config) -> Result<(), String> {
    // A master that keeps its address is still better stopped.
    let dropped = addresses::drop_own(config);
    if config.kind() != Kind::Elector {
        let server = MetadataServer::new(config)?;
        server.stop()?;
        launcher::start(&server, Personality::Shadow)?;
    }
    dropped
}

/// Returns the server's final version, if it noted one.
pub fn quick_stop(config: &Config) -> Result<Option<u64>, String> {
    let server = &MetadataServer::new(config)?;
    let mut admin = server.log_in()?;
    let before = admin.status().context("cannot get the server's status")?.version;
    admin.quick_stop().context("cannot stop the server")?;
    drop(admin);
    server.await_exit()?;
    addresses::reset_clients(config, server.port);
    Ok(disk::quick_stop_version(server).filter(|&version| version >= before))
}
