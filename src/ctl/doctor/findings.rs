//! What the checks print, and its count.

use crate::ctl::outcome::say;

#[derive(Default)]
pub struct Findings {
    pub problems: usize,
    pub warnings: usize,
}

impl Findings {
    pub fn ok(&mut self, text: impl std::fmt::Display) {
        say(format!("ok       {text}"));
    }

    pub fn warning(&mut self, text: impl std::fmt::Display) {
        self.warnings += 1;
        say(format!("warning  {text}"));
    }

    pub fn problem(&mut self, text: impl std::fmt::Display) {
        self.problems += 1;
        // `#` prints an error with its causes.
        say(format!("PROBLEM  {text:#}"));
    }
}
