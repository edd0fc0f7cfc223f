//! The text of the state file and the runtime file: a header with a checksum, and a line of JSON.

use super::convert::{Convert, structs};
use super::fields::{Fields, FileReader, FileWriter};
use super::{later, v1};
use crate::node::{PersistentState, RuntimeState};
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use std::fmt;

const FORMAT: u32 = 1;

/// A file's contents.
pub trait Sealed: Convert + Clone + Default {
    /// The file's name, which its header repeats.
    const FILE: &str;

    /// What version 1 lacks.
    fn later(&mut self, _fields: &mut impl Fields) {}
}

impl Sealed for PersistentState {
    const FILE: &str = "state";

    fn later(&mut self, fields: &mut impl Fields) {
        later::state_file(self, fields);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runtime {
    pub boot_id: Option<String>,
    pub runtime: RuntimeState,
}

structs! {
    v1::RuntimeFile = Runtime { boot_id, note = runtime }
}

impl Sealed for Runtime {
    const FILE: &str = "runtime";

    fn later(&mut self, fields: &mut impl Fields) {
        fields.value(59, "state_is_out_of_date", &mut self.runtime.state_is_out_of_date);
    }
}

/// Displays as `LINE: cause`, to follow the file's name and a colon.
#[derive(Debug)]
pub enum UnsealError {
    NoHeader,
    /// The header names this format, which may be a later release's.
    Format(String),
    Checksum,
    Contents(serde_json::Error),
}

impl fmt::Display for UnsealError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            UnsealError::NoHeader => f.write_str("1: the header is missing"),
            UnsealError::Format(format) => {
                write!(f, "1: it has format {format:?}, and this release reads format {FORMAT}")
            }
            UnsealError::Checksum => f.write_str("2: the contents don't match their checksum"),
            UnsealError::Contents(error) => write!(f, "2: {error}"),
        }
    }
}

impl std::error::Error for UnsealError {}

#[derive(Serialize)]
struct Object<T> {
    #[serde(flatten)]
    v1: T,
    #[serde(flatten)]
    later: Map<String, Value>,
}

pub fn seal<T: Sealed>(value: &T) -> String {
    let mut fields = FileWriter::default();
    value.clone().later(&mut fields);
    let body = serde_json::to_string(&Object { v1: value.to_wire(), later: fields.0 }).unwrap_or_default();
    format!("leil-uraft {} {FORMAT} {}\n{body}\n", T::FILE, checksum(&body))
}

pub fn unseal<T: Sealed>(text: &str) -> Result<T, UnsealError> {
    let (header, body) = text.split_once('\n').unwrap_or((text, ""));
    let (format, sum) = match header.split(' ').collect::<Vec<_>>()[..] {
        ["leil-uraft", file, format, sum] if file == T::FILE => (format, sum),
        _ => return Err(UnsealError::NoHeader),
    };
    if format.parse() != Ok(FORMAT) {
        return Err(UnsealError::Format(format.to_owned()));
    }
    if sum != checksum(body.trim_end()) {
        return Err(UnsealError::Checksum);
    }
    let mut value = T::from_wire(serde_json::from_str(body).map_err(UnsealError::Contents)?);
    value.later(&mut FileReader(serde_json::from_str(body).unwrap_or_default()));
    Ok(value)
}

fn checksum(body: &str) -> String {
    hex::encode(Sha256::digest(body))
}
