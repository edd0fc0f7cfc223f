//! The programs that are compared, each set up as its users would.

use crate::rig::cluster::{Cluster, Server};
use crate::rig::host::Host;
use crate::rig::{pause, program, upstream};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use std::process::Command;

/// keepalived gives up on a master after a little over three of these, which is about the others' default timeout.
pub const DEFAULT_ADVERT_MILLIS: u64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contender {
    Ours,
    Upstream,
    Keepalived,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub timeout: u64,
    pub heartbeat: u64,
}

impl std::fmt::Display for Contender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["leil-uraft", "upstream", "keepalived"][*self as usize])
    }
}

impl Contender {
    /// If the cluster `shares_cores` with others, each program gets the real-time priority that ours takes by
    /// itself, and upstream's more time for its helper. They would otherwise move the master for no reason.
    pub fn boot(self, cluster: &mut Cluster, timing: Option<Timing>, shares_cores: bool) {
        if shares_cores && self == Contender::Upstream {
            cluster.set("URAFT_GETVERSION_TIMEOUT", 300).set("URAFT_CHECK_CMD_PERIOD", 300);
        }
        cluster.tolerates_overlap = self != Contender::Ours;
        if let Some(Timing { timeout, heartbeat }) = timing {
            cluster.set("ELECTION_TIMEOUT_MIN", timeout).set("ELECTION_TIMEOUT_MAX", timeout * 3 / 2);
            cluster.set("HEARTBEAT_PERIOD", heartbeat);
        }
        for host in &cluster.hosts {
            host.start_server();
        }
        let server = cluster.server;
        for id in 0..cluster.hosts.len() {
            let host = &mut cluster[id];
            match self {
                Contender::Ours => host.start_daemon(),
                Contender::Upstream => upstream::start_daemon(host),
                Contender::Keepalived => start_keepalived(host, server, timing),
            }
            if shares_cores && self != Contender::Ours {
                // keepalived forks a child for its work.
                pause(100);
                for pid in host.processes_named("keepalived").into_iter().chain([host.daemon_pid()]) {
                    let _ = Command::new("chrt").args(["--rr", "--pid", "1", &pid.to_string()]).status();
                }
            }
            // Started together, two of them may each promote their server.
            if self == Contender::Keepalived && id == 0 {
                cluster.await_master();
                // The first promotion restarts the server, which the next check may take for a fault.
                pause(1500);
                cluster.await_master();
            }
        }
    }

    /// Returns at once, having done all that stopping the program's unit does.
    pub fn stop(self, host: &Host, helper: &std::path::Path) {
        host.signal_daemon(Signal::SIGTERM);
        if self == Contender::Upstream {
            let mut demote = host.command(helper);
            demote.arg("demote").stdout(host.log_file()).stderr(host.log_file());
            std::thread::spawn(move || demote.status());
        }
    }
}

fn start_keepalived(host: &mut Host, server: Server, timing: Option<Timing>) {
    let ours = format!("{} -c {}", program("leil-uraft-helper").display(), host.config_file().display());
    let promoter =
        if server == Server::Real { upstream::install_helper(host).display().to_string() } else { ours.clone() };
    // VRRP counts in hundredths of a second.
    let advert = timing.map_or(DEFAULT_ADVERT_MILLIS, |timing| (timing.timeout / 30).max(1) * 10) as f64 / 1000.0;
    let text = format!(
        "global_defs {{\n vrrp_version 3\n script_user root\n}}\n\
         vrrp_script alive {{\n script \"{ours} isalive\"\n interval 1\n}}\n\
         vrrp_instance master {{\n state BACKUP\n nopreempt\n interface eth0\n virtual_router_id 1\n priority {}\n\
         advert_int {advert}\n virtual_ipaddress {{\n 192.0.2.100/24\n }}\n track_script {{\n alive\n }}\n\
         notify_master \"{promoter} promote\"\n}}\n",
        250 - 10 * host.id
    );
    std::fs::write(host.folder.join("keepalived.conf"), text).unwrap();
    let mut command = host.command("keepalived");
    command.args(["--dont-fork", "--log-console", "--vrrp"]);
    for (option, file) in [("-f", "keepalived.conf"), ("-p", "run/keepalived.pid"), ("-r", "run/vrrp.pid")] {
        command.arg(option).arg(host.folder.join(file));
    }
    host.spawn_daemon(command);
}
