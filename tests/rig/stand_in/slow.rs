//! The way in which the stand-in is slow, for as long as this file is in the data folder.

/// After a quick stop the process stays, as one does that waits for a dump or frees its memory.
pub const EXIT: &str = "fault-slow-exit";
