//! `cargo install --git`, of the last commit.

use crate::container::shell;
use crate::rig::client::Client;
use crate::rig::cluster::Cluster;
use crate::rig::source_file;
use nix::sys::signal::Signal;
use std::time::Duration;

const ROOT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/from-git");

/// Call outside the sandbox, since cargo may have crates to fetch.
pub fn prepare() {
    shell(&format!(
        "cd /; {} install --locked --git file://{} --root {ROOT} --target-dir {ROOT}/../../installed",
        env!("CARGO"),
        source_file("").display()
    ));
}

pub fn fail_over(mut cluster: Cluster) {
    for host in &mut cluster.hosts {
        host.programs = Some(format!("{ROOT}/bin").into());
    }
    let first = cluster.boot();
    for pid in [cluster[first].daemon_pid(), cluster[first].processes_named("leil-uraft-help")[0]] {
        assert!(std::fs::read_link(format!("/proc/{pid}/exe")).unwrap().starts_with(ROOT));
    }
    let client = Client::start(&cluster, Duration::from_millis(5));
    cluster[first].signal_server(Signal::SIGKILL);
    cluster.await_other_master(first);
    let second = cluster.await_settled();
    client.await_progress();
    assert_eq!(client.stop(), 0);
    cluster[second].power_off();
    cluster.await_other_master(second);
}
