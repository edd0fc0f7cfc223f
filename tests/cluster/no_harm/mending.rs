//! Old files that a lost change has touched become readable again, and are never set back.

use crate::rig::chunkserver::ask_master;
use crate::rig::cluster::Server;
use crate::rig::files::Files;
use crate::rig::filesystem::{ERASURE_CODED, Filesystem, await_despite_locks};
use crate::rig::mount::{Call, Mount};
use crate::rig::{lan, pause, run, wait_for, wait_until};
use leil_uraft::node::Recovery;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io;
use std::process::Command;

crate::tests! {
    overwritten_files_are_readable_when_the_old_master_is_back: Real + "nft" + "/dev/fuse",
    overwritten_files_are_readable_though_the_old_master_never_returns: Real + "nft" + "/dev/fuse",
    overwritten_files_are_readable_while_one_of_two_copies_is_away: Real + "nft" + "/dev/fuse",
    erasure_coded_files_that_were_overwritten_are_readable: Real + "nft" + "/dev/fuse",
    a_lost_raise_that_reached_one_of_two_coded_parts_loses_no_file: Real + "nft" + "/dev/fuse",
    a_logged_raise_that_reached_one_of_two_coded_parts_loses_no_file: Real + "nft" + "/dev/fuse",
    a_coded_part_that_missed_a_write_is_not_joined_to_one_that_has_it: Real + "nft" + "/dev/fuse",
    a_coded_part_that_was_rebuilt_elsewhere_is_not_joined_to_one_written_since: Real + "nft" + "/dev/fuse",
    truncated_files_are_readable_when_the_old_master_is_back: Real + "nft" + "/dev/fuse",
    nothing_is_set_back_or_erased_while_the_newer_copy_is_away: Real + "nft" + "/dev/fuse",
    hundreds_of_chunks_that_are_out_of_step_keep_nobody_out_for_long: Real + "nft" + "/dev/fuse",
    a_copy_that_was_lost_with_the_master_hides_no_write_made_while_it_was_away: Real + "nft" + "/dev/fuse",
    a_copy_that_was_lost_with_the_master_hides_no_write_made_after_its_return: Real + "nft" + "/dev/fuse",
    a_copy_that_was_lost_with_the_master_hides_no_write_made_under_a_later_one: Real + "nft" + "/dev/fuse",
    a_copy_that_the_lost_changes_raised_many_times_hides_no_write: Real + "nft" + "/dev/fuse",
    a_chunkserver_that_dies_while_recovery_raises_its_chunk_loses_no_file: Real + "nft" + "/dev/fuse",
}

fn overwritten_files_are_readable_when_the_old_master_is_back(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let (files, old) = overwrite_in_a_lost_window(&mut filesystem, "1");
    filesystem.bring_back(old);
    files.await_readable(&filesystem);
}

fn overwritten_files_are_readable_though_the_old_master_never_returns(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let (files, _) = overwrite_in_a_lost_window(&mut filesystem, "1");
    files.await_readable(&filesystem);
}

fn overwritten_files_are_readable_while_one_of_two_copies_is_away(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    filesystem.add_chunkserver_on(filesystem.a_shadow());
    let (files, _) = overwrite_in_a_lost_window(&mut filesystem, "2");
    files.await_readable(&filesystem);
}

fn erasure_coded_files_that_were_overwritten_are_readable(_: Server) {
    let mut filesystem = Filesystem::new("");
    for _ in 0..3 {
        filesystem.add_chunkserver();
    }
    let (files, old) = overwrite_in_a_lost_window(&mut filesystem, ERASURE_CODED);
    filesystem.bring_back(old);
    files.await_readable(&filesystem);
}

fn a_lost_raise_that_reached_one_of_two_coded_parts_loses_no_file(_: Server) {
    split_a_coded_chunk(false);
}

fn a_logged_raise_that_reached_one_of_two_coded_parts_loses_no_file(_: Server) {
    split_a_coded_chunk(true);
}

/// Its three parts have the versions 2, 2 and 1, and the third chunkserver is away.
fn with_a_stale_coded_part() -> (Filesystem, Mount, Files) {
    let mut filesystem = Filesystem::new("");
    for _ in 0..3 {
        filesystem.add_chunkserver();
    }
    let [mount] = filesystem.mounts();
    mount.set_goal("", ERASURE_CODED);
    let mut file = Files::named("coded", 1);
    // Long enough to have data in every part.
    file.0.values_mut().for_each(|data| *data = data.repeat(20));
    let mut file = file.write(&mount);
    filesystem.await_chunkservers_known();
    filesystem.stop_chunkserver(2);
    file.patch(&mount, b"one part lacks..");
    assert_eq!([0, 1, 2].map(|chunkserver| version(&filesystem, chunkserver)), [2, 2, 1]);
    (filesystem, mount, file)
}

fn split_a_coded_chunk(is_logged: bool) {
    let (mut filesystem, mount, mut file) = with_a_stale_coded_part();
    // So that the next write raises the version.
    filesystem.stop_chunkserver(0);
    filesystem.start_chunkserver(0);
    filesystem.await_replication();
    let from_master = lan::from(filesystem.master);
    let mut lost = vec![format!("{from_master} ip daddr {} tcp sport 9420", filesystem.chunkservers[1].ip)];
    lost.extend((!is_logged).then(|| format!("{from_master} tcp sport 9419")));
    lan::drop_matching(&lost);
    let writer = file.start_patching(&mount, b"cut in its raise");
    wait_until("one part to be raised", || version(&filesystem, 0) == 3);
    if is_logged {
        filesystem.await_replication();
    }
    filesystem.lose_master();
    assert_eq!(version(&filesystem, 1), 2);
    filesystem.start_chunkserver(2);
    await_despite_locks("the writer to go on", || writer.is_finished());
    writer.finish().unwrap();
    file.await_readable(&filesystem);
    filesystem.cluster[filesystem.master].await_log("mended inode");
}

fn a_coded_part_that_missed_a_write_is_not_joined_to_one_that_has_it(_: Server) {
    let (mut filesystem, _mount, file) = with_a_stale_coded_part();
    filesystem.stop_chunkserver(1);
    expect_recovery_to_await(1, filesystem, file);
}

fn a_coded_part_that_was_rebuilt_elsewhere_is_not_joined_to_one_written_since(_: Server) {
    let (mut filesystem, mount, mut file) = with_a_stale_coded_part();
    let rebuilt = filesystem.add_chunkserver();
    filesystem.stop_chunkserver(rebuilt);
    filesystem.stop_chunkserver(1);
    // The master would wait an hour before it rebuilds the part.
    let [from, to] = [1, rebuilt].map(|chunkserver| filesystem.chunkservers[chunkserver].folder.join("disk/."));
    run(Command::new("cp").arg("-a").args([from, to]));
    filesystem.start_chunkserver(rebuilt);
    file.patch(&mount, b"two parts lack..");
    assert_eq!([0, 1, 2, rebuilt].map(|chunkserver| version(&filesystem, chunkserver)), [3, 2, 1, 3]);
    filesystem.stop_chunkserver(rebuilt);
    filesystem.start_chunkserver(1);
    expect_recovery_to_await(rebuilt, filesystem, file);
}

/// Chunkservers are told apart by their number only, so all may seem to be back while that one is away.
fn expect_recovery_to_await(away: usize, mut filesystem: Filesystem, file: Files) {
    filesystem.start_chunkserver(2);
    let versions = |filesystem: &Filesystem| [0, 1, 2].map(|chunkserver| version(filesystem, chunkserver));
    let before = versions(&filesystem);
    let master = &filesystem.cluster[filesystem.master];
    let arguments = format!("recover {} - 2 0 1 -", master.server_status().unwrap().version);
    let mut recovery = master.tool("leil-uraft-helper", &arguments).stderr(master.log_file()).spawn().unwrap();
    let log = filesystem.chunkservers[2].folder.join("log");
    wait_until("the recovery to ask for parts", || fs::read_to_string(&log).unwrap().contains("find chunkID"));
    pause(1000);
    assert_eq!(versions(&filesystem), before);
    filesystem.start_chunkserver(away);
    assert!(recovery.wait().unwrap().success());
    file.await_readable(&filesystem);
}

/// Returns the files and the host that is lost, which is the first shadow's. The chunkservers keep what was written.
fn overwrite_in_a_lost_window(filesystem: &mut Filesystem, goal: &str) -> (Files, usize) {
    let [mount] = filesystem.mounts();
    mount.set_goal("", goal);
    let mut files = Files::named("touched", 13).write(&mount);
    let untouched = Files::named("untouched", 10).write(&mount);
    filesystem.switch_over_to(filesystem.a_shadow());
    untouched.expect_intact(&mount);
    filesystem.hold_up_replication();
    files.patch(&mount, b"in a lost window");
    for chunkserver in &filesystem.chunkservers {
        assert_eq!(chunkserver.chunks().values().filter(|&&version| version > 1).count(), 13);
    }
    files.0.extend(untouched.0);
    (files, filesystem.lose_master())
}

/// A truncation raises the chunk's version every time. The old length comes back, but not the bytes that were cut off.
fn truncated_files_are_readable_when_the_old_master_is_back(_: Server) {
    const KEPT_BYTES: usize = 1000;
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    let mut files = Files::named("cut", 3).write(&mount);
    filesystem.hold_up_replication();
    for (name, data) in &mut files.0 {
        truncate(&mount, name, KEPT_BYTES).unwrap();
        data[KEPT_BYTES..].fill(0);
    }
    let old = filesystem.lose_master();
    filesystem.bring_back(old);
    files.await_readable(&filesystem);
}

fn truncate(mount: &Mount, name: &str, length: usize) -> io::Result<()> {
    let name = name.to_owned();
    mount.run(move |root| File::options().write(true).open(root.join(name))?.set_len(length as u64))
}

fn nothing_is_set_back_or_erased_while_the_newer_copy_is_away(_: Server) {
    let mut filesystem = Filesystem::new("");
    let newer = filesystem.add_chunkserver_on(filesystem.a_shadow());
    let [mount] = filesystem.mounts();
    let mut files = Files::named("single", 4).write(&mount);
    let older = filesystem.add_chunkserver();
    mount.set_goal("", "2");
    files.0.extend(Files::named("double", 4).write(&mount).0);
    filesystem.await_chunkservers_known();
    filesystem.switch_over_to(filesystem.a_shadow());
    filesystem.stop_chunkserver(older);
    files.patch(&mount, b"safely replicate");
    // The lost changes name the same files, so that there is every reason to look at them.
    filesystem.hold_up_replication();
    files.patch(&mount, b"in a lost window");
    let old = filesystem.lose_master();
    filesystem.start_chunkserver(older);
    assert_eq!(Vec::from_iter(filesystem.chunkservers[older].chunks().into_values()), [1; 4]);

    // With all three servers well, only the chunks are left for `check` to complain of.
    filesystem.bring_back(old);
    let impatient = Mount::impatient(&filesystem.cluster);
    for _ in 0..10 {
        let faults = files.faults(&impatient);
        assert_eq!(faults.iter().filter(|fault| fault.contains("Input/output error")).count(), 8, "{faults:#?}");
        let (status, line) = filesystem.cluster[filesystem.master].ctl("check");
        assert!(status != 0 && line.contains("chunk"), "while 8 chunks are missing: {line}");
        pause(500);
    }
    filesystem.start_chunkserver(newer);
    files.await_readable(&filesystem);
    wait_until("check to be OK", || filesystem.cluster[filesystem.master].ctl("check").0 == 0);
}

/// A new master turns all sessions away for two minutes while 100 chunks are missing.
fn hundreds_of_chunks_that_are_out_of_step_keep_nobody_out_for_long(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    let mut files = Files::named("touched", 200).write(&mount);
    filesystem.switch_over_to(filesystem.a_shadow());
    filesystem.hold_up_replication();
    files.patch(&mount, b"in a lost window");
    filesystem.power_off_master();
    let call = mount.spawn(|root| File::create(root.join("new")).map(drop));
    await_despite_locks("a client to be served", || call.is_finished());
    call.finish().unwrap();
    files.await_readable(&filesystem);
    wait_until("the master to list only the real chunkserver", || {
        ask_master(&filesystem.cluster, "list-chunkservers").len() == 1
    });
}

/// The chunkservers of [`with_two_copies`]. The first shares the master's host.
const LOST: usize = 0;
const KEPT: usize = 1;

/// The file's next write raises its chunk's version.
fn with_two_copies() -> (Filesystem, Mount, Files) {
    let mut filesystem = Filesystem::new("");
    let host = filesystem.a_shadow();
    filesystem.add_chunkserver_on(host);
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    mount.set_goal("", "2");
    let file = Files::named("copied", 1).write(&mount);
    filesystem.switch_over_to(host);
    filesystem.await_chunkservers_known();
    filesystem.await_replication();
    (filesystem, mount, file)
}

/// Returns a write that is under way, of which only the master and its host's chunkserver have heard.
fn raise_one_of_two_copies() -> (Filesystem, Mount, Files, Call<io::Result<()>>) {
    let (filesystem, mount, mut file) = with_two_copies();
    let to_others = |port| format!("{} tcp sport {port}", lan::from(filesystem.master));
    lan::drop_matching(&[to_others(9419), to_others(9420)]);
    let writer = file.start_patching(&mount, b"the later write.");
    wait_until("one copy's next version", || version(&filesystem, LOST) == 2);
    assert_eq!(version(&filesystem, KEPT), 1);
    (filesystem, mount, file, writer)
}

/// Of the only chunk. A listing may miss a file that is being renamed.
fn version(filesystem: &Filesystem, chunkserver: usize) -> u32 {
    wait_for("the chunk", || filesystem.chunkservers[chunkserver].chunks().into_values().max())
}

fn await_the_kept_copy_to_pass_the_lost_one(filesystem: &Filesystem) {
    wait_until("the copy that stayed to be the newer", || version(filesystem, KEPT) > version(filesystem, LOST));
}

/// A client may read either copy, so this leaves it only the one that lacks the write.
fn expect_the_lost_copy_to_be_refused(mut filesystem: Filesystem, file: Files) {
    filesystem.start_chunkserver(LOST);
    await_the_kept_copy_to_pass_the_lost_one(&filesystem);
    filesystem.chunkservers[LOST].await_listed(&filesystem.cluster);
    filesystem.stop_chunkserver(KEPT);
    let faults = file.faults(&Mount::impatient(&filesystem.cluster));
    assert!(faults.len() == 1 && faults[0].contains("Input/output error"), "{faults:?}");
    filesystem.start_chunkserver(KEPT);
    file.await_readable(&filesystem);
}

/// The old master stays away, so nobody knows of its change.
fn a_copy_that_was_lost_with_the_master_hides_no_write_made_while_it_was_away(_: Server) {
    let (mut filesystem, _mount, file, writer) = raise_one_of_two_copies();
    let old = filesystem.lose_master();
    writer.finish().unwrap();
    await_the_kept_copy_to_pass_the_lost_one(&filesystem);
    filesystem.cluster[old].plug();
    expect_the_lost_copy_to_be_refused(filesystem, file);
}

/// The master refuses the copy at first, but it stays on its disk for minutes.
fn a_copy_that_was_lost_with_the_master_hides_no_write_made_after_its_return(_: Server) {
    let (mut filesystem, mount, mut file, _writer) = raise_one_of_two_copies();
    drop(mount);
    let old = filesystem.lose_master();
    filesystem.cluster[old].plug();
    filesystem.start_chunkserver(LOST);
    filesystem.chunkservers[KEPT].await_listed(&filesystem.cluster);
    // A recovery that waited only for chunkservers would end meanwhile.
    pause(3000);
    file.patch(&Mount::new(&filesystem.cluster), b"the later write.");
    await_the_kept_copy_to_pass_the_lost_one(&filesystem);
    expect_the_lost_copy_to_be_refused(filesystem, file);
}

fn a_copy_that_was_lost_with_the_master_hides_no_write_made_under_a_later_one(_: Server) {
    let (mut filesystem, mount, mut file, _writer) = raise_one_of_two_copies();
    drop(mount);
    let old = filesystem.lose_master();
    filesystem.bring_back(old);
    // After twice this time the failover's losses are dealt with, and the next move has no ids to skip.
    for host in &mut filesystem.cluster.hosts {
        host.set("URAFT_MAX_LAG", 2000).reload();
    }
    for host in &filesystem.cluster.hosts {
        wait_until("the node to have no skip left to do", || !host.read("state/state").contains("unrecovered"));
    }
    filesystem.cluster[filesystem.master].await_ctl(&format!("switchover {old}"), 0, "is master");
    filesystem.master = filesystem.cluster.await_settled();
    file.patch(&Mount::new(&filesystem.cluster), b"the later write.");
    await_the_kept_copy_to_pass_the_lost_one(&filesystem);
    expect_the_lost_copy_to_be_refused(filesystem, file);
}

/// Each truncation raises the version, even to the length that the file has. So the two copies can be made to meet.
fn a_copy_that_the_lost_changes_raised_many_times_hides_no_write(_: Server) {
    let (mut filesystem, mount, mut file) = with_two_copies();
    let length = file.0["copied0"].len();
    filesystem.stop_chunkserver(KEPT);
    filesystem.hold_up_replication();
    while version(&filesystem, LOST) < 20 {
        truncate(&mount, "copied0", length).unwrap();
    }
    let old = filesystem.lose_master();
    filesystem.start_chunkserver(KEPT);
    file.patch(&mount, b"the later write.");
    wait_until("the recovery to raise the chunk", || version(&filesystem, KEPT) > 2);
    // The master refuses a truncation while that goes on.
    wait_until("the versions to meet", || {
        truncate(&mount, "copied0", length).is_ok() && version(&filesystem, KEPT) >= 20
    });
    assert_eq!([LOST, KEPT].map(|chunkserver| version(&filesystem, chunkserver)), [20, 20]);
    filesystem.cluster[old].plug();
    expect_the_lost_copy_to_be_refused(filesystem, file);
}

fn a_chunkserver_that_dies_while_recovery_raises_its_chunk_loses_no_file(_: Server) {
    let (mut filesystem, mount, mut file) = with_two_copies();
    let old = filesystem.lose_master();
    let host = &filesystem.cluster[filesystem.master];
    host.await_status("the watch on versions", |status| status.recovery == Some(Recovery::AwaitingChunkservers));
    wait_until("the mount to be back", || file.faults(&mount).is_empty());
    let recovers =
        |pid: &i32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("\0recover\0"));
    let recovery = Pid::from_raw(wait_for("the verb", || host.net.processes().into_iter().find(recovers)));

    // The write reaches the chunkserver, and the raise after it does not.
    kill(recovery, Signal::SIGSTOP).unwrap();
    file.patch(&mount, b"the later write.");
    lan::drop_matching(&[format!("{} tcp sport 9420", lan::from(filesystem.master))]);
    kill(recovery, Signal::SIGCONT).unwrap();
    wait_until("the raise", || filesystem.changes().contains("|INCVERSION("));
    filesystem.chunkservers[KEPT].kill();
    lan::drop_matching(&[]);
    assert_eq!([LOST, KEPT].map(|chunkserver| version(&filesystem, chunkserver)), [1, 2]);

    filesystem.bring_back(old);
    filesystem.start_chunkserver(LOST);
    filesystem.start_chunkserver(KEPT);
    file.await_readable(&filesystem);
}
