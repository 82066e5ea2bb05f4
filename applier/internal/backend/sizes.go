package backend

import (
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// plausible keeps out figures whose sum could come to less than its parts.
func plausible(sizes ...int64) bool {
	return !slices.ContainsFunc(sizes, func(size int64) bool { return size < 0 || size > 1<<44 })
}

// DeclaredLimit bounds what a layer of declared size may unpack to.
func DeclaredLimit(declared layers.LayerNeeds) store.Limit {
	return store.Limit{Bytes: 2*max(declared.Tar, declared.Bytes) + 1<<20, Entries: 2*declared.Entries + 100}
}

// estimate guesses at a foreign layer. Systems compress to between a half and a
// third, with some 12 KiB of compressed data for each file.
func estimate(stored int64, compressed bool) (layers.LayerNeeds, store.Limit) {
	entries := stored/(8<<10) + 64
	bytes := stored + tarball.Blocks(1)*entries
	if compressed {
		bytes += 2 * stored
	}
	needs := layers.LayerNeeds{Usage: layers.Usage{Bytes: bytes, Inodes: entries}, Tar: bytes, Entries: entries}
	return needs, store.Limit{Bytes: 100*stored + 256<<20, Entries: stored/16 + 100_000}
}
