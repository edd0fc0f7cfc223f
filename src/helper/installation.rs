//! Which of the files and programs on this host are the server's. Those of another generation may be left over.

use crate::config::default_files;
use crate::generations::{ALL, Generation, LIZARDFS};
use crate::sys::process::find_program;
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};

/// A program of this generation or one akin to it, such as its server.
pub fn program(generation: &Generation, name: fn(&Generation) -> &'static str) -> Result<PathBuf> {
    let names: Vec<_> = generation.family().map(name).collect();
    find_program(&names).with_context(|| format!("found no {} on PATH", names.join(" or ")))
}

/// The generation of the installed server that would read a file of this one.
pub fn installed(generation: &Generation) -> Option<&'static Generation> {
    let server = program(generation, |generation| generation.server).ok()?;
    generation.family().find(|generation| server.ends_with(generation.server))
}

/// The generation that gives its server's file this name.
pub fn named_by(file: &Path) -> Option<&'static Generation> {
    ALL.into_iter().find(|generation| file.ends_with(generation.master_config))
}

/// Looks beside the daemon's file. Each default folder stands in for the others.
pub fn find_master_config(uraft_file: Option<&Path>) -> Result<PathBuf> {
    let files = default_files();
    let defaults: Vec<_> = files.iter().filter_map(|file| file.parent()).collect();
    let own = uraft_file.and_then(Path::parent).unwrap_or(defaults[0]);
    let mut folders = vec![own];
    for folder in defaults.iter().filter(|_| defaults.contains(&own)) {
        folders.extend((!folders.contains(folder)).then_some(folder));
    }
    let is_for_lizardfs = uraft_file.is_some_and(|file| file.ends_with(LIZARDFS.uraft_config));
    choose(&folders, is_for_lizardfs, |generation| installed(generation).is_some())
}

/// The first file counts. Which programs are installed only ever makes that an error: a server that is missing for a
/// moment must not bring up an older one, with its old data.
fn choose(folders: &[&Path], is_for_lizardfs: bool, is_installed: impl Fn(&Generation) -> bool) -> Result<PathBuf> {
    let places =
        folders.iter().flat_map(|folder| ALL.map(|generation| (folder.join(generation.master_config), generation)));
    let found: Vec<_> = places.filter(|(path, _)| path.exists()).collect();
    let Some(((first, generation), others)) = found.split_first() else {
        let names = ALL.map(|generation| generation.master_config);
        let folders = Vec::from_iter(folders.iter().map(|folder| folder.to_string_lossy()));
        bail!("found none of {} in {}; 'leil-uraftctl setup' sets a server up", names.join(", "), folders.join(", "));
    };
    for (other, rival) in others {
        let is_unclear = if rival.is_akin_to(generation) {
            // Which of its folders LizardFS reads depends on its build.
            generation.is_akin_to(&LIZARDFS)
                && first.parent() != Some(folders[0])
                && !crate::config::are_alike(first, other)
        } else {
            is_installed(rival) && (!is_installed(generation) || (is_for_lizardfs && first.parent() == other.parent()))
        };
        if is_unclear {
            let [first, other] = [first, other].map(|path| path.display());
            bail!("the server's settings could be in {first} or in {other}; rename the one that is not in use");
        }
    }
    Ok(first.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leftover_file_is_passed_over_or_named_but_never_taken() {
        let both = "LeilFS SaunaFS LizardFS";
        for (files, is_for_lizardfs, installed, expected) in [
            (&["a/mfsmaster.cfg"][..], true, "LizardFS", Some("a/mfsmaster.cfg")),
            (&["b/sfsmaster.cfg"], false, "", Some("b/sfsmaster.cfg")),
            (&["a/sfsmaster.cfg", "a/leil-master.cfg"], false, both, Some("a/leil-master.cfg")),
            (&["a/sfsmaster.cfg", "a/mfsmaster.cfg"], false, both, Some("a/sfsmaster.cfg")),
            (&["b/sfsmaster.cfg", "c/mfsmaster.cfg"], false, both, Some("b/sfsmaster.cfg")),
            (&["a/mfsmaster.cfg", "b/sfsmaster.cfg"], true, both, Some("a/mfsmaster.cfg")),
            (&["a/mfsmaster.cfg", "b/mfsmaster.cfg"], true, both, Some("a/mfsmaster.cfg")),
            (&["a/sfsmaster.cfg", "a/mfsmaster.cfg"], true, both, None),
            (&["b/sfsmaster.cfg", "c/mfsmaster.cfg"], false, "LizardFS", None),
            (&["b/mfsmaster.cfg", "c/mfsmaster.cfg"], false, "LizardFS", None),
            (&[], false, both, None),
        ] {
            let root = tempfile::tempdir().unwrap();
            let folders = ["a", "b", "c"].map(|name| root.path().join(name));
            for name in files {
                let file = root.path().join(name);
                std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(&file, name)).unwrap();
            }
            let folders = folders.each_ref().map(PathBuf::as_path);
            let chosen = choose(&folders, is_for_lizardfs, |generation| installed.contains(generation.name));
            assert_eq!(chosen.ok(), expected.map(|name| root.path().join(name)), "{files:?} with {installed}");
        }
    }
}
