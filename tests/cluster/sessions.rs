//! Mounts keep their sessions, and a master that turns clients away says so.

use crate::crashes::{await_following, helper, servers_alone};
use crate::failover::GENTLY;
use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::{Host, PASSWORD};
use crate::rig::mount::{Lock, Mount};
use crate::rig::stand_in::service::{self, CHUNKSERVERS, MISSING_CHUNKS, SESSIONS_FILE};
use crate::rig::watch::Watch;
use crate::rig::work::{STORED_FILES, store_files};
use crate::rig::{lan, pause, run, stand_in, wait_for, wait_until};
use leil_uraft::helper::admin::Admin;
use nix::sys::signal::Signal;
use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

crate::tests! {
    watch_counts_the_mounts_that_a_shadow_does_not_know: Both,
    a_shadow_that_downloads_again_knows_no_mount: Both + "nft" + "ss",
    a_start_keeps_the_sessions_file_unless_a_master_gives_a_whole_one: StandIn,
    a_switchover_keeps_a_late_mounts_session: Both,
    a_crash_after_the_background_refresh_keeps_it: Both,
    both_refreshes_can_be_left_out: Both,
    the_status_shows_refused_clients: StandIn,
    the_status_shows_refused_clients_until_the_chunkservers_return: Real,
    doctor_names_the_chunkservers_that_are_slow_to_reconnect: Both,
    doctor_does_not_ask_what_could_crash_the_master: Real,
}

/// A mount with something to lose: with the real server, a lock on a file of its own.
enum Holder {
    Session(TcpStream, u32),
    Lock(Mount, Lock, &'static str),
}

impl Holder {
    fn new(cluster: &Cluster) -> Holder {
        if cluster.server == Server::Real {
            let name = format!("locked{}", fastrand::u64(..)).leak();
            let mount = Mount::new(cluster);
            return Holder::Lock(mount.clone(), mount.lock(name).unwrap(), name);
        }
        let (stream, session) = service::mount(cluster.floating, 0).unwrap();
        Holder::Session(stream, session)
    }

    /// A real client does this by itself.
    fn reconnect(&mut self, cluster: &Cluster) {
        if let Holder::Session(stream, session) = self {
            *stream = service::mount(cluster.floating, *session).unwrap().0;
        }
    }

    /// After a failover: whether it can release its lock, which must still be held.
    fn has_kept_its_session(self, cluster: &Cluster) -> bool {
        match self {
            Holder::Session(_stream, session) => service::mount(cluster.floating, session).unwrap().1 == session,
            Holder::Lock(own, lock, name) => {
                // An unlock that is sent while the client reconnects may never be answered.
                wait_until("the client to reconnect", || {
                    own.run(move |root| fs::create_dir_all(root.join(format!("{name}.back")))).is_ok()
                });
                let other = Mount::new(cluster);
                assert!(other.is_locked(name), "the lock is gone");
                lock.release().is_ok() && !other.is_locked(name)
            }
        }
    }
}

fn dump(host: &Host) {
    let mut admin = Admin::connect((host.ip, 9421).into(), GENTLY * 10_000).unwrap();
    admin.log_in(PASSWORD).unwrap();
    admin.0.write_all(&stand_in::frame(stand_in::DUMP, &[&[0; 5]])).unwrap();
    wait_until("the dump", || admin.read_frame().unwrap().0 == stand_in::DUMP + 1);
}

fn watch_counts_the_mounts_that_a_shadow_does_not_know(server: Server) {
    let cluster = servers_alone(2, server);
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
    await_following(shadow);
    let mut watch = Watch::start(shadow);
    watch.await_words("unknown-sessions=0");
    // Its own dumps move the same files about as a download does.
    let mut later = Vec::new();
    for count in 1..=3 {
        dump(shadow);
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

fn a_shadow_that_downloads_again_knows_no_mount(server: Server) {
    let cluster = servers_alone(2, server);
    let mut holder = Holder::new(&cluster);
    helper(&cluster[1], "demote");
    Watch::start(&cluster[1]).await_words("unknown-sessions=0");
    // A master that has been restarted can't continue where a shadow that is behind left off.
    lan::drop_matching(&[format!("{} tcp sport 9419", lan::to(1))]);
    drop(Holder::new(&cluster));
    run(cluster[1].command("ss").args(["-tK", "dport = :9419"]));
    cluster[0].signal_server(Signal::SIGKILL);
    wait_until("the master to die", || cluster[0].server_pid().is_none());
    helper(&cluster[0], "promote");
    lan::drop_matching(&[]);
    holder.reconnect(&cluster);
    let master = cluster[0].server_status().unwrap().version;
    wait_until("the download", || cluster[1].server_status().is_some_and(|status| status.version >= master));
    Watch::start(&cluster[1]).await_words("unknown-sessions=1");
    cluster[0].signal_server(Signal::SIGKILL);
    helper(&cluster[0], "drop-ip");
    helper(&cluster[1], "promote");
    run(Command::new("ss").args(["-tK", "dport = :9421"]));
    assert!(!holder.has_kept_its_session(&cluster));
}

fn a_start_keeps_the_sessions_file_unless_a_master_gives_a_whole_one(server: Server) {
    let cluster = servers_alone(2, server);
    let _holder = Holder::new(&cluster);
    let file = cluster[1].data(SESSIONS_FILE);
    let good = fs::read(cluster[0].data(SESSIONS_FILE)).unwrap();
    fs::write(&file, "old").unwrap();
    // Only the real root has other users to give a file to.
    let _ = std::os::unix::fs::chown(&file, Some(12), Some(34));
    let owner = || fs::metadata(&file).map(|file| (file.uid(), file.gid())).unwrap();
    let before = owner();
    let restart = || {
        helper(&cluster[1], "stop-saunafs-ha-master");
        helper(&cluster[1], "start-saunafs-ha-master");
        assert_eq!((fs::read(&file).unwrap(), owner()), (good.clone(), before));
    };
    restart();
    fs::write(cluster[0].data(SESSIONS_FILE), &good[..good.len() - 1]).unwrap();
    restart();
    helper(&cluster[0], "stop-saunafs-ha-master");
    restart();
    let _never_answers = cluster[0].net.inside(|| TcpListener::bind((cluster.floating, 9419))).unwrap();
    restart();
    helper(&cluster[0], "drop-ip");
    restart();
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
    cluster[old].expect_ctl("status", 0, "1 mount would lose locks in a failover");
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

fn the_status_shows_refused_clients(server: Server) {
    let (cluster, old) = Cluster::running(server);
    for host in cluster.others(old) {
        fs::write(cluster[host].data(MISSING_CHUNKS), "300").unwrap();
    }
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    let await_text = |text: &str| wait_until(text, || cluster[old].ctl("status").1.contains(text));
    await_text("refused, with 300 chunks missing and 0 chunkservers connected");
    cluster[old]
        .await_status("a node that could take over", |status| status.nodes.iter().any(|node| node.could_take_over));
    for command in ["wait --timeout 0", "check", "doctor"] {
        cluster[old].expect_ctl(command, 1, "clients are refused, with 300 chunks missing");
    }
    pause(500);
    fs::write(cluster[new].data(CHUNKSERVERS), "LABEL: a\nLABEL: b\n").unwrap();
    fs::write(cluster[new].data(MISSING_CHUNKS), "0").unwrap();
    await_text("admitted, with 2 chunkservers back");
    let admission = cluster[new].status().unwrap().admission.unwrap();
    assert!(admission.chunkservers_back_ms >= Some(500), "{admission:?}");
    // Only a new master refuses clients.
    fs::write(cluster[new].data(MISSING_CHUNKS), "200").unwrap();
    await_text("after the promotion and 200 chunks missing");
    let line = Watch::start(&cluster[new]).await_words("chunkservers=2 missing-chunks=200");
    assert!(!line.contains("refuses-clients") && !line.contains("back-ms"), "{line}");
}

fn the_status_shows_refused_clients_until_the_chunkservers_return(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let mut chunkserver = Chunkserver::add(&cluster, QUICK_RECONNECTION);
    store_files(&Mount::new(&cluster));
    let stored = cluster[old].server_status().unwrap().version;
    wait_until("the shadows", || cluster.hosts.iter().all(|host| host.server_status().unwrap().version >= stored));
    chunkserver.kill();
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    let await_text = |text: &str| wait_until(text, || cluster[old].ctl("status").1.contains(text));
    await_text(&format!("refused, with {STORED_FILES} chunks missing and 0 chunkservers connected"));
    chunkserver.start();
    await_text("admitted, with 1 chunkserver back");
    chunkserver.kill();
    await_text("admitted, with 0 chunkservers");
}

fn doctor_names_the_chunkservers_that_are_slow_to_reconnect(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let doctor = |text| cluster[cluster.others(master)[0]].expect_ctl("doctor", 0, text);
    let mut lines = String::new();
    let mut add = |setting: &str| {
        lines += &format!("{}\n", setting.replace(" =", ":"));
        fs::write(cluster[master].data(CHUNKSERVERS), &lines).unwrap();
        (server == Server::Real).then(|| Chunkserver::add(&cluster, setting))
    };
    doctor("no chunkserver is connected");
    let _quick = add(QUICK_RECONNECTION);
    doctor("ok       the chunkservers reconnect every second, so a failover stalls clients for up to 3 s");
    let _stock = add("LABEL = a");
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
