#!/bin/sh
# Usage: build-rpm.sh FOLDER_WITH_THE_PROGRAMS VERSION OUTPUT_FOLDER
# RPM_PACKAGER names the maintainer.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$3"
rpmbuild --quiet -bb conf/package/leil-uraft.spec --define "_topdir $work" --define "_rpmdir $3" \
	--define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
	--define "tree $PWD" --define "programs $1" --define "release_version $2" \
	--define "maintainer ${RPM_PACKAGER:-leil-uraft <leil-uraft@example.org>}" \
	--define "today $(LC_ALL=C date -u '+%a %b %d %Y')"
# rpmlint reads this if it is beside the package.
cp conf/package/leil-uraft.rpmlintrc "$3"
ls "$3"/leil-uraft-"$2"-*.rpm
