//! A host's own `/etc`, `/var/lib` and `/run`, for commands that use the default paths. Needs root.

use super::host::Host;
use super::lan::Namespace;
use super::run;
use std::path::PathBuf;
use std::process::Command;

pub struct System {
    pub root: PathBuf,
}

impl System {
    /// Of the user and the group `saunafs`.
    pub const SERVERS_ID: u32 = 59_421;

    /// As it is with our package and no other. It replaces an earlier one of that name.
    pub fn new(host: &Host, name: &str) -> System {
        let root = host.folder.join(name);
        let script = r#"rm -rf "$0"; mkdir -p "$0"; cd "$0"; mkdir -p etc/leil var/lib run/leil-uraft
            cp /etc/passwd /etc/group /etc/hosts /etc/ld.so.cache etc; sed -i /^saunafs:/d etc/passwd etc/group"#;
        run(Command::new("sh").args(["-ec", script]).arg(&root));
        System { root }
    }

    pub fn add_servers_user(&self) {
        let id = System::SERVERS_ID;
        self.change(&format!("echo saunafs:x:{id}:{id}::/:/bin/false >>etc/passwd; echo saunafs:x:{id}: >>etc/group"));
    }

    /// What Debian's package of the server leaves, besides its programs.
    pub fn add_server_package(&self) {
        self.add_servers_user();
        self.change(&format!(
            "mkdir etc/saunafs var/lib/saunafs; printf 'SFSM NEW' >var/lib/saunafs/metadata.sfs.empty
             chown {0}:{0} var/lib/saunafs",
            System::SERVERS_ID
        ));
    }

    fn change(&self, script: &str) {
        run(Command::new("sh").args(["-ec", script]).current_dir(&self.root));
    }

    /// The daemon's socket is where the rig expects it.
    pub fn command(&self, host: &Host, network: &Namespace, script: &str) -> Command {
        let (root, own) = (self.root.display(), host.folder.display());
        let mounts = format!(
            "for folder in etc var/lib run; do mount -n --bind {root}/$folder /$folder; done
             mount -n --bind {own}/run /run/leil-uraft"
        );
        let mut command = host.command_in(network, "unshare");
        command.args(["-m", "sh", "-ec", &format!("{mounts}\n{script}")]);
        command
    }

    #[track_caller]
    pub fn sh(&self, host: &Host, script: &str) -> String {
        run(&mut self.command(host, &host.net, script))
    }
}
