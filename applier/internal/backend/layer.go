package backend

import (
	"context"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// Layer is a layer that can be pulled.
type Layer struct {
	DiffID digest.Digest
	// Needs is what the layer is expected to take.
	Needs layers.LayerNeeds
	// Limit is the size past which unpacking is cut off.
	Limit Limit
	// Read gives use the uncompressed tar, maybe more than once. The reader must
	// fail at its end if the bytes do not match DiffID.
	Read func(ctx context.Context, use func(io.Reader) error) error
}

// Limit bounds a layer.
type Limit struct {
	// Bytes bounds both the tar stream and the sum of its files, which may be sparse.
	Bytes   int64
	Entries int64
}

// plausible keeps out figures whose sum could come to less than its parts.
func plausible(sizes ...int64) bool {
	return !slices.ContainsFunc(sizes, func(size int64) bool { return size < 0 || size > 1<<44 })
}

// DeclaredLimit bounds what a layer of declared size may unpack to.
func DeclaredLimit(declared layers.LayerNeeds) Limit {
	return Limit{Bytes: 2*max(declared.Tar, declared.Bytes) + 1<<20, Entries: 2*declared.Entries + 100}
}

// estimate guesses at a foreign layer. Systems compress to between a half and a
// third, with some 12 KiB of compressed data for each file.
func estimate(stored int64, compressed bool) (layers.LayerNeeds, Limit) {
	entries := stored/(8<<10) + 64
	bytes := stored + tarball.Blocks(1)*entries
	if compressed {
		bytes += 2 * stored
	}
	needs := layers.LayerNeeds{Usage: layers.Usage{Bytes: bytes, Inodes: entries}, Tar: bytes, Entries: entries}
	return needs, Limit{Bytes: 100*stored + 256<<20, Entries: stored/16 + 100_000}
}
