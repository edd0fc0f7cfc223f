//! What `/proc` shows of the server's process.
//!
//! Nothing here needs more than being the server's user. Only `find_server` can block: it reads `cmdline`, which
//! waits while the server forks.

use crate::sys;
use crate::time::{Time, ms};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

// Fields of proc_pid_stat(5), counting from the state.
const FLAGS: usize = 6;
const USER_TIME: usize = 11;
const START_TIME: usize = 19;
const MILLIS_PER_TICK: u64 = 10;
/// From the kernel's `sched.h`: it has begun to exit, or a signal is ending it, perhaps with a core dump.
const PF_EXITING: u64 = 0x4;
const PF_SIGNALED: u64 = 0x400;
/// A server that is loading has few files open.
const MAX_DESCRIPTORS: usize = 256;
/// A server takes its lock before it opens much else.
const EARLY_DESCRIPTORS: usize = 32;
/// A socket's state in proc_net(5).
const LISTENING: &str = "0A";
/// The kernel keeps this much of a program's name.
const MAX_NAME_BYTES: usize = 15;

fn stat(pid: Pid) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}

/// Tells it from another process that has had its id.
pub fn start_time(pid: Pid) -> Option<u64> {
    stat(pid)?.get(START_TIME)?.parse().ok()
}

pub fn age(pid: Pid) -> Option<Duration> {
    Some(sys::now().since(Time::ZERO + ms(start_time(pid)?.checked_mul(MILLIS_PER_TICK)?)))
}

pub fn is_asleep(pid: Pid) -> bool {
    stat(pid).is_some_and(|fields| fields.first().is_some_and(|state| state == "S"))
}

/// Running, or waiting for a disk.
pub fn is_at_work(pid: Pid) -> bool {
    stat(pid).is_some_and(|fields| fields.first().is_some_and(|state| state == "R" || state == "D"))
}

/// A process's use of memory, kept open since it may be read fifty times a second.
pub struct Memory(File);

impl Memory {
    pub fn open(pid: Pid) -> Option<Memory> {
        File::open(format!("/proc/{pid}/statm")).ok().map(Memory)
    }

    /// In pages. Zero from the moment at which an exiting process begins to free them.
    pub fn resident(&self) -> u64 {
        let mut text = [0; 128];
        let length = self.0.read_at(&mut text, 0).unwrap_or(0);
        let field = text[..length].split(|&byte| byte == b' ').nth(1);
        field.and_then(|field| std::str::from_utf8(field).ok()?.parse().ok()).unwrap_or(0)
    }
}

/// Whether it will never run again. It keeps its lock and sockets until it has freed its memory, which can take
/// seconds, or until a hanging disk lets go of it.
pub fn is_dying(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pending = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    kill(pid, None) == Err(Errno::ESRCH)
        || is_exiting(pid)
        || pending.is_some_and(|signals| signals & (1 << (libc::SIGKILL - 1)) != 0)
}

/// The part of [`is_dying`] that costs least.
pub fn is_exiting(pid: Pid) -> bool {
    let flags = stat(pid).and_then(|fields| fields.get(FLAGS)?.parse::<u64>().ok());
    flags.is_some_and(|flags| flags & (PF_EXITING | PF_SIGNALED) != 0)
}

/// In user space, and in the kernel.
pub fn cpu_ticks(pid: Pid) -> Option<[u64; 2]> {
    let fields = stat(pid)?;
    Some([fields.get(USER_TIME)?.parse().ok()?, fields.get(USER_TIME + 1)?.parse().ok()?])
}

/// How often it has given up the CPU to wait for something.
pub fn sleeps(pid: Pid) -> Option<u64> {
    sum(&format!("/proc/{pid}/status"), &["voluntary_ctxt_switches:"])
}

/// Where its descriptors are hidden, the size of their table has to do, which never shrinks.
pub fn may_be_out_of_descriptors(pid: Pid) -> bool {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).ok().map(|all| all.count() as u64);
    let open = open.or_else(|| sum(&format!("/proc/{pid}/status"), &["FDSize:"]));
    sum(&format!("/proc/{pid}/limits"), &["Max open files"]).is_some_and(|limit| open >= Some(limit))
}

pub fn children(pid: Pid) -> Vec<Pid> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace()
        .filter_map(|child| child.parse().ok().map(Pid::from_raw))
        .filter(|&child| !is_zombie(child))
        .collect()
}

fn is_zombie(pid: Pid) -> bool {
    stat(pid).is_none_or(|fields| fields.first().is_some_and(|state| state == "Z"))
}

/// `None` if it can't be told, or if the process or a child that dumps for it may be at work.
pub fn cpu_ticks_unless_in_io(pid: Pid) -> Option<u64> {
    let busy = match stat(pid)?.first()?.as_str() {
        "D" | "R" => true,
        state => state == "S" && !children(pid).is_empty(),
    };
    cpu_ticks(pid).filter(|_| !busy).map(|[user, system]| user + system)
}

/// The sum of the numbers on the lines that begin with those names.
fn sum(file: &str, names: &[&str]) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = |name: &&str| text.lines().find_map(|line| line.strip_prefix(name));
    names.iter().map(|name| value(name)?.split_whitespace().next()?.parse::<u64>().ok()).sum()
}

pub fn anonymous_bytes(pid: Pid) -> Option<u64> {
    Some(sum(&format!("/proc/{pid}/status"), &["RssAnon:"])? << 10)
}

/// What it has touched of the files that it maps, its own code among them.
pub fn mapped_bytes(pid: Pid) -> Option<u64> {
    Some(sum(&format!("/proc/{pid}/status"), &["RssFile:", "RssShmem:"])? << 10)
}

/// Rises as it reads files, by system calls or through mappings.
pub fn bytes_read(pid: Pid) -> Option<u64> {
    sum(&format!("/proc/{pid}/io"), &["rchar:", "read_bytes:"])
}

pub fn host_page_table_bytes() -> Option<u64> {
    Some(sum("/proc/meminfo", &["PageTables:"])? << 10)
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

fn processes_named(programs: &[&str]) -> impl Iterator<Item = Pid> {
    let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
    ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw)).filter(|pid| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        programs.iter().any(|program| program.get(..MAX_NAME_BYTES).unwrap_or(program) == name.trim_end())
    })
}

fn working_folder(pid: Pid) -> Option<(u64, u64)> {
    identity(Path::new(&format!("/proc/{pid}/cwd")))
}

pub fn running_in(folder: &Path, programs: &[&str]) -> Vec<Pid> {
    processes_named(programs)
        .filter(|&pid| working_folder(pid).is_some_and(|own| Some(own) == identity(folder)))
        .collect()
}

/// Whether one of these programs runs in `folder`, or in a folder that is hidden, as it is while a process exits.
pub fn may_run_in(folder: &Path, programs: &[&str]) -> bool {
    processes_named(programs)
        .any(|pid| !is_zombie(pid) && working_folder(pid).is_none_or(|own| Some(own) == identity(folder)))
}

/// The one that was started with `-c config`. A child that dumps for it looks the same, but holds no lock.
pub fn find_server(programs: &[&str], config: &Path) -> Option<Pid> {
    let holds_a_lock = |pid: Pid| {
        let about = |descriptor| fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).unwrap_or_default();
        (0..EARLY_DESCRIPTORS).any(|descriptor| about(descriptor).contains(" POSIX "))
    };
    // In a container the same path is another file.
    let its_config = |pid: Pid| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let path = command.split('\0').skip_while(|word| *word != "-c").nth(1)?;
        identity(Path::new(&format!("/proc/{pid}/root/{path}")))
    };
    let wanted = identity(config)?;
    processes_named(programs).find(|&pid| its_config(pid) == Some(wanted) && holds_a_lock(pid))
}

/// Whether it has a socket that listens on `port`, as its child may after it has closed its own. `None` if that is hidden.
pub fn listens_on(pid: Pid, port: u16) -> Option<bool> {
    let mut listeners = listeners(pid, "tcp", port)?;
    listeners.extend(self::listeners(pid, "tcp6", port).unwrap_or_default());
    if listeners.is_empty() {
        return Some(false);
    }
    for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).ok()? {
        match fs::read_link(descriptor.ok()?.path()) {
            Ok(file) if listeners.contains(&file) => return Some(true),
            Err(error) if error.kind() != ErrorKind::NotFound => return None,
            _ => {}
        }
    }
    Some(false)
}

/// As the links in `fd` name them. The table has the listeners first, and may be long.
fn listeners(pid: Pid, table: &str, port: u16) -> Option<Vec<PathBuf>> {
    let mut found = Vec::new();
    for line in BufReader::new(File::open(format!("/proc/{pid}/net/{table}")).ok()?).lines().skip(1) {
        match Vec::from_iter(line.ok()?.split_whitespace())[..] {
            [_, local, _, LISTENING, _, _, _, _, _, inode, ..] => {
                found.extend(local.ends_with(&format!(":{port:04X}")).then(|| format!("socket:[{inode}]").into()))
            }
            _ => break,
        }
    }
    Some(found)
}

pub fn has_open(pid: Pid, file: &Path) -> bool {
    let (Some(wanted), Ok(open)) = (identity(file), fs::read_dir(format!("/proc/{pid}/fd"))) else { return false };
    open.flatten().take(MAX_DESCRIPTORS).any(|descriptor| identity(&descriptor.path()) == Some(wanted))
}
