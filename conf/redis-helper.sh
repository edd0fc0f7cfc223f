#!/bin/sh
# A helper for Redis or Valkey (7.0 or later). The replication offset is the version.
#
# Every server's own configuration must say "replicaof FLOATING_IP PORT", so that it
# starts as a replica. These settings go in the daemon's file, unquoted and without comments:
#   REDIS_PORT           default 6379
#   REDIS_CLI            default redis-cli
#   REDIS_PASSWORD_FILE  a file that holds the password, if there is one
#   REDIS_START          a command that starts a dead server; unset, that is left to its own service
set -eu

site_setting() { sed -n "s/^[[:space:]]*$1[[:space:]]*=[[:space:]]*//p" "$LEIL_URAFT_CONFIG" | tr -d '\r' | tail -n 1; }
port=$(site_setting REDIS_PORT)
client=$(site_setting REDIS_CLI)
password_file=$(site_setting REDIS_PASSWORD_FILE)
[ -z "$password_file" ] || { REDISCLI_AUTH=$(cat "$password_file") && export REDISCLI_AUTH; }

ask() { timeout 1 "${client:-redis-cli}" -e -p "${port:-6379}" "$@"; }

# All that concerns the address. In a cloud, call the provider's API here as well.
address() { leil-uraft-helper "$1"; }

# Prints a line of the watch protocol.
look() {
	info=$(ask INFO replication persistence 2>&1) || case $info in
	*"Connection refused"*) echo dead && return ;;
	esac
	printf '%s\n' "$info" | tr -d '\r' | awk -F: '
		{ field[$1] = $2 }
		END {
			role = field["master_link_status"] == "up" ? "shadow" : "disconnected"
			if (field["role"] == "master") role = "master"
			if (field["role"] == "" || field["loading"] == 1) print "silent"
			else print "alive role=" role " version=" field["master_repl_offset"]
		}'
}

version() { look | sed -n 's/.*version=//p'; }

case ${1-} in
watch)
	echo "watching 1"
	while read -r number; do echo "$(look) ask=$number"; done
	;;
isalive) if [ "$(look)" = dead ]; then echo dead; else echo alive; fi ;;
metadata-version) version ;;
promote)
	ask REPLICAOF NO ONE >/dev/null
	address assign-ip
	;;
quick-stop)
	# No more writes, so the successor can reach this offset.
	ask CLIENT PAUSE 30000 WRITE >/dev/null
	version
	;;
demote)
	address dead
	if [ "$(look)" = dead ]; then
		sh -c "$(site_setting REDIS_START)" </dev/null >/dev/null 2>&1
	else
		floating_ip=$(printf '%s\n' "$LEIL_URAFT_SETTINGS" | sed -n 's/^URAFT_FLOATING_IP=//p')
		ask REPLICAOF "$floating_ip" "${port:-6379}" >/dev/null
		ask CLIENT UNPAUSE >/dev/null
	fi
	;;
assign-ip | drop-ip | dead | is-floating-ip-alive) address "$1" ;;
cleanup) ;;
*)
	echo "Usage: $0 VERB; see leil-uraft-helper(8)" >&2
	exit 2
	;;
esac
