//! Applications that create, overwrite, append to, truncate and keep open their files, and their own record of it.
//!
//! The record says what each file must hold. An operation is in doubt if it failed, or fell into a window that a
//! failover may have lost: its part of the file may then be as before or as after. Nothing else is excused.

use super::cluster::Cluster;
use super::mount::{Call, Mount};
use super::{pause, wait_until};
use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Files are written in whole cells. Each repeats a stamp that names the file and the operation.
const CELL_BYTES: usize = 512;
const STAMP_BYTES: usize = 32;
/// Some files begin just before the end of the first block, so that they have data in two erasure-coded parts.
const CELLS_PER_BLOCK: usize = 65536 / CELL_BYTES;
const KEPT_OPEN: usize = 12;
const GAP_MILLIS: u64 = 40;
const FILES_OF_PROGRESS: usize = 10;
const READS_AT_ONCE: usize = 64;
const FAULTS_SHOWN: usize = 20;

#[derive(Clone, Debug)]
enum Change {
    Create,
    Write(Range<usize>),
    Truncate(usize),
}

#[derive(Clone, Debug)]
struct Operation {
    change: Change,
    began: Instant,
    /// `None` if it failed, or has yet to return.
    acknowledged: Option<Instant>,
}

#[derive(Clone)]
struct History {
    name: String,
    operations: Vec<Operation>,
}

#[derive(Default)]
struct Record {
    files: Vec<History>,
    errors: Vec<String>,
    stopping: bool,
}

#[derive(Default)]
pub struct Ledger {
    record: Arc<Mutex<Record>>,
    applications: Vec<(Call<()>, Mount)>,
}

/// A file as its application knows it.
struct Known {
    /// Its place in the record.
    index: usize,
    cells: usize,
    open: Option<File>,
}

struct Application {
    record: Arc<Mutex<Record>>,
    rng: fastrand::Rng,
    kept_open: VecDeque<Known>,
    closed: Vec<Known>,
}

impl Ledger {
    /// Starts one more application, which works in `folder`.
    pub fn start(&mut self, mount: &Mount, folder: &'static str, seed: u64) {
        let record = self.record.clone();
        let call = mount.spawn(move |root| {
            let rng = fastrand::Rng::with_seed(seed);
            let mut application = Application { record, rng, kept_open: VecDeque::new(), closed: Vec::new() };
            while !application.record.lock().unwrap().stopping {
                application.step(root, folder);
                pause(GAP_MILLIS);
            }
        });
        self.applications.push((call, mount.clone()));
    }

    /// Until the applications have made a few more files. One that waits for a truncation's lock holds up no other.
    pub fn await_progress(&self) {
        let files = || self.record.lock().unwrap().files.len();
        let before = files();
        wait_until("the applications to go on", || files() >= before + FILES_OF_PROGRESS);
    }

    /// The applications end after the operations that are under way.
    pub fn stop(&self) {
        self.record.lock().unwrap().stopping = true;
    }

    /// Reads every file through a new mount, and fails if the record doesn't allow what it holds. Returns a summary.
    pub fn judge(self, cluster: &Cluster, windows: &[Range<Instant>]) -> String {
        self.stop();
        let files = self.record.lock().unwrap().files.clone();
        let mount = Mount::impatient(cluster);
        let mut unread = files.clone();
        // A file may give EIO until it is mended.
        wait_until("every file to be readable", || {
            let before = unread.len();
            let mut faults = Vec::new();
            for (file, found) in read_all(&mount, std::mem::take(&mut unread)) {
                match found {
                    Ok(data) => faults.extend(file.check(Some(&data), windows).err()),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        faults.extend(file.check(None, windows).err());
                    }
                    Err(_) => unread.push(file),
                }
            }
            if !unread.is_empty() && unread.len() != before {
                let shown: Vec<_> = unread.iter().take(FAULTS_SHOWN).map(|file| file.describe(windows)).collect();
                eprintln!("{} files can't be read:\n{}", unread.len(), shown.join("\n"));
            }
            let shown = faults[..faults.len().min(FAULTS_SHOWN)].join("\n");
            assert!(faults.is_empty(), "{} of {} files are harmed:\n{shown}", faults.len(), files.len());
            unread.is_empty()
        });
        wait_until("the applications to end", || self.applications.iter().all(|(call, _)| call.is_finished()));
        self.applications.into_iter().for_each(|(call, _mount)| call.finish());

        let operations = || files.iter().flat_map(|file| &file.operations);
        let certain = operations().filter(|operation| operation.is_certain(windows)).count();
        assert!(certain > operations().count() / 2, "most operations are in doubt, so the check shows little");
        let slowest = operations().filter_map(|operation| Some(operation.acknowledged? - operation.began)).max();
        let errors = &self.record.lock().unwrap().errors;
        format!(
            "{} files are as their {} operations left them, of which {certain} were outside any lost window; \
             the slowest took {:?}, and {} failed: {:?}",
            files.len(),
            operations().count(),
            slowest.unwrap_or(Duration::ZERO),
            errors.len(),
            BTreeSet::from_iter(errors),
        )
    }
}

fn read_all(mount: &Mount, files: Vec<History>) -> Vec<(History, io::Result<Vec<u8>>)> {
    let read = |file: &History| {
        let file = file.clone();
        mount.spawn(move |root| {
            let found = fs::read(root.join(&file.name));
            (file, found)
        })
    };
    // One call for each file, so that a long check is not taken for a call that hangs.
    let batch = |files: &[History]| Vec::from_iter(files.iter().map(read)).into_iter().map(Call::finish);
    files.chunks(READS_AT_ONCE).flat_map(batch).collect()
}

impl Application {
    fn step(&mut self, root: &Path, folder: &str) {
        match self.rng.u8(..8) {
            0..3 if !self.kept_open.is_empty() => {
                let mut file = self.kept_open.remove(self.rng.usize(..self.kept_open.len())).unwrap();
                if self.change(root, &mut file) {
                    self.kept_open.push_front(file);
                }
            }
            3..6 if !self.closed.is_empty() => {
                let mut file = self.closed.swap_remove(self.rng.usize(..self.closed.len()));
                if self.change(root, &mut file) {
                    self.closed.push(file);
                }
            }
            _ => self.create(root, folder),
        }
    }

    fn create(&mut self, root: &Path, folder: &str) {
        let mut record = self.record.lock().unwrap();
        let index = record.files.len();
        record.files.push(History { name: format!("{folder}/{index}"), operations: Vec::new() });
        drop(record);
        let mut file = Known { index, cells: 0, open: None };
        let start = if self.rng.u8(..4) == 0 { CELLS_PER_BLOCK - 1 } else { 0 };
        let first = Change::Write(start..start + self.rng.usize(1..=4));
        if self.apply(root, &mut file, Change::Create) && self.apply(root, &mut file, first) {
            self.kept_open.push_back(file);
        }
        if self.kept_open.len() > KEPT_OPEN {
            self.closed.extend(self.kept_open.pop_front().map(|file| Known { open: None, ..file }));
        }
    }

    fn change(&mut self, root: &Path, file: &mut Known) -> bool {
        let near_the_end = file.cells - self.rng.usize(..=file.cells.min(6));
        let change = match self.rng.u8(..5) {
            0 | 1 => Change::Write(near_the_end..near_the_end + self.rng.usize(1..=3)),
            2 | 3 => Change::Write(file.cells..file.cells + self.rng.usize(1..=3)),
            _ => Change::Truncate(near_the_end + self.rng.usize(..=2)),
        };
        self.apply(root, file, change)
    }

    /// Records the change before it is tried. After a failure the file is left alone, since its state is not known.
    fn apply(&self, root: &Path, file: &mut Known, change: Change) -> bool {
        let mut record = self.record.lock().unwrap();
        if record.stopping {
            return false;
        }
        let history = &mut record.files[file.index];
        let (path, cell) = (root.join(&history.name), history.cell(history.operations.len()));
        history.operations.push(Operation { change: change.clone(), began: Instant::now(), acknowledged: None });
        drop(record);
        let result = file.perform(&path, &change, &cell);
        let mut record = self.record.lock().unwrap();
        match &result {
            Ok(()) => record.files[file.index].operations.last_mut().unwrap().acknowledged = Some(Instant::now()),
            Err(error) => record.errors.push(error.to_string()),
        }
        result.is_ok()
    }
}

impl Known {
    fn perform(&mut self, path: &Path, change: &Change, cell: &[u8]) -> io::Result<()> {
        let handle = || self.open.as_ref().map_or_else(|| File::options().write(true).open(path), File::try_clone);
        match change {
            Change::Create => self.open = Some(File::create(path)?),
            Change::Write(cells) => {
                let file = handle()?;
                file.write_all_at(&cell.repeat(cells.len()), (cells.start * CELL_BYTES) as u64)?;
                file.sync_all()?;
                self.cells = self.cells.max(cells.end);
            }
            Change::Truncate(cells) => {
                handle()?.set_len((cells * CELL_BYTES) as u64)?;
                self.cells = *cells;
            }
        }
        Ok(())
    }
}

impl Operation {
    fn is_certain(&self, windows: &[Range<Instant>]) -> bool {
        self.acknowledged.is_some_and(|end| windows.iter().all(|window| end < window.start || window.end < self.began))
    }
}

impl History {
    /// What the operation with that number writes to each of its cells.
    fn cell(&self, operation: usize) -> Vec<u8> {
        format!("{:STAMP_BYTES$}", format!("{} #{operation}", self.name)).repeat(CELL_BYTES / STAMP_BYTES).into_bytes()
    }

    /// `found` is `None` if there is no such file.
    fn check(&self, found: Option<&[u8]>, windows: &[Range<Instant>]) -> Result<(), String> {
        let fault = |what: String| Err(format!("{what}: {}", self.describe(windows)));
        let Some(found) = found else {
            // Only a lost creation excuses that, and then nothing can have been done to the file for certain.
            let is_excused = !self.operations.iter().any(|operation| operation.is_certain(windows));
            return if is_excused { Ok(()) } else { fault("it is gone".to_owned()) };
        };
        let mut lengths = BTreeSet::from([0]);
        // For each cell, the operations whose data it may hold. `None` stands for zeros.
        let mut cells = vec![vec![None]; found.len() / CELL_BYTES];
        for (number, operation) in self.operations.iter().enumerate() {
            let (touched, data, new_lengths) = match &operation.change {
                Change::Create => continue,
                Change::Write(cells) => {
                    (cells.clone(), Some(number), lengths.iter().map(|&length| cells.end.max(length)).collect())
                }
                Change::Truncate(length) => (*length..usize::MAX, None, BTreeSet::from([*length])),
            };
            let is_certain = operation.is_certain(windows);
            lengths = if is_certain { new_lengths } else { &lengths | &new_lengths };
            for allowed in cells.iter_mut().take(touched.end).skip(touched.start) {
                allowed.retain(|_| !is_certain);
                allowed.push(data);
            }
        }
        for (place, (cell, allowed)) in found.chunks(CELL_BYTES).zip(&cells).enumerate() {
            let is_held = |data: &Option<usize>| cell == data.map_or(vec![0; CELL_BYTES], |number| self.cell(number));
            if !allowed.iter().any(is_held) {
                let stamp = String::from_utf8_lossy(&cell[..STAMP_BYTES]);
                return fault(format!("cell {place} holds {:?}, not {allowed:?}", stamp.trim_matches([' ', '\0'])));
            }
        }
        if !lengths.iter().any(|length| length * CELL_BYTES == found.len()) {
            return fault(format!("it has {} bytes, not {lengths:?} cells", found.len()));
        }
        Ok(())
    }

    fn describe(&self, windows: &[Range<Instant>]) -> String {
        let step = |(number, operation): (usize, &Operation)| {
            let doubt = match operation.acknowledged {
                None => " unacknowledged",
                Some(_) if operation.is_certain(windows) => "",
                Some(_) => " in a window",
            };
            format!("#{number} {:?}{doubt} {:.1?} ago", operation.change, operation.began.elapsed())
        };
        format!("{}, after {}", self.name, Vec::from_iter(self.operations.iter().enumerate().map(step)).join(", "))
    }
}
