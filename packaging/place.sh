#!/bin/sh
# Lays out an installation: place.sh PARTS ARCH PREFIX
# PARTS holds linux-ARCH/ for each architecture, and share/.
set -eu
parts=$1 arch=$2 prefix=$3
umask 022

install -D -m 755 "$parts/linux-$arch/hostlayer" "$prefix/bin/hostlayer"
# The builder puts these into images, so every installation has them for every architecture.
for dir in "$parts"/linux-*; do
	install -D -m 755 -t "$prefix/lib/hostlayer/${dir##*/}" "$dir/hostlayer-applier" "$dir/hostlayer-init"
done
ln -sf "../lib/hostlayer/linux-$arch/hostlayer-applier" "$prefix/bin/hostlayer-applier"

(cd "$parts" && find share -type f) | while read -r file; do
	install -D -m 644 "$parts/$file" "$prefix/$file"
done
install -D -m 644 -t "$prefix/share/doc/hostlayer" LICENSE README.md CHANGELOG.md CONTRIBUTING.md
install -D -m 644 -t "$prefix/share/doc/hostlayer/docs" docs/*.md docs/*.json
# The tutorial starts from this recipe.
install -D -m 755 -t "$prefix/share/doc/hostlayer/examples/base" examples/base/build.sh
install -D -m 644 -t "$prefix/share/doc/hostlayer/examples/base" examples/base/packages.txt
