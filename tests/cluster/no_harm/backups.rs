//! The helper's verbs that replace a copy, run by hand.

use crate::rig::by_hand::{await_following, by_hand, expect_refusal, helper, kill_server, version, write};
use crate::rig::chunkserver::Chunkserver;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::mount::Mount;
use crate::rig::naming::named;
use crate::rig::{data_disk, metadata, run, wait_until};
use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};

crate::tests! {
    a_backup_replaces_every_copy_and_the_old_ones_are_kept: Real,
    a_backup_is_staged_only_if_it_is_whole_and_there_is_room: Real,
    a_backup_with_every_kind_of_file_passes_the_check: Real,
}

fn names(folder: &Path, start: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    files.filter(|file| file.file_name().unwrap().to_string_lossy().starts_with(start)).collect()
}

/// What the server's own tool makes of the one folder that the host has kept.
#[track_caller]
fn kept_version(cluster: &Cluster, host: usize) -> u64 {
    let [kept] = &names(&cluster[host].data(""), "replaced-")[..] else { panic!("host {host} has not one old copy") };
    run(cluster[host].command(named("sfsmetarestore")).args(["-a", "-d"]).arg(kept));
    u64::from_be_bytes(*fs::read(kept.join(named("metadata.sfs"))).unwrap()[12..].first_chunk().unwrap())
}

fn a_backup_replaces_every_copy_and_the_old_ones_are_kept(server: Server) {
    let cluster = by_hand(3, server, |_| {});
    write(&cluster);
    let (backup, backed_up) = metadata::back_up(&cluster, 0);
    write(&cluster);
    for (verb, end) in [("check-backup", "\n"), ("stage-backup", "")] {
        assert_eq!(helper(&cluster[0], &format!("{verb} {}", backup.display())).0, format!("{backed_up}{end}"));
    }
    let restore = &format!("restore {backed_up}");
    expect_refusal(&cluster[0], "restore 0", "not 0");
    for verb in [restore, "reinit"] {
        expect_refusal(&cluster[0], verb, "is the master");
    }
    for shadow in &cluster.hosts[1..] {
        await_following(shadow, &cluster[0]);
    }
    let old = version(&cluster[0]);
    assert!(old > backed_up);
    kill_server(&cluster[0]);
    helper(&cluster[0], "drop-ip");
    assert_eq!(helper(&cluster[1], "keep-copy").0, "0");
    let inode = || fs::metadata(cluster[1].data("metadata.sfs")).ok().map(|file| file.ino());
    let before_download = inode();

    let (printed, said) = helper(&cluster[0], restore);
    assert!(printed == backed_up.to_string() && said.contains("/data/replaced-"), "{printed} {said}");
    assert_eq!(helper(&cluster[0], restore), (backed_up.to_string(), String::new()));
    assert_eq!(helper(&cluster[2], "reinit").0, "0");
    assert_eq!(helper(&cluster[2], "metadata-version").0, "0");
    helper(&cluster[0], "promote");
    // A master may log a change of its own at any moment.
    let logged =
        || ["data/changelog.sfs", "data/changelog.sfs.1"].map(|log| cluster[0].read(log)).concat().lines().count();
    wait_until("the backup's version", || version(&cluster[0]) == backed_up + logged() as u64);
    // The verb can be repeated until the server has replaced the backup.
    metadata::dump(&cluster[0]);
    expect_refusal(&cluster[0], restore, "no backup is staged");

    // This shadow finds the new master by itself, and overwrites its files. It then replays its own log.
    wait_until("a download", || inode() != before_download);
    write(&cluster);
    assert_eq!(helper(&cluster[1], "reinit").0, "0");
    for shadow in &cluster.hosts[1..] {
        await_following(shadow, &cluster[0]);
    }
    assert_eq!([0, 1, 2].map(|host| kept_version(&cluster, host)), [old; 3]);
}

fn a_backup_is_staged_only_if_it_is_whole_and_there_is_room(server: Server) {
    let cluster = by_hand(1, server, |cluster| {
        metadata::install_version(&cluster[0], 5);
        data_disk::limit(&cluster[0], 1);
    });
    let host = &cluster[0];
    let (backup, _) = metadata::back_up(&cluster, 0);
    let cut = backup.with_extension("cut");
    fs::write(&cut, &fs::read(&backup).unwrap()[..100]).unwrap();
    for verb in ["check-backup", "stage-backup"] {
        expect_refusal(host, &format!("{verb} {}", cut.display()), &format!("{}: it is cut short", cut.display()));
        expect_refusal(host, &format!("{verb} {}", host.folder.display()), "it is a folder");
        expect_refusal(host, &format!("{verb} {}/missing", host.folder.display()), "No such file");
    }
    let stage = format!("stage-backup {}", backup.display());
    assert!(fs::write(host.data("ballast"), vec![0; 2 << 20]).is_err());
    expect_refusal(host, &stage, "a restore needs 1 MiB");
    assert_eq!(names(&host.data(""), ".leil-uraft-backup"), [] as [PathBuf; 0]);
    fs::remove_file(host.data("ballast")).unwrap();
    chown(host.data(""), Some(123), Some(456)).unwrap();
    assert_eq!(helper(host, &stage).0, "5");
    let owner = |name| fs::metadata(host.data(name)).map(|file| (file.uid(), file.gid())).unwrap();
    assert_eq!(owner(".leil-uraft-backup"), owner(""));

    helper(host, "drop-ip");
    kill_server(host);
    fs::remove_file(host.data("metadata.sfs")).unwrap();
    fs::write(host.data("changelog.sfs"), "5: 1|OLD()\n6: 1|TOR").unwrap();
    assert_eq!(helper(host, "restore 5").0, "5");
    assert_eq!(helper(host, "metadata-version").0, "5");
}

fn a_backup_with_every_kind_of_file_passes_the_check(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    let _chunkserver = Chunkserver::add(&cluster, "");
    let mount = Mount::new(&cluster);
    mount.run(|root| {
        use nix::sys::stat::{Mode, SFlag, mknod};
        for (index, kind) in [SFlag::S_IFIFO, SFlag::S_IFSOCK, SFlag::S_IFCHR, SFlag::S_IFBLK].into_iter().enumerate() {
            mknod(&root.join(index.to_string()), kind, Mode::S_IRUSR, 0).unwrap();
        }
        symlink("target", root.join("link")).unwrap();
        for name in ["kept", "trashed"] {
            fs::write(root.join(name), "data").unwrap();
        }
        fs::hard_link(root.join("kept"), root.join("second")).unwrap();
        fs::remove_file(root.join("trashed")).unwrap();
    });
    let _lock = mount.lock("kept").unwrap();
    let (backup, version) = metadata::back_up(&cluster, 0);
    assert_eq!(helper(&cluster[0], &format!("check-backup {}", backup.display())).0, format!("{version}\n"));
}
