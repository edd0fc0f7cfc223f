//! The sockets on which the daemon is reached.

pub mod control;
pub mod listener;
pub mod peers;
pub mod requests;
pub mod runners;
