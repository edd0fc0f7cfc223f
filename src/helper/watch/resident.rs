//! A process that stays to answer questions about the data folder, since a fork for each would cost too much.

use crate::sys::{self, Job};
use crate::time::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Resident<T> {
    job: Job<T>,
    folder: PathBuf,
    pub asked_at: Option<Time>,
    is_awaited: bool,
}

impl<T: Serialize + DeserializeOwned> Resident<T> {
    /// Does nothing while an answer is awaited, or without a process to spare. A new process calls `answer` for this
    /// request and every later one about the same folder.
    pub fn ask(&mut self, name: &CStr, folder: &Path, request: u8, mut answer: impl FnMut(u8) -> T) {
        if self.is_awaited {
            return;
        } else if self.folder != folder {
            self.folder = folder.to_owned();
            self.job.kill();
            self.job.result_by(Time::NEVER);
        }
        let _ = self.job.start_lasting(name, |owner| {
            while let Some(request) = owner.next_request() {
                owner.send(&answer(request));
            }
        });
        self.job.ask(request);
        self.asked_at = Some(sys::now());
        self.is_awaited = self.job.is_running();
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Becomes readable when there is an answer to take.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.job.source().filter(|_| self.is_awaited)
    }

    pub fn answer_by(&mut self, deadline: Time) -> Option<T> {
        let answer = self.is_awaited.then(|| self.job.result_by(deadline))?;
        self.is_awaited = answer.is_none() && self.job.is_running();
        answer
    }
}
