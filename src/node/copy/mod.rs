//! No stale master, and no forked one.
//!
//! 1. Each promotion begins a timeline, and the `history` says how much of each earlier one it has kept.
//! 2. A copy says which timeline it is on, by a marker in its change log (`own_copy`). So every node can work out its
//!    *common version*: how much of it is part of the live history.
//! 3. Every node keeps a `floor`: the version that the live history had reached `URAFT_MAX_LAG` ago.
//! 4. A copy is promoted only if its common version reaches the floor, and it does not mix two masters' changes
//!    (`Freshness::check_copy`). An old master that is beyond a fork passes, since it wrote all its changes itself. A
//!    shadow that is beyond one doesn't, since some may be the new master's. The candidate and each voter check that.
//! 5. A node that may have forgotten any of this (`state_file`) doesn't trust itself, and waits for every copy.
//!
//! A master that is at work is not checked again. There are four exceptions for one that is to be promoted,
//! and voters take a node's word for them:
//!
//! - An operator has run `promote --accept-loss` or `restore`.
//! - Every copy is in sight, all are stale, and this is the best (`last_resort`).
//! - Every copy is in sight, this node has lost its floor, and none has more (`last_resort`).
//! - A crashed master could not be started again, so the floor at its crash counts (`restart`).

pub mod floor;
pub mod freshness;
pub mod history;
pub mod lag;
pub mod last_resort;
pub mod metaloggers;
pub mod own_copy;
pub mod restart;
pub mod state_file;
