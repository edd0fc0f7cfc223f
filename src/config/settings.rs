//! Every setting, with its type and default.

use super::value::{Millis, MillisOrZero, Number, Port, Text};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const DEFAULT_HELPER: &str = "leil-uraft-helper";
pub const NODE_ADDRESS: &str = "URAFT_NODE_ADDRESS";
/// It may follow a node's address.
pub const ELECTOR_MARK: &str = "elector";
const EFFECTIVELY_NEVER: Millis = Number(1_000_000_000);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
pub struct Settings {
    pub uraft_node_address: Vec<Text>,
    pub uraft_id: Number<-1, 1000>,
    pub uraft_node_name: Text,
    pub uraft_port: Port,
    pub uraft_listen_address: Text,
    pub uraft_status_port: Port,
    pub uraft_elector_mode: Number<0, 1>,
    pub uraft_priority: Number<0, 1_000_000>,
    pub uraft_failback_delay: MillisOrZero,
    pub election_timeout_min: Millis,
    pub election_timeout_max: Millis,
    pub heartbeat_period: Millis,
    pub quorum_loss_grace_heartbeats: Number<0, 1_000_000>,
    pub uraft_fence_time: Option<Millis>,
    pub uraft_max_lag: MillisOrZero,
    pub uraft_startup_wait: MillisOrZero,
    pub uraft_hang_timeout: MillisOrZero,
    pub uraft_session_refresh: Number<0, 1>,
    pub local_master_address: Text,
    pub local_master_matocl_port: Port,
    pub local_master_check_period: Millis,
    pub uraft_helper: Text,
    pub uraft_getversion_timeout: Millis,
    pub uraft_promote_timeout: Millis,
    pub uraft_demote_timeout: Millis,
    pub uraft_dead_handler_timeout: Millis,
    /// Unused, but valid in upstream's files. Its daemon polls for the end of a verb; this one gets SIGCHLD.
    pub uraft_check_cmd_period: MillisOrZero,
    pub uraft_floating_ip: Text,
    pub uraft_floating_netmask: Text,
    pub uraft_floating_iface: Text,
    pub uraft_floating_ip_secondary: Text,
    pub uraft_floating_netmask_secondary: Text,
    pub uraft_floating_iface_secondary: Text,
    pub uraft_floating_ip_check_period: MillisOrZero,
    pub uraft_state_dir: Text,
    pub uraft_run_dir: Text,
    pub uraft_key_file: Text,
    pub uraft_http_address: Text,
    pub uraft_notify: Text,
    pub uraft_health_check: Text,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            uraft_node_address: Vec::new(),
            uraft_id: Number(-1),
            uraft_node_name: Text::default(),
            uraft_port: Number(9427),
            uraft_listen_address: Text::default(),
            uraft_status_port: Number(9428),
            uraft_elector_mode: Number(0),
            uraft_priority: Number(100),
            uraft_failback_delay: Number(0),
            election_timeout_min: Number(400),
            election_timeout_max: Number(600),
            heartbeat_period: Number(20),
            quorum_loss_grace_heartbeats: Number(5),
            uraft_fence_time: None,
            uraft_max_lag: Number(5000),
            uraft_startup_wait: Number(10_000),
            uraft_hang_timeout: Number(30_000),
            uraft_session_refresh: Number(1),
            local_master_address: "localhost".into(),
            local_master_matocl_port: Number(9421),
            local_master_check_period: Number(250),
            uraft_helper: DEFAULT_HELPER.into(),
            uraft_getversion_timeout: Number(100),
            uraft_promote_timeout: EFFECTIVELY_NEVER,
            uraft_demote_timeout: EFFECTIVELY_NEVER,
            uraft_dead_handler_timeout: EFFECTIVELY_NEVER,
            uraft_check_cmd_period: Number(100),
            uraft_floating_ip: Text::default(),
            uraft_floating_netmask: Text::default(),
            uraft_floating_iface: Text::default(),
            uraft_floating_ip_secondary: Text::default(),
            uraft_floating_netmask_secondary: Text::default(),
            uraft_floating_iface_secondary: Text::default(),
            uraft_floating_ip_check_period: Number(500),
            uraft_state_dir: "/var/lib/leil-uraft".into(),
            uraft_run_dir: "/run/leil-uraft".into(),
            uraft_key_file: Text::default(),
            uraft_http_address: Text::default(),
            uraft_notify: Text::default(),
            uraft_health_check: Text::default(),
        }
    }
}

impl Settings {
    pub fn keys() -> Vec<String> {
        Settings::default().table().into_iter().map(|(key, _)| key).collect()
    }

    pub fn control_socket(&self) -> PathBuf {
        Path::new(&self.uraft_run_dir.0).join("control.sock")
    }

    /// Every key with its value, which is null where the default depends on other settings.
    pub fn table(&self) -> serde_json::Map<String, serde_json::Value> {
        match serde_json::to_value(self) {
            Ok(serde_json::Value::Object(table)) => table,
            _ => serde_json::Map::new(),
        }
    }

    /// `KEY=VALUE` lines with nothing quoted or escaped, for helpers.
    pub fn lines(&self) -> String {
        let mut lines = String::new();
        for (key, value) in self.table() {
            let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            for value in values.iter().filter(|value| !value.is_null()) {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                lines.push_str(&format!("{key}={text}\n"));
            }
        }
        lines
    }
}
