//! Host names. A lookup blocks, so the daemon makes it in a worker process.

use super::Job;
use anyhow::{Context, Result};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// The address of a host that needs no lookup.
pub fn literal(host: &str) -> Option<IpAddr> {
    if host == "localhost" || host == "0" { Some(Ipv4Addr::LOCALHOST.into()) } else { host.parse().ok() }
}

/// Prefers IPv4, which is all that upstream's daemons speak.
pub fn resolve(host: &str) -> Result<IpAddr> {
    if let Some(ip) = literal(host) {
        return Ok(ip);
    }
    avoid_nss_modules();
    let found = (host, 0).to_socket_addrs().context(format!("{host} does not resolve"))?;
    // The lowest, so that every node picks the same one of several.
    found.map(|address| address.ip()).min().with_context(|| format!("{host} has no address"))
}

/// Looks all of them up at once, for a command that must not wait for a resolver that is down.
pub fn within(limit: Duration, hosts: &[&str]) -> Vec<Result<IpAddr, String>> {
    let deadline = super::now() + limit;
    let start = |host: &&str| {
        let mut job = Job::default();
        if literal(host).is_none() {
            let _ = job.start(c"uraft-resolve", || resolve(host).map_err(|error| format!("{error:#}")));
        }
        job
    };
    let jobs: Vec<_> = hosts.iter().map(start).collect();
    let finish = |(host, mut job): (&&str, Job<_>)| {
        let late = || Err(format!("{host} did not resolve within {} ms", limit.as_millis()));
        literal(host).map(Ok).or_else(|| job.result_by(deadline)).unwrap_or_else(late)
    };
    hosts.iter().zip(jobs).map(finish).collect()
}

pub fn address(host: &str, port: u16) -> Result<SocketAddr> {
    Ok(SocketAddr::new(resolve(host)?, port))
}

/// A static glibc has `files` and `dns` built in. Any other module in nsswitch.conf would be
/// loaded along with a second C library, and can crash.
fn avoid_nss_modules() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: declared in <nss.h>; both arguments are NUL-terminated and static.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
