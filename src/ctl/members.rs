//! `members`, and its `add`, `remove` and `set`.

use super::client::{Client, find_node};
use super::leadership::{run_request, switchover};
use super::outcome::{Failure, Outcome, say};
use crate::config::{Config, Endpoint, NODE_ADDRESS};
use crate::node::{AdminRequest, Change, Kind, NodeId};
use crate::report::{NodeStatus, Snapshot};
use crate::sys::resolve;
use crate::time::ms;
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

const UPDATE_FILES: &str = "Done. Put this list in every member's file. It is in force already; the status warns of an old file until that node's daemon next starts.";
const LEADER_WAIT: Duration = ms(5000);
const STORE_WAIT: Duration = ms(5000);
/// How often one step is asked for again after its leader went.
const ATTEMPTS: usize = 4;

pub fn list(mut client: Client, listed: &[Endpoint]) -> Outcome {
    print_list(&client.status()?, listed);
    Ok(ExitCode::SUCCESS)
}

fn parse(config: &Config, text: &str) -> anyhow::Result<Endpoint> {
    Ok(Endpoint::parse(text, Some(config.settings.uraft_port.get()))?)
}

/// The entries of this node's file, and those that the operator has typed.
fn spellings(config: &Config, texts: &[&str]) -> Vec<Endpoint> {
    let typed = texts.iter().filter_map(|text| parse(config, text).ok());
    config.nodes.iter().cloned().chain(typed).collect()
}

/// In the file's syntax, ready to be pasted. A member keeps the name that it has among `spellings`.
fn print_list(snapshot: &Snapshot, spellings: &[Endpoint]) {
    let resolved = spellings.iter().filter_map(|entry| Some((resolve::address(&entry.host, entry.port).ok()?, entry)));
    let resolved: Vec<_> = resolved.collect();
    let spell = |address| match resolved.iter().find(|(known, _)| *known == address) {
        Some((_, entry)) => entry.to_string(),
        None => address.to_string(),
    };
    let source = if snapshot.member_list_is_stored { "stored by the cluster" } else { "from this node's file" };
    say(format!("# Members: {}, {source}. A majority is {}.", snapshot.members, snapshot.quorum));
    for (id, node) in snapshot.member_nodes().iter().enumerate() {
        let address = node.address.map_or_else(|| node.name.clone(), spell);
        let absence = if node.reachable { "" } else { ", not answering" };
        say(format!("{NODE_ADDRESS} = {address}  # id {id}, {}{absence}", node.name));
    }
    if let Some(change) = &snapshot.member_change {
        say(format!("# Under way: {change}."));
    }
    if !snapshot.is_member() {
        say("# This node is not a member.");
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

pub fn add(mut client: Client, config: &Config, text: &str) -> Outcome {
    let before = client.status()?;
    let node = locate(&before, config, text)?;
    if addresses(&before).contains(&node) {
        say(format!("{node} is a member already; making sure that a majority has stored that."));
    }
    carry_out(&mut client, &before, &[Change::Add(node)], &spellings(config, &[text]))
}

pub fn remove(mut client: Client, listed: &[Endpoint], node: &str) -> Outcome {
    let before = client.status()?;
    let steps = [Change::Remove(find_node(&before, node)?.1)];
    carry_out(&mut client, &before, &steps, listed)
}

pub fn set(mut client: Client, config: &Config, texts: &[&str]) -> Outcome {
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
    carry_out(&mut client, &before, &steps, &spellings(config, texts))
}

fn carry_out(client: &mut Client, before: &Snapshot, steps: &[Change], spellings: &[Endpoint]) -> Outcome {
    if !before.is_member() {
        return Err("this node is not a member; run the command on one that is".to_owned().into());
    }
    check_result(before, steps)?;
    for (number, &change) in steps.iter().enumerate() {
        let (Change::Add(node) | Change::Remove(node) | Change::Swap(node, _)) = change;
        let verb = if change == Change::Add(node) { "adding" } else { "removing" };
        say(format!("Step {} of {}: {verb} {node}.", number + 1, steps.len()));
        let mut attempts = 1..ATTEMPTS;
        while let Err(failure) = take_step(client, change, steps) {
            match &failure {
                Failure::Interrupted if attempts.next().is_some() => say("The master has changed; asking the new one."),
                _ => return Err(failure),
            }
        }
    }
    let done = |now: &Snapshot| now.member_change.is_none() && is_in_force(now, steps);
    let after = client.await_status(STORE_WAIT, done)?.unwrap_or_else(|last| last);
    for (id, node) in after.member_nodes().iter().enumerate() {
        let former = before.member_nodes().iter().position(|was| was.address == node.address);
        if let Some(was) = former.filter(|&was| was != id) {
            say(format!("{} had id {was}, and has {id}.", node.name));
        }
    }
    say(UPDATE_FILES);
    print_list(&after, spellings);
    Ok(ExitCode::SUCCESS)
}

fn is_in_force(snapshot: &Snapshot, steps: &[Change]) -> bool {
    steps.iter().all(|step| match step {
        Change::Add(node) => addresses(snapshot).contains(node),
        Change::Remove(node) => !addresses(snapshot).contains(node),
        Change::Swap(..) => true,
    })
}

fn is_floating(snapshot: &Snapshot, ip: IpAddr) -> bool {
    snapshot.floating_ips.iter().any(|host| resolve::resolve(host).is_ok_and(|floating| floating == ip))
}

/// Refuses, before the first step, what would end badly. A new node is taken to be able to lead.
fn check_result(before: &Snapshot, steps: &[Change]) -> Result<(), Failure> {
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
        say(format!("Warning: {} does not answer. Put the new list in its file before it returns.", absent.name));
    }
    let survived = |size: usize, servers: usize| ((size - 1) / 2).min(servers.saturating_sub(1));
    let servers_now = before.member_nodes().iter().filter(|node| node.kind != Some(Kind::Elector)).count();
    let now = survived(before.members, servers_now);
    let then = survived(size, servers);
    if then < now {
        say(format!("Warning: the number of failures that the cluster survives falls from {now} to {then}."));
    }
    Ok(())
}

fn take_step(client: &mut Client, change: Change, steps: &[Change]) -> Result<(), Failure> {
    let mut now = client.await_status(LEADER_WAIT, |now| now.holder.is_some())?.unwrap_or_else(|last| last);
    let leader = |now: &Snapshot| now.leader.ok_or_else(|| now.no_master());
    if now.nodes[leader(&now)?].address.map(Change::Remove) == Some(change) {
        let stays = |address: NodeId| !steps.contains(&Change::Remove(address));
        let candidates = now.member_nodes().iter().enumerate().filter(|(_, node)| node.address.is_some_and(stays));
        let successor =
            candidates.min_by_key(|(_, node)| (node.cannot_lead.is_some(), node.lag)).map(|(id, _)| id.to_string());
        switchover(client, successor.as_deref(), false)?;
        now = client.status()?;
    }
    let leader = leader(&now)?;
    if now.nodes[leader].kind.is_none() {
        return Err(format!("{} runs upstream's daemon; convert it first", now.nodes[leader].name).into());
    }
    run_request(client, &now, leader, AdminRequest::ChangeMembers(change))
}

pub fn force(mut client: Client, config: &Config, texts: &[&str], accept_loss: bool) -> Outcome {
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
    run_request(&mut client, &before, before.id, AdminRequest::ForceMembers { survivors })?;
    let after = client.await_status(STORE_WAIT, |now| now.member_changes > before.member_changes)?;
    let after = after.map_err(|_| "the new list is in force, but not on disk; the log says why".to_owned())?;
    for (_, node) in listed(false) {
        say(format!(
            "{} is abandoned. Never start it again: if it cannot hear this node, it may become a second master.",
            node.name
        ));
    }
    say(UPDATE_FILES);
    print_list(&after, &config.nodes);
    Ok(ExitCode::SUCCESS)
}
