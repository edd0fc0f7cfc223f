//! Stale copies, and planned handovers that lost changes.

use crate::rig::by_hand::{await_following, version};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{await_exit, lan, pause, sandbox, wait_until};
use nix::sys::signal::Signal;
use std::fs;

crate::tests! {
    the_floor_outlasts_two_lost_masters: Real + "nft",
    the_floor_outlasts_a_run_of_switchovers: Real + "nft",
    a_master_that_cannot_be_read_leaves_no_stale_successor: Real + "nft",
    nodes_with_damaged_state_elect_nobody_blind: Real + "nft",
    a_slow_quick_stop_loses_nothing: Real + "nft",
    a_stopping_leader_waits_for_its_shadows: Real + "nft",
    a_stopped_leader_is_followed_by_no_shadow_that_lags: Real + "nft",
    a_helper_with_neither_watch_nor_quick_stop_loses_nothing: Real,
    a_switchover_waits_for_the_node_named: StandIn,
    a_pause_that_cannot_be_saved_says_so: StandIn,
}

/// Three servers and two electors. Returns the master and a shadow that has stopped following it.
fn with_a_stalled_shadow(server: Server, helper_cases: &str) -> (Cluster, usize, usize) {
    let mut cluster = Cluster::new(5, server);
    for host in &mut cluster.hosts[3..] {
        host.set("URAFT_ELECTOR_MODE", 1);
    }
    for host in &mut cluster.hosts {
        host.use_helper(helper_cases);
    }
    let master = cluster.boot();
    let stalled = cluster.others(master)[0];
    lan::hold_back_replication(&[stalled]);
    (cluster, master, stalled)
}

/// Longer than an election, and than the wait for a better node.
#[track_caller]
fn expect_no_master(cluster: &Cluster, gains: usize) {
    pause(6000);
    assert_eq!((cluster.record().holding, cluster.record().gains.len()), (vec![], gains));
}

fn the_floor_outlasts_two_lost_masters(server: Server) {
    let (mut cluster, first, stalled) = with_a_stalled_shadow(server, "");
    Client::start(&cluster, GENTLY).stop();
    let behind = version(&cluster[stalled]);
    for host in &cluster.hosts {
        host.await_status("the floor to leave the stalled shadow behind", |status| status.floor > behind);
    }
    cluster[first].power_off();
    let second = cluster.await_other_master(first);
    assert_ne!(second, stalled);
    cluster[second].power_off();
    cluster[stalled].await_reason("is needed");
    expect_no_master(&cluster, 2);
}

fn the_floor_outlasts_a_run_of_switchovers(server: Server) {
    let (mut cluster, first, stalled) = with_a_stalled_shadow(server, "watch|quick-stop) exit 2 ;;");
    let second = 3 - first - stalled;
    Client::start(&cluster, GENTLY).stop();
    for target in [second, first, second] {
        await_following(&cluster[target], &cluster[cluster.await_master()]);
        cluster[3].await_status("a fit shadow", |status| status.nodes[target].cannot_lead.is_none());
        wait_until("a switchover", || cluster[3].ctl(&format!("switchover {target}")).0 == 0);
        assert_eq!(cluster.await_master(), target);
    }
    // A try that fails after its fence gives the address back to the same host.
    let mut holders = cluster.record().gains;
    let gains = holders.len();
    holders.dedup();
    assert_eq!(holders, [first, second, first, second]);
    cluster[first].power_off();
    cluster[second].power_off();
    cluster[stalled].await_reason("is needed");
    expect_no_master(&cluster, gains);
}

fn a_master_that_cannot_be_read_leaves_no_stale_successor(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[2].set("URAFT_ELECTOR_MODE", 1);
    for host in &mut cluster.hosts {
        host.use_helper("watch) exit 2 ;;\nmetadata-version) [ -e blind ] && exit 1 ;;");
    }
    let old = cluster.set("URAFT_MAX_LAG", 500).set("URAFT_HANG_TIMEOUT", 600_000).boot();
    let shadow = 1 - old;
    cluster[old].touch("blind");
    cluster[old].await_log("does not answer");
    // From here on, no node knows of any write.
    lan::hold_back_replication(&[shadow]);
    Client::start(&cluster, GENTLY).stop();
    cluster[shadow].await_reason("not known how far the last master came");
    cluster[old].power_off();
    expect_no_master(&cluster, 1);
    cluster[2].expect_ctl("promote", 1, "is not known");
    cluster[2].expect_ctl("promote --accept-loss", 0, &format!("host{shadow} is master"));
    cluster[2].await_ctl("status", 0, "whether the last changes were lost is not known");
}

fn nodes_with_damaged_state_elect_nobody_blind(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let fresh = cluster.set("URAFT_MAX_LAG", 200).set("URAFT_STARTUP_WAIT", 0).boot();
    let stale = cluster.others(fresh);
    lan::hold_back_replication(&stale);
    Client::start(&cluster, GENTLY).stop();
    let version = cluster.master_version();
    cluster[stale[0]].await_status("the floor", |status| status.floor == version);
    cluster[fresh].power_off();
    let damage: [fn(&str) -> String; 2] =
        [|text| text[..100].to_owned(), |text| text.replacen("state 1", "state 2", 1)];
    let mut files = Vec::new();
    for (&host, damage) in stale.iter().zip(damage) {
        cluster[host].end_daemon(Signal::SIGTERM);
        files.push(damage(&cluster[host].read("state/state")));
        fs::write(cluster[host].folder.join("state/state"), files.last().unwrap()).unwrap();
    }
    // A restart must not make a node forget that its state was lost.
    for start in [Host::start_daemon, Host::restart_daemon] {
        for &host in &stale {
            start(&mut cluster[host]);
        }
        cluster[stale[0]].await_reason("saved file is lost");
        expect_no_master(&cluster, 1);
    }
    cluster[stale[1]].await_log("state/state:1: it has format \"2\"");
    cluster[stale[0]].expect_ctl("promote", 1, "--accept-loss");
    cluster[fresh].power_on();
    assert_eq!(cluster.await_master(), fresh);
    for (&host, text) in stale.iter().zip(files) {
        wait_until("a new state file", || cluster[host].read("state/state") != text);
        let kept = fs::read_dir(cluster[host].folder.join("state")).unwrap();
        assert_eq!(
            kept.filter(|file| fs::read_to_string(file.as_ref().unwrap().path()).is_ok_and(|kept| kept == text))
                .count(),
            1
        );
    }
}

/// The shadows fall behind between the start of `quick-stop` and the master's end.
fn a_slow_quick_stop_loses_nothing(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        host.use_helper("quick-stop) touch stopping; sleep 11 ;;");
    }
    let old = cluster.boot();
    let client = Client::start(&cluster, GENTLY);
    let mut switchover =
        cluster[old].tool("leil-uraftctl", "switchover").stdout(cluster[old].log_file()).spawn().unwrap();
    cluster[old].await_file("stopping");
    lan::hold_back_replication(&cluster.others(old));
    assert!(!await_exit(&mut switchover).success());
    assert_eq!(cluster.await_master(), old);
    lan::hold_back_replication(&[]);
    client.await_progress();
    assert_eq!(client.stop(), 0);
}

fn a_stopping_leader_waits_for_its_shadows(server: Server) {
    let (mut cluster, old) = Cluster::running(server);
    let client = Client::start(&cluster, GENTLY);
    lan::hold_back_replication(&cluster.others(old));
    client.await_progress();
    cluster[old].signal_daemon(Signal::SIGTERM);
    // Twice as long as a switchover would wait for them.
    pause(4000);
    assert_eq!(cluster.await_master(), old);
    lan::hold_back_replication(&[]);
    assert!(cluster[old].end_daemon(Signal::SIGCONT).success());
    let new = cluster.await_other_master(old);
    client.await_progress();
    assert_eq!(client.stop(), 0);
    cluster[new].await_ctl("status", 0, "no change was lost");
}

fn a_stopped_leader_is_followed_by_no_shadow_that_lags(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let old = cluster.set("URAFT_HANG_TIMEOUT", 3000).set("URAFT_MAX_LAG", 600_000).boot();
    let client = Client::start(&cluster, GENTLY);
    lan::hold_back_replication(&cluster.others(old));
    client.await_progress();
    assert!(cluster[old].end_daemon(Signal::SIGTERM).success());
    cluster[cluster.others(old)[0]].await_reason("is needed");
    expect_no_master(&cluster, 1);
    lan::hold_back_replication(&[]);
    cluster[old].start_daemon();
    client.await_progress();
    assert_eq!(client.stop(), 0);
}

fn a_helper_with_neither_watch_nor_quick_stop_loses_nothing(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        host.use_helper("watch|quick-stop) echo 'Usage: helper VERB'; exit 0 ;;");
    }
    cluster.boot();
    let client = Client::start(&cluster, std::time::Duration::ZERO);
    for _ in 0..3 {
        // A switchover is called off if the fence kept the last change from the shadows, so it may take several tries.
        wait_until("a switchover", || cluster[cluster.await_settled()].ctl("switchover").0 == 0);
        client.await_progress();
    }
    assert_eq!(client.stop(), 0);
}

fn a_switchover_waits_for_the_node_named(server: Server) {
    let mut cluster = Cluster::new(3, server);
    // Host 2 learns its version so late that another node would win, had host 2 not been named.
    let slowly = r#"watch) while read -r line; do sleep 0.5; echo "$line"; done | "$ours" watch; exit ;;"#;
    cluster[2].use_helper(slowly);
    cluster[0].set("URAFT_PRIORITY", 200);
    let first = cluster.boot();
    assert_ne!(first, 2);
    cluster[first].expect_ctl("switchover 2", 0, "host2 is master");
    assert_eq!(cluster.record().gains, [first, 2]);
}

fn a_pause_that_cannot_be_saved_says_so(server: Server) {
    let mut cluster = Cluster::new(3, server);
    sandbox::mount_tmpfs(&cluster[1].folder.join("state"), "ro");
    cluster.boot();
    cluster[0].expect_ctl("pause", 1, "in force, but is not saved on host1");
    cluster[1].await_ctl("status", 0, "Warning: cannot write");
    assert!(cluster[2].status().unwrap().paused);
}
