package render_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// stack applies tar streams as the OCI specification says. It shares no code
// with the renderer's own view.
type stack map[string]*inode

type inode struct {
	tree.Node
	data []byte
}

func (s stack) apply(files []tarball.File) error {
	var stream bytes.Buffer
	if _, err := tarball.Write(&stream, files); err != nil {
		return err
	}
	for reader := tar.NewReader(&stream); ; {
		head, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := path.Clean("/" + head.Name)
		if removed, ok := strings.CutPrefix(path.Base(name), ".wh."); ok {
			s.remove(path.Join(path.Dir(name), removed))
			continue
		}
		if old := s[name]; old != nil && (head.Typeflag != tar.TypeDir || old.Type != layers.TypeDir) {
			s.remove(name)
		}
		if head.Typeflag == tar.TypeLink {
			s[name] = s["/"+head.Linkname]
			continue
		}
		node := &inode{Node: tree.Node{Mode: uint32(head.Mode), UID: head.Uid, GID: head.Gid, Size: head.Size, Target: head.Linkname}}
		node.Type = map[byte]layers.Type{tar.TypeDir: layers.TypeDir, tar.TypeReg: layers.TypeFile, tar.TypeSymlink: layers.TypeSymlink}[head.Typeflag]
		for key, value := range head.PAXRecords {
			if attribute, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok {
				node.Xattrs = map[string]string{attribute: value}
			}
		}
		if node.data, err = io.ReadAll(reader); err != nil {
			return err
		}
		s[name] = node
	}
}

func (s stack) remove(name string) {
	maps.DeleteFunc(s, func(other string, _ *inode) bool { return other == name || strings.HasPrefix(other, name+"/") })
}

func (s stack) Node(name string) (tree.Node, bool) {
	if name == "/" {
		return tree.Node{Type: layers.TypeDir, Mode: 0o755}, true
	}
	if node := s[name]; node != nil {
		return node.Node, true
	}
	return tree.Node{}, false
}

func (s stack) Names(dir string) []string {
	var names []string
	for name := range s {
		if path.Dir(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	slices.Sort(names)
	return names
}

func (s stack) ReadFile(name string) ([]byte, error) {
	if node := s[name]; node != nil && node.Type == layers.TypeFile {
		return node.data, nil
	}
	return nil, fs.ErrNotExist
}

// show gives a path as "file 644 0:0 bytes", "dir 755 0:0", "-> target" or "absent".
func show(fsys tree.Memory, name string) string {
	node, ok := fsys.Node(name)
	switch {
	case !ok:
		return "absent"
	case node.Type == layers.TypeSymlink:
		return "-> " + node.Target
	case node.Type == layers.TypeDir:
		return fmt.Sprintf("dir %o %d:%d", node.Mode, node.UID, node.GID)
	}
	data, _ := fsys.ReadFile(name)
	return fmt.Sprintf("%s %o %d:%d %s", node.Type, node.Mode, node.UID, node.GID, data)
}

func listing(fsys tree.Memory) map[string]string {
	all := map[string]string{}
	tree.Each(fsys, "/", func(name string, _ tree.Node) { all[name] = show(fsys, name) })
	return all
}

func (s stack) Lstat(name string) (tree.Node, error) { return tree.Found(s.Node(name)) }

func (s stack) List(dir string) ([]string, error) { return s.Names(dir), nil }
