// Package cache keeps the builder's results that are costly to make again: in a
// folder, and for runners that start empty in a repository of a registry.
package cache

import (
	"context"
	"fmt"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/space"
)

// Kind is a subfolder of a Dir, and the start of a tag in a Repo.
type Kind string

// The kinds of entries.
const (
	Index    Kind = "index"
	Applier  Kind = "applier"
	Packages Kind = "packages"
	Download Kind = "downloads"
)

// Store is a Dir or a Repo. It is safe for concurrent use. An entry's name has the
// form v1-sha256-HEX, and one that is not there gives fs.ErrNotExist. A store may
// lose or damage an entry, so whoever gets one checks it, and no failure stops a build.
type Store interface {
	// Has is false too where that cannot be learnt.
	Has(ctx context.Context, kind Kind, name string) bool
	// GetIndex returns the index of a base layer, of at most most bytes.
	GetIndex(ctx context.Context, name string, most int64) ([]byte, error)
	PutIndex(ctx context.Context, name string, index []byte) error
	// GetLayer reads a layer's description, and leaves its bytes to Entry.Load.
	GetLayer(ctx context.Context, kind Kind, name string) (Entry, error)
	PutLayer(ctx context.Context, kind Kind, name string, layer image.Layer) error
}

// Entry is a cached layer. It carries a checksum, since its figures go into an image unchecked.
type Entry struct {
	// Blob has no Needs where it comes from a Repo.
	Blob image.Blob    `json:"blob"`
	Sum  digest.Digest `json:"sum"`
	// Load returns the compressed bytes, checked against Blob.Digest.
	Load func() ([]byte, error) `json:"-"`
}

func checksum(b image.Blob) digest.Digest { return digest.FromString(fmt.Sprintf("%+v", b)) }

func (e Entry) valid() bool { return e.Sum == checksum(e.Blob) }

// cachedLayer is one layer, and its place in both stores.
type cachedLayer struct {
	Layer image.Layer
	kind  Kind
	name  string
	disk  Dir
	// repo is nil where there is none.
	repo *Repo
	// onDisk and inRepo say who is known to have Layer.
	onDisk, inRepo bool
	// unsaved is what the disk lacks. With no Load, only its description is kept.
	unsaved *image.Layer
}

func (c *cachedLayer) set(role string, blob image.Blob, load func() ([]byte, error)) {
	c.Layer = image.Layer{Role: role, Blob: blob, Load: load}
	if c.repo != nil {
		c.Layer.AlsoIn = c.repo.ref
	}
}

// CacheNeed is what Save will write.
func (c *cachedLayer) CacheNeed() space.Need {
	if c.unsaved == nil {
		return space.Need{}
	}
	return c.disk.layerNeed(c.kind, *c.unsaved)
}

// Save adds the layer to the cache folder, or marks it as used there.
func (c *cachedLayer) Save() error {
	if c.unsaved == nil {
		c.disk.Touch(c.kind, c.name+blobSuffix)
		c.disk.Touch(c.kind, c.name+factsSuffix)
		return nil
	}
	return c.disk.PutLayer(context.Background(), c.kind, c.name, *c.unsaved)
}
