//! What operators do to the units, with one holder throughout.

use crate::container::Container;
use crate::rig::client::Client;
use crate::rig::cluster::Cluster;
use crate::rig::{wait_for, wait_until};
use leil_uraft::node::ServerState;
use leil_uraft::report::Snapshot;
use std::time::Duration;

const SERVER: &str = "$(pgrep -o -x sfsmaster)";

struct Site {
    nodes: Vec<Container>,
    cluster: Cluster,
}

pub fn operate(cluster: Cluster) {
    let nodes = cluster.hosts.iter().map(|host| Container::new(host, cluster.server)).collect();
    let mut site = Site { nodes, cluster };
    site.install();
    let client = Client::start(&site.cluster, Duration::from_millis(5));
    site.planned_changes();
    assert_eq!(client.stop(), 0, "a planned change lost writes");
    site.failures();
    site.other_groups();
    site.removal();
    let record = site.cluster.record();
    println!("the address moved {} times, with two holders for {:?}", record.gains.len() - 1, record.overlap_time);
}

impl Site {
    /// Waits for the cluster to settle, prints the name of the next step, and returns the master.
    fn step(&self, name: &str) -> usize {
        let master = wait_for("a master with two shadows", || {
            let master = self.cluster.master()?;
            let status: Snapshot =
                serde_json::from_str(&self.nodes[master].try_sh("leil-uraftctl status --json").1).ok()?;
            let ready = status
                .nodes
                .iter()
                .filter(|node| node.server == ServerState::Shadow && node.up_to_date && node.granted_vote);
            (ready.filter(|node| node.cannot_lead.is_none()).count() == 2).then_some(master)
        });
        assert_eq!(self.cluster.record().overlaps, 0, "before {name}");
        println!("  {name}");
        master
    }

    fn reboot(&mut self, id: usize) {
        self.nodes[id].try_sh("systemctl reboot");
        self.nodes[id].await_exit();
        assert!(!self.cluster.record().holding.contains(&id));
        assert!(!self.nodes[id].root.join("var/lib/saunafs/metadata.sfs.lock").exists(), "the dump was cut short");
        self.nodes[id].boot(&self.cluster[id]);
    }

    fn install(&mut self) {
        for (node, host) in self.nodes.iter_mut().zip(&mut self.cluster.hosts) {
            node.boot(host);
            if host.id < 2 {
                node.sh("dpkg -i /ours.deb; test -z \"$(pgrep uraft)\"; systemd-analyze verify --man=no /lib/systemd/system/leil-*");
                node.configure(host);
                node.sh("systemctl enable leil-uraft");
            } else {
                node.write("old-package.sh", include_str!("old-package.sh"));
                node.sh("sh /old-package.sh");
                node.configure(host);
                node.sh("systemctl enable --now saunafs-uraft; dpkg -i /ours.deb; dpkg -P saunafs-uraft");
                node.sh("systemctl is-enabled leil-uraft; systemctl is-active saunafs-uraft saunafs-ha-master; saunafs-uraft --version");
            }
        }
        for (node, host) in self.nodes.iter_mut().zip(&self.cluster.hosts) {
            node.try_sh("systemctl poweroff");
            node.await_exit();
            node.boot(host);
        }
        let node = &self.nodes[self.step("replacing upstream's package, and starting at boot")];
        wait_until("a status line", || {
            node.sh("systemctl show -p StatusText leil-uraft").contains("StatusText=master")
        });
        let daemon = node.sh("cat /proc/$(systemctl show -p MainPID --value leil-uraft)/status");
        assert!(daemon.contains("CapEff:\t0000000000003000") && !daemon.contains("Uid:\t0"), "{daemon}");
        node.sh("leil-uraftctl doctor");
        // Both come from `watch`, inside the sandbox.
        wait_until("each server's release, and no word against a disk", || {
            let status: Snapshot = serde_json::from_str(&node.sh("leil-uraftctl status --json")).unwrap();
            status.nodes.iter().all(|node| node.server_software.is_some() && node.degraded.is_empty())
        });
    }

    fn planned_changes(&mut self) {
        let master = self.step("systemctl reload");
        let gains = self.cluster.record().gains;
        self.nodes[master].sh("systemctl reload saunafs-uraft saunafs-ha-master");
        wait_until("the reload", || {
            self.nodes[master].sh("journalctl -t leil-uraft").contains("reloaded the configuration")
        });
        assert_eq!(self.cluster.record().gains, gains);
        for (stop, start) in [
            ("stop leil-uraft", "start leil-uraft"),
            ("restart saunafs-uraft", "is-active leil-uraft"),
            ("stop leil-ha-master", "start leil-uraft"),
        ] {
            let old = self.step(&format!("systemctl {stop}"));
            self.nodes[old].sh(&format!("systemctl {stop}"));
            self.cluster.await_other_master(old);
            assert_eq!(self.nodes[old].try_sh("pgrep -x sfsmaster").0 == 0, !stop.ends_with("master"));
            self.nodes[old].sh(&format!("systemctl {start}"));
        }
        let old = self.step("rebooting the leader");
        self.reboot(old);
        for id in 0..3 {
            let master = self.step(&format!("upgrading node {id}"));
            let processes =
                || self.nodes[id].sh(&format!("systemctl show -p MainPID --value leil-uraft; echo {SERVER}"));
            let before = processes();
            self.nodes[id].sh("dpkg-deb -R /ours.deb /new; sed -i 's/^Version: .*/&.1/' /new/DEBIAN/control; dpkg-deb -Znone -b /new /new.deb; dpkg -i /new.deb");
            let same: Vec<_> = before.lines().zip(processes().lines()).map(|(before, after)| before == after).collect();
            assert_eq!(same, [false, id != master]);
        }
        self.step("all upgraded");
    }

    fn failures(&mut self) {
        let faults = [
            format!("kill -KILL {SERVER}"),
            "systemctl kill -s KILL leil-uraft".to_owned(),
            "kill -STOP $(systemctl show -p MainPID --value leil-uraft)".to_owned(),
        ];
        for fault in faults {
            let old = self.step(&fault);
            let gains = self.cluster.record().gains.len();
            self.nodes[old].sh(&fault);
            wait_until("a failover", || self.cluster.record().gains.len() > gains);
            self.step("recovered");
            let server = self.nodes[old].sh(&format!("cat /proc/{SERVER}/cgroup /proc/{SERVER}/status"));
            let unconfined = ["leil-ha-master.service", "NoNewPrivs:\t0", "CapAmb:\t0000000000000000"];
            assert!(unconfined.iter().all(|line| server.contains(line)), "{server}");
        }
        assert!(self.nodes.iter().any(|node| node.sh("journalctl -u leil-uraft").contains("Watchdog timeout")));
    }

    fn other_groups(&mut self) {
        self.step("two template instances, and an elector with no server");
        for (group, port) in [("one", 9500), ("two", 9600)] {
            let file =
                format!("URAFT_NODE_ADDRESS = 127.0.0.1:{port}\nURAFT_STATUS_PORT = {port}\nURAFT_HELPER = none\n");
            self.nodes[0].write(&format!("etc/leil/{group}/leil-uraft.cfg"), &file);
            self.nodes[0].sh(&format!("systemctl start leil-uraft@{group}"));
            wait_until("its leader", || {
                self.nodes[0].try_sh(&format!("leil-uraftctl -c /etc/leil/{group}/leil-uraft.cfg status")).0 == 0
            });
        }
        self.nodes[2].sh("systemctl stop leil-ha-master; rm /usr/sbin/sfsm* /etc/saunafs/sfsmaster.cfg");
        self.nodes[2].sh("echo URAFT_ELECTOR_MODE = 1 >>/etc/saunafs/saunafs-uraft.cfg; systemctl start leil-uraft; systemctl reload leil-ha-master");
        wait_until("the elector", || self.nodes[0].try_sh("leil-uraftctl status").1.contains("it is an elector"));
    }

    fn removal(&mut self) {
        let old = self.cluster.await_master();
        println!("  removing the leader's package");
        self.nodes[old]
            .sh("dpkg -P leil-uraft; test -s /var/lib/leil-uraft/state; test -s /var/lib/saunafs/metadata.sfs");
        self.cluster.await_other_master(old);
        wait_until("its processes to end", || self.nodes[old].try_sh("pgrep -r RSD uraft").0 == 1);
    }
}
