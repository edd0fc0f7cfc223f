//! Keys that are not settings, but nearly.

use super::source::Entry;

const MAX_EDITS: usize = 2;
const MAX_WARNINGS: usize = 20;

/// The setting that `key` was probably meant to be.
pub fn nearest_key<'a>(key: &str, keys: &'a [String]) -> Option<&'a String> {
    let key = key.split_whitespace().last()?.to_ascii_uppercase().replace('-', "_");
    let distance = |known: &String| {
        if known.strip_prefix("URAFT_") == Some(&key) || key.strip_prefix("URAFT_") == Some(known) {
            return Some(1);
        }
        // A difference in length and a foreign letter each cost an edit. Ruling keys out this way keeps a file with
        // thousands of them quick to read.
        let may_be_near = key.chars().count().abs_diff(known.len()) <= MAX_EDITS
            && key.chars().filter(|&letter| !known.contains(letter)).count() <= MAX_EDITS;
        may_be_near.then(|| strsim::damerau_levenshtein(&key, known)).filter(|&edits| edits <= MAX_EDITS)
    };
    keys.iter().filter_map(|known| Some((distance(known)?, known))).min().map(|(_, known)| known)
}

pub fn typo_warnings(unknown: &[Entry], keys: &[String]) -> Vec<String> {
    let mut all = unknown.iter().filter_map(|entry| Some((entry, typo_warning(entry, keys)?)));
    let mut warnings: Vec<_> = all.by_ref().take(MAX_WARNINGS).map(|(_, warning)| warning).collect();
    if let Some((entry, _)) = all.next() {
        warnings.push(format!("{}: more keys look misspelt; only the first {MAX_WARNINGS} are named", entry.origin));
    }
    warnings
}

fn typo_warning(entry: &Entry, keys: &[String]) -> Option<String> {
    let cause = match entry.value.as_object() {
        Some(table) if table.keys().any(|key| keys.contains(key)) => {
            "ignored; settings belong above any [table]".into()
        }
        _ => format!("not a setting, so it is ignored; did you mean {}?", nearest_key(&entry.key, keys)?),
    };
    Some(entry.error(cause).0)
}
