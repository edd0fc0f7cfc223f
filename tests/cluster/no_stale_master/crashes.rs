//! A master whose process dies gives its last changes to the shadows.

use crate::rig::by_hand::{await_following, by_hand, helper, version};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::server_settings::turn_on_tls;
use crate::rig::watch::Watch;
use crate::rig::{end, lan, run, stand_in, wait_for, wait_until};
use leil_uraft::node::ServerState;
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use std::fs;
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Child;
use std::time::Duration;

crate::tests! {
    watch_tells_how_far_a_dead_masters_log_goes: StandIn,
    a_hanging_or_short_log_leaves_the_version_out: StandIn,
    shadows_are_fed_from_the_log_of_a_hung_master: Both + "nft" + "ss",
    only_a_shadow_that_can_continue_is_fed: StandIn,
    chunkservers_are_not_refused_while_shadows_are_fed: StandIn + "nft",
    send_changes_fails_where_it_cannot_help: StandIn,
    a_killed_master_that_still_has_its_sockets_is_dead: Both + "nft" + "ss",
    a_crash_while_replication_lags_loses_nothing: Both + "nft" + "ss",
    a_hang_while_replication_lags_loses_nothing: Both + "nft" + "ss",
    shadows_that_missed_the_end_of_their_connection_still_get_it_all: Real + "nft" + "ss",
    a_master_whose_shadows_are_out_of_reach_is_restarted: Both + "nft",
    a_master_whose_shadows_use_tls_is_restarted: Real + "nft" + "ss" + "openssl",
    a_master_whose_only_shadow_is_restarting_is_restarted: Real + "nft",
    an_operator_need_not_wait_for_the_restart: Real + "nft",
    a_master_that_cannot_be_restarted_gives_way_and_the_loss_is_told: Real + "nft",
}

fn send_changes(host: &Host) -> Child {
    host.tool("leil-uraft-helper", "send-changes").stderr(host.log_file()).spawn().unwrap()
}

/// No more changes arrive on the connections that the shadows have now. A reset does, and new connections work.
fn hold_up_replication(cluster: &Cluster, master: usize) {
    wait_until("a change to reach every shadow", || cluster.hosts.iter().all(|host| version(host) > 1));
    let listing = run(cluster[master].command("ss").args(["-Htn", "state", "established", "sport = :9419"]));
    let peers = listing.lines().filter_map(|line| line.split_whitespace().last()?.rsplit_once(':'));
    let rules: Vec<_> =
        peers.map(|(ip, port)| format!("ip daddr {ip} tcp sport 9419 tcp dport {port} tcp flags & rst == 0")).collect();
    assert!(!rules.is_empty(), "no shadow is connected");
    lan::drop_matching(&rules);
}

fn lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("{number}: 7|WRITE(a: b)\n")).collect()
}

fn watch_tells_how_far_a_dead_masters_log_goes(server: Server) {
    const WITH_VERSION: &str = "dead version=5000 timeline=0.0";
    let cluster = by_hand(2, server, |_| {});
    Client::start(&cluster, GENTLY).stop();
    let [mut master, mut shadow] = [0, 1].map(|host| Watch::start(&cluster[host]));
    master.await_words("role=master");
    shadow.await_words("role=shadow");
    // Its last whole line is in the log before, and was written after its last answer.
    fs::write(cluster[0].data("changelog.sfs.1"), lines(1..5000)).unwrap();
    fs::write(cluster[0].data("changelog.sfs"), "5000: 7|WRI").unwrap();
    for host in &cluster.hosts {
        host.signal_server(Signal::SIGKILL);
    }
    assert_eq!(shadow.await_words("dead"), "dead");
    assert_eq!(master.await_words(WITH_VERSION), WITH_VERSION);
    cluster[0].start_server();
    master.await_words("role=disconnected");
    cluster[0].signal_server(Signal::SIGKILL);
    assert_eq!(master.await_words("dead"), "dead");

    helper(&cluster[0], "promote");
    master.await_words("role=master version=5000");
    for log in ["changelog.sfs.1", "changelog.sfs.2"] {
        let _ = fs::remove_file(cluster[0].data(log));
    }
    cluster[0].signal_server(Signal::SIGKILL);
    assert_eq!(master.await_words(WITH_VERSION), WITH_VERSION, "an idle master has no log");
}

fn a_hanging_or_short_log_leaves_the_version_out(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    Client::start(&cluster, GENTLY).stop();
    let [mut first, mut second] = [(); 2].map(|()| Watch::start(&cluster[0]));
    first.await_words("role=master");
    second.await_words("role=master");
    let log = cluster[0].data("changelog.sfs");
    // Opening it waits for a writer, and none comes.
    fs::remove_file(&log).unwrap();
    nix::unistd::mkfifo(&log, Mode::S_IRWXU).unwrap();
    cluster[0].signal_server(Signal::SIGKILL);
    assert_eq!([&mut first, &mut second].map(|watch| watch.await_words("dead")), ["dead"; 2]);
    assert_eq!(first.ask(), "dead");
    drop(first);
    let draft = cluster[0].data("draft");
    let stuck = cluster[0].data("stuck");
    fs::write(&draft, lines(1..3)).and_then(|()| fs::hard_link(&log, &stuck)).unwrap();
    fs::rename(draft, &log).unwrap();
    let _writer = fs::File::options().read(true).write(true).open(stuck).unwrap();
    for _ in 0..10 {
        assert_eq!(second.await_words("dead"), "dead");
    }
    fs::write(&log, lines(1..5000)).unwrap();
    second.await_words("dead version=5000");
}

fn shadows_are_fed_from_the_log_of_a_hung_master(server: Server) {
    let cluster = by_hand(3, server, |_| {});
    let mut watch = Watch::start(&cluster[0]);
    let client = Client::start(&cluster, GENTLY);
    hold_up_replication(&cluster, 0);
    client.await_progress();
    assert_eq!(client.stop(), 0);
    watch.await_words("role=master");
    let reached = version(&cluster[0]);
    cluster[0].signal_server(Signal::SIGSTOP);
    watch.await_words("silent");
    assert!(version(&cluster[1]) < reached && version(&cluster[2]) < reached);
    let downloads = || [1, 2].map(|host| fs::metadata(cluster[host].data("metadata.sfs")).unwrap().ino());
    let before = downloads();
    let mut sender = send_changes(&cluster[0]);
    let last = wait_for("the last version", || {
        watch.ask().strip_prefix("dead version=")?.split(' ').next()?.parse::<u64>().ok()
    });
    assert!(last >= reached);
    wait_until("the shadows to have it all", || version(&cluster[1]) == last && version(&cluster[2]) == last);
    cluster[0].await_log(&format!("to {last}"));
    assert!(TcpStream::connect((cluster.floating, 9421)).is_err());
    end(&mut sender);
    helper(&cluster[0], "drop-ip");
    helper(&cluster[1], "promote");
    lan::drop_matching(&[]);
    await_following(&cluster[2], &cluster[1]);
    assert_eq!(downloads(), before, "a shadow downloaded the metadata again");
}

fn only_a_shadow_that_can_continue_is_fed(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    host.write_config();
    fs::write(host.data("changelog.sfs.2"), lines(1..10) + &lines(20..30)).unwrap();
    fs::write(host.data("changelog.sfs.1"), lines(30..200_000)).unwrap();
    fs::write(host.data("changelog.sfs"), lines(200_000..200_005) + "200005: 7|WR").unwrap();
    let mut sender = send_changes(host);
    let connect = || wait_for("the port to open", || TcpStream::connect((host.ip, 9419)).ok());
    let register = |version| {
        let mut stream = connect();
        stream.write_all(&stand_in::replication::registration(version)).unwrap();
        stream
    };
    let _never_reads = register(20);
    let _silent: Vec<_> = (0..100).map(|_| connect()).collect();
    for junk in [&b"GET / HTTP/1.1\r\nHost: example\r\n\r\n"[..], &[0xff; 5000], &[0, 0, 4]] {
        let _ = connect().write_all(junk);
    }
    for version in [0, 5, 19, 200_006, u64::MAX] {
        assert!(stand_in::read_frame(register(version)).is_err(), "a shadow at {version} got a reply");
    }
    for version in [200_005, 200_004, 199_990, 20] {
        let mut stream = std::io::BufReader::new(register(version));
        assert!(stand_in::read_frame(&mut stream).unwrap().1.ends_with(&version.to_be_bytes()));
        let frames = std::iter::from_fn(|| stand_in::read_frame(&mut stream).ok());
        let received: String = frames.map(|(_, body)| stand_in::replication::change_line(&body)).collect();
        assert!(received == lines(version..200_005), "a shadow at {version} got other changes");
    }
    host.await_log("is at version 19, and cannot continue");
    end(&mut sender);

    fs::write(host.data("changelog.sfs.2"), lines(1..30)).unwrap();
    let mut sender = send_changes(host);
    assert!(stand_in::read_frame(register(2)).is_ok());
    assert!(
        stand_in::read_frame(register(1)).is_err(),
        "a shadow with a new filesystem downloads, whatever it is sent"
    );
    end(&mut sender);
}

fn chunkservers_are_not_refused_while_shadows_are_fed(server: Server) {
    let cluster = by_hand(1, server, |_| {});
    Client::start(&cluster, GENTLY).stop();
    let failure = |port| {
        let attempt = TcpStream::connect_timeout(&(cluster.floating, port).into(), Duration::from_millis(500));
        attempt.err().map(|error| error.kind())
    };
    let is_refused = |port| failure(port) == Some(ErrorKind::ConnectionRefused);
    cluster[0].signal_server(Signal::SIGKILL);
    wait_until("the server's ports to close", || [9419, 9420, 9421].into_iter().all(is_refused));
    let mut sender = send_changes(&cluster[0]);
    wait_until("the shadows' port to open", || failure(9419).is_none());
    assert_eq!(failure(9420), Some(ErrorKind::TimedOut));
    end(&mut sender);
    wait_until("the filter to end with its owner", || is_refused(9420));
}

fn send_changes_fails_where_it_cannot_help(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    host.write_config();
    assert_eq!(send_changes(host).wait().unwrap().code(), Some(1));
    host.await_log("hold no change to send");
    fs::write(host.data("changelog.sfs"), lines(1..3)).unwrap();
    let config = host.read("sfsmaster.cfg") + "MATOML_LISTEN_HOST = 192.0.2.99\nMATOML_LISTEN_PORT = 9500\n";
    fs::write(host.folder.join("sfsmaster.cfg"), config).unwrap();
    assert_eq!(send_changes(host).wait().unwrap().code(), Some(1));
    host.await_log("cannot listen for shadows on 192.0.2.99:9500");
}

fn a_killed_master_that_still_has_its_sockets_is_dead(server: Server) {
    let cluster = by_hand(2, server, |_| {});
    let mut watch = Watch::start(&cluster[0]);
    let client = Client::start(&cluster, GENTLY);
    hold_up_replication(&cluster, 0);
    client.await_progress();
    client.stop();
    watch.await_words("role=master");
    let pid = cluster[0].server_pid().unwrap();
    // It stops where its exit begins, and so keeps its lock and its ports as one does that frees much memory.
    // SAFETY: the call takes plain integers.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid.as_raw(), 0usize, libc::PTRACE_O_TRACEEXIT as usize) }, 0);
    let mut sender = send_changes(&cluster[0]);
    let last = wait_for("the last version", || {
        watch.ask().strip_prefix("dead version=")?.split(' ').next()?.parse::<u64>().ok()
    });
    wait_until("the shadow to have it all", || version(&cluster[1]) == last);
    assert_eq!(cluster[0].server_pid(), Some(pid));
    end(&mut sender);
}

fn lose_nothing_after(signal: Signal, mut cluster: Cluster) {
    // The shadows stay fit to lead however slowly the test runs.
    let old = cluster.set("URAFT_MAX_LAG", 600_000).boot();
    let client = Client::start(&cluster, GENTLY);
    hold_up_replication(&cluster, old);
    client.await_progress();
    cluster[old].signal_server(signal);
    let new = cluster.await_other_master(old);
    lan::drop_matching(&[]);
    client.await_progress();
    assert_eq!(client.stop(), 0);
    cluster[old].await_log("the changes from version");
    cluster[old].await_log("a shadow has all of it");
    assert_eq!(cluster.await_settled(), new);
    assert!(
        !cluster[new].log().contains("of the last master's changes") && !cluster[old].data("lost-changes").exists()
    );
}

fn a_crash_while_replication_lags_loses_nothing(server: Server) {
    lose_nothing_after(Signal::SIGKILL, Cluster::new(3, server));
}

fn a_hang_while_replication_lags_loses_nothing(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster.set("URAFT_HANG_TIMEOUT", 3000);
    lose_nothing_after(Signal::SIGSTOP, cluster);
}

fn shadows_that_missed_the_end_of_their_connection_still_get_it_all(server: Server) {
    let (cluster, old) = patient(Cluster::new(3, server));
    let client = Client::start(&cluster, GENTLY);
    wait_until("a change to reach every shadow", || cluster.hosts.iter().all(|host| version(host) > 1));
    cut_replication(old);
    run(cluster[old].command("ss").args(["-Kt", "state", "established", "sport = :9419"]));
    client.await_progress();
    assert_eq!(client.stop(), 0);
    let reached = version(&cluster[old]);
    lan::drop_matching(&[]);
    for host in cluster.others(old) {
        assert_eq!(cluster[host].await_server().state, ServerState::Shadow, "the shadow has noticed");
    }
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    assert!(version(&cluster[new]) >= reached);
    cluster[old].await_log("a shadow has all of it");
}

/// The shadows stay fit to lead however slowly the test runs. Returns the master too.
fn patient(mut cluster: Cluster) -> (Cluster, usize) {
    let master = cluster.set("URAFT_MAX_LAG", 600_000).boot();
    (cluster, master)
}

fn cut_replication(master: usize) {
    lan::drop_matching(&[format!("{} tcp sport 9419", lan::from(master))]);
}

/// The shadows lack changes, and `send-changes` can't help.
fn expect_restart_without_loss(cluster: &Cluster, master: usize, client: Client) {
    client.await_progress();
    let gains = cluster.record().gains.len();
    cluster[master].signal_server(Signal::SIGKILL);
    cluster[master].await_log("so this node restarts it as master");
    assert_eq!(wait_for("a new master", || cluster.record().gains.get(gains).copied()), master);
    lan::drop_matching(&[]);
    client.await_progress();
    assert_eq!(client.stop(), 0);
    assert_eq!(cluster.await_settled(), master);
    let history = cluster[master].await_ctl("history", 0, "the master's server died");
    assert!(!history.contains("not known"), "{history}");
}

fn a_master_whose_shadows_are_out_of_reach_is_restarted(server: Server) {
    let (cluster, master) = patient(Cluster::new(3, server));
    let client = Client::start(&cluster, GENTLY);
    cut_replication(master);
    expect_restart_without_loss(&cluster, master, client);
}

fn a_master_whose_shadows_use_tls_is_restarted(server: Server) {
    let cluster = Cluster::new(3, server);
    turn_on_tls(&cluster);
    let (cluster, master) = patient(cluster);
    let client = Client::start(&cluster, GENTLY);
    hold_up_replication(&cluster, master);
    expect_restart_without_loss(&cluster, master, client);
}

fn a_master_whose_only_shadow_is_restarting_is_restarted(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[2].set("URAFT_ELECTOR_MODE", 1);
    let (cluster, master) = patient(cluster);
    let client = Client::start(&cluster, GENTLY);
    let shadow = &cluster[1 - master];
    cut_replication(master);
    helper(shadow, "demote");
    shadow.await_status("the shadow to offer its files", |status| status.me().cannot_lead.is_none());
    expect_restart_without_loss(&cluster, master, client);
}

/// Crashes a master whose last changes no shadow has, and whose helper has `cases`. Returns a client, and that master.
fn crash_with_helper(cluster: &mut Cluster, cases: &str) -> (Client, usize) {
    for host in &mut cluster.hosts {
        host.use_helper(cases);
    }
    let master = cluster.set("URAFT_MAX_LAG", 600_000).set("URAFT_HANG_TIMEOUT", 600_000).boot();
    let client = Client::start(cluster, GENTLY);
    wait_until("a change to reach every shadow", || cluster.hosts.iter().all(|host| version(host) > 1));
    cut_replication(master);
    client.await_progress();
    cluster[master].touch("has-crashed");
    cluster[master].signal_server(Signal::SIGKILL);
    (client, master)
}

fn an_operator_need_not_wait_for_the_restart(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let (client, old) = crash_with_helper(&mut cluster, "demote) [ ! -e has-crashed ] || sleep 600 ;;");
    let other = cluster.others(old)[0];
    cluster[other].await_reason("so it is being started again");
    cluster.await_no_holder();
    cluster[other].await_status("word of the step-down", |status| status.leader.is_none() && status.holder.is_none());
    cluster[other].expect_ctl("promote --accept-loss", 0, "");
    cluster.await_other_master(old);
    client.await_progress();
    assert!(client.stop() > 0);
}

fn a_master_that_cannot_be_restarted_gives_way_and_the_loss_is_told(server: Server) {
    let mut cluster = Cluster::new(3, server);
    // The shadow starts, but no master does.
    let (client, old) = crash_with_helper(&mut cluster, "promote) [ ! -e has-crashed ] || exit 1 ;;");
    let new = cluster.await_other_master(old);
    cluster[old].await_log("cannot be restarted or keeps dying");
    cluster[new].await_log("of the last master's changes");
    client.await_progress();
    assert!(client.stop() > 0);
}
