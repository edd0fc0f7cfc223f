//! From a configuration to a running daemon: who this node is, and what its parts are told.

use super::control::Control;
use super::detach::Launch;
use super::event_loop::Daemon;
use super::files::Files;
use super::guarding::Guarding;
use super::listener::Listener;
use super::names::Names;
use super::peers::Peers;
use super::reactor::{Reactor, Source};
use super::timers::Timer;
use crate::address::{FloatingIp, Interfaces};
use crate::config::{
    CONFIG_VARIABLE, Config, DEFAULT_HELPER, Entry, Floating, Refusal, SETTINGS_VARIABLE, SHARED_STACK_VARIABLE,
    parse_host,
};
use crate::guard::Charge;
use crate::node::{Kind, Member, Node, NodeId, Params};
use crate::report::waiting_text;
use crate::sys::child::Program;
use crate::sys::notify::Supervisor;
use crate::sys::process::{find_program, reap};
use crate::sys::{self, Context, logging, privileges};
use crate::time::ms;
use crate::wire::Key;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

const PRIORITY: i32 = 1;
/// How long start-up waits for names that are slow to resolve.
const RESOLVER_WAIT: Duration = ms(1000);
const ADDRESS_POLL_PERIOD: Duration = ms(200);

/// Everything that follows from the settings and the names resolved so far.
pub struct Plan {
    pub config: Config,
    pub overrides: Vec<Entry>,
    pub names: Names,
    pub id: usize,
    pub me: NodeId,
    pub has_keys: bool,
    /// Looked up once, since the search may touch any disk.
    helper_path: PathBuf,
    /// Floating IPs that this node leaves alone, and so cannot lead with.
    pub refusals: Vec<Refusal>,
}

/// `None` if a signal ended the wait for this node's address.
pub fn start(
    config: Config,
    keys: Vec<Key>,
    overrides: Vec<Entry>,
    launch: &mut Launch,
) -> Result<Option<Daemon>, String> {
    config.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let mut reactor = Reactor::new().context("cannot set up the event loop")?;
    let port = config.settings.uraft_status_port.get();
    let mut status = Listener::on_all_addresses(&reactor, Source::Status, port)
        .context(format!("cannot listen on URAFT_STATUS_PORT {port} (is the daemon running already?)"))?;
    let http = config.http.as_ref().map(|endpoint| {
        let address = SocketAddr::new(sys::resolve::resolve(&endpoint.host)?, endpoint.port);
        Listener::bind(&reactor, Source::Http, address)
            .context(format!("cannot listen on URAFT_HTTP_ADDRESS {address}"))
    });
    let http = http.transpose()?;
    let hosts = config.nodes.iter().map(|node| &node.host).chain(config.floating.iter().map(|floating| &floating.host));
    let mut names = Names::new(hosts);
    let Some((id, me, peers)) = await_own_address(&mut reactor, &mut status, &mut names, &config, &keys, launch)?
    else {
        return Ok(None);
    };
    launch.succeed()?;
    let helper = &config.settings.uraft_helper.0;
    let found = if helper == DEFAULT_HELPER { find_program(&[helper]) } else { None };
    let helper_path = found.unwrap_or_else(|| helper.into());
    let mut plan =
        Plan { helper_path, config, overrides, names, id, me, has_keys: !keys.is_empty(), refusals: Vec::new() };
    let (params, config) = (plan.params(), &plan.config);
    let source = config.path.as_ref().map_or_else(|| "the command line".into(), |path| path.display().to_string());
    let (version, members) = (env!("CARGO_PKG_VERSION"), config.nodes.len());
    log::info!("leil-uraft {version} is node {id} ({}) of {members}, at {me}, configured by {source}", params.name);
    let (mut files, note, lasting) = Files::open(config);
    let socket = config.settings.control_socket();
    let control =
        files.has_run_folder().then(|| Control::bind(&reactor, &socket)).transpose().unwrap_or_else(|error| {
            let warning = format!("cannot listen on {}: {error}; leil-uraftctl will not work here", socket.display());
            log::warn!("{warning}");
            files.warnings.push(warning);
            None
        });
    // The guard is the same program, so this keeps its fence in memory too.
    let missing = privileges::resist_load(PRIORITY, true);
    if !missing.is_empty() {
        log::info!("not permitted to have {}; heavy load may delay this node", missing.join(", "));
    }
    let (kind, fence_time) = (params.kind, params.timing.fence_time());
    let node = Node::new(sys::now(), fastrand::Rng::with_seed(sys::random()), params, note, lasting);
    plan.check_floating(&node);
    let charge = plan.charge();
    let guarding = (kind != Kind::Elector).then(|| Guarding::new(charge.clone(), fence_time));
    Ok(Some(Daemon {
        helper: charge.helper,
        control: control.unwrap_or_default(),
        supervisor: Supervisor::from_environment(),
        work: Default::default(),
        plan,
        reactor,
        node,
        peers,
        status,
        http,
        files,
        guarding,
    }))
}

fn await_own_address(
    reactor: &mut Reactor,
    status: &mut Listener,
    names: &mut Names,
    config: &Config,
    keys: &[Key],
    launch: &mut Launch,
) -> Result<Option<(usize, NodeId, Peers)>, String> {
    let (patient_until, supervisor) = (sys::now() + RESOLVER_WAIT, Supervisor::from_environment());
    loop {
        names.advance(reactor);
        if names.all_tried() || sys::now() >= patient_until {
            let missing = match own_address(config, names)? {
                Some((id, me)) => match Peers::bind(reactor, me, keys.to_vec()) {
                    Ok(peers) => return Ok(Some((id, me, peers))),
                    Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
                        format!("this node's address {} is not up", me.ip())
                    }
                    Err(error) => return Err(format!("cannot listen on UDP {me}: {error}")),
                },
                None => "no URAFT_NODE_ADDRESS resolves to this node's address yet".to_owned(),
            };
            log::warn!("{missing}; waiting for it");
            launch.succeed()?;
            supervisor.tell(&format!("WATCHDOG=1\nSTATUS={missing}"));
        }
        reactor.timers.set(Timer::Housekeeping, sys::now() + ADDRESS_POLL_PERIOD);
        drop(reactor.wait().context("cannot wait for events")?);
        while reactor.timers.pop_expired(sys::now()).is_some() {}
        while reap().is_some() {}
        logging::flush_repeats(sys::now());
        status.serve(reactor, |_| Some(waiting_text().into_bytes()));
        if reactor.signals.pending().any(|signal| signal == SIGTERM || signal == SIGINT) {
            return Ok(None);
        }
    }
}

fn own_address(config: &Config, names: &Names) -> Result<Option<(usize, NodeId)>, String> {
    let resolved = config
        .nodes
        .iter()
        .enumerate()
        .filter_map(|(id, node)| Some((id, SocketAddr::new(names.get(&node.host)?, node.port))));
    let resolved: Vec<_> = resolved.collect();
    for (place, &(id, address)) in resolved.iter().enumerate() {
        if let Some(&(first, _)) = resolved[..place].iter().find(|(_, earlier)| *earlier == address) {
            let (first, second) = (&config.nodes[first], &config.nodes[id]);
            return Err(format!("URAFT_NODE_ADDRESS: {first} and {second} are both {address}; list each node once"));
        }
    }
    if let Ok(wanted) = usize::try_from(config.settings.uraft_id.0) {
        return Ok(resolved.into_iter().find(|(id, _)| *id == wanted));
    }
    let interfaces = Interfaces::read().context("cannot list this host's addresses")?;
    let local: Vec<_> = resolved.into_iter().filter(|(_, address)| interfaces.is_local(address.ip())).collect();
    match local[..] {
        [(first, _), (second, _), ..] => {
            Err(format!("nodes {first} and {second} are both on this host; set URAFT_ID or --id"))
        }
        _ => Ok(local.first().copied()),
    }
}

impl Plan {
    pub fn params(&self) -> Params {
        let settings = &self.config.settings;
        let mut members: Vec<Member> = Vec::new();
        for (index, node) in self.config.nodes.iter().enumerate() {
            let id = self.names.get(&node.host).map(|ip| SocketAddr::new(ip, node.port));
            // One host that counted twice could make a majority of its own.
            let doubled =
                index != self.id && id.is_some() && (id == Some(self.me) || members.iter().any(|known| known.id == id));
            if doubled {
                log::error!("{node} resolves to another member's address; leaving it out");
            }
            members.push(Member { host: node.host.clone(), id: id.filter(|_| !doubled) });
        }
        Params {
            me: self.me,
            name: settings.uraft_node_name.get().unwrap_or(&members[self.id].host).to_owned(),
            members,
            kind: self.config.kind(),
            priority: settings.uraft_priority.0 as u32,
            floating_ips: self.config.floating.iter().map(|floating| floating.host.clone()).collect(),
            speaks_classic: !self.has_keys,
            timing: self.config.timing(),
        }
    }

    fn peer_ids(&self) -> Vec<NodeId> {
        self.params().members.iter().filter_map(|member| member.id).filter(|&id| id != self.me).collect()
    }

    /// Call before [`Plan::charge`]. The node may know of members that the file doesn't list.
    pub fn check_floating(&mut self, node: &Node) {
        let listed = self.config.nodes.iter().filter_map(|node| self.names.get(&node.host));
        let stored = node.snapshot().nodes.into_iter().filter_map(|node| Some(node.address?.ip()));
        let members: Vec<_> = listed.chain(stored).collect();
        let refuse = |floating: &Floating| floating.check(self.names.get(&floating.host)?, &members).err();
        self.refusals = self.config.floating.iter().filter_map(refuse).collect();
        for refusal in &self.refusals {
            log::error!("{refusal}; this node will not lead");
        }
    }

    fn is_refused(&self, host: &str) -> bool {
        self.refusals.iter().any(|refusal| refusal.host == host)
    }

    pub fn charge(&self) -> Charge {
        let resolve = |floating| Some(FloatingIp::new(floating, self.names.get(&floating.host)?));
        let accepted = self.config.floating.iter().filter(|floating| !self.is_refused(&floating.host));
        let addresses: Vec<_> = accepted.filter_map(resolve).collect();
        let interfaces = Interfaces::read().unwrap_or_default();
        // A peer's name that resolves to loopback by mistake must not turn the guard off.
        let shared_stack = self
            .peer_ids()
            .iter()
            .any(|peer| interfaces.is_local(peer.ip()) && peer.ip().is_loopback() == self.me.ip().is_loopback());
        // A site's helper may read the file itself, and then most of its verbs would drop this host's address.
        let helper_would_harm = self.config.settings.uraft_helper.0 != DEFAULT_HELPER
            && self.refusals.iter().any(|refusal| refusal.ip == self.me.ip() || refusal.ip.is_loopback());
        if helper_would_harm {
            log::error!("not running URAFT_HELPER, which would take this host's own address for the floating IP");
        }
        Charge {
            unresolved: addresses.len() < self.config.floating.len(),
            helper: (self.config.kind() == Kind::Metadata && !helper_would_harm).then(|| self.helper(shared_stack)),
            addresses,
            demote_timeout: self.config.settings.uraft_demote_timeout.span(),
            shared_stack,
            terminates_gently: false,
        }
    }

    fn helper(&self, shared_stack: bool) -> Program {
        let mut settings = self.config.settings.clone();
        let s = &mut settings;
        for [floating, netmask, interface] in [
            [&mut s.uraft_floating_ip, &mut s.uraft_floating_netmask, &mut s.uraft_floating_iface],
            [
                &mut s.uraft_floating_ip_secondary,
                &mut s.uraft_floating_netmask_secondary,
                &mut s.uraft_floating_iface_secondary,
            ],
        ] {
            let host = parse_host(&floating.0).unwrap_or_default();
            if self.is_refused(&host) {
                for setting in [floating, netmask, interface] {
                    setting.0.clear();
                }
            } else if let Some(ip) = self.names.get(&host) {
                // The fence must not wait for a resolver.
                floating.0 = ip.to_string();
            }
        }
        settings.uraft_id.0 = self.id as i64;
        let mut environment = vec![(SETTINGS_VARIABLE, settings.lines())];
        environment.extend(self.config.path.iter().map(|path| (CONFIG_VARIABLE, path.display().to_string())));
        environment.extend(shared_stack.then(|| (SHARED_STACK_VARIABLE, "1".to_owned())));
        Program { path: self.helper_path.clone(), environment }
    }
}
