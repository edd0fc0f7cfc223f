//! No inode, chunk or session id of a lost change is given out again. The judge is what clients find in their files.

use crate::rig::chunkserver::ask_master;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::files::{Files, create, overwrite};
use crate::rig::filesystem::Filesystem;
use crate::rig::mount::{Call, Mount};
use crate::rig::{metadata, wait_for, wait_until};
use nix::sys::signal::Signal;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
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
