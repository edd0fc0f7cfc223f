//! How a command ends.

use crate::config;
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

impl Failure {
    /// Its words, and the exit status.
    pub fn parts(self) -> (String, u8) {
        match self {
            Failure::Refused(why) => (why, 1),
            Failure::Interrupted => (crate::node::Progress::Interrupted.to_string(), 1),
            Failure::Usage(why) => (why, 2),
            Failure::NoDaemon(why) => (why, 3),
            Failure::NoMaster(why) => (why, NO_MASTER),
        }
    }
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
