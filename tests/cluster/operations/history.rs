//! `leil-uraftctl history`.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::history::{await_history, history};
use crate::rig::{lan, source_file, wait_for, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs;

crate::tests! {
    every_node_has_the_history_through_absence_damage_and_restarts: Both,
    a_loss_stays_on_record_with_the_file_that_holds_it: Both + "nft",
    the_failover_in_an_old_state_file_is_listed: StandIn,
}

fn column(history: &[Value], key: &str) -> Value {
    history.iter().map(|change| change[key].clone()).collect()
}

fn every_node_has_the_history_through_absence_damage_and_restarts(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200);
    cluster[2].set("URAFT_ELECTOR_MODE", 1);
    assert_eq!(cluster.boot(), 0);
    cluster[2].end_daemon(Signal::SIGTERM);
    cluster[0].expect_ctl("switchover", 0, "host1 is master");
    cluster.await_settled();
    cluster[1].signal_server(Signal::SIGKILL);
    cluster.await_other_master(1);
    cluster.await_settled();
    cluster[0].await_status("clients to be admitted", |status| status.awaits.is_none());
    let all = await_history(&cluster[0], 3);
    assert_eq!(column(&all, "from"), json!([null, "host0", "host1"]));
    assert_eq!(column(&all, "to"), json!(["host0", "host1", "host0"]));
    assert_eq!(column(&all, "cause"), json!(["start", "switchover", "server-died"]));
    assert_eq!(column(&all, "lost_changes"), json!([null, 0, 0]));
    assert!(all[0]["outage_ms"].is_null() && all[2]["outage_ms"].is_u64(), "{all:?}");
    assert!(humantime::parse_rfc3339(all[2]["time"].as_str().unwrap()).unwrap().elapsed().unwrap().as_secs() < 600);

    cluster[2].start_daemon();
    assert_eq!(history(&cluster[2]), all, "a node that was away");

    cluster[1].end_daemon(Signal::SIGTERM);
    fs::write(cluster[1].folder.join("state/history"), "torn").unwrap();
    cluster[1].set("URAFT_NODE_NAME", "renamed").start_daemon();
    assert_eq!(history(&cluster[1]), all, "a node with a damaged file");
    cluster[1].await_log("state/history:1: the header is missing");
    cluster[1].await_status("the warning to go", |status| status.warnings.is_empty());
    let files = fs::read_dir(cluster[1].folder.join("state")).unwrap().map(|entry| entry.unwrap().path());
    let kept: Vec<_> = files.filter(|file| file.to_string_lossy().contains("history.damaged-")).collect();
    assert_eq!(kept.iter().map(|file| fs::read_to_string(file).unwrap()).collect::<Vec<_>>(), ["torn"]);

    cluster[1].end_daemon(Signal::SIGTERM);
    cluster[1].unplug();
    cluster[1].start_daemon();
    assert_eq!(history(&cluster[1]), all, "a node that has only its file");
}

fn a_loss_stays_on_record_with_the_file_that_holds_it(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let old = cluster.set("URAFT_MAX_LAG", 600_000).set("URAFT_HTTP_ADDRESS", "0.0.0.0:9429").boot();
    let client = Client::start(&cluster, GENTLY);
    lan::drop_matching(&["tcp sport 9419".to_owned()]);
    client.await_progress();
    drop(client);
    cluster[old].unplug();
    cluster[old].await_log("stepping down");
    lan::drop_matching(&[]);
    let new = cluster.await_other_master(old);
    assert_eq!(await_history(&cluster[new], 2)[1]["loss_is_exact"], false);
    // The old master learns of its successor only after the next.
    let third = 3 - old - new;
    cluster[new].expect_ctl(&format!("wait host{third}"), 0, "is ready");
    cluster[new].expect_ctl("switchover", 0, &format!("host{third} is master"));
    cluster[old].plug();
    let lossy = wait_for("the file", || {
        history(&cluster[third]).into_iter().nth(1).filter(|change| change["saved"] != json!([]))
    });
    assert_eq!(lossy["saved"][0]["node"], format!("host{old}"));
    let file = lossy["saved"][0]["file"].as_str().unwrap();
    let lost = fs::read_to_string(file).unwrap().lines().filter(|line| !line.starts_with('#')).count();
    assert!(lost >= 10);
    assert_eq!((&lossy["lost_changes"], &lossy["loss_is_exact"]), (&json!(lost), &json!(true)));
    wait_until("the others to hear of it", || await_history(&cluster[new], 3)[1]["saved"] == lossy["saved"]);
    let table = cluster[new].await_ctl("history", 0, &format!("saved on host{old} in {file}\n"));
    assert!(table.contains(&format!("  {lost} changes  ")) && table.contains("  nothing  "), "{table}");
    let metrics = cluster[third].exchange(9429, "GET /metrics HTTP/1.1\r\n\r\n");
    for sample in [format!("history_lost_changes {lost}\n"), "last_failover_lost_changes 0\n".to_owned()] {
        assert!(metrics.contains(&sample), "no {sample} in {metrics}");
    }
}

fn the_failover_in_an_old_state_file_is_listed(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let recorded = fs::read_to_string(source_file("tests/data/state-1")).unwrap();
    let state: Value = serde_json::from_str(recorded.lines().nth(1).unwrap()).unwrap();
    fs::create_dir(cluster[0].folder.join("state")).unwrap();
    fs::write(cluster[0].folder.join("state/state"), recorded).unwrap();
    cluster[0].set("URAFT_ELECTOR_MODE", 1).boot();
    let takeover = &state["history"]["takeover"];
    assert_eq!(column(&history(&cluster[0]), "unix_time"), json!([takeover["unix_time"]]));
    wait_until("the file", || cluster[0].read("state/history").starts_with("leil-uraft history 1 "));
}
