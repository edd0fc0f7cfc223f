//! The address leaves in time, whatever becomes of the daemon, its guard or its server.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::{pause, stand_in, wait_for, wait_until};
use leil_uraft::node::ServerState;
use nix::sys::signal::{Signal, kill};

crate::tests! {
    a_killed_daemon_is_fenced: Both,
    a_frozen_daemon_is_fenced: Both,
    a_killed_or_frozen_guard_is_replaced: StandIn,
    the_kernel_drops_the_address_when_both_are_gone: StandIn,
    a_frozen_master_is_replaced: Both,
    a_slow_promotion_dies_with_its_daemon: StandIn,
    a_follower_removes_a_stray_address: StandIn,
    the_recorder_sees_two_holders: StandIn,
}

fn a_killed_daemon_is_fenced(server: Server) {
    let (mut cluster, old) = Cluster::running(server);
    cluster[old].end_daemon(Signal::SIGKILL);
    cluster.await_other_master(old);
    cluster[old].start_daemon();
    cluster.await_settled();
    assert_eq!(cluster[old].await_server().state, ServerState::Shadow);
}

fn a_frozen_daemon_is_fenced(server: Server) {
    let (cluster, old) = Cluster::running(server);
    cluster[old].signal_daemon(Signal::SIGSTOP);
    let new = cluster.await_other_master(old);
    cluster[old].signal_daemon(Signal::SIGCONT);
    assert_eq!(cluster.await_settled(), new);
    assert_eq!(cluster.record().gains, [old, new]);
}

fn a_killed_or_frozen_guard_is_replaced(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    cluster.expect_no_failover(|cluster| {
        for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
            let guard = cluster[master].guard_pid();
            kill(guard, signal).unwrap();
            wait_until("a new guard", || cluster[master].guard_pid() != guard);
        }
        // Longer than the address lives unrenewed.
        pause(3500);
    });
}

fn the_kernel_drops_the_address_when_both_are_gone(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster.boot();
    cluster[0].signal_daemon(Signal::SIGSTOP);
    kill(cluster[0].guard_pid(), Signal::SIGKILL).unwrap();
    assert!(cluster[0].net.ip("-4 address show dev eth0").contains("dynamic"));
    cluster.await_no_holder();
}

fn a_frozen_master_is_replaced(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let old = cluster.set("URAFT_HANG_TIMEOUT", 3000).boot();
    cluster[old].signal_server(Signal::SIGSTOP);
    let new = cluster.await_other_master(old);
    cluster[new].await_log("the master's server stopped answering");
    assert_eq!(cluster.await_settled(), new);
}

fn a_slow_promotion_dies_with_its_daemon(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let old = cluster.boot();
    let shadows = cluster.others(old);
    shadows.iter().for_each(|&shadow| cluster[shadow].fault(stand_in::SLOW_PROMOTE, true));
    cluster[old].signal_server(Signal::SIGKILL);
    let is_asked = |&shadow: &usize| cluster[shadow].data(stand_in::ASKED_TO_PROMOTE).exists();
    let slow = wait_for("the promotion to begin", || shadows.iter().copied().find(is_asked));
    shadows.iter().for_each(|&shadow| cluster[shadow].fault(stand_in::SLOW_PROMOTE, shadow == slow));
    cluster[slow].end_daemon(Signal::SIGKILL);
    cluster.await_other_master(slow);
    cluster[slow].fault(stand_in::SLOW_PROMOTE, false);
    wait_until("the late promotion", || cluster[slow].await_server().state == ServerState::Master);
    cluster[slow].start_daemon();
    cluster.await_settled();
    assert!(!cluster.record().gains.contains(&slow));
}

fn a_follower_removes_a_stray_address(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let add = |cluster: &Cluster| cluster[0].net.ip("address add 192.0.2.100/24 dev eth0");
    add(&cluster);
    cluster[0].boot();
    wait_until("a leftover to go", || cluster.record().gains == [0] && cluster.record().holding.is_empty());
    add(&cluster);
    wait_until("a stray to go", || cluster.record().gains == [0, 0] && cluster.record().holding.is_empty());
}

/// Every other test relies on the rig to notice two holders. This shows that it does.
fn the_recorder_sees_two_holders(server: Server) {
    let mut cluster = Cluster::new(2, server);
    cluster.tolerates_overlap = true;
    for host in &cluster.hosts {
        host.net.ip("address add 192.0.2.100/24 dev eth0");
    }
    wait_until("an overlap", || cluster.record().overlaps == 1);
}
