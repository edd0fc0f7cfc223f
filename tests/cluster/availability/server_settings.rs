//! A shadow counts as ready only if its server would serve the master's clients.

use crate::rig::by_hand::by_hand;
use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::{Host, NO_WATCH, PASSWORD};
use crate::rig::mount::Mount;
use crate::rig::server_settings::turn_on_tls;
use crate::rig::watch::Watch;
use crate::rig::{pause, wait_until};
use nix::sys::signal::Signal;
use std::fs;

crate::tests! {
    a_shadow_with_another_cluster_id_is_named_and_passed_over: Real + "SaunaFS 5",
    a_node_that_had_to_lead_with_other_settings_gives_way: Real,
    each_setting_that_turns_clients_away_is_named: Real + "openssl" + "SaunaFS 5",
    exports_are_judged_by_the_masters_mounts: Real + "/dev/fuse",
    exports_that_refuse_a_mount_are_no_standard_though_most_have_them: Real + "/dev/fuse",
    a_password_that_would_fail_is_told_beforehand: Real,
    only_the_meaning_counts_and_a_lesser_difference_is_a_warning: Real,
    an_edit_under_way_moves_nothing: Real + "SaunaFS 5",
    no_password_goes_into_what_watch_tells: Real,
    settings_that_are_not_told_are_unknown_and_block_nothing: StandIn,
}

const ALL_WELL: &str = "with 2 nodes ready to take over |";
const OURS: &str = "CLUSTER_ID = ours";
const REFUSES: &str = "its exports would turn away some of the master's clients";
const OWN_HOST: &str = "127.0.0.1 / rw,maproot=0";

fn reload(host: &Host) {
    host.signal_server(Signal::SIGHUP);
}

fn apply(host: &Host, lines: &str) {
    host.configure_server(lines);
    reload(host);
}

fn write(host: &Host, file: &str, text: &str) {
    fs::write(host.folder.join(file), format!("{text}\n")).unwrap();
}

/// Only that shadow is not ready, for this reason.
#[track_caller]
fn await_fault(cluster: &Cluster, master: usize, shadow: usize, why: &str) {
    let line = cluster[master].await_ctl("check", 1, &format!("host{shadow} is degraded: {why}"));
    assert!(line.contains("with 1 node ready to take over"), "{line}");
}

fn boot_with_last_as_shadow(cluster: &mut Cluster) -> usize {
    cluster[2].set("URAFT_PRIORITY", 1);
    if cluster.boot() == 2 {
        cluster[2].expect_ctl("switchover", 0, "is master");
    }
    cluster.await_settled()
}

/// The node that lacks the id would be preferred.
fn with_odd_one_out(server: Server) -> (Cluster, usize, Chunkserver) {
    let mut cluster = Cluster::new(3, server);
    cluster.hosts.iter().for_each(|host| host.configure_server(OURS));
    let master = boot_with_last_as_shadow(&mut cluster);
    cluster[2].write_master_config(PASSWORD);
    cluster[2].set("URAFT_PRIORITY", 200).reload();
    reload(&cluster[2]);
    let chunkserver = Chunkserver::add(&cluster, &format!("{OURS}\n{QUICK_RECONNECTION}"));
    await_fault(&cluster, master, 2, "its settings differ from the master's in CLUSTER_ID");
    (cluster, master, chunkserver)
}

fn a_shadow_with_another_cluster_id_is_named_and_passed_over(server: Server) {
    let (cluster, first, chunkserver) = with_odd_one_out(server);
    for host in &cluster.hosts {
        host.await_ctl("status", 0, "Degraded: host2: its settings differ from the master's in CLUSTER_ID");
    }
    cluster[2].expect_ctl("doctor", 1, "CLUSTER_ID");
    cluster[first].expect_ctl("switchover 2", 1, "the successor is degraded");
    cluster[first].signal_server(Signal::SIGKILL);
    let second = cluster.await_other_master(first);
    assert_eq!(second, 1 - first);
    chunkserver.await_listed(&cluster);
    cluster.await_settled();

    cluster[2].configure_server(OURS);
    await_fault(
        &cluster,
        second,
        2,
        "its settings differ from the master's in CLUSTER_ID, and a reload is due for its new CLUSTER_ID",
    );
    reload(&cluster[2]);
    cluster[second].await_ctl("check", 0, ALL_WELL);
    cluster[second].expect_ctl("switchover 2", 0, "is master");
    chunkserver.await_listed(&cluster);
}

fn a_node_that_had_to_lead_with_other_settings_gives_way(server: Server) {
    let (cluster, first, chunkserver) = with_odd_one_out(server);
    let other = 1 - first;
    cluster[first].expect_ctl(&format!("drain {other}"), 0, "");
    cluster[first].signal_server(Signal::SIGKILL);
    assert_eq!(cluster.await_other_master(first), 2);
    assert_eq!(cluster.await_other_master(2), first);
    chunkserver.await_listed(&cluster);
}

fn each_setting_that_turns_clients_away_is_named(server: Server) {
    let mut cluster = Cluster::new(3, server);
    turn_on_tls(&cluster);
    let master = cluster.boot();
    let shadow = cluster.others(master)[0];
    let host = &cluster[shadow];
    let sound = host.read("sfsmaster.cfg");
    let without_tls = sound.lines().filter(|line| !line.starts_with("TLS_")).collect::<Vec<_>>().join("\n");
    for (text, name) in [
        (without_tls, "TLS_CERT_FILE"),
        (format!("{sound}MATOCS_LISTEN_PORT = 9520"), "MATOCS_LISTEN_PORT"),
        (format!("{sound}TLS_KEY_FILE = /nowhere"), "TLS_CERT_FILE/TLS_KEY_FILE"),
        (
            format!("{sound}MATOML_LISTEN_PORT = 9519\nMATOCS_LISTEN_HOST = {}", host.ip),
            "MATOCS_LISTEN_HOST, MATOML_LISTEN_PORT",
        ),
    ] {
        write(host, "sfsmaster.cfg", &text);
        reload(host);
        await_fault(&cluster, master, shadow, &format!("its settings differ from the master's in {name}"));
    }
}

fn exports_are_judged_by_the_masters_mounts(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = boot_with_last_as_shadow(&mut cluster);
    write(&cluster[2], "exports.cfg", &format!("{OWN_HOST}\n198.51.100.0/24 / rw,alldirs,maproot=0"));
    reload(&cluster[2]);
    await_fault(&cluster, master, 2, REFUSES);

    // It admits the floating IP, which stands for the clients only while there are none.
    write(&cluster[2], "exports.cfg", &format!("{OWN_HOST}\n{} / rw,alldirs,maproot=0", cluster.floating));
    let lesser = "with 2 nodes ready to take over; node 2 (host2): its settings differ from the master's in exports";
    cluster[master].await_ctl("check", 1, lesser);
    let _mount = Mount::new(&cluster);
    await_fault(&cluster, master, 2, REFUSES);

    // The shadow is never reloaded here, and still has the first file.
    write(&cluster[2], "exports.cfg", &format!("{OWN_HOST}\n192.0.2.0/24 / rw,alldirs,maproot=0"));
    cluster[master].await_ctl("check", 1, lesser);
    cluster[master].expect_ctl("switchover 2", 0, "is master");
    Mount::new(&cluster).run(|root| fs::create_dir(root.join("admitted")).unwrap());
}

fn exports_that_refuse_a_mount_are_no_standard_though_most_have_them(server: Server) {
    let (cluster, first) = Cluster::running(server);
    let _mount = Mount::new(&cluster);
    for shadow in cluster.others(first) {
        write(&cluster[shadow], "exports.cfg", OWN_HOST);
        reload(&cluster[shadow]);
        cluster[first].await_ctl("status", 0, &format!("host{shadow}: {REFUSES}"));
    }
    let [second, third] = cluster.others(first)[..] else { unreachable!() };
    cluster[first].expect_ctl(&format!("drain {third}"), 0, "");
    cluster[first].signal_server(Signal::SIGKILL);
    assert_eq!(cluster.await_other_master(first), second);
    assert_eq!(cluster.await_other_master(second), first);
    Mount::new(&cluster).run(|root| fs::create_dir(root.join("admitted")).unwrap());
}

fn a_password_that_would_fail_is_told_beforehand(server: Server) {
    const FAILS: &str = "its ADMIN_PASSWORD is not set, or is not the one in force";
    let (mut cluster, master) = Cluster::running(server);
    let shadow = cluster.others(master)[0];
    cluster.expect_no_failover(|cluster| {
        cluster[shadow].write_master_config("");
        await_fault(cluster, master, shadow, FAILS);
        cluster[shadow].write_master_config(PASSWORD);
        cluster[master].await_ctl("check", 0, ALL_WELL);
        cluster[shadow].write_master_config("its-own");
        await_fault(cluster, master, shadow, FAILS);
        reload(&cluster[shadow]);
        cluster[master].await_ctl("check", 0, ALL_WELL);
        cluster[master].write_master_config("not-reloaded");
        cluster[shadow].await_ctl(
            "check",
            1,
            &format!("2 nodes ready to take over; node {master} (host{master}): {FAILS}"),
        );
    });
}

fn only_the_meaning_counts_and_a_lesser_difference_is_a_warning(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &cluster.hosts {
        let folder = host.folder.display();
        host.configure_server(&format!("CUSTOM_GOALS_FILENAME = {folder}/goals\nTOPOLOGY_FILENAME = {folder}/racks"));
        write(host, "goals", "7 fast : ssd _");
        write(host, "racks", "192.0.2.0/24 1");
    }
    let odd = &cluster[2];
    odd.configure_server("CLUSTER_ID=default\nMATOCL_LISTEN_PORT = 9421\nMATOCS_LISTEN_HOST = 0.0.0.0\nBACK_LOGS = 9");
    write(odd, "exports.cfg", "# All.\n0.0.0.0/0\t/  maproot=root,readwrite,alldirs");
    write(odd, "goals", "2 2 : _ _\n7 fast : $std { _ ssd } # One is enough.");
    write(odd, "racks", "192.0.2.128/25 1\n192.0.2.0-192.0.2.127 1");
    let master = cluster.boot();
    cluster[master].await_status("all settings", |status| status.nodes.iter().all(|node| node.settings_known));
    cluster[master].await_ctl("check", 0, ALL_WELL);

    let shadow = cluster.others(master)[0];
    write(&cluster[shadow], "goals", "7 fast : _ _");
    write(&cluster[shadow], "racks", "192.0.2.0/25 1");
    let warning = format!("node {shadow} (host{shadow}): its settings differ from the master's in goals, topology");
    cluster[master].await_ctl("check", 1, &format!("with 2 nodes ready to take over; {warning}"));
    cluster[master].expect_ctl("doctor", 0, &warning);
}

fn an_edit_under_way_moves_nothing(server: Server) {
    /// Longer than any defect takes to count.
    const TIME_TO_MOVE: u64 = 3500;
    let (mut cluster, master) = Cluster::running(server);
    let [one, other] = cluster.others(master)[..] else { unreachable!() };
    cluster.expect_no_failover(|cluster| {
        // Until it is reloaded, the master serves with what it had.
        cluster[master].configure_server(OURS);
        let warning = format!("node {master} (host{master}): a reload is due for its new CLUSTER_ID");
        cluster[one].await_ctl("check", 1, &format!("with 2 nodes ready to take over; {warning}"));
        reload(&cluster[master]);
        cluster[master].await_ctl("check", 2, "no node could take over");
        pause(TIME_TO_MOVE);
        apply(&cluster[one], OURS);
        await_fault(cluster, master, other, "its settings differ from the master's in CLUSTER_ID");
        apply(&cluster[other], OURS);
        cluster[master].await_ctl("check", 0, ALL_WELL);
    });
}

fn no_password_goes_into_what_watch_tells(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    let [one, other] = ["one", "other"].map(|secret| {
        host.write_master_config(secret);
        write(host, "exports.cfg", &format!("* / rw,password={secret},{secret}"));
        reload(host);
        wait_until("the reload", || host.ctl("doctor").1.contains("accepts the admin password"));
        Watch::start(host).await_line("settings ")
    });
    assert!(one.contains(" exports=") && !one.contains("unapplied"), "{one}");
    assert_eq!(one, other);
}

fn settings_that_are_not_told_are_unknown_and_block_nothing(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[2].use_helper(NO_WATCH);
    cluster[2].configure_server(OURS);
    let master = cluster.boot();
    cluster[master].await_ctl("status", 0, "Settings:       unknown on host2\n");
    cluster[master].await_ctl("check", 0, ALL_WELL);
}
