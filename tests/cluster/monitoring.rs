//! HTTP, metrics and `URAFT_NOTIFY`.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{run, sandbox, source_file, stand_in, wait_until};
use leil_uraft::report::Snapshot;
use nix::sys::signal::Signal;
use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

crate::tests! {
    the_endpoints_follow_the_roles: StandIn,
    metrics_and_alert_rules_pass_promtool: StandIn + "promtool",
    haproxy_sends_writes_to_the_leader_and_reads_to_followers: StandIn + "haproxy",
    notify_is_told_of_role_changes_and_delays_nothing: StandIn,
}

fn with_http(server: Server) -> (Cluster, usize) {
    let mut cluster = Cluster::new(3, server);
    cluster[1].set("URAFT_NODE_NAME", "a \"quoted\\\" näme");
    let master = cluster.set("URAFT_HTTP_ADDRESS", "0.0.0.0:9429").set("URAFT_MAX_LAG", 1500).boot();
    (cluster, master)
}

fn get(host: &Host, path: &str) -> (u16, String) {
    let response = host.exchange(9429, &format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"));
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn the_endpoints_follow_the_roles(server: Server) {
    let (cluster, master) = with_http(server);
    let follower = &cluster[cluster.others(master)[0]];
    let codes = |host| ["/leader", "/follower", "/health", "/other"].map(|path| get(host, path).0);
    assert_eq!((codes(&cluster[master]), codes(follower)), ([200, 503, 200, 404], [503, 200, 200, 404]));
    assert_eq!(serde_json::from_str::<Snapshot>(&get(follower, "/status").1).unwrap().holder, Some(master));
    assert!(follower.exchange(9429, "POST /leader HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(follower.exchange(9429, "\0\0\r\n\r\n").starts_with("HTTP/1.1 400"));
    follower.fault(stand_in::STALLED, true);
    crate::rig::client::Client::start(&cluster, crate::failover::GENTLY).stop();
    wait_until("a stale follower to be left out", || codes(follower)[1] == 503);
}

fn metrics_and_alert_rules_pass_promtool(server: Server) {
    let (cluster, master) = with_http(server);
    let text = get(&cluster[master], "/metrics").1;
    let file = sandbox::folder().join("metrics");
    assert!(text.contains("\nleil_uraft_leader 1\n") && text.contains(r#"node="a \"quoted\\\" näme"}"#), "{text}");
    fs::write(&file, &text).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(fs::File::open(file).unwrap()));
    run(Command::new("promtool").args(["test", "rules"]).arg(source_file("tests/data/alerts-test.yml")));
    let rules = fs::read_to_string(source_file("conf/prometheus-alerts.yml")).unwrap();
    for name in
        rules.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("leil_uraft_"))
    {
        assert!(text.contains(&format!("# TYPE {name} ")), "the rules use {name}, which is not exported");
    }
}

fn haproxy_sends_writes_to_the_leader_and_reads_to_followers(server: Server) {
    let (cluster, old) = with_http(server);
    // The status port stands in for the service, since it says which node was reached.
    let example = fs::read_to_string(source_file("conf/haproxy.cfg")).unwrap().replace(":6379 check", ":9428 check");
    fs::write(sandbox::folder().join("haproxy.cfg"), example).unwrap();
    run(Command::new("haproxy").args(["-D", "-f"]).arg(sandbox::folder().join("haproxy.cfg")));
    let reached = |port: u16| {
        let mut text = String::new();
        TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| stream.read_to_string(&mut text)).ok()?;
        text.lines().next()?.strip_prefix("SERVER ID ")?.parse::<usize>().ok()
    };
    let routes_to =
        |master| (0..6).all(|_| reached(5000) == Some(master) && reached(5001).is_some_and(|id| id != master));
    wait_until("HAProxy to find the leader", || routes_to(old));
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    wait_until("HAProxy to follow", || routes_to(new));
}

fn notify_is_told_of_role_changes_and_delays_nothing(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        let folder = host.folder.display();
        let script = format!("#!/bin/sh\ncd '{folder}'\necho \"$1 $2 $3\" >>told\n[ ! -e hang ] || sleep 600\n");
        let file = host.install("notify", &script);
        host.set("URAFT_NOTIFY", file.display());
    }
    let old = cluster.boot();
    wait_until("a notification", || cluster[old].read("told").contains(&format!("leader leader host{old}\n")));
    for host in &cluster.hosts {
        fs::write(host.folder.join("hang"), "").unwrap();
    }
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    assert!(!cluster[new].log().contains("URAFT_NOTIFY timeout"));
    wait_until("the program to hang", || !cluster[new].processes_named("sleep").is_empty());
    fs::remove_file(cluster[new].folder.join("hang")).unwrap();
    cluster[new].await_log("URAFT_NOTIFY timeout");
    wait_until("the rest", || cluster[new].read("told").contains(&format!("promoted leader host{new}\n")));
}
