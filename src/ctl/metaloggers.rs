//! `forget-metalogger`.

use super::client::Client;
use super::leadership::run_request;
use super::outcome::{Failure, Outcome};
use super::output::Output;
use super::target::Source;
use crate::node::AdminRequest;
use std::process::ExitCode;

pub fn forget(out: &mut Output, mut client: Client, address: &str) -> Outcome {
    let ip = address.parse().map_err(|_| Failure::Usage(format!("{address:?} is not an IPv4 address")))?;
    let before = client.status()?;
    let master = before.holder.ok_or_else(|| Failure::NoMaster(before.no_master()))?;
    out.note_change();
    run_request(out, &mut client, &before, master, AdminRequest::ForgetMetalogger { ip })?;
    out.say(format!(
        "The metalogger at {ip} is forgotten. It is named again after the next failover that may lose changes."
    ));
    Ok(ExitCode::SUCCESS)
}
