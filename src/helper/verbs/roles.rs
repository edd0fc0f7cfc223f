//! Changing the server's role.

use super::addresses;
use crate::config::{Config, TIMELINE_VARIABLE};
use crate::helper::datadir::repair;
use crate::helper::marking;
use crate::helper::output::say;
use crate::helper::process::launcher;
use crate::helper::process::start::Personality;
use crate::helper::server::MetadataServer;
use crate::helper_output::parse_timeline;
use crate::node::{Kind, ServerState};
use anyhow::{Context, Result, bail};
use std::fs::{File, TryLockError};

pub fn promote(config: &Config) -> Result<()> {
    if config.kind() == Kind::Elector {
        bail!("this node is an elector");
    }
    let server = MetadataServer::new(config)?;
    server.config.password()?;
    let timeline = std::env::var(TIMELINE_VARIABLE).ok().filter(|_| server.config.has_known_files());
    let timeline = timeline.map(|text| parse_timeline(&text).context(format!("{TIMELINE_VARIABLE} is not TERM.TAG")));
    let timeline = timeline.transpose()?;
    let _lock = await_other_restart(&server);
    // Log in even if it is master already: with a wrong password it could not be stopped cleanly for a handover.
    let mut running = server.process()?.map(|_| server.log_in()).transpose()?;
    if running.is_none() && addresses::has_guard() {
        bail!("the server has died since the election, and its disk may have less than it had");
    }
    let status = running.as_mut().map(|admin| admin.status()).transpose().context("cannot get the server's status")?;
    let read_chain = || timeline.and_then(|_| marking::whole_chain(&server));
    let (mut admin, chain) = match running.zip(status) {
        Some((admin, status)) if status.state == ServerState::Master => (admin, read_chain()),
        Some((mut admin, status)) if status.version > 0 => {
            admin.promote().context("cannot promote the server")?;
            (admin, read_chain())
        }
        // A shadow with nothing in memory would exit if it were promoted in place.
        unloaded => {
            drop(unloaded);
            server.stop()?;
            // The start joins the logs, after which they would have to be read from their beginning.
            let chain = read_chain();
            launcher::start(&server, Personality::Master)?;
            (server.log_in()?, chain)
        }
    };
    if admin.status().context("cannot confirm the promotion")?.state != ServerState::Master {
        bail!("the server is still a shadow, so the floating IP was not added");
    }
    if let Err(error) = server.apply_edited_exports(&mut admin) {
        say(format_args!("cannot compare the server's exports with their file: {error:#}"));
    }
    if let Some(Err(error)) = timeline.map(|timeline| marking::open(&server, &mut admin, timeline, chain)) {
        say(format_args!("cannot write the marker into the change log: {error:#}"));
    }
    addresses::assign(config)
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

pub fn clean_up(server: &MetadataServer) -> Result<()> {
    server.check_files()?;
    let _lock = await_other_restart(server);
    repair::settle_draft(&server.data_path)
}

/// For an operator or a unit. The daemon may be about to start the server too.
pub fn start(server: &MetadataServer) -> Result<()> {
    let _lock = await_other_restart(server);
    match server.process()? {
        Some(_) => Ok(()),
        None => launcher::start_anywhere(server),
    }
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
