//! Telling a server that is silent because it works from one that is stuck, and how far its loading has come.
//!
//! Using the CPU is no sign of work, since an endless loop does that too. Each sign here is of something that ends.

use super::procfs;
use crate::helper::datadir::data_folder::DataFolder;
use crate::helper::protocol::admin::Status;
use crate::node::{Loading, ServerState};
use crate::sys;
use crate::time::{Time, ms};
use nix::unistd::Pid;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

/// Work counts as advancing for this long after it was last seen to.
const RECENT: Duration = ms(2000);
/// A process that only polls gains a tick of the kernel's time now and then, and one that forks a hundred a second.
const FORK_TICKS: u64 = 5;
/// Only an answer shows that a server has it all.
const LAST_PERCENT: u8 = 99;

/// When something was last seen to advance.
#[derive(Clone, Copy, Default)]
pub struct Advance(Option<Time>);

impl Advance {
    pub fn note(&mut self, has_advanced: bool) {
        self.0 = has_advanced.then(sys::now).or(self.0);
    }

    pub fn is_recent(self) -> bool {
        sys::now().is_within(RECENT, self.0)
    }
}

#[derive(Clone, Copy)]
struct Sample {
    user_ticks: u64,
    system_ticks: u64,
    sleeps: Option<u64>,
    /// Of the whole host, since a child that is being made can't be seen yet.
    page_tables: Option<u64>,
    memory: Option<u64>,
    /// The size of a dump or a download that the server itself is writing.
    draft: Option<u64>,
}

impl Sample {
    fn take(pid: Pid, folder: &DataFolder) -> Option<Sample> {
        let [user_ticks, system_ticks] = procfs::cpu_ticks(pid)?;
        Some(Sample {
            user_ticks,
            system_ticks,
            sleeps: procfs::sleeps(pid),
            page_tables: procfs::host_page_table_bytes(),
            memory: procfs::anonymous_bytes(pid),
            draft: size(&folder.draft()).filter(|_| procfs::children(pid).is_empty()),
        })
    }

    /// A fork is one long system call, which copies page tables and does not sleep.
    fn forks_since(self, earlier: Sample) -> bool {
        (self.user_ticks, self.sleeps) == (earlier.user_ticks, earlier.sleeps)
            && self.system_ticks >= earlier.system_ticks + FORK_TICKS
            && self.page_tables > earlier.page_tables
    }
}

fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|file| file.len())
}

/// One silence of one process.
#[derive(Default)]
pub struct Silence {
    last: Option<Sample>,
    advance: Advance,
    loading: Option<Loading>,
    /// Its CPU time at the last look, if it was neither running nor waiting for a disk or a child.
    ticks_at_rest: Option<u64>,
    /// It has been at rest at the last two looks, and used no CPU time in between.
    has_rested: bool,
}

impl Silence {
    /// `answer` is the last that the process has given.
    pub fn look(&mut self, pid: Pid, folder: &DataFolder, answer: Option<Status>) {
        let sample = Sample::take(pid, folder);
        let samples = std::mem::replace(&mut self.last, sample).zip(sample);
        let has_grown = samples.is_some_and(|(earlier, now)| now.memory > earlier.memory);
        if answer.is_none_or(|answer| answer.version == 0) {
            self.look_at_loading(pid, folder, answer, has_grown);
        }
        let works = samples.is_some_and(|(earlier, now)| now.draft > earlier.draft || now.forks_since(earlier));
        self.advance.note(works || (has_grown && self.loading.is_some()));
        let ticks = procfs::cpu_ticks_unless_in_io(pid);
        self.has_rested = std::mem::replace(&mut self.ticks_at_rest, ticks) == ticks && ticks.is_some();
    }

    /// The server maps the file and reads it from front to back. Then it applies the change logs and writes a dump,
    /// for which the last percent stands.
    fn look_at_loading(&mut self, pid: Pid, folder: &DataFolder, answer: Option<Status>, has_grown: bool) {
        let so_far = self.loading.filter(|loading| !loading.downloading);
        self.loading = if procfs::has_open(pid, &folder.metadata()) {
            let mapped = procfs::mapped_bytes(pid).filter(|_| folder.generation.maps_metadata);
            let read = mapped.and_then(|bytes| percent(bytes, size(&folder.metadata())?));
            Some(Loading { downloading: false, percent: read.max(so_far.and_then(|loading| loading.percent)) })
        } else if let Some(Loading { percent, .. }) = so_far {
            Some(Loading { downloading: false, percent: percent.map(|_| LAST_PERCENT) })
        } else if answer.is_some() && has_grown {
            // The open files of a server that has changed its user are hidden.
            Some(Loading::default())
        } else {
            answer.and_then(|answer| download(folder, answer))
        };
    }

    pub fn is_busy(&self) -> bool {
        self.advance.is_recent()
    }

    /// Parts of loading show no advance, but none goes without both the CPU and the disk. A slow download may
    /// advance on less than a tick of CPU time.
    pub fn is_frozen(&self) -> bool {
        self.has_rested && !self.is_busy()
    }

    pub fn loading(&self) -> Option<Loading> {
        self.loading
    }
}

/// A shadow that has a master and nothing in memory is downloading. Only the server knows how much is to come, so
/// the percent goes by the file that it had before.
pub fn download(folder: &DataFolder, answer: Status) -> Option<Loading> {
    (answer == Status { state: ServerState::Shadow, version: 0 }).then(|| {
        let sizes = size(&folder.draft()).zip(size(&folder.metadata())).filter(|(draft, old)| draft <= old);
        Loading { downloading: true, percent: sizes.and_then(|(draft, old)| percent(draft, old)) }
    })
}

/// Whether a download advances, from one look to the next.
#[derive(Default)]
pub struct DownloadWatch {
    /// A hash of the drafts' sizes and times.
    drafts: u64,
    advance: Advance,
}

impl DownloadWatch {
    /// The metadata, the change logs and the sessions each arrive in a file that ends in `.tmp`.
    pub fn is_stalled(&mut self, folder: &Path) -> bool {
        let Ok(files) = fs::read_dir(folder) else { return false };
        let mut hasher = DefaultHasher::new();
        for draft in files.flatten().filter(|file| file.path().extension() == Some("tmp".as_ref())) {
            draft.metadata().ok().map(|about| (about.len(), about.modified().ok())).hash(&mut hasher);
        }
        self.advance.note(std::mem::replace(&mut self.drafts, hasher.finish()) != self.drafts);
        !self.advance.is_recent()
    }
}

fn percent(part: u64, whole: u64) -> Option<u8> {
    Some(part.saturating_mul(100).checked_div(whole)?.min(LAST_PERCENT.into()) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_write_to_a_draft_advances_a_download_whatever_the_clock_says() {
        let folder = tempfile::tempdir().unwrap();
        let leftover = fs::File::create(folder.path().join("sessions.sfs.tmp")).unwrap();
        leftover.set_modified(std::time::SystemTime::now() + ms(86_400_000)).unwrap();
        let mut watch = DownloadWatch::default();
        let writes = [
            ("metadata.sfs.tmp", "1", false),
            ("metadata.sfs.tmp", "12", false),
            ("changelog.sfs", "1", true),
            ("changelog.sfs.1.tmp", "1", false),
        ];
        for (file, text, is_stalled) in writes {
            fs::write(folder.path().join(file), text).unwrap();
            watch.advance = Advance::default();
            assert_eq!(watch.is_stalled(folder.path()), is_stalled, "{file} with {text}");
        }
    }

    #[test]
    fn a_loop_is_no_fork() {
        let sample = |user_ticks, system_ticks, tables| Sample {
            user_ticks,
            system_ticks,
            sleeps: Some(1),
            page_tables: Some(tables),
            memory: None,
            draft: None,
        };
        let before = sample(10, 10, 10);
        assert!(sample(10, 110, 20).forks_since(before));
        let has_slept = Sample { sleeps: Some(2), ..sample(10, 110, 20) };
        for other in [has_slept, sample(110, 10, 20), sample(20, 100, 20), sample(10, 110, 10), sample(10, 11, 20)] {
            assert!(!other.forks_since(before));
        }
    }
}
