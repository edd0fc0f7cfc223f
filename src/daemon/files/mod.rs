//! The state file, the runtime file and the history. The daemon works without them, only more cautiously.

pub mod failovers;
pub mod new_list;
pub mod reload;
pub mod store;

use super::reactor::Reactor;
use crate::config::{Config, read_text};
use crate::node::{PersistentState, RuntimeState};
use crate::wire::failovers::HistoryFile;
use crate::wire::{Runtime, Sealed, seal, unseal};
use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use store::Store;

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

    /// It has a state file that can't be replaced.
    fn is_stuck(&self) -> bool {
        let [file, trial] = [PersistentState::FILE, "state.trial"].map(|name| self.path.join(name));
        let has_room = fs::write(&trial, "\n").is_ok();
        let _ = fs::remove_file(trial);
        file.exists() && !has_room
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
    persistent: Store<PersistentState>,
    history: Store<HistoryFile>,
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
        let state = claim(state_dir, "a state file, so a restart forgets how fresh a new master must be");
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
            runtime = RuntimeState { promised_to: None, promoted: false, ..runtime };
        }
        // After a reboot there is no runtime file to say that the state file could not be written.
        runtime.state_is_out_of_date |= state.as_ref().is_some_and(Folder::is_stuck);
        let mut files = Files {
            persistent: Store::new(state.as_ref().map(|folder| folder.path.clone()), unreadable),
            history: Store::new(None, None),
            state,
            run,
            boot_id,
            unwritten_runtime: None,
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
            log::warn!(
                "cannot write {}: {error}; after a restart this node will not vote for one ELECTION_TIMEOUT_MIN",
                file.display()
            );
        }
    }

    pub fn retry_runtime(&mut self) {
        if let Some(runtime) = self.unwritten_runtime {
            self.write_runtime(runtime);
        }
    }

    pub fn store(&mut self, reactor: &mut Reactor, persistent: Box<PersistentState>) {
        self.persistent.set(reactor, persistent);
    }

    /// Call once, before [`Files::store_history`]. The error is where an unreadable file is kept.
    pub fn load_history(&mut self) -> Result<HistoryFile, PathBuf> {
        let Some(folder) = &self.state else { return Ok(HistoryFile::default()) };
        let loaded = folder.load().ok_or_else(|| folder.aside::<HistoryFile>());
        self.history = Store::new(Some(folder.path.clone()), loaded.as_ref().err().cloned());
        loaded
    }

    pub fn store_history(&mut self, reactor: &mut Reactor, history: HistoryFile) {
        self.history.set(reactor, Box::new(history));
    }

    pub fn start_storing(&mut self, reactor: &mut Reactor) {
        self.persistent.start(reactor);
        self.history.start(reactor);
    }

    /// Returns the state that has reached the disk, if any.
    pub fn take_stored(&mut self, reactor: &mut Reactor) -> Option<Box<PersistentState>> {
        self.history.take_stored(reactor);
        self.persistent.take_stored(reactor)
    }

    pub fn is_stored(&self) -> bool {
        self.persistent.is_stored() && self.history.is_stored()
    }

    /// What is wrong with the files just now.
    pub fn troubles(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().chain(&self.persistent.error).chain(&self.history.error)
    }
}
