//! Taking in new settings, and names that have resolved.

use super::event_loop::Daemon;
use crate::config::Config;
use crate::sys::process::{fork_worker, missing_programs};
use crate::sys::{self, logging::DECISION};

impl Daemon {
    /// A worker reads the files first, so that the loop finds them in memory however slow the disk.
    pub(super) fn begin_reload(&mut self) {
        log::info!(target: DECISION, "reloading on SIGHUP");
        let read = || {
            let config = self.read_config();
            i32::from(
                !config.is_ok_and(|config| config.keys().is_ok() && missing_programs(config.programs()).is_empty()),
            )
        };
        self.work.reloader =
            fork_worker(c"uraft-reload", &[], read).inspect_err(|error| log::error!("cannot reload: {error}")).ok();
    }

    pub(super) fn finish_reload(&mut self) {
        self.work.config_warnings =
            self.reload().unwrap_or_else(|error| vec![format!("keeping the old settings: {error}")]);
        self.work.config_warnings.iter().for_each(|warning| log::warn!(target: DECISION, "{warning}"));
    }

    fn read_config(&self) -> Result<Config, String> {
        Ok(Config::load(self.plan.config.path.as_deref(), &self.plan.overrides)?)
    }

    /// Returns what is still amiss.
    fn reload(&mut self) -> Result<Vec<String>, String> {
        let (config, fixed) = self.plan.config.updated_from(&self.read_config()?);
        let (keys, old) = (config.keys()?, self.plan.config.settings.table());
        let changed = config.settings.table().into_iter().filter(|(key, value)| old.get(key) != Some(value));
        let changed: String = changed.map(|(key, value)| format!("; {key} is now {value}")).collect();
        config.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        let mut warnings = missing_programs(config.programs());
        warnings.extend(fixed.iter().map(|key| format!("{key} has changed, but keeps its old value until a restart")));
        (self.plan.config, self.plan.has_keys) = (config, !keys.is_empty());
        self.peers.wire.set_keys(sys::now(), keys);
        self.apply_plan();
        log::info!(target: DECISION, "reloaded the configuration{changed}");
        Ok(warnings)
    }

    pub(super) fn apply_plan(&mut self) {
        let charge = self.plan.charge();
        self.helper = charge.helper.clone();
        if let Some(guarding) = &mut self.guarding {
            guarding.set_charge(&mut self.reactor, charge);
        }
        self.node.handle_params(sys::now(), self.plan.params());
    }
}
