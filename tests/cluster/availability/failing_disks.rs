//! Data disks that are full, read-only, gone or hanging.

use crate::rig::by_hand::{by_hand, helper, kill_server, last_change, version, write};
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::data_disk::{fill, move_to};
use crate::rig::host::Host;
use crate::rig::watch::Watch;
use crate::rig::{data_disk, disk, metadata, pause, run, sandbox, stand_in, upstream, wait_until};
use leil_uraft::node::{Defect, Disk};
use leil_uraft::report::Fitness;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

crate::tests! {
    the_master_leaves_a_full_disk_but_only_for_one_with_room: Real,
    the_master_leaves_a_folder_that_is_gone_and_no_server_starts_in_its_place: Real,
    no_server_starts_on_a_disk_that_was_unmounted_while_none_ran: Real,
    the_master_leaves_a_filesystem_that_has_turned_read_only: Real + "mkfs.ext4" + "/dev/loop-control",
    the_master_leaves_a_frozen_filesystem: Real + "mkfs.ext4" + "fsfreeze" + "/dev/loop-control",
    a_change_that_a_stopping_server_cannot_log_is_sent_on: StandIn,
    a_dump_that_fits_does_not_make_the_disk_full: Real,
    watch_tells_a_read_only_disk_from_its_sandbox: Real,
    watch_answers_while_the_disk_hangs: Real + "/dev/fuse",
}

const BUSY: Duration = Duration::from_millis(2);

/// Host 0 is master, and host 1 is next by priority.
fn boot_on(server: Server, mount: impl Fn(&Path)) -> Cluster {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        move_to(host.set("URAFT_PRIORITY", 200 - host.id), &mount);
    }
    assert_eq!(cluster.boot(), 0);
    cluster
}

fn small_disk(folder: &Path) {
    sandbox::mount_tmpfs(folder, "size=16m");
}

/// It goes with the sandbox, and its loop device with it.
fn ext4(folder: &Path) {
    let image = folder.parent().unwrap().join("image");
    File::create(&image).unwrap().set_len(64 << 20).unwrap();
    run(Command::new("mkfs.ext4").arg("-q").arg(&image));
    run(Command::new("mount").args(["-o", "loop,errors=remount-ro"]).arg(image).arg(folder));
}

/// As another node's status shows it.
#[track_caller]
fn await_disk(cluster: &Cluster, host: usize, disk: Option<Disk>) {
    let is_fault = disk.is_some_and(|disk| disk != Disk::Low);
    cluster[(host + 1) % 3].await_status(&format!("host {host}'s disk to be {disk:?}"), |status| {
        let node = &status.nodes[host];
        let is_blamed = node.degraded.iter().any(|reason| reason.check == Defect::Disk);
        node.disk == disk && is_blamed == is_fault && (node.fitness == Fitness::Fit) != is_fault
    });
}

fn the_master_leaves_a_full_disk_but_only_for_one_with_room(server: Server) {
    let mut cluster = boot_on(server, small_disk);
    let client = Client::start(&cluster, BUSY);
    fill(&cluster[0], 2 << 20);
    await_disk(&cluster, 0, Some(Disk::Low));
    fill(&cluster[1], 0);
    fill(&cluster[0], 0);
    assert_eq!(cluster.await_other_master(0), 2);
    client.await_progress();
    cluster.expect_no_failover(|cluster| {
        fill(&cluster[2], 0);
        for host in 0..3 {
            await_disk(cluster, host, Some(Disk::Full));
        }
        cluster[2].await_ctl("doctor", 1, "data disk is full");
        // Longer than a handover takes to begin.
        pause(1000);
        client.await_progress();
    });
    let while_full = version(&cluster[1]);
    for host in [2, 1, 0] {
        fs::remove_file(cluster[host].data("filler")).unwrap();
    }
    for host in 0..3 {
        await_disk(&cluster, host, None);
    }
    assert_eq!((cluster.await_settled(), client.stop()), (2, 0));
    // The logs have gaps, so only a new dump makes the disks whole.
    for host in &cluster.hosts[1..] {
        wait_until("a dump", || metadata::dumped_version(host) >= Some(while_full));
    }
}

fn the_master_leaves_a_folder_that_is_gone_and_no_server_starts_in_its_place(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        host.set("URAFT_PRIORITY", 200 - host.id);
    }
    move_to(&cluster[1], small_disk);
    assert_eq!(cluster.boot(), 0);
    let client = Client::start(&cluster, BUSY);
    let [folder, elsewhere] = ["data", "elsewhere"].map(|name| cluster[0].folder.join(name));
    fs::rename(&folder, &elsewhere).unwrap();
    assert_eq!(cluster.await_other_master(0), 1);
    client.await_progress();
    umount2(&cluster[1].data(""), MntFlags::MNT_DETACH).unwrap();
    assert_eq!(cluster.await_other_master(1), 2);
    client.await_progress();
    for host in [0, 1] {
        await_disk(&cluster, host, Some(Disk::Gone));
        cluster[host].await_log("is gone; put it back");
        assert_eq!(cluster[host].processes_named("sfsmaster"), []);
    }
    assert_eq!(fs::read_dir(cluster[1].data("")).unwrap().count(), 0);
    fs::rename(&elsewhere, &folder).unwrap();
    cluster[1].start_server();
    for host in [0, 1] {
        await_disk(&cluster, host, None);
    }
    assert_eq!((cluster.await_settled(), client.stop()), (2, 0));
}

fn no_server_starts_on_a_disk_that_was_unmounted_while_none_ran(server: Server) {
    let mut cluster = boot_on(server, small_disk);
    let host = &mut cluster[2];
    host.end_daemon(Signal::SIGTERM);
    helper(host, "stop-leil-ha-master");
    umount2(&host.data(""), MntFlags::MNT_DETACH).unwrap();
    let refusal = host.tool("leil-uraft-helper", "start-leil-ha-master").output().unwrap();
    let said = String::from_utf8(refusal.stderr).unwrap();
    let (_, note) = said.trim().split_once("remove ").expect("a way to say that the change is meant");
    host.start_daemon();
    await_disk(&cluster, 2, Some(Disk::Gone));
    cluster[2].await_log("is no longer a mount point");
    assert_eq!(fs::read_dir(cluster[2].data("")).unwrap().count(), 0);
    fs::remove_file(note).unwrap();
    await_disk(&cluster, 2, None);
    assert_eq!(cluster.await_settled(), 0);
}

fn the_master_leaves_a_filesystem_that_has_turned_read_only(server: Server) {
    let cluster = boot_on(server, ext4);
    let client = Client::start(&cluster, BUSY);
    let folder = cluster[0].data("");
    mount(None::<&str>, &folder, None::<&str>, MsFlags::MS_REMOUNT, Some("abort")).unwrap();
    assert_eq!(cluster.await_other_master(0), 1);
    client.await_progress();
    await_disk(&cluster, 0, Some(Disk::ReadOnly));
    cluster[0].await_log("its data disk is read-only");
    // Otherwise the daemon may start the server on the bare mount point.
    cluster[0].expect_ctl("pause", 0, "");
    wait_until("the disk to be free", || nix::mount::umount(&folder).is_ok());
    run(Command::new("mount").args(["-o", "loop"]).arg(cluster[0].folder.join("image")).arg(&folder));
    cluster[0].expect_ctl("resume", 0, "");
    await_disk(&cluster, 0, None);
    assert_eq!((cluster.await_settled(), client.stop()), (1, 0));
}

/// Whoever writes to a frozen filesystem can't even be killed, so it must be thawed however the test ends.
struct Frozen<'a>(&'a Host);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze").arg("-u").arg(self.0.data("")).status();
    }
}

fn freeze(host: &Host) -> Frozen<'_> {
    run(Command::new("fsfreeze").arg("-f").arg(host.data("")));
    Frozen(host)
}

fn the_master_leaves_a_frozen_filesystem(server: Server) {
    let cluster = boot_on(server, ext4);
    // An idle master still answers, and hands over. A busy one hangs at its next change.
    write(&cluster);
    let frozen = freeze(&cluster[0]);
    assert_eq!(cluster.await_other_master(0), 1);
    await_disk(&cluster, 0, Some(Disk::Hanging));
    drop(frozen);
    cluster.await_settled();
    let client = Client::start(&cluster, BUSY);
    let frozen = freeze(&cluster[1]);
    await_disk(&cluster, 1, Some(Disk::Hanging));
    cluster.await_other_master(1);
    client.await_progress();
    drop(frozen);
    await_disk(&cluster, 1, None);
    cluster.await_settled();
    assert_eq!(client.stop(), 0);
    assert!(cluster.hosts.iter().all(|host| !host.log().contains("watch timeout")));
}

fn a_change_that_a_stopping_server_cannot_log_is_sent_on(server: Server) {
    let cluster = boot_on(server, small_disk);
    cluster[0].fault(stand_in::LATE_CHANGE, true);
    cluster[0].expect_ctl("pause", 0, "Paused");
    fill(&cluster[0], 0);
    wait_until("the log's last block to be full", || {
        let before = cluster[0].read("data/changelog.sfs");
        write(&cluster);
        cluster[0].read("data/changelog.sfs") == before
    });
    cluster[0].expect_ctl("resume", 0, "Resumed");
    assert!(last_change(&cluster[cluster.await_other_master(0)]).ends_with("|LATE()"));
    assert!(!cluster[0].read("data/changelog.sfs").contains("LATE"));
}

fn a_dump_that_fits_does_not_make_the_disk_full(server: Server) {
    let cluster = by_hand(1, server, |cluster| {
        metadata::install(cluster, 300_000);
        data_disk::limit(&cluster[0], 100);
    });
    let host = &cluster[0];
    // The first dump, which may still be under way, takes its room for good.
    metadata::dump(host);
    let size = fs::metadata(host.data("metadata.sfs")).unwrap().len();
    fill(host, size + (2 << 20));
    let mut watch = Watch::start(host);
    watch.await_words("disk=low");
    std::thread::scope(|scope| {
        let dumps = scope.spawn(|| {
            for _ in 0..40 {
                metadata::dump(host);
            }
        });
        while !dumps.is_finished() {
            let line = watch.ask();
            assert!(line.contains("disk=low"), "{line}");
            pause(20);
        }
    });
    fill(host, size - (2 << 20));
    Watch::start(host).await_words("disk=full");
}

fn watch_tells_a_read_only_disk_from_its_sandbox(server: Server) {
    let cluster = by_hand(1, server, |cluster| move_to(&cluster[0], small_disk));
    let host = &cluster[0];
    metadata::dump(host);
    let folder = host.data("");
    let remount =
        |flags| mount(None::<&str>, &folder, None::<&str>, MsFlags::MS_REMOUNT | flags, None::<&str>).unwrap();
    let sandboxed = || Watch::run(host, host.tool("leil-uraft-helper", "watch").env("LEIL_URAFT_LAUNCHER", "required"));
    mount(Some(&folder), &folder, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    remount(MsFlags::MS_BIND | MsFlags::MS_RDONLY);
    Watch::start(host).await_words("role=master disk=read-only");
    assert!(!sandboxed().await_words(&format!("role=master software={}", upstream::release())).contains("disk="));
    kill_server(host);
    remount(MsFlags::MS_RDONLY);
    sandboxed().await_words("dead disk=read-only");
}

fn watch_answers_while_the_disk_hangs(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let host = &cluster[0];
    // No dump is to be under way when its file is covered.
    metadata::dump(host);
    let mut watch = Watch::start(host);
    watch.await_words("role=master");
    let contents = host.folder.join("contents");
    fs::copy(host.data("metadata.sfs"), &contents).unwrap();
    let disk = disk::Disk::mount(&host.data("metadata.sfs"), &contents);
    disk.stall();
    watch.await_unasked("disk=hanging");
    write(&cluster);
    watch.await_words(&format!("role=master version={} disk=hanging", version(host)));
    host.signal_server(Signal::SIGSTOP);
    watch.await_words("silent disk=hanging");
    kill_server(host);
    for _ in 0..3 {
        watch.await_words("dead disk=hanging");
    }
    assert!(host.processes_named("uraft-disk").len() == 1 && host.processes_named("uraft-look").len() <= 2);
    disk.resume();
    wait_until("the disk to be well", || !watch.ask().contains("disk="));
}
