//! A disk of its own for a host's data folder.

use super::cluster::Cluster;
use super::host::Host;
use super::{dumps, sandbox};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// Puts the host's data folder on the filesystem that `mount` makes.
pub fn move_to(host: &Host, mount: impl FnOnce(&Path)) {
    let metadata = fs::read(host.data("metadata.sfs")).unwrap();
    fs::remove_file(host.data("metadata.sfs")).unwrap();
    mount(&host.data(""));
    fs::write(host.data("metadata.sfs"), metadata).unwrap();
    // If the real server can't write this copy either, it writes one to this machine's root folder.
    std::os::unix::fs::symlink(host.folder.join("emergency"), host.data("metadata.sfs.emergency")).unwrap();
}

pub fn limit(host: &Host, mebibytes: u32) {
    move_to(host, |folder| sandbox::mount_tmpfs(folder, &format!("size={mebibytes}m")));
}

/// For host 0.
pub fn use_a_small_disk(cluster: &mut Cluster) {
    limit(&cluster[0], 2);
}

/// With the file `filler`, and leaving so many bytes.
pub fn fill(host: &Host, leaving: u64) {
    let mut filler = File::options().create(true).append(true).open(host.data("filler")).unwrap();
    while filler.write_all(&[1; 1 << 16]).is_ok() {}
    filler.set_len(filler.metadata().unwrap().len() - leaving).unwrap();
}

/// A dump that was under way would give back some room as it ended.
pub fn fill_for_good(host: &Host) {
    dumps::await_no_dump(host);
    fill(host, 0);
}
