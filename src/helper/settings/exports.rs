//! Whom a server's exports admit. A master tells its own, but a shadow can't be asked, so its file is read.

use super::addresses;
use crate::helper::output::say;
use crate::helper::protocol::admin::Admin;
use crate::helper::protocol::reports::{Client, Export};
use crate::helper::recover::SESSION_SOFTWARE;
use crate::helper::server::MetadataServer;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::PathBuf;

/// The options that [`Export`] leaves out. An unknown one is never digested, since it may be part of a password.
const OTHER_OPTIONS: [&str; 11] = [
    "caseinsensitive",
    "dynamicip",
    "ignoregid",
    "mapall",
    "maproot",
    "maxgoal",
    "maxtrashtime",
    "mingoal",
    "mintrashtime",
    "nomasterpermcheck",
    "nonrootmeta",
];

/// A master's exports and mounts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Served {
    pub exports: Vec<Export>,
    clients: Vec<Client>,
}

impl Served {
    /// While nothing is mounted, a host beside the master stands for the clients.
    pub fn ask<S: Read + Write>(master: &mut Admin<S>, beside: Option<Ipv4Addr>) -> io::Result<Served> {
        let exports = master.exports()?;
        let mut clients = master.clients()?;
        if let Some(ip) = beside.filter(|_| clients.is_empty()) {
            clients.extend(exports.iter().map(|export| Client { ip, release: u32::MAX, path: export.path.clone() }));
        }
        Ok(Served { exports, clients })
    }

    /// Whether each client could still mount, with no less right to write and no new need of a password.
    pub fn is_admitted_by(&self, exports: &[Export]) -> bool {
        self.clients.iter().all(|client| {
            self.exports.iter().filter(|old| old.admits(client)).all(|old| {
                let is_as_good = |new: &Export| new.writes >= old.writes && new.needs_password <= old.needs_password;
                exports.iter().any(|new| new.admits(client) && is_as_good(new))
            })
        })
    }
}

impl Export {
    fn admits(&self, client: &Client) -> bool {
        let is_below = client.path.strip_prefix(&self.path).is_some_and(|rest| rest.starts_with('/'));
        (self.first..=self.last).contains(&client.ip)
            && client.release >= self.least_release
            && (client.path == self.path || (self.has_subfolders && is_below))
    }
}

impl MetadataServer {
    pub fn exports_file(&self) -> Result<PathBuf> {
        self.named_file("EXPORTS_FILENAME", |generation| generation.exports).with_context(|| {
            let (path, name) = (self.config.path.display(), self.config.generation.exports);
            format!("{path} sets no EXPORTS_FILENAME, and no {name} was found")
        })
    }

    pub fn read_exports(&self) -> Result<String> {
        let file = self.exports_file()?;
        let text = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        Ok(String::from_utf8_lossy(&text).into())
    }

    /// The address that recovery comes from, if the exports file does not admit it.
    pub fn refused_ip(&self) -> Result<Option<IpAddr>> {
        let exports = parse(&self.read_exports()?);
        // This sends nothing. It only has the kernel choose the source.
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        let is_ipv4 = socket.connect(self.address()?).is_ok();
        Ok(match socket.local_addr()?.ip() {
            IpAddr::V4(ip) if is_ipv4 && !admits_recovery(&exports, ip) => Some(ip.into()),
            _ => None,
        })
    }

    /// For a new master, which as a shadow was judged by its file.
    pub fn apply_edited_exports<S: Read + Write>(&self, master: &mut Admin<S>) -> Result<()> {
        let Ok(file) = self.exports_file() else { return Ok(()) };
        if self.process()?.is_some_and(|process| super::is_newer_than(&file, process))
            && master.exports()? != parse(&self.read_exports()?)
        {
            say(format_args!("{} was edited and not reloaded; reloading the server", file.display()));
            master.reload()?;
        }
        Ok(())
    }
}

/// The server takes one line. A later one replaces an earlier if it grants any right that the earlier lacks.
fn admits_recovery(exports: &[Export], ip: Ipv4Addr) -> bool {
    let recovery = Client { ip, release: u32::from_be_bytes(SESSION_SOFTWARE), path: String::new() };
    let gains = |old: &Export, new: &Export| {
        (new.writes && !old.writes) || (new.keeps_root && !old.keeps_root) || (new.sets_quota && !old.sets_quota)
    };
    let matching = exports.iter().filter(|export| export.admits(&recovery) && !export.needs_password);
    let taken = matching.reduce(|old, new| if gains(old, new) { new } else { old });
    taken.is_some_and(|export| export.writes && export.keeps_root)
}

pub fn parse(text: &str) -> Vec<Export> {
    text.lines().filter_map(parse_line).map(|(export, _)| export).collect()
}

/// The same for files that differ only in spelling, order and passwords.
pub fn meaning(text: &str) -> Vec<(Export, Vec<String>)> {
    let mut lines: Vec<_> = text.lines().filter_map(parse_line).collect();
    lines.sort_unstable();
    lines.dedup();
    lines
}

/// Also returns its other options. As for the server, a comment is part of the last option.
fn parse_line(line: &str) -> Option<(Export, Vec<String>)> {
    let (hosts, rest) = line.trim().split_once([' ', '\t'])?;
    let (path, options) = rest.trim().split_once([' ', '\t']).unwrap_or((rest.trim(), ""));
    let mut export = Export::new(addresses(hosts)?, path);
    let (mut root_user, mut all_users, mut others) = (None, None, Vec::new());
    for option in options.trim().split(',') {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        match name {
            "rw" | "readwrite" => export.writes = true,
            "ro" | "readonly" => export.writes = false,
            "alldirs" => export.has_subfolders = true,
            "allcanchangequota" => export.sets_quota = true,
            "maproot" => root_user = value.split(':').next(),
            "mapall" => all_users = value.split(':').next(),
            "password" | "md5pass" => export.needs_password = true,
            "minversion" => export.least_release = release(value)?,
            _ => {}
        }
        let is_plain_root = name == "maproot" && value.split(':').all(is_root);
        others.extend((OTHER_OPTIONS.contains(&name) && !is_plain_root).then(|| option.to_owned()));
    }
    export.keeps_root = path == "." || root_user.or(all_users).is_some_and(is_root);
    others.sort_unstable();
    Some((export, others))
}

fn is_root(name: &str) -> bool {
    name == "0" || name == "root"
}

fn release(text: &str) -> Option<u32> {
    let mut parts = text.split('.').chain(["0"; 2]).map(|part| part.parse().ok());
    Some(u32::from_be_bytes([0, parts.next()??, parts.next()??, parts.next()??]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_needs_as_much_as_the_master_gives_it() {
        let served = Served {
            exports: parse("* / rw,alldirs\n198.51.100.0/24 /old rw"),
            clients: vec![Client { ip: [192, 0, 2, 7].into(), release: 0x05_0800, path: "/home/a".into() }],
        };
        for (exports, is_admitted) in [
            ("192.0.2.0/24 /home rw,alldirs", true),
            ("192.0.2.7 /home/a/ readwrite,minversion=5.8", true),
            ("192.0.2.8-192.0.2.99 / rw,alldirs", false),
            ("* / rw", false),
            ("* /ho rw,alldirs", false),
            ("* / ro,alldirs", false),
            ("* / rw,alldirs,password=x", false),
            ("* / rw,alldirs,minversion=5.9", false),
            ("* . rw,alldirs", false),
        ] {
            assert_eq!(served.is_admitted_by(&parse(exports)), is_admitted, "{exports}");
        }
    }

    #[test]
    fn the_meaning_has_no_spelling_and_no_part_of_a_password() {
        let one = meaning("* / rw,maproot=0,ignoregid,dynamicip\n10.0.0.0/8 /a password=open,sesame");
        let other =
            "# Ours.\n10.0.0.0/255.0.0.0\ta/ ro,password=x\n0.0.0.0/0 / dynamicip,ignoregid,maproot=root,readwrite";
        assert!(one == meaning(other));
        assert!(one != meaning(&other.replace("ignoregid,", "")));
    }
}
