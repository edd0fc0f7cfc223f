//! The installation that `LEILFS_PREFIX` names: the real server, its client and upstream's daemon.

use super::host::Host;
use super::naming::named;
use std::path::PathBuf;
use std::process::Command;

pub fn prefix() -> Option<PathBuf> {
    // An empty path is an error, and so stands for none.
    std::path::absolute(std::env::var_os("LEILFS_PREFIX")?).ok()
}

pub fn is_lizardfs() -> bool {
    prefix().is_some_and(|prefix| prefix.join("sbin/mfsmaster").exists())
}

/// Such as "5.8.0", by the word of the chunkserver.
pub fn release() -> String {
    let output =
        Command::new(program(["leil-chunkserver", if is_lizardfs() { "mfschunkserver" } else { "sfschunkserver" }]))
            .arg("-v")
            .output()
            .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    numbers.find(|number| number.matches('.').count() == 2).expect("a release").to_owned()
}

pub fn search_path() -> String {
    format!("{0}/sbin:{0}/bin", prefix().unwrap().display())
}

pub fn program(names: [&str; 2]) -> PathBuf {
    let places = ["sbin", "bin"]
        .into_iter()
        .flat_map(|folder| names.map(|name| prefix().unwrap().join(folder).join(named(name))));
    places.into_iter().find(|file| file.exists()).unwrap_or_else(|| panic!("LEILFS_PREFIX has no {names:?}"))
}

/// Upstream's helper has the paths of its files and programs built in, so each host gets a copy with its own.
pub fn install_helper(host: &Host) -> PathBuf {
    let original = program(["leil-uraft-helper", "saunafs-uraft-helper"]);
    let paths = [
        ("URAFT_CONFIG=", host.config_file()),
        ("MASTER_CONFIG=", host.folder.join(named("sfsmaster.cfg"))),
        ("METADATA_LOCK=", host.data("metadata.sfs.lock")),
        ("DATA_DIR=", host.data("")),
    ];
    let own_file = format!("-c '{}' -o ha-cluster-managed", paths[1].1.display());
    let localise = |line: &str| match paths.iter().find(|(name, _)| line.contains(name) && !line.starts_with('\t')) {
        Some((_, path)) => format!("{}='{}'\n", line.split('=').next().unwrap(), path.display()),
        None => line.replace("-o ha-cluster-managed", &own_file).replace("$(/usr/sbin/", "$(") + "\n",
    };
    let text: String = std::fs::read_to_string(&original).unwrap().lines().map(localise).collect();
    host.install(original.file_name().unwrap().to_str().unwrap(), &text)
}

pub fn start_daemon(host: &mut Host) {
    host.set("URAFT_ID", host.id).write_config();
    install_helper(host);
    let mut command = host.command(program(["leil-uraft", "saunafs-uraft"]));
    command.arg("-c").arg(host.config_file());
    host.spawn_daemon(command);
}

/// As upstream's unit does it.
pub fn stop_daemon(host: &mut Host) {
    host.end_daemon(nix::sys::signal::Signal::SIGTERM);
    host.command(install_helper(host)).arg("demote").stdout(host.log_file()).stderr(host.log_file()).status().unwrap();
}
