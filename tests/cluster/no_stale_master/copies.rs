//! Copies that are not what a node's memory takes them for: forked ones, and those whose state file is gone or old.

use crate::rig::by_hand::{await_following, version, write};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{lan, sandbox, wait_for, wait_until};
use leil_uraft::node::PersistentState;
use leil_uraft::wire::unseal;
use nix::sys::signal::Signal;
use std::fs;

crate::tests! {
    a_shadow_that_followed_a_forgotten_master_loads_again: Real,
    a_shadow_without_markers_loads_again_once_a_rival_is_heard_of: Real,
    a_shadow_that_kept_following_while_its_daemon_was_down_stays_loaded: Real,
    an_elector_with_a_full_state_folder_lets_no_old_master_resume: Real,
    nodes_that_have_data_and_no_state_wait_for_the_freshest: Real + "nft",
    a_shorter_timeout_does_not_cut_short_a_promise_from_before_a_reboot: StandIn,
}

/// The state file, once it has this election.
fn stored(host: &Host, term: u64) -> String {
    let is_current = |file: &String| unseal(file).is_ok_and(|state: PersistentState| state.history.term >= term);
    wait_for("the election to be stored", || Some(host.read("state/state")).filter(is_current))
}

/// A shadow follows a master that is then lost and forgotten, and returns to the one before. Nobody hears of the lost
/// one until `meanwhile`, which is given its host.
fn fork_and_return(server: Server, helper_cases: &str, meanwhile: fn(&mut Host)) {
    // A skip of ids would take the rival too far ahead.
    let mut cluster = Cluster::with_helper(3, server, &format!("recover) exit 0 ;;\n{helper_cases}"));
    let first = cluster.boot();
    let first_term = cluster[first].status().unwrap().term;
    let states: Vec<_> = cluster.hosts.iter().map(|host| stored(host, first_term)).collect();
    cluster[first].unplug();
    let rival = cluster.await_other_master(first);
    let shadow = 3 - first - rival;
    write(&cluster);
    await_following(&cluster[shadow], &cluster[rival]);
    let (forked, forked_at) = (cluster[shadow].server_pid(), version(&cluster[shadow]));
    stored(&cluster[rival], first_term + 1);
    cluster[rival].power_off();

    // The shadow's node forgets that election, and its server stays away until the first master has overtaken it.
    cluster[shadow].end_daemon(Signal::SIGKILL);
    fs::write(cluster[shadow].folder.join("state/state"), &states[shadow]).unwrap();
    cluster[shadow].signal_server(Signal::SIGSTOP);
    cluster[shadow].start_daemon();
    cluster[first].plug();
    wait_until("the first master to resume", || cluster.master() == Some(first));
    let client = Client::start(&cluster, GENTLY);
    wait_until("it to overtake the shadow", || version(&cluster[first]) > forked_at);
    let gains = cluster.record().gains.len();
    cluster[shadow].signal_server(Signal::SIGCONT);

    meanwhile(&mut cluster[rival]);
    wait_until("the shadow's restart", || cluster[shadow].server_pid().is_some_and(|pid| Some(pid) != forked));
    assert_eq!((cluster.await_settled(), cluster.record().gains.len()), (first, gains));
    cluster[first].expect_ctl(&format!("switchover {shadow}"), 0, "is master");
    client.await_progress();
    assert_eq!(client.stop(), 0);
}

fn a_shadow_that_followed_a_forgotten_master_loads_again(server: Server) {
    fork_and_return(server, "", |_| {});
}

fn a_shadow_without_markers_loads_again_once_a_rival_is_heard_of(server: Server) {
    fork_and_return(server, "watch) exit 2 ;;", Host::power_on);
}

fn a_shadow_that_kept_following_while_its_daemon_was_down_stays_loaded(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let first = cluster.boot();
    let (second, shadow) = (cluster.others(first)[0], cluster.others(first)[1]);
    let process = cluster[shadow].server_pid();
    cluster[shadow].end_daemon(Signal::SIGKILL);
    cluster[first].expect_ctl(&format!("switchover {second}"), 0, "is master");
    write(&cluster);
    await_following(&cluster[shadow], &cluster[second]);
    cluster[shadow].start_daemon();
    assert_eq!((cluster.await_settled(), cluster[shadow].server_pid()), (second, process));
}

fn an_elector_with_a_full_state_folder_lets_no_old_master_resume(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let folder = cluster[2].set("URAFT_ELECTOR_MODE", 1).folder.join("state");
    sandbox::mount_tmpfs(&folder, "size=64k");
    let old = cluster.boot();
    stored(&cluster[2], cluster[old].status().unwrap().term);
    assert!(fs::write(folder.join("filler"), [0; 65_536]).is_err());
    let client = Client::start(&cluster, GENTLY);
    for host in &cluster.hosts {
        wait_until("every node's check to warn", || host.ctl("check").1.contains("state file cannot be written"));
    }
    client.stop();
    cluster[old].unplug();
    let new = cluster.await_other_master(old);
    let client = Client::start(&cluster, GENTLY);
    client.await_progress();
    cluster[new].power_off();
    cluster[2].restart_daemon();
    cluster[old].plug();
    cluster[old].await_reason("is lost or out of date");

    cluster[new].power_on();
    assert_eq!(cluster.await_master(), new);
    client.await_progress();
    assert_eq!(client.stop(), 0);
}

/// As containers that are made anew, with only the server's folders as volumes.
fn nodes_that_have_data_and_no_state_wait_for_the_freshest(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[2].set("URAFT_ELECTOR_MODE", 1);
    let fresh = cluster.set("URAFT_STARTUP_WAIT", 0).boot();
    let stale = 1 - fresh;
    lan::hold_back_replication(&[stale]);
    let client = Client::start(&cluster, GENTLY);
    client.await_progress();
    for id in [stale, 2, fresh] {
        cluster[id].power_off();
        fs::remove_file(cluster[id].folder.join("state/state")).unwrap();
    }
    lan::drop_matching(&[]);
    for id in [stale, 2] {
        cluster[id].power_on();
    }
    cluster[stale].await_reason("waits for all metadata nodes");

    cluster[fresh].power_on();
    assert_eq!(cluster.await_master(), fresh);
    client.await_progress();
    assert_eq!(client.stop(), 0);
}

fn a_shorter_timeout_does_not_cut_short_a_promise_from_before_a_reboot(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[2].set("URAFT_ELECTOR_MODE", 1).set("ELECTION_TIMEOUT_MIN", 600_000).set("ELECTION_TIMEOUT_MAX", 600_001);
    cluster.start();
    stored(&cluster[2], cluster[cluster.await_master()].status().unwrap().term);
    cluster[2].power_off();
    cluster[2].set("ELECTION_TIMEOUT_MIN", 100).set("ELECTION_TIMEOUT_MAX", 200).boot();
    let status = cluster[2].await_status("a second to pass", |status| status.uptime_ms > 1000);
    assert!(status.promised_to_other);
}
