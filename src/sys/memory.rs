//! How much of a process stays in memory.

use nix::libc;
use nix::sys::mman::{MlockAllFlags, mlockall};

/// Keeps pages in memory once they are used. With `everything`, also reads in the code that has yet to run, so that
/// a stalled disk can't delay it. Returns whether that was permitted.
pub fn lock(everything: bool) -> bool {
    // Not MCL_FUTURE: under a small RLIMIT_MEMLOCK that would make allocations fail.
    let locked = mlockall(MlockAllFlags::from_bits_retain(libc::MCL_CURRENT | libc::MCL_ONFAULT)).is_ok();
    let (start, length) = code();
    // SAFETY: locking changes no contents.
    locked && (!everything || unsafe { libc::mlock(start, length) } == 0)
}

/// The program's constants and instructions, which every linker puts between these two symbols.
fn code() -> (*mut libc::c_void, usize) {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let start = &raw const __executable_start;
    let end = &raw const etext;
    (start.cast_mut().cast(), end.addr() - start.addr())
}
