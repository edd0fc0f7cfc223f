//! Keeps a LeilFS cluster's metadata server available. `docs/architecture.md` shows the parts.

pub mod address;
pub mod config;
pub mod control;
pub mod ctl;
pub mod daemon;
pub mod failovers;
pub mod generations;
pub mod guard;
pub mod helper;
pub mod helper_output;
pub mod node;
pub mod report;
pub mod sys;
pub mod tickle;
pub mod time;
pub mod wire;
