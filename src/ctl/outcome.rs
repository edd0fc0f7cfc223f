//! What a command prints, and how it ends.

use crate::config;
use crate::report::printable;
use std::io::Write;
use std::process::ExitCode;

/// Each kind has its own exit status.
pub enum Failure {
    Refused(String),
    Usage(String),
    NoDaemon(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Failure {
        Failure::Refused(why)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Failure {
        Failure::Refused(format!("{error:#}"))
    }
}

impl From<config::Error> for Failure {
    fn from(error: config::Error) -> Failure {
        Failure::Refused(error.0)
    }
}

pub type Outcome = Result<ExitCode, Failure>;

/// A closed pipe is the reader's business, and must not interrupt a change half-way.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(&line.to_string()));
}
