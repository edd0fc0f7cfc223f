//! Settings: reading, defaults and validation.

mod endpoint;
mod error;
pub mod key_file;
mod paths;
mod settings;
mod source;
mod typos;
mod validate;
mod value;

pub use endpoint::{Endpoint, Floating, Refusal, SyntaxError, check_reach, parse_host};
pub use error::Error;
pub use paths::{anchor_paths, are_alike, default_file, default_files, files_on_this_host};
pub use settings::{DEFAULT_HELPER, ELECTOR_MARK, NODE_ADDRESS, Settings};
pub use source::{Entry, read_text};
pub use typos::nearest_key;

use crate::node::{Kind, Timing};
use crate::wire::{KEY_LENGTH, Key};
use key_file::read_secrets;
use paths::add_group_folders;
use serde_json::{Map, Value};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use typos::typo_warnings;
use validate::Validator;

/// Tells a helper which file the daemon read.
pub const CONFIG_VARIABLE: &str = "LEIL_URAFT_CONFIG";
/// Tells a helper the settings in force, overrides included, as `KEY=VALUE` lines.
pub const SETTINGS_VARIABLE: &str = "LEIL_URAFT_SETTINGS";
/// Set for helpers when another member shares this network stack, and so the floating IP.
pub const SHARED_STACK_VARIABLE: &str = "LEIL_URAFT_SHARED_STACK";
/// Tells `promote` the timeline that it starts.
pub const TIMELINE_VARIABLE: &str = "URAFT_TIMELINE";
pub const HELPER_VARIABLES: [&str; 4] = [CONFIG_VARIABLE, SETTINGS_VARIABLE, SHARED_STACK_VARIABLE, TIMELINE_VARIABLE];
/// Sets `URAFT_ID` for every program in a container, whose file is the same as the other nodes'.
const ID_VARIABLE: &str = "LEIL_URAFT_ID";
/// With the floating IPs, the settings that a reload leaves alone.
const FIXED_KEYS: [&str; 12] = [
    NODE_ADDRESS,
    "URAFT_ID",
    "URAFT_PORT",
    "URAFT_LISTEN_ADDRESS",
    "URAFT_STATUS_PORT",
    "URAFT_ELECTOR_MODE",
    "URAFT_HELPER",
    "URAFT_STATE_DIR",
    "URAFT_RUN_DIR",
    "URAFT_HTTP_ADDRESS",
    "LOCAL_MASTER_ADDRESS",
    "LOCAL_MASTER_MATOCL_PORT",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub path: Option<PathBuf>,
    pub settings: Settings,
    pub nodes: Vec<Endpoint>,
    /// The places of those that the list marks as electors.
    pub electors: Vec<usize>,
    /// This node's place in the list, if `URAFT_ID` gives it or it has been found.
    pub place: Option<usize>,
    /// Where to listen if this node's listed address is not one of this host's.
    pub listen: Option<IpAddr>,
    /// `LOCAL_MASTER_MATOCL_PORT` is set, and so wins over the server's own file.
    pub names_server_port: bool,
    pub floating: Vec<Floating>,
    pub http: Option<Endpoint>,
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads `path`, or else the first default file that exists. `overrides` win over the file.
    pub fn load(path: Option<&Path>, overrides: &[Entry]) -> Result<Config, Error> {
        let mut overrides = overrides.to_vec();
        if let Ok(id) = std::env::var(ID_VARIABLE)
            && overrides.iter().all(|entry| entry.key != "URAFT_ID")
        {
            overrides.push(Entry::new("URAFT_ID", &id, ID_VARIABLE));
        }
        let default = if path.is_none() { default_file()? } else { None };
        let Some(path) = path.or(default.as_deref()) else {
            if overrides.iter().any(|entry| entry.key == NODE_ADDRESS) {
                return Config::from_entries(None, Vec::new(), &overrides);
            }
            return Err(Error(format!(
                "no configuration: create {}, as 'leil-uraftctl init' does, or name a file with -c",
                default_files()[0].display()
            )));
        };
        let text = read_text(path).map_err(|error| Error(format!("{}: cannot read: {error}", path.display())))?;
        Config::parse(path, &text, &overrides)
    }

    pub fn parse(path: &Path, text: &str, overrides: &[Entry]) -> Result<Config, Error> {
        let (path, entries) = file_entries(path, text)?;
        Config::from_entries(Some(path), entries, overrides)
    }

    /// For programs that the daemon may have started: its settings, unless `path` names a file.
    /// They stay right even if the file has since been edited or broken.
    pub fn inherit(path: Option<&Path>) -> Result<Config, Error> {
        let daemons_file = std::env::var_os(CONFIG_VARIABLE).map(PathBuf::from);
        match (path, std::env::var(SETTINGS_VARIABLE)) {
            (None, Ok(lines)) => {
                let pairs = lines.lines().filter_map(|line| line.split_once('='));
                let entries = pairs.map(|(key, value)| Entry::new(key, value, SETTINGS_VARIABLE)).collect();
                Config::from_entries(daemons_file, entries, &[])
            }
            _ => Config::load(path.or(daemons_file.as_deref()), &[]),
        }
    }

    /// Needs only `URAFT_RUN_DIR` to be right, since a daemon runs on after its file was broken.
    pub fn find_control_socket(path: Option<&Path>) -> Result<PathBuf, Error> {
        let salvage = || {
            let path = &path.map(Path::to_owned).or_else(|| default_file().ok()?)?;
            let (_, mut entries) = file_entries(path, &read_text(path).ok()?).ok()?;
            entries.retain(|entry| entry.key == "URAFT_RUN_DIR");
            Some(deserialize(&entries).ok()?.control_socket()).filter(|socket| socket.exists())
        };
        Config::inherit(path).map(|config| config.settings.control_socket()).or_else(|error| salvage().ok_or(error))
    }

    fn from_entries(path: Option<PathBuf>, mut entries: Vec<Entry>, overrides: &[Entry]) -> Result<Config, Error> {
        entries.retain(|entry| overrides.iter().all(|winner| winner.key != entry.key));
        entries.extend_from_slice(overrides);
        let keys = Settings::keys();
        let (entries, unknown): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| keys.contains(&entry.key));
        let warnings = typo_warnings(&unknown, &keys);
        let file = path.as_ref().map_or_else(|| "the command line".to_owned(), |path| path.display().to_string());
        let validator = Validator { entries: &entries, file: &file };
        let checked = (|| {
            let settings = deserialize(&entries)?;
            let (nodes, electors) = validator.nodes(&settings)?;
            let floating = validator.floating(&settings, &nodes)?;
            let http = validator.http(&settings)?;
            validator.check_names(&settings)?;
            let mut config = Config {
                path,
                nodes,
                electors,
                place: usize::try_from(settings.uraft_id.0).ok(),
                listen: validator.listen(&settings)?,
                names_server_port: entries.iter().any(|entry| entry.key == "LOCAL_MASTER_MATOCL_PORT"),
                floating,
                http,
                settings,
                warnings: warnings.clone(),
            };
            config.warnings.extend(validator.check_timing(&config.timing())?);
            Ok(config)
        })();
        // A misspelt key is often the real cause.
        checked
            .map_err(|error: Error| Error(warnings.iter().fold(error.0, |text, warning| format!("{text}\n{warning}"))))
    }

    /// Takes what can change while running from `newer`. Also returns the changed keys that can't.
    pub fn updated_from(&self, newer: &Config) -> (Config, Vec<String>) {
        let old = self.settings.table();
        let mut table = newer.settings.table();
        let is_fixed =
            |key: &str| FIXED_KEYS.contains(&key) || (key.starts_with("URAFT_FLOATING_") && !key.ends_with("_PERIOD"));
        let fixed: Vec<_> =
            old.into_iter().filter(|(key, value)| is_fixed(key) && table.get(key) != Some(value)).collect();
        let names = fixed.iter().map(|(key, _)| key.clone()).collect();
        table.extend(fixed);
        let settings = serde_json::from_value(Value::Object(table)).unwrap_or_else(|_| self.settings.clone());
        (Config { settings, warnings: newer.warnings.clone(), ..self.clone() }, names)
    }

    pub fn kind(&self) -> Kind {
        let is_marked = self.place.is_some_and(|place| self.electors.contains(&place));
        match self.settings.uraft_helper.0.as_str() {
            _ if is_marked || self.settings.uraft_elector_mode.0 == 1 => Kind::Elector,
            "none" => Kind::Plain,
            _ => Kind::Metadata,
        }
    }

    /// An entry of the list, with its port spelled out.
    pub fn list_entry(&self, place: usize) -> String {
        let node = &self.nodes[place];
        if self.electors.contains(&place) { format!("{node} {ELECTOR_MARK}") } else { node.to_string() }
    }

    pub fn timing(&self) -> Timing {
        let s = &self.settings;
        Timing {
            promise: s.election_timeout_min.span(),
            election_max: s.election_timeout_max.span(),
            heartbeat: s.heartbeat_period.span(),
            grace: s.heartbeat_period.span() * s.quorum_loss_grace_heartbeats.0 as u32,
            fence: s.uraft_fence_time.map(|time| time.span()),
            max_lag: s.uraft_max_lag.span(),
            startup_wait: s.uraft_startup_wait.span(),
            hang_timeout: s.uraft_hang_timeout.span_unless_zero(),
            check_period: s.local_master_check_period.span(),
            address_check_period: s.uraft_floating_ip_check_period.span_unless_zero(),
            failback_delay: s.uraft_failback_delay.span_unless_zero(),
        }
    }

    pub fn keys(&self) -> Result<Vec<Key>, Error> {
        Ok(self.secrets()?.into_iter().map(Key::new).collect())
    }

    /// The keys as the key file has them.
    pub fn secrets(&self) -> Result<Vec<[u8; KEY_LENGTH]>, Error> {
        let file = self.settings.uraft_key_file.get().filter(|&file| file != "none");
        file.map_or(Ok(Vec::new()), |file| read_secrets(Path::new(file)))
    }

    /// The programs that the daemon will run, each with its setting.
    pub fn programs(&self) -> impl Iterator<Item = (&str, &str)> {
        let helper = (self.kind() == Kind::Metadata).then_some(("URAFT_HELPER", self.settings.uraft_helper.0.as_str()));
        let notify = self.notify_program().map(|program| ("URAFT_NOTIFY", program));
        helper.into_iter().chain(notify).chain(self.health_check().map(|program| ("URAFT_HEALTH_CHECK", program)))
    }

    pub fn health_check(&self) -> Option<&str> {
        self.settings.uraft_health_check.get().filter(|&program| program != "none" && self.kind() != Kind::Elector)
    }

    pub fn notify_program(&self) -> Option<&str> {
        self.settings.uraft_notify.get().filter(|&program| program != "none")
    }
}

/// The file's absolute path, and its entries with all that follows from where it is.
fn file_entries(path: &Path, text: &str) -> Result<(PathBuf, Vec<Entry>), Error> {
    let mut entries = source::parse(path, text)?;
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    anchor_paths(&mut entries, path.parent().unwrap_or(&path));
    add_group_folders(&mut entries, &path);
    Ok((path, entries))
}

/// Whether this helper runs in the daemon's sandbox, which the server must not inherit. The daemon's unit says so.
pub fn is_sandboxed() -> bool {
    std::env::var_os("LEIL_URAFT_LAUNCHER").is_some_and(|value| value == "required")
}

fn deserialize(entries: &[Entry]) -> Result<Settings, Error> {
    let read = |table| serde_json::from_value::<Settings>(Value::Object(table));
    let mut table = Map::new();
    let mut nodes = Vec::new();
    for entry in entries {
        let is_node = entry.key == NODE_ADDRESS;
        let value = if is_node { vec![entry.value.clone()].into() } else { entry.value.clone() };
        // Each entry alone first, so that an error has a line to name.
        read(Map::from_iter([(entry.key.clone(), value.clone())])).map_err(|cause| entry.error(cause))?;
        if is_node {
            nodes.push(entry.value.clone());
        } else if table.insert(entry.key.clone(), value).is_some_and(|earlier| earlier != entry.value) {
            let first = entries.iter().find(|other| other.key == entry.key).unwrap_or(entry);
            return Err(entry.error(format!("already set to another value at {}; keep one", first.origin)));
        }
    }
    table.insert(NODE_ADDRESS.to_owned(), nodes.into());
    read(table).map_err(|cause| Error(cause.to_string()))
}
