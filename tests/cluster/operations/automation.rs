//! Driving a cluster from a script or a workstation: `--host`, `--json` and `--dry-run`.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::{metadata, program, sandbox};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

crate::tests! {
    a_workstation_looks_but_does_not_act: StandIn,
    a_port_that_is_no_daemons_gets_a_plain_error: StandIn,
    a_command_says_whether_it_changed_anything: StandIn,
    a_dry_run_foretells_and_changes_nothing: StandIn,
    doctor_does_not_wait_for_a_frozen_server: StandIn,
}

/// From the test's own host, which has no file and no daemon.
fn from_afar(arguments: &str) -> (i32, String) {
    let output = Command::new(program("leil-uraftctl")).args(arguments.split(' ')).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn expect_from_afar(arguments: &str, status: i32, text: &str) {
    let (actual, printed) = from_afar(arguments);
    assert!(actual == status && printed.contains(text), "'{arguments}' exited with {actual}:\n{printed}");
}

fn a_workstation_looks_but_does_not_act(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster.set("URAFT_HTTP_ADDRESS", "0.0.0.0:9429");
    let old = cluster.boot();
    let [new, asked] = cluster.others(old)[..] else { unreachable!() };
    sandbox::define_name("node.test", cluster[asked].ip);
    let host = "--host node.test:9429";
    cluster[old].expect_ctl(&format!("switchover host{new}"), 0, "is master");
    expect_from_afar(&format!("{host} wait host{old}"), 0, &format!("host{old} is ready to take over from host{new}"));
    cluster.await_settled();
    expect_from_afar(&format!("{host} status"), 0, &format!("host{new}, holding 192.0.2.100"));
    cluster[asked].await_ctl("check", 0, "OK");
    expect_from_afar(&format!("check {host}"), 0, &format!("URAFT OK - host{new} is master"));
    expect_from_afar(&format!("{host} members"), 0, "URAFT_NODE_ADDRESS = 192.0.2.2  # id 1, host1\n");
    let history: Value = serde_json::from_str(&from_afar(&format!("{host} history --json")).1).unwrap();
    assert_eq!((&history[1]["cause"], &history[1]["to"]), (&json!("switchover"), &json!(format!("host{new}"))));
    for command in ["pause", "members remove host1", "doctor"] {
        expect_from_afar(&format!("{host} {command}"), 2, "run it there with ssh");
    }
    expect_from_afar("--host node.test status", 2, "needs a port");
    expect_from_afar("--host node.test:9428 status", 3, "not the status port");
    cluster[asked].end_daemon(Signal::SIGTERM);
    expect_from_afar(&format!("{host} check"), 3, "URAFT UNKNOWN - cannot ask node.test:9429");
    expect_from_afar(&format!("{host} wait --timeout 0.2"), 3, "gave up after 200ms");
}

fn a_port_that_is_no_daemons_gets_a_plain_error(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let unsound = leil_uraft::report::Snapshot { holder: Some(3), ..cluster[master].status().unwrap() };
    let ok = |body: String| format!("HTTP/1.1 200 OK\r\n\r\n{body}");
    let listener = TcpListener::bind("127.0.0.1:9429").unwrap();
    for (answer, cause) in [
        (String::new(), "does not answer in HTTP"),
        ("HTTP/1.1 404 Not Found\r\n\r\n".to_owned(), "an older daemon or another program"),
        ("HTTP/1.1 502 Bad Gateway\r\n\r\n".to_owned(), "the status 502"),
        (ok("<html>".to_owned()), "is not a daemon's"),
        (ok(" ".repeat(2 << 20)), "longer than 1 MiB"),
        (ok(serde_json::to_string(&unsound).unwrap()), "a node that it does not list"),
    ] {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                let _ = stream.read(&mut [0; 1024]).and_then(|_| stream.write_all(answer.as_bytes()));
            });
            expect_from_afar("--host 127.0.0.1:9429 status", 3, cause);
        });
    }
}

fn a_command_says_whether_it_changed_anything(server: Server) {
    let (cluster, old) = Cluster::running(server);
    let [new, other] = cluster.others(old)[..] else { unreachable!() };
    let host = &cluster[new];
    let changes = |command: &str| [(); 2].map(|()| host.ctl_json(command, 0)["changed"].clone());
    for command in ["pause", "resume", &format!("drain host{other}"), &format!("undrain host{other}")] {
        assert_eq!(changes(command), [true, false], "{command}");
    }
    cluster.await_settled();
    assert_eq!(changes(&format!("switchover host{new}")), [true, false]);
    cluster.await_settled();
    assert_eq!(host.ctl_json(&format!("switchover host{new}"), 0)["master"], format!("host{new}"));
    assert_eq!(changes(&format!("members set host{old} host{new}")), [true, false]);
    assert_eq!(changes(&format!("members add {}", cluster[other].ip)), [true, false]);
    assert_eq!(host.ctl_json("members", 0)["members"][2]["name"], format!("host{other}"));
    assert_eq!(host.ctl_json("wait", 0), json!({ "error": null, "messages": [format!("host{new} is master.")] }));
    assert_eq!(host.ctl_json("keygen", 0)["key"].as_str().unwrap().len(), 64);

    let refused = host.ctl_json("drain nobody", 1);
    assert!(
        refused["changed"] == false && refused["error"].as_str().unwrap().contains("no node is called"),
        "{refused}"
    );
    assert_eq!(host.ctl_json("members add 192.0.2.9", 1)["changed"], Value::Null);
    assert_eq!(host.ctl_json("check --any", 3)["severity"], "unknown");
    assert!(host.ctl_json("status --dry-run", 2)["error"].as_str().unwrap().contains("--dry-run goes only with"));
}

fn a_dry_run_foretells_and_changes_nothing(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let [one, other] = cluster.others(master)[..] else { unreachable!() };
    let (backup, _) = metadata::back_up(&cluster, master);
    let restore = format!("restore {} --dry-run", backup.display());
    cluster.expect_no_failover(|cluster| {
        let host = &cluster[master];
        let result = host.ctl_json("switchover --dry-run", 0);
        assert_eq!(result["successors"], json!([format!("host{one}"), format!("host{other}")]));
        assert_eq!((&result["changed"], &result["dry_run"]), (&json!(true), &json!(true)));
        host.expect_ctl(&format!("{restore} --accept-loss"), 0, "This was a dry run");
        host.expect_ctl(&restore, 0, "would be lost");
        host.expect_ctl(&format!("members remove host{master} --dry-run"), 0, "Step 1 of 1: removing");
        host.expect_ctl("members add 192.0.2.9 --dry-run", 0, "Step 1 of 1: adding 192.0.2.9:9427");
        assert_eq!(host.ctl_json("members set 0 1 2 --dry-run", 0)["changed"], false);
        host.expect_ctl(&format!("drain host{one}"), 0, "drained");
        host.await_status("the drain", |status| !status.nodes[one].could_take_over);
        // Each of these is refused with and without the option.
        for (host, command, cause) in [
            (host, format!("switchover host{one}"), "drained"),
            (host, format!("members set --force host{master}"), "majority"),
            (&cluster[one], "members add 2001:db8::9".to_owned(), "IPv6"),
            (&cluster[one], format!("restore {} --accept-loss", backup.display()), "drained"),
        ] {
            host.expect_ctl(&format!("{command} --dry-run"), 1, cause);
            host.expect_ctl(&command, 1, cause);
        }
        host.expect_ctl("pause", 0, "Paused");
        host.expect_ctl("switchover --dry-run", 1, "paused");
        host.expect_ctl(&restore, 1, "paused");
        host.expect_ctl(&format!("members remove host{master} --dry-run"), 1, "paused");
    });
    let status = cluster[master].status().unwrap();
    assert!(status.members == 3 && !status.member_list_is_stored);
    assert!(!cluster.hosts.iter().any(|host| host.data(".leil-uraft-backup").exists()), "the backup was staged");
}

fn doctor_does_not_wait_for_a_frozen_server(server: Server) {
    let mut cluster = Cluster::new(1, server);
    // Far longer than the rig waits for anything.
    cluster.set("URAFT_HANG_TIMEOUT", 3_600_000).boot();
    cluster[0].signal_server(Signal::SIGSTOP);
    cluster[0].await_ctl("doctor", 1, "cannot check the admin password with the local server: no answer within");
}
