//! `leil-uraftctl reinit` and `restore`.

use crate::rig::by_hand::{version, write};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::mount::Mount;
use crate::rig::{await_exit, metadata, wait_until};
use nix::sys::signal::Signal;
use std::fs;

crate::tests! {
    reinit_rebuilds_a_shadow_and_spares_the_master_and_the_last_copy: Real,
    a_restore_outlasts_an_interruption_and_a_newer_copy_that_was_away: Real,
    a_dead_cluster_is_restored: Real,
    clients_find_the_restored_files_on_every_node: Real,
}

fn kept_copies(host: &Host) -> usize {
    let names = fs::read_dir(host.data("")).unwrap().map(|file| file.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("replaced-")).count()
}

fn reinit_rebuilds_a_shadow_and_spares_the_master_and_the_last_copy(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let [shadow, other] = cluster.others(master)[..] else { unreachable!() };
    write(&cluster);
    cluster.expect_no_failover(|cluster| {
        cluster[other].expect_ctl(&format!("reinit {master}"), 1, "is the master");
        let pid = cluster[shadow].server_pid();
        cluster[other].expect_ctl(&format!("reinit host{shadow}"), 0, "follows it");
        assert!(cluster[shadow].server_pid() != pid && version(&cluster[shadow]) > 1);
    });
    cluster[other].power_off();
    cluster[master].power_off();
    cluster[shadow].await_status("no master", |status| status.leader.is_none());
    cluster[shadow].expect_ctl(&format!("reinit {shadow}"), 1, "only good copy");
    assert_eq!([master, shadow].map(|host| kept_copies(&cluster[host])), [0, 1]);
}

fn a_restore_outlasts_an_interruption_and_a_newer_copy_that_was_away(server: Server) {
    let stall = "restore) if [ -e stall ]; then \"$ours\" \"$@\"; rm stall; sleep 600; fi ;;";
    let mut cluster = Cluster::with_helper(3, server, stall);
    let master = cluster.set("URAFT_STARTUP_WAIT", 500).boot();
    let [restorer, away] = cluster.others(master)[..] else { unreachable!() };
    write(&cluster);
    let folders = |cluster: &Cluster| Mount::new(cluster).run(|root| fs::read_dir(root).unwrap().count());
    let backed_up = folders(&cluster);
    let (backup, _) = metadata::back_up(&cluster, master);
    for _ in 0..5 {
        write(&cluster);
    }
    let old = version(&cluster[master]);
    wait_until("replication", || version(&cluster[away]) >= old);
    let restore = format!("restore {} --accept-loss", backup.display());
    cluster.expect_no_failover(|cluster| {
        cluster[restorer].expect_ctl(
            &format!("restore {} --accept-loss", cluster[0].config_file().display()),
            1,
            "nothing was changed",
        );
        cluster[restorer].expect_ctl(&format!("restore {}", backup.display()), 1, "would be lost");
    });

    // The host is lost with the backup in place. The old master goes on, and the host becomes its shadow again.
    cluster[restorer].touch("stall");
    let mut interrupted = cluster[restorer].tool("leil-uraftctl", &restore).spawn().unwrap();
    wait_until("the backup to be in place", || !cluster[restorer].folder.join("stall").exists());
    cluster[restorer].power_off();
    await_exit(&mut interrupted);
    assert_eq!(cluster.await_master(), master);
    cluster[restorer].power_on();
    cluster.await_settled();
    assert!(version(&cluster[restorer]) >= old);

    cluster[away].power_off();
    cluster[restorer].expect_ctl(&restore, 0, "with the restored filesystem");
    assert_eq!(cluster.await_settled(), restorer);
    cluster[restorer].power_off();
    cluster[away].power_on();
    assert_eq!(cluster.await_other_master(restorer), master);
    cluster.await_settled();
    for host in [master, away] {
        assert_eq!(kept_copies(&cluster[host]), 1);
    }
    // A skip of ids that takes long goes on in the clients' sight.
    cluster[master].await_status("the end of the recovery", |status| status.recovery.is_none());
    assert_eq!(folders(&cluster), backed_up);
}

fn a_dead_cluster_is_restored(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    write(&cluster);
    let (backup, backed_up) = metadata::back_up(&cluster, master);
    write(&cluster);
    cluster[master].await_status("the last changes", |status| status.me().version > Some(backed_up));
    for host in &mut cluster.hosts {
        host.power_off();
    }
    for host in &mut cluster.hosts {
        fs::remove_dir_all(host.data("")).and_then(|()| fs::create_dir(host.data(""))).unwrap();
        fs::write(host.data("metadata.sfs"), "rubbish").unwrap();
        host.plug();
        host.start_daemon();
    }
    cluster[2].await_status("all", |status| status.members_in_reach() == 3);
    cluster[2].expect_ctl(&format!("restore {} --accept-loss", backup.display()), 0, "host2 is master");
    cluster.await_settled();
    assert!(cluster.hosts.iter().all(|host| version(host) >= backed_up));
}

fn clients_find_the_restored_files_on_every_node(server: Server) {
    let (cluster, master) = Cluster::running(server);
    let make = |name: &'static str| Mount::new(&cluster).run(move |root| fs::create_dir(root.join(name)).unwrap());
    make("before");
    let (backup, _) = metadata::back_up(&cluster, master);
    make("lost");
    cluster[master].expect_ctl(&format!("restore {} --accept-loss", backup.display()), 0, "is master");
    make("after");
    for _ in 0..3 {
        let master = cluster.await_settled();
        let found = Mount::new(&cluster).run(|root| ["before", "lost", "after"].map(|name| root.join(name).exists()));
        assert_eq!(found, [true, false, true]);
        cluster[master].signal_server(Signal::SIGKILL);
        cluster.await_other_master(master);
    }
}
