//! The verbs that add and drop the floating IPs.

use crate::address::{
    Addresses, Announcer, ClientHold, End, FloatingIp, Interfaces, destroy_connections, list_connections,
};
use crate::config::{Config, Floating, SETTINGS_VARIABLE, SHARED_STACK_VARIABLE};
use crate::sys::process::fork_worker;
use crate::sys::resolve::{literal, resolve};
use crate::time::ms;
use anyhow::{Context, Result, anyhow};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const ANNOUNCEMENTS: u32 = 5;

fn checked(config: &Config, floating: &Floating) -> Result<FloatingIp> {
    let ip = resolve(&floating.host)?;
    // The daemon has checked any address that it passes on, and its fence must not wait for a resolver.
    if !has_guard() || literal(&floating.host).is_none() {
        let members: Vec<_> = config.nodes.iter().filter_map(|node| resolve(&node.host).ok()).collect();
        floating.check(ip, &members)?;
    }
    Ok(FloatingIp::new(floating, ip))
}

fn configured(config: &Config) -> Result<Vec<FloatingIp>> {
    config.floating.iter().map(|floating| checked(config, floating)).collect()
}

pub fn ips(config: &Config) -> Result<Vec<IpAddr>> {
    Ok(configured(config)?.iter().map(|address| address.ip).collect())
}

fn interfaces() -> Result<Interfaces> {
    Interfaces::read().context("cannot list this host's addresses")
}

fn explain(error: io::Error) -> anyhow::Error {
    let hint = if error.kind() == ErrorKind::PermissionDenied { "; this needs root or CAP_NET_ADMIN" } else { "" };
    anyhow!("{error}{hint}")
}

/// Whether the daemon started this helper. If so, its guard renews and announces the address, and closes its
/// connections.
pub fn has_guard() -> bool {
    std::env::var_os(SETTINGS_VARIABLE).is_some()
}

pub fn all_present(config: &Config) -> Result<bool> {
    let interfaces = interfaces()?;
    Ok(configured(config)?.iter().all(|address| interfaces.has(address.ip)))
}

pub fn assign(config: &Config) -> Result<()> {
    let all = configured(config)?;
    let interfaces = interfaces()?;
    let mut addresses = Addresses::open(&all).context("cannot open netlink")?;
    for address in all.iter().filter(|address| !interfaces.has(address.ip)) {
        let attempt = format!("cannot add {}/{} to {}", address.ip, address.prefix, address.interface);
        addresses.add(&interfaces, address, has_guard()).map_err(explain).context(attempt)?;
    }
    if !has_guard() && !all.is_empty() {
        fork_worker(c"uraft-announce", &[], || announce(&all)).context("cannot announce the floating IP")?;
    }
    Ok(())
}

fn announce(all: &[FloatingIp]) -> i32 {
    // Whoever reads this program's output must not wait for the announcements.
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = nix::unistd::dup2_stdout(&null).and(nix::unistd::dup2_stderr(&null));
    }
    let mut announcer = Announcer::default();
    for round in 0..ANNOUNCEMENTS {
        std::thread::sleep(ms(100) * round);
        let interfaces = Interfaces::read().unwrap_or_default();
        for (link, address) in all.iter().flat_map(|address| interfaces.holders(address.ip)) {
            let _ = announcer.announce(link, address.ip);
        }
    }
    0
}

/// One address that fails must not leave the other behind. Returns the first error.
pub fn drop(config: &Config) -> Result<()> {
    let mut result = Ok(());
    for floating in &config.floating {
        result = result.and(drop_one(config, floating));
    }
    result
}

fn drop_one(config: &Config, floating: &Floating) -> Result<()> {
    let address = checked(config, floating)?;
    let ip = address.ip;
    let mut addresses = Addresses::open(&[address]).context("cannot open netlink")?;
    addresses.remove(&interfaces()?).map_err(explain).context(format!("cannot remove {ip}"))?;
    if !has_guard() {
        let _ = destroy_connections(&[ip], End::Local);
    }
    Ok(())
}

/// On a shared network stack the guard has dropped this member's, and what is there is another's.
pub fn drop_own(config: &Config) -> Result<()> {
    if std::env::var_os(SHARED_STACK_VARIABLE).is_some() { Ok(()) } else { drop(config) }
}

/// Closes a port of a server that is exiting, which closes its sockets last. Once the address is gone, no reset would
/// reach its peers. Returns whether there are addresses, all of them are here, and their connections are gone.
pub fn close_port(config: &Config, port: u16) -> bool {
    let ips = ips(config).unwrap_or_default();
    // First, or a peer would come straight back, and wait on a connection that nobody accepts.
    let wildcards = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    let _ = destroy_connections(&[&ips[..], &wildcards].concat(), End::Listening(port));
    let are_here = |interfaces: Interfaces| !ips.is_empty() && ips.iter().all(|&ip| interfaces.has(ip));
    destroy_connections(&ips, End::Listener(port)).is_ok() && interfaces().is_ok_and(are_here)
}

/// Whether another host has a connection to that port of the floating IPs.
pub fn has_peers(config: &Config, port: u16) -> bool {
    let connections = list_connections(&ips(config).unwrap_or_default()).unwrap_or_default();
    connections.iter().any(|connection| connection.floating.1 == port)
}

/// Until the result is dropped, nothing gets through to that port of the floating IPs.
pub fn hold_clients(config: &Config, port: u16) -> Result<ClientHold> {
    let mut hold = ClientHold::open()?;
    hold.hold(&ips(config)?, port)?;
    Ok(hold)
}
