// Package delta makes the deltas that take hosts from former images to a new one.
// It pairs each changed file with the one that it was, and finds what they share.
package delta

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	format "github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// Maker makes deltas. They can be read until it is closed.
type Maker struct {
	Registry registry.Options
	// MinFree is the space to leave free for temporary files, or nil for the default.
	MinFree *int64

	blobs []*os.File
}

// Close frees the deltas.
func (m *Maker) Close() {
	for _, blob := range m.blobs {
		_ = blob.Close()
	}
}

// target is a layer that may get a delta.
type target struct {
	image.Content
	diffID digest.Digest
	tar    int64
	tier   int
}

// A layer's delta reads no layer of a higher tier. Those change more often, so a
// host that has missed a config edit could not use it.
const (
	tierBase = iota
	tierPackages
	tierConfig
)

func tierOf(title image.Title) int {
	switch title.Role {
	case layers.RoleConfig, layers.RoleSummary, layers.RoleApplier:
		return tierConfig
	case layers.RolePackages, layers.RoleRegenerated:
		return tierPackages
	}
	return tierBase
}

// Make returns the deltas that a host on from needs for img, but for those that are among known.
func (m *Maker) Make(ctx context.Context, from *registry.Image, img *image.Image, known []format.Delta) (made []image.Content, err error) {
	targets, wanted, err := choose(from, img, known)
	if err != nil || len(targets) == 0 || len(wanted) == 0 {
		return nil, err
	}
	if err := m.checkSpace(from, wanted, targets); err != nil {
		return nil, err
	}
	// The last is for the new layers, one after another.
	archives := make([]*archive, len(wanted)+1)
	for i := range archives {
		spool, err := newTemp(m.Registry.TempDir)
		if err != nil {
			return nil, err
		}
		defer spool.Close() //nolint:errcheck // has no name
		archives[i] = &archive{spool: spool}
	}
	layer := archives[len(wanted)]
	read := func(ctx context.Context, t target) error {
		return t.Read(ctx, func(stored io.Reader) error { return registry.Inflate(stored, t.diffID, layer.fill) })
	}
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(4)
	group.Go(func() error { return read(reading, targets[0]) })
	titles := image.Titles(from.Manifest, from.Config)
	for i, index := range wanted {
		archives[i].diffID, archives[i].tier = from.Config.RootFS.DiffIDs[index], tierOf(titles[index])
		group.Go(func() error { return from.ReadLayer(reading, index, archives[i].fill) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var files *sources
	for i, t := range targets {
		if i == 0 || t.tier != targets[i-1].tier {
			files = newSources(slices.DeleteFunc(slices.Clone(archives[:len(wanted)]), func(a *archive) bool { return a.tier > t.tier }))
		}
		if i > 0 {
			if err := read(ctx, t); err != nil {
				return nil, err
			}
		}
		d, blob, err := m.write(ctx, files, layer)
		if err != nil {
			return nil, err
		}
		// A delta that saves less than a tenth is not worth its place in the registry.
		if d.Layer = t.diffID; len(d.Sources) == 0 || d.Size > t.Size/10*9 {
			continue
		}
		made = append(made, image.Content{Descriptor: d.Descriptor(), Read: func(_ context.Context, use func(io.Reader) error) error {
			return use(io.NewSectionReader(blob, 0, d.Size))
		}})
	}
	return made, nil
}

// choose returns the layers that need a delta, and the indexes of those of from that are read for them.
func choose(from *registry.Image, img *image.Image, known []format.Delta) (targets []target, wanted []int, err error) {
	manifest, config, err := img.Documents()
	if err != nil {
		return nil, nil, err
	}
	old, diffIDs, release := from.Config.RootFS.DiffIDs, config.RootFS.DiffIDs, img.Release()
	has := func(id digest.Digest) bool { return slices.Contains(old, id) }
	// A new config or applier is like nothing but the old one, so the base is not read for it.
	needsBase, highest := false, tierBase
	for i, title := range image.Titles(manifest, config) {
		blob, id := manifest.Layers[i], diffIDs[i]
		if _, done := format.Best(known, id, blob.Size, has); done || has(id) || blob.Size < format.MinLayer || slices.Index(diffIDs, id) < i {
			continue
		}
		stored := release.Contents[slices.IndexFunc(release.Contents, func(c image.Content) bool { return c.Digest == blob.Digest })]
		targets = append(targets, target{stored, id, release.Unpacked[i].Tar, tierOf(title)})
		needsBase, highest = needsBase || tierOf(title) != tierConfig, max(highest, tierOf(title))
	}
	for i, title := range image.Titles(from.Manifest, from.Config) {
		if id := old[i]; slices.Index(old, id) == i && tierOf(title) <= highest && (needsBase || !slices.Contains(diffIDs, id)) {
			wanted = append(wanted, i)
		}
	}
	return targets, wanted, nil
}

// ErrNoRoom marks a lack of space for temporary files.
var ErrNoRoom = errors.New("the layers to compare do not fit")

func (m *Maker) checkSpace(from *registry.Image, wanted []int, targets []target) error {
	var need layers.Usage
	declared, _ := layers.ReadNeeds(from.Manifest.Annotations, len(from.Manifest.Layers))
	for _, i := range wanted {
		size := 3 * from.Manifest.Layers[i].Size
		if declared != nil {
			size = declared.Layers[i].Tar
		}
		need = need.Plus(tarball.FileUsage(size))
	}
	var largest int64
	for _, t := range targets {
		need, largest = need.Plus(tarball.FileUsage(t.Size)), max(largest, t.tar)
	}
	dir := m.Registry.TempDir
	if dir == "" {
		dir = os.TempDir()
	}
	if err := space.Measure([]space.Need{{Dir: dir, Usage: need.Plus(tarball.FileUsage(largest))}}, m.MinFree).Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	return nil
}

func (m *Maker) write(ctx context.Context, from *sources, layer *archive) (d format.Delta, blob *os.File, err error) {
	if blob, err = newTemp(m.Registry.TempDir); err != nil {
		return d, nil, err
	}
	m.blobs = append(m.blobs, blob)
	sum, buffered := digest.SHA256.Digester(), bufio.NewWriter(blob)
	stored := &counter{to: io.MultiWriter(buffered, sum.Hash())}
	if d.Sources, err = encode(ctx, stored, from, layer, pieceSize); err != nil {
		return d, nil, err
	}
	d.Digest, d.Size = sum.Digest(), stored.count
	return d, blob, buffered.Flush()
}

// Stored returns the deltas of a list, for another image or place.
func Stored(list *format.List) (all []image.Content) {
	for _, d := range list.Deltas {
		all = append(all, image.Content{Descriptor: d.Descriptor(), From: list.At, Read: func(ctx context.Context, use func(io.Reader) error) error {
			return list.Read(ctx, d, use)
		}})
	}
	return all
}

// Describe returns what a host will know of these deltas.
func Describe(contents []image.Content) []format.Delta {
	var manifest v1.Manifest
	for _, content := range contents {
		manifest.Layers = append(manifest.Layers, content.Descriptor)
	}
	return format.Listed(manifest)
}

// maxPerLayer keeps the list from growing with every build.
const maxPerLayer = 16

// Join returns the deltas of the lists, each once. Of too many for one layer, it keeps the first.
func Join(lists ...[]image.Content) (all []image.Content) {
	var kept []format.Delta
	count := map[digest.Digest]int{}
	for _, content := range slices.Concat(lists...) {
		for _, d := range Describe([]image.Content{content}) {
			if count[d.Layer] < maxPerLayer && !slices.ContainsFunc(kept, func(k format.Delta) bool { return k.Layer == d.Layer && slices.Equal(k.Sources, d.Sources) }) {
				all, kept = append(all, content), append(kept, d)
				count[d.Layer]++
			}
		}
	}
	return all
}
