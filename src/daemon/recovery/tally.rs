//! Logging what one run of a verb has skipped and mended, and keeping it for the history.

use crate::helper_output::RecoveryLine;
use crate::report::{SKIPPED_LATE, count};
use crate::sys::logging::DECISION;
use crate::wire::failovers::{Aftermath, Ids, Mended};

/// For each run of a verb. It leaves room in the 10,000 lines that the journal takes from a service in 30 s.
const MAX_FILES_LOGGED: u64 = 5000;

#[derive(Default)]
pub struct Tally {
    pub(super) files: u64,
    /// A failure has let clients in first, so the history counts no id as skipped.
    pub(super) is_late: bool,
    /// Which failover and node it is about is left to the history.
    pub news: Option<Aftermath>,
}

impl Tally {
    pub fn add(&mut self, line: RecoveryLine) {
        match line {
            RecoveryLine::Step(_) => {}
            RecoveryLine::Skipped(ids) => {
                log::info!(target: DECISION, "skipped {} inode numbers and {} session ids", ids.inodes, ids.sessions);
                if self.is_late {
                    log::warn!("{SKIPPED_LATE}");
                }
                self.news.get_or_insert_default().skipped = Some(if self.is_late { Ids::default() } else { ids });
            }
            RecoveryLine::Used(ids) => self.news.get_or_insert_default().used = Some(ids),
            RecoveryLine::MendedFile(file) => {
                self.files += 1;
                if self.files <= MAX_FILES_LOGGED {
                    log::info!(target: DECISION, "mended inode {file}");
                } else if self.files == MAX_FILES_LOGGED + 1 {
                    log::info!(target: DECISION, "after {MAX_FILES_LOGGED} mended files, only their list names the rest");
                }
            }
            RecoveryLine::Mended { files, list } => {
                log::info!(target: DECISION, "mended {}, as listed in {list}", count(files, "file"));
                self.news.get_or_insert_default().mended = vec![Mended { files, node: String::new(), list }];
            }
        }
    }
}
