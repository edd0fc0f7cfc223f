#!/bin/sh
# Three daemons on the loopback interface elect a master, which is then killed.
# Usage: demo.sh FOLDER_WITH_THE_PROGRAMS
set -eu
programs=$1
helper=$(cd "$(dirname "$0")" && pwd)/service-helper.sh
work=$(mktemp -d)
names="ash birch cedar"
# Below the ports that the kernel hands out, and different for two runs at once.
first_port=$((20000 + $$ % 2000 * 6))

clean_up() {
	for pidfile in "$work"/*/pid; do
		[ ! -e "$pidfile" ] || kill "$(cat "$pidfile")" 2>/dev/null || true
	done
	wait
	rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

milliseconds() { echo $(($(date +%s%N) / 1000000)); }

# Sets $master once a server other than $1 has been promoted.
await_master() {
	deadline=$(($(milliseconds) + 30000))
	while [ "$(milliseconds)" -lt "$deadline" ]; do
		for master in $names; do
			if [ "$master" != "$1" ] && grep -q master "$work/$master/role"; then return; fi
		done
		sleep 0.005
	done
	cat "$work"/*/log
	echo "No master appeared." >&2
	exit 1
}

show() {
	echo
	"$programs/leil-uraftctl" -c "$work/$master/leil-uraft.cfg" status || true
	echo
}

echo "Starting three daemons."
id=0
for name in $names; do
	mkdir "$work/$name"
	echo shadow >"$work/$name/role"
	echo 100 >"$work/$name/version"
	cat >"$work/$name/leil-uraft.cfg" <<-END
		URAFT_NODE_ADDRESS = 127.0.0.1:$first_port
		URAFT_NODE_ADDRESS = 127.0.0.1:$((first_port + 1))
		URAFT_NODE_ADDRESS = 127.0.0.1:$((first_port + 2))
		URAFT_ID = $id
		URAFT_NODE_NAME = $name
		URAFT_STATUS_PORT = $((first_port + 3 + id))
		URAFT_HELPER = "$helper"
		URAFT_STATE_DIR = state
		URAFT_RUN_DIR = run
	END
	"$programs/leil-uraft" -c "$work/$name/leil-uraft.cfg" -p "$work/$name/pid" 2>"$work/$name/log" &
	id=$((id + 1))
done
await_master nobody
sleep 0.3
show

killed=$master
echo "Killing $killed's daemon with SIGKILL."
started=$(milliseconds)
kill -KILL "$(cat "$work/$killed/pid")"
await_master "$killed"
echo "$master took over after $(($(milliseconds) - started)) ms; the election timeout is 400 ms."
rm "$work/$killed/pid"
echo "The uraft-guard process that outlived $killed's daemon has made its server a $(cat "$work/$killed/role")."
sleep 0.3
show
