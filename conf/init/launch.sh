#!/bin/sh
# Runs the programs as the server's user, for the units and the init script. That user differs between
# generations of the filesystem, and the server may come or change after this package, so each start looks.
# LEIL_URAFT_USER, or a unit's own User=, overrules that.
#
# Usage: launch.sh [-g GROUP | -c FILE] ACTION [ARGUMENT...]
#   prepare      before the daemon starts: choose its user, and give it its folders and its key
#   give-key     before a reload: give it a key that is new
#   daemon ...   run the daemon, as the user that was chosen
#   helper ...   the same for the helper
#   server ...   run the helper with no capabilities, as the server's user of this moment
#   has-server   fail if the daemon looks after something else than a LeilFS server
set -eu
daemon=@SBIN@/leil-uraft
name=leil-uraft config=
case ${1-} in
-g) name=leil-uraft-$2 config=/etc/leil/$2/leil-uraft.cfg && shift 2 ;;
-c) config=$2 && shift 2 ;;
esac
action=${1-}
[ $# = 0 ] || shift
state=/var/lib/$name run=/run/$name

fail() {
	echo "leil-uraft: $1" >&2
	exit 1
}

check() { "$daemon" ${config:+-c "$config"} --check "$@"; }
# Takes its name, and any options.
setting() { wanted=$1 && shift && check "$@" 2>/dev/null | sed -n "s/^$wanted = \"\(.*\)\"\$/\1/p"; }
data_path() { "$daemon-helper" ${config:+-c "$config"} data-path 2>/dev/null; }

# The first of these files' owners, but not root, who also owns a mount point whose disk has not come yet.
owner() { stat -L -c %U "$@" 2>/dev/null | grep -m 1 -v -x -e root -e UNKNOWN; }

chosen_user() {
	if [ -n "${LEIL_URAFT_USER-}" ]; then
		echo "$LEIL_URAFT_USER"
	elif [ -n "${INVOCATION_ID-}" ] && [ "${USER:-root}" != root ]; then
		echo "$USER"
	else
		data=$(data_path) || data=$state
		owner "$data" "$data"/metadata.?fs "$data"/metadata.leil "$state" || id -un leil-uraft 2>/dev/null ||
			fail "no user to run as: give DATA_PATH to the server's user, or create the user leil-uraft"
	fi
}

# It stays until the next start, whatever happens to the server's files.
running_user() { stat -c %U "$run" 2>/dev/null || chosen_user; }

# Takes the capabilities, and the command.
exec_as_user() {
	capabilities=$1 && shift
	[ "$(id -u)" = 0 ] || exec "$@"
	HOME=$(getent passwd "$user" | cut -d : -f 6)
	export HOME USER="$user" LOGNAME="$user"
	exec setpriv --reuid "$user" --regid "$(id -g "$user")" --init-groups \
		--inh-caps "$capabilities" --ambient-caps "$capabilities" "$@"
}

give_key() {
	# The daemon would blame the permissions for whatever is wrong with a key that is not yet its own.
	problem=$(check 2>&1 >/dev/null) || { echo "$problem" >&2 && return; }
	key=$(setting URAFT_KEY_FILE)
	[ -n "$key" ] || return 0
	! (exec_as_user -all test -r "$key") || return 0
	# By descriptor, so that whoever can edit the settings gets nothing but a file of keys.
	{ check --URAFT_KEY_FILE=/dev/fd/3 >/dev/null 2>&1 && chown "$user" /dev/fd/3; } 3<"$key" ||
		echo "leil-uraft: cannot give $key to $user" >&2
}

case $action in
prepare)
	user=$(chosen_user)
	for folder in "$state" "$run"; do
		[ -d "$folder" ] || mkdir -m 755 "$folder"
		[ "$(stat -L -c %U "$folder")" = "$user" ] || chown -hR "$user:$(id -g "$user")" "$folder/"
	done
	give_key
	;;
give-key) user=$(running_user) && give_key ;;
daemon) user=$(running_user) && exec_as_user -all,+net_admin,+net_raw "$daemon" ${config:+-c "$config"} "$@" ;;
helper) user=$(running_user) && exec_as_user -all,+net_admin,+net_raw "$daemon-helper" ${config:+-c "$config"} "$@" ;;
server) user=$(chosen_user) && exec_as_user -all "$daemon-helper" ${config:+-c "$config"} "$@" ;;
has-server)
	# With our own helper, a server that is missing is an error for that to report.
	case $(setting URAFT_HELPER --URAFT_KEY_FILE=) in "" | leil-uraft-helper) ;; *) data_path >/dev/null ;; esac
	;;
*) fail "usage: $0 [-g GROUP | -c FILE] prepare|give-key|daemon|helper|server|has-server" ;;
esac
