//! Forking. Work that can block goes to a process, because there is only one thread.

use super::{logging, privileges};
use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::unistd::{ForkResult, Pid, fork};
use std::ffi::CStr;
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

/// Above anything that the daemon's own limits let it open.
const HIGHEST_DESCRIPTOR: RawFd = 1023;
const HANDLED: [Signal; 4] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGCHLD];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Status(i32),
    /// By number, since a real-time signal has no name.
    Signal(i32),
}

impl Exit {
    pub fn succeeded(self) -> bool {
        self == Exit::Status(0)
    }

    /// As a shell reports it.
    pub fn code(self) -> u8 {
        match self {
            Exit::Status(status) => status as u8,
            Exit::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Exit::Status(status) => write!(f, "exit status {status}"),
            Exit::Signal(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "killed by {signal}"),
                Err(_) => write!(f, "killed by signal {number}"),
            },
        }
    }
}

/// The next child that has ended, if any.
pub fn reap() -> Option<(Pid, Exit)> {
    reap_among(None)
}

/// How this child has ended, if it has.
pub fn reap_child(pid: Pid) -> Option<Exit> {
    reap_among(Some(pid)).map(|(_, exit)| exit)
}

fn reap_among(children: Option<Pid>) -> Option<(Pid, Exit)> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer. The `waitpid` of `nix` loses a child that a real-time signal has killed.
    let pid = unsafe { libc::waitpid(children.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG) };
    let exit = match libc::WIFEXITED(status) {
        true => Exit::Status(libc::WEXITSTATUS(status)),
        false => Exit::Signal(libc::WTERMSIG(status)),
    };
    (pid > 0).then_some((Pid::from_raw(pid), exit))
}

/// Runs `body` in a copy of this process that has only the standard descriptors, the log's and `keep`. It starts
/// with every signal blocked and no handler, and must not use or drop any object that owns another descriptor.
pub fn fork_worker(name: &CStr, keep: &[RawFd], body: impl FnOnce() -> i32) -> io::Result<Pid> {
    // A signal that arrived now would run this process's handlers in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: every program here has one thread, so the child inherits no lock that is held.
    let forked = unsafe { fork() };
    if let Ok(ForkResult::Child) = forked {
        for handled in HANDLED {
            // SAFETY: the default action runs no code of ours.
            let _ = unsafe { signal(handled, SigHandler::SigDfl) };
        }
        let _ = nix::sys::prctl::set_name(name);
        privileges::reset_oom_score();
        close_all_but(keep.iter().copied().chain(logging::after_fork()).collect());
        // Unwinding would drop the parent's objects, whose descriptors are closed here.
        let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or(101);
        // SAFETY: ends the process without running the parent's exit handlers or flushing its buffers.
        unsafe { libc::_exit(status) }
    }
    mask.thread_set_mask()?;
    match forked? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => unreachable!("the child has exited"),
    }
}

fn close_all_but(mut keep: Vec<RawFd>) {
    keep.push(RawFd::MAX);
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep {
        // SAFETY: the objects that own these descriptors are never used or dropped in this process.
        unsafe {
            if first < kept && libc::syscall(libc::SYS_close_range, first, kept - 1, 0) != 0 {
                // Before Linux 5.9.
                for descriptor in first..kept.min(HIGHEST_DESCRIPTOR + 1) {
                    libc::close(descriptor);
                }
            }
        }
        first = first.max(kept.saturating_add(1));
    }
}

/// Looks on `PATH`, then beside this program, then where system programs are installed.
pub fn find_program(names: &[&str]) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let beside = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let system = ["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from);
    let folders = std::env::split_paths(&path).chain(beside).chain(system);
    let found =
        folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))).find(|file| is_executable(file));
    std::path::absolute(found?).ok()
}

/// Those of `programs`, each with its setting, that could not be run now.
pub fn missing_programs<'a>(programs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let exists =
        |name: &str| if name.contains('/') { is_executable(name.as_ref()) } else { find_program(&[name]).is_some() };
    let missing = programs.filter(|(_, name)| !exists(name));
    missing.map(|(key, name)| format!("{key}: {name:?} is missing, or is not one executable file")).collect()
}

fn is_executable(file: &Path) -> bool {
    file.is_file() && nix::unistd::access(file, nix::unistd::AccessFlags::X_OK).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_a_real_time_signal_has_killed_is_reported() {
        let child = std::process::Command::new("sh").args(["-c", "kill -40 $$"]).spawn().map(|child| child.id());
        let pid = Pid::from_raw(child.unwrap() as i32);
        let exit = std::iter::repeat_with(|| reap_child(pid)).flatten().next().unwrap();
        assert_eq!((exit.to_string().as_str(), exit.code()), ("killed by signal 40", 168));
    }
}
