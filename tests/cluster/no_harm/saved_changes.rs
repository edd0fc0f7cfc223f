//! Change logs that are torn, or overwritten by a new master's.

use crate::rig::by_hand::{
    await_following, by_hand, changes_in, close_connections, helper, kept_files, kill_server, logged_in, logged_since,
    spawn_helper, version, write,
};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::watch::Watch;
use crate::rig::{await_exit, lan, metadata, wait_until};
use leil_uraft::sys::unix_time;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};

crate::tests! {
    a_master_appears_after_a_power_cut_has_torn_every_log: Real,
    a_torn_log_counts_but_is_not_cut_while_it_is_open: Real,
    a_master_that_was_restarted_before_the_verb_has_its_changes_saved: Real,
    a_master_that_crashed_has_its_changes_saved: Real,
    a_master_that_crashed_does_not_replay_its_lost_changes: Real,
    a_master_that_still_runs_has_its_changes_saved_once: Real,
    a_shadow_that_was_ahead_and_attached_by_itself_has_its_changes_saved: Real,
    a_shadow_that_still_waits_for_a_vanished_master_has_its_changes_saved: Real,
    a_cut_off_master_saves_its_changes_when_it_rejoins: Real + "nft",
    the_masters_own_log_shows_where_the_copies_parted: Real,
    saved_changes_are_bounded_and_a_cut_file_says_so: Real,
    a_crashed_master_whose_last_dumps_failed_keeps_its_changes_but_does_not_replay_them: Real,
    watch_gives_the_version_of_a_silent_master: Real,
    watch_takes_no_master_for_hung_because_its_file_is_unreadable: Real,
}

fn append(host: &Host, file: &str, bytes: &[u8]) {
    File::options().create(true).append(true).open(host.data(file)).unwrap().write_all(bytes).unwrap();
}

fn a_master_appears_after_a_power_cut_has_torn_every_log(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    write(&cluster);
    let last = version(&cluster[master]);
    for host in &cluster.hosts {
        wait_until("the last change", || version(host) >= last);
    }
    for host in &mut cluster.hosts {
        host.power_off();
        append(host, "changelog.sfs", &[format!("{}: 17|HALF(", last + 9).as_bytes(), &[0; 5000]].concat());
        append(host, "changelog.sfs.1", &[0; 300]);
    }
    for host in &cluster.hosts {
        host.plug();
    }
    cluster.boot();
    assert!(cluster.master_version() >= last);
    for host in &cluster.hosts {
        assert!(kept_files(host).contains(&format!("{}: 17|HALF(", last + 9)));
    }
}

fn a_torn_log_counts_but_is_not_cut_while_it_is_open(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    write(&cluster);
    helper(host, "drop-ip");
    kill_server(host);
    let whole = host.read("data/changelog.sfs");
    let next = 1 + whole.lines().count();
    // Blocks can reach the disk out of order.
    append(host, "changelog.sfs", format!("{next}: 17|HA\0\0\0\0)\n{}: 17|LATER()\n", next + 2).as_bytes());
    host.start_server();
    assert_eq!(helper(host, "metadata-version").0, next.to_string());
    assert_eq!(kept_files(host), [format!("{next}: 17|HA)\n{}: 17|LATER()\n", next + 2)]);

    // The start has closed the log.
    let mut open = File::options().append(true).open(host.data("changelog.sfs.1")).unwrap();
    open.write_all(b"99: 17|HA").unwrap();
    host.tool("leil-uraft-helper", "metadata-version").output().unwrap();
    assert_eq!(host.read("data/changelog.sfs.1"), format!("{whole}99: 17|HA"));
    drop(open);
    assert_eq!(helper(host, "metadata-version").0, next.to_string());
    helper(host, "promote");
    assert!(version(host) >= next as u64);
}

/// Host 0 is master, and host 1 is cut off from it and lacks its last changes.
/// Returns the version that they share, and those changes.
fn fork(size: usize, server: Server) -> (Cluster, u64, Vec<String>) {
    let cluster = by_hand(size, server, |_| {});
    write(&cluster);
    await_following(&cluster[1], &cluster[0]);
    cluster[1].unplug();
    write(&cluster);
    for ahead in &cluster.hosts[2..] {
        await_following(ahead, &cluster[0]);
    }
    let shared = version(&cluster[1]);
    let lost = logged_since(&cluster[0], shared);
    assert!(lost.len() > 10);
    (cluster, shared, lost)
}

/// Within one second, both masters would log the same first line for a new mount.
fn await_next_second() {
    let began = unix_time().as_secs();
    wait_until("the next second", || unix_time().as_secs() > began);
}

/// Host 0 vanishes and host 1 takes over.
fn fail_over(cluster: &Cluster) {
    await_next_second();
    cluster[0].unplug();
    cluster[0].net.ip(&format!("address flush to {}", cluster.floating));
    cluster[1].plug();
    helper(&cluster[1], "promote");
}

/// Takes the new master past the version `beyond`.
fn overtake(cluster: &Cluster, beyond: u64) {
    while version(&cluster[1]) <= beyond {
        write(cluster);
    }
}

#[track_caller]
fn expect_saved(host: &Host, shared: u64, lost: &[String]) {
    let (printed, said) = helper(host, &format!("save-changes {shared}"));
    assert!(printed.starts_with(&format!("saved {} /", lost.len())) && said.lines().count() == 1, "{printed}{said}");
    assert!(said.contains(&format!("saved {} changes", lost.len())), "{said}");
    let file = fs::read_to_string(said.trim().rsplit(' ').next().unwrap()).unwrap();
    assert_eq!(changes_in(&file), lost);
    assert_eq!(helper(host, &format!("save-changes {shared}")).1, "");
    assert_eq!(kept_files(host), [file]);
}

fn a_master_that_was_restarted_before_the_verb_has_its_changes_saved(server: Server) {
    let (cluster, shared, lost) = fork(2, server);
    fail_over(&cluster);
    overtake(&cluster, shared + lost.len() as u64);
    close_connections(&cluster);
    helper(&cluster[0], "demote");
    cluster[0].plug();
    await_following(&cluster[0], &cluster[1]);
    // After another write and restart, the newest snapshot of host 0's logs ends with the new master's changes.
    write(&cluster);
    helper(&cluster[0], "demote");
    await_following(&cluster[0], &cluster[1]);
    expect_saved(&cluster[0], shared, &lost);
}

fn a_master_that_crashed_has_its_changes_saved(server: Server) {
    let (cluster, shared, lost) = fork(2, server);
    fail_over(&cluster);
    kill_server(&cluster[0]);
    overtake(&cluster, shared + lost.len() as u64);
    cluster[0].plug();
    cluster[0].start_server();
    await_following(&cluster[0], &cluster[1]);
    write(&cluster);
    expect_saved(&cluster[0], shared, &lost);

    // A copy that only followed has lost nothing, even if nobody knows how much it shared.
    for known in [version(&cluster[0]), 0] {
        kill_server(&cluster[0]);
        cluster[0].start_server();
        write(&cluster);
        await_following(&cluster[0], &cluster[1]);
        assert_eq!(helper(&cluster[0], &format!("save-changes {known}")).1, "");
    }
    assert_eq!(kept_files(&cluster[0]).len(), 1);
}

fn a_master_that_crashed_does_not_replay_its_lost_changes(server: Server) {
    let (cluster, shared, lost) = fork(2, server);
    fail_over(&cluster);
    kill_server(&cluster[0]);
    cluster[0].plug();
    cluster[0].start_server();
    wait_until("the download", || version(&cluster[0]) > 0);
    assert!(version(&cluster[0]) <= version(&cluster[1]));
    expect_saved(&cluster[0], shared, &lost);
}

fn a_master_that_still_runs_has_its_changes_saved_once(server: Server) {
    let (cluster, shared, lost) = fork(2, server);
    fail_over(&cluster);
    expect_saved(&cluster[0], shared, &lost);
    close_connections(&cluster);
    helper(&cluster[0], "demote");
    write(&cluster);
    cluster[0].plug();
    await_following(&cluster[0], &cluster[1]);
    // Nothing is saved again after a later failover, even one from a version number that the lost changes had.
    assert_eq!(helper(&cluster[0], &format!("save-changes {}", shared + 1)).1, "");
}

fn a_shadow_that_was_ahead_and_attached_by_itself_has_its_changes_saved(server: Server) {
    let (cluster, shared, lost) = fork(3, server);
    let mut watch = spawn_helper(&cluster[2], "watch");
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    kill_server(&cluster[0]);
    lines.find(|line| line.contains("disconnected")).unwrap();
    cluster[2].unplug();
    fail_over(&cluster);
    overtake(&cluster, shared + lost.len() as u64);
    cluster[2].plug();
    wait_until("the new master's changes", || version(&cluster[2]) > shared + lost.len() as u64);
    expect_saved(&cluster[2], shared, &lost);
    drop(watch.stdin.take());
    await_exit(&mut watch);
}

fn a_shadow_that_still_waits_for_a_vanished_master_has_its_changes_saved(server: Server) {
    let (cluster, shared, lost) = fork(3, server);
    fail_over(&cluster);
    expect_saved(&cluster[2], shared, &lost);
}

fn a_cut_off_master_saves_its_changes_when_it_rejoins(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let old = cluster.set("URAFT_MAX_LAG", 600_000).boot();
    write(&cluster);
    for other in cluster.others(old) {
        await_following(&cluster[other], &cluster[old]);
    }
    lan::drop_matching(&["tcp sport 9419".to_owned()]);
    write(&cluster);
    cluster[old].unplug();
    let shared = cluster.others(old).into_iter().map(|other| version(&cluster[other])).max().unwrap();
    cluster[old].await_log("stepping down");
    let lost = logged_in(&cluster[old], "changelog.sfs", shared);
    assert!(lost.len() >= 10);
    lan::drop_matching(&[]);
    cluster.await_other_master(old);
    await_next_second();
    write(&cluster);
    cluster[old].plug();
    cluster[old].await_log(&format!("saved {} changes", lost.len()));
    cluster[old].await_log(&cluster[old].data("lost-changes").display().to_string());
    cluster.await_settled();
    assert_eq!(kept_files(&cluster[old]).iter().map(|file| changes_in(file)).collect::<Vec<_>>(), [lost]);
    for other in cluster.others(old) {
        assert_eq!(kept_files(&cluster[other]), [""; 0], "host {other}");
    }
}

fn the_masters_own_log_shows_where_the_copies_parted(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    append(host, "changelog.sfs.1", b"1: 17|A()\n2: 17|B()\n3: 17|OURS()\n4: 17|ALIKE()\n");
    host.start_server();
    kill_server(host);
    // A shadow's download replaces its log with the master's, by a rename.
    append(host, "download", b"2: 17|B()\n3: 17|THEIRS()\n4: 17|ALIKE()\n5: 17|LATER()\n");
    fs::rename(host.data("download"), host.data("changelog.sfs.1")).unwrap();
    helper(host, "save-changes 0");
    assert_eq!(changes_in(&kept_files(host)[0]), ["3: 17|OURS()", "4: 17|ALIKE()"]);
}

fn saved_changes_are_bounded_and_a_cut_file_says_so(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    host.write_config();
    // Lines of 64 KiB, in two logs. 256 of them fit in a file.
    let change = |number: u64| format!("{:x<65535}\n", format!("{number}: "));
    append(host, "changelog.sfs.1", (1..200).map(change).collect::<String>().as_bytes());
    append(host, "changelog.sfs", (200..=300).map(change).collect::<String>().as_bytes());
    assert_eq!(helper(host, "save-changes 301").1, "");
    assert!(!host.data("lost-changes").exists());
    assert!(
        helper(host, "save-changes 5").1.contains("saved 256 changes that the new master lacks, but not 40 earlier")
    );
    let file = &kept_files(host)[0];
    assert!(
        file.contains("changes 5 to 44 are left out") && file.ends_with(&(45..=300).map(change).collect::<String>())
    );

    for number in 301..=312 {
        append(host, "changelog.sfs", format!("{number}: 17|ONE()\n").as_bytes());
        assert!(helper(host, &format!("save-changes {number}")).1.contains("saved 1 change "));
    }
    let files = kept_files(host);
    assert!(files.len() == 10 && files.iter().any(|file| changes_in(file) == ["312: 17|ONE()"]));

    for number in 313..=324 {
        append(host, "changelog.sfs", format!("{number}: 17|ONE()\n").as_bytes());
        host.start_server();
        kill_server(host);
    }
    let sets = fs::read_dir(host.data(".leil-uraft-logs")).unwrap();
    assert_eq!(sets.count(), 8);
}

fn a_crashed_master_whose_last_dumps_failed_keeps_its_changes_but_does_not_replay_them(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    let host = &cluster[0];
    let first_dump = fs::read(host.data("metadata.sfs")).unwrap();
    for _ in 0..2 {
        write(&cluster);
        metadata::dump(host);
    }
    await_following(&cluster[1], host);
    cluster[1].unplug();
    write(&cluster);
    let last = version(host);
    fail_over(&cluster);
    kill_server(host);
    // A dump that fails has moved the logs down all the same.
    fs::write(host.data("metadata.sfs"), first_dump).unwrap();
    host.start_server();
    assert_eq!(helper(host, "metadata-version").0, last.to_string());
    host.plug();
    wait_until("the download", || version(host) > 0);
    assert!(version(host) <= version(&cluster[1]) && version(&cluster[1]) < last);
}

fn watch_gives_the_version_of_a_silent_master(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    for host in cluster.hosts.iter().rev() {
        let mut watch = spawn_helper(host, "watch");
        let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with("alive")).unwrap();
        // Freeze the watch, so that it can't learn the new version by asking the server.
        let signal_watch = |signal| kill(Pid::from_raw(watch.id() as i32), signal).unwrap();
        signal_watch(Signal::SIGSTOP);
        write(&cluster);
        host.signal_server(Signal::SIGSTOP);
        signal_watch(Signal::SIGCONT);
        let expected = match host.id {
            0 => format!("silent version={} timeline=0.0", 1 + logged_since(host, 1).len()),
            _ => "silent".to_owned(),
        };
        assert_eq!(lines.find(|line| line.starts_with("silent")).unwrap(), expected);
        host.signal_server(Signal::SIGCONT);
        drop(watch.stdin.take());
        await_exit(&mut watch);
    }
}

fn watch_takes_no_master_for_hung_because_its_file_is_unreadable(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    let mut watch = Watch::start(host);
    watch.await_words("role=master");
    let pid = host.server_pid().unwrap();
    host.configure_server("MATOCL_LISTEN_PORT = none");
    // A stall costs the watch its connection.
    kill(pid, Signal::SIGSTOP).unwrap();
    watch.await_words("silent");
    kill(pid, Signal::SIGCONT).unwrap();
    watch.await_words("alive role=master");
}
