//! Host names. A lookup blocks, so the daemon makes it in a worker process.

use anyhow::{Context, Result};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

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
