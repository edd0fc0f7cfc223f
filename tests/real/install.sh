#!/bin/sh
# Gets the real server from Debian sid, through this machine's own mirror, and prints the value for LEILFS_PREFIX.
# Usage: install.sh FOLDER
# FOLDER/tree is a Debian system with the packages, and FOLDER/prefix has copies of their programs that run outside it.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
tree=$folder/tree prefix=$folder/prefix log=$folder/log
packages='saunafs-master saunafs-chunkserver saunafs-client saunafs-metalogger saunafs-adm saunafs-uraft'
PATH=$PATH:/usr/sbin:/sbin

# The copies name the tree's loader, so they don't run once the folder has moved.
if "$prefix/sbin/sfsmaster" -v >/dev/null 2>&1; then
	echo "$prefix"
	exit
fi

trap 'echo "THE REAL SERVER CANNOT BE HAD, so nothing that needs it will run: $problem." >&2' EXIT
problem='getting it needs root'
[ "$(id -u)" = 0 ]
for program in apt-get debootstrap patchelf; do
	problem="getting it needs $program"
	command -v $program >/dev/null
done
problem='apt knows no Debian mirror; run apt-get update on a Debian machine'
# shellcheck disable=SC2016 # apt fills this in.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
[ -n "$mirror" ]

echo "Getting the real server from Debian sid, into $folder." >&2
problem="Debian's packages did not install, as $log shows"
rm -rf --one-file-system "$tree" "$prefix" "$prefix.draft"
debootstrap --variant=minbase sid "$tree" "$mirror" >"$log" 2>&1
# The mirror may be a snapshot, and nothing is to start in the tree.
echo 'Acquire::Check-Valid-Until "false";' >"$tree/etc/apt/apt.conf.d/snapshot"
printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$tree/usr/sbin/policy-rc.d"
DEBIAN_FRONTEND=noninteractive chroot "$tree" sh -ec \
	"apt-get update && apt-get install -y --no-install-recommends $packages" >>"$log" 2>&1
rm "$tree/usr/sbin/policy-rc.d"

problem='its programs do not run outside their tree'
# shellcheck disable=SC2086 # A list of words.
for file in $(chroot "$tree" dpkg -L $packages | grep -E '^/usr/s?bin/'); do
	copy=$prefix.draft${file#/usr}
	install -D "$tree$file" "$copy"
	# Scripts have no loader.
	loader=$(patchelf --print-interpreter "$copy" 2>/dev/null) || continue
	loader=$tree$(chroot "$tree" readlink -f "$loader")
	patchelf --set-interpreter "$loader" --force-rpath --set-rpath "${loader%/*}" "$copy"
done
"$prefix.draft/sbin/sfsmaster" -v >>"$log"
mv "$prefix.draft" "$prefix"
trap - EXIT
echo "$prefix"
