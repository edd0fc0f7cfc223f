//! Clients wait while a master may be cut off or has ids to skip, and never for longer.

use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::filesystem::Filesystem;
use crate::rig::mount::Mount;
use crate::rig::work::Work;
use crate::rig::{lan, pause, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::time::Duration;

crate::tests! {
    a_master_that_hears_no_majority_holds_its_clients_until_it_does: Real + "nft" + "/dev/fuse",
    a_mount_that_needs_a_new_session_gets_no_error_from_a_hold: Real + "nft" + "/dev/fuse" + "SaunaFS",
    clients_are_held_in_ipv6_too: StandIn + "nft",
    the_hold_ends_with_a_killed_daemon: StandIn + "nft",
    the_hold_of_a_frozen_daemon_keeps_nobody_from_the_next_master: StandIn + "nft",
    a_failed_recovery_lets_clients_in_and_is_tried_again: StandIn,
    a_recovery_that_hangs_lets_clients_in: StandIn,
    a_helper_without_the_verb_holds_nobody_up: StandIn,
    a_recovery_that_cannot_skip_chunk_ids_does_the_rest_and_fails: StandIn,
    the_death_of_the_server_is_not_called_a_failed_recovery: Real + "nft" + "/dev/fuse",
}

const REPLY_TIME: Duration = Duration::from_millis(300);

/// Its master keeps the address for 8 s without a majority, and holds its clients after a fifth of that.
fn patient(mut cluster: Cluster) -> (Cluster, usize) {
    cluster.set("ELECTION_TIMEOUT_MIN", 8000).set("ELECTION_TIMEOUT_MAX", 8200);
    let master = cluster.boot();
    (cluster, master)
}

fn cut_off_and_await_the_hold(cluster: &Cluster, master: usize) {
    lan::drop_matching(&[format!("{} udp dport 9427", lan::to(master))]);
    wait_until("the hold", || cluster[master].net.holds_clients());
    assert_eq!((cluster.ask_master(REPLY_TIME), cluster.record().holding), (None, vec![master]));
}

fn a_master_that_hears_no_majority_holds_its_clients_until_it_does(server: Server) {
    let (cluster, master) = patient(Cluster::new(3, server));
    let client = Client::start(&cluster, Duration::ZERO);
    cut_off_and_await_the_hold(&cluster, master);
    let acknowledged = client.writes();
    pause(500);
    // The reply to a request from before the hold may still be on its way.
    assert!(client.writes() <= acknowledged + 1);

    lan::drop_matching(&[]);
    client.await_progress();
    assert_eq!((client.errors(), cluster.record().gains), (vec![], vec![master]));
    assert_eq!(client.stop(), 0);
}

/// A mount gives its registration a second. If the next one is refused, it fails every call until it tries again.
fn a_mount_that_needs_a_new_session_gets_no_error_from_a_hold(server: Server) {
    let slow_skip = r#"recover) until [ "$3" = - ] || [ -e ../go-on ]; do sleep 0.1; done ;;"#;
    let mut cluster = Cluster::with_helper(3, server, slow_skip);
    let old = cluster.set("URAFT_SESSION_REFRESH", 0).boot();
    let mount = Mount::new(&cluster);
    let client = Client::on(&mount, Work::MakeFolders, Duration::from_millis(10));
    cluster[old].power_off();
    wait_until("the mount to lose its connection", || mount.log().contains("disconnected"));
    pause(1200);
    fs::write(cluster[old].folder.join("../go-on"), "").unwrap();
    client.await_progress();
    let log = mount.log();
    assert_eq!(["register error", "Bad session id"].map(|text| log.matches(text).count()), [0, 1], "{log}");
    // A folder whose parent was lost may still be in the kernel's cache.
    assert!(!client.errors().iter().any(|error| error.contains("Input/output")), "{:?}", client.errors());
}

fn clients_are_held_in_ipv6_too(server: Server) {
    let (cluster, master) = patient(Cluster::with_defaults(3, server, lan::Family::V6));
    cut_off_and_await_the_hold(&cluster, master);
    lan::drop_matching(&[]);
    assert_eq!(cluster.await_master(), master);
}

fn the_hold_ends_with_a_killed_daemon(server: Server) {
    let (mut cluster, master) = patient(Cluster::new(3, server));
    cut_off_and_await_the_hold(&cluster, master);
    cluster[master].end_daemon(Signal::SIGKILL);
    wait_until("the hold to end", || !cluster[master].net.holds_clients());
}

fn the_hold_of_a_frozen_daemon_keeps_nobody_from_the_next_master(server: Server) {
    let (cluster, old) = patient(Cluster::new(3, server));
    cut_off_and_await_the_hold(&cluster, old);
    cluster[old].signal_daemon(Signal::SIGSTOP);
    lan::drop_matching(&[]);
    cluster.await_other_master(old);
    assert!(cluster[old].net.holds_clients());
    assert!(cluster[old].net.inside(|| cluster.ask_master(Duration::from_secs(30))).is_some());
    cluster[old].signal_daemon(Signal::SIGCONT);
    wait_until("the hold to end", || !cluster[old].net.holds_clients());
}

/// Returns the new master, whose helper has run `shell` in the place of a recovery with ids to skip.
fn lose_a_master(server: Server, shell: &str) -> (Cluster, usize) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        host.use_helper(&format!("recover) if [ \"$3\" != - ] && [ ! -e mended ]; then {shell}; fi ;;"));
    }
    let old = cluster.boot();
    cluster[old].power_off();
    let new = cluster.await_other_master(old);
    cluster[new].await_log("clients wait until the ids");
    (cluster, new)
}

fn a_failed_recovery_lets_clients_in_and_is_tried_again(server: Server) {
    let (cluster, master) = lose_a_master(server, "echo 'no room' >&2; exit 1");
    cluster[master].await_log("recover: no room");
    cluster.await_settled();
    cluster[master].expect_ctl("check", 1, "the recovery after the failover has failed");
    fs::write(cluster[master].folder.join("mended"), "").unwrap();
    cluster[master].await_log("skipped 10000 inode numbers");
    cluster[master].await_status("the recovery to end", |status| status.recovery.is_none());
}

fn a_recovery_that_hangs_lets_clients_in(server: Server) {
    let (cluster, master) = lose_a_master(server, "sleep 600");
    cluster[master].await_log("recover failed: it has said nothing for 10 s");
    wait_until("the verb to die", || cluster[master].processes_named("sleep").is_empty());
}

fn a_helper_without_the_verb_holds_nobody_up(server: Server) {
    let (cluster, master) = lose_a_master(server, "exit 2");
    cluster[master].await_status("the recovery to end", |status| status.recovery.is_none());
    assert!(!cluster[master].log().contains("recover failed"));
}

fn a_recovery_that_cannot_skip_chunk_ids_does_the_rest_and_fails(server: Server) {
    // The note says that two tries have not ended.
    let (cluster, master) = lose_a_master(server, "printf '\\n\\n' >run/announcing-chunks");
    cluster[master].await_log("recover failed");
    let log = cluster[master].log();
    assert!(log.contains("chunk ids are not skipped") && log.contains("skipped 1"), "{log}");
}

/// The verb learns of it first, since it is at work for as long as the chunkserver is away.
fn the_death_of_the_server_is_not_called_a_failed_recovery(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver_on(filesystem.master);
    filesystem.await_chunkservers_known();
    let old = filesystem.lose_master();
    filesystem.bring_back(old);
    let master = filesystem.master;
    filesystem.cluster[master].await_log("a chunkserver is away");
    filesystem.cluster[master].await_ctl("check", 0, "OK");
    filesystem.cluster[master].signal_daemon(Signal::SIGSTOP);
    filesystem.cluster[master].signal_server(Signal::SIGKILL);
    pause(200);
    filesystem.cluster[master].signal_daemon(Signal::SIGCONT);
    filesystem.cluster.await_other_master(master);
    assert!(!filesystem.cluster[master].log().contains("recover failed"));
}
