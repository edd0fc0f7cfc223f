//! Metadata files: backups, and files of any size for the real server, with folders of empty files and no chunks.

use super::cluster::{Cluster, Server};
use super::host::{Host, PASSWORD};
use super::naming::{self, named};
use super::{sandbox, stand_in, wait_for, wait_until};
use leil_uraft::helper::protocol::admin::Admin;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const ROOT: u32 = 1;
const FILES_PER_FOLDER: u32 = 1000;
const GOAL: u8 = 1;
const ALREADY_DUMPING: u8 = 49;
/// Some time in 2020.
const TIME: u32 = 1_600_000_000;

/// Gives every host the same file of that many inodes. Call it before any server starts.
pub fn install(cluster: &Cluster, inodes: u32) {
    let original = sandbox::folder().join("metadata.sfs");
    let inodes = inodes.max(ROOT);
    write(&original, inodes, u64::from(inodes) + 1).unwrap();
    for host in &cluster.hosts {
        // The server only ever replaces the file, so one copy does for all.
        let file = host.data("metadata.sfs");
        fs::remove_file(&file).and_then(|()| fs::hard_link(&original, &file)).unwrap();
    }
    fs::remove_file(original).unwrap();
}

/// Gives the host an empty filesystem that has had so many changes. Call it before its server starts.
pub fn install_version(host: &Host, version: u64) {
    let file = host.data("metadata.sfs");
    fs::remove_file(&file).and_then(|()| write(&file, ROOT, version)).unwrap();
}

/// Asks the server to write its metadata. It replies on this connection when it has.
pub fn begin_dump(host: &Host) -> Admin {
    let mut admin = host.net.inside(|| Admin::connect(([127, 0, 0, 1], 9421).into(), Duration::from_secs(60))).unwrap();
    admin.log_in(PASSWORD).unwrap();
    admin.0.write_all(&stand_in::frame(stand_in::DUMP, &[&[0; 5]])).unwrap();
    admin
}

/// Has the server write its metadata, and returns when it has.
pub fn dump(host: &Host) {
    wait_until("an earlier dump to end", || {
        let mut admin = begin_dump(host);
        let (_, status) =
            wait_for("the dump", || Some(admin.read_frame().unwrap()).filter(|frame| frame.0 == stand_in::DUMP + 1));
        status.last() != Some(&ALREADY_DUMPING)
    });
}

pub fn dumped_version(host: &Host) -> Option<u64> {
    stand_in::read_version(host.data("metadata.sfs"))
}

/// A backup of what that host's server has loaded, outside any data folder, and its version.
pub fn back_up(cluster: &Cluster, host: usize) -> (PathBuf, u64) {
    dump(&cluster[host]);
    let version = dumped_version(&cluster[host]).unwrap();
    let backup = sandbox::folder().join(format!("backup-{host}-{version}.sfs"));
    match cluster.server {
        Server::Real => _ = fs::copy(cluster[host].data("metadata.sfs"), &backup).unwrap(),
        Server::StandIn => write(&backup, ROOT, version).unwrap(),
    }
    (backup, version)
}

/// The root comes first, then the folders, then their files.
fn write(path: &Path, inodes: u32, version: u64) -> io::Result<()> {
    let last_folder = ROOT + (inodes - ROOT).div_ceil(FILES_PER_FOLDER + 1);
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    file.write_all(
        &[naming::signature(), &inodes.to_be_bytes(), &version.to_be_bytes(), &1u32.to_be_bytes()].concat(),
    )?;
    // Goal, mode, owner, group, three times and the trash time.
    let words = [0, 0, TIME, TIME, TIME, 0].map(u32::to_be_bytes);
    let attributes = [&[GOAL][..], &0o755u16.to_be_bytes(), words.as_flattened()].concat();
    section(&mut file, b"NODE 1.0", |file| {
        for id in ROOT..=inodes {
            // A file has a length, chunks and sessions too.
            let (kind, rest): (_, &[u8]) = if id <= last_folder { (b"d", &[]) } else { (b"f", &[0; 14]) };
            for part in [kind, &id.to_be_bytes()[..], &attributes, rest] {
                file.write_all(part)?;
            }
        }
        file.write_all(&[0])
    })?;
    section(&mut file, b"EDGE 1.0", |file| {
        for id in ROOT + 1..=inodes {
            let parent = if id <= last_folder { ROOT } else { ROOT + 1 + (id - last_folder - 1) / FILES_PER_FOLDER };
            let name = format!("i{id}");
            let length = (name.len() as u16).to_be_bytes();
            for part in [&parent.to_be_bytes()[..], &id.to_be_bytes(), &length, name.as_bytes()] {
                file.write_all(part)?;
            }
        }
        file.write_all(&[0; 10])
    })?;
    section(&mut file, b"FREE 1.0", |file| file.write_all(&[0; 4]))?;
    section(&mut file, b"CHNK 1.0", |file| file.write_all(&[&1u64.to_be_bytes()[..], &[0; 20]].concat()))?;
    file.write_all(named("[SFS EOF MARKER]").as_bytes())?;
    file.flush()
}

fn section(
    file: &mut BufWriter<File>,
    name: &[u8; 8],
    body: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    file.write_all(&[*name, [0; 8]].concat())?;
    let start = file.stream_position()?;
    body(file)?;
    let length = file.stream_position()? - start;
    file.flush()?;
    file.get_ref().write_all_at(&length.to_be_bytes(), start - 8)
}
