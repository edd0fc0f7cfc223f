#!/bin/sh
# Makes the system that every container starts as, from the tree of tests/real/install.sh.
# Usage: tree.sh THAT_TREE NEW_TREE
set -eu
draft=$2.draft
rm -rf --one-file-system "$draft"
cp -a "$1" "$draft"
printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$draft/usr/sbin/policy-rc.d"
echo 'APT::Get::Assume-Yes "true"; APT::Install-Recommends "false";' >"$draft/etc/apt/apt.conf.d/unattended"

# The host has never had SaunaFS, though it has its libraries. The containers reach no mirror, so whatever they
# will install waits in apt's cache.
DEBIAN_FRONTEND=noninteractive chroot "$draft" sh -ec "
	apt-get update
	apt-get install systemd systemd-sysv dbus procps iproute2 sudo iputils-arping netcat-openbsd openssl
	apt-get purge 'saunafs-*'
	rm -rf /var/lib/saunafs /etc/saunafs /usr/sbin/policy-rc.d
	apt-get clean
	apt-get install --download-only saunafs-master saunafs-uraft redis-server dnf rpm createrepo-c" >"$2.log" 2>&1
: >"$draft/etc/machine-id"
mv "$draft" "$2"
