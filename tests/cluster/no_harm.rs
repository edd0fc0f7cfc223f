//! A failover harms nothing but the changes that it loses. The judge is what clients find in their files.

use crate::rig::chunkserver::ask_master;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::filesystem::{ERASURE_CODED, Filesystem, QUICK_FILE_TEST, await_despite_locks};
use crate::rig::lan::{self, CLIENT, Family};
use crate::rig::mount::{Call, Mount};
use crate::rig::{metadata, pause, wait_for, wait_until};
use nix::sys::signal::Signal;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::mpsc;

crate::tests! {
    files_kept_open_reach_no_other_file_after_a_lost_host: Real + "nft" + "/dev/fuse",
    files_kept_open_reach_no_other_file_after_an_isolation: Real + "nft" + "/dev/fuse",
    no_chunk_or_session_id_is_given_twice_when_a_chunkserver_is_late: Real + "nft" + "/dev/fuse",
    no_chunk_or_session_id_is_given_twice_when_a_chunkserver_is_lost_too: Real + "nft" + "/dev/fuse",
    no_id_is_given_twice_after_a_restore: Real + "/dev/fuse",
    free_inode_numbers_are_skipped_as_well_as_new_ones: Real + "nft" + "/dev/fuse",
    chunk_ids_are_skipped_in_a_cluster_with_a_name_of_its_own: Real + "nft",
    a_recovery_leaves_nothing_behind: Real + "nft" + "/dev/fuse",
    overwritten_files_are_readable_when_the_old_master_is_back: Real + "nft" + "/dev/fuse",
    overwritten_files_are_readable_though_the_old_master_never_returns: Real + "nft" + "/dev/fuse",
    overwritten_files_are_readable_while_one_of_two_copies_is_away: Real + "nft" + "/dev/fuse",
    erasure_coded_files_that_were_overwritten_are_readable: Real + "nft" + "/dev/fuse",
    truncated_files_are_readable_when_the_old_master_is_back: Real + "nft" + "/dev/fuse",
    nothing_is_set_back_or_erased_while_the_newer_copy_is_away: Real + "nft" + "/dev/fuse",
    a_crash_before_an_old_chunk_is_told_its_version_harms_nothing: Real + "nft" + "/dev/fuse",
    a_stale_copy_is_not_taken_even_if_a_chunkserver_is_not_missed: Real + "nft" + "/dev/fuse",
    a_truncation_that_a_crash_cuts_in_two_is_mended_once_its_lock_has_run_out: Real + "nft" + "/dev/fuse",
    a_crash_before_a_new_chunk_is_made_stops_no_writer: Real + "nft" + "/dev/fuse",
    a_lock_whose_reply_was_lost_in_a_crash_stops_no_writer: Real + "nft" + "/dev/fuse",
    a_lock_whose_reply_was_lost_with_the_host_stops_no_writer: Real + "nft" + "/dev/fuse",
}

const FILE_BYTES: usize = 8192;
const PATCH_OFFSET: usize = 100;

/// Files by name, with what each must hold.
#[derive(Clone, Default)]
struct Files(BTreeMap<String, Vec<u8>>);

impl Files {
    /// Each repeats its own name, so that another file's data tells where it came from.
    fn named(prefix: &str, count: usize) -> Files {
        let file = |number| {
            let name = format!("{prefix}{number}");
            let data = format!("{name};").bytes().cycle().take(FILE_BYTES).collect();
            (name, data)
        };
        Files((0..count).map(file).collect())
    }

    fn start_writing(&self, mount: &Mount) -> Call<io::Result<()>> {
        let files = self.0.clone();
        mount.spawn(move |root| files.iter().try_for_each(|(name, data)| create(&root.join(name), data).map(drop)))
    }

    #[track_caller]
    fn write(self, mount: &Mount) -> Files {
        self.start_writing(mount).finish().unwrap();
        self
    }

    /// Overwrites a few bytes of each file, and syncs it.
    fn start_patching(&mut self, mount: &Mount, patch: &'static [u8; 16]) -> Call<io::Result<()>> {
        for data in self.0.values_mut() {
            data[PATCH_OFFSET..][..patch.len()].copy_from_slice(patch);
        }
        let names: Vec<_> = self.0.keys().cloned().collect();
        mount.spawn(move |root| {
            names.iter().try_for_each(|name| overwrite(&File::options().write(true).open(root.join(name))?, patch))
        })
    }

    #[track_caller]
    fn patch(&mut self, mount: &Mount, patch: &'static [u8; 16]) {
        self.start_patching(mount, patch).finish().unwrap();
    }

    fn inodes(&self, mount: &Mount) -> BTreeSet<u64> {
        let names: Vec<_> = self.0.keys().cloned().collect();
        mount.run(move |root| names.iter().map(|name| fs::metadata(root.join(name)).unwrap().ino()).collect())
    }

    /// What is wrong with each file that doesn't hold its data.
    fn faults(&self, mount: &Mount) -> Vec<String> {
        let judge = |(name, wanted): (String, Vec<u8>)| {
            mount.spawn(move |root| match fs::read(root.join(&name)) {
                Ok(found) if found == wanted => None,
                Ok(found) => {
                    let place = found.iter().zip(&wanted).take_while(|(found, wanted)| found == wanted).count();
                    let text = found[place..found.len().min(place + 24)].escape_ascii();
                    Some(format!("{name} has {} bytes, with \"{text}\" at {place}", found.len()))
                }
                Err(error) => Some(format!("{name}: {error}")),
            })
        };
        let reads: Vec<_> = self.0.clone().into_iter().map(judge).collect();
        reads.into_iter().filter_map(Call::finish).collect()
    }

    #[track_caller]
    fn expect_intact(&self, mount: &Mount) {
        assert_eq!(self.faults(mount), [""; 0], "of {} files", self.0.len());
    }

    /// They may be unreadable until they are mended, but must never show wrong data.
    #[track_caller]
    fn await_readable(&self, filesystem: &Filesystem) {
        let mount = Mount::impatient(&filesystem.cluster);
        let mut told = Vec::new();
        wait_until("the files to be readable", || {
            let faults = self.faults(&mount);
            assert!(faults.iter().all(|fault| fault.contains("Input/output error")), "{faults:#?}");
            if faults != told {
                eprintln!("{} of {} files give EIO", faults.len(), self.0.len());
                told = faults;
            }
            told.is_empty()
        });
    }
}

fn create(path: &Path, data: &[u8]) -> io::Result<File> {
    let mut file = File::create(path)?;
    file.write_all(data).and_then(|()| file.sync_all())?;
    Ok(file)
}

fn overwrite(file: &File, patch: &[u8]) -> io::Result<()> {
    file.write_all_at(patch, PATCH_OFFSET as u64).and_then(|()| file.sync_all())
}

/// An application that has made files and keeps them open.
struct KeptOpen {
    go_on: mpsc::Sender<()>,
    application: Call<usize>,
}

impl KeptOpen {
    fn new(mount: &Mount, files: &Files) -> KeptOpen {
        let files = files.0.clone();
        let (tell_made, made) = mpsc::channel();
        let (go_on, told) = mpsc::channel();
        let application = mount.spawn(move |root| {
            let open: Vec<_> = files.iter().map(|(name, data)| create(&root.join(name), data).unwrap()).collect();
            tell_made.send(()).unwrap();
            told.recv().map_or(0, |()| open.iter().filter(|file| overwrite(file, b"from a lost file").is_ok()).count())
        });
        wait_for("the files to be made", || made.try_recv().ok());
        KeptOpen { go_on, application }
    }

    /// The files are gone, so each write must fail, and none may land in one of `others`.
    #[track_caller]
    fn expect_writes_to_fail(self, others: &Files, mount: &Mount) {
        self.go_on.send(()).unwrap();
        let acknowledged = self.application.finish();
        others.expect_intact(mount);
        assert_eq!(acknowledged, 0, "writes to files that are lost were acknowledged");
    }
}

fn files_kept_open_reach_no_other_file_after_a_lost_host(_: Server) {
    keep_files_open_through(Filesystem::power_off_master);
}

fn files_kept_open_reach_no_other_file_after_an_isolation(_: Server) {
    keep_files_open_through(Filesystem::isolate_master);
}

fn keep_files_open_through(fault: fn(&mut Filesystem)) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let [first, second] = filesystem.mounts();
    filesystem.hold_up_replication();
    let kept_open = KeptOpen::new(&first, &Files::named("lost", 24));
    fault(&mut filesystem);
    // It asks from the moment that the old master is gone, and so is served as early as any client can be.
    let holds_the_address = || filesystem.cluster.record().holding.contains(&filesystem.master);
    wait_until("the old master to lose the address", || !holds_the_address());
    let new = Files::named("new", 40).write(&second);
    kept_open.expect_writes_to_fail(&new, &second);
}

fn no_chunk_or_session_id_is_given_twice_when_a_chunkserver_is_late(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    make_files_while_the_newest_chunks_are_away(filesystem, |filesystem| {
        filesystem.chunkservers[0].kill();
        filesystem.lose_master()
    });
}

fn no_chunk_or_session_id_is_given_twice_when_a_chunkserver_is_lost_too(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver_on(filesystem.master);
    make_files_while_the_newest_chunks_are_away(filesystem, Filesystem::lose_master);
}

/// The first chunkserver gets every chunk of the lost window, and `fault` takes it away with the master.
fn make_files_while_the_newest_chunks_are_away(mut filesystem: Filesystem, fault: fn(&mut Filesystem) -> usize) {
    let other = filesystem.add_chunkserver();
    filesystem.stop_chunkserver(other);
    filesystem.hold_up_replication();
    let first = Mount::new(&filesystem.cluster);
    Files::named("lost", 20).write(&first);
    let lost_session = filesystem.session_of(&first);
    // Were it to come back first, it would be refused and get a new session.
    first.signal(Signal::SIGSTOP);
    filesystem.start_chunkserver(other);
    let old = fault(&mut filesystem);

    let second = Mount::new(&filesystem.cluster);
    let new = Files::named("new", 20).write(&second);
    let new_session = filesystem.session_of(&second);
    first.signal(Signal::SIGCONT);
    let [lost_chunks, new_chunks] = [0, other].map(|number| filesystem.chunkservers[number].chunks());
    assert_eq!([lost_chunks.len(), new_chunks.len()], [20, 20]);
    filesystem.bring_back(old);
    filesystem.start_chunkserver(0);
    // Which of two copies a client reads is left to chance, so the ids are compared as well.
    let twice: Vec<_> = new_chunks.keys().filter(|id| lost_chunks.contains_key(id)).collect();
    let faults = new.faults(&Mount::new(&filesystem.cluster));
    assert!(
        faults.is_empty() && twice.is_empty() && new_session != lost_session,
        "{faults:#?}\nchunk ids given twice: {twice:?}\nsession {lost_session} was lost, and the next is {new_session}"
    );
}

fn no_id_is_given_twice_after_a_restore(_: Server) {
    let mut filesystem = Filesystem::new("");
    let [away, other] = [(); 2].map(|()| filesystem.add_chunkserver());
    filesystem.stop_chunkserver(other);
    let (backup, _) = metadata::back_up(&filesystem.cluster, filesystem.master);
    let first = Mount::new(&filesystem.cluster);
    let kept_open = KeptOpen::new(&first, &Files::named("lost", 10));
    let lost_session = filesystem.session_of(&first);
    first.signal(Signal::SIGSTOP);
    filesystem.stop_chunkserver(away);
    filesystem.start_chunkserver(other);
    let restore = format!("restore {} --accept-loss", backup.display());
    filesystem.cluster[filesystem.master].expect_ctl(&restore, 0, "is master");

    let second = Mount::new(&filesystem.cluster);
    let new = Files::named("new", 20).write(&second);
    let new_session = filesystem.session_of(&second);
    let [lost_chunks, new_chunks] = [away, other].map(|number| filesystem.chunkservers[number].chunks());
    filesystem.start_chunkserver(away);
    first.signal(Signal::SIGCONT);
    kept_open.expect_writes_to_fail(&new, &second);
    assert!(new_chunks.keys().all(|id| !lost_chunks.contains_key(id)), "{lost_chunks:?} and then {new_chunks:?}");
    assert_ne!(new_session, lost_session);
}

/// The lost master may have given out any of the numbers that deleted files have left.
fn free_inode_numbers_are_skipped_as_well_as_new_ones(server: Server) {
    const HIGHEST: u32 = 40_000;
    let mut cluster = Cluster::new(3, server);
    metadata::install(&cluster, 1);
    let file = File::options().write(true).open(cluster[0].data("metadata.sfs")).unwrap();
    file.write_all_at(&HIGHEST.to_be_bytes(), 8).unwrap();
    // The first master can't know what became of the one before.
    let master = cluster.boot();
    cluster[master].await_log("inode numbers");
    let inode = Mount::new(&cluster).run(|root| File::create(root.join("new")).unwrap().metadata().unwrap().ino());
    assert!(inode > u64::from(HIGHEST) + 10_000, "{inode}");
}

fn chunk_ids_are_skipped_in_a_cluster_with_a_name_of_its_own(_: Server) {
    let mut filesystem = Filesystem::new("CLUSTER_ID = archive");
    filesystem.lose_master();
    assert!(filesystem.changes().contains("|NEXTCHUNKID("), "{}", filesystem.cluster[filesystem.master].log());
}

fn a_recovery_leaves_nothing_behind(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    let old = Files::named("old", 2).write(&mount);
    let root = |mount: &Mount| {
        mount.run(|root| fs::metadata(root).map(|root| (root.mode(), root.uid(), root.nlink())).unwrap())
    };
    let root_before = root(&mount);
    filesystem.hold_up_replication();
    let lost_inodes = Files::named("lost", 5).write(&mount).inodes(&mount);
    filesystem.lose_master();
    let new = Files::named("new", 1).write(&mount);
    assert!(new.inodes(&mount).is_disjoint(&lost_inodes), "no inode number was skipped");

    // The recovery may go on for a while after clients are let in.
    wait_until("the master to list no mount but the test's", || {
        ask_master(&filesystem.cluster, "list-mounts").len() == 1
    });
    let names = mount.run(|root| {
        let names = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.collect::<BTreeSet<_>>()
    });
    assert_eq!(Vec::from_iter(names), ["new0", "old0", "old1"]);
    assert_eq!(root(&mount), root_before);
    old.expect_intact(&mount);
    let cluster = &filesystem.cluster;
    let info = ask_master(cluster, "info").remove(0);
    assert_eq!([&info[5], &info[7], &info[8]], ["0", "0", "4"], "files in the trash, reserved files, and all inodes");
    let chunkservers = ask_master(cluster, "list-chunkservers");
    assert_eq!(chunkservers.len(), 1, "{chunkservers:?}");
}

fn overwritten_files_are_readable_when_the_old_master_is_back(_: Server) {
    let mut filesystem = Filesystem::new("");
    filesystem.add_chunkserver();
    let (files, old) = overwrite_in_a_lost_window(&mut filesystem, "1");
    filesystem.bring_back(old);
    files.await_readable(&filesystem);
}

fn overwritten_files_are_readable_though_the_old_master_never_returns(_: Server) {
    let mut filesystem = Filesystem::new(QUICK_FILE_TEST);
    filesystem.add_chunkserver();
    let (files, _) = overwrite_in_a_lost_window(&mut filesystem, "1");
    files.await_readable(&filesystem);
}

fn overwritten_files_are_readable_while_one_of_two_copies_is_away(_: Server) {
    let mut filesystem = Filesystem::new(QUICK_FILE_TEST);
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
        let name = name.clone();
        mount.run(move |root| File::options().write(true).open(root.join(name))?.set_len(KEPT_BYTES as u64)).unwrap();
        data[KEPT_BYTES..].fill(0);
    }
    let old = filesystem.lose_master();
    filesystem.bring_back(old);
    files.await_readable(&filesystem);
}

fn nothing_is_set_back_or_erased_while_the_newer_copy_is_away(_: Server) {
    let mut filesystem = Filesystem::new(QUICK_FILE_TEST);
    let newer = filesystem.add_chunkserver_on(filesystem.a_shadow());
    let [mount] = filesystem.mounts();
    let mut files = Files::named("single", 4).write(&mount);
    let older = filesystem.add_chunkserver();
    mount.set_goal("", "2");
    files.0.extend(Files::named("double", 4).write(&mount).0);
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
    let arguments = format!("recover {} - 1 0", master.server_status().unwrap().version);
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

fn crash_before_chunkservers_hear<T>(filesystem: &mut Filesystem, start_write: impl FnOnce() -> T) -> T {
    let chunks = |filesystem: &Filesystem| Vec::from_iter(filesystem.chunkservers.iter().map(|each| each.chunks()));
    let before = chunks(filesystem);
    // The filter stays, because the kernel goes on sending what a dead process has written.
    lan::drop_matching(&[format!("{} tcp sport 9420", lan::from(filesystem.master))]);
    let writer = await_locks(filesystem, 1, start_write);
    assert_eq!(chunks(filesystem), before);
    filesystem.crash_master();
    writer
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
