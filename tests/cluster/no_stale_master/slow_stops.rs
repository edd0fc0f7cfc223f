//! Servers that are slow to stop, or that stop on a full disk.

use crate::rig::by_hand::{
    by_hand, close_connections, expect_refusal, helper, logged_since, spawn_helper, version, write,
};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::data_disk::use_a_small_disk;
use crate::rig::{await_exit, data_disk, pause, stand_in, wait_until};
use leil_uraft::node::ServerState;
use nix::sys::signal::Signal;
use std::fs;
use std::process::Child;

crate::tests! {
    a_second_demote_ends_and_both_say_what_they_wait_for: Both,
    a_demote_on_a_full_disk_says_so_and_ends_when_there_is_room: Both,
    quick_stop_outwaits_a_slow_server: Both,
    quick_stop_falls_back_on_the_change_log_or_fails: Real,
    changes_that_a_server_logs_after_quick_stop_never_join_the_history: StandIn,
}

#[track_caller]
fn await_success(mut helper: Child) -> String {
    assert!(await_exit(&mut helper).success());
    String::from_utf8(helper.wait_with_output().unwrap().stdout).unwrap()
}

fn a_second_demote_ends_and_both_say_what_they_wait_for(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    host.signal_server(Signal::SIGSTOP);
    let demotes = [spawn_helper(host, "demote"), spawn_helper(host, "demote")];
    host.await_log("waiting for another demote");
    host.await_log(&format!("waiting for the server, process {}, to stop", host.server_pid().unwrap()));
    host.signal_server(Signal::SIGCONT);
    for demote in demotes {
        await_success(demote);
    }
    assert_eq!(host.await_server().state, ServerState::Disconnected);
    assert!(!host.log().contains("killing"));
}

fn a_demote_on_a_full_disk_says_so_and_ends_when_there_is_room(server: Server) {
    let cluster = by_hand(1, server, |cluster| use_a_small_disk(cluster.set("URAFT_HANG_TIMEOUT", 2000)));
    let host = &cluster[0];
    data_disk::fill_for_good(host);
    // These changes are now only in memory, so the server must not be killed.
    write(&cluster);
    close_connections(&cluster);
    let last = version(host);
    let demote = spawn_helper(host, "demote");
    host.await_log("is full or read-only");
    // Longer than the hang timeout.
    pause(3000);
    fs::remove_file(host.data("filler")).unwrap();
    await_success(demote);
    assert_eq!(helper(host, "metadata-version").0, last.to_string());
}

/// Keeps host 0's server from stopping. The real master waits for each shadow to hang up, so one is frozen.
fn hold_up_stops(cluster: &Cluster, on: bool) {
    match cluster.server {
        Server::StandIn => cluster[0].fault(stand_in::SLOW_STOP, on),
        Server::Real => cluster[1].signal_server(if on { Signal::SIGSTOP } else { Signal::SIGCONT }),
    }
}

fn quick_stop_outwaits_a_slow_server(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    write(&cluster);
    hold_up_stops(&cluster, true);
    let stop = spawn_helper(&cluster[0], "quick-stop");
    // Longer than the helper waits for an answer to any other request.
    pause(12_000);
    hold_up_stops(&cluster, false);
    let last: u64 = await_success(stop).parse().unwrap();
    assert_eq!(last, 1 + logged_since(&cluster[0], 1).len() as u64);
    wait_until("the shadow to have everything", || version(&cluster[1]) == last);
}

fn quick_stop_falls_back_on_the_change_log_or_fails(server: Server) {
    let cluster = by_hand(2, server, use_a_small_disk);
    let host = &cluster[0];
    // The server would note its final version there.
    fs::remove_file(host.data("metadata.sfs.lock")).unwrap();
    write(&cluster);
    let last = version(host);
    assert_eq!(helper(host, "quick-stop").0, last.to_string());

    helper(host, "promote");
    wait_until("the shadow to attach", || cluster[1].await_server().state == ServerState::Shadow);
    data_disk::fill_for_good(host);
    write(&cluster);
    expect_refusal(host, "quick-stop", "final version is unknown");
}

fn changes_that_a_server_logs_after_quick_stop_never_join_the_history(server: Server) {
    let (cluster, old) = Cluster::running(server);
    write(&cluster);
    let last = version(&cluster[old]);
    for fault in [stand_in::LAST_CHANGE, stand_in::slow::EXIT] {
        cluster[old].fault(fault, true);
    }
    cluster[old].expect_ctl("switchover", 0, "is master");
    cluster[old].unplug();
    cluster[old].fault(stand_in::slow::EXIT, false);
    wait_until("the late change", || stand_in::version_on_disk(&cluster[old].data("")) == last + 1);
    cluster[old].plug();
    let new = cluster.await_settled();
    assert_ne!(new, old);
    cluster[new].await_ctl("status", 0, "no change was lost");
    // Its version was the new master's too, after that one's marker.
    cluster[new].expect_ctl(&format!("switchover host{old}"), 0, "is master");
    for log in ["changelog.sfs", "changelog.sfs.1", "changelog.sfs.2"] {
        assert!(!cluster[old].read(&format!("data/{log}")).contains("LAST"), "{log}");
    }
}
