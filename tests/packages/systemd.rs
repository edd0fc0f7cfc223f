//! What operators do to the units, with one holder throughout.

use crate::rig::client::Client;
use crate::rig::cluster::Cluster;
use crate::rig::lan::Namespace;
use crate::rig::{metadata, wait_until};
use crate::site::Site;
use leil_uraft::node::Kind;
use std::time::Duration;

const SERVER: &str = "$(pgrep -o -x sfsmaster)";
const UPGRADE: &str = "dpkg -i /new.deb";

pub fn operate(cluster: Cluster) {
    let mut site = Site::new(cluster);
    site.install();
    let client = Client::start(&site.cluster, Duration::from_millis(5));
    site.planned_changes();
    assert_eq!(client.stop(), 0, "a planned change lost writes");
    site.failures();
    site.upgrade_while_paused();
    site.failed_disks();
    site.probes();
    site.replacements();
    site.other_groups();
    site.removal();
    let record = site.cluster.record();
    println!("the address moved {} times, with two holders for {:?}", record.gains.len() - 1, record.overlap_time);
}

impl Site {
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
                node.sh("dpkg -i /ours.deb; test -z \"$(pgrep uraft)\"; systemd-analyze verify --man=no /usr/lib/systemd/system/leil-*");
                node.configure(host);
                node.sh("systemctl enable leil-uraft");
            } else {
                node.configure(host);
                node.sh("apt-get install saunafs-uraft; systemctl enable --now saunafs-uraft saunafs-uraft-master");
                node.sh("dpkg -i /ours.deb");
                node.expect_a_clean_conversion();
                node.sh("dpkg -P saunafs-uraft");
                node.expect_a_clean_conversion();
                node.sh(
                    "systemctl is-active saunafs-uraft saunafs-uraft-master saunafs-ha-master; saunafs-uraft --version",
                );
            }
        }
        for (node, host) in self.nodes.iter_mut().zip(&self.cluster.hosts) {
            node.reboot(host);
        }
        let master = self.step("replacing Debian's package, and starting at boot");
        let node = &self.nodes[master];
        wait_until("a status line", || {
            node.sh("systemctl show -p StatusText leil-uraft").contains("StatusText=master")
        });
        let daemon = node.sh("cat /proc/$(systemctl show -p MainPID --value leil-uraft)/status");
        assert!(daemon.contains("CapEff:\t0000000000003000") && !daemon.contains("Uid:\t0"), "{daemon}");
        node.sh("leil-uraftctl doctor");
        // Both come from `watch`, inside the sandbox.
        wait_until("each server's release, and no word against a disk", || {
            let status = self.status(master).unwrap();
            status.nodes.iter().all(|node| node.server_software.is_some() && node.degraded.is_empty())
        });
    }

    fn planned_changes(&mut self) {
        let master = self.step("systemctl reload");
        let gains = self.cluster.record().gains;
        self.nodes[master].sh("systemctl reload saunafs-uraft saunafs-uraft-master saunafs-ha-master");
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
            assert_eq!(self.nodes[old].has_server(), !stop.ends_with("master"));
            // The unit counts as started only once the commands work.
            self.nodes[old].sh(&format!("systemctl {start}; test -S /run/leil-uraft/control.sock"));
        }
        let old = self.step("rebooting the leader");
        self.reboot(old);
        for id in 0..3 {
            let master = self.step(&format!("upgrading node {id}"));
            let processes =
                || self.nodes[id].sh(&format!("systemctl show -p MainPID --value leil-uraft; echo {SERVER}"));
            let before = processes();
            self.nodes[id].sh("dpkg-deb -R /ours.deb /new; sed -i 's/^Version: .*/&.1/' /new/DEBIAN/control; dpkg-deb -Znone -b /new /new.deb");
            self.nodes[id].sh(UPGRADE);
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
            self.fail_over(old, &fault);
            self.step("recovered");
            let server = self.nodes[old].sh(&format!("cat /proc/{SERVER}/cgroup /proc/{SERVER}/status"));
            let unconfined = ["leil-ha-master.service", "NoNewPrivs:\t0", "CapAmb:\t0000000000000000"];
            assert!(unconfined.iter().all(|line| server.contains(line)), "{server}");
        }
        assert!(self.nodes.iter().any(|node| node.sh("journalctl -u leil-uraft").contains("Watchdog timeout")));
    }

    fn failed_disks(&mut self) {
        let data = "/var/lib/saunafs";
        let restart = |fault: &str| format!("systemctl stop leil-ha-master; {fault}; systemctl start leil-uraft");
        // The running server keeps its writable mount, and would be fit.
        let read_only = format!("leil-uraftctl drain; mount --bind {data} {data}; mount -o remount,bind,ro {data}");
        let writable = format!("umount --lazy {data}; leil-uraftctl undrain");
        let put_back = format!("mv -T {data}.away {data}");
        for (name, fault, repair) in [
            ("a start with no data folder", restart(&format!("mv {data} {data}.away")), &put_back),
            ("a start before the disk is mounted", restart(&format!("mv {data} {data}.away; mkdir {data}")), &put_back),
            ("an upgrade on a read-only disk", format!("{read_only}; {UPGRADE}"), &writable),
        ] {
            let master = self.step(name);
            let [id, other] = self.cluster.others(master)[..] else { unreachable!() };
            self.nodes[id].sh(&fault);
            assert!(
                self.nodes[id].sh("systemctl show -p StatusText leil-ha-master").contains("waiting for a data folder")
            );
            // The next master needs its vote.
            self.nodes[master].sh("systemctl stop leil-uraft");
            assert_eq!(self.cluster.await_other_master(master), other);
            self.nodes[master].sh("systemctl start leil-uraft");
            self.nodes[id].sh(repair);
        }
    }

    /// An upgrade must not start a server that an operator has stopped.
    fn upgrade_while_paused(&mut self) {
        let master = self.step("an upgrade while the server is meant to stay down");
        let node = &self.nodes[self.cluster.others(master)[0]];
        node.sh(&format!("leil-uraftctl pause; kill {SERVER}"));
        wait_until("the server to stop", || !node.has_server());
        assert!(node.sh(UPGRADE).contains("leil-ha-master.service has no server running"));
        assert!(!node.has_server());
        node.sh("leil-uraftctl resume");
    }

    fn probes(&self) {
        let master = self.step("a stranger that answers for the floating IP");
        let stranger = Namespace::new();
        stranger.plug_in(9, 0);
        // The index hides it from the rig's count of holders.
        stranger.ip("link add name own link eth0 index 7 address 02:00:00:00:5a:5a up type macvlan");
        stranger.inside(|| std::fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1").unwrap());
        stranger.ip(&format!("address add {}/24 dev own", self.cluster.floating));
        let is_named = || self.status(master).unwrap().warnings.concat().contains("02:00:00:00:5a:5a");
        wait_until("a warning", is_named);
        stranger.ip("link del own");
        wait_until("the warning to go", || !is_named());
    }

    fn replacements(&mut self) {
        let master = self.step("reinit");
        let shadow = self.cluster.others(master)[0];
        self.nodes[master].sh(&format!("leil-uraftctl reinit {shadow}"));
        self.step("restore, from a file that only root can read");
        metadata::install(&self.cluster, 100);
        std::fs::copy(self.cluster[0].data("metadata.sfs"), self.nodes[shadow].root.join("root/backup")).unwrap();
        self.nodes[shadow].sh("chmod 600 /root/backup; leil-uraftctl restore /root/backup --accept-loss");
        assert_eq!(self.step("restored"), shadow);
        for (id, node) in self.nodes.iter().enumerate() {
            let copies = if id == shadow { "2" } else { "1" };
            wait_until("the old copies", || node.sh("ls /var/lib/saunafs | grep -c replaced- || :") == copies);
            assert_eq!(node.sh("find /var/lib/saunafs ! -user saunafs"), "");
        }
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
        self.nodes[2].sh("systemctl stop leil-ha-master; apt-get remove saunafs-master; rm /etc/saunafs/sfsmaster.cfg");
        self.nodes[2].sh("echo URAFT_ELECTOR_MODE = 1 >>/etc/saunafs/saunafs-uraft.cfg; systemctl start leil-uraft; systemctl reload leil-ha-master");
        wait_until("the elector", || self.status(0).is_some_and(|status| status.nodes[2].kind == Some(Kind::Elector)));
        assert_eq!(self.nodes[2].users_of("leil-uraft"), "saunafs");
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
