//! Changing the members of a running cluster.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{pause, sandbox};
use nix::sys::signal::Signal;

crate::tests! {
    three_grow_to_five_replace_one_and_shrink_under_a_client: Both,
    stale_files_change_nothing_and_edited_ones_do: StandIn,
    the_list_keeps_its_names_and_a_reload_takes_it: StandIn,
    harmful_changes_are_refused: StandIn,
    the_floating_ip_cannot_become_a_member: StandIn,
    a_change_needs_a_majority_of_disks: StandIn,
    a_survivor_carries_on_by_force: StandIn,
    new_nodes_that_list_each_other_do_not_elect: StandIn,
}

fn list(hosts: &[usize]) -> Vec<String> {
    hosts.iter().map(|host| format!("192.0.2.{}", host + 1)).collect()
}

fn boot_with(host: &mut Host, listed: &[usize]) {
    host.listed = list(listed);
    host.boot();
}

#[track_caller]
fn await_members(host: &Host, wanted: &[usize]) {
    host.await_status("the member list", |status| {
        status.member_nodes().iter().map(|node| node.address.unwrap().ip().to_string()).eq(list(wanted))
    });
}

fn three_grow_to_five_replace_one_and_shrink_under_a_client(server: Server) {
    let mut cluster = Cluster::first_three_of(6, server);
    cluster[1].expect_ctl("switchover 0", 0, "host0 is");
    cluster.await_settled();
    let client = Client::start(&cluster, GENTLY);
    let await_service = |cluster: &Cluster| {
        cluster.await_settled();
        client.await_progress();
    };
    let gains = cluster.record().gains;
    boot_with(&mut cluster[3], &[0, 1, 2, 3]);
    boot_with(&mut cluster[4], &[0, 1, 2, 4]);
    cluster[3].await_reason("has yet to be added");
    cluster[1].expect_ctl("members add 192.0.2.4", 0, "Members: 4");
    cluster[1].await_ctl("members", 0, "# id 3, host3");
    await_members(&cluster[3], &[0, 1, 2, 3]);
    cluster[3].expect_ctl("members set 0 1 2 3 192.0.2.5", 0, "Members: 5, stored by the cluster");
    await_service(&cluster);
    cluster[1].power_off();
    cluster[2].await_status("an absence", |status| !status.nodes[1].reachable);
    boot_with(&mut cluster[5], &[0, 1, 2, 3, 4, 5]);
    cluster[2].expect_ctl("members set host0 192.0.2.6 host2 host3 host4", 0, "Step 2 of 2: removing 192.0.2.2:9427");
    await_members(&cluster[4], &[0, 5, 2, 3, 4]);
    await_service(&cluster);
    cluster[1].power_on();
    cluster[1].await_log("this node has been removed");
    cluster[1].await_reason("not a member");
    assert_eq!(cluster.record().gains, gains);
    let printed = cluster[0].expect_ctl("members set host2 host3 host5", 0, "falls from 2 to 1");
    assert!(printed.contains("Asking host0 to hand over"), "{printed}");
    await_service(&cluster);
    assert_eq!(client.stop(), 0);
    let master = cluster.await_master();
    let id = cluster[master].status().unwrap().id;
    assert!(cluster[master].status_port().starts_with(&format!("SERVER ID {id}\n")));
    assert!([2, 3, 5].iter().all(|&host| cluster[host].status_port().contains(&format!("leader_id={id}\n"))));
    cluster[master].power_off();
    assert!([2, 3, 5].contains(&cluster.await_other_master(master)));
}

fn stale_files_change_nothing_and_edited_ones_do(server: Server) {
    let mut cluster = Cluster::first_three_of(5, server);
    boot_with(&mut cluster[3], &[0, 1, 2, 3]);
    cluster[0].expect_ctl("members add 192.0.2.4", 0, "Done");
    for host in &mut cluster.hosts[..4] {
        host.power_off();
    }
    for host in &cluster.hosts[..4] {
        host.plug();
    }
    for host in &mut cluster.hosts[..4] {
        host.boot();
    }
    cluster.await_settled();
    // Longer than a leader takes to act on edited files.
    pause(2000);
    await_members(&cluster[0], &[0, 1, 2, 3]);
    cluster[0].await_ctl("status", 0, "differs from the stored one; the stored list is in force");
    boot_with(&mut cluster[4], &[0, 1, 2, 3, 4]);
    for id in 0..4 {
        cluster[id].listed = list(&[0, 1, 2, 3, 4]);
        cluster[id].restart_daemon();
        cluster[id].await_status("a leader", |status| status.holder.is_some());
        cluster.await_settled();
    }
    await_members(&cluster[0], &[0, 1, 2, 3, 4]);
    assert!(cluster[0].status().unwrap().warnings.is_empty());
}

fn the_list_keeps_its_names_and_a_reload_takes_it(server: Server) {
    let mut cluster = Cluster::new(4, server);
    let names = ["ash", "birch", "cedar", "damson elector"];
    for host in &mut cluster.hosts {
        sandbox::define_name(names[host.id].trim_end_matches(" elector"), host.ip);
        host.settings.remove("URAFT_NODE_NAME");
        host.listed = names[..if host.id == 3 { 4 } else { 3 }].iter().map(ToString::to_string).collect();
        host.set("URAFT_ID", host.id).boot();
    }
    cluster[0].await_ctl("members add damson", 0, "URAFT_NODE_ADDRESS = damson elector  # id 3");
    cluster[0].await_ctl("members remove birch", 0, "Done");
    await_members(&cluster[2], &[0, 3, 2]);
    cluster[2].await_ctl(
        "members",
        0,
        "= ash  # id 0, ash\nURAFT_NODE_ADDRESS = damson:9427 elector  # id 1, damson\n",
    );
    let printed = cluster[2].ctl_json("members", 0);
    let entries =
        printed["members"].as_array().unwrap().iter().map(|member| member["entry"].as_str().unwrap().to_owned());
    let entries: Vec<_> = entries.collect();
    cluster[0].await_status("a master", |status| status.holder.is_some());
    cluster.expect_no_failover(|cluster| {
        // No other list is taken.
        cluster[0].listed = list(&[0, 2, 3]);
        cluster[3].listed = [&entries[..], &["birch".to_owned()]].concat();
        for id in [0, 3] {
            cluster[id].reload();
            cluster[id].await_ctl("status", 0, "URAFT_NODE_ADDRESS has changed, but keeps its old value");
        }
        for (place, id) in [0, 3, 2].into_iter().enumerate() {
            cluster[id].listed = entries.clone();
            cluster[id].set("URAFT_ID", place).reload();
            let status = cluster[id].await_status("no warning", |status| status.warnings.is_empty());
            assert_eq!(status.id, place);
        }
    });
}

fn harmful_changes_are_refused(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts[1..] {
        host.set("URAFT_ELECTOR_MODE", 1);
    }
    cluster.boot();
    cluster.expect_no_failover(|cluster| {
        cluster[1].expect_ctl("members remove host0", 1, "the last metadata node");
        cluster[1].expect_ctl("members add 192.0.2.9", 1, "192.0.2.9:9427 does not answer");
        cluster[1].expect_ctl("members set --force 0 1", 1, "nothing needs forcing");
        cluster[2].end_daemon(Signal::SIGTERM);
        cluster[0].await_status("an absence", |status| !status.nodes[2].reachable);
        cluster[0].expect_ctl("members remove host1", 1, "would lose the quorum");
        await_members(&cluster[0], &[0, 1, 2]);
    });
}

fn the_floating_ip_cannot_become_a_member(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let host = &cluster[master];
    let floating = &host.settings["URAFT_FLOATING_IP"];
    for change in [format!("add {floating}"), format!("add {floating}:9500"), format!("set 0 1 {floating}")] {
        let output = host.expect_ctl(&format!("members {change}"), 1, &format!("{floating} is the floating IP"));
        assert!(!output.contains("Step 1"), "{output}");
    }
    await_members(host, &[0, 1, 2]);
}

fn a_change_needs_a_majority_of_disks(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &cluster.hosts[1..] {
        sandbox::mount_tmpfs(&host.folder.join("state"), "size=4k");
        std::fs::write(host.folder.join("state/filler"), [0; 4096]).unwrap();
    }
    let master = cluster.boot();
    let follower = cluster.others(master)[0];
    cluster[master].expect_ctl(&format!("members remove {follower}"), 1, "no majority could write its state file");
    await_members(&cluster[master], &[0, 1, 2]);
}

fn a_survivor_carries_on_by_force(server: Server) {
    let mut cluster = Cluster::first_three_of(3, server);
    for host in &mut cluster.hosts[..2] {
        host.power_off();
    }
    cluster[2].await_status("isolation", |status| status.leader.is_none() && status.members_in_reach() == 1);
    cluster[2].expect_ctl("members remove 0", 1, "quorum");
    cluster[2].expect_ctl("members set --force host2 host1", 1, "does not answer");
    cluster[2].expect_ctl("members set --force host2", 0, "host0 is abandoned");
    assert_eq!(cluster.await_master(), 2);
    cluster[2].restart_daemon();
    assert_eq!(cluster.await_settled(), 2);
    cluster[0].power_on();
    cluster[0].await_reason("not a member");
    cluster[2].expect_ctl("members add 192.0.2.1", 0, "Members: 2");
}

fn new_nodes_that_list_each_other_do_not_elect(server: Server) {
    let mut cluster = Cluster::new(3, server);
    boot_with(&mut cluster.set("URAFT_STARTUP_WAIT", 0)[0], &[0]);
    cluster.await_master();
    Client::start(&cluster, GENTLY).stop();
    for host in &mut cluster.hosts[1..] {
        host.boot();
    }
    for host in &cluster.hosts[1..] {
        host.await_reason("follows a master that it has not heard from");
    }
    // Longer than an election.
    pause(3000);
    cluster[0].expect_ctl("members set 0 192.0.2.2 192.0.2.3", 0, "Members: 3");
    assert_eq!(cluster.record().gains, [0]);
}
