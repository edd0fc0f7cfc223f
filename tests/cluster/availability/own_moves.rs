//! No move of ours fills a disk, waits for a node that it doesn't need, or gives an application an error.

use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::dumps::{await_no_dump, dumper, start_dump};
use crate::rig::host::Host;
use crate::rig::mount::Mount;
use crate::rig::{data_disk, metadata, slow, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

crate::tests! {
    reloads_fill_no_disk: Real,
    a_frozen_shadow_gives_no_client_an_error_in_a_move: Real,
    a_switchover_passes_over_a_shadow_that_has_just_frozen: Real,
    a_chunkserver_follows_two_reboots_in_a_row: Real,
    a_hung_master_refuses_its_clients_until_it_recovers: Real,
    a_master_that_is_told_to_stop_is_replaced_before_it_has_dumped: Real + "strace",
    a_frozen_shadow_is_restarted: Real,
}

/// Room for the change logs and the server's statistics.
const OTHER_MEBIBYTES: u32 = 5;

fn dumps(host: &Host) -> Vec<String> {
    let names = fs::read_dir(host.data("")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let is_dump = |name: &String| name.starts_with("metadata.") && name.ends_with(['s', '1', '2', '3']);
    names.filter(is_dump).collect()
}

#[track_caller]
fn await_unknown_mount(cluster: &Cluster, master: usize) {
    cluster[master].await_status("the shadows to lack the new mount", |status| {
        cluster.others(master).iter().all(|&shadow| status.nodes[shadow].unknown_sessions > Some(0))
    });
}

fn reloads_fill_no_disk(server: Server) {
    let mut cluster = Cluster::new(3, server);
    metadata::install(&cluster, 100_000);
    let dump = fs::metadata(cluster[0].data("metadata.sfs")).unwrap().len();
    for host in &cluster.hosts {
        data_disk::limit(host, ((dump * 37 / 10) >> 20) as u32 + OTHER_MEBIBYTES);
    }
    let mut master = cluster.boot();
    let mut mounts = Vec::new();
    for _ in 0..2 {
        mounts.push(Mount::new(&cluster));
        await_unknown_mount(&cluster, master);
        let moved = [master, (master + 1) % 3];
        cluster[master].expect_ctl(&format!("switchover {}", moved[1]), 0, "is master");
        master = cluster.await_settled();
        assert_eq!(master, moved[1]);
        for host in moved.map(|id| &cluster[id]) {
            await_no_dump(host);
            assert!(dumps(host).len() <= 2, "{:?}", dumps(host));
        }
    }
}

/// The new master doesn't know the mount's session, which is when a mount that is kept waiting fails its calls.
fn a_frozen_shadow_gives_no_client_an_error_in_a_move(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let client = Client::start(&cluster, GENTLY);
    let [frozen, next] = cluster.others(old)[..] else { unreachable!() };
    cluster[frozen].signal_server(Signal::SIGSTOP);
    cluster[old].expect_ctl(&format!("switchover --skip-refresh {next}"), 0, "is master");
    client.await_progress();
    assert_eq!(client.errors(), [""; 0]);
    assert_eq!(client.stop(), 0);
}

fn a_switchover_passes_over_a_shadow_that_has_just_frozen(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let client = Client::start(&cluster, GENTLY);
    // The first would be chosen.
    let [frozen, next] = cluster.others(old)[..] else { unreachable!() };
    await_unknown_mount(&cluster, old);
    cluster[frozen].signal_server(Signal::SIGSTOP);
    cluster[old].expect_ctl("switchover", 0, &format!("host{next} is master"));
    cluster[old].await_log(&format!("(host{next}) follows the master again"));
    client.await_progress();
    assert_eq!(client.errors(), [""; 0]);
}

fn a_chunkserver_follows_two_reboots_in_a_row(server: Server) {
    let (mut cluster, mut master) = Cluster::running(server);
    // It sends no keep-alive during the test, so it comes back only if it is told that its master has gone.
    let chunkserver = Chunkserver::add(&cluster, &format!("{QUICK_RECONNECTION}\nMASTER_TIMEOUT = 3000"));
    for _ in 0..3 {
        let old = master;
        cluster[old].end_daemon(Signal::SIGTERM);
        cluster[old].power_off();
        master = cluster.await_other_master(old);
        cluster[old].power_on();
        chunkserver.await_listed(&cluster);
    }
}

/// A client that is ignored instead waits ever longer between its tries, and so for the next master.
fn a_hung_master_refuses_its_clients_until_it_recovers(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("URAFT_HANG_TIMEOUT", 40_000).boot();
    let client = Client::start(&cluster, GENTLY);
    cluster.expect_no_failover(|cluster| {
        cluster[master].signal_server(Signal::SIGSTOP);
        // These tries fill its queue, as many mounts would.
        wait_until("a refusal", || {
            let connected = TcpStream::connect_timeout(&(cluster.floating, 9421).into(), Duration::from_millis(200));
            connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        });
        cluster[master].signal_server(Signal::SIGCONT);
        cluster.await_settled();
    });
    client.await_progress();
    assert_eq!(client.errors(), [""; 0]);
}

fn a_master_that_is_told_to_stop_is_replaced_before_it_has_dumped(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let mut old = cluster.set("URAFT_HANG_TIMEOUT", 600_000).boot();
    let client = Client::start(&cluster, GENTLY);
    for is_dumping in [true, false] {
        await_no_dump(&cluster[old]);
        let slow = slow::dumps(&cluster[old]);
        if is_dumping {
            start_dump(&cluster[old]);
            wait_until("the dump", || dumper(&cluster[old]).is_some());
        }
        cluster[old].signal_server(Signal::SIGTERM);
        let new = cluster.await_other_master(old);
        client.await_progress();
        drop(slow);
        assert_eq!(cluster.await_settled(), new);
        old = new;
    }
    assert_eq!(client.stop(), 0);
}

fn a_frozen_shadow_is_restarted(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("URAFT_HANG_TIMEOUT", 3000).boot();
    cluster.expect_no_failover(|cluster| {
        let shadow = &cluster[cluster.others(master)[0]];
        let frozen = shadow.server_pid();
        shadow.signal_server(Signal::SIGSTOP);
        wait_until("another server", || shadow.server_pid().is_some_and(|pid| Some(pid) != frozen));
        cluster.await_settled();
    });
}
