//! A member that comes back with a new address under its old name.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::{lan, pause, run, sandbox};
use leil_uraft::report::Snapshot;
use nix::sys::signal::Signal;

crate::tests! {
    a_rebuilt_host_rejoins_under_its_name_and_never_votes_beside_the_old_one: Both + "nft",
    the_last_old_host_joins_a_majority_of_new_ones: StandIn,
}

/// Hosts 0 to 2 run as the members n0 to n2. The rest are spare.
fn named_cluster(size: usize, server: Server) -> Cluster {
    let mut cluster = Cluster::new(size, server);
    for host in &mut cluster.hosts {
        host.listed = (0..3).map(|name| format!("n{name}.test")).collect();
    }
    for host in &mut cluster.hosts[..3] {
        sandbox::define_name(&format!("n{}.test", host.id), host.ip);
    }
    for host in &mut cluster.hosts[..3] {
        host.boot();
    }
    assert_eq!(cluster.await_settled(), 0);
    cluster
}

fn lists(cluster: &Cluster, status: &Snapshot, hosts: [usize; 3]) -> bool {
    let listed = status.member_nodes().iter().map(|node| node.address.filter(|_| node.reachable).map(|at| at.ip()));
    listed.eq(hosts.map(|host| Some(cluster[host].ip)))
}

fn a_rebuilt_host_rejoins_under_its_name_and_never_votes_beside_the_old_one(server: Server) {
    let mut cluster = named_cluster(4, server);
    // The new host starts before its name has moved. Then each side of a partition has one of the two.
    cluster[3].boot();
    cluster[3].await_log("waiting for it");
    let across = [0, 1].into_iter().flat_map(|one| [2, 3].map(|other| [(one, other), (other, one)])).flatten();
    lan::drop_matching(&across.map(|(from, to)| format!("{} {}", lan::from(from), lan::to(to))).collect::<Vec<_>>());
    sandbox::define_name("n1.test", cluster[3].ip);
    cluster[2].await_log("n1.test is 192.0.2.4");
    cluster[2].restart_daemon();
    cluster[3].await_log("is node 1");
    cluster[2].await_status("a warning", |status| status.warnings.iter().any(|text| text.contains("now resolves")));
    // Longer than an election.
    pause(3000);
    assert_eq!([2, 3].map(|host| cluster[host].status().unwrap().leader), [None, None]);

    lan::drop_matching(&[]);
    cluster[0].await_status("all", |status| lists(&cluster, status, [0, 1, 2]));
    cluster[1].unplug();
    cluster[0].await_status("its place", |status| lists(&cluster, status, [0, 3, 2]));
    cluster[1].plug();
    cluster[1].await_reason("not a member");
    assert_eq!(cluster.record().gains, [0]);
    cluster[1].power_off();
    cluster.await_settled();
    assert_eq!(cluster[2].status().unwrap().warnings, [""; 0]);
    cluster[2].expect_ctl("members", 0, "URAFT_NODE_ADDRESS = n1.test  # id 1");
    cluster[0].power_off();
    cluster.await_other_master(0);
}

/// As when two pods are rescheduled at once, with their volumes.
fn the_last_old_host_joins_a_majority_of_new_ones(server: Server) {
    let mut cluster = named_cluster(5, server);
    for (old, new) in [(1, 3), (2, 4)] {
        cluster[old].end_daemon(Signal::SIGKILL);
        cluster[old].power_off();
        run(std::process::Command::new("cp")
            .arg("-r")
            .arg(cluster[old].folder.join("state"))
            .arg(&cluster[new].folder));
        sandbox::define_name(&format!("n{old}.test"), cluster[new].ip);
    }
    for new in [3, 4] {
        cluster[new].set("URAFT_STARTUP_WAIT", 500).boot();
    }
    cluster[0].await_status("the new hosts", |status| status.holder.is_some() && lists(&cluster, status, [0, 3, 4]));
    cluster.await_settled();
}
