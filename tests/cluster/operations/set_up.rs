//! `init` and `setup`, and the recipe for containers, as docs/operations.md has them.

use crate::rig::by_hand::try_helper;
use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::lan::Namespace;
use crate::rig::runbook::{NAMES, Runbook};
use crate::rig::system::System;
use crate::rig::{metadata, poll, run, sandbox};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

crate::tests! {
    two_commands_set_up_a_cluster_that_runs_in_containers: Real + "nft" + "unshare" + "setpriv" + "SaunaFS 5",
    setup_mends_an_existing_server_and_leaves_the_rest: Real,
    init_refuses_what_would_not_work_and_overwrites_nothing: StandIn,
    the_servers_unit_passes_on_an_elector_that_lacks_its_address: StandIn,
    doctor_notices_groups_whose_ports_collide: StandIn + "root" + "unshare",
}

const CEDAR: usize = 2;
/// What Docker grants unasked.
const DOCKERS_CAPABILITIES: &str = "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,\
                                    +net_bind_service,+sys_chroot,+mknod,+audit_write,+setfcap";

fn two_commands_set_up_a_cluster_that_runs_in_containers(server: Server) {
    let mut cluster = Cluster::new(3, server);
    for (host, name) in cluster.hosts.iter().zip(NAMES) {
        sandbox::define_name(name, host.ip);
    }
    let systems: Vec<_> = cluster.hosts.iter().map(|host| System::new(host, "system")).collect();
    for system in &systems[..CEDAR] {
        system.add_server_package();
    }
    let mut page = Runbook::on_page("operations", "First set-up");
    let init = page.next().replace("ash birch cedar", "ash birch --elector cedar");
    let [birch, cedar] = [1, 2].map(|id| systems[id].root.display());
    let scp = format!("birch={birch} cedar={cedar}; scp() {{ cp -p $2 $3 $(eval echo \\$${{4%:*}})${{4#*:}}; }}");
    systems[0].sh(&cluster[0], &format!("{scp}\n{init}"));
    assert!(systems[0].sh(&cluster[0], &format!("{scp}\n{init}")).contains("already"));
    let setup = format!("systemctl() {{ :; }}\n{}", page.next());
    for (system, host) in systems.iter().zip(&cluster.hosts) {
        let expected = if host.id == CEDAR { ["nothing to set up"; 2] } else { ["Done.", "right already"] };
        for text in expected {
            let printed = system.sh(host, &setup);
            assert!(printed.contains(text), "{printed}");
        }
        // The recipe's setting, and timeouts that a busy test machine doesn't run into.
        let more = "URAFT_LISTEN_ADDRESS = 0.0.0.0\\nELECTION_TIMEOUT_MIN = 1500\\nELECTION_TIMEOUT_MAX = 1700\\n";
        system.sh(host, &format!("printf '{more}' >>/etc/leil/leil-uraft.cfg"));
    }
    let secret = systems[0].root.join("etc/saunafs/sfsmaster.cfg");
    assert_eq!(fs::read(&secret).unwrap(), fs::read(systems[1].root.join("etc/saunafs/sfsmaster.cfg")).unwrap());
    assert_eq!(
        fs::metadata(&secret).map(|file| (file.mode() & 0o777, file.gid())).unwrap(),
        (0o640, System::SERVERS_ID)
    );
    // As after a copy from another node.
    std::os::unix::fs::chown(&secret, None, Some(0)).unwrap();
    assert!(systems[0].sh(&cluster[0], "leil-uraftctl doctor || true").contains("the server's user cannot read"));
    systems[0].sh(&cluster[0], "leil-uraftctl setup");
    assert_eq!(fs::metadata(&secret).unwrap().gid(), System::SERVERS_ID);

    let mut recipe = Runbook::on_page("operations", "Containers");
    let [entry_point, metadata_node, elector] = [(); 3].map(|()| recipe.next());
    let inside = publish_port(&cluster[CEDAR]);
    // Only so that the rig expects no server there.
    cluster[CEDAR].set("URAFT_ELECTOR_MODE", 1);
    let start = |cluster: &mut Cluster, id: usize| {
        let (line, network) = if id == CEDAR { (&elector, Some(&inside)) } else { (&metadata_node, None) };
        docker_run(&mut cluster[id], &systems[id], line, &entry_point, network);
    };
    (0..3).for_each(|id| start(&mut cluster, id));
    let old = cluster.await_settled();
    let checks = page.next();
    let check = || systems[old].command(&cluster[old], &cluster[old].net, &checks).output().unwrap();
    poll("the last step to find no problem", 200, || {
        let output = check();
        if output.status.success() { Ok(()) } else { Err(format!("{output:?}")) }
    });
    assert!(systems[old].sh(&cluster[old], "leil-uraftctl members").contains("= cedar elector  # id 2"));

    docker_stop(&mut cluster[old]);
    // That takes the vote of the elector behind its published port.
    let new = cluster.await_other_master(old);
    start(&mut cluster, old);
    assert_eq!(cluster.await_settled(), new);
    let version = cluster.master_version();
    for id in [old, new, CEDAR] {
        docker_stop(&mut cluster[id]);
    }
    cluster.await_no_holder();
    assert!(!systems[old].root.join("var/lib/saunafs/metadata.sfs.lock").exists(), "a shadow's dump was cut short");
    // Only with the folder of its state do two nodes know that the third has nothing newer.
    for id in [new, CEDAR] {
        start(&mut cluster, id);
    }
    assert_eq!(cluster.await_master(), new);
    assert!(cluster.master_version() >= version);
    run(cluster[CEDAR].command("nft").args(["flush", "ruleset"]));
}

/// A network behind the host, as Docker's bridge is, with UDP 9427 published.
fn publish_port(host: &Host) -> Namespace {
    let inside = Namespace::new();
    host.net.link_to(&inside, "docker0");
    host.net.ip("address add 198.51.100.1/24 dev docker0");
    inside.ip("address add 198.51.100.2/24 dev docker0");
    inside.ip("route add default via 198.51.100.1");
    host.net.inside(|| fs::write("/proc/sys/net/ipv4/ip_forward", "1")).unwrap();
    run(host.command("nft").arg(
        "table ip docker {
            chain in { type nat hook prerouting priority -100; iifname eth0 udp dport 9427 dnat to 198.51.100.2; }
            chain out { type nat hook postrouting priority 100; oifname eth0 masquerade; }
        }",
    ));
    inside
}

/// Does what Docker would with this command line. All that is not a volume is new each time.
fn docker_run(host: &mut Host, system: &System, line: &str, entry_point: &str, behind: Option<&Namespace>) {
    let image = System::new(host, "container");
    image.add_servers_user();
    let _ = fs::remove_file(host.folder.join("run/runtime"));
    let (mut capabilities, mut volumes, mut variables) = (DOCKERS_CAPABILITIES.to_owned(), Vec::new(), Vec::new());
    let mut words =
        line.trim_start().strip_prefix("docker run -d ").unwrap().split_whitespace().filter(|&word| word != "\\");
    while let Some(option) = words.next().filter(|&word| word != "IMAGE") {
        match (option, words.next().unwrap()) {
            ("--cap-add", name) => capabilities += &format!(",+{}", name.to_lowercase()),
            ("-v", volume) => volumes.push(volume.split_once(':').unwrap()),
            ("-e", variable) => variables.push(variable.split_once('=').unwrap()),
            ("--network", "host") if behind.is_none() => {}
            ("-p", "9427:9427/udp") if behind.is_some() => {}
            ("--name" | "--restart", _) | ("--stop-timeout", "-1") | ("--tmpfs", "/run") => {}
            other => panic!("the test has nothing for {other:?}"),
        }
    }
    let mut mounts = String::new();
    for (outside, inside) in volumes {
        let outside = system.root.join(&outside[1..]);
        fs::create_dir_all(&outside).unwrap();
        mounts += &format!("mkdir -p {inside}; mount --bind {} {inside}\n", outside.display());
    }
    let first_process = format!("exec unshare -pf --mount-proc setpriv --bounding-set {capabilities} sh -c \"$ENTRY\"");
    let mut command = image.command(host, behind.unwrap_or(&host.net), &(mounts + &first_process));
    command.env("ENTRY", entry_point).envs(variables);
    host.spawn_daemon(command);
}

fn docker_stop(host: &mut Host) {
    let outer = host.daemon_pid();
    let first = fs::read_to_string(format!("/proc/{outer}/task/{outer}/children")).unwrap();
    kill(nix::unistd::Pid::from_raw(first.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
    assert!(crate::rig::await_exit(&mut host.daemon.take().unwrap()).success());
}

fn setup_mends_an_existing_server_and_leaves_the_rest(server: Server) {
    let mut cluster = Cluster::new(1, server);
    metadata::install_version(&cluster[0], 500);
    cluster[0].use_key('a');
    cluster[0].write_config();
    let host = &cluster[0];
    let [file, exports] =
        [&crate::rig::naming::named("sfsmaster.cfg"), "exports.cfg"].map(|name| host.folder.join(name));
    let own = host.read("sfsmaster.cfg");
    let own = own.lines().filter(|line| line.contains("WORKING") || line.contains(&*host.folder.to_string_lossy()));
    let old = format!(
        "\u{feff}MATOCL_LISTEN_PORT = 9521\r\nMATOML_LISTEN_PORT = 9519\r\n# Grüße\r\nPERSONALITY = master\r\n{}",
        own.collect::<Vec<_>>().join("\r\n")
    );
    fs::write(&file, &old).and_then(|()| fs::write(&exports, "# Clients\r\n192.0.2.0/24 / rw")).unwrap();
    let metadata = fs::read(host.data("metadata.sfs")).unwrap();

    let shown = host.expect_ctl("setup --new-filesystem --dry-run", 0, "dry run");
    for line in ["- PERSONALITY = master", "+ MASTER_HOST = 192.0.2.100", "+ MASTER_PORT = 9519", "+ 127.0.0.1 / rw"] {
        assert!(shown.contains(line), "{shown}");
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), old);
    let result = host.ctl_json("setup --new-filesystem", 0);
    assert_eq!((&result["changed"], &result["files"]), (&json!(true), &json!([exports, file])));
    assert_eq!(fs::read_to_string(result["backups"][1].as_str().unwrap()).unwrap(), old);
    let password = host.read("sfsmaster.cfg").split("ADMIN_PASSWORD = ").nth(1).unwrap().trim().to_owned();
    assert!(password.len() == 32 && !result.to_string().contains(&password) && !shown.contains(&password));
    assert_eq!(host.ctl_json("setup --new-filesystem", 0)["changed"], false);
    assert_eq!(fs::read(host.data("metadata.sfs")).unwrap(), metadata);

    // Nothing but the server's own file names its port.
    cluster.start();
    let host = &cluster[0];
    host.await_ctl("doctor", 0, "the server accepts the admin password");
    host.await_status("a master", |status| status.holder.is_some() && status.me().version >= Some(500));

    // The last of a filesystem is not to be hidden by an empty one.
    cluster[0].power_off();
    let host = &cluster[0];
    fs::remove_dir_all(host.data("")).and_then(|()| fs::create_dir(host.data(""))).unwrap();
    fs::write(host.data("metadata.sfs.empty"), "").and_then(|()| fs::write(host.data("changelog.sfs.1"), "")).unwrap();
    host.expect_ctl("setup --new-filesystem", 0, "is left as it is");
    fs::remove_file(host.data("changelog.sfs.1")).unwrap();
    host.expect_ctl("setup", 0, "will load the master's");
    assert!(!host.data("metadata.sfs").exists());
    // A server that was started too early has left only this.
    fs::write(host.data("metadata.sfs.lock"), "").unwrap();
    host.expect_ctl("setup --new-filesystem", 0, "a new file: a copy of");
    assert!(host.data("metadata.sfs").exists());
}

fn init_refuses_what_would_not_work_and_overwrites_nothing(server: Server) {
    let cluster = Cluster::new(1, server);
    let host = &cluster[0];
    let key = host.folder.join("leil-uraft.key");
    sandbox::define_name("ash", [127, 0, 1, 1].into());
    for (arguments, status, cause) in [
        ("192.0.2.1", 2, "usage: leil-uraftctl init --floating-ip"),
        ("--floating-ip 192.0.2.100 192.0.2.1,192.0.2.2", 2, "is not one IP address"),
        ("--floating-ip 192.0.2.100 192.0.2.1 192.0.2.1", 1, "already listed"),
        ("--floating-ip 192.0.2.100 192.0.2.1 --elector 192.0.2.1", 1, "every node is an elector"),
        ("--floating-ip 192.0.2.2 192.0.2.1 192.0.2.2", 1, "a floating IP is a spare address"),
        ("--floating-ip 192.0.2.100/33 192.0.2.1", 1, "neither a netmask"),
        ("--floating-ip 198.51.100.9 192.0.2.1", 1, "no address in the subnet of 198.51.100.9"),
        ("--floating-ip 192.0.2.100 ash 192.0.2.2", 1, "which other hosts cannot reach"),
        ("--floating-ip 198.51.100.9/25 --interface bond0 192.0.2.1 --dry-run", 0, "URAFT_FLOATING_IFACE = bond0"),
    ] {
        host.expect_ctl(&format!("init {arguments}"), status, cause);
        assert!(!host.config_file().exists() && !key.exists(), "{arguments}");
    }
    let init = "init --floating-ip 192.0.2.100 192.0.2.1 192.0.2.2 --elector 192.0.2.3";
    assert_eq!(host.ctl_json(init, 0)["changed"], true);
    let text = host.read("leil-uraft.cfg");
    assert!(
        text.contains("= 192.0.2.3 elector\n") && text.contains("NETMASK = 24\nURAFT_FLOATING_IFACE = eth0\n"),
        "{text}"
    );
    assert_eq!(fs::metadata(&key).unwrap().permissions().mode() & 0o777, 0o600);
    let files = || (host.read("leil-uraft.cfg"), host.read("leil-uraft.key"));
    fs::write(host.config_file(), text + "URAFT_PRIORITY = 5\n").unwrap();
    let before = files();
    assert_eq!(host.ctl_json(init, 0)["changed"], false);
    host.expect_ctl(&init.replace("--elector", ""), 1, "other nodes or electors");
    host.expect_ctl(&init.replace(".100", ".101"), 1, "another floating IP");
    assert_eq!(files(), before);
    fs::remove_file(&key).unwrap();
    host.expect_ctl(init, 1, "cannot read the key file");
}

/// At boot it may start before the network, and the daemon's unit requires it.
fn the_servers_unit_passes_on_an_elector_that_lacks_its_address(server: Server) {
    let mut cluster = Cluster::new(1, server);
    let host = &mut cluster[0];
    fs::remove_file(host.folder.join("sfsmaster.cfg")).unwrap();
    for (elector, status) in [("192.0.2.3 elector", 0), ("192.0.2.1 elector", 0), ("192.0.2.3", 1)] {
        host.listed = vec!["192.0.2.2".to_owned(), elector.to_owned()];
        host.write_config();
        for verb in ["start-leil-ha-master", "run-leil-ha-master"] {
            assert_eq!(try_helper(host, verb).0, status, "{verb} with {elector}");
        }
    }
}

fn doctor_notices_groups_whose_ports_collide(server: Server) {
    let cluster = Cluster::new(1, server);
    let (host, system) = (&cluster[0], System::new(&cluster[0], "system"));
    let collisions = |settings: &str| {
        let script = format!(
            "cd /etc/leil; mkdir -p jobs
             printf 'URAFT_NODE_ADDRESS = 192.0.2.1\\nURAFT_HELPER = none\\n' | tee leil-uraft.cfg >jobs/leil-uraft.cfg
             printf '{settings}' >>jobs/leil-uraft.cfg
             leil-uraftctl -c jobs/leil-uraft.cfg doctor --json || :"
        );
        let result: Value = serde_json::from_str(&system.sh(host, &script)).unwrap();
        let problems = result["findings"].as_array().unwrap().iter().filter(|finding| finding["level"] == "problem");
        problems.map(|finding| finding["text"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join("\n")
    };
    let both = collisions("");
    assert!(both.contains("UDP port 9427") && both.contains("URAFT_STATUS_PORT of /etc/leil/leil-uraft.cfg"), "{both}");
    let own_ports = "URAFT_PORT = 9527\\nURAFT_STATUS_PORT = 9528\\n";
    assert_eq!(collisions(own_ports), "");
    let http = collisions(&format!("{own_ports}URAFT_HTTP_ADDRESS = 127.0.0.1:9428\\n"));
    assert!(http.starts_with("TCP port 9428 is this group's URAFT_HTTP_ADDRESS"), "{http}");
}
