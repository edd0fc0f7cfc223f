//! What a file that is the same on every node leaves to each host: which node it is, and its server's port.

use super::master_config::MasterConfig;
use crate::address::Interfaces;
use crate::config::Config;
use crate::sys::resolve::resolve;

/// The server's own file says where it listens, unless the daemon's does.
pub fn with_server_port(mut config: Config) -> Config {
    if !config.names_server_port
        && let Ok(port) = MasterConfig::find(config.path.as_deref()).and_then(|server| server.client_port())
    {
        config.settings.local_master_matocl_port.0 = port.into();
    }
    config
}

/// Finds out whether this node is one of the list's electors. That may take lookups, so the daemon, which must not
/// wait for one, finds its place itself and tells its helpers.
pub fn with_place(config: Config) -> Config {
    if config.place.is_some() || config.electors.is_empty() {
        return config;
    }
    let interfaces = Interfaces::read().unwrap_or_default();
    let is_here = |place: &usize| resolve(&config.nodes[*place].host).is_ok_and(|ip| interfaces.is_local(ip));
    Config { place: (0..config.nodes.len()).find(is_here), ..config }
}

/// For the server's unit, which may start before this host has its address. It must not fail on an elector, since
/// the daemon's unit requires it.
pub fn may_be_elector(config: &Config) -> bool {
    config.place.is_none() && !config.electors.is_empty() && MasterConfig::find(config.path.as_deref()).is_err()
}
