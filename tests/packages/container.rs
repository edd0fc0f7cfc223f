//! A Debian sid system for one of the rig's hosts.

use crate::rig::host::Host;
use crate::rig::{program, run, source_file, upstream, wait_for, wait_until};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

const TREE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/sid");
const HIERARCHIES: [&str; 3] = ["/sys/fs/cgroup", "/sys/fs/cgroup/systemd", "/sys/fs/cgroup/unified"];
const CONTROL_GROUP: &str = "leil-uraft-test";
/// The process id of the run, which keeps its control groups apart from another's.
pub const RUN_VARIABLE: &str = "LEIL_PACKAGES_RUN";

pub fn shell(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]))
}

pub fn prepare_tree() {
    let original = upstream::prefix().map(|prefix| prefix.with_file_name("tree")).filter(|tree| tree.exists());
    let original = original.expect("LEILFS_PREFIX must be what tests/real/install.sh prints, with its tree beside it");
    if !Path::new(TREE).exists() {
        run(Command::new(source_file("tests/packages/tree.sh")).arg(original).arg(TREE));
    }
}

/// The blocks of shell commands on a page of the docs.
pub fn commands_on<const N: usize>(page: &str) -> [&str; N] {
    let blocks: Vec<_> = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    blocks.try_into().expect("the page has other steps now")
}

/// Where a server keeps its files, and as whom.
pub struct Layout {
    pub user: &'static str,
    pub settings: &'static str,
    pub data: &'static str,
}

pub const SAUNAFS: Layout = Layout { user: "saunafs", settings: "etc/saunafs", data: "var/lib/saunafs" };

pub fn remove_control_groups() {
    let run = std::process::id();
    for hierarchy in HIERARCHIES {
        shell(&format!(
            "find {hierarchy}/{CONTROL_GROUP}-{run}-* -depth -type d -exec rmdir {{}} + 2>/dev/null || true"
        ));
    }
}

pub struct Container {
    pub root: PathBuf,
    nspawn: Option<Child>,
}

impl Container {
    /// A copy of the tree with our package as `/ours.deb`, not yet installed.
    pub fn new(host: &Host) -> Container {
        let root = host.folder.join("root");
        let tree = root.display();
        let packages = program("../packages");
        shell(&format!(
            "cp -a {TREE} {tree}; cp {}/leil-uraft_{}_*.deb {tree}/ours.deb
             echo host{2} >{tree}/etc/hostname",
            packages.display(),
            env!("CARGO_PKG_VERSION"),
            host.id
        ));
        Container { root, nspawn: None }
    }

    /// Installs SaunaFS, and writes the host's configuration under upstream's file name.
    pub fn configure(&self, host: &mut Host) {
        self.add_server(host, &SAUNAFS);
        // Upstream's daemon can't find its id, and its helper looks up the floating IP and this host.
        self.write_config(host.set("URAFT_ID", host.id), "etc/saunafs/saunafs-uraft.cfg");
        let floating = &host.settings["URAFT_FLOATING_IP"];
        self.write("etc/hosts", &format!("127.0.0.1 localhost host{}\n{floating} floating\n", host.id));
    }

    pub fn write_config(&self, host: &mut Host, path: &str) {
        host.settings.retain(|key, _| !key.ends_with("_DIR"));
        host.write_config();
        self.write(path, &host.read("leil-uraft.cfg"));
    }

    /// Installs Debian's package of the server, and does what its administrator would.
    pub fn add_server(&self, host: &Host, layout: &Layout) {
        let Layout { user, settings, data } = layout;
        self.chroot("apt-get install saunafs-master");
        let master = host.read("sfsmaster.cfg").replace("= root", &format!("= {user}"));
        let master = master.replace(&format!("{}/data", host.folder.display()), &format!("/{data}"));
        let master = master.replace(&host.folder.display().to_string(), &format!("/{settings}"));
        self.write(&format!("{settings}/sfsmaster.cfg"), &master);
        self.write(&format!("{settings}/exports.cfg"), &host.read("exports.cfg"));
        fs::create_dir_all(self.root.join(data)).unwrap();
        fs::copy(host.data("metadata.sfs"), self.root.join(data).join("metadata.sfs")).unwrap();
        self.chroot(&format!("id {user} || useradd --system --user-group {user}; chown -R {user}: /{data}"));
    }

    /// Works whether or not the container runs.
    pub fn chroot(&self, script: &str) {
        run(Command::new("chroot").arg(&self.root).args(["sh", "-ec", script]));
    }

    /// Our package has all its files, and nothing of upstream's is left running, failed or half enabled.
    #[track_caller]
    pub fn expect_a_clean_conversion(&self) {
        assert_eq!(self.sh("dpkg -L leil-uraft | while read -r file; do [ -e $file ] || echo $file; done"), "");
        assert_eq!(self.sh("find /etc/systemd/system -name '*fs-*'"), "");
        assert_eq!(self.sh("systemctl list-units --all --no-legend '*fs-uraft*' '*fs-ha-master*'"), "");
        self.sh("test -x /etc/init.d/saunafs-uraft; systemctl is-enabled leil-uraft; systemctl is-active leil-uraft");
    }

    /// As `scp -p` would.
    pub fn copy_to(&self, others: &[Container], path: &str) {
        for other in others {
            run(Command::new("cp").arg("--preserve=mode").arg(self.root.join(path)).arg(other.root.join(path)));
        }
    }

    /// The users as whom a program runs.
    pub fn users_of(&self, program: &str) -> String {
        self.sh(&format!("ps -o user:32= -C {program} | sort -u"))
    }

    /// A server has stopped once it gives up its lock. Its process lasts a little longer.
    pub fn has_server(&self) -> bool {
        self.try_sh("grep -qs POSIX /dev/null $(pgrep -x sfsmaster | sed 's|.*|/proc/&/fdinfo/*|')").0 == 0
    }

    pub fn write(&self, path: &str, text: &str) {
        let file = self.root.join(path);
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
    }

    /// Starts `arguments`, or `--boot`, on the host's network and in a control group of its own.
    pub fn start(&mut self, host: &Host, arguments: &[&str]) {
        let groups = HIERARCHIES.map(|hierarchy| {
            let group = format!("{hierarchy}/{CONTROL_GROUP}-${RUN_VARIABLE}-$$");
            format!("if [ -e {hierarchy}/cgroup.procs ]; then mkdir -p {group}; echo $$ >{group}/cgroup.procs; fi; ")
        });
        let nspawn =
            "exec systemd-nspawn -q --register=no --keep-unit --console=pipe --link-journal=no --resolv-conf=off";
        let mut command = host.command("sh");
        command.args([
            "-ec",
            &format!("{}{nspawn} --network-namespace-path=/proc/self/ns/net \"$@\"", groups.concat()),
            "sh",
        ]);
        // This systemd knows only the second version of control groups.
        command.env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1");
        command
            .args(["--capability=CAP_NET_ADMIN", "-M", &format!("host{}", host.id), "-D"])
            .arg(&self.root)
            .args(arguments);
        self.nspawn = Some(command.stdout(host.log_file()).stderr(host.log_file()).spawn().unwrap());
    }

    pub fn boot(&mut self, host: &Host) {
        self.start(host, &["--boot"]);
        wait_until("the boot", || {
            ["running", "degraded"].contains(&self.try_sh("systemctl is-system-running").1.trim())
        });
    }

    pub fn reboot(&mut self, host: &Host) {
        self.try_sh("systemctl poweroff");
        self.await_exit();
        self.boot(host);
    }

    pub fn power_off(&mut self, host: &mut Host) {
        host.power_off();
        self.nspawn.take().unwrap().wait().unwrap();
    }

    pub fn await_exit(&mut self) -> i32 {
        let mut nspawn = self.nspawn.take().unwrap();
        wait_for("the container to stop", || nspawn.try_wait().unwrap()).code().unwrap()
    }

    pub fn init_pid(&self) -> Option<String> {
        let pid = self.nspawn.as_ref()?.id();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
        // Another child, which sets the container up, has the same root for a moment.
        let is_inside = |child: &&str| {
            let status = fs::read_to_string(format!("/proc/{child}/status")).unwrap_or_default();
            status.contains(&format!("NSpid:\t{child}\t1\n"))
                && Path::new(&format!("/proc/{child}/root/ours.deb")).exists()
        };
        children.split_whitespace().find(is_inside).map(str::to_owned)
    }

    pub fn try_sh(&self, script: &str) -> (i32, String) {
        let mut command = Command::new("nsenter");
        command.args(["-a", "-t", &wait_for("the container's init", || self.init_pid()), "sh", "-ec", script]);
        let output = command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").output().unwrap();
        (
            output.status.code().unwrap_or(-1),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let (status, printed) = self.try_sh(script);
        assert_eq!(status, 0, "{script}\n{printed}");
        printed.trim().to_owned()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() && self.init_pid().is_some() {
            // The tree goes with the test, and a busy server may have pushed the cause far up.
            let journal = format!("{TREE}-{}.journal", self.try_sh("cat /etc/hostname").1.trim());
            fs::write(&journal, self.try_sh("journalctl -o short-precise").1).unwrap();
            let latest = self.try_sh("leil-uraftctl status || :; journalctl -n 30 -o short-precise -u '*-uraft*'").1;
            eprintln!("--- {journal}\n{latest}");
        }
    }
}
