#!/bin/sh
# The smallest useful helper. Its "server" is a file that names the role, and a
# number that stands for the data. Both are beside the node's configuration file.
set -eu
cd "$(dirname "$LEIL_URAFT_CONFIG")"

case ${1-} in
isalive) if [ -e role ]; then echo alive; else echo dead; fi ;;
metadata-version) cat version ;;
promote) echo master >role ;;
demote) echo shadow >role ;;
dead | cleanup | assign-ip | drop-ip) ;;
*) echo "Usage: $0 isalive|metadata-version|promote|demote" ;;
esac
