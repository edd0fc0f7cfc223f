//! Upgrading a running cluster from an earlier commit's programs, which are built from git history.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::history::{await_history, history};
use crate::rig::host::Host;
use crate::rig::{last_release, pause, program, wait_until};
use leil_uraft::report::Snapshot;
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

crate::tests! {
    nodes_are_upgraded_one_at_a_time_with_failovers: Real + "/dev/fuse" + "tar" + "git history",
}

/// No other host's file lists this one, so only the stored list makes it a member.
const ADDED: usize = 3;
const DRAINED: usize = 1;
/// Twice the rig's longest election timeout, and three rounds of hellos.
const REST_MS: u64 = 3400;

fn nodes_are_upgraded_one_at_a_time_with_failovers(server: Server) {
    let mut cluster = old_cluster(server);
    let client = Client::start(&cluster, GENTLY);
    for host in &cluster.hosts {
        host.await_status("the client's writes to raise the floor", |status| status.floor > 1);
    }
    rest_and_fail_over(&mut cluster, &client);
    for id in [0, DRAINED, ADDED, 2] {
        upgrade(&mut cluster[id]);
        rest_and_fail_over(&mut cluster, &client);
    }
    client.stop();
    // The first node to be upgraded knows of the takeovers under old masters too.
    let changes = await_history(&cluster[0], 6);
    assert!(changes.windows(2).all(|pair| pair[1]["from"] == pair[0]["to"]), "{changes:#?}");
    wait_until("every node to list as many", || {
        cluster.hosts.iter().all(|host| history(host).len() == history(&cluster[0]).len())
    });
    // Check that the key is in use, since nodes that all ignored it would agree too.
    let master = cluster.await_master();
    cluster[DRAINED].settings.remove("URAFT_KEY_FILE");
    cluster[DRAINED].restart_daemon();
    cluster[master].await_status("a node with no key", |status| status.mismatched == [DRAINED]);
}

/// Four hosts on the old programs, with a key, a stored member list and a drained node.
fn old_cluster(server: Server) -> Cluster {
    let mut cluster = Cluster::new(4, server);
    cluster.set("URAFT_SESSION_REFRESH", 1);
    for host in &mut cluster.hosts {
        let key = host.folder.join("key");
        fs::write(&key, "5a".repeat(32)).unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        host.set("URAFT_KEY_FILE", key.display());
        host.programs = Some(last_release::programs());
    }
    for host in &mut cluster.hosts[..ADDED] {
        host.listed.truncate(ADDED);
        host.boot();
        assert_runs(host, &last_release::programs().join("leil-uraft"));
    }
    cluster.await_settled();
    cluster[ADDED].boot();
    cluster[0].expect_ctl(&format!("members add {}", cluster[ADDED].ip), 0, "Members: 4");
    cluster.await_settled();
    cluster[0].expect_ctl(&format!("drain host{DRAINED}"), 0, "is drained");
    cluster.await_settled();
    cluster
}

/// The new daemon starts cut off from the others, so what it knows can only come from the old one's file.
fn upgrade(host: &mut Host) {
    assert!(host.end_daemon(Signal::SIGTERM).success());
    let file: serde_json::Value = serde_json::from_str(host.read("state/state").lines().nth(1).unwrap()).unwrap();
    let floor = file["history"]["floor"].as_u64().unwrap();
    assert!(floor > 1, "the old daemon has not stored its floor");
    host.unplug();
    host.programs = None;
    host.start_daemon();
    assert_runs(host, &program("leil-uraft"));
    let status = host.await_status("the new daemon", |_| true);
    assert!(has_list_and_drain(&status), "{status:#?}");
    // Once no master is heard, all that was known to have been written counts.
    assert!([Some(floor), file["newest"].as_u64()].contains(&Some(status.floor)), "{} from {file}", status.floor);
    assert_eq!(status.members_in_reach(), 1);
    host.plug();
    host.await_status("the master to be heard", |status| status.leader.and(status.holder).is_some());
}

/// Runs under an old master and under a new one, while the cluster has nodes of both kinds.
fn rest_and_fail_over(cluster: &mut Cluster, client: &Client) {
    for is_old in [true, false] {
        let suits = |host: &&Host| host.id != DRAINED && host.programs.is_some() == is_old;
        let Some(master) = cluster.hosts.iter().find(suits).map(|host| host.id) else { continue };
        if cluster.await_settled() != master {
            cluster[DRAINED].expect_ctl(&format!("switchover host{master}"), 0, &format!("host{master} is"));
        }
        assert_eq!(cluster.await_settled(), master);
        client.await_progress();
        cluster.expect_no_failover(|_| {
            pause(REST_MS);
            client.await_progress();
        });
        let floor = cluster[master].status().unwrap().floor;
        cluster[master].signal_server(Signal::SIGKILL);
        assert_ne!(cluster.await_other_master(master), DRAINED);
        client.await_progress();
        cluster.await_settled();
        for host in &cluster.hosts {
            host.await_status("the list, the drain, the floor and every peer", |status| {
                let hears_all = status.members_in_reach() == 4 && status.mismatched.is_empty();
                hears_all && has_list_and_drain(status) && status.floor >= floor
            });
        }
    }
}

fn has_list_and_drain(status: &Snapshot) -> bool {
    let members = status.member_nodes().iter().map(|node| (node.address, node.drained));
    let wanted = (0..4).map(|id| (Some(([192, 0, 2, id as u8 + 1], 9427).into()), id == DRAINED));
    status.member_list_is_stored && members.eq(wanted)
}

/// The guard is a fork of the daemon, so once there is one, the daemon's program has been loaded.
#[track_caller]
fn assert_runs(host: &Host, daemon: &Path) {
    host.guard_pid();
    let running = fs::read_link(format!("/proc/{}/exe", host.daemon_pid())).unwrap();
    assert_eq!(running, daemon.canonicalize().unwrap());
}
