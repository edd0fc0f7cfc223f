//! A floating IP that is wrong, taken or unheard of, and a firewall before its ports.

use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::lan::{FLOATING, Family, Namespace};
use crate::rig::{lan, pause, run, upstream, wait_until};
use leil_uraft::node::Defect;
use nix::libc;
use nix::sys::signal::Signal;
use std::fs::File;
use std::os::fd::AsRawFd;

crate::tests! {
    a_shadow_behind_a_firewall_is_no_redundancy: Both + "nft",
    doctor_leaves_the_masters_chunkserver_port_alone: Real + "nft",
    a_node_with_another_floating_ip_does_not_lead: StandIn,
    a_stranger_that_was_there_first_is_named: StandIn,
    a_stranger_that_comes_later_is_named_in_ipv6: StandIn,
    a_master_that_hides_its_other_addresses_is_no_stranger: StandIn,
    upstreams_master_is_no_stranger: Real + "sudo" + "arping",
    a_new_mac_address_is_announced_at_once: StandIn + "nft",
    a_router_that_heeds_only_replies_learns_the_new_master: StandIn + "nft",
    a_link_that_cannot_be_announced_on_is_reported: StandIn + "/dev/net/tun",
    doctor_notices_the_wrong_subnet: StandIn,
}

const STRANGER: usize = 40;
const OUTSIDE: &str = "a host outside the cluster";
const NO_STRANGER: &str = "ok       no host outside the cluster answers";

fn a_shadow_behind_a_firewall_is_no_redundancy(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[2].set("URAFT_PRIORITY", 1);
    lan::drop_matching(&[format!("{} tcp dport 9419", lan::from(2))]);
    cluster.start();
    let master = cluster.await_master();
    let client = Client::busy(&cluster);
    for observer in [master, 2] {
        let status = cluster[observer].await_status("the cause", |status| {
            let is_told = status.nodes[2].degraded.iter().any(|degradation| degradation.check == Defect::Replication);
            is_told && status.nodes[1 - master].could_take_over
        });
        assert!(!status.nodes[2].could_take_over);
    }
    let found = cluster[2].await_ctl("doctor", 1, "PROBLEM  cannot connect to TCP 9419 of the floating IP 192.0.2.100");
    for text in ["which shadows need", "a firewall", "(host2) is degraded: its shadow is not connected"] {
        assert!(found.contains(text) && !found.contains("TCP 9421 of"), "no {text} in {found}");
    }
    // All three still vote, but the master's is now the only copy.
    cluster[1 - master].expect_ctl("drain", 0, "");
    cluster[master].await_status("no redundancy", |status| status.failures_survivable == Some(0));
    lan::drop_matching(&[]);
    cluster[master].await_status("redundancy", |status| {
        status.failures_survivable == Some(1) && status.nodes[2].could_take_over && status.nodes[2].degraded.is_empty()
    });
    assert_eq!((client.stop(), cluster.record().gains), (0, vec![master]));
}

/// The master would take the connection for a chunkserver that has come and gone.
fn doctor_leaves_the_masters_chunkserver_port_alone(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let [one, other] = cluster.others(master)[..] else { unreachable!() };
    let found = cluster[one].await_ctl("doctor", 0, &format!("(host{other}) answers on TCP 9419, 9420, 9421\n"));
    assert!(found.contains(&format!("(host{master}) answers on TCP 9419, 9421\n")), "{found}");
    assert!(found.contains("192.0.2.100 answers on TCP 9419, 9421\n"), "{found}");
    lan::drop_matching(&[format!("{} tcp dport 9420", lan::to(other))]);
    cluster[master].await_ctl("doctor", 1, &format!("TCP 9420 of node {other} (host{other}), which chunkservers need"));
}

fn a_node_with_another_floating_ip_does_not_lead(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_FLOATING_IP", "192.0.2.101").set("URAFT_PRIORITY", 200);
    cluster.start();
    let old = cluster.await_master();
    for host in &cluster.hosts {
        host.await_status("the cause", |status| {
            let reason = status.nodes[0].cannot_lead.as_deref().unwrap_or_default();
            reason.contains("URAFT_FLOATING_IP is not the cluster's, which is 192.0.2.100")
        });
    }
    cluster[old].await_status("a successor", |status| status.nodes[3 - old].could_take_over);
    cluster[old].signal_server(Signal::SIGKILL);
    assert_eq!(cluster.await_other_master(old), 3 - old);
    assert!(!cluster[0].net.ip("address show").contains("192.0.2.101"));
    cluster[0].await_ctl("doctor", 1, "192.0.2.101");
}

/// It has the floating IP, and its link's index hides it from the rig's count of holders.
fn add_stranger(family: Family) -> (Namespace, String) {
    let stranger = Namespace::new();
    stranger.plug_in(STRANGER, 0);
    stranger.ip("link add name own link eth0 index 7 address 02:00:00:00:5a:5a up type macvlan");
    stranger.inside(|| std::fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1").unwrap());
    stranger.ip(&format!("address add {}", family.address_arguments(FLOATING, "own")));
    (stranger, format!("{OUTSIDE}, with the MAC address 02:00:00:00:5a:5a, answers for the floating IP"))
}

fn expect_named_until_it_goes(cluster: &Cluster, stranger: &Namespace, warning: &str) {
    let master = cluster[0].await_status("a leader", |status| status.holder.is_some()).holder.unwrap();
    let status = cluster[master].await_status("a warning", |status| !status.warnings.is_empty());
    assert!(status.warnings.len() == 1 && status.warnings[0].starts_with(warning), "{:?}", status.warnings);
    for host in [master, cluster.others(master)[0]] {
        cluster[host].await_status("the warning", |theirs| theirs.warnings == status.warnings);
        assert_eq!(cluster[host].await_ctl("doctor", 1, warning).matches(OUTSIDE).count(), 1);
    }
    stranger.ip("link del own");
    cluster[master].await_status("no warning", |status| status.warnings.is_empty());
    cluster[master].await_log_once(warning);
    cluster[master].await_log("02:00:00:00:5a:5a no longer answers");
}

fn a_stranger_that_was_there_first_is_named(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster.set("URAFT_HELPER", "none")[0].write_config();
    cluster[0].expect_ctl("doctor", 0, NO_STRANGER);
    let (stranger, warning) = add_stranger(Family::V4);
    cluster[0].expect_ctl("doctor", 1, &format!("PROBLEM  {warning}"));
    cluster.start();
    expect_named_until_it_goes(&cluster, &stranger, &warning);
}

fn a_stranger_that_comes_later_is_named_in_ipv6(server: Server) {
    let mut cluster = Cluster::of_family(3, server, Family::V6);
    cluster.set("URAFT_HELPER", "none").start();
    wait_until("a holder", || !cluster.record().holding.is_empty());
    let (stranger, warning) = add_stranger(Family::V6);
    expect_named_until_it_goes(&cluster, &stranger, &warning);
}

fn a_master_that_hides_its_other_addresses_is_no_stranger(server: Server) {
    let mut cluster = Cluster::with_two_networks(3, server, Family::V4);
    for host in &cluster.hosts {
        host.net.inside(|| std::fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1").unwrap());
    }
    let old = cluster.boot();
    cluster[old].expect_ctl("switchover", 0, "");
    let master = cluster.await_settled();
    cluster[old].expect_ctl("doctor", 0, NO_STRANGER);
    cluster[old].end_daemon(Signal::SIGTERM);
    cluster[old].expect_ctl("doctor", 0, NO_STRANGER);
    assert!(cluster.hosts.iter().all(|host| !host.log().contains(OUTSIDE)));
    let _stranger = add_stranger(Family::V4);
    let found = cluster[old].await_ctl("doctor", 1, "only one is the master's");
    assert!(found.contains("02:00:00:00:5a:5a") && found.contains(&lan::hardware_address(master, 0)), "{found}");
}

fn upstreams_master_is_no_stranger(server: Server) {
    let mut cluster = Cluster::with_two_networks(3, server, Family::V4);
    cluster.tolerates_overlap = true;
    for host in &mut cluster.hosts[..2] {
        host.start_server();
        upstream::start_daemon(host);
    }
    cluster.await_master();
    cluster[2].write_config();
    assert!(cluster[2].ctl("doctor").1.contains(NO_STRANGER));
    cluster[2].boot();
    cluster[2].await_status("the leader", |status| status.leader.is_some());
    // Longer than it takes to find a stranger or a lack of answers, and to believe it.
    pause(5000);
    assert!(cluster[2].ctl("doctor").1.contains(NO_STRANGER));
    assert!(!cluster[2].log().contains(OUTSIDE) && !cluster[2].log().contains("no answers"));
}

fn entry_names(mac: &str) -> bool {
    lan::ip("neighbour show 192.0.2.100").contains(mac)
}

fn a_new_mac_address_is_announced_at_once(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let mac = "02:00:00:00:aa:aa";
    let rule = format!("arp operation request arp saddr ip 192.0.2.100 arp saddr ether {mac} counter");
    let script = format!("table bridge count {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}");
    run(std::process::Command::new("nft").arg(script));
    let count = || {
        let listing = run(std::process::Command::new("nft").arg("list ruleset"));
        listing.split_once("packets ").unwrap().1.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    // The quick ones after the promotion are over by then.
    pause(3500);
    let changed = std::time::Instant::now();
    cluster[master].net.ip(&format!("link set eth0 address {mac}"));
    // Six of the periodic ones would take at least 20 s.
    wait_until("announcements", || count() >= 6);
    assert!(changed.elapsed().as_secs() < 20 && entry_names(mac));
}

fn a_router_that_heeds_only_replies_learns_the_new_master(server: Server) {
    let (cluster, old) = Cluster::running(server);
    // Nothing here uses the entry, so only an announcement can change it.
    lan::ip(&format!("neighbour replace 192.0.2.100 dev br0 lladdr {} nud stale", lan::hardware_address(old, 0)));
    lan::drop_matching(&["arp operation request arp saddr ip 192.0.2.100".to_owned()]);
    cluster[old].expect_ctl("switchover", 0, "");
    wait_until("a new holder", || cluster.record().gains.len() == 2);
    wait_until("an announcement", || entry_names(&lan::hardware_address(cluster.record().gains[1], 0)));
}

/// A tap can be given InfiniBand's type, but not its addresses. Unit tests have the packets for a real one.
fn a_link_that_cannot_be_announced_on_is_reported(server: Server) {
    let mut cluster = Cluster::new(1, server);
    let _tap = cluster[0].net.inside(|| {
        let tap = File::options().read(true).write(true).open("/dev/net/tun").unwrap();
        let mut request = [0u8; size_of::<libc::ifreq>()];
        request[..3].copy_from_slice(b"ib0");
        request[libc::IFNAMSIZ..][..2].copy_from_slice(&(libc::IFF_TAP as u16).to_ne_bytes());
        // SAFETY: the first call gets a buffer of the size that it expects, and the second a plain integer.
        unsafe {
            assert_eq!(libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()), 0);
            assert_eq!(libc::ioctl(tap.as_raw_fd(), libc::TUNSETLINK, libc::c_ulong::from(libc::ARPHRD_INFINIBAND)), 0);
        }
        tap
    });
    cluster[0].net.ip("link set ib0 up");
    cluster.set("URAFT_FLOATING_IFACE", "ib0").set("URAFT_FLOATING_NETMASK", 32).start();
    cluster[0].await_log("cannot announce the floating IP: ib0 has neither an Ethernet nor an InfiniBand address");
    cluster[0].await_ctl("doctor", 0, "192.0.2.100 cannot be announced");
}

fn doctor_notices_the_wrong_subnet(server: Server) {
    let mut cluster = Cluster::with_two_networks(1, server, Family::V4);
    for (ip, interface, status, text) in [
        (
            "192.0.2.100",
            "eth1",
            1,
            "PROBLEM  192.0.2.100 is set to go on eth1, which has 198.51.100.1/24, but it is in the subnet of eth0",
        ),
        ("203.0.113.100", "eth0", 0, "warning  203.0.113.100 is outside the subnet of eth0, which has 192.0.2.1/24"),
        ("192.0.2.100", "eth0:1", 0, ""),
        ("192.0.2.100", "lo", 0, ""),
    ] {
        cluster[0]
            .set("URAFT_HELPER", "none")
            .set("URAFT_FLOATING_IP", ip)
            .set("URAFT_FLOATING_IFACE", interface)
            .write_config();
        assert_eq!(cluster[0].expect_ctl("doctor", status, text).contains("subnet"), !text.is_empty());
    }
}
