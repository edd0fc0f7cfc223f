//! A list of nodes that a reload has found changed. It is taken only if it is the list in force, as after a change of
//! members. Any other would ask for such a change, and that takes a restart.

use crate::config::{Config, Endpoint, Settings};
use crate::node::{Kind, NodeId};
use crate::sys::resolve;
use crate::time::ms;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Well within the time that a reload may take.
const LOOKUP_TIME: Duration = ms(3000);

#[derive(Serialize, Deserialize)]
pub struct NewList {
    /// Each with its address.
    pub nodes: Vec<(Endpoint, NodeId)>,
    pub electors: Vec<usize>,
    /// All of the new file's, of which the list's entries and `URAFT_ID` belong to the list.
    pub settings: Settings,
}

impl NewList {
    /// `None` if it is unchanged, or if a name does not resolve.
    pub fn of(new: &Config, old: &Config) -> Option<NewList> {
        if new.settings.uraft_node_address == old.settings.uraft_node_address {
            return None;
        }
        let hosts: Vec<_> = new.nodes.iter().map(|node| node.host.as_str()).collect();
        let resolved = new.nodes.iter().zip(resolve::within(LOOKUP_TIME, &hosts));
        let nodes = resolved.map(|(node, ip)| Some((node.clone(), NodeId::new(ip.ok()?, node.port))));
        Some(NewList {
            nodes: nodes.collect::<Option<_>>()?,
            electors: new.electors.clone(),
            settings: new.settings.clone(),
        })
    }

    /// This node's place in it, if it lists exactly `members`, and leaves this node what it is.
    pub fn place_if_in_force(&self, members: &[NodeId], me: NodeId, kind: Kind) -> Option<usize> {
        let place = members.iter().position(|&member| member == me)?;
        let is_elector = self.electors.contains(&place) || self.settings.uraft_elector_mode.0 == 1;
        let is_in_force = self.nodes.iter().map(|(_, address)| address).eq(members)
            && [-1, place as i64].contains(&self.settings.uraft_id.0)
            && is_elector == (kind == Kind::Elector);
        is_in_force.then_some(place)
    }
}
