//! docs/redis.md, word for word, on hosts that have never had LeilFS.

use crate::container::commands_on;
use crate::rig::cluster::Cluster;
use crate::rig::{pause, wait_until};
use crate::site::Site;

const PAGE: &str = include_str!("../../docs/redis.md");
const CLIENT: &str = "REDISCLI_AUTH=$(cat /etc/leil/redis.password) timeout 5 redis-cli -e";

pub fn follow_the_page(cluster: Cluster) {
    let [install, secrets, configure, try_it] = commands_on(PAGE);
    let mut site = Site::new(cluster);
    site.boot();
    site.on_all(&format!("cd /root; cp /ours.deb leil-uraft_0.deb\n{install}"));
    site.nodes[0].sh(secrets);
    for file in ["etc/leil/leil-uraft.key", "etc/leil/redis.password"] {
        site.nodes[0].copy_to(&site.nodes[1..], file);
    }
    site.on_all(configure);
    assert!(site.nodes[2].sh(try_it).ends_with("OK"));
    let master = site.step("set up");
    assert_eq!(site.nodes[master].users_of("leil-uraft"), "leil-uraft");
    site.nodes[master].sh("leil-uraftctl doctor");

    let mut keys = vec!["greeting".to_owned()];
    let mut write = |site: &Site| {
        keys.push(format!("key{}", keys.len()));
        site.nodes[0].sh(&format!("{CLIENT} -h 192.0.2.100 SET {} hello", keys.last().unwrap()));
        let (get, all) = (format!("{CLIENT} MGET {}", keys.join(" ")), vec!["hello"; keys.len()].join("\n"));
        for node in &site.nodes {
            wait_until("every key on every server", || node.try_sh(&get).1.trim() == all);
        }
    };
    // systemd starts the server again after the first of these, and only the helper after the second.
    for fault in ["pkill -KILL -x redis-server", "systemctl stop redis-server", "leil-uraftctl switchover"] {
        let old = site.step(fault);
        write(&site);
        site.fail_over(old, fault);
        site.step("recovered");
        let server = site.nodes[old].sh("cat /proc/$(pgrep -o -x redis-server)/cgroup");
        assert!(server.contains("redis-server.service"), "{server}");
    }

    let old = site.step("rebooting the primary");
    write(&site);
    site.nodes[old].reboot(&site.cluster[old]);
    let master = site.step("a server that is stopped during a pause, and with no path unit");
    assert!(master != old && site.nodes[master].sh("leil-uraftctl status").contains("no change was lost"));
    site.nodes[old].sh("leil-uraftctl pause; systemctl stop redis-server");
    pause(4000);
    site.nodes[old].sh("! systemctl is-active redis-server");
    site.nodes[old].sh("systemctl stop leil-uraft-starts@redis-server.path; leil-uraftctl resume");
    wait_until("advice", || site.nodes[old].sh("journalctl -t leil-uraft").contains("nothing starts redis-server"));
    site.nodes[old].sh("systemctl enable --now leil-uraft-starts@redis-server.path");

    site.step("a restart of all");
    write(&site);
    for node in &mut site.nodes {
        node.try_sh("systemctl poweroff");
        node.await_exit();
    }
    site.boot();
    site.step("back");
    write(&site);
}
