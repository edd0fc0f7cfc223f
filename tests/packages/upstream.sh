#!/bin/sh
# Makes a package with the names, the files and the habits of one of upstream's that Debian lacks, around programs that only sleep.
# Usage: upstream.sh deb|rpm NAME VERSION OUTPUT_FOLDER
set -eu
format=$1 name=$2 version=$3 output=$4
case $name in lizardfs*) fs=lizardfs ;; *) fs=saunafs ;; esac
root=$(mktemp -d)
chmod 755 "$root"
cd "$root"
mkdir -p usr/sbin usr/lib/systemd/system etc/init.d etc/default etc/sudoers.d etc/sysctl.d
echo SAUNAFSURAFT_ENABLE=false >etc/default/$fs-uraft
for program in usr/sbin/$fs-uraft usr/sbin/$fs-uraft-helper "usr/sbin/$name" etc/init.d/$fs-uraft; do
	printf '#!/bin/sh\nexec sleep 1000\n' >"$program"
done
printf '### BEGIN INIT INFO\n# Provides: %s\n# Default-Start: 2 3 4 5\n### END INIT INFO\n' $fs-uraft >>etc/init.d/$fs-uraft
for unit in uraft ha-master; do
	printf '[Unit]\nWants=%s-ha-master.service\n[Service]\nExecStart=/usr/sbin/%s-uraft\n[Install]\nWantedBy=multi-user.target\n' \
		$fs $fs >usr/lib/systemd/system/$fs-$unit.service
done
chmod 755 usr/sbin/* etc/init.d/*
echo 'saunafs ALL=NOPASSWD:/sbin/ip' >"etc/sudoers.d/$name"
echo 'net.ipv4.conf.all.arp_accept = 1' >"etc/sysctl.d/10-$name-arp.conf"

if [ "$format" = rpm ]; then
	cat >"$root.spec" <<END
Name: $name
Version: $version
Release: 1
Summary: test
License: none
AutoReq: no
%description
%install
cp -a $root/. %{buildroot}
%post
systemctl daemon-reload
%preun
if [ \$1 = 0 ]; then systemctl disable --now $fs-uraft $fs-ha-master; fi
%postun
if [ \$1 != 0 ]; then systemctl try-restart $fs-uraft $fs-ha-master; fi
%files
$(find etc usr -type f | sed 's|^|/|')
END
	exec rpmbuild --quiet -bb "$root.spec" --define "_topdir $root.top" --define "_rpmdir $output" \
		--define '_rpmfilename %%{NAME}-%%{VERSION}.rpm'
fi

mkdir DEBIAN
mv usr/lib lib
printf 'Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: test\nDescription: test\n' \
	"$name" "$version" "$(dpkg --print-architecture)" >DEBIAN/control
find etc -type f | sed 's,^,/,' >DEBIAN/conffiles
printf '#!/bin/sh\nsystemctl daemon-reload\n' >DEBIAN/postinst
printf '#!/bin/sh\nsystemctl stop %s\n' "$fs-uraft $fs-ha-master" >DEBIAN/prerm
cat >DEBIAN/postrm <<END
#!/bin/sh
case \$1 in
remove) deb-systemd-helper mask $fs-uraft.service $fs-ha-master.service ;;
purge) deb-systemd-helper purge $fs-uraft.service $fs-ha-master.service ;;
esac
END
chmod 755 DEBIAN/p*
dpkg-deb -b . "$output"
