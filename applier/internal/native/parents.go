package native

import (
	"context"
	"maps"
	"os"
	"path"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// mendParents gives back their modes and owners to directories that a higher
// layer uses without an entry. Overlayfs would show the unpacker's 0755. A layer
// serves any image, so the cure is one more layer, of directories alone.
func (st *staging) mendParents(ctx context.Context) error {
	// madeUp holds real directories, and names their paths in the image.
	madeUp, names := map[string]bool{}, map[string]bool{}
	for _, layer := range st.d.Layers {
		dirs, err := st.store().Implied(digest.Digest(layer.DiffID))
		if err != nil {
			return err
		}
		for _, dir := range dirs {
			madeUp[st.Root.Path(layer.Dir, dir)], names[dir] = true, true
		}
	}
	image := layerfs.Image(st.Root, st.d)
	var mended []tarball.File
	for name := range names {
		declared, found := declaredDir(image, name, madeUp)
		if !found {
			continue
		}
		want, err := layerfs.NodeAt(declared)
		if err != nil {
			return err
		}
		if shown, _ := image.Lstat(name); shown.Mode != want.Mode || shown.UID != want.UID || shown.GID != want.GID || !maps.Equal(shown.Xattrs, want.Xattrs) {
			mended = append(mended, tarball.File{Path: name, Type: layers.TypeDir, Mode: want.Mode, UID: want.UID, GID: want.GID, Xattrs: want.Xattrs})
		}
	}
	if err := image.Err(); err != nil || mended == nil {
		return err
	}
	layer, err := layerOf(tarball.WithParents(mended, image))
	if err != nil {
		return err
	}
	return st.add(ctx, layer)
}

// declaredDir returns the highest real directory at name that had an entry in
// its layer. It looks past an opaque one, which hides only what lies in it.
func declaredDir(image *layerfs.Stack, name string, madeUp map[string]bool) (string, bool) {
	for _, parent := range image.Sources(path.Dir(name)) {
		dir := path.Join(parent, path.Base(name))
		if info, err := os.Lstat(dir); err == nil && (!info.IsDir() || !madeUp[dir]) {
			return dir, info.IsDir()
		}
	}
	return "", false
}
