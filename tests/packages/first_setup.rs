//! A new cluster as docs/operations.md sets it up, and then its server in a group.

use crate::container::Layout;
use crate::rig::cluster::Cluster;
use crate::rig::runbook::{NAMES, Runbook};
use crate::rig::{metadata, pause, wait_for, wait_until};
use crate::site::Site;
use nix::sys::signal::{Signal, kill};
use std::fs;
use std::time::{Duration, Instant};

const GROUP: Layout = Layout { user: "mfs", settings: "etc/leil/second", data: "srv/second" };
/// Enough that the server's dump outlasts the turns that it gets.
const INODES: u32 = 2_000_000;
/// Several times both the `URAFT_HANG_TIMEOUT` and the timeout of systemd's that the test sets.
const DUMP_TIME: Duration = Duration::from_secs(25);

pub fn with_the_server_installed_later(cluster: Cluster) {
    let mut site = Site::new(cluster);
    site.boot();
    site.on_all("dpkg -i /ours.deb; test -d /etc/leil; ! id saunafs");
    let names: String =
        site.cluster.hosts.iter().zip(NAMES).map(|(host, name)| format!("{} {name}\n", host.ip)).collect();
    for node in &site.nodes {
        node.write("etc/hosts", &format!("127.0.0.1 localhost\n{names}"));
        node.chroot("apt-get install saunafs-master");
    }
    let mut page = Runbook::on_page("operations", "First set-up");
    // The test carries the files over, with their modes.
    site.nodes[0].sh(&format!("scp() {{ test $1 = -p; ls $2 $3 >/copied; }}\n{}", page.next()));
    for file in site.nodes[0].sh("cat /copied").lines() {
        site.nodes[0].copy_to(&site.nodes[1..], &file[1..]);
    }
    site.on_all(&page.next());
    site.on_all(&page.next());
    site.on_all("leil-uraftctl setup --new-filesystem --json | grep '\"changed\":false'");
    site.on_all("test $(stat -c %a:%U:%G /etc/saunafs/sfsmaster.cfg) = 640:root:saunafs");
    let master = site.step("a new cluster, with a key");
    for node in &site.nodes {
        assert_eq!([node.users_of("leil-uraft"), node.users_of("sfsmaster")], ["saunafs", "saunafs"]);
    }

    site.nodes[0].sh("cd /etc/leil; leil-uraftctl keygen new; mv new leil-uraft.key");
    site.on_all("cd /etc/leil; [ -O leil-uraft.key ] || rm leil-uraft.key");
    site.nodes[0].copy_to(&site.nodes[1..], "etc/leil/leil-uraft.key");
    site.on_all("systemctl reload leil-uraft");
    for node in &site.nodes {
        wait_until("the reload", || node.sh("journalctl -t leil-uraft").contains("reloaded the configuration"));
    }
    assert_eq!(site.step("a new key, which root has copied"), master);
    site.fail_over(master, "pkill -KILL -x sfsmaster");

    site.step("a setting can't get the daemon's user a file that is no key");
    site.nodes[0].sh("install -m 600 /etc/passwd /root/secret; mkdir /etc/leil/bad
         printf 'URAFT_NODE_ADDRESS = 127.0.0.1\\nURAFT_KEY_FILE = /root/secret\\n' >/etc/leil/bad/leil-uraft.cfg
         /usr/share/leil-uraft/launch.sh -g bad prepare; test -O /root/secret");

    site.nodes[0].sh("mkdir /etc/systemd/system/leil-uraft@own.service.d /etc/leil/own; useradd own
         printf '[Service]\\nUser=own\\n' >/etc/systemd/system/leil-uraft@own.service.d/user.conf
         printf 'URAFT_NODE_ADDRESS = 127.0.0.1:9500\\nURAFT_STATUS_PORT = 9500\\nURAFT_HELPER = none\\n' >/etc/leil/own/leil-uraft.cfg
         systemctl daemon-reload; systemctl start leil-uraft@own; systemctl reload leil-uraft@own");
    assert_eq!(site.nodes[0].users_of("leil-uraft"), "own\nsaunafs");
    site.nodes[0].sh("test $(stat -c %U /var/lib/leil-uraft-own) = own");
    println!("  a unit's own User=");

    site.nodes[0].sh(
        "mkdir /etc/leil/later /srv/later; useradd leil; install -o leil /dev/null /srv/later/metadata.leil
         echo URAFT_NODE_ADDRESS = 127.0.0.1 >/etc/leil/later/leil-uraft.cfg
         echo DATA_PATH = /srv/later >/etc/leil/later/leil-master.cfg
         /usr/share/leil-uraft/launch.sh -g later prepare; test $(stat -c %U /run/leil-uraft-later) = leil",
    );
    println!("  the owner of a metadata.leil in a folder of root's");

    run_a_command_in_a_group(&site);
}

fn run_a_command_in_a_group(site: &Site) {
    let mut page = Runbook::on_page("operations", "Other services");
    let (file, start) = (page.next(), page.next());
    for node in &site.nodes {
        node.write("etc/leil/jobs/leil-uraft.cfg", &file);
        node.write("etc/leil/jobs/command", "#!/bin/sh\nexec sleep 4321\n");
    }
    site.on_all(&format!("chmod +x /etc/leil/jobs/command; {start}"));
    let runs_on = || (0..3).filter(|&id| site.nodes[id].try_sh("pgrep -fx 'sleep 4321'").0 == 0).collect::<Vec<_>>();
    let old = wait_for("the command to run", || runs_on().pop());
    let findings = site.nodes[old].try_sh("leil-uraftctl -c /etc/leil/jobs/leil-uraft.cfg doctor").1;
    assert!(!findings.contains("give each group its own"), "{findings}");
    site.nodes[old].sh("systemctl stop leil-uraft-run@jobs leil-uraft@jobs; ! systemctl is-failed leil-uraft-run@jobs");
    wait_until("the command to move", || matches!(runs_on()[..], [new] if new != old));
    println!("  a group's command, under its unit");
}

pub fn in_a_group(cluster: Cluster) {
    metadata::install(&cluster, INODES);
    let mut site = Site { ctl: "leil-uraftctl -c /etc/leil/second/leil-uraft.cfg", ..Site::new(cluster) };
    for (node, host) in site.nodes.iter().zip(&mut site.cluster.hosts) {
        node.add_server(host, &GROUP);
        node.write_config(host.set("URAFT_HANG_TIMEOUT", 8000), "etc/leil/second/leil-uraft.cfg");
        node.write("etc/systemd/system.conf.d/short.conf", "[Manager]\nDefaultTimeoutStopSec=5\n");
    }
    site.boot();
    site.on_all("dpkg -i /ours.deb; systemctl enable --now leil-uraft@second");
    let old = site.step("the templates, with the user mfs");
    assert_eq!([site.nodes[old].users_of("leil-uraft"), site.nodes[old].users_of("sfsmaster")], ["mfs", "mfs"]);
    site.fail_over(old, "pkill -KILL -x sfsmaster");
    let master = site.step("stopping the master's leil-ha-master@");
    site.nodes[old].sh("grep leil-ha-master@second.service /proc/$(pgrep -o -x sfsmaster)/cgroup");
    let new = site.fail_over(master, "systemctl stop leil-ha-master@second");
    assert!(!site.nodes[master].has_server());
    site.nodes[master].sh("! systemctl is-active leil-uraft@second || exit; systemctl start leil-uraft@second");
    assert_eq!(site.step("a shutdown with a long dump"), new);
    let failover = site.status(new).unwrap().last_failover.unwrap();
    assert!(failover.loss_is_exact && failover.changes_lost == Some(0), "{}", failover.why);
    shut_down_slowly(&mut site, master);
    site.step("back");
}

fn shut_down_slowly(site: &mut Site, id: usize) {
    let (node, host) = (&mut site.nodes[id], &site.cluster[id]);
    let data = node.root.join(GROUP.data);
    let draft = data.join("metadata.sfs.tmp");
    let server = host.processes_named("sfsmaster")[0];
    let dumped_at = || fs::metadata(data.join("metadata.sfs")).unwrap().modified().unwrap();
    let before = dumped_at();
    // It stays stopped until it has its SIGTERM, so that the dump can't slip past.
    kill(server, Signal::SIGSTOP).unwrap();
    node.try_sh("systemctl poweroff");
    wait_until("the daemon to stop", || host.processes_named("leil-uraft").is_empty());
    let cpu_ticks = || {
        let stat = fs::read_to_string(format!("/proc/{server}/stat")).expect("the server is gone");
        stat.split(' ').skip(13).take(2).collect::<String>()
    };
    let started = Instant::now();
    while started.elapsed() < DUMP_TIME {
        // The shortest turn that shows as work.
        let ticks = cpu_ticks();
        kill(server, Signal::SIGCONT).unwrap();
        while cpu_ticks() == ticks {
            pause(1);
        }
        kill(server, Signal::SIGSTOP).unwrap();
        pause(2000);
    }
    assert!(draft.exists() && node.init_pid().is_some(), "the dump was not under way all the time");
    kill(server, Signal::SIGCONT).unwrap();
    node.await_exit();
    assert!(dumped_at() > before && !draft.exists() && !data.join("metadata.sfs.lock").exists(), "it was cut short");
    node.boot(host);
}
