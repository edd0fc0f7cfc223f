//! The processes that the daemon starts and waits for.

pub mod guard_supervisor;
pub mod health_check;
pub mod helper;
pub mod names;
pub mod notifier;
pub mod probes;
pub mod tickles;
pub mod verbs;
pub mod watch;
