//! What an operator is told of a recovery: beforehand if it could not work, and afterwards what it has done.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::filesystem::Filesystem;
use crate::rig::history::history;
use crate::rig::host::Host;
use crate::rig::mount::Mount;
use crate::rig::{program, wait_for, wait_until};
use leil_uraft::helper::protocol::admin::{Admin, frame};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

crate::tests! {
    doctor_reads_the_exports_as_the_server_does: Real,
    exports_that_refuse_are_told_beforehand_and_stop_no_failover: Real + "nft" + "/dev/fuse",
    a_node_that_cannot_hold_clients_is_named_and_may_lead: Real + "nft",
    files_that_the_new_master_mends_are_in_the_log_and_the_history: Real + "nft" + "/dev/fuse",
    files_that_the_old_master_mends_are_in_the_log_and_the_history: Real + "nft" + "/dev/fuse",
    the_log_names_five_thousand_mended_files_and_says_that_there_are_more: StandIn,
    more_lost_sessions_than_were_skipped_are_told: Real + "nft",
    more_lost_inodes_than_were_skipped_are_told: Real + "nft" + "/dev/fuse",
}

const LINE: &str = "127.0.0.1 / rw,maproot=0";
const CLIENTS_ONLY: &str = "192.0.2.0/24 / rw,alldirs,maproot=0";
const TOO_FEW: &str = "too few ids were skipped";
const MENDED_FILES: usize = 30;

fn set_exports(host: &Host, lines: &str) {
    fs::write(host.folder.join("exports.cfg"), format!("{lines}\n")).unwrap();
    host.signal_server(Signal::SIGHUP);
}

/// Opens a session from the host itself, as a mount of release 4.0.0 would.
fn admits_root(host: &Host) -> bool {
    const MAGIC: &[u8] = b"DjI1GAQDULI5d2YjA26ypc3ovkhjvhciTQVx3CS4nYgtBoUcsljiVpsErJENHaw0";
    let (_, reply) = host.net.inside(|| {
        let mut master = Admin::connect(([127, 0, 0, 1], 9421).into(), Duration::from_secs(30)).unwrap();
        let root = b"\0\0\0\x02/\0";
        master.0.write_all(&frame(400, &[MAGIC, &[2, 0, 4, 0, 0], root, root])).unwrap();
        master.read_frame().unwrap()
    });
    // After the release and the session come the flags, of which the lowest is for read-only, and root's user.
    reply.get(8..13).is_some_and(|rights| rights[0] & 1 == 0 && rights[1..] == [0; 4])
}

fn doctor_reads_the_exports_as_the_server_does(server: Server) {
    let mut cluster = Cluster::new(1, server);
    cluster.boot();
    let host = &cluster[0];
    for (exports, is_admitted) in [
        ("* / rw,alldirs,maproot=0\n* . rw", true),
        ("  127.0.0.0/8\t/  readwrite,maproot=root:root ", true),
        ("127.0.0.9/255.255.255.0 / rw,mapall=0:0,minversion=3.12", true),
        ("126.0.0.0-127.0.0.1 / rw,maproot=0,mapall=999:999", true),
        ("* / ro,allcanchangequota\n127.0.0.1 / rw,maproot=0", true),
        ("* / rw,maproot=0\n127.0.0.1 / ro", true),
        ("127.0.0.1 / rw,maproot=0\n* / ro,allcanchangequota", false),
        ("* / ro,maproot=0\n* / rw", false),
        ("#* / rw,maproot=0\n127.0.0.2/31 / rw,maproot=0", false),
        ("* / maproot=0", false),
        ("* / rw,maproot=0,password=x", false),
        ("* / rw,maproot=0,minversion=4.1", false),
        ("* /sub rw,alldirs,maproot=0\n* . rw", false),
    ] {
        // The opposite comes first, so that the server's answer shows that it has reloaded.
        for (lines, wanted) in [(if is_admitted { CLIENTS_ONLY } else { LINE }, !is_admitted), (exports, is_admitted)] {
            set_exports(host, lines);
            wait_until(&format!("the server's verdict on {lines:?}"), || admits_root(host) == wanted);
        }
        let verdict = if is_admitted { "admits the recovery" } else { "the server's exports do not admit" };
        let found = host.ctl("doctor").1;
        assert!(found.lines().any(|line| line.contains("exports.cfg") && line.contains(verdict)), "{exports}\n{found}");
    }
}

#[track_caller]
fn await_check(host: &Host, status: i32, texts: &[&str]) {
    wait_until(&format!("check to exit with {status} and say {texts:?}"), || {
        let (actual, line) = host.ctl("check");
        actual == status && texts.iter().all(|text| line.contains(text))
    });
}

/// In batches, since each call to the mount has only the rig's patience.
fn make_files(mount: &Mount, prefix: &'static str, count: usize) -> Vec<u64> {
    const BATCH: usize = 500;
    let make_batch = |first: usize| {
        mount.run(move |root| {
            let make = |number| File::create(root.join(format!("{prefix}{number}"))).unwrap().metadata().unwrap().ino();
            Vec::from_iter((first..count).take(BATCH).map(make))
        })
    };
    (0..count).step_by(BATCH).flat_map(make_batch).collect()
}

fn exports_that_refuse_are_told_beforehand_and_stop_no_failover(_: Server) {
    let mut filesystem = Filesystem::new("");
    let [mount] = filesystem.mounts();
    let shadows = filesystem.cluster.others(filesystem.master);
    for &shadow in &shadows {
        set_exports(&filesystem.cluster[shadow], CLIENTS_ONLY);
    }
    let warning = |host| format!("(host{host}): the server's exports do not admit the recovery after a failover");
    for host in &filesystem.cluster.hosts {
        await_check(host, 1, &[&warning(shadows[0]), &warning(shadows[1]), LINE, "with 2 nodes ready"]);
        host.expect_ctl("doctor", 0, &warning(shadows[0]));
    }

    filesystem.hold_up_replication();
    make_files(&mount, "lost", 3);
    let old = filesystem.lose_master();
    make_files(&mount, "new", 1);
    filesystem.bring_back(old);
    let master = &filesystem.cluster[filesystem.master];
    await_check(master, 1, &["the recovery after the failover has failed", &warning(master.id), LINE]);

    for host in &filesystem.cluster.hosts {
        set_exports(host, &format!("{CLIENTS_ONLY}\n{LINE}"));
    }
    for host in &filesystem.cluster.hosts {
        await_check(host, 0, &["URAFT OK"]);
    }
    assert!(make_files(&mount, "later", 1)[0] > 10_000, "no inode number was skipped");
    wait_until("a warning", || master.ctl("history").1.contains("WARNING: clients worked before the ids were skipped"));
}

fn a_node_that_cannot_hold_clients_is_named_and_may_lead(server: Server) {
    let (mut cluster, master) = Cluster::running(server);
    let shadow = cluster.others(master)[0];
    let host = &mut cluster[shadow];
    host.end_daemon(Signal::SIGTERM);
    assert!(host.ctl("doctor").1.contains("ok       clients can be held"));
    // With the name of its table taken, the kernel refuses the hold, as one without owned tables does.
    let mut daemon = host.command("sh");
    daemon.args(["-c", r#"nft add table inet leil-uraft-$$ && exec "$0" -c "$1""#]);
    daemon.arg(program("leil-uraft")).arg(host.config_file());
    host.spawn_daemon(daemon);
    cluster.await_settled();
    let warning = format!("(host{shadow}): the daemon cannot hold clients");
    for host in &cluster.hosts {
        await_check(host, 1, &[&warning, "with 2 nodes ready"]);
        host.expect_ctl("doctor", 0, &warning);
    }
    cluster[master].expect_ctl(&format!("switchover {shadow}"), 0, "is master");
    assert_eq!(cluster.await_settled(), shadow);
}

/// `case` is what each node's helper does for `recover`.
fn filesystem_with(case: &str) -> Filesystem {
    let mut cluster = Cluster::with_helper(3, Server::Real, &format!("recover) {case} ;;"));
    cluster.set("URAFT_MAX_LAG", 600_000).set("URAFT_SESSION_REFRESH", 0);
    let master = cluster.boot();
    Filesystem { chunkservers: Vec::new(), cluster, master }
}

/// The last failover, once every node has it with `wanted`. A node must still have it when it starts alone.
fn await_everywhere(cluster: &mut Cluster, wanted: impl Fn(&Value) -> bool, text: &str) -> Value {
    let last = |host: &Host| wait_for("the history to tell it", || history(host).pop().filter(&wanted));
    for host in &cluster.hosts {
        last(host);
        host.expect_ctl("history", 0, text);
    }
    let change = last(&cluster[0]);
    let master = cluster.await_master();
    for id in cluster.others(master).into_iter().chain([master]) {
        cluster[id].end_daemon(Signal::SIGTERM);
    }
    for host in &mut cluster.hosts {
        host.start_daemon();
        assert!(history(host).iter().any(&wanted));
        host.end_daemon(Signal::SIGTERM);
    }
    change
}

fn files_that_the_new_master_mends_are_in_the_log_and_the_history(_: Server) {
    let mut filesystem = Filesystem::new("");
    let (inodes, old) = overwrite_in_a_lost_window(&mut filesystem);
    let new = filesystem.master;
    filesystem.cluster[new].await_log(&format!("mended {MENDED_FILES} files"));
    filesystem.bring_back(old);
    expect_mended(&mut filesystem.cluster, new, &inodes);
}

fn files_that_the_old_master_mends_are_in_the_log_and_the_history(_: Server) {
    let mut filesystem = filesystem_with("exit 2");
    let (inodes, old) = overwrite_in_a_lost_window(&mut filesystem);
    filesystem.chunkservers[0].await_listed(&filesystem.cluster);
    filesystem.bring_back(old);
    expect_mended(&mut filesystem.cluster, old, &inodes);
}

/// Returns the files' inodes and the host that is lost.
fn overwrite_in_a_lost_window(filesystem: &mut Filesystem) -> (Vec<u64>, usize) {
    filesystem.add_chunkserver();
    let [mount] = filesystem.mounts();
    let inodes = make_files(&mount, "file", MENDED_FILES);
    let write_all = || {
        mount.run(|root| {
            for number in 0..MENDED_FILES {
                let mut file = File::options().write(true).open(root.join(format!("file{number}"))).unwrap();
                file.write_all(b"data").and_then(|()| file.sync_all()).unwrap();
            }
        })
    };
    write_all();
    filesystem.switch_over_to(filesystem.a_shadow());
    filesystem.hold_up_replication();
    write_all();
    (inodes, filesystem.lose_master())
}

fn expect_mended(cluster: &mut Cluster, by: usize, inodes: &[u64]) {
    let text = format!("  mended {MENDED_FILES} files, listed on host{by} in /");
    let change = await_everywhere(cluster, |change| change["mended"][0]["files"] == MENDED_FILES, &text);
    assert_eq!((&change["mended"][0]["node"], &change["warning"]), (&json!(format!("host{by}")), &Value::Null));
    let list = fs::read_to_string(change["mended"][0]["list"].as_str().unwrap()).unwrap();
    let log = cluster[by].log();
    let logged = log.lines().filter_map(|line| Some(line.split_once(": mended inode ")?.1));
    for files in [Vec::from_iter(list.lines()), logged.collect()] {
        let mut named =
            Vec::from_iter(files.iter().map(|file| file.split(' ').next().unwrap().parse::<u64>().unwrap()));
        named.sort_unstable();
        assert_eq!(named, inodes);
    }
    assert!(!log.contains(TOO_FEW));
}

fn the_log_names_five_thousand_mended_files_and_says_that_there_are_more(server: Server) {
    // In two halves, since the log drops what its pipe cannot hold.
    let verb = "recover) seq -f 'mended inode %g' 2500; until grep -q 'mended inode 2500$' log; do sleep 0.1; done
seq -f 'mended inode %g' 2501 5100; echo mended 5100 /list; exit 0 ;;";
    let mut cluster = Cluster::with_helper(1, server, verb);
    cluster.boot();
    cluster[0].await_log("mended 5100 files, as listed in /list");
    let log = cluster[0].log();
    assert_eq!(["mended inode ", "only their list names the rest"].map(|text| log.matches(text).count()), [5000, 1]);
}

fn more_lost_sessions_than_were_skipped_are_told(_: Server) {
    let filesystem = Filesystem::new("");
    filesystem.hold_up_replication();
    assert!((0..300).all(|_| admits_root(&filesystem.cluster[filesystem.master])));
    expect_too_few(filesystem, "sessions", 300);
}

fn more_lost_inodes_than_were_skipped_are_told(_: Server) {
    // The new master is told of no lost change, as if all had been made since the last heartbeat.
    let filesystem = filesystem_with(r#"[ "$3" = - ] || set -- recover "$2" 0 "$4" "$5" "$6" "$7""#);
    let mount = Mount::new(&filesystem.cluster);
    filesystem.hold_up_replication();
    make_files(&mount, "lost", 11_001);
    expect_too_few(filesystem, "inodes", 11_001);
}

fn expect_too_few(mut filesystem: Filesystem, kind: &str, used: u64) {
    let old = filesystem.lose_master();
    filesystem.bring_back(old);
    let cluster = &mut filesystem.cluster;
    let change = await_everywhere(cluster, |change| change["warning"].is_string(), &format!("  WARNING: {TOO_FEW}"));
    assert_eq!(change["used_ids"][kind], used);
    assert!(change["skipped_ids"][kind].as_u64().unwrap() < used);
    for host in &cluster.hosts {
        assert_eq!(host.log().matches("remount the clients that were connected").count(), 1);
    }
}
