//! What a leader decides beyond keeping its lease. It has one `operation` at a time.
//!
//! Nothing here acts: each file says what is due, and `election` carries that out.

pub mod departure;
pub mod handover;
pub mod operation;
pub mod plan;
pub mod recovery;
pub mod refresh;
pub mod successor;
