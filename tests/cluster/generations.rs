//! The servers of other generations than SaunaFS 4, whose names all the other tests use.

use crate::crashes::{await_following, helper, servers_alone};
use crate::failover::GENTLY;
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::naming::{self, Naming, named};
use crate::rig::{metadata, wait_until};
use nix::sys::signal::Signal;
use std::fs;

crate::tests! {
    lizardfs_fails_over_under_its_own_names: StandIn,
    leilfs_fails_over_under_its_own_names: StandIn,
    lizardfs_is_kept_from_a_later_generations_files: StandIn,
    the_files_of_an_unknown_backend_are_left_alone: StandIn,
}

fn lizardfs_fails_over_under_its_own_names(server: Server) {
    fail_over(server, naming::LIZARDFS, "LizardFS's", "changelog.mfs");
}

fn leilfs_fails_over_under_its_own_names(server: Server) {
    fail_over(server, naming::LEILFS, "LeilFS's", "changelog.sfs");
}

fn fail_over(server: Server, naming: Naming, product: &str, log: &str) {
    naming::choose(naming);
    let (cluster, old) = Cluster::running(server);
    let client = Client::start(&cluster, GENTLY);
    client.await_progress();
    assert!(cluster[old].folder.join("data").join(log).exists());
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    client.await_progress();
    assert_eq!(client.stop(), 0);
    let (_, findings) = cluster[new].ctl("doctor");
    assert!(findings.contains(&format!("the server is {product}")) && !findings.contains("has no meta"), "{findings}");
    helper(&cluster[new], &named("reload-saunafs-ha-master"));
}

/// Whether it succeeded, and all that it printed.
fn try_verb(host: &Host, verb: &str) -> (bool, String) {
    let output = host.tool("leil-uraft-helper", verb).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn expect_refusal(host: &Host, verb: &str, cause: &str) {
    let (succeeded, printed) = try_verb(host, verb);
    assert!(!succeeded && printed.contains(cause), "{verb}: {printed}");
}

fn lizardfs_is_kept_from_a_later_generations_files(server: Server) {
    naming::choose(naming::LIZARDFS);
    let cluster = servers_alone(1, server);
    let host = &cluster[0];
    let (backup, version) = metadata::back_up(&cluster, 0);
    let stage = format!("stage-backup {}", backup.display());
    assert_eq!(try_verb(host, &stage), (true, version.to_string()));
    fs::write(&backup, [b"SFSM", &fs::read(&backup).unwrap()[4..]].concat()).unwrap();
    expect_refusal(host, &stage, "LizardFS cannot load it");

    fs::write(host.folder.join("data/metadata.sfs"), "9").unwrap();
    expect_refusal(host, "demote", "metadata.sfs is from a later generation");
    assert_eq!(host.server_pid(), None);
}

fn the_files_of_an_unknown_backend_are_left_alone(server: Server) {
    const CAUSE: &str = "METADATA_BACKEND is FORKLESS, whose files this helper cannot read";
    let mut cluster = Cluster::new(3, server);
    for host in &cluster.hosts {
        fs::write(host.folder.join("sfsmaster.cfg"), host.read("sfsmaster.cfg") + "METADATA_BACKEND = FORKLESS\n")
            .unwrap();
    }
    let host = &cluster[1];
    let leftovers = [("metadata.sfs.tmp", "half a dump"), ("changelog.sfs", "1: 7|OLD()\n2: 7|TOR")];
    for (name, text) in leftovers {
        fs::write(host.data(name), text).unwrap();
    }
    host.start_server();
    for verb in ["metadata-version", "send-changes", "stage-backup /dev/null", "restore 1", "reinit", "keep-copy"] {
        expect_refusal(host, verb, CAUSE);
    }
    helper(host, "cleanup");
    helper(host, "save-changes 0");
    assert!(host.ctl("doctor").1.contains(CAUSE));
    cluster[1].start_daemon();
    cluster[1].await_log(CAUSE);
    let status = cluster[1].await_status("an answer", |status| status.me().server.answers());
    assert_eq!(status.me().version, None);
    for (name, text) in leftovers {
        assert_eq!(cluster[1].read(&format!("data/{name}")), text);
        fs::remove_file(cluster[1].data(name)).unwrap();
    }
    assert!(!cluster[1].data("lost-changes").exists());

    // The first master is the operator's choice. From then on, versions come from memory.
    cluster[1].end_daemon(Signal::SIGTERM);
    cluster[0].write_config();
    helper(&cluster[0], "promote");
    cluster[2].start_server();
    cluster.hosts[1..].iter().for_each(await_following);
    cluster.hosts.iter_mut().for_each(Host::start_daemon);
    wait_until("a shadow to be promoted", || cluster[2].ctl("promote 2").0 == 0);
    let first = cluster.await_settled();
    let client = Client::start(&cluster, GENTLY);
    client.await_progress();
    cluster[first].expect_ctl("switchover", 0, "is master");
    client.await_progress();
    assert_eq!(client.stop(), 0);
    let second = cluster.await_settled();
    cluster[second].signal_server(Signal::SIGKILL);
    wait_until("a failover", || cluster.master().is_some_and(|master| master != second));
}
