//! Runs the blocks of commands in `docs/runbooks.md` as they are written.
//!
//! The shell gets functions in place of `ssh`, `scp`, `systemctl` and `apt-get`, and the page's paths become the hosts' own.

use super::cluster::Cluster;
use super::host::{Host, PASSWORD};
use super::{program, run, sandbox, source_file, wait_for};
use nix::sys::signal::Signal;
use std::collections::VecDeque;
use std::fs::{self, File};

/// Those of hosts 0 to 2.
pub const NAMES: [&str; 3] = ["ash", "birch", "cedar"];
const FUNCTIONS: &str = r#"
ssh() { (host=$(eval echo "\$$1"); shift; "$@") }
scp() { cp "$1" "$2" "$rig/host$(eval echo "\$${3%%:*}")/"; }
apt-get() { :; }
leil-uraftctl() { "$ctl" -c "$rig/host$host/leil-uraft.cfg" "$@"; }
leil-uraft-helper() { "$helper" -c "$rig/host$host/leil-uraft.cfg" "$@"; }
systemctl() {
    echo "$host $*" >"$rig/draft" && mv "$rig/draft" "$rig/request"
    while [ -e "$rig/request" ]; do sleep 0.02; done
}
ash=0 birch=1 cedar=2
"#;

/// The blocks under one heading that have yet to run. Dropping it fails the test if any is left.
pub struct Runbook(VecDeque<String>);

impl Runbook {
    pub fn open(heading: &str) -> Runbook {
        Runbook::on_page("runbooks", heading)
    }

    pub fn on_page(page: &str, heading: &str) -> Runbook {
        let page = fs::read_to_string(source_file(&format!("docs/{page}.md"))).unwrap();
        let (_, rest) = page.split_once(&format!("# {heading}\n")).expect("the heading");
        let blocks = rest.split("\n##").next().unwrap().split("```").skip(1).step_by(2);
        Runbook(blocks.map(|block| block.split_once('\n').unwrap().1.to_owned()).collect())
    }

    /// Runs the next block on that host, and returns what it printed.
    #[track_caller]
    pub fn step(&mut self, cluster: &mut Cluster, host: usize) -> String {
        self.step_with_status(cluster, host, 0)
    }

    #[track_caller]
    pub fn step_with_status(&mut self, cluster: &mut Cluster, host: usize, expected: i32) -> String {
        let rig = sandbox::folder();
        let block = self.next().replace("/var/lib/saunafs", &format!("{}/data", cluster[host].folder.display()));
        let block = block.replace("/etc/leil", &cluster[host].folder.display().to_string());
        let block = block.replace("/var/backups", &rig.display().to_string());
        let [password, output, request] = ["password", "output", "request"].map(|name| rig.join(name));
        fs::write(&password, PASSWORD).unwrap();
        let mut command = cluster[host].command("bash");
        command.arg("-ec").arg(format!("{FUNCTIONS}{block}")).env("host", host.to_string()).env("rig", rig);
        command.env("ctl", program("leil-uraftctl")).env("helper", program("leil-uraft-helper"));
        let file = File::create(&output).unwrap();
        command.stdin(File::open(password).unwrap()).stdout(file.try_clone().unwrap()).stderr(file);
        let mut shell = command.spawn().unwrap();
        let status = wait_for(&block, || {
            if let Ok(line) = fs::read_to_string(&request) {
                let (host, arguments) = line.trim().split_once(' ').unwrap();
                systemctl(&mut cluster[host.parse::<usize>().unwrap()], arguments);
                fs::remove_file(&request).unwrap();
            }
            shell.try_wait().unwrap()
        });
        let printed = fs::read_to_string(output).unwrap();
        println!("{block}\n{printed}");
        assert_eq!(status.code(), Some(expected));
        printed
    }

    /// For a block that runs on no node.
    pub fn next(&mut self) -> String {
        self.0.pop_front().expect("another block")
    }
}

impl Drop for Runbook {
    fn drop(&mut self) {
        assert!(self.0.is_empty() || std::thread::panicking(), "these did not run: {:?}", self.0);
    }
}

/// What the units do.
fn systemctl(host: &mut Host, arguments: &str) {
    match arguments {
        "start leil-uraft" | "enable --now leil-uraft" => host.boot(),
        "restart leil-uraft" => host.restart_daemon(),
        "reload leil-uraft" => host.reload(),
        "stop leil-ha-master" => {
            assert!(host.end_daemon(Signal::SIGTERM).success());
            run(&mut host.tool("leil-uraft-helper", "drop-ip"));
            run(&mut host.tool("leil-uraft-helper", "stop-saunafs-ha-master"));
        }
        "reload leil-ha-master" => _ = run(&mut host.tool("leil-uraft-helper", "reload-saunafs-ha-master")),
        _ => panic!("the rig has nothing for 'systemctl {arguments}'"),
    }
}
