//! The init script, a container of one service, and a root with nothing else in it.

use crate::container::{Container, shell};
use crate::rig::cluster::Cluster;
use crate::rig::{program, wait_until};

fn installed(cluster: &mut Cluster) -> Container {
    let node = Container::new(&cluster[0]);
    node.chroot("dpkg -i /ours.deb");
    node
}

pub fn init_script(mut cluster: Cluster) {
    let mut node = installed(&mut cluster);
    node.start(&cluster[0], &["--as-pid2", "sleep", "600"]);
    let expect = |action: &str, status: i32| {
        let (actual, printed) = node.try_sh(&format!("/etc/init.d/{action} </dev/null"));
        assert_eq!(actual, status, "{action}: {printed}");
    };
    expect("leil-uraft start", 0);
    expect("leil-uraft status", 3);
    node.write("etc/default/saunafs-uraft", "SAUNAFSURAFT_ENABLE=true\n");
    expect("leil-uraft start", 6);
    node.configure(&mut cluster[0]);
    for (action, status) in
        [("leil-uraft reload", 7), ("leil-uraft what", 2), ("saunafs-uraft start", 0), ("leil-uraft start", 0)]
    {
        expect(action, status);
    }
    cluster.await_master();
    node.sh("test $(pgrep -c -x -u saunafs leil-uraft) = 1");
    assert_eq!(node.users_of("sfsmaster"), "saunafs");
    for action in ["status", "reload", "restart", "try-restart"] {
        expect(&format!("leil-uraft {action}"), 0);
        cluster.await_master();
    }
    node.sh("pkill -KILL -x leil-uraft");
    cluster.await_no_holder();
    expect("leil-uraft status", 1);
    expect("leil-uraft start", 0);
    cluster.await_master();
    for (action, status) in [("leil-uraft stop", 0), ("leil-uraft status", 3), ("leil-uraft stop", 0)] {
        expect(action, status);
    }
    cluster.await_no_holder();
    assert!(!node.has_server());
    node.sh("useradd leil; chown -R leil: /var/lib/saunafs; chown root /var/lib/saunafs; chmod 775 /var/lib/saunafs");
    expect("leil-uraft start", 0);
    cluster.await_master();
    assert_eq!([node.users_of("leil-uraft"), node.users_of("sfsmaster")], ["leil", "leil"]);
}

/// As the container's first process, with no syslog.
pub fn only_service(mut cluster: Cluster) {
    let mut node = installed(&mut cluster);
    node.configure(&mut cluster[0]);
    node.start(&cluster[0], &["sh", "-c", "leil-uraft-helper start-saunafs-ha-master && exec leil-uraft"]);
    cluster.await_master();
    node.sh("pkill -KILL -x sfsmaster");
    wait_until("a new master", || cluster.record().gains.len() == 2 && cluster.master().is_some());
    cluster[0].await_log("the master's server died");
    wait_until("orphans to be reaped", || node.try_sh("pgrep -r Z .").0 == 1);
    shell(&format!("kill {}", node.init_pid().unwrap()));
    assert_eq!(node.await_exit(), 0);
    cluster.await_no_holder();
}

pub fn empty_root(mut cluster: Cluster) {
    let root = cluster[0].folder.join("empty");
    shell(&format!("mkdir {0}; cp {1} {0}", root.display(), program("leil-uraft").display()));
    let mut leads_at = |address: &str| {
        let mut command = cluster[0].command("chroot");
        command.arg(&root).args(["/leil-uraft", "--URAFT_HELPER=none", address]);
        cluster[0].spawn_daemon(command);
        wait_until("a leader", || cluster[0].status_port().contains("president=1"));
        assert!(cluster[0].end_daemon(nix::sys::signal::Signal::SIGTERM).success());
    };
    leads_at("192.0.2.1");
    // The static program must ignore nsswitch.conf: this one would end the lookup before the hosts file.
    shell(&format!(
        "cd {}; mkdir etc; echo '192.0.2.1 node.test' >etc/hosts
         echo 'hosts: myhostname resolve [!UNAVAIL=return] sss [UNAVAIL=return] files dns' >etc/nsswitch.conf",
        root.display()
    ));
    leads_at("node.test");
}
