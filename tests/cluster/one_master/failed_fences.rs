//! Fences that fail, and promotions that never end.

use crate::rig::client::{Client, GENTLY};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::{await_exit, end, lan, metadata, pause, program, sandbox, slow, wait_until};
use nix::sys::signal::{Signal, kill};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};

crate::tests! {
    a_cloud_route_moves_with_the_master: Both + "nsenter",
    a_route_that_will_not_go_holds_up_the_next_master: StandIn + "nsenter",
    a_leader_that_cannot_fork_a_guard_gives_way: StandIn + "root" + "setpriv" + "prlimit",
    a_missing_address_is_not_shown_as_held: StandIn,
    a_hung_promotion_gives_way: StandIn,
    a_server_that_freezes_late_in_its_promotion_gives_way: Real,
    an_operator_frees_a_hung_promotion: StandIn,
    a_promotion_that_loads_is_left_alone: Real + "strace",
}

/// The floating IP is on no interface. A router sends it to one host, which accepts it by a local route.
/// The file `routes` lists each host that took it up or let it go.
fn cloud(server: Server) -> Cluster {
    let mut cluster = Cluster::new(3, server);
    let floating = cluster.floating;
    let router = lan::Family::V4.ip(lan::CLIENT);
    for (setting, value) in [("ip_forward", "1"), ("conf/all/send_redirects", "0"), ("conf/br0/send_redirects", "0")] {
        fs::write(format!("/proc/sys/net/ipv4/{setting}"), value).unwrap();
    }
    for host in &mut cluster.hosts {
        host.net.own.exclude(floating, 32);
        host.net.ip(&format!("route add {floating} via {router}"));
        let id = host.id;
        let at_router = format!("nsenter --net=/proc/{}/ns/net ip", std::process::id());
        let is_here = format!("ip route show table local | grep -q 'local {floating} '");
        host.use_helper(&format!(
            r#"promote|assign-ip)
                LEIL_URAFT_SETTINGS=$(echo "$LEIL_URAFT_SETTINGS" | grep -v FLOATING) "$ours" "$1" || exit
                {is_here} || echo +{id} >>../routes
                ip route replace local {floating} dev lo && {at_router} route replace {floating} via {}
                exit ;;
            drop-ip)
                if [ -e broken ]; then echo >>broken; exit 1; fi
                if {is_here}; then ip route del local {floating} dev lo && echo -{id} >>../routes; fi
                exit ;;
            is-floating-ip-alive) if {is_here}; then echo alive; else echo dead; fi; exit ;;"#,
            host.ip
        ));
        host.boot();
    }
    cluster
}

#[track_caller]
fn await_routed_master(cluster: &Cluster, other_than: Option<usize>) -> usize {
    let status = cluster[0].await_status("a master and its shadows", |status| {
        let all_follow = status.nodes.iter().all(|node| node.up_to_date && node.cannot_lead.is_none());
        all_follow && status.holder.is_some() && status.holder != other_than
    });
    status.holder.unwrap()
}

fn routes() -> String {
    fs::read_to_string(sandbox::folder().join("routes")).unwrap().replace('\n', "")
}

fn a_cloud_route_moves_with_the_master(server: Server) {
    let cluster = cloud(server);
    let first = await_routed_master(&cluster, None);
    let client = Client::start(&cluster, GENTLY);
    cluster[first].signal_server(Signal::SIGKILL);
    let second = await_routed_master(&cluster, Some(first));
    client.await_progress();
    cluster[second].signal_daemon(Signal::SIGSTOP);
    wait_until("a third master", || routes().len() == 10);
    client.await_progress();
    assert!(routes().starts_with(&format!("+{first}-{first}+{second}-{second}+")), "{}", routes());
    assert!(cluster.record().gains.is_empty());
}

fn a_route_that_will_not_go_holds_up_the_next_master(server: Server) {
    let cluster = cloud(server);
    let old = await_routed_master(&cluster, None);
    let new = cluster.others(old)[0];
    cluster[old].touch("broken");
    let mut switchover = cluster[new].tool("leil-uraftctl", &format!("switchover {new}"));
    let mut switchover = switchover.stdout(cluster[new].log_file()).spawn().unwrap();
    cluster[new].await_reason(&format!("not confirmed gone from node {old}"));
    // Twice as long as the promises to the old master last.
    pause(3000);
    wait_until("drop-ip to be tried again", || cluster[old].read("broken").len() > 3);
    assert_eq!((routes(), switchover.try_wait().unwrap()), (format!("+{old}"), None));
    fs::remove_file(cluster[old].folder.join("broken")).unwrap();
    assert!(await_exit(&mut switchover).success());
    assert_eq!(routes(), format!("+{old}-{old}+{new}"));
}

fn a_leader_that_cannot_fork_a_guard_gives_way(server: Server) {
    let mut cluster = Cluster::new(3, server);
    fs::set_permissions(sandbox::folder(), fs::Permissions::from_mode(0o755)).unwrap();
    cluster[0].set("URAFT_PRIORITY", 200).start_server();
    // The kernel limits neither the real root nor a holder of these two capabilities.
    let as_user = ["setpriv", "--ruid=64999", "--bounding-set=-sys_resource,-sys_admin"];
    let mut limitable = cluster[0].command("prlimit");
    limitable.arg("--nproc=20").args(as_user).arg(program("leil-uraft"));
    limitable.arg("-c").arg(cluster[0].config_file());
    cluster[0].spawn_daemon(limitable);
    for host in &mut cluster.hosts[1..] {
        host.boot();
    }
    cluster.await_settled();
    cluster[1].expect_ctl("switchover 0", 0, "host0 is");
    cluster.await_settled();
    let hog = || Command::new(as_user[0]).args([as_user[1], "sleep", "600"]).spawn().unwrap();
    let hogs: Vec<_> = (0..20).map(|_| hog()).collect();
    let has_started = |hog: &Child| fs::read_to_string(format!("/proc/{}/comm", hog.id())).unwrap() == "sleep\n";
    wait_until("the limit to be reached", || hogs.iter().all(has_started));
    kill(cluster[0].guard_pid(), Signal::SIGKILL).unwrap();
    let new = cluster.await_other_master(0);
    cluster[0].await_reason("cannot start uraft-guard");
    cluster[new].await_ctl("status", 0, "because the master's node could not start its uraft-guard");
    for mut hog in hogs {
        end(&mut hog);
    }
    assert_eq!(cluster.await_settled(), new);
}

fn a_missing_address_is_not_shown_as_held(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("URAFT_FLOATING_IP_CHECK_PERIOD", 0).boot();
    cluster[master].await_ctl("status", 0, "holding 192.0.2.100");
    // The guard's renewal of the address may put it back unasked.
    wait_until("the address to be missed", || {
        cluster[master].net.ip("address flush to 192.0.2.100");
        cluster[master].ctl("status").1.contains("without 192.0.2.100")
    });
    for host in &cluster.hosts {
        host.await_ctl("status", 0, "without 192.0.2.100");
    }
}

/// Host 0 is elected, and its `promote` never ends.
fn with_a_hung_promotion(server: Server, hang_timeout: u64) -> Cluster {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200).use_helper("promote) touch promoting; sleep 600 ;;");
    cluster.set("URAFT_HANG_TIMEOUT", hang_timeout).start();
    cluster[0].await_file("promoting");
    cluster
}

fn a_hung_promotion_gives_way(server: Server) {
    let cluster = with_a_hung_promotion(server, 3000);
    cluster.await_other_master(0);
    cluster[0].await_log("the promotion makes no progress");
    wait_until("the verb to end", || cluster[0].processes_named("sleep").is_empty());
}

fn a_server_that_freezes_late_in_its_promotion_gives_way(server: Server) {
    let mut cluster = Cluster::new(3, server);
    cluster[0].set("URAFT_PRIORITY", 200).use_helper(r#"promote) "$ours" promote && touch promoted; sleep 600 ;;"#);
    cluster.set("URAFT_HANG_TIMEOUT", 3000).start();
    cluster[0].await_file("promoted");
    cluster[0].signal_server(Signal::SIGSTOP);
    cluster.await_other_master(0);
}

fn an_operator_frees_a_hung_promotion(server: Server) {
    let cluster = with_a_hung_promotion(server, 0);
    cluster[1].await_status("the leader", |status| status.leader == Some(0));
    cluster[1].expect_ctl("switchover 2", 0, "host2 is master");
    cluster.await_settled();
    let mut back = cluster[1].tool("leil-uraftctl", "switchover 0").stdout(cluster[1].log_file()).spawn().unwrap();
    cluster[1].await_status("the leader", |status| status.leader == Some(0));
    cluster[1].expect_ctl("drain 0", 0, "is master");
    assert_eq!(await_exit(&mut back).code(), Some(1));
}

fn a_promotion_that_loads_is_left_alone(server: Server) {
    let mut cluster = Cluster::new(3, server);
    metadata::install(&cluster, 200_000);
    // The shadows load from the new master before the verb has ended.
    cluster[0].set("URAFT_PRIORITY", 200).use_helper("promote) \"$ours\" promote && sleep 0.5; exit ;;");
    let loading = slow::loading(&cluster[0]);
    cluster.set("URAFT_HANG_TIMEOUT", 3000).start();
    cluster[0].await_status("the loading", |status| status.me().loading.is_some());
    // More than twice the time after which a server counts as hung.
    pause(8000);
    assert!(cluster.record().gains.is_empty(), "the loading is over");
    drop(loading);
    cluster.await_master();
    assert_eq!(cluster.record().gains, [0]);
}
