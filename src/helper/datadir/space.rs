//! How much the server can still write in its data folder.

use super::data_folder::DataFolder;
use super::disk;
use super::locks;
use crate::config::is_sandboxed;
use crate::sys;
use nix::errno::Errno;
use nix::libc;
use nix::sys::statvfs::{FsFlags, fstatvfs};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

/// From `<linux/quota.h>`.
const USER_QUOTA: i32 = 0;
const GROUP_QUOTA: i32 = 1;
const QUOTA_BLOCK_BYTES: u64 = 1024;

/// For a user other than root. What the filesystem doesn't count is `u64::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub free_files: u64,
    pub is_read_only: bool,
}

impl Space {
    #[allow(clippy::useless_conversion, reason = "the types are narrower on 32-bit targets")]
    pub fn of(folder: &DataFolder) -> Option<Space> {
        let open = File::open(folder).ok()?;
        let figures = fstatvfs(&open).ok()?;
        let bytes = |blocks| match figures.blocks() {
            0 => u64::MAX,
            _ => u64::from(blocks).saturating_mul(figures.fragment_size().into()),
        };
        let mut space = Space {
            total_bytes: bytes(figures.blocks()),
            free_bytes: bytes(figures.blocks_available()),
            free_files: if figures.files() == 0 { u64::MAX } else { figures.files_available().into() },
            is_read_only: match figures.flags().contains(FsFlags::ST_RDONLY) {
                true => !(is_sandboxed() && is_writable_elsewhere(&open)),
                false => locks::refuses_writers(folder),
            },
        };
        // A project's quota is in the figures above. The server makes its own files, so they tell who it is.
        let owner = fs::metadata(folder.metadata()).or_else(|_| open.metadata()).ok()?;
        for (kind, id) in [(USER_QUOTA, owner.uid()), (GROUP_QUOTA, owner.gid())] {
            if let Some(quota) = quota(&open, kind, id) {
                let now = sys::unix_time().as_secs();
                let hard = quota.dqb_bhardlimit.saturating_mul(QUOTA_BLOCK_BYTES);
                let files = left(quota.dqb_curinodes, quota.dqb_ihardlimit, quota.dqb_itime, now);
                space.free_bytes = space.free_bytes.min(left(quota.dqb_curspace, hard, quota.dqb_btime, now));
                space.free_files = space.free_files.min(files);
            }
        }
        Some(space)
    }
}

/// `grace_ends` is set while a soft limit is exceeded. Zero stands for no limit and no time.
fn left(used: u64, hard_limit: u64, grace_ends: u64, now: u64) -> u64 {
    match hard_limit {
        _ if (1..=now).contains(&grace_ends) => 0,
        0 => u64::MAX,
        limit => limit.saturating_sub(used),
    }
}

/// `None` without quotas, for root, whom they don't bind, and before Linux 5.14.
fn quota(folder: &File, kind: i32, id: u32) -> Option<libc::dqblk> {
    if id == 0 {
        return None;
    }
    // SAFETY: the struct is all integers, and the kernel writes no more than one of it.
    unsafe {
        let mut quota: libc::dqblk = std::mem::zeroed();
        let command = libc::QCMD(libc::Q_GETQUOTA, kind);
        Errno::result(libc::syscall(libc::SYS_quotactl_fd, folder.as_raw_fd(), command, id, &raw mut quota)).ok()?;
        Some(quota)
    }
}

/// Whether only this mount is read-only, as in the daemon's sandbox, and not the filesystem.
fn is_writable_elsewhere(folder: &File) -> bool {
    let read = |file: String| fs::read_to_string(file).unwrap_or_default();
    let about = read(format!("/proc/self/fdinfo/{}", folder.as_raw_fd()));
    let Some(id) = about.lines().find_map(|line| line.strip_prefix("mnt_id:")) else { return false };
    let mounts = read("/proc/self/mountinfo".into());
    let options =
        mounts.lines().find(|line| line.split(' ').next() == Some(id.trim())).and_then(|line| line.rsplit(' ').next());
    options.is_some_and(|options| !options.split(',').any(|option| ["ro", "emergency_ro"].contains(&option)))
}

/// `None` if the filesystem doesn't say.
pub fn free_bytes(folder: &DataFolder) -> Option<u64> {
    Space::of(folder).map(|space| if space.is_read_only || space.free_files == 0 { 0 } else { space.free_bytes })
}

/// On a full or read-only disk the server keeps running, but writes no change log.
pub fn is_full(folder: &DataFolder) -> bool {
    free_bytes(folder) == Some(0)
}

/// Goes by the size of the last dump, since the server deletes one that didn't fit.
pub fn has_room_for_dump(folder: &DataFolder) -> bool {
    free_bytes(folder)
        .is_none_or(|free| free > disk::size(&folder.metadata()).saturating_sub(disk::size(&folder.draft())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_binds_at_its_hard_limit_or_when_its_grace_is_over() {
        assert_eq!(left(70, 0, 0, 500), u64::MAX);
        assert_eq!(left(70, 100, 0, 500), 30);
        assert_eq!(left(170, 100, 0, 500), 0);
        assert_eq!(left(70, 100, 501, 500), 30);
        assert_eq!(left(70, 0, 499, 500), 0);
    }
}
