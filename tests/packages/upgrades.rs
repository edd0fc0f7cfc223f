//! Real package managers, with a repository in which upstream's `leil-uraft` has the higher version.
//!
//! Debian has none of the packages that are replaced here, so `upstream.sh` makes them. dnf and rpm are Debian's builds, in the Debian tree.

use crate::container::{Container, SAUNAFS, shell};
use crate::rig::cluster::Cluster;
use crate::rig::{last_release, program, source_file, wait_until};

pub struct Manager {
    format: &'static str,
    /// Makes `/repo` its only repository.
    set_up: &'static str,
    /// After the files in `/repo` have changed.
    refresh: &'static str,
    command: &'static str,
    /// Succeeds if an upgrade would install upstream's package.
    would_take_upstream: &'static str,
    recommends: &'static str,
}

pub const APT: Manager = Manager {
    format: "deb",
    set_up: "echo 'deb [trusted=yes] file:/repo ./' >/etc/apt/sources.list; rm -f /etc/apt/sources.list.d/*",
    refresh: "cd /repo; for file in *.deb; do
                  dpkg-deb -f $file; echo Filename: ./$file; echo Size: $(stat -c %s $file)
                  echo SHA256: $(sha256sum <$file | cut -c -64); echo
              done >Packages; apt-get update",
    command: "apt-get -y",
    would_take_upstream: "apt-get -s dist-upgrade | grep 'Inst leil-uraft.*(5.10'",
    recommends: "dpkg-query -W -f '${Recommends}' leil-uraft",
};

pub const DNF: Manager = Manager {
    format: "rpm",
    // Its database knows nothing of what Debian's packages have installed.
    set_up: "apt-get install dnf rpm createrepo-c; mkdir -p /etc/yum.repos.d
             printf '[local]\\nname=local\\nbaseurl=file:///repo\\ngpgcheck=0\\n' >/etc/yum.repos.d/local.repo
             echo '%_dbpath /var/lib/rpm' >/root/.rpmmacros; mkdir -p /etc/rpm; cp /root/.rpmmacros /etc/rpm/macros
             rpm -i --nodeps /files/base.rpm",
    refresh: "createrepo_c /repo; dnf --releasever 1 clean all",
    command: "dnf -y --releasever 1",
    would_take_upstream: "dnf --releasever 1 list --upgrades | grep 'leil-uraft.* 5.10'",
    recommends: "rpm -q --recommends leil-uraft",
};

impl Manager {
    fn boot(&self, cluster: &Cluster) -> Container {
        let mut node = Container::new(&cluster[0]);
        let Manager { format, .. } = self;
        shell(&format!(
            "cd {root}; mkdir files repo; cp {first}/*.{format} files/first.{format}
             cp {packages}/leil-uraft[-_]{version}[-_]*.{format} files/ours.{format}
             {upstream} {format} leil-uraft 5.10.0 $PWD/repo; {upstream} {format} leilfs-uraft 5.10.0 $PWD/files
             {upstream} {format} lizardfs-uraft 3.13.0 $PWD/files; {upstream} {format} leil-uraft 5.9.0 $PWD/files
             [ {format} = rpm ] || exit 0
             printf 'Name: base\\nVersion: 1\\nRelease: 1\\nSummary: test\\nLicense: none\\n' >base.spec
             for file in first ours; do rpm -qpR files/$file.rpm; done | grep -v '^rpmlib' | sed 's/^/Provides: /' >>base.spec
             printf '%%description\\n%%files\\n' >>base.spec
             rpmbuild --quiet -bb base.spec -D \"_topdir $PWD/tmp\" -D \"_rpmdir $PWD/files\" -D '_rpmfilename base.rpm'",
            root = node.root.display(),
            first = last_release::packages().display(),
            packages = program("../packages").display(),
            version = env!("CARGO_PKG_VERSION"),
            upstream = source_file("tests/packages/upstream.sh").display(),
        ));
        node.add_server(&cluster[0], &SAUNAFS);
        node.boot(&cluster[0]);
        node.sh(self.set_up);
        node.sh(self.refresh);
        node
    }

    fn run(&self, node: &Container, arguments: &str) -> String {
        node.sh(&format!("{} {}", self.command, arguments.replace("FORMAT", self.format)))
    }

    pub fn upgrade(&self, mut cluster: Cluster) {
        let mut node = self.boot(&cluster);
        self.upgrade_our_last_release(&node, &mut cluster);
        move_to_leilfs(&node, &cluster);
        for (upstream, unit) in [
            ("/repo/leil-uraft[-_]5*.FORMAT", "saunafs-uraft"),
            ("/files/leilfs-uraft*.FORMAT", "saunafs-uraft"),
            ("/files/lizardfs-uraft*.FORMAT", "lizardfs-uraft"),
        ] {
            self.run(&node, "remove leil-uraft");
            cluster.await_no_holder();
            assert!(!node.has_server());
            node.sh("rm -f /etc/systemd/system/*.wants/leil* /etc/sudoers.d/* /etc/sysctl.d/*uraft*");
            self.replace(&node, upstream, unit);
            cluster.await_master();
        }
        if self.format == "deb" {
            println!("  with dpkg alone, over a package that has its units in /lib");
            node.sh("dpkg -P leil-uraft; dpkg -i /files/lizardfs-uraft*.deb; systemctl enable --now lizardfs-uraft");
            node.sh("dpkg -i /ours.deb");
            node.expect_a_clean_conversion();
        }
        node.reboot(&cluster[0]);
        cluster.await_master();
        println!("  a package without our epoch would be replaced by upstream's");
        self.run(&node, "remove leil-uraft");
        node.sh(&format!("rm /repo/ours.*; {}", self.refresh));
        self.run(&node, "install /files/leil-uraft[-_]5.9*.FORMAT");
        node.sh(self.would_take_upstream);
    }

    fn upgrade_our_last_release(&self, node: &Container, cluster: &mut Cluster) {
        println!("  from 0.2.0, with a key");
        self.run(node, "install /files/first.FORMAT");
        node.write_config(cluster[0].set("URAFT_KEY_FILE", "/etc/saunafs/key"), "etc/saunafs/saunafs-uraft.cfg");
        node.sh(
            "leil-uraftctl keygen /etc/saunafs/key; chown saunafs /etc/saunafs/key; systemctl enable --now leil-uraft",
        );
        cluster.await_master();
        // Only the state file can carry this over.
        node.sh("leil-uraftctl pause");
        assert_ne!(node.try_sh(self.would_take_upstream).0, 0);
        node.sh(&format!("cp /files/ours.* /repo; {}", self.refresh));
        self.run(node, "upgrade");
        assert_ne!(node.try_sh(self.would_take_upstream).0, 0);
        assert!(node.sh(self.recommends).contains("leilfs-master"));
        node.sh("test -d /etc/leil");
        for (program, unit) in [("leil-uraft", "leil-uraft"), ("leil-uraft-helper", "leil-ha-master")] {
            let is_new = format!("cmp /usr/sbin/{program} /proc/$(systemctl show -p MainPID --value {unit})/exe");
            wait_until(&format!("{unit} to run the new program"), || node.try_sh(&is_new).0 == 0);
        }
        expect_state_and_key(node, cluster, "saunafs");
    }

    fn replace(&self, node: &Container, upstream: &str, unit: &str) {
        println!("  over {upstream}");
        // Otherwise a manager may prefer ours even now.
        node.sh(&format!("rm /repo/ours.*; {}", self.refresh));
        self.run(node, &format!("install {upstream}"));
        node.sh(&format!("systemctl enable --now {unit}"));
        wait_until("upstream's daemon", || node.try_sh("pgrep -x sleep").0 == 0);
        let host_files = || node.sh("grep -r . /etc/sudoers.d /etc/sysctl.d/*uraft*");
        let before = host_files();
        node.sh(&format!("cp /files/ours.* /repo; {}", self.refresh));
        let printed = self.run(node, if upstream.starts_with("/repo") { "upgrade" } else { "install leil-uraft" });
        assert!(printed.contains("is left from upstream's package"), "{printed}");
        assert_eq!(host_files(), before);
        assert_eq!(node.sh("find /etc/systemd/system -name '*fs-*'"), "");
        node.sh("! pgrep -r RSD -x sleep || exit; systemctl is-enabled leil-uraft; systemctl is-active leil-uraft");
    }
}

fn expect_state_and_key(node: &Container, cluster: &Cluster, user: &str) {
    wait_until("the stored pause", || {
        node.try_sh("leil-uraftctl status --json").1.replace(' ', "").contains("\"paused\":true")
    });
    // That fails unless the state file can be written.
    node.sh("leil-uraftctl resume");
    cluster.await_master();
    assert_eq!([node.users_of("leil-uraft"), node.users_of("sfsmaster")], [user, user]);
    node.sh(&format!("test $(stat -c %U /etc/saunafs/key) = {user}; systemctl reload leil-uraft"));
}

/// The server's upgrade, with nothing done to our package.
fn move_to_leilfs(node: &Container, cluster: &Cluster) {
    println!("  the server moves to the user leil");
    let (user, data) = ("leil", "var/lib/leil");
    node.sh(&format!(
        "leil-uraftctl pause; systemctl stop leil-ha-master; useradd --system --user-group {user}
         mv /var/lib/saunafs /{data}; chown -R {user}: /{data}
         sed -i 's|/var/lib/saunafs|/{data}|; s/= saunafs/= {user}/' /etc/saunafs/sfsmaster.cfg
         mv /etc/saunafs/sfsmaster.cfg /etc/leil/leil-master.cfg; systemctl start leil-uraft"
    ));
    expect_state_and_key(node, cluster, user);
}
