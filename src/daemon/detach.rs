//! Going to the background, and telling whoever started the daemon that it is up.

use crate::sys::log_writer::{self, is_regular_file};
use crate::sys::logging;
use crate::sys::notify::ServiceManager;
use anyhow::{Context, Result, ensure};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};
use std::fs::{File, TryLockError};
use std::io::{PipeWriter, Read, Write};
use std::path::{Path, PathBuf};

pub struct Startup {
    /// The parent exits with success when it reads a byte from this, and with failure when it closes.
    parent: Option<PipeWriter>,
    pidfile: Option<PathBuf>,
    /// Keeps a second daemon from replacing the pid file, or removing it.
    pidfile_lock: Option<File>,
    complete: bool,
}

impl Startup {
    /// With `detach`, returns only in the child.
    pub fn begin(detach: bool, pidfile: Option<PathBuf>) -> Result<Startup> {
        let mut startup = Startup { parent: None, pidfile, pidfile_lock: None, complete: false };
        if detach {
            let (mut from_child, to_parent) = std::io::pipe().context("cannot make a pipe")?;
            // SAFETY: there is one thread, so the child inherits no lock that is held.
            if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? {
                drop(to_parent);
                let started = from_child.read_exact(&mut [0]).is_ok();
                if !started {
                    // Its error message must be out before the shell's prompt.
                    let _ = nix::sys::wait::waitpid(child, None);
                }
                std::process::exit(i32::from(!started));
            }
            setsid().and(nix::unistd::chdir("/")).context("cannot detach")?;
            startup.parent = Some(to_parent);
        }
        Ok(startup)
    }

    /// Call once the ports are bound, and before any lasting child is started.
    pub fn detach(&mut self) -> Result<()> {
        if self.complete {
            return Ok(());
        }
        if let Some(path) = &self.pidfile {
            self.pidfile_lock = Some(write_pid(path).context(format!("cannot write {}", path.display()))?);
        }
        self.complete = true;
        if self.parent.is_some() {
            let null = File::options().read(true).write(true).open("/dev/null").context("cannot open /dev/null")?;
            // With no syslog, a file that stderr was sent to is the only log there is.
            let errors = if is_regular_file(std::io::stderr()) { Ok(()) } else { dup2_stderr(&null) };
            dup2_stdin(&null).and(dup2_stdout(&null)).and(errors).context("cannot detach")?;
            logging::init();
        }
        log_writer::start_if_needed();
        Ok(())
    }

    /// Whoever started the daemon may run `leil-uraftctl` next.
    pub fn succeed(&mut self) {
        if let Some(mut parent) = self.parent.take() {
            let _ = parent.write_all(&[0]);
        }
        ServiceManager::from_environment().tell("READY=1");
    }
}

fn write_pid(path: &Path) -> Result<File> {
    let mut file = File::options().append(true).create(true).open(path)?;
    ensure!(!matches!(file.try_lock(), Err(TryLockError::WouldBlock)), "another daemon is using it");
    // It may be /dev/null.
    let _ = file.set_len(0);
    file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
    Ok(file)
}

impl Drop for Startup {
    fn drop(&mut self) {
        if let Some(path) = self.pidfile.as_ref().filter(|_| self.complete) {
            let _ = std::fs::remove_file(path);
        }
    }
}
