//! What is wrong with a configuration.

use serde::{Deserialize, Serialize};

/// Names the file, the line and the cause.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(pub String);

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
