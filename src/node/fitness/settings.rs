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

impl Settings {
    pub fn beside(&self, wanted: Option<&Settings>) -> Mismatch {
        let pairs = self.digests.iter().zip(wanted.iter().flat_map(|wanted| &wanted.digests)).enumerate();
        let differing = pairs.filter(|&(_, (&own, &other))| own != other && own != 0 && other != 0);
        Mismatch { differing: differing.map(|(place, _)| 1 << place).sum(), unapplied: self.unapplied }
    }

    fn agrees_with(&self, other: &Settings) -> bool {
        self.beside(Some(other)).differing & VITAL == 0
    }

    /// Those that most of `all` have, if that is at least two.
    pub fn of_most(all: &[Settings]) -> Option<Settings> {
        let is_usual = |one: &&Settings| 2 * all.iter().filter(|other| one.agrees_with(other)).count() > all.len();
        all.iter().find(is_usual).filter(|_| all.len() > 1).copied()
    }
}

impl Mismatch {
    /// Into what would turn clients away, and the rest. A leader's files count only at its next start.
    pub fn split(self, leads: bool) -> [Mismatch; 2] {
        let unapplied = if leads { 0 } else { VITAL };
        [(VITAL, unapplied), (!VITAL, !unapplied)].map(|(differing, unapplied)| Mismatch {
            differing: self.differing & differing,
            unapplied: self.unapplied & unapplied,
        })
    }

    pub fn is_empty(self) -> bool {
        self == Mismatch::default()
    }
}
