//! Electing, failing over and handing over.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::lan::Family;
use crate::rig::{lan, sandbox, wait_until};
use leil_uraft::node::ServerState;
use nix::sys::signal::Signal;
use std::time::Duration;

crate::tests! {
    four_masters_are_killed_in_turn_under_a_client: Both,
    a_stopped_leader_hands_over_without_loss: Both,
    a_vanished_host_is_replaced_and_rejoins: Both,
    an_elector_makes_the_majority_and_calls_no_helper: Both,
    a_leader_that_returns_within_its_grace_keeps_its_shadows: Both,
    one_node_leads_alone: Both,
    fifteen_nodes_survive_seven_failures: StandIn,
    ipv6_works: StandIn,
    two_addresses_move_with_names_and_aliases: StandIn,
}

/// Each killed master leaves a lock file and half a dump, which would keep it from starting again.
fn four_masters_are_killed_in_turn_under_a_client(server: Server) {
    let (cluster, mut master) = Cluster::running(server);
    let client = Client::start(&cluster, GENTLY);
    for _ in 0..4 {
        std::fs::write(cluster[master].data("metadata.sfs.tmp"), "half a dump").unwrap();
        cluster[master].signal_server(Signal::SIGKILL);
        let old = master;
        master = cluster.await_other_master(old);
        client.await_progress();
        assert_eq!(cluster.await_settled(), master);
        assert_eq!(cluster[old].await_server().state, ServerState::Shadow);
    }
    assert_eq!(cluster.record().gains.len(), 5);
    cluster[master].await_ctl("status", 0, "because the master's server died");
}

fn a_stopped_leader_hands_over_without_loss(server: Server) {
    let (mut cluster, mut master) = Cluster::running(server);
    let client = Client::start(&cluster, Duration::ZERO);
    for _ in 0..3 {
        assert!(cluster[master].end_daemon(Signal::SIGTERM).success());
        assert!(!cluster.record().holding.contains(&master));
        assert_ne!(cluster[master].await_server().state, ServerState::Master);
        let old = master;
        let shadow = cluster[master].server_pid();
        client.await_progress();
        cluster[old].start_daemon();
        master = cluster.await_settled();
        assert_eq!(cluster[old].server_pid(), shadow, "the shadow was restarted a second time");
    }
    assert_eq!((client.stop(), cluster.record().gains.len()), (0, 4));
    let follower = cluster.others(master)[0];
    let shadow = cluster[follower].server_pid();
    cluster.expect_no_failover(|cluster| assert!(cluster[follower].end_daemon(Signal::SIGINT).success()));
    assert_eq!(cluster[follower].server_pid(), shadow);
}

fn a_vanished_host_is_replaced_and_rejoins(server: Server) {
    let (mut cluster, old) = Cluster::running(server);
    let client = Client::start(&cluster, GENTLY);
    cluster[old].power_off();
    cluster.await_other_master(old);
    client.await_progress();
    cluster.expect_no_failover(|cluster| {
        cluster[old].power_on();
        cluster.await_settled();
    });
}

fn an_elector_makes_the_majority_and_calls_no_helper(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_ELECTOR_MODE", 1).use_helper("*) touch called ;;");
    let master = cluster.boot();
    cluster[master].power_off();
    assert_eq!(cluster.await_other_master(master), 3 - master);
    assert!(cluster[0].status_port().contains("blocked_promote=1\n"));
    assert!(!cluster[0].folder.join("called").exists());
}

fn a_leader_that_returns_within_its_grace_keeps_its_shadows(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("QUORUM_LOSS_GRACE_HEARTBEATS", 3000).boot();
    let client = Client::start(&cluster, GENTLY);
    let process = cluster[master].server_pid();
    // One at a time on the way back, so that the two cannot elect each other.
    let [first, second] = cluster.others(master)[..] else { unreachable!() };
    for host in [first, second] {
        cluster[host].unplug();
    }
    cluster.await_no_holder();
    cluster[first].plug();
    assert_eq!(cluster.await_master(), master);
    cluster[second].plug();
    client.await_progress();
    let version = cluster[master].await_server().version;
    wait_until("the shadows", || cluster.hosts.iter().all(|host| host.await_server().version >= version));
    assert_eq!((cluster[master].server_pid(), client.stop()), (process, 0));
}

fn one_node_leads_alone(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster.boot();
    cluster[0].signal_server(Signal::SIGKILL);
    wait_until("a second promotion", || cluster.record().gains == [0, 0] && cluster.master().is_some());
}

fn fifteen_nodes_survive_seven_failures(server: Server) {
    let mut cluster = Cluster::new(15, server);
    let mut master = cluster.boot();
    for _ in 0..7 {
        cluster[master].power_off();
        cluster.await_other_master(master);
        master = cluster.await_settled();
    }
    cluster[master].power_off();
    cluster.hosts.iter().find(|host| host.daemon.is_some()).unwrap().await_reason("7 of 15 nodes in contact, 8 needed");
    assert!(cluster.record().holding.is_empty());
}

fn ipv6_works(server: Server) {
    let mut cluster = Cluster::of_family(3, server, Family::V6);
    let master = cluster.boot();
    assert!(cluster[master].status_port().contains("president=1\n"));
    cluster[master].signal_server(Signal::SIGKILL);
    let master = cluster.await_other_master(master);
    let neighbour = lan::ip(&format!("neighbour show {}", cluster.floating));
    assert!(neighbour.contains(&lan::hardware_address(master, 0)), "{neighbour}");
}

fn two_addresses_move_with_names_and_aliases(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        sandbox::define_name(&format!("node{}.test", host.id), host.ip);
        host.listed = (0..3).map(|id| format!("node{id}.test:9500")).collect();
    }
    cluster.set("URAFT_FLOATING_IP", "floating.test").set("URAFT_FLOATING_NETMASK", "255.255.255.0");
    cluster.set("URAFT_FLOATING_IFACE", "eth0:0").set("URAFT_FLOATING_IP_SECONDARY", "198.51.100.7");
    let old = cluster.set("URAFT_FLOATING_NETMASK_SECONDARY", 32).set("URAFT_FLOATING_IFACE_SECONDARY", "lo").boot();
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    cluster.await_settled();
    let [before, after] = [old, new].map(|host| cluster[host].net.ip("-4 address"));
    assert!(
        after.contains("192.0.2.100/24") && after.contains("eth0:0") && after.contains("198.51.100.7/32"),
        "{after}"
    );
    assert!(!before.contains("192.0.2.100") && !before.contains("198.51.100.7"), "{before}");
}
