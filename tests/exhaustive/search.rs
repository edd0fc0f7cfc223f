//! A depth-first search of a model's states.

use foldhash::quality::FixedState;
use foldhash::{HashSet, HashSetExt};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};

pub trait Model: Clone + Hash {
    type Step: Copy + Debug;

    fn steps(&self) -> Vec<Self::Step>;
    fn take(&mut self, step: Self::Step);
    fn violation(&self) -> Option<&'static str>;
}

/// Returns the number of states, or the steps to a violation. States are told apart by a 64-bit hash.
pub fn explore<M: Model>(first: M) -> Result<usize, String> {
    let mut seen = HashSet::new();
    let mut path = Vec::new();
    match visit(&first, &mut seen, &mut path) {
        Some(violation) => Err(format!("{violation} after {path:?}")),
        None => Ok(seen.len()),
    }
}

fn visit<M: Model>(state: &M, seen: &mut HashSet<u64>, path: &mut Vec<M::Step>) -> Option<&'static str> {
    for step in state.steps() {
        let mut next = state.clone();
        next.take(step);
        if seen.insert(FixedState::default().hash_one(&next)) {
            path.push(step);
            if let violation @ Some(_) = next.violation().or_else(|| visit(&next, seen, path)) {
                return violation;
            }
            path.pop();
        }
    }
    None
}

pub fn address(node: usize) -> leil_uraft::node::NodeId {
    ([192, 0, 2, node as u8 + 1], 9427).into()
}
