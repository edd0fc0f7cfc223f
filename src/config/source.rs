//! Files and arguments, as a list of entries that remember where they came from.

use super::error::Error;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Of a key, a line or a parser's message in an error, which goes to the log and the status.
const MAX_QUOTED_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub value: Value,
    /// `FILE:LINE`, or the name of another source.
    pub origin: String,
}

impl Entry {
    pub fn new(key: &str, value: &str, origin: &str) -> Entry {
        Entry { key: key.to_owned(), value: value.into(), origin: origin.to_owned() }
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error(format!("{}: {}: {cause}", self.origin, excerpt(&self.key)))
    }
}

fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// Reads a small file. Comments may be in any encoding, and a pipe doesn't make this wait.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    if (&file).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the file is larger than 1 MiB"));
    }
    // With no writer it reads as an empty file, which would put every setting back to its default.
    if bytes.is_empty() && file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it is an empty pipe"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn parse(path: &Path, text: &str) -> Result<Vec<Entry>, Error> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\0') {
        return Err(Error(format!("{}:1: the file holds NUL bytes, as UTF-16 does; save it as UTF-8", path.display())));
    }
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return parse_toml(path, text);
    }
    let mut entries = Vec::new();
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let origin = format!("{}:{}", path.display(), index + 1);
        entries.extend(parse_line(line, &origin)?);
    }
    Ok(entries)
}

fn parse_line(line: &str, origin: &str) -> Result<Option<Entry>, Error> {
    let uncommented = line.split('#').next().unwrap_or_default().trim();
    if uncommented.is_empty() {
        return Ok(None);
    }
    let Some((key, rest)) = line.split_once('=').filter(|_| uncommented.contains('=')) else {
        let found = excerpt(uncommented);
        return Err(Error(format!(
            "{origin}: expected KEY = VALUE, or a comment that starts with #, but found {found:?}"
        )));
    };
    let rest = rest.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| rest.strip_prefix(quote)?.split_once(quote));
    let value = match quoted {
        Some((inside, after)) if after.trim_start().is_empty() || after.trim_start().starts_with('#') => inside,
        _ => rest.split('#').next().unwrap_or_default().trim_end(),
    };
    // A tab may set the word `elector` apart.
    let value = if key.trim() == super::settings::NODE_ADDRESS { &value.replace('\t', " ") } else { value };
    Ok(Some(Entry::new(key.trim(), value, origin)))
}

fn parse_toml(path: &Path, text: &str) -> Result<Vec<Entry>, Error> {
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let origin = |offset: usize| {
        let line = line_ends.partition_point(|&end| end < offset) + 1;
        format!("{}:{line}", path.display())
    };
    let table: BTreeMap<toml::Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        Error(format!(
            "{}: not valid TOML: {}",
            origin(error.span().map_or(0, |span| span.start)),
            excerpt(error.message())
        ))
    })?;
    let mut entries = Vec::new();
    for (key, value) in table {
        let start = key.span().start;
        let key = key.into_inner();
        let mut offset = start;
        match value {
            Value::Array(values) if key == super::settings::NODE_ADDRESS => {
                for value in values {
                    offset += value.as_str().and_then(|wanted| text[offset..].find(wanted)).unwrap_or(0);
                    entries.push(Entry { key: key.clone(), value, origin: origin(offset) });
                }
            }
            value => entries.push(Entry { key, value, origin: origin(start) }),
        }
    }
    Ok(entries)
}
