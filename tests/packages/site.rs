//! Three containers that make a cluster.

use crate::container::Container;
use crate::rig::cluster::Cluster;
use crate::rig::wait_for;
use leil_uraft::report::Snapshot;

pub struct Site {
    pub nodes: Vec<Container>,
    pub cluster: Cluster,
    /// The command that reaches the daemons.
    pub ctl: &'static str,
}

impl Site {
    pub fn new(cluster: Cluster) -> Site {
        let nodes = cluster.hosts.iter().map(Container::new).collect();
        Site { nodes, cluster, ctl: "leil-uraftctl" }
    }

    pub fn boot(&mut self) {
        for (node, host) in self.nodes.iter_mut().zip(&self.cluster.hosts) {
            node.boot(host);
        }
    }

    #[track_caller]
    pub fn on_all(&self, script: &str) {
        for node in &self.nodes {
            node.sh(script);
        }
    }

    pub fn status(&self, node: usize) -> Option<Snapshot> {
        serde_json::from_str(&self.nodes[node].try_sh(&format!("{} status --json", self.ctl)).1).ok()
    }

    /// Waits for the cluster to settle, prints the name of the next step, and returns the master.
    pub fn step(&self, name: &str) -> usize {
        let master = wait_for("a master with two shadows", || {
            let [master] = self.cluster.record().holding[..] else { return None };
            let status = self.status(master)?;
            let ready = status.nodes.iter().filter(|node| node.could_take_over && node.granted_vote);
            (status.holder == Some(master) && ready.count() == 2).then_some(master)
        });
        assert_eq!(self.cluster.record().overlaps, 0, "before {name}");
        println!("  {name}");
        master
    }

    /// Returns the new holder of the floating IP.
    pub fn fail_over(&self, old: usize, fault: &str) -> usize {
        let gains = self.cluster.record().gains.len();
        self.nodes[old].sh(fault);
        wait_for("a failover", || self.cluster.record().gains.get(gains).copied())
    }
}
