//! A clients' network that fails while the heartbeats go on.
//!
//! Here `eth0` carries only the clients and the shadows, so unplugging a host leaves its heartbeats alone.

use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::lan::{CLIENT, Family};
use crate::rig::{lan, pause};
use leil_uraft::node::Defect;
use nix::sys::signal::Signal;
use std::net::TcpStream;

crate::tests! {
    the_master_leaves_a_dead_client_network: Both,
    a_router_breaks_the_tie_between_two_after_a_one_way_failure: Both + "nft",
    a_client_breaks_the_tie_between_two_in_ipv6: StandIn,
    a_node_that_starts_with_its_client_network_dead_is_degraded: StandIn,
    a_secondary_address_on_an_alias_of_a_stacked_link_with_no_address_is_watched: StandIn,
    loss_a_stall_and_a_restart_degrade_nobody: StandIn + "nft",
    a_failure_of_the_whole_client_network_moves_nothing: StandIn + "nft",
    two_that_cannot_ask_each_other_degrade_nobody: StandIn + "nft",
    a_member_on_another_segment_is_not_degraded: StandIn,
    a_member_whose_daemon_has_stopped_breaks_the_tie_between_two: StandIn,
}

const DEGRADED: &str = "degraded: it gets no answers on the floating IP's interface";
/// Longer than it takes to find a loss and to believe it.
const VERDICT_MS: u64 = 4000;
/// A hello, a round of questions and its answers.
const MEETING_MS: u64 = 2500;

/// The elector is not on the clients' network.
fn two_and_an_elector(server: Server, family: Family) -> Cluster {
    let mut cluster = Cluster::with_two_networks(3, server, family);
    cluster[2].set("URAFT_ELECTOR_MODE", 1).net.ip("link del eth0");
    cluster
}

fn add_router(cluster: &Cluster, hosts: &[usize]) {
    for &host in hosts {
        cluster[host].net.ip(&format!("route add default via {}", Family::V4.ip(CLIENT)));
    }
}

fn boot_and_meet(cluster: &mut Cluster) -> usize {
    let master = cluster.boot();
    pause(MEETING_MS);
    master
}

#[track_caller]
fn expect_degraded(cluster: &Cluster, expected: &[usize]) {
    expected.iter().for_each(|&host| cluster[host].await_log(DEGRADED));
    let found = cluster.hosts.iter().filter(|host| host.log().contains(DEGRADED)).map(|host| host.id);
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

#[track_caller]
fn await_degraded(cluster: &Cluster, observer: usize, node: usize) {
    cluster[observer].await_status("the cause", |status| {
        status.nodes[node].degraded.iter().any(|degradation| degradation.check == Defect::ClientNetwork)
    });
}

fn the_master_leaves_a_dead_client_network(server: Server) {
    let mut cluster = Cluster::with_two_networks(3, server, Family::V4);
    let old = boot_and_meet(&mut cluster);
    let client = Client::busy(&cluster);
    cluster[old].unplug();
    let new = cluster.await_other_master(old);
    client.await_progress();
    println!("the client stalled for {:?}", client.take_longest_stall());
    await_degraded(&cluster, new, old);
    cluster[new].await_ctl("status", 0, "cut off from the clients' network");
    cluster[old].plug();
    assert_eq!(cluster.await_settled(), new);
    println!("writes lost: {}", client.stop());
    expect_degraded(&cluster, &[old]);
}

fn a_router_breaks_the_tie_between_two_after_a_one_way_failure(server: Server) {
    let mut cluster = two_and_an_elector(server, Family::V4);
    add_router(&cluster, &[0, 1]);
    let old = boot_and_meet(&mut cluster);
    let client = Client::busy(&cluster);
    lan::drop_matching(&[lan::from(old)]);
    cluster.await_other_master(old);
    client.await_progress();
    println!("the client stalled for {:?}", client.take_longest_stall());
    println!("writes lost: {}", client.stop());
    expect_degraded(&cluster, &[old]);
    // Not even for the moment in which nobody has the floating IP, when it would be elected again.
    assert!(!cluster[old].log().contains("no longer alone in being cut off"));
}

/// The shadow's host has never heard from that client.
fn a_client_breaks_the_tie_between_two_in_ipv6(server: Server) {
    let mut cluster = two_and_an_elector(server, Family::V6);
    let old = cluster.boot();
    let _client = TcpStream::connect((cluster.floating, 9421)).unwrap();
    pause(MEETING_MS);
    cluster[old].unplug();
    cluster.await_other_master(old);
    expect_degraded(&cluster, &[old]);
}

fn a_node_that_starts_with_its_client_network_dead_is_degraded(server: Server) {
    let mut cluster = two_and_an_elector(server, Family::V4);
    add_router(&cluster, &[0, 1]);
    cluster[0].set("URAFT_PRIORITY", 200).unplug();
    cluster.set("URAFT_HELPER", "none").start();
    await_degraded(&cluster, 1, 0);
    cluster[1].await_status("its own promotion", |status| status.holder == Some(1));
    expect_degraded(&cluster, &[0]);
}

/// The first address shares the heartbeats' link. A macvlan stands for any link on top of another, such as a VLAN.
fn a_secondary_address_on_an_alias_of_a_stacked_link_with_no_address_is_watched(server: Server) {
    let mut cluster = Cluster::new(3, server);
    lan::ip("link add br1 up type bridge");
    for host in &cluster.hosts {
        host.net.plug_in(host.id, 1);
        lan::ip(&format!("link set port{}-1 master br1", host.id));
        host.net.ip("link add name upper link eth1 up type macvlan");
    }
    cluster.set("URAFT_FLOATING_IP_SECONDARY", "198.51.100.100").set("URAFT_FLOATING_NETMASK_SECONDARY", 32);
    cluster.set("URAFT_FLOATING_IFACE_SECONDARY", "upper:1");
    let old = boot_and_meet(&mut cluster);
    for host in &cluster.hosts {
        assert_eq!(host.net.ip("-4 neighbour show dev upper"), "", "a probe has left a trace");
    }
    lan::ip(&format!("link set port{old}-1 nomaster"));
    cluster.await_other_master(old);
    expect_degraded(&cluster, &[old]);
}

fn loss_a_stall_and_a_restart_degrade_nobody(server: Server) {
    let mut cluster = Cluster::with_two_networks(3, server, Family::V4);
    let master = boot_and_meet(&mut cluster);
    let [stalled, restarted] = cluster.others(master)[..] else { unreachable!() };
    cluster.expect_no_failover(|cluster| {
        lan::drop_matching(&[0, 1, 2].map(|host| format!("{} {}", lan::from(host), lan::at_random(20))));
        cluster[stalled].signal_daemon(Signal::SIGSTOP);
        pause(VERDICT_MS);
        cluster[stalled].signal_daemon(Signal::SIGCONT);
        cluster[master].await_status("its return", |status| status.members_in_reach() == 3);
        cluster[restarted].restart_daemon();
        pause(VERDICT_MS);
    });
    expect_degraded(&cluster, &[]);
}

fn a_failure_of_the_whole_client_network_moves_nothing(server: Server) {
    let mut cluster = Cluster::with_two_networks(3, server, Family::V4);
    add_router(&cluster, &[0, 1, 2]);
    boot_and_meet(&mut cluster);
    cluster.expect_no_failover(|_| {
        lan::drop_matching(&[0, 1, 2].map(lan::from));
        pause(VERDICT_MS + 500);
        lan::drop_matching(&[]);
        pause(VERDICT_MS);
    });
    expect_degraded(&cluster, &[]);
}

/// As on a switch that isolates its ports from each other, and not from the router.
fn two_that_cannot_ask_each_other_degrade_nobody(server: Server) {
    let mut cluster = two_and_an_elector(server, Family::V4);
    add_router(&cluster, &[0, 1]);
    lan::drop_matching(&[(0, 1), (1, 0)].map(|(from, to)| format!("{} {}", lan::from(from), lan::to(to))));
    cluster.set("URAFT_HELPER", "none").start();
    cluster[0].await_status("a leader", |status| status.holder.is_some());
    pause(MEETING_MS + VERDICT_MS);
    assert_eq!(cluster.record().gains.len(), 1);
    expect_degraded(&cluster, &[]);
}

/// Node 2 has a router to itself, and node 3 puts the floating IP on `lo`.
fn a_member_on_another_segment_is_not_degraded(server: Server) {
    let mut cluster = Cluster::with_two_networks(4, server, Family::V4);
    lan::ip("link add br2 up type bridge");
    lan::ip("link set port2-0 master br2");
    lan::ip("address add 203.0.113.200/24 dev br2");
    cluster[2].net.ip("address flush dev eth0");
    cluster[2].net.ip("address add 203.0.113.3/24 dev eth0");
    cluster[2].net.ip("route add default via 203.0.113.200");
    cluster[3].set("URAFT_FLOATING_IFACE", "lo");
    cluster.set("URAFT_FLOATING_NETMASK", 32).set("URAFT_HELPER", "none").start();
    cluster[2].await_status("a leader", |status| status.holder.is_some());
    pause(MEETING_MS + VERDICT_MS);
    assert_eq!(cluster.record().gains.len(), 1);
    expect_degraded(&cluster, &[]);
}

/// Its kernel still answers.
fn a_member_whose_daemon_has_stopped_breaks_the_tie_between_two(server: Server) {
    let mut cluster = Cluster::with_two_networks(4, server, Family::V4);
    cluster[3].set("URAFT_ELECTOR_MODE", 1).net.ip("link del eth0");
    cluster[2].set("URAFT_PRIORITY", 1);
    let old = boot_and_meet(&mut cluster);
    assert_ne!(old, 2);
    cluster[2].end_daemon(Signal::SIGTERM);
    cluster[old].unplug();
    assert_eq!(cluster.await_other_master(old), 1 - old);
    expect_degraded(&cluster, &[old]);
}
