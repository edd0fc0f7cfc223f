//! HTTP, metrics and `URAFT_NOTIFY`.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{lan, run, sandbox, source_file, wait_for, wait_until};
use leil_uraft::report::Snapshot;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

crate::tests! {
    the_endpoints_follow_the_roles: StandIn + "nft",
    a_disconnected_shadow_is_told_from_a_good_one: Both + "nft",
    an_older_shadow_and_a_low_disk_are_pointed_out: StandIn,
    metrics_alert_rules_and_dashboard_pass_promtool: StandIn + "promtool",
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
    let codes = |host| ["/leader", "/follower", "/health", "/alive", "/other"].map(|path| get(host, path).0);
    assert_eq!((codes(&cluster[master]), codes(follower)), ([200, 503, 200, 200, 404], [503, 200, 200, 200, 404]));
    assert_eq!(serde_json::from_str::<Snapshot>(&get(follower, "/status").1).unwrap().holder, Some(master));
    assert!(follower.exchange(9429, "POST /leader HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(follower.exchange(9429, "\0\0\r\n\r\n").starts_with("HTTP/1.1 400"));
    follower.expect_ctl("drain", 0, "");
    assert_eq!(codes(follower), [503, 503, 200, 200, 404]);
    follower.expect_ctl("undrain", 0, "");
    lan::hold_back_replication(&[follower.id]);
    Client::start(&cluster, GENTLY).stop();
    wait_until("a stale follower to be left out", || codes(follower) == [503, 503, 503, 200, 404]);
    wait_until("its lag and its reason", || {
        let text = get(&cluster[master], "/metrics").1;
        sample(&text, "node_lag_seconds", follower.id, "") >= Some(1.0)
            && sample(&text, "node_unfit", follower.id, r#"reason="stale""#) == Some(1.0)
            && text.contains("\nleil_uraft_ready_nodes 1\n")
    });
}

fn sample(metrics: &str, name: &str, node: usize, label: &str) -> Option<f64> {
    let start = format!("leil_uraft_{name}{{id=\"{node}\"");
    metrics.lines().find(|line| line.starts_with(&start) && line.contains(label))?.rsplit(' ').next()?.parse().ok()
}

fn a_disconnected_shadow_is_told_from_a_good_one(server: Server) {
    let (cluster, master) = with_http(server);
    let [cut, good] = cluster.others(master)[..] else { unreachable!() };
    lan::drop_matching(&[format!("{} tcp dport 9419", lan::from(cut))]);
    cluster[cut].signal_server(Signal::SIGKILL);
    let text = wait_for("the shadow to be degraded", || {
        let text = get(&cluster[master], "/metrics").1;
        (sample(&text, "node_degraded", cut, "replication") == Some(1.0)).then_some(text)
    });
    for name in ["node_connected", "node_ready"] {
        assert_eq!([cut, good].map(|node| sample(&text, name, node, "")), [Some(0.0), Some(1.0)], "{text}");
    }
    assert_eq!([cut, good].map(|node| get(&cluster[node], "/health").0), [503, 200]);
    assert_eq!(get(&cluster[cut], "/alive").0, 200);
    assert!(cluster[cut].status_port().contains("\ndegraded=its shadow is not connected"));
    cluster[good].await_ctl("check", 1, "1 node ready");
}

fn an_older_shadow_and_a_low_disk_are_pointed_out(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200);
    for (id, words) in ["software=4.10.0", "software=4.9.1", "software=5.0.0 disk=low"].into_iter().enumerate() {
        cluster[id].use_helper(&format!("watch) \"$ours\" watch | sed -u '/^alive/s/$/ {words}/'; exit ;;"));
    }
    assert_eq!(cluster.set("URAFT_HTTP_ADDRESS", "0.0.0.0:9429").boot(), 0);
    let status = cluster[2].await_status("the releases", |status| {
        status.nodes.iter().map(|node| node.server_software.as_deref()).eq(["4.10.0", "4.9.1", "5.0.0"].map(Some))
    });
    let older: Vec<_> = status.warnings.iter().filter(|warning| warning.contains("older shadow")).collect();
    assert!(older.len() == 1 && older[0].contains("(host1): its server is release 4.9.1"), "{older:?}");
    cluster[2].await_ctl("status", 0, "  4.9.1\n");
    cluster[2].await_ctl("check", 1, "running low");
    let text = get(&cluster[2], "/metrics").1;
    for (name, node, label) in
        [("node_disk", 0, r#"state="ok""#), ("node_disk", 2, r#"state="low""#), ("node_info", 1, r#""4.9.1""#)]
    {
        assert_eq!(sample(&text, name, node, label), Some(1.0), "{text}");
    }
}

fn metrics_alert_rules_and_dashboard_pass_promtool(server: Server) {
    let (mut cluster, first) = with_http(server);
    // Some metrics appear only after a failover, or for a node that is unfit or degraded.
    cluster[first].set("URAFT_HEALTH_CHECK", "false").reload();
    cluster[first].expect_ctl("drain", 0, "is master");
    let master = cluster.await_settled();
    cluster[master].await_status("a degraded node", |status| !status.nodes[first].degraded.is_empty());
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
    check_dashboard(&cluster);
}

/// Has Prometheus's own engine run each query over what the nodes export. Every one must find something.
fn check_dashboard(cluster: &Cluster) {
    let mut series = Vec::new();
    for host in &cluster.hosts {
        let target = format!(r#"job="leil-uraft",instance="{}""#, host.ip);
        for line in get(host, "/metrics").1.lines().filter(|line| !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let name =
                name.strip_suffix('}').map_or(format!("{name}{{{target}}}"), |open| format!("{open},{target}}}"));
            series.push(json!({"series": name, "values": format!("{value} {value} {value}")}));
        }
    }
    let dashboard = fs::read_to_string(source_file("conf/grafana-dashboard.json")).unwrap();
    let parsed: Value = serde_json::from_str(&dashboard.replace("$job", "leil-uraft")).unwrap();
    let targets = parsed["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert_eq!(queries.len(), dashboard.matches(r#""expr""#).count());
    let variable = parsed["templating"]["list"][1]["query"].as_str().unwrap();
    queries.push(variable.strip_prefix("label_values(").unwrap().strip_suffix(", job)").unwrap());
    let case = |query| {
        let expr = format!("count({query}) > bool 0");
        json!({"expr": expr, "eval_time": "2m", "exp_samples": [{"labels": "{}", "value": 1}]})
    };
    let cases: Vec<_> = queries.into_iter().map(case).collect();
    let file = sandbox::folder().join("dashboard-test.yml");
    let test = json!({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": cases}]});
    fs::write(&file, test.to_string()).unwrap();
    run(Command::new("promtool").args(["test", "rules"]).arg(file));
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
        host.touch("hang");
    }
    cluster[old].signal_server(Signal::SIGKILL);
    let new = cluster.await_other_master(old);
    assert!(!cluster[new].log().contains("URAFT_NOTIFY timeout"));
    wait_until("the program to hang", || !cluster[new].processes_named("sleep").is_empty());
    fs::remove_file(cluster[new].folder.join("hang")).unwrap();
    cluster[new].await_log("URAFT_NOTIFY timeout");
    wait_until("the rest", || cluster[new].read("told").contains(&format!("promoted leader host{new}\n")));
}
