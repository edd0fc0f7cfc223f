//! Priority, locked memory and a low OOM score for this process, and keeping privileges from its children.

use nix::libc;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

const OOM_SCORE_FILE: &str = "/proc/self/oom_score_adj";
const FALLBACK_NICENESS: i32 = -10;
pub const CAP_NET_ADMIN: u32 = 12;
pub const CAP_NET_RAW: u32 = 13;

static OOM_PROTECTED: AtomicBool = AtomicBool::new(false);

/// Returns the protections that were not permitted. `priority` is a real-time one, from 1 up.
pub fn protect_from_load(priority: i32, locks_all_code: bool) -> Vec<&'static str> {
    let set_policy = |policy: i32, sched_priority| {
        let parameters = libc::sched_param { sched_priority };
        // SAFETY: the pointer is to a live value, which the call only reads.
        unsafe { libc::sched_setscheduler(0, policy | libc::SCHED_RESET_ON_FORK, &parameters) == 0 }
    };
    let mut missing = Vec::new();
    if !set_policy(libc::SCHED_RR, priority) {
        missing.push("real-time priority");
        if set_policy(libc::SCHED_OTHER, 0) {
            // SAFETY: the call takes plain integers.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, FALLBACK_NICENESS) };
        }
    }
    if !super::memory::lock(locks_all_code) {
        missing.push("locked memory");
    }
    let _ = std::fs::write(OOM_SCORE_FILE, "-900");
    let protected = std::fs::read_to_string(OOM_SCORE_FILE).is_ok_and(|score| score.starts_with('-'));
    OOM_PROTECTED.store(protected, Ordering::Relaxed);
    if !protected {
        missing.push("a low OOM score");
    }
    missing
}

/// For a child: unlike priority and locked memory, the OOM score is inherited.
pub(super) fn reset_oom_score() {
    if OOM_PROTECTED.swap(false, Ordering::Relaxed) {
        let _ = std::fs::write(OOM_SCORE_FILE, "0");
    }
}

/// Keeps capabilities that a service manager granted from passing to `command`.
pub fn withhold_capabilities(command: &mut Command) {
    // SAFETY: the closure makes one system call, with plain integers, and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
            Ok(())
        })
    };
}

/// Whether the process `pid`, or else this one, has the capability in effect.
pub fn has_capability(pid: Option<i32>, number: u32) -> bool {
    let pid = pid.unwrap_or(std::process::id() as i32);
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    effective.is_some_and(|bits| bits >> number & 1 == 1)
}
