package rig

import (
	"fmt"

	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Library is a large file of a base, as each release of it has it: they differ in one place.
func Library(release string) []byte {
	data := Noise(200, 400_000)
	copy(data[100_000:], release)
	return data
}

// LibraryPath has the release in it, so that the file moves.
func LibraryPath(release string) string { return fmt.Sprintf("/usr/lib/tool-%s/libtool.so", release) }

// Patchable returns a layer that is large enough to get a delta from the same layer of another release.
func Patchable(release string) []tarball.File {
	return []tarball.File{
		tarball.Regular(LibraryPath(release), 0o644, Library(release)),
		tarball.Regular("/usr/lib/steady", 0o644, Noise(201, 200_000)),
	}
}
