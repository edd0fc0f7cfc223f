//! Helpers that say too much, and files and disks that hold things up.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::disk::Disk;
use crate::rig::host::{Host, NO_WATCH};
use crate::rig::{pause, proc_status, wait_until};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use std::fs::{self, File};
use std::time::{Duration, Instant};

crate::tests! {
    warnings_around_polled_answers_are_logged_once: StandIn,
    warnings_before_the_greeting_and_the_final_version_are_passed_over: StandIn,
    a_warning_does_not_hide_a_dead_address: StandIn,
    a_watch_that_prints_without_pause_costs_little: StandIn,
    verbs_and_a_notify_program_that_flood_cost_little: StandIn,
    a_drop_ip_that_floods_does_not_busy_the_guard: StandIn,
    reloads_of_a_huge_file_keep_the_lease: StandIn,
    a_pipe_in_place_of_the_file_changes_nothing: StandIn,
    the_log_goes_on_after_its_writer_is_killed: StandIn,
    a_reload_from_a_stalled_disk_keeps_the_lease: StandIn + "/dev/fuse",
    a_log_on_a_stalled_disk_stops_neither_daemon_nor_guard: StandIn + "/dev/fuse",
}

/// Twice the lease of these clusters.
const TWO_LEASES_MS: u64 = 3000;

/// The share of one CPU that a process takes during two leases. A busy machine only lowers it.
fn cpu_share(pid: Pid) -> f64 {
    let used = || {
        let stat = fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
        Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())
    };
    let started = Instant::now();
    let before = used();
    pause(TWO_LEASES_MS);
    (used() - before).div_duration_f64(started.elapsed())
}

#[track_caller]
fn expect_little_cost(host: &Host, pid: Pid) {
    let share = cpu_share(pid);
    let lines = host.log().lines().count();
    println!("{:.1}% of a CPU, and {lines} lines of log", share * 100.0);
    assert!(share < 0.4 && lines < 700);
    assert!(proc_status(pid, "RssAnon").trim_end_matches(" kB").parse::<u64>().unwrap() < 8192);
}

fn warnings_around_polled_answers_are_logged_once(server: Server) {
    let noisy = "isalive|metadata-version) echo \"Warning: process $$ has no locale\"; printf '%02000d.\\n' 7
        seq -f 'warning %g' 300; \"$ours\" \"$@\"; printf '\\ndone\\n'; echo >>\"runs-of-$1\"; exit ;;";
    let mut cluster = Cluster::with_helper(3, server, &format!("{NO_WATCH}\n{noisy}"));
    let old = cluster.boot();
    wait_until("three versions", || cluster[old].read("runs-of-metadata-version").len() >= 3);
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    cluster[old].end_daemon(Signal::SIGTERM);
    for verb in ["isalive", "metadata-version"] {
        cluster[old].await_log_once(&format!("{verb} also printed \"Warning: process"));
    }
}

fn warnings_before_the_greeting_and_the_final_version_are_passed_over(server: Server) {
    let noisy = "watch) echo 'Warning: no locale'; seq -f 'warning %g' 20000 >&2 ;;
        quick-stop) echo 'Warning: in a hurry'; \"$ours\" \"$@\" || exit; printf '\\nstopped\\n'; exit ;;";
    let mut cluster = Cluster::with_helper(3, server, noisy);
    let old = cluster.boot();
    for host in &cluster.hosts {
        host.await_log("the server is alive, as ");
        host.await_log("watch also printed \"Warning: no locale\"");
    }
    let client = Client::start(&cluster, GENTLY);
    client.await_progress();
    cluster[old].expect_ctl("switchover", 0, "");
    cluster.await_other_master(old);
    cluster[old].await_log("quick-stop also printed \"Warning: in a hurry\"");
}

fn a_warning_does_not_hide_a_dead_address(server: Server) {
    let cases = "promote) exit 0 ;;\nassign-ip) touch assigned; exit 0 ;;
        is-floating-ip-alive) echo 'Warning: old API'; [ -e assigned ] && echo alive || echo dead; exit ;;";
    let mut cluster = Cluster::with_helper(1, server, &format!("{NO_WATCH}\n{cases}"));
    cluster[0].boot();
    cluster[0].await_file("assigned");
}

fn a_watch_that_prints_without_pause_costs_little(server: Server) {
    let floods = "watch) (until [ -e flood ]; do sleep 0.1; done; exec sh flood) & ;;";
    let mut cluster = Cluster::with_helper(3, server, floods);
    let master = cluster.boot();
    for flood in ["seq -f 'junk %.0f' inf", "yes 'alive role=master'", "seq inf >&2", "yes ''", "cat /dev/zero"] {
        cluster.expect_no_failover(|cluster| {
            let host = &cluster[master];
            fs::write(host.folder.join("draft"), format!("rm flood; echo $$ >flooder; exec {flood}")).unwrap();
            fs::rename(host.folder.join("draft"), host.folder.join("flood")).unwrap();
            wait_until("the flood", || host.read("flooder").ends_with('\n'));
            expect_little_cost(host, host.daemon_pid());
            let flooder = Pid::from_raw(host.read("flooder").trim().parse().unwrap());
            fs::remove_file(host.folder.join("flooder")).unwrap();
            // The next watch waits for the next flood.
            if let Ok(group) = nix::unistd::getpgid(Some(flooder)) {
                nix::sys::signal::killpg(group, Signal::SIGKILL).unwrap();
            }
        });
    }
}

fn verbs_and_a_notify_program_that_flood_cost_little(server: Server) {
    let floods = "isalive) [ -e flood ] && { seq $$ 99999999 >&2 & exec yes; } ;;
        promote) seq 30000; seq 30000 >&2 ;;";
    let mut cluster = Cluster::with_helper(3, server, &format!("{NO_WATCH}\n{floods}"));
    let notify = cluster[0].install("notify", "#!/bin/sh\nyes & exec seq inf >&2\n");
    let master = cluster.set("URAFT_NOTIFY", notify.display()).boot();
    cluster.expect_no_failover(|cluster| {
        cluster[master].touch("flood");
        cluster[master].await_log("leaving out what isalive prints");
        expect_little_cost(&cluster[master], cluster[master].daemon_pid());
    });
}

fn a_drop_ip_that_floods_does_not_busy_the_guard(server: Server) {
    let floods = "drop-ip) [ -e flood ] && { seq 30000; touch heard; yes & exec seq inf >&2; } ;;";
    let mut cluster = Cluster::with_helper(3, server, floods);
    let old = cluster.boot();
    cluster[old].touch("flood");
    cluster[old].unplug();
    cluster.await_other_master(old);
    cluster[old].await_file("heard");
    expect_little_cost(&cluster[old], cluster[old].guard_pid());
}

fn reloads_of_a_huge_file_keep_the_lease(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    cluster.expect_no_failover(|cluster| {
        let host = &mut cluster[master];
        for number in 0..36_000 {
            host.set(&format!("SITE_HELPER_OPTION_{number}"), 1);
        }
        host.set("URAFT_PRIORITY", 7).write_config();
        for _ in 0..500 {
            host.signal_daemon(Signal::SIGHUP);
            pause(2);
            assert!(host.processes_named("uraft-reload").len() <= 1);
        }
        host.await_log("URAFT_PRIORITY is now 7");
        // A signal during a reload must cause another, since the first may have read the file before it changed.
        host.signal_daemon(Signal::SIGHUP);
        host.set("URAFT_PRIORITY", 8).write_config();
        host.signal_daemon(Signal::SIGHUP);
        host.await_log("URAFT_PRIORITY is now 8");
        pause(TWO_LEASES_MS);
    });
}

fn a_pipe_in_place_of_the_file_changes_nothing(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster.boot();
    cluster.expect_no_failover(|cluster| {
        let host = &cluster[0];
        fs::remove_file(host.config_file()).unwrap();
        nix::unistd::mkfifo(&host.config_file(), Mode::S_IRWXU).unwrap();
        host.signal_daemon(Signal::SIGHUP);
        host.await_log("leil-uraft.cfg: cannot read: it is an empty pipe");
        host.reload();
    });
}

fn a_reload_from_a_stalled_disk_keeps_the_lease(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    cluster.expect_no_failover(|cluster| {
        let host = &mut cluster[master];
        host.set("URAFT_PRIORITY", 7).write_config();
        fs::copy(host.config_file(), host.folder.join("platter")).unwrap();
        let disk = Disk::mount(&host.config_file(), &host.folder.join("platter"));
        disk.stall();
        host.signal_daemon(Signal::SIGHUP);
        host.await_log("keeping the old settings: the files were not read within 10 s");
        for _ in 0..20 {
            host.signal_daemon(Signal::SIGHUP);
            pause(10);
        }
        assert!(host.processes_named("uraft-reload").len() <= 1);
        disk.resume();
        host.await_log("URAFT_PRIORITY is now 7");
    });
}

fn the_log_goes_on_after_its_writer_is_killed(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster.boot();
    let host = &mut cluster[0];
    for priority in [7, 8] {
        let writer = host.processes_named("uraft-log")[0];
        nix::sys::signal::kill(writer, Signal::SIGKILL).unwrap();
        wait_until("the writer to end", || !host.processes_named("uraft-log").contains(&writer));
        host.set("URAFT_PRIORITY", priority).write_config();
        host.signal_daemon(Signal::SIGHUP);
        host.await_log(&format!("URAFT_PRIORITY is now {priority}"));
    }
    host.await_log("the log's writer has ended");
    // The guard was started before this writer was.
    host.end_daemon(Signal::SIGKILL);
    host.await_log("guard: the daemon is gone");
    wait_until("the last writer to end", || host.processes_named("uraft-log").is_empty());
}

fn a_log_on_a_stalled_disk_stops_neither_daemon_nor_guard(server: Server) {
    let mut cluster = Cluster::with_helper(3, server, "drop-ip) echo \"dropping as $$\" >&2 ;;");
    let mut disks = Vec::new();
    for host in &mut cluster.hosts {
        host.touch("log");
        host.touch("stalling-log");
        disks.push(Disk::mount(&host.folder.join("stalling-log"), &host.folder.join("log")));
        host.start_server();
        let log = File::options().append(true).open(host.folder.join("stalling-log")).unwrap();
        host.daemon = Some(host.tool("leil-uraft", "").stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }
    let old = cluster.await_settled();
    for disk in &disks {
        disk.stall();
    }
    cluster.expect_no_failover(|cluster| {
        cluster[old].signal_daemon(Signal::SIGHUP);
        pause(TWO_LEASES_MS);
        assert_eq!(cluster.await_master(), old);
    });
    // With the daemon dead, the guard must fence although it cannot write to the log.
    cluster[old].end_daemon(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    assert!(cluster[new].end_daemon(Signal::SIGTERM).success());
    assert!(!cluster[new].log().contains("exiting"), "the disk did not stall");
    for disk in &disks {
        disk.resume();
    }
    for text in ["reloaded the configuration", "guard: the daemon is gone", "guard: the floating IP is gone"] {
        cluster[old].await_log(text);
    }
    cluster[new].await_log("exiting");
    assert!(cluster[new].log().contains("stopping on signal"));
    // With a working disk, the last line is there by the time the daemon has gone.
    let last = 3 - old - new;
    assert!(cluster[last].end_daemon(Signal::SIGTERM).success());
    assert!(cluster[last].log().contains("exiting"));
}
