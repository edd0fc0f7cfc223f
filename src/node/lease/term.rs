//! Raft's `currentTerm` and `votedFor`.
//!
//! They order elections and keep votes from splitting. Safety rests on the promises instead, so
//! neither has to be on disk before a vote.

use crate::node::fitness::obstacle::Refusal;
use crate::node::params::NodeId;

pub struct Term {
    number: u64,
    voted_for: Option<NodeId>,
}

impl Term {
    pub fn new(number: u64) -> Term {
        Term { number, voted_for: None }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn voted_for(&self) -> Option<NodeId> {
        self.voted_for
    }

    pub fn has_voted_for(&self, candidate: NodeId, term: u64) -> bool {
        term == self.number && self.voted_for == Some(candidate)
    }

    pub fn may_vote_for(&self, candidate: NodeId, term: u64) -> Result<(), Refusal> {
        if term < self.number {
            Err(Refusal::OldTerm)
        } else if term == self.number && self.voted_for.is_some_and(|chosen| chosen != candidate) {
            Err(Refusal::AlreadyVoted)
        } else {
            Ok(())
        }
    }

    pub fn advance_to(&mut self, term: u64) {
        if term > self.number {
            *self = Term::new(term);
        }
    }

    pub fn vote(&mut self, candidate: NodeId, term: u64) {
        self.advance_to(term);
        self.voted_for = Some(candidate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::fixture::node;

    #[test]
    fn one_vote_a_term() {
        let mut term = Term::new(0);
        term.vote(node(1), 5);
        let answers =
            [(1, 5), (2, 5), (2, 4), (2, 6)].map(|(candidate, number)| term.may_vote_for(node(candidate), number));
        assert_eq!(answers, [Ok(()), Err(Refusal::AlreadyVoted), Err(Refusal::OldTerm), Ok(())]);
    }
}
