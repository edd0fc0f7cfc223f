//! What the server says on its ports.

pub mod admin;
pub mod replication;
pub mod reports;
