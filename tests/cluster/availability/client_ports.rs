//! A server that runs and keeps up, on a network that works, and that still could not serve clients.

use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::filesystem::Filesystem;
use crate::rig::history::history;
use crate::rig::lan::Family;
use crate::rig::{lan, pause, run, slow, wait_for, wait_until};
use nix::sys::signal::Signal;
use std::process::Command;

crate::tests! {
    a_master_that_no_chunkserver_finds_goes_back: Real + "nft",
    the_history_has_the_time_until_the_chunkservers_were_back: Real + "nft",
    a_shadow_behind_a_firewall_is_not_ready_and_as_master_moves_on: Real + "nft",
    a_switchover_to_a_node_that_drops_the_floating_ips_port_fails_and_is_undone: Real + "nft",
    a_master_that_is_out_of_descriptors_hands_over_and_loses_nothing: Real + "prlimit",
    a_master_that_has_no_descriptor_for_a_new_log_dumps_its_changes: Real + "prlimit",
    a_master_whose_switch_port_drops_jumbo_frames_moves: Real + "nft",
    of_two_servers_the_one_behind_a_firewall_gives_way: Real + "nft",
    a_master_stays_when_it_is_busy_or_one_asker_is_at_fault_or_nobody_is_better_off: Real + "nft" + "strace",
    a_floating_ip_whose_port_is_closed_to_all_members_moves_nothing: StandIn + "nft",
    a_node_that_cannot_announce_the_address_is_degraded: StandIn + "setpriv",
}

const PORT_CLOSED: &str = "the other nodes get no answer from its client port";
/// Longer than it takes to find a closed port and to believe it.
const VERDICT_MS: u64 = 6000;

fn firewall(host: usize) -> String {
    format!("{} tcp dport 9421", lan::to(host))
}

/// Also waits until the history says that clients were admitted.
fn last_change(cluster: &Cluster, master: usize) -> serde_json::Value {
    let is_complete =
        |change: &serde_json::Value| change["to"] == format!("host{master}") && change["admitted_ms"].is_u64();
    wait_for("the time until clients were admitted", || history(&cluster[master]).pop().filter(is_complete))
}

fn a_master_that_no_chunkserver_finds_goes_back(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let (cluster, old, new) = (&filesystem.cluster, filesystem.master, filesystem.a_shadow());
    cluster[new].await_status("the chunkserver", |status| status.admission.is_some_and(|it| it.chunkservers == 1));
    lan::drop_matching(&[format!("{} tcp dport 9420", lan::to(new))]);
    cluster[old].expect_ctl(&format!("switchover {new}"), 1, "no chunkserver has connected since its promotion");
    assert_eq!(cluster.await_other_master(new), old);
    last_change(cluster, old);
    assert!(cluster[old].status().unwrap().admission.is_some_and(|it| it.chunkservers == 1));
    let changes = history(&cluster[old]);
    assert!(changes[changes.len() - 2]["admitted_ms"].is_null(), "{changes:?}");
}

fn the_history_has_the_time_until_the_chunkservers_were_back(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let (cluster, old, new) = (&filesystem.cluster, filesystem.master, filesystem.a_shadow());
    cluster[new].await_status("the chunkserver", |status| status.admission.is_some_and(|it| it.chunkservers == 1));
    lan::drop_matching(&[format!("{} tcp dport 9420", lan::to(new))]);
    let mut switchover = cluster[old].tool("leil-uraftctl", &format!("switchover {new}")).spawn().unwrap();
    assert_eq!(cluster.await_other_master(old), new);
    pause(2000);
    assert!(switchover.try_wait().unwrap().is_none());
    lan::drop_matching(&[]);
    assert!(switchover.wait().unwrap().success());
    let change = last_change(cluster, new);
    assert!(change["admitted_ms"].as_u64().unwrap() >= change["outage_ms"].as_u64().unwrap() + 2000, "{change}");
}

fn a_shadow_behind_a_firewall_is_not_ready_and_as_master_moves_on(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200);
    assert_eq!(cluster.boot(), 0);
    lan::drop_matching(&[firewall(1)]);
    let said = cluster[0].await_ctl("check", 1, &format!("host1 is degraded: {PORT_CLOSED}"));
    assert!(said.contains("with 1 node ready to take over"), "{said}");
    cluster[0].expect_ctl("switchover 1", 1, "would come straight back");

    // It is the only node that may take over.
    cluster[0].expect_ctl("drain 2", 0, "");
    cluster[0].power_off();
    wait_until("its promotion", || cluster.record().holding == [1]);
    cluster[2].await_ctl("check", 2, &format!("host1 is degraded: {PORT_CLOSED}"));
    cluster[1].expect_ctl("undrain 2", 0, "");
    assert_eq!(cluster.await_other_master(1), 2);
}

/// Nothing shows this beforehand.
fn a_switchover_to_a_node_that_drops_the_floating_ips_port_fails_and_is_undone(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let new = cluster.others(old)[0];
    cluster[old].await_status("an answer at the floating IP", |status| status.awaits.is_none());
    pause(2000);
    lan::drop_matching(&[format!("{} ip daddr {}", firewall(new), cluster.floating)]);
    cluster[old].expect_ctl(&format!("switchover {new}"), 1, PORT_CLOSED);
    let next = cluster.await_other_master(new);
    assert_eq!(last_change(&cluster, next)["lost_changes"], 0);
}

fn a_master_that_is_out_of_descriptors_hands_over_and_loses_nothing(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let client = Client::busy(&cluster);
    client.await_progress();
    run(Command::new("prlimit").arg("--nofile=20").arg(format!("--pid={}", cluster[old].server_pid().unwrap())));
    let _idle = [(); 20].map(|()| std::net::TcpStream::connect((cluster.floating, 9419)).unwrap());
    cluster[old].await_log(PORT_CLOSED);
    cluster.await_other_master(old);
    client.await_progress();
    assert_eq!(client.stop(), 0);
}

fn a_master_that_has_no_descriptor_for_a_new_log_dumps_its_changes(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let client = Client::busy(&cluster);
    client.await_progress();
    run(Command::new("prlimit").arg("--nofile=20").arg(format!("--pid={}", cluster[old].server_pid().unwrap())));
    let _idle = [(); 20].map(|()| std::net::TcpStream::connect((cluster.floating, 9419)).unwrap());
    // As after a rotation, the files get no more changes.
    let log = cluster[old].data("changelog.sfs");
    std::fs::copy(&log, log.with_added_extension("1")).unwrap();
    std::fs::remove_file(log).unwrap();
    cluster.await_other_master(old);
    cluster[old].await_log("stopping it with a dump");
    client.await_progress();
    assert_eq!(client.stop(), 0);
}

/// Only in one direction, so that the request passes and the answer doesn't.
fn a_master_whose_switch_port_drops_jumbo_frames_moves(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &cluster.hosts {
        host.net.ip("link set eth0 mtu 9000");
        lan::ip(&format!("link set port{}-0 mtu 9000", host.id));
    }
    let old = cluster.boot();
    let direction = if crate::rig::upstream::release().starts_with('5') { lan::from(old) } else { lan::to(old) };
    lan::drop_matching(&[format!("{direction} ip length > 1500")]);
    cluster[old].await_log(PORT_CLOSED);
    cluster.await_other_master(old);
}

/// The elector is not on the clients' network.
fn of_two_servers_the_one_behind_a_firewall_gives_way(server: Server) {
    let mut cluster = Cluster::with_two_networks(3, server, Family::V4);
    cluster[2].set("URAFT_ELECTOR_MODE", 1).net.ip("link del eth0");
    let old = cluster.boot();
    lan::drop_matching(&[firewall(old)]);
    let new = cluster.await_other_master(old);
    assert_eq!(last_change(&cluster, new)["lost_changes"], 0);
    cluster[2].await_ctl("check", 2, &format!("host{old} is degraded: {PORT_CLOSED}"));
}

fn a_master_stays_when_it_is_busy_or_one_asker_is_at_fault_or_nobody_is_better_off(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let odd = cluster.others(master)[0];
    cluster.expect_no_failover(|cluster| {
        lan::drop_matching(&[format!("{} tcp dport 9421", lan::from(odd))]);
        pause(VERDICT_MS);
        cluster[master].signal_server(Signal::SIGSTOP);
        pause(VERDICT_MS);
        cluster[master].signal_server(Signal::SIGCONT);
        lan::drop_matching(&[]);
        let busy = slow::turns(&cluster[master]);
        pause(2 * VERDICT_MS);
        drop(busy);
        assert!(cluster.hosts.iter().all(|host| !host.log().contains(PORT_CLOSED)));
        lan::drop_matching(&[0, 1, 2].map(firewall));
        cluster.hosts.iter().for_each(|host| host.await_log(PORT_CLOSED));
        cluster[master].await_ctl("check", 1, "with 2 nodes ready to take over");
        pause(2000);
    });
}

fn a_floating_ip_whose_port_is_closed_to_all_members_moves_nothing(server: Server) {
    let mut cluster = Cluster::new(3, server);
    lan::drop_matching(
        &[0, 1, 2].map(|host| format!("{} ip daddr {} tcp dport 9421", lan::from(host), cluster.floating)),
    );
    let master = cluster.boot();
    cluster.expect_no_failover(|_| pause(VERDICT_MS + 1000));
    cluster[master].expect_ctl("switchover", 0, "Clients are admitted");
}

fn a_node_that_cannot_announce_the_address_is_degraded(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200).start_server();
    cluster[0].start_daemon_without("-net_raw");
    cluster[1].boot();
    cluster[2].boot();
    let master = wait_for("another master", || cluster.settled().filter(|&master| master != 0));
    cluster[master].await_ctl("check", 1, "host0 is degraded: it lacks CAP_NET_RAW");
}
