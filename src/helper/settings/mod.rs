//! The server's settings that must agree for a takeover to work, each as a digest of its meaning.
//!
//! A digest this short can be guessed, so no password goes into one.

pub mod exports;
pub mod placement;
mod running;

use super::master_config::MasterConfig;
use super::process::procfs;
use super::protocol::admin::Admin;
use super::server::MetadataServer;
use crate::generations::Generation;
use crate::helper_output::Setting;
use crate::node::{ServerState, Settings, WRONG};
use crate::sys::resolve::resolve;
use crate::time::ms;
use exports::Served;
use md5::{Digest, Md5};
use nix::unistd::Pid;
use running::Running;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const ANSWER_TIME: Duration = ms(2000);

type Digests = Vec<(usize, u32)>;

/// What one look has found, and hands on to the next.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Look {
    pub settings: Settings,
    pub refused_ip: Option<IpAddr>,
    pub exports_file: Option<PathBuf>,
    running: Option<Running>,
    /// It outlasts the master, since that is when a successor is chosen by it.
    served: Option<Served>,
    admits_clients: Option<bool>,
}

impl Look {
    /// A server that is not running is judged by its files, with which it would start.
    pub fn next(
        mut self,
        server: &MetadataServer,
        state: ServerState,
        process: Option<Pid>,
        release: Option<[u16; 3]>,
    ) -> Look {
        let filed = own_file(&server.config, server);
        if state != ServerState::Silent {
            self.running =
                process.and_then(|process| Running::update(self.running.take(), server, process, release, &filed));
        }
        let running = self.running.as_ref().and_then(|running| running.digests.as_ref()).unwrap_or(&filed);
        self.settings = Settings::default();
        for (&(place, digest), &(_, filed)) in running.iter().zip(&filed) {
            self.settings.digests[place] = digest;
            self.settings.unapplied |= u16::from(digest != filed) << place;
        }
        let accepts_password = self.running.as_ref().is_none_or(|running| running.accepts_password);
        self.flag(Setting::Password, server.config.password().is_err() || !accepts_password);

        let goals = server.read_optional("CUSTOM_GOALS_FILENAME", |generation| generation.goals);
        self.set(Setting::Goals, goals.as_deref().map(placement::goals));
        let topology = server.read_optional("TOPOLOGY_FILENAME", |generation| generation.topology);
        self.set(Setting::Topology, topology.as_deref().map(placement::topology));
        self.judge_exports(server, state);
        Look { refused_ip: server.refused_ip().ok().flatten(), exports_file: server.exports_file().ok(), ..self }
    }

    fn judge_exports(&mut self, server: &MetadataServer, state: ServerState) {
        let text = server.read_exports().ok();
        self.set(Setting::Exports, text.as_deref().map(exports::meaning));
        let served = ask_master(server, state);
        let running = served.as_ref().filter(|_| state == ServerState::Master).map(|own| own.exports.clone());
        let admits = |served: &Option<Served>, exports: Option<&[_]>| Some(served.as_ref()?.is_admitted_by(exports?));
        // One that was promoted with this fault is judged by the last master's clients, until it admits them.
        if !(self.admits_clients == Some(false) && admits(&self.served, running.as_deref()) == Some(false)) {
            self.served = served.or(self.served.take());
        }
        let by_file = admits(&self.served, text.as_deref().map(exports::parse).as_deref());
        if state.is_not_master() {
            self.admits_clients = by_file;
        } else if running.is_some() {
            self.admits_clients = admits(&self.served, running.as_deref());
        }
        self.settings.digests[Setting::Clients as usize] = if self.admits_clients == Some(false) { WRONG } else { 0 };
        self.flag(Setting::Clients, by_file == Some(false) && self.admits_clients == Some(true));
    }

    fn set(&mut self, setting: Setting, meaning: Option<impl Serialize>) {
        self.settings.digests[setting as usize] = meaning.map_or(0, |meaning| digest(&meaning));
    }

    fn flag(&mut self, setting: Setting, is_unapplied: bool) {
        self.settings.unapplied |= u16::from(is_unapplied) << setting as usize;
    }
}

fn ask_master(server: &MetadataServer, state: ServerState) -> Option<Served> {
    let floating = server.master_address().ok();
    let address = match state {
        ServerState::Master => server.address().ok()?,
        ServerState::Shadow => floating?,
        _ => return None,
    };
    let beside = floating.and_then(|address| if let IpAddr::V4(ip) = address.ip() { Some(ip) } else { None });
    Served::ask(&mut Admin::connect(address, ANSWER_TIME).ok()?, beside).ok()
}

/// Those of the settings that are in the server's own file.
fn own_file(config: &MasterConfig, server: &MetadataServer) -> Digests {
    let file = |key| config.get(key).map(|name| server.data_path.join(name));
    // Each host may have a certificate of its own.
    let has_tls = file("TLS_CERT_FILE")
        .zip(file("TLS_KEY_FILE"))
        .map(|(certificate, key)| [certificate, key].iter().all(|file| file.try_exists().unwrap_or(true)));
    let authorities = file("TLS_CA_CERT_FILE").map_or(Ok(Vec::new()), std::fs::read);
    let mut digests = vec![
        (Setting::ClusterId, digest(&config.get("CLUSTER_ID").unwrap_or("default"))),
        (Setting::Tls, digest(&has_tls)),
        (Setting::Authorities, authorities.map_or(0, |text| digest(&certificates(&String::from_utf8_lossy(&text))))),
    ];
    let master = resolve(config.master_host()).ok();
    for (host, port, address) in [
        (Setting::ClientHost, Setting::ClientPort, config.client_address()),
        (Setting::ChunkserverHost, Setting::ChunkserverPort, config.chunkservers_address()),
        (Setting::ReplicationHost, Setting::ReplicationPort, config.replication_address()),
    ] {
        // What counts is whether it listens on the floating IP.
        let is_found = |ip: IpAddr| ip.is_unspecified() || Some(ip) == master;
        digests.push((host, address.as_ref().map_or(0, |address| digest(&is_found(address.ip())))));
        digests.push((port, address.map_or(0, |address| digest(&address.port()))));
    }
    digests.into_iter().map(|(setting, digest)| (setting as usize, digest)).collect()
}

/// Those in a PEM file, in order. It may hold a key too, which is left out.
fn certificates(text: &str) -> Vec<String> {
    let blocks = text.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(|block| block.split('-').next());
    let mut certificates: Vec<String> = blocks.map(|block| block.split_whitespace().collect()).collect();
    certificates.sort_unstable();
    certificates
}

/// Other releases compare with it, so what goes into one is frozen.
fn digest(meaning: &impl Serialize) -> u32 {
    let sum = Md5::digest(postcard::to_allocvec(meaning).unwrap_or_default());
    u32::from_be_bytes([sum[0], sum[1], sum[2], sum[3]]).max(WRONG + 1)
}

impl MetadataServer {
    /// The file that `key` names, or else the one of the `usual` name if there is one.
    fn named_file(&self, key: &str, usual: fn(&Generation) -> &'static str) -> Option<PathBuf> {
        let MasterConfig { path, generation, .. } = &self.config;
        if let Some(file) = self.config.get(key) {
            return Some(self.data_path.join(file));
        }
        // The server's build decides the folder, and it also takes the name that its predecessor used.
        let names = || generation.family().skip_while(|other| other.name != generation.name).map(usual);
        let folders = generation.config_folders.iter().map(Path::new).chain(path.parent());
        folders.flat_map(|folder| names().map(|name| folder.join(name))).find(|file| file.exists())
    }

    /// Empty if there is no such file, and `None` if it can't be read.
    fn read_optional(&self, key: &str, usual: fn(&Generation) -> &'static str) -> Option<String> {
        let file = self.named_file(key, usual).filter(|file| file.try_exists().unwrap_or(true));
        Some(String::from_utf8_lossy(&file.map_or(Ok(Vec::new()), std::fs::read).ok()?).into())
    }
}

/// Unlike the time of modification, no tool that copies a file keeps this.
pub fn changed_at(file: &Path) -> Option<SystemTime> {
    let file = file.metadata().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32))
}

/// True also if that can't be told.
fn is_newer_than(file: &Path, process: Pid) -> bool {
    let age = changed_at(file).and_then(|at| at.elapsed().ok());
    age.zip(procfs::age(process)).is_none_or(|(file, process)| file <= process)
}

/// All, one, a range, or a network with its mask or prefix length.
fn addresses(text: &str) -> Option<RangeInclusive<Ipv4Addr>> {
    let text = if text == "*" { "0.0.0.0/0" } else { text };
    let Some((network, mask)) = text.split_once('/') else {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        return Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty());
    };
    let host_bits = match mask.parse() {
        Ok(prefix @ 0..=32) => Ipv4Addr::from_bits(u32::MAX.unbounded_shr(prefix)),
        _ => !mask.parse::<Ipv4Addr>().ok()?,
    };
    let network: Ipv4Addr = network.parse().ok()?;
    Some(network & !host_bits..=network | host_bits)
}
