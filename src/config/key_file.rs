//! The cluster's key file: one key per line, as 64 hexadecimal digits.

use super::error::Error;
use super::source::read_text;
use crate::wire::{KEY_LENGTH, MAX_KEYS};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub fn read_secrets(path: &Path) -> Result<Vec<[u8; KEY_LENGTH]>, Error> {
    let name = path.display();
    let unreadable = |error| Error(format!("{name}: cannot read the key file: {error}"));
    if std::fs::metadata(path).map_err(unreadable)?.permissions().mode() & 0o027 != 0 {
        return Err(Error(format!("{name}: other users can read or change this key file; run 'chmod 600' on it")));
    }
    parse(path, &read_text(path).map_err(unreadable)?)
}

pub fn parse(path: &Path, text: &str) -> Result<Vec<[u8; KEY_LENGTH]>, Error> {
    let name = path.display();
    let mut keys = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let digits = line.split('#').next().unwrap_or_default().trim();
        let mut secret = [0; KEY_LENGTH];
        match hex::decode_to_slice(digits, &mut secret) {
            Ok(()) => keys.push(secret),
            Err(_) if digits.is_empty() => {}
            // The line may be most of a secret, so it is not quoted.
            Err(_) => {
                let line = index + 1;
                return Err(Error(format!(
                    "{name}:{line}: a key is 64 hexadecimal digits; 'leil-uraftctl keygen' makes one"
                )));
            }
        }
    }
    if keys.is_empty() || keys.len() > MAX_KEYS {
        return Err(Error(format!("{name}: a key file holds one or two keys, and this one has {}", keys.len())));
    }
    Ok(keys)
}
