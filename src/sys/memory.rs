//! How much of a process stays in memory.

use nix::libc;
use nix::sys::mman::{MlockAllFlags, mlockall};
use std::ops::Range;

/// Keeps pages in memory once they are used. With `everything`, also reads in the code that has yet to run, so that
/// a stalled disk can't delay it. Returns whether that was permitted.
pub fn lock(everything: bool) -> bool {
    // Not MCL_FUTURE: under a small RLIMIT_MEMLOCK that would make allocations fail.
    let locked = mlockall(MlockAllFlags::from_bits_retain(libc::MCL_CURRENT | libc::MCL_ONFAULT)).is_ok();
    // SAFETY: locking changes no contents.
    let read_in = |part: Range<usize>| unsafe { libc::mlock(part.start as *const libc::c_void, part.len()) } == 0;
    let maps = || std::fs::read_to_string("/proc/self/maps");
    locked && (!everything || maps().is_ok_and(|maps| maps.lines().filter_map(code).all(read_in)))
}

/// The addresses in a line of `maps`, if that is for instructions or constants from a file.
fn code(line: &str) -> Option<Range<usize>> {
    let (addresses, rest) = line.split_once(' ').filter(|(_, rest)| rest.starts_with("r-"))?;
    let (start, end) = addresses.split_once('-').filter(|_| rest.contains('/'))?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}
