//! The floating IP on this host: netlink, neighbour announcements and tickles.

mod announce;
mod assign;
mod connections;
mod floating;
mod interfaces;
mod netlink;
mod secondaries;
mod tickle;

pub use announce::Announcer;
pub use assign::Addresses;
pub use connections::{End, TcpCounters, destroy_connections, list_connections};
pub use floating::{FloatingIp, LEASED_LIFETIME_SECONDS};
pub use interfaces::{Assigned, Interfaces, Link};
pub use netlink::Monitor;
pub use tickle::{may_tickle, tickle};
