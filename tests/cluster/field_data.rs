//! Faults that operators have met: change logs that are torn or overwritten, and stops that are slow.

use crate::failover::GENTLY;
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::lan;
use crate::rig::{metadata, pause, run, sandbox, stand_in, upstream, wait_for, wait_until};
use leil_uraft::node::ServerState;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

crate::tests! {
    a_master_appears_after_a_power_cut_has_torn_every_log: Both,
    a_torn_log_counts_but_is_not_cut_while_it_is_open: Both,
    a_master_that_was_restarted_before_the_verb_has_its_changes_saved: Both,
    a_master_that_crashed_has_its_changes_saved: Both,
    a_master_that_crashed_does_not_replay_its_lost_changes: Real,
    a_master_that_still_runs_has_its_changes_saved_once: Both,
    a_shadow_that_was_ahead_and_attached_by_itself_has_its_changes_saved: Both,
    a_shadow_that_still_waits_for_a_vanished_master_has_its_changes_saved: Both,
    a_cut_off_master_saves_its_changes_when_it_rejoins: Both + "nft",
    the_masters_own_log_shows_where_the_copies_parted: StandIn,
    saved_changes_are_bounded_and_a_cut_file_says_so: StandIn,
    a_second_demote_ends_and_both_say_what_they_wait_for: Both,
    a_demote_on_a_full_disk_says_so_and_ends_when_there_is_room: Both,
    quick_stop_outwaits_a_slow_server: Both,
    quick_stop_falls_back_on_the_change_log_or_fails: StandIn,
    changes_that_a_server_logs_after_quick_stop_are_saved_and_not_replayed: StandIn,
    a_crashed_master_whose_last_dumps_failed_keeps_its_changes_but_does_not_replay_them: Real,
    watch_gives_the_version_of_a_silent_master: Both,
}

/// Returns the standard output and the standard error.
#[track_caller]
pub fn helper(host: &Host, verb: &str) -> (String, String) {
    let output = host.tool("leil-uraft-helper", verb).output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{verb}: {said}");
    (printed, said)
}

fn spawn_helper(host: &Host, verb: &str) -> Child {
    let mut command = host.tool("leil-uraft-helper", verb);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(host.log_file()).spawn().unwrap()
}

#[track_caller]
fn await_success(mut helper: Child) -> String {
    assert!(wait_for("the helper to end", || helper.try_wait().unwrap()).success());
    String::from_utf8(helper.wait_with_output().unwrap().stdout).unwrap()
}

pub fn version(host: &Host) -> u64 {
    wait_for("the server to answer", || host.server_status()).version
}

#[track_caller]
pub fn await_following(shadow: &Host, master: &Host) {
    wait_until("a shadow to follow", || {
        shadow
            .server_status()
            .is_some_and(|status| status.state == ServerState::Shadow && status.version == version(master))
    });
}

/// Servers with no daemons. Host 0 is master.
pub fn by_hand(size: usize, server: Server, prepare: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::new(size, server);
    prepare(&mut cluster);
    cluster[0].write_config();
    helper(&cluster[0], "promote");
    for host in &cluster.hosts[1..] {
        host.start_server();
        await_following(host, &cluster[0]);
    }
    cluster
}

/// Makes more than ten changes on the server that has the floating IP.
pub fn write(cluster: &Cluster) {
    if cluster.server == Server::StandIn {
        Client::start(cluster, GENTLY).stop();
        return;
    }
    // A mount of its own, so that no client is left to retry anything on the next master.
    let mount = tempfile::tempdir_in(sandbox::folder()).unwrap();
    let mut client = Command::new(upstream::program(["leil-mount", "sfsmount"]));
    run(client.arg(mount.path()).args(["-H", &cluster.floating.to_string()]));
    for number in 0..12 {
        fs::create_dir(mount.path().join(format!("{}-{number}", mount.path().file_name().unwrap().display()))).unwrap();
    }
    nix::mount::umount(mount.path()).unwrap();
}

fn append(host: &Host, file: &str, bytes: &[u8]) {
    File::options().create(true).append(true).open(host.data(file)).unwrap().write_all(bytes).unwrap();
}

pub fn kill_server(host: &Host) {
    host.signal_server(Signal::SIGKILL);
    wait_until("the server to die", || host.server_pid().is_none());
}

fn kept_files(host: &Host) -> Vec<String> {
    let files = fs::read_dir(host.data("lost-changes")).into_iter().flatten();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

fn logged_since(host: &Host, first: u64) -> Vec<String> {
    logged_in(host, "changelog.sfs", first)
}

/// The lines of a log, from the change numbered `first`.
fn logged_in(host: &Host, log: &str, first: u64) -> Vec<String> {
    let is_later = |line: &&str| line.split_once(':').unwrap().0.parse::<u64>().unwrap() >= first;
    host.read(&format!("data/{log}")).lines().filter(is_later).map(str::to_owned).collect()
}

fn changes_in(file: &str) -> Vec<&str> {
    file.lines().filter(|line| !line.starts_with('#')).collect()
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
    assert!(cluster.ask_master(GENTLY * 1000).unwrap().version >= last);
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

/// Host 0 vanishes and host 1 takes over.
fn fail_over(cluster: &Cluster) {
    // Within one second, both masters would log the same first line for a new mount.
    pause(1000);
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

/// Closes host 0's connections on the floating IP, as the daemon does after a fence.
/// Otherwise the real server, when stopped, would wait a minute for its shadows.
fn close_connections(cluster: &Cluster) {
    run(cluster[0].command("ss").args(["-K", "src", &cluster.floating.to_string()]));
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
    watch.wait().unwrap();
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
    // Within one second, both masters would log the same first line for a new mount.
    pause(1000);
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
    assert_eq!(host.server_status().unwrap().state, ServerState::Disconnected);
    assert!(!host.log().contains("killing"));
}

fn use_a_small_disk(cluster: &mut Cluster) {
    crate::field_disk::move_to(&cluster[0], |folder| sandbox::mount_tmpfs(folder, "size=256k"));
}

fn fill_the_disk(host: &Host) {
    fs::write(host.data("filler"), vec![1; 1 << 20]).unwrap_err();
}

fn a_demote_on_a_full_disk_says_so_and_ends_when_there_is_room(server: Server) {
    let cluster = by_hand(1, server, |cluster| use_a_small_disk(cluster.set("URAFT_HANG_TIMEOUT", 2000)));
    let host = &cluster[0];
    fill_the_disk(host);
    // These changes are now only in memory, so the server must not be killed.
    write(&cluster);
    close_connections(&cluster);
    let last = version(host);
    let demote = spawn_helper(host, "demote");
    host.await_log("is full or read-only");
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
    pause(12_000);
    hold_up_stops(&cluster, false);
    let last: u64 = await_success(stop).parse().unwrap();
    assert_eq!(last, 1 + logged_since(&cluster[0], 1).len() as u64);
    wait_until("the shadow to have everything", || version(&cluster[1]) == last);
}

fn quick_stop_falls_back_on_the_change_log_or_fails(server: Server) {
    let cluster = by_hand(2, server, use_a_small_disk);
    let host = &cluster[0];
    host.fault(stand_in::NO_FINAL_VERSION, true);
    write(&cluster);
    let last = version(host);
    assert_eq!(helper(host, "quick-stop").0, last.to_string());

    helper(host, "promote");
    wait_until("the shadow to attach", || cluster[1].server_status().unwrap().state == ServerState::Shadow);
    fill_the_disk(host);
    write(&cluster);
    let output = host.tool("leil-uraft-helper", "quick-stop").output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("final version is unknown"));
}

fn changes_that_a_server_logs_after_quick_stop_are_saved_and_not_replayed(server: Server) {
    let (cluster, old) = Cluster::running(server);
    write(&cluster);
    let last = version(&cluster[old]);
    for fault in [stand_in::LAST_CHANGE, stand_in::slow::EXIT] {
        cluster[old].fault(fault, true);
    }
    cluster[old].expect_ctl("switchover", 0, "is master");
    cluster[old].unplug();
    cluster[old].fault(stand_in::slow::EXIT, false);
    cluster[old].await_log("logged after it had stopped serving");
    assert_eq!(stand_in::version_on_disk(&cluster[old].data("")), last);
    assert_eq!(changes_in(&kept_files(&cluster[old]).concat()), [format!("{last}: 17|LAST()")]);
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
            0 => format!("silent version={}", 1 + logged_since(host, 1).len()),
            _ => "silent".to_owned(),
        };
        assert_eq!(lines.find(|line| line.starts_with("silent")).unwrap(), expected);
        host.signal_server(Signal::SIGCONT);
        drop(watch.stdin.take());
        watch.wait().unwrap();
    }
}
