//! The servers' settings that must agree for a takeover to work. Only the helper knows what they mean.

use serde::{Deserialize, Serialize};

pub const SETTINGS: usize = 14;
/// Those in the first places. A server that differs in one of them would turn clients away.
const VITAL: u16 = (1 << 10) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// Of each setting's meaning. Zero is not known, and agrees with any.
    pub digests: [u32; SETTINGS],
    /// A bit for each in which the running server and its own files disagree.
    pub unapplied: u16,
}

/// A bit for each setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mismatch {
    pub differing: u16,
    pub unapplied: u16,
}

pub struct Comparison {
    pub vital: Mismatch,
    pub lesser: Mismatch,
}

impl Settings {
    /// A leader's files count only at its server's next start.
    pub fn beside(&self, wanted: &Settings, leads: bool) -> Comparison {
        let differing = self.differences(wanted);
        let unapplied = if leads { 0 } else { self.unapplied & VITAL };
        Comparison {
            vital: Mismatch { differing: differing & VITAL, unapplied },
            lesser: Mismatch { differing: differing & !VITAL, unapplied: self.unapplied & !unapplied },
        }
    }

    fn differences(&self, other: &Settings) -> u16 {
        let pairs = self.digests.iter().zip(&other.digests).enumerate();
        pairs.filter(|&(_, (&own, &other))| own != other && own != 0 && other != 0).map(|(place, _)| 1 << place).sum()
    }

    /// Those that most of `all` have, if that is at least two.
    pub fn of_most(all: &[Settings]) -> Option<Settings> {
        let is_usual =
            |one: &&Settings| 2 * all.iter().filter(|other| one.differences(other) & VITAL == 0).count() > all.len();
        all.iter().find(is_usual).filter(|_| all.len() > 1).copied()
    }
}

impl Mismatch {
    pub fn is_empty(self) -> bool {
        self == Mismatch::default()
    }
}
