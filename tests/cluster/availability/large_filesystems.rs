//! Servers that are as slow as those of large filesystems.

use crate::rig::by_hand::{await_following, helper, last_change, spawn_helper, version};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::dumps::freeze_a_dump;
use crate::rig::host::Host;
use crate::rig::mount::Mount;
use crate::rig::naming::named;
use crate::rig::watch::Watch;
use crate::rig::{
    await_exit, data_disk, end, lan, metadata, number_from_environment, pause, slow, stand_in, upstream, urgently,
    wait_for, wait_until,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::ops::RangeInclusive;
use std::process::Command;
use std::time::Duration;

crate::tests! {
    a_switchover_does_not_wait_for_the_old_process: Real + "strace",
    a_switchover_does_not_wait_for_another_shadow: Real,
    a_switchover_neither_waits_for_a_dump_nor_cuts_it_short: Real,
    a_switchover_that_cannot_cut_off_the_clients_does_not_wait_for_a_dump: Real,
    a_switchover_delivers_a_change_that_the_stopping_server_makes: StandIn,
    a_switchover_succeeds_during_a_long_task: Real,
    a_switchover_succeeds_during_a_long_task_on_a_full_disk: Real,
    a_crash_during_a_dump_is_followed_by_a_restart: Real,
    promote_and_quick_stop_wait_out_a_stall: Real + "strace",
    a_master_that_writes_a_dump_is_not_hung_but_one_that_loops_is: Real + "strace",
    watch_tells_work_from_a_standstill: Real + "strace",
    a_shadow_that_loads_is_shown_as_that_and_not_as_ready: Real + "strace" + "nft" + "SaunaFS",
    watch_follows_the_loading_of_a_real_server: Real + "SaunaFS",
    a_short_cut_while_the_shadows_load_restarts_no_master: Real + "strace",
}

/// Enough for the real server to take a moment over its loading and its dumps.
fn with_large_filesystem(size: usize) -> Cluster {
    let cluster = Cluster::new(size, Server::Real);
    metadata::install(&cluster, number_from_environment("LEIL_RIG_INODES", 600_000) as u32);
    cluster
}

/// Enough for a server that has been slowed down to take over a minute.
fn with_modest_filesystem(size: usize) -> Cluster {
    let cluster = Cluster::new(size, Server::Real);
    metadata::install(&cluster, 200_000);
    cluster
}

fn a_switchover_does_not_wait_for_the_old_process(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let process = cluster[old].server_pid();
    let client = Client::start(&cluster, Duration::ZERO);
    let exit = slow::exit(&cluster[old]);
    cluster[old].expect_ctl("switchover", 0, "is master");
    client.await_progress();
    cluster[old].await_log("waiting for the server");
    assert_eq!(cluster[old].server_pid(), process);
    drop(exit);
    assert_ne!(cluster.await_settled(), old);
    assert_eq!(client.stop(), 0);
    assert!(!cluster[old].log().contains("kill"));
}

fn a_switchover_does_not_wait_for_another_shadow(server: Server) {
    // A server that had waited for all its shadows would have noted its version before the verb ended.
    let note = "quick-stop) \"$ours\" \"$@\" || exit; cp data/metadata.?fs.lock note; exit ;;";
    let mut cluster = Cluster::with_helper(3, server, note);
    let old = cluster.boot();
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
    cluster[old].fault(stand_in::slow::EXIT, true);
    cluster[old].expect_ctl("switchover", 0, "is master");
    assert!(last_change(&cluster[cluster.await_other_master(old)]).ends_with("|LATE()"));
}

fn a_switchover_succeeds_during_a_long_task(_: Server) {
    switch_over_during_a_long_task(with_large_filesystem(3), |_, _| {});
}

fn a_switchover_succeeds_during_a_long_task_on_a_full_disk(_: Server) {
    let cluster = with_large_filesystem(3);
    for host in &cluster.hosts {
        data_disk::limit(host, 220);
    }
    switch_over_during_a_long_task(cluster, |host, is_full| match is_full {
        true => data_disk::fill(host, 0),
        false => fs::remove_file(host.data("filler")).unwrap(),
    });
}

fn switch_over_during_a_long_task(mut cluster: Cluster, set_fault: fn(&Host, bool)) {
    let old = cluster.boot();
    let mount = Mount::new(&cluster);
    let version = || cluster.ask_master(GENTLY * 1000).map(|status| status.version);
    let before = version();
    let mut tool = Command::new(upstream::program(["leil", "saunafs"]));
    let mut task = tool.args(["settrashtime", "-r", "5"]).arg(mount.root()).spawn().unwrap();
    wait_until("the task to begin", || {
        // The mount hangs up on a tool that has not had the CPU for a second.
        if task.try_wait().unwrap().is_some_and(|status| !status.success()) {
            task = tool.spawn().unwrap();
        }
        version() > before.map(|version| version + 1000)
    });
    set_fault(&cluster[old], true);
    cluster[old].expect_ctl("switchover --skip-refresh", 0, "is master");
    set_fault(&cluster[old], false);
    assert_ne!(cluster.await_settled(), old);
    assert!(!cluster[old].log().contains("new master lacks"));
    end(&mut task);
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
    let old = cluster.boot();
    let client = Client::start(&cluster, Duration::ZERO);
    let child = freeze_a_dump(&cluster[old]);
    cluster[old].expect_ctl("switchover --skip-refresh", 0, "is master");
    client.await_progress();
    assert_eq!(client.stop(), 0);
    expect_a_whole_dump(&cluster, old, child);
}

/// The verb is told of an address that is on no interface, as a cloud's is.
fn a_switchover_that_cannot_cut_off_the_clients_does_not_wait_for_a_dump(_: Server) {
    let mut cluster = with_large_filesystem(3);
    for host in &mut cluster.hosts {
        host.use_helper(
            r#"quick-stop) LEIL_URAFT_SETTINGS=$(echo "$LEIL_URAFT_SETTINGS" | sed '/^URAFT_FLOATING_IP=/s/.$/1/')
               "$ours" is-floating-ip-alive >/dev/null && exit 1 ;;"#,
        );
    }
    let old = cluster.boot();
    let client = Client::start(&cluster, GENTLY);
    let child = freeze_a_dump(&cluster[old]);
    cluster[old].expect_ctl("switchover --skip-refresh", 0, "is master");
    client.await_progress();
    assert_eq!(client.stop(), 0);
    expect_a_whole_dump(&cluster, old, child);
}

fn a_crash_during_a_dump_is_followed_by_a_restart(_: Server) {
    let mut cluster = with_large_filesystem(3);
    let old = cluster.boot();
    let child = freeze_a_dump(&cluster[old]);
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    expect_a_whole_dump(&cluster, old, child);
}

fn promote_and_quick_stop_wait_out_a_stall(_: Server) {
    let mut cluster = with_modest_filesystem(3);
    // Beyond the least time for which the helper waits, only the sight of work keeps it waiting.
    cluster.set("URAFT_HANG_TIMEOUT", 1000)[0].write_config();
    helper(&cluster[0], "promote");
    for host in &cluster.hosts[1..] {
        host.start_server();
        await_following(host, &cluster[0]);
    }
    let dumps = [0, 1].map(|id| slow::foreground_dump(&cluster[id]));
    let endless_loop = slow::endless_loop(&cluster[2]);
    let [mut stop, mut version, mut hopeless] =
        [(0, "quick-stop"), (1, "metadata-version"), (2, "promote")].map(|(id, verb)| spawn_helper(&cluster[id], verb));
    assert!(!await_exit(&mut hopeless).success() && cluster[2].log().contains("does not answer"));
    drop(endless_loop);
    // The other two have now waited for longer than the one that gave up.
    pause(2000);
    for (dump, verb) in dumps.into_iter().zip([&mut stop, &mut version]).rev() {
        assert_eq!(verb.try_wait().unwrap(), None);
        drop(dump);
        assert!(await_exit(verb).success());
    }
    helper(&cluster[0], "drop-ip");
    let dump = slow::foreground_dump(&cluster[1]);
    let mut promote = spawn_helper(&cluster[1], "promote");
    // Longer than the helper waits for a server that shows no work.
    pause(12_000);
    assert_eq!(promote.try_wait().unwrap(), None);
    drop(dump);
    assert!(await_exit(&mut promote).success());
    assert_eq!(cluster.await_master(), 1);
}

fn a_master_that_writes_a_dump_is_not_hung_but_one_that_loops_is(_: Server) {
    let mut cluster = with_modest_filesystem(3);
    let master = cluster.set("URAFT_HANG_TIMEOUT", 3000).boot();
    cluster.expect_no_failover(|cluster| {
        let dump = slow::foreground_dump(&cluster[master]);
        cluster[master].await_log("does not answer");
        // More than twice the time after which a server counts as hung.
        pause(7000);
        assert_eq!(cluster[master].server_status(), None);
        drop(dump);
        cluster.await_settled();
    });
    let _endless_loop = slow::endless_loop(&cluster[master]);
    cluster.await_other_master(master);
}

fn watch_tells_work_from_a_standstill(_: Server) {
    let cluster = with_modest_filesystem(1);
    let host = &cluster[0];
    let changes: String = (200_001..200_100).map(|number| format!("{number}: 1600000000|ACCESS(1)\n")).collect();
    fs::write(host.data("changelog.sfs"), changes).unwrap();
    host.start_server();
    let reading = slow::log_reading(host, 1000);
    let mut watch = Watch::start(host);
    let line = watch.await_words("alive role=disconnected on-disk busy");
    assert!(!line.contains("version="), "{line}");
    watch.await_words(&format!("software={}", upstream::release()));
    drop(reading);
    assert!(!watch.await_words("version=200100").contains("busy"));

    let loading = slow::loading(host);
    let mut promote = spawn_helper(host, "promote");
    wait_until("the server to be seen loading", || watch.await_words("silent busy").contains("loading"));
    host.signal_server(Signal::SIGSTOP);
    wait_until("the work to stand still", || !watch.ask().contains("busy"));
    host.signal_server(Signal::SIGCONT);
    drop(loading);
    assert!(await_exit(&mut promote).success());

    assert!(!watch.await_words("role=master").contains("loading"));
    let silent = format!("silent version={} timeline=0.0", version(host));
    let expect_standstill = |watch: &mut Watch| {
        watch.await_words("silent");
        for _ in 0..2 {
            assert_eq!(watch.ask(), silent);
        }
    };
    host.signal_server(Signal::SIGSTOP);
    expect_standstill(&mut watch);
    host.signal_server(Signal::SIGCONT);
    assert!(!watch.await_words("role=master").contains("loading"));
    let _endless_loop = slow::endless_loop(host);
    expect_standstill(&mut watch);
}

fn a_shadow_that_loads_is_shown_as_that_and_not_as_ready(_: Server) {
    let mut cluster = with_modest_filesystem(3);
    let half = fs::metadata(cluster[2].data("metadata.sfs")).unwrap().len() / 2;
    lan::drop_matching(&[format!("{} tcp sport 9419 quota over {half} bytes", lan::to(2))]);
    let loading = slow::loading(&cluster[2]);
    // A skip of ids would share that connection, and use up part of its quota.
    cluster[0].set("URAFT_PRIORITY", 200).use_helper("recover) exit 0 ;;");
    cluster.start();
    let expect_shown = |word: &str, percents: RangeInclusive<u8>| {
        let has_percent = |row: &&str| percents.clone().any(|percent| row.contains(&format!(" {word} {percent}%")));
        let row = wait_for(word, || {
            let table = cluster[0].ctl("status").1;
            table.lines().filter(|row| row.contains("host2")).find(has_percent).map(str::to_owned)
        });
        assert!(!row.contains("ready"), "{row}");
        assert!(!cluster[0].status().unwrap().nodes[2].up_to_date);
    };
    // The shadow writes only whole blocks, each of which is 7% of the file.
    expect_shown("downloading", 40..=50);
    lan::drop_matching(&[]);
    expect_shown("loading", 1..=99);
    drop(loading);
    assert_eq!(cluster.await_settled(), 0);
}

fn watch_follows_the_loading_of_a_real_server(_: Server) {
    let cluster = with_large_filesystem(2);
    for (host, verb) in cluster.hosts.iter().zip(["promote", "start-saunafs-ha-master"]) {
        host.write_config();
        let mut watch = Watch::start(host);
        // However fast the machine is, the server is caught with the file open.
        let is_reading = |pid: &Pid| {
            fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("/metadata.sfs\n"))
        };
        let mut start = urgently(|| {
            let start = spawn_helper(host, verb);
            let process = wait_for("the server to read its metadata", || host.server_pid().filter(is_reading));
            kill(process, Signal::SIGSTOP).unwrap();
            start
        });
        let line = watch.await_words("silent");
        assert!(line.contains(" loading="), "{line}");
        host.signal_server(Signal::SIGCONT);
        assert!(await_exit(&mut start).success());
        let line = wait_for("the end", || Some(watch.ask()).filter(|line| line.starts_with("alive")));
        assert!(!line.contains("loading") && !line.contains("on-disk"), "{line}");
    }
}

fn a_short_cut_while_the_shadows_load_restarts_no_master(_: Server) {
    let mut cluster = with_modest_filesystem(3);
    cluster[0].set("URAFT_PRIORITY", 200);
    let loading = [1, 2].map(|shadow| slow::loading(&cluster[shadow]));
    cluster.start();
    assert_eq!(cluster.await_master(), 0);
    cluster[0].await_status("the shadows to load", |status| {
        status.nodes[1..].iter().all(|node| node.loading.is_some_and(|loading| !loading.downloading))
    });
    let process = cluster[0].server_pid();
    cluster[0].unplug();
    cluster.await_no_holder();
    cluster[0].await_status("the end of its grace", |status| status.leader.is_none());
    cluster[0].plug();
    assert_eq!((cluster.await_master(), cluster[0].server_pid()), (0, process));
    drop(loading);
    assert_eq!(cluster.await_settled(), 0);
}
