//! What `/proc` shows of the server's process.

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use std::fs;

// Fields of proc_pid_stat(5), counting from the state.
const FLAGS: usize = 6;
const USER_TIME: usize = 11;
const START_TIME: usize = 19;
/// From the kernel's `sched.h`: it has begun to exit, or a signal is ending it, perhaps with a core dump.
const PF_EXITING: u64 = 0x4;
const PF_SIGNALED: u64 = 0x400;

fn stat(pid: Pid) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}

/// Tells it from another process that has had its id.
pub fn start_time(pid: Pid) -> Option<u64> {
    stat(pid)?.get(START_TIME)?.parse().ok()
}

/// Whether it will never run again. It keeps its lock and sockets until it has freed its memory, which can take
/// seconds, or until a hanging disk lets go of it.
pub fn is_dying(pid: Pid) -> bool {
    let flags = stat(pid).and_then(|fields| fields.get(FLAGS)?.parse::<u64>().ok());
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pending = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    kill(pid, None) == Err(Errno::ESRCH)
        || flags.is_some_and(|flags| flags & (PF_EXITING | PF_SIGNALED) != 0)
        || pending.is_some_and(|signals| signals & (1 << (libc::SIGKILL - 1)) != 0)
}

/// `None` if it can't be told, or if the process or a child that dumps for it may be at work.
pub fn cpu_ticks_unless_in_io(pid: Pid) -> Option<u64> {
    let fields = stat(pid)?;
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let state = fields.first()?.as_str();
    let busy = matches!(state, "D" | "R") || (state == "S" && !children.is_empty());
    (!busy).then(|| fields.iter().skip(USER_TIME).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum())
}
