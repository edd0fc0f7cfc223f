//! Waking the peers of a former holder. One that only waits for an answer would not notice for a long time that its
//! connection has died with that host.
//!
//! On the holder a [`Worker`] lists the floating IPs' TCP connections, and the daemon copies the changes to the other
//! members' [`Lists`]. The next holder's worker *tickles* each connection: it sends a bare ACK, the peer answers with
//! the true sequence numbers, and the kernel resets a connection that it doesn't know.

mod lists;
mod pages;
mod worker;

pub use lists::Lists;
pub use worker::work;
