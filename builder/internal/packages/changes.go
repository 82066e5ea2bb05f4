package packages

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// maxBytes bounds the files of an installation, which are held in memory.
const maxBytes = 4 << 30

const opaqueMarker = tarball.WhiteoutPrefix + tarball.WhiteoutPrefix + ".opq"

// changes is what an installation did to the base. As a tree.Memory it is the two together.
type changes struct {
	base  tree.Memory
	files map[string]tarball.File
	// inodes gives, for each name of a hard-linked file, the name that came first.
	inodes map[string]string
}

// readChanges gives the same result whichever storage driver wrote the layer.
func readChanges(layer io.Reader, base tree.Memory) (*changes, error) {
	c := &changes{base: base, files: map[string]tarball.File{}, inodes: map[string]string{}}
	var (
		opaque []string
		total  int64
	)
	for archive := tar.NewReader(layer); ; {
		head, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("read buildah's layer: %w", err)
		}
		if total += head.Size; total > maxBytes {
			return nil, errdefs.Errorf(errdefs.BadInput, "the packages take more than %d GiB: put some of them in the base", maxBytes>>30)
		}
		if name := path.Clean("/" + head.Name); path.Base(name) == opaqueMarker {
			opaque = append(opaque, path.Dir(name))
		} else if err := c.add(name, head, archive); err != nil {
			return nil, fmt.Errorf("read %s from buildah's layer: %w", name, err)
		}
	}
	for _, dir := range opaque {
		tree.Each(base, dir, func(name string, _ tree.Node) {
			if _, kept := c.files[name]; !kept && c.files[path.Dir(name)].Type == layers.TypeDir {
				c.files[name] = tarball.File{Path: name, Type: layers.TypeAbsent}
			}
		})
	}
	return c, nil
}

// add passes over devices and FIFOs.
func (c *changes) add(name string, head *tar.Header, body io.Reader) error {
	if hidden, ok := strings.CutPrefix(path.Base(name), tarball.WhiteoutPrefix); ok {
		name = path.Join(path.Dir(name), hidden)
		c.files[name] = tarball.File{Path: name, Type: layers.TypeAbsent}
		return nil
	}
	file := tarball.File{Path: name, Mode: uint32(head.Mode & 0o7777), UID: head.Uid, GID: head.Gid, Xattrs: xattrs(head)}
	switch head.Typeflag {
	case tar.TypeDir:
		file.Type = layers.TypeDir
	case tar.TypeSymlink:
		file.Type, file.Target = layers.TypeSymlink, head.Linkname
	case tar.TypeReg:
		file.Type, file.Data = layers.TypeFile, make([]byte, head.Size)
		if _, err := io.ReadFull(body, file.Data); err != nil {
			return err
		}
	case tar.TypeLink:
		// Each name has the bytes until list, since any of them may be left out.
		first := path.Clean("/" + head.Linkname)
		file = c.files[first]
		file.Path, c.inodes[name], c.inodes[first] = name, first, first
	}
	if file.Type != "" && name != "/" {
		c.files[name] = file
	}
	return nil
}

// xattrs leaves out those of the build machine's storage and security modules.
func xattrs(head *tar.Header) map[string]string {
	kept := map[string]string{}
	for key, value := range head.PAXRecords {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.")
		isUsers := strings.HasPrefix(name, "user.") && !strings.Contains(name, "overlay") && !strings.HasPrefix(name, "user.containers.")
		if ok && (isUsers || name == "security.capability") {
			kept[name] = value
		}
	}
	return kept
}

// forget leaves name, and all below it, as the base has them.
func (c *changes) forget(name string) {
	maps.DeleteFunc(c.files, func(other string, _ tarball.File) bool { return tree.Within(other, name) })
}

// remove takes name out of the image.
func (c *changes) remove(name string) {
	c.forget(name)
	if _, ok := c.Node(name); ok {
		c.files[name] = tarball.File{Path: name, Type: layers.TypeAbsent}
	}
}

// list returns the layer's files, with no directory that was merely touched.
func (c *changes) list() []tarball.File {
	var files []tarball.File
	linked := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		file := c.files[name]
		old, existed := c.base.Node(name)
		switch inode := c.inodes[name]; {
		case file.Type == layers.TypeAbsent && !existed:
			continue
		case file.Type == layers.TypeDir && old.Type == layers.TypeDir && old.Mode == file.Mode && old.UID == file.UID && old.GID == file.GID:
			continue
		case inode == "" || file.Type != layers.TypeFile:
		case linked[inode] == "":
			linked[inode] = name
		default:
			file.Type, file.Target, file.Data = layers.TypeHardlink, linked[inode], nil
		}
		files = append(files, file)
	}
	return tarball.WithParents(files, c.base)
}

// Node implements tree.Memory.
func (c *changes) Node(name string) (tree.Node, bool) {
	if file, ok := c.files[name]; ok {
		node := tree.Node{Type: file.Type, Mode: file.Mode, UID: file.UID, GID: file.GID, Size: int64(len(file.Data)), Target: file.Target}
		return node, file.Type != layers.TypeAbsent
	}
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if file, ok := c.files[dir]; ok && file.Type != layers.TypeDir {
			return tree.Node{}, false
		}
	}
	return c.base.Node(name)
}

// Names implements tree.Memory.
func (c *changes) Names(dir string) []string {
	names := slices.Clone(c.base.Names(dir))
	for name := range c.files {
		if path.Dir(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		_, ok := c.Node(path.Join(dir, name))
		return !ok
	})
}

// ReadFile implements tree.Memory.
func (c *changes) ReadFile(name string) ([]byte, error) {
	if node, ok := c.Node(name); !ok || node.Type != layers.TypeFile {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	if file, ok := c.files[name]; ok {
		return file.Data, nil
	}
	return c.base.ReadFile(name)
}

func (c *changes) Lstat(name string) (tree.Node, error) { return tree.Found(c.Node(name)) }

func (c *changes) List(dir string) ([]string, error) { return c.Names(dir), nil }
