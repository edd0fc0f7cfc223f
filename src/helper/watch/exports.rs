//! Whether the server's exports admit the session that recovery needs. A shadow can't be asked, so its file is read.

use super::poller::{Pace, Poller};
use crate::config::Config;
use crate::helper::master_config::MasterConfig;
use crate::helper::recover::SESSION_SOFTWARE;
use crate::helper::server::MetadataServer;
use crate::sys;
use crate::time::ms;
use anyhow::{Context, Result};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

const PACE: Pace = Pace { shortest: ms(1000), longest: ms(10_000), divisor: 10 };

#[derive(Default)]
pub struct ExportsWatch {
    poller: Poller<Option<IpAddr>>,
    refused: Option<IpAddr>,
}

impl ExportsWatch {
    pub fn update(&mut self, config: &Config) -> Option<IpAddr> {
        self.refused = self.poller.take().unwrap_or(self.refused);
        if sys::now() >= self.poller.due(PACE) {
            self.poller.start(|| MetadataServer::new(config).ok()?.refused_ip().ok());
        }
        self.refused
    }
}

impl MetadataServer {
    pub fn exports_file(&self) -> Result<PathBuf> {
        let MasterConfig { path, generation, .. } = &self.config;
        if let Some(file) = self.config.get("EXPORTS_FILENAME") {
            return Ok(self.data_path.join(file));
        }
        // The server's build decides the folder, and it also takes the name that its predecessor used.
        let names = || generation.family().skip_while(|other| other.name != generation.name).map(|each| each.exports);
        let folders = generation.config_folders.iter().map(Path::new).chain(path.parent());
        let mut files = folders.flat_map(|folder| names().map(|name| folder.join(name)));
        files.find(|file| file.exists()).with_context(|| {
            format!("{} sets no EXPORTS_FILENAME, and no {} was found", path.display(), generation.exports)
        })
    }

    /// The address that recovery comes from, if the exports file does not admit it.
    pub fn refused_ip(&self) -> Result<Option<IpAddr>> {
        let file = self.exports_file()?;
        let text = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        // This sends nothing. It only has the kernel choose the source.
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        let is_ipv4 = socket.connect(self.address()?).is_ok();
        Ok(match socket.local_addr()?.ip() {
            IpAddr::V4(ip) if is_ipv4 && !admits(&String::from_utf8_lossy(&text), ip) => Some(ip.into()),
            _ => None,
        })
    }
}

/// The server takes one line. A later one replaces an earlier if it grants any right that the earlier lacks.
fn admits(exports: &str, ip: Ipv4Addr) -> bool {
    let gains = |old: &Rights, new: &Rights| {
        (new.writes && !old.writes) || (new.root && !old.root) || (new.quota && !old.quota)
    };
    let matching = exports.lines().filter_map(|line| rights(line, ip));
    matching.reduce(|old, new| if gains(&old, &new) { new } else { old }).is_some_and(|own| own.writes && own.root)
}

#[derive(Default)]
struct Rights {
    writes: bool,
    root: bool,
    quota: bool,
}

/// `None` unless the line lets recovery into the root folder.
fn rights(line: &str, ip: Ipv4Addr) -> Option<Rights> {
    let (hosts, rest) = line.trim().split_once([' ', '\t'])?;
    let (folder, options) = rest.trim().split_once([' ', '\t']).unwrap_or((rest.trim(), ""));
    if !addresses(hosts)?.contains(&ip) || !folder.trim_matches('/').is_empty() {
        return None;
    }
    let (mut rights, mut root_user, mut all_users) = (Rights::default(), None, None);
    for option in options.trim().split(',') {
        match option.split_once('=').unwrap_or((option, "")) {
            ("rw" | "readwrite", _) => rights.writes = true,
            ("ro" | "readonly", _) => rights.writes = false,
            ("allcanchangequota", _) => rights.quota = true,
            ("maproot", user) => root_user = user.split(':').next(),
            ("mapall", user) => all_users = user.split(':').next(),
            ("password" | "md5pass", _) => return None,
            ("minversion", release) => {
                let least: Vec<u8> = release.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
                if least[..] > SESSION_SOFTWARE[1..] {
                    return None;
                }
            }
            _ => {}
        }
    }
    Some(Rights { root: matches!(root_user.or(all_users), Some("0" | "root")), ..rights })
}

/// All, one, a range, or a network with its mask or prefix length.
fn addresses(text: &str) -> Option<RangeInclusive<Ipv4Addr>> {
    let text = if text == "*" { "0.0.0.0/0" } else { text };
    let Some((network, mask)) = text.split_once('/') else {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        return Some(first.parse().ok()?..=last.parse().ok()?);
    };
    let host_bits = match mask.parse() {
        Ok(prefix @ 0..=32) => Ipv4Addr::from_bits(u32::MAX.unbounded_shr(prefix)),
        _ => !mask.parse::<Ipv4Addr>().ok()?,
    };
    let network: Ipv4Addr = network.parse().ok()?;
    Some(network & !host_bits..=network | host_bits)
}
