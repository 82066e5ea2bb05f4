#!/bin/sh
# Usage: cached-base.sh TAR PACKAGE,PACKAGE... [MMDEBSTRAP-ARGUMENT]...
# Runs examples/base/build.sh, unless this very recipe made the base that is there.
# The cache serves many checkouts, so the recipe's text decides, and not its time.
set -eu
build=$(dirname "$0")/../examples/base/build.sh
tar=$1 packages=$2
shift 2
recipe="$(cksum <"$build") $packages $*"

mkdir -p "$(dirname "$tar")"
exec 9>"$tar.lock"
flock 9
if [ -f "$tar" ] && [ -d "$tar.oci" ] && [ "$(cat "$tar.recipe" 2>/dev/null)" = "$recipe" ]; then
	exit
fi
rm -f "$tar.recipe"
echo "$packages" | "$build" - "$tar" "$@" 9>&-
printf '%s\n' "$recipe" >"$tar.recipe"
