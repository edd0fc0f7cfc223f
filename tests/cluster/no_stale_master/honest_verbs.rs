//! A verb that can't do its work fails, and says why. Where shadows can't be sent a crashed master's last changes, a
//! restart of that master has them.

use crate::rig::by_hand::{by_hand, expect_refusal, helper, kill_server, spawn_helper, version, write};
use crate::rig::client::Client;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::data_disk::use_a_small_disk;
use crate::rig::host::{Host, PASSWORD};
use crate::rig::mount::Mount;
use crate::rig::server_settings::{turn_on_metrics, turn_on_tls};
use crate::rig::work::Work;
use crate::rig::{await_exit, data_disk, end, wait_until};
use leil_uraft::node::ServerState;
use std::fs;
use std::time::Duration;

crate::tests! {
    no_verb_succeeds_on_a_folder_that_it_cannot_read: Real,
    a_copy_that_cannot_be_read_is_not_quietly_called_empty: Real,
    save_changes_fails_for_changes_that_are_in_no_log: Real,
    send_changes_fails_at_once_if_the_shadows_would_ask_for_tls: Real + "openssl",
    a_shadow_that_asks_for_tls_is_named: Real + "openssl" + "SaunaFS 5",
    a_crashed_master_restarts_with_every_change_and_session: Real + "openssl",
}

fn expect_every_verb_to_fail(host: &Host, cause: &str) {
    for verb in
        ["keep-copy", "save-changes 1", "cleanup", "reinit", "restore 1", "stage-backup /dev/null", "send-changes"]
    {
        expect_refusal(host, verb, cause);
    }
}

fn no_verb_succeeds_on_a_folder_that_it_cannot_read(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    host.write_config();
    fs::rename(host.data("metadata.sfs"), host.data("metadata.next")).unwrap();
    fs::write(host.data("changelog.next.1"), "1: 7|ACCESS(1)\n").unwrap();
    expect_every_verb_to_fail(host, "has metadata.next and its change logs, and this helper knows no such names");
    fs::remove_dir_all(host.data("")).unwrap();
    expect_every_verb_to_fail(host, "cannot read the data folder");
}

fn a_copy_that_cannot_be_read_is_not_quietly_called_empty(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    fs::write(host.data("metadata.sfs"), "neither a signature nor a header").unwrap();
    host.start_server();
    let (printed, said) = helper(host, "metadata-version");
    assert!(printed == "0" && said.contains("restore tool cannot read"), "{printed} {said}");
}

fn save_changes_fails_for_changes_that_are_in_no_log(server: Server) {
    let cluster = by_hand(1, server, use_a_small_disk);
    let host = &cluster[0];
    data_disk::fill_for_good(host);
    let shared = version(host);
    write(&cluster);
    fs::remove_file(host.data("filler")).unwrap();
    expect_refusal(
        host,
        &format!("save-changes {shared}"),
        &format!("from version {shared} to {} are in no log", version(host)),
    );
}

fn send_changes_fails_at_once_if_the_shadows_would_ask_for_tls(server: Server) {
    let cluster = by_hand(2, server, |cluster| turn_on_tls(cluster));
    let host = &cluster[0];
    write(&cluster);
    let mut sender = spawn_helper(host, "send-changes");
    assert_eq!(await_exit(&mut sender).code(), Some(1));
    assert!(host.log().contains("the shadows would ask for TLS"));
    assert_eq!(host.server_status().map(|status| status.state), Some(ServerState::Master));
}

fn a_shadow_that_asks_for_tls_is_named(server: Server) {
    let cluster = by_hand(2, server, |cluster| turn_on_tls(cluster));
    let host = &cluster[0];
    write(&cluster);
    // This node's file no longer shows what the shadow will ask for.
    host.write_master_config(PASSWORD);
    let mut sender = spawn_helper(host, "send-changes");
    host.await_log(&format!("{} gets no changes: it asks for TLS", cluster[1].ip));
    end(&mut sender);
}

fn a_crashed_master_restarts_with_every_change_and_session(server: Server) {
    let cluster = by_hand(2, server, |cluster| {
        turn_on_metrics(cluster);
        turn_on_tls(cluster);
    });
    let host = &cluster[0];
    let mount = Mount::new(&cluster);
    let other = Mount::new(&cluster);
    let lock = mount.lock("file").unwrap();
    let client = Client::on(&mount, Work::MakeFolders, Duration::ZERO);
    // That is more crashes than the server loads logs.
    for _ in 0..4 {
        kill_server(host);
        helper(host, "demote");
        helper(host, "promote");
        client.await_progress();
    }
    assert_eq!(client.errors(), [""; 0]);
    assert_eq!(client.stop(), 0);
    assert!(other.is_locked("file"));
    // Only the session that took the lock can release it.
    lock.release().unwrap();
    assert!(!other.is_locked("file"));
    wait_until("the shadow to follow", || version(&cluster[1]) == version(host));
}
