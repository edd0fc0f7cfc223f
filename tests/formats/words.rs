//! What an operator reads has none of the protocol's own words. `docs/protocol.md` says what stands for each.

use std::fs;
use std::path::{Path, PathBuf};

const NOWHERE: &str = "promise promises promised stand stands standing stood floor frame frames branch branches \
                       timeline timelines ballot ballots native classic lease leases leader leaders";
/// A page has the room to explain these, and a message has not.
const NOT_IN_MESSAGES: &str =
    "term terms fence fenced fences fencing guard lead leads leading service services version";
const PHRASES: [&str; 2] = [" in reach ", " out of reach "];
/// Where the word has another meaning, or is a name that has been released.
const ALLOWED: [&str; 7] =
    ["--version", "print the version", "metadata-version", "uraft-guard", "/leader", "version=0.0.4", "503 service"];
/// The helper's messages use the words of its interface. The others hold names and texts that programs match.
const SPARED: [&str; 4] = ["src/helper", "src/helper_output.rs", "src/wire/v1.rs", "src/report/labels.rs"];
const PAGES: [&str; 8] = [
    "README.md",
    "docs/operations.md",
    "docs/runbooks.md",
    "man/leil-uraft.8",
    "man/leil-uraft.cfg.5",
    "man/leil-uraftctl.8",
    "conf/prometheus-alerts.yml",
    "conf/demo/demo.sh",
];

fn offences(text: &str, lists: &[&str]) -> Vec<String> {
    let text = ALLOWED.iter().fold(text.to_lowercase(), |text, allowed| text.replace(allowed, " "));
    // A word that touches `_` or `=` is part of a name.
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '=').collect();
    let sentence = format!(" {} ", words.join(" "));
    let banned = lists.iter().flat_map(|list| list.split(' ')).filter(|word| words.contains(word));
    banned.chain(PHRASES.into_iter().filter(|phrase| sentence.contains(phrase))).map(str::to_owned).collect()
}

/// The string literals that have a space, without what is in braces.
fn sentences(source: &str) -> Vec<String> {
    let mut rest = source.split("#[cfg(test)]\nmod tests {").next().unwrap().replace("'\"'", "");
    rest = rest.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    let rest = rest.replace("\\\\", "").replace("\\\"", "'").replace("\\n", " ");
    let literals = rest.split('"').skip(1).step_by(2).filter(|literal| literal.contains(' '));
    literals.map(|literal| literal.split(['{', '}']).step_by(2).collect()).collect()
}

/// Without what the page marks as a name.
fn prose(line: &str) -> String {
    let is_names = [".Sy ", ".It Sy ", ".Pa ", ".It Pa "].iter().any(|request| line.starts_with(request));
    if is_names { String::new() } else { line.split('`').step_by(2).collect() }
}

fn sources(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if SPARED.iter().any(|spared| path.ends_with(spared)) || path.ends_with("tests.rs") {
            continue;
        }
        if path.is_dir() { sources(&path, found) } else { found.push(path) }
    }
}

#[test]
fn no_message_or_page_has_a_word_of_the_protocol() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files = Vec::new();
    sources(&root.join("src"), &mut files);
    let mut found = Vec::new();
    let mut read = 0;
    // The core has no English but that of its assertions.
    for file in files.iter().filter(|file| !file.starts_with(root.join("src/node"))) {
        for text in sentences(&fs::read_to_string(file).unwrap()) {
            read += 1;
            let words = offences(&text, &[NOWHERE, NOT_IN_MESSAGES]);
            found.extend(words.iter().map(|word| format!("{}: {word:?} in {text:?}", file.display())));
        }
    }
    for page in PAGES {
        for (number, line) in fs::read_to_string(root.join(page)).unwrap().lines().enumerate() {
            let words = offences(&prose(line), &[NOWHERE]);
            found.extend(words.iter().map(|word| format!("{page}:{}: {word:?}", number + 1)));
        }
    }
    assert!(read > 500, "only {read} messages were found");
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_word_is_found_in_a_message_but_not_in_a_comment_or_a_name() {
    let source = "// a \"stale floor\"\nf(\"{floor} of floor_version\", '\"', \"no \\\"Promise\\\"\\nis in reach\");";
    let found: Vec<_> = sentences(source).iter().flat_map(|text| offences(text, &[NOWHERE])).collect();
    assert_eq!(found, ["promise", " in reach "]);
}
