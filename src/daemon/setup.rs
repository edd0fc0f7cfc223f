//! Start-up: finding out which of the listed nodes this is, and opening its sockets and files.

use super::children::guard_supervisor::GuardSupervisor;
use super::children::helper::Helper;
use super::children::names::Names;
use super::detach::Startup;
use super::files::Files;
use super::files::failovers::HistoryKeeper;
use super::files::reload::Reloader;
use super::listeners::Listeners;
use super::listeners::listener::Listener;
use super::listeners::peers::Peers;
use super::parts::Daemon;
use super::reactor::{Reactor, Source};
use super::resolved::ResolvedConfig;
use super::timers::Timer;
use crate::address::Interfaces;
use crate::config::{Config, DEFAULT_HELPER, Entry, check_reach};
use crate::node::{Kind, Node, NodeId};
use crate::report::waiting_text;
use crate::sys::notify::ServiceManager;
use crate::sys::process::{find_program, reap};
use crate::sys::{self, logging, privileges};
use crate::time::ms;
use crate::wire::Key;
use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::io::ErrorKind;
use std::time::Duration;

const PRIORITY: i32 = 1;
/// How long start-up waits for names that are slow to resolve.
const RESOLVER_WAIT: Duration = ms(1000);
const ADDRESS_POLL_PERIOD: Duration = ms(200);

/// `None` if a signal ended the wait for this node's address.
pub fn start(config: Config, keys: Vec<Key>, overrides: Vec<Entry>, startup: &mut Startup) -> Result<Option<Daemon>> {
    for warning in &config.warnings {
        log::warn!("{warning}");
    }
    let mut reactor = Reactor::new().context("cannot set up the event loop")?;
    let mut status = Listener::new(Source::Status);
    let endpoints = config.nodes.iter().chain(&config.http).map(|endpoint| &endpoint.host);
    let mut names = Names::new(endpoints.chain(config.floating.iter().map(|floating| &floating.host)));
    let Some((id, me, peers)) = await_own_address(&mut reactor, &mut status, &mut names, &config, &keys, startup)?
    else {
        return Ok(None);
    };
    startup.detach()?;
    let helper = &config.settings.uraft_helper.0;
    let found = if helper == DEFAULT_HELPER { find_program(&[helper]) } else { None };
    let helper_path = found.unwrap_or_else(|| helper.into());
    let mut resolved = ResolvedConfig {
        helper_path,
        config: Config { place: Some(id), ..config },
        names,
        id,
        me,
        key_fingerprints: keys.iter().map(crate::wire::Key::fingerprint).collect(),
        refusals: Vec::new(),
    };
    let params = resolved.params();
    let config = &resolved.config;
    let source = config.path.as_ref().map_or_else(|| "the command line".into(), |path| path.display().to_string());
    let version = env!("CARGO_PKG_VERSION");
    let members = config.nodes.len();
    log::info!("leil-uraft {version} is node {id} ({}) of {members}, at {me}, configured by {source}", params.name);
    if !keys.is_empty() {
        log::info!("using {}", crate::wire::fingerprints(&keys));
    }
    let (mut files, runtime, persistent) = Files::open(config);
    let history = HistoryKeeper::new(files.load_history());
    // The guard is the same program, so this keeps its fence in memory too.
    let missing = privileges::protect_from_load(PRIORITY, true);
    if !missing.is_empty() {
        log::info!("not permitted to have {}; heavy load may delay this node", missing.join(", "));
    }
    let kind = params.kind;
    let fence_time = params.timing.fence_time();
    let node = Node::new(sys::now(), fastrand::Rng::with_seed(sys::random()), params, runtime, persistent);
    resolved.check_floating(&node);
    let guard_config = resolved.guard_config();
    let mut helper = Helper::default();
    helper.program = guard_config.helper.clone();
    let guard =
        if kind == Kind::Elector { GuardSupervisor::default() } else { GuardSupervisor::new(guard_config, fence_time) };
    let mut listeners = Listeners::new(status);
    listeners.open(&reactor, &resolved, files.has_run_folder());
    let daemon = Daemon {
        node,
        inputs: Vec::new(),
        reactor,
        counters: Default::default(),
        resolved,
        reloader: Reloader::new(overrides),
        files,
        history,
        peers,
        listeners,
        client_network: Default::default(),
        guard,
        helper,
        holder: Default::default(),
        recoverer: Default::default(),
        tickles: Default::default(),
        notifier: Default::default(),
        health_checker: Default::default(),
    };
    startup.succeed();
    Ok(Some(daemon))
}

fn await_own_address(
    reactor: &mut Reactor,
    status: &mut Listener,
    names: &mut Names,
    config: &Config,
    keys: &[Key],
    startup: &mut Startup,
) -> Result<Option<(usize, NodeId, Peers)>> {
    let resolver_deadline = sys::now() + RESOLVER_WAIT;
    let service_manager = ServiceManager::from_environment();
    loop {
        names.advance(reactor);
        if names.all_tried() || sys::now() >= resolver_deadline {
            let members: Vec<_> = config.nodes.iter().filter_map(|node| names.get(&node.host)).collect();
            let missing = match own_address(config, names)? {
                Some((id, me)) if let Err(why) = check_reach(&config.nodes[id].host, me.ip(), &members) => why,
                Some((id, me)) => match Peers::bind(reactor, listen_address(config, me), keys.to_vec()) {
                    Ok(peers) => return Ok(Some((id, me, peers))),
                    Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
                        format!("this node's address {} is not up", me.ip())
                    }
                    Err(error) if error.kind() == ErrorKind::AddrInUse => {
                        bail!("cannot listen on UDP {me} (is the daemon running already?): {error}")
                    }
                    Err(error) => bail!("cannot listen on UDP {me}: {error}"),
                },
                None if config.listen.is_some() => {
                    "no URAFT_NODE_ADDRESS resolves to this node's address, and LEIL_URAFT_ID names none that resolves"
                        .to_owned()
                }
                None => "no URAFT_NODE_ADDRESS resolves to this node's address yet".to_owned(),
            };
            log::warn!("{missing}; waiting for it");
            // A new host may start before its name has been moved to it.
            for node in &config.nodes {
                names.look_up_again(reactor, &node.host);
            }
            startup.detach()?;
            status.open_status_port(reactor, config.settings.uraft_status_port.get());
            startup.succeed();
            service_manager.tell(&format!("WATCHDOG=1\nSTATUS={missing}"));
        }
        reactor.timers.set(Timer::Housekeeping, sys::now() + ADDRESS_POLL_PERIOD);
        drop(reactor.wait().context("cannot wait for events")?);
        while reactor.timers.pop_expired(sys::now()).is_some() {}
        while reap().is_some() {}
        logging::flush_repeats(sys::now());
        status.serve(reactor, |_| Some(waiting_text().into_bytes()));
        for signal in reactor.signals.pending() {
            match signal {
                SIGTERM | SIGINT => return Ok(None),
                SIGHUP => log::warn!("cannot reload before this node has its address; restart the daemon instead"),
                _ => {}
            }
        }
    }
}

/// A node behind a published port is listed under an address that it does not have.
fn listen_address(config: &Config, me: NodeId) -> NodeId {
    let is_elsewhere = || Interfaces::read().is_ok_and(|interfaces| !interfaces.is_local(me.ip()));
    config.listen.filter(|_| is_elsewhere()).map_or(me, |ip| NodeId::new(ip, me.port()))
}

fn own_address(config: &Config, names: &Names) -> Result<Option<(usize, NodeId)>> {
    let addresses = config.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, names.node_id(node)?)));
    let addresses: Vec<_> = addresses.collect();
    for (place, &(id, address)) in addresses.iter().enumerate() {
        if let Some(&(first, _)) = addresses[..place].iter().find(|(_, earlier)| *earlier == address) {
            let first = &config.nodes[first];
            let second = &config.nodes[id];
            bail!("URAFT_NODE_ADDRESS: {first} and {second} are both {address}; list each node once");
        }
    }
    if let Some(wanted) = config.place {
        return Ok(addresses.into_iter().find(|(id, _)| *id == wanted));
    }
    let interfaces = Interfaces::read().context("cannot list this host's addresses")?;
    let local: Vec<_> = addresses.into_iter().filter(|(_, address)| interfaces.is_local(address.ip())).collect();
    match local[..] {
        [(first, _), (second, _), ..] => {
            bail!("nodes {first} and {second} are both on this host; set URAFT_ID or --id")
        }
        _ => Ok(local.first().copied()),
    }
}
