#!/bin/sh
# Makes one architecture's tar.gz, deb and rpm: pack.sh PARTS ARCH VERSION OUT
# NFPM is the command that runs nfpm, and SOURCE_DATE_EPOCH dates every file.
set -eu
parts=$1 out=$4
export ARCH="$2" VERSION="$3"
name=hostlayer-$VERSION-linux-$ARCH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

export TREE="$work/$name"
packaging/place.sh "$parts" "$ARCH" "$TREE"
find "$TREE/share/man" -type f -exec gzip -9n {} +
find "$TREE" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +

tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -I 'gzip -n' -cf "$out/$name.tar.gz" "$name"
for format in deb rpm; do
	$NFPM package --config packaging/nfpm.yaml --packager $format --target "$out/$name.$format"
done
