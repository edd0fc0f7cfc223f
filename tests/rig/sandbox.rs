//! Namespaces of a test's own: nothing in them reaches the machine's network, or outlives the test.

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{ForkResult, fork, getegid, geteuid};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const NAME_VARIABLE: &str = "LEIL_RIG_SANDBOX";
const FOLDER_VARIABLE: &str = "LEIL_RIG_FOLDER";
const NONE: Option<&str> = None;

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// This program again, to run the job `name` in a sandbox with its files in `folder`.
pub fn command(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let path = std::env::var("PATH").unwrap_or_default();
    command.env(NAME_VARIABLE, name).env(FOLDER_VARIABLE, folder).env("PATH", format!("{path}:/usr/sbin:/sbin"));
    command
}

/// In a program started by [`command`], enters the sandbox and returns the job's name.
/// Call before any thread is started.
pub fn enter() -> Option<String> {
    let name = std::env::var(NAME_VARIABLE).ok()?;
    let user = geteuid();
    let group = getegid();
    if !user.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER).expect("a user namespace");
        for (file, text) in
            [("setgroups", "deny".into()), ("uid_map", format!("0 {user} 1")), ("gid_map", format!("0 {group} 1"))]
        {
            std::fs::write(format!("/proc/self/{file}"), text).unwrap();
        }
    }
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS).expect("namespaces");
    // The first child is the namespace's init, whose exit ends every process in it.
    continue_in_child();
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
    mount(Some("proc"), "/proc", Some("proc"), MsFlags::empty(), NONE).expect("a /proc of its own");
    let folder = FOLDER.get_or_init(|| std::env::var_os(FOLDER_VARIABLE).unwrap().into());
    // With no syslog the daemons log to stderr. Names resolve only as a test says.
    for (file, stand_in, text) in [
        ("/dev/log", "log", ""),
        ("/etc/resolv.conf", "resolv.conf", ""),
        ("/etc/hosts", "hosts", "127.0.0.1 localhost\n"),
    ] {
        std::fs::write(folder.join(stand_in), text).unwrap();
        if Path::new(file).exists() {
            mount(Some(&folder.join(stand_in)), file, NONE, MsFlags::MS_BIND, NONE).unwrap();
        }
    }
    continue_in_child();
    Some(name)
}

/// The parent reaps orphans, and exits as the child does.
fn continue_in_child() {
    // SAFETY: there is only one thread.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        return nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
    };
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, status)) if pid == child => std::process::exit(status),
            Ok(WaitStatus::Signaled(pid, ..)) if pid == child => std::process::exit(101),
            _ => {}
        }
    }
}

pub fn folder() -> &'static Path {
    FOLDER.get().expect("not in a sandbox")
}

pub fn mount_tmpfs(folder: &Path, options: &str) {
    std::fs::create_dir_all(folder).unwrap();
    mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some(options)).unwrap();
}

pub fn define_name(name: &str, ip: std::net::IpAddr) {
    let known = std::fs::read_to_string(folder().join("hosts")).unwrap();
    let others: String = known.split_inclusive('\n').filter(|line| !line.ends_with(&format!(" {name}\n"))).collect();
    std::fs::write(folder().join("hosts"), format!("{others}{ip} {name}\n")).unwrap();
}
