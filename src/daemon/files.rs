//! The state file and the runtime file. The daemon works without either, only more cautiously.

use super::reactor::Reactor;
use super::timers::Timer;
use crate::config::{Config, read_text};
use crate::node::{PersistentState, RuntimeState};
use crate::sys;
use crate::sys::process::{Exit, fork_worker};
use crate::time::ms;
use crate::wire::{Runtime, Sealed, seal, unseal};
use anyhow::{Context, Result, bail};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const STORE_RETRY: Duration = ms(2000);

/// A folder that no other daemon is using.
struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    fn claim(path: &str) -> Result<Folder> {
        let lock = fs::create_dir_all(path).and_then(|()| File::open(path)).context(format!("cannot use {path}"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => bail!("another daemon is using {path}"),
            _ => Ok(Folder { path: path.into(), _lock: lock }),
        }
    }

    /// `None` if the file is there but unreadable. It stays in place until a new one replaces it.
    fn load<T: Sealed>(&self) -> Option<T> {
        let file = self.path.join(T::FILE);
        let cause = match read_text(&file).map(|text| unseal(&text)) {
            Ok(Ok(value)) => return Some(value),
            Err(error) if error.kind() == ErrorKind::NotFound => return Some(T::default()),
            Err(error) => format!(" cannot read it: {error}"),
            Ok(Err(cause)) => cause.to_string(),
        };
        let aside = self.aside::<T>();
        log::error!("{}:{cause}; starting without it, and keeping it as {}", file.display(), aside.display());
        // A hard link, unlike a copy, needs no space and no permission to read.
        let _ = fs::hard_link(&file, aside);
        None
    }

    /// Where a damaged file is kept. The name has its modification time, so any number of restarts keep one copy.
    fn aside<T: Sealed>(&self) -> PathBuf {
        let file = self.path.join(T::FILE);
        let written = fs::metadata(&file).map_or(0, |metadata| metadata.mtime());
        file.with_extension(format!("damaged-{written}"))
    }
}

pub struct Files {
    state: Option<Folder>,
    run: Option<Folder>,
    boot_id: Option<String>,
    /// The runtime file is out of date, and could be neither replaced nor removed.
    unwritten_runtime: Option<RuntimeState>,
    unstored: Option<Box<PersistentState>>,
    storing: Option<(Pid, Box<PersistentState>)>,
    /// The state file was unreadable, and must be kept under this name before it is replaced.
    unreadable: Option<PathBuf>,
    /// Why the last write failed.
    pub store_error: Option<String>,
    pub warnings: Vec<String>,
}

impl Files {
    pub fn open(config: &Config) -> (Files, RuntimeState, PersistentState) {
        let mut warnings = Vec::new();
        let mut claim = |path: &str, loss: &str| {
            Folder::claim(path).map_err(|error| warnings.push(format!("{error:#}; running without {loss}"))).ok()
        };
        let state_dir = &config.settings.uraft_state_dir.0;
        let run_dir = &config.settings.uraft_run_dir.0;
        let state = claim(state_dir, "a state file, so a restart forgets the floor");
        let run = match &state {
            Some(folder) if Path::new(state_dir) == Path::new(run_dir) => {
                File::open(run_dir).ok().map(|unlocked| Folder { path: folder.path.clone(), _lock: unlocked })
            }
            _ => claim(run_dir, "a runtime file or a control socket"),
        };
        for warning in &warnings {
            log::warn!("{warning}");
        }
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned());
        let persistent = state.as_ref().map_or_else(PersistentState::default, |folder| {
            folder.load().unwrap_or(PersistentState { lost: true, ..PersistentState::default() })
        });
        let unreadable = state.as_ref().filter(|_| persistent.lost).map(Folder::aside::<PersistentState>);
        let Runtime { boot_id: written_in, mut runtime } = run.as_ref().and_then(Folder::load).unwrap_or_default();
        if boot_id.is_none() || written_in != boot_id {
            runtime = RuntimeState { promise_ms: runtime.promise_ms, ..RuntimeState::default() };
        }
        let mut files = Files {
            state,
            run,
            boot_id,
            unwritten_runtime: None,
            unstored: None,
            storing: None,
            unreadable,
            store_error: None,
            warnings,
        };
        files.write_runtime(runtime);
        if files.unwritten_runtime.is_some() {
            // The last daemon may not have been able to update the file either, so don't trust whom it says was
            // backed.
            runtime.promised_to = None;
        }
        (files, runtime, persistent)
    }

    pub fn has_run_folder(&self) -> bool {
        self.run.is_some()
    }

    /// Writes the runtime file from the event loop, so its folder should be a tmpfs. Removing the old file first is
    /// safe, since a node that starts without one votes for nobody until any promise has run out. It also spares a
    /// disk the flush that replacing a file would set off.
    pub fn write_runtime(&mut self, runtime: RuntimeState) {
        let Some(folder) = &self.run else { return };
        let file = folder.path.join(Runtime::FILE);
        let draft = folder.path.join("runtime.new");
        let stuck = fs::remove_file(&file).is_err_and(|error| error.kind() != ErrorKind::NotFound);
        self.unwritten_runtime = stuck.then_some(runtime);
        let text = seal(&Runtime { boot_id: self.boot_id.clone(), runtime });
        if let Err(error) = fs::write(&draft, text).and_then(|()| fs::rename(&draft, &file)) {
            log::warn!("cannot write {}: {error}; a restart will back nobody for one promise period", file.display());
        }
    }

    pub fn retry_note(&mut self) {
        if let Some(runtime) = self.unwritten_runtime {
            self.write_runtime(runtime);
        }
    }

    pub fn store(&mut self, reactor: &mut Reactor, persistent: Box<PersistentState>) {
        self.unstored = self.state.as_ref().map(|_| persistent);
        // A moment later, so that the fork doesn't compete with a promotion.
        reactor.timers.set_no_later_than(Timer::Store, sys::now() + ms(20));
    }

    pub fn start_storing(&mut self, reactor: &mut Reactor) {
        let (Some(folder), None) = (&self.state, &self.storing) else { return };
        let Some(persistent) = self.unstored.take() else { return };
        let worker = fork_worker(c"uraft-store", &[], || {
            let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL);
            replace_durably(&folder.path, &*persistent, self.unreadable.as_deref())
                .map_or_else(|error| error.raw_os_error().unwrap_or(nix::libc::EIO), |()| 0)
        });
        match worker {
            Ok(pid) => self.storing = Some((pid, persistent)),
            Err(error) => self.store_failed(reactor, persistent, &error),
        }
    }

    /// Returns what has reached the disk, if anything.
    pub fn child_ended(&mut self, reactor: &mut Reactor, pid: Pid, exit: Exit) -> Option<Box<PersistentState>> {
        let (_, persistent) = self.storing.take_if(|(worker, _)| *worker == pid)?;
        match exit {
            Exit::Status(0) => {
                self.unreadable = None;
                self.store_error = None;
                self.start_storing(reactor);
                return Some(persistent);
            }
            Exit::Status(code) => self.store_failed(reactor, persistent, &io::Error::from_raw_os_error(code)),
            Exit::Signal(_) => self.store_failed(reactor, persistent, &exit),
        }
        None
    }

    fn store_failed(&mut self, reactor: &mut Reactor, persistent: Box<PersistentState>, cause: &dyn std::fmt::Display) {
        if let Some(folder) = &self.state {
            let error = format!("cannot write {}: {cause}", folder.path.join(PersistentState::FILE).display());
            log::error!("{error}; elections go on");
            self.store_error = Some(error);
        }
        self.unstored.get_or_insert(persistent);
        reactor.timers.set(Timer::Store, sys::now() + STORE_RETRY);
    }

    pub fn is_stored(&self) -> bool {
        self.unstored.is_none() && self.storing.is_none()
    }
}

fn replace_durably<T: Sealed>(folder: &Path, value: &T, aside: Option<&Path>) -> io::Result<()> {
    let file = folder.join(T::FILE);
    let draft = folder.join(T::FILE).with_extension("new");
    let _ = fs::remove_file(&draft);
    let mut output = File::create_new(&draft)?;
    output.write_all(seal(value).as_bytes())?;
    output.sync_all()?;
    if let Some(aside) = aside.filter(|aside| !aside.exists() && file.exists()) {
        fs::rename(&file, aside)?;
    }
    fs::rename(&draft, file)?;
    File::open(folder)?.sync_all()
}
