# shellcheck shell=bash
_leil_uraftctl() {
	local current=${COMP_WORDS[COMP_CWORD]} choices
	case ${COMP_WORDS[COMP_CWORD - 1]} in
	-c | --config | keygen | restore | --timeout | --) return ;;
	status | history) choices=--json ;;
	run) choices=-- ;;
	members) choices="add remove set" ;;
	switchover | --skip-refresh | promote | --accept-loss | wait | reinit | drain | undrain | remove | set)
		choices=$(leil-uraftctl members 2>/dev/null | sed -n 's/.*# id [0-9]*, \([[:alnum:]._-]*\).*/\1/p')
		case ${COMP_WORDS[COMP_CWORD - 1]} in
		switchover) choices+=" --skip-refresh" ;;
		promote) choices+=" --accept-loss" ;;
		wait) choices+=" --any --timeout" ;;
		esac
		;;
	*) choices="status history check wait doctor events switchover pause resume drain undrain promote reinit restore forget-metalogger members run keygen --config --help" ;;
	esac
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}
complete -o default -F _leil_uraftctl leil-uraftctl
