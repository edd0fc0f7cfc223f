//! Services other than LeilFS: `run`, Redis, and the demonstration.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{await_exit, end, lan, pause, program, run, sandbox, source_file, wait_for, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::process::Command;

crate::tests! {
    run_never_has_two_commands: StandIn + "flock",
    run_ends_with_its_command: StandIn,
    run_restarts_a_command_moves_one_that_keeps_dying_and_lets_it_end_in_peace: StandIn,
    run_moves_when_it_is_stopped_but_not_when_its_command_is_done: StandIn,
    redis_stays_paused_until_it_is_told_what_it_is: StandIn + "redis-server" + "redis-cli",
    redis_that_is_full_stays_and_can_be_moved: StandIn + "redis-server" + "redis-cli",
    redis_fails_over_and_refuses_a_stale_replica: StandIn + "redis-server" + "redis-cli" + "nft",
    redis_elects_the_freshest_after_every_node_restarts: StandIn + "redis-server" + "redis-cli" + "nft",
    redis_with_data_is_not_overwritten_by_new_nodes: StandIn + "redis-server" + "redis-cli",
    the_demonstration_shows_a_takeover: StandIn,
}

fn plain(size: usize, server: Server) -> Cluster {
    let mut cluster = Cluster::new(size, server);
    for host in &mut cluster.hosts {
        host.settings.retain(|key, _| !key.starts_with("URAFT_FLOATING"));
        host.set("URAFT_HELPER", "none").start_daemon();
    }
    cluster
}

fn run_never_has_two_commands(server: Server) {
    let mut cluster = plain(3, server);
    // The lock outlives the shell in a grandchild that ignores SIGTERM.
    let script = "trap '' TERM; exec 9>../lock; flock -n 9 || echo overlap >>../starts; echo \"$0\" >>../starts; sleep 600 & wait";
    let start = |host: &Host| {
        let mut command = host.tool("leil-uraftctl", "run -- sh -c");
        command.arg(script).arg(host.id.to_string()).current_dir(&host.folder).stderr(host.log_file()).spawn().unwrap()
    };
    let mut runners: Vec<_> = cluster.hosts.iter().map(start).collect();
    let starts = || std::fs::read_to_string(sandbox::folder().join("starts")).unwrap_or_default();
    let await_start = |count: usize| -> usize {
        wait_for("a start", || Some(starts().lines().nth(count)?.parse().expect("no overlap")))
    };
    for (count, fault) in ["kill", "freeze", "unplug", "freeze both", "switchover", "stop"].into_iter().enumerate() {
        let old = await_start(count);
        cluster[old].await_status("every node", |status| status.nodes.iter().all(|node| node.cannot_lead.is_none()));
        let host = &mut cluster[old];
        let runner = Pid::from_raw(runners[old].id() as i32);
        match fault {
            "kill" => _ = host.end_daemon(Signal::SIGKILL),
            "stop" => _ = host.end_daemon(Signal::SIGTERM),
            "freeze" => host.signal_daemon(Signal::SIGSTOP),
            "freeze both" => kill(runner, Signal::SIGSTOP).map(|()| host.signal_daemon(Signal::SIGSTOP)).unwrap(),
            "unplug" => host.unplug(),
            _ => _ = host.expect_ctl("switchover", 0, "is master"),
        }
        assert_ne!(await_start(count + 1), old, "after {fault}");
        kill(runner, Signal::SIGCONT).map(|()| host.plug()).unwrap();
        if host.daemon.is_some() { host.signal_daemon(Signal::SIGCONT) } else { host.start_daemon() }
    }
    let last = await_start(6);
    for runner in &mut runners {
        end(runner);
    }
    wait_until("the command to end with its runner", || cluster[last].processes_named("sleep").is_empty());
    assert!(!starts().contains("overlap"));
}

fn run_ends_with_its_command(server: Server) {
    let cluster = plain(1, server);
    let output =
        cluster[0].tool("leil-uraftctl", "run -- sh -c").arg("echo $0; exit 7").arg("--json").output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"--json\n"[..]));
}

fn run_restarts_a_command_moves_one_that_keeps_dying_and_lets_it_end_in_peace(server: Server) {
    let cluster = plain(3, server);
    let script = "trap 'sleep 1; echo end $0 >>../story; exit' TERM; echo start $0 >>../story; \
                  until [ -e die ] || rm die-once 2>/dev/null; do sleep 0.1; done; exit 1";
    let story = || std::fs::read_to_string(sandbox::folder().join("story")).unwrap_or_default();
    let await_story = |told: &str| wait_until(told, || story().lines().collect::<Vec<_>>().join(", ") == told);
    // Node 1 would be next, but has no command.
    let mut runners = [0, 2].map(|id| {
        let mut command = cluster[id].tool("leil-uraftctl", "run -- sh -c");
        command.arg(script).arg(id.to_string()).current_dir(&cluster[id].folder).stderr(cluster[id].log_file());
        command.spawn().unwrap()
    });
    cluster[0].await_status("both commands", |status| status.nodes[0].has_jobs && status.nodes[2].has_jobs);
    cluster[1].expect_ctl("wait", 0, "");
    await_story("start 0");
    cluster[0].touch("die-once");
    await_story("start 0, start 0");
    cluster[0].touch("die");
    await_story("start 0, start 0, start 0, start 2");
    cluster[0].await_log("keeps failing");
    std::fs::remove_file(cluster[0].folder.join("die")).unwrap();
    cluster[1].expect_ctl("switchover 0", 0, "is master");
    await_story("start 0, start 0, start 0, start 2, end 2, start 0");
    for runner in &mut runners {
        assert!(runner.try_wait().unwrap().is_none());
        end(runner);
    }
}

fn run_moves_when_it_is_stopped_but_not_when_its_command_is_done(server: Server) {
    let cluster = plain(3, server);
    let script = "echo $0 >>../starts; until [ -e done ]; do sleep 0.1; done";
    let start = |id: usize| {
        let mut command = cluster[id].tool("leil-uraftctl", "run -- sh -c");
        command.arg(script).arg(id.to_string()).current_dir(&cluster[id].folder).stderr(cluster[id].log_file());
        command.spawn().unwrap()
    };
    let starts = || -> Vec<usize> {
        let text = std::fs::read_to_string(sandbox::folder().join("starts")).unwrap_or_default();
        text.lines().map(|line| line.parse().unwrap()).collect()
    };
    let mut runners = [0, 1, 2].map(start);
    let first = wait_for("a start", || starts().first().copied());
    let [one, other] = cluster.others(first)[..] else { panic!("three hosts") };
    cluster[one].await_ctl("status", 0, &format!("runs on host{first}; waits on host{one}, host{other}"));

    kill(Pid::from_raw(runners[first].id() as i32), Signal::SIGTERM).unwrap();
    let second = wait_for("another start", || starts().get(1).copied());
    let third = one + other - second;
    cluster[first].await_ctl("status", 0, &format!("runs on host{second}; waits on host{third}"));

    cluster[second].touch("done");
    assert!(await_exit(&mut runners[second]).success());
    cluster[first].await_ctl("check", 1, "runs nowhere");
    // Longer than a `run` gets for its restart.
    pause(4500);
    assert_eq!(starts(), [first, second]);
    end(&mut runners[third]);
}

/// Nothing, if no server answers within a second.
fn try_redis(address: impl ToString, command: &str) -> String {
    ask_redis("1", address, command)
}

/// For an answer that is asked for only once, which a busy machine must not cut short.
fn redis(address: impl ToString, command: &str) -> String {
    ask_redis("60", address, command)
}

fn ask_redis(seconds: &str, address: impl ToString, command: &str) -> String {
    let mut client = Command::new("timeout");
    client.args([seconds, "redis-cli", "-h", &address.to_string()]).args(command.split(' '));
    String::from_utf8_lossy(&client.output().unwrap().stdout).trim().to_owned()
}

/// Returns the command that starts its server.
fn use_redis(host: &mut Host, options: &str) -> String {
    let common = "--daemonize yes --protected-mode no --repl-diskless-sync-delay 0 --replicaof 192.0.2.100 6379";
    let start = format!("redis-server {common} {options} --dir {0} --pidfile {0}/pid", host.folder.display());
    host.set("URAFT_HELPER", source_file("conf/redis-helper.sh").display()).set("REDIS_START", &start);
    start
}

fn redis_fails_over_and_refuses_a_stale_replica(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster.set("URAFT_MAX_LAG", 1500)[2].set("URAFT_ELECTOR_MODE", 1);
    for host in &mut cluster.hosts {
        use_redis(host, "");
        host.start_daemon();
    }
    let await_primary = |cluster: &Cluster, key: &str| {
        wait_until("a writable primary", || try_redis(cluster.floating, &format!("SET {key} 1")) == "OK");
        let primary = cluster.record().holding[0];
        wait_until("the replica", || try_redis(cluster[1 - primary].ip, &format!("GET {key}")) == "1");
        cluster[primary].await_status("a fit replica", |status| {
            status.nodes[1 - primary].up_to_date && status.nodes[1 - primary].cannot_lead.is_none()
        });
        primary
    };
    let first = await_primary(&cluster, "a");
    kill(cluster[first].processes_named("redis-server")[0], Signal::SIGKILL).unwrap();
    wait_until("a failover", || cluster.record().holding == [1 - first]);
    assert_eq!(await_primary(&cluster, "b"), 1 - first);
    cluster[2].expect_ctl("switchover", 0, "is master");
    assert_eq!(await_primary(&cluster, "c"), first);
    let term = cluster[first].status().unwrap().term;
    let marker = redis(cluster[1 - first].ip, "FCALL_RO leil_uraft_timeline 0");
    assert!(marker.starts_with(&format!("timeline:{term}.")), "{marker} in term {term}");
    lan::drop_matching(&[format!("{} tcp sport 6379", lan::to(1 - first))]);
    assert_eq!(redis(cluster.floating, "SET d 1"), "OK");
    cluster[1 - first].await_reason("is needed");
    cluster[first].power_off();
    cluster[2].await_reason("is needed");
    // Longer than an election.
    pause(3000);
    assert!(cluster.record().holding.is_empty());
    assert_eq!(redis(cluster[1 - first].ip, "MGET a b c d"), "1\n1\n1");
}

fn redis_stays_paused_until_it_is_told_what_it_is(server: Server) {
    let mut cluster = Cluster::new(1, server);
    let start = use_redis(&mut cluster[0], "");
    let host = &cluster[0];
    host.write_config();
    run(host.command("sh").args(["-c", &start]));
    wait_until("the server", || try_redis(host.ip, "PING") == "PONG");
    let helper = |verb| {
        run(host.command(source_file("conf/redis-helper.sh")).arg(verb).env("LEIL_URAFT_CONFIG", host.config_file()))
    };
    helper("promote");
    assert_eq!(redis(host.ip, "SET before 1"), "OK");
    // Longer than the helper waits for any other answer.
    let stalled = host.processes_named("redis-server")[0];
    kill(stalled, Signal::SIGSTOP).unwrap();
    std::thread::spawn(move || {
        pause(2500);
        kill(stalled, Signal::SIGCONT)
    });
    let last = helper("quick-stop");
    // Longer than a handover waits for a successor that is silent.
    assert_eq!(ask_redis("32", host.ip, "SET late 1"), "");
    assert_eq!(helper("quick-stop"), last);
    helper("promote");
    assert_eq!(redis(host.ip, "SET after 1"), "OK");
}

fn redis_that_is_full_stays_and_can_be_moved(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for host in &mut cluster.set("URAFT_HANG_TIMEOUT", 4000).hosts {
        use_redis(host, APPEND_ONLY);
        host.start_daemon();
    }
    let old = replicate_key(&cluster, "kept");
    let next = cluster.others(old)[0];
    let await_ready = |host: usize| {
        cluster[host].await_status("every replica", |status| {
            status.nodes.iter().filter(|node| node.could_take_over && node.up_to_date).count() == 2
        })
    };
    let term = await_ready(old).term;
    for host in &cluster.hosts {
        assert_eq!(redis(host.ip, "CONFIG SET maxmemory 1"), "OK");
    }
    assert!(redis(cluster.floating, "SET more 1").starts_with("OOM"));
    // Longer than the hang timeout.
    pause(6000);
    assert_eq!((cluster[old].status().unwrap().term, cluster.record().holding), (term, vec![old]));
    cluster[old].expect_ctl(&format!("switchover {next}"), 0, "is master");
    await_ready(next);
    assert_eq!(redis(cluster.floating, "GET kept"), "1");
    cluster[next].await_ctl("check", 0, "2 nodes ready");
}

const APPEND_ONLY: &str = "--appendonly yes --appendfsync always";

/// Returns the primary, once every server has the key.
fn replicate_key(cluster: &Cluster, key: &str) -> usize {
    wait_until("a writable primary", || try_redis(cluster.floating, &format!("SET {key} 1")) == "OK");
    for host in &cluster.hosts {
        wait_until("the key on every server", || try_redis(host.ip, &format!("GET {key}")) == "1");
        wait_until("its append-only file", || {
            let info = redis(host.ip, "INFO persistence");
            ["aof_enabled:1", "aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0"]
                .iter()
                .all(|line| info.contains(line))
        });
    }
    cluster.record().holding[0]
}

fn redis_elects_the_freshest_after_every_node_restarts(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster.set("URAFT_MAX_LAG", 500).set("URAFT_STARTUP_WAIT", 80_000);
    for host in &mut cluster.hosts {
        use_redis(host, APPEND_ONLY);
        host.start_daemon();
    }
    let mut floor = 0;
    for round in 0..2 {
        // Make host 2 the primary: it would lose a tie, so it can win later only by having more data.
        if replicate_key(&cluster, &format!("shared{round}")) != 2 {
            cluster[2].await_status("a fit node", |status| {
                status.nodes[2].up_to_date && status.nodes[2].cannot_lead.is_none()
            });
            cluster[2].expect_ctl("switchover host2", 0, "is master");
            assert_eq!(replicate_key(&cluster, &format!("shared{round}")), 2);
        }
        floor = cluster[2].await_status("the floor to grow", |status| status.floor > floor).floor;
        // Only the primary gets this write, and its helper never sees it.
        cluster[0].power_off();
        cluster[1].power_off();
        cluster[2].signal_daemon(Signal::SIGSTOP);
        assert_eq!(cluster[2].net.inside(|| redis("127.0.0.1", &format!("SET last{round} 1"))), "OK");
        cluster[2].power_off();
        for host in &mut cluster.hosts {
            host.plug();
            host.start_daemon();
        }
        assert_eq!(replicate_key(&cluster, &format!("after{round}")), 2);
        for host in &cluster.hosts {
            assert_eq!(redis(host.ip, &format!("MGET shared0 last0 shared{round} last{round}")), "1\n1\n1\n1");
            assert_eq!(redis(host.ip, "DBSIZE"), (3 + 3 * round).to_string());
        }
    }
}

fn redis_with_data_is_not_overwritten_by_new_nodes(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let starts: Vec<_> = cluster.hosts.iter_mut().map(|host| use_redis(host, APPEND_ONLY)).collect();
    run(cluster[2].command("sh").args(["-c", &starts[2].replace("--replicaof 192.0.2.100 6379", "")]));
    wait_until("the old server", || try_redis(cluster[2].ip, "SET old 1") == "OK");
    cluster.set("URAFT_STARTUP_WAIT", 80_000)[2].start_daemon();
    cluster[2].await_status("its version", |status| status.nodes[2].version.is_some());
    cluster[0].start_daemon();
    cluster[1].start_daemon();
    replicate_key(&cluster, "new");
    for host in &cluster.hosts {
        assert_eq!(redis(host.ip, "GET old"), "1");
    }
    let note = || redis(cluster.floating, "FCALL_RO leil_uraft_note 0");
    wait_until("an idle primary to stop rewriting its note", || {
        let before = note();
        pause(1500);
        before.starts_with("note:") && note() == before
    });
}

fn the_demonstration_shows_a_takeover(_: Server) {
    lan::ip("link set lo up");
    let printed = run(Command::new(source_file("conf/demo/demo.sh")).arg(program("")));
    assert!(printed.contains("took over after"), "{printed}");
    let runs = |pid: &std::fs::DirEntry| {
        std::fs::read_to_string(pid.path().join("comm")).is_ok_and(|name| name.contains("uraft"))
    };
    wait_until("its processes to end", || !std::fs::read_dir("/proc").unwrap().flatten().any(|pid| runs(&pid)));
}
