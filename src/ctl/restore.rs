//! `reinit` and `restore`: replacing one shadow's metadata, or the whole cluster's.

use super::client::{Client, find_node};
use super::leadership::{PROGRESS_PERIOD, await_new_master, run_request};
use super::outcome::{Failure, Outcome};
use super::output::Output;
use super::target::Source;
use crate::config::{CONFIG_VARIABLE, Config};
use crate::control::Request;
use crate::helper_output::parse_version;
use crate::node::{AdminRequest, Kind, NodeId};
use crate::report::{NodeStatus, Snapshot, count, with_progress};
use crate::sys;
use crate::sys::process::find_program;
use crate::time::ms;
use anyhow::Context;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

/// For a shadow that shows no sign of loading.
const IDLE_LIMIT: Duration = ms(60_000);

pub fn reinit(out: &mut Output, mut client: Client, node: &str) -> Outcome {
    let before = client.status()?;
    let (id, address) = find_node(&before, node)?;
    let node = &before.nodes[id];
    if !node.reachable {
        return Err(format!("{} does not answer; start its daemon first", node.name).into());
    } else if node.software.is_none() {
        return Err(format!("{} runs an older daemon; upgrade it first", node.name).into());
    }
    out.note_change();
    run_request(out, &mut client, &before, id, AdminRequest::Reinit)?;
    out.say(format!("{}'s old files are in a new folder in its DATA_PATH; its log has the name.", node.name));
    await_loaded(out, &mut client, address)?;
    out.say(format!("{} has loaded the master's metadata, and follows it.", node.name));
    Ok(ExitCode::SUCCESS)
}

/// Loading has no time limit, since it grows with the filesystem.
fn await_loaded(out: &mut Output, client: &mut Client, address: NodeId) -> Result<(), Failure> {
    let began = sys::now();
    let has_loaded = |node: &NodeStatus| node.reported_at(sys::now()) >= Some(began) && node.keeps_up();
    let mut deadline = began + IDLE_LIMIT;
    while let Err(now) = client.await_status(PROGRESS_PERIOD, |now| now.node_at(address).is_some_and(has_loaded))? {
        let node = now.node_at(address).ok_or_else(|| format!("{address} is no longer a member"))?;
        if node.loading.is_some() && node.reachable {
            deadline = sys::now() + IDLE_LIMIT;
        } else if sys::now() >= deadline {
            return Err(format!("{} is not loading the master's metadata; 'status' says why", node.name).into());
        }
        out.say(format!("Waiting: {}.", with_progress(node, "has yet to follow the master")));
    }
    Ok(())
}

pub fn restore(out: &mut Output, mut client: Client, config: &Config, file: &Path, accept_loss: bool) -> Outcome {
    let before = client.status()?;
    if before.me().kind != Some(Kind::Metadata) {
        return Err("this node has no metadata server; copy the file to one that has, and run this there"
            .to_owned()
            .into());
    }
    let version = run_helper(config, "check-backup", file)?;
    out.say(format!("{} is whole, and holds the filesystem as of change {version}.", file.display()));
    tell_loss(out, &before, version);
    out.fact("version", version);
    if !accept_loss && !out.is_dry_run() {
        return Err("nothing was changed; to go ahead, repeat this with --accept-loss".to_owned().into());
    }
    client.ask(&Request::Foresee(AdminRequest::Restore { version }))?;
    if !out.begin_change() {
        return Ok(ExitCode::SUCCESS);
    }
    if run_helper(config, "stage-backup", file)? != version {
        return Err(format!("{} has changed meanwhile; nothing was restored", file.display()).into());
    }
    let before = client.status()?;
    run_request(out, &mut client, &before, before.id, AdminRequest::Restore { version })?;
    let after = await_new_master(out, &mut client, &before)?;
    if after.holder != Some(after.id) {
        return Err("another node has become master meanwhile; 'leil-uraftctl history' says why".to_owned().into());
    }
    out.fact("master", &after.me().name);
    out.say(format!("{} is master, with the restored filesystem. Mount every client again.", after.me().name));
    out.say(
        "Each node keeps its old files in a new folder in its DATA_PATH, which its log names, and loads the restored ones.",
    );
    Ok(ExitCode::SUCCESS)
}

fn tell_loss(out: &mut Output, snapshot: &Snapshot, version: u64) {
    let newest = snapshot.nodes.iter().filter_map(|node| node.version).fold(snapshot.floor, u64::max);
    out.say(match newest.checked_sub(version) {
        Some(lost @ 1..) => {
            format!("The cluster has reached change {newest}: at least {} would be lost.", count(lost, "change"))
        }
        _ => format!(
            "The cluster was last seen at change {newest}, and may have gone on since. Whatever the backup lacks would be lost."
        ),
    });
    for absent in snapshot.nodes.iter().filter(|node| !node.reachable && node.kind != Some(Kind::Elector)) {
        out.say(format!("{} does not answer. Its copy too would be replaced, when it returns.", absent.name));
    }
    out.say("The restored master has the chunkservers delete the data of every file that the backup lacks.");
    out.say("If you have set a high OPERATIONS_DELAY_INIT on every server, that puts it off until you are sure.");
}

/// Returns the version that the verb prints. Its errors go straight to the operator.
fn run_helper(config: &Config, verb: &str, file: &Path) -> Result<u64, Failure> {
    let helper = &config.settings.uraft_helper.0;
    let mut command = Command::new(find_program(&[helper]).unwrap_or_else(|| helper.into()));
    command.arg(verb).arg(std::path::absolute(file).context("cannot find the file")?);
    command.envs(config.path.iter().map(|path| (CONFIG_VARIABLE, path))).stderr(Stdio::inherit());
    let output = command.output().context(format!("cannot run {helper}"))?;
    match parse_version(&String::from_utf8_lossy(&output.stdout)) {
        Some(version) if output.status.success() => Ok(version),
        _ if matches!(output.status.code(), Some(0 | 2)) => {
            Err(format!("{helper} lacks the verb {verb}, so it cannot restore backups").into())
        }
        _ => Err(format!("{} cannot be restored; nothing was changed", file.display()).into()),
    }
}
