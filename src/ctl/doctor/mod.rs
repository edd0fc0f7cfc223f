//! `doctor`: the mistakes that people make, looked for before or after start-up.

mod findings;
mod groups;
mod link;
mod ports;
mod server;
mod silence;

use super::client::Client;
use super::output::Output;
use super::target::{START_TIME, Source};
use crate::address::{ClientHold, FloatingIp, Interfaces};
use crate::config::{Config, DEFAULT_HELPER, Endpoint, check_reach};
use crate::helper::MetadataServer;
use crate::node::{Defect, Disk, Kind};
use crate::report::{CANNOT_HOLD, EXPORTS_REFUSE, Protocol, SETTINGS_DIFFER, Snapshot};
use crate::sys::privileges::{CAP_NET_ADMIN, CAP_NET_RAW, has_capability};
use crate::sys::process::missing_programs;
use crate::sys::resolve;
use crate::time::ms;
use crate::wire::{Key, fingerprints};
use findings::Findings;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

const LOOKUP_TIME: Duration = ms(1500);
const DAEMON_TIME: Duration = ms(1500);

/// The hosts that the file names, each with its address or the reason why it has none.
type Hosts<'a> = BTreeMap<&'a str, Result<IpAddr, String>>;

pub fn run(out: &mut Output, file: Option<&Path>) -> ExitCode {
    let mut found = Findings::default();
    match Config::inherit(file) {
        Ok(config) => examine(&mut found, config),
        Err(error) => {
            for line in error.0.lines() {
                found.problem(line);
            }
        }
    }
    ExitCode::from(u8::from(found.tell(out)))
}

fn examine(found: &mut Findings, listed: Config) {
    let interfaces = Interfaces::read().unwrap_or_default();
    let names = listed.nodes.iter().map(|node| &node.host).chain(listed.floating.iter().map(|floating| &floating.host));
    let names: Vec<_> = names.map(String::as_str).collect();
    let hosts: Hosts = names.iter().copied().zip(resolve::within(LOOKUP_TIME, &names)).collect();
    let is_here = |node: &Endpoint| hosts[node.host.as_str()].as_ref().is_ok_and(|&ip| interfaces.is_local(ip));
    let config = &Config { place: listed.place.or(listed.nodes.iter().position(is_here)), ..listed.clone() };
    let mut client = Client::connect(&config.settings.control_socket()).ok().map(|client| client.within(DAEMON_TIME));
    let snapshot = client.as_mut().and_then(|client| client.await_status(START_TIME, |now| !now.starting).ok());
    let snapshot = snapshot.map(|snapshot| snapshot.unwrap_or_else(|last| last));
    check_settings(found, config, snapshot.as_ref().map_or(config.nodes.len(), |snapshot| snapshot.members));
    check_keys(found, config, snapshot.as_ref().and_then(|snapshot| snapshot.key_fingerprints.as_deref()));
    let mut members = check_addresses(found, config, &hosts, &interfaces, snapshot.is_none());
    found.meanwhile("the other groups' ports", |found| {
        groups::check_groups(found, config, |ip| interfaces.is_local(ip))
    });
    // The stored list may have members that the file lacks.
    members.extend(snapshot.iter().flat_map(|snapshot| &snapshot.nodes).filter_map(|node| Some(node.address?.ip())));
    members.sort_unstable();
    members.dedup();
    match &snapshot {
        Some(snapshot) if !snapshot.is_member() => {
            found.problem("this node is not a member; 'members add' on one that is adds it")
        }
        Some(snapshot) => check_cluster(found, config, &interfaces, snapshot),
        None => found.warning(format!(
            "no daemon answers at {}, so lists and timings were not compared",
            config.settings.control_socket().display()
        )),
    }
    let helper = &config.settings.uraft_helper.0;
    if config.kind() == Kind::Metadata {
        match MetadataServer::new(config) {
            Ok(server) => {
                server::check_server(found, config, &server);
                found.meanwhile("the chunkservers' settings", |found| server::check_chunkservers(found, &server));
                ports::check_ports(found, &server, &servers(config, &hosts, &interfaces, &members, snapshot.as_ref()));
            }
            Err(error) if helper == DEFAULT_HELPER => found.problem(error),
            // A site's helper may manage some other service.
            Err(_) => {}
        }
    }
    found.gather();
    // Last, since a stranger's answer may divert this host's connections to the floating IP for a moment.
    if config.kind() != Kind::Elector {
        check_floating(found, config, &hosts, &interfaces, &members, snapshot.as_ref());
        found.gather();
        if !config.floating.is_empty() {
            check_capabilities(found, client.and_then(|client| client.daemon_pid()));
            // A daemon has tried this itself.
            if snapshot.is_none() && config.kind() == Kind::Metadata {
                check_hold(found);
            }
        }
    }
}

/// The other metadata nodes, and the floating IPs if there may be a master.
fn servers(
    config: &Config,
    hosts: &Hosts,
    interfaces: &Interfaces,
    members: &[IpAddr],
    snapshot: Option<&Snapshot>,
) -> Vec<ports::Target> {
    let mut targets = Vec::new();
    let mut add = |label, ip, should_answer| {
        if !interfaces.is_local(ip) {
            targets.push(ports::Target { label, ip, should_answer });
        }
    };
    let Some(snapshot) = snapshot else {
        let electors = config.electors.iter().map(|&place| &hosts[config.nodes[place].host.as_str()]);
        for &ip in members.iter().filter(|&&ip| electors.clone().all(|elector| *elector != Ok(ip))) {
            add(format!("the node at {ip}"), ip, false);
        }
        return targets;
    };
    for (id, node) in snapshot.nodes.iter().enumerate() {
        let may_serve = node.kind.is_none_or(|kind| kind == Kind::Metadata);
        if let Some(address) = node.address.filter(|_| may_serve) {
            add(format!("node {id} ({})", node.name), address.ip(), node.reachable && node.server.answers());
        }
    }
    for floating in config.floating.iter().filter(|_| snapshot.leader.is_some()) {
        if let Some(ip) = hosts[floating.host.as_str()].clone().ok().filter(|&ip| floating.check(ip, members).is_ok()) {
            // A secondary one may be for a network that this node has no route to.
            let is_first = Some(floating) == config.floating.first();
            add(format!("the floating IP {ip}"), ip, is_first && snapshot.holder.is_some());
        }
    }
    targets
}

fn check_settings(found: &mut Findings, config: &Config, voters: usize) {
    found.ok(format!("{} is valid", config.path.as_deref().unwrap_or(Path::new("the configuration")).display()));
    for warning in &config.warnings {
        found.warning(warning);
    }
    for missing in missing_programs(config.programs()) {
        found.problem(missing);
    }
    match voters {
        1 => found.warning("one node has nothing to fail over to; three are the fewest that survive a failure"),
        count if count % 2 == 0 => {
            found.warning(format!("{count} voters survive no more failures than {} would; add an elector", count - 1));
        }
        count => found.ok(format!("{count} voters, of which {} can fail", count / 2)),
    }
    let run_dir = Path::new(&config.settings.uraft_run_dir.0);
    let filesystem = run_dir.ancestors().find_map(|folder| nix::sys::statfs::statfs(folder).ok());
    if filesystem.is_some_and(|filesystem| filesystem.filesystem_type() != nix::sys::statfs::TMPFS_MAGIC) {
        found.warning(format!("{} is not on a tmpfs, so a stalled disk could delay an election", run_dir.display()));
    }
}

/// `loaded` are the fingerprints of the daemon's keys, if it tells them.
fn check_keys(found: &mut Findings, config: &Config, loaded: Option<&[String]>) {
    match config.keys() {
        Ok(keys) if loaded.is_some_and(|loaded| keys.iter().map(Key::fingerprint).ne(loaded.iter().cloned())) => found
            .problem(format!(
                "this node is set up with {}, which is not what its daemon has loaded; reload the daemon",
                fingerprints(&keys)
            )),
        Ok(keys) if keys.is_empty() => {
            found.warning("no URAFT_KEY_FILE: anyone on the network can pose as a node; see 'keygen'")
        }
        Ok(keys) if keys.len() > 1 => found.warning(format!(
            "the key file has {}; once every node has both, remove the first line on each, and reload",
            fingerprints(&keys)
        )),
        Ok(keys) => found.ok(format!("the key file has {}, as it must on every node", fingerprints(&keys))),
        Err(error) => found.problem(error),
    }
}

/// Returns the members' addresses.
fn check_addresses(
    found: &mut Findings,
    config: &Config,
    hosts: &Hosts,
    interfaces: &Interfaces,
    try_peers: bool,
) -> Vec<IpAddr> {
    let resolved: Vec<_> = config
        .nodes
        .iter()
        .map(|node| hosts[node.host.as_str()].clone().map_err(|error| found.problem(error)).ok())
        .collect();
    let is_own = |id: usize| resolved[id].is_some_and(|ip| interfaces.is_local(ip));
    let own: Vec<_> = (0..resolved.len()).filter(|&id| is_own(id)).collect();
    match (usize::try_from(config.settings.uraft_id.0), &own[..]) {
        (Ok(id), _)
            if !is_own(id)
                && let Some(ip) = config.listen =>
        {
            found.ok(format!("this is node {id} of the file, and listens on {ip}"))
        }
        (Ok(id), _) if !is_own(id) => {
            found.problem(format!("URAFT_ID is {id}, but {} is not an address of this host", config.nodes[id].host))
        }
        (Ok(id), _) | (Err(_), &[id]) => found.ok(format!("this is node {id} of the file")),
        (Err(_), []) => found.problem("no URAFT_NODE_ADDRESS is an address of this host"),
        (Err(_), _) => found.problem(format!("the nodes {own:?} are all on this host; set URAFT_ID")),
    }
    let members: Vec<_> = resolved.iter().flatten().copied().collect();
    for (id, ip) in resolved.iter().enumerate().filter_map(|(id, ip)| Some((id, (*ip)?))) {
        let host = &config.nodes[id].host;
        let status_port = SocketAddr::new(ip, config.settings.uraft_status_port.get());
        if let Err(problem) = check_reach(host, ip, &members) {
            found.problem(problem);
        } else if try_peers && !is_own(id) && config.place != Some(id) {
            found.probe(format!("node {id} ({host})"), |found| {
                match TcpStream::connect_timeout(&status_port, ms(1000)) {
                    Ok(_) => found.ok(format!("node {id} ({host}) answers on its status port")),
                    Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => {
                        found.warning(format!("node {id} ({host}) is up, but no daemon answers at {status_port}"));
                    }
                    Err(error) => found.problem(format!("node {id} ({host}) is unreachable: {error}")),
                }
            });
        }
    }
    resolved.into_iter().flatten().collect()
}

fn check_cluster(found: &mut Findings, config: &Config, interfaces: &Interfaces, snapshot: &Snapshot) {
    let follows_legacy =
        snapshot.leader.is_some_and(|leader| snapshot.nodes[leader].protocol == Some(Protocol::Legacy));
    for (id, node) in snapshot.nodes.iter().enumerate().filter(|(id, _)| *id != snapshot.id) {
        let label = format!("node {id} ({})", node.name);
        match (node.reachable, node.protocol) {
            (true, Some(Protocol::Legacy)) => found
                .warning(format!("{label} runs upstream's daemon, and the guarantees hold only once it is converted")),
            (true, _) => found.ok(format!("{label} is in contact")),
            (false, None) if follows_legacy => {
                found.warning(format!("{label} is silent, as upstream's daemon is unless it is master"))
            }
            (false, _) => found.probe(&label, |found| {
                found.problem(format!("{label} is unreachable: {}", silence::cause(config, interfaces, snapshot, id)))
            }),
        }
        if snapshot.nodes[..id]
            .iter()
            .any(|other| other.name == node.name && other.address.map(|a| a.ip()) != node.address.map(|a| a.ip()))
        {
            found.problem(format!("{label} shares its name with another node; set URAFT_NODE_NAME"));
        }
    }
    for (id, node) in snapshot.nodes.iter().enumerate() {
        for degradation in &node.degraded {
            found.problem(format!("node {id} ({}) is degraded: {}", node.name, degradation.why));
        }
        // A fault of the disk takes a few seconds to count. One that is only low is among the warnings.
        let is_told = node.degraded.iter().any(|degradation| degradation.check == Defect::Disk);
        if let Some(disk) = node.disk.filter(|&disk| node.reachable && disk.is_fault() && !is_told) {
            found.problem(format!("node {id} ({}): {disk}", node.name));
        }
    }
    // With these a node still does its work.
    let mild = [&Disk::Low.to_string(), &Disk::DumpsFail.to_string(), CANNOT_HOLD, EXPORTS_REFUSE, SETTINGS_DIFFER];
    for warning in &snapshot.warnings {
        if mild.iter().any(|text| warning.contains(text)) { found.warning(warning) } else { found.problem(warning) }
    }
    if let Some(trouble) = snapshot.trouble_for_clients() {
        found.problem(trouble);
    }
    match (snapshot.leader, &snapshot.reason) {
        (None, _) => found.problem(snapshot.no_master()),
        (_, Some(reason)) if snapshot.me().kind != Some(Kind::Elector) => found.warning(reason),
        (Some(_), _) if snapshot.holder.is_none() => found.ok(snapshot.why_no_master()),
        (Some(leader), _) => found.ok(format!("{} is master", snapshot.nodes[leader].name)),
    }
}

fn check_floating(
    found: &mut Findings,
    config: &Config,
    hosts: &Hosts,
    interfaces: &Interfaces,
    members: &[IpAddr],
    snapshot: Option<&Snapshot>,
) {
    let is_leader = snapshot.is_some_and(|snapshot| snapshot.holds_lease);
    for floating in &config.floating {
        match interfaces.link(&floating.interface) {
            None => found
                .problem(format!("there is no interface {}, which {} belongs on", floating.interface, floating.host)),
            Some(link) if !link.has_carrier => {
                found.problem(format!("{} is down, so this node cannot be master", link.name))
            }
            Some(link) => found.ok(format!("{} is up", link.name)),
        }
        let Ok(ip) = hosts[floating.host.as_str()].clone().map_err(|error| found.problem(error)) else { continue };
        if let Err(refusal) = floating.check(ip, members) {
            // The daemon's warnings have been shown already.
            if !snapshot.is_some_and(|snapshot| snapshot.warnings.contains(&refusal.to_string())) {
                found.problem(refusal);
            }
            continue;
        }
        if interfaces.has(ip) && !is_leader {
            found.warning(format!("{ip} is on this host, which is not master"));
        } else if !interfaces.has(ip) && is_leader {
            found.warning(format!("this node is master, but {ip} is on no interface; its helper must route it here"));
        }
        let link = interfaces.link(&floating.interface);
        if let Some(link) = link {
            let site =
                link::Site { interfaces, members, status_port: config.settings.uraft_status_port.get(), snapshot };
            found.probe(format!("who else has {ip}"), |found| {
                link::check_link(found, &site, link, &FloatingIp::new(floating, ip))
            });
        }
        let own = link.and_then(|link| interfaces.own_subnet(link.index, ip, floating.prefix, &[ip]));
        if let Some(own) = own.filter(|own| own.prefix > floating.prefix) {
            found.warning(format!(
                "{ip}/{} is wider than this host's {}/{}; clients beyond that are answered by the host's routes",
                floating.prefix, own.ip, own.prefix
            ));
        }
    }
}

/// A hold on no address stops no packet.
fn check_hold(found: &mut Findings) {
    match ClientHold::open().and_then(|mut hold| hold.hold(&[], 0)) {
        Ok(()) => found.ok("clients can be held during a failover"),
        Err(error) => found.warning(format!("if it runs as this user, {CANNOT_HOLD}: {error}")),
    }
}

fn check_capabilities(found: &mut Findings, daemon: Option<i32>) {
    for (number, name, purpose) in
        [(CAP_NET_ADMIN, "CAP_NET_ADMIN", "add or remove"), (CAP_NET_RAW, "CAP_NET_RAW", "announce")]
    {
        match (has_capability(daemon, number), daemon) {
            (true, Some(_)) => found.ok(format!("the daemon has {name}")),
            (true, None) => found.ok(format!("this user has {name}")),
            (false, Some(_)) => {
                found.problem(format!("the daemon lacks {name}, and cannot {purpose} the floating IP itself"))
            }
            (false, None) => {
                found.warning(format!("this user lacks {name}; the daemon needs it to {purpose} the floating IP"))
            }
        }
    }
}
