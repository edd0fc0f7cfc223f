//! Each runbook of `docs/runbooks.md`, with a chunkserver and a client. What a step says in prose is done here.

use crate::rig::by_hand::version;
use crate::rig::chunkserver::{Chunkserver, QUICK_RECONNECTION};
use crate::rig::cluster::{Cluster, Server};
use crate::rig::history::await_history;
use crate::rig::mount::Mount;
use crate::rig::naming::named;
use crate::rig::runbook::{NAMES, Runbook};
use crate::rig::{lan, pause, run, sandbox, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::path::Path;
use std::process::Command;

crate::tests! {
    upgrade_the_servers: Real + "bash",
    replace_a_host_with_the_same_address: Real + "bash",
    replace_a_host_with_a_new_address: Real + "bash",
    replace_a_host_under_the_same_name: Real + "bash",
    rebuild_a_shadow: Real + "bash",
    replace_the_key: Real + "bash",
    change_the_floating_ip: Real + "bash",
    restore_a_backup_and_go_back: Real + "bash" + "SaunaFS",
    read_lost_changes: Real + "bash" + "nft",
}

const ASH: usize = 0;
const BIRCH: usize = 1;
const CEDAR: usize = 2;
const SPARE: usize = 3;

/// As the page has it, with one file, `first`.
fn site(server: Server, prepare: impl FnOnce(&mut Cluster)) -> (Cluster, Chunkserver, Mount) {
    let mut cluster = Cluster::new(4, server);
    for (host, name) in cluster.hosts.iter_mut().zip(NAMES.into_iter().chain([NAMES[CEDAR]])) {
        host.set("URAFT_NODE_NAME", name).listed.truncate(3);
    }
    prepare(cluster.set("URAFT_SESSION_REFRESH", 1));
    for host in &mut cluster.hosts[..SPARE] {
        host.boot();
    }
    assert_eq!(cluster.await_settled(), ASH);
    let chunkserver = Chunkserver::add(&cluster, QUICK_RECONNECTION);
    let mount = Mount::new(&cluster);
    write(&mount, "first");
    (cluster, chunkserver, mount)
}

/// A file that holds its name.
fn write(mount: &Mount, name: &'static str) {
    mount.run(move |root| fs::write(root.join(name), name).unwrap());
}

fn has(mount: &Mount, name: &'static str) -> bool {
    mount.run(move |root| fs::read_to_string(root.join(name)).is_ok_and(|text| text == name))
}

fn edit(file: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(from));
    fs::write(file, text.replace(from, to)).unwrap();
}

fn edit_servers(cluster: &Cluster, from: &str, to: &str) {
    for host in &cluster.hosts {
        edit(&host.folder.join(named("sfsmaster.cfg")), from, to);
    }
}

/// The proof that a node has been mended is that it can serve.
fn expect_to_serve(cluster: &Cluster, host: usize, mount: &Mount) {
    cluster[ASH].expect_ctl(&format!("switchover {}", cluster[host].ip), 0, "master");
    assert_eq!(cluster.await_master(), host);
    write(mount, "second");
    assert!(has(mount, "first") && has(mount, "second"));
}

/// There is only one release to be had, so each server restarts as the same.
fn upgrade_the_servers(server: Server) {
    let (mut cluster, _chunkserver, mount) = site(server, |_| {});
    let lock = mount.lock("locked").unwrap();
    let mut page = Runbook::open("Upgrade the servers");
    assert!(page.step(&mut cluster, BIRCH).starts_with("Master:         ash"));
    let daemons = |cluster: &Cluster| [ASH, BIRCH, CEDAR].map(|host| cluster[host].daemon_pid());
    let before = daemons(&cluster);
    page.step(&mut cluster, BIRCH);
    assert!(daemons(&cluster).iter().all(|daemon| !before.contains(daemon)));
    page.step(&mut cluster, BIRCH);
    assert_eq!(cluster.record().gains.len(), 2);
    assert_eq!(await_history(&cluster[ASH], 2)[1]["lost_changes"], 0);
    assert!(has(&mount, "first"));
    lock.release().unwrap();
    assert!(!Mount::new(&cluster).is_locked("locked"));
}

/// Leaves `new` as a package would, with no metadata.
fn lose_cedar(cluster: &mut Cluster, new: usize) {
    cluster[CEDAR].power_off();
    Runbook::open("Replace a dead host").step(cluster, ASH);
    for folder in ["data", "state"].map(|name| cluster[new].folder.join(name)) {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(folder).unwrap();
    }
    cluster[new].plug();
}

fn replace_a_host_with_the_same_address(server: Server) {
    let (mut cluster, _chunkserver, mount) = site(server, |_| {});
    lose_cedar(&mut cluster, CEDAR);
    Runbook::open("With the same address").step(&mut cluster, CEDAR);
    expect_to_serve(&cluster, CEDAR, &mount);
}

fn replace_a_host_with_a_new_address(server: Server) {
    let (mut cluster, _chunkserver, mount) = site(server, |_| {});
    lose_cedar(&mut cluster, SPARE);
    let mut page = Runbook::open("With a new address");
    page.step(&mut cluster, ASH);
    cluster[SPARE].listed[2] = cluster[SPARE].ip.to_string();
    page.step(&mut cluster, SPARE);
    let printed = page.step(&mut cluster, ASH);
    let listed = printed.lines().filter_map(|line| line.strip_prefix("URAFT_NODE_ADDRESS = "));
    for host in [ASH, BIRCH, SPARE] {
        cluster[host].listed = listed.clone().map(str::to_owned).collect();
        cluster[host].write_config();
    }
    page.step(&mut cluster, ASH);
    for host in [ASH, BIRCH, SPARE] {
        cluster[host].await_status("no warning", |status| status.warnings.is_empty());
    }
    expect_to_serve(&cluster, SPARE, &mount);
}

fn replace_a_host_under_the_same_name(server: Server) {
    let (mut cluster, _chunkserver, mount) = site(server, |cluster| {
        for host in &mut cluster.hosts {
            host.listed = NAMES.map(str::to_owned).to_vec();
            host.settings.remove("URAFT_NODE_NAME");
        }
        for (host, name) in cluster.hosts.iter().zip(NAMES) {
            sandbox::define_name(name, host.ip);
        }
    });
    lose_cedar(&mut cluster, SPARE);
    sandbox::define_name("cedar", cluster[SPARE].ip);
    Runbook::open("With a new address under the same name").step(&mut cluster, SPARE);
    expect_to_serve(&cluster, SPARE, &mount);
}

fn rebuild_a_shadow(server: Server) {
    let (mut cluster, _chunkserver, mount) = site(server, |_| {});
    cluster[BIRCH].power_off();
    fs::write(cluster[BIRCH].data("metadata.sfs"), "rubbish").unwrap();
    cluster[BIRCH].plug();
    cluster[BIRCH].start_daemon();
    cluster[BIRCH].await_status("the master", |status| status.holder.is_some());
    let mut page = Runbook::open("Rebuild a shadow");
    cluster.expect_no_failover(|cluster| _ = page.step(cluster, CEDAR));
    assert!(!Path::new(page.step(&mut cluster, BIRCH).trim()).exists());
    expect_to_serve(&cluster, BIRCH, &mount);
}

fn replace_the_key(server: Server) {
    let (mut cluster, _chunkserver, mount) = site(server, |cluster| {
        // `doctor` would find the port of a shadow closed while that is restarted.
        cluster.set("URAFT_SESSION_REFRESH", 0);
        let first = sandbox::folder().join("first.key");
        cluster[ASH].expect_ctl(&format!("keygen {}", first.display()), 0, "fingerprint");
        for host in &mut cluster.hosts {
            let file = host.folder.join("leil-uraft.key");
            fs::copy(&first, &file).unwrap();
            host.set("URAFT_KEY_FILE", file.display());
        }
    });
    let loaded = |cluster: &Cluster| [ASH, BIRCH, CEDAR].map(|host| cluster[host].status().unwrap().key_fingerprints);
    let old = loaded(&cluster)[ASH].clone().unwrap();
    let mut page = Runbook::open("Replace the key");
    cluster.expect_no_failover(|cluster| {
        for shown in ["has the keys with the fingerprints", "has the key with the fingerprint"] {
            let printed = page.step(cluster, ASH);
            assert!(printed.matches(shown).count() == 3 && !printed.contains("PROBLEM"), "{printed}");
        }
    });
    let [ash, birch, cedar] = loaded(&cluster).map(Option::unwrap);
    assert!(ash.len() == 1 && ash != old && ash == birch && ash == cedar);
    assert!(has(&mount, "first"));
}

fn change_the_floating_ip(server: Server) {
    let (mut cluster, chunkserver, mount) = site(server, |_| {});
    let (old, new) = (cluster.floating.to_string(), "192.0.2.101");
    let mut page = Runbook::open("Change the floating IP");
    drop(mount);
    page.step(&mut cluster, ASH);
    cluster.set("URAFT_FLOATING_IP", new).floating = new.parse().unwrap();
    edit_servers(&cluster, &old, new);
    edit(&chunkserver.folder.join("chunkserver.cfg"), &old, new);
    chunkserver.signal(Signal::SIGHUP);
    page.step(&mut cluster, ASH);
    let mount = Mount::new(&cluster);
    assert!(has(&mount, "first"));
    page.step(&mut cluster, BIRCH);
    cluster[ASH].expect_ctl("switchover", 0, "is master");
    write(&mount, "second");
    assert_eq!((cluster.record().gains, cluster.record().holding), (vec![ASH], vec![]), "the old address");
}

fn restore_a_backup_and_go_back(server: Server) {
    // With these, a chunk that no file uses is deleted within seconds.
    let (hasty, patient) = ("OPERATIONS_DELAY_INIT = 0", "OPERATIONS_DELAY_INIT = 2592000");
    assert!(include_str!("../../../docs/runbooks.md").contains(patient));
    let (mut cluster, chunkserver, mount) = site(server, |cluster| {
        edit_servers(cluster, "PERSONALITY", &format!("{hasty}\nCHUNKS_LOOP_MIN_TIME = 1\nPERSONALITY"));
    });
    let chunks = || run(Command::new("find").arg(&chunkserver.folder).args(["-name", "chunk_*.dat"])).lines().count();
    let empty = |mount: &Mount| mount.run(|root| fs::write(root.join("first"), "").unwrap());
    Runbook::open("Take one").step(&mut cluster, ASH);
    write(&mount, "second");
    drop(mount);

    let mut page = Runbook::open("Restore it");
    edit_servers(&cluster, hasty, patient);
    assert!(page.step_with_status(&mut cluster, BIRCH, 1).contains("would be lost"));
    page.step(&mut cluster, BIRCH);
    let mount = Mount::new(&cluster);
    assert!(has(&mount, "first") && !has(&mount, "second"));
    empty(&mount);
    drop(mount);
    // Longer than the hasty setting takes to delete a chunk.
    pause(8000);
    assert_eq!(chunks(), 2);

    Runbook::open("Go back").step(&mut cluster, ASH);
    let mount = Mount::new(&cluster);
    assert!(has(&mount, "first") && has(&mount, "second"));
    empty(&mount);
    edit_servers(&cluster, patient, hasty);
    page.step(&mut cluster, ASH);
    wait_until("the unused chunk to go", || chunks() == 1);
}

fn read_lost_changes(server: Server) {
    let (mut cluster, _chunkserver, mount) =
        site(server, |cluster| _ = cluster.set("URAFT_MAX_LAG", 600_000).set("URAFT_SESSION_REFRESH", 0));
    mount.run(|root| fs::create_dir(root.join("folder")).unwrap());
    let made = version(&cluster[ASH]);
    wait_until("replication", || [BIRCH, CEDAR].iter().all(|&host| version(&cluster[host]) >= made));
    lan::drop_matching(&["tcp sport 9419".to_owned()]);
    write(&mount, "folder/report");
    mount.run(|root| fs::rename(root.join("folder/report"), root.join("final")).unwrap());
    mount.run(|root| fs::remove_file(root.join("final")).unwrap());
    drop(mount);
    cluster[ASH].power_off();
    lan::drop_matching(&[]);
    let new = cluster.await_other_master(ASH);
    cluster[ASH].power_on();
    cluster[new].await_ctl("history", 0, "saved on");

    let mut page = Runbook::open("Read lost changes");
    assert!(page.step(&mut cluster, new).contains("saved on ash in "));
    let lost = page.step(&mut cluster, ASH);
    let folder = lost.split_once("|CREATE(").unwrap().1.split_once(",report,f,").unwrap().0;
    for operation in ["|WRITE(", "|LENGTH(", &format!("|MOVE({folder},report,1,final)"), "|UNLINK(1,final)"] {
        assert!(lost.contains(operation), "no {operation}");
    }
    let find = page.next().replace("-inum 2", &format!("-inum {folder}"));
    let found = Mount::new(&cluster)
        .run(move |root| run(Command::new("sh").arg("-c").arg(find.replace("/mnt/saunafs", root.to_str().unwrap()))));
    assert!(found.ends_with("/folder\n"), "{found}");
}
