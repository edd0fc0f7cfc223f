#!/bin/sh
# A helper for Redis or Valkey (7.0 or later).
# docs/redis.md has the set-up, and the settings that this reads from the daemon's file.
#
# The version is the replication offset plus a base. An append-only file doesn't keep the offset, so
# the primary notes its version in the function library "leil_uraft". That is replicated and saved
# with the data, but is no key, and outlasts FLUSHALL and eviction. Don't delete it.
# The timeline is kept the same way, in a library that only promote writes.
set -eu

# All that concerns the address. In a cloud, call the provider's API here as well.
address() { leil-uraft-helper "$1"; }

# These come first, since a fence has little time.
case ${1-} in assign-ip | drop-ip | dead | is-floating-ip-alive)
	address "$1"
	exit
	;;
esac

site_setting() { sed -n "s/^[[:space:]]*$1[[:space:]]*=[[:space:]]*//p" "$LEIL_URAFT_CONFIG" | tr -d '\r' | tail -n 1; }
daemon_setting() { printf '%s\n' "$LEIL_URAFT_SETTINGS" | sed -n "s/^$1=//p"; }
port=$(site_setting REDIS_PORT)
client=$(site_setting REDIS_CLI)
password_file=$(site_setting REDIS_PASSWORD_FILE)
[ -z "$password_file" ] || { REDISCLI_AUTH=$(cat "$password_file") && export REDISCLI_AUTH; }

# Takes the seconds to wait, and then the client's arguments.
redis() { seconds=$1 && shift && timeout "$seconds" "${client:-redis-cli}" -p "${port:-6379}" "$@"; }
ask() { redis 1 -e "$@"; }

# Tells the primary's own note from a replica's copy of it.
me=$(echo "$(uname -n) $LEIL_URAFT_CONFIG" | cksum | cut -d ' ' -f 1)

# Takes its name, the name of its one function, and the text which that returns.
library() {
	printf "#!lua name=%s\nredis.register_function{function_name='%s', " "$1" "$2"
	printf "flags={'no-writes', 'allow-stale'}, callback=function() return '%s' end}" "$3"
}

# The note is "note:BASE:VERSION:WRITER", of a fixed length.
note() { library leil_uraft leil_uraft_note "$(printf 'note:%20s:%20s:%10s' "$@")"; }

# Writing a note moves the offset by its own length, and by the 49 bytes around it in the stream.
note_bytes=$(($(note 0 0 0 | wc -c) + 49))

# The offset belongs to the notes if they are the same before and after. A full server would refuse a transaction.
notes=$(printf 'FCALL_RO leil_uraft_%s 0\n' note timeline)
ask_state() { printf '%s\n' "$notes" "INFO replication persistence" "$notes" | redis 1 2>&1; }

# Prints "dead", "changed" if the notes did, or nothing if the server gave no version.
# Otherwise prints "ROLE VERSION TIMELINE", and for a primary whose note is out of date, the base and version to
# note and the seconds to wait. A quick-stop holds up writes, so only a primary's first note is waited for long.
read_state() {
	ask_state | awk -F: -v me="$me" -v note_bytes="$note_bytes" '
		{ sub(/\r$/, "") }
		/Connection refused/ { is_dead = 1 }
		$1 == "note" || $1 == "timeline" { times_seen[$0]++ }
		$1 == "note" { has_note = 1; base = $2 + 0; noted = $3 + 0; mine = ($4 + 0 == me + 0) }
		{ field[$1] = $2 }
		END {
			if (is_dead) { print "dead"; exit }
			for (line in times_seen) if (times_seen[line] == 1) { print "changed"; exit }
			if (field["role"] == "" || field["loading"] == 1) exit
			primary = field["role"] == "master"
			role = primary ? "master" : field["master_link_status"] == "up" ? "shadow" : "disconnected"
			offset = field["master_repl_offset"]
			version = base + offset
			if (version < noted || (offset == 0 && !(primary && has_note))) {
				# The offset has started again. Only the primary is sure to have what followed its note.
				version = noted + (mine || primary)
				base = version - offset
			}
			printf "%s %.0f %s", role, version, field["timeline"] == "" ? "0.0" : field["timeline"]
			if (primary && !(mine && version == noted))
				printf " %.0f %.0f %s", base, version + field["repl_backlog_active"] * note_bytes, mine ? "0.2" : "2"
		}'
}

# Prints a line of the watch protocol.
look() {
	for _ in 1 2 3; do
		read -r role version timeline base to_note patience <<-END
			$(read_state)
		END
		[ "$role" = changed ] || break
	done
	[ -z "$base" ] || [ -n "${is_paused-}" ] ||
		redis "$patience" FUNCTION LOAD REPLACE "$(note "$base" "$to_note" "$me")" >/dev/null 2>&1 || :
	case $role in
	dead) echo dead volatile ;;
	changed | '') echo silent ;;
	*) echo "alive role=$role timeline=$timeline version=$version" ;;
	esac
}

is_dead() { [ "$(look)" = "dead volatile" ]; }

# Fails if there is none.
version() { look | sed -n 's/.*version=//p' | grep .; }

# A server that was started from here would be in the daemon's sandbox, so a path unit does it.
start_server() {
	service=$(site_setting REDIS_SERVICE)
	if [ -z "$service" ]; then
		sh -c "$(site_setting REDIS_START)" </dev/null >/dev/null 2>&1
		return
	fi
	request=$(daemon_setting URAFT_RUN_DIR)/start-$service
	: >"$request"
	for _ in $(seq 50); do
		is_dead || return 0
		sleep 0.2
	done
	if rm "$request" 2>/dev/null; then
		echo "nothing starts $service; run 'systemctl enable --now leil-uraft-starts@$service.path'" >&2
	else
		echo "$service has not started; see 'systemctl status $service'" >&2
	fi
	return 1
}

case ${1-} in
watch)
	echo "watching 1"
	while read -r number; do echo "$(look) ask=$number"; done
	;;
isalive) if is_dead; then echo dead; else echo alive; fi ;;
metadata-version) version ;;
promote)
	ask REPLICAOF NO ONE >/dev/null
	ask CLIENT UNPAUSE >/dev/null
	# The note must have the new base before any replica copies it.
	version >/dev/null
	if [ -n "${URAFT_TIMELINE-}" ]; then
		marker=$(library leil_uraft_timeline leil_uraft_timeline "timeline:$URAFT_TIMELINE")
		redis 2 -e FUNCTION LOAD REPLACE "$marker" >/dev/null || echo "cannot write the marker" >&2
	fi
	address assign-ip
	;;
quick-stop)
	# No more writes, so the successor can reach this offset. Only demote or promote ends this pause of a year.
	# So a stall is waited out: after a failure the server would stay primary, and paused.
	redis 0 -e CLIENT PAUSE 31536000000 WRITE >/dev/null
	is_paused=1
	until version; do
		! is_dead || exit 1
		sleep 0.1
	done
	;;
demote)
	address dead
	if is_dead; then
		start_server
	else
		ask REPLICAOF "$(daemon_setting URAFT_FLOATING_IP)" "${port:-6379}" >/dev/null
		ask CLIENT UNPAUSE >/dev/null
	fi
	;;
# Redis keeps no log by which the writes that a failover loses could be told apart.
cleanup | save-changes) ;;
*)
	echo "Usage: $0 VERB; see leil-uraft-helper(8)" >&2
	exit 2
	;;
esac
