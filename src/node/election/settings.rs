//! Whose settings count. They are the master's, so that no edit makes it the odd one out and moves it.
//!
//! But a node that was elected although it differed doesn't set the standard, and so gives way once it can.

use super::state::Election;
use crate::node::fitness::defect::Defect;
use crate::node::fitness::settings::{Comparison, Settings};
use crate::node::params::NodeId;

impl Election {
    /// `None` if its helper or its release doesn't tell them.
    pub fn settings_of(&self, node: NodeId) -> Option<Settings> {
        if node == self.me() { self.checks.settings } else { self.peers.get(node)?.config()?.settings }
    }

    pub fn mismatch(&self, node: NodeId) -> Comparison {
        let own = self.settings_of(node).unwrap_or_default();
        own.beside(&self.checks.wanted_settings.unwrap_or_default(), self.masters_node() == Some(node))
    }

    pub(super) fn follow_settings(&mut self) {
        let defects_of =
            |node| self.peers.get(node).map_or(Some(&self.own), |peer| peer.state()).map(|state| state.defects);
        let usual = || {
            let nodes = self.peers.iter().map(|peer| peer.id()).chain([self.me()]);
            Settings::of_most(&Vec::from_iter(nodes.filter_map(|node| self.settings_of(node))))
        };
        let before = self.checks.wanted_settings;
        self.checks.wanted_settings = match self.masters_node() {
            Some(node) if defects_of(node).is_some_and(|defects| defects.has(Defect::Settings)) => usual().or(before),
            Some(node) => self.settings_of(node),
            None => before.or_else(usual),
        };
    }

    fn masters_node(&self) -> Option<NodeId> {
        self.leader().or(self.is_incumbent().then_some(self.me()))
    }
}
