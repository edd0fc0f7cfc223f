//! A program in its own process group, with its output read without ever waiting for it.

pub use super::lines::Lines;

use super::process::fork_worker;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setpgid, setsid};
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub const CANNOT_RUN: i32 = 127;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub path: PathBuf,
    pub environment: Vec<(&'static str, String)>,
}

impl Program {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(arguments).envs(self.environment.iter().cloned());
        command
    }
}

/// Decides in the forked child, once its process group exists, whether the program may run.
pub trait ExecGate {
    fn descriptors(&self) -> Vec<RawFd>;
    fn admit(&self, group: Pid) -> bool;
}

/// Starts `command` in a new process group. Unlike `Command::spawn`, it doesn't wait for the
/// program to be loaded, which a busy disk can make slow.
pub fn launch(command: Command, pipes: Option<[BorrowedFd; 3]>, gate: Option<&dyn ExecGate>) -> io::Result<Pid> {
    let mut keep: Vec<_> = pipes.iter().flatten().map(AsRawFd::as_raw_fd).collect();
    keep.extend(gate.map(ExecGate::descriptors).unwrap_or_default());
    let pid = fork_worker(c"uraft-launch", &keep, || {
        let own_group = setpgid(Pid::from_raw(0), Pid::from_raw(0));
        let redirected = pipes.map_or(Ok(()), |[input, output, errors]| {
            dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(errors))
        });
        if own_group.and(redirected).is_err() || gate.is_some_and(|gate| !gate.admit(Pid::this())) {
            return CANNOT_RUN - 1;
        }
        become_program(command)
    })?;
    // Both sides set it, so the group exists whichever runs first.
    let _ = setpgid(pid, pid);
    Ok(pid)
}

/// Starts `command` in a session of its own, to outlive this process. It has no descriptor but `output`.
pub fn detach(mut command: Command, output: BorrowedFd) -> io::Result<Pid> {
    command.stdin(Stdio::null());
    fork_worker(c"uraft-launch", &[output.as_raw_fd()], || {
        match setsid().and(dup2_stdout(output)).and(dup2_stderr(output)) {
            Ok(()) => become_program(command),
            Err(_) => CANNOT_RUN - 1,
        }
    })
}

/// Returns only if it can't.
fn become_program(mut command: Command) -> i32 {
    let _ = SigSet::empty().thread_set_mask();
    for variable in super::notify::VARIABLES {
        command.env_remove(variable);
    }
    let error = command.exec();
    eprintln!("cannot run {}: {error}", command.get_program().display());
    CANNOT_RUN
}

pub struct Child {
    pub pid: Pid,
    /// Drop it to give the program an empty input.
    pub input: Option<PipeWriter>,
    pub output: Lines,
    pub errors: Lines,
}

impl Child {
    pub fn spawn(command: Command, gate: Option<&dyn ExecGate>) -> io::Result<Child> {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let (errors, stderr) = io::pipe()?;
        let output = Lines::new(output)?;
        let errors = Lines::new(errors)?;
        fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let pid = launch(command, Some([stdin.as_fd(), stdout.as_fd(), stderr.as_fd()]), gate)?;
        Ok(Child { pid, input: Some(input), output, errors })
    }

    pub fn spawn_without_input(command: Command, gate: Option<&dyn ExecGate>) -> io::Result<Child> {
        Child::spawn(command, gate).map(|child| Child { input: None, ..child })
    }

    pub fn kill_group(&self) {
        let _ = killpg(self.pid, Signal::SIGKILL);
    }

    /// Passes what the program wrote to stderr on to the log.
    pub fn log_errors(&mut self, name: &str, ended: bool) {
        super::logging::relay(name, &self.errors.read(ended));
    }
}
