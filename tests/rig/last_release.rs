//! Release 0.2.0, built from git history. Build outside the sandbox, since cargo may have crates to fetch.

use super::{run, source_file};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// In a test's needs: the repository must have [`COMMIT`], which a shallow clone or a tarball lacks.
pub const HISTORY: &str = "git history";
const COMMIT: &str = "a5abb54ff5aec0bce160440d28078952cd056442";
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

fn git() -> Command {
    let mut command = Command::new("git");
    command.current_dir(source_file(""));
    command
}

pub fn has_history() -> bool {
    git().args(["cat-file", "-e", COMMIT]).output().is_ok_and(|output| output.status.success())
}

pub fn programs() -> PathBuf {
    Path::new(CACHE).join(COMMIT)
}

pub fn packages() -> PathBuf {
    Path::new(CACHE).join("last-release")
}

pub fn build_programs() {
    build_once(&programs(), |source| {
        // Unoptimised and on one core, since other tests are running.
        run(Command::new(env!("CARGO"))
            .args("install --debug --locked --jobs 1 --path . --root . --target-dir target".split(' '))
            .envs([("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "0"), ("CARGO_INCREMENTAL", "0")])
            .current_dir(source));
    });
}

pub fn build_packages() {
    build_programs();
    build_once(&packages(), |source| {
        for format in ["deb", "rpm"] {
            let mut build = Command::new(source.join(format!("conf/package/build-{format}.sh")));
            build.arg(programs()).arg("0.2.0").arg(source.join("bin"));
            run(build.env("DPKG_DEB_COMPRESSOR_TYPE", "none").current_dir(source));
        }
    });
}

/// `build` gets the release's source, and leaves its results in the folder `bin` there.
fn build_once(result: &Path, build: impl FnOnce(&Path)) {
    fs::create_dir_all(CACHE).unwrap();
    let lock = fs::File::create(result.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if result.exists() {
        return;
    }
    let scratch = tempfile::tempdir_in(CACHE).unwrap();
    let source = scratch.path();
    run(git().args(["archive", COMMIT, "--output"]).arg(source.join("source.tar")));
    run(Command::new("tar").args(["-xf", "source.tar"]).current_dir(source));
    build(source);
    fs::rename(source.join("bin"), result).unwrap();
}
