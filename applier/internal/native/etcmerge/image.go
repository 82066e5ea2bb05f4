package etcmerge

import (
	"path"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/reown"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// view is a stack whose nodes have the owners that the next /etc is to have.
type view struct {
	*layerfs.Stack
	// own, if set, corrects a node.
	own func(name string, node tree.Node) (tree.Node, error)
}

// Lstat implements tree.FS.
func (v *view) Lstat(name string) (tree.Node, error) {
	node, err := v.Stack.Lstat(name)
	if err != nil || v.own == nil {
		return node, err
	}
	return v.own(name, node)
}

// image is a deployment's image as it was staged, with what its configs manage in /etc.
type image struct {
	*view
	dirs    []string
	summary layers.Summary
	entries []layers.Managed
	managed map[string]bool
	// onTheWay holds the directories and links that lead to a managed path.
	onTheWay map[string]bool
}

// readImage returns, with an error, an image that manages nothing.
func readImage(root *sysroot.Root, d *sysroot.Deployment) (*image, error) {
	dirs := root.LayerDirs(d.AsStaged())
	stack := layerfs.View(dirs...)
	contents, err := tree.ReadContents(stack)
	if err != nil {
		contents = &layers.Contents{}
	}
	img := &image{
		view: &view{Stack: stack}, dirs: dirs, summary: contents.Summary, entries: contents.Managed(),
		managed: map[string]bool{}, onTheWay: map[string]bool{},
	}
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
	return img, err
}

// showWith gives the image's paths a host's IDs from now on.
func (img *image) showWith(ids passwd.IDMap) (*reown.Owners, error) {
	owners, err := reown.New(img.Stack, img.dirs, img.entries, ids)
	img.own = func(name string, node tree.Node) (tree.Node, error) { return owners.Apply(name, node), nil }
	return owners, err
}

// readHost returns the system of a deployment that has run, and its image, both
// with their owners by name. The deployment may show other IDs: release 0.1
// re-owned little, and an account may have been renumbered since. An edited
// file has taken such an ID over, and that is no local change.
func readHost(root *sysroot.Root, d *sysroot.Deployment) (*view, *image, error) {
	// Damaged records may not stop the update that replaces them. Without them, every edit is carried over or saved.
	img, _ := readImage(root, d)
	host, shown := layerfs.Host(root, d), img.Stack
	if len(d.Layers) > len(img.dirs) {
		shown = layerfs.Image(root, d)
	}
	ids, err := passwd.MapIDs(img.Stack, host)
	if err == nil {
		_, err = img.showWith(ids)
	}
	own := func(name string, node tree.Node) (tree.Node, error) {
		was, err := tree.Lookup(shown, name)
		if err != nil || was.Type != node.Type || !tree.Within(name, "/etc") {
			return node, err
		}
		right, err := tree.Lookup(img, name)
		if !right.Exists() {
			return node, err
		}
		if node.UID == was.UID {
			node.UID = right.UID
		}
		if node.GID == was.GID {
			node.GID = right.GID
		}
		for _, acl := range passwd.ACLs() {
			if value, ok := right.Xattrs[acl]; ok && node.Xattrs[acl] == was.Xattrs[acl] && node.Xattrs != nil {
				node.Xattrs[acl] = value
			}
		}
		return node, nil
	}
	return &view{host, own}, img, err
}

func isDir(fsys tree.FS, name string) (bool, error) {
	node, err := tree.Lookup(fsys, name)
	return node.Type == layers.TypeDir, err
}
