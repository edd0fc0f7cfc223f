//! What applications do on a mount, in numbered steps whose results can be checked afterwards.

use super::mount::Mount;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Each has a chunk, and a new master refuses clients while 100 chunks are missing. So it needs both of two chunkservers.
pub const STORED_FILES: u64 = 300;
/// The file of [`Work::Append`].
pub const JOURNAL: &str = "journal";
const FOLDER_SIZE: u64 = 1000;
const RECORD_BYTES: usize = 4096;

/// All but `MakeFolders` need a chunkserver. A filesystem has room for one client of each kind that writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Reads the files of [`store_files`] in turn. Wrong data is an error.
    Read,
    /// Writes a new file and syncs it.
    Write,
    /// As `Write`, in a folder of that writer's own.
    WriteAs(u8),
    /// Adds a record to one file and syncs it.
    Append,
    MakeFolders,
}

impl Work {
    pub fn step(self, root: &Path, number: u64) -> io::Result<()> {
        let path = self.path(root, number);
        match self {
            Work::Read if fs::read(&path)? == record(number % STORED_FILES) => Ok(()),
            Work::Read => Err(io::Error::other("wrong data")),
            Work::Write | Work::WriteAs(_) => write_file(&path, number),
            Work::Append => {
                let file = File::options().write(true).create(true).truncate(false).open(path)?;
                file.write_all_at(&record(number), number * RECORD_BYTES as u64)?;
                file.sync_all()
            }
            // This takes "it exists" for success, which is the answer to a request that is repeated after a failover.
            Work::MakeFolders => fs::create_dir_all(path),
        }
    }

    /// Whether the filesystem has what that step wrote or read.
    pub fn is_intact(self, root: &Path, number: u64) -> bool {
        let path = self.path(root, number);
        match self {
            Work::Read => self.step(root, number).is_ok(),
            Work::Write | Work::WriteAs(_) => fs::read(path).is_ok_and(|data| data == record(number)),
            Work::Append => {
                let mut data = vec![0; RECORD_BYTES];
                let read =
                    File::open(path).and_then(|file| file.read_exact_at(&mut data, number * RECORD_BYTES as u64));
                read.is_ok() && data == record(number)
            }
            Work::MakeFolders => path.exists(),
        }
    }

    fn path(self, root: &Path, number: u64) -> PathBuf {
        root.join(match self {
            Work::Read => format!("stored/{}", number % STORED_FILES),
            Work::Write => format!("written/{number}"),
            Work::WriteAs(writer) => format!("writer{writer}/{number}"),
            Work::Append => JOURNAL.to_owned(),
            Work::MakeFolders => format!("{}/{number}", number / FOLDER_SIZE),
        })
    }
}

#[track_caller]
pub fn store_files(mount: &Mount) {
    mount.run(|root| {
        for number in 0..STORED_FILES {
            write_file(&Work::Read.path(root, number), number).unwrap();
        }
    });
}

fn write_file(path: &Path, number: u64) -> io::Result<()> {
    let mut file = File::create(path).or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => fs::create_dir_all(path.parent().unwrap()).and_then(|()| File::create(path)),
        _ => Err(error),
    })?;
    file.write_all(&record(number))?;
    file.sync_all()
}

/// Never zeros, which is what a hole reads as.
fn record(number: u64) -> Vec<u8> {
    (!number).to_be_bytes().repeat(RECORD_BYTES / 8)
}
