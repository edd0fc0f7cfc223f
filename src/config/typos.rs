//! Keys that are not settings, but nearly.

use super::Entry;

/// The setting that `key` was probably meant to be.
pub fn nearest_key<'a>(key: &str, keys: &'a [String]) -> Option<&'a String> {
    let key = key.split_whitespace().last()?.to_ascii_uppercase().replace('-', "_");
    let distance = |known: &String| {
        let unprefixed = known.strip_prefix("URAFT_") == Some(&key) || key.strip_prefix("URAFT_") == Some(known);
        if unprefixed { 1 } else { strsim::damerau_levenshtein(&key, known) }
    };
    keys.iter().filter(|known| key.len() < 64 && distance(known) <= 2).min_by_key(|known| distance(known))
}

pub fn typo_warning(entry: &Entry, keys: &[String]) -> Option<String> {
    let cause = match entry.value.as_object() {
        Some(table) if table.keys().any(|key| keys.contains(key)) => {
            "ignored; settings belong above any [table]".into()
        }
        _ => format!("not a setting, so it is ignored; did you mean {}?", nearest_key(&entry.key, keys)?),
    };
    Some(entry.error(cause).0)
}
