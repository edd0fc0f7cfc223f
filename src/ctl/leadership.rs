//! `switchover` and `promote`.

use super::client::{Client, POLL_PERIOD, find_node};
use super::outcome::{Failure, Outcome};
use super::output::Output;
use super::target::Source;
use crate::control::{Request, Response};
use crate::node::{AdminError, AdminRequest, Defects, Kind, Progress};
use crate::report::{NodeStatus, Snapshot, count, with_progress};
use crate::sys;
use crate::time::{millis, ms};
use std::process::ExitCode;
use std::time::Duration;

/// For a node that has stopped answering. One that answers has timeouts of its own, and is awaited without limit.
const REQUEST_TIMEOUT: Duration = ms(30_000);
const LEADER_TIMEOUT: Duration = ms(30_000);
/// A server waits two minutes at most for its chunkservers.
const ADMISSION_TIMEOUT: Duration = ms(150_000);
/// How often a long wait prints how it is getting on.
pub const PROGRESS_PERIOD: Duration = ms(5000);
const WRONG_NODE: &str = "that is not the node that was meant to take over; its log says why";

pub fn switchover(out: &mut Output, client: &mut Client, target: Option<&str>, skip_refresh: bool) -> Outcome {
    let before = client.status()?;
    let target = target.map(|target| find_node(&before, target)).transpose()?;
    let leader = before.leader.ok_or_else(|| before.no_master())?;
    let name = &before.nodes[leader].name;
    if target.is_some_and(|(id, _)| id == leader) {
        before.working_master().map_err(Failure::NoMaster)?;
        out.say(format!("{name} is the master already."));
        out.fact("master", name);
        return Ok(ExitCode::SUCCESS);
    } else if before.nodes[leader].kind.is_none() {
        return Err(format!("{name} runs upstream's daemon, which cannot hand over; stop that daemon instead").into());
    }
    if out.is_dry_run() {
        foretell_switchover(out, &before, leader, target.map(|(id, _)| id), skip_refresh)?;
    }
    if !out.begin_change() {
        return Ok(ExitCode::SUCCESS);
    }
    out.say(format!("Asking {name} to hand over."));
    let started = sys::now();
    let to = target.map(|(_, address)| address);
    let request = if skip_refresh { AdminRequest::SwitchoverAtOnce { to } } else { AdminRequest::Switchover { to } };
    run_request(out, client, &before, leader, request)?;
    let after = await_new_master(out, client, &before)?;
    report_master(out, &after, sys::now().since(started));
    if after.holder == Some(leader) || target.is_some_and(|(id, _)| after.holder != Some(id)) {
        return Err(WRONG_NODE.to_owned().into());
    }
    await_clients(out, client, after)?;
    let admitted_ms = millis(sys::now().since(started));
    out.say(format!("Clients are admitted, after {admitted_ms} ms."));
    out.fact("admitted_ms", admitted_ms);
    Ok(ExitCode::SUCCESS)
}

/// What the master's node would answer, as far as this node's snapshot shows.
fn foretell_switchover(
    out: &mut Output,
    snapshot: &Snapshot,
    leader: usize,
    target: Option<usize>,
    skip_refresh: bool,
) -> Result<(), Failure> {
    if snapshot.paused {
        return Err(AdminError::Paused.to_string().into());
    }
    let master = &snapshot.nodes[leader];
    let others = snapshot.member_nodes().iter().enumerate().filter(|&(id, _)| id != leader);
    let wanted = others.filter(|&(id, _)| target.is_none_or(|target| target == id));
    let mut able: Vec<_> = wanted.map(|(_, node)| node).filter(|node| node.could_take_over).collect();
    if able.is_empty() {
        let why = |node: &NodeStatus| format!("{} is not ready to take over: {}", node.name, node.why_not_ready());
        return Err(target.map_or(AdminError::NoSuccessor.to_string(), |id| why(&snapshot.nodes[id])).into());
    }
    let is_worse_off = |node: &NodeStatus| {
        let lasting = node.degraded.iter().map(|it| it.check).filter(|defect| defect.outlasts_promotion());
        Defects::from_iter(master.degraded.iter().map(|it| it.check)).are_fewer_than(lasting.collect())
    };
    able.retain(|node| master.drained || !is_worse_off(node));
    let Some(unknown) = able.iter().map(|node| node.unknown_sessions.unwrap_or(0)).min() else {
        return Err(AdminError::WouldReturn.to_string().into());
    };
    let names: Vec<_> = able.iter().map(|node| node.name.as_str()).collect();
    out.say(format!("{} would hand over to {}.", master.name, names.join(" or ")));
    out.fact("successors", names);
    let mounts = count(u64::from(unknown), "mount");
    match (unknown, skip_refresh) {
        (0, _) => {}
        (_, true) => out.say(format!("{mounts} would lose locks.")),
        (_, false) => out.say(format!("Its shadow would be restarted first, for the locks of {mounts}.")),
    }
    Ok(())
}

pub fn promote(out: &mut Output, mut client: Client, target: Option<&str>, accept_loss: bool) -> Outcome {
    let before = client.status()?;
    let target = target.map(|target| find_node(&before, target)).transpose()?.map(|(id, _)| id);
    if let Some(leader) = before.leader {
        return Err(format!(
            "{} is the master already; 'leil-uraftctl switchover' moves it",
            before.nodes[leader].name
        )
        .into());
    }
    let reachable = before.members_in_reach();
    if reachable < before.quorum {
        let quorum = before.quorum;
        return Err(format!(
            "{quorum} nodes are needed and {reachable} in contact; bring a node back, or see 'members --help' if they are gone for good"
        )
        .into());
    }
    let best =
        before.best_copy.ok_or_else(|| "every node that answers is drained, or has no working server".to_owned())?;
    let chosen = target.unwrap_or(best);
    let (freshest, node) = (&before.nodes[best], &before.nodes[chosen]);
    check_promotable(node)?;
    out.say(format!(
        "The freshest node that answers is {}, at change {}.",
        freshest.name,
        freshest.version.unwrap_or(0)
    ));
    let behind = freshest.version.unwrap_or(0).saturating_sub(node.version.unwrap_or(0));
    if behind > 0 {
        out.say(format!("{} lacks at least {behind} of its changes, which would be lost.", node.name));
        if !accept_loss {
            return Err(format!("promote {} instead, or repeat this with --accept-loss", freshest.name).into());
        }
    }
    out.say(match node.below_floor {
        Some(0) if behind > 0 => "No other change is known to be missing.".to_owned(),
        Some(0) if chosen != best => format!("{} has as much, and no change is known to be missing.", node.name),
        Some(0) => "No change is known to be missing from it.".to_owned(),
        Some(short) => {
            format!("The last master had reached change {}: at least {short} changes would be lost.", before.floor)
        }
        None => "How much it lacks of the last master's changes is not known; 'status' says why.".to_owned(),
    });
    for absent in before.nodes.iter().filter(|node| !node.reachable && node.kind != Some(Kind::Elector)) {
        out.say(format!("{} does not answer; any later changes that only it has would be lost.", absent.name));
    }
    if node.below_floor != Some(0) && !accept_loss {
        let is_unread = |other: &&NodeStatus| {
            other.reachable
                && other.kind == Some(Kind::Metadata)
                && (other.version.is_none() || !other.server.answers())
        };
        return Err(match before.nodes.iter().find(is_unread) {
            Some(other) => format!(
                "{}, and may have more: wait for it",
                with_progress(other, "has yet to start its server or read its metadata")
            ),
            None => "bring back a fresher node, or repeat this with --accept-loss".to_owned(),
        }
        .into());
    }
    let started = sys::now();
    out.note_change();
    run_request(out, &mut client, &before, chosen, AdminRequest::Promote { accept_loss })?;
    let after = await_new_master(out, &mut client, &before)?;
    report_master(out, &after, sys::now().since(started));
    if target.is_some() && after.holder != target {
        return Err(WRONG_NODE.to_owned().into());
    }
    Ok(ExitCode::SUCCESS)
}

/// What no acceptance of loss makes up for.
fn check_promotable(node: &NodeStatus) -> Result<(), Failure> {
    let works = match node.kind {
        Some(Kind::Metadata) => node.server.answers() && node.version.is_some(),
        Some(Kind::Plain) => true,
        Some(Kind::Elector) | None => false,
    };
    if works && node.reachable && !node.drained {
        return Ok(());
    }
    Err(format!("{} cannot be promoted: {}", node.name, node.why_not_ready()).into())
}

/// Has the node `executor` carry out the request, and prints each step until it has ended.
pub fn run_request(
    out: &mut Output,
    client: &mut Client,
    snapshot: &Snapshot,
    executor: usize,
    request: AdminRequest,
) -> Result<(), Failure> {
    let node = &snapshot.nodes[executor];
    let question = Request::Admin {
        executor: node.address.ok_or_else(|| format!("{} has no address", node.name))?,
        id: sys::random(),
        request,
    };
    let started = sys::now();
    let mut deadline = started + REQUEST_TIMEOUT;
    let mut next_reminder = started + PROGRESS_PERIOD;
    let mut last_said = None;
    while sys::now() < deadline {
        let now = client.status()?;
        let is_at_work = match request {
            AdminRequest::Reinit | AdminRequest::Restore { .. } => {
                now.nodes.get(executor).is_some_and(|node| node.reachable)
            }
            _ => leads(&now, node) && now.term == snapshot.term,
        };
        if last_said.is_some() && is_at_work {
            deadline = sys::now() + REQUEST_TIMEOUT;
        }
        // Whoever leads now knows nothing of a change that the last leader was making.
        if matches!(request, AdminRequest::ChangeMembers(_)) && !leads(&now, node) {
            return Err(Failure::Interrupted);
        }
        match client.ask(&question)? {
            Response::Progress(Some(Progress::Done)) => return Ok(()),
            Response::Progress(Some(Progress::Refused(why))) => return Err(format!("{}: {why}", node.name).into()),
            Response::Progress(Some(Progress::Interrupted)) => return Err(Failure::Interrupted),
            Response::Progress(Some(Progress::Working(step))) if Some(&step) != last_said.as_ref() => {
                out.say(format!("{}: {step}.", node.name));
                last_said = Some(step);
                next_reminder = sys::now() + PROGRESS_PERIOD;
            }
            Response::Progress(Some(Progress::Working(step))) if sys::now() >= next_reminder => {
                let loading = now.refreshing.and_then(|shadow| now.nodes[shadow].load_progress());
                let progress = loading.unwrap_or_else(|| format!("for {} s", sys::now().since(started).as_secs()));
                out.say(format!("{}: {step} ({progress}).", node.name));
                next_reminder = sys::now() + PROGRESS_PERIOD;
            }
            _ => {}
        }
        std::thread::sleep(POLL_PERIOD / 4);
    }
    Err(format!("{} has stopped answering; 'leil-uraftctl status' shows what came of it", node.name).into())
}

fn leads(snapshot: &Snapshot, node: &NodeStatus) -> bool {
    // A node that has just been removed no longer knows the leader, but still gets the leader's answer.
    !snapshot.is_member() || snapshot.leader.is_some_and(|id| snapshot.nodes[id].address == node.address)
}

/// Waits for as long as a promotion runs, since loading from disk may take minutes.
pub fn await_new_master(out: &mut Output, client: &mut Client, before: &Snapshot) -> Result<Snapshot, Failure> {
    let mut deadline = sys::now() + LEADER_TIMEOUT;
    loop {
        let is_new = |now: &Snapshot| now.holder.is_some() && now.term > before.term;
        let now = match client.await_status(PROGRESS_PERIOD, is_new)? {
            Ok(now) => return Ok(now),
            Err(now) => now,
        };
        let state = match (now.holder, now.leader) {
            _ if let Some(shadow) = now.refreshing => {
                deadline = sys::now() + LEADER_TIMEOUT;
                with_progress(&now.nodes[shadow], "is restarting its shadow, so that new mounts keep their locks")
            }
            (Some(holder), _) => {
                format!("{} is still master: no other node has been able to take over", now.nodes[holder].name)
            }
            (None, Some(leader)) => {
                deadline = sys::now() + LEADER_TIMEOUT;
                with_progress(&now.nodes[leader], "is being promoted")
            }
            (None, None) => now.no_master(),
        };
        if sys::now() >= deadline {
            return Err(state.into());
        }
        out.say(format!("Waiting: {state}."));
    }
}

/// A move is judged by its clients. `now` is from just after it.
pub fn await_clients(out: &mut Output, client: &mut Client, mut now: Snapshot) -> Result<(), Failure> {
    let (master, started) = (now.holder, sys::now());
    let name = master.map(|master| now.nodes[master].name.clone()).unwrap_or_default();
    let mut next_reminder = started + PROGRESS_PERIOD;
    while let Some(why) = now.wait_of_clients() {
        if sys::now() >= next_reminder {
            out.say(format!("Waiting for {name}: {why}."));
            next_reminder = sys::now() + PROGRESS_PERIOD;
        }
        std::thread::sleep(POLL_PERIOD / 4);
        now = client.status()?;
        if now.holder != master {
            return Err(format!("{name} has served no client, and the master is moving on: {why}").into());
        } else if sys::now() >= started + ADMISSION_TIMEOUT {
            return Err(format!("{name} is master, but has yet to serve a client: {why}").into());
        }
    }
    Ok(())
}

pub fn report_master(out: &mut Output, snapshot: &Snapshot, took: Duration) {
    if let Some(holder) = snapshot.holder {
        out.say(format!("{} is master, after {} ms.", snapshot.nodes[holder].name, millis(took)));
        out.fact("master", &snapshot.nodes[holder].name);
    }
}
