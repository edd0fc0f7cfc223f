//! docs/migration.md, word for word: from Debian's daemon, through the usual failures, and back.
//!
//! The servers have their own metrics and TLS turned on, and a client writes files all the while.

use crate::container::{Container, commands_on};
use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::client::Client;
use crate::rig::cluster::Cluster;
use crate::rig::mount::Mount;
use crate::rig::work::Work;
use crate::rig::{lan, wait_for, wait_until};
use crate::site::Site;
use std::ops::Range;
use std::time::{Duration, Instant};

const PAGE: &str = include_str!("../../docs/migration.md");
const TLS_FOLDER: &str = "etc/saunafs/tls";
const METRICS_PORT: u16 = 9499;
/// The default of `URAFT_MAX_LAG`, within which the loss of a host may lose writes.
const MAX_LAG: Duration = Duration::from_secs(5);

pub fn there_and_back(cluster: Cluster) {
    let [check, find_master, convert, drop_sudo, drop_key, go_back, is_back] = commands_on(PAGE);
    let mut site = Site::new(cluster);
    site.set_up_debians_cluster(is_back);
    let tls = tls_settings(&site.nodes[0].root.join(TLS_FOLDER).display().to_string());
    let _chunkserver = Chunkserver::add(&site.cluster, &format!("{QUICK_RECONNECTION}\n{tls}"));
    let client = Client::on(&Mount::new(&site.cluster), Work::Write, Duration::from_millis(5));

    site.on_all(&format!("cd /root; cp /ours.deb leil-uraft_0.deb\n{check}"));
    let master = site.nodes.iter().position(|node| node.sh(find_master) == "president=1").unwrap();
    for id in site.in_turn(master) {
        println!("  converting node {id}");
        site.nodes[id].sh(&format!("cd /root\n{}", convert.replace("NODE", &site.cluster[id].ip.to_string())));
        site.nodes[id].expect_a_clean_conversion();
        client.await_progress();
    }
    site.add_a_key();
    site.on_all(drop_sudo);

    site.crash_while_replication_lags(&client);
    let may_be_lost = site.lose_the_masters_host(&client);
    site.start_cold(&client);
    site.expect_the_servers_logs_and_metrics();

    let master = site.step("going back");
    site.on_all(drop_key);
    for id in site.in_turn(master) {
        site.nodes[id].sh(go_back);
        wait_until("upstream's daemon to follow", || site.nodes[id].try_sh(is_back).0 == 0);
        assert_eq!(site.nodes[id].sh("find /etc/systemd/system /etc/init.d -name 'leil*'"), "");
        site.nodes[id]
            .sh("dpkg --verify saunafs-uraft | grep -v /usr/share/ && exit 1; test -x /etc/init.d/saunafs-uraft");
        client.await_progress();
    }
    assert_ne!(site.cluster.await_master(), master);

    assert_eq!(client.errors(), [""; 0]);
    let (writes, losses) = (client.writes(), client.stop_and_list_losses());
    let unexcused =
        losses.iter().filter(|loss| !may_be_lost.contains(&loss.first) || !may_be_lost.contains(&loss.last));
    let unexcused: Vec<_> = unexcused.map(|loss| (loss.writes, loss.last.elapsed())).collect();
    assert_eq!(unexcused, [], "so many files, written so long ago, are gone or wrong");
    println!("  of {writes} files, {} went with the lost host", losses.iter().map(|loss| loss.writes).sum::<usize>());
}

fn tls_settings(folder: &str) -> String {
    format!("TLS_CERT_FILE = {folder}/cert\nTLS_KEY_FILE = {folder}/key\nTLS_CA_CERT_FILE = {folder}/cert\n")
}

/// Its journal since the last boot, for the unit of the server.
fn servers_journal(node: &Container) -> String {
    node.sh("journalctl -b -o cat -u leil-ha-master")
}

impl Site {
    fn in_turn(&self, master: usize) -> Vec<usize> {
        [self.cluster.others(master), vec![master]].concat()
    }

    fn set_up_debians_cluster(&mut self, follows: &str) {
        // On a busy machine, upstream's helper takes longer than the default timeout.
        self.cluster.set("URAFT_GETVERSION_TIMEOUT", 1000);
        self.cluster.set("ELECTION_TIMEOUT_MIN", 1500).set("ELECTION_TIMEOUT_MAX", 1700);
        self.boot();
        for (node, host) in self.nodes.iter().zip(&mut self.cluster.hosts) {
            host.settings.remove("URAFT_NODE_NAME");
            node.configure(host);
        }
        self.on_all(&format!("mkdir /{TLS_FOLDER}"));
        self.nodes[0].sh(&format!(
            "cd /{TLS_FOLDER}; openssl req -x509 -newkey ed25519 -noenc -keyout key -out cert -subj /CN=master \
                 -addext subjectAltName=IP:{}",
            self.cluster.floating
        ));
        for file in ["key", "cert"] {
            self.nodes[0].copy_to(&self.nodes[1..], &format!("{TLS_FOLDER}/{file}"));
        }
        self.on_all(&format!(
            "chown -R saunafs /{TLS_FOLDER}; echo 'ENABLE_PROMETHEUS = 1\n{}' >>/etc/saunafs/sfsmaster.cfg
             echo 'saunafs ALL = NOPASSWD: /usr/sbin/ip' >/etc/sudoers.d/saunafs-uraft; apt-get install saunafs-uraft",
            tls_settings(&format!("/{TLS_FOLDER}"))
        ));
        self.on_all("systemctl enable --now saunafs-uraft-master");
        // Upstream's promotion from disk may never end with the metrics on, so its first master runs without them.
        let set_metrics = |on: u8| format!("sed -i '/^ENABLE_PROMETHEUS/s/.$/{on}/' /etc/saunafs/sfsmaster.cfg");
        self.on_all(&format!("{}; systemctl enable --now saunafs-uraft", set_metrics(0)));
        let master = self.cluster.await_master();
        self.on_all(&set_metrics(1));
        for id in self.cluster.others(master) {
            wait_until("a shadow of upstream's", || self.nodes[id].try_sh(follows).0 == 0);
        }
    }

    fn add_a_key(&self) {
        self.step("adding a key");
        self.nodes[0].sh("leil-uraftctl keygen /etc/leil/leil-uraft.key");
        self.nodes[0].copy_to(&self.nodes[1..], "etc/leil/leil-uraft.key");
        self.on_all(
            "echo URAFT_KEY_FILE = /etc/leil/leil-uraft.key >>/etc/saunafs/saunafs-uraft.cfg; systemctl reload leil-uraft",
        );
    }

    /// The last files are then known to the crashed server alone.
    fn crash_while_replication_lags(&self, client: &Client) {
        let master = self.step("a crash of the server");
        lan::drop_matching(&["tcp sport 9419".to_owned()]);
        client.await_progress();
        self.fail_over(master, "pkill -KILL -x sfsmaster");
        lan::drop_matching(&[]);
        client.await_progress();
    }

    /// Returns when the writes were made that may have gone with it.
    fn lose_the_masters_host(&mut self, client: &Client) -> Range<Instant> {
        let master = self.step("the loss of the master's host");
        let before = Instant::now();
        self.nodes[master].power_off(&mut self.cluster[master]);
        let after = Instant::now();
        self.cluster.await_other_master(master);
        client.await_progress();
        self.power_on(master);
        before - MAX_LAG..after
    }

    fn start_cold(&mut self, client: &Client) {
        let master = self.step("a power cut, and a cold start");
        for id in self.in_turn(master) {
            self.nodes[id].power_off(&mut self.cluster[id]);
        }
        for id in self.in_turn(master) {
            self.power_on(id);
        }
        client.await_progress();
    }

    fn power_on(&mut self, id: usize) {
        self.cluster[id].plug();
        self.nodes[id].boot(&self.cluster[id]);
    }

    fn expect_the_servers_logs_and_metrics(&self) {
        let master = self.step("the servers' own logs and metrics");
        for id in self.cluster.others(master) {
            wait_until("a shadow's log", || servers_journal(&self.nodes[id]).contains("TLS handshake"));
        }
        wait_until("the master's log", || {
            servers_journal(&self.nodes[master]).contains("TLS session with chunkserver")
        });
        let page = wait_for("metrics", || {
            let page = self.cluster[master].exchange(METRICS_PORT, "GET /metrics HTTP/1.0\r\n\r\n");
            Some(page).filter(|page| !page.is_empty())
        });
        assert!(page.contains("# TYPE"), "{page}");
    }
}
