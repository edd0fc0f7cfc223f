//! Tests spell SaunaFS's names. For another generation, the rig turns them into that one's.

use std::sync::OnceLock;

/// Parts of names, and what takes their place.
pub type Naming = &'static [(&'static str, &'static str)];

pub const LIZARDFS: Naming = &[("sfs", "mfs"), ("saunafs", "lizardfs"), ("SFS", "MFS")];
pub const LEILFS: Naming = &[
    ("sfsmaster", "leil-master"),
    (".leil-master.lock", ".sfsmaster.lock"),
    ("sfsmetarestore", "leil-metarestore"),
    ("saunafs", "leil"),
];
/// In a data folder that has the newer names.
pub const LEILFS_RENAMED: Naming = &[
    LEILFS[0],
    LEILFS[1],
    LEILFS[2],
    LEILFS[3],
    ("metadata.sfs", "metadata.leil"),
    ("changelog.sfs", "changelog.leil"),
    ("sessions.sfs", "sessions.leil"),
];

static CHOSEN: OnceLock<Naming> = OnceLock::new();

/// For the rest of this process, which runs one test. Call it before making a cluster.
pub fn choose(naming: Naming) {
    assert_eq!(*CHOSEN.get_or_init(|| naming), naming);
}

pub fn named(text: &str) -> String {
    translate(CHOSEN.get().copied().unwrap_or_default(), text)
}

pub fn translate(naming: Naming, text: &str) -> String {
    naming.iter().fold(text.to_owned(), |text, (part, other)| text.replace(part, other))
}

/// Of the metadata files that the server writes.
pub fn signature() -> &'static [u8] {
    if CHOSEN.get() == Some(&LIZARDFS) { b"LIZM 2.9" } else { b"SFSM 2.9" }
}
