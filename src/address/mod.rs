//! The floating IP on this host: netlink, neighbour announcements, probes, tickles and the hold on clients.

mod announce;
mod arp;
mod assign;
mod claimants;
mod client_hold;
mod connections;
mod floating;
mod interfaces;
mod monitor;
mod ndp;
mod netlink;
mod prober;
mod router;
mod secondaries;
mod tickle;

pub use announce::Announcer;
pub use arp::sender as arp_sender;
pub use assign::Addresses;
pub use claimants::Claimants;
pub use client_hold::ClientHold;
pub use connections::{End, TcpCounters, destroy_connections, list_connections};
pub use floating::{FloatingIp, LEASED_LIFETIME_SECONDS};
pub use interfaces::{Assigned, Hardware, Interfaces, Link, Mac};
pub use monitor::{Change, Monitor};
pub use ndp::advertised as advertised_neighbour;
pub use prober::{Answer, Prober, Question};
pub use router::router_on;
pub use tickle::{has_raw_sockets, tickle};
