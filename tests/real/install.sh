#!/bin/sh
# Gets the real server from Debian sid, through this machine's own mirror. Needs root, debootstrap and patchelf.
# Usage: install.sh FOLDER
# FOLDER/tree is a Debian system with the packages, and FOLDER/prefix has copies of their programs that run outside it.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
tree=$folder/tree prefix=$folder/prefix
[ ! -d "$prefix" ] || exit 0

packages='saunafs-master saunafs-chunkserver saunafs-client saunafs-metalogger saunafs-adm saunafs-uraft'
# shellcheck disable=SC2016 # apt fills this in.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
[ -n "$mirror" ] || { echo "install.sh: apt knows no Debian mirror; run apt-get update on a Debian machine" >&2 && exit 1; }

rm -rf --one-file-system "$tree" "$prefix.draft"
debootstrap --variant=minbase sid "$tree" "$mirror" >"$folder/log"
# The mirror may be a snapshot, and nothing is to start in the tree.
echo 'Acquire::Check-Valid-Until "false";' >"$tree/etc/apt/apt.conf.d/snapshot"
printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$tree/usr/sbin/policy-rc.d"
DEBIAN_FRONTEND=noninteractive chroot "$tree" sh -ec \
	"apt-get update && apt-get install -y --no-install-recommends $packages" >>"$folder/log"
rm "$tree/usr/sbin/policy-rc.d"

# shellcheck disable=SC2086 # A list of words.
for file in $(chroot "$tree" dpkg -L $packages | grep -E '^/usr/s?bin/'); do
	copy=$prefix.draft${file#/usr}
	install -D "$tree$file" "$copy"
	# Scripts have no loader.
	loader=$(patchelf --print-interpreter "$copy" 2>/dev/null) || continue
	loader=$tree$(chroot "$tree" readlink -f "$loader")
	patchelf --set-interpreter "$loader" --force-rpath --set-rpath "${loader%/*}" "$copy"
done
mv "$prefix.draft" "$prefix"
