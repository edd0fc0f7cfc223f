//! `init`: a new cluster's key, and the one file that all its nodes share.

use super::keygen;
use super::outcome::{Failure, Outcome};
use super::output::Output;
use crate::address::Interfaces;
use crate::config::{
    Config, ELECTOR_MARK, Endpoint, NODE_ADDRESS, check_reach, default_file, default_files, key_file, parse_host,
};
use crate::sys::resolve::resolve;
use anyhow::Context;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

const KEY_FILE: &str = "leil-uraft.key";

/// As the operator has typed it.
pub struct Wanted<'a> {
    pub nodes: &'a [&'a str],
    pub electors: Vec<String>,
    /// It may end in a prefix length.
    pub floating_ip: String,
    pub interface: Option<String>,
}

pub fn run(out: &mut Output, file: Option<&Path>, wanted: &Wanted) -> Outcome {
    // A new file must not hide one that is in use under an older name.
    let path = match file {
        Some(file) => std::path::absolute(file).context("cannot find the file's folder")?,
        None => default_file()?.unwrap_or_else(|| default_files().swap_remove(0)),
    };
    let text = compose(wanted)?;
    let config = Config::parse(Path::new("the new file"), &text, &[])?;
    check_addresses(&config)?;
    out.fact("file", &path);
    if path.exists() {
        return confirm_existing(out, &path, &config);
    } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return Err(format!("'init' writes no TOML; give {} another ending", path.display()).into());
    }
    let key = path.with_file_name(KEY_FILE);
    let has_key = key.exists();
    if has_key {
        key_file::read_secrets(&key)?;
    }
    out.fact("key_file", &key);
    out.say(format!("{}:", path.display()));
    text.lines().for_each(|line| out.say(format!("  {line}").trim_end()));
    if config.nodes.len() < 3 {
        out.say("Warning: with fewer than three nodes, the loss of one stops the cluster; add an --elector.");
    }
    if !out.begin_change() {
        return Ok(ExitCode::SUCCESS);
    }
    write(&path, &text, (!has_key).then_some(key.as_path()))?;
    out.say(format!("Wrote that file, {} {}.", if has_key { "and kept" } else { "and" }, key.display()));
    out.say("Copy both to every other node with 'scp -p', and then run 'leil-uraftctl setup' on each node.");
    Ok(ExitCode::SUCCESS)
}

fn compose(wanted: &Wanted) -> Result<String, Failure> {
    let mut text = "# The same file serves every node. leil-uraft.cfg(5) has the other settings.\n".to_owned();
    let electors = || wanted.electors.iter().map(String::as_str);
    for node in wanted.nodes.iter().copied().chain(electors().filter(|elector| !wanted.nodes.contains(elector))) {
        Endpoint::parse(node, Some(1)).map_err(|error| Failure::Usage(error.to_string()))?;
        let mark = if electors().any(|elector| elector == node) { format!(" {ELECTOR_MARK}") } else { String::new() };
        text += &format!("{NODE_ADDRESS} = {node}{mark}\n");
    }
    let (host, prefix) = match wanted.floating_ip.split_once('/') {
        Some((host, prefix)) => (host, Some(prefix.to_owned())),
        None => (wanted.floating_ip.as_str(), None),
    };
    let host = parse_host(host).map_err(|error| Failure::Usage(format!("--floating-ip: {error}")))?;
    let (interface, prefix) = match (wanted.interface.clone(), prefix) {
        (Some(interface), Some(prefix)) => (interface, prefix),
        (interface, prefix) => {
            let (found, length) = find_subnet(resolve(&host)?, interface.as_deref())?;
            (interface.unwrap_or(found), prefix.unwrap_or_else(|| length.to_string()))
        }
    };
    if let Some(odd) =
        [&interface, &prefix].into_iter().find(|word| word.is_empty() || word.contains(['#', '\n', '\r']))
    {
        return Err(Failure::Usage(format!("{odd:?} is neither an interface nor a netmask")));
    }
    Ok(format!(
        "{text}URAFT_FLOATING_IP = {host}\nURAFT_FLOATING_NETMASK = {prefix}\nURAFT_FLOATING_IFACE = {interface}\n\
         URAFT_KEY_FILE = {KEY_FILE}\n"
    ))
}

/// The interface and the prefix length of this host's own address beside the floating IP.
fn find_subnet(ip: IpAddr, interface: Option<&str>) -> Result<(String, u8), Failure> {
    let interfaces = Interfaces::read().context("cannot list this host's addresses")?;
    let is_wanted = |index| interface.is_none_or(|name| interfaces.link(name).is_some_and(|link| link.index == index));
    let beside = interfaces.links().iter().filter(|link| is_wanted(link.index)).filter_map(|link| {
        let own = interfaces.own_on(link, ip, &[ip]).filter(|own| own.covers(ip)).map(|own| own.prefix).max()?;
        Some((link.name.clone(), own))
    });
    let beside: Vec<_> = beside.collect();
    let narrowest = beside.iter().map(|(_, prefix)| *prefix).max();
    match &beside.iter().filter(|(_, prefix)| Some(*prefix) == narrowest).collect::<Vec<_>>()[..] {
        [only] => Ok((*only).clone()),
        [] => Err(format!(
            "{} has no address in the subnet of {ip}; if that is meant, give --floating-ip {ip}/PREFIX and --interface",
            interface.unwrap_or("this host")
        )
        .into()),
        [(one, _), (other, _), ..] => {
            Err(format!("{one} and {other} are both in the subnet of {ip}; choose one with --interface").into())
        }
    }
}

/// What would keep a daemon from working, and is known already. A name that does not resolve may be yet to be entered.
pub fn check_addresses(config: &Config) -> Result<(), Failure> {
    let resolved: Vec<_> = config.nodes.iter().filter_map(|node| Some((node, resolve(&node.host).ok()?))).collect();
    let members: Vec<_> = resolved.iter().map(|&(_, ip)| ip).collect();
    resolved.iter().try_for_each(|&(node, ip)| check_reach(&node.host, ip, &members))?;
    for floating in &config.floating {
        if let Ok(ip) = resolve(&floating.host) {
            floating.check(ip, &members).map_err(|refusal| refusal.to_string())?;
        }
    }
    Ok(())
}

/// A second run changes nothing, whatever else has been added to the file since.
fn confirm_existing(out: &mut Output, path: &Path, wanted: &Config) -> Outcome {
    let existing = Config::load(Some(path), &[])?;
    let name = path.display();
    let difference = if (&existing.nodes, &existing.electors) != (&wanted.nodes, &wanted.electors) {
        "other nodes or electors"
    } else if existing.floating.first() != wanted.floating.first() {
        "another floating IP, netmask or interface"
    } else {
        // A new key here would not be that of the node which the file came from.
        existing.keys()?;
        out.fact("key_file", existing.settings.uraft_key_file.get());
        out.say(format!("{name} has these nodes and this floating IP already."));
        return Ok(ExitCode::SUCCESS);
    };
    Err(format!("{name} exists, with {difference}, and is left as it is; edit it, or remove it to start again").into())
}

/// The key comes first, so that no file is left that names a missing one.
fn write(path: &Path, text: &str, new_key: Option<&Path>) -> Result<(), Failure> {
    // The daemon's user must get in, whatever root's umask is.
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        let made = fs::create_dir_all(folder).and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)));
        made.context(format!("cannot create {}", folder.display()))?;
    }
    if let Some(key) = new_key {
        keygen::write(key, keygen::new_secret()?)?;
    }
    let written = File::create_new(path).and_then(|mut file| {
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    });
    Ok(written.context(format!("cannot write {}", path.display()))?)
}
