//! systemd's readiness protocol, over a socket that never blocks.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

/// Meant for this process alone, so children don't get them.
pub const VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"];

#[derive(Default)]
pub struct ServiceManager(Option<(UnixDatagram, SocketAddr)>);

impl ServiceManager {
    pub fn from_environment() -> ServiceManager {
        let connect = || {
            let name = std::env::var("NOTIFY_SOCKET").ok()?;
            let address =
                name.strip_prefix('@').map_or(SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name);
            let socket = UnixDatagram::unbound().ok()?;
            socket.set_nonblocking(true).ok()?;
            Some((socket, address.ok()?))
        };
        ServiceManager(connect())
    }

    pub fn is_present(&self) -> bool {
        self.0.is_some()
    }

    pub fn watchdog_period() -> Option<Duration> {
        std::env::var("WATCHDOG_USEC").ok()?.parse().ok().map(Duration::from_micros)
    }

    /// Returns false if the message should be sent again.
    pub fn tell(&self, message: &str) -> bool {
        self.0.as_ref().is_none_or(|(socket, address)| socket.send_to_addr(message.as_bytes(), address).is_ok())
    }
}
