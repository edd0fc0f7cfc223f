//! Whether clients can reach a node, judged from what the other members get when they ask it as a client would.
//!
//! One answer shows that it can be reached, so all who ask must agree that it can't. Even then the fault may be theirs
//! or the whole network's, and whom each side still reaches tells which.

use super::defect::Defect;
use crate::node::params::NodeId;
use crate::node::rule::{Rule, UnlessOff};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// How far a question to a node's client port gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Answer {
    Nothing,
    /// Its host answers, on that port or another, and its server does not.
    HostOnly,
    Whole,
}

/// What one node gets on one floating IP's network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    /// Where the others can ask this node.
    pub address: Option<IpAddr>,
    /// The master, once this node has asked it at the floating IP or has found that it can't.
    pub master: Option<NodeId>,
    pub floating_ip_answers: bool,
    /// That of the master is from the floating IP, unless no master is known to answer there.
    pub answers: Vec<(NodeId, Answer)>,
    /// No member answers, but another host does, such as a router or a chunkserver.
    pub outsider_answers: bool,
}

impl Reach {
    pub fn answer_of(&self, node: NodeId) -> Option<Answer> {
        self.answers.iter().find(|&&(asked, _)| asked == node).map(|&(_, answer)| answer)
    }

    fn includes_a_member(&self) -> bool {
        self.answers.iter().any(|&(_, answer)| answer != Answer::Nothing)
    }

    pub fn includes_anybody(&self) -> bool {
        self.includes_a_member() || self.outsider_answers
    }

    /// The defect of `me`, whose reach this is, given that of the `others` on the same network.
    pub fn defect<'a>(&self, me: NodeId, others: impl Iterator<Item = &'a Reach> + Clone) -> Option<Defect> {
        let answers = others.clone().filter_map(|other| other.answer_of(me));
        let mut askers = others.filter(|other| other.answer_of(me).is_some());
        let is_alone = !self.answers.is_empty() && !self.includes_anybody();
        match answers.clone().max().unless_off(Rule::OddOneOut, answers.min())? {
            Answer::Whole => None,
            Answer::HostOnly => Some(Defect::ClientPort),
            // Its own questions get through, so the network works.
            Answer::Nothing if self.includes_a_member() => Some(Defect::ClientPort),
            Answer::Nothing if is_alone && askers.any(Reach::includes_anybody) => Some(Defect::ClientNetwork),
            Answer::Nothing => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Answer::*;
    use super::Defect::*;
    use super::*;
    use crate::node::fixture::node;

    fn reach(answers: &[(u8, Answer)]) -> Reach {
        Reach { answers: answers.iter().map(|&(asked, answer)| (node(asked), answer)).collect(), ..Reach::default() }
    }

    fn with_router(answers: &[(u8, Answer)]) -> Reach {
        Reach { outsider_answers: true, ..reach(answers) }
    }

    #[test]
    fn node_zero_is_at_fault_only_if_all_who_ask_agree_and_the_network_works() {
        let (fine, alone) = (reach(&[(1, Whole), (2, Whole)]), reach(&[(1, Nothing), (2, Nothing)]));
        let cases = [
            ("nobody has asked", &alone, vec![reach(&[(2, Whole)])], None),
            ("an odd one out", &fine, vec![reach(&[(0, Nothing)]), reach(&[(0, Whole)])], None),
            ("a firewall on the port", &fine, vec![reach(&[(0, HostOnly)]), reach(&[(0, Nothing)])], Some(ClientPort)),
            ("a firewall on all ports", &fine, vec![reach(&[(0, Nothing)])], Some(ClientPort)),
            ("its cable", &alone, vec![reach(&[(0, Nothing), (2, Whole)])], Some(ClientNetwork)),
            ("its cable, of two", &alone, vec![with_router(&[(0, Nothing)])], Some(ClientNetwork)),
            ("the other's cable", &with_router(&[(1, Nothing)]), vec![reach(&[(0, Nothing)])], None),
            ("the whole network", &alone, vec![reach(&[(0, Nothing), (2, Nothing)])], None),
            ("another segment", &with_router(&[(1, Nothing)]), vec![reach(&[(0, Nothing), (2, Whole)])], None),
            ("it has yet to ask", &reach(&[]), vec![reach(&[(0, Nothing), (2, Whole)])], None),
        ];
        for (case, own, others, expected) in cases {
            assert_eq!(own.defect(node(0), others.iter()), expected, "{case}");
        }
    }
}
