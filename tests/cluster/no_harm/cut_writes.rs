//! A write that a failover cuts in two harms no data, and its writer goes on.

use crate::rig::cluster::Server;
use crate::rig::files::Files;
use crate::rig::filesystem::{Filesystem, await_despite_locks};
use crate::rig::lan::{self, CLIENT, Family};
use crate::rig::mount::{Call, Mount};
use crate::rig::{metadata, pause, run, upstream, wait_until};
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::io;
use std::process::Command;
use std::time::Instant;

crate::tests! {
    a_crash_before_an_old_chunk_is_told_its_version_harms_nothing: Real + "nft" + "/dev/fuse",
    a_stale_copy_is_not_taken_even_if_a_chunkserver_is_not_missed: Real + "nft" + "/dev/fuse",
    a_truncation_that_a_crash_cuts_in_two_is_mended_once_its_lock_has_run_out: Real + "nft" + "/dev/fuse",
    a_crash_before_a_new_chunk_is_made_stops_no_writer: Real + "nft" + "/dev/fuse",
    a_lock_whose_reply_was_lost_in_a_crash_stops_no_writer: Real + "nft" + "/dev/fuse",
    a_lock_whose_reply_was_lost_with_the_host_stops_no_writer: Real + "nft" + "/dev/fuse",
    chunkservers_that_die_while_recovery_renews_a_lock_lose_no_file: Real + "nft" + "/dev/fuse",
    no_writer_waits_for_a_session_that_the_new_master_has_only_downloaded: Real + "nft" + "/dev/fuse",
    a_crash_before_a_hole_is_filled_stops_no_writer: Real + "nft" + "/dev/fuse",
    a_dump_after_the_crash_does_not_keep_a_hole_from_being_filled: Real + "nft" + "/dev/fuse",
    a_chunk_that_was_to_be_copied_for_a_snapshot_is_not_made_a_hole: Real + "nft" + "/dev/fuse",
}

/// A filesystem with two chunkservers, and a file whose next write raises its chunk's version.
fn with_an_old_file() -> (Filesystem, Mount, Files) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    mount.set_goal("", "2");
    let old = Files::named("old", 1).write(&mount);
    filesystem.switch_over_to(filesystem.a_shadow());
    old.expect_intact(&mount);
    (filesystem, mount, old)
}

/// Runs `start`, and waits until the master has logged that many more locks of chunks.
fn await_locks<T>(filesystem: &Filesystem, count: usize, start: impl FnOnce() -> T) -> T {
    let locks = || filesystem.changes().matches("|WRITE(").count();
    let before = locks();
    let started = start();
    wait_until("the master to lock the chunks", || locks() >= before + count);
    started
}

#[track_caller]
fn expect_to_go_on(writer: Call<io::Result<()>>) {
    await_despite_locks("the writer to go on", || writer.is_finished());
    writer.finish().unwrap();
}

fn a_crash_before_an_old_chunk_is_told_its_version_harms_nothing(_: Server) {
    let (mut filesystem, mount, mut file) = with_an_old_file();
    let writer = crash_before_chunkservers_hear(&mut filesystem, || file.start_patching(&mount, b"cut by the crash"));
    expect_to_go_on(writer);
    file.expect_intact(&Mount::new(&filesystem.cluster));
}

/// Chunkservers are told apart by their number only, so one may have come in the place of another.
fn a_stale_copy_is_not_taken_even_if_a_chunkserver_is_not_missed(_: Server) {
    let (mut filesystem, mount, mut file) = with_an_old_file();
    let (stale, current) = (0, 1);
    filesystem.stop_chunkserver(stale);
    file.patch(&mount, b"synced long ago.");
    filesystem.chunkservers[current].signal(Signal::SIGSTOP);
    let _unfinished = await_locks(&filesystem, 1, || file.clone().start_patching(&mount, b"synced long ago."));
    mount.signal(Signal::SIGSTOP);
    filesystem.stop_chunkserver(current);
    filesystem.start_chunkserver(stale);

    let master = &filesystem.cluster[filesystem.master];
    let arguments = format!("recover {} - 1 0 1 -", master.server_status().unwrap().version);
    let mut recovery = master.tool("leil-uraft-helper", &arguments).stderr(master.log_file()).spawn().unwrap();
    master.await_log("ending a write");
    pause(1000);
    assert!(!filesystem.changes().contains("|REPAIR("));
    filesystem.start_chunkserver(current);
    assert!(recovery.wait().unwrap().success());
    file.await_readable(&filesystem);
}

fn a_truncation_that_a_crash_cuts_in_two_is_mended_once_its_lock_has_run_out(_: Server) {
    let (mut filesystem, mount, mut file) = with_an_old_file();
    lan::drop_matching(&[format!("{} tcp sport 9420", lan::from(filesystem.master))]);
    let truncation = mount.spawn(|root| File::options().write(true).open(root.join("old0"))?.set_len(1000));
    wait_until("the master to lock the chunk", || filesystem.changes().contains("|TRUNC("));
    filesystem.crash_master();
    // Nothing can lift the lock that a master takes for itself.
    pause(120_000);
    expect_to_go_on(truncation);
    file.0.values_mut().for_each(|data| data.truncate(1000));
    file.expect_intact(&Mount::new(&filesystem.cluster));
}

fn a_crash_before_a_new_chunk_is_made_stops_no_writer(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    let file = Files::named("new", 1);
    let writer = crash_before_chunkservers_hear(&mut filesystem, || file.start_writing(&mount));
    expect_to_go_on(writer);
    file.expect_intact(&Mount::new(&filesystem.cluster));
}

/// A shadow downloads the file of sessions every minute, but reads it only at its start.
fn no_writer_waits_for_a_session_that_the_new_master_has_only_downloaded(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let mount = Mount::new(&filesystem.cluster);
    let cluster = &filesystem.cluster;
    for shadow in cluster.others(filesystem.master) {
        fs::copy(cluster[filesystem.master].data("sessions.sfs"), cluster[shadow].data("sessions.sfs")).unwrap();
    }
    let writer = crash_before_chunkservers_hear(&mut filesystem, || Files::named("new", 1).start_writing(&mount));
    let promoted = Instant::now();
    filesystem.cluster[filesystem.master].await_log("ending a write");
    assert!(promoted.elapsed().as_secs() < 25, "it has waited for the session for the whole 30 s");
    expect_to_go_on(writer);
}

/// The log has all of the first file's past. The second is older than the last dump. The third once had data.
fn a_crash_before_a_hole_is_filled_stops_no_writer(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let mut files = Files::named("sparse", 3);
    files.0.values_mut().for_each(|data| data.fill(0));
    let make = |mount: &Mount, name| mount.run(move |root| File::create(root.join(name))?.set_len(8192)).unwrap();
    make(&Mount::new(&filesystem.cluster), "sparse1");
    let [mount] = filesystem.mounts();
    make(&mount, "sparse0");
    mount.run(|root| fs::write(root.join("sparse2"), "data")).unwrap();
    make(&mount, "sparse2");
    lan::drop_matching(&[format!("{} tcp sport 9420", lan::from(filesystem.master))]);
    let mut each = Vec::from_iter(files.0.into_iter().map(|file| Files([file].into())));
    let writers = await_locks(&filesystem, 3, || {
        Vec::from_iter(each.iter_mut().map(|file| file.start_patching(&mount, b"fills the hole..")))
    });
    filesystem.crash_master();
    writers.into_iter().for_each(expect_to_go_on);
    each.iter().for_each(|file| file.expect_intact(&Mount::new(&filesystem.cluster)));
}

fn a_dump_after_the_crash_does_not_keep_a_hole_from_being_filled(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    let mut file = Files::named("sparse", 1);
    file.0.values_mut().for_each(|data| data.fill(0));
    mount.run(|root| File::create(root.join("sparse0"))?.set_len(8192)).unwrap();
    filesystem.await_chunkservers_known();
    // Nothing is mended while the chunkserver is away.
    lan::drop_matching(&["tcp sport 9420".to_owned()]);
    let writer = await_locks(&filesystem, 1, || file.start_patching(&mount, b"fills the hole.."));
    let old = filesystem.crash_master();
    filesystem.cluster[filesystem.master].await_log("has left chunks missing");
    metadata::dump(&filesystem.cluster[filesystem.master]);
    lan::drop_matching(&[format!("{} tcp sport 9420", lan::from(old))]);
    expect_to_go_on(writer);
    file.expect_intact(&Mount::new(&filesystem.cluster));
}

fn a_chunk_that_was_to_be_copied_for_a_snapshot_is_not_made_a_hole(_: Server) {
    let (mut filesystem, mount, mut file) = with_an_old_file();
    let mut snapshot = Command::new(upstream::program(["leil", "saunafs"]));
    run(snapshot.arg("makesnapshot").args(["old0", "snapshot"].map(|name| mount.root().join(name))));
    let _writer = crash_before_chunkservers_hear(&mut filesystem, || file.start_patching(&mount, b"cut by the crash"));
    filesystem.cluster[filesystem.master].await_log("ending a write");
    pause(1000);
    assert!(!filesystem.changes().contains("|REPAIR("));
}

fn crash_before_chunkservers_hear<T>(filesystem: &mut Filesystem, start_write: impl FnOnce() -> T) -> T {
    let chunks = |filesystem: &Filesystem| Vec::from_iter(filesystem.chunkservers.iter().map(|each| each.chunks()));
    let before = chunks(filesystem);
    // A recovery that cannot tell whether all of them are back mends no such chunk.
    filesystem.await_chunkservers_known();
    // The filter stays, because the kernel goes on sending what a dead process has written.
    lan::drop_matching(&[format!("{} tcp sport 9420", lan::from(filesystem.master))]);
    let writer = await_locks(filesystem, 1, start_write);
    assert_eq!(chunks(filesystem), before);
    filesystem.crash_master();
    writer
}

fn chunkservers_that_die_while_recovery_renews_a_lock_lose_no_file(_: Server) {
    let (mut filesystem, mount, mut file) = with_an_old_file();
    filesystem.await_chunkservers_known();
    filesystem.chunkservers.iter().for_each(|chunkserver| chunkserver.signal(Signal::SIGSTOP));
    let writer = await_locks(&filesystem, 1, || file.start_patching(&mount, b"without a reply."));
    let client = Family::V4.ip(CLIENT);
    lan::drop_matching(&[format!("{} ip daddr {client} tcp sport 9421", lan::from(filesystem.master))]);
    // The renewal waits for this mount, and the chunkservers are cut off meanwhile.
    mount.signal(Signal::SIGSTOP);
    for chunkserver in &filesystem.chunkservers {
        chunkserver.signal(Signal::SIGCONT);
        wait_until("the chunk to be ready", || chunkserver.chunks().into_values().eq([2]));
    }
    filesystem.await_replication();
    filesystem.crash_master();
    filesystem.chunkservers.iter().for_each(|chunkserver| chunkserver.await_listed(&filesystem.cluster));
    lan::drop_matching(&["tcp sport 9420".to_owned()]);
    await_locks(&filesystem, 1, || mount.signal(Signal::SIGCONT));
    filesystem.chunkservers.iter_mut().for_each(|chunkserver| chunkserver.kill());
    lan::drop_matching(&[]);
    (0..2).for_each(|chunkserver| filesystem.start_chunkserver(chunkserver));
    expect_to_go_on(writer);
    file.expect_intact(&Mount::new(&filesystem.cluster));
}

fn a_lock_whose_reply_was_lost_in_a_crash_stops_no_writer(_: Server) {
    lose_the_replies_to_writes(Filesystem::crash_master);
}

fn a_lock_whose_reply_was_lost_with_the_host_stops_no_writer(_: Server) {
    lose_the_replies_to_writes(Filesystem::lose_master);
}

/// An old chunk and a new one are ready on the chunkservers, and locked for clients that never hear of it.
fn lose_the_replies_to_writes(fault: fn(&mut Filesystem) -> usize) {
    let (mut filesystem, mount, mut old) = with_an_old_file();
    let new = Files::named("new", 1);
    // The master replies only when the chunkservers have.
    filesystem.chunkservers.iter().for_each(|chunkserver| chunkserver.signal(Signal::SIGSTOP));
    let writers =
        await_locks(&filesystem, 2, || [old.start_patching(&mount, b"without a reply."), new.start_writing(&mount)]);
    let client = Family::V4.ip(CLIENT);
    lan::drop_matching(&[format!("{} ip daddr {client} tcp sport 9421", lan::from(filesystem.master))]);
    for chunkserver in &filesystem.chunkservers {
        chunkserver.signal(Signal::SIGCONT);
        wait_until("the chunks to be ready", || chunkserver.chunks().into_values().eq([2, 1]));
    }
    filesystem.await_replication();
    fault(&mut filesystem);
    writers.into_iter().for_each(expect_to_go_on);
    old.0.extend(new.0);
    old.expect_intact(&Mount::new(&filesystem.cluster));
}
