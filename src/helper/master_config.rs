//! The metadata server's own configuration file, read exactly as the server reads it.

use super::installation;
use crate::config::read_text;
use crate::generations::{Generation, SAUNAFS};
use crate::sys::resolve::resolve;
use anyhow::{Context, Result, bail};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

/// The only one whose files this helper can read.
const FILE_BACKEND: &str = "FILE";
/// What any other means for an operator.
pub const WITHOUT_FILES: &str = "this node can become master only while its server has the metadata loaded, and \
                                 cannot restore a backup or pass on a crashed master's last changes; see leil-uraft-helper(8)";
const REPLICATION_PORT: u16 = 9419;
const CHUNKSERVER_PORT: u16 = 9420;
const CLIENT_PORT: u16 = 9421;

/// Not `Debug`, since it holds the admin password.
pub struct MasterConfig {
    pub path: PathBuf,
    /// Of the server that reads it, which may be later than the one that named it.
    pub generation: &'static Generation,
    text: String,
}

impl MasterConfig {
    pub fn find(uraft_file: Option<&Path>) -> Result<MasterConfig> {
        let path = installation::find_master_config(uraft_file)?;
        let text = read_text(&path).context(format!("cannot read {}", path.display()))?;
        let config = MasterConfig::new(path, text);
        Ok(MasterConfig {
            generation: installation::installed(config.generation).unwrap_or(config.generation),
            ..config
        })
    }

    pub fn new(path: PathBuf, text: String) -> MasterConfig {
        MasterConfig { generation: installation::named_by(&path).unwrap_or(&SAUNAFS), path, text }
    }

    /// The last line that the server accepts for `key` wins. Quotes and `#` are part of a value,
    /// which ends at a tab; the server skips a line that has anything but a comment after that.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.text.lines().rev().find_map(|line| {
            let rest =
                line.trim_ascii_start().strip_prefix(key)?.trim_ascii_start().strip_prefix('=')?.trim_ascii_start();
            let (value, after) = rest.split_at(rest.find(|c| !(' '..='~').contains(&c)).unwrap_or(rest.len()));
            let after = after.trim_ascii_start();
            Some(value.trim_end()).filter(|value| !value.is_empty() && (after.is_empty() || after.starts_with('#')))
        })
    }

    /// The folders of which the server uses one. To LeilFS, naming its default is the same as naming none.
    pub fn data_folders(&self) -> Vec<PathBuf> {
        let Generation { data_folders: defaults, picks_data_folder, .. } = *self.generation;
        match self.get("DATA_PATH").filter(|&path| !(picks_data_folder && path == defaults[0])) {
            Some(path) => vec![path.into()],
            None => defaults.iter().map(PathBuf::from).collect(),
        }
    }

    /// Fails if the server keeps its metadata in another way than this helper knows. Any files of the usual names
    /// are then out of date, or mean something else.
    pub fn check_backend(&self) -> Result<()> {
        match self.get("METADATA_BACKEND").unwrap_or(FILE_BACKEND) {
            FILE_BACKEND => Ok(()),
            other => bail!("{}: METADATA_BACKEND is {other}, whose files this helper cannot read", self.path.display()),
        }
    }

    /// Only such a server can be promoted.
    pub fn is_cluster_managed(&self) -> bool {
        self.get("PERSONALITY").is_some_and(|personality| personality.eq_ignore_ascii_case("ha-cluster-managed"))
    }

    pub fn has_known_files(&self) -> bool {
        self.check_backend().is_ok()
    }

    /// As a shadow, such a server asks its master for TLS, and does not go on without.
    pub fn uses_tls(&self) -> bool {
        self.get("TLS_CERT_FILE").and(self.get("TLS_KEY_FILE")).is_some()
    }

    /// Where shadows and clients look for the master.
    pub fn master_host(&self) -> &str {
        self.get("MASTER_HOST").unwrap_or(self.generation.master_host)
    }

    pub fn master_replication_address(&self) -> Result<SocketAddr> {
        Ok(SocketAddr::new(resolve(self.master_host())?, self.port("MASTER_PORT", REPLICATION_PORT)?))
    }

    /// Where this server listens for shadows.
    pub fn replication_address(&self) -> Result<SocketAddr> {
        self.listen_address("MATOML", REPLICATION_PORT)
    }

    pub fn chunkservers_address(&self) -> Result<SocketAddr> {
        self.listen_address("MATOCS", CHUNKSERVER_PORT)
    }

    /// Where it listens for clients. It opens this port last.
    pub fn client_address(&self) -> Result<SocketAddr> {
        self.listen_address("MATOCL", CLIENT_PORT)
    }

    pub fn client_port(&self) -> Result<u16> {
        self.port("MATOCL_LISTEN_PORT", CLIENT_PORT)
    }

    fn listen_address(&self, service: &str, default_port: u16) -> Result<SocketAddr> {
        let ip = match self.get(&format!("{service}_LISTEN_HOST")).unwrap_or("*") {
            "*" if self.master_host().parse::<Ipv6Addr>().is_ok() => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            host => resolve(host)?,
        };
        Ok(SocketAddr::new(ip, self.port(&format!("{service}_LISTEN_PORT"), default_port)?))
    }

    fn port(&self, key: &str, default: u16) -> Result<u16> {
        let Some(port) = self.get(key) else { return Ok(default) };
        port.parse().with_context(|| format!("{}: {key} is {port:?}, which is not a port number", self.path.display()))
    }

    /// What a chunkserver of the same generation calls its file.
    pub fn chunkserver_file_name(&self) -> &'static str {
        installation::named_by(&self.path).unwrap_or(self.generation).chunkserver_config
    }

    pub fn password(&self) -> Result<&str> {
        self.get("ADMIN_PASSWORD")
            .with_context(|| format!("{}: ADMIN_PASSWORD is not set, and promotion needs it", self.path.display()))
    }
}
