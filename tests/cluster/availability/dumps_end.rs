//! No dump keeps a server from starting or stopping for ever, and none that hangs costs the copy on disk.

use crate::rig::by_hand::{
    await_following, by_hand, close_connections, helper, kill_server, spawn_helper, version, write,
};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::dumps::{await_no_dump, dumper, freeze_a_dump, start_dump};
use crate::rig::host::Host;
use crate::rig::server_settings::turn_on_metrics;
use crate::rig::watch::Watch;
use crate::rig::{await_exit, metadata, wait_until};
use nix::sys::signal::{Signal, kill};
use std::fs;
use std::time::{Duration, Instant};

crate::tests! {
    a_cluster_with_the_servers_metrics_starts_cold_and_keeps_its_dumps: Real + "SaunaFS 5",
    every_stop_ends_though_a_dump_hangs: Real + "ss" + "SaunaFS 5",
    dumps_that_hang_halfway_cost_no_change: Real,
    a_slow_dump_is_not_cut_short: Real + "strace",
}

#[track_caller]
fn finish(host: &Host, verb: &str) {
    let mut helper = spawn_helper(host, verb);
    assert!(await_exit(&mut helper).success());
}

fn a_cluster_with_the_servers_metrics_starts_cold_and_keeps_its_dumps(server: Server) {
    let mut cluster = Cluster::new(3, server);
    turn_on_metrics(&cluster);
    let master = cluster.boot();
    let shadow = cluster.others(master)[0];
    cluster[master].await_log("the server's dumps fail");
    // That is more dumps than the server loads logs.
    for _ in 0..4 {
        write(&cluster);
        let reached = version(&cluster[master]);
        await_following(&cluster[shadow], &cluster[master]);
        for host in [master, shadow] {
            start_dump(&cluster[host]);
        }
        for host in [master, shadow] {
            wait_until("the dump to be in place", || metadata::dumped_version(&cluster[host]) >= Some(reached));
        }
    }
    assert!(cluster[shadow].log().contains("ENABLE_PROMETHEUS is known to cause this"));
    assert_eq!(cluster.await_settled(), master);
    let warning = format!("(host{master}): the server's metadata dumps hang");
    cluster[shadow].await_ctl("status", 0, &warning);
    cluster[shadow].await_ctl("check", 1, &warning);
}

fn every_stop_ends_though_a_dump_hangs(server: Server) {
    let cluster = Cluster::new(2, server);
    turn_on_metrics(&cluster);
    let host = &cluster[0];
    host.write_config();
    finish(host, "promote");
    cluster[1].start_server();
    for (crashes, verb) in [(false, "quick-stop"), (false, "stop-leil-ha-master"), (false, "demote"), (true, "demote")]
    {
        await_following(&cluster[1], host);
        write(&cluster);
        let reached = version(host);
        let stuck = dumper(host).expect("the child of the promotion's dump");
        if crashes {
            kill_server(host);
        } else if verb == "demote" {
            close_connections(&cluster);
        }
        finish(host, verb);
        assert!(!host.processes_named("sfsmaster").contains(&stuck));
        finish(host, "promote");
        assert!(version(host) >= reached);
    }
}

/// A server whose dump takes long enough to be caught halfway, and has none under way.
fn large_master(server: Server) -> Cluster {
    let cluster = by_hand(1, server, |cluster| metadata::install(cluster.set("URAFT_HANG_TIMEOUT", 2000), 500_000));
    await_no_dump(&cluster[0]);
    cluster
}

fn dumps_that_hang_halfway_cost_no_change(server: Server) {
    let cluster = large_master(server);
    let host = &cluster[0];
    let mut watch = Watch::start(host);
    let dumped = metadata::dumped_version(host);
    for _ in 0..3 {
        write(&cluster);
        freeze_a_dump(host);
        wait_until("the child to be ended", || dumper(host).is_none());
    }
    assert_eq!(metadata::dumped_version(host), dumped);
    watch.await_words("disk=dumps-fail");
    let reached = version(host);
    kill_server(host);
    helper(host, "promote");
    assert!(version(host) >= reached);

    await_no_dump(host);
    freeze_a_dump(host);
    watch.await_words("role=master");
    watch.await_words("disk=dumps-fail");
    start_dump(host);
    wait_until("a good dump to end the warning", || !watch.ask().contains("dumps-fail"));
}

fn a_slow_dump_is_not_cut_short(server: Server) {
    let cluster = large_master(server);
    let host = &cluster[0];
    let _watch = Watch::start(host);
    write(&cluster);
    let reached = version(host);
    let child = freeze_a_dump(host);
    // In all, these pauses are longer than a dump may rest.
    let options = format!("-qq -o /dev/null -e trace=write -e inject=write:delay_exit=3500ms:when=1..4 -p {child}");
    let mut tracer = host.command("strace").args(options.split(' ')).spawn().unwrap();
    let traced = format!("TracerPid:\t{}\n", tracer.id());
    wait_until("strace", || fs::read_to_string(format!("/proc/{child}/status")).unwrap().contains(&traced));
    let resumed = Instant::now();
    kill(child, Signal::SIGCONT).unwrap();
    wait_until("the dump", || metadata::dumped_version(host) >= Some(reached));
    assert!(resumed.elapsed() >= Duration::from_secs(14), "the dump was not slowed down");
    await_exit(&mut tracer);
    assert!(!host.log().contains("dumps fail"));
}
