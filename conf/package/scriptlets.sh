# shellcheck shell=sh
# What both package formats do around an installation. Each scriptlet starts with a copy of this.

# Carries upstream's state from before its package is removed until after.
memory=/run/leil-uraft.upstream
# What upstream has called its units. One of its packages has our name too.
generations='lizardfs saunafs leil'
# Takes a generation. Debian has its own name for the server's unit.
units_of() { echo "$1-uraft.service" "$1-ha-master.service" "$1-uraft-master.service"; }
# A site's helper may need the first, and the second is the host's policy. Some of upstream's packages take
# them along as they go, and some don't.
host_files='/etc/sudoers.d/*-uraft /etc/sysctl.d/*-uraft-arp.conf'

has_systemd() { [ -d /run/systemd/system ]; }

# Upstream's daemon must be stopped by its own unit, which demotes the server.
retire_upstream() {
	[ ! -e /usr/sbin/leil-uraftctl ] || return 0
	mkdir -p $memory
	for file in $host_files; do
		if [ -f "$file" ]; then cp -a --parents "$file" $memory; fi
	done
	for name in $generations; do
		for link in /etc/systemd/system/*.wants/"$name"-uraft.service; do
			if [ -L "$link" ]; then touch $memory/enabled; fi
		done
		if has_systemd && systemctl -q is-active "$name-uraft.service"; then
			touch $memory/running
			for unit in $(units_of "$name"); do
				if systemctl -q is-active "$unit"; then systemctl stop "$unit" || true; fi
			done
		fi
	done
}

# For a node with no server whose user it could take.
create_user() {
	getent group leil-uraft >/dev/null || groupadd --system leil-uraft
	getent passwd leil-uraft >/dev/null ||
		useradd --system --gid leil-uraft --home-dir /var/lib/leil-uraft --shell /usr/sbin/nologin leil-uraft
}

# The main process of the server's unit makes every start, and would go on doing so with the old release's code.
# Stopping it would stop the server. If it is killed, systemd starts a new one, and the server runs on.
replace_launchers() {
	for pid in $(systemctl show -p MainPID --value leil-ha-master.service 'leil-ha-master@*.service'); do
		case $(readlink "/proc/$pid/exe") in */leil-uraft-helper*' (deleted)') ;; *) continue ;; esac
		group=$(grep -m 1 'leil-ha-master' "/proc/$pid/cgroup") || continue
		# A new one would start a server that may be meant to stay down.
		if [ "$(grep -lsxF "$group" /proc/[0-9]*/cgroup | wc -l)" -gt 1 ]; then
			{ kill -KILL "$pid" && timeout 5 tail --pid="$pid" -s 0.1 -f /dev/null; } || true
		else
			echo "leil-uraft: ${group##*/} has no server running; restart that unit when the server may run again"
		fi
	done
}

# A leader hands over as it stops, for which it may need the launcher. The servers keep running.
restart_daemons() {
	daemons=$(systemctl list-units --state=active,activating --plain --no-legend leil-uraft.service 'leil-uraft@*.service' | cut -d ' ' -f 1)
	for daemon in $daemons; do systemctl stop "$daemon" || true; done
	replace_launchers
	for daemon in $daemons; do systemctl start "$daemon" || true; done
}

take_over() {
	for copy in "$memory"/etc/*/*; do
		file=/etc/${copy##*/etc/}
		if [ -f "$copy" ]; then
			[ -e "$file" ] || { mkdir -p "$(dirname "$file")" && cp -a "$copy" "$file"; }
			echo "leil-uraft: $file is left from upstream's package, and this one does not need it"
		fi
	done
	if [ -e $memory/enabled ]; then
		for name in $generations; do
			for unit in $(units_of "$name"); do rm -f /etc/systemd/system/*.wants/"$unit"; done
		done
		systemctl -q --no-reload enable leil-uraft.service || true
	fi
	if has_systemd; then
		systemctl daemon-reload || true
		restart_daemons
		# Removing upstream's package may have stopped its daemon before this one could see it run.
		if { [ -e $memory/enabled ] || [ -e $memory/running ]; } && leil-uraft --check >/dev/null 2>&1; then
			systemctl start leil-uraft.service || true
		fi
	fi
	rm -rf $memory
}

stop_everything() {
	if has_systemd; then
		systemctl stop 'leil-uraft-run@*.service' leil-uraft.service 'leil-uraft@*.service' 'leil-uraft-starts@*.path' || true
		systemctl stop leil-ha-master.service 'leil-ha-master@*.service' || true
	fi
}
