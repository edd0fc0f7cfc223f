//! `make test-packages`: the Debian package in three containers booted with systemd, and without it.
//!
//! Needs root, debootstrap and systemd-nspawn. With `LEILFS_PREFIX` it uses the real server.

mod container;
#[path = "../rig/mod.rs"]
mod rig;
mod systemd;
mod without_systemd;

use rig::cluster::{Cluster, Server};
use rig::lan::Family;
use rig::{sandbox, stand_in, upstream};

type Part = (&'static str, fn(Cluster));

const PARTS: [Part; 4] = [
    ("systemd", systemd::operate),
    ("init-script", without_systemd::init_script),
    ("only-service", without_systemd::only_service),
    ("empty-root", without_systemd::empty_root),
];

fn main() {
    stand_in::run_if_named();
    if let Some(name) = sandbox::enter() {
        // systemd-nspawn keeps its files there.
        sandbox::mount_tmpfs("/run".as_ref(), "mode=755");
        let server = upstream::prefix().map_or(Server::StandIn, |_| Server::Real);
        let cluster = Cluster::with_defaults(if name == "systemd" { 3 } else { 1 }, server, Family::V4);
        return PARTS.into_iter().find(|(known, _)| *known == name).unwrap().1(cluster);
    }
    assert!(nix::unistd::geteuid().is_root(), "containers need root");
    container::prepare_tree();
    let wanted = std::env::args().nth(1);
    for (name, _) in PARTS.into_iter().filter(|(name, _)| wanted.as_deref().is_none_or(|wanted| wanted == *name)) {
        let folder = tempfile::tempdir().unwrap();
        let status = sandbox::command(name, folder.path()).status().unwrap();
        container::remove_control_groups();
        assert!(status.success(), "{name} failed");
        println!("{name}: ok");
    }
}
