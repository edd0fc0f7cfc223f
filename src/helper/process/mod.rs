//! The server's process: finding it, telling whether it works, starting it and stopping it.

pub mod dumps;
pub mod launcher;
pub mod probe;
pub mod procfs;
pub mod progress;
pub mod server_log;
pub mod start;
pub mod stop;
pub mod version_query;
