//! Where a site wants its master: `URAFT_HEALTH_CHECK` and `URAFT_FAILBACK_DELAY`.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::history::{await_history, history};
use crate::rig::host::Host;
use crate::rig::{pause, wait_until};
use nix::sys::signal::Signal;
use std::time::Instant;

crate::tests! {
    a_failing_check_moves_the_master_and_says_why: Both,
    a_check_that_fails_everywhere_or_flaps_moves_and_restarts_nothing: Both,
    a_hanging_check_is_killed_and_a_reload_changes_the_program: Both,
    the_master_goes_back_to_a_higher_priority_unless_that_is_drained: Both,
}

/// Each host's check runs the commands that [`set_check`] has last given it.
fn with_checks(server: Server) -> Cluster {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.hosts {
        let folder = host.folder.display();
        let file = host.install("check", &format!("#!/bin/sh\ncd '{folder}'\necho >>runs\n. ./commands\n"));
        host.set("URAFT_HEALTH_CHECK", file.display()).set("URAFT_HTTP_ADDRESS", "0.0.0.0:9429");
        set_check(host, "true");
    }
    cluster
}

fn set_check(host: &Host, commands: &str) {
    let draft = host.folder.join("commands.new");
    std::fs::write(&draft, commands).and_then(|()| std::fs::rename(draft, host.folder.join("commands"))).unwrap();
}

fn await_runs(host: &Host, count: usize) {
    let before = host.read("runs").len();
    wait_until("the check to run", || host.read("runs").len() >= before + count);
}

fn a_failing_check_moves_the_master_and_says_why(server: Server) {
    let mut cluster = with_checks(server);
    let old = cluster.boot();
    let client = Client::start(&cluster, GENTLY);
    set_check(&cluster[old], r#"printf '"bond0" \\ \033[2J|state=LEADER\nsecond line\n'; exit 1"#);
    let new = cluster.await_other_master(old);
    client.await_progress();
    assert_eq!(client.stop(), 0);
    cluster.await_settled();
    let last = history(&cluster[new]).pop().unwrap();
    assert_eq!((last["cause"].as_str(), last["lost_changes"].as_u64()), (Some("degraded"), Some(0)));

    let shown = r#"URAFT_HEALTH_CHECK fails: "bond0" \ \u{1b}[2J|state=LEADER"#;
    let label = r#"why="URAFT_HEALTH_CHECK fails: \"bond0\" \\ \\u{1b}[2J|state=LEADER"} 1"#;
    cluster[old].await_log("this node is degraded");
    let port = cluster[old].status_port();
    let outputs = [
        (cluster[new].ctl("status").1, format!("Degraded: host{old}: {shown}\n")),
        (cluster[old].log(), format!("this node is degraded: {shown}\n")),
        (cluster[new].exchange(9429, "GET /metrics HTTP/1.1\r\n\r\n"), format!(r#"check="health-check",{label}"#)),
        (cluster[new].await_ctl("check", 1, "WARNING"), format!("host{old} is degraded")),
        (port.clone(), r#"degraded=URAFT_HEALTH_CHECK fails: "bond0""#.to_owned()),
    ];
    for (text, wanted) in outputs {
        assert!(text.contains(&wanted) && !text.contains('\u{1b}') && !text.contains("second line"), "{text}");
    }
    assert_eq!((port.matches("state").count(), port.matches("LEADER").count()), (1, 0), "{port}");

    set_check(&cluster[old], "true");
    cluster[old].await_log("URAFT_HEALTH_CHECK passes");
    cluster[new].await_ctl("check", 0, "");
    assert_eq!(cluster.await_master(), new);
}

fn a_check_that_fails_everywhere_or_flaps_moves_and_restarts_nothing(server: Server) {
    let mut cluster = with_checks(server);
    let master = cluster.boot();
    let servers = |cluster: &Cluster| cluster.hosts.iter().map(Host::server_pid).collect::<Vec<_>>();
    let before = servers(&cluster);
    cluster.expect_no_failover(|cluster| {
        // It goes by its own runs, so that it flaps however slow the machine is.
        set_check(&cluster[master], "[ $(($(wc -l <runs) % 2)) = 0 ]");
        await_runs(&cluster[master], 6);
        for host in &cluster.hosts {
            set_check(host, "echo 'the directory is down' >&2; exit 1");
        }
        cluster[master].await_status("all to be degraded", |status| {
            let reasons = status.nodes.iter().flat_map(|node| &node.degraded);
            reasons.filter(|degraded| degraded.why.ends_with("fails: the directory is down")).count() == 3
        });
        await_runs(&cluster[master], 2);
    });
    assert_eq!(servers(&cluster), before);
    cluster[master].await_ctl("check", 1, "2 nodes ready to take over");
}

fn a_hanging_check_is_killed_and_a_reload_changes_the_program(server: Server) {
    let mut cluster = with_checks(server);
    let old = cluster.boot();
    let other = cluster.others(old)[0];
    let process = cluster[other].server_pid();
    set_check(&cluster[old], "sleep 600 & sleep 600");
    cluster[other].set("URAFT_HEALTH_CHECK", "/no/such/program").reload();
    cluster[other].await_log("degraded: URAFT_HEALTH_CHECK fails: cannot run /no/such/program");
    cluster[old].await_log("degraded: URAFT_HEALTH_CHECK fails: it did not end within 5 s");
    assert_eq!(cluster.await_other_master(old), 3 - old - other);
    assert!(cluster[old].processes_named("sleep").len() <= 2);
    for host in [old, other] {
        cluster[host].set("URAFT_HEALTH_CHECK", "none").reload();
        cluster[host].await_log("URAFT_HEALTH_CHECK passes");
    }
    wait_until("the check to go", || cluster[old].processes_named("sleep").is_empty());
    assert_eq!(cluster[other].server_pid(), process);
}

fn the_master_goes_back_to_a_higher_priority_unless_that_is_drained(server: Server) {
    const DELAY_MS: u64 = 1500;
    let mut cluster = Cluster::new(3, server);
    cluster[1].set("URAFT_PRIORITY", 200);
    assert_eq!(cluster.set("URAFT_FAILBACK_DELAY", DELAY_MS).boot(), 1);
    let client = Client::start(&cluster, GENTLY);
    cluster[1].signal_server(Signal::SIGKILL);
    wait_until("the master to leave and come back", || matches!(cluster.record().gains[..], [1, 0 | 2, 1]));
    cluster.await_settled();

    cluster[1].expect_ctl("drain", 0, "is master");
    cluster.await_settled();
    cluster.expect_no_failover(|_| pause(2 * DELAY_MS));
    let undrained = Instant::now();
    cluster[1].expect_ctl("undrain", 0, "");
    wait_until("the master to come back again", || cluster.master() == Some(1));
    assert!(undrained.elapsed().as_millis() >= DELAY_MS.into());
    client.await_progress();
    assert_eq!(client.stop(), 0);
    let causes: Vec<_> = await_history(&cluster[0], 5).iter().map(|change| change["cause"].clone()).collect();
    assert_eq!(causes, ["start", "server-died", "failback", "drain", "failback"]);
}
