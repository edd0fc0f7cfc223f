# shellcheck shell=bash
_leil_uraftctl() {
	local current=${COMP_WORDS[COMP_CWORD]} choices
	local commands="init setup status history check wait doctor events switchover pause resume drain undrain promote reinit restore forget-metalogger members run keygen"
	local word command="" options=""
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[[ -n $command || " $commands " != *" $word "* ]] || command=$word
	done
	case $command in
	"") options="--config --host --help --version" ;;
	init) options="--floating-ip --elector --interface --dry-run" ;;
	setup) options="--new-filesystem --dry-run" ;;
	status | history | check) options=--host ;;
	wait) options="--any --timeout --host" ;;
	switchover) options="--skip-refresh --dry-run" ;;
	promote) options=--accept-loss ;;
	restore) options="--accept-loss --dry-run" ;;
	members) options="--host --dry-run --force --accept-loss" ;;
	run) options=-- ;;
	esac
	case $current:$command:${COMP_WORDS[COMP_CWORD - 1]} in
	*:-c | *:--config | *:--host | *:--timeout | *:--floating-ip | *:--interface | *:-- | *:add) return ;;
	-*) choices="$options --json" ;;
	*::*) choices=$commands ;;
	*:members) choices="add remove set" ;;
	*:run) choices=-- ;;
	*:init:*) choices=$(compgen -A hostname) ;;
	*:switchover:* | *:promote:* | *:wait:* | *:reinit:* | *:drain:* | *:undrain:* | *:members:*)
		choices=$(leil-uraftctl members 2>/dev/null | sed -n 's/.*# id [0-9]*, \([[:alnum:]._-]*\).*/\1/p')
		;;
	esac
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}
complete -o default -F _leil_uraftctl leil-uraftctl
