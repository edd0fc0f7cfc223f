//! The process of the server's unit, the starts that it makes, and data folders that it can't use.

use crate::rig::by_hand::{expect_refusal, helper, version};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::server_settings::turn_on_metrics;
use crate::rig::{await_exit, end, program, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Stdio};

crate::tests! {
    the_servers_log_reaches_the_launchers_and_outlives_it: Real + "setpriv",
    a_log_that_nobody_reads_holds_up_no_server: Real,
    a_start_that_fails_names_its_cause: Real + "setpriv",
    the_launcher_waits_for_a_missing_folder_and_outlasts_a_reload: Both + "setpriv",
    the_launcher_waits_on_a_bare_mount_point_but_not_on_metadata_that_it_may_not_write: Both + "setpriv",
    the_launcher_starts_no_server_while_it_cannot_test_the_lock: Both + "setpriv",
}

/// With no capabilities, so that the files' modes count.
fn launch(host: &Host) -> Child {
    host.write_config();
    let mut command = host.command("setpriv");
    command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(program("leil-uraft-helper"));
    command.arg("-c").arg(host.config_file()).arg("run-leil-ha-master").stderr(host.log_file()).spawn().unwrap()
}

fn signal(launcher: &Child, signal: Signal) {
    kill(Pid::from_raw(launcher.id() as i32), signal).unwrap();
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn stop_with_its_server(host: &Host, mut launcher: Child) {
    version(host);
    signal(&launcher, Signal::SIGTERM);
    assert!(await_exit(&mut launcher).success(), "{}", host.log());
    assert!(host.server_status().is_none());
}

fn the_launcher_waits_for_a_missing_folder_and_outlasts_a_reload(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    let [folder, elsewhere] = ["data", "elsewhere"].map(|name| host.folder.join(name));
    fs::rename(&folder, &elsewhere).unwrap();
    let launcher = launch(host);
    host.await_log("no server can start until");
    signal(&launcher, Signal::SIGHUP);
    host.await_log("the server is not running");
    assert!(!folder.exists());
    fs::rename(&elsewhere, &folder).unwrap();
    stop_with_its_server(host, launcher);
    host.await_log_once("no server can start until");
}

fn the_launcher_waits_on_a_bare_mount_point_but_not_on_metadata_that_it_may_not_write(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    let [folder, disk] = ["data", "disk"].map(|name| host.folder.join(name));
    set_mode(&folder, 0o555);
    let mut launcher = launch(host);
    assert_eq!(await_exit(&mut launcher).code(), Some(1));
    assert!(host.log().contains("Permission denied"));

    fs::rename(&folder, &disk).and_then(|()| fs::create_dir(&folder)).unwrap();
    set_mode(&folder, 0o555);
    set_mode(&disk, 0o755);
    let launcher = launch(host);
    host.await_log("no server can start until");
    fs::rename(&disk, &folder).unwrap();
    stop_with_its_server(host, launcher);
}

fn the_launcher_starts_no_server_while_it_cannot_test_the_lock(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    let lock = host.data(".sfsmaster.lock");
    fs::write(&lock, "").unwrap();
    set_mode(&lock, 0);
    let launcher = launch(host);
    host.await_log(&format!("cannot open {}", lock.display()));
    assert!(host.server_status().is_none());
    set_mode(&lock, 0o644);
    helper(host, "demote");
    stop_with_its_server(host, launcher);
}

fn the_servers_log_reaches_the_launchers_and_outlives_it(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    let mut launcher = launch(host);
    host.await_log("initialized properly");
    helper(host, "promote");
    host.await_log("empty filesystem created");
    let pid = host.server_pid().unwrap();
    assert!(fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("SigBlk:\t0000000000000000"));
    let mut open =
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flat_map(|entry| fs::read_link(entry.unwrap().path()));
    assert!(!open.any(|path| path == host.folder.join("data") || path.to_string_lossy().contains("memfd")));

    end(&mut launcher);
    helper(host, "reload-leil-ha-master");
    host.await_log("reloading config files");
    helper(host, "stop-leil-ha-master");
    wait_until("every process to end", || host.net.processes().is_empty());
}

fn a_log_that_nobody_reads_holds_up_no_server(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    host.write_config();
    let mut launcher = host.tool("leil-uraft-helper", "run-leil-ha-master").stderr(Stdio::piped()).spawn().unwrap();
    // Each reload logs about a kilobyte, and a pipe holds 64.
    let log_much = || {
        for _ in 0..200 {
            version(host);
            host.signal_server(Signal::SIGHUP);
        }
    };
    log_much();
    drop(launcher.stderr.take());
    log_much();
    stop_with_its_server(host, launcher);
}

fn a_start_that_fails_names_its_cause(server: Server) {
    const CAUSE: &str = "Network is unreachable";
    let cluster = Cluster::new(1, server);
    turn_on_metrics(&cluster);
    let host = &cluster[0];
    host.write_config();
    host.net.ip("link set eth0 down");
    expect_refusal(host, "start-leil-ha-master", CAUSE);
    assert_eq!(host.processes_named("sfsmaster"), []);
    let mut launcher = launch(host);
    host.await_log("the server did not start");
    expect_refusal(host, "start-leil-ha-master", CAUSE);
    signal(&launcher, Signal::SIGTERM);
    assert!(await_exit(&mut launcher).success());
}
