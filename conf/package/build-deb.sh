#!/bin/sh
# Usage: build-deb.sh FOLDER_WITH_THE_PROGRAMS VERSION OUTPUT_FOLDER
# DEBFULLNAME and DEBEMAIL name the maintainer.
set -eu
umask 022
# Upstream has a package of the same name, whose version is higher.
version=1:$2 output=$3
maintainer="${DEBFULLNAME:-leil-uraft} <${DEBEMAIL:-leil-uraft@example.org}>"
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
documents=$root/usr/share/doc/leil-uraft

INITDIR=/etc/init.d ZSH_FOLDER=vendor-completions conf/package/install.sh "$1" "$root" /usr
mkdir "$root/etc/leil"
# For postinst, which puts back those that dpkg deletes.
cp -a "$root/usr/lib/systemd/system" "$root/usr/share/leil-uraft/units"
install -m 644 conf/package/deb/copyright "$documents"
gzip -9n <CHANGELOG.md >"$documents/NEWS.gz"
printf 'leil-uraft (%s) unstable; urgency=medium\n\n  * See NEWS.gz.\n\n -- %s  %s\n' \
	"$version" "$maintainer" "$(date -R ${SOURCE_DATE_EPOCH:+-d "@$SOURCE_DATE_EPOCH"})" | gzip -9n >"$documents/changelog.gz"

size=$(du -sk "$root" | cut -f1)
mkdir -p "$root/DEBIAN" "$output"
{
	sed -e "s|@VERSION@|$version|" -e "s|@ARCHITECTURE@|$(dpkg --print-architecture)|" \
		-e "s|@MAINTAINER@|$maintainer|" -e "s|@SIZE@|$size|" conf/package/deb/control
	sed 's/^/ /' conf/package/description
} >"$root/DEBIAN/control"
for script in preinst postinst prerm postrm; do
	printf '#!/bin/sh\nset -e\n' | cat - conf/package/scriptlets.sh "conf/package/deb/$script" >"$root/DEBIAN/$script"
	chmod 755 "$root/DEBIAN/$script"
done
(cd "$root" && find etc -type f | sed 's|^|/|' >DEBIAN/conffiles && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
dpkg-deb --root-owner-group --build "$root" "$output"
