package etcmerge

import (
	"path"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// image is a deployment's image, with what its configs manage in /etc.
type image struct {
	*layerfs.Stack
	summary layers.Summary
	entries []layers.Managed
	managed map[string]bool
	// onTheWay holds the directories and links that lead to a managed path.
	onTheWay   map[string]bool
	renumbered passwd.Renumbered
}

// Lstat shows a path with the IDs that its owner has on the host.
func (img *image) Lstat(name string) (tree.Node, error) {
	node, err := img.Stack.Lstat(name)
	return img.renumbered.Apply(name, node), err
}

func readImage(stack, host *layerfs.Stack) (*image, error) {
	contents, err := layers.ReadContents(func(name string) ([]byte, error) { return tree.Read(stack, name) })
	if err != nil {
		return nil, err
	}
	img := &image{Stack: stack, summary: contents.Summary, entries: contents.Managed(), managed: map[string]bool{}, onTheWay: map[string]bool{}}
	for _, entry := range img.entries {
		if tree.Within(entry.Path, "/etc") {
			img.managed[entry.Path] = true
		}
		if entry.Type == layers.TypeAbsent {
			continue
		}
		for _, name := range []string{entry.Path, entry.Declared} {
			for dir := path.Dir(name); tree.Within(dir, "/etc") && !img.onTheWay[dir]; dir = path.Dir(dir) {
				img.onTheWay[dir] = true
			}
		}
	}
	img.renumbered, err = passwd.Renumber(img.entries, host)
	return img, err
}

func isDir(fsys tree.FS, name string) (bool, error) {
	node, err := tree.Lookup(fsys, name)
	return node.Type == layers.TypeDir, err
}
