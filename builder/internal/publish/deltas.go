package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/delta"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	format "github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// findDeltas gives r the deltas that lie beside its source. They can be read until release is called.
func findDeltas(ctx context.Context, r *image.Release, source *registry.Image) (release func()) {
	var lists []*format.List
	opts := source.Options()
	r.Deltas = map[digest.Digest][]image.Content{}
	manifests := r.Instances
	if len(manifests) == 0 {
		manifests = []image.Manifest{r.Manifest}
	}
	for _, manifest := range manifests {
		list, err := format.Find(ctx, source.Ref, manifest.Digest, opts)
		one := source
		if err == nil {
			if lists = append(lists, list); len(list.Deltas) > 0 && manifest.Digest != source.Digest {
				one, err = source.Sibling(ctx, registry.Instance{Digest: manifest.Digest})
			}
		}
		if err != nil {
			opts.Log.Warnf("the deltas of %s are not copied, so hosts pull whole layers: %v", source.Ref, err)
			continue
		}
		// No signature covers the list, and its sizes go into the space check.
		if list.KeepFor(one.Manifest, one.Config) {
			opts.Log.Warnf("a delta is left out, since it fits no layer of %s", source.Ref)
		}
		r.Deltas[manifest.Digest] = delta.Join(delta.Stored(list))
	}
	return func() {
		for _, list := range lists {
			list.Close()
		}
	}
}

func (p *push) putDeltas(ctx context.Context) error {
	for _, manifest := range slices.Sorted(maps.Keys(p.release.Deltas)) {
		deltas := p.release.Deltas[manifest]
		if len(deltas) == 0 {
			continue
		}
		at, ok := format.Place(p.to, manifest)
		if !ok {
			p.opts.Log.Warnf("%s cannot hold the image's deltas: to keep them, write to a registry, to oci: or to dir:", p.to)
			return nil
		}
		if err := p.putDeltaList(ctx, at, manifest, deltas); err != nil {
			return fmt.Errorf("store the deltas: %w", err)
		}
	}
	return nil
}

// putDeltaList adds deltas to those that the place has for the manifest.
func (p *push) putDeltaList(ctx context.Context, at registry.Ref, manifest digest.Digest, deltas []image.Content) error {
	opts := p.opts
	opts.AsPushed = true
	var former []image.Content
	// A list that cannot be read is of no use to hosts either.
	if list, err := format.Find(ctx, p.to, manifest, opts); err == nil {
		defer list.Close()
		former = delta.Stored(list)
	} else if errors.As(err, new(*registry.TryLaterError)) && !errors.Is(err, registry.ErrWrongBytes) {
		return err
	}
	var kept []image.Content
	var listed []v1.Descriptor
	for _, content := range delta.Join(deltas, former) {
		switch err := p.offer(ctx, content); {
		case err == nil:
			kept, listed = append(kept, content), append(listed, content.Descriptor)
		case content.From == registry.Ref{} || ctx.Err() != nil:
			return err
		default:
			p.opts.Log.Warnf("a delta is left out of %s, so some hosts pull a whole layer: %v", p.to, err)
		}
	}
	// A registry may forbid writing a tag twice.
	isNew := func(c image.Content) bool {
		return !slices.ContainsFunc(former, func(f image.Content) bool { return f.Digest == c.Digest })
	}
	if len(kept) == 0 || at.Remote() && len(kept) == len(former) && !slices.ContainsFunc(kept, isNew) {
		return nil
	}
	holder, err := image.Attachment(listed)
	if err != nil {
		return err
	}
	holder.Add(kept...)
	return Push(ctx, holder, at, p.opts)
}

// offer uploads a delta to a registry. For a folder it only reads it, which shows as well whether it is sound.
func (p *push) offer(ctx context.Context, content image.Content) error {
	if p.to.Remote() {
		return p.opts.Retry(ctx, p.to, func(ctx context.Context, watch *registry.Watch) error { return p.putBlob(ctx, content, watch) })
	}
	return content.Read(ctx, func(stored io.Reader) error {
		_, err := io.Copy(io.Discard, stored)
		return err
	})
}

// deltaFolder matches what format.Place puts in format.Folder.
var deltaFolder = regexp.MustCompile(`^sha256-[0-9a-f]{64}$`)

// finishDeltas follows the image in a local place. A dir loses those of the image that it held before.
func (p *push) finishDeltas(ctx context.Context) (err error) {
	to, r := p.to, p.release
	if err := p.putDeltas(ctx); err != nil || to.Transport != registry.Dir {
		return err
	}
	used := map[string]bool{}
	for _, manifest := range append([]image.Manifest{r.Manifest}, r.Instances...) {
		at, _ := format.Place(to, manifest.Digest)
		used[at.Name] = true
	}
	folder := filepath.Join(to.Name, format.Folder)
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if name := filepath.Join(folder, entry.Name()); !used[name] && deltaFolder.MatchString(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(name))
		}
	}
	if len(entries) > 0 {
		// It stays if anything is left in it.
		_ = os.Remove(folder)
	}
	return err
}

// deltaNeeds returns what the deltas take in a folder.
func deltaNeeds(r *image.Release) (need layers.Usage) {
	for _, deltas := range r.Deltas {
		for _, content := range deltas {
			need = need.Plus(tarball.FileUsage(content.Size))
		}
		if len(deltas) > 0 {
			need = need.Plus(tarball.DirUsage(layoutDirs + layoutFiles + int64(len(deltas))))
		}
	}
	return need
}
