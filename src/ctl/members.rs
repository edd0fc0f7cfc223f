//! `members`, and its `add`, `remove` and `set`.

use super::client::{Client, find_node};
use super::leadership::{run_request, switchover};
use super::outcome::{Failure, Outcome};
use super::output::Output;
use super::target::{Source, Target};
use crate::config::{Config, ELECTOR_MARK, Endpoint, NODE_ADDRESS};
use crate::control::Request;
use crate::node::{AdminError, AdminRequest, Change, Kind, NodeId};
use crate::report::{NodeStatus, Snapshot};
use crate::sys::resolve;
use crate::time::ms;
use serde_json::json;
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

const UPDATE_FILES: &str = "Done. The list is in force. Put it in every member's file and reload the daemons, which warn of an old file until then.";
const LEADER_WAIT: Duration = ms(5000);
/// For a name that only spells the output.
const LOOKUP_TIME: Duration = ms(200);
const STORE_WAIT: Duration = ms(5000);
/// How often one step is asked for again after its leader went.
const ATTEMPTS: usize = 4;

pub fn list(out: &mut Output, mut target: Target) -> Outcome {
    print_list(out, &target.status()?, &[]);
    Ok(ExitCode::SUCCESS)
}

fn parse(config: &Config, text: &str) -> anyhow::Result<Endpoint> {
    Ok(Endpoint::parse(text, Some(config.settings.uraft_port.get()))?)
}

/// The new members that the operator has typed, each with its address.
fn spellings<'a>(config: &Config, texts: &[&'a str]) -> Vec<(NodeId, &'a str)> {
    let address = |text| parse(config, text).and_then(|entry| resolve::address(&entry.host, entry.port)).ok();
    texts.iter().filter_map(|&text| Some((address(text)?, text))).collect()
}

/// A member as the daemon's file lists it, or else as it was typed, or else by the name that it gives itself.
fn spell(snapshot: &Snapshot, node: &NodeStatus, typed: &[(NodeId, &str)]) -> String {
    let (None, Some(address)) = (&node.listed_as, node.address) else {
        return node.listed_as.clone().unwrap_or_else(|| node.name.clone());
    };
    let own_name = || {
        let named = Endpoint::parse(&node.name, Some(address.port())).ok()?;
        (resolve::within(LOOKUP_TIME, &[&named.host]) == [Ok(address.ip())]).then(|| named.to_string())
    };
    let typed = typed.iter().find(|(known, _)| *known == address).map(|(_, text)| (*text).to_owned());
    let text = typed.or_else(own_name).unwrap_or_else(|| address.to_string());
    // An older daemon could not read a list with that word.
    let is_understood = snapshot.member_nodes().iter().all(|node| node.software == snapshot.me().software);
    if node.kind == Some(Kind::Elector) && is_understood { format!("{text} {ELECTOR_MARK}") } else { text }
}

/// In the file's syntax, ready to be pasted.
fn print_list(out: &mut Output, snapshot: &Snapshot, typed: &[(NodeId, &str)]) {
    let source = if snapshot.member_list_is_stored { "stored by the cluster" } else { "from this node's file" };
    out.say(format!("# Members: {}, {source}. A majority is {}.", snapshot.members, snapshot.quorum));
    let mut members = Vec::new();
    for (id, node) in snapshot.member_nodes().iter().enumerate() {
        let entry = spell(snapshot, node, typed);
        let absence = if node.reachable { "" } else { ", not answering" };
        out.say(format!("{NODE_ADDRESS} = {entry}  # id {id}, {}{absence}", node.name));
        members.push(json!({
            "id": id, "name": node.name, "entry": entry, "address": node.address, "kind": node.kind, "reachable": node.reachable
        }));
    }
    out.fact("members", members);
    if let Some(change) = &snapshot.member_change {
        out.say(format!("# Under way: {change}."));
    }
    if !snapshot.is_member() {
        out.say("# This node is not a member.");
    }
}

fn addresses(snapshot: &Snapshot) -> Vec<NodeId> {
    snapshot.member_nodes().iter().filter_map(|node| node.address).collect()
}

/// A member by any of its names, or else a new node's address.
fn locate(snapshot: &Snapshot, config: &Config, text: &str) -> Result<NodeId, Failure> {
    let spelled = parse(config, text).and_then(|entry| resolve::address(&entry.host, entry.port));
    match (spelled, find_node(snapshot, text)) {
        (Ok(address), _) if addresses(snapshot).contains(&address) => Ok(address),
        (_, Ok((_, address))) => Ok(address),
        (Ok(address), _) if address.ip().is_unspecified() || address.ip().is_multicast() => {
            Err(format!("{text} is not the address of one host").into())
        }
        (spelled, _) => Ok(spelled?),
    }
}

pub fn add(out: &mut Output, mut client: Client, config: &Config, text: &str) -> Outcome {
    let before = client.status()?;
    let node = locate(&before, config, text)?;
    if addresses(&before).contains(&node) {
        out.say(format!("{node} is a member already; making sure that a majority has stored that."));
    }
    carry_out(out, &mut client, &before, &[Change::Add(node)], &spellings(config, &[text]))
}

pub fn remove(out: &mut Output, mut client: Client, node: &str) -> Outcome {
    let before = client.status()?;
    let steps = [Change::Remove(find_node(&before, node)?.1)];
    carry_out(out, &mut client, &before, &steps, &[])
}

pub fn set(out: &mut Output, mut client: Client, config: &Config, texts: &[&str]) -> Outcome {
    let before = client.status()?;
    let members = addresses(&before);
    let mut steps = Vec::new();
    let wanted = texts.iter().map(|text| locate(&before, config, text)).collect::<Result<Vec<_>, _>>()?;
    for (place, node) in wanted.iter().enumerate() {
        if wanted[..place].contains(node) {
            return Err(format!("{node} is listed twice").into());
        }
        if !members.contains(node) {
            steps.push(Change::Add(*node));
        }
    }
    let mut leaving: Vec<_> = before.member_nodes().iter().enumerate().collect();
    leaving.retain(|(_, node)| node.address.is_some_and(|address| !wanted.contains(&address)));
    // Unreachable nodes go first, which keeps the majority. This node goes last, since it makes the requests.
    leaving.sort_by_key(|&(id, node)| (node.reachable, id == before.id, before.leader == Some(id)));
    steps.extend(leaving.iter().filter_map(|(_, node)| node.address).map(Change::Remove));
    carry_out(out, &mut client, &before, &steps, &spellings(config, texts))
}

fn carry_out(
    out: &mut Output,
    client: &mut Client,
    before: &Snapshot,
    steps: &[Change],
    typed: &[(NodeId, &str)],
) -> Outcome {
    if !before.is_member() {
        return Err("this node is not a member; run the command on one that is".to_owned().into());
    } else if addresses(before).len() < before.members {
        return Err(AdminError::NameUnresolved.to_string().into());
    }
    check_result(out, before, steps)?;
    let describe = |number: usize| format!("Step {} of {}: {}.", number + 1, steps.len(), steps[number]);
    if out.is_dry_run() {
        let leader = &before.nodes[before.leader.ok_or_else(|| before.no_master())?];
        for (number, &change) in steps.iter().enumerate() {
            client.ask(&Request::Foresee(AdminRequest::ChangeMembers(change)))?;
            if leader.address.map(Change::Remove) == Some(change) {
                client.ask(&Request::Foresee(AdminRequest::Switchover { to: None }))?;
            }
            out.say(describe(number));
        }
    }
    if is_in_force(before, steps) && out.is_dry_run() {
        out.say("The members would stay as they are.");
        return Ok(ExitCode::SUCCESS);
    } else if !is_in_force(before, steps) && !out.begin_change() {
        return Ok(ExitCode::SUCCESS);
    }
    for (number, &change) in steps.iter().enumerate() {
        out.say(describe(number));
        let mut attempts = 1..ATTEMPTS;
        while let Err(failure) = take_step(out, client, change, steps) {
            match &failure {
                Failure::Interrupted if attempts.next().is_some() => {
                    out.say("The master has changed; asking the new one.")
                }
                _ => return Err(failure),
            }
        }
    }
    let done = |now: &Snapshot| now.member_change.is_none() && is_in_force(now, steps);
    let after = client.await_status(STORE_WAIT, done)?.unwrap_or_else(|last| last);
    for (id, node) in after.member_nodes().iter().enumerate() {
        let former = before.member_nodes().iter().position(|was| was.address == node.address);
        if let Some(was) = former.filter(|&was| was != id) {
            out.say(format!("{} had id {was}, and has {id}.", node.name));
        }
    }
    out.say(UPDATE_FILES);
    print_list(out, &after, typed);
    Ok(ExitCode::SUCCESS)
}

fn is_in_force(snapshot: &Snapshot, steps: &[Change]) -> bool {
    steps.iter().all(|step| step.is_in_force(&addresses(snapshot)))
}

fn is_floating(snapshot: &Snapshot, ip: IpAddr) -> bool {
    snapshot.floating_ips.iter().any(|host| resolve::resolve(host).is_ok_and(|floating| floating == ip))
}

/// Refuses, before the first step, what would end badly. A new node is taken to be able to lead.
fn check_result(out: &mut Output, before: &Snapshot, steps: &[Change]) -> Result<(), Failure> {
    for step in steps {
        if let Change::Add(node) = step
            && is_floating(before, node.ip())
        {
            return Err(format!(
                "{} is the floating IP, which moves with the master; use the node's own address",
                node.ip()
            )
            .into());
        }
    }
    let is_new = |step: &&Change| matches!(step, Change::Add(node) if !addresses(before).contains(node));
    let added = steps.iter().filter(is_new).count();
    let stays = |address: Option<NodeId>| address.is_none_or(|address| !steps.contains(&Change::Remove(address)));
    let staying = || before.member_nodes().iter().filter(|node| stays(node.address));
    let size = staying().count() + added;
    let servers = staying().filter(|node| node.kind != Some(Kind::Elector)).count() + added;
    let in_reach = staying().filter(|node| node.reachable).count() + added;
    if servers == 0 {
        return Err("that would remove the last metadata node; add another first".to_owned().into());
    } else if in_reach <= size / 2 {
        return Err(format!("that would lose the quorum: only {in_reach} of the {size} nodes left answer").into());
    }
    for absent in staying().filter(|node| !node.reachable && added > 0) {
        out.say(format!("Warning: {} does not answer. Put the new list in its file before it returns.", absent.name));
    }
    let survived = |size: usize, servers: usize| ((size - 1) / 2).min(servers.saturating_sub(1));
    let servers_now = before.member_nodes().iter().filter(|node| node.kind != Some(Kind::Elector)).count();
    let now = survived(before.members, servers_now);
    let then = survived(size, servers);
    if then < now {
        out.say(format!("Warning: the number of failures that the cluster survives falls from {now} to {then}."));
    }
    Ok(())
}

fn take_step(out: &mut Output, client: &mut Client, change: Change, steps: &[Change]) -> Result<(), Failure> {
    let mut now = client.await_status(LEADER_WAIT, |now| now.holder.is_some())?.unwrap_or_else(|last| last);
    let leader = |now: &Snapshot| now.leader.ok_or_else(|| now.no_master());
    if now.nodes[leader(&now)?].address.map(Change::Remove) == Some(change) {
        let stays = |address: NodeId| !steps.contains(&Change::Remove(address));
        let candidates = now.member_nodes().iter().enumerate().filter(|(_, node)| node.address.is_some_and(stays));
        let successor =
            candidates.min_by_key(|(_, node)| (node.cannot_lead.is_some(), node.lag)).map(|(id, _)| id.to_string());
        switchover(out, client, successor.as_deref(), false)?;
        now = client.status()?;
    }
    let leader = leader(&now)?;
    if now.nodes[leader].kind.is_none() {
        return Err(format!("{} runs upstream's daemon; convert it first", now.nodes[leader].name).into());
    }
    run_request(out, client, &now, leader, AdminRequest::ChangeMembers(change))
}

pub fn force(out: &mut Output, mut client: Client, config: &Config, texts: &[&str], accept_loss: bool) -> Outcome {
    let before = client.status()?;
    let mut survivors = 0;
    for text in texts {
        let address = Some(locate(&before, config, text)?);
        let id = before.member_nodes().iter().position(|node| node.address == address);
        survivors |= 1 << id.ok_or_else(|| format!("{text} is not a member; --force can only remove"))?;
    }
    let listed = |wanted: bool| {
        before.member_nodes().iter().enumerate().filter(move |(id, _)| (survivors >> id & 1 == 1) == wanted)
    };
    if listed(true).all(|(_, node)| node.kind == Some(Kind::Elector)) {
        return Err("that would leave no metadata node".to_owned().into());
    }
    // Once the others are dropped there is no fresher node to wait for, so the best survivor would be promoted
    // whatever it lacks.
    let adequate = |node: &NodeStatus| node.kind != Some(Kind::Elector) && node.below_floor == Some(0);
    if !accept_loss && !listed(true).any(|(_, node)| adequate(node)) {
        let floor = before.floor;
        return Err(format!("no survivor is known to have the last master's {floor} changes; 'status' shows what they have, and --accept-loss goes ahead").into());
    }
    if out.is_dry_run() {
        client.ask(&Request::Foresee(AdminRequest::ForceMembers { survivors }))?;
        for (_, node) in listed(false) {
            out.say(format!("{} would be abandoned, and must then never run again.", node.name));
        }
    }
    if !out.begin_change() {
        return Ok(ExitCode::SUCCESS);
    }
    run_request(out, &mut client, &before, before.id, AdminRequest::ForceMembers { survivors })?;
    let after = client.await_status(STORE_WAIT, |now| now.member_changes > before.member_changes)?;
    let after = after.map_err(|_| "the new list is in force, but not on disk; the log says why".to_owned())?;
    for (_, node) in listed(false) {
        out.say(format!(
            "{} is abandoned. Never start it again: if it cannot hear this node, it may become a second master.",
            node.name
        ));
    }
    out.say(UPDATE_FILES);
    print_list(out, &after, &[]);
    Ok(ExitCode::SUCCESS)
}
