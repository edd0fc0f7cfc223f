//! A file that must survive a power cut. A job writes it, so that a slow disk delays nothing else.

use crate::daemon::reactor::{Reactor, Source};
use crate::daemon::timers::Timer;
use crate::sys::{self, Job};
use crate::time::ms;
use crate::wire::{Sealed, seal};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

const RETRY: Duration = ms(2000);

pub struct Store<T> {
    /// Without one, nothing is written.
    folder: Option<PathBuf>,
    unstored: Option<Box<T>>,
    storing: Option<Box<T>>,
    job: Job<Result<(), String>>,
    /// The file was unreadable, and must be kept under this name before it is replaced.
    unreadable: Option<PathBuf>,
    /// Why the last write failed.
    pub error: Option<String>,
}

impl<T: Sealed> Store<T> {
    pub fn new(folder: Option<PathBuf>, unreadable: Option<PathBuf>) -> Store<T> {
        Store { folder, unstored: None, storing: None, job: Job::default(), unreadable, error: None }
    }

    pub fn set(&mut self, reactor: &mut Reactor, value: Box<T>) {
        self.unstored = self.folder.as_ref().map(|_| value);
        // A moment later, so that the fork doesn't compete with a promotion.
        reactor.timers.set_no_later_than(Timer::Store, sys::now() + ms(20));
    }

    pub fn start(&mut self, reactor: &mut Reactor) {
        let (Some(folder), None) = (&self.folder, &self.storing) else { return };
        let Some(value) = self.unstored.take() else { return };
        let write = || replace_durably(folder, &*value, self.unreadable.as_deref()).map_err(|error| error.to_string());
        match self.job.start(c"uraft-store", write).and_then(|()| reactor.watch_job(&mut self.job, Source::Store)) {
            Ok(()) => self.storing = Some(value),
            Err(error) => self.failed(reactor, value, &error),
        }
    }

    /// What has reached the disk, if anything.
    pub fn take_stored(&mut self, reactor: &mut Reactor) -> Option<Box<T>> {
        let written = self.job.take()?.unwrap_or_else(|error| Err(error.to_string()));
        let value = self.storing.take()?;
        if let Err(cause) = written {
            self.failed(reactor, value, &cause);
            return None;
        }
        self.unreadable = None;
        self.error = None;
        self.start(reactor);
        Some(value)
    }

    fn failed(&mut self, reactor: &mut Reactor, value: Box<T>, cause: &dyn std::fmt::Display) {
        if let Some(folder) = &self.folder {
            let error = format!("cannot write {}: {cause}", folder.join(T::FILE).display());
            log::error!("{error}; elections go on");
            self.error = Some(error);
        }
        self.unstored.get_or_insert(value);
        reactor.timers.set_no_later_than(Timer::Store, sys::now() + RETRY);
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
