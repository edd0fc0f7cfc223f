//! `make test-packages`: the packages in containers booted with systemd, and without it.
//!
//! Arguments choose among the parts. Needs root, systemd-nspawn, rpmbuild, nft, the git history, and in
//! `LEILFS_PREFIX` the server of `tests/real/install.sh`.

mod container;
mod first_setup;
mod from_git;
mod migration;
mod redis;
#[path = "../rig/mod.rs"]
mod rig;
mod site;
mod systemd;
mod upgrades;
mod without_systemd;

use rig::cluster::{Cluster, Server};
use rig::lan::Family;
use rig::{last_release, sandbox};

/// A name, the number of hosts, what must be done outside the sandbox first, and the test.
type Part = (&'static str, usize, fn(), fn(Cluster));

const PARTS: [Part; 11] = [
    ("migration", 3, || {}, migration::there_and_back),
    ("systemd", 3, || {}, systemd::operate),
    ("first-setup", 3, || {}, first_setup::with_the_server_installed_later),
    ("group", 3, || {}, first_setup::in_a_group),
    ("redis", 3, || {}, redis::follow_the_page),
    ("apt", 1, last_release::build_packages, |cluster| upgrades::APT.upgrade(cluster)),
    ("dnf", 1, last_release::build_packages, |cluster| upgrades::DNF.upgrade(cluster)),
    ("init-script", 1, || {}, without_systemd::init_script),
    ("only-service", 1, || {}, without_systemd::only_service),
    ("empty-root", 1, || {}, without_systemd::empty_root),
    ("from-git", 3, from_git::prepare, from_git::fail_over),
];

fn main() {
    if let Some(name) = sandbox::enter() {
        // systemd-nspawn keeps its files there.
        sandbox::mount_tmpfs("/run".as_ref(), "mode=755");
        let (_, size, _, test) = PARTS.into_iter().find(|part| part.0 == name).unwrap();
        return test(Cluster::with_defaults(size, Server::Real, Family::V4));
    }
    assert!(nix::unistd::geteuid().is_root(), "containers need root");
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let names = PARTS.map(|part| part.0);
    assert!(wanted.iter().all(|word| names.contains(&word.as_str())), "the parts are {names:?}");
    container::prepare_tree();
    let mut failed = Vec::new();
    for (name, _, prepare, _) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            prepare();
            let folder = tempfile::tempdir().unwrap();
            let mut command = sandbox::command(name, folder.path());
            let passed =
                command.env(container::RUN_VARIABLE, std::process::id().to_string()).status().unwrap().success();
            container::remove_control_groups();
            println!("{name}: {}", if passed { "ok" } else { "FAILED" });
            failed.extend((!passed).then_some(name));
        }
    }
    assert!(failed.is_empty(), "{failed:?} failed");
}
