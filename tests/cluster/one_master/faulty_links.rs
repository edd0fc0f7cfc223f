//! Links, names and the address itself.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::{lan, pause, sandbox, wait_until};
use nix::sys::signal::Signal;
use std::path::Path;

crate::tests! {
    blocked_udp_is_told_from_a_dead_daemon: StandIn + "nft",
    a_removed_address_returns_ten_times_with_no_election: StandIn,
    the_master_is_killed_while_its_address_is_restored: StandIn,
    a_member_behind_a_lossy_link_does_not_unseat_the_leader: StandIn + "nft",
    all_links_are_cut_for_ten_seconds: Both,
    leadership_leaves_a_dead_floating_link: StandIn,
    a_late_address_and_a_late_name_are_picked_up: StandIn,
    a_node_whose_name_leads_to_loopback_says_so_and_joins_once_that_is_mended: StandIn,
    later_announcements_correct_the_neighbours: StandIn + "nft",
    staggered_timeouts_still_give_one_master: StandIn,
}

const REMOVE: &str = "address del 192.0.2.100/24 dev eth0";

fn a_removed_address_returns_ten_times_with_no_election(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let term = cluster[master].status().unwrap().term;
    for round in 1..=10 {
        cluster[master].net.ip(REMOVE);
        wait_until("the address", || cluster.record().gains.len() > round);
    }
    assert_eq!((cluster.record().gains, cluster[master].status().unwrap().term), (vec![master; 11], term));
}

fn the_master_is_killed_while_its_address_is_restored(server: Server) {
    let mut cluster = Cluster::with_helper(3, server, "assign-ip) echo $$ >pid; mv pid restoring; sleep 2 ;;");
    let old = cluster.boot();
    // The guard's renewal of the address may put it back unasked.
    wait_until("assign-ip", || {
        cluster[old].net.ip("address flush to 192.0.2.100");
        cluster[old].folder.join("restoring").exists()
    });
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    let verb = Path::new("/proc").join(cluster[old].read("restoring").trim());
    wait_until("the verb to end", || !verb.exists());
    assert_eq!(cluster.record().holding, [new]);
}

fn a_member_behind_a_lossy_link_does_not_unseat_the_leader(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let far = cluster.others(master)[0];
    cluster.expect_no_failover(|cluster| {
        for _ in 0..2 {
            lan::drop_matching(&[lan::from(far), lan::to(far)].map(|port| format!("{port} {}", lan::at_random(40))));
            pause(1500);
            cluster[far].unplug();
            cluster[far].await_status("isolation", |status| status.leader.is_none());
            pause(1000);
            cluster[far].plug();
            cluster[far].await_status("the leader", |status| status.leader.is_some());
        }
    });
}

fn all_links_are_cut_for_ten_seconds(server: Server) {
    let (cluster, _) = Cluster::running(server);
    for host in &cluster.hosts {
        host.unplug();
    }
    cluster.await_no_holder();
    pause(10_000);
    assert_eq!(cluster.record().gains.len(), 1);
    for host in &cluster.hosts {
        host.plug();
    }
    cluster.await_settled();
    assert_eq!(cluster.record().holding.len(), 1);
}

fn leadership_leaves_a_dead_floating_link(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &cluster.hosts {
        host.net.plug_in(host.id, 1);
    }
    let old = cluster.set("URAFT_FLOATING_IFACE", "eth1").set("URAFT_FLOATING_NETMASK", 32).boot();
    lan::ip(&format!("link set port{old}-1 down"));
    cluster.await_other_master(old);
    cluster[old].await_reason("its interface eth1, which the floating IP goes on, is down");
    cluster[old].await_log("its interface eth1, which the floating IP goes on, is down");
    cluster[old].net.ip("link del eth1");
    cluster[old].await_ctl("status", 0, &format!("Unfit: host{old}: it has no interface eth1"));
}

fn blocked_udp_is_told_from_a_dead_daemon(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    assert!(cluster.hosts.iter().all(|host| !host.log().contains("cannot use the floating IP")));
    let [blocked, dead] = cluster.others(master)[..] else { unreachable!() };
    lan::drop_matching(&[format!("{} udp dport 9427", lan::to(blocked))]);
    cluster[blocked].await_log("a firewall blocks UDP port 9427");
    cluster[dead].end_daemon(nix::sys::signal::Signal::SIGTERM);
    cluster[blocked].await_status("silence", |status| status.members_in_reach() == 1);
    let found = cluster[blocked].ctl("doctor").1;
    for (host, cause) in
        [(master, "its daemon runs, since it answers on TCP 9428; open UDP port 9427"), (dead, "its host is up")]
    {
        assert!(found.contains(&format!("(host{host}) is unreachable: {cause}")), "{found}");
    }
}

fn a_late_address_and_a_late_name_are_picked_up(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        host.listed[2] = "late.test".to_owned();
        std::fs::write(host.data("metadata.sfs"), "5").unwrap();
    }
    cluster[1].net.ip("address del 192.0.2.2/24 dev eth0");
    cluster.set("URAFT_STARTUP_WAIT", 500).start();
    cluster[0].await_log("late.test does not resolve");
    cluster[1].await_log("waiting for it");
    cluster[2].await_reason("own address");
    cluster[1].net.ip("address add 192.0.2.2/24 dev eth0");
    let master = cluster.await_master();
    cluster[master].expect_ctl("members set 0 1", 1, "does not resolve");
    cluster.expect_no_failover(|cluster| {
        sandbox::define_name("late.test", cluster[2].ip);
        cluster[master].await_status("the late node", |status| status.members_in_reach() == 3);
    });
}

fn a_node_whose_name_leads_to_loopback_says_so_and_joins_once_that_is_mended(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        host.listed[2] = "cedar.test".to_owned();
    }
    sandbox::define_name("cedar.test", [127, 0, 1, 1].into());
    cluster[2].boot();
    let cause = "cedar.test resolves to 127.0.1.1, which other hosts cannot reach";
    cluster[2].await_log(cause);
    cluster[2].expect_ctl("setup --dry-run", 1, cause);
    sandbox::define_name("cedar.test", cluster[2].ip);
    cluster[0].boot();
    cluster[2].await_status("another member", |status| status.members_in_reach() == 2);
}

fn later_announcements_correct_the_neighbours(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let entry_names = |host| lan::ip("neighbour show 192.0.2.100").contains(&lan::hardware_address(host, 0));
    // Nothing here uses the entry, so only an announcement can change it.
    lan::drop_matching(&["arp saddr ip 192.0.2.100".to_owned()]);
    cluster[old].signal_server(Signal::SIGKILL);
    wait_until("a failover", || cluster.record().gains.len() == 2);
    let new = cluster.record().gains[1];
    // The quick announcements after a promotion are over by then.
    pause(2000);
    lan::drop_matching(&[]);
    for _ in 0..2 {
        // Point the entry at the former holder, as a late ARP reply from it would.
        lan::ip(&format!("neighbour replace 192.0.2.100 dev br0 lladdr {} nud stale", lan::hardware_address(old, 0)));
        wait_until("an announcement", || entry_names(new));
    }
}

fn staggered_timeouts_still_give_one_master(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for (host, timeout) in cluster.hosts.iter_mut().zip([5000, 1500, 1000]) {
        host.set("ELECTION_TIMEOUT_MIN", timeout).set("ELECTION_TIMEOUT_MAX", timeout + 200);
    }
    cluster.boot();
    cluster[1].expect_ctl("switchover 0", 0, "host0 is");
    cluster.await_settled();
    cluster[0].unplug();
    cluster.await_other_master(0);
    cluster[1].await_log("has ELECTION_TIMEOUT_MIN = 5000, and this node has 1500");
}
