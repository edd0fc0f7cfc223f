//! What clients of the filesystem see of a failover, with chunkservers.

use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::filesystem::Filesystem;
use crate::rig::mount::Mount;
use crate::rig::work::{STORED_FILES, Work, store_files};
use crate::rig::{pause, wait_until};
use nix::sys::signal::Signal;
use std::time::Duration;

crate::tests! {
    data_survives_a_crash_of_the_master: Real + "/dev/fuse",
    data_survives_a_switchover: Real + "/dev/fuse",
    a_switchover_lets_a_write_learn_of_its_chunk_lock: Real + "/dev/fuse",
    data_survives_a_stopped_daemon: Real + "/dev/fuse",
    data_survives_a_lost_host: Real + "/dev/fuse",
    the_rigs_reads_reach_the_chunkservers_and_its_locks_the_master: Real + "/dev/fuse",
}

const GAP: Duration = Duration::from_millis(20);

fn data_survives_a_crash_of_the_master(server: Server) {
    let errors = work_through(server, |cluster, master, _| cluster[master].signal_server(Signal::SIGKILL));
    // The crash may lose the reply to the one client that makes files. Its mount then asks for the same file again.
    assert!(errors.len() <= 1 && errors.iter().all(|error| error.contains("File exists")), "{errors:?}");
}

fn data_survives_a_switchover(server: Server) {
    let errors =
        work_through(server, |cluster, master, _| _ = cluster[master].expect_ctl("switchover", 0, "is master"));
    assert_eq!(errors, [""; 0]);
}

/// The chunkserver is slow to make the write's chunk, which the master has locked already. If the client never
/// got the answer, it would wait 120 s for its own lock.
fn a_switchover_lets_a_write_learn_of_its_chunk_lock(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let old = cluster.set("URAFT_SESSION_REFRESH", 0).boot();
    let chunkserver = Chunkserver::add(&cluster, QUICK_RECONNECTION);
    let mount = Mount::new(&cluster);
    chunkserver.signal(Signal::SIGSTOP);
    let write = mount.spawn(|root| Work::Write.step(root, 0));
    wait_until("the chunk's lock", || cluster[old].read("data/changelog.sfs").contains("|WRITE("));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            cluster[old].await_log("running quick-stop");
            pause(200);
            chunkserver.signal(Signal::SIGCONT);
        });
        cluster[old].expect_ctl("switchover", 0, "is master");
    });
    let is_locked_out = || mount.log().contains("Chunk locked");
    wait_until("the write", || write.is_finished() || is_locked_out());
    assert!(!is_locked_out());
    write.finish().unwrap();
    assert!(mount.run(|root| Work::Write.is_intact(root, 0)));
}

fn data_survives_a_stopped_daemon(server: Server) {
    let errors =
        work_through(server, |cluster, master, _| assert!(cluster[master].end_daemon(Signal::SIGTERM).success()));
    assert_eq!(errors, [""; 0]);
}

fn data_survives_a_lost_host(server: Server) {
    let errors = work_through(server, |cluster, master, mount| {
        // A change that no shadow has yet is lost with its host, so the client stands still while they catch up.
        mount.signal(Signal::SIGSTOP);
        let version = |id: usize| cluster[id].server_status().map(|status| status.version);
        wait_until("the shadows to have every change", || {
            let latest = version(master);
            cluster.others(master).into_iter().all(|shadow| version(shadow) == latest)
        });
        cluster[master].power_off();
        mount.signal(Signal::SIGCONT);
    });
    assert_eq!(errors, [""; 0]);
}

/// Returns the clients' errors.
fn work_through(_: Server, fault: impl FnOnce(&mut Cluster, usize, &Mount)) -> Vec<String> {
    let filesystem = Filesystem::new("");
    let [mount] = filesystem.mounts();
    let mut cluster = filesystem.cluster;
    let _chunkservers = Chunkserver::pair(&cluster, QUICK_RECONNECTION);
    store_files(&mount);
    let works = [Work::Read, Work::Write, Work::Append, Work::MakeFolders];
    let clients = works.map(|work| Client::on(&mount, work, GAP));
    let old = cluster.await_settled();
    fault(&mut cluster, old, &mount);
    cluster.await_other_master(old);
    let mut errors = Vec::new();
    for (work, client) in works.into_iter().zip(clients) {
        client.await_progress();
        errors.extend(client.errors().into_iter().map(|error| format!("{work:?}, {error}")));
        assert_eq!(client.stop(), 0, "{work:?} lost writes");
    }
    let intact =
        |root: &std::path::Path| (0..STORED_FILES).filter(|&number| Work::Read.is_intact(root, number)).count();
    assert_eq!(Mount::new(&cluster).run(intact) as u64, STORED_FILES);
    errors
}

/// The tests and the benchmark would show nothing if a cache or the local kernel answered.
fn the_rigs_reads_reach_the_chunkservers_and_its_locks_the_master(server: Server) {
    let (cluster, _) = Cluster::running(server);
    let mut chunkserver = Chunkserver::add(&cluster, "");
    let [first, second] = [(); 2].map(|()| Mount::new(&cluster));
    let lock = first.lock("lock").unwrap();
    assert!(second.is_locked("lock") && second.lock("lock").is_err());
    lock.release().unwrap();
    assert!(!second.is_locked("lock"));

    store_files(&first);
    first.run(|root| Work::Read.step(root, 0)).unwrap();
    chunkserver.kill();
    let read = first.spawn(|root| Work::Read.step(root, 0));
    pause(1000);
    assert!(!read.is_finished(), "the file was read without its chunkserver");
    drop(first);
    wait_until("the stuck read to end with its mount", || read.is_finished());
    assert!(read.finish().is_err());
}
