//! Real chunkservers, each on a host of its own.

use super::cluster::Cluster;
use super::lan::{Family, Namespace};
use super::{sandbox, upstream, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// The setting that shortens a failover most.
pub const QUICK_RECONNECTION: &str = "MASTER_RECONNECTION_DELAY = 1";
/// Above that of any metadata server's host.
const FIRST_HOST: usize = 50;

pub struct Chunkserver {
    pub net: Namespace,
    pub folder: PathBuf,
    process: Option<Child>,
}

impl Chunkserver {
    /// Starts one that has `settings` as further lines of its file, and waits until the master lists it.
    pub fn add(cluster: &Cluster, settings: &str) -> Chunkserver {
        let folder_of = |id| sandbox::folder().join(format!("chunkserver{id}"));
        let id = (FIRST_HOST..).find(|&id| !folder_of(id).exists()).unwrap();
        let folder = folder_of(id);
        // In memory, so that no test waits for another's fsync. It must exceed the 4 GiB that are kept free.
        sandbox::mount_tmpfs(&folder.join("disk"), "size=16g");
        let place = folder.display();
        fs::write(folder.join("hdd.cfg"), format!("{place}/disk\n")).unwrap();
        let text = format!(
            "MASTER_HOST = {}\nDATA_PATH = {place}\nHDD_CONF_FILENAME = {place}/hdd.cfg\n\
             WORKING_USER = root\nWORKING_GROUP = root\n{settings}\n",
            cluster.floating
        );
        fs::write(folder.join("chunkserver.cfg"), text).unwrap();
        let net = Namespace::new();
        net.plug_in(id, 0);
        net.ip(&format!("address add {}", Family::V4.address_arguments(id as u8, "eth0")));
        let mut chunkserver = Chunkserver { net, folder, process: None };
        chunkserver.start();
        wait_until("the chunkserver to offer its disk", || offers_space(cluster, id));
        chunkserver
    }

    pub fn pair(cluster: &Cluster, settings: &str) -> [Chunkserver; 2] {
        [(); 2].map(|()| Chunkserver::add(cluster, settings))
    }

    /// Waits for nothing.
    pub fn start(&mut self) {
        assert!(self.process.is_none());
        let log = || File::options().create(true).append(true).open(self.folder.join("log")).unwrap();
        let mut command = self.net.command(upstream::program(["leil-chunkserver", "sfschunkserver"]));
        command.arg("-c").arg(self.folder.join("chunkserver.cfg")).args(["-d", "start"]);
        self.process = Some(command.stdin(Stdio::null()).stdout(log()).stderr(log()).spawn().unwrap());
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.as_ref().unwrap().id() as i32), signal).unwrap();
    }

    /// Its chunks stay, for the next `start`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap()
    }
}

impl Drop for Chunkserver {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.folder.display(), super::tail(&self.log()));
        }
    }
}

fn offers_space(cluster: &Cluster, id: usize) -> bool {
    let mut command = Command::new(upstream::program(["leil-admin", "saunafs-admin"]));
    command.args(["list-chunkservers", "--porcelain", &cluster.floating.to_string(), "9421"]);
    let listing = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let address = format!("{}:", Family::V4.ip(id as u8));
    // The address, the version, the chunks, the space used and the space in all.
    let line = listing.lines().find(|line| line.starts_with(&address));
    line.and_then(|line| line.split(' ').nth(4)).is_some_and(|space| space != "0")
}
