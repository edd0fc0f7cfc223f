#!/bin/sh
# Builds the packages of release 0.1.0 from git history, unless they are there. Run from the top of the tree.
# Usage: first-release.sh CACHE_FOLDER
set -eu
commit=2a7d43b4dde6d961405dafc9f41ab38166e7e19f
# The cluster's tests keep the same programs there.
programs=$1/$commit packages=$1/first-release
[ ! -d "$packages" ] || exit 0
source=$(mktemp -d "$1/source.XXXXXX")
trap 'rm -rf "$source"' EXIT
git archive $commit | tar -x -C "$source"
cd "$source"
if [ ! -d "$programs" ]; then
	CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=0 cargo install --debug --locked --path . --root . --target-dir target
	mv bin "$programs"
fi
for format in deb rpm; do DPKG_DEB_COMPRESSOR_TYPE=none conf/package/build-$format.sh "$programs" 0.1.0 "$source/packages"; done
mv packages "$packages"
