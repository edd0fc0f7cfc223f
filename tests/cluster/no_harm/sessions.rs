//! Mounts keep their sessions, and a master that turns clients away says so.

use crate::rig::by_hand::{await_following, by_hand, helper, kill_server};
use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::mount::{Lock, Mount};
use crate::rig::watch::Watch;
use crate::rig::work::{STORED_FILES, store_files};
use crate::rig::{lan, metadata, pause, run, upstream, wait_for, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

crate::tests! {
    watch_counts_the_mounts_that_a_shadow_does_not_know: Real,
    a_shadow_that_no_helper_has_started_counts_as_knowing_no_mount: Real,
    a_shadow_that_downloads_again_knows_no_mount: Real + "nft" + "ss",
    a_start_keeps_the_sessions_file_unless_a_master_gives_a_whole_one: Real,
    a_switchover_keeps_a_late_mounts_session: Real,
    a_crash_after_the_background_refresh_keeps_it: Real,
    both_refreshes_can_be_left_out: Real,
    the_status_shows_refused_clients_until_the_chunkservers_return: Real,
    doctor_names_the_chunkservers_that_are_slow_to_reconnect: Real + "SaunaFS",
    doctor_does_not_ask_what_could_crash_the_master: Real + "SaunaFS",
}

/// A mount with something to lose: a lock on a file of its own.
struct Holder {
    mount: Mount,
    lock: Lock,
    name: &'static str,
}

impl Holder {
    fn new(cluster: &Cluster) -> Holder {
        let name = format!("locked{}", fastrand::u64(..)).leak();
        let mount = Mount::new(cluster);
        Holder { lock: mount.lock(name).unwrap(), mount, name }
    }

    /// After a failover: whether it can release its lock, which must still be held.
    fn has_kept_its_session(self, cluster: &Cluster) -> bool {
        let Holder { mount, lock, name } = self;
        // An unlock that is sent while the client reconnects may never be answered.
        wait_until("the client to reconnect", || {
            mount.run(move |root| fs::create_dir_all(root.join(format!("{name}.back")))).is_ok()
        });
        let other = Mount::new(cluster);
        assert!(other.is_locked(name), "the lock is gone");
        lock.release().is_ok() && !other.is_locked(name)
    }
}

fn watch_counts_the_mounts_that_a_shadow_does_not_know(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    let shadow = &cluster[1];
    let first = Holder::new(&cluster);
    let mut watch = Watch::start(shadow);
    watch.await_words("unknown-sessions=1");
    let second = Holder::new(&cluster);
    watch.await_words("unknown-sessions=2");
    drop(first);
    watch.await_words("unknown-sessions=1");
    drop(watch);

    helper(shadow, "demote");
    await_following(shadow, &cluster[0]);
    let mut watch = Watch::start(shadow);
    watch.await_words("unknown-sessions=0");
    // Its own dumps move the same files about as a download does.
    let mut later = Vec::new();
    for count in 1..=3 {
        metadata::dump(shadow);
        later.push(Holder::new(&cluster));
        let before = format!("unknown-sessions={}", count - 1);
        let line = wait_for("another count", || Some(watch.ask()).filter(|line| !line.contains(&before)));
        assert!(line.split(' ').any(|word| word == format!("unknown-sessions={count}")), "{line}");
    }
    cluster[0].signal_server(Signal::SIGKILL);
    watch.await_words("role=disconnected unknown-sessions=3");
    helper(&cluster[0], "drop-ip");
    helper(shadow, "promote");
    assert!(!watch.await_words("role=master").contains("unknown-sessions"));
    assert!(second.has_kept_its_session(&cluster));
}

fn a_shadow_that_no_helper_has_started_counts_as_knowing_no_mount(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    let shadow = &cluster[1];
    helper(shadow, "stop-leil-ha-master");
    let mut command = shadow.command(crate::rig::upstream::program(["leil-master", "sfsmaster"]));
    command
        .arg("-c")
        .arg(shadow.folder.join(crate::rig::naming::named("sfsmaster.cfg")))
        .stdout(shadow.log_file())
        .stderr(shadow.log_file());
    command.args("-o ha-cluster-managed -o initial-personality=shadow start".split(' '));
    assert!(command.status().unwrap().success());
    await_following(shadow, &cluster[0]);
    let _holder = Holder::new(&cluster);
    let mut watch = Watch::start(shadow);
    watch.await_words("unknown-sessions=1");
    helper(shadow, "demote");
    watch.await_words("unknown-sessions=0");
}

fn a_shadow_that_downloads_again_knows_no_mount(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    let holder = Holder::new(&cluster);
    helper(&cluster[1], "demote");
    Watch::start(&cluster[1]).await_words("unknown-sessions=0");
    // A master that has been restarted can't continue where a shadow that is behind left off.
    lan::drop_matching(&[format!("{} tcp sport 9419", lan::to(1))]);
    drop(Holder::new(&cluster));
    run(cluster[1].command("ss").args(["-tK", "dport = :9419"]));
    kill_server(&cluster[0]);
    helper(&cluster[0], "promote");
    lan::drop_matching(&[]);
    let master = cluster[0].await_server().version;
    wait_until("the download", || cluster[1].server_status().is_some_and(|status| status.version >= master));
    Watch::start(&cluster[1]).await_words("unknown-sessions=1");
    cluster[0].signal_server(Signal::SIGKILL);
    helper(&cluster[0], "drop-ip");
    helper(&cluster[1], "promote");
    run(Command::new("ss").args(["-tK", "dport = :9421"]));
    assert!(!holder.has_kept_its_session(&cluster));
}

fn a_start_keeps_the_sessions_file_unless_a_master_gives_a_whole_one(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    let [master, shadow] = [&cluster[0], &cluster[1]];
    let _holder = Holder::new(&cluster);
    let good = fs::read(master.data("sessions.sfs")).unwrap();
    // A running shadow writes the file too, so it is copied as the server starts.
    let [file, found] = [shadow.data("sessions.sfs"), shadow.folder.join("found")];
    let program = upstream::program(["leil-master", "sfsmaster"]);
    let script = format!("#!/bin/sh\ncp -p {file:?} {found:?}\nexec {program:?} \"$@\"\n");
    shadow.install(program.file_name().unwrap().to_str().unwrap(), &script);
    let restart = |before: &[u8]| {
        helper(shadow, "stop-saunafs-ha-master");
        fs::write(&file, before).and_then(|()| chown(&file, Some(12), Some(34))).unwrap();
        helper(shadow, "start-saunafs-ha-master");
        let about = fs::metadata(&found).unwrap();
        assert_eq!((fs::read(&found).unwrap(), about.uid(), about.gid()), (good.clone(), 12, 34));
    };
    restart(b"old");
    fs::write(master.data("sessions.sfs"), &good[..good.len() - 1]).unwrap();
    restart(&good);
    helper(master, "stop-saunafs-ha-master");
    restart(&good);
    let _never_answers = master.net.inside(|| TcpListener::bind((cluster.floating, 9419))).unwrap();
    restart(&good);
    helper(master, "drop-ip");
    restart(&good);
}

/// A running cluster, its master, and a mount that no shadow knows.
fn with_late_mount(server: Server, refreshes: bool) -> (Cluster, usize, Holder) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("URAFT_SESSION_REFRESH", u8::from(refreshes)).boot();
    let holder = Holder::new(&cluster);
    cluster[master].await_status("the shadows' counts", |status| {
        status.nodes.iter().filter(|node| node.unknown_sessions == Some(1)).count() == 2
    });
    (cluster, master, holder)
}

fn a_switchover_keeps_a_late_mounts_session(server: Server) {
    let (cluster, old, holder) = with_late_mount(server, false);
    cluster[old].await_ctl("status", 0, "1 mount would lose locks in a failover");
    cluster[old].expect_ctl("switchover", 0, "so that new mounts keep their locks");
    cluster.await_other_master(old);
    assert!(holder.has_kept_its_session(&cluster));
}

fn a_crash_after_the_background_refresh_keeps_it(server: Server) {
    let (cluster, old, holder) = with_late_mount(server, true);
    cluster[old].await_log("follows the master again");
    cluster[old].await_status("no session at risk", |status| status.sessions_at_risk() == Some(0));
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    assert!(holder.has_kept_its_session(&cluster));
}

fn both_refreshes_can_be_left_out(server: Server) {
    let (cluster, old, holder) = with_late_mount(server, false);
    let servers = || cluster.others(old).into_iter().map(|host| cluster[host].server_pid()).collect::<Vec<_>>();
    let before = servers();
    // Longer than a leader waits for more mounts.
    pause(12_000);
    cluster[old].expect_ctl("switchover --skip-refresh", 0, "");
    let new = cluster.await_other_master(old);
    assert_eq!(servers(), before);
    cluster[new].await_log("does not know the sessions of 1 mount");
    assert!(!holder.has_kept_its_session(&cluster));
}

fn the_status_shows_refused_clients_until_the_chunkservers_return(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let mut chunkservers = Chunkserver::pair(&cluster, QUICK_RECONNECTION);
    store_files(&Mount::new(&cluster));
    let stored = cluster[old].await_server().version;
    wait_until("the shadows", || {
        cluster.hosts.iter().all(|host| host.server_status().is_some_and(|status| status.version >= stored))
    });
    chunkservers.iter_mut().for_each(Chunkserver::kill);
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    let await_text = |text: &str| cluster[old].await_ctl("status", 0, text);
    let refused = format!("refused, with {STORED_FILES} chunks missing");
    await_text(&format!("{refused} and 0 chunkservers connected"));
    cluster[old]
        .await_status("a node that could take over", |status| status.nodes.iter().any(|node| node.could_take_over));
    for command in ["wait --timeout 0", "check", "doctor"] {
        cluster[old].expect_ctl(command, 1, &format!("clients are {refused}"));
    }
    pause(500);
    chunkservers.iter_mut().for_each(Chunkserver::start);
    await_text("admitted, with 2 chunkservers back");
    let admission = cluster[new].status().unwrap().admission.unwrap();
    assert!(admission.chunkservers_back_ms >= Some(500), "{admission:?}");
    // Only a new master refuses clients.
    chunkservers.iter_mut().for_each(Chunkserver::kill);
    await_text("admitted, with 0 chunkservers");
    await_text(&format!("{STORED_FILES} chunks missing"));
    let line = Watch::start(&cluster[new]).await_words(&format!("chunkservers=0 missing-chunks={STORED_FILES}"));
    assert!(!line.contains("refuses-clients") && !line.contains("back-ms"), "{line}");
}

fn doctor_names_the_chunkservers_that_are_slow_to_reconnect(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let doctor = |text| cluster[cluster.others(master)[0]].await_ctl("doctor", 0, text);
    doctor("no chunkserver is connected");
    let _quick = Chunkserver::add(&cluster, QUICK_RECONNECTION);
    doctor("ok       the chunkservers reconnect every second, so a failover stalls clients for up to 3 s");
    let _stock = Chunkserver::add(&cluster, "LABEL = a");
    doctor("warning  a failover stalls clients for up to 7 s");
    doctor("put MASTER_RECONNECTION_DELAY = 1 in sfschunkserver.cfg and reload, on 192.0.2.51:9422\n");
}

fn doctor_does_not_ask_what_could_crash_the_master(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    cluster.expect_no_failover(|cluster| {
        // The master accepts a connection only once something arrives on it, here a keep-alive.
        let mut stranger = TcpStream::connect((cluster.floating, 9419)).unwrap();
        stranger.write_all(&[0; 8]).unwrap();
        cluster[master].expect_ctl("doctor", 0, "settings were not read: asking could crash the master");
    });
}
