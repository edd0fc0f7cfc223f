//! A bridge in the sandbox's own namespace, where the test is a client, and hosts plugged into it.

use super::own_network::OwnNetwork;
use super::run;
use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};
use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

pub const FLOATING: u8 = 100;
pub const CLIENT: u8 = 200;
/// A link's index is `INDEX_STEP * (host + 1) + link`, so that it tells which host the link belongs to.
const INDEX_STEP: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn ip(self, last: u8) -> IpAddr {
        match self {
            Family::V4 => [192, 0, 2, last].into(),
            Family::V6 => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last.into()).into(),
        }
    }

    pub fn prefix(self) -> u8 {
        if self == Family::V4 { 24 } else { 64 }
    }

    pub fn address_arguments(self, last: u8, link: &str) -> String {
        format!("{}/{} dev {link}{}", self.ip(last), self.prefix(), if self == Family::V6 { " nodad" } else { "" })
    }
}

pub fn ip(arguments: &str) -> String {
    run(Command::new("ip").args(arguments.split(' ')))
}

pub fn create(family: Family) {
    ip("link set lo up");
    // A switch doesn't run the host's IP filters, which would count as the sender's CPU time.
    let _ = std::fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
    // A fixed hardware address, or the bridge would take a new one whenever a port leaves.
    ip("link add br0 address 02:00:00:00:ff:00 up type bridge mcast_snooping 0");
    ip(&format!("address add {}", family.address_arguments(CLIENT, "br0")));
}

pub fn hardware_address(host: usize, link: u32) -> String {
    format!("02:00:00:00:{host:02x}:{link:02x}")
}

pub fn host_of_link(index: u32) -> Option<usize> {
    (index / INDEX_STEP).checked_sub(1).map(|host| host as usize)
}

pub struct Namespace {
    file: File,
    pub own: OwnNetwork,
}

impl Namespace {
    pub fn new() -> Namespace {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            Namespace { file: File::open("/proc/thread-self/ns/net").unwrap(), own: OwnNetwork::watch() }
        };
        let namespace = std::thread::spawn(create).join().unwrap();
        namespace.ip("link set lo up");
        namespace
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let namespace = self.file.try_clone().unwrap();
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?)) };
        command
    }

    /// Sockets that `body` opens stay in the namespace.
    pub fn inside<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        inside(&self.file, body)
    }

    /// Runs `ip` on the host. `OwnNetwork` takes the result as intended, and expects it to stay.
    pub fn ip(&self, arguments: &str) -> String {
        self.own.change(|| run(self.command("ip").args(arguments.split(' '))))
    }

    /// Whether it has any nftables table. The tests' own filters are on the bridge.
    pub fn holds_clients(&self) -> bool {
        let kind = |message| ((libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16).to_ne_bytes();
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let request =
            [&20u32.to_ne_bytes()[..], &kind(libc::NFT_MSG_GETTABLE), &flags.to_ne_bytes(), &[0; 12]].concat();
        self.inside(|| {
            // A kernel without nftables has no such socket, or answers with an error.
            let Ok(socket) = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_NETFILTER) else { return false };
            socket.send(&request, 0).unwrap();
            socket.recv_from_full().unwrap().0[4..6] == kind(libc::NFT_MSG_NEWTABLE)
        })
    }

    /// Gives the host `ethLINK`, whose other end is the bridge's port `portHOST-LINK`.
    pub fn plug_in(&self, host: usize, link: u32) {
        let index = INDEX_STEP * (host as u32 + 1) + link;
        let mac = hardware_address(host, link);
        let path = format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd());
        ip(&format!("link add eth{link} index {index} address {mac} type veth peer name port{host}-{link}"));
        ip(&format!("link set eth{link} netns {path}"));
        ip(&format!("link set port{host}-{link} master br0 up"));
        self.ip(&format!("link set eth{link} up"));
    }

    /// Joins the two with a cable, whose ends have the same name.
    pub fn link_to(&self, other: &Namespace, name: &str) {
        let path = format!("/proc/{}/fd/{}", std::process::id(), other.file.as_raw_fd());
        self.ip(&format!("link add {name} up type veth peer name {name} netns {path}"));
        other.ip(&format!("link set {name} up"));
    }

    /// Everything that the process list shows in this namespace, but the test itself.
    pub fn processes(&self) -> Vec<i32> {
        let own = std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).unwrap();
        let all =
            std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        all.filter(|pid: &i32| std::fs::read_link(format!("/proc/{pid}/ns/net")).is_ok_and(|theirs| theirs == own))
            .collect()
    }
}

pub fn inside<T: Send>(namespace: &File, body: impl FnOnce() -> T + Send) -> T {
    let enter = || setns(namespace, CloneFlags::CLONE_NEWNET).map(|()| body()).unwrap();
    std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
}

/// Drops what crosses the bridge and matches any of `matches`, in nftables' syntax.
pub fn drop_matching(matches: &[String]) {
    let rules: String = matches.iter().map(|rule| format!("{rule} drop\n")).collect();
    let chains =
        ["forward", "input"].map(|hook| format!("chain {hook} {{ type filter hook {hook} priority 0;\n{rules}}}\n"));
    let script = format!("flush ruleset\ntable bridge faults {{\n{}}}\n", chains.concat());
    let mut nft = Command::new("nft").args(["-f", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    nft.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert!(nft.wait().unwrap().success(), "nft refused {script}");
}

/// Holds back what the master sends to these shadows. It arrives once the rule is lifted.
pub fn hold_back_replication(shadows: &[usize]) {
    let rules: Vec<_> = shadows.iter().map(|&shadow| format!("{} tcp sport 9419", to(shadow))).collect();
    drop_matching(&rules);
}

pub fn from(host: usize) -> String {
    format!("iifname \"port{host}-0\"")
}

pub fn to(host: usize) -> String {
    format!("oifname \"port{host}-0\"")
}

pub fn at_random(percent: u8) -> String {
    format!("numgen random mod 100 < {percent}")
}
