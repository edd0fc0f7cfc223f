//! What a command prints, and how it ends.

use crate::config;
use crate::report::printable;
use anyhow::Context;
use std::io::Write;
use std::process::ExitCode;

pub const NO_MASTER: u8 = 4;

pub enum Failure {
    Refused(String),
    /// The leader changed during a change of members, so it is worth asking again.
    Interrupted,
    Usage(String),
    NoDaemon(String),
    NoMaster(String),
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

/// Ignores errors, so that a closed pipe can't interrupt a change half-way.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(&line.to_string()));
}

pub fn print(text: &str) -> Outcome {
    std::io::stdout().write_all(text.as_bytes()).context("cannot write")?;
    Ok(ExitCode::SUCCESS)
}
