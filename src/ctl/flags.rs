//! `pause`, `resume`, `drain` and `undrain`.

use super::client::{Client, find_node};
use super::leadership::{await_clients, await_new_master, report_master};
use super::outcome::{Failure, Outcome};
use super::output::Output;
use super::target::Source;
use crate::control::Request;
use crate::node::{FlagChange, NodeId};
use crate::report::{NodeStatus, Protocol, Snapshot};
use crate::sys;
use crate::time::ms;
use std::process::ExitCode;
use std::time::Duration;

/// A change spreads with the hellos that nodes send once a second. This allows for two of those being lost.
const SPREAD_TIMEOUT: Duration = ms(3500);

pub fn set_paused(out: &mut Output, mut client: Client, paused: bool) -> Outcome {
    issue(out, &mut client, if paused { FlagChange::Pause } else { FlagChange::Resume }, |snapshot| {
        snapshot.paused == paused
    })?;
    out.say(if paused {
        "Paused: no automatic failover until 'leil-uraftctl resume'."
    } else {
        "Resumed: failover is automatic again."
    });
    Ok(ExitCode::SUCCESS)
}

pub fn drain(out: &mut Output, mut client: Client, node: Option<&str>) -> Outcome {
    let before = client.status()?;
    let (id, address) = find_node(&before, node.unwrap_or(&before.id.to_string()))?;
    let name = &before.nodes[id].name;
    let leads = before.leader == Some(id);
    if leads && before.paused {
        return Err(
            format!("{name} cannot hand over while the cluster is paused; run 'leil-uraftctl resume' first").into()
        );
    } else if before.holder == Some(id)
        && before.nodes.iter().enumerate().all(|(other, node)| other == id || node.cannot_lead.is_some())
    {
        return Err(format!("no other node can take over from {name}; 'leil-uraftctl status' says why").into());
    }
    let started = sys::now();
    issue(out, &mut client, FlagChange::Drain(address), |now| is_drained(now, address))?;
    out.say(format!("{name} is drained, and will not be elected until 'leil-uraftctl undrain {name}'."));
    if leads {
        out.note_change();
        let after = await_new_master(out, &mut client, &before)?;
        report_master(out, &after, sys::now().since(started));
        await_clients(out, &mut client, after)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn undrain(out: &mut Output, mut client: Client, node: Option<&str>) -> Outcome {
    let before = client.status()?;
    let (id, address) = find_node(&before, node.unwrap_or(&before.id.to_string()))?;
    issue(out, &mut client, FlagChange::Undrain(address), |now| !is_drained(now, address))?;
    let state = if is_drained(&before, address) { "may be master again" } else { "was not drained" };
    out.say(format!("{} {state}.", before.nodes[id].name));
    Ok(ExitCode::SUCCESS)
}

fn is_drained(snapshot: &Snapshot, address: NodeId) -> bool {
    snapshot.node_at(address).is_some_and(|node| node.drained)
}

/// Returns once every node that answers has the change on its disk.
fn issue(
    out: &mut Output,
    client: &mut Client,
    change: FlagChange,
    in_force: impl Fn(&Snapshot) -> bool,
) -> Result<(), Failure> {
    let before = client.status()?;
    if let Some(node) = before.nodes.iter().find(|node| node.reachable && node.protocol == Some(Protocol::Legacy)) {
        return Err(format!("{} runs upstream's daemon, which would not obey; convert it first", node.name).into());
    } else if before.members_in_reach() < before.quorum {
        return Err("this node cannot reach a majority, so it may not know whether the cluster is paused or drained; try another node"
            .to_owned()
            .into());
    }
    if !in_force(&before) {
        out.note_change();
    }
    let serial = client.ask_for_status(&Request::ChangeFlags(change))?.flags_serial;
    let lags = |node: &&NodeStatus| node.reachable && node.flags_serial < Some(serial);
    let forgets = |node: &&NodeStatus| node.reachable && node.flags_stored.is_some_and(|stored| stored < serial);
    let after = client
        .await_status(SPREAD_TIMEOUT, |now| !now.nodes.iter().any(|node| lags(&node) || forgets(&node)))?
        .unwrap_or_else(|last| last);
    if let Some(node) = after.nodes.iter().find(lags) {
        return Err(format!("{} has not confirmed the change; it will once it hears from this node", node.name).into());
    } else if !in_force(&after) {
        return Err("a change made elsewhere at the same time won; repeat this one".to_owned().into());
    }
    let forgetful: Vec<_> = after.nodes.iter().filter(forgets).map(|node| node.name.as_str()).collect();
    if !forgetful.is_empty() {
        return Err(format!(
            "the change is in force, but is not saved on {}, where a restart would forget it; 'leil-uraftctl status' there says why",
            forgetful.join(", ")
        )
        .into());
    }
    for absent in after.nodes.iter().filter(|node| !node.reachable) {
        out.say(format!("{} does not answer, and learns of this when it returns.", absent.name));
    }
    Ok(())
}
