//! The metadata server and its files.

use crate::rig::by_hand::{helper, kill_server};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::mount::Mount;
use crate::rig::{data_disk, lan, metadata, pause, run, slow, wait_for, wait_until};
use nix::sys::signal::Signal;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

crate::tests! {
    a_server_that_is_dead_at_the_start_is_started_with_back_off: Real,
    a_wrong_password_lets_another_node_take_over: Real,
    a_stale_shadow_is_refused_until_the_loss_is_accepted: Real + "nft",
    the_freshest_wins_a_cold_start_despite_a_slow_disk: Real + "strace",
    fresh_installs_do_not_outvote_the_node_with_the_data: Real,
    fresh_installs_wait_for_a_damaged_copy_during_a_cold_start: Real,
    fresh_installs_wait_for_a_copy_of_which_only_an_old_dump_is_left: Real,
    fresh_installs_wait_for_a_copy_that_its_daemon_may_not_read: Real + "setpriv",
    fresh_installs_wait_for_a_node_whose_server_does_not_start: Real,
    a_server_with_nothing_to_load_is_not_elected: Real,
    a_loading_shadow_is_neither_restarted_nor_elected: Real + "strace",
    a_shadow_whose_download_was_cut_off_is_restarted_after_a_pause: Real + "nft" + "ss",
    a_shadow_that_could_not_write_its_download_is_restarted_once_there_is_room: Real,
    the_daemon_restarts_after_a_query_and_beside_its_server: Both,
    a_cluster_shut_down_in_order_starts_clean: Real,
    a_cluster_shut_down_at_once_starts_clean: Real,
    a_cluster_that_lost_power_keeps_its_changes: Real,
    a_master_that_dies_between_the_renames_of_a_dump_starts_again: Real + "strace" + "/dev/fuse",
    only_a_whole_draft_takes_the_place_of_missing_metadata: StandIn,
}

const STALLED_DOWNLOAD: &str = "running demote: the server has nothing loaded, and its download has not advanced";

/// For longer than the 75 s after which it would be restarted.
fn expect_empty_shadow_to_be_left(host: &Host) {
    let stuck = host.server_pid();
    pause(85_000);
    assert_eq!((host.server_pid(), host.await_server().version), (stuck, 0));
}

/// Host 0 is master. Host 2 has a small disk of its own.
fn with_metadata_of_many_blocks(server: Server) -> Cluster {
    let mut cluster = Cluster::new(3, server);
    metadata::install(&cluster, 200_000);
    data_disk::limit(&cluster[2], 100);
    cluster[0].set("URAFT_PRIORITY", 200);
    assert_eq!(cluster.boot(), 0);
    cluster
}

fn a_shadow_whose_download_was_cut_off_is_restarted_after_a_pause(server: Server) {
    let cluster = with_metadata_of_many_blocks(server);
    // It would try again by itself if no change had reached it during the download, or if it saw a gap in the changes.
    let client = Client::start(&cluster, Duration::ZERO);
    kill_server(&cluster[2]);
    let replication = format!("{} tcp sport 9419", lan::to(2));
    lan::drop_matching(&[format!("{replication} limit rate over 1 mbytes/second")]);
    wait_until("the download", || cluster[2].data("metadata.sfs.tmp").exists());
    let logged = || cluster[2].read("data/changelog.sfs").len();
    let before = logged();
    wait_until("a change", || logged() > before);
    lan::drop_matching(&[replication]);
    client.stop();
    run(cluster[2].command("ss").args(["-K", "dport", "9419"]));
    lan::drop_matching(&[]);
    cluster[0].expect_ctl("pause", 0, "");
    expect_empty_shadow_to_be_left(&cluster[2]);
    cluster[0].expect_ctl("resume", 0, "");
    cluster[2].await_log(STALLED_DOWNLOAD);
    assert_eq!(cluster.await_settled(), 0);
}

fn a_shadow_that_could_not_write_its_download_is_restarted_once_there_is_room(server: Server) {
    let cluster = with_metadata_of_many_blocks(server);
    data_disk::fill(&cluster[2], 100 << 10);
    kill_server(&cluster[2]);
    wait_until("the download", || cluster[2].data("metadata.sfs.tmp").exists());
    expect_empty_shadow_to_be_left(&cluster[2]);
    std::fs::remove_file(cluster[2].data("filler")).unwrap();
    cluster[2].await_log(STALLED_DOWNLOAD);
    assert_eq!(cluster.await_settled(), 0);
}

fn a_server_that_is_dead_at_the_start_is_started_with_back_off(server: Server) {
    let mut cluster = Cluster::new(1, server);
    let [exports, elsewhere] = ["exports.cfg", "elsewhere"].map(|name| cluster[0].folder.join(name));
    std::fs::rename(&exports, &elsewhere).unwrap();
    cluster[0].start_daemon();
    cluster[0].await_log("the next try is in 1 s");
    cluster[0].await_log("the next try is in 2 s");
    cluster[0].await_reason("its service is");
    std::fs::rename(elsewhere, exports).unwrap();
    cluster.await_master();
}

fn a_wrong_password_lets_another_node_take_over(server: Server) {
    // The file changes at the last moment, or the node would be passed over.
    let spoil = "promote) if mv ../spoil . 2>/dev/null; then
echo 'ADMIN_PASSWORD = not-the-running-one' | tee -a ./*master.cfg >/dev/null; fi ;;";
    let mut cluster = Cluster::with_helper(3, server, spoil);
    let old = cluster.boot();
    cluster[old].touch("../spoil");
    cluster[old].signal_server(Signal::SIGKILL);
    let next = wait_for("a promotion", || cluster.hosts.iter().position(|host| host.folder.join("spoil").exists()));
    cluster[next].await_log("wrong password");
    cluster.await_other_master(next);
    assert!(!cluster.record().gains.contains(&next));
    assert!(!cluster[next].log().contains("not-the-running-one"));
}

fn a_stale_shadow_is_refused_until_the_loss_is_accepted(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[2].set("URAFT_ELECTOR_MODE", 1);
    let old = cluster.set("URAFT_MAX_LAG", 200).boot();
    let stale = 1 - old;
    lan::hold_back_replication(&[stale]);
    Client::start(&cluster, GENTLY).stop();
    let version = cluster.master_version();
    let held = cluster[stale].server_status().unwrap().version;
    cluster[2].await_status("the floor", |status| status.floor == version);
    cluster[old].power_off();
    cluster[2].await_status("no leader", |status| status.leader.is_none());
    cluster[2].expect_ctl("promote", 1, &format!("The freshest node that answers is host{stale}"));
    for host in [stale, 2] {
        cluster[host].await_reason(&format!("is at change {held} and {version} is needed"));
        cluster[host].await_reason("promote --accept-loss");
    }
    // The floor is on disk, so restarting changes nothing.
    for host in [stale, 2] {
        cluster[host].restart_daemon();
    }
    cluster[stale].await_reason("is needed");
    cluster[2].await_reason("is needed");
    cluster[2].expect_ctl("promote", 1, &format!("at least {} changes would be lost", version - held));
    assert_eq!(cluster.record().gains, [old]);
    cluster[2].expect_ctl("promote --accept-loss", 0, &format!("host{stale} is master"));
    cluster[2].await_ctl("status", 0, &format!("at least {} changes were lost", version - held));
}

fn the_freshest_wins_a_cold_start_despite_a_slow_disk(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for (host, version) in cluster.hosts.iter().zip([50, 70, 90]) {
        let changes: String = (1..version).map(|number| format!("{number}: 1600000000|ACCESS(1)\n")).collect();
        metadata::install_version(host, 1);
        std::fs::write(host.data("changelog.sfs"), changes).unwrap();
    }
    let _slow_disk = slow::log_reading(&cluster.set("URAFT_STARTUP_WAIT", 80_000)[2], 150);
    for host in &mut cluster.hosts[..2] {
        host.boot();
    }
    cluster[1].await_reason("cold start: waiting for node 2");
    cluster[2].boot();
    assert_eq!(cluster.await_master(), 2);
    cluster[2].await_log("votes, at change 90:");
}

fn fresh_installs_do_not_outvote_the_node_with_the_data(server: Server) {
    let mut cluster = Cluster::new(3, server);
    metadata::install_version(&cluster[2], 90);
    cluster.set("URAFT_STARTUP_WAIT", 0);
    for host in &mut cluster.hosts[..2] {
        host.boot();
    }
    cluster[0].await_reason("new and empty");
    cluster[2].boot();
    assert_eq!(cluster.await_master(), 2);
}

fn fresh_installs_wait_for_a_damaged_copy_during_a_cold_start(server: Server) {
    expect_a_wait_after_damage(server, 60_000, |file| std::fs::write(file, "no signature").unwrap());
}

fn fresh_installs_wait_for_a_copy_of_which_only_an_old_dump_is_left(server: Server) {
    expect_a_wait_after_damage(server, 0, |file| std::fs::rename(file, file.with_added_extension("2")).unwrap());
}

fn expect_a_wait_after_damage(server: Server, startup_wait: u64, damage: fn(&std::path::Path)) {
    let mut cluster = fresh_installs_beside_a_copy(server, startup_wait);
    let file = cluster[2].data("metadata.sfs");
    let whole = std::fs::read(&file).unwrap();
    damage(&file);
    cluster[2].boot();
    await_unreadable(&cluster);
    expect_a_wait_until(&cluster, "--accept-loss", || std::fs::write(&file, whole).unwrap());
}

fn fresh_installs_wait_for_a_copy_that_its_daemon_may_not_read(server: Server) {
    let mut cluster = fresh_installs_beside_a_copy(server, 0);
    let file = cluster[2].data("metadata.sfs");
    let set_mode = |mode| std::fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
    set_mode(0o000);
    cluster[2].start_server();
    // Without these, root is bound by a file's mode as any user is.
    cluster[2].start_daemon_without("-dac_override,-dac_read_search");
    await_unreadable(&cluster);
    expect_a_wait_until(&cluster, "--accept-loss", || set_mode(0o644));
}

fn fresh_installs_wait_for_a_node_whose_server_does_not_start(server: Server) {
    let mut cluster = fresh_installs_beside_a_copy(server, 0);
    cluster[2].use_helper("demote) [ -e mended ] || exit 1 ;;");
    cluster[2].start_daemon();
    cluster[0].await_ctl("status", 4, "host2: its server is dead");
    expect_a_wait_until(&cluster, "may have more: wait for it", || cluster[2].touch("mended"));
}

/// Only node 2 has data, and it has yet to start.
fn fresh_installs_beside_a_copy(server: Server, startup_wait: u64) -> Cluster {
    let mut cluster = Cluster::new(3, server);
    metadata::install_version(&cluster[2], 90);
    cluster.set("URAFT_STARTUP_WAIT", startup_wait);
    for host in &mut cluster.hosts[..2] {
        host.boot();
    }
    cluster
}

fn await_unreadable(cluster: &Cluster) {
    cluster[2].await_log("restore tool cannot read");
    cluster[0].await_ctl("status", 4, "its metadata cannot be read");
}

/// Until node 2 is mended, `promote` gives the `refusal`. Then that node becomes master.
fn expect_a_wait_until(cluster: &Cluster, refusal: &str, mend: impl FnOnce()) {
    // Several times as long as an election takes.
    pause(3000);
    cluster[0].await_reason("node 2");
    cluster[0].expect_ctl("promote", 1, refusal);
    mend();
    assert_eq!(cluster.await_master(), 2);
    cluster[2].await_log("votes, at change 90:");
}

/// Its term would begin at change 0, after which an empty copy ranks as high as any.
fn a_server_with_nothing_to_load_is_not_elected(server: Server) {
    let mut cluster = Cluster::new(3, server);
    metadata::install_version(&cluster[2], 90);
    let file = cluster[2].data("metadata.sfs");
    let whole = std::fs::read(&file).unwrap();
    std::fs::write(&file, "no signature").unwrap();
    std::fs::remove_file(cluster[1].data("metadata.sfs")).unwrap();
    cluster.set("URAFT_STARTUP_WAIT", 0);
    for host in &mut cluster.hosts[1..] {
        host.boot();
    }
    cluster[2].await_log("restore tool cannot read");
    // Several times as long as an election takes.
    pause(3000);
    assert_eq!(cluster[1].status().unwrap().term, 0);
    cluster[0].boot();
    cluster[0].await_reason("new and empty");
    std::fs::write(&file, whole).unwrap();
    assert_eq!(cluster.await_master(), 2);
    cluster[2].await_log("votes, at change 90:");
}

fn a_loading_shadow_is_neither_restarted_nor_elected(server: Server) {
    let mut cluster = Cluster::new(3, server);
    metadata::install(&cluster, 200_000);
    cluster[0].set("URAFT_PRIORITY", 200);
    let _loading = slow::loading(cluster[1].set("URAFT_PRIORITY", 150));
    cluster.set("URAFT_HANG_TIMEOUT", 2000).start();
    assert_eq!(cluster.await_master(), 0);
    cluster[0].await_status("one shadow to follow and one to load", |status| {
        status.nodes[1].loading.is_some_and(|loading| !loading.downloading) && status.nodes[2].could_take_over
    });
    let process = cluster[1].server_pid();
    cluster[1].await_reason("still taking in the metadata");
    cluster[1].await_status("twice the hang timeout to pass", |status| status.me().unloaded_s > Some(4));
    cluster[0].power_off();
    assert_eq!(cluster.await_other_master(0), 2);
    assert_eq!(cluster[1].server_pid(), process);
}

fn the_daemon_restarts_after_a_query_and_beside_its_server(server: Server) {
    let (mut cluster, old) = Cluster::running(server);
    // The server that this daemon restarts must not keep its sockets.
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    cluster.await_settled();
    let process = cluster[old].server_pid();
    assert!(cluster[old].status_port().contains("state=FOLLOWER"));
    cluster[old].end_daemon(Signal::SIGKILL);
    cluster[old].start_daemon();
    cluster[old].await_status("a leader", |status| status.leader.is_some());
    assert_eq!(cluster[old].server_pid(), process);
}

/// Writes, runs `shut_down`, boots again, and expects every change to be there.
fn restart_everything(server: Server, shut_down: impl FnOnce(&mut Cluster, u64)) {
    let (mut cluster, _) = Cluster::running(server);
    Client::start(&cluster, GENTLY).stop();
    let version = cluster.master_version();
    shut_down(&mut cluster, version);
    cluster.await_no_holder();
    cluster.boot();
    assert!(cluster.master_version() >= version);
}

fn stop_each_host(cluster: &mut Cluster, signal: Signal, version: u64) {
    for host in &mut cluster.hosts {
        assert!(host.end_daemon(signal).success());
        helper(host, "stop-saunafs-ha-master");
    }
    expect_a_dump(cluster, version);
}

/// Some server has written every change to its metadata file.
fn expect_a_dump(cluster: &Cluster, version: u64) {
    let mut dumped = cluster.hosts.iter().filter_map(metadata::dumped_version);
    assert!(dumped.any(|dumped| (version..version + 100).contains(&dumped)));
}

fn a_cluster_shut_down_in_order_starts_clean(server: Server) {
    restart_everything(server, |cluster, version| {
        stop_each_host(cluster, Signal::SIGTERM, version);
    });
}

fn a_cluster_shut_down_at_once_starts_clean(server: Server) {
    restart_everything(server, |cluster, version| {
        for host in &cluster.hosts {
            host.signal_daemon(Signal::SIGTERM);
        }
        stop_each_host(cluster, Signal::SIGCONT, version);
    });
}

fn a_cluster_that_lost_power_keeps_its_changes(server: Server) {
    restart_everything(server, |cluster, _| {
        for host in &mut cluster.hosts {
            host.power_off();
        }
        wait_until("every server to die", || cluster.hosts.iter().all(|host| host.server_pid().is_none()));
        for host in &cluster.hosts {
            host.plug();
        }
    });
}

fn a_master_that_dies_between_the_renames_of_a_dump_starts_again(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster.boot();
    metadata::dump(&cluster[0]);
    Mount::new(&cluster).run(|root| std::fs::create_dir(root.join("kept")).unwrap());
    let slowness = slow::renaming_of_dump(&cluster[0]);
    let _admin = metadata::begin_dump(&cluster[0]);
    wait_until("the last dump to be renamed", || !cluster[0].data("metadata.sfs").exists());
    cluster[0].signal_server(Signal::SIGKILL);
    drop(slowness);
    cluster[0].await_log("won election 2");
    cluster.await_master();
    assert!(Mount::new(&cluster).run(|root| root.join("kept").exists()));
}

fn only_a_whole_draft_takes_the_place_of_missing_metadata(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    host.write_config();
    metadata::install_version(host, 90);
    let [file, draft] = ["metadata.sfs", "metadata.sfs.tmp"].map(|name| host.data(name));
    let whole = std::fs::read(&file).unwrap();
    std::fs::remove_file(&file).unwrap();
    for (contents, expected) in [(&whole[..whole.len() - 1], None), (&whole[..], Some(whole.clone()))] {
        std::fs::write(&draft, contents).unwrap();
        assert!(host.ctl("doctor").1.contains("leave it, since the next start takes it"));
        helper(host, "cleanup");
        assert_eq!((std::fs::read(&file).ok(), draft.exists()), (expected, false));
    }
}
