//! The floating IP on this host: netlink and neighbour announcements.

mod announce;
mod assign;
mod connections;
mod floating;
mod interfaces;
mod netlink;
mod secondaries;

pub use announce::Announcer;
pub use assign::Addresses;
pub use connections::{End, destroy_connections};
pub use floating::{FloatingIp, LEASED_LIFETIME_SECONDS};
pub use interfaces::{Assigned, Interfaces, Link};
pub use netlink::Monitor;
