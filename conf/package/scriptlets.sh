# shellcheck shell=sh
# What both package formats do around an installation. Each scriptlet starts with a copy of this.

# Markers that carry upstream's state from before its package is removed until after.
was_enabled=/run/leil-uraft.was-enabled
was_running=/run/leil-uraft.was-running

has_systemd() { [ -d /run/systemd/system ]; }

# Upstream's daemon must be stopped by its own unit, which demotes the server.
retire_upstream() {
	for link in /etc/systemd/system/*.wants/saunafs-uraft.service; do
		if [ -L "$link" ]; then touch $was_enabled; fi
	done
	if has_systemd && [ "$(systemctl show -p Id --value saunafs-uraft.service)" = saunafs-uraft.service ] &&
		systemctl -q is-active saunafs-uraft.service; then
		touch $was_running
		systemctl stop saunafs-uraft.service saunafs-ha-master.service || true
	fi
}

create_user() {
	getent group saunafs >/dev/null || groupadd --system saunafs
	getent passwd saunafs >/dev/null ||
		useradd --system --gid saunafs --home-dir /var/lib/saunafs --shell /usr/sbin/nologin saunafs
}

take_over_units() {
	if [ -e $was_enabled ]; then
		rm -f /etc/systemd/system/*.wants/saunafs-uraft.service /etc/systemd/system/*.wants/saunafs-ha-master.service
		systemctl -q --no-reload enable leil-uraft.service || true
	fi
	if has_systemd; then
		systemctl daemon-reload || true
		# Removing upstream's package may have stopped its daemon before this one could see it run.
		if { [ -e $was_enabled ] || [ -e $was_running ]; } && leil-uraft --check >/dev/null 2>&1; then
			systemctl start leil-uraft.service || true
		fi
	fi
	rm -f $was_enabled $was_running
}

# A leader hands over as it stops. The servers keep running.
restart_daemons() {
	if has_systemd; then systemctl try-restart leil-uraft.service 'leil-uraft@*.service' || true; fi
}

stop_everything() {
	if has_systemd; then
		systemctl stop leil-uraft.service 'leil-uraft@*.service' || true
		systemctl stop leil-ha-master.service 'leil-ha-master@*.service' || true
	fi
}
