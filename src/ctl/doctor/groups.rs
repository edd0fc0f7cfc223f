//! Whether another daemon on this host is set up with the same ports.

use super::findings::Findings;
use crate::config::{Config, files_on_this_host};
use crate::helper::MasterConfig;
use crate::node::Kind;
use crate::sys::resolve::resolve;
use std::net::IpAddr;

/// A port that a daemon or its server listens on.
struct Claim {
    key: &'static str,
    protocol: &'static str,
    /// `None` stands for all addresses.
    ip: Option<IpAddr>,
    port: u16,
}

impl Claim {
    fn collides_with(&self, other: &Claim) -> bool {
        let shares_address = self.ip.zip(other.ip).is_none_or(|(own, theirs)| own == theirs);
        (self.protocol, self.port) == (other.protocol, other.port) && shares_address
    }
}

pub fn check_groups(found: &mut Findings, config: &Config, is_local: impl Fn(IpAddr) -> bool) {
    let own_file = config.path.as_ref().and_then(|path| path.canonicalize().ok());
    let own = claims(config, &is_local);
    for file in files_on_this_host().into_iter().filter(|file| file.canonicalize().ok() != own_file) {
        // A file that is wrong starts no daemon, and is a matter for its own `doctor`.
        let Ok(other) = Config::load(Some(&file), &[]) else { continue };
        for theirs in claims(&other, &is_local) {
            for Claim { key, protocol, port, .. } in own.iter().filter(|own| own.collides_with(&theirs)) {
                found.problem(format!(
                    "{protocol} port {port} is this group's {key}, and also the {} of {}; give each group its own",
                    theirs.key,
                    file.display()
                ));
            }
        }
    }
}

/// None for a file that does not list this host.
fn claims(config: &Config, is_local: impl Fn(IpAddr) -> bool) -> Vec<Claim> {
    let address = |place: usize| resolve(&config.nodes[place].host).ok().filter(|&ip| is_local(ip));
    let Some(place) = config.place.or_else(|| (0..config.nodes.len()).find(|&place| address(place).is_some())) else {
        return Vec::new();
    };
    let tcp =
        |key, ip: Option<IpAddr>, port| Claim { key, protocol: "TCP", ip: ip.filter(|ip| !ip.is_unspecified()), port };
    let mut claims = vec![
        Claim { key: "URAFT_PORT", protocol: "UDP", ip: address(place), port: config.nodes[place].port },
        tcp("URAFT_STATUS_PORT", None, config.settings.uraft_status_port.get()),
    ];
    claims.extend(config.http.iter().map(|http| tcp("URAFT_HTTP_ADDRESS", resolve(&http.host).ok(), http.port)));
    let has_server = Config { place: Some(place), ..config.clone() }.kind() == Kind::Metadata;
    if has_server && let Ok(server) = MasterConfig::find(config.path.as_deref()) {
        let ports = [
            ("MATOML_LISTEN_PORT", server.replication_address()),
            ("MATOCS_LISTEN_PORT", server.chunkservers_address()),
            ("MATOCL_LISTEN_PORT", server.client_address()),
        ];
        for (key, address) in ports {
            claims.extend(address.ok().map(|address| tcp(key, Some(address.ip()), address.port())));
        }
    }
    claims
}
