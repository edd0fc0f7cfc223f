//! The servers' settings that must agree for a takeover to work. Only the helper knows what they mean.

use serde::{Deserialize, Serialize};

pub const SETTINGS: usize = 14;
/// In the place of a digest: the setting would fail whatever the others have, and so is never the standard.
pub const WRONG: u32 = 1;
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

    fn differences(&self, wanted: &Settings) -> u16 {
        let differs = |own, wanted| own == WRONG || (own != wanted && own != 0 && wanted > WRONG);
        (0..SETTINGS).filter(|&at| differs(self.digests[at], wanted.digests[at])).map(|at| 1 << at).sum()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_is_wrong_in_itself_is_never_the_standard() {
        let [right, wrong] = [7, WRONG].map(|digest| Settings { digests: [digest; SETTINGS], unapplied: 0 });
        assert_eq!(Settings::of_most(&[wrong, wrong, right]), Some(right));
        assert!(right.beside(&wrong, false).vital.is_empty());
        assert!(!wrong.beside(&wrong, true).vital.is_empty());
    }
}
