#!/bin/sh
# Lays out every installed file. Run from the top of the source tree.
# Usage: install.sh FOLDER_WITH_THE_PROGRAMS DESTDIR PREFIX
# UNITDIR is where the units go. With INITDIR, the init scripts are installed there.
set -eu
umask 022
programs=$1 root=$2 prefix=$3
sbin=$root$prefix/sbin
share=$root$prefix/share
units=$root${UNITDIR:-$prefix/lib/systemd/system}
documents=$share/doc/leil-uraft

# Writes $1 to $2 with the programs' places, and the lines of $3, filled in.
expand() {
	mkdir -p "$(dirname "$2")"
	case $1 in *@.service) group=' -g %i' ;; *) group= ;; esac
	sed -e "/^@COMMON@$/{r ${3:-/dev/null}" -e 'd;}' "$1" |
		sed -e "s|@SBIN@|$prefix/sbin|g" -e "s|@LAUNCH@|$prefix/share/leil-uraft/launch.sh$group|g" >"$2"
}

install -D -m 755 -t "$sbin" "$programs/leil-uraft" "$programs/leil-uraft-helper" "$programs/leil-uraftctl"
mkdir -p "$share/man/man5" "$share/man/man8"
for page in man/*; do
	gzip -9n <"$page" >"$share/man/man${page##*.}/${page#man/}.gz"
done
# Scripts and units of the older generations go on working under their names.
older='saunafs lizardfs'
for generation in $older; do
	for name in uraft uraft-helper; do
		ln -sf "leil-$name" "$sbin/$generation-$name"
		ln -sf "leil-$name.8.gz" "$share/man/man8/$generation-$name.8.gz"
	done
	ln -sf leil-uraft.cfg.5.gz "$share/man/man5/$generation-uraft.cfg.5.gz"
done

for unit in .service @.service; do
	expand "conf/systemd/leil-uraft$unit" "$units/leil-uraft$unit" conf/systemd/daemon.common
	expand "conf/systemd/leil-ha-master$unit" "$units/leil-ha-master$unit" conf/systemd/server.common
done
expand conf/systemd/leil-uraft-run@.service "$units/leil-uraft-run@.service"
install -m 644 -t "$units" conf/systemd/leil-uraft-starts@.*
expand conf/init/launch.sh "$share/leil-uraft/launch.sh"
chmod 755 "$share/leil-uraft/launch.sh"
for generation in $older; do
	ln -sf leil-uraft.service "$units/$generation-uraft.service"
	ln -sf leil-ha-master.service "$units/$generation-ha-master.service"
done
# Debian's name for it.
ln -sf leil-ha-master.service "$units/saunafs-uraft-master.service"

if [ -n "${INITDIR-}" ]; then
	for script in leil-uraft saunafs-uraft; do
		expand "conf/init/$script" "$root$INITDIR/$script"
		chmod 755 "$root$INITDIR/$script"
	done
	install -D -m 644 conf/init/default "$root/etc/default/leil-uraft"
else
	expand conf/init/leil-uraft "$documents/examples/leil-uraft.init"
fi

install -D -m 644 conf/completions/leil-uraftctl.bash "$share/bash-completion/completions/leil-uraftctl"
install -D -m 644 -t "$share/zsh/${ZSH_FOLDER:-site-functions}" conf/completions/_leil-uraftctl
install -D -m 644 -t "$documents" README.md
install -D -m 644 -t "$documents/docs" docs/*
install -D -m 644 -t "$documents/examples" conf/leil-uraft.cfg conf/haproxy.cfg conf/prometheus-alerts.yml \
	conf/grafana-dashboard.json
install -D -m 755 -t "$share/leil-uraft" conf/redis-helper.sh
