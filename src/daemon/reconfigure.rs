//! Putting reloaded settings, and names that have newly resolved, into effect.

use super::event_loop::Daemon;
use super::files::reload::Reloaded;
use crate::config::Error;
use crate::sys::{self, logging::DECISION};
use crate::wire::{Key, fingerprints};

impl Daemon {
    pub(super) fn request_reload(&mut self) {
        self.state.reloader.request();
        self.advance_reload();
    }

    pub(super) fn advance_reload(&mut self) {
        if let Err(error) = self.state.reloader.advance(&mut self.reactor, &self.resolved) {
            self.keep_old_settings(error);
        }
    }

    pub(super) fn finish_reload(&mut self, result: Result<Reloaded, Error>) {
        match result {
            Ok(reloaded) => self.adopt(reloaded),
            Err(error) => self.keep_old_settings(error),
        }
    }

    fn keep_old_settings(&mut self, cause: Error) {
        self.set_config_warnings(vec![format!("keeping the old settings: {cause}")]);
    }

    fn set_config_warnings(&mut self, warnings: Vec<String>) {
        for warning in &warnings {
            log::warn!(target: DECISION, "{warning}");
        }
        self.state.config_warnings = warnings;
    }

    fn adopt(&mut self, Reloaded { settings, secrets, file_warnings, warnings }: Reloaded) {
        let old = self.resolved.config.settings.table();
        let changed = settings.table().into_iter().filter(|(key, value)| old.get(key) != Some(value));
        let changed: String = changed.map(|(key, value)| format!("; {key} is now {value}")).collect();
        for warning in &file_warnings {
            log::warn!("{warning}");
        }
        self.resolved.config.settings = settings;
        self.resolved.config.warnings = file_warnings;
        let keys: Vec<_> = secrets.into_iter().map(Key::new).collect();
        if !self.resolved.key_fingerprints.is_empty() || !keys.is_empty() {
            log::info!(target: DECISION, "using {}", fingerprints(&keys));
        }
        self.resolved.key_fingerprints = keys.iter().map(Key::fingerprint).collect();
        self.peers.wire.set_keys(sys::now(), keys);
        self.apply_config();
        self.state.health_checker.restart(&mut self.reactor, &self.resolved.config);
        log::info!(target: DECISION, "reloaded the configuration{changed}");
        self.set_config_warnings(warnings);
    }

    /// The name of a member that is silent may have moved to another host. So may any, if a member has another list.
    pub(super) fn look_up_silent_members(&mut self) {
        let (view, resolved) = (self.node.election(), &mut self.resolved);
        let lists_differ = view.peers.iter().any(|peer| view.has_other_list(peer));
        for node in &resolved.config.nodes {
            let Some(id) = resolved.names.node_id(node) else { continue };
            let answers = view.peers.get(id).is_some_and(|peer| view.is_reachable(peer));
            if (!answers || lists_differ) && id.ip() != resolved.me.ip() {
                resolved.names.look_up_again(&mut self.reactor, &node.host);
            }
        }
    }

    pub(super) fn apply_config(&mut self) {
        self.resolved.check_floating(&self.node);
        let guard_config = self.resolved.guard_config();
        self.helper = guard_config.helper.clone();
        if let Some(guard_supervisor) = &mut self.guard_supervisor {
            guard_supervisor.set_config(&mut self.reactor, guard_config);
        }
        self.node.handle_params(sys::now(), self.resolved.params());
    }
}
