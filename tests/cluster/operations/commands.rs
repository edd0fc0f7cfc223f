//! `leil-uraftctl`, and reloading.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::mount::Mount;
use crate::rig::{await_exit, end, lan, metadata, pause, poll, program, run, sandbox, wait_for, wait_until};
use leil_uraft::report::{EventKind, EventLine};
use nix::sys::signal::Signal;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

crate::tests! {
    nothing_planned_is_logged_as_a_fault: Real,
    a_switchover_loses_nothing_and_refuses_the_unfit: Both,
    a_switchover_to_a_lagging_shadow_is_refused: Real + "nft",
    a_pause_holds_off_repairs_and_survives_restarts: StandIn,
    a_drained_node_hands_over_and_stays_out: StandIn,
    promote_ends_a_cold_start_but_never_overrides_the_quorum: Real,
    promote_takes_a_node_and_says_what_that_loses: Real,
    check_and_wait_follow_the_cluster: Both,
    a_daemon_that_has_just_started_never_denies_the_master: StandIn,
    doctor_finds_the_usual_mistakes: Both,
    events_stream_and_a_stuck_reader_stalls_nothing: StandIn,
    other_users_may_look_but_not_act: StandIn + "root",
    a_reload_applies_what_it_can_and_keeps_what_it_must: StandIn,
}

fn a_switchover_loses_nothing_and_refuses_the_unfit(server: Server) {
    let (mut cluster, first) = Cluster::running(server);
    let client = Client::start(&cluster, Duration::ZERO);
    let [second, third] = cluster.others(first)[..] else { unreachable!() };
    for (name, target) in
        [(format!("host{second}"), second), (third.to_string(), third), (cluster[first].ip.to_string(), first)]
    {
        cluster[third].expect_ctl(&format!("switchover {name}"), 0, &format!("host{target} is master"));
        assert_eq!(cluster.await_settled(), target);
        client.await_progress();
    }
    assert_eq!(client.stop(), 0);
    cluster[first].await_ctl("status", 0, "because a switchover was requested; no change was lost");
    cluster[first].expect_ctl("switchover nobody", 1, "the nodes are 0 (host0)");
    cluster[second].end_daemon(Signal::SIGTERM);
    cluster[first].await_status("an absence", |status| !status.nodes[second].reachable);
    cluster[first].expect_ctl(&format!("switchover {second}"), 1, "cannot take over: it does not answer");
    cluster[second].expect_ctl("status", 3, "is it running");
}

fn a_switchover_to_a_lagging_shadow_is_refused(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("URAFT_MAX_LAG", 600_000).boot();
    let slow = cluster.others(master)[0];
    lan::hold_back_replication(&[slow]);
    let _client = Client::start(&cluster, GENTLY);
    cluster.expect_no_failover(|cluster| {
        _ = cluster[slow].expect_ctl(&format!("switchover {slow} --skip-refresh"), 1, "caught up")
    });
}

fn a_pause_holds_off_repairs_and_survives_restarts(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let follower = cluster.others(master)[0];
    cluster[follower].expect_ctl("pause", 0, "Paused");
    cluster[follower].expect_ctl("switchover", 1, "paused");
    let process = cluster[master].server_pid();
    for host in &mut cluster.hosts {
        host.end_daemon(Signal::SIGTERM);
    }
    for host in &mut cluster.hosts {
        host.start_daemon();
    }
    wait_until("the same master again", || cluster.record().gains == [master, master]);
    assert_eq!(cluster[master].server_pid(), process);
    cluster[master].signal_server(Signal::SIGKILL);
    // Longer than a failover or a restart would take.
    pause(4000);
    assert_eq!((cluster[master].server_pid(), cluster.record().gains.len()), (None, 2));
    assert!(cluster[follower].ctl("status").1.contains("Paused:"));
    cluster[follower].expect_ctl("resume", 0, "Resumed");
    cluster.await_other_master(master);
    cluster.await_settled();
}

fn a_drained_node_hands_over_and_stays_out(server: Server) {
    let (mut cluster, drained) = Cluster::running(server);
    cluster[drained].expect_ctl("drain", 0, "is master");
    cluster[drained].restart_daemon();
    cluster[drained].await_reason("it is drained");
    let second = cluster.await_settled();
    cluster[second].signal_server(Signal::SIGKILL);
    assert_ne!(cluster.await_other_master(second), drained);
    cluster[second].await_ctl("status", 0, " drained  ");
    cluster[second].expect_ctl(&format!("undrain host{drained}"), 0, "may be master again");
    cluster[second].expect_ctl(&format!("undrain host{drained}"), 0, "was not drained");
    cluster.await_settled();
    cluster[second].expect_ctl(&format!("switchover {drained}"), 0, "is master");
}

fn promote_ends_a_cold_start_but_never_overrides_the_quorum(server: Server) {
    let mut cluster = Cluster::new(3, server);
    metadata::install_version(&cluster[1], 70);
    cluster.set("URAFT_STARTUP_WAIT", 600_000)[0].boot();
    cluster[0].await_status("a start", |_| true);
    cluster[0].expect_ctl("promote --accept-loss", 1, "2 nodes are needed and 1 in contact");
    cluster[0].await_ctl("status", 4, "Master:         none");
    cluster[1].boot();
    cluster[1].await_reason("cold start");
    cluster[0].await_status("a version", |status| status.nodes[1].version == Some(70));
    cluster[0].expect_ctl("promote", 0, "192.0.2.3 does not answer");
    assert_eq!(cluster.await_master(), 1);
}

fn promote_takes_a_node_and_says_what_that_loses(server: Server) {
    let mut cluster = Cluster::new(3, server);
    metadata::install_version(&cluster[0], 60);
    metadata::install_version(&cluster[1], 70);
    cluster.set("URAFT_STARTUP_WAIT", 600_000).set("ELECTION_TIMEOUT_MAX", 1500);
    for host in &mut cluster.hosts[..2] {
        host.boot();
    }
    cluster[0].await_reason("cold start");
    cluster[1]
        .await_status("both versions", |status| status.nodes[0].version == Some(60) && status.best_copy == Some(1));
    cluster[1].expect_ctl("promote 2 --accept-loss", 1, "192.0.2.3 cannot be promoted");
    cluster[1].expect_ctl("promote host0", 1, "host0 lacks at least 10 of its changes");
    cluster[1].expect_ctl("promote host0 --accept-loss", 0, "host0 is master");
    assert_eq!(cluster.await_master(), 0);
}

fn check_and_wait_follow_the_cluster(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200).write_config();
    cluster[2].set("URAFT_ELECTOR_MODE", 1);
    for unanswerable in ["check", "check --json", "--no-such-option check", "check more"] {
        assert_eq!(cluster[0].expect_ctl(unanswerable, 3, "URAFT UNKNOWN - ").lines().count(), 1);
    }
    cluster[0].expect_ctl("wait --timeout 0", 3, "is it running");
    cluster[0].expect_ctl("wait --timeout soon", 2, "--timeout takes seconds");
    let early = cluster[0].tool("leil-uraftctl", "wait --timeout 2m host1").stdout(Stdio::piped()).spawn().unwrap();
    cluster.start();
    assert_eq!(early.wait_with_output().unwrap().stdout, b"host1 is ready to take over from host0.\n");
    cluster[2].expect_ctl("wait --any", 0, "host1 is ready");
    cluster[2].expect_ctl("wait --timeout 0", 0, "host0 is master");
    cluster[1].expect_ctl("wait host2", 0, "host2 is an elector");
    cluster[2].expect_ctl("wait nobody", 1, "no node is called");
    cluster[2].await_ctl("check", 0, "URAFT OK - host0 is master, with 1 node ready to take over | ready=1;");
    let table = cluster[2].await_ctl("status", 0, concat!("200       fit      ", env!("CARGO_PKG_VERSION")));
    assert!(table.lines().skip_while(|line| !line.is_empty()).all(|line| line.len() <= 80), "{table}");

    cluster[0].expect_ctl("pause", 0, "");
    cluster[0].expect_ctl("check", 1, "paused");
    cluster[0].expect_ctl("resume", 0, "");
    // The elector takes host1 for ready for two seconds more.
    cluster[2].expect_ctl("wait host1", 0, "");
    cluster[1].end_daemon(Signal::SIGKILL);
    cluster[2].expect_ctl("wait --timeout 0 host1", 1, "host1 is not ready to take over");
    cluster[2].expect_ctl("check", 2, "no node could take over; host1 does not answer");
    cluster[0].end_daemon(Signal::SIGKILL);
    cluster[2].expect_ctl("wait --timeout 0", 4, "there is no master");
    cluster[2].expect_ctl("check", 2, "there is no master");
    let mut patient = cluster[2].tool("leil-uraftctl", "wait").stderr(Stdio::piped()).spawn().unwrap();
    let reason = BufReader::new(patient.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    end(&mut patient);
    assert!(reason.starts_with("Waiting: there is no master"), "{reason}");
}

fn a_daemon_that_has_just_started_never_denies_the_master(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let follower = cluster.others(master)[0];
    let host = &mut cluster[follower];
    for (command, is_reboot) in [("status", false), ("status", true), ("check", true)] {
        host.end_daemon(Signal::SIGTERM);
        if is_reboot {
            std::fs::remove_file(host.folder.join("run/runtime")).unwrap();
        }
        host.start_daemon();
        let (code, text) =
            wait_for("an answer", || Some(host.ctl(command)).filter(|(_, text)| !text.contains("cannot reach")));
        assert!(code == 0 && text.lines().next().unwrap().contains(&format!(" host{master}")), "{text}");
    }
}

fn doctor_finds_the_usual_mistakes(server: Server) {
    let mut cluster = Cluster::new(4, server);
    cluster[3].set("URAFT_FLOATING_IFACE", "eth9").set("HEARTBEAT_PERIOD", 30).start_server();
    cluster[3].write_master_config("another");
    cluster[3].configure_server("PERSONALITY = master\nMASTER_HOST = 192.0.2.1");
    std::fs::write(cluster[3].data("metadata.sfs.tmp"), "").unwrap();
    cluster[2].unplug();
    let found = cluster[3].expect_ctl("doctor", 1, "PROBLEM  there is no interface eth9");
    let mistakes = [
        "4 voters",
        "no URAFT_KEY_FILE",
        "PERSONALITY",
        "MASTER_HOST",
        "wrong password",
        "fs.tmp",
        "(192.0.2.3) is unreachable",
    ];
    for mistake in &mistakes {
        assert!(found.contains(mistake), "no {mistake} in {found}");
    }
    cluster[2].plug();
    cluster[3].power_off();
    for host in &mut cluster.hosts[..3] {
        host.listed.truncate(3);
    }
    for host in &mut cluster.hosts[..3] {
        host.boot();
    }
    let master = cluster.await_settled();
    cluster[master].await_ctl("doctor", 0, "the server accepts the admin password");
    let follower = cluster.others(master)[0];
    cluster[follower].set("HEARTBEAT_PERIOD", 30).reload();
    cluster[master].await_status("a warning", |status| !status.warnings.is_empty());
    cluster[master].await_ctl("doctor", 1, "has HEARTBEAT_PERIOD = 30, and this node has 20");
}

fn events_stream_and_a_stuck_reader_stalls_nothing(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let host = &cluster[cluster.others(old)[0]];
    let file = std::fs::File::create(host.folder.join("events")).unwrap();
    let mut reader = host.tool("leil-uraftctl", "events").stdout(file).spawn().unwrap();
    let mut stuck = host.tool("leil-uraftctl", "events").stdout(Stdio::piped()).spawn().unwrap();
    let kinds = || -> Vec<_> {
        host.read("events")
            .lines()
            .filter_map(|line| serde_json::from_str::<EventLine>(line).ok())
            .map(|line| line.event)
            .collect()
    };
    wait_until("the first line", || kinds().first() == Some(&EventKind::Current));
    // Enough lines to fill the pipe, the socket and the daemon's buffer.
    let mut control = std::os::unix::net::UnixStream::connect(host.folder.join("run/control.sock")).unwrap();
    let mut answers = std::io::BufRead::lines(std::io::BufReader::new(control.try_clone().unwrap()));
    let written = || std::fs::metadata(host.folder.join("events")).unwrap().len();
    for order in ["Pause", "Resume"].repeat(1000) {
        let before = written();
        std::io::Write::write_all(&mut control, format!("{{\"change-flags\":\"{order}\"}}\n").as_bytes()).unwrap();
        answers.next().unwrap().unwrap();
        poll("its event", 1, || (written() > before).then_some(()).ok_or_else(String::new));
    }
    cluster[old].await_status("the last order", |status| status.flags_serial == 2000);
    Client::start(&cluster, GENTLY).stop();
    wait_until("a version", || kinds().contains(&EventKind::Version));
    cluster[old].signal_server(Signal::SIGKILL);
    wait_until("a new leader", || kinds().iter().any(|kind| matches!(kind, EventKind::Leader | EventKind::NewLeader)));
    assert!(kinds().contains(&EventKind::LeaderLost));
    std::io::copy(&mut stuck.stdout.take().unwrap(), &mut std::io::sink()).unwrap();
    assert_eq!(await_exit(&mut stuck).code(), Some(3));
    end(&mut reader);
}

fn other_users_may_look_but_not_act(server: Server) {
    let (cluster, _) = Cluster::running(server);
    let copy = cluster[0].folder.join("ctl");
    std::fs::set_permissions(sandbox::folder(), std::fs::Permissions::from_mode(0o755)).unwrap();
    run(std::process::Command::new("cp").arg(program("leil-uraftctl")).arg(&copy));
    let as_nobody =
        |verb| std::process::Command::new(&copy).uid(65534).arg("-c").arg(cluster[0].config_file()).arg(verb).output();
    assert!(as_nobody("status").unwrap().status.success());
    let refused = as_nobody("pause").unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("only root and the daemon's own user"));
    assert!(!cluster[0].status().unwrap().paused);
}

fn a_reload_applies_what_it_can_and_keeps_what_it_must(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    cluster.expect_no_failover(|cluster| {
        let host = &mut cluster[master];
        host.set("HEARTBEAT_PERIOD", "soon").reload();
        host.await_log("HEARTBEAT_PERIOD: \"soon\" is not a whole number");
        // `status` must still reach the daemon, though the configuration file is broken.
        host.await_ctl("status", 0, "Warning: keeping the old settings");
        host.set("HEARTBEAT_PERIOD", 25).set("URAFT_NODE_NAME", "renamed").set("URAFT_STATUS_PORT", 9999).reload();
        host.await_log("URAFT_STATUS_PORT has changed, but keeps its old value until a restart");
        host.await_ctl("status", 0, "Master:         renamed");
        assert!(host.status_port().contains("president=1"));
    });
}

fn nothing_planned_is_logged_as_a_fault(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster.boot();
    let mount = Mount::new(&cluster);
    mount.run(|root| std::fs::create_dir(root.join("folder")).unwrap());
    cluster[cluster.await_settled()].expect_ctl("switchover", 0, "is master");
    let drained = cluster.await_settled();
    cluster[drained].expect_ctl("drain", 0, "is master");
    cluster[cluster.await_settled()].expect_ctl(&format!("undrain {drained}"), 0, "may be master again");
    let master = cluster.await_settled();
    cluster[master].end_daemon(Signal::SIGTERM);
    cluster.await_other_master(master);
    for host in &cluster.hosts {
        let log = host.log();
        for alarm in ["died", "dead", "failed", "cannot use", "degraded", "lost"] {
            assert!(!log.contains(alarm), "host {} logged {alarm:?}:\n{log}", host.id);
        }
    }
}
