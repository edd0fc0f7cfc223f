#!/bin/sh
# Each way of installing gives programs that elect a leader, outside the source tree.
# Run from the top of the tree, after 'make deb rpm'. 'deb' installs and purges the package, so it needs root.
set -eu
[ $# -gt 0 ] || set -- deb rpm make
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
packages=${CARGO_TARGET_DIR:-$PWD/target}/packages
cp -r conf/demo "$work"

elects() {
	(cd / && "$work/demo/demo.sh" "$1") | grep 'took over'
}

for way in "$@"; do
	case $way in
	deb)
		lintian --fail-on error "$packages"/*.deb
		dpkg -i "$packages"/*.deb
		systemd-analyze verify /usr/lib/systemd/system/leil-uraft.service /usr/lib/systemd/system/leil-ha-master.service \
			leil-uraft@test.service leil-ha-master@test.service
		elects /usr/sbin
		dpkg -P leil-uraft
		;;
	rpm)
		rpmlint "$packages"/*.rpm
		mkdir "$work/rpm"
		rpm2cpio "$packages"/*.rpm | (cd "$work/rpm" && cpio -id --quiet)
		elects "$work/rpm/usr/sbin"
		;;
	make)
		make -s install DESTDIR="$work/staged" PREFIX=/opt/uraft
		elects "$work/staged/opt/uraft/sbin"
		;;
	*)
		echo "$0: $way is not one of deb, rpm and make" >&2
		exit 2
		;;
	esac
done
