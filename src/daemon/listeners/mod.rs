//! The sockets on which the daemon is reached.

pub mod control;
pub mod listener;
pub mod peers;
pub mod runners;

use super::reactor::{Reactor, Source};
use super::resolved::ResolvedConfig;
use control::Control;
use listener::Listener;
use runners::Runners;

/// Those that a node can vote without.
pub struct Listeners {
    pub status: Listener,
    pub http: Listener,
    pub control: Control,
    pub runners: Runners,
}

impl Listeners {
    pub fn new(status: Listener) -> Listeners {
        Listeners {
            status,
            http: Listener::new(Source::Http),
            control: Control::default(),
            runners: Runners::default(),
        }
    }

    /// Opens those that are not open yet.
    pub fn open(
        &mut self,
        reactor: &Reactor,
        ResolvedConfig { config, names, .. }: &ResolvedConfig,
        has_run_folder: bool,
    ) {
        self.status.open_status_port(reactor, config.settings.uraft_status_port.get());
        if let Some(endpoint) = &config.http {
            self.http.open_http_port(reactor, endpoint, names.get(&endpoint.host));
        }
        if has_run_folder {
            self.control.open(reactor, &config.settings.control_socket());
        }
    }

    pub fn troubles(&self) -> impl Iterator<Item = &String> {
        [self.status.trouble(), self.http.trouble(), self.control.trouble()].into_iter().flatten()
    }
}
