//! The servers of other generations and builds than SaunaFS 4 to 5.8, whose names all the other tests use.

use crate::rig::by_hand::{
    await_following, by_hand, changes_in, expect_refusal, helper, kept_files, kill_server, logged_since, try_helper,
    write,
};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::dumps::await_no_dump;
use crate::rig::host::Host;
use crate::rig::naming::{Naming, named};
use crate::rig::{metadata, naming, wait_until};
use nix::sys::signal::Signal;
use std::fs;

crate::tests! {
    lizardfs_fails_over_under_its_own_names: StandIn,
    leilfs_fails_over_under_its_own_names: StandIn,
    lizardfs_is_kept_from_a_later_generations_files: StandIn,
    the_files_of_an_unknown_backend_are_left_alone: StandIn,
    leilfs_fails_over_with_its_renamed_files: StandIn,
    renamed_files_are_kept_saved_and_replaced_under_their_names: Real + "SaunaFS",
    a_build_with_wide_inodes_keeps_its_backups_and_its_logs: Real + "SaunaFS",
}

fn lizardfs_fails_over_under_its_own_names(server: Server) {
    fail_over(server, naming::LIZARDFS, "LizardFS's", "changelog.mfs");
}

fn leilfs_fails_over_under_its_own_names(server: Server) {
    fail_over(server, naming::LEILFS, "LeilFS's", "changelog.sfs");
}

fn leilfs_fails_over_with_its_renamed_files(server: Server) {
    fail_over(server, naming::LEILFS_RENAMED, "LeilFS's", "changelog.leil");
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

fn lizardfs_is_kept_from_a_later_generations_files(server: Server) {
    naming::choose(naming::LIZARDFS);
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    let (backup, version) = metadata::back_up(&cluster, 0);
    let stage = format!("stage-backup {}", backup.display());
    assert_eq!(helper(host, &stage).0, version.to_string());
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
        host.configure_server("METADATA_BACKEND = FORKLESS");
    }
    let host = &cluster[1];
    let leftovers = [("metadata.sfs.tmp", "half a dump"), ("changelog.sfs", "1: 7|OLD()\n2: 7|TOR")];
    for (name, text) in leftovers {
        fs::write(host.data(name), text).unwrap();
    }
    host.start_server();
    for verb in [
        "metadata-version",
        "send-changes",
        "stage-backup /dev/null",
        "restore 1",
        "reinit",
        "keep-copy",
        "cleanup",
        "save-changes 0",
    ] {
        expect_refusal(host, verb, CAUSE);
    }
    let (status, _, said) = try_helper(host, "recover 1 0 - - 1");
    assert!(status == 2 && said.contains(CAUSE), "{status}: {said}");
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
    cluster.hosts[1..].iter().for_each(|shadow| await_following(shadow, &cluster[0]));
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

/// No server that can be had uses the new names, so those of a real one's files are changed.
fn renamed_files_are_kept_saved_and_replaced_under_their_names(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    await_no_dump(host);
    let (backup, backed_up) = metadata::back_up(&cluster, 0);
    write(&cluster);
    kill_server(host);
    let lost = logged_since(host, backed_up);
    let names = || fs::read_dir(host.data("")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    for name in names().filter(|name| !name.starts_with('.')).collect::<Vec<_>>() {
        fs::rename(host.data(&name), host.data(&name.replace(".sfs", ".leil"))).unwrap();
    }
    helper(host, &format!("save-changes {backed_up}"));
    assert_eq!(changes_in(&kept_files(host).concat()), lost);
    helper(host, "keep-copy");
    let kept = host.data(&names().find(|name| name.starts_with("replaced-")).expect("a kept copy"));
    for name in ["metadata.leil", "changelog.leil", "sessions.leil"] {
        assert_eq!(fs::read(kept.join(name)).unwrap(), fs::read(host.data(name)).unwrap());
    }
    helper(host, &format!("stage-backup {}", backup.display()));
    // This server would ignore the file, so it isn't started.
    expect_refusal(host, &format!("restore {backed_up}"), "metadata.leil is from a later generation");
    assert_eq!(fs::read(host.data("metadata.leil")).unwrap(), fs::read(backup).unwrap());
    assert!(!host.data("metadata.sfs").exists() && !host.data("changelog.leil").exists());
}

/// A root and one folder, laid out as the server's source has it for `ENABLE_INODE64`.
fn wide_metadata(version: u64) -> Vec<u8> {
    let folder = |inode: u64| [&b"d"[..], &inode.to_be_bytes(), &[1; 27]].concat();
    let section = |name: &[u8], body: Vec<u8>| [name, &(body.len() as u64).to_be_bytes(), &body].concat();
    [
        [&b"SFSM 2.9"[..], &2u64.to_be_bytes(), &version.to_be_bytes(), &1u32.to_be_bytes()].concat(),
        section(b"NODE 1.0", [folder(1), folder(2), vec![0]].concat()),
        section(b"EDGE 1.0", [&1u64.to_be_bytes()[..], &2u64.to_be_bytes(), b"\0\x01x", &[0; 18]].concat()),
        section(b"FREE 1.0", vec![0; 8]),
        section(b"CHNK 1.0", vec![0; 28]),
        b"[SFS EOF MARKER]".to_vec(),
    ]
    .concat()
}

fn a_build_with_wide_inodes_keeps_its_backups_and_its_logs(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    await_no_dump(host);
    kill_server(host);
    helper(host, "drop-ip");
    let backup = host.folder.join("wide");
    fs::write(&backup, wide_metadata(20)).unwrap();
    assert_eq!(helper(host, &format!("check-backup {}", backup.display())).0, "20\n");
    let stage = format!("stage-backup {}", backup.display());
    expect_refusal(host, &stage, "it has 64-bit inodes, and this server is a build with 32-bit ones");

    fs::copy(&backup, host.data("metadata.sfs")).unwrap();
    assert_eq!(helper(host, &stage).0, "20");
    let logs = ["changelog.sfs.2", "changelog.sfs.1", "changelog.sfs"];
    for (log, change) in logs.into_iter().zip(20..) {
        fs::write(host.data(log), format!("{change}: 7|ACCESS(1)\n")).unwrap();
    }
    // A shadow that has no master reads none of these files.
    host.start_server();
    let loadable = logs.map(|log| host.read(&format!("data/{log}"))).concat();
    assert_eq!(loadable, "20: 7|ACCESS(1)\n21: 7|ACCESS(1)\n22: 7|ACCESS(1)\n");
}
