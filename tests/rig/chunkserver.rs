//! Real chunkservers.

use super::cluster::Cluster;
use super::lan::{Family, Namespace};
use super::{run, sandbox, upstream, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// The setting that shortens a failover most.
pub const QUICK_RECONNECTION: &str = "MASTER_RECONNECTION_DELAY = 1";
/// Above that of any metadata server's host.
const FIRST_HOST: usize = 50;
const FIND_CHUNKS: [&str; 5] = ["-ignore_readdir_race", "-name", "chunk_*", "-printf", "%f\n"];

pub struct Chunkserver {
    pub ip: IpAddr,
    pub folder: PathBuf,
    /// Kept because it holds the namespace of its host open.
    command: Command,
    process: Option<Child>,
}

impl Chunkserver {
    /// Starts one on a host of its own, with `settings` as further lines of its file. Waits until the master lists it.
    pub fn add(cluster: &Cluster, settings: &str) -> Chunkserver {
        let id = (FIRST_HOST..).find(|&id| !folder_of(id).exists()).unwrap();
        let net = Namespace::new();
        net.plug_in(id, 0);
        net.ip(&format!("address add {}", Family::V4.address_arguments(id as u8, "eth0")));
        Chunkserver::inside(&net, Family::V4.ip(id as u8), folder_of(id), cluster, settings)
    }

    /// One that shares a metadata server's host, and dies when that is powered off.
    pub fn add_on(cluster: &Cluster, host: usize, settings: &str) -> Chunkserver {
        Chunkserver::inside(&cluster[host].net, cluster[host].ip, folder_of(host), cluster, settings)
    }

    fn inside(net: &Namespace, ip: IpAddr, folder: PathBuf, cluster: &Cluster, settings: &str) -> Chunkserver {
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
        let log = || File::options().create(true).append(true).open(folder.join("log")).unwrap();
        let mut command = net.command(upstream::program(["leil-chunkserver", "sfschunkserver"]));
        command.arg("-c").arg(folder.join("chunkserver.cfg")).args(["-d", "start"]);
        command.stdin(Stdio::null()).stdout(log()).stderr(log());
        let mut chunkserver = Chunkserver { ip, folder, command, process: None };
        chunkserver.start();
        chunkserver.await_listed(cluster);
        chunkserver
    }

    pub fn pair(cluster: &Cluster, settings: &str) -> [Chunkserver; 2] {
        [(); 2].map(|()| Chunkserver::add(cluster, settings))
    }

    /// Waits for nothing.
    pub fn start(&mut self) {
        assert!(self.process.is_none());
        self.process = Some(self.command.spawn().unwrap());
    }

    #[track_caller]
    pub fn await_listed(&self, cluster: &Cluster) {
        wait_until("the chunkserver to offer its disk", || self.is_listed(cluster));
    }

    /// Whether the master has it connected, and knows its disk.
    pub fn is_listed(&self, cluster: &Cluster) -> bool {
        let address = format!("{}:", self.ip);
        // The address, the version, the chunks, the space used and the space in all.
        let listing = ask_master(cluster, "list-chunkservers");
        listing.iter().any(|line| line[0].starts_with(&address) && line.get(4).is_some_and(|space| space != "0"))
    }

    /// The version of each chunk on its disk, by the chunk's id.
    pub fn chunks(&self) -> BTreeMap<u64, u32> {
        let listing = run(Command::new("find").arg(self.folder.join("disk")).args(FIND_CHUNKS));
        let parse = |name: &str| {
            let mut parts = name.split_once('.')?.0.rsplit('_');
            let version = u32::from_str_radix(parts.next()?, 16).ok()?;
            Some((u64::from_str_radix(parts.next()?, 16).ok()?, version))
        };
        listing.lines().map(|name| parse(name).unwrap_or_else(|| panic!("{name} is no chunk's name"))).collect()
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

fn folder_of(host: usize) -> PathBuf {
    sandbox::folder().join(format!("chunkserver{host}"))
}

/// The words of each line that the server's own admin tool prints. There are none if no master answers.
pub fn ask_master(cluster: &Cluster, question: &str) -> Vec<Vec<String>> {
    let mut command = Command::new(upstream::program(["leil-admin", "saunafs-admin"]));
    command.args([question, "--porcelain", &cluster.floating.to_string(), "9421"]);
    let listing = String::from_utf8(command.output().unwrap().stdout).unwrap();
    listing.lines().map(|line| line.split(' ').map(str::to_owned).collect()).collect()
}
