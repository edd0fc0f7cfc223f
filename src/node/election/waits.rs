//! How long a node that could stand waits for a better copy to appear.

use crate::node::field::Field;
use crate::node::fitness::obstacle::Obstacle;
use crate::node::params::NodeId;
use crate::time::Time;

/// A node that is present but still reading its disk is awaited this many start-up waits, or while that advances.
const SLOW_DISK_FACTOR: u32 = 6;

/// Whether the wait for missing nodes after a restart of all is over. It runs from `majority_since`.
pub fn cold_start_is_over(field: &Field, majority_since: Option<Time>) -> bool {
    let everyone = || field.in_contact().chain([&field.me]).map(|node| &node.state);
    let reading = || everyone().filter(|state| state.obstacle == Some(Obstacle::NoVersion));
    let wait = field.timing.startup_wait * if reading().next().is_some() { SLOW_DISK_FACTOR } else { 1 };
    let has_waited = majority_since.is_some_and(|since| field.now >= since + wait);
    everyone().any(|state| state.past_cold_start) || (has_waited && !reading().any(|state| state.server.busy))
}

/// A `master` has just fallen silent, and this node's server has had nothing loaded since `unloaded_since`. Waiting as
/// long again for the master at most doubles the outage, and may spare nearly all of it.
pub fn awaits_master(field: &Field, master: NodeId, unloaded_since: Time, newest: u64) -> bool {
    let wait = field.leaderless_since.since(unloaded_since).min(field.timing.startup_wait);
    let own = field.me.common_version();
    // A copy that lacks anything would fall below the floor while it waits, and a worse one would be elected instead.
    let would_do_harm = own < Some(newest)
        || field.in_contact().any(|node| match node.state.obstacle {
            Some(_) => node.id == master,
            None => node.common_version() < own,
        });
    field.now < field.leaderless_since + wait && !would_do_harm
}
