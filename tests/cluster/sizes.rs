//! Servers that are as slow as those of large filesystems.

use crate::failover::GENTLY;
use crate::field_disk;
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::{Host, PASSWORD};
use crate::rig::mount::Mount;
use crate::rig::naming::named;
use crate::rig::stand_in::{self, slow};
use crate::rig::watch::Watch;
use crate::rig::{metadata, number_from_environment, pause, run, sandbox, upstream, wait_for, wait_until};
use leil_uraft::helper::admin::Admin;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

crate::tests! {
    a_switchover_does_not_wait_for_the_old_process: StandIn,
    a_switchover_does_not_wait_for_another_shadow: Both,
    a_switchover_neither_waits_for_a_dump_nor_cuts_it_short: Real,
    a_switchover_that_cannot_cut_off_the_clients_does_not_wait_for_a_dump: Both,
    a_switchover_delivers_a_change_that_the_stopping_server_makes: StandIn,
    a_switchover_succeeds_during_a_long_task: Real,
    a_switchover_succeeds_during_a_long_task_on_a_full_disk: Real,
    a_crash_during_a_dump_is_followed_by_a_restart: Real,
    promote_and_quick_stop_wait_out_a_stall: StandIn,
    a_master_that_writes_a_dump_is_not_hung_but_one_that_loops_is: StandIn,
    watch_tells_work_from_a_standstill: StandIn,
    a_shadow_that_loads_is_shown_as_that_and_not_as_ready: StandIn,
    watch_follows_the_loading_of_a_real_server: Real,
    a_short_cut_while_the_shadows_load_restarts_no_master: StandIn,
}

/// Enough for the real server to take a moment over its loading and its dumps.
fn with_large_filesystem(size: usize) -> Cluster {
    let cluster = Cluster::new(size, Server::Real);
    metadata::install(&cluster, number_from_environment("LEIL_RIG_INODES", 600_000) as u32);
    cluster
}

fn a_switchover_does_not_wait_for_the_old_process(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let process = cluster[old].server_pid();
    let client = Client::start(&cluster, Duration::ZERO);
    cluster[old].fault(slow::EXIT, true);
    cluster[old].expect_ctl("switchover", 0, "is master");
    client.await_progress();
    cluster[old].await_log("waiting for the server");
    assert_eq!(cluster[old].server_pid(), process);
    cluster[old].fault(slow::EXIT, false);
    assert_ne!(cluster.await_settled(), old);
    assert_eq!(client.stop(), 0);
    assert!(!cluster[old].log().contains("kill"));
}

fn a_switchover_does_not_wait_for_another_shadow(server: Server) {
    // A server that had waited for all its shadows would have noted its version before the verb ended.
    let note = "quick-stop) \"$ours\" \"$@\" || exit; cp data/metadata.?fs.lock note; exit ;;";
    let mut cluster = Cluster::with_helper(3, server, note);
    let old = cluster.set("URAFT_SESSION_REFRESH", 0).boot();
    let [target, frozen] = cluster.others(old)[..] else { unreachable!() };
    let client = Client::start(&cluster, Duration::ZERO);
    cluster[frozen].signal_server(Signal::SIGSTOP);
    cluster[old].expect_ctl(&format!("switchover {target}"), 0, &format!("host{target} is master"));
    assert!(cluster[old].folder.join("note").exists() && !cluster[old].read("note").contains("quick_stop"));
    client.await_progress();
    cluster[frozen].signal_server(Signal::SIGCONT);
    assert_eq!(cluster.await_settled(), target);
    assert_eq!(client.stop(), 0);
}

fn a_switchover_delivers_a_change_that_the_stopping_server_makes(server: Server) {
    let (cluster, old) = Cluster::running(server);
    Client::start(&cluster, GENTLY).stop();
    cluster[old].fault(stand_in::LATE_CHANGE, true);
    cluster[old].fault(slow::EXIT, true);
    cluster[old].expect_ctl("switchover", 0, "is master");
    assert!(cluster[cluster.await_other_master(old)].read("data/changelog.sfs").ends_with("|LATE()\n"));
}

fn a_switchover_succeeds_during_a_long_task(_: Server) {
    switch_over_during_a_long_task(with_large_filesystem(3), |_, _| {});
}

fn a_switchover_succeeds_during_a_long_task_on_a_full_disk(_: Server) {
    let cluster = with_large_filesystem(3);
    for host in &cluster.hosts {
        field_disk::move_to(host, |folder| sandbox::mount_tmpfs(folder, "size=150m"));
    }
    switch_over_during_a_long_task(cluster, |host, is_full| match is_full {
        true => field_disk::fill(host, 0),
        false => fs::remove_file(host.data("filler")).unwrap(),
    });
}

fn switch_over_during_a_long_task(mut cluster: Cluster, set_fault: fn(&Host, bool)) {
    let old = cluster.set("URAFT_SESSION_REFRESH", 0).boot();
    let mount = Mount::new(&cluster);
    let version = || cluster.ask_master(GENTLY * 1000).map(|status| status.version);
    let before = version();
    let mut task = Command::new(upstream::program(["leil", "saunafs"]));
    task.args(["settrashtime", "-r", "5"]).arg(mount.run(|root| root.to_owned()));
    let mut task = task.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the task to begin", || version() > before.map(|version| version + 1000));
    set_fault(&cluster[old], true);
    cluster[old].expect_ctl("switchover --skip-refresh", 0, "is master");
    set_fault(&cluster[old], false);
    assert_ne!(cluster.await_settled(), old);
    assert!(!cluster[old].log().contains("new master lacks"));
    task.kill().and_then(|()| task.wait()).unwrap();
}

/// Has the real server fork for a dump, and freezes the child once it writes.
fn hold_up_a_dump(host: &Host) -> Pid {
    let mut admin = host.net.inside(|| Admin::connect(([127, 0, 0, 1], 9421).into(), GENTLY * 10_000)).unwrap();
    admin.log_in(PASSWORD).unwrap();
    admin.0.write_all(&stand_in::frame(stand_in::DUMP, &[&[0; 4], &[1]])).unwrap();
    let children = format!("/proc/{0}/task/{0}/children", host.server_pid().unwrap());
    let child = Pid::from_raw(wait_for("a child", || fs::read_to_string(&children).ok()?.trim().parse().ok()));
    wait_until("its dump", || host.data("metadata.sfs.tmp").exists());
    kill(child, Signal::SIGSTOP).unwrap();
    child
}

/// The old master's restart waits for the child, whose dump comes out whole.
fn expect_a_whole_dump(cluster: &Cluster, old: usize, child: Pid) {
    let dump = cluster[old].folder.join("dump");
    fs::hard_link(cluster[old].data("metadata.sfs.tmp"), &dump).unwrap();
    cluster[old].await_log("waiting for a child of the stopped server");
    kill(child, Signal::SIGCONT).unwrap();
    assert_ne!(cluster.await_settled(), old);
    assert!(fs::read(dump).unwrap().ends_with(named("[SFS EOF MARKER]").as_bytes()));
    assert!(!cluster[old].log().contains("failed"));
}

fn a_switchover_neither_waits_for_a_dump_nor_cuts_it_short(_: Server) {
    let mut cluster = with_large_filesystem(3);
    let old = cluster.set("URAFT_SESSION_REFRESH", 0).boot();
    let client = Client::start(&cluster, Duration::ZERO);
    let child = hold_up_a_dump(&cluster[old]);
    cluster[old].expect_ctl("switchover", 0, "is master");
    client.await_progress();
    assert_eq!(client.stop(), 0);
    expect_a_whole_dump(&cluster, old, child);
}

/// The verb is told of an address that is on no interface, as a cloud's is.
fn a_switchover_that_cannot_cut_off_the_clients_does_not_wait_for_a_dump(server: Server) {
    let mut cluster = if server == Server::Real { with_large_filesystem(3) } else { Cluster::new(3, server) };
    for host in &mut cluster.hosts {
        host.use_helper(
            r#"quick-stop) LEIL_URAFT_SETTINGS=$(echo "$LEIL_URAFT_SETTINGS" | sed '/^URAFT_FLOATING_IP=/s/.$/1/')
               "$ours" is-floating-ip-alive >/dev/null && exit 1 ;;"#,
        );
    }
    let old = cluster.set("URAFT_SESSION_REFRESH", 0).boot();
    let client = Client::start(&cluster, GENTLY);
    let child = (server == Server::Real).then(|| hold_up_a_dump(&cluster[old]));
    cluster[old].fault(slow::EXIT, true);
    cluster[old].expect_ctl("switchover", 0, "is master");
    client.await_progress();
    assert_eq!(client.stop(), 0);
    if let Some(child) = child {
        expect_a_whole_dump(&cluster, old, child);
    }
}

fn a_crash_during_a_dump_is_followed_by_a_restart(_: Server) {
    let mut cluster = with_large_filesystem(3);
    let old = cluster.boot();
    let child = hold_up_a_dump(&cluster[old]);
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    expect_a_whole_dump(&cluster, old, child);
}

fn promote_and_quick_stop_wait_out_a_stall(server: Server) {
    let mut cluster = Cluster::new(3, server);
    // Beyond the least time for which the helper waits, only the sight of work keeps it waiting.
    cluster.set("URAFT_HANG_TIMEOUT", 1000)[0].write_config();
    run(&mut cluster[0].tool("leil-uraft-helper", "promote"));
    for host in &cluster.hosts[1..] {
        host.start_server();
        Watch::start(host).await_words("role=shadow");
    }
    let cases = [
        (0, slow::FOREGROUND_DUMP, "quick-stop"),
        (1, slow::FOREGROUND_DUMP, "metadata-version"),
        (2, slow::LOOP, "promote"),
    ];
    let [mut stop, mut version, mut hopeless] = cases.map(|(id, fault, verb)| {
        cluster[id].fault(fault, true);
        cluster[id]
            .tool("leil-uraft-helper", verb)
            .stdout(Stdio::null())
            .stderr(cluster[id].log_file())
            .spawn()
            .unwrap()
    });
    assert!(!hopeless.wait().unwrap().success() && cluster[2].log().contains("does not answer"));
    cluster[2].fault(slow::LOOP, false);
    pause(2000);
    for (id, verb) in [(1, &mut version), (0, &mut stop)] {
        cluster[id].fault(slow::FOREGROUND_DUMP, false);
        assert!(verb.wait().unwrap().success());
    }
    run(&mut cluster[0].tool("leil-uraft-helper", "drop-ip"));
    cluster[1].fault(slow::FOREGROUND_DUMP, true);
    let mut promote = cluster[1].tool("leil-uraft-helper", "promote").spawn().unwrap();
    pause(12_000);
    cluster[1].fault(slow::FOREGROUND_DUMP, false);
    assert!(promote.wait().unwrap().success());
    assert_eq!(cluster.await_master(), 1);
}

fn a_master_that_writes_a_dump_is_not_hung_but_one_that_loops_is(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("URAFT_HANG_TIMEOUT", 3000).boot();
    cluster.expect_no_failover(|cluster| {
        cluster[master].fault(slow::FOREGROUND_DUMP, true);
        cluster[master].await_log("does not answer");
        pause(7000);
        cluster[master].fault(slow::FOREGROUND_DUMP, false);
        cluster.await_settled();
    });
    cluster[master].fault(slow::LOOP, true);
    cluster.await_other_master(master);
}

fn watch_tells_work_from_a_standstill(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    host.start_server();
    host.fault(slow::LONG_LOGS, true);
    let mut watch = Watch::start(host);
    assert_eq!(watch.await_words("busy software=4.7.0"), "alive role=disconnected on-disk busy software=4.7.0");
    host.fault(slow::LONG_LOGS, false);
    assert!(!watch.await_words("version=1").contains("busy"));

    host.fault(slow::LOAD, true);
    let mut promote = host.tool("leil-uraft-helper", "promote").spawn().unwrap();
    assert!(watch.await_words("silent busy").contains("loading"));
    host.signal_server(Signal::SIGSTOP);
    wait_until("the work to stand still", || !watch.ask().contains("busy"));
    host.signal_server(Signal::SIGCONT);
    host.fault(slow::LOAD, false);
    assert!(promote.wait().unwrap().success());

    for fault in [slow::STALL, slow::LOOP] {
        assert!(!watch.await_words("role=master").contains("loading"));
        host.fault(fault, true);
        watch.await_words("silent");
        for _ in 0..2 {
            assert_eq!(watch.ask(), "silent version=1");
        }
        host.fault(fault, false);
    }
}

fn a_shadow_that_loads_is_shown_as_that_and_not_as_ready(server: Server) {
    let mut cluster = Cluster::new(3, server);
    fs::write(cluster[2].data("metadata.sfs"), format!("{:100}", 1)).unwrap();
    cluster[2].fault(slow::DOWNLOAD, true);
    cluster[2].fault(slow::LOAD, true);
    cluster[0].set("URAFT_PRIORITY", 200);
    cluster.start();
    for (fault, words) in [(slow::DOWNLOAD, "downloading 50%"), (slow::LOAD, "loading 99%")] {
        let row = wait_for(words, || {
            let table = cluster[0].ctl("status").1;
            table.lines().find(|row| row.contains("host2") && row.contains(&format!(" {words}"))).map(str::to_owned)
        });
        assert!(!row.contains("ready"), "{row}");
        assert!(!cluster[0].status().unwrap().nodes[2].up_to_date);
        cluster[2].fault(fault, false);
    }
    assert_eq!(cluster.await_settled(), 0);
}

fn watch_follows_the_loading_of_a_real_server(_: Server) {
    let cluster = with_large_filesystem(2);
    for (host, verb) in cluster.hosts.iter().zip(["promote", "start-saunafs-ha-master"]) {
        host.write_config();
        let mut watch = Watch::start(host);
        let mut start = host.tool("leil-uraft-helper", verb).spawn().unwrap();
        // However fast the machine is, the server is caught with the file open.
        let is_reading = |pid: &Pid| {
            fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("/metadata.sfs\n"))
        };
        let process = wait_for("the server", || host.server_pid());
        wait_until("it to read its metadata", || is_reading(&process));
        host.signal_server(Signal::SIGSTOP);
        let line = watch.await_words("silent");
        assert!(line.contains(" loading="), "{line}");
        host.signal_server(Signal::SIGCONT);
        assert!(start.wait().unwrap().success());
        let line = wait_for("the end", || Some(watch.ask()).filter(|line| line.starts_with("alive")));
        assert!(!line.contains("loading") && !line.contains("on-disk"), "{line}");
    }
}

fn a_short_cut_while_the_shadows_load_restarts_no_master(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200);
    for shadow in [1, 2] {
        cluster[shadow].fault(slow::LOAD, true);
    }
    cluster.start();
    assert_eq!(cluster.await_master(), 0);
    cluster[0]
        .await_status("the shadows to load", |status| status.nodes[1..].iter().all(|node| node.loading.is_some()));
    let process = cluster[0].server_pid();
    cluster[0].unplug();
    cluster.await_no_holder();
    pause(1000);
    cluster[0].plug();
    assert_eq!((cluster.await_master(), cluster[0].server_pid()), (0, process));
    for shadow in [1, 2] {
        cluster[shadow].fault(slow::LOAD, false);
    }
    assert_eq!(cluster.await_settled(), 0);
}
