//! Keys, damaged files, full disks, floods and privileges.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::{pause, proc_status, sandbox, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;

crate::tests! {
    a_key_is_introduced_and_rotated_with_no_failover: StandIn,
    a_wrong_key_and_another_list_are_named: StandIn,
    a_damaged_state_file_is_kept_aside: StandIn,
    full_disks_do_not_stop_an_election: StandIn,
    floods_cost_neither_the_lease_nor_memory: StandIn,
    children_inherit_no_protection_or_descriptor: StandIn,
}

fn a_key_is_introduced_and_rotated_with_no_failover(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let follower = cluster.others(master)[0];
    cluster.expect_no_failover(|cluster| {
        for digit in ['1', '2'] {
            for host in &mut cluster.hosts {
                host.use_key(digit);
                host.reload();
                if host.id == 0 {
                    host.await_status("a warning", |status| {
                        status.warnings.iter().any(|text| text.contains("lacks the new key"))
                    });
                }
                // Longer than a lease.
                pause(1300);
            }
        }
        let warning = "remove the first line";
        assert!(!cluster[master].ctl("doctor").1.contains(warning));
        let both = ["2", "3"].map(|digit| digit.repeat(64)).join("\n");
        fs::write(cluster[master].folder.join("key"), both).unwrap();
        cluster[master].await_ctl("doctor", 1, "is not what its daemon has loaded");
        cluster[master].reload();
        let printed = cluster[master].ctl("doctor").1;
        assert!(printed.contains(warning) && !printed.contains("daemon has loaded"), "{printed}");
        cluster[follower].settings.remove("URAFT_KEY_FILE");
        cluster[follower].restart_daemon();
        cluster[master].await_log("has no key");
        assert_eq!(cluster[follower].await_status("a start", |_| true).leader, None);
    });
}

fn a_wrong_key_and_another_list_are_named(server: Server) {
    let mut cluster = Cluster::new(5, server);
    for host in &mut cluster.hosts {
        host.use_key(if host.id == 4 { 'f' } else { '1' });
    }
    cluster[3].listed.swap(0, 1);
    cluster.start();
    cluster[0].await_log("192.0.2.5:9427 has the wrong key");
    cluster[0].await_log("node 3 (host3) has another member list");
    cluster[0].await_reason("node 4 has another key or member list");
    wait_until("a warning", || cluster[0].ctl("status").1.contains("Warning: node 4 (192.0.2.5) has the wrong key"));
    let fingerprint = |text: String| text.split_once("with the fingerprint ").unwrap().1[..8].to_owned();
    cluster.hosts.iter().for_each(|host| host.await_log("with the fingerprint "));
    let logged = [0, 1, 4].map(|host| fingerprint(cluster[host].log()));
    assert!(logged[0] == logged[1] && logged[0] != logged[2], "{logged:?}");
    assert_eq!(fingerprint(cluster[0].await_ctl("doctor", 1, "unreachable: it has another key")), logged[0]);
    let key = cluster[4].folder.join("key");
    fs::remove_file(&key).unwrap();
    let made = cluster[4].expect_ctl(&format!("keygen {}", key.display()), 0, "fingerprint is ");
    cluster[4].expect_ctl(&format!("keygen {}", key.display()), 1, "is left as it is");
    cluster[4].reload();
    let reloaded = fingerprint(cluster[4].log().rsplit_once("reloading on SIGHUP").unwrap().1.to_owned());
    assert!(made.contains(&reloaded) && !cluster[4].read("key").contains(&reloaded), "{made}");
    cluster[4].end_daemon(Signal::SIGTERM);
    fs::set_permissions(cluster[4].folder.join("key"), fs::Permissions::from_mode(0o644)).unwrap();
    let refused = cluster[4].tool("leil-uraft", "").output().unwrap();
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("other users can read"));
}

fn a_damaged_state_file_is_kept_aside(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let follower = cluster.others(master)[0];
    cluster.expect_no_failover(|cluster| {
        let host = &mut cluster[follower];
        host.end_daemon(Signal::SIGTERM);
        let damaged = host.read("state/state").replace("\"floor\":", "\"floor\":9");
        fs::write(host.folder.join("state/state"), &damaged).unwrap();
        fs::write(host.folder.join("run/runtime"), [0xff; 40]).unwrap();
        host.start_daemon();
        host.await_log("state/state:2: the contents don't match their checksum");
        let mut files = fs::read_dir(host.folder.join("state")).unwrap();
        assert!(files.any(|file| fs::read_to_string(file.unwrap().path()).is_ok_and(|text| text == damaged)));
        cluster.await_settled();
    });
}

fn full_disks_do_not_stop_an_election(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for folder in cluster.hosts.iter().flat_map(|host| ["state", "run"].map(|name| host.folder.join(name))) {
        sandbox::mount_tmpfs(&folder, "size=4k");
        fs::write(folder.join("filler"), [0; 4096]).unwrap();
    }
    let old = cluster.boot();
    cluster[old].signal_server(Signal::SIGKILL);
    cluster.await_other_master(old);
    cluster[old].await_log("No space left on device (os error 28); elections go on");
}

fn floods_cost_neither_the_lease_nor_memory(server: Server) {
    let mut cluster = Cluster::new(3, server);
    let master = cluster.set("URAFT_HTTP_ADDRESS", "0.0.0.0:9429").boot();
    let target = cluster[master].ip;
    let pid = cluster[master].daemon_pid();
    let absent = cluster.others(master)[0];
    cluster[absent].end_daemon(Signal::SIGTERM);
    let kibibytes = || proc_status(pid, "RssAnon").trim_end_matches(" kB").parse::<u64>().unwrap();
    let before = kibibytes();
    cluster.expect_no_failover(|cluster| {
        let member = cluster[absent].net.inside(|| UdpSocket::bind("0.0.0.0:9427").unwrap());
        let stranger = UdpSocket::bind("0.0.0.0:0").unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..200_000 {
            let mut junk = vec![0; rng.usize(41..300)];
            rng.fill(&mut junk);
            for (byte, magic) in junk[..if round % 2 == 0 { 6 } else { 0 }].iter_mut().zip(b"LURF\x01\x00") {
                *byte = *magic;
            }
            let _ = [&member, &stranger][round % 3 % 2].send_to(&junk, (target, 9427));
        }
        for port in [9428, 9429] {
            let idle: Vec<_> = (0..640).map(|_| TcpStream::connect((target, port)).unwrap()).collect();
            assert!(cluster[master].status_port().contains("president=1"));
            assert!(cluster[master].exchange(9429, "GET /leader HTTP/1.0\r\n\r\n").contains("200 OK"));
            assert!(fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() < 160);
            drop(idle);
        }
    });
    // Without bounds, the junk alone would take 30 MiB.
    assert!(kibibytes() < before + 2048);
    assert!(cluster[master].log().lines().count() < 60);
}

fn children_inherit_no_protection_or_descriptor(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster[0].use_helper("promote) cat /proc/self/stat /proc/self/oom_score_adj >scheduling; cat /proc/self/status >status; ls /proc/self/fd >open ;;");
    cluster[0].start_daemon();
    cluster.await_master();
    let scheduling = |stat: &str| {
        // Niceness, real-time priority and policy, in proc_pid_stat(5).
        let fields: Vec<_> = stat.split_whitespace().collect();
        [18, 39, 40, 52].map(|field| fields[field].parse::<i32>().unwrap())
    };
    let of = |pid: &str| {
        scheduling(
            &["stat", "oom_score_adj"].map(|file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap()).concat(),
        )
    };
    let child = scheduling(&cluster[0].read("scheduling"));
    let own = of("self");
    assert!(child.iter().zip(own).all(|(&child, own)| child == 0 || child == own), "{child:?}");
    let [_, priority, ..] = of(&cluster[0].daemon_pid().to_string());
    assert!(priority > 0 || cluster[0].log().contains("not permitted to have real-time priority"));
    let status = cluster[0].read("status");
    assert!(status.contains("SigBlk:\t0000000000000000") && status.contains("VmLck:\t       0 kB"), "{status}");
    assert_eq!(cluster[0].read("open"), "0\n1\n2\n3\n");
    let server = cluster[0].server_pid().unwrap();
    cluster[0].end_daemon(Signal::SIGKILL);
    wait_until("the guard to exit", || cluster[0].net.processes() == [server.as_raw()]);
}
