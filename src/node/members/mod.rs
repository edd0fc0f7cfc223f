//! Who the members are, and what each last said. `reconfig.rs` keeps a change of members safe.

pub mod change;
pub mod known_hosts;
pub mod list;
pub mod membership;
pub mod peers;
pub mod reconfig;
