//! Answers go to stdout, and everything else to stderr.

use crate::helper_output::RecoveryLine;
use crate::node::Recovery;
use anyhow::{Context, Result};
use std::io::Write;

/// For the daemon's log. The daemon may be gone, and its pipe with it.
pub fn say(line: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn print(line: impl std::fmt::Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").context("cannot write")
}

/// With a newline only on a terminal, since upstream's daemon takes one for junk.
pub fn answer(word: impl std::fmt::Display) -> Result<()> {
    let mut stdout = std::io::stdout();
    let end = if std::io::IsTerminal::is_terminal(&stdout) { "\n" } else { "" };
    write!(stdout, "{word}{end}").and_then(|()| stdout.flush()).context("cannot write")
}

/// The step that `recover` has come to.
pub fn tell(step: Recovery) -> Result<Recovery> {
    print(RecoveryLine::Step(step).line()).map(|()| step)
}
