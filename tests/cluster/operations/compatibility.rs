//! What sites that run upstream's daemon rely on.

use crate::rig::by_hand::{helper, try_helper};
use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{pause, sandbox, upstream, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::Read;
use std::net::{TcpListener, TcpStream};

crate::tests! {
    the_status_port_has_the_documented_lines: StandIn,
    going_to_the_background_reports_the_result: StandIn,
    a_node_votes_while_its_other_sockets_cannot_be_opened: StandIn,
    the_helper_works_by_hand: Both,
    a_node_is_added_by_a_rolling_restart: StandIn,
    upstream_is_converted_and_back_with_failovers: Real + "sudo" + "arping",
    what_upstream_does_not_tell_is_unknown: Real + "sudo" + "arping",
}

fn the_status_port_has_the_documented_lines(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let names =
        |text: &str| text.lines().map(|line| line.split('=').next().unwrap().to_owned()).collect::<Vec<_>>().join(",");
    let common = "president,state,term,voted_for,leader_id,data_version,loyalty_agreement,local_time,blocked_promote";
    // The master's marker is the one change.
    cluster.hosts.iter().for_each(|host| {
        host.await_status("the marker", |status| status.nodes.iter().all(|node| node.version == Some(2)));
    });
    let leading = cluster[master].status_port();
    let follower = cluster.others(master)[0];
    assert_eq!(names(&leading), format!("SERVER ID {master},{common},votes,heart,recv ,ver  "));
    assert!(leading.contains("president=1\nstate=LEADER\n") && leading.ends_with("=[       2|       2|       2]\n"));
    // A client that sends its newline late, and reads later still, gets the whole text.
    let mut slow = TcpStream::connect((cluster[follower].ip, 9428)).unwrap();
    pause(200);
    std::io::Write::write_all(&mut slow, b"\n").unwrap();
    pause(200);
    let mut following = String::new();
    slow.read_to_string(&mut following).unwrap();
    assert_eq!(names(&following), format!("SERVER ID {follower},{common}"));
    assert!(following.contains(&format!("leader_id={master}\ndata_version=2\nloyalty_agreement=1\n")), "{following}");
}

fn going_to_the_background_reports_the_result(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    let pidfile = cluster[0].folder.join("pid");
    host.start_server();
    let start = || host.tool("leil-uraft", "-d --id 0 -p").arg(&pidfile).output().unwrap();
    assert!(start().status.success());
    let pid = Pid::from_raw(host.read("pid").trim().parse().unwrap());
    let second = start();
    assert!(!second.status.success() && String::from_utf8_lossy(&second.stderr).contains("running already"));
    // One that waits for its address has bound no port that could be in use.
    let waiting = host.tool("leil-uraft", "-d --id 0 -p").arg(&pidfile).arg("192.0.2.77").output().unwrap();
    assert!(String::from_utf8_lossy(&waiting.stderr).contains("another daemon is using it"), "{waiting:?}");
    assert_eq!(host.read("pid").trim(), pid.to_string());
    cluster.await_master();
    kill(pid, Signal::SIGTERM).unwrap();
    wait_until("the pid file to go", || !pidfile.exists());
    cluster.await_no_holder();
}

/// Upstream's daemon leaves its status port unusable for a minute after it was last read.
fn a_node_votes_while_its_other_sockets_cannot_be_opened(server: Server) {
    let mut cluster = Cluster::new(2, server);
    let host = &mut cluster[1];
    let taken = host.net.inside(|| [9428, 9429].map(|port| TcpListener::bind(("0.0.0.0", port)).unwrap()));
    let socket = host.folder.join("run/control.sock");
    std::fs::create_dir(&socket).unwrap();
    host.set("URAFT_HTTP_ADDRESS", "metrics.test:9429");
    cluster.start();
    // Of two nodes, neither is elected without the other's vote.
    cluster.await_master();

    let host = &cluster[1];
    host.await_log("cannot listen on URAFT_STATUS_PORT 9428: Address already in use");
    host.await_log(&format!("cannot listen on the control socket {}", socket.display()));
    std::fs::remove_dir(&socket).unwrap();
    let await_warning = |text: &str| host.await_ctl("check", 1, text);
    await_warning("cannot listen on URAFT_STATUS_PORT 9428: Address already in use");
    await_warning("cannot listen on URAFT_HTTP_ADDRESS metrics.test:9429: the name does not resolve");
    sandbox::define_name("metrics.test", host.ip);
    await_warning("cannot listen on URAFT_HTTP_ADDRESS metrics.test:9429: Address already in use");

    drop(taken);
    host.await_ctl("check", 0, "");
    assert!(host.status_port().starts_with("SERVER ID 1\n"));
    assert!(host.exchange(9429, "GET /metrics HTTP/1.0\r\n\r\n").contains("\nleil_uraft_has_master 1\n"));
}

fn the_helper_works_by_hand(server: Server) {
    let cluster = Cluster::new(1, server);
    cluster[0].write_config();
    let steps = [
        ("isalive", "dead", 1),
        ("start-saunafs-ha-master", "", 0),
        ("isalive", "alive", 0),
        ("metadata-version localhost 9421", "1", 0),
        ("is-floating-ip-alive", "dead", 1),
        ("promote", "", 0),
        ("assign-ip", "", 0),
        ("is-floating-ip-alive", "alive", 0),
        ("quick-stop", "", 1),
        ("dead", "", 0),
        ("drop-ip", "", 0),
        ("is-floating-ip-alive", "dead", 1),
        ("demote", "", 0),
        ("stop-saunafs-ha-master", "", 0),
        ("reload-saunafs-ha-master", "", 1),
        ("no-such-verb", "", 2),
    ];
    for (verb, printed, status) in steps {
        let (code, output, said) = try_helper(&cluster[0], verb);
        assert_eq!((&output[..], code), (printed, status), "{verb}: {said}");
    }
    let draft = cluster[0].data("metadata.sfs.tmp");
    let open = std::fs::File::create(&draft).unwrap();
    helper(&cluster[0], "cleanup");
    assert!(draft.exists());
    drop(open);
    helper(&cluster[0], "cleanup");
    assert!(!draft.exists());
}

fn a_node_is_added_by_a_rolling_restart(server: Server) {
    let mut cluster = Cluster::first_three_of(4, server);
    let all = cluster[3].listed.clone();
    let client = Client::start(&cluster, GENTLY);
    cluster[3].boot();
    for id in 0..3 {
        cluster[id].listed = all.clone();
        cluster[id].restart_daemon();
        cluster[id].await_status("a leader", |status| status.holder.is_some());
        cluster.await_settled();
    }
    let status =
        cluster[3].await_status("agreement", |status| status.warnings.is_empty() && status.members_in_reach() == 4);
    assert_eq!((status.quorum, client.stop()), (3, 0));
}

fn run_by_upstream(server: Server) -> Cluster {
    let mut cluster = Cluster::new(3, server);
    // On a busy machine, upstream's helper takes longer than the default timeout.
    cluster.set("URAFT_GETVERSION_TIMEOUT", 1000).set("URAFT_SESSION_REFRESH", 1);
    cluster.tolerates_overlap = true;
    for host in &mut cluster.hosts {
        host.start_server();
        upstream::start_daemon(host);
    }
    cluster
}

/// Upstream's followers answer only their master, and its frames have the change count of its last election.
fn what_upstream_does_not_tell_is_unknown(server: Server) {
    let mut cluster = run_by_upstream(server);
    let master = cluster.await_master();
    let [ours, theirs] = cluster.others(master)[..] else { unreachable!() };
    upstream::stop_daemon(&mut cluster[ours]);
    cluster[ours].set("URAFT_HTTP_ADDRESS", "0.0.0.0:9429").start_daemon();
    let host = &cluster[ours];
    host.await_status("a shadow that is ready", |status| status.holder == Some(master) && status.me().could_take_over);

    let json: serde_json::Value = serde_json::from_str(&host.ctl("status --json").1).unwrap();
    let metrics = host.exchange(9429, "GET /metrics HTTP/1.0\r\n\r\n");
    let table = host.ctl("status").1;
    for id in [master, theirs] {
        let node = &json["nodes"][id];
        assert_eq!(node["fitness"], "unknown", "{node}");
        assert!(["version", "cannot_lead", "unfit"].iter().all(|field| node[field].is_null()), "{node}");
        for name in ["version", "can_lead", "ready", "unfit"] {
            assert!(!metrics.contains(&format!("leil_uraft_node_{name}{{id=\"{id}\"")), "{name}: {metrics}");
        }
        let row = table.lines().find(|line| line.starts_with(&format!("{id} "))).unwrap();
        let cells: Vec<_> = row.split_whitespace().collect();
        assert!(cells[3] == "-" && cells.contains(&"unknown"), "{table}");
    }
    assert!(json["nodes"][ours]["lag"].is_null() && json["nodes"][ours]["lag_s"].is_null(), "{json}");
    assert!(metrics.contains(&format!("leil_uraft_node_ready{{id=\"{ours}\"")), "{metrics}");
    assert!(!metrics.contains("\nleil_uraft_failures_survivable "), "{metrics}");
    assert!(!table.contains("Unfit") && table.contains("how many more can fail is not known"), "{table}");
    let line = host.await_ctl("check", 1, &format!("whether {} could take over is not known", cluster[theirs].ip));
    assert!(!line.contains("does not answer"), "{line}");
}

/// Upstream's daemons overlap each other at times, so only each stage's end is judged.
fn upstream_is_converted_and_back_with_failovers(server: Server) {
    let mut cluster = run_by_upstream(server);
    cluster.await_master();
    let client = Client::start(&cluster, GENTLY);
    let mut converted = [false; 3];
    for stage in [None, Some(0), Some(1), Some(2), Some(1), Some(2), Some(0)] {
        if let Some(id) = stage {
            converted[id] ^= true;
            if converted[id] {
                upstream::stop_daemon(&mut cluster[id]);
                cluster[id].start_daemon();
            } else {
                cluster[id].end_daemon(Signal::SIGTERM);
                upstream::start_daemon(&mut cluster[id]);
            }
        }
        for _ in 0..2 {
            let is_loaded = |host: &Host| {
                host.server_status().is_some_and(|status| {
                    status.version > 0 && status.state != leil_uraft::node::ServerState::Disconnected
                })
            };
            wait_until("every shadow", || cluster.master().is_some() && cluster.hosts.iter().all(is_loaded));
            // Upstream's daemons poll their servers, and can't be asked what they have found without harm to their port.
            pause(1500);
            let old = cluster.await_master();
            let gains = cluster.record().gains.len();
            cluster[old].signal_server(Signal::SIGKILL);
            // The same host may win again: ours can restart its server before upstream's daemons time out.
            wait_until("a promotion", || cluster.record().gains.len() > gains);
            let new = cluster.await_master();
            client.await_progress();
            println!("converted {converted:?}: from {old} to {new}, {} overlaps so far", cluster.record().overlaps);
            if !converted[old] {
                // Upstream 4.7 leaves a dead server to the operator. 5.8 may be starting it at this very moment.
                wait_until("the server to run", || try_helper(&cluster[old], "start-saunafs-ha-master").0 == 0);
            }
        }
    }
}
