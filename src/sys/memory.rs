//! How much of a process stays in memory.

use nix::libc;
use nix::sys::mman::{MlockAllFlags, mlockall};

/// With `everything`, also reads in the code that has yet to run. Returns whether it was permitted.
pub fn lock(everything: bool) -> bool {
    // Not MCL_FUTURE: under a small RLIMIT_MEMLOCK that would make allocations fail.
    let locked = mlockall(MlockAllFlags::from_bits_retain(libc::MCL_CURRENT | libc::MCL_ONFAULT)).is_ok();
    let (start, length) = code();
    // SAFETY: locking changes no contents.
    locked && (!everything || unsafe { libc::mlock(start, length) } == 0)
}

/// Unmaps this program's code, of which an idle process then brings back only what it runs.
/// The kernel maps 64 KiB around each page that is touched, so start-up leaves nearly all of it.
pub fn shed_code() {
    let (start, length) = code();
    // SAFETY: the range is never written to, so the kernel maps the same bytes again on demand.
    unsafe {
        libc::munlock(start, length);
        libc::madvise(start, length, libc::MADV_DONTNEED);
    }
}

/// The program's constants and instructions, which every linker puts between these two symbols.
fn code() -> (*mut libc::c_void, usize) {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    (start.cast_mut().cast(), end.addr() - start.addr())
}
