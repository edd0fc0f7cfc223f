//! The metadata server's own configuration file, read exactly as the server reads it.

use crate::config::{DEFAULT_FILES, read_text};
use crate::sys::resolve::resolve;
use anyhow::{Context, Result};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

const FILE_NAMES: [&str; 2] = ["leil-master.cfg", "sfsmaster.cfg"];
const DEFAULT_DATA_PATH: &str = "/var/lib/saunafs";
const REPLICATION_PORT: u16 = 9419;

/// Not `Debug`, since it holds the admin password.
pub struct MasterConfig {
    pub path: PathBuf,
    text: String,
}

impl MasterConfig {
    /// Looks beside the daemon's file. Either default folder stands in for the other.
    pub fn find(uraft_file: Option<&Path>) -> Result<MasterConfig> {
        let defaults: Vec<_> = DEFAULT_FILES.iter().filter_map(|file| Path::new(file).parent()).collect();
        let own = uraft_file.and_then(Path::parent).unwrap_or(defaults[0]);
        let folders = std::iter::once(own).chain(defaults.iter().copied().filter(|_| defaults.contains(&own)));
        let path = folders.flat_map(|folder| FILE_NAMES.map(|name| folder.join(name))).find(|path| path.exists());
        let path = path
            .with_context(|| format!("found neither {} nor {} in {}", FILE_NAMES[0], FILE_NAMES[1], own.display()))?;
        let text = read_text(&path).context(format!("cannot read {}", path.display()))?;
        Ok(MasterConfig::new(path, text))
    }

    pub fn new(path: PathBuf, text: String) -> MasterConfig {
        MasterConfig { path, text }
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

    pub fn data_path(&self) -> PathBuf {
        self.get("DATA_PATH").unwrap_or(DEFAULT_DATA_PATH).into()
    }

    /// Where shadows and clients look for the master.
    pub fn master_host(&self) -> &str {
        self.get("MASTER_HOST").unwrap_or("sfsmaster")
    }

    pub fn master_replication_address(&self) -> Result<SocketAddr> {
        Ok(SocketAddr::new(resolve(self.master_host())?, self.port("MASTER_PORT", REPLICATION_PORT)?))
    }

    /// Where this server listens for shadows.
    pub fn replication_address(&self) -> Result<SocketAddr> {
        let ip = match self.get("MATOML_LISTEN_HOST").unwrap_or("*") {
            "*" if self.master_host().parse::<Ipv6Addr>().is_ok() => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            host => resolve(host)?,
        };
        Ok(SocketAddr::new(ip, self.port("MATOML_LISTEN_PORT", REPLICATION_PORT)?))
    }

    fn port(&self, key: &str, default: u16) -> Result<u16> {
        let Some(port) = self.get(key) else { return Ok(default) };
        port.parse().with_context(|| format!("{}: {key} is {port:?}, which is not a port number", self.path.display()))
    }

    /// What a chunkserver of the same generation calls its file.
    pub fn chunkserver_file_name(&self) -> &'static str {
        if self.path.ends_with(FILE_NAMES[0]) { "leil-chunkserver.cfg" } else { "sfschunkserver.cfg" }
    }

    pub fn password(&self) -> Result<&str> {
        self.get("ADMIN_PASSWORD")
            .with_context(|| format!("{}: ADMIN_PASSWORD is not set, and promotion needs it", self.path.display()))
    }
}
