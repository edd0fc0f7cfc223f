#!/bin/sh
# Installs a package with the names, the files and the habits of upstream's, around programs that only sleep.
set -eu
mkdir -p /old/DEBIAN /old/usr/sbin /old/lib/systemd/system /old/etc/init.d /old/etc/default
cd /old
printf 'Package: saunafs-uraft\nVersion: 4.7.0\nArchitecture: all\nMaintainer: test\nDescription: test\n' >DEBIAN/control
printf '/etc/init.d/saunafs-uraft\n/etc/default/saunafs-uraft\n' >DEBIAN/conffiles
printf '#!/bin/sh\nuseradd --system --user-group saunafs\nsystemctl daemon-reload\n' >DEBIAN/postinst
printf '#!/bin/sh\nsystemctl stop saunafs-uraft saunafs-ha-master\n' >DEBIAN/prerm
cat >DEBIAN/postrm <<'END'
#!/bin/sh
case $1 in
remove) deb-systemd-helper mask saunafs-uraft.service saunafs-ha-master.service ;;
purge) deb-systemd-helper purge saunafs-uraft.service saunafs-ha-master.service ;;
esac
END
echo SAUNAFSURAFT_ENABLE=false >etc/default/saunafs-uraft
for program in usr/sbin/saunafs-uraft usr/sbin/saunafs-uraft-helper etc/init.d/saunafs-uraft; do
	printf '#!/bin/sh\nexec sleep 1000\n' >$program
done
printf '### BEGIN INIT INFO\n# Provides: saunafs-uraft\n# Default-Start: 2 3 4 5\n### END INIT INFO\n' >>etc/init.d/saunafs-uraft
for unit in uraft ha-master; do
	printf '[Unit]\nWants=saunafs-ha-master.service\n[Service]\nExecStart=/usr/sbin/saunafs-uraft\n[Install]\nWantedBy=multi-user.target\n' \
		>lib/systemd/system/saunafs-$unit.service
done
chmod 755 DEBIAN/p* usr/sbin/* etc/init.d/*
dpkg-deb -b /old /old.deb
dpkg -i /old.deb
