package native

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// restoreParents gives back their modes and owners to directories that a higher
// layer uses without an entry. Overlayfs would show the unpacker's 0755. A layer
// serves any image, so the fix is one more layer, of directories alone.
func (st *staging) restoreParents(ctx context.Context) error {
	layer, err := st.parentsLayer(st.d)
	if layer.DiffID == "" || err != nil {
		return err
	}
	return st.add(ctx, layer)
}

// parentsLayer returns that layer, which has no diff ID where none is needed.
func (h *Host) parentsLayer(d *sysroot.Deployment) (none backend.Layer, _ error) {
	// madeUp holds real directories, and names their paths in the image.
	madeUp, names := map[string]bool{}, map[string]bool{}
	for _, layer := range d.Layers {
		dirs, err := h.store().Implied(digest.Digest(layer.DiffID))
		if err != nil {
			return none, err
		}
		for _, dir := range dirs {
			madeUp[h.Root.Path(layer.Dir, dir)], names[dir] = true, true
		}
	}
	image := layerfs.Image(h.Root, d)
	var restored []tarball.File
	for name := range names {
		want, errWant := declaredDir(image, name, madeUp)
		shown, err := tree.Lookup(image, name)
		if err = cmp.Or(errWant, err); err != nil {
			return none, err
		}
		if want.Type != layers.TypeDir {
			continue
		}
		if shown.Mode != want.Mode || shown.UID != want.UID || shown.GID != want.GID || !maps.Equal(shown.Xattrs, want.Xattrs) {
			restored = append(restored, tarball.File{Path: name, Type: layers.TypeDir, Mode: want.Mode, UID: want.UID, GID: want.GID, Xattrs: want.Xattrs})
		}
	}
	restored, err := tarball.ReadParents(restored, image)
	if restored == nil {
		return none, err
	}
	return layerOf(restored)
}

// declaredDir returns the highest node at name that had an entry in
// its layer. It looks past an opaque one, which hides only what lies in it.
func declaredDir(image *layerfs.Stack, name string, madeUp map[string]bool) (tree.Node, error) {
	parents, err := image.Sources(path.Dir(name))
	for _, parent := range parents {
		dir := path.Join(parent, path.Base(name))
		if node, err := layerfs.NodeAt(dir); !errors.Is(err, fs.ErrNotExist) && (err != nil || node.Type != layers.TypeDir || !madeUp[dir]) {
			return node, err
		}
	}
	return tree.Node{}, err
}
