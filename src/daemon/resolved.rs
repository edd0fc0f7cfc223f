//! The settings joined with the addresses that their host names have resolved to, and what the node,
//! the guard and the helper are told as a result.

use super::children::names::Names;
use super::files::new_list::NewList;
use crate::address::{FloatingIp, Interfaces};
use crate::config::{
    CONFIG_VARIABLE, Config, DEFAULT_HELPER, Endpoint, Floating, Refusal, SETTINGS_VARIABLE, SHARED_STACK_VARIABLE,
    parse_host,
};
use crate::guard::GuardConfig;
use crate::node::{Kind, Member, Node, NodeId, Params};
use crate::report::{self, LinkTrouble};
use crate::sys::child::Program;
use std::path::PathBuf;

pub struct ResolvedConfig {
    pub config: Config,
    pub names: Names,
    pub id: usize,
    pub me: NodeId,
    pub key_fingerprints: Vec<String>,
    /// Looked up once, since the search may touch any disk.
    pub helper_path: PathBuf,
    /// Floating IPs that this node leaves alone, and so cannot lead with.
    pub refusals: Vec<Refusal>,
}

impl ResolvedConfig {
    pub fn params(&self) -> Params {
        let settings = &self.config.settings;
        let mut members: Vec<Member> = Vec::new();
        for (index, node) in self.config.nodes.iter().enumerate() {
            let id = self.names.node_id(node);
            // One host that counted twice could make a majority of its own.
            let doubled =
                index != self.id && id.is_some() && (id == Some(self.me) || members.iter().any(|known| known.id == id));
            if doubled {
                log::error!("{node} resolves to another member's address; leaving it out");
            }
            members.push(Member { host: node.host.clone(), id: id.filter(|_| !doubled) });
        }
        let floating = &self.config.floating;
        let resolved: Option<Vec<_>> = floating.iter().map(|floating| self.names.get(&floating.host)).collect();
        Params {
            me: self.me,
            name: settings.uraft_node_name.get().unwrap_or(&members[self.id].host).to_owned(),
            members,
            kind: self.config.kind(),
            priority: settings.uraft_priority.0 as u32,
            floating_ips: floating.iter().map(|floating| floating.host.clone()).collect(),
            resolved_floating_ips: resolved.filter(|ips| !ips.is_empty() || self.config.kind() != Kind::Elector),
            speaks_legacy: self.key_fingerprints.is_empty(),
            refreshes_sessions: settings.uraft_session_refresh.0 == 1,
            timing: self.config.timing(),
        }
    }

    pub fn adopt_list(&mut self, NewList { nodes, electors, .. }: NewList, place: usize) {
        let Config { nodes: old, http, floating, .. } = &self.config;
        for Endpoint { host, .. } in old {
            if http.iter().all(|http| http.host != *host) && floating.iter().all(|floating| floating.host != *host) {
                self.names.remove(host);
            }
        }
        for (node, address) in &nodes {
            self.names.insert(&node.host, address.ip());
        }
        self.config.nodes = nodes.into_iter().map(|(node, _)| node).collect();
        self.config.electors = electors;
        self.config.place = Some(place);
        self.id = place;
    }

    /// Call before [`ResolvedConfig::guard_config`]. The node may know of members that the file doesn't list.
    pub fn check_floating(&mut self, node: &Node) {
        let listed = self.config.nodes.iter().filter_map(|node| self.names.get(&node.host));
        let stored = report::snapshot(node.election()).nodes.into_iter().filter_map(|node| Some(node.address?.ip()));
        let members: Vec<_> = listed.chain(stored).collect();
        let refuse = |floating: &Floating| floating.check(self.names.get(&floating.host)?, &members).err();
        self.refusals = self.config.floating.iter().filter_map(refuse).collect();
        for refusal in &self.refusals {
            log::error!("{refusal}; this node cannot be master");
        }
    }

    /// The first thing that keeps this host from using its floating IPs. It asks the kernel anew.
    pub fn link_trouble(&self) -> Option<LinkTrouble> {
        if let Some(refusal) = self.refusals.first() {
            return Some(LinkTrouble::Refused { host: refusal.host.clone() });
        }
        let interfaces = Interfaces::read().unwrap_or_default();
        self.config.floating.iter().find_map(|Floating { host, interface, .. }| match interfaces.link(interface) {
            None => Some(LinkTrouble::Missing { interface: interface.clone() }),
            Some(link) if !link.has_carrier => Some(LinkTrouble::Down { interface: link.name.clone() }),
            Some(_) => self.names.get(host).is_none().then(|| LinkTrouble::Unresolved { host: host.clone() }),
        })
    }

    fn is_refused(&self, host: &str) -> bool {
        self.refusals.iter().any(|refusal| refusal.host == host)
    }

    pub fn guard_config(&self) -> GuardConfig {
        let resolve = |floating| Some(FloatingIp::new(floating, self.names.get(&floating.host)?));
        let accepted = self.config.floating.iter().filter(|floating| !self.is_refused(&floating.host));
        let addresses: Vec<_> = accepted.filter_map(resolve).collect();
        let interfaces = Interfaces::read().unwrap_or_default();
        // A peer's name that resolves to loopback by mistake must not turn the guard off.
        let is_here =
            |peer: NodeId| interfaces.is_local(peer.ip()) && peer.ip().is_loopback() == self.me.ip().is_loopback();
        let listed = self.config.nodes.iter().filter_map(|node| self.names.node_id(node));
        let shared_stack = listed.filter(|&id| id != self.me).any(is_here);
        // A site's helper may read the file itself, and then most of its verbs would drop this host's address.
        let helper_would_harm = self.config.settings.uraft_helper.0 != DEFAULT_HELPER
            && self.refusals.iter().any(|refusal| refusal.ip == self.me.ip() || refusal.ip.is_loopback());
        if helper_would_harm {
            log::error!("not running URAFT_HELPER, which would take this host's own address for the floating IP");
        }
        GuardConfig {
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
