//! The verbs that do one thing and exit.

pub mod addresses;
pub mod backup;
pub mod lost_changes;
pub mod quick_stop;
pub mod roles;
pub mod send_changes;
