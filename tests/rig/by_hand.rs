//! Driving servers with the helper's verbs and no daemon, and reading what they leave on disk.

use super::client::{Client, GENTLY};
use super::cluster::{Cluster, Server};
use super::host::Host;
use super::{run, sandbox, upstream, wait_until};
use leil_uraft::node::ServerState;
use nix::sys::signal::Signal;
use std::fs;
use std::process::{Child, Command, Stdio};

/// Returns the exit status, the standard output and the standard error.
pub fn try_helper(host: &Host, verb: &str) -> (i32, String, String) {
    let output = host.tool("leil-uraft-helper", verb).output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), printed, said)
}

/// Returns the standard output and the standard error.
#[track_caller]
pub fn helper(host: &Host, verb: &str) -> (String, String) {
    let (status, printed, said) = try_helper(host, verb);
    assert_eq!(status, 0, "{verb}: {said}");
    (printed, said)
}

#[track_caller]
pub fn expect_refusal(host: &Host, verb: &str, cause: &str) {
    let (status, printed, said) = try_helper(host, verb);
    assert!(status == 1 && printed.is_empty() && said.contains(cause), "{verb} exited with {status}: {printed}{said}");
}

pub fn spawn_helper(host: &Host, verb: &str) -> Child {
    let mut command = host.tool("leil-uraft-helper", verb);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(host.log_file()).spawn().unwrap()
}

#[track_caller]
pub fn version(host: &Host) -> u64 {
    host.await_server().version
}

#[track_caller]
pub fn await_following(shadow: &Host, master: &Host) {
    wait_until("a shadow to follow", || {
        shadow
            .server_status()
            .is_some_and(|status| status.state == ServerState::Shadow && status.version == version(master))
    });
}

/// Servers with no daemons. Host 0 is master.
pub fn by_hand(size: usize, server: Server, prepare: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::new(size, server);
    prepare(&mut cluster);
    cluster[0].write_config();
    helper(&cluster[0], "promote");
    for host in &cluster.hosts[1..] {
        host.start_server();
        await_following(host, &cluster[0]);
    }
    cluster
}

/// Makes more than ten changes on the server that has the floating IP.
pub fn write(cluster: &Cluster) {
    if cluster.server == Server::StandIn {
        Client::start(cluster, GENTLY).stop();
        return;
    }
    // A mount of its own, so that no client is left to retry anything on the next master.
    let mount = tempfile::tempdir_in(sandbox::folder()).unwrap();
    let mut client = Command::new(upstream::program(["leil-mount", "sfsmount"]));
    run(client.arg(mount.path()).args(["-H", &cluster.floating.to_string()]));
    for number in 0..12 {
        fs::create_dir(mount.path().join(format!("{}-{number}", mount.path().file_name().unwrap().display()))).unwrap();
    }
    nix::mount::umount(mount.path()).unwrap();
}

pub fn kill_server(host: &Host) {
    let killed = host.server_pid();
    host.signal_server(Signal::SIGKILL);
    // A daemon may have started the next one before this looks.
    wait_until("the server to die", || host.server_pid() != killed);
}

/// Closes host 0's connections on the floating IP, as the daemon does after a fence.
/// Otherwise the real server, when stopped, would wait a minute for its shadows.
pub fn close_connections(cluster: &Cluster) {
    run(cluster[0].command("ss").args(["-K", "src", &cluster.floating.to_string()]));
}

pub fn kept_files(host: &Host) -> Vec<String> {
    let files = fs::read_dir(host.data("lost-changes")).into_iter().flatten();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

pub fn logged_since(host: &Host, first: u64) -> Vec<String> {
    logged_in(host, "changelog.sfs", first)
}

/// Of the open log, other than a marker.
pub fn last_change(host: &Host) -> String {
    logged_since(host, 0).into_iter().rfind(|line| !line.contains("|FLCK(1,1,")).expect("a change")
}

/// The lines of a log, from the change numbered `first`.
pub fn logged_in(host: &Host, log: &str, first: u64) -> Vec<String> {
    let is_later = |line: &&str| line.split_once(':').unwrap().0.parse::<u64>().unwrap() >= first;
    host.read(&format!("data/{log}")).lines().filter(is_later).map(str::to_owned).collect()
}

pub fn changes_in(file: &str) -> Vec<&str> {
    file.lines().filter(|line| !line.starts_with('#')).collect()
}
