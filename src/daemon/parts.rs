//! What the daemon is made of. No part knows of the whole.

use super::children::guard_supervisor::GuardSupervisor;
use super::children::health_check::HealthChecker;
use super::children::helper::Helper;
use super::children::notifier::Notifier;
use super::children::tickles::Tickles;
use super::client_network::ClientNetwork;
use super::files::Files;
use super::files::failovers::HistoryKeeper;
use super::files::reload::Reloader;
use super::listeners::Listeners;
use super::listeners::peers::Peers;
use super::reactor::Reactor;
use super::recovery::{Holder, Recoverer};
use super::resolved::ResolvedConfig;
use crate::node::{Input, Node, Obstacle};
use crate::report::{Counters, LinkTrouble};

pub struct Daemon {
    pub node: Node,
    /// For the node, oldest first.
    pub inputs: Vec<Input>,
    pub reactor: Reactor,
    pub counters: Counters,

    pub resolved: ResolvedConfig,
    pub reloader: Reloader,
    pub files: Files,
    pub history: HistoryKeeper,

    pub peers: Peers,
    pub listeners: Listeners,
    pub client_network: ClientNetwork,

    pub guard: GuardSupervisor,
    pub helper: Helper,
    pub holder: Holder,
    pub recoverer: Recoverer,
    pub tickles: Tickles,
    pub notifier: Notifier,
    pub health_checker: HealthChecker,
}

impl Daemon {
    /// The cause, if this node cannot use its floating IP.
    pub fn link_trouble(&self) -> Option<LinkTrouble> {
        (self.node.election().own.obstacle == Some(Obstacle::NoCarrier)).then(|| self.resolved.link_trouble())?
    }
}
