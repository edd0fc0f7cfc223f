//! The member list that the cluster itself keeps, once the members have changed.

use crate::node::params::NodeId;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Removed nodes that are still told so when they call.
pub const MAX_FORMER: usize = 8;
pub const MAX_OUTDATED: usize = 20;

/// Orders the lists. The default belongs to a list that comes from the configuration file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListVersion {
    /// Counts forced changes, which outrank whatever the abandoned nodes go on to do.
    pub era: u64,
    /// Of the leader that last committed it. Ballots are to lists what terms are to Raft's log.
    pub ballot: u64,
    pub changes: u64,
}

/// How far a node has come, in memory or on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ListProgress {
    /// The highest ballot that it has heard of.
    pub ballot: u64,
    pub version: ListVersion,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemberList {
    pub version: ListVersion,
    pub members: Vec<NodeId>,
    /// Newest first.
    pub former: Vec<NodeId>,
    /// Digests of lists that a file may still hold, and that must not come back. Newest first.
    pub outdated: Vec<u64>,
}

/// One step from a list to the next. Any majority before it shares a node with any majority after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Add(NodeId),
    Remove(NodeId),
    Swap(NodeId, NodeId),
}

impl Change {
    /// Asking again for such a change only confirms that it is final.
    pub fn is_in_force(self, members: &[NodeId]) -> bool {
        match self {
            Change::Add(node) => members.contains(&node),
            Change::Remove(node) => !members.contains(&node),
            Change::Swap(..) => false,
        }
    }
}

impl MemberList {
    pub fn is_stored(&self) -> bool {
        self.version != ListVersion::default()
    }

    pub fn apply(&mut self, change: Change) {
        self.outdate(&[digest(&self.members)]);
        let place = |node| self.members.iter().position(|&member| member == node);
        match change {
            Change::Add(node) if place(node).is_none() => {
                self.former.retain(|&former| former != node);
                self.members.push(node);
            }
            // The last member fills the gap, so every other keeps its id.
            Change::Remove(node) if let Some(place) = place(node) => {
                self.members.swap_remove(place);
                self.former.insert(0, node);
                self.former.truncate(MAX_FORMER);
            }
            Change::Swap(one, other) if let Some((one, other)) = place(one).zip(place(other)) => {
                self.members.swap(one, other)
            }
            _ => {}
        }
        self.version.changes = self.version.changes.saturating_add(1);
    }

    /// Earlier members stay out of date in any order. The present ones may be put in a new order.
    /// `present` is the digest of `members`.
    pub fn is_outdated(&self, list: u64, present: u64) -> bool {
        let same_members = |other: u64| other >> 32 == list >> 32;
        let reorders = same_members(present);
        self.outdated.iter().any(|&old| old == list || (same_members(old) && !reorders))
    }

    pub fn outdate(&mut self, lists: &[u64]) {
        for &list in lists {
            self.outdated.retain(|&known| known != list);
            self.outdated.insert(0, list);
        }
        self.outdated.truncate(MAX_OUTDATED);
    }
}

/// Identifies a list: the upper half its members, and the lower half their order.
pub fn digest(members: &[NodeId]) -> u64 {
    let half = |members: &[NodeId]| {
        let digest = members.iter().fold(Sha256::new(), |digest, id| digest.chain_update(format!("{id}\n"))).finalize();
        u64::from(digest.first_chunk().copied().map_or(0, u32::from_be_bytes))
    };
    let mut sorted = members.to_vec();
    sorted.sort_unstable();
    half(&sorted) << 32 | half(members)
}
