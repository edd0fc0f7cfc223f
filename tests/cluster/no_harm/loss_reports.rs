//! What is reported as lost is lost, and what is lost is reported.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::history::{await_history, history};
use crate::rig::host::Host;
use crate::rig::lan::{Family, Namespace};
use crate::rig::runbook::Runbook;
use crate::rig::{lan, run, sandbox, upstream, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

crate::tests! {
    a_host_that_boots_its_server_first_reports_no_loss_where_there_was_none: Real + "nft",
    a_host_that_boots_its_server_first_reports_just_what_it_lost: Real + "nft",
    a_shadow_that_followed_the_new_master_without_its_daemon_reports_no_loss: Real + "nft",
    stopping_all_nodes_at_once_loses_nothing: Both,
    stopping_the_master_first_loses_nothing: Both,
    stopping_the_master_last_loses_nothing: Both,
    a_loss_that_is_not_known_is_not_given_as_zero: Both,
    a_metalogger_that_was_ahead_is_named_until_it_has_been_started_afresh: Real + "bash" + "nft" + "SaunaFS",
    a_metalogger_is_named_after_a_restore_even_if_it_is_away: Real + "bash" + "SaunaFS",
}

fn last_failover(host: &Host) -> Value {
    serde_json::from_str::<Value>(&host.ctl("status --json").1).unwrap()["last_failover"].take()
}

/// Returns the changes that `history` then calls lost, and those that the new master's log lacks.
fn lose_the_host_and_boot_its_server_first(cluster: &mut Cluster, old: usize) -> (u64, u64) {
    cluster[old].power_off();
    lan::drop_matching(&[]);
    let old_log = fs::read_to_string(cluster[old].data("changelog.sfs")).unwrap();
    let new = cluster.await_other_master(old);
    let client = Client::start(cluster, GENTLY);
    let new_logs = ["", ".1", ".2"].map(|age| cluster[new].read(&format!("data/changelog.sfs{age}"))).concat();
    let lacked = old_log.lines().filter(|line| !new_logs.contains(line)).count();

    cluster[old].plug();
    cluster[old].start_server();
    wait_until("the shadow to load", || cluster[old].server_status().is_some_and(|status| status.version > 0));
    client.await_progress();
    let (shadow, logged) = (cluster[old].server_pid(), cluster[old].log().len());
    cluster[old].start_daemon();
    cluster.await_settled();
    drop(client);
    let restarted = cluster[old].server_pid() != shadow;
    let was_reset = cluster[old].log()[logged..].contains("with no master");
    // A promotion waits for the verb that saves the changes.
    cluster[new].expect_ctl(&format!("switchover host{old}"), 0, "is master");
    let reported = await_history(&cluster[old], 3)[1]["lost_changes"].as_u64().unwrap_or(0);
    assert_eq!((restarted, was_reset), (false, false), "{reported} changes are reported, and {lacked} were lost");
    (reported, lacked as u64)
}

fn a_host_that_boots_its_server_first_reports_no_loss_where_there_was_none(server: Server) {
    let (mut cluster, old) = Cluster::running(server);
    Client::start(&cluster, GENTLY).stop();
    assert_eq!(lose_the_host_and_boot_its_server_first(&mut cluster, old), (0, 0));
}

fn a_host_that_boots_its_server_first_reports_just_what_it_lost(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let old = cluster.set("URAFT_MAX_LAG", 600_000).boot();
    let client = Client::start(&cluster, GENTLY);
    lan::drop_matching(&["tcp sport 9419".to_owned()]);
    client.await_progress();
    drop(client);
    let (reported, lacked) = lose_the_host_and_boot_its_server_first(&mut cluster, old);
    assert!(lacked >= 10);
    assert_eq!(reported, lacked);
}

fn a_shadow_that_followed_the_new_master_without_its_daemon_reports_no_loss(server: Server) {
    let (mut cluster, old) = Cluster::running(server);
    let [alone, new] = cluster.others(old)[..] else { unreachable!() };
    end_daemons(&mut cluster, &[alone]);
    cluster[old].expect_ctl(&format!("switchover host{new}"), 0, "is master");
    Client::start(&cluster, GENTLY).stop();
    let version = |id: usize| cluster[id].server_status().map(|status| status.version);
    wait_until("the shadow to follow", || version(alone) == version(new));
    // It cannot then ask the master for its version, which would show that the shadow follows.
    lan::drop_matching(&[format!("ip daddr {} tcp sport 9421", cluster[alone].ip)]);
    let shadow = cluster[alone].server_pid();
    cluster[alone].start_daemon();
    cluster.await_settled();
    assert_eq!(cluster[alone].server_pid(), shadow, "its marker shows whom it follows");
    assert!(!cluster[alone].data("lost-changes").exists());
    assert_eq!(await_history(&cluster[alone], 2)[1]["lost_changes"], 0);
}

/// `stop` ends the daemons, given the master.
fn stop_and_start_all(server: Server, stop: fn(&mut Cluster, usize)) {
    let (mut cluster, master) = Cluster::running(server);
    Client::start(&cluster, GENTLY).stop();
    let written = cluster[master].server_status().unwrap().version;
    stop(&mut cluster, master);
    for host in &cluster.hosts {
        run(&mut host.tool("leil-uraft-helper", "stop-saunafs-ha-master"));
    }
    let master = cluster.boot();
    assert!(cluster[master].server_status().unwrap().version >= written);
    cluster[master].expect_ctl("status", 0, "; no change was lost");
    assert_eq!(last_failover(&cluster[master])["changes_lost"], 0);
    for change in &history(&cluster[master])[1..] {
        assert_eq!((&change["lost_changes"], &change["loss_is_exact"]), (&json!(0), &json!(true)), "{change}");
    }
}

fn end_daemons(cluster: &mut Cluster, order: &[usize]) {
    for &id in order {
        assert!(cluster[id].end_daemon(Signal::SIGTERM).success());
    }
}

fn stopping_all_nodes_at_once_loses_nothing(server: Server) {
    stop_and_start_all(server, |cluster, _| {
        cluster.hosts.iter().for_each(|host| host.signal_daemon(Signal::SIGTERM));
        for host in &mut cluster.hosts {
            wait_until("the daemon to exit", || !host.daemon_runs());
            assert!(host.daemon.take().unwrap().wait().unwrap().success());
        }
    });
}

fn stopping_the_master_first_loses_nothing(server: Server) {
    stop_and_start_all(server, |cluster, master| {
        end_daemons(cluster, &[master]);
        let next = cluster.await_other_master(master);
        end_daemons(cluster, &[next, 3 - master - next]);
    });
}

fn stopping_the_master_last_loses_nothing(server: Server) {
    stop_and_start_all(server, |cluster, master| {
        end_daemons(cluster, &cluster.others(master));
        cluster.await_no_holder();
        end_daemons(cluster, &[master]);
    });
}

fn a_loss_that_is_not_known_is_not_given_as_zero(server: Server) {
    let (mut cluster, old) = Cluster::running(server);
    cluster[old].power_off();
    let new = cluster.await_other_master(old);
    await_history(&cluster[new], 2);
    cluster[new].await_log("the recovery holds nothing up");
    assert!(!cluster[new].log().contains("not skipped"));
    assert!(cluster[new].ctl("status").1.contains("whether the last changes were lost is not known"));
    assert_eq!(last_failover(&cluster[new]).get("changes_lost"), Some(&Value::Null));
}

const METALOGGER: &str = "192.0.2.60";

/// A real one, on a host of its own.
struct Metalogger {
    net: Namespace,
    folder: PathBuf,
}

impl Metalogger {
    /// Returns once every node has stored that it exists.
    fn add(cluster: &Cluster) -> Metalogger {
        let metalogger = Metalogger { net: Namespace::new(), folder: sandbox::folder().join("metalogger") };
        metalogger.net.plug_in(59, 0);
        metalogger.net.ip(&format!("address add {}", Family::V4.address_arguments(60, "eth0")));
        let settings = format!(
            "MASTER_HOST = {}\nDATA_PATH = {}\nMASTER_RECONNECTION_DELAY = 1\nWORKING_USER = root\nWORKING_GROUP = root\n",
            cluster.floating,
            metalogger.folder.display()
        );
        fs::create_dir(&metalogger.folder).and_then(|()| fs::write(metalogger.folder.join("cfg"), settings)).unwrap();
        metalogger.shell("systemctl start");
        wait_until("all to know it", || cluster.hosts.iter().all(|host| host.read("state/state").contains(METALOGGER)));
        metalogger
    }

    fn shell(&self, commands: &str) {
        let program = upstream::program(["leil-metalogger", "sfsmetalogger"]);
        let folder = self.folder.display().to_string();
        let commands = commands.replace("/var/lib/saunafs", &folder);
        let script = format!("systemctl() {{ '{}' -c '{folder}/cfg' $1; }}\n{commands}", program.display());
        let mut shell = self.net.command("bash").arg("-ec").arg(script).stdout(Stdio::null()).spawn().unwrap();
        wait_until(&commands, || shell.try_wait().unwrap().is_some());
        assert!(shell.wait().unwrap().success(), "{commands}");
    }

    fn changes(&self) -> Vec<String> {
        let files = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        let logs = files.filter(|file| file.to_string_lossy().contains("/changelog_ml."));
        logs.filter_map(|log| fs::read_to_string(log).ok()).collect::<String>().lines().map(str::to_owned).collect()
    }
}

#[track_caller]
fn await_naming(host: &Host, is_named: bool) {
    let warning = format!("the metalogger at {METALOGGER} may hold changes");
    wait_until("the verdict", || {
        let (status, line) = host.ctl("check");
        (status, line.contains(&warning)) == (is_named.into(), is_named)
    });
    for command in ["status", "doctor"] {
        assert_eq!(host.ctl(command).1.contains(&warning), is_named, "{command}");
    }
}

fn a_metalogger_that_was_ahead_is_named_until_it_has_been_started_afresh(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let first = cluster.set("URAFT_MAX_LAG", 600_000).boot();
    let metalogger = Metalogger::add(&cluster);
    cluster[first].expect_ctl("switchover", 0, "is master");
    let old = cluster.await_settled();
    await_naming(&cluster[old], false);

    let client = Client::start(&cluster, GENTLY);
    lan::drop_matching(&[format!("ip daddr != {METALOGGER} tcp sport 9419")]);
    client.await_progress();
    drop(client);
    let abandoned = cluster[old].read("data/changelog.sfs").lines().last().unwrap().to_owned();
    wait_until("the metalogger to have it", || metalogger.changes().contains(&abandoned));
    cluster[old].power_off();
    lan::drop_matching(&[]);
    cluster.await_other_master(old);
    cluster[old].plug();
    cluster[old].boot();
    let new = cluster.await_settled();
    await_naming(&cluster[old], true);

    // Neither a restart of the metalogger nor a move of the master mends it.
    metalogger.shell("systemctl restart");
    cluster[new].expect_ctl(&format!("switchover host{old}"), 0, "is master");
    cluster.await_settled();
    await_naming(&cluster[new], true);
    assert!(metalogger.changes().contains(&abandoned));

    let mut page = Runbook::open("Start a metalogger afresh");
    metalogger.shell(&page.next());
    page.step(&mut cluster, new);
    assert!(!metalogger.changes().contains(&abandoned));
    for host in &cluster.hosts {
        await_naming(host, false);
    }
    metalogger.shell("systemctl stop");
    run(std::process::Command::new(upstream::program(["leil-metarestore", "sfsmetarestore"]))
        .arg("-ad")
        .arg(&metalogger.folder));
}

fn a_metalogger_is_named_after_a_restore_even_if_it_is_away(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    Metalogger::add(&cluster).shell("systemctl stop");
    Runbook::open("Take one").step(&mut cluster, master);
    let backup = sandbox::folder().join("metadata.sfs");
    cluster[master].expect_ctl(&format!("restore {} --accept-loss", backup.display()), 0, "");
    cluster.await_settled();
    await_naming(&cluster[master], true);
    cluster[master].expect_ctl("forget-metalogger 192.0.2.61", 1, "no metalogger is known at that address");
    cluster[master].expect_ctl("forget-metalogger birch", 2, "is not an IPv4 address");
    cluster[master].expect_ctl(&format!("forget-metalogger {METALOGGER}"), 0, "is forgotten");
    await_naming(&cluster[master], false);
}
